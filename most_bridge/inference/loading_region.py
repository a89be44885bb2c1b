"""Profile limits for a model with a loading, whose region of high likelihood often has several arms.

They lie at another `rho`, at the other sign of a later scale, or along the edge where `sigma_u` is 0 and the reported
signs of the other scales jump. The joint sign of the scales means nothing, so the search keeps to one side of it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.landmarks import along_axes
from most_bridge.inference.optimise import Box
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.structures.loading import DecayLoading, Loading

NEARLY_ZERO = 1e-9


@dataclass(frozen=True)
class Loaded:
    """A `loading` whose working parameters begin at `first`. `natural` gives its reported ones from all of them."""

    loading: Loading
    first: int
    natural: Callable[[Array], Array]
    sizes: tuple[float, ...] = (0.5,)  # of the scales, beside the estimate's own, at which another peak may lie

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
        return [*found, *self._arms(region)]

    def _arms(self, region: Region) -> Iterator[Landmark]:
        """Along the scan of `rho`: the best points with each pattern of signs, and those on the edge."""
        loading, first = self.loading, self.first
        size = max(float(np.abs(region.peak.x[self.scales]).max()), 0.5)
        sizes = [size, *(other for other in self.sizes if not 1 / 3 < other / size < 3)]
        rho = self.scales.stop if loading.has_rho else None

        def best(scales: Array, box: Box) -> Landmark:
            start = region.peak.x.copy()
            start[self.scales] = scales
            found = region.solve(box.clip(self.positive(start)), box, None, True)
            return Landmark(found.x, found.value, rho)

        scan = loading.scan() if isinstance(loading, DecayLoading) else ()
        for box in [region.box.holding(self.scales.stop, working) for working in scan] or [region.box]:
            yield from (best(each * signs, box) for each in sizes for signs in loading.directions())
            for direction in np.eye(loading.scales)[1:]:
                yield (edge := best(size * direction, box.holding(first, NEARLY_ZERO)))
                mirrored = edge.x.copy()
                mirrored[first + 1 : self.scales.stop] *= -1
                yield edge._replace(x=mirrored)

    def limits(self, region: Region, name: str, se: float, quantile: float) -> tuple[float, float]:
        """For a halved region. `se` is on the parameter's own scale."""
        loading, corner = self.loading, np.arange(self.first, len(region.peak.x))
        at = loading.names.index(name)
        reported = Quantity(lambda x: self.natural(x)[at], loading.links[at], se, corner)
        if isinstance(loading, DecayLoading) and name == "rho":
            # Its working value is of order 1 in any unit of time.
            index = self.scales.stop
            return region.by_coordinate(replace(reported, function=lambda x: loading.rho(x[index])), index, quantile)
        return region.limits(reported, quantile)

    def ratio_limits(self, region: Region, name: str, se: float, quantile: float, least: float) -> tuple[float, float]:
        """For a ratio to `sigma_u`, whose own lower limit is `least`, above 0."""
        x, at, lower = region.peak.x, self.loading.names.index(name), region.box.lower.copy()
        # The ratio changes too fast near the edge. A linear model's working scales move with sigma, hence the margin.
        lower[self.first] = x[self.first] * least / self.natural(x)[0] / 3
        se /= np.hypot(1, self.natural(x)[at])
        ratio = Quantity(lambda x: np.arcsinh(self.natural(x)[at]), se=se, coordinates=np.arange(self.first, len(x)))
        limits = np.sinh(replace(region, box=Box(lower, region.box.upper)).limits(ratio, quantile))
        # lambda runs out where the lag's slope passes 0, and comes back with the other sign.
        return (-np.inf, np.inf) if name == "lambda" and np.isinf(limits).any() else (limits[0], limits[1])
