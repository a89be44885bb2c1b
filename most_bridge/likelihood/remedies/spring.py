"""Newton steps for the shared search for profile limits."""

from collections.abc import Callable

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box
from most_bridge.inference.profile import slope_of
from most_bridge.likelihood.remedies.integral import Integral
from most_bridge.likelihood.remedies.search import CLOSE, Solver


class Spring:
    """Minimises with a spring on a parameter of one `component`. The objective is in multiples of `unit`."""

    def __init__(self, likelihood: Integral, component: str, unit: float, box: Box | None = None) -> None:
        self.solver, self.unit, predictor = Solver(likelihood), unit, likelihood.predictor
        self.solver.box = box or self.solver.box
        self.curved = component == "loading"
        parts = {"loading": slice(predictor.loading_start, None), "fixed": slice(predictor.fixed)}
        parts["sigma"] = slice(predictor.fixed - 1, predictor.fixed)
        self.moved = np.arange(len(self.solver.box.lower))[
            parts.get(component, slice(predictor.fixed, predictor.loading_start))
        ]

    def slope(self, distance: Callable[[Array], float], x: Array) -> Array:
        return slope_of(distance, self.solver.box, x, self.moved)

    def __call__(
        self, distance: Callable[[Array], float], target: float, stiffness: float, start: Array
    ) -> tuple[Array, float]:
        stiffness /= self.unit

        def penalty(x: Array) -> tuple[float, Array, Array]:
            stretch, slope = distance(x) - target, self.slope(distance, x)
            bend = np.zeros((len(x), len(x)))
            for index in self.moved if self.curved else ():
                step = np.eye(len(x))[index] * (-1e-4 if x[index] + 1e-4 > self.solver.box.upper[index] else 1e-4)
                bend[index] = (self.slope(distance, x + step) - slope) / step[index]
            hessian = np.outer(slope, slope) + stretch * (bend + bend.T) / 2
            return stiffness * stretch**2 / 2, stiffness * stretch * slope, stiffness * hessian

        optimum = self.solver.solve(start, self.solver.box, CLOSE, penalty).optimum
        return optimum.x, (optimum.value - stiffness * (distance(optimum.x) - target) ** 2 / 2) * self.unit
