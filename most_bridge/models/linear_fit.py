"""The result of `gls` and `lme`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError
from most_bridge.formula import Formula, Frame
from most_bridge.inference.optimise import Box
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.models.fit import Key, Parameters
from most_bridge.models.gaussian_shared import HeldCoefficient, hessian_with_sigma
from most_bridge.models.linear_problem import LinearProblem
from most_bridge.models.linear_rows import RowResults
from most_bridge.structures.parameters import LOG

if TYPE_CHECKING:
    from most_bridge.models.linear import LinearSpec


class LinearFit(RowResults):
    """Under ML, standard errors follow nlme accessor by accessor: `bse` is inflated by sqrt(N / (N - p)), and so
    are `cov_params` and `intervals` for gls, but not for lme."""

    spec: "LinearSpec"
    sigma: float

    def __init__(self, spec: "LinearSpec", formula: Formula, data: Any) -> None:
        self.spec, self.frame = spec, Frame(data, spec.functions)
        self.problem = problem = LinearProblem(spec, formula, self.frame)
        self.design, self.exog, self.endog = problem.design, problem.exog, problem.endog
        self.rows, self.nobs = problem.arrangement.rows, len(problem.endog)
        self.title = (
            f"{'Linear mixed-effects model' if spec.random else 'Generalised least squares'} fit by {spec.method}"
        )
        self.solution = problem.solve()
        self.optimum, objective = self.solution.optimum, self.solution.objective
        if not np.isfinite(self.optimum.value):
            raise ConvergenceError(
                f"{spec.model} found no parameters at which the covariance is positive definite. "
                "Check the values that are held, and the times for near repeats."
            )
        self.llf = -float(self.optimum.value)
        self.n_parameters = len(self.design.names) + objective.size + (spec.sigma is None)
        self.evaluation = objective.evaluate(self.optimum.x)
        # The surface has sigma among its parameters, as nlme's intervals do.
        self.objective = objective.variant(explicit_sigma=True)
        self.x = np.append(self.optimum.x, [np.log(self.evaluation.variance) / 2] * (spec.sigma is None))
        self.sigma, self.effect_unit = map(float, self.objective.units(self.x))

    @cached_property
    def params(self) -> pd.Series:
        return pd.Series(self.problem.regression.coefficients(self.evaluation.coefficients), index=self._names)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.design.names, dtype=object)

    @cached_property
    def _covariance(self) -> Array:
        """That of the coefficients, before any inflation."""
        return self.problem.regression.covariance(self.evaluation.covariance * self.evaluation.variance)

    @property
    def _inflation(self) -> float:
        return self.nobs / (self.nobs - len(self.design.names)) if self.spec.method == "ML" else 1.0

    def cov_params(self) -> pd.DataFrame:
        covariance = self._covariance * (1.0 if self.spec.random else self._inflation)
        return pd.DataFrame(covariance, index=self._names, columns=self._names)

    @cached_property
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(self._covariance.diagonal() * self._inflation), index=self._names)

    @property
    def _interval_se(self) -> Array:
        return np.sqrt(self._covariance.diagonal() * (1.0 if self.spec.random else self._inflation))

    @cached_property
    def df(self) -> pd.Series:
        """nlme's: N - p for gls, and for lme those of the level at which each term varies."""
        groupings, assign = self.problem.arrangement.groupings, self.design.assign
        if not groupings:
            return pd.Series(float(self.nobs - len(assign)), index=self._names)
        # A column's level is the outermost one within whose groups it is constant; 0 is the whole table.
        constants = [
            self.exog == self.exog[0],
            *(self.exog == self.exog[each.first_rows[each.codes]] for each in groupings),
        ]
        level = np.sum([~constant.all(axis=0) for constant in constants], axis=0)
        units = np.array([np.sum(level == 0), *(each.count for each in groupings), self.nobs])
        df = np.diff(units) - np.bincount(level, minlength=len(units))[1:]
        return pd.Series(np.append(df.max(), df)[level].astype(float), index=self._names)

    @property
    def bic(self) -> float:
        rows = self.nobs - len(self.design.names) * (self.spec.method == "REML")
        return float(np.log(rows) * self.n_parameters - 2 * self.llf)

    @cached_property
    def _others(self) -> Parameters:
        problem = self.problem
        parts: list[tuple[str, Any]] = [("random", level) for level in problem.random]
        parts += [("correlation", problem.correlation)] * (problem.correlation is not None)
        parts += [("variance", part) for part in problem.variance]
        keys = [(component, name) for component, part in parts for name in part.names]
        held = [
            np.zeros(len(part.names), dtype=bool) if component == "random" else part.held for component, part in parts
        ]
        return Parameters(
            [*keys, ("sigma", "sigma")],
            self.objective.natural(self.x),
            [*(link for _, part in parts for link in part.links), LOG],
            np.concatenate([*held, [self.spec.sigma is not None]]),
        )

    @cached_property
    def surface(self) -> Surface:
        extra = len(self.x) - self.objective.size
        pinned = np.append(self.solution.pinned, np.zeros(extra, dtype=bool))
        box = Box.join(self.objective.box, extra)
        hessian = hessian_with_sigma(self.optimum, self.objective, self.x)
        return Surface(self.objective, self.x, box, self.objective.natural, self._others.links, pinned, hessian)

    @property
    def _others_uncertainty(self) -> Uncertainty:
        return self.surface.uncertainty

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        if key[0] != "fixed":
            return profile_limits(self.surface, self._others.keys.index(key), quantile)
        if self.spec.method == "REML":
            return None  # The restricted likelihood does not involve the coefficients.
        held = HeldCoefficient(self.problem.regression, self.design.names.index(key[1]))
        objective = self.solution.objective.variant(held_rows=held.rows)
        return held.limits(objective, self.optimum.x, objective.box, self.evaluation.coefficients, quantile)

    def loglik_at(self, estimates: pd.Series) -> float:
        """The log-likelihood at these parameters, with the coefficients profiled out."""
        values = dict(zip(estimates.index, estimates.to_numpy(float)))
        natural = np.array([values.get(key, own) for key, own in zip(self._others.keys, self._others.values)])
        with np.errstate(all="ignore"):
            return -float(self.objective.variant(repair=True)(self.objective.working(natural))[0])

    @property
    def _facts(self) -> dict[str, str]:
        arrangement = self.problem.arrangement
        groupings = arrangement.groupings or [each for each in [arrangement.blocks] if each is not None]
        return {"Groups": ", ".join(f"{each.count} {each.name}" for each in groupings)} if groupings else {}

    @property
    def _model_notes(self) -> list[str]:
        notes, correlation = list(self.problem.arrangement.notes), self.problem.correlation
        if self.evaluation.repaired:
            notes.append(
                "The guard is in use: at these estimates a correlation matrix is not positive definite and was "
                "repaired. No optimum was found that does without it."
            )
        if correlation is not None:
            notes += correlation.notes(self.optimum.x[self.objective.correlation_span])
            if correlation.multimodal and self.solution.rivals:
                peaks = sorted({round(-float(rival.value), 3) for rival in self.solution.rivals}, reverse=True)
                higher = " The fit is the one reached from the value given." * (peaks[0] > self.llf)
                notes.append(f"The likelihood has other peaks, at {', '.join(map(str, peaks[:4]))}.{higher}")
        return notes
