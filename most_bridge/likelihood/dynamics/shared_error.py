"""One pass of empirical Bayes: the error SD that the subjects share, with each at its highest mode."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import Box, Optimum, minimise
from most_bridge.likelihood.dynamics.modes import STEP, Points, Prior, climb, evaluate, other_starts, prior_penalty
from most_bridge.likelihood.dynamics.series import SIGNS, SMALLEST_ERROR, Series, inverse_softplus, log_slope, softplus

# The weak prior of the raw error SD, in every pass.
ERROR_CENTRE, ERROR_SD = -0.5, 2.0
BOX = Box(np.log([SMALLEST_ERROR]), np.array([np.inf]))
ROUGH, EXACT = 1e-3, 1e-11
MOST_FREE_STEPS = 12


@dataclass(frozen=True)
class Pass:
    """Each subject's raw estimates and their posterior covariance, given the prior and the error SD."""

    prior: Prior
    raw: Array
    covariance: Array
    error: float
    optimum: Optimum


class _SharedError:
    """The pooled subjects' log posterior as a function of log error, with each subject at its own mode."""

    def __init__(self, series: Series, prior: Prior, pooled: Mask, logs: Array, log_error: float) -> None:
        self.series, self.prior, self.pooled = series, prior, pooled
        self.logs, self.log_error = logs, log_error
        self.response = np.zeros_like(logs)  # how each mode moves with log error
        self.rest = np.zeros_like(logs)  # the step that remains to it
        self.curvature, self.tolerance = 1.0, ROUGH

    def __call__(self, x: Array) -> tuple[float, Array]:
        moved = x[0] - self.log_error
        # While the error still moves, the modes need only be near: `_profiled` allows for the rest of the way.
        self.tolerance = min(max(moved**2 / 10, EXACT), ROUGH)
        start = self.logs + np.clip(self.response * moved + self.rest, -1, 1)
        return self._profiled(climb(self.series, self.prior, start, x[0], self.tolerance), x[0])

    def _profiled(self, points: Points, log_error: float) -> tuple[float, Array]:
        self.points, self.logs, self.log_error = points, points.logs, log_error
        coupling, gradient = points.hessian[:, 2, :2], points.gradient[:, :2]
        self.response, self.rest = -np.einsum("ijk,lik->lij", points.inverse_curvature(), [coupling, gradient])
        decrements = -(self.rest * gradient).sum(axis=1)
        if decrements.max() < EXACT:
            self.tolerance = EXACT
        values = points.value - decrements / 2
        slopes = points.gradient[:, 2] + (self.response * gradient).sum(axis=1)
        curvatures = points.hessian[:, 2, 2] + (self.response * coupling).sum(axis=1)
        penalty, pull = prior_penalty(np.exp(log_error + np.array([0, STEP])), ERROR_CENTRE, ERROR_SD)
        self.curvature = curvatures[self.pooled].sum() + (pull[1] - pull[0]) / STEP
        return values[self.pooled].sum() + penalty[0], np.array([slopes[self.pooled].sum() + pull[0]])

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        return np.clip(-gradient / max(abs(self.curvature), 1e-6), -0.7, 0.7)

    def approach(self) -> None:
        """Short Newton steps in the modes and the error together. They are not checked, and only give a start."""
        logs, log_error = self.logs, self.log_error
        for _ in range(MOST_FREE_STEPS):
            slope = self._profiled(evaluate(self.series, self.prior, logs, log_error), log_error)[1][0]
            far = np.abs(self.rest).max(axis=1)
            # The error waits until most subjects are near their modes.
            longest = 0.35 * (2 * np.count_nonzero(far < 0.3) > len(far))
            moved = min(max(-slope / max(abs(self.curvature), 1e-6), -longest, BOX.lower[0] - log_error), longest)
            step = self.rest + self.response * moved
            if not np.isfinite(step).all():
                break
            logs, log_error = logs + step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1), log_error + moved
            if max(far.max(), abs(moved)) < 0.003:
                break
        self.logs, self.log_error, self.rest = logs, log_error, np.zeros_like(logs)

    def settle(self) -> Optimum:
        x = np.array([self.log_error])
        # A second search starts where the first ended, so with exact modes, and seldom has a step left to take.
        for _ in range(2):
            optimum = minimise(self, x, BOX, newton=self.newton, max_iterations=100)
            x = optimum.x
            if optimum.converged and self.tolerance == EXACT:
                break
        while self.log_error != x[0] or self.tolerance > EXACT:
            self(x)
        return optimum

    def at_other_peaks(self) -> tuple["_SharedError | None", bool]:
        """A copy with the subjects that have a clearly higher peak moved there, and True.

        Failing that, one with the subject moved whose other peak seems the higher once the error has followed it.
        """
        points, leeway = self.points, self.pooled / (2 * max(self.curvature, 1.0))
        subjects, starts = other_starts(self.series, self.prior, points, self.log_error, leeway)
        if not len(subjects):
            return None, False
        others = climb(self.series.take(subjects), self.prior, starts, self.log_error, 1e-4)
        gains = np.nan_to_num(points.value[subjects] - others.value, nan=-np.inf)
        higher = np.flatnonzero(gains > 1e-6 + 1e-11 * np.abs(points.value[subjects]))
        if not (is_sure := len(higher) > 0):
            gains += 1.5 * leeway[subjects] * np.nan_to_num(others.gradient[:, 2] - points.gradient[subjects, 2]) ** 2
            gains[np.abs(others.logs - self.logs[subjects]).max(axis=1) < 0.1] = 0
            if not gains.max() > 0:
                return None, False
            higher = gains.argmax(keepdims=True)
        moved = copy.copy(self)
        moved.logs, moved.rest = self.logs.copy(), self.rest.copy()
        for at in higher[np.argsort(gains[higher])]:
            moved.logs[subjects[at]], moved.rest[subjects[at]] = others.logs[at], 0
        return moved, is_sure


def fit_pass(series: Series, prior: Prior, pooled: Mask, last: Pass | None = None) -> Pass:
    """Fit every subject under `prior`. Only the `pooled` subjects inform the error SD."""
    raw = np.tile(prior.centre, (len(series), 1)) if last is None else last.raw
    error = float(softplus(ERROR_CENTRE)) if last is None else last.error
    shared = _SharedError(series, prior, pooled, np.log(softplus(SIGNS * raw[:, :2])), np.log(error))
    with np.errstate(all="ignore"):
        shared.approach()
        optimum = shared.settle()
        for _ in range(50):
            other, is_sure = shared.at_other_peaks()
            if other is None:
                break
            found = other.settle()
            if not (is_sure or (found.converged and found.value < optimum.value - 1e-6)):
                break
            shared, optimum = other, found
        else:
            optimum = replace(optimum, converged=False, message="subjects kept moving between peaks")
        points = shared.points
        if not points.converged.all():
            message = f"no mode was found for {np.sum(~points.converged)} of the subjects"
            optimum = replace(optimum, converged=False, message=message)
        values = np.exp(points.logs)
        slopes = np.concatenate([np.eye(2) * (SIGNS / log_slope(values))[:, None, :], points.level_slopes], axis=1)
        covariance = slopes @ points.inverse_curvature() @ slopes.mT
        covariance[:, 2:, 2:] += points.level_covariance[:, [[0, 1], [1, 2]]]
        raw = np.hstack([SIGNS * inverse_softplus(values), points.levels])
    return Pass(prior, raw, covariance, float(np.exp(shared.log_error)), optimum)
