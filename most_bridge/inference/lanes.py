"""Many small minimisations at once, one in each lane, where NumPy's cost for a call would outweigh its work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.optimise import MAX_STEP, Box

# Given points (lanes, parameters) and their lanes' numbers, returns each one's value, gradient and Hessian. The Hessian
# may be approximate. An infeasible point has a value that is not finite.
LaneObjective = Callable[[Array, Indices], tuple[Array, Array, Array]]

SHORTEST_STEP, ESCAPE = 1e-6, 0.1


@dataclass(frozen=True)
class Lanes:
    """Each lane's last point, and there the Newton `step` that is left and its `decrement`, twice its expected gain."""

    x: Array
    value: Array
    gradient: Array
    hessian: Array
    step: Array
    decrement: Array
    converged: Mask


def minimise_lanes(
    objective: LaneObjective, starts: Array, tolerance: float, box: Box | None = None, max_iterations: int = 50
) -> Lanes:
    """Damped Newton steps. A lane leaves when its decrement is below `tolerance` or no step improves it."""
    x = starts.copy() if box is None else box.clip(starts)
    with np.errstate(all="ignore"):
        value, gradient, hessian = map(np.array, objective(x, np.arange(len(x))))
        value = np.where(np.isfinite(value), value, np.inf)
        step, decrement = _newton(x, gradient, hessian, box)
        length = (value < np.inf).astype(float)
        for _ in range(max_iterations):
            active = np.flatnonzero((decrement >= tolerance) & (length > SHORTEST_STEP))
            if not len(active):
                break
            trial = x[active] + length[active, None] * step[active]
            trial = trial if box is None else box.clip(trial)
            found, slopes, curvatures = objective(trial, active)
            better = (found < value[active]) & (found > -np.inf)
            length[active] = np.where(better, np.minimum(4 * length[active], 1), length[active] / 4)
            moved = active[better]
            x[moved], value[moved] = trial[better], found[better]
            gradient[moved], hessian[moved] = slopes[better], curvatures[better]
            step[moved], decrement[moved] = _newton(x[moved], gradient[moved], hessian[moved], box)
    return Lanes(x, value, gradient, hessian, step, decrement, (decrement < tolerance) & (value < np.inf))


def _newton(x: Array, gradient: Array, hessian: Array, box: Box | None) -> tuple[Array, Array]:
    """Downhill even where the curvature is negative, and limited along each principal axis."""
    if box is not None:
        free = ~box.blocks(x, -gradient)
        gradient, hessian = gradient * free, hessian * (free[:, None] & free[:, :, None])
    values, vectors = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
    slopes = (gradient[:, None] @ vectors)[:, 0]
    # Beside a saddle the slope is no guide to how far the descent goes on.
    slopes = np.copysign(np.maximum(np.abs(slopes), -ESCAPE * values), slopes)
    values = np.maximum(np.maximum(np.abs(values), 1e-9), np.abs(slopes) / MAX_STEP)
    step = -np.vecdot(vectors, (slopes / values)[:, None])
    if box is not None:
        # Where a step would cross one bound, it goes to the best point on that bound.
        inside = np.clip(step, box.lower - x, box.upper - x)
        back = (inside - step) * free
        lanes, crossed = np.nonzero(back * (np.count_nonzero(back, axis=1) == 1)[:, None])
        columns = np.vecdot(vectors[lanes], (vectors[lanes, crossed] / values[lanes])[:, None])
        step[lanes] += columns * (back[lanes, crossed] / columns[np.arange(len(lanes)), crossed])[:, None]
        step[lanes, crossed] = inside[lanes, crossed]
    return step, np.vecdot(slopes, slopes / values)
