"""The likelihood from each outermost group's whole covariance matrix, for small groups.

The engine whitens the residuals first and integrates the random effects out after. That loses digits where the
residuals' covariance is nearly singular and the random effects fill the gap, and in small studies the maximum can lie
just there. The sum of the two is well conditioned, so factoring it instead costs time and keeps the digits.
"""

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.engine import Evaluation, GaussianLikelihood, Point
from most_bridge.structures.correlation import BoundCorrelation

MOST_CELLS = 1e6


def _memberships(likelihood: GaussianLikelihood) -> tuple[Indices, Indices, list[Indices]]:
    """The cells that are not padding, block by block; their blocks; and each block's group at each level."""
    cells, blocks = [], []
    for batch in likelihood.layout.batches:
        block, place = np.nonzero(np.ones(batch.rows.T.shape) if batch.live is None else batch.live.T)
        cells.append(batch.cells.start + place * batch.rows.shape[1] + block)
        blocks.append(batch.blocks.start + block)
    levels = [np.arange(len(likelihood.weights))]
    for nesting in likelihood.nestings:
        levels.append(levels[-1] if nesting is None else nesting.parents[levels[-1]])
    return np.concatenate(cells), np.concatenate(blocks), levels[1:]


def fits_whole(likelihood: GaussianLikelihood) -> bool:
    """Whether there are random effects, not yet treated so, and the groups are small enough."""
    if not likelihood.random or isinstance(likelihood, WholeLikelihood):
        return False
    _, blocks, levels = _memberships(likelihood)
    sizes = np.bincount(levels[-1][blocks])
    return bool(len(sizes) * int(sizes.max()) ** 2 <= MOST_CELLS)


class WholeLikelihood(GaussianLikelihood):
    """The same data and layout as `likelihood`. Its own arrays are (groups, rows, ...), padded to one size."""

    def __init__(self, likelihood: GaussianLikelihood, correlation: BoundCorrelation | None) -> None:
        vars(self).update(vars(likelihood), absorbed=None)
        cells, blocks, self.levels = _memberships(likelihood)
        order = np.argsort(self.levels[-1][blocks], kind="stable")
        self.cells, self.blocks, self.correlation = cells[order], blocks[order], correlation
        sizes = np.bincount(self.levels[-1][self.blocks])
        self.live = np.arange(sizes.max()) < sizes[:, None]
        flat = np.concatenate([data.reshape(len(data), -1) for data in self.data], axis=1)
        self.table = self._spread(flat.T[self.cells])
        self.group_weights = self.weights[self._spread(self.blocks)[:, 0]]
        self.together = [self._same(level[self.blocks]) for level in self.levels]
        if correlation is not None:
            self.below = np.nonzero(np.tril(self._same(self.blocks), -1))
            places = self._spread(correlation.schedule.coordinates[self.rows[self.cells]])
            group, later, earlier = self.below
            self.pairs = correlation.pairs(places[group, earlier], places[group, later])

    def _spread(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros(self.live.shape + values.shape[1:], dtype=values.dtype)
        spread[self.live] = values
        return spread

    def _same(self, codes: Indices) -> np.ndarray:
        spread = self._spread(codes + 1)
        return (spread[:, :, None] == spread[:, None]) & self.live[:, None]

    def _correlations(self, point: Point) -> Array:
        matrices = np.zeros(self.together[0].shape)
        if self.correlation is not None:
            matrices[self.below] = self.correlation.evaluate(point.correlation, self.pairs)
        identity = np.eye(matrices.shape[1])
        matrices += matrices.mT + identity
        # Random effects must not excuse residual correlations that no process could have.
        np.linalg.cholesky(matrices + 1e-14 * identity)
        return matrices

    def evaluate(self, point: Point, derivatives: bool = True) -> Evaluation:
        guarded = self.correlation is not None and self.correlation.guarded
        if guarded and any(each.repaired for each in self.factorisations(point)):
            return super().evaluate(point, derivatives)
        sd = np.ones(self.live.shape)
        if point.log_sd is not None:
            sd[self.live] = np.exp(point.log_sd[self.cells])
        scales = sd[:, :, None] * sd[:, None]
        residual = self._correlations(point) * scales
        *columns, fixed = np.split(self.table, np.cumsum([len(factor) for factor in point.factors]), axis=2)
        scaled = [own @ factor for own, factor in zip(columns, point.factors)]
        root = np.linalg.cholesky(residual + sum(each @ each.mT * same for each, same in zip(scaled, self.together)))
        inverse = np.linalg.inv(root)
        white = inverse @ fixed
        flat, logs = white.reshape(-1, fixed.shape[2]), np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        result, mix = self._profile(flat.T @ flat, 2 * logs @ self.group_weights, point)

        solved = inverse.mT @ (white @ mix)
        adjoint = inverse.mT @ inverse * self.group_weights[:, None, None] - solved @ solved.mT
        effects = []
        for own, each, factor, same, level in zip(columns, scaled, point.factors, self.together, self.levels):
            result.by_factors.append((own.mT @ (adjoint * same) @ each).sum(axis=0))
            totals = np.zeros((level.max() + 1, len(factor)))
            np.add.at(totals, level[self.blocks], (each * solved[:, :, -1:])[self.live])
            effects.append(factor @ totals[level].T / mix[-1, -1])
        result.effects = np.concatenate(effects)
        if point.log_sd is not None:
            result.by_log_sd = np.zeros(len(point.log_sd))
            result.by_log_sd[self.cells] = (adjoint * residual).sum(axis=2)[self.live]
        if self.correlation is not None:
            by_entry = (adjoint * scales)[self.below]
            result.by_correlation = self.correlation.pullback(point.correlation, self.pairs, by_entry)
        return result
