"""Standard errors and Wald tests of a fitted cumulative-link model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Mask
from most_bridge.errors import refuse_past, require_flags
from most_bridge.formula import Factor
from most_bridge.inference.optimise import Optimum
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.ordinal.covariance import ClusterScores, Covariance, Sandwich, inverse_without
from most_bridge.likelihood.ordinal.rows import Rows
from most_bridge.likelihood.ordinal.separation import Separation
from most_bridge.models.cached import cached_series
from most_bridge.models.ordinal.design import Predictors, Scaling
from most_bridge.structures.loading import Loading

MOST_DENSE = 5000


class Inference:
    """The part of `OrdinalFit` that looks at the information."""

    optimum: Optimum
    theta: Array
    llf: float
    nobs: int
    predictors: Predictors
    loading: Loading | None
    split: Any
    require_convergence: Any
    _cluster: tuple[str, Factor] | None
    _evaluation: Any
    _names: Any
    _pinned: Mask
    _rows: Rows
    _scaling: Scaling
    _separation: Separation
    _unit: float

    @cached_property
    def _fixed_inverse(self) -> Array | None:
        information = self._evaluation.information
        fixed = len(information.corner) - information.loadings
        flat = self._separation.directions
        if information.block is None:
            flat = np.hstack([flat, np.eye(fixed)[:, np.flatnonzero(self._separation.loose)]])
        return inverse_without(information.reduced[:fixed, :fixed], flat[len(information.border) :])

    @cached_property
    def _loading_surface(self) -> Surface:
        """The loading's parameters, with all others profiled out."""
        assert self.loading is not None
        size, reduced = self.loading.size, self._evaluation.information.reduced
        hessian = reduced[-size:, -size:] - reduced[-size:, :-size] @ self._fixed_inverse @ reduced[:-size, -size:]
        x, loading = self.split()[3], self.loading
        return Surface(self._level, x, loading.box, loading.natural, loading.links, self._pinned[-size:], hessian)

    def _level(self, x: Array) -> tuple[float, Array]:
        """The objective at the optimum, which is the only place where the surfaces here ask for it."""
        return -self.llf, np.zeros(len(x))

    @cached_property
    def _model_covariance(self) -> Covariance:
        self.require_convergence()
        information, corner = self._evaluation.information, self._fixed_inverse
        assert corner is not None
        if self.loading is not None:
            size = self.loading.size
            follow = np.vstack([-corner @ information.reduced[:-size, -size:], np.eye(size)])
            fixed, corner = corner, follow @ self._loading_surface.covariance @ follow.T
            corner[:-size, :-size] += fixed
        lift = self._scaling.directions(np.vstack([-information.response, np.eye(len(corner))]))
        return Covariance(information, corner, lift, 1 / self._unit)

    @cached_property
    def _covariance(self) -> Covariance:
        model, found = self._model_covariance, self._evaluation
        if self._cluster is None:
            return model
        loading_scores = np.empty((0, self.nobs))
        if self.loading is not None:
            loading_scores = self.loading.jacobian(self.split()[3]).T * found.weight_slope
        scores = ClusterScores(self._rows, found.upper_slope, found.lower_slope, loading_scores, self._cluster[1].codes)
        return Sandwich(found.information, model.corner, model.lift, scores)

    def covariance_times(self, right: Array) -> Array:
        """The covariance of `theta` times a matrix. Flat directions and boundaries count as known."""
        return self._covariance.times(np.asarray(right, dtype=float))

    @cached_property
    def _infinite(self) -> Mask:
        k, (directions, loose) = self._rows.intercepts, self._separation
        size = np.concatenate([np.ones(k), np.linalg.norm(self._scaling.transform, axis=1)])
        infinite = np.abs(self._scaling.directions(directions)).max(axis=1, initial=0) > 1e-6 * size
        infinite[:k] |= loose
        return infinite

    @property
    def separated(self) -> list[str]:
        """The parameters that separation leaves without a finite estimate."""
        return list(self._names[self._infinite]) if self._evaluation is not None and self._infinite.any() else []

    @cached_series
    def bse(self) -> pd.Series:
        variances = self._covariance.diagonal(self.optimum.x[: self._rows.intercepts])[: self._rows.size]
        return pd.Series(np.where(self._infinite, np.inf, np.sqrt(np.maximum(variances, 0))), index=self._names)

    def cov_params(self, intercepts: bool = True) -> pd.DataFrame:
        """The covariance of `params`, or of the coefficients alone. A separated parameter's variance is infinite."""
        require_flags(intercepts=intercepts)
        first, size = 0 if intercepts else self._rows.intercepts, self._rows.size
        remedy = "Use cov_params(intercepts=False), bse or covariance_times."
        refuse_past(MOST_DENSE, size - first, "The number of parameters", remedy)
        matrix = self.covariance_times(np.eye(len(self.theta), size - first, -first))[first:size]
        matrix, infinite = (matrix + matrix.T) / 2, self._infinite[first:]
        matrix[infinite] = matrix[:, infinite] = np.nan
        matrix[infinite, infinite] = np.inf
        return pd.DataFrame(matrix, index=self._names[first:], columns=self._names[first:])

    @cached_property
    def _others_uncertainty(self) -> Uncertainty:
        if self.loading is None:
            return Uncertainty.regular(np.empty(0))
        surface = self._loading_surface
        if self._cluster is None:
            return surface.uncertainty
        robust = self._covariance.corner[-self.loading.size :, -self.loading.size :]
        with np.errstate(invalid="ignore"):
            se = np.sqrt(np.einsum("ij,jk,ik->i", surface.jacobian, robust, surface.jacobian))
        return replace(surface.uncertainty, se=np.where(np.isnan(surface.uncertainty.se), np.nan, se))

    def anova(self) -> pd.DataFrame:
        """A Wald test of each term given the others, and of proportional odds for the partial terms together."""
        from most_bridge.inference.hypotheses import wald_table

        design, (_, beta, gamma, _) = self.predictors.design, self.split()
        estimates, covariance = np.append(beta, gamma), self.cov_params(intercepts=False).to_numpy()
        terms = {name: np.flatnonzero(design.assign[1:] == at) for at, name in enumerate(design.term_labels, 1)}
        if len(gamma):
            terms["(partial odds)"] = len(beta) + np.arange(len(gamma))
        return wald_table(estimates, covariance, terms)
