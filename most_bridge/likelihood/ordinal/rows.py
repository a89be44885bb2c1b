"""Rows of a cumulative-link model: from parameters to each row's interval, and from row terms back to parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.links import EDGE, Terms

# Up to this many intercepts, small dense matrices beat the tridiagonal solver.
FEW_INTERCEPTS = 32
# Up to this many, a product with indicators is faster than counting, which waits on each sum in turn.
HANDFUL = 8
# Rows whose temporaries fit in the processor's cache.
PART = 4096
# From this many columns, their block of the information is most of the work.
MANY_COLUMNS = 24


def weighted_gram(columns: Array, weights: Array) -> Array:
    """`columns diag(weights) columns'`, as products of a matrix with itself, which take half the time of others."""
    rooted = columns * np.sqrt(np.abs(weights))
    if not (weights < 0).any():
        return rooted @ rooted.T
    positive, negative = rooted.compress(~(weights < 0), axis=1), rooted.compress(weights < 0, axis=1)
    return positive @ positive.T - negative @ negative.T


def compress(columns: Array) -> Any:
    """As a sparse matrix. SciPy's own conversion takes five times as long."""
    from scipy.sparse import csr_array

    lines, rows = np.divmod(np.flatnonzero(columns != 0), columns.shape[1])
    return csr_array((columns[lines, rows], rows, np.searchsorted(lines, np.arange(len(columns) + 1))), columns.shape)


@dataclass(frozen=True)
class Rows:
    """The parameters `x` are the intercepts, then one coefficient for each of `columns`.

        lower = x[level] + coefficients @ columns + offset
        upper = x[level - 1] + coefficients @ columns + offset + (the last coefficients) @ gap_columns

    Columns are stored one to a line. Partial proportional odds give the `gap_columns`. The level `intercepts + 1`
    marks padding, which has probability 1. The first `sparse` columns are mostly 0, as a large factor's are.
    """

    intercepts: int
    level: Indices
    columns: Array
    gap_columns: Array
    offset: Array | None = None
    weights: Array | None = None
    sparse: int = 0

    def __len__(self) -> int:
        return len(self.level)

    @property
    def size(self) -> int:
        return self.intercepts + len(self.columns)

    @property
    def few(self) -> bool:
        return self.intercepts <= FEW_INTERCEPTS

    def take(self, rows: Indices | slice) -> "Rows":
        def pick(values: Any) -> Any:
            if values is None:
                return None
            return values[..., rows] if isinstance(rows, slice) else values.take(rows, axis=-1)

        by_row = self.level, self.columns, self.gap_columns, self.offset, self.weights
        return Rows(self.intercepts, *map(pick, by_row), self.sparse)  # type: ignore[call-arg]

    @cached_property
    def compressed(self) -> Any:
        return compress(self.columns[: self.sparse])

    def combine(self, coefficients: Array) -> Array:
        total = coefficients[self.sparse :] @ self.columns[self.sparse :]
        return total + coefficients[: self.sparse] @ self.compressed if self.sparse else total

    def _against(self, by_row: Array) -> Array:
        """`columns @ by_row`."""
        total = self.columns[self.sparse :] @ by_row
        return np.concatenate([self.compressed @ by_row, total]) if self.sparse else total

    @cached_property
    def parts(self) -> list[tuple[slice, "Rows"]]:
        if not self.few or self.sparse or len(self) < 2 * PART:
            return [(slice(None), self)]
        edges = np.linspace(0, len(self), len(self) // PART + 1).astype(int).tolist()
        return [(slice(*ends), self.take(slice(*ends))) for ends in zip(edges, edges[1:])]  # noqa: RUF007

    def collapsed(self) -> tuple["Rows", Indices] | None:
        """The distinct rows, weighted by their counts, and each row's place among them; None if most are distinct."""
        import pandas as pd

        if not self.few or len(self) < PART or len(self.gap_columns):
            return None
        random = np.random.default_rng(0)
        mixes = random.normal(size=(2, len(self.columns) + 2))

        def fingerprint(rows: Rows, mix: Array) -> Array:
            total = mix[2:] @ rows.columns + mix[0] * rows.level
            return total if rows.offset is None else total + mix[1] * rows.offset

        # Among m rows drawn from u distinct ones, about m^2 / 2u repeat an earlier one.
        sample = fingerprint(self.take(random.choice(len(self), 2000, replace=False)), mixes[0])
        if len(sample) - len(np.unique(sample)) < len(sample) ** 2 / len(self):
            return None
        position, distinct = pd.factorize(fingerprint(self, mixes[0]))
        representative = np.empty(len(distinct), dtype=np.intp)
        representative[position] = np.arange(len(self))
        rows = self.take(representative)
        if np.abs(fingerprint(rows, mixes[1]).take(position) - fingerprint(self, mixes[1])).max() > 1e-11:
            return None
        return replace(rows, weights=np.bincount(position, self.weights).astype(float)), position

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def arguments(self, x: Array) -> tuple[Array, Array, Array]:
        """Each row's upper and lower argument of F, and their difference."""
        k = self.intercepts
        table = np.empty((2, k + 2))
        table[0, 0] = table[0, -1] = EDGE
        table[1, k:] = -EDGE
        table[0, 1:-1] = table[1, :k] = x[:k]
        upper, lower = table[0].take(self.level), table[1].take(self.level)
        shift = self.combine(x[k : self.size])
        if self.offset is not None:
            shift += self.offset
        if len(self.gap_columns):
            upper += x[self.size - len(self.gap_columns) : self.size] @ self.gap_columns
        gap = upper - lower
        upper += shift
        lower += shift
        return upper, lower, gap

    def is_feasible(self, x: Array) -> bool:
        """Whether every row has a positive probability. Without gap columns, the intercepts must all descend."""
        gaps = self.arguments(x)[2] if len(self.gap_columns) else x[: self.intercepts - 1] - x[1 : self.intercepts]
        return bool((gaps > 0).all())

    def weigh(self, terms: Terms) -> Terms:
        """Apply the case weights, in place."""
        if self.weights is not None:
            for term in terms:
                if term is not None:
                    term *= self.weights
        return terms

    def by_level(self, values: Array) -> Array:
        if self.intercepts <= HANDFUL and len(self) < 4 * PART:
            return self._indicators @ values
        return np.bincount(self.level, values, self.intercepts + 2)

    @cached_property
    def _indicators(self) -> Array:
        return (self.level == np.arange(self.intercepts + 2)[:, None]).astype(float)

    def by_intercept(self, upper: Array, lower: Array) -> Array:
        return self.by_level(upper)[1:-1] + self.by_level(lower)[:-2]

    def gradient(self, upper: Array, lower: Array) -> Array:
        """The chain rule, from derivatives in each row's two arguments to derivatives in `x`."""
        total = np.concatenate([self.by_intercept(upper, lower), self._against(upper + lower)])
        if len(self.gap_columns):
            total[-len(self.gap_columns) :] += self.gap_columns @ upper
        return total

    def spread(self, upper: Array, lower: Array) -> Array:
        """Each row's share of `gradient`, one parameter to a line; only the coefficients if the intercepts are many."""
        k, count = self.intercepts if self.few else 0, len(self)
        shares = np.empty((k + len(self.columns) + 2, count))
        if self.few:
            # Line 0 and the two after the intercepts take what belongs to no intercept.
            shares[: k + 1] = 0
            flat, at = shares.reshape(-1), self._positions
            flat[at[0]], flat[at[1]] = upper, lower
        np.multiply(self.columns, upper + lower, out=shares[k + 1 : -1])
        if len(self.gap_columns):
            shares[-1 - len(self.gap_columns) : -1] += self.gap_columns * upper
        return shares[1:-1]

    @cached_property
    def _positions(self) -> Indices:
        lines = np.minimum(self.level + np.array([[0], [1]]), self.intercepts + 1)
        return lines * len(self) + np.arange(len(self))

    def project(self, upper: Array, lower: Array, columns: Array) -> Array:
        """`gradient(upper * column, lower * column)` for each of `columns`, side by side."""
        if len(columns) <= 3 or not self.few or self.sparse:
            total = np.empty((self.size, len(columns)), order="F")
            k = self.intercepts
            for index, column in enumerate(columns):
                total[:k, index] = self.by_intercept(upper * column, lower * column)
            both, pieces = upper + lower, (slice(at, at + PART) for at in range(0, len(self), PART))
            total[k + self.sparse :] = sum(
                self.columns[self.sparse :, at] @ (columns[:, at] * both[at]).T for at in pieces
            )
            if self.sparse:
                total[k : k + self.sparse] = self.compressed @ (columns * both).T
            if len(self.gap_columns):
                total[-len(self.gap_columns) :] += self.gap_columns @ (columns * upper).T
            return total
        if len(self.parts) == 1:
            return self.spread(upper, lower) @ columns.T
        return np.sum([part.spread(upper[at], lower[at]) @ columns[:, at].T for at, part in self.parts], axis=0)

    def curvature(self, upper: Array, lower: Array, coupling: Array) -> tuple[Array, Array, Array]:
        """The information in three pieces, from each row's curvatures.

        The intercepts' block is `diag(mass)` plus a spring between each pair of neighbours; the third piece is the
        coefficients' columns of the whole matrix.
        """
        if self.sparse:
            columns = self._sparse_curvature(upper, lower)
        elif self.few and len(self.columns) >= MANY_COLUMNS and not len(self.gap_columns):
            columns = np.zeros((self.size, len(self.columns)))
            for at, part in self.parts:
                sides = part._indicators[1:-1] * upper[at] + part._indicators[:-2] * lower[at]
                columns[: self.intercepts] += sides @ part.columns.T
                columns[self.intercepts :] += weighted_gram(part.columns, upper[at] + lower[at])
        else:
            columns = self.project(upper, lower, self.columns)
        if len(self.gap_columns):
            columns[:, -len(self.gap_columns) :] += self.project(upper + coupling, -coupling, self.gap_columns)
        return self.by_intercept(upper, lower), self.by_level(coupling)[1:-2], columns

    def _sparse_curvature(self, upper: Array, lower: Array) -> Array:
        k, count, matrix = self.intercepts, self.sparse, self.compressed
        columns, rows = np.empty((self.size, len(self.columns))), matrix.indices
        columns[:, count:] = self.project(upper, lower, self.columns[count:])
        cells = self.level[rows] * count + np.arange(count).repeat(np.diff(matrix.indptr))
        above, below = (np.bincount(cells, matrix.data * side[rows], (k + 2) * count) for side in (upper, lower))
        columns[:k, :count] = (above[count:-count] + below[: -2 * count]).reshape(k, count)
        weighted = matrix.copy()
        weighted.data *= (upper + lower)[rows]
        columns[k : k + count, :count] = (weighted @ matrix.T).toarray()
        columns[k + count :, :count] = columns[k : k + count, count:].T
        if len(self.gap_columns):
            columns[-len(self.gap_columns) :, :count] += (matrix @ (self.gap_columns * upper).T).T
        return columns

    def marginal_shares(self) -> Array:
        """The share of the rows at or above each level but the first."""
        totals = np.bincount(self.level, self.weights, self.intercepts + 2)[:-1]
        above = totals[::-1].cumsum()[::-1]
        return above[1:] / above[0]
