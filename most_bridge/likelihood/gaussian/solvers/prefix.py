"""One factorisation for series that follow one schedule until they drop out.

The Cholesky factor of a leading block of a matrix is the leading block of its factor.
"""

from typing import Any, ClassVar

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.batched import Triangle, inverse_cholesky, precision_less_outer, transposed
from most_bridge.likelihood.gaussian.layout import Batch
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver, Factorisation
from most_bridge.likelihood.gaussian.solvers.guard import might_need_repair
from most_bridge.structures.correlation import BoundCorrelation


def are_prefixes(coordinates: Array, starts: Indices, sizes: Indices) -> bool:
    """Whether every series has the first coordinates of the longest."""
    shift = np.repeat(starts[sizes.argmax()] - starts, sizes)
    return bool((coordinates == coordinates[np.arange(len(coordinates)) + shift]).all())


class PrefixSolver:
    dense: ClassVar[bool] = False

    def __init__(self, correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> None:
        self.correlation, self.batch, self.coordinates = correlation, batch, coordinates
        self.triangle, longest = Triangle(len(coordinates)), coordinates[:, :1]
        self.pairs = correlation.pairs(self.triangle.earlier(longest), self.triangle.later(longest))
        # How many series reach each visit.
        self.counts = (
            np.full(len(coordinates), batch.weights.sum()) if batch.live is None else batch.live @ batch.weights
        )

    def factor(self, values: Any, repair: bool) -> Factorisation:
        matrix = self.triangle.correlations(self.correlation.evaluate(values, self.pairs))
        try:
            inverse = inverse_cholesky(matrix)
            if not (self.correlation.guarded and might_need_repair(inverse)):
                return _PrefixFactorisation(self, values, inverse[:, :, 0])
        except np.linalg.LinAlgError:
            if not (repair and self.correlation.guarded):
                raise
        # A repaired matrix's leading block is not the repair of that block.
        return DenseSolver(self.correlation, self.batch, self.coordinates).factor(values, repair)


class _PrefixFactorisation:
    repaired = False

    def __init__(self, solver: PrefixSolver, values: Any, inverse: Array) -> None:
        self.solver, self.values, self.inverse = solver, values, inverse
        self.log_determinant = float(-2 * np.log(inverse.diagonal()) @ solver.counts)

    def whiten(self, data: Array) -> Array:
        white, live = _times(self.inverse, data), self.solver.batch.live
        return white if live is None else np.multiply(white, live, out=white)

    def colour(self, noise: Array) -> Array:
        return np.linalg.inv(self.inverse) @ noise

    def solve(self, data: Array) -> Array:
        return _times(self.inverse.T, self.whiten(data))

    def pullback(self, data: Array) -> Array:
        solver, inverse = self.solver, self.inverse
        white = self.whiten(data)
        if data.shape[2] >= len(inverse):  # it is cheaper to solve with the cross-products than with each series
            adjoint = inverse.T @ (np.diag(solver.counts) - (white @ white.mT).sum(axis=0)) @ inverse
        else:
            solved = inverse.T @ transposed(white).reshape(len(inverse), -1)
            adjoint = precision_less_outer(inverse * np.sqrt(solver.counts)[:, None], solved)
        return 2 * solver.correlation.pullback(self.values, solver.pairs, solver.triangle.below(adjoint))


def _times(matrix: Array, data: Array) -> Array:
    """`matrix @ data`. With few series, one product for each variable would be too thin to be quick."""
    if data.shape[2] >= min(len(data), 16):
        return matrix @ data
    return (data.mT.reshape(-1, len(matrix)) @ matrix.T).reshape(data.mT.shape).mT
