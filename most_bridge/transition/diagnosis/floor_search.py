"""The corFloorExp fits of many studies at once, only as exactly as a replicate needs."""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.lanes import minimise_lanes
from most_bridge.inference.optimise import Box
from most_bridge.likelihood.gaussian.search.strategy import WELL_DETERMINED
from most_bridge.transition.diagnosis.floor_likelihood import Plan

# Without serial correlation, a and b can crawl outwards for ever. On standard time, this far out stands for the end.
FARTHEST = 10.0
BOX = Box(np.array([0.0, -FARTHEST, -FARTHEST]), np.array([2 * FARTHEST, FARTHEST, FARTHEST]))
# This decrement is 0.01 standard errors. The step that it stands for is still taken, and leaves about a tenth of that.
ROUGH = 1e-4
# A peak that leaves no doubt is reached in a few evaluations.
FEW_EVALUATIONS, MOST_EVALUATIONS = 8, 60
# The exact Hessian costs the cube of a series' length. Past this, the average information is near enough.
LONG = 25
# A curvature that may be only the average information must clear the usual bar by this margin.
SURELY_DETERMINED = 1.5 * WELL_DETERMINED

# The grid of -log(1 - k), a and b.
FLOORS = -np.log1p(-np.array([0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.96, 0.99]))
RATES = np.array([-6, -4.5, -3.5, -2.7, -2, -1.3, -0.6, 0.1, 0.8, 1.5, 2.5, 4.5])
DRIFTS = np.array([-4, -2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 2, 4.0])
# So many of its bumps are climbed, if they are within this depth of the highest.
MOST_STARTS, DEPTH = 3, 2.0


@dataclass
class Peaks:
    """Where some descents ended. Those that are `sure` are curved enough to leave no doubt of a higher peak."""

    x: Array
    value: Array
    converged: Mask
    sure: Mask


def search(plan: Plan, studies: Array, near: Array | None = None) -> Peaks:
    """Each study's highest peak: the one next to `near` if that leaves no doubt, or else the best that a grid shows."""
    count = len(studies)
    if near is None:
        peaks = Peaks(np.zeros((count, 3)), np.full(count, np.inf), *np.zeros((2, count), dtype=bool))
    else:
        peaks = _descend(plan, studies, np.tile(near, (count, 1)), False, FEW_EVALUATIONS)
    doubtful = np.flatnonzero(~peaks.sure)
    if len(doubtful):
        owners, starts = _starts(plan, studies[doubtful])
        owners = doubtful[owners]
        found = _descend(plan, studies[owners], starts, plan.length < LONG, MOST_EVALUATIONS)
        known = np.where(peaks.converged, peaks.value, np.inf)
        better = np.flatnonzero(found.converged & (found.value < known[owners]))
        better = better[np.lexsort((found.value[better], owners[better]))]
        improved, best = np.unique(owners[better], return_index=True)
        for name, values in vars(peaks).items():
            values[improved] = getattr(found, name)[better[best]]
    return peaks


def _starts(plan: Plan, studies: Array) -> tuple[Indices, Array]:
    """The best few bumps of each study's likelihood on the grid: whose each is, and where."""
    rates = np.array(np.meshgrid(RATES, DRIFTS, indexing="ij")).reshape(2, -1).T
    values = plan.scan(FLOORS, rates, studies)
    floors, profile = values.argmin(axis=1), values.min(axis=1)
    grid = np.pad(profile.reshape(-1, len(RATES), len(DRIFTS)), ((0, 0), (1, 1), (1, 1)), constant_values=np.inf)
    around = np.minimum.reduce([grid[:, :-2, 1:-1], grid[:, 2:, 1:-1], grid[:, 1:-1, :-2], grid[:, 1:-1, 2:]])
    bumps = np.where(profile <= around.reshape(profile.shape), profile, np.inf)
    best = np.argsort(bumps, axis=1, kind="stable")[:, :MOST_STARTS]
    heights = np.take_along_axis(bumps, best, axis=1)
    owners, ranks = np.nonzero(heights < heights[:, :1] + DEPTH)
    points = best[owners, ranks]
    return owners, np.column_stack([FLOORS[floors[owners, points]], rates[points]])


def _descend(plan: Plan, studies: Array, x: Array, exact: bool, patience: int) -> Peaks:
    """Newton's method, from one start for each study.

    It moves the log of `1 + k / (1 - k) / noise`, which is about that of the variance of a series' mean. The likelihood
    of long series is far from quadratic in `k`, and near it in that.
    """

    def stretched(x: Array, factor: float) -> tuple[Array, Array]:
        """The points with their odds times `factor`, and the slopes of that change."""
        changed, slopes = x.copy(), np.ones(x.shape)
        changed[:, 0] = np.log1p(factor * np.expm1(x[:, 0]))
        slopes[:, 0] = factor * np.exp(x[:, 0] - changed[:, 0])
        return changed, slopes

    def objective(y: Array, lanes: Indices) -> tuple[Array, Array, Array]:
        x, slopes = stretched(y, plan.noise)
        value, gradient, hessian = plan.evaluate(x, studies[lanes], exact)
        gradient, hessian = gradient * slopes, hessian * slopes[:, None] * slopes[:, :, None]
        hessian[:, 0, 0] += exact * gradient[:, 0] * (1 - slopes[:, 0])
        return value, gradient, hessian

    found = minimise_lanes(objective, stretched(x, 1 / plan.noise)[0], ROUGH, BOX, patience)
    # The last step needs no evaluation, unless it is a long one over flat ground.
    is_short = found.converged & (np.abs(found.step).max(axis=1) < 0.05)
    x, slopes = stretched(BOX.clip(np.where(is_short[:, None], found.x + found.step, found.x)), plan.noise)
    curvature = np.where(found.converged[:, None, None], found.hessian / slopes[:, None] / slopes[:, :, None], 0.0)
    # Where k presses on 0, its own curvature is no reason for doubt.
    presses = (x[:, 0] == 0) & (found.gradient[:, 0] / slopes[:, 0] > SURELY_DETERMINED)
    curvature[presses, 0] = curvature[presses, :, 0] = [2 * SURELY_DETERMINED, 0, 0]
    return Peaks(x, found.value, found.converged, np.linalg.eigvalsh(curvature)[:, 0] > SURELY_DETERMINED)
