"""The two ways to pool subjects' dynamics: empirical Bayes passes, and the joint random-effects fit."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.formula import Frame
from most_bridge.formula.factor import list_levels
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.dynamics.empirical_bayes import FEWEST_TIMES, informative, run_passes
from most_bridge.likelihood.dynamics.joint import BOX, LOWER, lower_root, normal_rule, triangle
from most_bridge.likelihood.dynamics.joint_search import maximise
from most_bridge.models.dynamics.fit import LINKS, NAMES, PAIRS, DynamicsFit, correlation_of
from most_bridge.models.dynamics.panel import STANDARD, Panel
from most_bridge.models.fit import Key

if TYPE_CHECKING:
    from most_bridge.models.dynamics.call import DynamicsSpec


def _named(panel: Panel, chosen: Array) -> str:
    return list_levels([panel.subjects.levels[at] for at in np.flatnonzero(chosen)])


class EmpiricalBayesFit(DynamicsFit):
    """The population is the prior that a further pass would use. The procedure maximises no overall likelihood."""

    title = "Subject-wise continuous-time dynamics by empirical Bayes"
    llf = np.nan

    def __init__(self, spec: "DynamicsSpec", frame: Frame, panel: Panel) -> None:
        super().__init__(spec, frame, panel)
        self._found = run_passes(panel.series, spec.passes, spec.pooling)
        self.passes, last = self._found.passes, self._found.passes[-1]  # in standard units
        self.optimum, self._error, self.sigma = last.optimum, last.error, last.error * self.units.outcome
        self._centre, self._first_pass = self._found.population.centre, self._found.passes[0]

    @property
    def _posterior(self) -> tuple[Array, Array]:
        return self.passes[-1].raw, self.passes[-1].covariance

    @cached_property
    def _covariance(self) -> Array:  # type: ignore[override]
        sd = self._found.population.sd
        return np.where(np.eye(4), 1, np.nan_to_num(self._correlation("raw"))) * np.outer(sd, sd)

    def _correlation(self, scale: str) -> Array:
        """Of the last estimates, winsorised if the fit is robust."""
        raw = self._posterior[0][informative(self.panel.series)]
        raw = np.clip(raw, *self.spec.pooling.bounds(raw))
        # Natural values in standard units differ from the caller's by positive factors only.
        return correlation_of(np.cov((raw if scale == "raw" else STANDARD.natural(raw)).T))

    def history(self, scale: str = "natural") -> pd.DataFrame:
        """Every pass's estimates, indexed by pass, from 1, and subject."""
        tables = [self._by_subject(self._on_scale(done.raw, scale)) for done in self.passes]
        return pd.concat(dict(enumerate(tables, 1)), names=["pass"])

    @property
    def priors(self) -> pd.DataFrame:
        """The raw-scale prior of each pass, and the error SD that the pass found."""
        units = self.units
        tables = [
            pd.DataFrame(
                {
                    "centre": units.raw(done.prior.centre),
                    "sd": done.prior.sd * units.stretch,
                    "error": done.error * units.outcome,
                },
                NAMES,
            )
            for done in self.passes
        ]
        return pd.concat(dict(enumerate(tables, 1)), names=["pass", "name"])

    @property
    def outliers(self) -> pd.Index:
        """The subjects more than `mads` MADs from the rest, who do not inform the error SD."""
        return self.panel.labels[self._found.outliers]

    def cov_params(self) -> pd.DataFrame:
        """All NaN: see the notes."""
        return pd.DataFrame(np.nan, NAMES, NAMES)

    @property
    def _others_uncertainty(self) -> Uncertainty:
        uncertainty = Uncertainty.regular(np.full(11, np.nan))
        uncertainty.boundary[-1] = self._error_is_zero
        return uncertainty

    def loglik_at(self, estimates: pd.Series) -> float:
        raise SpecError('Empirical Bayes has no overall likelihood. Use method="joint".')

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        raise SpecError('Empirical Bayes has no overall likelihood to profile. Use method="joint".')

    @property
    def _facts(self) -> dict[str, str]:
        return super()._facts | {"Passes": f"{self.spec.passes}, {'robust' if self.spec.robust else 'not robust'}"}

    @property
    def _model_notes(self) -> list[str]:
        notes, short = super()._model_notes, ~informative(self.panel.series)
        if short.any():
            notes.append(
                f"Fitted but left out of the prior, with under {FEWEST_TIMES} times: {_named(self.panel, short)}."
            )
        if self._found.outliers.any():
            notes.append(f"Outliers, fitted but left out of the error SD: {_named(self.panel, self._found.outliers)}.")
        return [
            *notes,
            'Only subjects have intervals here. For a likelihood and population intervals, use method="joint".',
        ]


class JointFit(DynamicsFit):
    """Raw values are multivariate normal, and each subject's estimates are their posterior means."""

    title = "Subject-wise continuous-time dynamics with random effects, by ML"

    def __init__(self, spec: "DynamicsSpec", frame: Frame, panel: Panel) -> None:
        super().__init__(spec, frame, panel)
        start = run_passes(panel.series, spec.passes, spec.pooling)
        self._wild, self._first_pass = start.outliers, start.passes[0]
        if self._wild.any():
            # The likelihood must hold every subject, so start from a prior that does.
            start = run_passes(panel.series, spec.passes, replace(spec.pooling, robust=False))
        self._found = maximise(panel.series, start)
        self.optimum, self.nodes = self._found.optimum, self._found.rule.nodes
        self.quadrature_error = self._found.accuracy
        self.llf = self._in_caller_units(self.optimum.value)
        self._centre, root, self._error = self._found.rule.unpack(self.optimum.x)
        self._covariance, self.sigma = root @ root.T, float(self._error * self.units.outcome)

    @property
    def remedy(self) -> str:
        """Why a search that failed probably did."""
        if self._wild.any():
            cause = f"These subjects are outliers: {_named(self.panel, self._wild)}. Correct or drop them"
        elif self._drifts_away:
            cause = "The series do not return to a level, so mean has no finite estimate. Remove any trend"
        else:
            cause = "The data may be too few for a full covariance. Add subjects or visits"
        return f'{cause}, or use method="empirical_bayes".'

    def _in_caller_units(self, value: float) -> float:
        return float(-value - self.nobs * np.log(self.units.outcome))

    @cached_property
    def _posterior(self) -> tuple[Array, Array]:
        return self._found.rule.posterior(self.optimum.x)

    def _correlation(self, scale: str) -> Array:
        """Of the fitted population."""
        if scale == "raw":
            return correlation_of(self._covariance)
        nodes, weights = normal_rule(11, 4)
        natural = STANDARD.natural(self._centre + nodes @ lower_root(self._covariance).T)
        return correlation_of(np.cov((natural - natural[0]).T, aweights=weights))

    def _natural(self, x: Array) -> Array:
        centre, root, error = self._found.rule.unpack(x)
        return self._reported(centre, root @ root.T, error)

    @cached_property
    def _surface(self) -> Surface:
        x = self.optimum.x
        pinned = np.concatenate([np.zeros(4, dtype=bool), triangle(x)[LOWER] == 0, [False]])
        return Surface(self._found.coarse, x, BOX, self._natural, LINKS, pinned)

    def cov_params(self) -> pd.DataFrame:
        slopes = self._surface.jacobian[:4]
        lost = np.where(self._surface.uncertainty.unidentified[:4], np.nan, 1)
        return pd.DataFrame(slopes @ self._surface.covariance @ slopes.T * np.outer(lost, lost), NAMES, NAMES)

    @property
    def _others_uncertainty(self) -> Uncertainty:
        whole = self._surface.uncertainty
        return Uncertainty(whole.se[4:], whole.boundary[4:], whole.unidentified[4:])

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        return profile_limits(self._surface, list(self._index).index(key), quantile)

    def loglik_at(self, estimates: pd.Series) -> float:
        values = self._given(estimates)
        units, correlation = self.units, np.eye(4)
        correlation[PAIRS] = correlation[PAIRS[::-1]] = np.nan_to_num(values[8:14])
        signed = np.concatenate([values[:2] / units.rates, values[14:]])
        if not (np.isfinite(values[:8]).all() and (signed > 0).all() and np.linalg.eigvalsh(correlation)[0] > -1e-8):
            raise SpecError("estimates must be like fit.estimates, with drift below 0 and a valid covariance.")
        root = (values[4:8] / units.stretch)[:, None] * lower_root(correlation)
        x = self._found.rule.pack(units.standard(units.from_natural(values[:4])), root, values[14] / units.outcome)
        with np.errstate(all="ignore"):
            return self._in_caller_units(self._found.rule.adapted(x, self.nodes)(x)[0])

    @property
    def _model_notes(self) -> list[str]:
        notes, rank = super()._model_notes, np.count_nonzero(np.diag(triangle(self.optimum.x)))
        if rank < 4:
            notes.append(
                f"The covariance between subjects is singular, with rank {rank} of 4, and the intervals take that rank "
                "as known. Subjects' intervals may be too narrow."
            )
        if self._wild.any():
            notes.append(
                f"The joint fit is not robust, and these subjects are outliers: {_named(self.panel, self._wild)}."
            )
        if self.quadrature_error > 0.01:
            notes.append(f"The log-likelihood is accurate to about {self.quadrature_error:.1g}.")
        return notes
