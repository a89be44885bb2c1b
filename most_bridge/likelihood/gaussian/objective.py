"""The likelihood of gls and lme as a function of the working parameters of their structures."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.inference.optimise import Box, Optimum, detailed
from most_bridge.likelihood.gaussian.engine import Evaluation, GaussianLikelihood, Point
from most_bridge.structures.correlation import BoundCorrelation
from most_bridge.structures.random import BoundRandom
from most_bridge.structures.variance import BoundVariance

# A random effect a million times the residual SD: the residuals have vanished, as far as cross-products can tell.
LARGEST_EFFECT = 14.5
LARGEST_LOG_SD = 300.0


class LinearObjective:
    """The working parameters are the random effects' (outermost level first), the correlation's, the variance's.

    Sigma is profiled out unless it is `sigma`, or `explicit_sigma` makes its log a further, last parameter.
    """

    explicit_sigma = False
    repair = False
    held_rows: Array | None = None  # when set, the last parameters are these combinations of the coefficients

    def __init__(
        self,
        likelihood: GaussianLikelihood,
        random: Sequence[BoundRandom] = (),
        correlation: BoundCorrelation | None = None,
        variance: Sequence[BoundVariance] = (),
        sigma: float | None = None,
    ) -> None:
        self.likelihood, self.random, self.correlation, self.sigma = likelihood, random, correlation, sigma
        self.variance: list[BoundVariance] = []
        if variance:
            rows = likelihood.rows
            self.variance = [part.take(rows) for part in variance]
            self.shares = likelihood.layout.weights / likelihood.regression.rows
        limits = [np.full(len(level.names), LARGEST_EFFECT) for level in random]
        boxes = [Box(-limit, limit) for limit in limits]
        boxes += [Box.unbounded(0) if correlation is None else correlation.box, *(part.box for part in variance)]
        spans = [slice(*ends) for ends in pairwise(accumulate((len(box.lower) for box in boxes), initial=0))]
        self.random_spans, self.correlation_span = spans[: len(random)], spans[len(random)]
        self.variance_spans, self.size = spans[len(random) + 1 :], spans[-1].stop
        self.box = Box.join(*boxes)

    def variant(self, **settings: Any) -> "LinearObjective":
        """A copy with other values of `explicit_sigma`, `repair` or `held_rows`."""
        changed = copy.copy(self)
        vars(changed).update(settings)
        return changed

    def _log_sd(self, x: Array) -> tuple[Array | None, float, list[Any]]:
        """Log standard deviations about their mean, that mean, and each part's slopes."""
        if not self.variance:
            return None, 0.0, []
        logs, slopes = zip(*(part.log_sd(x[span]) for part, span in zip(self.variance, self.variance_spans)))
        total = sum(logs[1:], logs[0])
        centre = float(self.shares @ total)
        return total - centre, centre, list(slopes)

    def point(self, x: Array) -> tuple[Point, Array, list[Any]]:
        """The covariance at `x`, with the correlation's Jacobian and the variance functions' slopes."""
        point, jacobian = Point(repair=self.repair), np.empty(0)
        point.factors = [level.factor(x[span]) for level, span in zip(self.random, self.random_spans)][::-1]
        if self.correlation is not None:
            point.correlation, jacobian = self.correlation.expand(x[self.correlation_span])
        point.log_sd, centre, slopes = self._log_sd(x)
        if self.sigma is not None:
            point.log_sigma = np.log(self.sigma / self.likelihood.regression.scale) + centre
        elif self.explicit_sigma:
            point.log_sigma = x[self.size]
        if self.held_rows is not None:
            point.held = self.held_rows, x[len(x) - len(self.held_rows) :]
        return point, jacobian, slopes

    def evaluate(self, x: Array) -> Evaluation:
        """Without derivatives."""
        with np.errstate(all="ignore"):
            return self.likelihood.evaluate(self.point(x)[0], derivatives=False)

    def value(self, x: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                return (self.likelihood.absorbed or self.likelihood).evaluate(self.point(x)[0], False).value
        except np.linalg.LinAlgError:
            return np.inf

    def __call__(self, x: Array) -> tuple[float, Array]:
        gradient = np.zeros(len(x))
        point, jacobian, slopes = self.point(x)
        try:
            result = self.likelihood.differentiate(point)
        except np.linalg.LinAlgError:
            return np.inf, gradient
        for level, span, by_factor in zip(self.random, self.random_spans, reversed(result.by_factors)):
            gradient[span] = level.gradient(x[span], by_factor)
        if self.correlation is not None:
            gradient[self.correlation_span] = result.by_correlation @ jacobian
        if self.variance:
            by_centre = result.by_log_sigma * (self.sigma is not None) - result.by_log_sd.sum()
            adjoint = result.by_log_sd + by_centre * self.shares
            for part, span, own in zip(self.variance, self.variance_spans, slopes):
                gradient[span] = part.gradient(x[span], own, adjoint)
        if self.explicit_sigma and self.sigma is None:
            gradient[self.size] = result.by_log_sigma
        if self.held_rows is not None:
            gradient[len(x) - len(self.held_rows) :] = result.by_held
        return detailed(result.value, gradient, result)

    def units(self, x: Array) -> tuple[float, float]:
        """Sigma, and the unit of the random effects' factors, when `x` has an explicit sigma or `sigma` is fixed."""
        centre = self._log_sd(x)[1]
        if abs(centre) > LARGEST_LOG_SD:
            raise DataError(
                "The covariate of the variance function is so far from 0 that sigma, the SD there, is too "
                f"{'small' if centre > 0 else 'large'} to compute. Centre or rescale that covariate."
            )
        typical = np.exp(centre)
        if self.sigma is not None:
            return self.sigma, self.sigma * typical
        unit = np.exp(x[self.size]) * self.likelihood.regression.scale
        return unit / typical, unit

    def natural(self, x: Array) -> Array:
        """The reported parameters: random effects, correlation, variance functions, sigma."""
        sigma, unit = self.units(x)
        parts = [level.natural(x[span], unit) for level, span in zip(self.random, self.random_spans)]
        parts += [] if self.correlation is None else [self.correlation.natural(x[self.correlation_span])]
        parts += [part.natural(x[span]) for part, span in zip(self.variance, self.variance_spans)]
        return np.concatenate([*parts, [sigma]])

    def working(self, natural: Array) -> Array:
        """The inverse of `natural`."""
        structures: list[Any] = [
            *self.random,
            *([] if self.correlation is None else [self.correlation]),
            *self.variance,
        ]
        pieces = np.split(natural[:-1], list(accumulate(len(structure.names) for structure in structures)))
        x = np.zeros(self.size + (self.sigma is None))
        if self.correlation is not None:
            x[self.correlation_span] = self.correlation.working(pieces[len(self.random)])
        for part, span, piece in zip(
            self.variance, self.variance_spans, pieces[len(structures) - len(self.variance) :]
        ):
            x[span] = part.working(piece)
        unit = (self.sigma or natural[-1]) * np.exp(self._log_sd(x)[1])
        for level, span, piece in zip(self.random, self.random_spans, pieces):
            x[span] = level.working(piece, unit)
        x[self.size :] = np.log(unit / self.likelihood.regression.scale)
        return x


def evaluation_at(objective: Any, optimum: Optimum) -> Evaluation:
    """The optimiser's own, where it has kept one with all the coefficients."""
    is_whole = optimum.measured and optimum.detail is not None and objective.likelihood.absorbed is None
    return optimum.detail if is_whole else objective.evaluate(optimum.x)
