"""Finding the maximum of a gls or lme likelihood: one descent where that leaves no doubt, and many where it does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import MANY_PARAMETERS, Optimum, best_of
from most_bridge.likelihood.gaussian.engine import Evaluation
from most_bridge.likelihood.gaussian.objective import LinearObjective, evaluation_at
from most_bridge.likelihood.gaussian.search.boundaries import (
    SMALL_SCALE,
    scales,
    settle_boundaries,
)
from most_bridge.likelihood.gaussian.search.descent import descend, explore
from most_bridge.likelihood.gaussian.search.moments import expected_curvature
from most_bridge.likelihood.gaussian.search.rehearsal import rehearsed
from most_bridge.likelihood.gaussian.search.rivals import rival_starts
from most_bridge.likelihood.gaussian.search.starts import scattered, starting_values
from most_bridge.likelihood.gaussian.whole import WholeLikelihood, fits_whole

__all__ = ["WELL_DETERMINED", "Solution", "solve", "starting_values"]

# With at least this curvature in every direction the likelihood is close to quadratic, and one start is enough.
WELL_DETERMINED = 2.0
# A bump this far below the peak is neither followed up nor reported.
SCAN_DEPTH = 8.0
# Between kinks there are many small peaks. They are looked for this far to either side, on the working scale.
CLOSE_SCANS = (0.4, 0.06)
# A start that is this far below a well determined peak does not lead to a higher one, but in a small, rich model.
HOPELESS = 25.0
LARGE_STUDY = 2000


@dataclass(frozen=True)
class Solution:
    """`objective` allows the guard if the optimum needs it. `rivals` are the other peaks that were met."""

    objective: LinearObjective
    optimum: Optimum
    pinned: Mask
    rivals: tuple[Optimum, ...] = ()
    outrun: bool = False  # a search went higher without finding a maximum
    known: Evaluation | None = None

    @classmethod
    def without_parameters(cls, objective: LinearObjective) -> "Solution":
        x = np.empty(0)
        try:
            found = objective.evaluate(x)
        except np.linalg.LinAlgError:
            return cls(objective, Optimum(x, np.inf, x, None, False, 1), x > 0)
        return cls(objective, Optimum(x, found.value, x, None, True, 1), x > 0, known=found)

    def evaluation(self) -> Evaluation:
        return self.known or evaluation_at(self.objective, self.optimum)

    @property
    def notes(self) -> tuple[str, ...]:
        correlation, notes = self.objective.correlation, []
        if correlation is not None and correlation.multimodal and self.rivals:
            peaks = sorted({round(-float(rival.value), 3) for rival in self.rivals}, reverse=True)
            higher = " The fit is the one reached from the value given." * bool(peaks[0] > 1e-3 - self.optimum.value)
            notes.append(f"The likelihood has other peaks, at {', '.join(map(str, peaks[:4]))}.{higher}")
        if self.outrun:
            notes.append(
                "This is the highest peak found, but the likelihood rises past it, with no maximum, towards a singular "
                "covariance. The model is too rich for the data."
            )
        if isinstance(self.objective.likelihood, WholeLikelihood) and self.optimum.converged:
            notes.append("The residuals' covariance is nearly singular: the random effects take over part of it.")
        return tuple(notes)

    def failed(self, message: str) -> "Solution":
        return replace(self, optimum=replace(self.optimum, converged=False, message=message))


def solve(objective: LinearObjective, starts: Iterator[Array], curvature: Array | None = None) -> Solution:
    correlation, tried = objective.correlation, [next(starts)]
    known = expected_curvature(objective, tried[0]) if curvature is None else curvature
    optima = [descend(objective, *(rehearsed(objective, tried[0]) if known is None else (tried[0], known)))]
    multimodal = correlation is not None and correlation.multimodal and curvature is None
    scanned = _along_scan(objective, optima[0]) if multimodal else None
    in_doubt = not _beyond_doubt(objective, optima[0])
    optima += scanned or ()
    if not in_doubt and multimodal and scanned is None:
        optima += explore(objective, _hopeful(objective, starts, optima[0]), optima)
    elif not in_doubt and multimodal and correlation is not None and correlation.has_start:
        # The usual start comes next, and its peak may be too far from the given one for the scan to see.
        optima += explore(objective, islice(starts, 1), optima)
    if curvature is None:
        optima += explore(objective, rival_starts(objective, optima[0]), optima)
    if in_doubt:
        tried += starts
        optima += explore(objective, tried[1:], optima)
        if len(tried) > 1 and _is_treacherous(objective, optima):
            optima += explore(objective, scattered(objective, tried), optima)
        if multimodal and best_of(optima).value < optima[0].value - 1e-4:
            optima += _along_scan(objective, best_of(optima)) or ()
        objective, optima = _with_all_digits(objective, optima)
    converged = [optimum for optimum in optima if optimum.converged]
    if correlation is not None and correlation.guarded and not converged:
        # The repair can make peaks of its own, so it is allowed only when no peak was found without it.
        objective = objective.variant(repair=True)
        optima = [descend(objective, start) for start in tried]
        converged = [optimum for optimum in optima if optimum.converged]
        if not converged:
            optima = [replace(best_of(optima), message="the likelihood rises towards a singular correlation matrix")]
    best = best_of(converged or optima)
    outrun = best_of(optima).value < best.value - 1e-3 and not (correlation is not None and correlation.guarded)
    if multimodal and correlation is not None:
        if correlation.has_start and _is_a_peak(optima[0]):
            best = optima[0]
        elif correlation.creased:
            best = _best_nearby(objective, best)
    rivals = [each for each in optima if _is_a_peak(each) and abs(each.value - best.value) > 1e-3]
    rivals = [each for each in rivals if each.value < best.value + SCAN_DEPTH]
    best, pinned = settle_boundaries(objective, best)
    return Solution(objective, best, pinned, tuple(rivals), outrun)


def _is_treacherous(objective: LinearObjective, optima: list[Optimum]) -> bool:
    """The highest point is no peak, or the peaks differ in a model with few rows for each parameter."""
    rows, best = objective.likelihood.regression.rows, best_of(optima)
    if not best.converged:
        return rows <= LARGE_STUDY
    return rows < 10 * objective.size and any(each.value > best.value + 1e-3 for each in optima)


def _hopeful(objective: LinearObjective, starts: Iterator[Array], peak: Optimum) -> Iterator[Array]:
    assert objective.correlation is not None
    thorough = objective.correlation.states > 1 and objective.likelihood.regression.rows <= LARGE_STUDY
    for start in starts:
        span = objective.correlation_span
        moved = np.concatenate([peak.x[: span.start], start[span], peak.x[span.stop :]])
        with np.errstate(all="ignore"):
            hopeful = thorough or objective(moved)[0] < peak.value + HOPELESS
        if hopeful:
            yield start if thorough else moved


def _with_all_digits(objective: LinearObjective, optima: list[Optimum]) -> tuple[LinearObjective, list[Optimum]]:
    """Finish the descents on whole covariance matrices, if rounding has blurred the highest of them."""
    top = min(optimum.value for optimum in optima)
    if objective.correlation is None and not objective.variance and best_of(optima).converged:
        return objective, optima  # Independent residuals of one variance are never nearly singular.
    if not np.isfinite(top) or not fits_whole(objective.likelihood):
        return objective, optima
    whole = objective.variant(likelihood=WholeLikelihood(objective.likelihood, objective.correlation))

    def is_sharp(optimum: Optimum) -> bool:
        with np.errstate(all="ignore"):
            (value, gradient), (own, own_gradient) = whole(optimum.x), objective(optimum.x)
            return bool(abs(value - own) < 1e-9 and np.abs(gradient - own_gradient).max(initial=0) < 1e-8)

    if best_of(optima).converged and is_sharp(best_of(optima)):
        return objective, optima
    optima = [each if each.converged and is_sharp(each) else descend(whole, each.x) for each in optima]
    return objective if is_sharp(best_of([each for each in optima if each.converged] or optima)) else whole, optima


def _along_scan(objective: LinearObjective, peak: Optimum) -> list[Optimum] | None:
    """The other peaks near the structure's line through this one, or None if it has no such line."""
    assert objective.correlation is not None
    line = objective.correlation.scan() if peak.converged else None
    return None if line is None else _from_bumps(objective, peak, line, SCAN_DEPTH)


def _best_nearby(objective: LinearObjective, best: Optimum) -> Optimum:
    index = objective.correlation_span.start
    for width in CLOSE_SCANS:
        if best.converged and _near_kinks(objective, best):
            found = _from_bumps(objective, best, best.x[index] + np.linspace(-width, width, 16), 0.05)
            best = best_of([best, *(each for each in found if each.converged)])
    return best


def _near_kinks(objective: LinearObjective, optimum: Optimum) -> bool:
    assert objective.correlation is not None
    return objective.correlation.kink(optimum.x[objective.correlation_span], within=0.3) is not None


def _from_bumps(objective: LinearObjective, peak: Optimum, grid: Array, depth: float) -> list[Optimum]:
    """Descend from each bump that is met as the correlation's first parameter runs over `grid`."""
    assert peak.curvature is not None
    index, box = objective.correlation_span.start, objective.box
    line = np.tile(peak.x, (len(grid) + 1, 1))
    line[:, index] = np.sort([*grid, peak.x[index]])
    line = box.clip(line)
    with np.errstate(all="ignore"):
        values, gradients = map(np.array, zip(*map(objective, line)))
    # What a Newton step in the other parameters would gain brings the scan close to a profile.
    others = ~box.touches(peak.x) & (np.arange(len(peak.x)) != index)
    sizes, axes = np.linalg.eigh(peak.curvature[np.ix_(others, others)])
    gains = np.nan_to_num(gradients[:, others] @ axes) ** 2 @ (0.5 / np.maximum(np.abs(sizes), 1.0))
    bracketed = np.append((gradients[:-1, index] < -1e-3) & (gradients[1:, index] > 1e-3), False)
    chosen = bracketed | _troughs(values) | (_troughs(values - gains) & (gains < depth))
    chosen &= (values - np.minimum(gains, depth) < peak.value + depth) & (line[:, index] != peak.x[index])
    return explore(objective, line[chosen], [peak])


def _troughs(values: Array) -> Mask:
    return (values < np.append(values[1:], np.inf)) & (values < np.append(np.inf, values[:-1]))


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
        return objective.likelihood.regression.rows > LARGE_STUDY
    curvatures = np.linalg.eigvalsh(optimum.curvature)
    if objective.size == objective.correlation_span.start:
        # Random effects alone seldom have a second peak, and an exact ridge is no sign of one.
        return bool(((curvatures > WELL_DETERMINED / 10) | (np.abs(curvatures) < 1e-3)).all())
    return bool(curvatures[0] > WELL_DETERMINED)
