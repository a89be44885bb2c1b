"""The result of `glmm` by the Laplace approximation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.errors import ConvergenceError, DataError, SpecError
from most_bridge.formula import Formula
from most_bridge.inference.profile import region_of
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.inference.spring import QuasiNewton
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.latent.accuracy import accuracy
from most_bridge.likelihood.latent.curvature import LatentSurface
from most_bridge.likelihood.latent.families import Binomial
from most_bridge.likelihood.latent.objective import LatentObjective
from most_bridge.likelihood.latent.search import solve
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.cached import cached_series
from most_bridge.models.fit import Key, Parameters
from most_bridge.models.glmm.rows import LatentRows
from most_bridge.models.profiles import Profiles
from most_bridge.structures.parameters import LOG
from most_bridge.structures.random import BoundRandom
from most_bridge.structures.schedule import series_starts

if TYPE_CHECKING:
    from most_bridge.models.glmm.call import GlmmSpec

THETA = ("dispersion", "theta")


class LaplaceFit(Profiles, LatentRows):
    """Standard errors come from the Hessian in all parameters together, as glmmTMB's do."""

    def __init__(self, spec: "GlmmSpec", formula: Formula, data: Any) -> None:
        super().__init__(spec, formula, data)
        self._require_series_within_groups()
        self._require_repeated_outcomes()
        arranged = self.arrangement
        self.title = "Generalised linear mixed model fit by " + ("ML" if spec.family == "gaussian" else "Laplace ML")
        random = [
            BoundRandom(group, each, arranged.frame, spec.contrasts) for group, each in (spec.random or {}).items()
        ]
        correlation = None
        if spec.correlation is not None and arranged.schedule is not None:
            correlation = spec.correlation.bind(arranged.schedule)
        first_rows = [series_starts(grouping.codes) for grouping in arranged.groupings]
        objective = LatentObjective(
            self.family, self.predictor, arranged.starts, random, first_rows, correlation, self.alpha
        )
        self.solution = solve(objective, self._independent)
        self.optimum, self.objective = self.solution.optimum, objective.at_rest()
        if not np.isfinite(self.optimum.value):
            raise ConvergenceError(
                "glmm found no parameters at which the model has a likelihood. Check any held values."
            )
        self.llf, self.n_parameters = -float(self.optimum.value), objective.size
        if objective.gaussian:
            self.sigma = float(np.sqrt(objective.dispersion(self.optimum.x)[0]))

    def _require_series_within_groups(self) -> None:
        levels = group_expressions(self.frame, self.spec.random)
        series = () if self.spec.correlation is None else self.spec.correlation.formula.groups
        if series and set(series) <= set(levels) and series[-1] != levels[-1]:
            raise SpecError(
                f"The latent process must lie within the innermost random level, {levels[-1].text}, but its groups "
                f"are {series[-1].text}. Write | {'/'.join(level.text for level in levels)}."
            )

    def _require_repeated_outcomes(self) -> None:
        blocks = self.arrangement.blocks
        if self._binary and blocks is not None and blocks.count == self.nobs:
            raise DataError(
                f"Each {blocks.name} has one binary outcome, which says nothing of a latent variance. "
                f"Leave out the random effects and correlation of {blocks.name}."
            )

    @property
    def _binary(self) -> bool:
        return isinstance(self.family, Binomial) and self.family.binary

    @cached_series
    def params(self) -> pd.Series:
        return pd.Series(self.objective.coefficients(self.optimum.x), index=pd.Index(self.design.names, dtype=object))

    def cov_params(self) -> pd.DataFrame:
        fixed, transform = self.objective.fixed, self.predictor.transform
        covariance = transform @ self.surface.covariance[fixed, fixed] @ transform.T
        return pd.DataFrame(covariance, index=self.params.index, columns=self.params.index)

    @property
    def latent_sd(self) -> float | None:
        """The standard deviation of the latent process, on the scale of the link."""
        return self._component("latent").get("sd")

    @property
    def theta(self) -> float | None:
        """The negative binomial's size: the variance is mean + mean^2 / theta."""
        return self._component("dispersion").get("theta")

    @cached_property
    def _others(self) -> Parameters:
        objective, correlation = self.objective, self.objective.correlation
        rows = [
            (("random", name), link, False)
            for level in objective.random
            for name, link in zip(level.names, level.links)
        ]
        if correlation is not None:
            rows.append((("latent", "sd"), LOG, False))
            rows += zip([("correlation", name) for name in correlation.names], correlation.links, correlation.held)
        if objective.has_dispersion:
            rows.append((("sigma", "sigma") if objective.gaussian else THETA, LOG, self.alpha is not None))
        keys, links, held = ([row[part] for row in rows] for part in range(3))  # type: Any, Any, Any
        return Parameters(keys, objective.natural(self.optimum.x), links, np.array(held, dtype=bool))

    @cached_property
    def surface(self) -> Surface:
        objective, links, found = self.objective, self._others.links, self.solution
        return LatentSurface(
            objective, self.optimum.x, objective.box, objective.natural, links, found.pinned, sharp=found.sharp
        )

    @property
    def _others_uncertainty(self) -> Uncertainty:
        return self.surface.uncertainty

    @property
    def _explored(self) -> range:
        return range(self.objective.fixed.stop, self.objective.size)

    @property
    def _signless(self) -> list[int]:
        return np.flatnonzero(self.objective.vanishing).tolist()

    def _other_peaks(self) -> list[Landmark]:
        return [Landmark(rival.x, rival.value) for rival in self.solution.rivals]

    def _whole_region(self, landmarks: Sequence[Landmark]) -> Region:
        region = region_of(self.surface, landmarks)
        assert isinstance(region.solve, QuasiNewton)
        return replace(region, solve=replace(region.solve, objective=self.objective.at_rest(False)))

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        objective = self.objective
        if key[0] == "fixed":
            at = self.design.names.index(key[1])
            coefficient = Quantity(lambda x: objective.coefficients(x)[at], se=self.bse.iloc[at], is_linear=True)
            return self._region().limits(coefficient, quantile)
        if key != THETA:
            return self._reported_limits(key, quantile, objective.random)
        # Its inverse is finite at the Poisson.
        inverse = Quantity(lambda x: objective.dispersion(x)[0], LOG)
        se = self._others_uncertainty.se[-1] * inverse.function(self.optimum.x)
        lower, upper = self._region().limits(replace(inverse, se=se), quantile)
        return 1 / upper, 1 / lower if lower > 0 else np.inf

    def loglik_at(self, estimates: pd.Series) -> float:
        """The Laplace log-likelihood at these parameters. Those left out stay at their estimates."""
        values = self._given(estimates)
        with np.errstate(all="ignore"):
            return -float(self.objective(self.objective.working(*np.split(values, [len(self.params)])))[0])

    def _residual_scale(self) -> tuple[float, float]:
        return (0.0, self.sigma) if self.sigma is not None else (self._point.dispersion, 1.0)

    @property
    def _model_notes(self) -> list[str]:
        notes, correlation = [*self.arrangement.notes, *self._outcome_notes], self.objective.correlation
        if correlation is not None:
            notes += correlation.notes(self.optimum.x[self.objective.correlation_span])
            if self._covariance.repaired:
                notes.append("The guard is in use: a correlation matrix of the latent process was repaired.")
            if correlation.multimodal and self.solution.rivals:
                peaks = sorted({round(-float(rival.value), 3) for rival in self.solution.rivals}, reverse=True)
                notes.append(f"The likelihood has other peaks, at {', '.join(map(str, peaks[:4]))}.")
            if self._binary:
                notes.append("With a binary outcome, Laplace's approximation biases the latent process's parameters.")
        if self.solution.false_peaks:
            highest = -min(peak.value for peak in self.solution.false_peaks)
            notes.append(f"A higher peak, at {highest:.3f}, was set aside as an artefact of Laplace's approximation.")
        if self.converged and (found := accuracy(self.objective, self.optimum.x)).doubtful:
            notes.append(
                f"Events are rare, and Laplace's approximation overstates the log-likelihood by roughly "
                f"{found.excess:.0f}. The latent standard deviations are likely to be too large."
            )
        return notes
