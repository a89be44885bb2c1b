"""Profile limits for a model with a loading, whose region of high likelihood often has several arms.

They lie at another `rho`, at the other sign of a later scale, or along the edge where `sigma_u` is 0 and the reported
signs of the other scales jump. The joint sign of the scales means nothing, so the search keeps to one side of it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.landmarks import along_axes, notable
from most_bridge.inference.optimise import Box
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.structures.loading import DecayLoading, Loading
from most_bridge.structures.parameters import Link

NEARLY_ZERO = 1e-9
RATIOS = ("w_inf", "lambda")


@dataclass(frozen=True)
class Loaded:
    """A `loading` whose working parameters begin at `first`. `natural` gives its reported ones from all of them."""

    loading: Loading
    first: int
    natural: Callable[[Array], Array]

    @property
    def scales(self) -> slice:
        return slice(self.first, self.first + self.loading.scales)

    def positive(self, x: Array) -> Array:
        x = x.copy()
        x[self.scales] *= -1 if x[self.first] < 0 else 1
        x[self.first] = max(x[self.first], NEARLY_ZERO)
        return x

    def halved(self, region: Region) -> Region:
        """The region on the positive side of the edge."""
        lower = region.box.lower.copy()
        lower[self.first] = NEARLY_ZERO
        peak = region.peak._replace(x=self.positive(region.peak.x))
        start = self.positive(region.start)
        return replace(region, peak=peak, start=start, box=Box(lower, region.box.upper))

    def landmarks(self, region: Region, se: Array, known: Iterable[Landmark]) -> list[Landmark]:
        """For a halved region: the `known` ones, and those along the scales and the arms."""
        found = [each._replace(x=self.positive(each.x)) for each in known]
        found += along_axes(region, range(self.first, self.scales.stop), se, ())
        for arm in self._arms(region) if self.loading.scales > 1 else ():
            found += notable(arm, region.peak.value)
        return found

    def _arms(self, region: Region) -> Iterable[Sequence[Landmark]]:
        """Along the scan of `rho`: the best points with each pattern of signs, and those on the edge."""
        loading, first, rows = self.loading, self.first, []
        size = max(float(np.abs(region.peak.x[self.scales]).max()), 0.5)

        def best(direction: Array, box: Box) -> Landmark:
            start = region.peak.x.copy()
            start[self.scales] = size * direction
            found = region.solve(box.clip(self.positive(start)), box, None, True)
            return Landmark(found.x, found.value)

        for working in loading.scan()[:, None] if isinstance(loading, DecayLoading) else np.empty((1, 0)):
            box = region.box.holding(self.scales.stop + np.arange(len(working)), working)
            row = [best(direction, box) for direction in loading.directions()]
            for direction in np.eye(loading.scales)[1:]:
                edge = best(direction, box.holding(first, NEARLY_ZERO))
                mirrored = edge.x.copy()
                mirrored[first + 1 : self.scales.stop] *= -1
                row += [edge, edge._replace(x=mirrored)]
            rows.append(row)
        return zip(*rows)

    def limits(self, region: Region, name: str, se: float, quantile: float) -> tuple[float, float]:
        """For a halved region. `se` is on the parameter's own scale. A ratio's region must not reach the edge."""
        loading, corner = self.loading, np.arange(self.first, len(region.peak.x))
        at = loading.names.index(name)
        reported = Quantity(lambda x: self.natural(x)[at], loading.links[at], se, corner)
        if isinstance(loading, DecayLoading) and name == "rho":
            # Its working value is of order 1 in any unit of time.
            index = self.scales.stop
            return region.by_coordinate(replace(reported, function=lambda x: loading.rho(x[index])), index, quantile)
        if name not in RATIOS:
            return region.limits(reported, quantile)
        # A ratio to sigma_u changes too fast near the edge, and its angle does not.
        se /= 1 + reported.function(region.peak.x) ** 2
        angle = Quantity(lambda x: np.arctan(reported.function(x)), Link(-np.pi / 2, np.pi / 2), se, corner)
        lower, upper = (np.tan(end) if abs(end) < np.pi / 2 else end * np.inf for end in region.limits(angle, quantile))
        return float(lower), float(upper)
