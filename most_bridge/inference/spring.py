"""A spring that drags one reported parameter, and the two kinds of descent that can carry it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.inference.optimise import MANY_PARAMETERS, Box, Objective, Optimum, minimise

# Given the parameters, returns a value, its gradient, and its Hessian in the last few parameters.
Penalty = Callable[[Array], tuple[float, Array, Array]]

OFF_ZERO = 0.05


@dataclass(frozen=True)
class Distance:
    """How far `function` has moved from `origin`, in multiples of `unit`. It depends on the `moved` coordinates."""

    function: Callable[[Array], float]
    origin: float
    unit: float
    box: Box
    moved: Indices
    row: Array | None = None  # the slope in them of a function that is linear

    def __call__(self, x: Array) -> float:
        return float((self.function(x) - self.origin) / self.unit)

    def slope(self, x: Array) -> Array:
        if self.row is not None:
            return self.row / self.unit
        slope, beside = np.zeros(len(self.moved)), x.copy()
        for at, index in enumerate(self.moved):
            beside[index] = above = min(x[index] + 1e-6, self.box.upper[index])
            change = self.function(beside)
            beside[index] = below = max(x[index] - 1e-6, self.box.lower[index])
            change -= self.function(beside)
            beside[index] = x[index]
            if above > below and math.isfinite(change):
                slope[at] = change / (above - below)
        return slope / self.unit

    def bend(self, x: Array, slope: Array) -> Array:
        bend = np.zeros((len(slope),) * 2)
        for at, index in enumerate(self.moved if self.row is None else ()):
            beside, step = x.copy(), -1e-4 if x[index] + 1e-4 > self.box.upper[index] else 1e-4
            beside[index] += step
            bend[at] = (self.slope(beside) - slope) / step
        return (bend + bend.T) / 2


@dataclass(frozen=True)
class Spring:
    """Its energy is `stiffness stretch^2 / 2`. One that `pushes` only is slack beyond its target."""

    distance: Distance
    target: float
    stiffness: float
    pushes: bool = False

    def stretch(self, x: Array) -> float:
        stretch = self.distance(x) - self.target
        return min(stretch, 0.0) if self.pushes else stretch

    def energy(self, x: Array) -> float:
        return self.stiffness * self.stretch(x) ** 2 / 2

    def attached_to(self, objective: Objective) -> Objective:
        def pulled(x: Array) -> tuple[float, Array]:
            (value, gradient), stretch = objective(x), self.stretch(x)
            if stretch:
                gradient = gradient.copy()
                gradient[self.distance.moved] += self.stiffness * stretch * self.distance.slope(x)
            return value + self.stiffness * stretch**2 / 2, gradient

        return pulled

    def penalty(self, corner: int, unit: float) -> Penalty:
        """For an objective in multiples of `unit`, with the Hessian in the last `corner` coordinates."""
        distance, stiffness = self.distance, self.stiffness / unit

        def penalty(x: Array) -> tuple[float, Array, Array]:
            stretch, gradient, hessian = self.stretch(x), np.zeros(len(x)), np.zeros((corner, corner))
            if stretch or not self.pushes:
                slope, own = distance.slope(x), distance.moved - (len(x) - corner)
                gradient[distance.moved] = stiffness * stretch * slope
                hessian[own[:, None], own] = stiffness * (np.outer(slope, slope) + stretch * distance.bend(x, slope))
            return stiffness * stretch**2 / 2, gradient, hessian

        return penalty


# solve(start, box, spring, rough): the least negative log-likelihood plus any spring's energy. A rough solve needs it
# to about 0.05 only. A solver remembers where it has been, so each thread needs its own.
Solve = Callable[[Array, Box, Spring | None, bool], Optimum]


@dataclass
class Newton:
    """A model's own Newton steps, `descend(start, box, penalty, rough)`, on an objective in multiples of `unit`."""

    descend: Callable[[Array, Box, Penalty | None, bool], Optimum]
    corner: int
    unit: float
    scales: Sequence[int]

    def __call__(self, start: Array, box: Box, spring: Spring | None, rough: bool) -> Optimum:
        if not rough:
            # A standard deviation of 0 is always stationary, so Newton's steps would never leave it.
            start = start.copy()
            start[[index for index in self.scales if abs(start[index]) < OFF_ZERO]] = OFF_ZERO
        found = self.descend(start, box, None if spring is None else spring.penalty(self.corner, self.unit), rough)
        return replace(found, value=found.value * self.unit)


@dataclass
class QuasiNewton:
    """For a plain objective. Give its `hessian` only if the maximum is so sharp that no descent will meet a saddle."""

    objective: Objective
    hessian: Array | None = None
    last: tuple[Optimum, Spring | None] | None = None

    def __call__(self, start: Array, box: Box, spring: Spring | None, rough: bool) -> Optimum:
        objective = self.objective if spring is None else spring.attached_to(self.objective)
        doubtful = self.hessian is None and len(start) <= MANY_PARAMETERS
        found = minimise(
            objective,
            start,
            box,
            curvature=self._curvature(start, spring),
            tolerance=1e-4 if rough else 1e-9,
            confirm=doubtful and not rough,
            max_iterations=60 if rough else 200,
        )
        self.last = found, spring
        return found

    def _curvature(self, start: Array, spring: Spring | None) -> Array | None:
        if spring is None:
            return self.hessian
        last, before = self.last or (None, None)
        is_alike = before and before.distance is spring.distance and 0.5 < before.stiffness / spring.stiffness < 2
        if last is not None and last.x is start and is_alike:
            return last.curvature
        if self.hessian is None:
            return None
        slope = np.zeros(len(start))
        slope[spring.distance.moved] = spring.distance.slope(start)
        return self.hessian + spring.stiffness * np.outer(slope, slope)
