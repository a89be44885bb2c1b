"""Every subject's posterior mode under one prior, by Newton steps taken together, and the error SD that they share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import MAX_STEP, Box, Optimum, minimise
from most_bridge.likelihood.dynamics.kalman import run_filter
from most_bridge.likelihood.dynamics.series import SIGNS, SMALLEST_ERROR, Series, inverse_softplus, log_slope, softplus

# The weak prior of the raw error SD, in every pass.
ERROR_CENTRE, ERROR_SD = -0.5, 2.0
# A posterior can have two peaks: a slow, quiet process under much error, and a fast, loud one. The first is sought
# at these multiples of a subject's (-drift, diffusion), and the second from these values.
SLOWER, FAST = np.log([1 / 12, 0.8]), np.log([2.0, 1.5])
# A climb has joined a known mode when its next step, a short one, ends this close to it on the log scale.
JOINED = 0.15
ROUGH, EXACT = 1e-3, 1e-11
STEP = 1e-6
_SHIFTS = np.vstack([np.zeros(3), STEP * np.eye(3)])


@dataclass(frozen=True)
class Prior:
    """Independent normal distributions for the four raw values."""

    centre: Array
    sd: Array

    @cached_property
    def root(self) -> Array:
        """Of the two levels' covariance."""
        return np.diag(self.sd[2:])


@dataclass(frozen=True)
class Pass:
    """Each subject's raw estimates and their posterior covariance, given the prior and the error SD."""

    prior: Prior
    raw: Array
    covariance: Array
    error: float
    optimum: Optimum


@dataclass(frozen=True)
class _Points:
    """Minus each subject's log posterior at `logs`, the logs of -drift and diffusion; log error is the third variable.

    Steps on the log scale reach a subject that is a million times as volatile as the rest in a few iterations.
    """

    logs: Array
    value: Array
    gradient: Array
    hessian: Array
    levels: Array
    level_slopes: Array
    level_covariance: Array
    converged: Mask

    def adopt(self, subjects: Array, other: "_Points", chosen: Array) -> None:
        for name, values in vars(self).items():
            values[subjects] = getattr(other, name)[chosen]

    def inverse_curvature(self) -> Array:
        """The inverse Hessian in `logs`, with negative curvature reflected so that Newton's step goes downhill."""
        (a, b), (_, c) = np.where(np.isfinite(self.hessian), self.hessian, 0)[:, :2, :2].T
        # One rotation makes a 2 x 2 matrix diagonal, in a fraction of the time of a call to LAPACK for each.
        angle = np.arctan(np.divide(2 * b, a - c, out=np.full(len(b), np.inf), where=a != c)) / 2
        cos, sin, shift = np.cos(angle), np.sin(angle), b * np.tan(angle)
        first, second = 1 / np.maximum(np.abs([a + shift, c - shift]), 1e-6)
        between = (first - second) * cos * sin
        return np.array([[first * cos**2 + second * sin**2, between], [between, first * sin**2 + second * cos**2]]).T


def _penalty(value: Array, centre: Array | float, sd: Array | float) -> tuple[Array, Array]:
    """Minus the log prior of softplus^-1(value), and its derivative by log value."""
    distance = (inverse_softplus(value) - centre) / sd
    return distance**2 / 2, distance / (sd * log_slope(value))


def _evaluate(series: Series, prior: Prior, logs: Array, log_error: float) -> _Points:
    """The gradient is exact; three more lanes of the same filter give its differences."""
    values = np.exp(logs + _SHIFTS[:, None, :2])
    error, centre = np.exp(log_error + _SHIFTS[:, 2:]), prior.centre[2:, None, None]
    found = run_filter(series, values[..., 0], values[..., 1], error, centre, prior.root)
    penalty, pull = _penalty(values, SIGNS * prior.centre[:2], prior.sd[:2])
    gradient = found.by_logs.T.copy()
    gradient[..., :2] += pull.transpose(1, 0, 2)
    hessian = (gradient[:, 1:] - gradient[:, :1]) / STEP
    return _Points(
        logs.copy(),
        found.value[0] + penalty[0].sum(axis=1),
        gradient[:, 0],
        (hessian + hessian.mT) / 2,
        found.levels[:, 0].T,
        ((found.levels[:, 1:3] - found.levels[:, :1]) / STEP).transpose(2, 0, 1),
        found.level_covariance[:, 0].T,
        np.zeros(len(logs), dtype=bool),
    )


def _climb(
    series: Series, prior: Prior, logs: Array, log_error: float, tolerance: float, known: Array | None = None
) -> _Points:
    """Each subject has its own step length, and leaves the batch when it has converged or nears a `known` mode."""
    points = _evaluate(series, prior, logs, log_error)
    length = np.ones(len(logs))
    for _ in range(200):
        step = -np.einsum("ijk,ik->ij", points.inverse_curvature(), points.gradient[:, :2])
        decrement = -(step * points.gradient[:, :2]).sum(axis=1)
        noise = 1e-13 * (np.abs(points.value) + series.lengths)
        stuck = length < 1e-8
        points.converged[:] = decrement < np.where(stuck, 1e-6, tolerance) + noise
        if known is not None:
            stuck |= np.maximum(np.abs(points.logs + step - known), np.abs(step) / 4).max(axis=1) < JOINED
        active = np.flatnonzero(~points.converged & ~stuck & np.isfinite(decrement))
        if not len(active):
            break
        share = length[active] * np.minimum(1, MAX_STEP / np.abs(step[active]).max(axis=1))
        moving = series if len(active) == len(series) else series.take(active)
        trial = _evaluate(moving, prior, points.logs[active] + share[:, None] * step[active], log_error)
        better = trial.value <= (points.value + noise)[active] - 1e-4 * share * decrement[active]
        points.adopt(active[better], trial, better)
        length[active] = np.where(better, np.minimum(1, 4 * length[active]), length[active] / 4)
    return points


class _SharedError:
    """The pooled subjects' log posterior as a function of log error, with each subject at its own mode."""

    def __init__(self, series: Series, prior: Prior, pooled: Mask, logs: Array, log_error: float) -> None:
        self.series, self.prior, self.pooled = series, prior, pooled
        self.logs, self.log_error = logs, log_error
        self.response = np.zeros_like(logs)  # how each mode moves with log error
        self.rest = np.zeros_like(logs)  # the step that remains to it
        self.curvature, self.tolerance = 1.0, np.inf

    def __call__(self, x: Array) -> tuple[float, Array]:
        moved = x[0] - self.log_error
        # While the error still moves, the modes need only be near: the terms below allow for the rest of the way.
        self.tolerance = ROUGH if self.tolerance > ROUGH else min(max(moved**2 / 10, EXACT), ROUGH)
        start = self.logs + np.clip(self.response * moved + self.rest, -1, 1)
        self.points = points = _climb(self.series, self.prior, start, x[0], self.tolerance)
        self.logs, self.log_error = points.logs, x[0]
        coupling, gradient = points.hessian[:, 2, :2], points.gradient[:, :2]
        self.response, self.rest = -np.einsum("ijk,lik->lij", points.inverse_curvature(), [coupling, gradient])
        decrements = -(self.rest * gradient).sum(axis=1)
        if decrements.max() < EXACT:
            self.tolerance = EXACT
        values = points.value - decrements / 2
        slopes = points.gradient[:, 2] + (self.response * gradient).sum(axis=1)
        curvatures = points.hessian[:, 2, 2] + (self.response * coupling).sum(axis=1)
        penalty, pull = _penalty(np.exp(x[0] + np.array([0, STEP])), ERROR_CENTRE, ERROR_SD)
        self.curvature = curvatures[self.pooled].sum() + (pull[1] - pull[0]) / STEP
        return values[self.pooled].sum() + penalty[0], np.array([slopes[self.pooled].sum() + pull[0]])

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        return np.clip(-gradient / max(abs(self.curvature), 1e-6), -0.7, 0.7)

    def find_higher_peaks(self) -> bool:
        """Move any subject for which another start ends clearly higher."""
        count = len(self.series)
        everyone = np.arange(count)
        repeated = self.series.take(np.tile(everyone, 2))
        starts = np.vstack([self.logs + SLOWER, np.tile(FAST, (count, 1))])
        others = _climb(repeated, self.prior, starts, self.log_error, 1e-4, np.tile(self.logs, (2, 1)))
        best = np.nan_to_num(others.value, nan=np.inf).reshape(-1, count).argmin(axis=0) * count + everyone
        higher = others.value[best] < self.points.value - 1e-6 - 1e-11 * np.abs(self.points.value)
        self.logs = np.where(higher[:, None], others.logs[best], self.logs)
        self.rest[higher] = 0
        return bool(higher.any())


def fit_pass(series: Series, prior: Prior, pooled: Mask, last: Pass | None = None) -> Pass:
    """Fit every subject under `prior`. Only the `pooled` subjects inform the error SD."""
    raw = np.tile(prior.centre, (len(series), 1)) if last is None else last.raw
    x = np.log([float(softplus(ERROR_CENTRE)) if last is None else last.error])
    box = Box(np.log([SMALLEST_ERROR]), np.array([np.inf]))
    shared = _SharedError(series, prior, pooled, np.log(softplus(SIGNS * raw[:, :2])), x[0])
    with np.errstate(all="ignore"):
        for _ in range(50):
            # A second search starts where the first ended, so with exact modes, and seldom has a step left to take.
            for _ in range(2):
                optimum = minimise(shared, x, box, newton=shared.newton, max_iterations=100)
                x = optimum.x
                if shared.tolerance == EXACT:
                    break
            while shared.log_error != x[0] or shared.tolerance > EXACT:
                shared(x)
            if not shared.find_higher_peaks():
                break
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
    return Pass(prior, raw, covariance, float(np.exp(x[0])), optimum)
