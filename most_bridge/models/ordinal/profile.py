"""Profile-likelihood limits for cumulative-link fits: the shared spring search, moved by exact Newton steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.loading_profile import NEARLY_ZERO
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.ordinal.settling import Settler, bounded
from most_bridge.structures.loading import DecayLoading, KnownLoading, Loading
from most_bridge.structures.parameters import IDENTITY

if TYPE_CHECKING:
    from most_bridge.models.ordinal.fit import OrdinalFit

Distance = Callable[[Array], float]


class _Dragger:
    """Minimises over all parameters, with a spring on a function of `view @ (the information's corner) + shift`."""

    def __init__(
        self, fit: "OrdinalFit", origin: Array, view: Array, shift: float, box: Box, quantile: float, curved: bool
    ) -> None:
        self.ceiling = fit.optimum.value + quantile**2 / 2
        self.solver, self.unit, self.view, self.shift = fit._solver(), fit._unit, view, shift
        self.box, self.whole_box, self.curved, self.visited = box, fit._box, curved, [origin]
        if curved:
            self.whole_box = Box.join(fit._rows.size, box)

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
            x[-len(start) :] = _near_target(distance, start, target)
        if isinstance(self.solver, Settler):
            # Far beyond the limit, a rough value says so just as well.
            rough = self.solver.rough(x, self.whole_box, penalty)
            x, value = rough.x, rough.value - penalty(rough.x)[0]
            if value > self.ceiling + 1:
                return self.seen(x), value
        solution = self.solver.solve(x, self.whole_box, penalty)
        self.visited.append(solution.optimum.x)
        value = np.inf if solution.evaluation is None else solution.evaluation.value * self.unit
        return self.seen(solution.optimum.x), value


def _near_target(distance: Distance, at: Array, target: float) -> Array:
    """Move the second scale, in which `w_inf` and `s_inf` are linear. A taut spring sends Newton's steps astray."""
    second, found = np.arange(len(at)) == 1, distance(at)
    rate, reach = (distance(at + 1e-6 * second) - found) / 1e-6, 0.5 * max(1.0, np.abs(at[:2]).max())
    return at + second * np.clip((target - found) / rate, -reach, reach) if abs(rate) > 1e-6 else at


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
    drag = _Dragger(fit, x, view / se, -float(view[0] @ x[model.k :]) / se, box, quantile, curved=False)
    surface = Surface(fit._level, np.zeros(1), box, np.asarray, [IDENTITY], None, np.eye(1))
    lower, upper = estimate + se * np.array(profile_limits(surface, 0, quantile, drag))
    return float(lower), float(upper)


def loading_limits(fit: "OrdinalFit", position: int, quantile: float) -> tuple[float, float]:
    """The smallest interval that holds every value which the likelihood allows, on any of its peaks."""
    loading = fit.loading
    assert loading is not None
    ratio = fit._others_uncertainty.se[position] / fit._loading_surface.uncertainty.se[position]
    quantile *= ratio if np.isfinite(ratio) else 1.0
    size, name, ceiling = loading.size, loading.names[position], fit.optimum.value + quantile**2 / 2
    allows_none = fit._value_without_effect < ceiling
    on_edge = _on_the_edge(fit, ceiling) if name in ("w_inf", "s_inf") else []
    if (allows_none and name in ("w_inf", "rho")) or (on_edge and name == "w_inf"):
        return loading.links[position].lower, loading.links[position].upper
    view = np.eye(len(fit._evaluation.information.corner))[-size:]
    # The reported scales change sign together where the first passes 0. The search stays on one side, ...
    box, natural = bounded(loading), loading.natural
    if isinstance(loading, KnownLoading):
        # ... except that here the first is no coordinate, and the signed scales are followed through 0.
        natural = loading.transform.dot
    else:
        box = Box(np.append(NEARLY_ZERO, box.lower[1:]), box.upper)

    def limits_from(x: Array, at: int = position) -> tuple[float, float]:
        start = box.clip(_positive(loading, x[-size:]))
        pinned = fit._pinned[-size:] if x is fit.optimum.x else np.ones(size, dtype=bool)
        surface = replace(fit._loading_surface, x=start, box=box, natural=natural, pinned=pinned)
        drag = _Dragger(fit, np.append(x[:-size], start), view, 0.0, box, quantile, curved=True)
        return profile_limits(surface, at, quantile, drag)

    lower, upper = limits_from(fit.optimum.x)
    # A rough value may be out by 0.02, and a search from outside the region would not return to it.
    allowed = sorted([peak for peak in fit._peaks if peak.value < ceiling - 0.02] + on_edge, key=lambda p: p.value)
    # The late loading ranges furthest at the ends of rho's range, where a search from the best peak may never go.
    ends = {pick(peak.x[-1] for peak in allowed) for pick in (min, max)} if allowed and loading.has_rho else set()
    tried = [_positive(loading, fit.optimum.x[-size:])]
    for peak in allowed:
        start = box.clip(_positive(loading, peak.x[-size:]))
        remote = any(peak is rival for rival in fit._rivals) or (name in ("w_inf", "s_inf") and peak.x[-1] in ends)
        fresh = np.abs(np.array(tried) - start).max(axis=1).min() > 0.1 * (1 + np.abs(start[:2]).max())
        if not lower <= natural(start)[position] <= upper or (remote and fresh):
            tried.append(start)
            found = limits_from(peak.x)
            lower, upper = min(lower, found[0]), max(upper, found[1])
    if position and isinstance(loading, KnownLoading) and limits_from(fit.optimum.x, 0)[0] == 0:
        return min(lower, -upper), max(upper, -lower)
    estimate = 0.0 if allows_none else fit._others.values[position]
    return float(np.fmin(lower, estimate)), float(np.fmax(upper, estimate))


def _positive(loading: Loading, x: Array) -> Array:
    first = loading.transform[0] @ x if isinstance(loading, KnownLoading) else x[0]
    return np.where((np.arange(len(x)) < loading.scales) & (first < 0), -x, x)


def _on_the_edge(fit: "OrdinalFit", ceiling: float) -> list[Optimum]:
    """Allowed points with no effect at the first follow-up. There the later scale may have either sign."""
    loading, solver, size = fit.loading, fit._solver(), fit._rows.size
    found = []
    for working in loading.scan()[:, None] if isinstance(loading, DecayLoading) else np.empty((1, 0)):
        start = np.concatenate([fit.optimum.x[:size], [NEARLY_ZERO, 0.7], working])
        held = size + np.array([0, 2][: 1 + len(working)])
        box = solver.box.holding(held, start[held])
        optimum = solver.rough(start, box)
        if optimum.value < ceiling + 0.3 and (optimum := solver.solve(optimum.x, box).optimum).value < ceiling:
            found += [optimum, replace(optimum, x=np.where(np.arange(len(start)) == size + 1, -optimum.x, optimum.x))]
    return found
