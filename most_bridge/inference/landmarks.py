"""Points spread over the region of high likelihood, from which profile limits are challenged."""

from collections.abc import Iterable, Sequence

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.region import Landmark, Region

# With a standard error below this on the working scale, the likelihood is too close to quadratic to have other ridges.
SHARP = 0.08
# This far below the maximum, a point is outside any likely interval.
REMOTE = 5.0
# Landmarks are kept for the intervals whose log-likelihood falls by about these amounts.
FALLS = (1.9, REMOTE - 1)
MOST_STEPS = 9
# Further out than this on the working scale, most likelihoods have levelled out.
LEVEL = 3.0


def along_axes(region: Region, coordinates: Iterable[int], se: Array, scales: Sequence[int]) -> list[Landmark]:
    """Walk outwards along the profile of each working coordinate. `se` holds their standard errors, or NaN.

    The signs of `scales` mean nothing.
    """
    found: list[Landmark] = []
    for index in (index for index in coordinates if not se[index] < SHARP):
        here, lower, upper = region.peak.x[index], region.box.lower[index], region.box.upper[index]
        if index in scales:
            lower, upper = (lower, 0.0) if here < 0 else (max(lower, 0.0), upper)
        for edge in (lower, upper):
            path = _walk(region, index, edge, min(1.2 * se[index], 0.5) if np.isfinite(se[index]) else 0.15)
            found += _notable(path, region.peak.value)
    return found


def _walk(region: Region, index: int, edge: float, step: float) -> list[Landmark]:
    path, start, here = [region.peak], region.start, region.peak.x[index]
    while len(path) <= MOST_STEPS and here != edge and path[-1].value < region.peak.value + REMOTE:
        if abs(here) > 2 * LEVEL and (edge - here) * here < 0:
            here, step = np.copysign(LEVEL, here), 0.5
        else:
            here, step = min(here + step, edge) if here < edge else max(here - step, edge), 1.4 * step
        point = region.solve(start, region.box.holding(index, here), None, True)
        path.append(Landmark(start := point.x, point.value))
    return path


def _notable(path: Sequence[Landmark], minimum: float) -> list[Landmark]:
    """Of the points along a profile: its peaks, and the last ones before it leaves the region."""
    falls = np.array([np.inf, *(point.value - minimum for point in path), np.inf])
    own, highest = falls[1:-1], np.maximum(falls[:-2], falls[2:])
    kept = own < np.minimum(falls[:-2], falls[2:]) - 1e-3
    for fall in FALLS:
        kept |= (own < fall) & ~(highest < fall)
    return [point for point, is_kept in zip(path, kept) if is_kept]


def distinct(peak: Landmark, landmarks: Iterable[Landmark], coordinates: Sequence[int]) -> list[Landmark]:
    """Those that are not remote, and differ in `coordinates` from the peak and from every better one."""
    kept = [peak]
    for each in sorted((each for each in landmarks if each.value < peak.value + REMOTE), key=lambda each: each.value):
        own = each.x[coordinates]
        apart = np.abs(np.array([other.x[coordinates] for other in kept]) - own) / (1 + np.abs(own))
        if apart.max(axis=1, initial=0.0).min() > 0.1:
            kept.append(each)
    return kept[1:]
