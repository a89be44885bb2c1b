"""Variance functions of `fitted(.)`. As in nlme, the fit alternates with the fitted values that its variances use.

The result reproduces itself; it is the maximum of the likelihood only with those fitted values held.
"""

from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Optimum, minimise
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.search.boundaries import rises_without_limit
from most_bridge.likelihood.gaussian.search.strategy import Solution, solve, starting_values

if TYPE_CHECKING:
    from most_bridge.models.linear.problem import LinearProblem

MOST_PASSES = 300
# The change in the fitted values must halve within this many passes.
PATIENCE = 20
MOST_RESTARTS = 5
SETTLED = 1e-9  # residual standard deviations
UNSETTLED = "the fitted values that the variance function uses do not settle"


class Reweighting:
    def __init__(self, problem: "LinearProblem") -> None:
        self.problem, self.starts = problem, problem.arrangement.starts

    def solve(self) -> Solution:
        """Settle from the usual start, then follow any higher peak that shows at those weights."""
        problem, initial = self.problem, self._unweighted_fit()
        for part in problem.reweighted:
            part.use(initial)
        objective = problem.objective(problem.by_row)
        usual = starting_values(objective, problem.variance, self.starts)
        solution, fitted = self._settle(objective, next(usual), initial)
        if not solution.optimum.converged:
            searched = self._search(self._weighted(objective, initial))
            for start in chain([searched.optimum.x], islice(usual, MOST_RESTARTS)):
                solution, fitted = self._settle(searched.objective, start, initial)
                if solution.optimum.converged:
                    break
        for _ in range(MOST_RESTARTS):
            if not solution.optimum.converged:
                break
            searched = self._search(solution.objective, solution.optimum)
            if searched.optimum.converged and searched.optimum.value > solution.optimum.value - 1e-6:
                return searched
            other, other_fitted = self._settle(searched.objective, searched.optimum.x, fitted)
            if not (other.optimum.converged and other.optimum.value < solution.optimum.value - 1e-6):
                objective = self._weighted(solution.objective, fitted)
                return solve(objective, iter([solution.optimum.x]), solution.optimum.curvature)
            solution, fitted = other, other_fitted
        return solution

    def _unweighted_fit(self) -> Array:
        problem = self.problem
        plain = LinearObjective(problem.by_row, problem.random, problem.correlation)
        for start in starting_values(plain, [], self.starts):
            rough = minimise(plain, start, plain.box, confirm=False, tolerance=1e-2, max_iterations=10)
            if np.isfinite(rough.value):
                return problem.fitted(plain.evaluate(rough.x))[-1]
        return problem.endog - problem.regression.standard[-1] * problem.regression.scale

    def _weighted(self, objective: LinearObjective, fitted: Array) -> LinearObjective:
        for part in self.problem.reweighted:
            part.use(fitted, rescale=False)
        rows = objective.likelihood.rows
        return objective.variant(variance=[part.take(rows) for part in self.problem.variance])

    def _search(self, objective: LinearObjective, known: Optimum | None = None) -> Solution:
        starts = starting_values(objective, self.problem.variance, self.starts)
        if known is None:
            return solve(objective, starts)
        return solve(objective, chain([known.x], islice(starts, 1, None)))

    def _settle(self, objective: LinearObjective, x: Array, fitted: Array) -> tuple[Solution, Array]:
        curvature, sizes, share, before = None, [], 1.0, None
        for passes in range(MOST_PASSES):
            objective = self._weighted(objective, fitted)
            last = minimise(objective, x, objective.box, curvature=curvature, confirm=False, max_iterations=60)
            if not last.converged or rises_without_limit(objective, last):
                careful = solve(objective, iter([last.x]), last.curvature)
                objective, last = careful.objective, careful.optimum
            solution = Solution(objective, last, np.zeros(objective.size, dtype=bool))
            if not last.converged:
                return solution, fitted
            change = self.problem.fitted(objective.evaluate(last.x))[-1] - fitted
            sizes.append(np.abs(change).max() / self.problem.regression.scale)
            if sizes[-1] < SETTLED:
                return solution, fitted
            if passes >= 2 * PATIENCE and min(sizes[-PATIENCE:]) > 0.5 * min(sizes[:-PATIENCE]):
                break
            if before is not None:
                # Aitken's step length damps an oscillation.
                turn = change - before
                share = float(np.clip(-share * (before @ turn) / (turn @ turn + 1e-300), 0.05, 1.0))
            x, curvature, fitted, before = last.x, last.curvature, fitted + share * change, change
        return solution.failed(UNSETTLED), fitted
