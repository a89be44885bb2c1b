"""The distribution of each outcome given its linear predictor `eta`.

`alpha` is the negative binomial's dispersion, 1 / theta, so that the Poisson is the ordinary point 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln, xlogy

from most_bridge.arrays import Array

# Past this the predictor no longer moves a row's likelihood.
SATURATED = 25.0


class Dispersion(NamedTuple):
    """Derivatives with respect to `alpha`."""

    loglik: float
    score: Array
    log_weight: Array


class Family:
    """`weight` is minus the second derivative of a row's log-likelihood, and `skew` the derivative of its log."""

    highest = np.inf  # the predictor saturates above this
    initial: Array  # a predictor near the outcomes

    def __init__(self, y: Array) -> None:
        self.y = y

    @staticmethod
    def mean(eta: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def averaged(eta: Array, variance: Array) -> Array:
        """The mean over a normal predictor."""
        raise NotImplementedError

    def score_and_weight(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        raise NotImplementedError

    def score_and_information(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        """With the expected weight, which is the variance of the score."""
        return self.score_and_weight(eta, alpha)

    def loglik_and_skew(self, eta: Array, alpha: float) -> tuple[float, Array | float]:
        raise NotImplementedError

    def by_dispersion(self, eta: Array, alpha: float) -> Dispersion | None:
        return None

    def draw(self, eta: Array, dispersion: float, generator: np.random.Generator) -> Array:
        raise NotImplementedError


class Gaussian(Family):
    """Its likelihood is exact, and needs no mode. Its dispersion is the residual variance."""

    def __init__(self, y: Array) -> None:
        self.y = self.initial = y

    @staticmethod
    def mean(eta: Array) -> Array:
        return eta

    @staticmethod
    def averaged(eta: Array, variance: Array) -> Array:
        return eta

    def score_and_weight(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        return self.y - eta, np.ones(len(eta))

    def draw(self, eta: Array, dispersion: float, generator: np.random.Generator) -> Array:
        return generator.normal(eta, np.sqrt(dispersion))


class Poisson(Family):
    def __init__(self, y: Array) -> None:
        self.y, self.initial = y, np.log(y + 0.5)
        self.base = np.maximum(y, 1)
        self.log_base = np.log(self.base)
        self.constant = float(y @ self.log_base - self.base.sum() - gammaln(y + 1).sum())

    @staticmethod
    def mean(eta: Array) -> Array:
        return np.exp(eta)

    @staticmethod
    def averaged(eta: Array, variance: Array) -> Array:
        return np.exp(eta + variance / 2)

    def score_and_weight(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return self.y - mean, mean

    def loglik_and_skew(self, eta: Array, alpha: float) -> tuple[float, Array | float]:
        # Measured from the outcome, so that large counts cancel before they are summed.
        excess = eta - self.log_base
        return float((self.y * excess - self.base * np.expm1(excess)).sum()) + self.constant, 1.0

    def draw(self, eta: Array, dispersion: float, generator: np.random.Generator) -> Array:
        rate = np.exp(eta) * (generator.gamma(1 / dispersion, dispersion, len(eta)) if dispersion else 1.0)
        return generator.poisson(np.minimum(rate, 1e18)).astype(float)


class NegativeBinomial(Poisson):
    """The variance is `mean + alpha mean^2`."""

    def __init__(self, y: Array) -> None:
        super().__init__(y)
        self.counts, self.repeats = np.unique(y, return_counts=True)

    def score_and_weight(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        mean = np.exp(eta)
        shrink = 1 / (1 + alpha * mean)
        return (self.y - mean) * shrink, mean * shrink * (1 + alpha * self.y) * shrink

    def score_and_information(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return (self.y - mean) / (1 + alpha * mean), mean / (1 + alpha * mean)

    def loglik_and_skew(self, eta: Array, alpha: float) -> tuple[float, Array | float]:
        if not alpha:
            return super().loglik_and_skew(eta, alpha)
        # Each row's fall from its likelihood at a mean of `base`, then that likelihood.
        excess = eta - self.log_base
        growth = np.expm1(excess) * (self.base / (1 + alpha * self.base))
        fall = (self.y * excess - (self.y + 1 / alpha) * np.log1p(alpha * growth)).sum()
        at_base = _peak(self.counts, alpha) - (self.counts == 0) * np.log1p(alpha) / alpha
        scaled = alpha * np.exp(eta)
        return float(fall + at_base @ self.repeats), (1 - scaled) / (1 + scaled)

    def by_dispersion(self, eta: Array, alpha: float) -> Dispersion:
        y, mean = self.y, np.exp(eta)
        shrink = 1 / (1 + alpha * mean)
        # Written about a mean of y, where each row's derivative is that of its peak.
        gap = (mean - y) / (1 + alpha * y)
        loglik = (gap**2 * _curve(alpha * gap)).sum() + _peak_slope(self.counts, alpha) @ self.repeats
        return Dispersion(float(loglik), (mean - y) * mean * shrink**2, y / (1 + alpha * y) - 2 * mean * shrink)


def _curve(u: Array) -> Array:
    """(log(1 + u) - u / (1 + u)) / u^2, which is 1/2 at 0."""
    small = np.abs(u) < 1e-3
    safe = np.where(small, 1.0, u)
    series = 0.5 - u * (2 / 3 - u * (0.75 - 0.8 * u))
    return np.where(small, series, (np.log1p(safe) - safe / (1 + safe)) / safe**2)


def _stirling(inverse: Array) -> tuple[Array, Array]:
    """What Stirling's formula leaves of log Gamma(x), and its derivative, both as functions of 1 / x."""
    square, x = inverse**2, 1 / np.maximum(inverse, 0.05)
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    slope = 1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240))
    exact = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    exact_slope = (np.log(x) - 0.5 / x - digamma(x)) * x**2
    return np.where(inverse < 0.05, series, exact), np.where(inverse < 0.05, slope, exact_slope)


def _peak(y: Array, alpha: float) -> Array:
    """The log-probability of a negative binomial count whose mean it equals."""
    base = np.maximum(y, 1)
    whole, own, dispersion = _stirling(np.array([alpha / (1 + alpha * y), 1 / base, np.full(len(y), alpha)]))[0]
    return (whole - own - dispersion - np.log(2 * np.pi * base * (1 + alpha * y)) / 2) * (y > 0)


def _peak_slope(y: Array, alpha: float) -> Array:
    whole, dispersion = _stirling(np.array([alpha / (1 + alpha * y), np.full(len(y), alpha)]))[1]
    return whole / (1 + alpha * y) ** 2 - dispersion - y / (1 + alpha * y) / 2


class Binomial(Family):
    """`y` successes in `trials`, with the logit link."""

    highest = SATURATED

    def __init__(self, y: Array, trials: Array) -> None:
        self.y, self.trials, self.failures = y, trials, trials - y
        self.initial = np.log((y + 0.5) / (self.failures + 0.5))
        self.binary = bool(trials.max() == 1)
        self.saturated: Array | float = 0.0
        self.constant = 0.0
        if not self.binary:
            some = np.maximum(trials, 1)
            self.saturated = xlogy(y, y / some) + xlogy(self.failures, self.failures / some)
            self.constant = float(
                (gammaln(trials + 1) - gammaln(y + 1) - gammaln(self.failures + 1) + self.saturated).sum()
            )

    @staticmethod
    def mean(eta: Array) -> Array:
        return expit(eta)

    @staticmethod
    def averaged(eta: Array, variance: Array) -> Array:
        # The trapezoid rule converges geometrically here, and unlike Gauss-Hermite it keeps up with a large variance.
        sd = np.sqrt(variance)
        step = 0.6 / max(1.0, float(np.nanmax(sd, initial=0.0)))
        nodes = np.arange(-np.ceil(8 / step), np.ceil(8 / step) + 1) * step
        weights = np.exp(-(nodes**2) / 2)
        return np.asarray(sum(weight * expit(eta + sd * node) for node, weight in zip(nodes, weights))) / weights.sum()

    def score_and_weight(self, eta: Array, alpha: float) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(eta, 700.0))
        failure = 1 / (1 + odds)
        success = odds * failure
        return self.y * failure - self.failures * success, self.trials * success * failure

    def loglik_and_skew(self, eta: Array, alpha: float) -> tuple[float, Array | float]:
        unlikely = np.where(eta > 0, self.failures, self.y)
        size = np.abs(eta)
        rows = unlikely * size + self.trials * np.log1p(np.exp(-size)) + self.saturated
        return self.constant - float(rows.sum()), -np.tanh(eta / 2)

    def draw(self, eta: Array, dispersion: float, generator: np.random.Generator) -> Array:
        return generator.binomial(self.trials.astype(np.int64), expit(eta)).astype(float)
