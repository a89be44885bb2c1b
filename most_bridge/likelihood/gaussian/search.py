"""Finding the maximum of a gls or lme likelihood: starting values, and further starts when in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.optimise import MANY_PARAMETERS, TOLERANCE, Optimum, best_of, minimise
from most_bridge.likelihood.gaussian.boundaries import (
    SMALL_SCALE,
    leave_level_edges,
    onto_kink,
    scales,
    settle_boundaries,
)
from most_bridge.likelihood.gaussian.moments import moment_covariance
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.structures.correlation import Hint
from most_bridge.structures.variance import BoundVariance

# With at least this curvature in every direction the likelihood is close to quadratic, and one start is enough.
WELL_DETERMINED = 2.0
# A bump on a scan that is this far below the peak is not followed up.
SCAN_DEPTH = 8.0


@dataclass(frozen=True)
class Solution:
    """`objective` allows the guard if the optimum needs it. `rivals` are the other peaks that were met."""

    objective: LinearObjective
    optimum: Optimum
    pinned: Mask
    rivals: tuple[Optimum, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        correlation = self.objective.correlation
        if correlation is None or not correlation.multimodal or not self.rivals:
            return ()
        peaks = sorted({round(-float(rival.value), 3) for rival in self.rivals}, reverse=True)
        higher = " The fit is the one reached from the value given." * bool(peaks[0] > 1e-3 - self.optimum.value)
        return (f"The likelihood has other peaks, at {', '.join(map(str, peaks[:4]))}.{higher}",)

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
    return Hint(near, float(2 * (first @ last) / (first @ first + last @ last + 1e-300)), residuals)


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
    if correlation is None and objective.random and (spread := moment_covariance(objective.likelihood)) is not None:
        only = objective.random[0]
        x[objective.random_spans[0]] = only.from_standard([spread[own, own] for own, _ in only.spans])
    for level, span in zip(objective.random, objective.random_spans):
        if (given := level.given_start()) is not None:
            x[span] = given
    candidates = [np.empty(0)] if correlation is None else correlation.starts(hint)
    for candidate in candidates[: None if len(candidates[0]) else 1]:
        x = x.copy()
        x[objective.correlation_span] = candidate
        yield x
    x = x.copy()
    x[objective.correlation_span] = candidates[0]
    for part, span in zip(variance, objective.variance_spans):
        for other in part.other_starts(unit):
            yield np.concatenate([x[: span.start], other, x[span.stop :]])
    if objective.random:
        yield with_effects(x, 3 * ratio + 1, 3 * ratio + 1)
        if correlation is not None and len(candidates[0]):
            # Serial correlation may do the random effects' work.
            x[objective.correlation_span] = correlation.starts(residual_hint(residuals, starts))[correlation.has_start]
        yield with_effects(x, 0.1, 0.1)


def solve(objective: LinearObjective, starts: Iterator[Array], curvature: Array | None = None) -> Solution:
    correlation, tried = objective.correlation, [next(starts)]
    optima = [_descend(objective, tried[0], curvature)]
    multimodal = correlation is not None and correlation.multimodal and curvature is None
    scanned = _scan(objective, optima[0]) if multimodal and optima[0].converged else None
    optima += [_descend(objective, start) for start in scanned or ()]
    if (multimodal and scanned is None) or not _beyond_doubt(objective, optima[0]):
        tried += starts
        optima += [_descend(objective, start) for start in tried[1:]]
    best = best_of(optima)
    if correlation is not None and correlation.guarded and not best.converged:
        # The repair can make peaks of its own, so it is allowed only when no peak was found without it.
        if any(optimum.converged for optimum in optima):
            best = best_of([optimum for optimum in optima if optimum.converged])
        else:
            objective = objective.variant(repair=True)
            best = best_of(optima := [_descend(objective, start) for start in tried])
    if multimodal and correlation is not None and correlation.has_start and _is_a_peak(optima[0]):
        best = optima[0]
    rivals = [each for each in optima if _is_a_peak(each) and abs(each.value - best.value) > 1e-4]
    best, pinned = settle_boundaries(objective, best)
    return Solution(objective, best, pinned, tuple(rivals))


def _scan(objective: LinearObjective, peak: Optimum) -> list[Array] | None:
    """Starts near the other peaks on the structure's line through this one, or None if it has no such line."""
    assert objective.correlation is not None
    span = objective.correlation_span
    line = [
        np.concatenate([peak.x[: span.start], own, peak.x[span.stop :]])
        for own in objective.correlation.scan(peak.x[span])
    ]
    if not line:
        return None
    line = sorted([*line, peak.x], key=lambda x: x[span.start])
    with np.errstate(all="ignore"):
        found = [objective(x) for x in line]
    values, slopes = np.array([value for value, _ in found]), np.array([gradient[span.start] for _, gradient in found])
    lowest = (values < np.append(values[1:], np.inf)) & (values <= np.append(np.inf, values[:-1]))
    bracketed = np.append((slopes[:-1] < -1e-3) & (slopes[1:] > 1e-3), False)
    chosen = np.flatnonzero((lowest | bracketed) & (values < peak.value + SCAN_DEPTH))
    return [line[index] for index in chosen if line[index] is not peak.x]


def _descend(objective: LinearObjective, start: Array, curvature: Array | None = None) -> Optimum:
    # Only random effects make saddles, so without them many parameters need no costly Hessian.
    confirm = objective.size <= MANY_PARAMETERS or bool(objective.random)
    run = partial(minimise, objective, box=objective.box, confirm=confirm, tolerance=TOLERANCE / (1 if confirm else 10))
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
    if objective.random and objective.box.touches(optimum.x)[: objective.correlation_span.start].any():
        return replace(optimum, converged=False, message="the random effects leave no residual variance")
    return leave_level_edges(objective, optimum) if optimum.converged else optimum


def _is_a_peak(optimum: Optimum) -> bool:
    """Not a plateau, such as that of a range too short to correlate anything."""
    if not optimum.converged or optimum.curvature is None:
        return False
    return bool(np.abs(optimum.curvature.diagonal()).max() > 1e-4)


def _beyond_doubt(objective: LinearObjective, optimum: Optimum) -> bool:
    if not optimum.converged or optimum.curvature is None or not objective.size:
        return optimum.converged
    if objective.size > MANY_PARAMETERS and not objective.random:
        return True
    if objective.box.touches(optimum.x).any() or (np.abs(optimum.x[scales(objective)]) < SMALL_SCALE).any():
        return objective.likelihood.regression.rows > 2000
    return bool(np.linalg.eigvalsh(optimum.curvature)[0] > WELL_DETERMINED)
