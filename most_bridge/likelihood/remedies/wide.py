"""Many columns that shift every predictor alike, and that no window moves. A large factor's are kept sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.likelihood.ordinal.rows import MANY_COLUMNS, weighted_gram

# The largest share of rows in which an indicator counts as sparse.
SPARSE = 0.1


@dataclass(frozen=True)
class Wide:
    """`matrix` is (rows, columns), dense or sparse, and `at` is the place of its coefficients among the parameters."""

    at: slice
    matrix: Any

    def gram(self, weights: Array) -> Array:
        return _gram(self.matrix, weights)

    def mixed_gram(self, shares: Array, rows: Indices, ends: Indices, weights: Array) -> Array:
        """The same for mixtures of rows, which are laid end to end: these `shares` of these `rows`."""
        from scipy.sparse import csr_array

        return _gram(
            csr_array((shares, rows, np.append(0, ends)), (len(ends), self.matrix.shape[0])) @ self.matrix, weights
        )

    def border(self, matrix: Array, others: Indices, by_row: Array) -> None:
        """Add to a symmetric matrix the columns' products with a line of `by_row` for each of the `others`."""
        products = self.matrix.T @ by_row.T
        matrix[self.at, others] += products
        matrix[others, self.at] += products.T


def _gram(matrix: Any, weights: Array) -> Array:
    if isinstance(matrix, np.ndarray):
        return weighted_gram(matrix.T, weights)
    return (matrix.T @ (matrix * weights[:, None])).toarray()


@dataclass(frozen=True)
class Turn:
    """New working coefficients, `old = matrix @ new`, of which the first are `wide`'s.

    Orthonormal columns are all dense, and each has a share of those before it. The new ones are the plain
    `indicators`, and then the others made orthonormal, with those that can move last.
    """

    matrix: Array
    transform: Array
    indicators: int
    wide: Wide

    @classmethod
    def of(cls, plain: Array, standard: Array, transform: Array, moves: Mask, first: int) -> "Turn | None":
        """None if too few columns stay still.

        `plain` is the design, and `standard` has a line for each working column. The triangle `transform` gives the
        design's coefficients from the working ones.
        """
        count = int(np.count_nonzero(~moves))
        if count < MANY_COLUMNS:
            return None
        filled = np.count_nonzero(plain, axis=0)
        is_indicator = ~moves & (filled == (plain == 1).sum(axis=0)) & (filled < SPARSE * len(plain))
        is_indicator &= is_indicator.sum() >= MANY_COLUMNS
        order, indicators = np.lexsort((~is_indicator, moves)), int(is_indicator.sum())
        sizes = np.sqrt(len(plain) / filled[is_indicator])
        inverse = np.linalg.inv(transform)
        if (plain[:, 0] == 1).all():
            inverse[0, 1:] *= is_indicator[1:]  # A far origin would cost the other directions their digits.
        matrix = np.linalg.qr(inverse[:, order]).Q
        matrix[:, :indicators] = inverse[:, is_indicator] * sizes
        turned = np.empty(transform.shape)
        turned[order] = np.triu(transform[order] @ matrix)
        columns = standard.T @ matrix[:, indicators:count]
        if indicators:
            from scipy.sparse import csr_array

            # Beside indicators, a few dense columns are quicker as narrow ones.
            count = indicators if count - indicators < MANY_COLUMNS else count
            columns = np.hstack([plain[:, is_indicator] * sizes, columns[:, : count - indicators]])
            columns = csr_array(columns) if np.count_nonzero(columns) < SPARSE * columns.size else columns
        return cls(matrix, turned, indicators, Wide(slice(first, first + count), columns))
