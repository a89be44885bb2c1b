"""One descent of a gls or lme likelihood, and the further ones that look for other peaks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.inference.optimise import MANY_PARAMETERS, TOLERANCE, Objective, Optimum, minimise
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.search.boundaries import leave_level_edges, onto_kink, rises_without_limit

UNBOUNDED = "the likelihood rises without limit as the covariance becomes singular"
# A descent has joined a known peak when it is this close, in log-likelihood and by the peak's own curvature.
JOINED = 0.15
# No further start is tried once this many evaluations have gone on descents that found no peak.
MOST_WASTED = 5000


class _Joined(Exception):
    """A descent is about to repeat the end of an earlier one."""


def descend(
    objective: LinearObjective, start: Array, curvature: Array | None = None, watched: Objective | None = None
) -> Optimum:
    """`watched`, if given, is evaluated in place of `objective`."""
    # Only random effects make saddles, so without them many parameters need no costly Hessian.
    confirm = objective.size <= MANY_PARAMETERS or bool(objective.random)
    tolerance = TOLERANCE if confirm else TOLERANCE / 10
    run = partial(minimise, watched or objective, box=objective.box, confirm=confirm, tolerance=tolerance)
    if objective.correlation is None or not objective.correlation.creased:
        optimum = run(start, curvature=curvature)
    else:
        # Steps zigzag across a crease, so stop now and then to see whether the peak is on one.
        for _ in range(30):
            optimum = run(start, max_iterations=20)
            if not np.isfinite(optimum.value):
                break
            kink = onto_kink(objective, optimum)
            optimum = kink if kink is not None and kink.value <= optimum.value + 1e-6 else optimum
            if optimum.converged or (optimum.x == start).all():
                break
            start = optimum.x
    if rises_without_limit(objective, optimum):
        return replace(optimum, converged=False, message=UNBOUNDED)
    if not all(part.function.log_linear for part in objective.variance):
        # The power of varConstPower can run off to single out the rows with the most extreme covariate.
        try:
            objective.units(np.append(optimum.x, 0.0))
        except DataError:
            return replace(optimum, converged=False, message="the variance function's power runs away")
    return leave_level_edges(objective, optimum) if optimum.converged else optimum


def explore(objective: LinearObjective, starts: Iterable[Array], known: Sequence[Optimum]) -> list[Optimum]:
    """The optima that these starts lead to, without those that are `known` or found twice."""
    found: list[Optimum] = []
    effects = objective.correlation_span.start
    # A stiffer metric than the Hessian keeps a flat direction from passing for nearness.
    peaks = [(each, _stiffened(each)) for each in known if each.converged and each.curvature is not None]

    def watched(x: Array) -> tuple[float, Array]:
        value, gradient = here = objective(x)
        for peak, metric in peaks:
            if -1e-7 < value - peak.value < JOINED:
                # The signs of a factor's columns mean nothing.
                apart = np.concatenate([np.abs(x[:effects]) - np.abs(peak.x[:effects]), x[effects:] - peak.x[effects:]])
                on_plateau = value - peak.value < 1e-4 and np.abs(gradient).max() < 1e-3
                if on_plateau or (smooth and apart @ metric @ apart < 2 * JOINED):
                    raise _Joined
        return here

    smooth = objective.correlation is None or not objective.correlation.creased
    for start in starts:
        if sum(each.evaluations for each in (*known, *found) if not each.converged) > MOST_WASTED:
            break
        try:
            found.append(optimum := descend(objective, start, watched=watched))
        except _Joined:
            continue
        if optimum.converged and optimum.curvature is not None:
            peaks.append((optimum, _stiffened(optimum)))
    return found


def _stiffened(peak: Optimum) -> Array:
    assert peak.curvature is not None
    values, vectors = np.linalg.eigh(peak.curvature)
    return (vectors * np.maximum(values, 2.0)) @ vectors.T
