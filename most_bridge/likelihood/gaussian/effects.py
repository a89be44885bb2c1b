"""Nested random effects, integrated out one level at a time from the cross-products of each block.

Columns are ordered innermost level first, then the design and the response. No matrix is larger than the effects of
one group and its ancestors, however many rows an outer group has.
"""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.batched import (
    inverse_cholesky,
    log_determinants,
    mixture,
    product,
    summed_product,
    transposed,
)

# When the random effects leave less than this share of a sum of squares, subtraction has cost too many digits.
CANCELLED = 1e-4


class Nesting:
    """Which group of a level each unit of the level below belongs to."""

    def __init__(self, parents: Indices) -> None:
        self.parents = parents
        self.order = np.argsort(parents, kind="stable")
        self.starts = np.searchsorted(parents[self.order], np.arange(parents.max() + 1))

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values.take(self.order, axis=-1), self.starts, axis=-1)


@dataclass
class _Level:
    factor: Array  # F, with covariance F F'
    cross: Array  # Z' W for the level's own columns Z and all the remaining columns W
    scaled: Array  # F' Z' W
    inverse: Array  # the inverse Cholesky factor of I + F' Z' Z F
    reduced: Array  # inverse times scaled
    flat: bool  # its effects are coefficients: F is 1, and the I above is left out


class Elimination:
    """`gram` is what remains of the design's and response's cross-products: `[X y]' V^-1 [X y]`."""

    def __init__(
        self,
        cross: Array,
        gram: Array,
        factors: list[Array],
        nestings: list[Nesting | None],
        weights: Array,
        restricted: bool = True,
    ) -> None:
        """`weights` apply to a level whose groups are the blocks, which is what a nesting of None means.

        A last level without a factor has a fixed intercept for each group. Its determinant counts only if `restricted`.
        """
        self.nestings, self.weights, self.fixed, self.restricted = nestings, weights, len(gram), restricted
        self.levels: list[_Level] = []
        self._standardised: list[Array] = []
        self.log_determinant, squares = 0.0, gram.diagonal()
        for index, nesting in enumerate(nestings):
            flat = index == len(factors)
            factor = np.ones((1, 1)) if flat else factors[index]
            if nesting is not None:
                cross = nesting.total(cross)
            size = len(factor)
            own = cross[:size]
            scaled = (factor.T @ own.reshape(size, -1)).reshape(own.shape)
            inverse = inverse_cholesky(factor.T @ scaled[:, :size] + (0.0 if flat else np.eye(size)[:, :, None]))
            reduced = product(inverse, scaled)
            if restricted or not flat:
                logs = log_determinants(inverse)
                self.log_determinant += logs @ weights if nesting is None else logs.sum()
            fixed = transposed(reduced[:, -self.fixed :])
            gram = gram - summed_product(fixed, fixed)
            if len(cross) > size:
                cross = cross[size:, size:] - product(transposed(reduced[:, size : len(cross)]), reduced[:, size:])
            self.levels.append(_Level(factor, own, scaled, inverse, reduced, flat))
        self.gram, self.cancelled = gram, bool((gram.diagonal() < CANCELLED * squares).any())

    def backward(self, mix: Array, by_factors: bool = True, effects_only: bool = False) -> tuple[list[Array], Array]:
        """Differentiate `log_determinant + trace(mix' gram mix)`.

        Returns the gradient in each factor, if `by_factors`, and for each block the coefficients `C` of its columns `Z`
        such that the same derivative in the residual covariance `R` is that of `trace(T' R^-1 T)`, for
        `T = [X y] mix + Z C`. The first columns of `C` are minus the predicted effects of each column of `mix`; the
        others are a root of the effects' conditional covariance. `effects_only` keeps just those of its last column.
        """
        gradients, outer = [], None
        self._standardised = []
        for level, nesting in zip(reversed(self.levels), reversed(self.nestings)):
            size = len(level.factor)
            cross = self._mixed(level.cross[:, size:], mix, outer) if by_factors and not level.flat else None
            if cross is not None and mix.shape[1] > 4 * size:  # a few effects to mix cost less than many columns
                reduced = product(level.inverse, (level.factor.T @ cross.reshape(size, -1)).reshape(cross.shape))
            else:
                reduced = self._mixed(level.reduced[:, size:], mix, outer)
            spherical = product(transposed(level.inverse), reduced)
            if not level.flat:
                self._standardised.append(transposed(spherical[:, : mix.shape[1]]))
            root_weights = np.sqrt(self.weights) if nesting is None else float(self.restricted or not level.flat)
            inverse = transposed(level.inverse) * root_weights
            if cross is not None:
                gradients.append(self._by_factor(level, cross, spherical, inverse * root_weights))
            if effects_only and len(self.levels) == 1:
                return gradients, (-level.factor @ spherical[:, -1])[:, None]
            own = np.concatenate([-spherical, inverse], axis=1)
            own = (level.factor @ own.reshape(size, -1)).reshape(own.shape)
            if outer is not None:
                own = np.concatenate([own, np.concatenate([outer, np.zeros((len(outer), size, own.shape[2]))], axis=1)])
            outer = own if nesting is None else own.take(nesting.parents, axis=2)
        assert outer is not None
        return gradients[::-1], outer[:, mix.shape[1] - 1, None] if effects_only else outer

    def _by_factor(self, level: _Level, cross: Array, spherical: Array, weighted_inverse: Array) -> Array:
        size = len(level.factor)
        trace = summed_product(transposed(level.reduced[:, :size]), weighted_inverse)
        pull = summed_product(cross - product(transposed(level.scaled[:, :size]), spherical), spherical)
        if self.cancelled:
            # F' scores = spherical holds exactly, and needs no subtraction wherever F is large.
            miss = summed_product(spherical, spherical) - level.factor.T @ pull
            pull += np.linalg.pinv(level.factor.T, rcond=1e-4) @ miss
        return 2 * (trace - pull)

    @property
    def penalty(self) -> Array:
        """The cross-products of the standardised effects that the last `backward` predicted."""
        return np.sum([summed_product(effects, effects) for effects in self._standardised], axis=0)

    def _mixed(self, columns: Array, mix: Array, outer: Array | None) -> Array:
        mixed = mixture(mix, columns[:, -self.fixed :])
        if outer is None:
            return mixed
        total = product(columns[:, : -self.fixed], outer)
        total[:, : mix.shape[1]] += mixed
        return total
