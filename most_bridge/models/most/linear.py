"""The linear transition model, fitted by exact maximum likelihood."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError, SpecError
from most_bridge.formula import Design, Formula
from most_bridge.inference.loading_search import settle_loading
from most_bridge.inference.optimise import Box, Optimum, minimise
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.loaded import LagTie, LoadedObjective
from most_bridge.likelihood.gaussian.objective import evaluation_at
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.search.transition import search_transition
from most_bridge.models.cached import cached_series
from most_bridge.models.fit import Parameters
from most_bridge.models.gaussian_shared import hessian_with_sigma, nesting_factor
from most_bridge.models.most.call import MostSpec, bind_loading
from most_bridge.models.most.linear_rows import LinearMostRows
from most_bridge.models.most.profile import LinearMostProfiles
from most_bridge.structures.loading import TiedLoading
from most_bridge.structures.parameters import LOG
from most_bridge.transition.methods import TransitionMethods
from most_bridge.transition.table import Transitions


def fit_linear_most(spec: MostSpec, transitions: Transitions) -> "LinearMostFit":
    return LinearMostFit(spec, transitions).require_convergence("Try a simpler loading.")


class LinearMostFit(LinearMostProfiles, TransitionMethods, LinearMostRows):
    """Standard errors come from the observed information of all parameters together.

    The lag is correlated with the random effect, so those that `lme` prints, which treat the variances as known, are
    too small.
    """

    title = "Linear Markov transition model fit by ML"

    def __init__(self, spec: MostSpec, transitions: Transitions) -> None:
        formula, frame = Formula.parse(spec.formula), transitions.frame
        assert formula.response is not None
        self.spec, self.transitions, self.frame, self.rows = spec, transitions, transitions.source, transitions.rows
        self.design, self.exog = Design.fit(formula, frame, spec.contrasts)
        self.endog, self.nobs = frame.numeric(formula.response), len(frame)
        offset = self.design.offset(frame)
        self.offset = 0.0 if offset is None else offset
        regression = Regression(self.exog, self.endog - self.offset, self.design.names, formula.response.text)
        self.loading, self.loading_design = bind_loading(spec, transitions)

        profiled = self._objective(regression)
        self.optimum, self._pinned = self._search(profiled)
        if not np.isfinite(self.optimum.value):
            raise ConvergenceError("most found no finite likelihood. Check the outcome for extreme values.")
        self.llf = -float(self.optimum.value)
        self.n_parameters = regression.size + (0 if self.loading is None else self.loading.size) + 1
        self.evaluation = evaluation_at(profiled, self.optimum)
        self.objective = profiled.variant(explicit_sigma=True)
        self.x = np.append(self.optimum.x, np.log(self.evaluation.variance) / 2)
        self.sigma = float(np.sqrt(self.evaluation.variance) * regression.scale)
        self.loading_x = self.optimum.x[profiled.loading_span].copy()
        self.loading_x[: 0 if self.loading is None else self.loading.scales] *= self.sigma
        if spec.loading == "tied":
            self.loading = TiedLoading(transitions.elapsed, self.lag_slope(frame))

    def _objective(self, regression: Regression) -> LoadedObjective:
        transitions, loading = self.transitions, self.loading
        if loading is None:
            return LoadedObjective(GaussianLikelihood(regression, np.zeros(1, dtype=np.intp)), None)
        keys = [transitions.elapsed] if loading.has_rho else list(loading.columns.T)
        slopes = self._slope_design(transitions.frame) if self.spec.loading == "tied" else None
        if slopes is not None:
            if not slopes.any():
                raise SpecError(f'loading="tied" needs the lag, {transitions.lag}, in the formula.')
            keys += list(slopes.T[slopes.any(axis=0)])
            loading = TiedLoading(transitions.elapsed, np.zeros(self.nobs))
        starts, outcome, factor = transitions.starts, self.endog - self.offset, None
        if slopes is None:
            subjects = transitions.subject.codes
            factor = nesting_factor(self.design, transitions.frame, self.exog, outcome, regression, starts, subjects)
        columns, groups = np.ones((1, self.nobs)), [np.arange(len(starts))]
        likelihood = GaussianLikelihood(regression, starts, columns=columns, groups=groups, keys=keys, factor=factor)
        tie = None if slopes is None else LagTie(likelihood, slopes, transitions.elapsed)
        return LoadedObjective(likelihood, loading, tie)

    def _search(self, objective: LoadedObjective) -> tuple[Optimum, Array]:
        self._scan = np.empty(0), np.empty(0)
        if objective.loading is None:
            return minimise(objective, np.empty(0)), np.zeros(0, dtype=bool)
        found = search_transition(objective)
        self._scan = found.rho, -found.values
        return settle_loading(objective.loading, objective, found.optimum)

    @property
    def rho_scan(self) -> pd.DataFrame:
        """For `decay`, the profile log-likelihood, to about 0.01, at the values of `rho` that the search visited."""
        return pd.DataFrame(dict(zip(("rho", "llf"), self._scan)))

    @cached_series
    def params(self) -> pd.Series:
        coefficients = self.objective.likelihood.regression.coefficients(self.evaluation.coefficients)
        return pd.Series(coefficients, index=pd.Index(self.design.names, dtype=object))

    @cached_property
    def _covariance(self) -> Array:
        regression = self.objective.likelihood.regression
        surface, slopes = self.surface, self.optimum.slopes
        if slopes is not None and surface.exact_hessian is not None and self.objective.likelihood.absorbed is None:
            sensitivity = regression.transform @ slopes[:, :-1].T
        else:
            sensitivity = surface.differences(self.objective.coefficients, regression.size)[:, :-1]
        conditional = regression.covariance(self.evaluation.covariance * self.evaluation.variance)
        return conditional + sensitivity @ surface.covariance[:-1, :-1] @ sensitivity.T

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(self._covariance, index=self.params.index, columns=self.params.index, copy=True)

    @cached_property
    def _others(self) -> Parameters:
        names, links = ((), ()) if self.loading is None else (self.loading.names, self.loading.links)
        keys = [*(("loading", name) for name in names), ("sigma", "sigma")]
        return Parameters(keys, self.objective.natural(self.x), [*links, LOG], np.zeros(len(keys), dtype=bool))

    @cached_property
    def surface(self) -> Surface:
        box, pinned = Box.join(self.objective.box, 1), np.append(self._pinned, False)
        hessian = hessian_with_sigma(self.optimum, self.nobs)
        return Surface(self.objective, self.x, box, self.objective.natural, self._others.links, pinned, hessian)

    @property
    def _others_uncertainty(self) -> Uncertainty:
        return self.surface.uncertainty

    def loglik_at(self, estimates: pd.Series) -> float:
        """The log-likelihood with every parameter, the coefficients included, as given."""
        values: dict[Any, float] = dict(zip(self._index, self._given(estimates)))
        regression, tie = self.objective.likelihood.regression, self.objective.tie
        coefficients = np.array([values["fixed", name] for name in self.design.names])
        standard = np.linalg.solve(regression.transform, coefficients - regression.least_squares)
        sigma, own = (
            values["sigma", "sigma"],
            {name: value for (part, name), value in values.items() if part == "loading"},
        )
        loading = np.empty(0) if self.loading is None else self.loading.working(own, sigma)
        tied = np.empty((0, regression.size)) if tie is None else tie.rows
        others = np.linalg.qr(tied.T, mode="complete").Q.T[len(tied) :]
        x = np.concatenate([tied @ standard, loading, [np.log(sigma / regression.scale)], others @ standard])
        return -float(self.objective.variant(held_rows=others)(x)[0])
