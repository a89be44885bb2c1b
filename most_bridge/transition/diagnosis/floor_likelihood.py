"""corFloorExp's restricted likelihood, about a constant mean, for many studies with one plan of visits.

A study may cut any series short. The inverse Cholesky factor `L` of a leading block of a matrix `R` is the leading
block of the whole one's, so the subjects who follow one schedule, for however long, share a factorisation.

Points are gls's working parameters: -log(1 - k), and a and b on standard time. With `A_j = L R_j L'` for a slope `R_j`,
whitened residuals `r` scaled to `r'r = N - 1`, and whitened ones `u` scaled to `u'u = 1`, twice the gradient is
`tr A_j - r'A_j r - u'A_j u`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.batched import inverse_by_bordering, inverse_root
from most_bridge.likelihood.gaussian.layout import Layout
from most_bridge.likelihood.gaussian.solvers.guard import SMALLEST_EIGENVALUE
from most_bridge.structures.floor import corFloorExp
from most_bridge.structures.schedule import Axis, Schedule

STRUCTURE = corFloorExp()
# Points are evaluated together while their matrices have about this many cells, which fit the processor's cache.
CELLS = 200_000
# Matrices up to this size are multiplied cell by cell, with the batch innermost in memory, and larger ones by BLAS.
SHORT = 15
# A schedule is worth a group of its own if sharing it spares this many cells.
SHARED = 600
# Each group's overhead is spread over several studies, so it is worth less padding than in a single fit.
STUDIES_AT_ONCE = 60
PAIRS = list(combinations_with_replacement(range(3), 2))


@dataclass(frozen=True)
class Group:
    """`rows` is (schedules, length, subjects of each), with -1 in the padding. `lag` and `midpoint` are by pair."""

    rows: Indices
    lag: Array
    midpoint: Array

    @classmethod
    def of(cls, rows: Indices, times: Array, axis: Axis) -> "Group":
        lead = rows[:, :, :1]
        at = times[np.where(lead < 0, lead[:, :1], lead)] - axis.origin
        return cls(rows, np.abs(at - at.mT) / axis.gap, (at + at.mT) / (2 * axis.spread))

    def laid_out(self, values: Array) -> Array:
        """(points, schedules, i, j) as one batch of matrices."""
        if self.rows.shape[1] > SHORT or self.rows.shape[2] > 1:
            return values.reshape(-1, *values.shape[2:])
        return np.ascontiguousarray(values.transpose(2, 3, 0, 1)).reshape(*values.shape[2:], -1).transpose(2, 0, 1)

    def repeated(self, values: Array, points: int) -> Array:
        return self.laid_out(np.broadcast_to(values, (points, *values.shape)))

    def pairs(self, x: Array) -> tuple[Array, ...]:
        """The arguments of the structure's formula at each point."""
        first, a, b = x.T.repeat(len(self.rows), axis=1)[:, :, None, None]
        return self.repeated(self.lag, len(x)), self.repeated(self.midpoint, len(x)), -np.expm1(-first), a, b


class Plan:
    """Every row that a study could have, sorted by subject and time. A study is a line of values, with NaN after the
    end of a series."""

    def __init__(self, schedule: Schedule, axis: Axis) -> None:
        self.axis, sizes, places = axis, schedule.sizes, np.arange(schedule.sizes.max())
        rows = np.where(places < sizes[:, None], schedule.starts[:, None] + places, -1)
        times = np.append(schedule.times, np.inf)[rows]
        # In this order, a schedule comes just before those that are its beginnings.
        order = np.lexsort(times.T[::-1])
        rows, times, sizes = rows[order], times[order], sizes[order]
        leads = np.flatnonzero(np.append(True, ((times[1:] != times[:-1]) & (rows[1:] >= 0)).any(axis=1)))
        counts = np.diff(leads, append=len(rows))
        shared = ((counts - 1) * sizes[leads] ** 2 >= SHARED) | (len(leads) == 1)
        tables = [rows[at : at + count, : sizes[at]].T[None] for at, count in zip(leads[shared], counts[shared])]
        alone = np.repeat(~shared, counts)
        # A large study is evaluated alone, so its groups must be long enough to be worth their calls.
        at_once = STUDIES_AT_ONCE if sizes[alone] @ sizes[alone] < CELLS / 2 else 1
        for batch in Layout(rows[alone, 0], sizes[alone], np.ones(len(rows)), True, at_once).batches:
            tables.append((batch.rows if batch.live is None else np.where(batch.live, batch.rows, -1)).T[:, :, None])
        self.groups = [Group.of(np.ascontiguousarray(table), schedule.times, axis) for table in tables]
        # The length of a typical row's series, and about the variance of its mean where there is no floor.
        self.length = float(sizes @ sizes / sizes.sum())
        self.noise = min(3 / self.length, 1.0)
        self.cells = sum(group.lag.size + group.rows.size for group in self.groups)

    def natural(self, x: Array) -> Array:
        """The k, a and b of each point."""
        return np.column_stack(STRUCTURE.to_natural([-np.expm1(-x[:, 0]), x[:, 1], x[:, 2]], self.axis))

    def evaluate(self, x: Array, studies: Array, exact: bool) -> tuple[Array, Array, Array]:
        """At one point for each study: minus the log-likelihood, up to a constant, with its gradient and its Hessian.

        Unless `exact`, the average information stands in for the Hessian. An infeasible point has the value inf.
        """
        size = max(CELLS // self.cells, 1)
        with np.errstate(all="ignore"):
            parts = [self._evaluate(x[at : at + size], studies[at : at + size], exact) for at in range(0, len(x), size)]
        value, gradient, hessian = map(np.concatenate, zip(*parts))
        return np.where(np.isfinite(value + hessian.sum(axis=(1, 2))), value, np.inf), gradient, hessian

    def _evaluate(self, x: Array, studies: Array, exact: bool) -> tuple[Array, Array, Array]:
        studies = _padded(studies)
        parts = [_Whitened(group, x, studies) for group in self.groups]
        rows, log_determinant, ones, mixed, squares = np.sum([part.sums() for part in parts], axis=0)
        value, mean, variance = _profiled(rows, log_determinant, ones, mixed, squares)
        shares = (part.derivatives(mean, variance**-0.5, ones**-0.5, exact) for part in parts)
        trace, by_r, across, products, *rest = (np.sum(each, axis=0) for each in zip(*shares))
        gradient, outer = (trace - by_r) / 2, by_r[:, None] * by_r / (rows - 1)
        hessian = (products - across[:, None] * across - outer) / 2
        if exact:
            by_u, others = rest
            hessian = 2 * hessian + (outer - by_u[:, None] * by_u) / 2 + others
            # The slope in the first parameter of any slope of R is minus that slope.
            hessian[0] -= gradient
            hessian[1:, 0] -= gradient[1:]
        return value, gradient.T, hessian.transpose(2, 0, 1)

    def scan(self, floors: Array, rates: Array, studies: Array) -> Array:
        """The values (studies, floors, rates) on a grid of first parameters and of pairs of a and b.

        All studies share each factorisation, and so do all floors, which only add a matrix of rank one.
        """
        with np.errstate(all="ignore"):
            sums: Any = sum(_scanned(group, np.expm1(floors), rates, _padded(studies)) for group in self.groups)
            values = _profiled((~np.isnan(studies)).sum(axis=1), *sums)[0]
        return np.where(np.isfinite(values), values, np.inf).transpose(2, 1, 0)


def _profiled(rows: Array, log_determinant: Array, ones: Array, mixed: Array, squares: Array) -> tuple[Array, ...]:
    """The value, the mean and the residual variance, from the products of the whitened ones and data."""
    mean = mixed / ones
    variance = (squares - mixed * mean) / (rows - 1)
    return (log_determinant + (rows - 1) * np.log(variance) + np.log(ones)) / 2, mean, variance


def _scanned(group: Group, odds: Array, rates: Array, studies: Array) -> Array:
    """A group's share of the sums that `_profiled` takes, as (4, rates, floors, studies).

    Apart from a scale, which does not matter, each matrix is the one without a floor plus `odds = k / (1 - k)`.
    """
    (schedules, length, _), count, data = group.rows.shape, len(studies), studies.T[group.rows]
    live = 1.0 - np.isnan(data)
    # Without deaths, what does not depend on the outcome is the same in every study.
    kinds = 1 if (live == live[..., :1]).all() else count
    data, live, own = (each.reshape(schedules, length, -1) for each in (np.nan_to_num(data), live, live[..., :kinds]))
    sums = []
    for root in _floorless_roots(group, rates):
        white, unit = (root @ data) * live, root.sum(axis=2)[:, None]
        logs = (-2 * np.log(root.diagonal(axis1=1, axis2=2))[:, None] @ own).reshape(-1, kinds)
        ones, mixed = (unit**2 @ own).reshape(-1, kinds), (unit @ white).reshape(-1, count)
        shares = 1 / (1 + odds[:, None, None] * ones)  # (floors, subjects, kinds)
        found = np.empty((4, len(odds), count))
        found[0], found[1] = (logs - np.log(shares)).sum(axis=1), (shares * ones).sum(axis=1)
        found[2:] = (
            shares[..., 0] @ [mixed, mixed**2] if kinds == 1 else np.einsum("kis,nis->nks", shares, [mixed, mixed**2])
        )
        found[3] = np.einsum("ts,ts->s", *[white.reshape(-1, count)] * 2) - odds[:, None] * found[3]
        sums.append(found)
    return np.stack(sums, axis=1)


def _floorless_roots(group: Group, rates: Array) -> Iterator[Array]:
    """The inverse factors of a group's schedules at each a and b, with k at 0."""
    size = max(CELLS // group.lag.size, 1)
    for first in range(0, len(rates), size):
        x = np.insert(rates[first : first + size], 0, 0.0, axis=1)
        roots = _inverse_roots(STRUCTURE.correlation(*group.pairs(x)), group.repeated(group.rows[..., :1] >= 0, len(x)))
        yield from np.ascontiguousarray(roots).reshape(len(x), *group.lag.shape)


class _Whitened:
    """One group's share of some studies, each at its own point. Arrays are (studies x schedules, ., .)."""

    def __init__(self, group: Group, x: Array, studies: Array) -> None:
        self.count, self.pairs = len(x), group.pairs(x)
        data = group.laid_out(studies[:, group.rows])
        absent = np.isnan(data)
        self.live = 1.0 - absent if absent.any() else None
        np.copyto(data, 0.0, where=absent)
        self.reach = data.shape[2] - absent.sum(axis=2, keepdims=True, dtype=float)
        by_k, *self.slopes = STRUCTURE.slopes(*self.pairs)
        self.root = _inverse_roots(1 - (1 - self.pairs[2]) * by_k, self.reach > 0)
        self.unit = self.root.sum(axis=2, keepdims=True)
        self.data = self.masked(_times(self.root, data))
        self.ones = self.unit * (np.ones_like(data) if self.live is None else self.live)

    def masked(self, values: Array) -> Array:
        return values if self.live is None else np.multiply(values, self.live, out=values)

    def dot(self, left: Array, right: Array) -> Array:
        """For each study."""
        if left.strides[0] == left.itemsize:
            return np.einsum("bij,bij->b", left, right).reshape(self.count, -1).sum(axis=1)
        return np.vecdot(left.reshape(self.count, -1), right.reshape(self.count, -1))

    def sums(self) -> Array:
        logs = -2 * np.log(self.root.diagonal(axis1=1, axis2=2))[:, :, None]
        rows = self.reach.reshape(self.count, -1).sum(axis=1)
        factors = (logs, self.reach), (self.ones, self.ones), (self.ones, self.data), (self.data, self.data)
        return np.array([rows, *(self.dot(*each) for each in factors)])

    def derivatives(self, mean: Array, r_scale: Array, u_scale: Array, exact: bool) -> list[Array]:
        """`tr A_j - u'A_j u`, `r'A_j r`, `u'A_j r` and `r'A_j A_l r`; if `exact`, `u'A_j u` and the Hessian's rest."""
        root, dot = self.root, self.dot
        mean, r_scale, u_scale = np.repeat([mean, r_scale, u_scale], len(root) // self.count, axis=1)[:, :, None, None]
        r, u = (self.data - mean * self.ones) * r_scale, self.ones * u_scale
        back_r, back_u = _times(root.mT, r), _times(root.mT, u)
        precision, totals = _times(root.mT, root * self.reach), _times(self.unit.mT, u)
        precision -= _times(back_u, back_u.mT)
        by_floor = dot(self.unit**2 - 1, self.reach) - dot(totals, totals) + dot(u, u)
        traces, moved_r = [by_floor, *(dot(precision, slope) for slope in self.slopes)], self._moved(r, back_r)
        forms = np.array([[dot(left, each) for each in moved_r] for left in (r, u)])
        found = [np.array(traces), *forms, self._products(moved_r, moved_r)]
        if not exact:
            return found
        moved_u = self._moved(u, back_u)
        lag, midpoint, _, a, b = self.pairs
        changes = [self.unit * self.unit.mT, *(_times(_times(root, slope), root.mT) for slope in self.slopes)]
        np.einsum("bii->bi", changes[0])[:] -= 1
        both = np.minimum(self.reach, self.reach.mT)
        rest = self._products(moved_u, moved_u) - self._products([each * both for each in changes], changes) / 2
        adjoint = precision - _times(back_r, back_r.mT)
        adjoint *= 1 - np.exp(a + b * midpoint) * lag
        by_a, by_b = self.slopes
        across = dot(adjoint, by_b)
        rest[1:, 1:] += np.array([[dot(adjoint, by_a), across], [across, dot(adjoint * midpoint, by_b)]]) / 2
        return [*found, np.array([dot(u, each) for each in moved_u]), rest]

    def _moved(self, white: Array, back: Array) -> list[Array]:
        """`A_j white` for each parameter, given `L' white`."""
        by_floor = self.ones * _times(self.unit.mT, white) - white
        return [by_floor, *(self.masked(_times(self.root, _times(slope, back))) for slope in self.slopes)]

    def _products(self, left: list[Array], right: list[Array]) -> Array:
        products = np.empty((3, 3, self.count))
        for one, other in PAIRS:
            products[one, other] = products[other, one] = self.dot(left[one], right[other])
        return products


def _padded(studies: Array) -> Array:
    """With a last row, which no study has."""
    return np.column_stack([studies, np.full(len(studies), np.nan)])


def _times(left: Array, right: Array) -> Array:
    if left.shape[2] == 1:
        return left * right
    return np.einsum("bij,bjk->bik", left, right) if left.strides[0] == left.itemsize else left @ right


def _inverse_roots(matrices: Array, reached: Array) -> Array:
    """Those of the leading blocks that are `reached`, with NaN for a matrix that is not safely positive definite."""
    count, length, _ = matrices.shape
    if not reached.all():
        matrices *= reached & reached.mT
        np.einsum("bii->bi", matrices)[:] = 1.0
    if matrices.strides[0] == matrices.itemsize:
        roots = inverse_by_bordering(matrices.transpose(1, 2, 0)).transpose(2, 0, 1)
    elif length <= 20 and count > 3 * length:
        roots = inverse_by_bordering(np.ascontiguousarray(matrices.transpose(1, 2, 0))).transpose(2, 0, 1).copy()
    else:
        roots = np.empty(matrices.shape)
        for root, matrix in zip(roots, matrices):
            try:
                root[:] = inverse_root(matrix)
            except np.linalg.LinAlgError:
                root[:] = np.nan
    roots[roots.diagonal(axis1=1, axis2=2).max(axis=1) > SMALLEST_EIGENVALUE**-0.5] = np.nan
    return roots
