"""Frank Harrell's structures, whose decay may change with time. They are optimised on centred, scaled time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.structures.base import numbers
from most_bridge.structures.correlation import Axis, Hint, PairwiseCorrelation
from most_bridge.structures.parameters import LOGIT, Parameter, Probability, Real
from most_bridge.structures.schedule import Schedule


class _Drifting(PairwiseCorrelation):
    guarded = True

    def axis(self, schedule: Schedule) -> Axis:
        return Axis.of(schedule)

    def given_values(self, parameters: Sequence[Parameter]) -> list[float] | None:
        if self.value is None and self.fixed is not True:
            return None
        values = [0.0] * len(parameters) if self.value is None else numbers(self.value, "value")
        # R gives the floor as a logit.
        return [float(LOGIT.inverse(values[0])), *values[1:]] if parameters[0].link == LOGIT and values else values


class corExpNonIso(_Drifting):
    """Decay at a rate that changes with time: exp(-exp(a + b m) L), for lag L and midpoint m."""

    parameters: tuple[Parameter, ...] = (Real("a"), Real("b"))

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        a, b = values
        return np.exp(-np.exp(a + b * midpoint) * lag)

    def to_natural(self, values: list[Any], axis: Axis) -> list[Any]:
        *floor, a, b = values
        return [*floor, a - b * axis.origin / axis.spread - np.log(axis.gap), b / axis.spread]

    def to_internal(self, values: list[Any], axis: Axis) -> list[Any]:
        *floor, a, b = values
        return [*floor, a + b * axis.origin + np.log(axis.gap), b * axis.spread]

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        a = _log_rate(hint.near)
        return [[a, 0.0], [a - 1, 0.0], [a + 1.5, 0.0], [a + 0.5, 0.7], [a + 0.5, -0.7]]


class corFloorExp(corExpNonIso):
    """Decay to a floor: k + (1 - k) exp(-exp(a + b m) L), for lag L and midpoint m. `value` is (logit k, a, b)."""

    parameters = (Probability("k"), Real("a"), Real("b"))

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        k, a, b = values
        return k + (1 - k) * np.exp(-np.exp(a + b * midpoint) * lag)

    def slopes(self, lag: Array, midpoint: Array, *values: Any) -> Sequence[Array]:
        # Written out because complex exponentials would double the cost of a fit with subjects' own visit times.
        k, a, b = values
        exponent = -np.exp(np.minimum(a + b * midpoint, 600.0)) * lag
        decay = np.exp(exponent)
        by_a = (1 - k) * decay * exponent
        return 1 - decay, by_a, by_a * midpoint

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        near = min(max(hint.near, 0.1), 0.995)
        k = min(max(hint.far, 0.03), near - 0.1 * (1 - near))
        a = _log_rate((near - k) / (1 - k))
        return [
            [k, a, 0.0],
            [0.02, _log_rate(near), 0.0],
            [0.9 * near, 1.0, 0.0],
            [k, a + 0.5, 0.7],
            [k, a + 0.5, -0.7],
        ]


class corLinTime(_Drifting):
    """tanh(k + a L + b m), for lag L and midpoint m. It tends to -1 or 1 at long lags: prefer corFloorExp."""

    parameters = (Real("k"), Real("a"), Real("b"))

    def axis(self, schedule: Schedule) -> Axis:
        axis = Axis.of(schedule)
        longest = float(
            np.add.reduceat(np.append(0, np.diff(schedule.times)) * schedule.follows, schedule.starts).max()
        )
        return Axis(longest or 1.0, axis.origin, axis.spread)

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        k, a, b = values
        return np.tanh(k + a * lag + b * midpoint)

    def to_natural(self, values: list[Any], axis: Axis) -> list[Any]:
        k, a, b = values
        return [k - b * axis.origin / axis.spread, a / axis.gap, b / axis.spread]

    def to_internal(self, values: list[Any], axis: Axis) -> list[Any]:
        k, a, b = values
        return [k + b * axis.origin, a * axis.gap, b * axis.spread]

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        k = float(np.arctanh(np.clip(hint.near, 0.02, 0.95)))
        return [[k, -0.3 * k, 0.0], [k / 2, 0.0, 0.0], [0.0, 0.0, 0.0]]


def _log_rate(correlation: float) -> float:
    return float(np.log(-np.log(min(max(correlation, 0.1), 0.999))))
