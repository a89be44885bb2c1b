"""Penalised quasi-likelihood, as MASS::glmmPQL does it: a weighted `lme` of the linearised outcome, repeated."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError, SpecError, require_choice
from most_bridge.formula import Formula, Name
from most_bridge.inference.surface import Uncertainty
from most_bridge.models.fit import Key, Parameters
from most_bridge.models.glmm.base import GlmmFit
from most_bridge.models.linear.call import lme
from most_bridge.models.linear.fit import LinearFit

if TYPE_CHECKING:
    from most_bridge.models.glmm.call import GlmmSpec

# glmmPQL's rule, which the results depend on: the squared change of the predictor, as a share of its square.
SETTLED = 1e-6
R_ITERATIONS = 10
MOST_ITERATIONS = 100
NO_LIKELIHOOD = 'PQL has no likelihood, so it has no {}. Use method="Laplace".'


class PqlFit(GlmmFit):
    """`working` is the last `lme`, whose estimates, standard errors and degrees of freedom these are."""

    title = "Generalised linear mixed model fit by PQL"
    llf = np.nan
    sigma: float

    def __init__(self, spec: "GlmmSpec", formula: Formula, data: Any) -> None:
        if spec.random is None:
            raise SpecError('method="PQL" needs random effects, as glmmPQL does.')
        if spec.family == "negative_binomial" and spec.theta is None:
            raise SpecError('method="PQL" cannot estimate theta. Give it, as in negative.binomial(theta): theta=2.')
        super().__init__(spec, formula, data)
        x = self.predictor.independent_fit(self.family, self.alpha or 0.0, tolerance=1e-6)[0]
        eta = self.predictor.origin + x @ self.predictor.columns
        for self.iterations in range(1, MOST_ITERATIONS + 1):
            self.working = self._weighted_lme(eta)
            previous, eta = eta, self._linear(None)
            if settled := (eta - previous) @ (eta - previous) < SETTLED * (eta @ eta):
                break
        self.optimum, self.sigma, self.n_parameters = (
            self.working.optimum,
            self.working.sigma,
            self.working.n_parameters,
        )
        if not settled:
            self.optimum = replace(
                self.optimum, converged=False, message=f"PQL did not settle in {MOST_ITERATIONS} iterations"
            )

    def _weighted_lme(self, eta: Array) -> LinearFit:
        spec, columns = self.spec, np.full((2, len(self.frame)), np.nan)
        with np.errstate(all="ignore"):
            score, weight = self.family.score_and_information(eta, self.alpha or 0.0)
            columns[:, self.rows] = eta + score / weight, 1 / weight
        if not (np.abs(columns[:, self.rows]) < 1e13).all():
            raise ConvergenceError(
                'PQL diverged: some fitted values ran to the end of their range. Use method="Laplace".'
            )
        outcome, variance = "working_outcome", "working_variance"
        while outcome in self.frame or variance in self.frame:
            outcome, variance = outcome + "_", variance + "_"
        try:
            return lme(
                replace(self.formula, response=Name(outcome)).text,
                self.frame.assign({outcome: columns[0], variance: columns[1]}),
                random=spec.random,
                correlation=spec.correlation,
                weights=f"~ {variance}",
                method="ML",
                contrasts=spec.contrasts,
            )
        except ConvergenceError as error:
            raise ConvergenceError(f"In iteration {self.iterations} of PQL, {error}") from None

    def _linear(self, level: int | None) -> Array:
        return self.working.fitted(level).to_numpy()[np.argsort(np.argsort(self.rows))]

    def _residual_scale(self) -> tuple[float, float]:
        return self.alpha or 0.0, self.sigma

    @property
    def params(self) -> pd.Series:
        return self.working.params

    def cov_params(self) -> pd.DataFrame:
        return self.working.cov_params()

    @property
    def bse(self) -> pd.Series:  # type: ignore[override]
        return self.working.bse

    @property
    def df(self) -> pd.Series:
        return self.working.df

    @property
    def _interval_se(self) -> Array:
        return self.working._interval_se

    @property
    def _others(self) -> Parameters:
        return self.working._others

    @property
    def _others_uncertainty(self) -> Uncertainty:
        return self.working._others_uncertainty

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        raise SpecError(NO_LIKELIHOOD.format("profile intervals"))

    def loglik_at(self, estimates: pd.Series) -> float:
        raise SpecError(NO_LIKELIHOOD.format("log-likelihood at other parameters"))

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        raise SpecError(NO_LIKELIHOOD.format("model to simulate from"))

    def ranef(self) -> Any:
        """The predicted random effects by group: a table, or for nested levels a dict of tables."""
        return self.working.ranef()

    def predict(self, new: Any = None, level: int | None = None, type: str = "response") -> pd.Series:
        """The expected outcome ("response") or its link ("link"), with random effects up to `level`."""
        require_choice("type", type, ("response", "link"))
        eta = self.working.predict(new, level)
        with np.errstate(over="ignore"):
            return eta if type == "link" else pd.Series(self.family.mean(eta.to_numpy()), eta.index, name=eta.name)

    @property
    def _model_notes(self) -> list[str]:
        notes = [
            *self.working._model_notes,
            *self._outcome_notes,
            "PQL has no likelihood, and is biased for binary outcomes and small counts.",
        ]
        if self.spec.correlation is not None:
            notes.append("The correlation is that of the working residuals, which is lower than a latent process's.")
        if self.iterations > R_ITERATIONS:
            notes.append(
                f"PQL took {self.iterations} iterations. By default glmmPQL stops, silently, at {R_ITERATIONS}."
            )
        return notes

    def __repr__(self) -> str:
        return f"<{self.spec.to_python()}: {self.nobs} rows, {'no likelihood' if self.converged else 'NOT CONVERGED'}>"
