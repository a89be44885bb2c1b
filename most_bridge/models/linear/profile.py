"""Profile limits of gls and lme, and of a coefficient in any model that profiles its coefficients out."""

from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.inference.spring import QuasiNewton
from most_bridge.likelihood.gaussian.search.boundaries import scales
from most_bridge.models.fit import Key
from most_bridge.models.profiles import Profiles


def held_limits(region: Region, objective: Any, position: int, se: float, quantile: float) -> tuple[float, float]:
    """The limits of a coefficient, which becomes a further, last working parameter."""
    regression = objective.likelihood.regression
    rows, slope = regression.restriction(np.array([position]))
    origin, slope, held = regression.least_squares[position], slope[0, 0], objective.variant(held_rows=rows)

    def longer(x: Array) -> Array:
        return np.append(x, rows @ objective.evaluate(x).coefficients)

    assert isinstance(region.solve, QuasiNewton)
    hessian = region.solve.hessian
    if hessian is not None:
        hessian = np.pad(hessian, (0, 1))
        hessian[-1, -1] = (slope / se) ** 2
    peak, *landmarks = (each._replace(x=longer(each.x)) for each in (region.peak, *region.landmarks))
    start = np.append(region.start, peak.x[-1])
    region = Region(peak, Box.join(region.box, 1), QuasiNewton(held, hessian), landmarks, start)
    last = np.array([len(peak.x) - 1])
    return region.limits(Quantity(lambda x: origin + slope * x[-1], se=se, coordinates=last, is_linear=True), quantile)


class LinearProfiles(Profiles):
    spec: Any
    design: Any
    solution: Any
    objective: Any
    bse: Any

    @property
    def _explored(self) -> range:
        return range(self.objective.size)

    @property
    def _signless(self) -> list[int]:
        return scales(self.objective).tolist()

    def _other_peaks(self) -> list[Landmark]:
        objective, peaks = self.solution.objective, []
        for rival in self.solution.rivals:
            log_sigma = [np.log(objective.evaluate(rival.x).variance) / 2] * (self.spec.sigma is None)
            peaks.append(Landmark(np.append(rival.x, log_sigma), rival.value))
        return peaks

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        if key[0] != "fixed":
            return self._reported_limits(key, quantile, self.objective.random)
        if self.spec.method == "REML":
            return None  # The restricted likelihood does not involve the coefficients.
        at = self.design.names.index(key[1])
        return held_limits(self._region(), self.objective, at, self.bse.iloc[at], quantile)
