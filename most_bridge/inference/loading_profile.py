"""Profile limits for a loading. The likelihood region of a step or a decay often has several arms.

A search from the estimate follows one arm. The others lie at another `rho`, at the other sign of the late scale, or
across the edge where the first scale is 0 and the reported sign of the late one jumps.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.inference.profile import region_of, reported
from most_bridge.inference.region import Landmark
from most_bridge.inference.surface import Surface
from most_bridge.structures.loading import DecayLoading, StepLoading

NEARLY_ZERO = 1e-9


def profile_limits(surface: Surface, position: int, quantile: float, minimum: float) -> tuple[float, float]:
    region = replace(region_of(surface), peak=Landmark(surface.x, minimum))
    return region.limits(reported(surface, position), quantile)


def across_zero(name: str, limits_of: Callable[[str], tuple[float, float]]) -> tuple[float, float]:
    """A loading parameter's limits. Where `sigma_u` may be 0, a ratio to it is unbounded and a scale has no sign."""
    is_ratio = name in ("w_inf", "lambda")
    if not (is_ratio or name.startswith("scale[")) or limits_of("sigma_u")[0] > 0:
        return limits_of(name)
    largest = np.inf if is_ratio else float(np.abs(limits_of(name)).max())
    return -largest, largest


class LoadingRegion:
    """`first` is the loading's place among the working parameters, and `solve` minimises the surface's objective."""

    def __init__(self, surface: Surface, loading: StepLoading, first: int, solve: Callable[[Array, Box], Optimum]):
        self.first, x = first, surface.x
        # The joint sign of the scales means nothing, so the search stays on the estimate's side of the edge.
        side, lower, upper = -1.0 if x[first] < 0 else 1.0, surface.box.lower.copy(), surface.box.upper.copy()
        (lower if side > 0 else upper)[first] = side * NEARLY_ZERO
        self.box = Box(lower, upper)
        self.surface = replace(surface, box=self.box)
        # For each rho: the best points with a late scale of each sign, and then those on the edge.
        rows, size = [], max(float(np.abs(x[first : first + 2]).max()), 0.5)
        for working in loading.scan()[:, None] if isinstance(loading, DecayLoading) else np.empty((1, 0)):
            held = self.box.holding(first + 2 + np.arange(len(working)), working)
            starts = np.tile(x, (3, 1))
            starts[:, first : first + 2] = side * size * np.array([[1, 1], [1, -1], [0, 1]])
            boxes = held, held, held.holding(first, side * NEARLY_ZERO)
            row = [solve(box.clip(start), box) for start, box in zip(starts, boxes)]
            rows.append([*row, replace(row[-1], x=np.where(np.arange(len(x)) == first + 1, -row[-1].x, row[-1].x))])
        self.arms = list(zip(*rows))
        self._found: dict[tuple[str, float], tuple[float, float]] = {}

    def limits(self, position: int, name: str, quantile: float) -> tuple[float, float]:
        """The smallest interval that holds every value which the likelihood allows."""
        key = "sigma_u" if name == "s1" else name, quantile
        if key not in self._found:
            self._found[key] = self._limits(position, key[0], quantile)
        return self._found[key]

    def _limits(self, position: int, name: str, quantile: float) -> tuple[float, float]:
        surface, scales = self.surface, slice(self.first, self.first + 2)
        minimum = surface.objective(surface.x)[0]
        # A search from outside the region would not return to it.
        ceiling = minimum + quantile**2 / 2 - 0.005
        (lower, upper), tried = profile_limits(surface, position, quantile, minimum), [surface.x]
        for arm in self.arms:
            inside = [False, *(point.value < ceiling for point in arm), False]
            for at, point in enumerate(arm):
                # The scales range furthest where an arm ends.
                is_end = name != "rho" and not (inside[at] and inside[at + 2])
                apart = np.abs(np.array(tried) - point.x)[:, self.first : self.first + 3].max(axis=1).min()
                is_fresh = apart > 0.1 * (1 + np.abs(point.x[scales]).max())
                is_beyond = not lower <= surface.natural(point.x)[position] <= upper
                if inside[at + 1] and (is_beyond or (is_end and is_fresh)):
                    tried.append(point.x)
                    there = replace(surface, x=point.x, pinned=np.ones(len(point.x), dtype=bool))
                    found = profile_limits(there, position, quantile, minimum)
                    lower, upper = min(lower, found[0]), max(upper, found[1])
        return lower, upper
