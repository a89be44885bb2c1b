"""Parameters and their three scales.

Users read the *natural* scale. Wald intervals are symmetric on the *link* scale, which is nlme's. The optimiser moves
on the *working* scale, where a boundary that a fit may reach, such as a floor of 0, is a finite bound.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.errors import require, require_number


@dataclass(frozen=True)
class Link:
    """Maps the open interval (lower, upper) to the real line: the identity, a log or a logit."""

    lower: float = -np.inf
    upper: float = np.inf

    def __call__(self, value: Any) -> Any:
        if self.lower == -np.inf:
            return value
        with np.errstate(divide="ignore", invalid="ignore"):
            above = np.log(value - self.lower)
            return above if self.upper == np.inf else above - np.log(self.upper - value)

    def inverse(self, linked: Any) -> Any:
        if self.lower == -np.inf:
            return linked
        with np.errstate(over="ignore"):
            if self.upper == np.inf:
                return self.lower + np.exp(linked)
            return self.lower + (self.upper - self.lower) / (1 + np.exp(-linked))

    def slope(self, value: Any) -> Any:
        """The derivative of the natural value with respect to the linked one."""
        if self.lower == -np.inf:
            return np.ones_like(value)
        if self.upper == np.inf:
            return value - self.lower
        return (value - self.lower) * (self.upper - value) / (self.upper - self.lower)


IDENTITY = Link()
LOG = Link(0.0)
LOGIT = Link(0.0, 1.0)
CORRELATION = Link(-1.0, 1.0)

# exp(-25) is 1e-11: an open end of a range, as nearly as a likelihood can tell.
FAR = 25.0


class Parameter:
    """A named parameter with a range. `from_working` must accept complex numbers, for the complex step."""

    link = IDENTITY
    bounds = (-np.inf, np.inf)

    def __init__(self, name: str) -> None:
        require(isinstance(name, str), "name", name, "text")
        self.name = name

    def from_working(self, x: Any) -> Any:
        return self.link.inverse(x)

    def to_working(self, value: Any) -> Any:
        return self.link(value)

    def allows(self, value: float) -> bool:
        return bool(self.link.lower < value < self.link.upper)


class Real(Parameter):
    """Any real number."""


class Positive(Parameter):
    """A number above 0."""

    link = LOG
    bounds = (-2 * FAR, 2 * FAR)


class Probability(Parameter):
    """A number in [0, 1). A fit may end at 0."""

    link = LOGIT
    bounds = (0.0, FAR)

    def from_working(self, x: Any) -> Any:
        return -np.expm1(-x)

    def to_working(self, value: Any) -> Any:
        with np.errstate(divide="ignore"):
            return -np.log1p(-value)

    def allows(self, value: float) -> bool:
        return bool(0 <= value < 1)


class Between(Parameter):
    """A number strictly between two limits."""

    bounds = (-FAR, FAR)

    def __init__(self, name: str, lower: float = -1.0, upper: float = 1.0) -> None:
        super().__init__(name)
        require_number("lower", lower)
        require_number("upper", upper)
        require(lower < upper, "upper", upper, f"above {lower}")
        self.link = Link(lower, upper)
