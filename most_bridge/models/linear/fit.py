"""The result of `gls` and `lme`."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.errors import ConvergenceError, SpecError, require_choice, require_flags, require_share
from most_bridge.formula import Formula, Frame
from most_bridge.formula.factor import list_levels
from most_bridge.inference.optimise import Box
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.gaussian.engine import Evaluation
from most_bridge.models.cached import cached_series
from most_bridge.models.fit import Key, Parameters
from most_bridge.models.gaussian_shared import hessian_with_sigma
from most_bridge.models.linear.checks import ResidualChecks
from most_bridge.models.linear.covariances import Covariances
from most_bridge.models.linear.problem import LinearProblem
from most_bridge.models.linear.profile import LinearProfiles
from most_bridge.models.linear.testing import CoefficientTests
from most_bridge.structures.parameters import LOG

if TYPE_CHECKING:
    from most_bridge.models.linear.call import LinearSpec

MOST_FLAT_DIRECTIONS = 10


class LinearFit(LinearProfiles, CoefficientTests, Covariances, ResidualChecks):
    """A fitted gls or lme model."""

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
        self.evaluation = self.solution.evaluation()
        # The surface has sigma among its parameters, as nlme's intervals do.
        self.objective = objective.variant(explicit_sigma=True)
        self.x = np.append(self.optimum.x, [np.log(self.evaluation.variance) / 2] * (spec.sigma is None))
        self.sigma, self.effect_unit = map(float, self.objective.units(self.x))

    @cached_series
    def params(self) -> pd.Series:
        return pd.Series(self.problem.regression.coefficients(self.evaluation.coefficients), index=self._names)

    @property
    def _likelihood_rows(self) -> int:
        return self.nobs - len(self.design.names) * (self.spec.method == "REML")

    @property
    def bic(self) -> float:
        return float(np.log(self._likelihood_rows) * self.n_parameters - 2 * self.llf)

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
        hessian = hessian_with_sigma(self.optimum, self._likelihood_rows) if extra else None
        surface = Surface(self.objective, self.x, box, self.objective.natural, self._others.links, pinned, hessian)
        return self.problem.with_exact_derivatives(surface)

    @property
    def _others_uncertainty(self) -> Uncertainty:
        found, correlation = self.surface.uncertainty, self.problem.correlation
        if correlation is None or correlation.inestimable is None:
            return found
        unseen = np.zeros(len(found.se), dtype=bool)
        unseen[[component == "correlation" for component, _ in self._others.keys]] = correlation.inestimable
        return Uncertainty(found.se, found.boundary & ~unseen, found.unidentified | unseen)

    @property
    def _despite_unidentified(self) -> str:
        """A random effect whose groups are fixed effects too leaves the likelihood alone, but not their variances."""
        transform = self.problem.regression.transform

        def variances(found: Evaluation) -> np.ndarray:
            return ((found.root @ transform.T) ** 2).sum(axis=0) * found.variance

        here, moves = variances(self.evaluation), np.zeros(len(transform), dtype=bool)
        for direction in self.surface.flat.T[:MOST_FLAT_DIRECTIONS]:
            with suppress(np.linalg.LinAlgError):
                there = variances(self.objective.evaluate(self.surface.box.clip(self.x + 1e-4 * direction)))
                moves |= np.abs(there / here - 1) > 1e-6
        if not moves.any():
            return super()._despite_unidentified
        names = list_levels([name for name, moved in zip(self.design.names, moves) if moved], 4)
        return f"The standard errors of {names} change with them, so they mean nothing. The other results stand."

    def _exact_limits(self, level: float) -> dict[Key, tuple[float, float]]:
        """With nothing else to estimate, sigma's interval is the exact one, as in nlme."""
        from scipy.special import chdtri

        if self.objective.size or self.spec.sigma is not None:
            return {}
        rows = self._likelihood_rows
        lower, upper = self.sigma * np.sqrt(rows / chdtri(rows, np.array([1 - level, 1 + level]) / 2))
        return {("sigma", "sigma"): (lower, upper)}

    def loglik_at(self, estimates: pd.Series) -> float:
        """The log-likelihood at these parameters, with the coefficients profiled out."""
        natural = self._given(estimates)[len(self.params) :]
        with np.errstate(all="ignore"):
            return -float(self.objective.variant(repair=True).value(self.objective.working(natural)))

    def predict(
        self,
        new: Any = None,
        level: int | None = None,
        *,
        interval: str | None = None,
        coverage: float = 0.95,
        serial: bool = False,
    ) -> Any:
        """Expected outcomes. A group that the fit did not see, or none, has random effects of 0.

        With `interval`, a table of estimate, se, df, lower and upper: "confidence" for the expected outcome, or
        "prediction" for a new one, which also varies by its residual and by the effects of groups that are not known.
        `serial` uses the correlation of a new row's residual with the observed ones of its series.
        """
        from most_bridge.models.linear.prediction import predictions

        require_flags(serial=serial)
        depth = self._level(level)
        if new is None and interval is None and not serial:
            return self.fitted(level).rename("prediction")
        if serial and (self.problem.correlation is None or depth < len(self.problem.random)):
            raise SpecError("serial=True needs a correlation structure, and every level of the random effects.")
        frame = self.frame.take(np.sort(self.rows)) if new is None else Frame(new, self.frame.functions)
        if interval is None:
            mean = predictions(self, frame, depth, None, True)[0] if serial else self._expected(frame, depth)
            return pd.Series(mean, index=frame.index, name="prediction")
        from scipy.special import stdtrit

        require_choice("interval", interval, ("confidence", "prediction"))
        require_share("coverage", coverage)
        (mean, se), df = predictions(self, frame, depth, interval, serial), self._prediction_df
        half = stdtrit(df, (1 + coverage) / 2) * se
        columns = {"estimate": mean, "se": se, "df": df, "lower": mean - half, "upper": mean + half}
        return pd.DataFrame(columns, index=frame.index)

    @property
    def _prediction_df(self) -> float:
        """The fewest of any coefficient or of the outermost groups, whose variance is the least well known."""
        outermost = [grouping.count - 1 for grouping in self.problem.arrangement.groupings[:1]]
        return float(max(min([*self.df, *outermost], default=self.nobs), 1))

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
        for part in self.problem.variance:
            formula = part.function.formula
            if part.function.by_stratum_only and formula.covariates and not formula.groups:
                notes.append(f"varIdent has no strata, so all variances are equal. Write ~ 1 | {formula.rhs.text}.")
        return [*notes, *self.solution.notes, *self._test_notes]
