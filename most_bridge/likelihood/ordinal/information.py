"""The information matrix, held so that nothing is dense in the number of intercepts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, dpttrf, dpttrs, dsyevd

from most_bridge.arrays import Array, Mask

KNOTS = 150


class Tridiagonal:
    """`diag(mass)` plus a spring between neighbours: the intercepts' information given any random effect."""

    def __init__(self, mass: Array, springs: Array) -> None:
        self.springs = springs
        # Only cauchit has negative masses; away from the optimum their sizes still give a step uphill.
        for masses in (mass, np.abs(mass) * (1 + 1e-9) + 1e-300):
            self.mass = masses
            self.diagonal = masses + np.append(springs, 0) + np.append(0, springs)
            self.pivots, self.multipliers, failed = dpttrf(self.diagonal, -springs)
            if not failed:
                break

    def solve(self, right: Array) -> Array:
        return dpttrs(self.pivots, self.multipliers, right)[0]

    def times(self, right: Array) -> Array:
        stretch = self.springs[:, None] * np.diff(right, axis=0)
        product = self.mass[:, None] * right
        product[1:] += stretch
        product[:-1] -= stretch
        return product

    def inverse_diagonal(self, intercepts: Array) -> Array:
        backward = dpttrf(self.diagonal[::-1], -self.springs[::-1])[0][::-1]
        return 1 / (self.pivots + backward - self.diagonal)


class Deflated:
    """A tridiagonal matrix less `lost' lost`: the sparse information that each subject's random effect takes away."""

    def __init__(self, given: Tridiagonal, lost: Any) -> None:
        self.given, self.lost = given, lost

    def solve(self, right: Array) -> Array:
        """Conjugate gradients on all columns at once. The loss lies in a few smooth directions, so few steps serve."""
        solution, residual = np.zeros(right.shape), np.array(right)
        direction = self.given.solve(residual)
        size = first = np.einsum("ij,ij->j", residual, direction)
        for _ in range(300):
            active = size > 1e-20 * first
            if not active.any():
                break
            image = self.given.times(direction) - self.lost.T @ (self.lost @ direction)
            bend = np.einsum("ij,ij->j", direction, image)
            if (bend[active] <= 0).any():
                # Far from the optimum the matrix need not be positive definite.
                return self.given.solve(right)
            length = np.divide(size, bend, out=np.zeros(len(size)), where=active)
            solution += length * direction
            residual -= length * image
            smoothed = self.given.solve(residual)
            size, previous = np.einsum("ij,ij->j", residual, smoothed), size
            direction = smoothed + np.divide(size, previous, out=np.zeros(len(size)), where=active) * direction
        return solution

    def inverse_diagonal(self, intercepts: Array) -> Array:
        """The tridiagonal's, plus the effect of the loss on curves that are linear between knots.

        That effect falls with the fourth power of a curve's frequency. With no more intercepts than knots it is exact.
        """
        from scipy import sparse

        k = len(intercepts)
        by_value = np.searchsorted(-intercepts, np.linspace(-intercepts[0], -intercepts[-1], KNOTS))
        by_rank = np.linspace(0, k - 1, 2 * KNOTS).round().astype(int)
        knots = np.unique(np.concatenate([np.minimum(by_value, k - 1), by_rank]))
        place = np.interp(-intercepts, -intercepts[knots], np.arange(len(knots)))
        left = np.minimum(place.astype(int), len(knots) - 2)
        share = place - left
        entries = np.column_stack([1 - share, share]).ravel(), np.column_stack([left, left + 1]).ravel()
        curves = sparse.csr_array((*entries, np.arange(0, 2 * k + 1, 2)), shape=(k, len(knots)))
        springs = self.given.springs
        steps = curves[1:] - curves[:-1]
        given = curves.T @ (curves * self.given.mass[:, None]) + steps.T @ (steps * springs[:, None])
        given = given.toarray()
        remaining = given.copy()
        for start in range(0, self.lost.shape[0], 4096):
            lost = (self.lost[start : start + 4096] @ curves).toarray()
            remaining -= lost.T @ lost
        extra = np.linalg.inv(remaining) - np.linalg.inv(given)
        between = 2 * share * (1 - share) * extra[left, left + 1]
        added = (1 - share) ** 2 * extra[left, left] + between + share**2 * extra[left + 1, left + 1]
        return self.given.inverse_diagonal(intercepts) + added


@dataclass(frozen=True)
class Information:
    """The matrix `[[block, border], [border', corner]]`.

    Many intercepts make up the block. Few are part of the dense corner, and the block is None. The last `loadings`
    parameters are the loading's.
    """

    block: Tridiagonal | Deflated | None
    border: Array
    corner: Array
    loadings: int = 0

    @classmethod
    def from_pieces(cls, mass: Array, springs: Array, columns: Array, dense: bool, loadings: int = 0) -> "Information":
        """From the pieces that `Rows.curvature` gives."""
        k = len(mass)
        if not dense:
            return cls(Tridiagonal(mass, springs), columns[:k], columns[k:], loadings)
        size = len(columns)
        corner = np.zeros((size, size))
        corner[:, k:] = columns
        corner[k:, :k] = columns[:k].T
        flat, stop = corner.reshape(-1), (k - 1) * (size + 1)
        flat[: stop + 1 : size + 1] = mass
        flat[: stop : size + 1] += springs
        flat[size + 1 : stop + 1 : size + 1] += springs
        flat[1 : stop : size + 1] = flat[size : stop : size + 1] = -springs
        return cls.dense(corner, loadings)

    @classmethod
    def dense(cls, matrix: Array, loadings: int = 0) -> "Information":
        return cls(None, np.empty((0, len(matrix))), matrix, loadings)

    def plus(self, corner: Array) -> "Information":
        return replace(self, corner=self.corner + corner)

    @cached_property
    def response(self) -> Array:
        """How far the block's parameters fall back when each of the corner's is moved by 1."""
        return self.border if self.block is None or not self.border.size else self.block.solve(self.border)

    @cached_property
    def reduced(self) -> Array:
        """The corner's information with the block's parameters profiled out."""
        return self.corner if self.block is None else self.corner - self.border.T @ self.response

    def step(self, x: Array, gradient: Array, free: Mask) -> Array:
        """Newton's step, kept downhill and of a sane length. Only the loading's parameters may be held."""
        k, fixed = len(self.border), len(self.corner) - self.loadings
        matrix = self.reduced
        slope = gradient if self.block is None else gradient[k:] - gradient[:k] @ self.response
        moving = fixed + free[k + fixed :].nonzero()[0]
        columns = matrix.take(moving, axis=1)
        solved = _downhill_solve(matrix[:fixed, :fixed], np.concatenate([slope[:fixed, None], columns[:fixed]], axis=1))
        step = np.zeros(len(x))
        step[k : k + fixed] = -solved[:, 0]
        if len(moving):
            follow = solved[:, 1:]
            values, vectors, _ = dsyevd(columns[moving] - columns[:fixed].T @ follow)
            along = (slope[moving] - slope[:fixed] @ follow) @ vectors / np.maximum(np.abs(values), 1e-9)
            reach = max(1.0, np.abs(x[k + fixed :]).max() / 2)
            step[k + moving] = move = -vectors @ np.minimum(np.maximum(along, -reach), reach)
            step[k : k + fixed] -= follow @ move
        if self.block is not None:
            step[:k] = -self.block.solve(gradient[:k, None])[:, 0] - self.response @ step[k:]
        return step * min(1.0, (10 + np.abs(x).max()) / (np.abs(step).max() + 1e-300))


def _downhill_solve(matrix: Array, right: Array) -> Array:
    """Solve with negative curvature reversed. Directions that separation has made flat are left alone.

    The first column of `right` is the gradient.
    """
    if len(matrix):
        root, solved, failed = dposv(matrix, right)
        if not failed and (root.diagonal() ** 2 > 1e-8 * matrix.diagonal()).all():
            return solved
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + 1e-100)
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    vectors *= scale[:, None]
    values = np.abs(values)
    lost = values < 1e-13
    if lost.any():
        level = np.abs(right[:, 0] @ vectors) < 1e-7 * np.linalg.norm(vectors, axis=0)
        values = np.where(lost, np.where(level, np.inf, 1e-13), values)
    return (vectors / values) @ (vectors.T @ right)
