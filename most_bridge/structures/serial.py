"""nlme's one-parameter structures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.formula import Formula, Frame
from most_bridge.structures.correlation import Axis, BoundCorrelation, BoundPairwise, Hint, PairwiseCorrelation
from most_bridge.structures.parameters import Between, Parameter, Positive, Probability
from most_bridge.structures.schedule import Schedule, middle


def on_whole_times(schedule: Schedule, name: str) -> Schedule:
    """Snap times such as (3 * 0.1) * 10 to whole numbers, and refuse any others."""
    whole = np.rint(schedule.coordinates)
    off = np.abs(schedule.coordinates - whole)[:, 0] > 1e-8 + 1e-14 * np.abs(whole[:, 0])
    if off.any():
        row = int(off.argmax())
        raise DataError(
            f"{name} needs whole-number times, but {schedule.describe(row)} has {schedule.times[row]:.10g}. "
            "Use corCAR1 for continuous time."
        )
    return replace(schedule, coordinates=whole)


class corAR1(PairwiseCorrelation):
    """First-order autoregression on whole-number times: Phi^L, for lag L.

    It is optimised per common divisor of the lags. Where that is even, the sign is lost and Phi is the positive root.
    """

    parameters = (Between("Phi"),)
    markov = True

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        return values[0] ** lag

    def slopes(self, lag: Array, midpoint: Array, *values: Any) -> Sequence[Array]:
        return (lag * values[0] ** np.maximum(lag - 1, 0),)

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        return super().bind(on_whole_times(schedule, "corAR1"))

    def axis(self, schedule: Schedule) -> Axis:
        return Axis(float(np.gcd.reduce(schedule.gaps.astype(np.int64))) or 1.0)

    def internal_parameters(self, schedule: Schedule, axis: Axis) -> tuple[Parameter, ...]:
        return self.parameters if axis.gap % 2 else (Probability("Phi"),)

    def to_natural(self, values: list[Any], axis: Axis) -> list[Any]:
        sign = -1 if values[0].real < 0 else 1
        return [sign * (sign * values[0]) ** (1 / axis.gap)]

    def to_internal(self, values: list[Any], axis: Axis) -> list[Any]:
        return [values[0] ** axis.gap]

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        steps = middle(schedule.gaps) / axis.gap
        first, weak, strong = (size ** (1 / steps) for size in (min(max(abs(hint.near), 0.05), 0.999), 0.1, 0.9))
        if axis.gap % 2 == 0:
            return [[first], [weak], [strong]]
        first *= -1 if hint.near < 0 and steps % 2 else 1
        return [[first], [-first], [strong], [weak], [-0.5]]


class corCAR1(PairwiseCorrelation):
    """First-order autoregression in continuous time: Phi^L, for lag L. It is optimised as a rate per typical gap."""

    parameters = (Probability("Phi"),)
    markov = True

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        return np.exp(-values[0] * lag)

    def slopes(self, lag: Array, midpoint: Array, *values: Any) -> Sequence[Array]:
        return (-lag * np.exp(-min(values[0], 1e300) * lag),)

    def axis(self, schedule: Schedule) -> Axis:
        return Axis(middle(schedule.gaps))

    def internal_parameters(self, schedule: Schedule, axis: Axis) -> tuple[Parameter, ...]:
        return (Positive("rate"),)

    def to_natural(self, values: list[Any], axis: Axis) -> list[Any]:
        return [np.exp(-values[0] / axis.gap)]

    def to_internal(self, values: list[Any], axis: Axis) -> list[Any]:
        return [-np.log(values[0] + 1e-320) * axis.gap]

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        rate = -np.log(min(max(hint.near, 0.1), 0.999))
        return [[rate], [0.1], [2.0], [axis.gap / schedule.gaps.min(initial=axis.gap)]]


class corCompSymm(PairwiseCorrelation):
    """One correlation, Rho, between any two rows of a group."""

    parameters = (Between("Rho"),)
    allows_ties = True
    uses_time = False

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        return np.full(lag.shape, values[0])

    def slopes(self, lag: Array, midpoint: Array, *values: Any) -> Sequence[Array]:
        return (np.array(1.0),)

    def locate(self, formula: Formula, frame: Frame) -> tuple[Array, tuple[str, ...] | None]:
        return np.zeros((len(frame), 1)), None

    def parameters_on(self, schedule: Schedule) -> tuple[Parameter, ...]:
        rho = Between("Rho", -1 / max(int(schedule.sizes.max()) - 1, 1))
        # Beside a random intercept the lower limit can be the optimum. Any nearer to it, rounding shows.
        rho.bounds = (-17.0, rho.bounds[1])
        return (rho,)

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        return [[min(max((hint.near + hint.far) / 2, 0.0), 0.999)], [0.0], [0.8]]

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        return _BoundCompSymm(self, schedule)


class _BoundCompSymm(BoundPairwise):
    states = 1

    def state_space(self, values: Array, gaps: Array) -> tuple[Array, Array, Array]:
        return np.ones((1, 1, len(gaps))), np.ones((1, len(gaps))), values
