"""Linear algebra on many small matrices at once.

The batch is the *last* axis, so that NumPy's inner loop runs over the batch and not over a handful of entries.
"""

import numpy as np
from scipy.linalg.blas import dsyrk, dtrmm
from scipy.linalg.lapack import dlauum, dpotrf, dtrtri

from most_bridge.arrays import Array

# From this many rows, skipping a triangle's zeros saves more than copying the other factor costs.
WIDE_TRIANGLE = 60
# Matrices with more rows are factored one at a time, and each is then best kept in one piece of memory.
LONGEST_BORDERED = 24


class Triangle:
    """The pairs of places in series of one length. Arrays by pair are (pairs, series), or its transpose
    where each matrix is kept in one piece."""

    def __init__(self, length: int) -> None:
        self.length, self.by_matrix = length, length > LONGEST_BORDERED
        self._later, self._earlier = np.nonzero(np.tri(length, k=-1, dtype=bool))
        self._below, self._above = self._later * length + self._earlier, self._earlier * length + self._later

    def _at(self, values: Array, places: Array) -> Array:
        return values.swapaxes(0, 1).take(places, axis=1) if self.by_matrix else values.take(places, axis=0)

    def earlier(self, values: Array) -> Array:
        """For each pair, its earlier place's entry of (length, series, ...)."""
        return self._at(values, self._earlier)

    def later(self, values: Array) -> Array:
        return self._at(values, self._later)

    def below(self, matrices: Array) -> Array:
        return self._at(matrices.reshape(self.length**2, -1), self._below)

    def correlations(self, entries: Array) -> Array:
        """Symmetric matrices with these entries and a unit diagonal."""
        if self.by_matrix:
            flat = np.ones((len(entries), self.length**2))
            for own, line in zip(flat, entries):
                own[self._below] = own[self._above] = line
            return flat.T.reshape(self.length, self.length, -1)
        flat = np.ones((self.length**2, entries.shape[1]))
        flat[self._below] = flat[self._above] = entries
        return flat.reshape(self.length, self.length, -1)


def transposed(matrices: Array) -> Array:
    return matrices.transpose(1, 0, 2)


def product(left: Array, right: Array) -> Array:
    """(i, j, batch) times (j, k, batch). Either batch may have length 1."""
    (i, j, count), k = left.shape, right.shape[1]
    if j == 1:
        return left * right[0]
    if i >= WIDE_TRIANGLE and left.strides[0] == left.itemsize and right.shape[2] == count:
        return _product_by_cell(left, right)
    if j >= WIDE_TRIANGLE and left.strides[1] == right.strides[0] == left.itemsize:
        return (left.transpose(2, 0, 1) @ right.transpose(2, 0, 1)).transpose(1, 2, 0)
    # BLAS wins once the arithmetic outweighs a call per matrix and moving the batch to the front.
    if max(count, right.shape[2]) >= 8 and i * j * k < 3 * (i * j + j * k + i * k) + 200:
        return np.einsum("ijb,jkb->ikb", left, right)
    if right.shape[2] == 1 < count:
        return right[:, :, 0].T @ left
    stacks = (np.ascontiguousarray(each.transpose(2, 0, 1)) for each in (left, right))
    return np.matmul(*stacks).transpose(1, 2, 0)


def by_cell(data: Array) -> Array:
    """Wide (variables, length, batch) with each cell's variables side by side in memory, which products keep."""
    return np.ascontiguousarray(data.transpose(1, 2, 0)).transpose(2, 0, 1) if len(data) >= WIDE_TRIANGLE else data


def _product_by_cell(left: Array, right: Array) -> Array:
    result = np.empty((right.shape[1], left.shape[2], len(left)))
    np.matmul(np.ascontiguousarray(right.T), left.T, out=transposed(result))
    return result.transpose(2, 0, 1)


def summed_product(left: Array, right: Array) -> Array:
    """The sum over the batch of `left right'`, for (i, j, batch) and (k, j, batch)."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T


def inverse_cholesky(matrices: Array) -> Array:
    """The inverses of the lower Cholesky factors. Raises LinAlgError unless all are positive definite."""
    size, _, count = matrices.shape
    if size == 1:
        inverse = matrices**-0.5
    elif count >= 40 + 4 * size and size <= LONGEST_BORDERED:
        inverse = inverse_by_bordering(matrices)
    elif size < 8 and count > 3:
        inverse = np.linalg.inv(np.linalg.cholesky(matrices.transpose(2, 0, 1))).transpose(1, 2, 0)
    elif count == 1:
        return inverse_root(matrices[:, :, 0])[:, :, None]
    else:
        inverse = np.array([inverse_root(each) for each in matrices.transpose(2, 0, 1)]).transpose(1, 2, 0)
    if not np.isfinite(inverse[-1, -1].sum()):
        raise np.linalg.LinAlgError("A matrix is not positive definite.")
    return inverse


def inverse_root(matrix: Array) -> Array:
    """`inverse_cholesky` for a single matrix."""
    factor, failed = dpotrf(matrix.T, 0, 1)
    inverse = dtrtri(factor, 0, 0, 1)[0].T
    if failed or not inverse[-1, -1] > 0:
        raise np.linalg.LinAlgError("A matrix is not positive definite.")
    return inverse


def root_product(roots: Array) -> Array:
    """`L' L` for lower triangles `L`."""
    if len(roots) <= LONGEST_BORDERED:
        return product(transposed(roots), roots)
    stack = roots.transpose(2, 0, 1)
    return (stack.mT @ stack).transpose(1, 2, 0)


def precision_less_outer(root: Array, lines: Array) -> Array:
    """The lower triangle of `L' L - lines lines'`, for one lower triangle `L`, which it overwrites."""
    return dsyrk(-1.0, lines.T, 1.0, dlauum(root.T, overwrite_c=True)[0], trans=1, overwrite_c=True).T


def mixture(mix: Array, lines: Array) -> Array:
    """`mix' lines`, for (..., variables, batch) and a `mix` that is one column or an upper triangle."""
    if mix.shape[1] < WIDE_TRIANGLE:
        return mix.T @ lines
    if lines.ndim > 2:
        return np.array([mixture(mix, each) for each in lines])
    if lines.strides[0] == lines.itemsize:
        return dtrmm(1.0, mix, lines, trans_a=1)
    return dtrmm(1.0, mix, lines.T, side=1).T


def log_determinants(inverse_factors: Array) -> Array:
    """Those of the matrices whose inverse Cholesky factors these are."""
    return -2 * np.log(inverse_factors.diagonal()).sum(axis=1)


def inverse_by_bordering(matrices: Array) -> Array:
    """`inverse_cholesky` row by row. A matrix that is not positive definite gets NaN, and spoils no other."""
    inverse = np.zeros(matrices.shape)
    inverse[0, 0] = matrices[0, 0] ** -0.5
    for row in range(1, len(matrices)):
        known = inverse[:row, :row]
        border = np.einsum("ijb,jb->ib", known, matrices[row, :row])
        inverse[row, row] = scale = 1 / np.sqrt(matrices[row, row] - np.einsum("ib,ib->b", border, border))
        np.einsum("ib,ijb->jb", border * -scale, known, out=inverse[row, :row])
    return inverse
