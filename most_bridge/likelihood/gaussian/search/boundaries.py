"""What the search does where the likelihood is not a smooth peak: on edges, asymptotes, ridges and kinks."""

from dataclasses import replace

import numpy as np

from most_bridge.arrays import Indices, Mask
from most_bridge.inference.optimise import Optimum, leave_ridge_end, minimise, settle
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.whole import WholeLikelihood

# A random effect's scale below this may be 0.
SMALL_SCALE = 0.02
# A bound nearer the origin than this is a value that a fit may take. One farther off stands for an open end.
NEAR = 5.0


def scales(objective: LinearObjective) -> Indices:
    """The coordinates that are 0 where the random effects' covariance is singular."""
    return np.flatnonzero(np.concatenate([[], *(level.diagonal for level in objective.random)]))


def _on_level_edges(objective: LinearObjective, optimum: Optimum, slope: float) -> Indices:
    level = (np.abs(optimum.x) < NEAR) & (np.abs(optimum.gradient) < slope)
    return np.flatnonzero(objective.box.touches(optimum.x) & level)


def rises_without_limit(objective: LinearObjective, optimum: Optimum) -> bool:
    """Whether a descent has reached a bound that stands for an open end, and is still falling steadily."""
    steep = np.abs(optimum.gradient * optimum.x) > 0.1
    return bool(np.isfinite(optimum.value) and (objective.box.touches(optimum.x) & steep).any())


def leave_level_edges(objective: LinearObjective, optimum: Optimum) -> Optimum:
    """A moving average's unit root is always stationary, so a step that lands on it stays, even in a trough."""
    for index in _on_level_edges(objective, optimum, 1e-4):
        inward = optimum.x.copy()
        inward[index] += 0.01 if inward[index] <= objective.box.lower[index] else -0.01
        moved = minimise(objective, inward, objective.box)
        if moved.converged and moved.value < optimum.value - 1e-8:
            optimum = moved
    return optimum


def onto_kink(objective: LinearObjective, stalled: Optimum) -> Optimum | None:
    """The peak on a crease near where a descent has stalled, if the likelihood falls on both sides of it."""
    assert objective.correlation is not None
    index = objective.correlation_span.start
    kink = objective.correlation.kink(stalled.x[objective.correlation_span])
    if kink is None:
        return None
    held = minimise(objective, stalled.x, objective.box.holding(index, kink))
    for side in (-1e-7, 1e-7):
        beside = held.x.copy()
        beside[index] += side
        with np.errstate(all="ignore"):
            if objective(beside)[1][index] * np.sign(side) < -1e-5:
                return None
    return replace(held, measured=False) if held.converged else None


def settle_boundaries(objective: LinearObjective, optimum: Optimum) -> tuple[Optimum, Mask]:
    """Put on its boundary each parameter that the likelihood cannot tell from it, and mark those the box hides."""
    pinned, box = np.zeros(objective.size, dtype=bool), objective.box
    if not optimum.converged or optimum.curvature is None:
        return optimum, pinned
    effects, curvature = objective.correlation_span.start, np.abs(optimum.curvature.diagonal())
    for edges in (box.lower, box.upper):
        for index in np.flatnonzero((np.abs(optimum.x - edges) < 1e-3) & (optimum.x != edges)):
            optimum = settle(objective, optimum, int(index), edges[index])
    vanishing = [index for index in scales(objective) if abs(optimum.x[index]) < SMALL_SCALE]
    ends = [*_on_level_edges(objective, optimum, 1e-2), *(index for index in vanishing if curvature[index] < 1e-2)]
    for index in ends:
        optimum = leave_ridge_end(objective, optimum, box, int(index))
    if vanishing:
        for index in np.flatnonzero(np.abs(optimum.x[:effects]) < SMALL_SCALE):
            optimum = settle(objective, optimum, int(index), 0.0)
        pinned[:effects] = optimum.x[:effects] == 0
    for part, span in zip(objective.variance, objective.variance_spans):
        for index in np.flatnonzero(part.signless & (np.abs(optimum.x[span]) < SMALL_SCALE)) + span.start:
            optimum = settle(objective, optimum, int(index), 0.0)
            pinned[index] = optimum.x[index] == 0
    # A parameter with no effect at all is not identified; one that has run along an asymptote is at its end.
    # Where the residuals' covariance is singular at that end, the results by row would lose all their digits there.
    ran_out = (curvature < 1e-5) & (np.abs(optimum.x) > 2) & (not isinstance(objective.likelihood, WholeLikelihood))
    for index in np.flatnonzero(ran_out[effects:]) + effects:
        edge = (box.lower if optimum.x[index] < 0 else box.upper)[index]
        optimum = settle(objective, optimum, int(index), edge) if np.isfinite(edge) else optimum
    pinned |= _vanished_strata(objective, optimum)
    if objective.correlation is not None and objective.correlation.creased:
        pinned[effects] = objective.correlation.kink(optimum.x[objective.correlation_span]) == optimum.x[effects]
    return optimum, pinned


def _vanished_strata(objective: LinearObjective, optimum: Optimum) -> Mask:
    """Beside random effects, a stratum's variance can run to 0. The effects' scale moves with it, a little."""
    far = (optimum.x < -NEAR) & np.isfinite(objective.box.lower) & ~objective.box.touches(optimum.x)
    far[: objective.correlation_span.stop] = False
    if optimum.curvature is None or not far.any():
        return np.zeros(objective.size, dtype=bool)
    values, vectors = np.linalg.eigh(optimum.curvature)
    # Far out, rounding passes for curvature. A ratio that is truly this small has over 1 from a single row.
    flat = np.where(optimum.x < -2 * NEAR, 0.1, 1e-4)[:, None]
    return far & ((vectors**2 * (np.abs(values) < flat)).sum(axis=1) > 0.5)
