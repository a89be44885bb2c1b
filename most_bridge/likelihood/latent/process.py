"""The latent process plus independent noise: `K = variance R + diag(noise)`, for all series at once.

Working with this covariance, and never with the process's precision, makes a variance of 0, a correlation of 1 and
noise of 0 ordinary points. Data are arrays of (variables, rows).
"""

from typing import Any, Protocol

import numpy as np

from most_bridge.arrays import Array


class Factorisation(Protocol):
    def solve(self, data: Array) -> Array:
        """`K^-1 data`."""

    def log_determinant(self) -> float: ...

    def diagonal(self) -> Array:
        """That of `K^-1`."""

    def pullback(self, left: Array, right: Array) -> tuple[float, Array]:
        """The gradient of `log|K| + trace(left' K right)` in the variance and in the structure's values."""


class Covariance(Protocol):
    """The process at given parameters."""

    repaired: bool

    def factor(self, noise: Array) -> Factorisation:
        """Raises LinAlgError unless `K` is positive definite."""

    def colour(self, white: Array) -> Array:
        """A draw of the process from one standard normal number for each row."""


class Process(Protocol):
    def at(self, variance: float, values: Any) -> Covariance:
        """Raises LinAlgError where `values` give no correlation matrix."""


class NoProcess:
    repaired = False

    def at(self, variance: float, values: Any) -> "NoProcess":
        return self

    def factor(self, noise: Array) -> Factorisation:
        return _Diagonal(noise)

    def colour(self, white: Array) -> Array:
        return np.zeros(len(white))


class _Diagonal:
    def __init__(self, noise: Array) -> None:
        self.inverse = 1 / noise

    def solve(self, data: Array) -> Array:
        return data * self.inverse

    def log_determinant(self) -> float:
        return -float(np.log(self.inverse).sum())

    def diagonal(self) -> Array:
        return self.inverse

    def pullback(self, left: Array, right: Array) -> tuple[float, Array]:
        return 0.0, np.empty(0)
