"""The likelihood of the linear transition model: given the lags, a subject's covariance is `se^2 I + su^2 w w'`."""

import copy
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box, detailed
from most_bridge.likelihood.gaussian.engine import Evaluation, GaussianLikelihood, Point
from most_bridge.structures.loading import Loading, TiedLoading

_UNIT_FACTOR = [np.ones((1, 1))]


class LagTie:
    """For `tied`, the weights depend on the coefficients of the lag, so those are searched for and not profiled out.

    They are `rows @ standard coefficients`, and make each row's slope in the lag `base + matrix @ them`.
    """

    def __init__(self, likelihood: GaussianLikelihood, slopes: Array, elapsed: Array) -> None:
        """`slopes` is the derivative of the design with respect to the lag."""
        regression, involved = likelihood.regression, np.flatnonzero(slopes.any(axis=0))
        cells = likelihood.rows
        self.rows, transform = regression.restriction(involved)
        self.base = slopes[cells] @ regression.least_squares
        self.matrix = slopes[cells][:, involved] @ transform
        self.elapsed = elapsed[cells]


class LoadedObjective:
    """The working parameters are the tie's, if any, then the loading's, in multiples of sigma.

    With `explicit_sigma` the log of sigma follows, and with `held_rows` those combinations of the coefficients.
    """

    explicit_sigma = False
    held_rows: Array | None = None

    def __init__(self, likelihood: GaussianLikelihood, loading: Loading | None, tie: LagTie | None = None) -> None:
        self.likelihood, self.tie = likelihood, tie
        self.loading = None if loading is None else loading.take(likelihood.rows)
        tied = 0 if tie is None else len(tie.rows)
        self.box = Box.join(tied, 0 if loading is None else loading.box)
        self.size = len(self.box.lower)
        self.loading_span = slice(tied, self.size)

    def variant(self, **settings: Any) -> "LoadedObjective":
        changed = copy.copy(self)
        vars(changed).update(settings)
        return changed

    def _point(self, x: Array) -> tuple[Point, Array]:
        point, jacobian, loading = Point(), np.empty(0), self.loading
        rows, values = [], []
        if self.tie is not None:
            rows, values = [self.tie.rows], [x[: self.loading_span.start]]
            loading = TiedLoading(self.tie.elapsed, self.tie.base + self.tie.matrix @ values[0])
        if loading is not None:
            own = x[self.loading_span]
            jacobian = loading.jacobian(own)
            point.factors, point.loading = _UNIT_FACTOR, jacobian[:, : loading.scales] @ own[: loading.scales]
        if self.explicit_sigma:
            point.log_sigma = x[self.size]
        if self.held_rows is not None:
            rows, values = [*rows, self.held_rows], [*values, x[len(x) - len(self.held_rows) :]]
        if rows:
            point.held = np.concatenate(rows), np.concatenate(values)
        return point, jacobian

    def evaluate(self, x: Array) -> Evaluation:
        return self.likelihood.evaluate(self._point(x)[0], derivatives=False)

    def __call__(self, x: Array) -> tuple[float, Array]:
        gradient, tied = np.zeros(len(x)), self.loading_span.start
        point, jacobian = self._point(x)
        try:
            result = self.likelihood.differentiate(point)
        except np.linalg.LinAlgError:
            return np.inf, gradient
        if self.loading is not None:
            gradient[self.loading_span] = result.by_loading @ jacobian
        if self.tie is not None:
            by_slope = -x[self.size - 1] * result.by_loading * (self.tie.elapsed > 0)
            gradient[:tied] = result.by_held[:tied] + by_slope @ self.tie.matrix
        if self.explicit_sigma:
            gradient[self.size] = result.by_log_sigma
        if self.held_rows is not None:
            gradient[len(x) - len(self.held_rows) :] = result.by_held[tied:]
        return detailed(result.value, gradient, result)

    def coefficients(self, x: Array) -> Array:
        return self.likelihood.regression.coefficients(self.evaluate(x).coefficients)

    def natural(self, x: Array) -> Array:
        """The loading's parameters, then sigma, when `x` has an explicit sigma."""
        sigma = np.exp(x[self.size]) * self.likelihood.regression.scale
        return np.append([] if self.loading is None else self.loading.natural(x[self.loading_span], sigma), sigma)
