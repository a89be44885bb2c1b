"""From the parameters to each row's linear predictors and its weight of the random effect."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box
from most_bridge.likelihood.ordinal.settling import LARGEST_SCALE
from most_bridge.structures.loading import Loading, TiedLoading

# At this SD, subjects two SDs either side of the middle differ in scale by a factor of 160,000.
LARGEST_SIGMA_V = 3.0


@dataclass(frozen=True)
class Predictor:
    """The parameters are the `fixed` ones, any working `kappa`, any signed `sigma_v`, and the loading's.

    `design` is (predictors, rows, fixed + 1), with a constant last. Given the working `kappa`, `window` returns what
    is added to the design and to the loading's `known` columns, each with its derivative. `tie` makes the rows' slopes
    in the lag from the fixed parameters and a 1.
    """

    design: Array
    elapsed: Array
    loading: Loading | None
    has_volatility: bool
    window: Callable[[float], tuple[Array, Array]] | None = None
    largest_kappa: float = 0.0
    known: Array | None = None
    tie: Array | None = None

    @property
    def fixed(self) -> int:
        return self.design.shape[2] - 1

    @property
    def kappa(self) -> int | None:
        return None if self.window is None else self.fixed

    @property
    def sigma_v(self) -> int | None:
        return self.loading_start - 1 if self.has_volatility else None

    @property
    def loading_start(self) -> int:
        return self.fixed + (self.window is not None) + self.has_volatility

    @property
    def box(self) -> Box:
        lower, upper = [0.0] * (self.window is not None), [self.largest_kappa] * (self.window is not None)
        if self.has_volatility:
            lower, upper = [*lower, -LARGEST_SIGMA_V], [*upper, LARGEST_SIGMA_V]
        own = Box.unbounded(0) if self.loading is None else self.loading.box
        own = Box(np.maximum(own.lower, -LARGEST_SCALE), np.minimum(own.upper, LARGEST_SCALE))
        return Box.join(self.fixed, Box(np.array(lower), np.array(upper)), own)


class Lines:
    """A predictor at given parameters: `values` is (predictors + 1, rows), with the weight of u last."""

    def __init__(self, predictor: Predictor, x: Array, like: "Lines | None" = None) -> None:
        """`like` lends its window, if that has the same `kappa`."""
        self.predictor, self.x, kappa = predictor, x, predictor.kappa
        self.design: Array = predictor.design
        self.known, self.window = predictor.known, (np.empty(0), np.empty(0))
        if like is not None and (kappa is None or like.x[kappa] == x[kappa]):
            self.design, self.known, self.window = like.design, like.known, like.window
        elif predictor.window is not None:
            self.window = predictor.window(float(x[predictor.fixed]))
            self.design = self.design + self._of_design(self.window[0])
            self.known = None if self.known is None else self.known + self._of_known(self.window[0])
        self.coefficients, self.own = np.append(x[: predictor.fixed], 1), x[predictor.loading_start :]
        self.loading = loading = predictor.loading
        if predictor.tie is not None:
            self.loading = TiedLoading(predictor.elapsed, predictor.tie @ self.coefficients)
        elif loading is not None and self.known is not None:
            self.loading = loading.at(predictor.elapsed, self.known)
        weight = np.zeros(len(predictor.elapsed)) if self.loading is None else self.loading.weights(self.own)
        self.values = np.vstack([self.design @ self.coefficients, weight])

    def _of_design(self, changes: Array) -> Array:
        return changes[:, :, : self.design.shape[2]]

    def _of_known(self, changes: Array) -> Array:
        return changes[0, :, self.design.shape[2] :]

    def jacobian(self) -> Array:
        """(predictors + 1, rows, parameters)"""
        predictor, fixed = self.predictor, self.predictor.fixed
        jacobian = np.zeros((*self.values.shape, len(self.x)))
        jacobian[:-1, :, :fixed] = self.design[:, :, :-1]
        if self.loading is not None:
            jacobian[-1, :, predictor.loading_start :] = self.loading.jacobian(self.own)
        if predictor.tie is not None:
            jacobian[-1, :, :fixed] = -self.own[1] * (predictor.elapsed > 0)[:, None] * predictor.tie[:, :-1]
        if predictor.kappa is not None:
            jacobian[:-1, :, fixed] = self._of_design(self.window[1]) @ self.coefficients
            if self.loading is not None and self.known is not None:
                jacobian[-1, :, fixed] = self.loading.at(predictor.elapsed, self._of_known(self.window[1])).weights(
                    self.own
                )
        return jacobian

    def chain(self, jacobian: Array, slopes: Array, curvatures: Array) -> tuple[Array, Array]:
        """The gradient and the information, from each row's slopes in `values` and its information about them."""
        predictor, size = self.predictor, len(self.x)
        flat = jacobian.reshape(-1, size)
        gradient = slopes.ravel() @ flat
        mixed = np.matmul(curvatures.transpose(2, 0, 1), jacobian.transpose(1, 0, 2))
        information = flat.T @ mixed.transpose(1, 0, 2).reshape(-1, size)
        # Every second derivative of the values involves kappa, or rho, or the tied loading's later scale.
        curved = [] if predictor.kappa is None else [predictor.kappa]
        if predictor.tie is not None or (predictor.loading is not None and predictor.loading.has_rho):
            curved.append(size - 1)
        bend = np.zeros((size, size))
        for index in curved:
            moved, step = self.x.copy(), -1e-6 if self.x[index] > 1e-3 else 1e-6
            moved[index] += step
            change = Lines(predictor, moved, self).jacobian() - jacobian
            bend[index] = bend[:, index] = slopes.ravel() @ change.reshape(-1, size) / step
        return gradient, information - bend
