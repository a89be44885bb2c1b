"""Linear algebra on many small matrices at once.

The batch is the *last* axis, so that NumPy's inner loop runs over the batch and not over a handful of entries.
"""

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dtrtri

from most_bridge.arrays import Array

# From this many rows, skipping a triangle's zeros saves more than copying the other factor costs.
WIDE_TRIANGLE = 60


def transposed(matrices: Array) -> Array:
    return matrices.transpose(1, 0, 2)


def product(left: Array, right: Array) -> Array:
    """(i, j, batch) times (j, k, batch). Either batch may have length 1."""
    (i, j, count), k = left.shape, right.shape[1]
    if j == 1:
        return left * right[0]
    # BLAS wins once the arithmetic outweighs a call per matrix and moving the batch to the front.
    if max(count, right.shape[2]) >= 8 and i * j * k < 3 * (i * j + j * k + i * k) + 200:
        return np.einsum("ijb,jkb->ikb", left, right)
    if right.shape[2] == 1 < count:
        return right[:, :, 0].T @ left
    stacks = (np.ascontiguousarray(each.transpose(2, 0, 1)) for each in (left, right))
    return np.matmul(*stacks).transpose(1, 2, 0)


def summed_product(left: Array, right: Array) -> Array:
    """The sum over the batch of `left right'`, for (i, j, batch) and (k, j, batch)."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T


def inverse_cholesky(matrices: Array) -> Array:
    """The inverses of the lower Cholesky factors. Raises LinAlgError unless all are positive definite."""
    size, _, count = matrices.shape
    if size == 1:
        inverse = matrices**-0.5
    elif count >= 40 + 4 * size and size <= 24:
        inverse = _by_bordering(matrices)
    else:
        factors = np.linalg.cholesky(matrices.transpose(2, 0, 1))
        inverse = _invert_triangles(factors).transpose(1, 2, 0)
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


def mixture(mix: Array, lines: Array) -> Array:
    """`mix' lines`, for (..., variables, batch) and a `mix` that is one column or an upper triangle."""
    if mix.shape[1] < WIDE_TRIANGLE:
        return mix.T @ lines
    if lines.ndim > 2:
        return np.array([mixture(mix, each) for each in lines])
    return dtrmm(1.0, mix, lines.T, side=1).T


def log_determinants(inverse_factors: Array) -> Array:
    """Those of the matrices whose inverse Cholesky factors these are."""
    return -2 * np.log(inverse_factors.diagonal()).sum(axis=1)


def _by_bordering(matrices: Array) -> Array:
    inverse = np.zeros(matrices.shape)
    inverse[0, 0] = matrices[0, 0] ** -0.5
    for row in range(1, len(matrices)):
        known = inverse[:row, :row]
        border = np.einsum("ijb,jb->ib", known, matrices[row, :row])
        inverse[row, row] = scale = 1 / np.sqrt(matrices[row, row] - np.einsum("ib,ib->b", border, border))
        np.einsum("ib,ijb->jb", border * -scale, known, out=inverse[row, :row])
    return inverse


def _invert_triangles(factors: Array) -> Array:
    if factors.size * factors.shape[1] < 20_000:
        return np.linalg.inv(factors)
    for factor in factors:
        factor.T[:] = dtrtri(factor.T, lower=False, overwrite_c=True)[0]
    return factors
