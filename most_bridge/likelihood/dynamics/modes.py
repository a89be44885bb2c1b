"""Every subject's posterior mode under one prior and one error SD, by Newton steps taken together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.optimise import MAX_STEP
from most_bridge.likelihood.dynamics.kalman import Filtered, run_filter
from most_bridge.likelihood.dynamics.series import SIGNS, Series, inverse_softplus, log_slope

# A posterior can have two peaks: a slow, quiet process under much error, and a fast, loud one. Others are sought at
# these distances, on either side, from a subject's log of -drift.
DISTANCES = np.array([0.6, 1.2, 1.9, 2.7, 3.7, 5.0])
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
class Points:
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

    def adopt(self, subjects: Array, other: "Points", chosen: Array) -> None:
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


def prior_penalty(value: Array, centre: Array | float, sd: Array | float) -> tuple[Array, Array]:
    """Minus the log prior of softplus^-1(value), and its derivative by log value."""
    distance = (inverse_softplus(value) - centre) / sd
    return distance**2 / 2, distance / (sd * log_slope(value))


def _filter(series: Series, prior: Prior, logs: Array, error: Array | float) -> tuple[Array, Array, Filtered]:
    """Minus the log posterior at `logs`, which is (lanes, subjects, 2), and its gradient."""
    values = np.exp(logs)
    found = run_filter(
        series, values[..., 0], values[..., 1], error, prior.centre[2:, None, None], prior.root, by_prior=False
    )
    penalty, pull = prior_penalty(values, SIGNS * prior.centre[:2], prior.sd[:2])
    gradient = found.by_logs.transpose(1, 2, 0)
    gradient[..., :2] += pull
    return found.value + penalty.sum(axis=2), gradient, found


def evaluate(series: Series, prior: Prior, logs: Array, log_error: float) -> Points:
    """The gradient is exact; three more lanes of the same filter give its differences."""
    value, gradient, found = _filter(series, prior, logs + _SHIFTS[:, None, :2], np.exp(log_error + _SHIFTS[:, 2:]))
    gradient = gradient.swapaxes(0, 1)
    hessian = (gradient[:, 1:] - gradient[:, :1]) / STEP
    return Points(
        logs.copy(),
        value[0],
        gradient[:, 0],
        (hessian + hessian.mT) / 2,
        found.levels[:, 0].T,
        ((found.levels[:, 1:3] - found.levels[:, :1]) / STEP).transpose(2, 0, 1),
        found.level_covariance[:, 0].T,
        np.zeros(len(logs), dtype=bool),
    )


def climb(series: Series, prior: Prior, logs: Array, log_error: float, tolerance: float) -> Points:
    """Each subject has its own step length, and leaves the batch when it has converged."""
    points = evaluate(series, prior, logs, log_error)
    length = np.ones(len(logs))
    for _ in range(200):
        step = -np.einsum("ijk,ik->ij", points.inverse_curvature(), points.gradient[:, :2])
        decrement = -(step * points.gradient[:, :2]).sum(axis=1)
        noise = 1e-13 * (np.abs(points.value) + series.lengths)
        stuck = length < 1e-8
        points.converged[:] = decrement < np.where(stuck, 1e-6, tolerance) + noise
        active = np.flatnonzero(~points.converged & ~stuck & np.isfinite(decrement))
        if not len(active):
            break
        share = length[active] * np.minimum(1, MAX_STEP / np.abs(step[active]).max(axis=1))
        moving = series if len(active) == len(series) else series.take(active)
        trial = evaluate(moving, prior, points.logs[active] + share[:, None] * step[active], log_error)
        better = trial.value <= (points.value + noise)[active] - 1e-4 * share * decrement[active]
        points.adopt(active[better], trial, better)
        length[active] = np.where(better, np.minimum(1, 4 * length[active]), length[active] / 4)
    return points


def other_starts(series: Series, prior: Prior, modes: Points, log_error: float, leeway: Array) -> tuple[Indices, Array]:
    """Points of the profile in drift that may lead to a higher peak than `modes`: whose each is, and where.

    A subject's `leeway`, times the square of a change in its slope in log error, is what moving the error would gain.
    """
    logs = np.tile(modes.logs, (2 * len(DISTANCES), 1, 1))
    logs[..., 0] += np.concatenate([-DISTANCES, DISTANCES])[:, None]
    # Diffusion starts where the process gains as much variance in a typical gap, and takes two steps from there.
    logs[..., 1] += np.log(log_slope(2 * np.exp(modes.logs[:, 0])) / log_slope(2 * np.exp(logs[..., 0]))) / 2
    first, curvature = _filter(series, prior, logs, np.exp(log_error))[1][..., 1], np.maximum(modes.hessian[:, 1, 1], 1)
    logs[..., 1] += (step := np.clip(-first / curvature, -1, 1))
    value, gradient, _ = _filter(series, prior, logs, np.exp(log_error))
    step = np.clip(-gradient[..., 1] / np.fmax((gradient[..., 1] - first) / step, curvature / 4), -1, 1)
    gain = -step * gradient[..., 1] / 2
    doubt = 2 * gain + leeway * (gradient[..., 2] - modes.gradient[:, 2]) ** 2
    heights, doubt, slopes = np.reshape(
        [value - gain - modes.value, doubt, gradient[..., 0]], (3, 2, len(DISTANCES), -1)
    )
    slopes[0] *= -1
    falls = (slopes < 0) | (np.diff(heights, axis=1, prepend=0) < 0)
    is_near = heights < doubt + np.abs(slopes) * np.diff(DISTANCES, append=2 * DISTANCES[-1])[:, None]
    places, subjects = np.nonzero((falls & is_near).reshape(value.shape))
    logs[..., 1] += step
    return subjects, logs[places, subjects]
