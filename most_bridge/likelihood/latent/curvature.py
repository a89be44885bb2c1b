"""The Hessian of the Laplace likelihood. Coefficients may be many and the other parameters are few."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.latent.objective import LatentObjective

STEP = 2e-6


def rough_hessian(objective: LatentObjective, x: Array, gradient: Array) -> Array:
    """The coefficients' curvature is nearly that of a Gaussian outcome, which costs far less than differences."""
    others, hessian = objective.fixed.stop, np.empty((len(x), len(x)))
    hessian[:others, :others] = objective.evaluate(x).system.quadratic_form(objective.predictor.columns)
    for index in range(others, len(x)):
        moved, step = x.copy(), STEP if x[index] + STEP < objective.box.upper[index] else -STEP
        moved[index] += step
        value, there = objective(moved)
        hessian[index] = (there - gradient) / step if np.isfinite(value) else np.nan
    hessian[:others, others:] = hessian[others:, :others].T
    return np.nan_to_num(hessian + hessian.T, posinf=0, neginf=0) / 2


def coefficients_hessian(objective: LatentObjective, x: Array) -> Array:
    """Forward differences of the gradient in the predictor, along each column."""
    laplace, columns, point = objective.laplace, objective.predictor.columns, objective.point(x)[0]
    here, changes = laplace.evaluate(point).by_mean, np.empty(columns.shape)
    for change, column in zip(changes, columns):
        # A rare level's column is tall, and the error of a difference goes with its largest move.
        step = 5 * STEP / np.abs(column).max()
        change[:] = (laplace.evaluate(replace(point, mean=point.mean + step * column), False).by_mean - here) / step
    return changes @ columns.T


@dataclass
class LatentSurface(Surface):
    """Takes one difference for each coefficient, where a plain surface would take two or four."""

    objective: LatentObjective

    @cached_property
    def _coefficients(self) -> Array:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return coefficients_hessian(self.objective, self.x)
        raise ConvergenceError("The likelihood cannot be computed beside these estimates, so they have no covariance.")

    def _hessian_at(self, x: Array) -> Array:
        others, held = self.objective.fixed.stop, ~self.free
        held[:others] = True
        hessian = replace(self, pinned=held).differences(lambda at: self.objective(at)[1], len(x), x)
        hessian[:others, :others], hessian[others:, :others] = self._coefficients, hessian[:others, others:].T
        return np.nan_to_num((hessian + hessian.T) / 2) * np.outer(self.free, self.free)
