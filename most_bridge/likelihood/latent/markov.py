"""A Markov process in linear time. All series lie end to end, with a step correlation of 0 between them.

If `L` subtracts from each row its regression on the row before, `T = L K L'` is tridiagonal and has K's determinant.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs, dtbtrs

from most_bridge.arrays import Array
from most_bridge.structures.correlation import BoundCorrelation

LARGE_NOISE = 1e3


class MarkovProcess:
    """The correlation is evaluated once for each distinct pair of neighbouring times."""

    def __init__(self, correlation: BoundCorrelation) -> None:
        self.correlation, schedule = correlation, correlation.schedule
        later = np.flatnonzero(schedule.follows)
        sizes, times = schedule.sizes, schedule.times
        if sizes.min() == sizes.max() and (times.reshape(len(sizes), -1) == times[: sizes[0]]).all():
            first = np.arange(sizes[0] - 1)
            kinds = np.tile(first, len(sizes))
        else:
            _, first, kinds = np.unique(times[later - 1] + 1j * times[later], return_index=True, return_inverse=True)
        self.pairs = correlation.pairs(schedule.coordinates[later[first] - 1], schedule.coordinates[later[first]])
        # Each step's pair, from 1; 0 is the step from one series to the next.
        self.kinds = np.zeros(len(times) - 1, dtype=np.intp)
        self.kinds[later - 1] = kinds + 1

    def at(self, variance: float, values: Any) -> "MarkovCovariance":
        return MarkovCovariance(self, variance, values)


class MarkovCovariance:
    repaired = False

    def __init__(self, process: MarkovProcess, variance: float, values: Any) -> None:
        self.process, self.variance, self.values = process, variance, values
        self.step = np.concatenate([[0.0], process.correlation.evaluate(values, process.pairs)]).take(process.kinds)
        self.fresh = np.concatenate([[1.0], (1 - self.step) * (1 + self.step)])
        self.innovation, self.back = variance * self.fresh, -self.step

    def factor(self, noise: Array) -> "MarkovFactorisation":
        return MarkovFactorisation(self, noise)

    def colour(self, white: Array) -> Array:
        return _recurrence(_bands(self.back), (np.sqrt(self.innovation) * white)[None])[0]


class MarkovFactorisation:
    def __init__(self, covariance: MarkovCovariance, noise: Array) -> None:
        self.covariance, self.noise = covariance, noise
        beside, diagonal = covariance.back * noise[:-1], covariance.innovation + noise
        diagonal[1:] += covariance.back * beside
        self.pivots, self.multipliers, failed = dpttrf(diagonal, beside, 1, 1)
        if failed:
            raise np.linalg.LinAlgError("The covariance is singular.")
        self.uncertain = self.pivots - noise  # the process's variance at each row, given the rows before it
        if noise.max() > LARGE_NOISE:
            self._refine()

    def _refine(self) -> None:
        """A large noise cancels in the next pivot. One Newton step on Kalman's recursion restores the digits."""
        covariance, uncertain = self.covariance, np.clip(self.uncertain, 0, self.covariance.variance)
        carried = covariance.step * (self.noise / (uncertain + self.noise))[:-1]
        residual = covariance.innovation - uncertain
        residual[1:] += covariance.step * carried * uncertain[:-1]
        self.uncertain = uncertain + _recurrence(_bands(-(carried**2)), residual[None])[0]
        self.pivots = self.uncertain + self.noise
        self.multipliers = covariance.back * (self.noise / self.pivots)[:-1]

    def solve(self, data: Array) -> Array:
        back, differences = self.covariance.back, data.copy()
        differences[:, 1:] += back * data[:, :-1]
        solved = dpttrs(self.pivots, self.multipliers, differences.T, 1)[0].T
        solved[:, :-1] += back * solved[:, 1:]
        return solved

    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum())

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        """The diagonals of `T^-1` and `K^-1`."""
        diagonal = 1 / self.pivots
        inverse = _recurrence(_bands(-(self.multipliers**2)), diagonal[None], backward=True)[0]
        diagonal[:-1] += (self.multipliers + self.covariance.step) ** 2 * inverse[1:]
        return inverse, diagonal

    def diagonal(self) -> Array:
        return self._inverse[1]

    def pullback(self, left: Array, right: Array) -> tuple[float, Array]:
        covariance, inverse, count = self.covariance, self._inverse[0], len(left)
        both, bands = np.concatenate([left, right]), _bands(covariance.back)
        past, future = _recurrence(bands, both), _recurrence(bands, both, backward=True)
        by_variance = covariance.fresh @ (inverse + np.einsum("kn,kn->n", future[:count], future[count:]))
        # A step multiplies exactly the correlations between the rows before it and those after it.
        across = np.einsum("kn,kn->n", past[:count, :-1], future[count:, 1:])
        across += np.einsum("kn,kn->n", past[count:, :-1], future[:count, 1:])
        filtered = -self.multipliers * self.uncertain[:-1]
        by_step = 2 * inverse[1:] * (filtered + covariance.variance * covariance.back) + covariance.variance * across
        process = covariance.process
        adjoint = np.bincount(process.kinds, by_step)[1:]
        return float(by_variance), process.correlation.pullback(covariance.values, process.pairs, adjoint)


def _bands(below: Array) -> Array:
    """A unit lower bidiagonal matrix, as LAPACK stores it."""
    bands = np.zeros((len(below) + 1, 2))
    bands[:-1, 1] = below
    return bands.T


def _recurrence(bands: Array, data: Array, backward: bool = False) -> Array:
    return dtbtrs(bands, data.T, "L", "T" if backward else "N", "U")[0].T
