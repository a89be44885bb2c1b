"""Maximising the marginal likelihood, with nodes added until it settles."""

from dataclasses import replace

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import Box, Objective, Optimum
from most_bridge.likelihood.ordinal.independent import Descent, Penalty, Solution
from most_bridge.likelihood.ordinal.marginal import Centres, MarginalEvaluation, MarginalLikelihood, Point
from most_bridge.likelihood.ordinal.quadrature import LADDER, log_rule

# A rule has settled when the next one moves the subjects' log-likelihoods by less than this in all, signs ignored.
SETTLED = 8e-6
ROUGHLY_SETTLED = 0.1
# Past this, a subject's rows are all but determined by u, and the maximum is at infinity.
LARGEST_SCALE = 60.0
TOO_LARGE = "the random effect's SD grows without limit, as when no subject's outcome ever changes"


class _AdaptiveDescent(Descent):
    """The nodes follow the posterior during long steps, and are held during short ones and line searches.

    Held nodes make the value, gradient and Hessian agree exactly, whatever the error of the rule.
    """

    def __init__(self, likelihood: MarginalLikelihood, nodes: int, centres: Centres | None, penalty: Penalty | None):
        super().__init__(likelihood, penalty)
        self.at_cusp = 0
        self.rule, self.centres, self.follow = log_rule(nodes), centres, True

    def evaluate(self, x: Array) -> MarginalEvaluation | None:
        point = self.likelihood.point(x)
        if point is None:
            return None
        follow, self.follow = self.follow, False
        centres = self.likelihood.centre(point, self.centres) if follow or self.centres is None else self.centres
        return self.likelihood.evaluate(point, centres, self.rule)

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        # With uneven visits rho^tau has a cusp at rho = 0, across which the steps could swing for ever.
        self.at_cusp += self.likelihood.loading.has_rho and free[-1] and x[-1] < 1e-6
        step = super().newton(x, gradient, np.append(free[:-1], False) if self.at_cusp > 20 else free)
        self.centres, self.follow = self.accepted.centres, bool(-gradient @ step > 0.05)
        return step


class Settler:
    """Solves from any start. It remembers the last centres and rules, so each thread needs its own."""

    def __init__(self, likelihood: MarginalLikelihood, nodes: int = LADDER[0], roughness: float = 1.0) -> None:
        self.likelihood, self.roughness = likelihood, roughness
        self.centres: Centres | None = None
        self.nodes = nodes
        # On few rows, further nodes cost next to nothing.
        self.rough_nodes = LADDER[0] if len(likelihood.rows) > 2000 else 9
        self.checked_to = 0.0

    @property
    def box(self) -> Box:
        loading = self.likelihood.loading.box
        own = Box(np.maximum(loading.lower, -LARGEST_SCALE), np.minimum(loading.upper, LARGEST_SCALE))
        return Box.join(self.likelihood.rows.size, own)

    def enough_nodes(self, point: Point, nodes: int, tolerance: float, known: Array | None = None) -> int | None:
        """The first rule from `nodes` on that has settled. `known` is each subject's value under `nodes`."""
        with np.errstate(all="ignore"):
            self.centres = self.likelihood.centre(point, self.centres)
            if known is None:
                known = self.likelihood.by_subject(point, self.centres, log_rule(nodes))
            for finer in LADDER[LADDER.index(nodes) + 1 :]:
                values = self.likelihood.by_subject(point, self.centres, log_rule(finer))
                if np.abs(values - known).sum() < tolerance:
                    return nodes
                nodes, known = finer, values
        return None

    def loglik(self, x: Array) -> float:
        point = self.likelihood.point(x)
        if point is None:
            return -np.inf
        nodes = self.enough_nodes(point, self.nodes, SETTLED) or LADDER[-1]
        assert self.centres is not None
        with np.errstate(all="ignore"):
            by_subject = self.likelihood.by_subject(point, self.centres, log_rule(nodes))
            return float(by_subject.sum() + self.likelihood.gap_terms(point).log_p.sum())

    def _descend(self, start: Array, box: Box, nodes: int, tolerance: float, penalty: Penalty | None) -> Solution:
        descent = _AdaptiveDescent(self.likelihood, nodes, self.centres, penalty)
        solution = descent.run(start, box, tolerance)
        self.centres, self.last_step = descent.centres, descent.step
        return solution

    def rough(self, start: Array, box: Box, penalty: Penalty | None = None) -> Optimum:
        """The optimum's value to about 0.01, beside the error of a rule with few nodes."""
        while True:
            solution = self._descend(start, box, self.rough_nodes, 0.3 * self.roughness, penalty)
            optimum = solution.optimum
            point = self.likelihood.point(optimum.x)
            if solution.evaluation is None or point is None:
                return optimum
            largest = np.abs(point.weight).max()
            if largest < 1.3 * self.checked_to:
                break
            tolerance = ROUGHLY_SETTLED * self.roughness
            nodes = self.enough_nodes(point, self.rough_nodes, tolerance, solution.evaluation.by_subject)
            if nodes is None or nodes == self.rough_nodes:
                self.checked_to = largest
                break
            self.rough_nodes, start = nodes, optimum.x
        # The last Newton step is taken on trust.
        x = box.clip(optimum.x + self.last_step)
        if not optimum.converged or not self.likelihood.rows.arguments(x)[2].min() > 0:
            return optimum
        step, information = x - optimum.x, solution.evaluation.information
        k = len(information.border)
        gradient = optimum.gradient.copy()
        gradient[k:] += step[:k] @ information.border + information.corner @ step[k:]
        return replace(optimum, x=x, value=optimum.value + optimum.gradient @ step / 2, gradient=gradient)

    def solve(self, start: Array, box: Box | None = None, penalty: Penalty | None = None) -> Solution:
        """An optimum at which the rule has settled. `nodes` is then that rule's."""
        box = box or self.box
        known = None
        for _ in range(len(LADDER)):
            point = self.likelihood.point(start)
            nodes = self.nodes if point is None else self.enough_nodes(point, self.nodes, SETTLED, known)
            if known is not None and nodes == self.nodes:
                break
            self.nodes = nodes or self.nodes
            solution = self._descend(start, box, self.nodes, 1e-9, penalty)
            if solution.evaluation is None:
                return solution
            start, known = solution.optimum.x, solution.evaluation.by_subject
            if nodes is None:
                break
        scales = start[self.likelihood.rows.size :][: self.likelihood.loading.scales]
        if nodes is None or np.abs(scales).max() >= LARGEST_SCALE:
            return replace(solution, optimum=replace(solution.optimum, converged=False, message=TOO_LARGE))
        return solution

    def held_objective(self, solution: Solution) -> Objective:
        """The objective with the nodes left where they were at `solution`."""
        self.centres = solution.evaluation.centres
        held = _AdaptiveDescent(self.likelihood, self.nodes, self.centres, None)
        held.follow = False
        return held.objective
