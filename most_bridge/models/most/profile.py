"""Profile limits of the linear transition model and of the remedies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.loading_region import Loaded
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.inference.profile import region_of, reported
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.inference.spring import Newton, Penalty
from most_bridge.models.fit import Key
from most_bridge.models.linear.profile import held_limits
from most_bridge.models.profiles import Profiles

# In multiples of sigma. The lag and a large effect can each explain persistence, at peaks of their own.
LINEAR_SIZES = (0.5, 8.0)


class LinearMostProfiles(Profiles):
    design: Any
    loading: Any
    objective: Any
    bse: Any

    @property
    def _loaded(self) -> Loaded | None:
        return self.loading and Loaded(
            self.loading, self.objective.loading_span.start, self.objective.natural, LINEAR_SIZES
        )

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        if key[0] != "fixed":
            quantity = reported(self.surface, self._others.keys.index(key))
            if key[0] == "loading":
                return self._loading_limits(key[1], quantity.se, quantile)
            return self._region().limits(quantity, quantile)
        objective, at = self.objective, self.design.names.index(key[1])
        row, se = objective.likelihood.regression.restriction(np.array([at]))[0][0], self.bse.iloc[at]
        if objective.tie is not None and np.linalg.norm(objective.tie.rows @ row) > 1 - 1e-9:
            # A coefficient of the lag is among the working parameters already.
            tied = np.arange(objective.loading_span.start)
            coefficient = Quantity(lambda x: objective.coefficients(x)[at], se=se, coordinates=tied, is_linear=True)
            return self._region().limits(coefficient, quantile)
        return held_limits(self._region(), objective, at, se, quantile)


class RemedyProfiles(Profiles):
    loading: Any
    window: Any
    _found: Any
    _index: Any
    _likelihood: Any
    _outcome_scale: float
    _predictor: Any
    _se: Any
    _unit: float

    @property
    def _loaded(self) -> Loaded | None:
        loading, first = self.loading, self._predictor.loading_start
        return loading and Loaded(loading, first, lambda x: loading.natural(x[first:], self._outcome_scale))

    @property
    def _explored(self) -> range:
        return range(self._predictor.fixed, self._predictor.loading_start)

    @property
    def _signless(self) -> list[int]:
        return [] if self._predictor.sigma_v is None else [self._predictor.sigma_v]

    def _other_peaks(self) -> list[Landmark]:
        return [Landmark(peak.x, peak.value * self._unit) for peak in self._found.peaks if peak.converged]

    # Named again because an ordinal remedy has the plain ordinal fit among its bases too.
    _working_errors = Profiles._working_errors

    def _whole_region(self, landmarks: Sequence[Landmark]) -> Region:
        from most_bridge.likelihood.remedies.search import CLOSE, Solver

        solver = Solver(self._likelihood())

        def descend(start: Array, box: Box, penalty: Penalty | None, rough: bool) -> Optimum:
            return solver.solve(start, box, None if rough else CLOSE, penalty).optimum

        scales = [*self._signless, *[self._predictor.loading_start] * (self.loading is not None)]
        return region_of(self.surface, landmarks, Newton(descend, len(self.surface.x), self._unit, scales))

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        position, surface = self._index.get_loc(key), self.surface
        ratio, quantity = self._se[position] / surface.uncertainty.se[position], reported(surface, position)
        if key[0] == "fixed" and np.isnan(ratio):
            return None
        # With clusters, the quantile is stretched as the standard error is.
        quantile *= ratio if np.isfinite(ratio) else 1.0
        if key[0] == "loading":
            return self._loading_limits(key[1], quantity.se, quantile)
        lower, upper = self._region().limits(replace(quantity, is_linear=key[0] in ("fixed", "memory")), quantile)
        return (
            (self.window.fading.kappa(lower), self.window.fading.kappa(upper)) if key[0] == "memory" else (lower, upper)
        )
