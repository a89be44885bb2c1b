"""Autoregressive moving-average correlation on whole-number times."""

from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past
from most_bridge.inference.optimise import Box
from most_bridge.structures.base import STEP, numbers, with_jacobian
from most_bridge.structures.correlation import BoundCorrelation, Correlation, Hint, Pairs
from most_bridge.structures.parameters import CORRELATION, FAR, IDENTITY, Real
from most_bridge.structures.schedule import Schedule, refuse_ties
from most_bridge.structures.serial import corAR1, on_whole_times

HIGHEST_ORDER = 30


class corARMA(Correlation):
    """e_t = Phi1 e_(t-1) + ... + Phip e_(t-p) + a_t + Theta1 a_(t-1) + ... + Thetaq a_(t-q), for white noise a.

    `value` lists the Phis, then the Thetas. Estimates are stationary and invertible.
    """

    p: int
    q: int

    def __init__(
        self, value: Any = None, form: str = "~ 1", p: int = 0, q: int = 0, fixed: bool | dict[str, float] = False
    ) -> None:
        orders = [*numbers(p, "p"), *numbers(q, "q")]
        if len(orders) != 2 or min(orders) < 0 or max(orders) == 0 or any(order % 1 for order in orders):
            raise SpecError(f"corARMA needs whole-number orders p and q, one of them above 0, not p={p!r}, q={q!r}.")
        refuse_past(HIGHEST_ORDER, max(orders), "The order of corARMA", "Model seasons in the formula instead.")
        super().__init__(value, form, fixed, p=int(orders[0]), q=int(orders[1]))

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        schedule = on_whole_times(schedule, "corARMA")
        refuse_ties(schedule, "corARMA")
        if (self.p, self.q) != (1, 0):
            return BoundARMA(self, schedule)
        given, held = self.given_and_held([Real("Phi1")])
        bound = corAR1(given, self.form, False if np.isnan(held[0]) else {"Phi": held[0]}).bind(schedule)
        bound.names = ["Phi1"]
        return bound


def _from_partials(partials: Any, sign: int) -> list[Any]:
    """Levinson's recursion, for an autoregression with `sign` -1 and a moving average with 1."""
    coefficients: list[Any] = []
    for partial in partials:
        coefficients = [own + sign * partial * other for own, other in zip(coefficients, coefficients[::-1])]
        coefficients.append(partial)
    return coefficients


def _to_partials(coefficients: Array, sign: int) -> Array:
    """The inverse of `_from_partials`. All lie within (-1, 1) exactly if the roots are outside the unit circle."""
    partials = np.array(coefficients, dtype=float)
    for last in range(len(partials) - 1, 0, -1):
        head, partial = partials[:last], partials[last]
        if abs(abs(partial) - 1) < 1e-12:
            partials[:last] = head / 2  # On the circle, the head is its own mirror image.
        else:
            partials[:last] = (head - sign * partial * head[::-1]) / (1 - partial**2)
    return partials


class BoundARMA(BoundCorrelation):
    """The values are the coefficients.

    The working parameters are partial autocorrelations, which keep the process stationary and invertible: on Fisher's
    scale for the autoregression, and plain for the moving average, which may end on a unit root. When some
    coefficients are held, they are the other coefficients.
    """

    def __init__(self, structure: corARMA, schedule: Schedule) -> None:
        self.schedule, self.p, self.q = schedule, structure.p, structure.q
        p, q = self.p, self.q
        self.names = [f"Phi{lag + 1}" for lag in range(p)] + [f"Theta{lag + 1}" for lag in range(q)]
        # Only the last coefficient of each polynomial is confined to (-1, 1).
        self.links = [CORRELATION if index in (p - 1, p + q - 1) else IDENTITY for index in range(p + q)]
        self.given, self.held_values = structure.given_and_held([Real(name) for name in self.names])
        self.held, self.has_start = ~np.isnan(self.held_values), self.given is not None
        for values in [self.given] * self.has_start + [self.held_values] * bool(self.held[:p].all()):
            if values is not None and not (np.abs(_to_partials(values[:p], -1)) < 1).all():
                raise SpecError(f"The autoregression {values[:p].tolist()} of corARMA is not stationary.")
        self.direct = bool(self.held.any())
        limits = np.repeat([np.inf, np.inf] if self.direct else [FAR / 2, 1.0], [p, q])[~self.held]
        self.box, self.states = Box(-limits, limits), max(p, q)
        # With gaps, or both polynomials, whose roots may cancel, there are often several peaks.
        self.multimodal = bool(p and q) or bool(np.mean(schedule.gaps == 1) < 0.5 if len(schedule.gaps) else False)

        # The autocovariances at lags 0 to `states` solve: gamma(k) - sum of phi_j gamma(|k - j|) = cov(MA part, e).
        lags = np.arange(self.states + 1)
        self._folds = (np.abs(lags[:, None] - np.arange(1, p + 1)[:, None, None]) == lags).reshape(p, len(lags) ** 2)
        self._folds = self._folds.astype(float)

    def _values(self, x: Array) -> Any:
        if not self.direct:
            return _from_partials(np.tanh(x[: self.p]), -1) + _from_partials(x[self.p :], 1)
        values = self.held_values.astype(x.dtype)
        values[~self.held] = x
        return values if (np.abs(_to_partials(values.real[: self.p], -1)) < 1).all() else values * np.nan

    def natural(self, x: Array) -> Array:
        return np.array(self._values(x))

    def working(self, natural: Array) -> Array:
        if self.direct:
            return natural[~self.held]
        with np.errstate(divide="ignore"):
            autoregression = np.arctanh(np.clip(_to_partials(natural[: self.p], -1), -1, 1))
        return self.box.clip(np.concatenate([autoregression, _to_partials(natural[self.p :], 1)]))

    def expand(self, x: Array) -> tuple[Any, Array]:
        return with_jacobian(self._values, x)

    def starts(self, hint: Hint) -> list[Array]:
        p, q, near = self.p, self.q, min(max(hint.near, -0.9), 0.99)
        if p and q:
            firsts = [(near, 0.05), (0.9, -0.6), (-0.8, 0.7), (0.0, 0.5 * np.sign(near)), (-0.9, 0.98), (0.7, -0.95)]
        else:
            first = near if p else np.clip(near, -0.6, 0.6)
            firsts = [(value, value) for value in (first + 0.01, 0.8, -0.6, 0.05)]
        partials = np.zeros((len(firsts), p + q))
        partials[:, p % (p + q)], partials[:, 0] = np.array(firsts)[:, 1], np.array(firsts)[:, 0]
        for last, order in ((p - 1, p), (p + q - 1, q)):
            if order > 1:
                more = partials[:2].repeat(2, axis=0)
                more[:, last] = 0.6, -0.6, 0.6, -0.6
                partials = np.vstack([partials, more])
        coefficients = [np.array(_from_partials(row[:p], -1) + _from_partials(row[p:], 1)) for row in partials]
        coefficients += [np.zeros(p + q)] * self.direct
        return [self.working(each) for each in ([] if self.given is None else [self.given]) + coefficients]

    def has_run_away(self, x: Array) -> bool:
        if self.direct or not self.p:
            return False
        span = np.bincount(np.cumsum(~self.schedule.follows)[self.schedule.follows], self.schedule.gaps, 1).max()
        cancels = np.abs(x[self.p :]).max(initial=0) > 0.98 or self.schedule.level_free
        return bool(cancels and (1 - np.tanh(np.abs(x[: self.p]).max())) * span < 1e-4)

    def notes(self, x: Array) -> list[str]:
        if self.has_run_away(x):
            return ["The autoregression has reached a unit root: part of the correlation does not fade with lag."]
        if self.direct or not self.box.touches(x)[self.p :].any():
            return []
        return ["The moving average has a root on the unit circle. Any intervals are conditional on that."]

    def _recursion(self, values: Array) -> tuple[Array, Array]:
        """The autocorrelations at lags 1 to `states`, and the matrix that moves them on by one lag.

        `values` are (points, coefficients), and so the results have a first axis of points.
        """
        p, q, size, count = self.p, self.q, self.states, len(values)
        phi, theta = values[:, :p], np.concatenate([np.ones((count, 1)), values[:, p:]], axis=1)
        psi = theta.copy()  # the response to a shock
        for lag in range(1, q + 1 if p else 0):
            psi[:, lag] += (phi[:, :lag] * psi[:, lag - 1 :: -1][:, :p]).sum(axis=1)
        right = np.zeros((count, size + 1, 1), dtype=values.dtype)
        for lag in range(q + 1):
            right[:, lag, 0] = (theta[:, lag:] * psi[:, : q + 1 - lag]).sum(axis=1)
        system = np.eye(size + 1) - (phi @ self._folds).reshape(count, size + 1, size + 1)
        covariances = np.linalg.solve(system, right)
        shift = np.zeros((count, size, size), dtype=values.dtype) + np.eye(size, k=1)
        shift[:, -1, size - p :] = phi[:, ::-1]
        return covariances[:, 1:] / covariances[:, :1], shift

    def _autocorrelations(self, values: Array, lags: Array) -> Array:
        first, shift = self._recursion(values)
        return _moved_on(shift, first, lags - 1)[:, 0]

    def pairs(self, first: Array, second: Array) -> Pairs:
        lags = np.maximum(np.abs(second[..., 0] - first[..., 0]), 1).astype(np.int64)
        if lags.max(initial=1) <= 64 + lags.size // 8:
            return lags - 1, np.arange(1, lags.max(initial=1) + 1)
        distinct, codes = np.unique(lags, return_inverse=True)
        return codes.reshape(lags.shape), distinct

    def evaluate(self, values: Any, pairs: Pairs) -> Array:
        return self._autocorrelations(values[None], pairs[1])[0].take(pairs[0])

    def pullback(self, values: Any, pairs: Pairs, adjoint: Array) -> Array:
        slopes = self._autocorrelations(values + STEP * 1j * np.eye(len(values)), pairs[1]).imag / STEP
        return slopes @ np.bincount(pairs[0].ravel(), adjoint.ravel(), len(pairs[1]))

    def state_space(self, values: Array, gaps: Array) -> tuple[Array, Array, Array]:
        first, shift = self._recursion(values[None])
        columns = np.eye(self.states)[:, :, None]
        before = _moved_on(shift, columns, np.maximum(gaps.astype(np.int64) - 1, 0))
        return (shift @ before).transpose(1, 0, 2), before[:, 0], first[0, :, 0]


def _moved_on(matrices: Array, vectors: Array, steps: Array) -> Array:
    """`matrices^step vectors` for each of the increasing `steps`, along the last axis, by repeated squaring."""
    most = int(steps.max(initial=0))
    if most < len(steps):
        while vectors.shape[2] <= most:
            vectors, matrices = np.concatenate([vectors, matrices @ vectors], axis=2), matrices @ matrices
        return vectors[:, :, steps]
    for bit in range(most.bit_length()):
        vectors, matrices = np.where(steps >> bit & 1, matrices @ vectors, vectors), matrices @ matrices
    return vectors
