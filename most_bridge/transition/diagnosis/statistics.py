"""Features of a study's residuals that need no fit: correlations by lag, memory, and subjects' variability.

Each is computed in the same way for the real study and for every replicate, so none needs a distribution of its own.
"""

from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.structures.schedule import places_in_series

MOST_BINS = 60
MOST_VARIOGRAM_POINTS = 30
# A correlation over fewer pairs than this says nothing, and would be undefined in many replicates.
FEWEST_PAIRS = 5
CORRELATIONS = tuple(f"{lag}_lag_{half}" for lag in ("short", "middle", "long") for half in ("early", "late"))
MEANINGS = {
    "k": "the floor of the correlation",
    "a": "the log rate of decay at time 0",
    "b": "the change with time in the log rate of decay",
    **{name: "the {1} correlation at {0} lags".format(*name.split("_lag_")) for name in CORRELATIONS},
    "lag_by_time": "the change in the lag effect per standard deviation of time",
    "second_lag": "the direct dependence on the state before last",
    "baseline": "the dependence on the baseline beyond that through the last two states",
    "volatility_spread": "the spread of subjects' variability",
}


class Features(NamedTuple):
    """By study. A statistic that a study cannot give is NaN, as are the cells of visits that no subjects share."""

    statistics: dict[str, Array]
    variogram: Array
    correlation: Array


class Measurer:
    """Knows every row that a study could have, sorted by subject and time. The real study's, `seen`, fix the bins."""

    def __init__(self, subjects: Indices, times: Array, seen: Indices, baselines: Array) -> None:
        self.subjects, self.count = subjects, int(subjects.max()) + 1
        self.baselines = ((baselines - baselines.mean()) / (baselines.std() if np.ptp(baselines) else np.inf))[subjects]
        self.place = places_in_series(subjects)
        sizes = np.bincount(subjects[seen])
        self.bins, self.times = _bin_times(times, seen, int(np.quantile(sizes[sizes > 0], 0.95)))
        self.cells = subjects * len(self.times) + self.bins
        self.standard_time = (times - times[seen].mean()) / (times[seen].std() or 1.0)
        self.earlier, self.later = np.triu_indices(len(self.times), 1)
        shared = self._by_cell(np.bincount(seen, minlength=len(times))[None])[0]
        pairs = (shared.T @ shared)[self.earlier, self.later]
        self.classes = _lag_classes(self.earlier, self.later, pairs)
        self.members = np.array([*self.classes.values()], dtype=float).reshape(len(self.classes), len(self.earlier))
        step = float(np.quantile(np.diff(self.times), 0.25))
        point, self.lags = _bin_lags(self.times[self.later] - self.times[self.earlier], pairs, step)
        self.points = 1.0 * (point[:, None] == np.arange(len(self.lags)))
        # A subject's earlier visits can stand in for its own level only where series are long enough.
        self.long_series = np.maximum(sizes - 3, 0).sum() > 0.3 * np.maximum(sizes - 1, 0).sum()

    def __call__(self, studies: Array) -> Features:
        """A study is a line of residuals, with NaN after the end of a series."""
        absent = np.isnan(studies)
        residuals, live = np.where(absent, 0.0, studies), 1.0 - absent
        with np.errstate(divide="ignore", invalid="ignore"):
            correlations, variogram, matrix = self._of_pairs(residuals, live)
            return Features(correlations | self._of_series(self._centred(residuals, live), live), variogram, matrix)

    def _by_cell(self, values: Array) -> Array:
        return _sums(values, self.cells, self.count * len(self.times)).reshape(len(values), self.count, -1)

    def _of_pairs(self, residuals: Array, live: Array) -> tuple[dict[str, Array], Array, Array]:
        # Entry (s, t) of each product sums over the pairs of one subject's rows in bins s and t.
        present, values, squared = (self._by_cell(each) for each in (live, residuals, residuals**2))
        pairs, sums, squares = (each.mT @ present for each in (present, values, squared))
        means, products = sums / np.maximum(pairs, 1), values.mT @ values
        covariance, variance = products - means * sums.mT, squares - means * sums
        variance *= variance >= 1e-10 * squares
        upper, lower = np.s_[:, self.earlier, self.later], np.s_[:, self.later, self.earlier]
        both = variance * variance.mT
        matrix = np.where((pairs >= FEWEST_PAIRS) & (both > 0), covariance / np.sqrt(both), np.nan)
        np.einsum("sii->si", matrix)[:] = 1.0
        pooled = [self.members @ each.T for each in (covariance[upper], variance[upper], variance[lower])]
        correlations = dict.fromkeys(CORRELATIONS, np.full(len(live), np.nan)) | dict(
            zip(self.classes, pooled[0] / np.sqrt(pooled[1] * pooled[2]))
        )
        halves = (squares[upper] + squares[lower]) / 2 - products[upper]
        return correlations, (halves @ self.points) / (pairs[upper] @ self.points), matrix

    def _of_series(self, residuals: Array, live: Array) -> dict[str, Array]:
        """Regressions of each residual on those before it."""
        place, time = self.place, self.standard_time
        last, second = np.roll(residuals, 1, axis=1), np.roll(residuals, 2, axis=1)
        mean = residuals.sum(axis=1, keepdims=True) / (rows := live.sum(axis=1, keepdims=True))
        baseline = self.baselines * np.sqrt(np.vecdot(residuals, residuals)[:, None] / rows - mean**2)
        # The mean of a subject's residuals before the last one, or 0 where there are none.
        before = np.cumsum(residuals, axis=1) - residuals
        history = np.roll(before, 1, axis=1) - before.take(np.arange(len(place)) - place, axis=1)
        history *= (place > 1) / np.maximum(place - 1, 1)
        columns = np.stack([residuals, last, last * time, history, history * time, second, baseline], axis=1)
        is_deep, follows = live * (place > 1), live * (place > 0)
        near = columns[:, :3, place == 1] * live[:, None, place == 1]
        deep_products = (columns * is_deep[:, None]) @ columns.mT
        all_products = deep_products.copy()
        all_products[:, :3, :3] += near @ near.mT
        if self.long_series:
            drift, memory = _coefficient(deep_products, 2, [1, 3, 4, 5]), _coefficient(deep_products, 5, [1, 2, 3, 4])
        else:
            drift, memory = _coefficient(all_products, 2, [1]), _coefficient(deep_products, 5, [1])
        steps = residuals - (_slopes(all_products, 0, [1, 2, 3, 4]) @ columns[:, 1:5])[:, 0]
        enough = is_deep.sum(axis=1) >= FEWEST_PAIRS
        return {
            "lag_by_time": drift,
            "second_lag": np.where(enough, memory, np.nan),
            "baseline": np.where(enough, _coefficient(deep_products, 6, [1, 5]), np.nan),
            "volatility_spread": self._spread(np.abs(steps) * follows, follows),
        }

    def _spread(self, sizes: Array, live: Array) -> Array:
        """The variance between subjects of their mean size of step, relative to the overall mean squared.

        Only products of two different steps enter, so heavy tails that all subjects share add nothing to it.
        """
        departures, starts = self._centred(sizes, live), np.flatnonzero(self.place == 0)
        counts, sums = (np.add.reduceat(each, starts, axis=1) for each in (live, departures))
        pairs, mean = np.vecdot(counts, counts - 1), sizes.sum(axis=1) / counts.sum(axis=1)
        spread = (np.vecdot(sums, sums) - np.vecdot(departures, departures)) / pairs / mean**2
        return np.where((pairs >= 2 * FEWEST_PAIRS) & (np.count_nonzero(counts, axis=1) > 1), spread, np.nan)

    def _centred(self, values: Array, live: Array) -> Array:
        """Less the mean of each bin that has enough rows to give one."""
        sums, counts = (_sums(each, self.bins, len(self.times)) for each in (values, live))
        overall = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return (values - np.where(counts >= FEWEST_PAIRS, sums / counts, overall).take(self.bins, axis=1)) * live


def _sums(values: Array, labels: Indices, count: int) -> Array:
    """Each line's sum for each label."""
    return np.array([np.bincount(labels, line, count) for line in values])


def _coefficient(products: Array, column: int, others: list[int]) -> Array:
    """From cross-products: the coefficient of one column for column 0, beside the others. NaN if they span it."""
    left = products[:, column] - (_slopes(products, column, others) @ products[:, others])[:, 0]
    return np.where(left[:, column] > 1e-8 * products[:, column, column], left[:, 0] / left[:, column], np.nan)


def _slopes(products: Array, column: int, others: list[int]) -> Array:
    """The regression of one column on the others, as (studies, 1, others)."""
    return products[:, [column]][:, :, others] @ np.linalg.pinv(
        products[:, others][:, :, others], 1e-10, hermitian=True
    )


def _bin_times(times: Array, seen: Indices, visits: int) -> tuple[Indices, Array]:
    """Each row's bin, and each bin's time. Shared visits are their own bins; others make one bin for each visit."""
    distinct = np.unique(times[seen])
    if len(distinct) > min(MOST_BINS, 2 * visits + 2):
        count = min(max(visits, 3), MOST_BINS)
        centres = np.quantile(times[seen], (np.arange(count) + 0.5) / count, method="nearest")
        distinct = np.unique(centres) if len(set(centres)) > 2 else np.linspace(distinct[0], distinct[-1], count)
    return np.searchsorted((distinct[1:] + distinct[:-1]) / 2, times), distinct


def _bin_lags(lags: Array, pairs: Array, step: float) -> tuple[Indices, Array]:
    """Each pair of bins' point of the variogram, and each point's lag. Pairs in no point go one past the last."""
    if not pairs.any():
        return np.zeros(len(lags), dtype=np.intp), np.zeros(0)
    points = np.round(lags / max(step, lags.max() / MOST_VARIOGRAM_POINTS)).astype(np.intp)
    counts = np.bincount(points, pairs)
    kept = counts >= FEWEST_PAIRS
    renumbered = np.where(kept, np.cumsum(kept) - 1, kept.sum())
    return renumbered[points], np.bincount(points, pairs * lags)[kept] / counts[kept]


def _lag_classes(earlier: Indices, later: Indices, pairs: Array) -> dict[str, Mask]:
    """Short is one visit apart, middle up to half of follow-up, and long the rest. Each is halved by midpoint."""
    apart, midpoint, usable = later - earlier, later + earlier, pairs >= 2
    half = max(2, (int(apart[usable].max(initial=0)) + 1) // 2)
    classes: dict[str, Mask] = {}
    for name, chosen in (("short", apart == 1), ("middle", (apart > 1) & (apart <= half)), ("long", apart > half)):
        if (chosen & usable).any():
            early = midpoint <= np.average(midpoint[chosen], weights=pairs[chosen]) + 1e-9
            classes |= {f"{name}_lag_early": chosen & early, f"{name}_lag_late": chosen & ~early}
    return {name: cells for name, cells in classes.items() if pairs[cells & usable].sum() >= FEWEST_PAIRS}
