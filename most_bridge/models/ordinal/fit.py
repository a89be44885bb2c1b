"""A fitted cumulative-link model: what `orm` and the ordinal `most` share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Factor, Frame
from most_bridge.inference.loading_search import same_peak
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.likelihood.ordinal.fixed_rule import FixedRule
from most_bridge.likelihood.ordinal.independent import IndependentLikelihood, Solution
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.likelihood.ordinal.marginal import MarginalLikelihood
from most_bridge.likelihood.ordinal.search import maximise
from most_bridge.likelihood.ordinal.separation import find_separation, open_ends, uncrossed
from most_bridge.likelihood.ordinal.settling import Settler
from most_bridge.models.extremes import refuse_wild_partial, require_agreement, tamed
from most_bridge.models.fit import Fit, Key, Parameters
from most_bridge.models.ordinal.design import Outcome, Predictors, Scaling
from most_bridge.models.ordinal.inference import Inference
from most_bridge.models.ordinal.prediction import Prediction
from most_bridge.models.ordinal.profile import OrdinalProfiles
from most_bridge.structures.loading import DecayLoading, Loading

MOST_FIXED_RULE = 300
FEW_CLUSTERS = 30


@dataclass(frozen=True)
class OrdinalModel:
    """The rows used, and what to fit to them. `cluster` and `weights` come with the names of their columns."""

    frame: Frame
    outcome: Outcome
    formula: Any
    link: CumulativeLink
    partial: str | None = None
    constraint: Any = None
    contrasts: Any = None
    weights: Array | None = None
    cluster: tuple[str, Factor] | None = None
    subjects: Factor | None = None
    loading: Loading | None = None
    nodes: int | None = None


class OrdinalFit(OrdinalProfiles, Prediction, Inference, Fit):
    """P(y >= level) = F(intercept + x'beta + partial terms + w u), for a standard normal u of each subject.

    `theta` holds the intercepts, the coefficients and the loading's working parameters. `separated` names the
    parameters that have no finite estimate, and `nodes` is the number of quadrature nodes.
    """

    def _estimate(self, model: OrdinalModel) -> None:
        self.link, self.outcome, self.subjects, self.loading = model.link, model.outcome, model.subjects, model.loading
        self._cluster, self._stated_nodes, self.nodes = model.cluster, model.nodes, 0
        self.predictors, matrix, partial, offset = Predictors.fit(
            model.formula, model.partial, model.constraint, model.frame, model.outcome, model.contrasts
        )
        self._check(model)
        # Tiny weights would make any start look converged. With a random effect their size is part of the model.
        self._unit = 1.0 if model.weights is None or self.loading else min(1.0, float(model.weights.mean()))
        weights = None if model.weights is None else model.weights / self._unit
        self._scaling = Scaling(self.predictors, matrix, partial, offset)
        del matrix
        self._rows = self._scaling.rows(self.outcome.codes, weights)
        self._record(self._maximise())
        if self._evaluation is not None and self._separation.directions.size:
            self._look_past_wild_rows(model.frame)
        if self._evaluation is None:
            return
        if partial.shape[1]:
            self._require_probabilities(partial, model.frame.index)
        if self.converged and self._fixed_inverse is None:
            self.optimum = replace(self.optimum, converged=False, message="the search ended at a saddle point")

    def _record(self, solution: Solution) -> None:
        self.optimum, self._evaluation = solution.optimum, solution.evaluation
        self.llf = -self.optimum.value * self._unit
        self.nobs, self.n_parameters = len(self._rows), len(self.optimum.x)
        self.theta = self._scaling.natural(self.optimum.x)
        if (found := self._evaluation) is not None:
            self._separation = find_separation(self._rows, found.upper_slope, found.lower_slope)

    def _look_past_wild_rows(self, frame: Frame) -> None:
        """Fit again on the scale of the other rows, if the separation may be the work of a few wild values."""
        matrix, partial, offset = self.predictors.matrices(frame)
        if self.predictors.partial_design is not None:
            names = [self.predictors.partial_design.names[source] for source in self.predictors.sources]
            refuse_wild_partial(partial, names, frame.index)
        ends = open_ends(self._rows, self._evaluation.upper_slope, self._evaluation.lower_slope)
        separated = self._infinite[self._rows.intercepts :][: matrix.shape[1]]
        del self._infinite
        if (tame := tamed(matrix, ends[0] | ends[1], separated)) is None:
            return
        excess = matrix - tame
        self._scaling, main = Scaling(self.predictors, tame, partial, offset), matrix.shape[1]
        rows = self._scaling.rows(self.outcome.codes, self._rows.weights)
        self._rows, self.nodes = replace(rows, columns=rows.columns.copy()), 0
        self._rows.columns[:main] += (excess @ self._scaling.transform[:main, :main]).T
        without = IndependentLikelihood(rows, self.link)
        start = without.solve(without.start(), tolerance=1e-2).optimum
        loss = -start.value - IndependentLikelihood(self._rows, self.link).loglik(start.x)
        require_agreement(loss, matrix, tame, self.predictors.names, frame.index)
        self._record(self._maximise(start.x))

    def _check(self, model: OrdinalModel) -> None:
        if model.cluster is not None and len(model.cluster[1].values) < 2:
            raise DataError(f"Standard errors cannot be clustered by {model.cluster[0]}, which has one value.")
        if self.loading is None:
            return
        assert self.subjects is not None
        if len(self.subjects.values) < 2 or len(self.subjects.values) == len(self.subjects):
            which = "there is one subject" if len(self.subjects.values) < 2 else "no subject has two rows"
            raise DataError(f"A random effect cannot be estimated: {which}. Fit the model without one.")
        if model.cluster is not None:
            own = np.empty(len(self.subjects.values), dtype=np.intp)
            own[self.subjects.codes] = model.cluster[1].codes
            split = self.subjects.codes[own[self.subjects.codes] != model.cluster[1].codes]
            if len(split):
                raise DataError(
                    f"Subject {self.subjects.levels[split[0]]} is in more than one {model.cluster[0]}. With a random "
                    "effect, each cluster must hold whole subjects."
                )
        if model.nodes is not None:
            size = self.outcome.size + len(self.predictors.names)
            refuse_past(MOST_FIXED_RULE, size, "The number of parameters", "Leave out nodes.")

    def _solver(self) -> Any:
        """A fresh one for each use, because a solver remembers where it has been."""
        if self.loading is None:
            return IndependentLikelihood(self._rows, self.link)
        assert self.subjects is not None
        likelihood = MarginalLikelihood(self._rows, self.link, self.subjects.codes, self.loading)
        if self._stated_nodes is not None:
            return FixedRule(likelihood, self._stated_nodes)
        return Settler(likelihood, self.nodes) if self.nodes else Settler(likelihood)

    def _maximise(self, start: Array | None = None) -> Solution:
        independent = IndependentLikelihood(self._rows, self.link)
        start = independent.start() if start is None else start
        if self.loading is None:
            return independent.solve(start)
        solver = self._solver()
        self._without_effect = independent.solve(start, tolerance=1e-2).optimum
        maximum = maximise(solver.likelihood, self._without_effect)
        solution, self.nodes = maximum.solution, maximum.nodes
        self._pinned, self._peaks_met, self._rivals = maximum.pinned, maximum.peaks, maximum.rivals
        if isinstance(solver, FixedRule) and solution.optimum.converged:
            self.nodes, self._peaks_met, self._rivals = solver.nodes, [], []
            if not self._pinned.any():
                solution = solver.measured(solver.solve(solution.optimum.x))
                if abs(solution.optimum.x[-1]) < 1e-3:
                    self._pinned[-1] = True
                    solution = solver.measured(solver.solve(solution.optimum.x, self._box.holding(-1, 0.0)))
        if (found := solution.evaluation) is None:
            return solution
        slopes = {name: getattr(found, name) for name in ("upper_slope", "lower_slope", "weight_slope")}
        in_order = {name: solver.likelihood.panel.original_rows(values) for name, values in slopes.items()}
        return replace(solution, evaluation=replace(found, **in_order))

    @cached_property
    def _peaks(self) -> list[Optimum]:
        """For `rho_profile`: optima at each scanned `rho`, which a survey does not visit."""
        assert isinstance(self.loading, DecayLoading)
        solver, best, scan = self._solver(), self.optimum, self.loading.scan()
        peaks = self._peaks_met or maximise(solver.likelihood, self._without_effect, surveying=False).peaks or []
        if any(peak.x[-1] in scan[1:-1] and same_peak(best, peak) for peak in peaks):
            return peaks
        # The best peak is on a ridge that the scan did not follow.
        return peaks + [solver.rough(np.append(best.x[:-1], at), solver.box.holding(-1, at)) for at in scan]

    def _require_probabilities(self, partial: Array, labels: pd.Index) -> None:
        x = uncrossed(self._rows, self.optimum.x, self._separation, self._spacings, partial)
        self.optimum, self.theta = replace(self.optimum, x=x), self._scaling.natural(x)
        intercepts, _, gamma, _ = self.split()
        step = max(1, 4_000_000 // len(intercepts))
        for start in range(0, len(partial), step):
            self.predictors.cuts(intercepts, gamma, partial[start : start + step], labels[start : start + step])

    def _spacings(self, working: Array, partial: Array) -> Array:
        """The gaps between neighbouring cuts, for each row of `partial`. They are linear in `working`."""
        intercepts, _, gamma, _ = self.split(self._scaling.directions(working))
        return -np.diff(intercepts + (partial * gamma) @ self.predictors.pattern.T, axis=1).ravel()

    def split(self, theta: Array | None = None) -> tuple[Array, Array, Array, Array]:
        """The intercepts, the main and the partial coefficients, and the loading's working parameters."""
        theta = self.theta if theta is None else theta
        k, size = self._rows.intercepts, self._rows.size
        main = size - self.predictors.pattern.shape[1]
        return theta[:k], theta[k:main], theta[main:size], theta[size:]

    # Estimates

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.outcome.intercept_names() + self.predictors.names, dtype=object)

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.theta[: self._rows.size], index=self._names, copy=True)

    def _loading_keys(self) -> list[Key]:
        return [("loading", name) for name in self.loading.names] if self.loading else []

    @cached_property
    def _others(self) -> Parameters:
        if self.loading is None:
            return Parameters([], np.empty(0), [], np.empty(0, dtype=bool))
        values = self.loading.natural(self.split()[3])
        return Parameters(self._loading_keys(), values, list(self.loading.links), np.zeros(len(values), dtype=bool))

    def loglik_at(self, estimates: pd.Series) -> float:
        values = self._given(estimates)
        theta = values[: self._rows.size]
        if self.loading is not None:
            named = dict(zip(self.loading.names, values[self._rows.size :]))
            theta = np.concatenate([theta, self.loading.working(named)])
        return self._solver().loglik(self._scaling.working(theta)) * self._unit

    def ranef(self) -> pd.DataFrame:
        """The posterior mode of each subject's effect, on the scale of its SD."""
        if self.loading is None or self.subjects is None:
            raise SpecError("This model has no random effect.")
        likelihood = self._solver().likelihood
        modes = likelihood.centre(likelihood.point(self.optimum.x), self._evaluation.centres, 1e-8).mode
        effects = likelihood.panel.original_subjects(modes) * self._signed_sd
        name = getattr(self._subject_name, "text", self._subject_name)
        return pd.DataFrame({"(Intercept)": effects}, index=pd.Index(self.subjects.values, name=name))

    @property
    def _signed_sd(self) -> float:
        """The working scales' joint sign is arbitrary; this SD carries it."""
        assert self.loading is not None
        values, scales = self._others.values, self.loading.scales
        positive = self.loading.working(dict(zip(self.loading.names, values)))
        return float(np.copysign(values[0], positive[:scales] @ self.split()[3][:scales]))

    @property
    def _box(self) -> Box:
        return Box.join(self._rows.size, *([self.loading.box] if self.loading else []))

    # Reporting

    @property
    def _facts(self) -> dict[str, str]:
        facts = {"Outcome": f"{self.outcome.name}, {self.outcome.size} levels, {self.link.name} link"}
        if self.subjects is not None:
            facts["Subjects"] = str(len(self.subjects.values))
        if self.loading is not None:
            facts["Quadrature"] = f"{self.nodes} adaptive nodes" if self.nodes > 1 else "Laplace's approximation"
        facts["Standard errors"] = "observed information"
        if self._cluster is not None:
            facts["Standard errors"] = f"clustered by {self._cluster[0]} ({len(self._cluster[1].values)} clusters)"
        return facts

    @property
    def _model_notes(self) -> list[str]:
        notes = []
        if separated := self.separated:
            names = ", ".join(separated[:12]) + (f" and {len(separated) - 12} more" if len(separated) > 12 else "")
            notes.append(
                f"Separation: no finite estimate exists for {names}, because some outcomes never occur in some rows. "
                "Their values are placeholders, with infinite standard errors. The other results stand."
            )
        if self._cluster is not None:
            count = len(self._cluster[1].values)
            caution = f" With only {count} clusters they may be too small." if count < FEW_CLUSTERS else ""
            notes.append(f"Standard errors are clustered by {self._cluster[0]}.{caution}")
        if self.loading is not None and self._rivals:
            rival = self._rivals[0]
            values = self.loading.natural(rival.x[self._rows.size :])
            where = ", ".join(f"{name} = {value:.3g}" for (_, name), value in zip(self._others.keys[:3], values))
            notes.append(
                f"The likelihood has another peak, {rival.value - self.optimum.value:.2g} lower, at {where}. "
                'Wald intervals do not see it; use intervals(method="profile").'
            )
        if self._stated_nodes is not None:
            method = "Laplace's approximation" if self.nodes == 1 else f"{self.nodes} quadrature nodes"
            notes.append(f"Fitted by {method}, as asked. Leave out nodes to maximise the likelihood itself.")
        return notes
