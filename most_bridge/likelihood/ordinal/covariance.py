"""The covariance of the estimates, model-based or clustered, without a matrix dense in the intercepts."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from most_bridge.arrays import Array, Indices
from most_bridge.errors import refuse_past
from most_bridge.likelihood.ordinal.information import Information, Tridiagonal
from most_bridge.likelihood.ordinal.rows import Rows


def inverse_without(matrix: Array, flat: Array) -> Array | None:
    """The inverse on the complement of the columns of `flat`, or None if the matrix is not positive there."""
    if flat.shape[1]:
        vectors, sizes, _ = np.linalg.svd(flat)
        basis = vectors[:, np.count_nonzero(sizes > 1e-8) :]
        inner = inverse_without(basis.T @ matrix @ basis, flat[:0, :0])
        return None if inner is None else basis @ inner @ basis.T
    if not len(matrix):
        return matrix
    root, failed = dpotrf(matrix)
    if failed:
        return None
    inverse = dtrtri(root)[0]
    return inverse @ inverse.T


class Covariance:
    """`scale (block^-1 + lift corner lift')`, where `lift` maps the corner's parameters to all the reported ones."""

    def __init__(self, information: Information, corner: Array, lift: Array, scale: float = 1.0) -> None:
        self.scale = scale
        self.block, self.corner, self.lift, self.k = information.block, corner, lift, len(information.border)

    def times(self, right: Array) -> Array:
        product = self.lift @ (self.corner @ (self.lift.T @ right))
        if self.block is not None and right[: self.k].any():
            product[: self.k] += self.block.solve(right[: self.k])
        return self.scale * product

    def diagonal(self, intercepts: Array) -> Array:
        variances = np.einsum("ij,ij->i", self.lift @ self.corner, self.lift)
        if self.block is not None:
            variances[: self.k] += self._block_variances(intercepts)
        return self.scale * variances

    def _block_variances(self, intercepts: Array) -> Array:
        assert self.block is not None
        return self.block.inverse_diagonal(intercepts)


class ClusterScores:
    """The score of each cluster. `loading_scores` has a line for each of the loading's parameters."""

    def __init__(self, rows: Rows, upper: Array, lower: Array, loading_scores: Array, cluster: Indices) -> None:
        count, fixed = int(cluster.max()) + 1, rows.size if rows.few else len(rows.columns)
        self.dense = np.zeros((count, fixed + len(loading_scores)))
        for at, part in rows.parts:
            # Runs of one cluster are summed first, which is all the work when the rows are in order.
            codes = cluster[at]
            starts = np.flatnonzero(np.diff(codes, prepend=-1))
            runs = [
                np.add.reduceat(lines, starts, axis=1)
                for lines in (part.spread(upper[at], lower[at]), loading_scores[:, at])
            ]
            if (np.diff(codes[starts]) > 0).all():
                self.dense[codes[starts]] += np.vstack(runs).T
            else:
                np.add.at(self.dense, codes[starts], np.vstack(runs).T)
        self.sparse: Any = None
        if not rows.few:
            from scipy.sparse import csr_array

            places = np.clip(np.concatenate([rows.level - 1, rows.level]), 0, rows.intercepts - 1)
            entries = np.concatenate([upper, lower]), (np.tile(cluster, 2), places)
            self.sparse = csr_array(entries, shape=(count, rows.intercepts))
            self.sparse.sum_duplicates()


class Sandwich(Covariance):
    """The sum over clusters of the outer product of each one's influence on the estimates, as in `rms::robcov`."""

    def __init__(self, information: Information, corner: Array, lift: Array, scores: ClusterScores) -> None:
        self.scores = scores.sparse
        reduced = scores.dense if self.scores is None else scores.dense - self.scores @ information.response
        self.influence = reduced @ corner
        super().__init__(information, self.influence.T @ self.influence, lift)

    @cached_property
    def _cross(self) -> Array:
        assert self.block is not None
        return self.block.solve(self.scores.T @ self.influence) if self.influence.size else self.lift[: self.k]

    def times(self, right: Array) -> Array:
        if self.block is None:
            return super().times(right)
        lifted, own = self.lift.T @ right, right[: self.k]
        product = self.lift @ (self.corner @ lifted + self._cross.T @ own)
        product[: self.k] += self._cross @ lifted
        if own.any():
            product[: self.k] += self.block.solve(self.scores.T @ (self.scores @ self.block.solve(own)))
        return product

    def _block_variances(self, intercepts: Array) -> Array:
        assert self.block is not None
        shared = 2 * np.einsum("ij,ij->i", self._cross, self.lift[: self.k])
        if isinstance(self.block, Tridiagonal):
            return shared + _summed_squares(self.block, self.scores)
        remedy = "Use cov_params(intercepts=False), or leave out cluster."
        refuse_past(2000, min(self.scores.shape), "The number of both clusters and intercepts", remedy)
        if self.k <= self.scores.shape[0]:
            units = (np.eye(self.k, min(50, self.k - at), -at) for at in range(0, self.k, 50))
            return shared + np.concatenate([((self.scores @ self.block.solve(unit)) ** 2).sum(0) for unit in units])
        pieces = (self.scores[at : at + 50].T.toarray() for at in range(0, self.scores.shape[0], 50))
        return shared + sum((self.block.solve(piece) ** 2).sum(axis=1) for piece in pieces)


def _running(factors: Array, values: Array) -> Array:
    """`total[j] = values[j] + factors[j - 1] total[j - 1]`."""
    from scipy.linalg.lapack import dtbtrs

    return dtbtrs(np.array([np.ones(len(values)), np.append(-factors, 0)]), values[:, None], uplo="L")[0][:, 0]


def _summed_squares(block: Tridiagonal, scores: Any) -> Array:
    """The sum over clusters of `solve(score)^2`, in time linear in the number of rows.

    Entry j of a solution is `d[j] (left + right)`: d is the inverse's diagonal, and the two sums are of the score's
    entries up to and after j, each faded by the products of the factorisation's multipliers on the way to j. Between
    a cluster's entries, `left^2` and `right^2` fade alike for all clusters and `d left right` is constant.
    """
    k, place, score = len(block.diagonal), scores.indices, scores.data
    d = block.inverse_diagonal(block.diagonal)
    onward = np.maximum(-block.multipliers, 1e-300)
    backward = onward * d[1:] / d[:-1]
    same = np.ones(len(score) + 1)
    same[scores.indptr] = 0

    def faded(factors: Array) -> Array:
        steps = np.diff(np.append(0, np.log(factors).cumsum())[place])
        return np.exp(steps * same[1:-1]) * same[1:-1]

    left = _running(faded(onward), score)
    right = _running(faded(backward)[::-1], score[::-1])[::-1]
    before, after = left - score, right - score
    lefts = _running(onward**2, np.bincount(place, left**2 - before**2, k))
    arrivals = np.bincount(place, right**2 - after**2, k)
    rights = _running(backward[::-1] ** 2, arrivals[::-1])[::-1] - arrivals
    both = np.bincount(place, d[place] * (left * after - before * right), k).cumsum()
    return d * (d * (lefts + rights) + 2 * both)
