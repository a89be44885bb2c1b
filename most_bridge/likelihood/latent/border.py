"""Nested random effects as a low-rank border on `K`: solving with `K + A A'`, for spherical effects' columns `A`.

A block is a run of rows that `K` keeps apart from all others. Effects are ordered innermost level first, and each
block carries those of its own groups, so no matrix is larger than the effects of one group and its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, log_determinants, product, transposed
from most_bridge.likelihood.latent.process import Factorisation

# Past this the data determine an effect so much better than its distribution does that a solve needs refining.
STIFF = 1e4


class Runs:
    """Consecutive units, such as rows, that make up each group. Units lie along the last axis."""

    def __init__(self, starts: Indices, units: int) -> None:
        self.starts, self.sizes, self.single = starts, np.diff(starts, append=units), len(starts) == units

    def total(self, values: Array) -> Array:
        return values if self.single else np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        return values if self.single else values.repeat(self.sizes, axis=-1)


@dataclass(frozen=True)
class Level:
    size: int  # effects for each group
    runs: Runs  # of the groups one level in, or of the blocks


class _Precision:
    """`I + A' K^-1 A`, with the innermost level eliminated and the rest left to `outer`."""

    def __init__(self, cross: Array, levels: Sequence[Level]) -> None:
        self.size, self.runs = size, runs = levels[0].size, levels[0].runs
        cross = runs.total(cross)
        if size == 1:
            self.root, self.inverse = None, 1 / (1 + cross[:1, :1])
        else:
            self.root = inverse_cholesky(cross[:size, :size] + np.eye(size)[:, :, None])
            self.inverse = product(transposed(self.root), self.root)
        self.outer = None
        if len(levels) > 1:
            self.link = product(self.inverse, cross[:size, size:])
            self.outer = _Precision(cross[size:, size:] - product(cross[size:, :size], self.link), levels[1:])

    def solve(self, right: Array) -> Array:
        """For (effects, 1, units)."""
        right = self.runs.total(right)
        own = product(self.inverse, right[: self.size])
        if self.outer is not None:
            outer = self.outer.solve(right[self.size :] - product(transposed(self.link), right[: self.size]))
            own = np.concatenate([own - product(self.link, outer), outer])
        return self.runs.spread(own)

    def log_determinant(self) -> float:
        own = -np.log(self.inverse).sum() if self.root is None else log_determinants(self.root).sum()
        return float(own) + (0.0 if self.outer is None else self.outer.log_determinant())

    def covariance(self) -> Array:
        """The part of the inverse that concerns each unit's own groups."""
        if self.outer is None:
            return self.runs.spread(self.inverse)
        outer = self.outer.covariance()
        between = -product(self.link, outer)
        top = np.concatenate([self.inverse - product(between, transposed(self.link)), between], axis=1)
        return self.runs.spread(np.concatenate([top, np.concatenate([transposed(between), outer], axis=1)]))


class Bordered:
    """`M = (K + A A')^-1`. `data` holds `A'` and last a response `z`; `solution` is `M z` with its effects `A' M z`."""

    def __init__(self, inner: Factorisation, data: Array, blocks: Runs, levels: Sequence[Level]) -> None:
        self.inner, self.blocks, self.levels, self.spherical = inner, blocks, levels, data[:-1]
        solved = inner.solve(data)
        self.columns, self.precision = solved[:-1], None
        if not levels:
            self.solution = solved[-1], self.columns
            return
        cross = np.array([blocks.total(column * solved) for column in data[:-1]])
        self.precision = _Precision(cross[:, :-1], levels)
        self.stiff = cross[:, :-1].max() > STIFF
        self.solution = self._finish(solved[-1], cross[:, -1:])

    def _finish(self, solved: Array, cross: Array) -> tuple[Array, Array]:
        assert self.precision is not None
        own = self.precision.solve(cross)[:, 0]
        effects = self.blocks.spread(own)
        solved = solved - np.einsum("kn,kn->n", self.columns, effects)
        if self.stiff:
            # That difference lost digits, so restore the identity `A' solved = effects`.
            residual = self.blocks.total(self.spherical * solved) - own / self._blocks_in_group()
            change = self.blocks.spread(self.precision.solve(residual[:, None])[:, 0])
            solved, effects = solved - np.einsum("kn,kn->n", self.columns, change), effects + change
        return solved, effects

    def _blocks_in_group(self) -> Array:
        """For each effect and block, how many blocks share that effect."""
        counts, group, rows = np.ones(len(self.blocks.starts)), np.arange(len(self.blocks.starts)), []
        for level in self.levels:
            counts = level.runs.total(counts)
            group = level.runs.spread(np.arange(len(counts)))[group]
            rows += [counts[group]] * level.size
        return np.array(rows)

    def solve(self, response: Array) -> tuple[Array, Array]:
        """`M response`, and on each row the effects of its groups."""
        solved = self.inner.solve(response[None])[0]
        if self.precision is None:
            return solved, self.columns
        return self._finish(solved, self.blocks.total(self.columns * response)[:, None])

    def quadratic_form(self, lines: Array) -> Array:
        """`lines M lines'`."""
        form = self.inner.solve(lines) @ lines.T
        if self.precision is not None:
            cross = np.array([self.blocks.total(column * lines) for column in self.columns])
            form -= np.tensordot(cross, self.precision.solve(cross), ((0, 2), (0, 2)))
        return form

    def log_determinant(self) -> float:
        return self.inner.log_determinant() + (0.0 if self.precision is None else self.precision.log_determinant())

    def through_effects(self) -> Array:
        """`M A`, on each row for its own groups. Within a block, `M = K^-1 - columns' through_effects`."""
        if self.precision is None:
            return self.columns
        rows = self.precision.covariance()
        return np.array([np.einsum("kn,kn->n", self.blocks.spread(row), self.columns) for row in rows])
