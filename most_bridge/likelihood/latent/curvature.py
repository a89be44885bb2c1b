"""The Hessian of the Laplace likelihood. Coefficients may be many and the other parameters are few."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.latent.objective import LatentObjective

STEP = 2e-6


def rough_hessian(objective: LatentObjective, x: Array, gradient: Array) -> Array:
    """Exact but among the coefficients, and there too if the model `is_wide`.

    Their curvature is nearly that of a Gaussian outcome, which costs far less than a difference for each.
    """
    others, hessian = objective.fixed.stop, np.empty((len(x), len(x)))
    if is_wide(objective):
        hessian[:others, :others] = coefficients_hessian(objective, x)
    else:
        hessian[:others, :others] = objective.evaluate(x).system.quadratic_form(objective.predictor.tame)
    for index in range(others, len(x)):
        moved, step = x.copy(), STEP if x[index] + STEP < objective.box.upper[index] else -STEP
        moved[index] += step
        value, there = objective(moved)
        hessian[index] = (there - gradient) / step if np.isfinite(value) else np.nan
    hessian[:others, others:] = hessian[others:, :others].T
    return np.nan_to_num(hessian + hessian.T, posinf=0, neginf=0) / 2


def convex_hessian(objective: LatentObjective, x: Array, gradient: Array) -> Array:
    """The rough one with any negative curvature reversed, so that a step needs no eigenvalues of the whole."""
    hessian, fixed = rough_hessian(objective, x, gradient), objective.fixed
    others = slice(fixed.stop, None)
    _, follow, failed = dposv(hessian[fixed, fixed], hessian[fixed, others]) if fixed.stop else (None, None, True)
    if not failed:
        values, vectors = np.linalg.eigh(hessian[others, others] - hessian[others, fixed] @ follow)
        hessian[others, others] -= 2 * (vectors * np.minimum(values, 0)) @ vectors.T
    return hessian


def is_wide(objective: LatentObjective) -> bool:
    """Whether the coefficients well outnumber the rows of the largest independent group."""
    return bool(objective.fixed.stop > 10 + objective.laplace.independent.sizes.max())


def coefficients_hessian(objective: LatentObjective, x: Array) -> Array:
    """Forward differences of the gradient in the predictor: along each column, or in one row of every group at once."""
    laplace, columns, point = objective.laplace, objective.predictor.tame, objective.point(x)[0]
    here, groups = objective.evaluate(x).by_mean, laplace.independent

    def change(move: Array) -> Array:
        # A rare level's column is tall, and the error of a difference goes with its largest move.
        step = 5 * STEP / np.abs(move).max()
        with np.errstate(all="ignore"):
            return (laplace.evaluate(replace(point, mean=point.mean + step * move), False).by_mean - here) / step

    if not is_wide(objective):
        return np.array([change(column) for column in columns]).reshape(columns.shape) @ columns.T
    from scipy.sparse import csr_array

    first, sizes, places = groups.spread(groups.starts), groups.spread(groups.sizes), np.arange(groups.sizes.max())
    changes = np.array([change(1.0 * (np.arange(len(here)) - first == place)) for place in places]).T
    exists = places < sizes[:, None]
    by_rows = csr_array((changes[exists], (first[:, None] + places)[exists], np.append(0, sizes.cumsum())))
    return columns @ (by_rows @ columns.T)


@dataclass
class LatentSurface(Surface):
    """Takes one difference for each coefficient at most. `sharp` is the search's `rough_hessian` at a sharp peak."""

    objective: LatentObjective
    sharp: Array | None = None

    @cached_property
    def _coefficients(self) -> Array:
        if self.sharp is not None and is_wide(self.objective):
            return self.sharp[self.objective.fixed, self.objective.fixed]
        with suppress(np.linalg.LinAlgError):
            return coefficients_hessian(self.objective, self.x)
        raise ConvergenceError("The likelihood cannot be computed beside these estimates, so they have no covariance.")

    def _without_coefficients(self) -> Surface:
        held = ~self.free
        held[self.objective.fixed] = True
        return replace(self, pinned=held)

    @cached_property
    def jacobian(self) -> Array:
        return self._without_coefficients().differences(self.linked, len(self.links))

    def _hessian_at(self, x: Array) -> Array:
        others = self.objective.fixed.stop
        if self.sharp is not None and x is self.x:
            hessian = self.sharp.copy()
        else:
            hessian = self._without_coefficients().differences(lambda at: self.objective(at)[1], len(x), x)
        hessian[:others, :others], hessian[others:, :others] = self._coefficients, hessian[:others, others:].T
        return np.nan_to_num((hessian + hessian.T) / 2) * np.outer(self.free, self.free)
