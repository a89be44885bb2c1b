"""Finding the maximum of the Laplace likelihood: one start where that is beyond doubt, several where it is not."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import MANY_PARAMETERS, TOLERANCE, Objective, Optimum, best_of, minimise, settle
from most_bridge.likelihood.gaussian.search.descent import JOINED
from most_bridge.likelihood.gaussian.search.strategy import WELL_DETERMINED
from most_bridge.likelihood.latent.accuracy import accuracy
from most_bridge.likelihood.latent.curvature import convex_hessian, rough_hessian
from most_bridge.likelihood.latent.objective import LatentObjective
from most_bridge.likelihood.latent.start import rival_starts, starting_values

NEAR_ZERO = 0.02
FALSE_PEAK = "its peak is an artefact of Laplace's approximation, which fails when events are this rare"


@dataclass(frozen=True)
class Solution:
    """`pinned` marks the scales that are 0. `sharp` is the `rough_hessian`, if the peak is beyond doubt."""

    optimum: Optimum
    pinned: Mask
    rivals: tuple[Optimum, ...] = ()
    false_peaks: tuple[Optimum, ...] = ()
    sharp: Array | None = None


class _Trail(NamedTuple):
    """The points by which a descent came to its `end`, and their values."""

    points: list[Array]
    values: list[float]
    end: Optimum


def solve(objective: LatentObjective, coefficients: Array) -> Solution:
    """`coefficients` are those of the model without latent variables."""
    correlation, optima = objective.correlation, []  # type: ignore[var-annotated]
    thorough = correlation is not None and correlation.multimodal
    trails: list[_Trail] = []
    with np.errstate(all="ignore"):
        for start in starting_values(objective, coefficients):
            optimum = _descend(objective, start, trails)
            sure = None if optima or thorough else _beyond_doubt(objective, optimum, coefficients, trails)
            optima.append(optimum)
            if sure:
                break
        # A copy, so that the objective keeps the mode of the peak.
        apart = objective.at_rest(False)
        optima += [_descend(apart, start, trails) for start in rival_starts(apart, best_of(optima))]
        if sure and not best_of(optima).value < sure.optimum.value - 1e-6:
            return sure
        best = _choose(objective, optima)
        if best.converged:
            best = _judged(
                objective, _minimise(objective, best.x, rough_hessian(objective, best.x, best.gradient), True)
            )
        best, pinned = _settle_boundaries(objective, best)
    best = replace(best, evaluations=best.evaluations + sum(optimum.evaluations for optimum in optima))
    rivals = tuple(each for each in optima if each.converged and abs(each.value - best.value) > 1e-4)
    false_peaks = tuple(each for each in optima if each.message == FALSE_PEAK and each.value < best.value)
    if false_peaks and pinned[objective.sd_span].any():
        # All that is left is the model without the process, which is no evidence against one.
        return Solution(best_of(list(false_peaks)), np.zeros_like(pinned))
    return Solution(best, pinned, rivals, false_peaks)


def _descend(objective: LatentObjective, start: Array, trails: list[_Trail]) -> Optimum:
    """A descent that joins one of the `trails` returns its peak. Any other that finds a peak adds its own."""
    start, points, values = objective.box.clip(start), [], [np.inf]

    def recorded(x: Array) -> tuple[float, Array]:
        value, gradient = objective(x)
        if value < values[-1]:
            points.append(x)
            values.append(value)
        return value, gradient

    value, gradient = objective(start)
    curvature: Array | None = np.eye(objective.size)
    if np.isfinite(value):
        curvature = (convex_hessian if objective.size > MANY_PARAMETERS else rough_hessian)(objective, start, gradient)
    run = partial(_minimise, objective, function=recorded)
    found = run(start, curvature, tolerance=JOINED / 10 if trails else TOLERANCE)
    if trails and found.converged:
        for trail in trails:
            if _is_on(objective, found, trail):
                return replace(trail.end, evaluations=found.evaluations)
        found = run(found.x, found.curvature)
    if (found := _judged(objective, found)).converged:
        trails.append(_Trail(points, values[1:], found))
    return found


def _is_on(objective: LatentObjective, found: Optimum, trail: _Trail) -> bool:
    """Whether a rough optimum is close to the trail's peak, or closer still to a point of the way there."""
    points, x = np.array([*trail.points, trail.end.x]), found.x
    # The signs of scales mean nothing, nor does the correlation of a process that has vanished.
    apart = np.abs(np.where(objective.vanishing, np.abs(x) - np.abs(points), x - points))
    if (np.abs([x[objective.sd_span], trail.end.x[objective.sd_span]]) < NEAR_ZERO).all():
        apart[-1, objective.correlation_span] = 0
    is_close = apart.max(axis=1, initial=0) < np.append(np.full(len(trail.points), 0.15), 0.25)
    is_level = np.abs(found.value - np.array([*trail.values, trail.end.value])) < JOINED
    return found.value >= trail.end.value and bool((is_close & is_level).any())


def _judged(objective: LatentObjective, optimum: Optimum) -> Optimum:
    if np.isfinite(optimum.value) and accuracy(objective, optimum.x).broken:
        return replace(optimum, converged=False, message=FALSE_PEAK)
    if (objective.box.touches(optimum.x) & objective.signed).any():
        return replace(optimum, converged=False, message="a standard deviation grows without limit")
    return optimum


def _minimise(
    objective: LatentObjective,
    start: Array,
    curvature: Array | None,
    confirm: bool = False,
    tolerance: float = TOLERANCE,
    function: Objective | None = None,
) -> Optimum:
    """`function` stands in for the objective's own."""
    hessian = rough_hessian if confirm else convex_hessian
    estimate = partial(hessian, objective) if objective.size > MANY_PARAMETERS else None
    run = partial(minimise, function or objective, start, objective.box, curvature=curvature, estimate=estimate)
    return run(tolerance=tolerance, confirm=confirm, max_iterations=1000 if confirm else 300)


def _beyond_doubt(
    objective: LatentObjective, optimum: Optimum, coefficients: Array, trails: list[_Trail]
) -> Solution | None:
    """The solution, if it is a sharp maximum and no scale has vanished but a level's only one."""
    x, others = optimum.x, objective.fixed.stop
    if not optimum.converged or objective.box.touches(x).any() or _repaired(objective, optimum):
        return None
    # A dispersion and a process can trade places, and a random effect that was 0 then comes back.
    single = [span.start for span in objective.random_spans if span.stop == span.start + 1]
    vanished = objective.vanishing & (np.abs(x) < NEAR_ZERO)
    if not {*np.flatnonzero(vanished)} <= {*([] if objective.has_dispersion else single)}:
        return None
    try:
        root = np.linalg.cholesky(sharp := rough_hessian(objective, x, optimum.gradient))
    except np.linalg.LinAlgError:
        return None
    slope, profiled = dtrtrs(root, optimum.gradient, lower=True)[0], root[others:, others:]
    if not ((np.linalg.eigvalsh(profiled @ profiled.T) > WELL_DETERMINED).all() and slope @ slope < 20 * TOLERANCE):
        return None
    if objective.correlation is not None and x[objective.dispersion_span].size:
        # A process with little memory in the dispersion's place can peak higher than the sharpest of peaks.
        *_, swapped = starting_values(objective, coefficients)
        if _descend(objective, swapped, [*trails]).value < optimum.value - 1e-6:
            return None
    settled, pinned = _settle_boundaries(objective, optimum) if vanished.any() else (optimum, vanished)
    return Solution(settled, pinned, sharp=sharp)


def _repaired(objective: LatentObjective, optimum: Optimum) -> bool:
    correlation = objective.correlation
    if correlation is None or not correlation.guarded:
        return False
    return objective.laplace.process.at(1.0, correlation.expand(optimum.x[objective.correlation_span])[0]).repaired


def _choose(objective: LatentObjective, optima: list[Optimum]) -> Optimum:
    correlation, converged = objective.correlation, [optimum for optimum in optima if optimum.converged]
    if correlation is not None and correlation.multimodal and correlation.has_start and optima[0].converged:
        return optima[0]
    if correlation is not None and correlation.guarded and converged:
        # The repair can make peaks of its own, so they count only when no peak was found without it.
        return best_of([optimum for optimum in converged if not _repaired(objective, optimum)] or converged)
    return best_of([optimum for optimum in optima if optimum.message != FALSE_PEAK] or optima)


def _settle_boundaries(objective: LatentObjective, optimum: Optimum) -> tuple[Optimum, Mask]:
    """Put on its boundary each parameter that the likelihood cannot tell from it."""
    if not optimum.converged or optimum.curvature is None:
        return optimum, np.zeros(objective.size, dtype=bool)
    flat, span = np.abs(optimum.curvature.diagonal()) < 1e-5, objective.correlation_span
    if (np.abs(optimum.x[objective.vanishing]) < NEAR_ZERO).any():
        for index in np.flatnonzero(objective.signed & (np.abs(optimum.x) < NEAR_ZERO)):
            optimum = settle(objective, optimum, int(index), 0.0)
    if optimum.x[objective.sd_span].any():
        # A parameter that has run along an asymptote is at its end; one with no effect at all is not identified.
        for index in (
            np.flatnonzero(flat[span] & (np.abs(optimum.x[span]) > 2) & (optimum.gradient[span] != 0)) + span.start
        ):
            edge = (objective.box.lower if optimum.x[index] < 0 else objective.box.upper)[index]
            optimum = settle(objective, optimum, int(index), edge) if np.isfinite(edge) else optimum
    return optimum, objective.signed & (optimum.x == 0)
