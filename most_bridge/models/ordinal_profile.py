"""Profile-likelihood limits for cumulative-link fits: the shared spring search, moved by exact Newton steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface
from most_bridge.structures.parameters import IDENTITY

if TYPE_CHECKING:
    from most_bridge.models.ordinal_fit import OrdinalFit

Distance = Callable[[Array], float]


class _Dragger:
    """Minimises over all parameters, with a spring on a function of `view @ (the information's corner) + shift`."""

    def __init__(self, fit: "OrdinalFit", origin: Array, view: Array, shift: float, box: Box, curved: bool) -> None:
        self.solver, self.unit, self.view, self.shift = fit._solver(), fit._unit, view, shift
        self.box, self.whole_box, self.curved, self.visited = box, fit._box, curved, [origin]

    def seen(self, x: Array) -> Array:
        return self.view @ x[-self.view.shape[1] :] + self.shift

    def slope(self, distance: Distance, at: Array) -> Array:
        steps = 1e-6 * (1.0 if self.curved else 1e6 * np.linalg.norm(self.view)) * np.eye(len(at))
        ends = [(self.box.clip(at + step), self.box.clip(at - step)) for step in steps]
        return np.array([(distance(above) - distance(below)) / (above - below).sum() for above, below in ends])

    def __call__(self, distance: Distance, target: float, stiffness: float, start: Array) -> tuple[Array, float]:
        stiffness /= self.unit

        def penalty(x: Array) -> tuple[float, Array, Array]:
            at = self.seen(x)
            stretch, slope = distance(at) - target, self.slope(distance, at)
            hessian = np.outer(slope, slope)
            if self.curved:
                steps = np.diag(np.where(at + 1e-4 > self.box.upper, -1e-4, 1e-4))
                bend = np.array([(self.slope(distance, at + step) - slope) / step.sum() for step in steps])
                hessian += stretch * (bend + bend.T) / 2
            gradient = np.zeros(len(x))
            gradient[-self.view.shape[1] :] = stiffness * stretch * slope @ self.view
            return stiffness * stretch**2 / 2, gradient, stiffness * self.view.T @ np.nan_to_num(hessian) @ self.view

        x = min(self.visited, key=lambda x: np.abs(self.seen(x) - start).sum()).copy()
        if self.curved:
            x[-len(start) :] = start
        solution = self.solver.solve(x, self.whole_box, penalty)
        self.visited.append(solution.optimum.x)
        value = np.inf if solution.evaluation is None else solution.evaluation.value * self.unit
        return self.seen(solution.optimum.x), value


def coefficient_limits(fit: "OrdinalFit", position: int, quantile: float) -> tuple[float, float] | None:
    """Limits for one of `params`; None for an intercept of an outcome with many levels.

    With clusters the quantile is stretched by the ratio of the clustered to the model's standard error.
    """
    model = fit._model_covariance
    if position < model.k:
        return None
    x, estimate = fit.optimum.x, fit.theta[position : position + 1]
    view, infinite = model.lift[position : position + 1], fit._infinite[position : position + 1]
    unit = np.eye(len(x), 1, -position)
    variance = model.times(unit)[position]
    if infinite.any():
        variance = (view**2).sum(axis=1)
    else:
        quantile *= float(np.sqrt(fit.covariance_times(unit)[position] / variance)[0])
    # On the scale of its own standard error, a coefficient in any units is an ordinary parameter.
    se, box = float(np.sqrt(variance[0])), Box.unbounded(1)
    drag = _Dragger(fit, x, view / se, -float(view[0] @ x[model.k :]) / se, box, curved=False)
    surface = Surface(fit._level, np.zeros(1), box, np.asarray, [IDENTITY], None, np.eye(1))
    lower, upper = estimate + se * np.array(profile_limits(surface, 0, quantile, drag))
    return float(lower), float(upper)


def loading_limits(fit: "OrdinalFit", position: int, quantile: float) -> tuple[float, float]:
    """The smallest interval that holds every value which the likelihood allows, on any of its peaks."""
    surface, loading = fit._loading_surface, fit.loading
    assert loading is not None
    ratio = fit._others_uncertainty.se[position] / surface.uncertainty.se[position]
    quantile *= ratio if np.isfinite(ratio) else 1.0
    size, link, ceiling = loading.size, loading.links[position], fit.optimum.value + quantile**2 / 2
    allows_none = fit._value_without_effect < ceiling
    if allows_none and loading.names[position] in ("w_inf", "rho"):
        return link.lower, link.upper
    view = np.eye(len(fit._evaluation.information.corner))[-size:]

    def limits_from(x: Array, surface: Surface) -> tuple[float, float]:
        return profile_limits(surface, position, quantile, _Dragger(fit, x, view, 0.0, loading.box, curved=True))

    lower, upper = limits_from(fit.optimum.x, surface)
    # A rough value may be out by 0.1, and a search from outside the region would not return to it.
    for peak in sorted((peak for peak in fit._peaks if peak.value < ceiling - 0.1), key=lambda peak: peak.value):
        value = loading.natural(peak.x[-size:])[position]
        if value < lower or value > upper or any(peak is rival for rival in fit._rivals):
            found = limits_from(peak.x, replace(surface, x=peak.x[-size:], pinned=np.ones(size, dtype=bool)))
            lower, upper = min(lower, found[0]), max(upper, found[1])
    return (min(lower, 0.0), max(upper, 0.0)) if allows_none else (lower, upper)
