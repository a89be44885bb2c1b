"""Maximise the random-effects likelihood: search on cheap quadrature rules, and polish on one that has settled."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from most_bridge.inference.optimise import Optimum, minimise
from most_bridge.likelihood.dynamics.empirical_bayes import Passes
from most_bridge.likelihood.dynamics.joint import BOX, LOWER, RULES, JointLikelihood, lower_root, triangle
from most_bridge.likelihood.dynamics.series import Series

# Two rules that differ by less than this in log-likelihood per subject have the same peak and curvature.
CLOSE = 1e-3
# The Hessian takes a finer rule than it needs while that costs fewer rows than this to filter.
CHEAP = 100_000
# In SDs of the prior that the search started from.
FAR = 0.5


@dataclass(frozen=True)
class JointOptimum:
    """`rule` gave the optimum, to within `accuracy` in log-likelihood; `coarse` is close enough for its curvature."""

    optimum: Optimum
    rule: JointLikelihood
    coarse: JointLikelihood
    accuracy: float


def maximise(series: Series, found: Passes) -> JointOptimum:
    """Start from an empirical Bayes fit."""
    rule = JointLikelihood.around(series, found)
    x = rule.pack(found.population.centre, np.diag(found.population.sd), max(found.passes[-1].error, 0.05))
    close = CLOSE * len(series)
    with np.errstate(all="ignore"):
        rule = rule.adapted(x, RULES[0])
        optimum = minimise(rule, x, BOX, tolerance=1e-3, confirm=False, max_iterations=60)
        # A coarse rule can reward its own error, so go on to finer ones until the next agrees at the optimum.
        for nodes, finer in pairwise(RULES[1:-1]):
            coarse = rule.adapted(optimum.x, nodes)
            optimum = _continue(coarse, optimum, 1e-4, confirm=False)
            rule = coarse.adapted(optimum.x, finer)
            if not optimum.converged or abs(rule(optimum.x)[0] - optimum.value) < close:
                break
        optimum = _continue(coarse, optimum, 1e-6, confirm=True)
        if not optimum.converged:
            return JointOptimum(optimum, coarse, coarse, 0.0)
        rule, optimum, accuracy = _polish(rule, optimum, close)
    affordable = [nodes for nodes in RULES if nodes <= rule.nodes and nodes**2 * len(series.y) <= CHEAP]
    return JointOptimum(optimum, rule, replace(rule, nodes=max([coarse.nodes, *affordable])), accuracy)


def _polish(rule: JointLikelihood, optimum: Optimum, close: float) -> tuple[JointLikelihood, Optimum, float]:
    """A rule's accuracy holds only near where it settled, so a search that goes far is followed by another."""
    for _ in range(4):
        rule, accuracy = rule.settled(start := optimum.x)
        if not accuracy < close:
            break
        optimum = _continue(rule, optimum, 1e-9, confirm=False)
        if not optimum.converged or np.abs(optimum.x - start).max() < FAR:
            return rule, _onto_boundary(rule, optimum), accuracy
    return rule, replace(optimum, converged=False, message="the quadrature did not settle"), accuracy


def _continue(rule: JointLikelihood, last: Optimum, tolerance: float, confirm: bool) -> Optimum:
    return minimise(
        rule, last.x, BOX, curvature=last.curvature, tolerance=tolerance, confirm=confirm, max_iterations=200
    )


def _onto_boundary(rule: JointLikelihood, optimum: Optimum) -> Optimum:
    """Make a covariance that is all but singular exactly so, if that costs no likelihood."""
    root = triangle(optimum.x)
    for negligible in (1e-4, 1e-6):
        varying = root * ((root**2).sum(axis=1, keepdims=True) > negligible)
        reduced = lower_root(varying @ varying.T, negligible)
        if np.diag(reduced).all():
            break
        x = np.concatenate([optimum.x[:4], reduced[LOWER], optimum.x[14:]])
        value, gradient = rule(x)
        if value < optimum.value + 1e-7:
            return replace(optimum, x=x, value=value, gradient=gradient)
    return optimum
