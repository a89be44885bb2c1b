"""The linear transition model's likelihood in its scales, for many scales and loadings at once.

Given a loading's basis, a subject's rows matter only through their products with it, so an evaluation costs nothing for
each row.
"""

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, product, transposed
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood


class ScaleProfile:
    """The negative log-likelihood in the scales `s`, with the coefficients and sigma profiled out.

    A subject's weights are `w = B s`. With `D = [X y]`, it takes `D'w w'D / (1 + w'w)` from the cross-products `D'D`.
    An absorbed factor is a further, first column of ones, with a coefficient for each level.
    """

    def __init__(self, likelihood: GaussianLikelihood, bases: Array) -> None:
        """`bases` are (bases, columns, cells)."""
        self.levels = None if likelihood.absorbed is None else likelihood.absorbed.nestings[-1]
        likelihood = likelihood.absorbed or likelihood
        self.weights, self.rows = likelihood.weights, likelihood.regression.rows
        self.constant = 1 + np.log(2 * np.pi * likelihood.regression.scale**2 / self.rows)
        totals, self.gram = likelihood.plain_products
        crosses, inners = [], []
        self.level_sizes = None if self.levels is None else self.levels.total(totals[0, 0])
        for batch, data in zip(likelihood.layout.batches, likelihood.data):
            own = bases[:, :, batch.cells].reshape(*bases.shape[:2], *batch.rows.shape) * data[0]
            crosses.append(product(own.reshape(-1, *batch.rows.shape), transposed(data[1:])))
            inners.append(np.einsum("rjnb,rknb->rjkb", own, own))
        self.cross = np.concatenate(crosses, axis=2).reshape(*bases.shape[:2], -1, len(self.weights))  # B'D
        self.inner = np.concatenate(inners, axis=3)  # B'B

    def __call__(self, scales: Array, bases: Indices) -> tuple[Array, Array, Array]:
        """The value, gradient and Hessian at each row of `scales`, on the first columns of its basis."""
        (count, size), s, levels = scales.shape, scales[:, None], self.levels
        cross, inner = self.cross[bases, :size], self.inner[bases, :size, :size]
        spread = (s @ inner.reshape(count, size, -1)).reshape(count, size, -1)
        shrink = 1 / (1 + s @ spread)
        loaded = (s @ cross.reshape(count, size, -1)).reshape(count, -1, len(self.weights))
        shrunk, columns = loaded * shrink, slice(-len(self.gram), None)
        gram = self.gram - shrunk[:, columns] @ loaded[:, columns].mT
        if levels is not None:
            by_level = levels.total(shrunk[:, :1] * loaded)
            level_precision = self.level_sizes - by_level[:, :1]
            level_slopes = by_level[:, 1:] / level_precision
            gram -= level_slopes @ by_level[:, 1:].mT
        root = inverse_cholesky(gram.T).transpose(2, 0, 1)
        value = self.rows * (self.constant - 2 * np.log(root[:, -1, -1])) - np.log(shrink[:, 0]) @ self.weights

        # Residuals are in units of their root sum of squares.
        residual = root[:, -1:]
        sums, effect = (residual[:, None] @ cross[:, :, columns])[:, :, 0], residual @ shrunk[:, columns]
        if levels is not None:
            means = (residual @ level_slopes).take(levels.parents, axis=2)
            sums, effect = sums + means * cross[:, :, 0], effect + means * shrunk[:, :1]
        left, weighted = sums - effect * spread, self.weights * shrink
        pull, moved = left @ effect.mT, left - effect * spread

        # The effects, sigma and the coefficients follow the scales, and each takes its share from the curvature.
        shares = (moved * shrink) @ moved.mT + 2 * pull * pull.mT
        with_columns = (moved @ shrunk.mT + (cross @ effect.mT[:, None])[..., 0])[:, :, columns]
        if levels is not None:
            with_levels = levels.total(moved * shrunk[:, :1] + cross[:, :, 0] * effect)
            shares += (with_levels / level_precision) @ with_levels.mT
            with_columns += with_levels @ level_slopes.mT
        with_coefficients = with_columns @ root[:, :-1].mT
        hessian = (inner @ (self.rows * effect**2 + weighted).mT[:, None])[..., 0]
        hessian -= self.rows * (shares + with_coefficients @ with_coefficients.mT)
        hessian -= 2 * (spread * (weighted * shrink)) @ spread.mT
        return value / 2, (spread @ weighted.mT - self.rows * pull)[:, :, 0], hessian
