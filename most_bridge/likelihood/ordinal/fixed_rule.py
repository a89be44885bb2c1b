"""The approximation by a stated number of Gauss-Hermite nodes, as in `clmm(nAGQ=)`. One node is Laplace's method.

Its error is not negligible, so its gradient must include the movement of the nodes with the parameters.
"""

from dataclasses import replace

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box, minimise
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.ordinal.independent import Penalty, Solution
from most_bridge.likelihood.ordinal.information import Information
from most_bridge.likelihood.ordinal.marginal import Centres, MarginalEvaluation, MarginalLikelihood
from most_bridge.likelihood.ordinal.quadrature import log_rule


class FixedRule:
    def __init__(self, likelihood: MarginalLikelihood, nodes: int) -> None:
        self.likelihood, self.nodes = likelihood, nodes
        self.centres: Centres | None = None

    def evaluate(self, x: Array) -> MarginalEvaluation | None:
        likelihood, panel = self.likelihood, self.likelihood.panel
        point = likelihood.point(x)
        if point is None:
            return None
        # The second call measures the spread at the mode itself, not one step before it.
        centres = likelihood.centre(point, likelihood.centre(point, self.centres, 1e-7))
        rule = log_rule(self.nodes, hermite=True)
        held = likelihood.evaluate(point, centres, rule)
        if held is None:
            return None
        self.centres = mode, spread = centres
        weight, row_mode = point.weight, panel.each_row(mode)

        moments = [[(p * u).sum(0), (p * u * u).sum(0)] for _, _, u, p, _ in likelihood.nodes(point, centres, rule)]
        mean, mean_square = np.concatenate(moments, axis=1)
        by_mode = panel.totals(weight * (held.upper_slope + held.lower_slope)) - mean
        by_spread = (panel.totals(weight * held.weight_slope) - mean_square - mode * by_mode + 1) / spread

        here, above, below = (likelihood.terms_at(point, weight * row_mode + step) for step in (0, 1e-4, -1e-4))
        upper_third = (above.upper_curvature - below.upper_curvature) / 2e-4
        lower_third = (above.lower_curvature - below.lower_curvature) / 2e-4
        curvature, third = here.upper_curvature + here.lower_curvature, upper_third + lower_third
        by_curvature = -by_spread * spread**3 / 2
        pull = panel.each_row((by_mode + by_curvature * panel.totals(weight**3 * third)) * spread**2)
        bend = panel.each_row(by_curvature) * weight
        upper = held.upper_slope + weight * (bend * upper_third - pull * here.upper_curvature)
        lower = held.lower_slope + weight * (bend * lower_third - pull * here.lower_curvature)
        weight_slope = held.weight_slope + bend * (2 * curvature + weight * third * row_mode)
        weight_slope += pull * (here.upper_slope + here.lower_slope - weight * curvature * row_mode)
        gradient = -np.concatenate([likelihood.rows.gradient(upper, lower), point.jacobian @ weight_slope])
        return replace(held, gradient=gradient, upper_slope=upper, lower_slope=lower, weight_slope=weight_slope)

    def objective(self, x: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            evaluation = self.evaluate(x)
        return (np.inf, np.zeros(len(x))) if evaluation is None else (evaluation.value, evaluation.gradient)

    def loglik(self, x: Array) -> float:
        return -self.objective(x)[0]

    def solve(self, start: Array, box: Box | None = None, penalty: Penalty | None = None) -> Solution:
        def objective(x: Array) -> tuple[float, Array]:
            value, gradient = self.objective(x)
            extra = (0.0, 0.0) if penalty is None else penalty(x)
            return value + extra[0], gradient + extra[1]

        optimum = minimise(objective, start, box, confirm=penalty is None)
        with np.errstate(all="ignore"):
            return Solution(optimum, self.evaluate(optimum.x))

    def measured(self, solution: Solution) -> Solution:
        """The solution with the approximation's own Hessian, by differences."""
        x = solution.optimum.x
        hessian = Surface(self.objective, x, Box.unbounded(len(x)), np.asarray, []).hessian
        information = Information.dense(hessian, self.likelihood.loading.size)
        return replace(solution, evaluation=replace(solution.evaluation, information=information))
