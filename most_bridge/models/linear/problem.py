"""A gls or lme spec bound to a table: its arrays, its structures and its likelihood."""

from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.formula import Design, Formula, Frame
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.gaussian import visits
from most_bridge.likelihood.gaussian.absorb import NestingFactor
from most_bridge.likelihood.gaussian.engine import Evaluation, GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.search.moments import moment_covariance
from most_bridge.likelihood.gaussian.search.strategy import Solution, solve, starting_values
from most_bridge.likelihood.gaussian.whole import WholeLikelihood
from most_bridge.models.arrangement import arrange
from most_bridge.models.gaussian_shared import nesting_factor
from most_bridge.models.linear.reweighting import Reweighting
from most_bridge.structures.random import BoundRandom
from most_bridge.structures.variance import bind_variance, variance_formulas

if TYPE_CHECKING:
    from most_bridge.models.linear.call import LinearSpec

# Past this working value, 20 residual SDs, an effect that lies across the columns makes a narrow, curved ridge.
DOMINANT_EFFECT = 3.7


class LinearProblem:
    """Everything here is in the order of `arrangement.rows`."""

    visit_model: visits.VisitModel | None = None

    def __init__(self, spec: "LinearSpec", formula: Formula, source: Frame) -> None:
        assert formula.response is not None
        self.spec, self.response = spec, formula.response
        weighted = [] if spec.weights is None else variance_formulas(spec.weights)
        self.arrangement = arranged = arrange(source, [formula, *weighted], spec.random, spec.correlation)
        frame = arranged.frame
        self.design, self.exog = Design.fit(formula, frame, spec.contrasts)
        self.endog = frame.numeric(formula.response)
        offset = self.design.offset(frame)
        self.offset = 0.0 if offset is None else offset
        self.regression = Regression(self.exog, self.endog - self.offset, self.design.names, formula.response.text)
        self.random = [BoundRandom(group, each, frame, spec.contrasts) for group, each in (spec.random or {}).items()]
        self.correlation = None
        if spec.correlation is not None and arranged.schedule is not None:
            self.correlation = spec.correlation.bind(replace(arranged.schedule, level_free=self._ignores_levels()))
        self.variance = [] if spec.weights is None else bind_variance(spec.weights, frame, arranged.met)
        self.reweighted = [part for part in self.variance if part.uses_fitted]
        if spec.sigma is None and (self.random or (self.correlation is not None and not self.correlation.held.all())):
            self._require_change()

    def _require_change(self) -> None:
        """An outcome that is constant within groups, as a baseline value is, has a likelihood without a maximum."""
        blocks, outcome = self.arrangement.blocks, self.endog - self.offset
        if blocks is None or 2 * len(self.arrangement.starts) > len(outcome):
            return
        if not ((outcome[1:] != outcome[:-1]) & (blocks.codes[1:] == blocks.codes[:-1])).any():
            raise DataError(
                f"{self.response.text} never changes within any {blocks.name}, so there is no variance within them "
                "to model. Fit one row for each."
            )

    def _ignores_levels(self) -> bool:
        starts, regression = self.arrangement.starts, self.regression
        if self.spec.method != "REML" or regression.size < len(starts):
            return False
        sums = np.add.reduceat(regression.standard[:-1], starts, axis=1)
        explained = (sums**2).sum(axis=0) / regression.rows
        return bool((explained > (1 - 1e-9) * np.diff(starts, append=regression.rows)).all())

    def likelihood(self, collapse: bool) -> GaussianLikelihood:
        """With `collapse`, subjects who share a covariance are merged: faster, but with no results by row."""
        starts = self.arrangement.starts
        keys = [key for part in self.variance for key in (part.covariate, part.strata)]
        return GaussianLikelihood(
            self.regression,
            starts,
            correlation=self.correlation,
            columns=np.concatenate([level.columns.T for level in reversed(self.random)]) if self.random else None,
            groups=[grouping.codes[starts] for grouping in reversed(self.arrangement.groupings)],
            restricted=self.spec.method == "REML",
            keys=keys if collapse else None,
            factor=self._nesting_factor() if collapse else None,
        )

    def _nesting_factor(self) -> NestingFactor | None:
        arranged = self.arrangement
        if arranged.blocks is None:
            return None
        outer, outcome = (*arranged.groupings, arranged.blocks)[0].codes, self.endog - self.offset
        return nesting_factor(self.design, arranged.frame, self.exog, outcome, self.regression, arranged.starts, outer)

    @cached_property
    def by_row(self) -> GaussianLikelihood:
        return self.likelihood(collapse=False)

    def objective(self, likelihood: GaussianLikelihood) -> LinearObjective:
        return LinearObjective(likelihood, self.random, self.correlation, self.variance, self.spec.sigma)

    def solve(self) -> Solution:
        solution = Reweighting(self).solve() if self.reweighted else self._solve_once()
        if isinstance(solution.objective.likelihood, WholeLikelihood):
            self.by_row = WholeLikelihood(self.by_row, self.correlation)
        return solution

    def _solve_once(self, turned: bool = False) -> Solution:
        likelihood = self.likelihood(collapse=True)
        if likelihood.source is None:
            self.by_row = likelihood
        objective = self.objective(likelihood)
        if not objective.size:
            return Solution.without_parameters(objective)
        starts = starting_values(objective, self.variance, self.arrangement.starts)
        first = next(starts)
        is_dominant = np.abs(first[: objective.correlation_span.start]).max(initial=0) > DOMINANT_EFFECT
        spread = moment_covariance(likelihood) if is_dominant and not turned and self.random[0].is_general else None
        if spread is not None:
            self.random[0].turn_to(spread)
            vars(self).pop("by_row", None)
            return self._solve_once(turned=True)
        if not visits.suits(objective):
            return solve(objective, chain([first], starts))
        self.visit_model = visits.VisitModel(objective)
        return solve(objective, chain([first], starts), self.visit_model.curvature(first))

    def with_exact_derivatives(self, surface: Surface) -> Surface:
        """The surface at the optimum, with closed forms for its differences, and what a runaway range leaves open."""
        if len(surface.x) == 1 and self.spec.sigma is None:
            rows = self.regression.rows - self.regression.size * (self.spec.method == "REML")
            surface.exact_hessian = np.array([[2.0 * rows]])
            if len(surface.links) == 1:
                surface.uncertainty = Uncertainty.regular(np.array([(2.0 * rows) ** -0.5]))
        elif self.visit_model is not None and surface.free.all():
            surface.exact_hessian = self.visit_model.hessian(surface.x)
            surface.jacobian = self.visit_model.jacobian(surface.x)
        elif self.correlation is not None:
            first = sum(len(level.names) for level in self.random)
            if self.correlation.has_run_away(surface.x[first:][: len(self.correlation.box.lower)]):
                found, lost = surface.uncertainty, np.zeros(len(surface.links), dtype=bool)
                lost[first : first + len(self.correlation.names)] = True
                lost[-1] = self.correlation.schedule.level_free  # sigma then grows without limit
                se = np.where(lost, np.nan, found.se)
                surface.uncertainty = Uncertainty(se, found.boundary & ~lost, found.unidentified | lost)
        return surface

    def effects(self, result: Evaluation) -> list[Array]:
        """From an evaluation of `by_row`, each level's effects on its standardised columns, as (groups, columns)."""
        block_rows = self.arrangement.starts[self.by_row.layout.order]
        effects, last = [], len(result.effects)
        for level, grouping in zip(self.random, self.arrangement.groupings):
            size = len(level.column_names)
            effects.append(np.empty((grouping.count, size)))
            effects[-1][grouping.codes[block_rows]] = result.effects[last - size : last].T * self.regression.scale
            last -= size
        return effects

    def fitted(self, result: Evaluation) -> Array:
        """Fitted values as (levels + 1, rows): the population's, then with each further level's effects."""
        parts = [self.exog @ self.regression.coefficients(result.coefficients) + self.offset]
        for level, grouping, effects in zip(self.random, self.arrangement.groupings, self.effects(result)):
            parts.append(np.einsum("ij,ij->i", level.columns, effects[grouping.codes]))
        return np.cumsum(parts, axis=0)
