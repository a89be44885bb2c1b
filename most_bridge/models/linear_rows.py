"""Results of gls and lme by row and by group: fitted values, residuals, random effects, prediction, simulation."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.formula import Frame, Name
from most_bridge.likelihood.gaussian.engine import Evaluation
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.fit import Fit
from most_bridge.models.gaussian_shared import group_index, known_groups, residual_type
from most_bridge.models.linear_problem import LinearProblem


class RowResults(Fit):
    """A `level` counts the random effects included, from 0 for the population; the default is all of them."""

    problem: LinearProblem
    objective: LinearObjective
    x: Array
    sigma: float
    effect_unit: float

    @cached_property
    def _row_objective(self) -> LinearObjective:
        return self.problem.objective(self.problem.by_row).variant(explicit_sigma=True, repair=True)

    @cached_property
    def _row_evaluation(self) -> Evaluation:
        return self._row_objective.evaluate(self.x)

    @cached_property
    def _fitted(self) -> Array:
        return self.problem.fitted(self._row_evaluation)

    @cached_property
    def _residual_sd(self) -> Array:
        logs = [
            part.log_sd(self.x[span])[0] for part, span in zip(self.problem.variance, self.objective.variance_spans)
        ]
        return np.exp(sum(logs, np.full(self.nobs, np.log(self.sigma))))

    def _level(self, level: int | None) -> int:
        levels = len(self.problem.random)
        if level is not None and (not isinstance(level, int | np.integer) or not 0 <= level <= levels):
            raise SpecError(f"level must be a whole number from 0 to {levels}, not {level!r}.")
        return levels if level is None else level

    def _through_factor(self, values: Array, operation: str) -> Array:
        """Whiten or colour (variables, rows) by the fitted correlation."""
        likelihood = self.problem.by_row
        with np.errstate(all="ignore"):
            factorisations = likelihood.factorisations(self._row_objective.point(self.x)[0])
        pieces = [
            getattr(each, operation)(batch.gather(values))
            for each, batch in zip(factorisations, likelihood.layout.batches)
        ]
        return likelihood.layout.scatter(pieces, self.nobs) if pieces else values

    def fitted(self, level: int | None = None) -> pd.Series:
        return self._by_row(self._fitted[self._level(level)], "fitted")

    def residuals(self, type: str = "response", level: int | None = None) -> pd.Series:
        """Raw ("response"), over their SD ("pearson"), or also decorrelated in time order ("normalized")."""
        kind, residuals = residual_type(type), self.problem.endog - self._fitted[self._level(level)]
        if kind != "response":
            residuals = residuals / self._residual_sd
        if kind == "normalized":
            residuals = self._through_factor(residuals[None], "whiten")[0]
        return self._by_row(residuals, "residual")

    @cached_property
    def _effects(self) -> list[Array]:
        standard = self.problem.effects(self._row_evaluation)
        return [effects @ level.transform.T for level, effects in zip(self.problem.random, standard)]

    def ranef(self) -> Any:
        """The predicted random effects by group: a table, or for nested levels a dict of tables."""
        if not self.problem.random:
            raise SpecError("A gls fit has no random effects. Use lme.")
        tables: dict[str, pd.DataFrame] = {}
        for level, grouping, effects in zip(self.problem.random, self.problem.arrangement.groupings, self._effects):
            index = group_index(grouping.factors, grouping.first_rows, [*tables, level.group])
            tables[level.group] = pd.DataFrame(effects, index=index, columns=level.column_names)
        return tables if len(tables) > 1 else tables[self.problem.random[0].group]

    def predict(self, new: Any = None, level: int | None = None) -> pd.Series:
        """Expected outcomes. A group that the fit did not see, or none, has random effects of 0."""
        if new is None:
            return self.fitted(level).rename("prediction")
        problem, frame = self.problem, Frame(new, self.frame.functions)
        offset = problem.design.offset(frame)
        predictions = problem.design.matrix(frame) @ self.params.to_numpy() + (0.0 if offset is None else offset)
        expressions = group_expressions(self.frame, problem.spec.random)
        for depth in range(self._level(level)):
            grouping = problem.arrangement.groupings[depth]
            groups = known_groups(grouping.factors, grouping.first_rows, frame, expressions[: depth + 1])
            if len(known := np.flatnonzero(groups >= 0)):
                columns = problem.random[depth].matrix(frame.take(known))
                predictions[known] += np.einsum("ij,ij->i", columns, self._effects[depth][groups[known]])
        return pd.Series(predictions, index=frame.index, name="prediction")

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The fit's table with a new outcome, drawn with new random effects. Rows that were dropped get none."""
        problem, generator = self.problem, np.random.default_rng(seed)
        outcome = self._fitted[0].copy()
        for level, grouping, span in zip(problem.random, problem.arrangement.groupings, self.objective.random_spans):
            effects = (
                generator.standard_normal((grouping.count, len(level.column_names))) @ level.factor(self.x[span]).T
            )
            outcome += np.einsum("ij,ij->i", level.columns, effects[grouping.codes]) * self.effect_unit
        outcome += self._through_factor(generator.standard_normal((1, self.nobs)), "colour")[0] * self._residual_sd
        column = np.full(len(self.frame), np.nan)
        column[self.rows] = outcome
        name = problem.response.name if isinstance(problem.response, Name) else problem.response.text
        return self.frame.assign({name: column}).to_pandas()
