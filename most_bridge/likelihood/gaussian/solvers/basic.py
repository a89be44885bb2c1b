"""How to factor a batch of correlation matrices. Data are arrays of (variables, length, blocks)."""

from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.gaussian.batched import (
    WIDE_TRIANGLE,
    Triangle,
    inverse_cholesky,
    log_determinants,
    precision_less_outer,
    product,
    root_product,
    transposed,
)
from most_bridge.likelihood.gaussian.layout import Batch, shared_patterns
from most_bridge.likelihood.gaussian.solvers.guard import Repair, might_need_repair, needs_repair
from most_bridge.structures.correlation import BoundCorrelation


class Factorisation(Protocol):
    """`R = L L'` for every block of a batch. `log_determinant` is the weighted sum over the blocks."""

    log_determinant: float
    repaired: bool

    def whiten(self, data: Array) -> Array:
        """`L^-1 data`."""

    def colour(self, noise: Array) -> Array:
        """`L noise`."""

    def solve(self, data: Array) -> Array:
        """`R^-1 data`."""

    def pullback(self, data: Array) -> Array:
        """The gradient of `log_determinant + trace(data' R^-1 data)` in the structure's values."""


class Solver(Protocol):
    dense: ClassVar[bool]  # its memory grows with the square of a series' length

    def __init__(self, correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> None:
        """`coordinates` are (length, blocks, dimensions)."""

    def factor(self, values: Any, repair: bool) -> Factorisation:
        """Raises LinAlgError where a matrix is not positive definite, or needs a repair that is not allowed."""


class MarkovSolver:
    """Given the row before it, a row is independent of all earlier ones, so whitening takes linear time."""

    dense: ClassVar[bool] = False

    def __init__(self, correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> None:
        self.correlation, self.weights, self.steps = correlation, batch.weights, len(batch.rows) - 1
        self.live = None if batch.live is None else batch.live[1:]
        self.pairs = correlation.pairs(coordinates[:-1], coordinates[1:])
        lags = self.pairs[0] if self.live is None else self.pairs[0][self.live > 0]
        self.regular = lags.size > 0 and lags.min() == lags.max()
        if self.regular:
            self.pairs = tuple(each[:1, :1] for each in self.pairs)

    def factor(self, values: Any, repair: bool) -> Factorisation:
        return _MarkovFactorisation(self, values)


class _MarkovFactorisation:
    repaired = False

    def __init__(self, solver: MarkovSolver, values: Any) -> None:
        self.solver, self.values = solver, values
        step = solver.correlation.evaluate(values, solver.pairs)
        self.step = step if solver.live is None else step * solver.live
        self.variance = (1 - self.step) * (1 + self.step)
        logs = np.log(self.variance)
        if solver.regular and solver.live is None:
            self.log_determinant = float(logs[0, 0] * solver.weights.sum() * solver.steps)
        else:
            self.log_determinant = float((logs @ solver.weights).sum())
        if not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError("A correlation has reached 1.")

    def _innovations(self, data: Array) -> Array:
        errors = np.empty(data.shape)
        errors[:, 0] = data[:, 0]
        later = np.multiply(data[:, :-1], -self.step, out=errors[:, 1:])
        later += data[:, 1:]
        return errors

    def whiten(self, data: Array) -> Array:
        white = self._innovations(data)
        white[:, 1:] *= 1 / np.sqrt(self.variance)
        return white

    def solve(self, data: Array) -> Array:
        solved = self._innovations(data)
        solved[:, 1:] /= self.variance
        solved[:, :-1] -= self.step * solved[:, 1:]
        return solved

    def colour(self, noise: Array) -> Array:
        from scipy.linalg import solve_banded

        innovations, bands = noise.copy(), np.ones((2, *noise.shape[1:]))
        innovations[:, 1:] *= np.sqrt(self.variance)
        bands[1, :-1], bands[1, -1] = -self.step, 0
        end_to_end = solve_banded(
            (1, 0), bands.transpose(0, 2, 1).reshape(2, -1), innovations.T.reshape(-1, len(noise))
        )
        return end_to_end.reshape(noise.shape[::-1]).T

    def pullback(self, data: Array) -> Array:
        solver, earlier = self.solver, data[:, :-1]
        errors = -self.step * earlier
        errors += data[:, 1:]
        squares = np.einsum("knb,knb->nb", errors, errors) / self.variance
        adjoint = (self.step * (squares - solver.weights) - np.einsum("knb,knb->nb", errors, earlier)) / self.variance
        if solver.live is not None:
            adjoint *= solver.live
        if solver.regular:
            adjoint = adjoint.sum(keepdims=True)
        return 2 * solver.correlation.pullback(self.values, solver.pairs, adjoint)


class DenseSolver:
    """A Cholesky factorisation for each distinct pattern of coordinates."""

    dense: ClassVar[bool] = True

    def __init__(self, correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> None:
        self.correlation, self.weights, live = correlation, batch.weights, batch.live
        self.length, count = batch.rows.shape
        keys = coordinates.T if live is None else np.concatenate([coordinates.T, live.T[None]])
        ends = np.arange(count) * self.length
        template = shared_patterns(keys.reshape(len(keys), -1), ends, np.full(count, self.length))
        own = template == np.arange(count)
        self.pattern: Array | None = None
        if own.mean() <= 0.5:
            self.pattern = (np.cumsum(own) - 1)[template]
            self.by_pattern = np.argsort(self.pattern, kind="stable")
            self.pattern_starts = np.searchsorted(self.pattern[self.by_pattern], np.arange(own.sum()))
            self.weights = np.bincount(self.pattern, batch.weights)
            coordinates, live = coordinates[:, own], None if live is None else live[:, own]
        self.triangle = triangle = Triangle(self.length)
        self.pairs = correlation.pairs(triangle.earlier(coordinates), triangle.later(coordinates))
        self.live = None if live is None else triangle.later(live) > 0

    def factor(self, values: Any, repair: bool) -> Factorisation:
        return _DenseFactorisation(self, values, repair)

    def matrices(self, values: Any) -> Array:
        """The correlation matrix of each pattern, before any repair."""
        entries = self.correlation.evaluate(values, self.pairs)
        return self.triangle.correlations(entries if self.live is None else np.where(self.live, entries, 0.0))

    def for_blocks(self, matrices: Array) -> Array:
        return matrices if self.pattern is None or matrices.shape[2] == 1 else matrices.take(self.pattern, axis=2)


class _DenseFactorisation:
    def __init__(self, solver: DenseSolver, values: Any, repair: bool) -> None:
        self.solver, self.values = solver, values
        self.repair: Repair | None = None
        matrices = solver.matrices(values)
        try:
            self.inverse = inverse_cholesky(matrices)
            if solver.correlation.guarded and might_need_repair(self.inverse) and needs_repair(matrices):
                raise np.linalg.LinAlgError("A matrix needs the guard.")
        except np.linalg.LinAlgError:
            if not (repair and solver.correlation.guarded and np.isfinite(matrices).all()):
                raise
            self.repair = Repair(matrices)
            self.inverse = inverse_cholesky(self.repair.matrices)
        self.repaired = self.repair is not None
        self.log_determinant = float(log_determinants(self.inverse) @ solver.weights)

    def whiten(self, data: Array) -> Array:
        return product(data, transposed(self.solver.for_blocks(self.inverse)))

    def colour(self, noise: Array) -> Array:
        factors = np.linalg.inv(self.inverse.transpose(2, 0, 1)).T
        return product(noise, self.solver.for_blocks(factors))

    @cached_property
    def precision(self) -> Array:
        return root_product(self.inverse)

    def solve(self, data: Array) -> Array:
        return product(data, self.solver.for_blocks(self.precision))

    def pullback(self, data: Array) -> Array:
        solver = self.solver
        if solver.length >= WIDE_TRIANGLE and solver.pattern is None and self.repair is None:
            adjoint = np.array([self._by_pair(index, data[:, :, index].T) for index in range(data.shape[2])])
        else:
            by_entry = self._by_entry(data)
            adjoint = solver.triangle.below(by_entry if self.repair is None else self.repair.pullback(by_entry))
        if solver.live is not None:
            adjoint *= solver.live
        return 2 * solver.correlation.pullback(self.values, solver.pairs, adjoint)

    def _by_pair(self, block: int, lines: Array) -> Array:
        """A long series is worth calls of its own, which fill just the triangle that is read."""
        root = self.inverse[:, :, block]
        lower = precision_less_outer(root * np.sqrt(self.solver.weights[block]), root.T @ (root @ lines))
        return self.solver.triangle.below(lower)[0]

    def _by_entry(self, data: Array) -> Array:
        solver, precision = self.solver, self.precision
        # With many variables, it is cheaper to solve with their cross-products than with each of them.
        wide = len(data) > 2 * solver.length
        solved = data if wide else self.solve(data)
        if len(solver.weights) == 1:
            flat = transposed(solved).reshape(solver.length, -1)
            outer = (flat @ flat.T)[:, :, None]
        else:
            outer = product(transposed(solved), solved)
            if solver.pattern is not None:
                outer = np.add.reduceat(outer.take(solver.by_pattern, axis=2), solver.pattern_starts, axis=2)
        by_entry = precision * solver.weights
        by_entry -= product(precision, product(outer, precision)) if wide else outer
        return by_entry
