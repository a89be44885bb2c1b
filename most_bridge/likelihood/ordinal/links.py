"""The five links: each distribution function F, and the log-probability of an interval with its derivatives.

A row with outcome y has probability `F(upper) - F(lower)`, where `upper` is the argument of P(Y >= y) and `lower` that
of P(Y > y). At the ends of the scale they are `EDGE` and `-EDGE`, which stand for infinity without making NaNs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import require_choice

EDGE = 1e100
# Exponents are kept above minus this, because np.exp is five times slower where it underflows.
FAINT = 200.0


class Terms(NamedTuple):
    """A log-probability and its derivatives, in a form that loses no digits when the interval is narrow.

    The negative Hessian in (upper, lower) is `diag(upper_curvature, lower_curvature) + coupling [[1, -1], [-1, 1]]`,
    so the curvature along a shift of both is the sum of the two curvatures.
    """

    log_p: Array
    upper_slope: Array
    lower_slope: Array
    upper_curvature: Array
    lower_curvature: Array
    coupling: Array | None


def _exp(z: Array) -> Array:
    return np.exp(np.maximum(z, -FAINT)) * (z > -FAINT)


class CumulativeLink:
    """A distribution function. Every method takes arrays; `cdf`, `survival` and `density` also take infinities."""

    name: str

    def cdf(self, z: Array) -> Array:
        raise NotImplementedError

    def survival(self, z: Array) -> Array:
        return self.cdf(-z)

    def density(self, z: Array) -> Array:
        raise NotImplementedError

    def quantile(self, p: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def noise(self) -> float:
        """The SD of a normal distribution whose outer deciles are as far apart as this one's."""
        return float(np.diff(self.quantile(np.array([0.1, 0.9])))[0] / 2.563)

    def probability(self, upper: Array, lower: Array) -> Array:
        """`F(upper) - F(lower)`, from the nearer tail."""
        return np.where(upper > -lower, self.survival(lower) - self.survival(upper), self.cdf(upper) - self.cdf(lower))

    def terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        """The terms of each interval. `gap` is `upper - lower`, which the caller knows more exactly."""
        return self.with_gap_terms(self.shifting_terms(upper, lower, gap), gap)

    def shifting_terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        """The terms without any part that depends on the gap alone, which quadrature need not repeat at each node."""
        raise NotImplementedError

    def with_gap_terms(self, terms: Terms, gap: Array) -> Terms:
        """Add, in place, what `shifting_terms` left out."""
        return terms


class Logit(CumulativeLink):
    """The probability factors as `F(upper) F(-lower) (1 - exp(-gap))`."""

    name = "logit"

    def cdf(self, z: Array) -> Array:
        return 1 / (1 + np.exp(np.minimum(-z, 709.0)))

    def density(self, z: Array) -> Array:
        tail = np.exp(-np.abs(z))
        return tail / (1 + tail) ** 2

    def quantile(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(p) - np.log1p(-p)

    def shifting_terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        if upper.min() < -300 or lower.max() > 300:
            # Out here the log-probability is linear.
            near_upper, near_lower = np.maximum(upper, -300), np.minimum(lower, 300)
            terms = self.shifting_terms(near_upper, near_lower, gap)
            return terms._replace(log_p=terms.log_p + (upper - near_upper) - (lower - near_lower))
        above, below = upper.clip(-300.0, FAINT), lower.clip(-FAINT, 300.0)
        np.exp(np.negative(above, out=above), out=above)
        np.exp(below, out=below)
        inside_upper, inside_lower = above + 1, below + 1
        np.divide(1.0, inside_upper, out=inside_upper)
        np.divide(-1.0, inside_lower, out=inside_lower)
        above *= inside_upper
        below *= inside_lower
        log_p = inside_upper * inside_lower
        np.log(np.negative(log_p, out=log_p), out=log_p)
        inside_upper *= above
        inside_lower *= below
        return Terms(log_p, above, below, inside_upper, inside_lower, None)

    def with_gap_terms(self, terms: Terms, gap: Array) -> Terms:
        share = -np.expm1(-np.minimum(gap, 40.0))
        inverse = 1 / share
        slope = inverse - 1
        log_p, upper_slope, lower_slope = terms[:3]
        log_p += np.log(share)
        upper_slope += slope
        lower_slope -= slope
        return Terms(*terms[:5], slope * inverse)


class _Symmetric(CumulativeLink):
    def log_interval(self, upper: Array, lower: Array, gap: Array) -> Array:
        """The log-probability of an interval whose middle is not above 0."""
        raise NotImplementedError

    def log_density(self, z: Array) -> tuple[Array, Array]:
        """The log of the density, and its derivative."""
        raise NotImplementedError

    def density(self, z: Array) -> Array:
        return np.exp(self.log_density(np.clip(z, -EDGE, EDGE))[0])

    def shifting_terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        log_p = self.log_interval(np.minimum(upper, -lower), np.minimum(lower, -upper), gap)
        (log_upper, upper_score), (log_lower, lower_score) = self.log_density(upper), self.log_density(lower)
        above, below = _exp(log_upper - log_p), -_exp(log_lower - log_p)
        slope = above + below
        return Terms(log_p, above, below, above * (slope - upper_score), below * (slope - lower_score), -above * below)


class Probit(_Symmetric):
    name = "probit"

    def cdf(self, z: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(z)

    def quantile(self, p: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(p)

    def log_density(self, z: Array) -> tuple[Array, Array]:
        return -0.5 * z * z - 0.5 * np.log(2 * np.pi), -z

    def log_interval(self, upper: Array, lower: Array, gap: Array) -> Array:
        log_p = np.log(np.maximum(self.cdf(upper) - self.cdf(lower), 1e-300))
        far = upper < -30
        if far.any():
            from scipy.special import log_ndtr

            log_upper = log_ndtr(upper[far])
            log_p[far] = log_upper + np.log(-np.expm1(log_ndtr(lower[far]) - log_upper))
        return log_p


class Cauchit(_Symmetric):
    name = "cauchit"

    def cdf(self, z: Array) -> Array:
        return np.arctan2(1.0, -z) / np.pi

    def quantile(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(p > 0.5, 1.0, -1.0) / np.tan(np.pi * np.minimum(p, 1 - p))

    def log_density(self, z: Array) -> tuple[Array, Array]:
        spread = 1 + z * z
        return -np.log(np.pi * spread), -2 * z / spread

    def log_interval(self, upper: Array, lower: Array, gap: Array) -> Array:
        return np.log(np.arctan2(gap, 1 + upper * lower) / np.pi)


class ComplementaryLogLog(CumulativeLink):
    """`F(z) = 1 - exp(-exp(z))`."""

    name = "cloglog"

    def cdf(self, z: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(z, 700.0)))

    def survival(self, z: Array) -> Array:
        return np.exp(-np.exp(np.minimum(z, 700.0)))

    def density(self, z: Array) -> Array:
        hazard = np.exp(np.minimum(z, 700.0))
        return hazard * np.exp(-hazard)

    def quantile(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(-np.log1p(-p))

    def shifting_terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        # Below -600 the log-probability is linear; above 300 the probability is 0 to any precision.
        lift = np.maximum(-600 - upper, 0)
        upper_hazard = np.exp(np.minimum(upper + lift, 300))
        lower_hazard = np.exp(np.clip(lower + lift, -690, 300))
        between = upper_hazard * -np.expm1(-np.minimum(gap, 40.0))
        share = -np.expm1(-np.minimum(between, 40.0))
        odds = _exp(-between) / share
        bend = 1 - between - between * odds
        above, extra = upper_hazard * odds, lower_hazard * odds
        below = -lower_hazard - extra
        log_p = np.log(share) - lower_hazard - lift
        return Terms(log_p, above, below, -above * bend, lower_hazard + extra * bend, -above * below)


class LogLog(CumulativeLink):
    """`F(z) = exp(-exp(-z))`, the mirror image of cloglog."""

    name = "loglog"
    mirror = ComplementaryLogLog()

    def cdf(self, z: Array) -> Array:
        return self.mirror.survival(-z)

    def survival(self, z: Array) -> Array:
        return self.mirror.cdf(-z)

    def density(self, z: Array) -> Array:
        return self.mirror.density(-z)

    def quantile(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return -np.log(-np.log(p))

    def shifting_terms(self, upper: Array, lower: Array, gap: Array) -> Terms:
        log_p, above, below, upper_curvature, lower_curvature, coupling = self.mirror.terms(-lower, -upper, gap)
        return Terms(log_p, -below, -above, lower_curvature, upper_curvature, coupling)


LINKS = {link.name: link for link in (Logit(), Probit(), ComplementaryLogLog(), LogLog(), Cauchit())}


def link_named(name: str) -> CumulativeLink:
    require_choice("link", name, tuple(LINKS))
    return LINKS[name]
