"""Subjects who share a covariance matrix, collapsed to a few stand-ins with the same cross-products.

The likelihood sees such subjects only through the sum of the outer products of their data. A pivoted Cholesky factor
of that sum has as many rows as its rank, which is usually little more than the number of visits, so an iteration then
costs nothing per subject.
"""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.layout import shared_patterns

FEWEST_ROWS = 1500
FEWEST_SUBJECTS = 24
WIDEST = 1200


@dataclass(frozen=True)
class Blocks:
    """Data (variables, rows) in consecutive blocks. `source` is the original row whose covariance each row has."""

    data: Array
    source: Indices | None  # None when the rows are the original ones
    starts: Indices
    sizes: Indices
    weights: Array


def uncompressed(data: Array, starts: Indices) -> Blocks:
    return Blocks(data, None, starts, np.diff(starts, append=data.shape[1]), np.ones(len(starts)))


def compressed(data: Array, starts: Indices, keys: Array) -> Blocks:
    """`keys` (variables, rows) hold everything that a block's covariance depends on."""
    whole = uncompressed(data, starts)
    if data.shape[1] < FEWEST_ROWS or len(starts) < FEWEST_SUBJECTS:
        return whole
    sizes, template = whole.sizes, shared_patterns(keys, starts, whole.sizes)
    counts = np.bincount(template, minlength=len(starts))
    worthwhile = (counts >= FEWEST_SUBJECTS) & (sizes * len(data) <= WIDEST)
    alone = ~worthwhile[template]
    if alone.mean() > 0.7:
        return whole

    source = np.flatnonzero(np.repeat(alone, sizes))
    parts = [(data[:, source], source, sizes[alone], np.ones(alone.sum()))]
    members = np.argsort(template, kind="stable")
    for pattern, end in zip(np.flatnonzero(worthwhile), np.cumsum(counts)[worthwhile]):
        places = np.arange(sizes[pattern])
        stacked = data.take(starts[members[end - counts[pattern] : end]] + places[:, None], axis=1)
        stand_ins = _root(stacked.reshape(-1, counts[pattern])).reshape(len(data), len(places), -1)
        count = stand_ins.shape[2]
        rows = np.tile(starts[pattern] + places, count)
        weights = np.full(count, counts[pattern] / count)
        parts.append((stand_ins.transpose(0, 2, 1).reshape(len(data), -1), rows, np.full(count, len(places)), weights))
    data, source, sizes, weights = (np.concatenate(pieces, axis=-1) for pieces in zip(*parts))
    return Blocks(data, source, np.cumsum(sizes) - sizes, sizes, weights)


def _root(columns: Array) -> Array:
    """A matrix `F` with few columns and `F F' = columns columns'`."""
    from scipy.linalg.lapack import dpstrf

    wide = len(columns) <= columns.shape[1]
    gram = columns @ columns.T if wide else columns.T @ columns
    factor, pivots, rank, _ = dpstrf(gram, lower=True, tol=2e-14 * gram.diagonal().max())
    if rank and factor[rank - 1, rank - 1] ** 2 < 1e-7 * factor[0, 0] ** 2:
        # Squaring would cost the smallest directions their digits.
        return np.linalg.qr(columns.T, mode="r").T
    root = np.zeros((len(gram), max(rank, 1)))
    root[pivots - 1, :rank] = np.tril(factor[:, :rank])
    return root if wide else columns @ np.linalg.qr(root).Q
