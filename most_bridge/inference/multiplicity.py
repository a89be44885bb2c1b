"""Simultaneous p-values and limits for a family of t tests."""

from collections.abc import Callable
from functools import cache

import numpy as np

from most_bridge.arrays import Array

ADJUSTMENTS = ("none", "tukey", "mvt", "bonferroni", "holm", "sidak")
DIRECTIONS = 2**16
# The chance that the largest |t| of a family exceeds each size, at each degrees of freedom.
Tail = Callable[[Array, Array], Array]


def adjusted(adjust: str, statistics: Array, df: Array, root: Array, means: int, level: float) -> tuple[Array, Array]:
    """Each test's p-value, and the multiple of its standard error that gives its limits.

    `root root'` is the covariance of the estimates, and `means` counts the means that they compare.
    """
    from scipy.special import stdtr, stdtrit

    count, sizes = len(statistics), np.abs(statistics)
    plain = 2 * stdtr(df, -sizes)
    if adjust == "none" or count == 1:
        return plain, stdtrit(df, (1 + level) / 2)
    if adjust == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-plain)), stdtrit(df, (1 + level ** (1 / count)) / 2)
    widest = stdtrit(df, 1 - (1 - level) / (2 * count))
    if adjust == "bonferroni":
        return np.minimum(count * plain, 1), widest
    if adjust == "holm":
        order, stepped = np.argsort(plain), np.empty(count)
        stepped[order] = np.maximum.accumulate(plain[order] * np.arange(count, 0, -1))
        return np.minimum(stepped, 1), widest
    tail = _range_tail(means) if adjust == "tukey" else _largest_t_tail(root)
    # The bounds hold exactly, and keep a far tail right where the integration cannot.
    p_values = np.clip(tail(sizes, df), plain, np.minimum(count * plain, 1))
    # Degrees of freedom this close have the same critical value to five decimals.
    _, first, places = np.unique(np.round(1 / df, 6), return_index=True, return_inverse=True)
    distinct = df[first]
    return p_values, _critical(tail, distinct, 1 - level, stdtrit(distinct, (1 + level) / 2), widest[first])[places]


def _critical(tail: Tail, df: Array, alpha: float, low: Array, high: Array) -> Array:
    """Where the tail is `alpha`. Its log is nearly straight, so secants reach that in a few steps."""

    def excess(sizes: Array) -> Array:
        return np.log(np.maximum(tail(sizes, df), 1e-300) / alpha)

    before, sizes, was = low, high, excess(low)
    for _ in range(30):
        now = excess(sizes)
        step = np.divide(now * (sizes - before), now - was, out=np.zeros(len(df)), where=now != was)
        before, was, sizes = sizes, now, np.clip(sizes - step, low, high)
        if np.abs(sizes / before - 1).max() < 1e-8:
            break
    return sizes


def _range_tail(means: int) -> Tail:
    """Tukey's: the range of independent normal means, over an estimate of the standard error of a difference."""
    from scipy.special import gammaincinv, ndtr

    ranges, lowest = np.linspace(0, 16, 4001), np.linspace(-12, 8, 101)[:, None]
    density = means * np.exp(-(lowest**2) / 2) / np.sqrt(2 * np.pi) * 0.2
    beyond = (density * (ndtr(-lowest) ** (means - 1) - (ndtr(lowest + ranges) - ndtr(lowest)) ** (means - 1))).sum(0)
    # The estimate's law is integrated over its normal scores.
    scores = np.linspace(-7, 7, 113)
    weights = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()

    @cache
    def estimates(df: float) -> Array:
        return np.sqrt(gammaincinv(df / 2, ndtr(scores)) * 2 / df)

    def tail(sizes: Array, df: Array) -> Array:
        spread = np.array([estimates(min(each, 1e9)) for each in df])
        return np.interp(np.sqrt(2) * sizes[:, None] * spread, ranges, beyond) @ weights

    return tail


def _largest_t_tail(root: Array) -> Tail:
    """The largest |t| is the vector's length, whose square is an F, times a function of its direction alone.

    Directions come from a fixed quasi-random sequence, so results repeat exactly.
    """
    from scipy.special import fdtrc, ndtri
    from scipy.stats.qmc import Sobol

    rows = root / np.linalg.norm(root, axis=1)[:, None]
    values, axes = np.linalg.eigh(rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T)
    kept = np.flatnonzero(values > 1e-13 * values[-1])[::-1]
    loadings = rows @ axes[:, kept] if rows.shape[1] < len(rows) else axes[:, kept] * np.sqrt(values[kept])
    # Single precision is ample here. Each coordinate of the sequence visits every one of these quantiles once.
    quantiles = ndtri((np.arange(DIRECTIONS) + 0.5) / DIRECTIONS).astype(np.float32)
    loadings = loadings.astype(np.float32)
    rank, points, largest = len(kept), Sobol(len(kept), seed=1), []
    for _ in range(DIRECTIONS // 1024):
        normal = quantiles[(points.random(1024) * DIRECTIONS).astype(np.intp)]
        sizes = np.abs(loadings @ normal.T).max(axis=0)
        largest.append(sizes * np.sqrt(rank / np.einsum("ij,ij->i", normal, normal)))
    found = np.concatenate(largest, dtype=float)
    bins = np.unique(np.rint(np.log(found) * 300), return_inverse=True)[1]
    counts = np.bincount(bins)
    scales, weights = np.bincount(bins, found) / counts, counts / len(found)
    return lambda sizes, df: fdtrc(rank, np.minimum(df, 1e9)[:, None], (sizes[:, None] / scales) ** 2) @ weights
