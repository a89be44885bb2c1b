"""Results of a Laplace fit by row and by group: random effects, the latent process, prediction and simulation."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, SpecError, require_choice, require_count
from most_bridge.formula import Factor, Frame
from most_bridge.likelihood.latent.kriging import process_at
from most_bridge.likelihood.latent.laplace import Point
from most_bridge.likelihood.latent.objective import LatentObjective
from most_bridge.likelihood.latent.process import Covariance
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.gaussian_shared import group_index, known_groups
from most_bridge.models.glmm.base import GlmmFit
from most_bridge.models.glmm.outcome import with_outcome
from most_bridge.seeds import generator_from
from most_bridge.structures.arma import corARMA
from most_bridge.structures.serial import corAR1


class LatentRows(GlmmFit):
    """A `level` counts the layers included: 0 for the fixed part, then each level of random effects, then the latent
    process. The default is all of them."""

    objective: LatentObjective

    @cached_property
    def _point(self) -> Point:
        return self.objective.point(self.optimum.x)[0]

    @property
    def _covariance(self) -> Covariance:
        return self.objective.laplace.process.at(self._point.variance, self._point.correlation)

    @cached_property
    def _mode(self) -> tuple[Array, Array, Array]:
        """The scores, the effects of the standardised columns as (effects, rows), and the process."""
        found, laplace = self.objective.evaluate(self.optimum.x), self.objective.laplace
        effects = self._point.factor @ found.effects
        process = found.eta - self._point.mean - np.einsum("kn,kn->n", laplace.columns, effects)
        return found.scores, effects * self.predictor.unit, process * self.predictor.unit * bool(self._point.variance)

    @cached_property
    def _effects(self) -> list[Array]:
        """For each level, (groups, the formulas' columns)."""
        levels = zip(self.objective.random, self.objective.effect_spans, self.arrangement.groupings)
        return [(level.transform @ self._mode[1][span, grouping.first_rows]).T for level, span, grouping in levels]

    def _level(self, level: int | None) -> int:
        layers = len(self.objective.random) + (self.objective.correlation is not None)
        if level is not None:
            require_count("level", level, 0, layers)
        return layers if level is None else level

    def _linear(self, level: int | None) -> Array:
        _, effects, process = self._mode
        parts = self.objective.laplace.columns * effects
        layers = [*(parts[span].sum(axis=0) for span in self.objective.effect_spans), process]
        return sum(layers[: self._level(level)], self.exog @ self.params.to_numpy() + self.offset)

    def ranef(self) -> Any:
        """The conditional modes of the random effects by group: a table, or for nested levels a dict of tables."""
        if not self.objective.random:
            raise SpecError("This fit has no random effects. For its latent process, use fit.latent().")
        tables: dict[str, pd.DataFrame] = {}
        for level, grouping, effects in zip(self.objective.random, self.arrangement.groupings, self._effects):
            index = group_index(grouping.factors, grouping.first_rows, [*tables, level.group])
            tables[level.group] = pd.DataFrame(effects, index=index, columns=level.column_names, copy=True)
        return tables if len(tables) > 1 else tables.popitem()[1]

    def latent(self) -> pd.Series:
        """The conditional mode of the latent process at each row, on the scale of the link."""
        if self.objective.correlation is None:
            raise SpecError("This fit has no latent process. Give it a correlation structure.")
        return self._by_row(self._mode[2], "latent")

    def predict(self, new: Any = None, level: int | None = None, type: str = "response") -> pd.Series:
        """The expected outcome ("response"), its link ("link"), or its mean over all latent variables ("marginal").

        A group that the fit did not see, or none, has latent variables of 0. In a series that it did see, the process
        is interpolated or forecast to the row's time.
        """
        require_choice("type", type, ("response", "link", "marginal"))
        if type == "marginal" and level:
            raise SpecError('type="marginal" averages over every level, so it takes no level.')
        depth = 0 if type == "marginal" else self._level(level)
        frame = self.arrangement.frame if new is None else Frame(new, self.frame.functions)
        eta = self._linear(depth) if new is None else self._linear_at(frame, depth)
        with np.errstate(over="ignore"):
            if type == "marginal":
                values = self.family.averaged(eta, self._latent_variance(frame))
            else:
                values = eta if type == "link" else self.family.mean(eta)
        return self._by_row(values, "prediction") if new is None else pd.Series(values, frame.index, name="prediction")

    def _latent_variance(self, frame: Frame) -> Array:
        variance = np.full(len(frame), self._point.variance * self.predictor.unit**2)
        for level, span in zip(self.objective.random, self.objective.random_spans):
            root = level.transform @ level.factor(self.optimum.x[span]) * self.objective.unit
            variance += ((level.matrix(frame) @ root) ** 2).sum(axis=1)
        return variance

    def _linear_at(self, frame: Frame, depth: int) -> Array:
        offset = self.design.offset(frame)
        eta = self.design.matrix(frame) @ self.params.to_numpy() + (0.0 if offset is None else offset)
        expressions = group_expressions(self.frame, self.spec.random)
        for at, (level, grouping) in enumerate(zip(self.objective.random[:depth], self.arrangement.groupings)):
            groups = known_groups(grouping.factors, grouping.first_rows, frame, expressions[: at + 1])
            if len(known := np.flatnonzero(groups >= 0)):
                eta[known] += np.einsum("ij,ij->i", level.matrix(frame.take(known)), self._effects[at][groups[known]])
        if depth > len(expressions):
            eta += self._process_at(frame, expressions)
        return eta

    def _process_at(self, frame: Frame, levels: list[Any]) -> Array:
        structure, bound, blocks = self.spec.correlation, self.objective.correlation, self.arrangement.blocks
        assert structure is not None and bound is not None
        form, process = structure.formula, np.zeros(len(frame))
        series = np.zeros(len(frame), dtype=np.intp)
        if blocks is not None:
            groups = [*levels, *(group for group in form.groups if group not in levels)]
            series = known_groups(blocks.factors, blocks.first_rows, frame, groups)
        if not (series >= 0).any():
            return process
        if structure.uses_time and not form.covariates:
            raise SpecError(
                f"New rows have no time under the form {form.text}. Leave the process out: level={len(levels)}."
            )
        process[series >= 0] = np.nan
        rows = np.flatnonzero((series >= 0) & frame.complete(frame.used(*form.covariates)))
        if len(rows):
            scores, _, own = self._mode
            weights = scores * self._point.variance * self.predictor.unit
            places = self._coordinates(frame.take(rows))
            process[rows] = process_at(bound, self._point.correlation, own, weights, series[rows], places)
            for row in rows[~np.isfinite(process[rows])][:1]:
                raise DataError(
                    f"{type(structure).__name__} gives no correlation at the time of the row with index "
                    f"{frame.index[row]}. Leave the process out: level={len(levels)}."
                )
        return process

    def _coordinates(self, frame: Frame) -> Array:
        """Where new rows lie on the fitted schedule; NaN where the structure has no such time."""
        structure, schedule = self.spec.correlation, self.arrangement.schedule
        assert structure is not None and schedule is not None
        if not structure.formula.covariates:
            return np.zeros((len(frame), 1))
        if schedule.levels is None:
            places = structure.locate(structure.formula, frame)[0]
            if not isinstance(structure, corAR1 | corARMA):
                return places
            return np.where(np.abs(places - np.rint(places)) < 1e-8, np.rint(places), np.nan)
        visits: Factor = frame.factor(structure.formula.covariates[0])
        codes = visits.codes_in(schedule.levels)
        return np.where(codes >= 0, codes + 1.0, np.nan)[:, None]

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The fit's table with a new outcome, drawn with new latent variables. Rows that were dropped get none."""
        objective, generator, unit = self.objective, generator_from(seed), self.predictor.unit
        eta = self.exog @ self.params.to_numpy() + self.offset
        for level, span, grouping in zip(objective.random, objective.effect_spans, self.arrangement.groupings):
            effects = (
                generator.standard_normal((grouping.count, len(level.column_names))) @ self._point.factor[span, span].T
            )
            eta += np.einsum("ij,ij->i", level.columns, effects[grouping.codes]) * unit
        eta += self._covariance.colour(generator.standard_normal(self.nobs)) * unit
        with np.errstate(over="ignore"):
            drawn = self.family.draw(eta, self._point.dispersion * unit**2, generator)
        assert self.formula.response is not None
        return with_outcome(self.frame, self.rows, self.formula.response, self.family, drawn).to_pandas()
