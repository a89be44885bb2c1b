"""From the parameters to each row's linear predictors and its weight of the random effect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.inference.optimise import Box
from most_bridge.likelihood.ordinal.settling import LARGEST_SCALE
from most_bridge.likelihood.remedies.wide import Wide
from most_bridge.structures.loading import Loading, TiedLoading

# At this SD, subjects two SDs either side of the middle differ in scale by a factor of 160,000.
LARGEST_SIGMA_V = 3.0


@dataclass(frozen=True)
class Predictor:
    """The parameters are the `fixed` ones, any working `kappa`, any signed `sigma_v`, and the loading's.

    `design` is (predictors, columns, rows): those of the fixed parameters that are not `wide`, and a constant. Given
    the working `kappa`, `window` returns how far some columns have moved, as (predictors, columns, rows), and the
    derivative of that. `lift` spreads those over the design's columns and then the loading's `known` ones. `tie` makes
    the rows' slopes in the lag from the design's coefficients.
    """

    design: Array
    elapsed: Array
    loading: Loading | None
    has_volatility: bool
    window: Callable[[float], tuple[Array, Array]] | None = None
    lift: Array = field(default_factory=lambda: np.empty((0, 0)))
    largest_kappa: float = 0.0
    known: Array | None = None
    tie: Array | None = None
    wide: Wide | None = None

    @cached_property
    def fixed(self) -> int:
        return self.design.shape[1] - 1 + (0 if self.wide is None else self.wide.matrix.shape[1])

    @cached_property
    def designed(self) -> Indices:
        """The parameters of `design`."""
        return np.delete(np.arange(self.fixed), slice(0) if self.wide is None else self.wide.at)

    @cached_property
    def sloped(self) -> Indices:
        """Those of `Lines.slopes`: the same, and any `kappa`."""
        return self.designed if self.window is None else np.append(self.designed, self.fixed)

    @cached_property
    def narrow(self) -> Indices:
        """All that are not wide."""
        return np.append(self.designed, np.arange(self.fixed, len(self.box.lower)))

    @property
    def kappa(self) -> int | None:
        return None if self.window is None else self.fixed

    @property
    def sigma_v(self) -> int | None:
        return self.loading_start - 1 if self.has_volatility else None

    @property
    def loading_start(self) -> int:
        return self.fixed + (self.window is not None) + self.has_volatility

    @cached_property
    def weighing(self) -> Indices:
        """The parameters on which the weight of u depends."""
        tied = self.designed[: 0 if self.tie is None else None]
        windowed = [self.fixed] * (self.window is not None and self.known is not None)
        own = range(self.loading_start, self.loading_start + (0 if self.loading is None else self.loading.size))
        return np.array([*tied, *windowed, *own], dtype=np.intp)

    @cached_property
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
        self.coefficients, self.own = np.append(x[predictor.designed], 1), x[predictor.loading_start :]
        self.to_design, self.to_known = np.hsplit(predictor.lift, [len(self.coefficients)])
        self.window: tuple[Array, Array] | None = None
        if predictor.window is not None:
            self.window = (
                like.window if like and like.x[kappa] == x[kappa] else predictor.window(float(x[predictor.fixed]))
            )
        self.loading = loading = predictor.loading
        if predictor.tie is not None:
            self.loading = TiedLoading(predictor.elapsed, predictor.tie @ self.coefficients)
        elif loading is not None and predictor.known is not None and self.window is not None:
            self.loading = loading.at(predictor.elapsed, predictor.known + self.window[0][0].T @ self.to_known)

    @cached_property
    def values(self) -> Array:
        predictor, scales = self.predictor, 0 if self.loading is None else self.loading.scales
        values = np.empty((len(predictor.design) + 1, len(predictor.elapsed)))
        values[:-1] = self.coefficients @ predictor.design
        if predictor.wide is not None:
            values[:-1] += predictor.wide.matrix @ self.x[predictor.wide.at]
        if self.window is not None:
            values[:-1] += (self.to_design @ self.coefficients) @ self.window[0]
        values[-1] = self.own[:scales] @ self.weight_slopes[len(predictor.weighing) - len(self.own) :][:scales]
        return values

    @cached_property
    def slopes(self) -> Array:
        """Of the predictors in the parameters of `Predictor.sloped`: (predictors, parameters, rows)."""
        if self.window is None:
            return self.predictor.design[:, :-1]
        slopes = np.empty(self.predictor.design.shape)
        for moved, out in zip(self.window[0], slopes):
            np.dot(self.to_design.T, moved, out=out)
        slopes += self.predictor.design
        slopes[:, -1] = (self.to_design @ self.coefficients) @ self.window[1]
        return slopes

    def columns(self) -> Array:
        """The same in all the fixed parameters."""
        predictor = self.predictor
        columns = np.empty((len(self.slopes), predictor.fixed, len(predictor.elapsed)))
        columns[:, predictor.designed] = self.slopes[:, : len(predictor.designed)]
        if (wide := predictor.wide) is not None:
            columns[:, wide.at] = (wide.matrix @ np.eye(wide.matrix.shape[1])).T
        return columns

    @cached_property
    def weight_slopes(self) -> Array:
        """Of the weight of u in the parameters of `Predictor.weighing`: (parameters, rows)."""
        predictor, loading = self.predictor, self.loading
        if loading is None:
            return np.empty((0, len(predictor.elapsed)))
        parts = []
        if predictor.tie is not None:
            parts.append(predictor.tie[:, :-1].T * (-self.own[1] * (predictor.elapsed > 0)))
        if predictor.known is not None and self.window is not None:
            parts.append(loading.at(predictor.elapsed, self.window[1][0].T @ self.to_known).weights(self.own)[None])
        return np.vstack([*parts, loading.jacobian(self.own).T])

    def by_row(self, pulls: Array) -> Array:
        """Each row's share of `gradient`: (parameters, rows)."""
        shares = np.zeros((len(self.x), pulls.shape[1]))
        shares[self.predictor.sloped] = np.einsum("cpn,cn->pn", self.slopes, pulls[:-1])
        if (wide := self.predictor.wide) is not None:
            shares[wide.at] = self.columns()[0, wide.at] * pulls[:-1].sum(axis=0)
        shares[self.predictor.weighing] += self.weight_slopes * pulls[-1]
        return shares

    def gradient(self, pulls: Array) -> Array:
        """Of the sum of `pulls` times `values`."""
        predictor, gradient = self.predictor, np.zeros(len(self.x))
        gradient[predictor.designed] = (predictor.design[:, :-1] @ pulls[:-1, :, None]).sum(axis=0)[:, 0]
        if predictor.wide is not None:
            gradient[predictor.wide.at] = pulls[:-1].sum(axis=0) @ predictor.wide.matrix
        if self.window is not None:
            moved, slope = ((each @ pulls[:-1, :, None]).sum(axis=0)[:, 0] @ self.to_design for each in self.window)
            gradient[predictor.designed] += moved[:-1]
            gradient[predictor.fixed] = slope @ self.coefficients
        gradient[predictor.weighing] += self.weight_slopes @ pulls[-1]
        return gradient

    def chain(self, pulls: Array, curvatures: Array) -> tuple[Array, Array]:
        """The gradient and the information, from each row's slopes in `values` and its information about them."""
        predictor, size, slopes, weighing = self.predictor, len(self.x), self.slopes, self.predictor.weighing
        gradient, information, sloped = self.gradient(pulls), np.zeros((size, size)), predictor.sloped
        bent = [np.einsum("cpn,cn->pn", slopes, row[:-1]) for row in curvatures[:-1]]
        information[sloped[:, None], sloped] = sum(own @ each.T for own, each in zip(slopes, bent))
        across = np.einsum("cpn,cn->pn", slopes, curvatures[-1, :-1]) @ self.weight_slopes.T
        information[sloped[:, None], weighing] += across
        information[weighing[:, None], sloped] += across.T
        if (wide := predictor.wide) is not None:
            information[wide.at, wide.at] = wide.gram(curvatures[:-1, :-1].sum(axis=(0, 1)))
            wide.border(information, sloped, np.sum(bent, axis=0))
            wide.border(information, weighing, self.weight_slopes * curvatures[-1, :-1].sum(axis=0))
        information[weighing[:, None], weighing] += self.weight_slopes @ (self.weight_slopes * curvatures[-1, -1]).T
        # Every second derivative of the values involves kappa, or rho, or the tied loading's later scale.
        curved = [] if predictor.kappa is None else [predictor.kappa]
        if predictor.tie is not None or (predictor.loading is not None and predictor.loading.has_rho):
            curved.append(size - 1)
        bend = np.zeros((size, size))
        for index in curved:
            moved, step = self.x.copy(), -1e-6 if self.x[index] > 1e-3 else 1e-6
            moved[index] += step
            bend[index] = bend[:, index] = (Lines(predictor, moved, self).gradient(pulls) - gradient) / step
        return gradient, information - bend
