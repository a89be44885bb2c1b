"""Profile limits of cumulative-link fits, by exact Newton steps."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.loading_region import Loaded
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.inference.profile import reported, working_errors
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.inference.spring import Newton, Penalty
from most_bridge.likelihood.ordinal.settling import Settler, bounded
from most_bridge.models.fit import Key
from most_bridge.models.profiles import Profiles


class OrdinalProfiles(Profiles):
    """With clusters, the quantile is stretched by the ratio of the clustered to the model's standard error."""

    loading: Any
    llf: float
    optimum: Optimum
    theta: Array
    covariance_times: Any
    _evaluation: Any
    _infinite: Any
    _loading_surface: Any
    _model_covariance: Any
    _names: Any
    _others_uncertainty: Any
    _rivals: Any
    _rows: Any
    _solver: Any
    _unit: float

    @property
    def _loaded(self) -> Loaded | None:
        loading, first = self.loading, self._rows.size
        return loading and Loaded(loading, first, lambda x: loading.natural(x[first:]))

    def _other_peaks(self) -> list[Landmark]:
        return [Landmark(peak.x, peak.value) for peak in self._rivals] if self.loading else []

    def _working_errors(self) -> Array:
        return np.append(np.zeros(self._rows.size), working_errors(self._loading_surface) if self.loading else [])

    def _whole_region(self, landmarks: Sequence[Landmark]) -> Region:
        solver, x = self._solver(), self.optimum.x

        def descend(start: Array, box: Box, penalty: Penalty | None, rough: bool) -> Optimum:
            if rough and isinstance(solver, Settler):
                # On a copy, so that the many nodes which a stray step may call for do not stay.
                return copy.copy(solver).rough(start, box, penalty)
            return solver.solve(start, box, penalty).optimum

        box, start = Box.unbounded(len(x)), x.copy()
        if self.loading is not None:
            box = Box.join(self._rows.size, bounded(self.loading))
            start[self._rows.size :] += 1e-2 * ~self._loading_surface.free
        solve = Newton(
            descend, len(self._evaluation.information.corner), self._unit, [self._rows.size] * bool(self.loading)
        )
        return Region(Landmark(x, -self.llf), box, solve, landmarks, box.clip(start), isinstance(solver, Settler))

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        if key[0] == "fixed":
            return self._coefficient_limits(self._names.get_loc(key[1]), quantile)
        position, surface = self._others.keys.index(key), self._loading_surface
        ratio = self._others_uncertainty.se[position] / surface.uncertainty.se[position]
        quantile *= ratio if np.isfinite(ratio) else 1.0
        return self._loading_limits(self.loading.names[position], reported(surface, position).se, quantile)

    def _coefficient_limits(self, position: int, quantile: float) -> tuple[float, float] | None:
        """None for an intercept of an outcome with many levels."""
        model, x, estimate = self._model_covariance, self.optimum.x, self.theta[position]
        if position < model.k:
            return None
        row, unit = model.lift[position], np.eye(len(x), 1, -position)
        variance = float(row @ row if self._infinite[position] else model.times(unit)[position, 0])
        if not self._infinite[position]:
            quantile *= float(np.sqrt(self.covariance_times(unit)[position, 0] / variance))
        corner = np.arange(model.k, len(x))
        change = Quantity(lambda at: row @ (at - x)[model.k :], se=variance**0.5, coordinates=corner, is_linear=True)
        lower, upper = self._region().limits(change, quantile)
        return float(estimate + lower), float(estimate + upper)
