"""The covariance of all the rows, `V`, as an operator: products with it and with its inverse, without forming it.

Arrays are (variables, cells), in the cells of a likelihood's layout and 0 in its padding. Where that likelihood has
collapsed the subjects who share a visit pattern, any `X' f(V) X` is still that of the whole table.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError, refuse_past
from most_bridge.likelihood.gaussian.batched import product, transposed
from most_bridge.likelihood.gaussian.effects import Elimination
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood, Point
from most_bridge.likelihood.gaussian.layout import Batch
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver
from most_bridge.structures.correlation import BoundCorrelation

MOST_CORRELATIONS = 1e8


def joined(pieces: Iterable[Array]) -> Array:
    """One (variables, length, blocks) array for each batch, as (variables, cells)."""
    flat = [piece.reshape(len(piece), piece.shape[1] * piece.shape[2]) for piece in pieces]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)


def _gram(pieces: list[Array]) -> Array:
    return np.asarray(sum(flat @ flat.T for flat in (joined([piece]) for piece in pieces)))


def by_batch(likelihood: GaussianLikelihood, values: Array) -> list[Array]:
    return [values[:, batch.cells].reshape(len(values), *batch.rows.shape) for batch in likelihood.layout.batches]


def design_and_response(likelihood: GaussianLikelihood) -> Array:
    return joined(data[likelihood.random :] for data in likelihood.data)


class Precision:
    """`V^-1` at one point, which must give sigma."""

    def __init__(self, likelihood: GaussianLikelihood, point: Point) -> None:
        assert point.log_sigma is not None
        self.likelihood, self.point, self.variance = likelihood, point, np.exp(2 * point.log_sigma)
        self.factorisations = likelihood.factorisations(point)
        self.scale = 1.0 if point.log_sd is None else np.exp(-point.log_sd)
        self.columns = [data[: likelihood.random] for data in likelihood.data]
        self.white_columns = self._whitened(self.columns) if likelihood.random else self.columns

    def whiten(self, values: Array) -> list[Array]:
        """By batch, the values freed of the residuals' correlation and unequal variances."""
        return self._whitened(by_batch(self.likelihood, values))

    def _whitened(self, pieces: list[Array]) -> list[Array]:
        scales = by_batch(self.likelihood, np.broadcast_to(self.scale, (1, len(self.likelihood.rows))))
        pieces = [piece * scale for piece, scale in zip(pieces, scales)]
        return [each.whiten(piece) for each, piece in zip(self.factorisations, pieces)] or pieces

    def _eliminate(self, white: list[Array]) -> Elimination:
        likelihood = self.likelihood
        crosses = [product(z, transposed(np.concatenate([z, each]))) for z, each in zip(self.white_columns, white)]
        cross, factors = np.concatenate(crosses, axis=2), list(self.point.factors)
        try:
            return Elimination(cross, _gram(white), factors, likelihood.nestings, likelihood.weights)
        except np.linalg.LinAlgError as error:
            raise DataError(
                "The residuals' fitted covariance is too nearly singular for this to be computed. Simplify the model."
            ) from error

    def gram(self, values: Array) -> Array:
        """`values V^-1 values'`."""
        return self._gram_of(self.whiten(values))

    def information(self) -> Array:
        """`gram` of the design, which need not be copied out of its batches."""
        return self._gram_of(self._whitened([data[self.likelihood.random : -1] for data in self.likelihood.data]))

    def _gram_of(self, white: list[Array]) -> Array:
        if self.likelihood.random:
            return self._eliminate(white).gram / self.variance
        return _gram(white) / self.variance

    def effects(self, values: Array) -> tuple[Array, Array]:
        """For each block's random effects, innermost first: minus their predictions if each variable were the response,
        as (effects, variables, blocks), and a root of their conditional covariance over sigma^2."""
        both = self._eliminate(self.whiten(values)).backward(np.eye(len(values)))[1]
        return both[:, : len(values)], both[:, len(values) :]

    def solve(self, values: Array) -> Array:
        """`values V^-1`."""
        if self.likelihood.random:
            effects, batches = transposed(self.effects(values)[0]), self.likelihood.layout.batches
            values = values + joined(product(effects[:, :, batch.blocks], z) for batch, z in zip(batches, self.columns))
        values = values * self.scale
        if self.factorisations:
            pieces = by_batch(self.likelihood, values)
            values = joined(each.solve(piece) for each, piece in zip(self.factorisations, pieces))
        return values * (self.scale / self.variance)


class Covariance:
    """`values V` at any point, in two parts: the residuals' and the random effects'."""

    def __init__(self, likelihood: GaussianLikelihood, correlation: BoundCorrelation | None, values: Array) -> None:
        self.likelihood, self.values = likelihood, values
        self.correlate: list[Callable[[Any, Array], Array]] = []
        batches = likelihood.layout.batches
        if correlation is not None:
            if not correlation.markov:
                cells = sum(len(batch.rows) * batch.rows.size for batch in batches)
                refuse_past(MOST_CORRELATIONS, cells, "The number of correlations", 'Use "satterthwaite".')
            coordinates = correlation.schedule.coordinates[likelihood.rows]
            self.correlate = [
                (_markov_product if correlation.markov else _dense_product)(
                    correlation, batch, coordinates[batch.cells].reshape(*batch.rows.shape, -1)
                )
                for batch in batches
            ]
        self.columns = [data[: likelihood.random] for data in likelihood.data]
        if likelihood.random:
            pieces = zip(self.columns, by_batch(likelihood, values))
            self.cross = np.concatenate([product(z, transposed(piece)) for z, piece in pieces], axis=2)

    def of_residuals(self, point: Point) -> Array:
        assert point.log_sigma is not None
        sd = np.exp(point.log_sigma + (0.0 if point.log_sd is None else point.log_sd))
        values = self.values * sd
        if self.correlate:
            pieces = zip(self.correlate, by_batch(self.likelihood, values))
            values = joined(correlate(point.correlation, piece) for correlate, piece in pieces)
        return values * sd

    def of_effects(self, point: Point) -> Array | float:
        if not self.likelihood.random:
            return 0.0
        assert point.log_sigma is not None
        totals, groups, parts = self.cross, np.arange(self.cross.shape[2]), []
        for factor, nesting in zip(point.factors, self.likelihood.nestings):
            if nesting is not None:
                totals, groups = nesting.total(totals), nesting.parents[groups]
            parts.append(np.tensordot(factor @ factor.T, totals[: len(factor)], 1).take(groups, axis=2))
            totals = totals[len(factor) :]
        effects, batches = transposed(np.concatenate(parts)), self.likelihood.layout.batches
        spread = joined(product(effects[:, :, batch.blocks], z) for batch, z in zip(batches, self.columns))
        return spread * np.exp(2 * point.log_sigma)


def _dense_product(correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> Callable[[Any, Array], Array]:
    patterns = DenseSolver(correlation, batch, coordinates)
    return lambda values, data: product(data, patterns.for_blocks(patterns.matrices(values)))


def _markov_product(correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> Callable[[Any, Array], Array]:
    """The sums over earlier rows and over later rows each follow a recursion, so a long series takes linear time."""
    from scipy.linalg.lapack import dtbtrs

    pairs = correlation.pairs(coordinates[:-1], coordinates[1:])

    def correlate(values: Any, data: Array) -> Array:
        bands = np.zeros((2, *batch.rows.shape))
        bands[1, :-1] = -correlation.evaluate(values, pairs) * (1.0 if batch.live is None else batch.live[1:])
        bands, series = bands.transpose(0, 2, 1).reshape(2, -1), data.T.reshape(-1, len(data))
        earlier, later = (dtbtrs(bands, series, uplo="L", trans=way, diag="U")[0] for way in "NT")
        return (earlier + later - series).reshape(data.shape[::-1]).T

    return correlate
