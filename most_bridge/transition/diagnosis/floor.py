"""The corFloorExp fit of a study's residuals: in full for a real study, and only as exactly as a replicate needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError, MostBridgeError
from most_bridge.inference.optimise import Box, Objective, Optimum, best_of, minimise
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.search.strategy import WELL_DETERMINED, solve, starting_values
from most_bridge.structures.floor import corFloorExp
from most_bridge.structures.schedule import Schedule, series_starts

Study = tuple[Array, Indices, Array]  # residuals, subjects and times

# This decrement is 0.005 standard errors. The step that it stands for is still taken, and leaves about a tenth of that.
ROUGH = 2.5e-5
# A further descent is given up if, at this decrement, it is already on the slopes of a known peak.
NEARLY = 0.2
# Without serial correlation, a and b can crawl outwards for ever. On standard time, this far out stands for the end.
FARTHEST = 10.0
LONG = 25
# A curvature that was only updated, never measured, must clear the usual bar by this margin.
SURELY_DETERMINED = 1.5 * WELL_DETERMINED


@dataclass(frozen=True)
class Floor:
    """A corFloorExp fit by REML: its k, a and b, and the optimiser's record."""

    values: Array
    optimum: Optimum
    repaired: bool

    @property
    def well_determined(self) -> bool:
        return _least_curvature(self.optimum) > WELL_DETERMINED

    @property
    def notes(self) -> list[str]:
        notes = {
            "The floor k is on its boundary, at 0.": self.values[0] == 0,
            "The data determine k, a and b poorly: other values fit almost as well.": not self.well_determined,
            "The correlation matrix at this k, a and b is not positive definite, and was repaired.": self.repaired,
        }
        return [note for note, applies in notes.items() if applies]


def fit_floor(residuals: Array, subjects: Indices, times: Array) -> Floor:
    """What `gls(residual ~ 1)` does, for rows sorted by subject and time."""
    solution = solve(*_problem(residuals, subjects, times))
    if not solution.optimum.converged:
        raise ConvergenceError(f"The corFloorExp fit did not converge: {solution.optimum.message}.")
    return _floor(solution.objective, solution.optimum)


def rough_floor(residuals: Array, subjects: Indices, times: Array, near: Floor | None = None) -> Floor:
    """The same within `FARTHEST`, in a few evaluations. `near` is the fit of a similar study."""
    objective, usual = _problem(residuals, subjects, times)
    box = Box(np.maximum(objective.box.lower, -FARTHEST), np.minimum(objective.box.upper, FARTHEST))

    descend = partial(_descend, objective, box)
    optima = []
    # A start on a plateau would hold every replicate there, and make the real study look typical.
    if near is not None and near.well_determined:
        length, warm = len(subjects) / len(series_starts(subjects)), near.optimum
        first = descend(warm.x, warm.curvature) if length < LONG else _along_log_k(objective, box, warm, 3 / length)
        optima.append(first)
        # Where k presses on 0, its own curvature is no reason for doubt.
        is_floorless = first.x[0] == 0 and first.gradient[0] > SURELY_DETERMINED
        if first.converged and _least_curvature(first, is_floorless) > SURELY_DETERMINED:
            return _floor(objective, _finished(first, box))
    for start in usual:
        found = descend(start, None, NEARLY)
        if not any(_leads_to(found, peak) for peak in optima):
            optima.append(descend(found.x, found.curvature))
    best = best_of(optima)
    if not best.converged:
        return fit_floor(residuals, subjects, times)
    return _floor(objective, _finished(best, box) if _least_curvature(best) > WELL_DETERMINED else best)


def _descend(
    objective: Objective, box: Box, start: Array, curvature: Array | None, tolerance: float = ROUGH
) -> Optimum:
    return minimise(objective, start, box, curvature=curvature, tolerance=tolerance, confirm=False, max_iterations=60)


def _along_log_k(objective: Objective, box: Box, near: Optimum, noise: float) -> Optimum:
    """Long series have a likelihood far from quadratic in `k`, and near it in the log of their means' variance.

    That is about `k + noise`.
    """

    def logged(x: Array) -> Array:
        return np.array([np.log(x[0] + noise), *x[1:]])

    def plain(y: Array) -> tuple[Array, Array]:
        """The working parameters, and their slopes in `y`."""
        variance = np.exp(y[0])
        return np.array([variance - noise if y[0] > inside.lower[0] else 0.0, *y[1:]]), np.array([variance, 1, 1])

    def through(y: Array) -> tuple[float, Array]:
        x, slopes = plain(y)
        value, gradient = objective(box.clip(x))
        return value, gradient * slopes

    inside, start = Box(logged(box.lower), logged(box.upper)), logged(near.x)
    curvature = near.curvature * np.outer(plain(start)[1], plain(start)[1])
    found = _descend(through, inside, start, curvature)
    x, slopes = plain(found.x)
    return replace(found, x=x, gradient=found.gradient / slopes, curvature=found.curvature / np.outer(slopes, slopes))


def typical_floor(real: Floor, studies: Iterable[Study]) -> Floor:
    """A start for replicates: amid those of a few pilot studies, which a poor model puts far from the real one."""
    try:
        studies = list(studies)
        pilots = [rough_floor(*study, real) for study in studies]
    except MostBridgeError:
        return real
    if not all(pilot.well_determined for pilot in pilots):
        return real
    # With no steps to take, the optimiser only measures the curvature.
    objectives = (_problem(*study)[0] for study in studies)
    measured: list[Any] = [
        minimise(each, pilot.optimum.x, each.box, max_iterations=0).curvature for each, pilot in zip(objectives, pilots)
    ]
    x = np.mean([pilot.optimum.x for pilot in pilots], axis=0)
    start = replace(real, optimum=replace(real.optimum, x=x, curvature=np.mean(measured, axis=0)))
    return start if start.well_determined else real


def _problem(residuals: Array, subjects: Indices, times: Array) -> tuple[LinearObjective, Iterator[Array]]:
    starts = series_starts(subjects)
    regression = Regression(np.ones((len(residuals), 1)), residuals, ["(Intercept)"])
    correlation = corFloorExp().bind(Schedule(times[:, None], starts))
    likelihood = GaussianLikelihood(regression, starts, correlation=correlation, restricted=True, keys=[])
    objective = LinearObjective(likelihood, correlation=correlation)
    return objective, starting_values(objective, (), starts)


def _floor(objective: LinearObjective, optimum: Optimum) -> Floor:
    assert objective.correlation is not None
    return Floor(objective.correlation.natural(optimum.x), optimum, objective.repair)


def _least_curvature(optimum: Optimum, without_k: bool = False) -> float:
    kept = slice(int(without_k), None)
    return 0.0 if optimum.curvature is None else float(np.linalg.eigvalsh(optimum.curvature[kept, kept])[0])


def _leads_to(found: Optimum, peak: Optimum) -> bool:
    """Whether a point is within a standard error of a peak, and a little lower."""
    if not peak.converged or peak.curvature is None or found.value < peak.value:
        return False
    apart = found.x - peak.x
    return bool(apart @ peak.curvature @ apart + apart @ apart < 1 and found.value < peak.value + 0.5)


def _finished(optimum: Optimum, box: Box) -> Optimum:
    """After the last step, which needs no evaluation."""
    assert optimum.curvature is not None
    free, x = ~box.touches(optimum.x), optimum.x.copy()
    x[free] -= np.linalg.solve(optimum.curvature[free][:, free], optimum.gradient[free])
    return replace(optimum, x=box.clip(x))
