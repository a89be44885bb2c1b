"""A Kalman filter for structures with a `state_space`, in time and memory linear in a series' length.

With `R_ij = u_i' M_(i-1) ... M_(j+1) g`, a state `s` of covariance `P` holds what the rows so far say of the rest:

    e_i = y_i - u_i' s_(i-1)                 d_i = Var(e_i) = 1 - u_i' P_(i-1) u_i
    s_i = M_i s_(i-1) + k_i e_i              k_i = (g - M_i P_(i-1) u_i) / d_i
    P_i = M_i P_(i-1) M_i' + d_i k_i k_i'

The gradient comes from running both recurrences backwards.
"""

from typing import Any, ClassVar

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.gaussian.layout import Batch
from most_bridge.likelihood.gaussian.solvers import scan
from most_bridge.likelihood.gaussian.solvers.basic import Factorisation
from most_bridge.likelihood.gaussian.solvers.scan import times, turned
from most_bridge.structures.base import STEP
from most_bridge.structures.correlation import BoundCorrelation


class StateSpaceSolver:
    dense: ClassVar[bool] = False

    def __init__(self, correlation: BoundCorrelation, batch: Batch, coordinates: Array) -> None:
        self.correlation, self.weights = correlation, batch.weights
        # A series' first row and the padding are cut off from the row before.
        linked = np.ones(batch.rows.shape) if batch.live is None else batch.live.copy()
        linked[0] = 0
        gaps = np.diff(coordinates[:, :, 0], axis=0, prepend=0.0) * linked
        if batch.live is None and (gaps == gaps[:, :1]).all():
            gaps, linked, self.weights = gaps[:, :1], linked[:, :1], batch.weights.sum(keepdims=True)
        self.gaps, codes = np.unique(gaps, return_inverse=True)
        self.codes, self.linked = codes.reshape(gaps.shape), linked

    def factor(self, values: Any, repair: bool) -> Factorisation:
        return _Filter(self, np.asarray(values))

    def by_gap(self, adjoint: Array) -> Array:
        cells = (adjoint * self.linked).reshape(-1, self.codes.size)
        return np.array([np.bincount(self.codes.ravel(), each, len(self.gaps)) for each in cells])


class _Filter:
    repaired = False

    def __init__(self, solver: StateSpaceSolver, values: Array) -> None:
        self.solver, self.values = solver, values
        moves, views, source = solver.correlation.state_space(values, solver.gaps)
        self.moves, self.views = (each.take(solver.codes, axis=-1) * solver.linked for each in (moves, views[:, None]))
        g, u = source[:, None, None, None], self.views
        inputs = np.broadcast_to(g * turned(g), self.moves.shape)
        self.known = _delayed(scan.riccati(self.moves - g * turned(u), inputs, u * turned(u)))
        self.explained = times(self.known, u)
        self.variance = 1 - (u * self.explained).sum(axis=(0, 1))
        self.log_determinant = float(np.log(self.variance).sum(axis=0) @ solver.weights)
        if not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError("A matrix is not positive definite.")
        self.gains = (g - times(self.moves, self.explained)) / self.variance
        self.closed_loop = self.moves - self.gains * turned(u)

    def _innovations(self, data: Array) -> tuple[Array, Array]:
        """The errors of prediction, and the states that the predictions were made from."""
        states = _delayed(scan.linear(self.closed_loop, self.gains * data))
        return data - times(turned(self.views), states)[0], states

    def whiten(self, data: Array) -> Array:
        return self._innovations(data)[0] / np.sqrt(self.variance)

    def colour(self, noise: Array) -> Array:
        errors = noise * np.sqrt(self.variance)
        return errors + times(turned(self.views), _delayed(scan.linear(self.moves, self.gains * errors)))[0]

    def _smoothed(self, scaled: Array) -> tuple[Array, Array]:
        """From the errors over their variances: `R^-1 data`, and half the derivative in each state."""
        by_state = _backwards(scan.linear, self.closed_loop, -self.views * scaled)
        return scaled + times(turned(self.gains), by_state)[0], by_state

    def solve(self, data: Array) -> Array:
        return self._smoothed(self._innovations(data)[0] / self.variance)[0]

    def pullback(self, data: Array) -> Array:
        solver, moves, u, gains, variance = self.solver, self.moves, self.views, self.gains, self.variance
        errors, states = self._innovations(data)
        scaled = errors / variance
        solved, by_state = self._smoothed(scaled)

        def summed(left: Array, right: Array) -> Array:
            """`left right'`, over the blocks too if they share one filter."""
            return np.einsum("iknb,jknb->ijn", left, right)[..., None] if shared else times(left, turned(right))

        shared = len(solver.weights) < data.shape[2]
        by_lead = 2 * summed(by_state, scaled[None])  # in d k
        by_variance = solver.weights / variance - summed(scaled[None], scaled[None])[0, 0]
        by_variance -= (by_lead * gains).sum(axis=(0, 1))
        half = (times(turned(moves), by_lead) + by_variance * u) * turned(u) / -2
        by_known = _backwards(scan.congruent, self.closed_loop, half + turned(half))
        pulled = times(by_known, gains)
        by_lead += 2 * pulled
        by_variance -= (gains * pulled).sum(axis=(0, 1))

        by_moves = 2 * (summed(by_state, states) + times(by_known, times(moves, self.known)))
        by_moves -= by_lead * turned(self.explained)
        by_views = -2 * (summed(states, solved[None]) + by_variance * self.explained)
        by_views -= times(self.known, times(turned(moves), by_lead))
        adjoints = solver.by_gap(by_moves), solver.by_gap(by_views), by_lead.sum(axis=(1, 2, 3))
        gradient = np.empty(len(self.values))
        for index, point in enumerate(self.values + STEP * 1j * np.eye(len(self.values))):
            slopes = solver.correlation.state_space(point, solver.gaps)
            gradient[index] = sum(np.vdot(adjoint, slope.imag) for adjoint, slope in zip(adjoints, slopes)) / STEP
        return gradient


def _delayed(states: Array) -> Array:
    """The state before each row."""
    delayed = np.empty(states.shape)
    delayed[:, :, 0], delayed[:, :, 1:] = 0.0, states[:, :, :-1]
    return delayed


def _backwards(recurrence: Any, multipliers: Array, inputs: Array) -> Array:
    """For each row, the derivative in its state: the transposed recurrence, over the rows after it."""
    return _delayed(recurrence(turned(multipliers)[:, :, ::-1], inputs[:, :, ::-1]))[:, :, ::-1]
