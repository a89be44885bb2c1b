"""Profile-likelihood limits for any reported parameter, whatever the working parameters are.

The minimum of `f(x) + (g(x) - c)^2 / (2 s^2)` lies exactly on the profile of `g`, at its own value of `g`. So a stiff
spring drags `g` outwards, and `c` is adjusted until the likelihood has fallen by half the chi-squared quantile.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError
from most_bridge.inference.optimise import Box, minimise
from most_bridge.inference.surface import Surface

# relax(distance, target, stiffness, start) minimises with the spring attached, by a model's own Newton steps.
# It returns the point and the objective there, without the spring.
Relax = Callable[[Callable[[Array], float], float, float, Array], tuple[Array, float]]

# The spring's, beside a profile whose curvature is about 1.
STIFFNESS = 100
# From this close to a limit, one step of Newton's method is within about its square.
NEAR = 2e-3


def profile_limits(
    surface: Surface, position: int, quantile: float, relax: Relax | None = None, minimum: float | None = None
) -> tuple[float, float]:
    """The natural-scale limits at which the signed root of the deviance reaches `quantile`, a normal quantile.

    Where it never does, the limit is the end of the parameter's range. Give the objective's `minimum` to start
    from another point of the region.
    """
    link, estimate = surface.links[position], float(surface.natural(surface.x)[position])
    if np.isnan(estimate):
        return link.lower, link.upper
    se = surface.uncertainty.se[position] * float(link.slope(estimate))
    if np.isinf(link.upper - link.lower):
        reach = se if np.isfinite(se) else _unit(surface, position)
    else:
        reach = min(se, 0.1) if np.isfinite(se) else 0.1
    if np.isinf(estimate):
        return link.lower, link.upper
    with np.errstate(all="ignore"):
        minimum = surface.objective(surface.x)[0] if minimum is None else minimum
        lower, upper = (
            _limit(surface, position, estimate, end, reach, quantile, relax, minimum)
            for end in (link.lower, link.upper)
        )
    return lower, upper


def _unit(surface: Surface, position: int) -> float:
    """How far a modest move of the working parameters takes a parameter that has no standard error."""
    here = surface.natural(surface.x)[position]
    steps = np.kron([[0.1], [-0.1]], np.eye(len(surface.x)))
    moves = [surface.natural(surface.box.clip(surface.x + step))[position] for step in steps]
    changes = np.abs(np.array(moves) - here)
    return float(changes[np.isfinite(changes)].max(initial=0.0)) or 1.0


def slope_of(function: Callable[[Array], float], box: Box, x: Array, moved: Iterable[int]) -> Array:
    """By differences, in the coordinates that are `moved`."""
    slope = np.zeros(len(x))
    for index in moved:
        above, below = x.copy(), x.copy()
        above[index], below[index] = min(x[index] + 1e-6, box.upper[index]), max(x[index] - 1e-6, box.lower[index])
        if above[index] > below[index]:
            change = (function(above) - function(below)) / (above[index] - below[index])
            slope[index] = change if math.isfinite(change) else 0.0
    return slope


def _involved(function: Callable[[Array], float], box: Box, x: Array) -> list[int]:
    """The coordinates on which a function depends, judged beside `x`, where none of them is likely to be 0."""
    beside = box.clip(x + 0.01 * np.sqrt(np.arange(2, len(x) + 2)) * np.where(box.upper - x < x - box.lower, -1, 1))
    here, steps = function(beside), (x - beside) / 3 * np.eye(len(x))
    return [index for index, step in enumerate(steps) if function(beside + step) != here]


def _relax(
    surface: Surface, distance: Callable[[Array], float], target: float, stiffness: float, start: Array
) -> tuple[Array, float]:
    moved = _involved(distance, surface.box, start)

    def objective(x: Array) -> tuple[float, Array]:
        value, gradient = surface.objective(x)
        pull = stiffness * (stretch := distance(x) - target)
        return value + pull * stretch / 2, gradient + pull * slope_of(distance, surface.box, x, moved)

    curvature = None
    if surface.free.all() and np.isfinite(surface.uncertainty.se).all():
        slope = slope_of(distance, surface.box, start, moved)
        curvature = surface.hessian + stiffness * np.outer(slope, slope)
    found = minimise(
        objective, start, surface.box, curvature=curvature, tolerance=1e-10, confirm=False, max_iterations=200
    )
    return found.x, found.value - stiffness * (distance(found.x) - target) ** 2 / 2


def _limit(
    surface: Surface,
    position: int,
    estimate: float,
    end: float,
    reach: float,
    quantile: float,
    relax: Relax | None,
    minimum: float,
) -> float:
    if abs(end - estimate) <= 1e-7 * reach:
        return end
    side = np.sign(end - estimate)

    def distance(x: Array) -> float:
        return float(side * (surface.natural(x)[position] - estimate) / reach)

    relax = relax or partial(_relax, surface)
    # Off a boundary, the spring has a slope to pull on.
    start = surface.box.clip(surface.x + 1e-2 * ~surface.free * np.where(surface.x >= surface.box.upper, -1, 1))
    room = abs(end - estimate) / reach
    inside, outside = (0.0, 0.0, start), None  # target, root deviance, point
    target, reached, miss = quantile * (1 + 1 / STIFFNESS), 0.0, np.inf
    for _ in range(60):
        # An SD has a crease at 0, so the spring pulls past the end only once the end itself has been tried.
        target = min(target, room) if inside[0] < room else target
        previous, before, stiffness = reached, inside, STIFFNESS / max(1.0, target / 4) ** 2
        x, value = relax(distance, target, stiffness, inside[2])
        reached, root = distance(x), np.sqrt(max(2 * (value - minimum), 0))
        # The spring's tension is the profile's slope, which gives Newton's step to the limit.
        tension = stiffness * (target - reached)
        newton = (quantile - root) * root / tension if tension > 0 else np.inf
        is_near = abs(newton) < NEAR * min(reached, room - reached)
        if abs(root - quantile) < 1e-5 or (is_near and abs(root - quantile) < NEAR):
            return float(estimate + side * reach * (reached + (newton if is_near else 0.0)))
        if root > quantile:
            outside = (target, root)
        else:
            inside = (target, root, x)
        proposed = reached + newton + (target - reached) * quantile / root if root > 0 else np.inf
        if outside is None:
            at_end = reached >= room * (1 - 1e-6) or (target == room and room - reached < 1e-4 * min(room, 1))
            if at_end or target > 1e5 or (target > 2 * quantile and reached < previous + 1e-7):
                return end
            rise = (root - before[1]) / (target - before[0])
            if target < proposed < 1.5 * target and quantile - root < miss / 2:
                target = proposed
            else:
                target += min((quantile - root) / rise * 1.001, target) if rise > 0 else target
        else:
            width = outside[0] - inside[0]
            if width < 1e-7 * outside[0]:
                return float(estimate + side * reach * reached)
            share = (quantile - inside[1]) / (outside[1] - inside[1])
            is_converging = abs(root - quantile) < miss / 2 and inside[0] < proposed < outside[0]
            target = proposed if is_converging else inside[0] + width * min(max(share, 1e-3), 1 - 1e-3)
            # Halving the far side's excess keeps false position from creeping up on one side.
            if root < quantile:
                outside = (outside[0], quantile + (outside[1] - quantile) * 0.8)
            else:
                inside = (inside[0], quantile - (quantile - inside[1]) * 0.8, inside[2])
        miss = min(miss, abs(root - quantile))
    raise ConvergenceError('A profile limit was not found. Use intervals(method="wald") for this fit.')
