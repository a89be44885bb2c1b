"""The Gaussian likelihood, with its gradient.

    y = X beta + Z b + e,    b ~ N(0, sigma^2 F F') at each level,    e ~ N(0, sigma^2 S R S)

The coefficients are profiled out, and so is sigma unless it is given. A forward pass whitens the data and integrates
the random effects out; one backward pass then gives the derivative in every ingredient, however many parameters it has.
All of it is on the standard scale of `Regression`.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import refuse_past
from most_bridge.likelihood.gaussian.absorb import NestingFactor
from most_bridge.likelihood.gaussian.batched import by_cell, inverse_root, mixture, product, transposed
from most_bridge.likelihood.gaussian.compress import compressed, uncompressed
from most_bridge.likelihood.gaussian.effects import Elimination, Nesting
from most_bridge.likelihood.gaussian.layout import Layout
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver, Factorisation
from most_bridge.likelihood.gaussian.solvers.choice import solver_class
from most_bridge.likelihood.gaussian.solvers.prefix import PrefixSolver, are_prefixes
from most_bridge.structures.correlation import BoundCorrelation

LONGEST_DENSE_SERIES = 5_000
MOST_DENSE_CELLS = 3e8


@dataclass
class Point:
    """The ingredients of the covariance. Arrays by cell follow `GaussianLikelihood.rows`."""

    factors: Sequence[Array] = ()  # F for each level, innermost first
    correlation: Any = None  # the bound structure's expanded values
    log_sd: Array | None = None  # log S by cell, with weighted sum 0
    loading: Array | None = None  # by cell, in place of a single column Z
    log_sigma: float | None = None
    held: tuple[Array, Array] | None = None  # (A, c): the standard coefficients must satisfy A beta = c; ML only
    repair: bool = False


@dataclass
class Evaluation:
    """The negative log-likelihood, the estimates that were profiled out, and the derivative in each ingredient."""

    value: float
    coefficients: Array
    root: Array  # `covariance` is `root' root`
    variance: float  # sigma^2
    repaired: bool
    by_log_sigma: float
    by_held: Array
    by_factors: list[Array] = field(default_factory=list)
    by_correlation: Any = 0.0
    by_log_sd: Array = field(default_factory=lambda: np.empty(0))
    by_loading: Array = field(default_factory=lambda: np.empty(0))
    effects: Array = field(default_factory=lambda: np.empty(0))  # (columns of Z, blocks in the layout's order)

    @cached_property
    def covariance(self) -> Array:
        """That of the coefficients, given everything else, over sigma^2."""
        return self.root.T @ self.root

    @cached_property
    def profiled(self) -> Array:
        """The coefficients, then log sigma."""
        return np.append(self.coefficients, math.log(self.variance) / 2)


class GaussianLikelihood:
    """Rows are sorted so that each block, the finest unit of correlation or random effects, is consecutive.

    `columns` are Z as (variables, rows), innermost level first, and `groups` give each block's group at each level.
    `keys`, if given, are whatever else the covariance depends on; they allow subjects to be collapsed. `factor`, if
    given, is absorbed instead.
    """

    absorbed: "GaussianLikelihood | None" = None

    def __init__(
        self,
        regression: Regression,
        starts: Indices,
        *,
        correlation: BoundCorrelation | None = None,
        columns: Array | None = None,
        groups: Sequence[Indices] = (),
        restricted: bool = False,
        keys: Sequence[Array] | None = None,
        factor: NestingFactor | None = None,
    ) -> None:
        self.regression, self.restricted = regression, restricted
        self.random = 0 if columns is None else len(columns)
        is_block = [level[-1] + 1 == len(starts) for level in groups]
        if keys is not None and factor is None and is_block in ([], [True]) and len(starts) > 1:
            keys = [*keys, *(() if columns is None else columns)]
            keys += [] if correlation is None else list(correlation.schedule.coordinates.T)
            blocks = compressed(regression.standard, starts, np.array(keys).reshape(len(keys), regression.rows))
        else:
            blocks = uncompressed(regression.standard, starts)
        solver = None if correlation is None else solver_class(correlation)
        if correlation is not None and solver is not None and solver.dense:
            remedy = "Group the rows more finely, or use corAR1 or corCAR1, which take series of any length."
            refuse_past(LONGEST_DENSE_SERIES, int(blocks.sizes.max()), "The length of the longest series", remedy)
            schedule = correlation.schedule
            if solver is DenseSolver and are_prefixes(schedule.coordinates, schedule.starts, schedule.sizes):
                solver = PrefixSolver
            else:
                refuse_past(MOST_DENSE_CELLS, int((blocks.sizes**2).sum()), "The number of correlations", remedy)

        dense = solver is not None and solver.dense
        self.layout = Layout(blocks.starts, blocks.sizes, blocks.weights, dense, len(blocks.data))
        self.source, self.weights = blocks.source, blocks.weights[self.layout.order]
        self.data: list[Array] = []
        self.solvers = []
        for batch in self.layout.batches:
            rows = batch.rows if blocks.source is None else blocks.source[batch.rows]
            data = batch.gather(blocks.data)
            data = data if columns is None else np.concatenate([batch.gather(columns, rows), data])
            self.data.append(by_cell(data) if dense and columns is None else data)
            if solver is not None and correlation is not None:
                self.solvers.append(solver(correlation, batch, correlation.schedule.coordinates[rows]))
        self.nestings = _nestings(groups, is_block, self.layout.order)
        if factor is not None:
            nestings = _nestings([*groups, factor.levels], [*is_block, False], self.layout.order)
            self.absorbed = self._absorbing(factor.others, nestings)

    def _absorbing(self, others: Regression, nestings: list[Nesting | None]) -> "GaussianLikelihood":
        """The same likelihood, with the factor as a further, outermost random intercept of infinite variance."""
        narrow = copy.copy(self)
        narrow.regression, narrow.nestings, narrow.random = others, nestings, self.random + 1
        columns = np.concatenate([np.ones((1, others.rows)), others.standard])
        narrow.data = [
            np.concatenate([data[: self.random], batch.gather(columns)])
            for batch, data in zip(self.layout.batches, self.data)
        ]
        return narrow

    def at_coefficients(self, coefficients: Array) -> "GaussianLikelihood":
        """The likelihood of the residuals that these standard coefficients leave, which has no design."""
        narrow, weights = copy.copy(self), np.append(-coefficients, 1.0)
        vars(narrow).pop("plain_products", None)
        narrow.regression = copy.copy(self.regression)
        narrow.regression.size = 0
        narrow.data = [
            np.concatenate([data[: self.random], np.tensordot(weights, data[self.random :], 1)[None]])
            for data in self.data
        ]
        return narrow

    @property
    def rows(self) -> Indices:
        """For each cell, the row of the table whose covariance it has."""
        return self.layout.rows if self.source is None else self.source[self.layout.rows]

    @cached_property
    def plain_products(self) -> tuple[Array, Array]:
        """With independent errors of equal variance: `Z' [Z X y]` for each block, and `[X y]' [X y]`."""
        return self._cross_products(self.data, [], None)

    def factorisations(self, point: Point) -> list[Factorisation]:
        return [solver.factor(point.correlation, point.repair) for solver in self.solvers]

    def differentiate(self, point: Point) -> Evaluation:
        """For the value and its derivatives alone. With an absorbed factor, the coefficients are not the design's."""
        return (self if self.absorbed is None or point.held is not None else self.absorbed).evaluate(point)

    def evaluate(self, point: Point, derivatives: bool = True) -> Evaluation:
        """Raises LinAlgError where the covariance is not positive definite."""
        data, factorisations = self._scaled_data(point), self.factorisations(point)
        plain = not factorisations and point.log_sd is None
        if plain and point.loading is None:
            cross, gram = self.plain_products
        else:
            cross, gram = self._cross_products(data, factorisations, self.plain_products[1] if plain else None)
        log_determinant = sum(each.log_determinant for each in factorisations)
        elimination = None
        if self.random:
            elimination = Elimination(cross, gram, list(point.factors), self.nestings, self.weights, self.restricted)
            log_determinant += elimination.log_determinant
            gram = (
                self._gram_by_residuals(data, factorisations, elimination)
                if elimination.cancelled
                else elimination.gram
            )

        result, mix = self._profile(gram, log_determinant, point)
        result.repaired = any(each.repaired for each in factorisations)
        coefficients, mix = None, mix if derivatives else mix[:, -1:]
        by_residuals = derivatives and (not plain or point.loading is not None)
        if elimination is not None:
            gradients, coefficients = elimination.backward(mix, derivatives and point.loading is None, not by_residuals)
            result.by_factors = [gradient / 2 for gradient in gradients]
            result.effects = coefficients[:, (mix.shape[1] - 1) * by_residuals] / -mix[-1, -1]
        if by_residuals:
            self._differentiate_residuals(result, point, data, factorisations, mix, coefficients)
        return result

    def _scaled_data(self, point: Point) -> list[Array]:
        data = self.data
        if point.loading is not None:
            data = [each.copy() for each in data]
            for batch, each in zip(self.layout.batches, data):
                weights = point.loading[batch.cells].reshape(batch.rows.shape)
                each[0] = weights if batch.live is None else weights * batch.live
        if point.log_sd is not None:
            scale = np.exp(-point.log_sd)
            data = [
                each * scale[batch.cells].reshape(batch.rows.shape) for batch, each in zip(self.layout.batches, data)
            ]
        return data

    def _cross_products(
        self, data: list[Array], factorisations: list[Factorisation], known: Array | None
    ) -> tuple[Array, Array]:
        crosses, gram = [], 0.0
        for index, each in enumerate(data):
            white = factorisations[index].whiten(each) if factorisations else each
            if self.random:
                crosses.append(product(white[: self.random], transposed(white)))
            if known is None:
                fixed = white[self.random :].reshape(len(white) - self.random, -1)
                gram = gram + fixed @ fixed.T
        cross = crosses[0] if len(crosses) == 1 else np.concatenate(crosses, axis=2) if crosses else np.empty(0)
        return cross, np.asarray(gram) if known is None else known

    def _gram_by_residuals(
        self, data: list[Array], factorisations: list[Factorisation], elimination: Elimination
    ) -> Array:
        """`[X y]' V^-1 [X y]` as a sum of squares: of each column less its predicted effects, and of those effects."""
        size = len(elimination.gram)
        coefficients = elimination.backward(np.eye(size), False)[1][:, :size]
        gram = elimination.penalty
        for index, (batch, each) in enumerate(zip(self.layout.batches, data)):
            left = each[self.random :] + product(transposed(coefficients[:, :, batch.blocks]), each[: self.random])
            white = (factorisations[index].whiten(left) if factorisations else left).reshape(size, -1)
            gram = gram + white @ white.T
        return gram

    def _profile(self, gram: Array, log_determinant: float, point: Point) -> tuple[Evaluation, Array]:
        """Maximise over the coefficients and sigma. The derivative of the deviance in `gram` is `mix mix'`."""
        regression = self.regression
        inverse = inverse_root(gram)
        squares, root = inverse[-1, -1] ** -2, inverse[:-1, :-1]
        coefficients, free_root, pull = inverse[-1, :-1] / -inverse[-1, -1], root, np.empty(0)
        if point.held is not None:
            rows, values = point.held
            half, miss = rows @ root.T, rows @ coefficients - values
            across = half @ root
            solved = np.linalg.solve(half @ half.T, np.column_stack([miss, across]))
            pull = solved[:, 0]
            coefficients, free_root = coefficients - pull @ across, root - half.T @ solved[:, 1:]
            squares += miss @ pull
        count = regression.rows - (regression.size + regression.absorbed) * self.restricted
        variance = squares / count if point.log_sigma is None else np.exp(2 * point.log_sigma)
        deviance = log_determinant + count * np.log(2 * np.pi * variance * regression.scale**2) + squares / variance
        if self.restricted:
            deviance += 2 * (regression.log_volume - np.log(root.diagonal()).sum())
        mix = inverse.T if self.restricted else inverse.T[:, -1:]
        mix[:-1, -1], mix[-1, -1] = -coefficients, 1.0
        mix[:, -1] /= np.sqrt(variance)
        by_log_sigma = count - squares / variance
        return Evaluation(deviance / 2, coefficients, free_root, variance, False, by_log_sigma, -pull / variance), mix

    def _differentiate_residuals(
        self,
        result: Evaluation,
        point: Point,
        data: list[Array],
        factorisations: list[Factorisation],
        mix: Array,
        coefficients: Array | None,
    ) -> None:
        by_log_sd, by_loading = [], []
        for index, (batch, each) in enumerate(zip(self.layout.batches, data)):
            fixed = each[self.random :]
            mixed = mixture(mix, fixed.reshape(len(fixed), -1)).reshape(-1, *batch.rows.shape)
            if coefficients is not None:
                own = coefficients[:, :, batch.blocks]
                mixed, from_fixed = product(transposed(own), each[: self.random]), mixed
                mixed[: len(from_fixed)] += from_fixed
            if factorisations:
                result.by_correlation = result.by_correlation + factorisations[index].pullback(mixed) / 2
            if point.log_sd is None and point.loading is None:
                continue
            solved = factorisations[index].solve(mixed) if factorisations else mixed
            if point.log_sd is not None:
                by_log_sd.append(-np.einsum("knb,knb->nb", mixed, solved).ravel())
            if point.loading is not None:
                by_loading.append(product(own[:1], solved).ravel())
        if by_log_sd:
            result.by_log_sd = np.concatenate(by_log_sd)
        if by_loading:
            result.by_loading = np.concatenate(by_loading)


def _nestings(groups: Sequence[Indices], is_block: list[bool], order: Indices) -> list[Nesting | None]:
    nestings: list[Nesting | None] = []
    units = order  # one block of each unit of the level below, in the order of those units
    for level, same in zip(groups, is_block):
        if same and not nestings:
            nestings.append(None)
            continue
        nestings.append(nesting := Nesting(level[units]))
        units = units[nesting.order[nesting.starts]]
    return nestings
