"""Finding the maximum of a gls or lme likelihood: starting values, further starts when in doubt, and boundaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.optimise import MANY_PARAMETERS, TOLERANCE, Optimum, best_of, minimise, settle
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.structures.correlation import Hint
from most_bridge.structures.variance import BoundVariance

# With at least this curvature in every direction the likelihood is close to quadratic, and one start is enough.
WELL_DETERMINED = 2.0


@dataclass(frozen=True)
class Solution:
    """`objective` allows the guard if the optimum needs it. `rivals` are the other peaks that were met."""

    objective: LinearObjective
    optimum: Optimum
    pinned: Mask
    rivals: tuple[Optimum, ...] = ()

    def failed(self, message: str) -> "Solution":
        return replace(self, optimum=replace(self.optimum, converged=False, message=message))


def residual_hint(residuals: Array, starts: Indices) -> Hint:
    ends = np.append(starts[1:], len(residuals)) - 1
    longer = ends > starts
    if not longer.any():
        return Hint()
    first, last = residuals[starts[longer]], residuals[ends[longer]]
    products = residuals[1:] @ residuals[:-1] - residuals[starts[1:]] @ residuals[ends[:-1]]
    squares = residuals @ residuals - (residuals[starts] @ residuals[starts] + residuals[ends] @ residuals[ends]) / 2
    near = float(products / (squares + 1e-300))
    return Hint(near, float(2 * (first @ last) / (first @ first + last @ last + 1e-300)))


def starting_values(objective: LinearObjective, variance: Sequence[BoundVariance], starts: Indices) -> Iterator[Array]:
    """The likeliest start, then others that differ from it in one structure each."""
    regression, correlation = objective.likelihood.regression, objective.correlation
    residuals = regression.standard[-1]
    hint, x, share = residual_hint(residuals, starts), np.zeros(objective.size), 0.0
    if objective.random:
        share = min(hint.far, hint.near) if correlation is not None else (hint.near + max(hint.far, hint.near / 2)) / 2
        share = min(max(share, 0.2), 0.999)
        hint = Hint((hint.near - share) / (1 - share), 0.1)
    unit = regression.scale / objective.sigma if objective.sigma else 1.0
    for part, span in zip(variance, objective.variance_spans):
        x[span] = part.start(residuals, unit * np.sqrt(1 - share))

    def with_effects(x: Array, first: float, others: float) -> Array:
        x = x.copy()
        for level, span in zip(objective.random, objective.random_spans):
            x[span] = np.arcsinh(others) * level.diagonal
            x[span.start] = np.arcsinh(first)
        return x

    ratio = np.sqrt(share / (1 - share) / max(len(objective.random), 1))
    x = with_effects(x, ratio, 0.3 + 0.2 * ratio)
    for level, span in zip(objective.random, objective.random_spans):
        if (given := level.given_start()) is not None:
            x[span] = given
    candidates = [np.empty(0)] if correlation is None else correlation.starts(hint)
    for candidate in candidates[: None if len(candidates[0]) else 1]:
        x = x.copy()
        x[objective.correlation_span] = candidate
        yield x
    x[objective.correlation_span] = candidates[0]
    if objective.random:
        yield with_effects(x, 3 * ratio + 1, 3 * ratio + 1)
        if correlation is not None and len(candidates[0]):
            # Serial correlation may do the random effects' work.
            x[objective.correlation_span] = correlation.starts(residual_hint(residuals, starts))[correlation.has_start]
        yield with_effects(x, 0.1, 0.1)


def solve(objective: LinearObjective, starts: Iterator[Array], curvature: Array | None = None) -> Solution:
    correlation, tried = objective.correlation, []
    thorough = correlation is not None and correlation.multimodal
    optima: list[Optimum] = []
    for start in starts:
        tried.append(start)
        optima.append(_descend(objective, start, None if optima else curvature))
        if not thorough and len(optima) == 1 and _beyond_doubt(objective, optima[0]):
            break
    best = best_of(optima)
    if correlation is not None and correlation.guarded and not best.converged:
        # The repair can make peaks of its own, so it is allowed only when no peak was found without it.
        if any(optimum.converged for optimum in optima):
            best = best_of([optimum for optimum in optima if optimum.converged])
        else:
            objective = objective.variant(repair=True)
            best = best_of(optima := [_descend(objective, start, None) for start in tried])
    if thorough and correlation is not None and correlation.has_start and optima[0].converged:
        best = optima[0]
    rivals = [each for each in optima if each.converged and abs(each.value - best.value) > 1e-4]
    best, pinned = _settle_boundaries(objective, best)
    return Solution(objective, best, pinned, tuple(rivals))


def _descend(objective: LinearObjective, start: Array, curvature: Array | None) -> Optimum:
    # Only random effects make saddles, so without them many parameters need no costly Hessian.
    confirm = objective.size <= MANY_PARAMETERS or bool(objective.random)
    tolerance = TOLERANCE if confirm else TOLERANCE / 10
    optimum = minimise(objective, start, objective.box, curvature=curvature, confirm=confirm, tolerance=tolerance)
    if objective.random and objective.box.touches(optimum.x)[: objective.correlation_span.start].any():
        return replace(optimum, converged=False, message="the random effects leave no residual variance")
    return optimum


def _beyond_doubt(objective: LinearObjective, optimum: Optimum) -> bool:
    if not optimum.converged or optimum.curvature is None or not objective.size:
        return optimum.converged
    if objective.size > MANY_PARAMETERS and not objective.random:
        return True
    if objective.box.touches(optimum.x).any() or (np.abs(optimum.x[_scales(objective)]) < 0.02).any():
        return objective.likelihood.regression.rows > 2000
    return bool(np.linalg.eigvalsh(optimum.curvature)[0] > WELL_DETERMINED)


def _scales(objective: LinearObjective) -> Indices:
    """The coordinates that are 0 where the random effects' covariance is singular."""
    return np.flatnonzero(np.concatenate([[], *(level.diagonal for level in objective.random)]))


def _settle_boundaries(objective: LinearObjective, optimum: Optimum) -> tuple[Optimum, Mask]:
    """Put on its boundary each parameter that the likelihood cannot tell from it."""
    pinned = np.zeros(objective.size, dtype=bool)
    if not optimum.converged or optimum.curvature is None:
        return optimum, pinned
    effects = objective.correlation_span.start
    if (np.abs(optimum.x[_scales(objective)]) < 0.02).any():
        for index in np.flatnonzero(np.abs(optimum.x[:effects]) < 0.02):
            optimum = settle(objective, optimum, int(index), 0.0)
        pinned[:effects] = optimum.x[:effects] == 0
    assert optimum.curvature is not None
    for index in np.flatnonzero(np.abs(optimum.curvature.diagonal()[effects:]) < 1e-5) + effects:
        # A parameter with no effect at all is not identified; one that has run along an asymptote is at its end.
        if abs(optimum.x[index]) > 2:
            edge = (objective.box.lower if optimum.x[index] < 0 else objective.box.upper)[index]
            optimum = settle(objective, optimum, int(index), edge) if np.isfinite(edge) else optimum
    return optimum, pinned
