"""The latent process at new times of series that were fitted."""

from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.structures.correlation import BoundCorrelation

PAIRS_AT_ONCE = 1_000_000


def process_at(
    correlation: BoundCorrelation, values: Any, own: Array, weights: Array, series: Indices, places: Array
) -> Array:
    """Its conditional mean at `places` of `series`, given that at the fitted rows it is `own`, which is `R weights`.

    A place with no defined correlation gives NaN.
    """
    found = np.full(len(series), np.nan)
    placed = np.flatnonzero(np.isfinite(places).all(axis=1))
    longest = 1 if correlation.markov else int(correlation.schedule.sizes.max())
    with np.errstate(all="ignore"):
        for rows in np.array_split(placed, len(placed) * longest // PAIRS_AT_ONCE + 1) if len(placed) else ():
            if correlation.markov:
                found[rows] = _from_neighbours(correlation, values, own, series[rows], places[rows])
            else:
                found[rows] = _from_all(correlation, values, own, weights, series[rows], places[rows])
    return found


def _from_neighbours(correlation: BoundCorrelation, values: Any, own: Array, series: Indices, places: Array) -> Array:
    schedule = correlation.schedule
    keys = np.repeat(np.arange(len(schedule.starts)), schedule.sizes) + 1j * schedule.times
    after = np.searchsorted(keys, series + 1j * places[:, 0], "right")
    has_before, has_after = after > schedule.starts[series], after < (schedule.starts + schedule.sizes)[series]
    before, after = after - has_before, after - ~has_after
    left = correlation.evaluate(values, correlation.pairs(schedule.coordinates[before], places)) * has_before
    right = correlation.evaluate(values, correlation.pairs(places, schedule.coordinates[after])) * has_after
    return (left * (1 - right**2) * own[before] + right * (1 - left**2) * own[after]) / (1 - (left * right) ** 2)


def _from_all(
    correlation: BoundCorrelation, values: Any, own: Array, weights: Array, series: Indices, places: Array
) -> Array:
    schedule, sizes = correlation.schedule, correlation.schedule.sizes[series]
    starts = np.cumsum(sizes) - sizes
    rows = np.arange(sizes.sum()) + np.repeat(schedule.starts[series] - starts, sizes)
    fitted, new = schedule.coordinates[rows], places.repeat(sizes, axis=0)
    ahead, same = new[:, :1] > fitted[:, :1], (new == fitted).all(axis=1)
    pairs = correlation.pairs(np.where(ahead, fitted, new), np.where(ahead, new, fitted))
    found = np.add.reduceat(correlation.evaluate(values, pairs) * weights[rows], starts)
    # A place that exactly one fitted row has is that row.
    is_row = np.add.reduceat(same.astype(int), starts) == 1
    return np.where(is_row, np.add.reduceat(own[rows] * same, starts), found)
