"""Results of gls and lme by row and by group: fitted values, residuals, random effects, simulation."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import SpecError, require_count
from most_bridge.formula import Frame
from most_bridge.likelihood.gaussian.engine import Evaluation
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.fit import Fit
from most_bridge.models.gaussian_shared import group_index, known_groups, residual_type
from most_bridge.models.linear.problem import LinearProblem
from most_bridge.seeds import generator_from


class RowResults(Fit):
    """A `level` counts the random effects included, from 0 for the population; the default is all of them."""

    problem: LinearProblem
    objective: LinearObjective
    evaluation: Evaluation
    x: Array
    sigma: float
    effect_unit: float

    @cached_property
    def _row_objective(self) -> LinearObjective:
        return self.problem.objective(self.problem.by_row).variant(explicit_sigma=True, repair=True)

    @cached_property
    def _row_evaluation(self) -> Evaluation:
        """The fit's own, unless that has merged subjects and so lacks their effects."""
        if not self.problem.random or self.objective.likelihood is self.problem.by_row:
            return self.evaluation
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

    def _level(self, level: int | None, least: int = 0) -> int:
        levels = len(self.problem.random)
        if level is not None:
            require_count("level", level, least, levels)
        return levels if level is None else int(level)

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
        return self._by_row(self._residuals(type, level), "residual")

    def _residuals(self, type: str, level: int | None = None) -> Array:
        kind, residuals = residual_type(type), self.problem.endog - self._fitted[self._level(level)]
        if kind != "response":
            residuals = residuals / self._residual_sd
        if kind == "normalized":
            residuals = self._through_factor(residuals[None], "whiten")[0]
        return residuals

    @cached_property
    def _effects(self) -> list[Array]:
        standard = self.problem.effects(self._row_evaluation)
        return [effects @ level.transform.T for level, effects in zip(self.problem.random, standard)]

    def _effect_tables(self) -> dict[str, pd.DataFrame]:
        if not self.problem.random:
            raise SpecError("A gls fit has no random effects. Use lme.")
        tables: dict[str, pd.DataFrame] = {}
        for level, grouping, effects in zip(self.problem.random, self.problem.arrangement.groupings, self._effects):
            index = group_index(grouping.factors, grouping.first_rows, [*tables, level.group])
            tables[level.group] = pd.DataFrame(effects.copy(), index, pd.Index(level.column_names), copy=False)
        return tables

    def ranef(self, level: int | None = None) -> Any:
        """The predicted random effects by group: a table, or for nested levels a dict of tables unless one is named."""
        tables = self._effect_tables()
        return tables if level is None and len(tables) > 1 else list(tables.values())[self._level(level, 1) - 1]

    def coef(self, level: int | None = None) -> pd.DataFrame:
        """Each group's own coefficients: the population's plus its random effects and those of the groups around it."""
        tables = list(self._effect_tables().values())[: self._level(level, 1)]
        groupings = self.problem.arrangement.groupings[: len(tables)]
        names = pd.Index(dict.fromkeys([*self.params.index, *(name for table in tables for name in table)]))
        values = np.tile(self.params.reindex(names, fill_value=0.0), (len(tables[-1]), 1))
        for table, grouping in zip(tables, groupings):
            own = table.to_numpy()[grouping.codes[groupings[-1].first_rows]]
            np.add.at(values.T, names.get_indexer(table.columns), own.T)
        return pd.DataFrame(values, index=tables[-1].index, columns=names)

    def _known_groups(self, frame: Frame, depth: int) -> Indices:
        grouping = self.problem.arrangement.groupings[depth]
        expressions = group_expressions(self.frame, self.problem.spec.random)[: depth + 1]
        return known_groups(grouping.factors, grouping.first_rows, frame, expressions)

    def _expected(self, frame: Frame, level: int) -> Array:
        problem = self.problem
        offset = problem.design.offset(frame)
        expected = problem.design.matrix(frame) @ self.params.to_numpy() + (0.0 if offset is None else offset)
        for depth in range(level):
            groups = self._known_groups(frame, depth)
            if len(known := np.flatnonzero(groups >= 0)):
                columns = problem.random[depth].matrix(frame.take(known))
                expected[known] += np.einsum("ij,ij->i", columns, self._effects[depth][groups[known]])
        return expected

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The fit's table with a new outcome, drawn with new random effects. Rows that were dropped get none."""
        problem, generator = self.problem, generator_from(seed)
        outcome = self._fitted[0].copy()
        for level, grouping, span in zip(problem.random, problem.arrangement.groupings, self.objective.random_spans):
            effects = (
                generator.standard_normal((grouping.count, len(level.column_names))) @ level.factor(self.x[span]).T
            )
            outcome += np.einsum("ij,ij->i", level.columns, effects[grouping.codes]) * self.effect_unit
        outcome += self._through_factor(generator.standard_normal((1, self.nobs)), "colour")[0] * self._residual_sd
        return self._with_outcome(outcome)
