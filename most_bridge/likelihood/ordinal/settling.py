"""Maximising the marginal likelihood, with nodes added until it settles."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dposv

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import Box, Objective, Optimum
from most_bridge.likelihood.ordinal.independent import Descent, Penalty, Solution
from most_bridge.likelihood.ordinal.marginal import Centres, MarginalEvaluation, MarginalLikelihood, Point
from most_bridge.likelihood.ordinal.quadrature import LADDER, likely_enough, log_rule
from most_bridge.structures.loading import Loading

# A rule has settled when the next one moves the subjects' log-likelihoods by less than this in all, signs ignored.
SETTLED = 8e-6
ROUGHLY_SETTLED = 0.1
# Under a poor rule the steps can circle for ever, so the rule is checked after this many.
FEW_ITERATIONS = 10
# Past this, a subject's rows are all but determined by u, and the maximum is at infinity.
LARGEST_SCALE = 60.0
TOO_LARGE = "the random effect's SD grows without limit, as when no subject's outcome ever changes"

# Given where the next step would end, the value before it and its decrement, says whether to stop.
Needless = Callable[[Array, float, float], bool]


def bounded(loading: Loading) -> Box:
    return Box(np.maximum(loading.box.lower, -LARGEST_SCALE), np.minimum(loading.box.upper, LARGEST_SCALE))


class _AdaptiveDescent(Descent):
    """The nodes follow the posterior during long steps, and are held during short ones.

    Held nodes make the value, gradient and Hessian agree exactly, whatever the error of the rule.
    """

    def __init__(self, likelihood: MarginalLikelihood, nodes: int, centres: Centres | None, penalty: Penalty | None):
        super().__init__(likelihood, penalty)
        self.at_cusp, self.abandoned = 0, False
        self.needless: Needless | None = None
        self.point: Point | None = None
        # `follow` counts the evaluations for which the nodes will be centred afresh.
        self.rule, self.centres, self.follow = log_rule(nodes), centres, 1

    def evaluate(self, x: Array) -> MarginalEvaluation | None:
        self.point = point = self.likelihood.point(x)
        if point is None:
            return None
        follow, self.follow = self.follow > 0, self.follow - 1
        centres = self.likelihood.centre(point, self.centres) if follow or self.centres is None else self.centres
        return self.likelihood.evaluate(point, centres, self.rule)

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        # With uneven visits rho^tau has a cusp at rho = 0, across which the steps could swing for ever.
        self.at_cusp += self.likelihood.loading.has_rho and free[-1] and x[-1] < 1e-6
        step = super().newton(x, gradient, np.append(free[:-1], False) if self.at_cusp > 20 else free)
        decrement = -float(gradient @ step)
        self.centres, self.follow = self.accepted.centres, 3 if decrement > 1 else int(decrement > 0.05)
        if self.needless is not None and self.needless(x + step, self.accepted.value, decrement):
            self.abandoned = True
            return np.zeros(len(x))
        return step


class Settler:
    """Solves from any start. It remembers the last centres and rules, so each thread needs its own."""

    def __init__(self, likelihood: MarginalLikelihood, nodes: int = LADDER[0]) -> None:
        self.likelihood, self.roughness = likelihood, 1.0
        self.centres: Centres | None = None
        # On few rows, further nodes cost next to nothing, but long subjects have no need of them.
        sparing = len(likelihood.rows) > min(2000, 50 * len(likelihood.panel))
        self.nodes, self.rough_nodes = self.fewest = nodes, LADDER[0] if sparing else 9
        # The largest weights of u at which the two rules were chosen, and up to which the rough one needs no check.
        self.chosen_at = self.rough_chosen_at = self.trusted_to = 0.0
        # The last rule that was checked, its error, and the largest weight of u there.
        self.checked = nodes, np.inf, np.inf
        self.box = Box.join(likelihood.rows.size, bounded(likelihood.loading))

    def coarser(self, roughness: float) -> "Settler":
        """One for a rougher job, which starts from this one's centres and rough rule."""
        other = copy.copy(self)
        other.roughness = roughness
        return other

    def _check(self, point: Point, nodes: int, known: Array | None = None) -> Array:
        """Compare a rule with the next. Returns each subject's value under the first, unless it is `known`."""
        assert self.centres is not None
        with np.errstate(all="ignore"):
            if known is None:
                known = self.likelihood.by_subject(point, self.centres, log_rule(nodes))
            finer = self.likelihood.by_subject(point, self.centres, log_rule(LADDER[LADDER.index(nodes) + 1]))
            self.checked = nodes, float(np.abs(finer - known).sum()), float(np.abs(point.weight).max())
        return known

    def _centre(self, point: Point) -> None:
        with np.errstate(all="ignore"):
            self.centres = self.likelihood.centre(point, self.centres)

    def _next_rule(self, tolerance: float) -> int | None:
        """The rule last checked if it has settled, or else one that is likely to; None if there is no finer one."""
        nodes, error, _ = self.checked
        return nodes if error < tolerance else likely_enough(nodes, error, tolerance, len(self.likelihood.panel))

    def loglik(self, x: Array) -> float:
        point = self.likelihood.point(x)
        if point is None:
            return -np.inf
        self._centre(point)
        nodes = self.nodes
        while True:
            by_subject = self._check(point, nodes)
            if (finer := self._next_rule(SETTLED)) is None or finer == nodes:
                with np.errstate(all="ignore"):
                    return float(by_subject.sum() + self.likelihood.gap_terms(point).log_p.sum())
            nodes = finer

    def _descent(self, nodes: int, penalty: Penalty | None) -> _AdaptiveDescent:
        return _AdaptiveDescent(self.likelihood, nodes, self.centres, penalty)

    def _largest_weight(self, x: Array) -> float:
        return float(np.abs(self.likelihood.loading.weights(x[self.likelihood.rows.size :])).max())

    def _run(
        self, descent: _AdaptiveDescent, start: Array, box: Box, tolerance: float
    ) -> tuple[Solution, Point | None]:
        solution = descent.run(start, box, tolerance)
        self.centres, self.last = descent.centres, descent
        if solution.evaluation is None:
            return solution, None
        point, x = descent.point, solution.optimum.x
        return solution, point if point is not None and point.x is x else self.likelihood.point(x)

    def rough(
        self, start: Array, box: Box, penalty: Penalty | None = None, needless: Needless | None = None
    ) -> Optimum:
        """The optimum's value to about 0.01, beside the error of a rule with few nodes, unless that is `needless`."""
        patient, tolerance = False, ROUGHLY_SETTLED * self.roughness
        if self.rough_chosen_at and self._largest_weight(start) < self.rough_chosen_at / 3:
            self.rough_nodes, self.rough_chosen_at, self.trusted_to = self.fewest[1], 0.0, 0.0
        while True:
            descent = self._descent(self.rough_nodes, penalty)
            descent.needless, descent.max_iterations = needless, descent.max_iterations if patient else FEW_ITERATIONS
            solution, point = self._run(descent, start, box, 0.3 * self.roughness)
            optimum, start = solution.optimum, solution.optimum.x
            if point is None:
                return optimum
            largest, finished = np.abs(point.weight).max(), optimum.converged or patient
            if finished and (descent.abandoned or largest < self.trusted_to):
                break
            self._check(point, self.rough_nodes, solution.evaluation.by_subject)
            nodes = self._next_rule(tolerance)
            if nodes is not None and nodes != self.rough_nodes:
                self.rough_nodes, self.rough_chosen_at = nodes, largest
            elif finished:
                # Twice the weight leaves a rule more than half its digits for each subject.
                ample = self.checked[1] * len(self.likelihood.panel) < tolerance**2
                self.trusted_to = largest * (2.1 if ample else 1.3)
                break
            else:
                patient = True
        # The last Newton step is taken on trust.
        x = box.clip(optimum.x + descent.step)
        if not optimum.converged or not self.likelihood.rows.is_feasible(x):
            return optimum
        step, information = x - optimum.x, solution.evaluation.information
        k = len(information.border)
        gradient = optimum.gradient.copy()
        gradient[k:] += step[:k] @ information.border + information.corner @ step[k:]
        return replace(optimum, x=x, value=optimum.value + optimum.gradient @ step / 2, gradient=gradient)

    def profile_in_scale(self) -> tuple[float, Array]:
        """Where the last descent ended: the profile's curvature in the last parameter, and how the others follow it."""
        information = self.last.accepted.information
        matrix = information.reduced
        _, follow, failed = dposv(matrix[:-1, :-1], -matrix[:-1, -1])
        if failed:
            return 0.0, np.zeros(self.likelihood.rows.size)
        curvature, whole = matrix[-1, -1] + matrix[-1, :-1] @ follow, np.append(follow, 1.0)
        return float(curvature), np.concatenate([-information.response @ whole, follow])

    def _first_rule(self, start: Array) -> int:
        """One that is likely to have settled, judging by a check at about these weights that came close."""
        point = self.likelihood.point(start)
        if point is None:
            return self.nodes
        largest = np.abs(point.weight).max()
        if largest < self.chosen_at / 2:
            self.nodes = self.fewest[0]
        if not 0.8 * self.checked[2] < largest < 1.3 * self.checked[2]:
            self._centre(point)
            self._check(point, self.nodes)
        while (nodes := self._next_rule(SETTLED)) and not self.checked[1] < ROUGHLY_SETTLED:
            self._check(point, nodes)
        return max(self.nodes, nodes or LADDER[-2])

    def solve(self, start: Array, box: Box | None = None, penalty: Penalty | None = None) -> Solution:
        """An optimum at which the rule has settled. `nodes` is then that rule's."""
        box = box or self.box
        nodes = self._first_rule(start)
        while True:
            self.nodes = nodes
            solution, point = self._run(self._descent(nodes, penalty), start, box, 1e-9)
            if point is None:
                return solution
            start = solution.optimum.x
            self._centre(point)
            self._check(point, nodes, solution.evaluation.by_subject)
            if (finer := self._next_rule(SETTLED)) is None or finer == nodes:
                break
            nodes = finer
        self.chosen_at = self.checked[2]
        scales = start[self.likelihood.rows.size :][: self.likelihood.loading.scales]
        if finer is None or np.abs(scales).max() >= LARGEST_SCALE:
            return replace(solution, optimum=replace(solution.optimum, converged=False, message=TOO_LARGE))
        return solution

    def held_objective(self, solution: Solution) -> Objective:
        """The objective with the nodes left where they were at `solution`."""
        self.centres = solution.evaluation.centres
        held = self._descent(self.nodes, None)
        held.follow = 0
        return held.objective
