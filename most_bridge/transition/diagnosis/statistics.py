"""Features of a study's residuals that need no fit: correlations by lag, memory, and subjects' variability.

Each is computed in the same way for the real study and for every replicate, so none needs a distribution of its own.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgelss

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.structures.schedule import series_starts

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
    """A statistic that the study cannot give is NaN, as are the cells of visits that no subjects share."""

    statistics: dict[str, float]
    variogram: Array
    correlation: Array


class Measurer:
    """Knows the planned rows, sorted by subject and time. `seen` are those of the real study, which fix the bins."""

    def __init__(self, subjects: Indices, times: Array, seen: Indices, baselines: Array) -> None:
        self.subjects, self.count = subjects, int(subjects.max()) + 1
        self.baselines = ((baselines - baselines.mean()) / (baselines.std() if np.ptp(baselines) else np.inf))[subjects]
        sizes = np.bincount(subjects[seen])
        self.bins, self.times = _bin_times(times, seen, int(np.quantile(sizes[sizes > 0], 0.95)))
        self.cells = subjects * len(self.times) + self.bins
        self.standard_time = (times - times[seen].mean()) / (times[seen].std() or 1.0)
        self.earlier, self.later = np.triu_indices(len(self.times), 1)
        shared = self._by_cell(seen, None)
        pairs = (shared.T @ shared)[self.earlier, self.later]
        self.classes = _lag_classes(self.earlier, self.later, pairs)
        self.members = np.array([*self.classes.values()], dtype=float).reshape(len(self.classes), len(self.earlier))
        step = float(np.quantile(np.diff(self.times), 0.25))
        self.point, self.lags = _bin_lags(self.times[self.later] - self.times[self.earlier], pairs, step)
        # A subject's earlier visits can stand in for its own level only where series are long enough.
        self.long_series = np.maximum(sizes - 3, 0).sum() > 0.3 * np.maximum(sizes - 1, 0).sum()

    def __call__(self, residuals: Array, rows: Indices) -> Features:
        """The features of the study that has these residuals on these planned rows."""
        with np.errstate(divide="ignore", invalid="ignore"):
            correlations, variogram, matrix = self._of_pairs(residuals, rows)
            series = _Series(self, _centred(residuals, self.bins[rows]), rows)
            return Features(correlations | series.statistics(), variogram, matrix)

    def _by_cell(self, rows: Indices, values: Array | None) -> Array:
        sums = np.bincount(self.cells[rows], values, self.count * len(self.times))
        return sums.reshape(self.count, -1).astype(float, copy=False)

    def _of_pairs(self, residuals: Array, rows: Indices) -> tuple[dict[str, float], Array, Array]:
        # Entry (s, t) of each product sums over the pairs of one subject's rows in bins s and t.
        present, values, squared = (self._by_cell(rows, each) for each in (None, residuals, residuals**2))
        pairs, sums, squares, products = present.T @ present, values.T @ present, squared.T @ present, values.T @ values
        means = sums / np.maximum(pairs, 1)
        covariance, variance = products - means * sums.T, squares - means * sums
        variance[variance < 1e-10 * squares] = 0
        upper, lower = (self.earlier, self.later), (self.later, self.earlier)
        both = variance * variance.T
        matrix = np.where((pairs >= FEWEST_PAIRS) & (both > 0), covariance / np.sqrt(both), np.nan)
        np.fill_diagonal(matrix, 1.0)
        pooled = [self.members @ each for each in (covariance[upper], variance[upper], variance[lower])]
        correlations = dict.fromkeys(CORRELATIONS, np.nan) | dict(
            zip(self.classes, pooled[0] / np.sqrt(pooled[1] * pooled[2]))
        )
        halves = (squares[upper] + squares[lower]) / 2 - products[upper]
        totals = [np.bincount(self.point, each, len(self.lags) + 1)[:-1] for each in (halves, pairs[upper])]
        return correlations, totals[0] / totals[1], matrix


class _Series:
    """Regressions of each residual on those before it."""

    def __init__(self, measurer: Measurer, residuals: Array, rows: Indices) -> None:
        self.measurer, self.residuals, self.rows = measurer, residuals, rows
        starts = series_starts(measurer.subjects[rows])
        self.first = np.repeat(starts, np.diff(starts, append=len(rows)))
        self.place = np.arange(len(rows)) - self.first
        self.time = measurer.standard_time[rows]

    @property
    def history(self) -> Array:
        """The mean of a subject's residuals before the last one, or 0 where there are none."""
        before = np.cumsum(self.residuals) - self.residuals
        return np.where(self.place > 1, (np.roll(before, 1) - before[self.first]) / np.maximum(self.place - 1, 1), 0.0)

    def statistics(self) -> dict[str, float]:
        last, second = np.roll(self.residuals, 1), np.roll(self.residuals, 2)
        baseline = self.measurer.baselines[self.rows] * self.residuals.std()
        history, time = self.history, self.time
        columns = np.array([self.residuals, last, last * time, history, history * time, second, baseline])
        deep = columns[:, self.place > 1]
        near = columns[:3, self.place == 1]
        deep_products = deep @ deep.T
        all_products = deep_products.copy()
        all_products[:3, :3] += near @ near.T
        if self.measurer.long_series:
            drift, memory = _coefficient(deep_products, 2, [1, 3, 4, 5]), _coefficient(deep_products, 5, [1, 2, 3, 4])
        else:
            drift, memory = _coefficient(all_products, 2, [1]), _coefficient(deep_products, 5, [1])
        slopes = _solved(all_products[1:5, 1:5], all_products[1:5, 0])
        steps = (self.residuals - slopes @ columns[1:5])[self.place > 0]
        return {
            "lag_by_time": drift,
            "second_lag": memory if deep.shape[1] >= FEWEST_PAIRS else np.nan,
            "baseline": _coefficient(deep_products, 6, [1, 5]) if deep.shape[1] >= FEWEST_PAIRS else np.nan,
            "volatility_spread": self._spread(np.abs(steps), self.rows[self.place > 0]),
        }

    def _spread(self, sizes: Array, rows: Indices) -> float:
        """The variance between subjects of their mean size of step, relative to the overall mean squared.

        Only products of two different steps enter, so heavy tails that all subjects share add nothing to it.
        """
        subjects, departures = self.measurer.subjects[rows], _centred(sizes, self.measurer.bins[rows])
        counts, sums = np.bincount(subjects), np.bincount(subjects, departures)
        pairs = counts @ (counts - 1)
        if pairs < 2 * FEWEST_PAIRS or np.count_nonzero(counts) < 2:
            return np.nan
        return float((sums @ sums - departures @ departures) / pairs / sizes.mean() ** 2)


def _coefficient(products: Array, column: int, others: list[int]) -> float:
    """From cross-products: the coefficient of one column for column 0, beside the others. NaN if they span it."""
    rows = products.take(others, axis=0)
    left = products[column] - _solved(rows.take(others, axis=1), rows[:, column]) @ rows
    return float(left[0] / left[column]) if left[column] > 1e-8 * products[column, column] else np.nan


def _solved(products: Array, right: Array) -> Array:
    """What `lstsq` gives, whose checks take several times as long on so few columns."""
    return dgelss(products, right, cond=1e-10)[1]


def _centred(values: Array, bins: Indices) -> Array:
    """Less the mean of each bin that has enough rows to give one."""
    counts = np.bincount(bins)
    overall = values.sum() / max(len(values), 1)
    return values - np.where(counts >= FEWEST_PAIRS, np.bincount(bins, values) / counts, overall)[bins]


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
