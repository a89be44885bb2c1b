"""What the fits share in finding profile limits. Each kind says how to move on its likelihood and where to look."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.landmarks import along_axes, distinct
from most_bridge.inference.loading_region import Loaded
from most_bridge.inference.optimise import MANY_PARAMETERS
from most_bridge.inference.profile import region_of, reported, working_errors
from most_bridge.inference.region import Landmark, Region
from most_bridge.models.fit import Key
from most_bridge.structures.parameters import LOG
from most_bridge.structures.random import BoundRandom


class Profiles:
    surface: Any
    _others: Any

    @property
    def _loaded(self) -> Loaded | None:
        return None

    @property
    def _explored(self) -> Sequence[int]:
        """The working parameters, beside a loading's, in which the likelihood may be far from quadratic."""
        return ()

    @property
    def _signless(self) -> Sequence[int]:
        """Those of them that are 0 where a variance vanishes."""
        return ()

    def _other_peaks(self) -> Iterable[Landmark]:
        """Those that the fit met."""
        return ()

    def _whole_region(self, landmarks: Sequence[Landmark]) -> Region:
        return region_of(self.surface, landmarks)

    def _working_errors(self) -> Array:
        return working_errors(self.surface)

    @cached_property
    def _landmarks(self) -> list[Landmark]:
        region, explored, loaded, se = self._region(()), [*self._explored], self._loaded, self._working_errors()
        found = [*self._other_peaks()]
        with np.errstate(all="ignore"):
            if len(explored) <= MANY_PARAMETERS:
                found += along_axes(region, explored, se, self._signless)
            if loaded is not None:
                found = loaded.landmarks(region, se, found)
                explored += range(loaded.first, loaded.first + loaded.loading.size)
        return distinct(region.peak, found, explored)

    def _region(self, landmarks: Sequence[Landmark] | None = None) -> Region:
        """A fresh one for each use, because its solver remembers where it has been."""
        landmarks = self._landmarks if landmarks is None else landmarks
        region = self._whole_region(landmarks)
        return region if self._loaded is None else self._loaded.halved(region)

    @cached_property
    def _known_limits(self) -> dict[tuple[Key, float], tuple[float, float]]:
        return {}

    def _reported_limits(self, key: Key, quantile: float, levels: Sequence[BoundRandom] = ()) -> tuple[float, float]:
        """For one of `_others`, of a fit with these `levels` of random effects."""
        if (key, quantile) not in self._known_limits:
            quantity, sds = reported(self.surface, self._others.keys.index(key)), _sds_under(key[1], levels)
            # Where a standard deviation may be 0, its correlations may be anything.
            if any(self._reported_limits(("random", sd), quantile)[0] == 0 for sd in sds):
                return quantity.link.lower, quantity.link.upper
            self._known_limits[key, quantile] = self._region().limits(quantity, quantile)
        return self._known_limits[key, quantile]

    def _loading_limits(self, name: str, se: float, quantile: float) -> tuple[float, float]:
        """`se` is on the parameter's own scale."""
        loaded, key = self._loaded, ("loading", "sigma_u" if name == "s1" else name)
        assert loaded is not None
        if name in ("w_inf", "lambda"):
            least = self._loading_limits("sigma_u", np.nan, quantile)[0]
            # Where sigma_u may be 0, a ratio to it is unbounded.
            return loaded.ratio_limits(self._region(), name, se, quantile, least) if least else (-np.inf, np.inf)
        if (key, quantile) not in self._known_limits:
            self._known_limits[key, quantile] = loaded.limits(self._region(), key[1], se, quantile)
        return self._known_limits[key, quantile]


def _sds_under(name: str, levels: Sequence[BoundRandom]) -> Sequence[str]:
    """The standard deviations of the random effects whose correlation this is, if it is one."""
    for level in levels:
        for _, own in level.spans:
            names, count = level.names[own], level.links[own].count(LOG)
            if name in names[count:]:
                return [*combinations(names[:count], min(count, 2))][names.index(name) - count]
    return ()
