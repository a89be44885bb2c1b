"""The Laplace approximation and its exact gradient.

The predictor is normal with mean `m` and covariance `V = A A' + variance R`. At its mode, with scores `a` and weights
`W`, the negative log-likelihood is `-l + a' V a / 2 + log|I + V W| / 2`. With `M = (V + W^-1)^-1` its differential is

    (c - a)' dm + (c - a / 2)' dV a + trace(M dV) / 2,

where `c = M W^-1 t` carries the slope `t` of the determinant in the predictor back through the mode.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.latent.border import Bordered, Level, Runs
from most_bridge.likelihood.latent.families import SATURATED, Family, Gaussian
from most_bridge.likelihood.latent.process import Covariance, Process

# A row with less weight than this is given this much, which moves the log-likelihood by about as little.
LEAST_WEIGHT = 1e-10
# A row with more noise than this has a predictor that is found less exactly, and that matters as much less.
NEGLIGIBLE = 1e5
MOST_NEWTON_STEPS = 200


@dataclass(frozen=True)
class Point:
    mean: Array
    factor: Array  # block diagonal, innermost level first: the random effects' covariance is `factor factor'`
    variance: float  # of the latent process
    correlation: Any  # the structure's values
    dispersion: float  # the negative binomial's 1 / theta, or the Gaussian's residual variance


@dataclass(frozen=True)
class Evaluation:
    """The negative log-likelihood, its gradient in each part of a `Point`, and the mode."""

    value: float
    by_mean: Array
    by_factor: Array
    by_variance: float
    by_correlation: Array
    by_dispersion: float
    eta: Array
    scores: Array
    effects: Array  # spherical, as (effects, rows)
    covariance: Covariance
    system: Bordered


class Laplace:
    """Rows are sorted by group and series. `columns` are the random effects', as (effects, rows)."""

    def __init__(
        self, family: Family, process: Process, columns: Array, starts: Indices, levels: Sequence[tuple[int, Indices]]
    ) -> None:
        """`starts` are the blocks' first rows, and `levels` each level's effects and groups' first rows."""
        self.family, self.process, self.columns = family, process, columns
        self.blocks = Runs(starts, len(family.y))
        self.levels = []
        for size, first_rows in levels:
            self.levels.append(Level(size, Runs(np.searchsorted(starts, first_rows), len(starts))))
            starts = first_rows
        self.independent = Runs(starts, len(family.y))
        # The last mode and its linearisation. It is the next one's start, and stays as it is if the likelihood `rests`.
        self.last: tuple[Array, Array, Array] | None = None
        self.rests = False

    def evaluate(self, point: Point, whole: bool = True) -> Evaluation:
        """Raises LinAlgError where the point has no likelihood. Unless `whole`, the gradient is in the mean alone."""
        covariance = self.process.at(point.variance, point.correlation)
        data = np.empty((len(self.columns) + 1, len(point.mean)))
        np.dot(point.factor.T, self.columns, out=data[:-1])
        if isinstance(self.family, Gaussian):
            return self._exact(point, covariance, data)
        eta, noise, working, step, system = self._mode(point, covariance, data, self.last)
        (scores, effects), through = system.solution, system.through_effects()
        leverage = leverages(system, through, noise) / 2
        loglik, skew = self.family.loglik_and_skew(eta, point.dispersion)
        slope = leverage * skew
        carried, carried_effects = system.solve(slope * noise)
        mode = eta + step
        # The last term takes the likelihood and the determinant across what is left of the way to the mode.
        value = (scores @ (mode - point.mean) + system.log_determinant() - np.log(noise).sum()) / 2 - loglik
        value += (slope - (working - eta) / noise) @ step
        by_dispersion: Any = 0.0
        if whole and (parts := self.family.by_dispersion(eta, point.dispersion)) is not None:
            by_dispersion = leverage @ parts.log_weight + (noise * (slope - carried)) @ parts.score - parts.loglik
        by_covariance = np.empty(0), 0.0, np.empty(0)
        if whole:
            by_covariance = self._pullback(system, through, carried - scores / 2, carried_effects - effects / 2)
        return Evaluation(
            float(value), carried - scores, *by_covariance, by_dispersion, mode, scores, effects, covariance, system
        )

    def _exact(self, point: Point, covariance: Covariance, data: Array) -> Evaluation:
        data[-1] = self.family.y - point.mean
        system = Bordered(covariance.factor(np.full(data.shape[1], point.dispersion)), data, self.blocks, self.levels)
        (scores, effects), through = system.solution, system.through_effects()
        value = (scores @ data[-1] + system.log_determinant() + len(scores) * np.log(2 * np.pi)) / 2
        by_dispersion = (system.inner.diagonal().sum() - np.vdot(system.columns, through) - scores @ scores) / 2
        by_covariance = self._pullback(system, through, -scores / 2, -effects / 2)
        eta = self.family.y - point.dispersion * scores
        return Evaluation(
            float(value), -scores, *by_covariance, by_dispersion, eta, scores, effects, covariance, system
        )

    def _pullback(
        self, system: Bordered, through: Array, other: Array, its_effects: Array
    ) -> tuple[Array, float, Array]:
        """`other' dV a + trace(M dV) / 2` in the factor, the variance and the correlation."""
        scores, effects = system.solution
        by_factor = self.columns @ (through + other * effects + scores * its_effects).T
        left, right = np.concatenate([2 * other[None], -through]), np.concatenate([scores[None], system.columns])
        by_variance, by_correlation = system.inner.pullback(left, right)
        return by_factor, by_variance / 2, by_correlation / 2

    def linearised(self, eta: Array, dispersion: float) -> tuple[Array, Array, Array]:
        """The predictor, and the variance and value of the Gaussian outcome that stands for each row there."""
        score, weight = self.family.score_and_weight(eta, dispersion)
        noise = 1 / np.maximum(weight, LEAST_WEIGHT)
        return eta, noise, eta + score * noise

    def _mode(
        self, point: Point, covariance: Covariance, data: Array, start: tuple[Array, Array, Array] | None
    ) -> tuple[Array, Array, Array, Array, Bordered]:
        """Newton's method. It ends with the system factored at the mode, which the determinant needs."""
        eta, noise, working = start or self.linearised(self.family.initial, point.dispersion)
        previous = np.inf
        for count in range(MOST_NEWTON_STEPS):
            np.subtract(working, point.mean, out=data[-1])
            system = Bordered(covariance.factor(noise), data, self.blocks, self.levels)
            step = working - eta - noise * system.solution[0]
            size = longest = np.abs(step).max()
            if noise.max() > NEGLIGIBLE:
                size = np.abs(step / np.maximum(noise / NEGLIGIBLE, 1)).max()
            # The error after a step is below half its square. The first step's weights belong to another point.
            if count and (size < 1e-9 or (count > 1 and previous < 1e-5 and size < 1e-3)):
                self.last = self.last if self.rests else (eta, noise, working)
                return eta, noise, working, step, system
            if not np.isfinite(size):
                break
            eta, noise, working = self.linearised(
                eta + (step if longest <= 1 else self._damped(eta, step)), point.dispersion
            )
            previous = size
        if start is not None:
            return self._mode(point, covariance, data, None)  # The last mode may be that of a wild trial step.
        raise np.linalg.LinAlgError("The mode of the latent variables was not found.")

    def _damped(self, eta: Array, step: Array) -> Array:
        """No weight grows faster than exp(eta), so a step of length s cut to 1 + log(s) is sure to climb."""
        ends = np.clip([eta, eta + step], -SATURATED, self.family.highest)
        length = np.maximum(np.maximum.reduceat(np.abs(ends[1] - ends[0]), self.independent.starts), 1.0)
        return step * self.independent.spread((1 + np.log(length)) / length)


def leverages(system: Bordered, through: Array, noise: Array) -> Array:
    """Each row's weight times the conditional variance of its predictor."""
    diagonal = system.inner.diagonal() - np.einsum("kn,kn->n", system.columns, through)
    return (1 - noise * diagonal) * (noise < 1 / LEAST_WEIGHT)
