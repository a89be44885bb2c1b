"""How to factor a batch of correlation matrices. Data are arrays of (variables, length, blocks)."""

from typing import Any, ClassVar, Protocol

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, log_determinants, product, transposed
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

    def pullback(self, data: Array) -> tuple[Array, Array]:
        """The gradient of `log_determinant + trace(data' R^-1 data)` in the structure's values, and `R^-1 data`."""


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

    def whiten(self, data: Array) -> Array:
        white = np.empty(data.shape)
        white[:, 0] = data[:, 0]
        later = white[:, 1:]
        np.multiply(data[:, :-1], -self.step, out=later)
        later += data[:, 1:]
        later /= np.sqrt(self.variance)
        return white

    def colour(self, noise: Array) -> Array:
        from scipy.linalg import solve_banded

        innovations, bands = noise.copy(), np.ones((2, *noise.shape[1:]))
        innovations[:, 1:] *= np.sqrt(self.variance)
        bands[1, :-1], bands[1, -1] = -self.step, 0
        end_to_end = solve_banded(
            (1, 0), bands.transpose(0, 2, 1).reshape(2, -1), innovations.T.reshape(-1, len(noise))
        )
        return end_to_end.reshape(noise.shape[::-1]).T

    def pullback(self, data: Array) -> tuple[Array, Array]:
        solver, earlier = self.solver, data[:, :-1]
        solved = data.copy()
        later = solved[:, 1:]
        later -= self.step * earlier
        later /= self.variance
        carried = self.step * later
        adjoint = np.einsum("knb,knb->nb", later, carried - earlier) - self.step / self.variance * solver.weights
        solved[:, :-1] -= carried
        if solver.live is not None:
            adjoint *= solver.live
        if solver.regular:
            adjoint = adjoint.sum(keepdims=True)
        return 2 * solver.correlation.pullback(self.values, solver.pairs, adjoint), solved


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
        self.later, self.earlier = np.nonzero(np.tri(self.length, k=-1, dtype=bool))
        self.pairs = correlation.pairs(coordinates[self.earlier], coordinates[self.later])
        self.live = None if live is None else live[self.later] > 0

    def factor(self, values: Any, repair: bool) -> Factorisation:
        return _DenseFactorisation(self, values, repair)

    def for_blocks(self, matrices: Array) -> Array:
        return matrices if self.pattern is None or matrices.shape[2] == 1 else matrices.take(self.pattern, axis=2)


class _DenseFactorisation:
    def __init__(self, solver: DenseSolver, values: Any, repair: bool) -> None:
        self.solver, self.values = solver, values
        self.repair: Repair | None = None
        entries = solver.correlation.evaluate(values, solver.pairs)
        if solver.live is not None:
            entries = np.where(solver.live, entries, 0.0)
        matrices = np.ones((solver.length, solver.length, len(solver.weights)))
        matrices[solver.later, solver.earlier] = matrices[solver.earlier, solver.later] = entries
        try:
            self.inverse = inverse_cholesky(matrices)
            if solver.correlation.guarded and might_need_repair(self.inverse) and needs_repair(matrices):
                raise np.linalg.LinAlgError("A matrix needs the guard.")
        except np.linalg.LinAlgError:
            if not (repair and solver.correlation.guarded and np.isfinite(entries).all()):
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

    def pullback(self, data: Array) -> tuple[Array, Array]:
        solver = self.solver
        precision = product(transposed(self.inverse), self.inverse)
        solved = product(data, solver.for_blocks(precision))
        if len(solver.weights) == 1:
            flat = transposed(solved).reshape(solver.length, -1)
            outer = (flat @ flat.T)[:, :, None]
        else:
            outer = product(transposed(solved), solved)
            if solver.pattern is not None:
                outer = np.add.reduceat(outer.take(solver.by_pattern, axis=2), solver.pattern_starts, axis=2)
        precision *= solver.weights
        precision -= outer
        adjoint = (precision if self.repair is None else self.repair.pullback(precision))[solver.later, solver.earlier]
        if solver.live is not None:
            adjoint *= solver.live
        return 2 * solver.correlation.pullback(self.values, solver.pairs, adjoint), solved
