"""Any correlation structure, by a Cholesky factorisation of each series. The batch is the last axis."""

from functools import cached_property
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import refuse_past
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, log_determinants, product, transposed
from most_bridge.likelihood.gaussian.layout import Layout
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver
from most_bridge.likelihood.gaussian.solvers.guard import SMALLEST_EIGENVALUE, Repair
from most_bridge.structures.correlation import BoundCorrelation

LONGEST_SERIES = 2_000
MOST_CELLS = 50_000_000
# A latent process may be singular, so only eigenvalues below minus this rule a matrix out.
ROUNDING = 1e-9


class DenseProcess:
    def __init__(self, correlation: BoundCorrelation) -> None:
        schedule, remedy = correlation.schedule, "corAR1 and corCAR1 have no such limit."
        refuse_past(LONGEST_SERIES, int(schedule.sizes.max()), "The number of rows in the longest series", remedy)
        refuse_past(MOST_CELLS, int(schedule.sizes @ schedule.sizes), "The number of latent correlations", remedy)
        self.correlation, self.rows = correlation, len(schedule.times)
        self.layout = Layout(schedule.starts, schedule.sizes, np.ones(len(schedule.starts)), dense=True)
        self.solvers = [DenseSolver(correlation, each, schedule.coordinates[each.rows]) for each in self.layout.batches]

    def at(self, variance: float, values: Any) -> "DenseCovariance":
        return DenseCovariance(self, variance, values)


class DenseCovariance:
    """`matrices` holds, for each batch, the correlation matrix of each distinct pattern of times."""

    def __init__(self, process: DenseProcess, variance: float, values: Any) -> None:
        self.process, self.variance, self.values = process, variance, values
        self.matrices: list[Array] = []
        self.repairs: list[Repair | None] = []
        guarded = process.correlation.guarded
        for solver in process.solvers:
            matrices, repair = solver.matrices(values), None
            try:
                np.linalg.cholesky(matrices.T - np.eye(solver.length) * (SMALLEST_EIGENVALUE if guarded else -ROUNDING))
            except np.linalg.LinAlgError:
                if not (guarded and np.isfinite(matrices).all()):
                    raise
                repair = Repair(matrices)
            self.matrices.append(matrices if repair is None else repair.matrices)
            self.repairs.append(repair)
        self.repaired = any(repair is not None for repair in self.repairs)

    def factor(self, noise: Array) -> "DenseFactorisation":
        return DenseFactorisation(self, noise)

    def colour(self, white: Array) -> Array:
        process, pieces = self.process, []
        for solver, batch, matrices in zip(process.solvers, process.layout.batches, self.matrices):
            roots = np.linalg.cholesky(matrices.T + 2 * ROUNDING * np.eye(solver.length)).T
            pieces.append(product(batch.gather(white[None]), solver.for_blocks(roots)))
        return np.sqrt(self.variance) * process.layout.scatter(pieces, process.rows)[0]


class DenseFactorisation:
    def __init__(self, covariance: DenseCovariance, noise: Array) -> None:
        self.covariance, self.process, self.layout = covariance, covariance.process, covariance.process.layout
        self.roots = []
        for solver, batch, matrices in zip(self.process.solvers, self.layout.batches, covariance.matrices):
            total = np.empty((solver.length, *batch.rows.shape))
            total[:] = solver.for_blocks(covariance.variance * matrices)
            diagonal = covariance.variance + noise[batch.rows]
            places = np.arange(solver.length)
            total[places, places] = diagonal if batch.live is None else np.where(batch.live, diagonal, 1.0)
            self.roots.append(inverse_cholesky(total))

    def solve(self, data: Array) -> Array:
        pairs = zip(self.layout.batches, self.roots)
        pieces = [product(product(batch.gather(data), transposed(root)), root) for batch, root in pairs]
        return self.layout.scatter(pieces, self.process.rows)

    def log_determinant(self) -> float:
        return float(sum(log_determinants(root).sum() for root in self.roots))

    @cached_property
    def _inverses(self) -> list[Array]:
        return [product(transposed(root), root) for root in self.roots]

    def diagonal(self) -> Array:
        return self.layout.scatter([inverse.diagonal().T[None] for inverse in self._inverses], self.process.rows)[0]

    def pullback(self, left: Array, right: Array) -> tuple[float, Array]:
        covariance, by_values = self.covariance, []
        by_variance = self.diagonal().sum() + np.vdot(left, right)
        parts = zip(self.process.solvers, self.layout.batches, self._inverses, covariance.matrices, covariance.repairs)
        for solver, batch, inverse, matrices, repair in parts:
            adjoint = inverse + product(transposed(batch.gather(left)), batch.gather(right))
            if solver.pattern is not None:
                adjoint = np.add.reduceat(adjoint.take(solver.by_pattern, axis=2), solver.pattern_starts, axis=2)
            adjoint = adjoint + transposed(adjoint)
            below = solver.triangle.below
            by_variance += np.vdot(below(adjoint), below(matrices))
            by_entry = below(adjoint if repair is None else repair.pullback(adjoint)) * covariance.variance
            by_entry = by_entry if solver.live is None else by_entry * solver.live
            by_values.append(self.process.correlation.pullback(covariance.values, solver.pairs, by_entry))
        return float(by_variance), np.sum(by_values, axis=0)
