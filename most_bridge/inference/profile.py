"""Profile-likelihood limits for any reported parameter, whatever the working parameters are.

The minimum of `f(x) + (g(x) - c)^2 / (2 s^2)` lies exactly on the profile of `g`, at its own value of `g`. So a stiff
spring drags `g` outwards, and `c` is adjusted until the likelihood has fallen by half the chi-squared quantile.
"""

from collections.abc import Callable

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError
from most_bridge.inference.optimise import minimise
from most_bridge.inference.surface import Surface

# relax(distance, target, stiffness, start) minimises with the spring attached, by a model's own Newton steps.
# It returns the point and the objective there, without the spring.
Relax = Callable[[Callable[[Array], float], float, float, Array], tuple[Array, float]]


def profile_limits(surface: Surface, position: int, quantile: float, relax: Relax | None = None) -> tuple[float, float]:
    """The natural-scale limits at which the signed root of the deviance reaches `quantile`, a normal quantile.

    Where it never does, the limit is the end of the parameter's range.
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
        lower, upper = (
            _limit(surface, position, estimate, end, reach, quantile, relax) for end in (link.lower, link.upper)
        )
    return lower, upper


def _unit(surface: Surface, position: int) -> float:
    """How far a modest move of the working parameters takes a parameter that has no standard error."""
    here = surface.natural(surface.x)[position]
    moves = [surface.natural(surface.box.clip(surface.x + step))[position] for step in 0.1 * np.eye(len(surface.x))]
    changes = np.abs(np.array(moves) - here)
    return float(changes[np.isfinite(changes)].max(initial=0.0)) or 1.0


def _slope(function: Callable[[Array], float], surface: Surface, x: Array) -> Array:
    slope = np.zeros(len(x))
    for index, step in enumerate(1e-6 * np.eye(len(x))):
        above, below = surface.box.clip(x + step), surface.box.clip(x - step)
        if above[index] > below[index]:
            slope[index] = (function(above) - function(below)) / (above[index] - below[index])
    return np.nan_to_num(slope, posinf=0, neginf=0)


def _limit(
    surface: Surface, position: int, estimate: float, end: float, reach: float, quantile: float, relax: Relax | None
) -> float:
    if estimate == end:
        return end
    side = np.sign(end - estimate)
    minimum = surface.objective(surface.x)[0]

    def distance(x: Array) -> float:
        return float(side * (surface.natural(x)[position] - estimate) / reach)

    def dragged(target: float, start: Array) -> tuple[float, float, Array]:
        stiffness = 100 / max(1.0, target / 4) ** 2
        if relax is not None:
            x, value = relax(distance, target, stiffness, start)
            return distance(x), np.sqrt(max(2 * (value - minimum), 0)), x

        def objective(x: Array) -> tuple[float, Array]:
            value, gradient = surface.objective(x)
            stretch = distance(x) - target
            return value + stiffness * stretch**2 / 2, gradient + stiffness * stretch * _slope(distance, surface, x)

        x = minimise(objective, start, surface.box, tolerance=1e-10, confirm=False, max_iterations=200).x
        return distance(x), np.sqrt(max(2 * (surface.objective(x)[0] - minimum), 0)), x

    # Off a boundary, the spring has a slope to pull on.
    start = surface.box.clip(surface.x + 1e-2 * ~surface.free * np.where(surface.x >= surface.box.upper, -1, 1))
    room = abs(end - estimate) / reach
    inside, outside = (0.0, 0.0, start), None  # target, root deviance, point
    target, reached = quantile, 0.0
    for _ in range(60):
        previous, before = reached, inside
        reached, root, x = dragged(target, inside[2])
        if abs(root - quantile) < 1e-5:
            return float(estimate + side * reach * reached)
        if root > quantile:
            outside = (target, root)
        else:
            inside = (target, root, x)
        if outside is None:
            if reached >= room * (1 - 1e-6) or target > 1e5 or (target > 2 * quantile and reached < previous + 1e-7):
                return end
            rise = (root - before[1]) / (target - before[0])
            target += min((quantile - root) / rise * 1.001, target) if rise > 0 else target
        else:
            width = outside[0] - inside[0]
            if width < 1e-7 * outside[0]:
                return float(estimate + side * reach * reached)
            share = (quantile - inside[1]) / (outside[1] - inside[1])
            target = inside[0] + width * min(max(share, 1e-3), 1 - 1e-3)
            # Halving the far side's excess keeps false position from creeping up on one side.
            if root < quantile:
                outside = (outside[0], quantile + (outside[1] - quantile) * 0.8)
            else:
                inside = (inside[0], quantile - (quantile - inside[1]) * 0.8, inside[2])
    raise ConvergenceError('A profile limit was not found. Use intervals(method="wald") for this fit.')
