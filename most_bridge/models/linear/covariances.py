"""The fitted covariances of gls and lme: of the random effects, and of one group's rows."""

from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import SpecError, refuse_past, require_choice
from most_bridge.formula.factor import label, list_levels
from most_bridge.likelihood.gaussian.solvers.guard import Repair, needs_repair
from most_bridge.models.fit import small_index
from most_bridge.models.linear.rows import RowResults
from most_bridge.structures.random import BoundRandom
from most_bridge.structures.schedule import series_starts

MOST_ROWS = 5_000


class Covariances(RowResults):
    def _effect_covariances(self) -> list[tuple[BoundRandom, Array]]:
        if not self.problem.random:
            raise SpecError('A gls fit has no random effects. For a subject\'s covariance, use getVarCov("marginal").')
        levels = zip(self.problem.random, self.objective.random_spans)
        return [(level, level.covariance(self.x[span], self.effect_unit)) for level, span in levels]

    def VarCorr(self) -> pd.DataFrame:
        """Each random effect's variance and SD, and its correlations with those before it; last, the residual's."""
        rows: dict[tuple[str, str], dict[str, float]] = {}
        for level, covariance in self._effect_covariances():
            names, sd = level.column_names, np.sqrt(covariance.diagonal())
            for at, name in enumerate(names):
                rows[level.group, name] = row = {"variance": covariance[at, at], "sd": sd[at]}
                for other in np.flatnonzero(covariance[at, :at]):
                    row[f"cor({names[other]})"] = covariance[at, other] / (sd[at] * sd[other])
        rows["Residual", ""] = {"variance": self.sigma**2, "sd": self.sigma}
        columns = list({name: None for row in rows.values() for name in row})
        values = np.array([[row.get(name, np.nan) for name in columns] for row in rows.values()])
        return pd.DataFrame(values, small_index(list(zip(*rows)), ("group", "name")), pd.Index(columns), copy=False)

    def getVarCov(self, type: str | None = None, individual: Any = None) -> Any:
        """The covariance of the "random.effects" (lme's default; a dict for nested levels), or that of the rows of one
        group: "conditional" on its effects, or "marginal" (gls's default).

        `individual` is the group's label, or a tuple of labels from the outermost level inwards; by default, the first
        group. Rows are in the caller's order, with the caller's index.
        """
        type = ("random.effects" if self.problem.random else "marginal") if type is None else type
        require_choice("type", type, ("random.effects", "conditional", "marginal"))
        if type == "random.effects":
            tables = {
                level.group: pd.DataFrame(covariance, level.column_names, level.column_names)
                for level, covariance in self._effect_covariances()
            }
            return tables if len(tables) > 1 else next(iter(tables.values()))
        rows, problem = self._rows_of_individual(individual), self.problem
        refuse_past(MOST_ROWS, len(rows), "The number of rows in the matrix", "Name a group of an inner level.")
        covariance = self._correlation_of(rows) * np.outer(self._residual_sd[rows], self._residual_sd[rows])
        if type == "marginal":
            for level, grouping, span in zip(
                problem.random, problem.arrangement.groupings, self.objective.random_spans
            ):
                root, codes = level.columns[rows] @ level.factor(self.x[span]) * self.effect_unit, grouping.codes[rows]
                covariance += root @ root.T * (codes[:, None] == codes)
        order = np.argsort(self.rows[rows])
        index = self.frame.index[self.rows[rows[order]]]
        return pd.DataFrame(covariance[np.ix_(order, order)], index=index, columns=index)

    def _rows_of_individual(self, individual: Any) -> Indices:
        blocks = self.problem.arrangement.blocks
        factors = () if blocks is None else blocks.factors
        if individual is None:
            individual = tuple(factor.levels[factor.codes[0]] for factor in factors[:1])
        labels = [label(each) for each in (individual if isinstance(individual, tuple) else [individual])]
        if len(labels) > len(factors):
            raise SpecError(f"individual has {len(labels)} labels, and the model has {len(factors)} levels of groups.")
        chosen = np.ones(self.nobs, dtype=bool)
        for name, factor in zip(labels, factors):
            present = [factor.levels[code] for code in np.unique(factor.codes[chosen])]
            if name not in present:
                raise SpecError(f"The fit has no individual {individual!r}. Its labels are {list_levels(present)}.")
            chosen &= factor.codes == factor.levels.index(name)
        return np.flatnonzero(chosen)

    def _correlation_of(self, rows: Indices) -> Array:
        """Of the residuals of whole series."""
        correlation, matrix = self.problem.correlation, np.eye(len(rows))
        if correlation is None:
            return matrix
        starts = series_starts(np.searchsorted(correlation.schedule.starts, rows, "right"))
        for span in map(slice, starts, [*starts[1:], len(rows)]):
            own = correlation.matrix(
                self.x[self.objective.correlation_span], correlation.schedule.coordinates[rows[span]]
            )
            if correlation.guarded and needs_repair(own[:, :, None]):
                own = Repair(own[:, :, None]).matrices[:, :, 0]
            matrix[span, span] = own
        return matrix
