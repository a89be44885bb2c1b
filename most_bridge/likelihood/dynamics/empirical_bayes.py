"""Empirical Bayes: fit each subject, turn the estimates into a prior, and fit again."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.likelihood.dynamics.modes import Prior
from most_bridge.likelihood.dynamics.series import Series
from most_bridge.likelihood.dynamics.shared_error import Pass, fit_pass

MAD_TO_SD = 1.4826
# With fewer distinct times, a subject's estimates say more about the prior than about the subject.
FEWEST_TIMES = 3


def median(values: Array) -> Array:
    """Of each column. On a few subjects `np.median` takes eight times as long."""
    ordered = np.sort(values, axis=0)
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def mad(values: Array) -> Array:
    return MAD_TO_SD * median(np.abs(values - median(values)))


def informative(series: Series) -> Mask:
    return series.total((series.gaps > 0).astype(np.intp)) + 1 >= FEWEST_TIMES


@dataclass(frozen=True)
class Pooling:
    """How subjects' estimates become a prior. Arrays hold one row per subject and one column per parameter."""

    robust: bool
    quantiles: tuple[float, float]
    mads: float
    remove: bool

    def _far(self, values: Array) -> tuple[Array, Array]:
        """A MAD of 0 comes from ties, and marks nobody as far away."""
        spread = mad(values)
        reach = self.mads * np.where(spread > 1e-9, spread, np.inf)
        return median(values) - reach, median(values) + reach

    def with_outliers(self, known: Mask, values: Array, among: Mask) -> Mask:
        """Add the subjects with any value far from the rest, so long as outliers stay a minority."""
        lower, upper = self._far(values[among])
        outliers = known | (among & ((values < lower) | (values > upper)).any(axis=1))
        return outliers if self.robust and 2 * outliers.sum() < among.sum() else known

    def bounds(self, values: Array) -> tuple[Array, Array]:
        if not self.robust:
            return values.min(axis=0), values.max(axis=0)
        (lower, upper), (low, high) = self._far(values), np.quantile(values, self.quantiles, axis=0)
        return np.maximum(lower, low), np.minimum(upper, high)

    def treated(self, values: Array) -> list[Array]:
        """Each column with its outliers winsorised or removed. Removal must leave enough for a spread."""
        clipped = np.clip(values, *self.bounds(values))
        inside = (clipped == values).T
        return [column[kept] if self.remove and kept.sum() >= 3 else column for column, kept in zip(clipped.T, inside)]

    def prior(self, done: Pass, among: Mask, pooled: Mask, first: bool) -> Prior:
        """The prior that the estimates of a pass imply.

        First-pass estimates are hardly shrunk, and their spread serves as it is. Later ones are shrunk, and three
        things keep the prior from collapsing. Their posterior variance is added back, as in an EM step. The factor
        n / (n - 1) allows for the estimated centre, and makes a small variance grow. And the spread is at least the
        SD of the subjects who are not outliers, since a MAD that is low by chance would compound from pass to pass.
        """
        middle = median if self.robust else partial(np.mean, axis=0)
        columns, count = self.treated(done.raw[among]), among.sum()
        spread = np.array([mad(column) if self.robust else column.std(ddof=1) for column in columns])
        doubt = middle(np.diagonal(done.covariance[among], axis1=1, axis2=2))
        if first:
            variance = np.maximum(spread**2, doubt / count)
        else:
            variance = np.maximum(spread**2, done.raw[pooled].var(axis=0, ddof=1)) + doubt * count / (count - 1)
        return Prior(np.array([middle(column) for column in columns]), np.sqrt(variance))


def _outline(series: Series) -> Array:
    """Each subject's first departure from its average, that average, and the log of its RMS change between visits."""
    average = series.total(series.y) / series.lengths
    roughness = series.total((series.change - series.previous) ** 2) / np.maximum(series.lengths - 1, 1)
    return np.column_stack([series.first - average, average, np.log(np.maximum(roughness, 1e-16)) / 2])


def weak_prior(series: Series) -> Prior:
    """For a series in standard units. Two SDs span half-lives from a sixth of a gap to 280 gaps."""
    levels = _outline(series)[informative(series), :2]
    reach = 5 * np.sqrt(1 + median(levels) ** 2 + mad(levels) ** 2)
    return Prior(np.array([1.0, 0.0, 0.0, 0.0]), np.array([2.5, 2.0, *reach]))


@dataclass(frozen=True)
class Passes:
    """Every pass, the prior that a further one would use, and the subjects kept from informing the error SD."""

    passes: list[Pass]
    population: Prior
    outliers: Mask


def run_passes(series: Series, count: int, pooling: Pooling) -> Passes:
    """Stops early at a pass that does not converge."""
    among, prior = informative(series), weak_prior(series)
    # The error SD is shared, so a wild subject could reach the prior through it. The data show who is wild before
    # the first pass, and its estimates, which are hardly shrunk, afterwards.
    outliers = pooling.with_outliers(np.zeros_like(among), _outline(series), among)
    passes: list[Pass] = []
    for number in range(count):
        done = fit_pass(series, prior, among & ~outliers, passes[-1] if passes else None)
        passes.append(done)
        if not done.optimum.converged:
            break
        if number == 0:
            outliers = pooling.with_outliers(outliers, done.raw, among)
        prior = pooling.prior(done, among, among & ~outliers, first=number == 0)
    return Passes(passes, prior, outliers)
