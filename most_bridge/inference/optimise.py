"""The optimiser: projected quasi-Newton steps inside a box, confirmed by a Hessian at the end.

Objectives are negative log-likelihoods of working parameters of order 1, so one tolerance serves them all: a Newton
decrement of 1e-9 puts every estimate within 3e-5 standard errors of the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, dsyevd

from most_bridge.arrays import Array, Mask

# Returns the value and its gradient. An infeasible point has the value inf.
Objective = Callable[[Array], tuple[float, Array]]
# Given the point last evaluated, its gradient and the free coordinates, returns a full-length descent direction.
NewtonStep = Callable[[Array, Array, Mask], Array]

TOLERANCE = 1e-9
# Where rounding hides any further descent, this decrement (0.001 standard errors) is still accepted.
NOISE_TOLERANCE = 1e-6
MAX_STEP = 2.0
# A Hessian still stands for a point this near to where it was measured.
NEGLIGIBLE_STEP = 2e-5
# Above this many parameters a difference Hessian costs more than the iterations that it saves.
MANY_PARAMETERS = 15


class Detailed(tuple[float, Array]):
    """A value and its gradient, with what else the objective found on the way. The optimum keeps that `detail`, and
    the differences that give its Hessian give the derivatives of the array `detail.profiled` too."""

    detail: Any


def detailed(value: float, gradient: Array, detail: Any) -> Detailed:
    found = Detailed((value, gradient))
    found.detail = detail
    return found


@dataclass(frozen=True)
class Optimum:
    """The optimiser's record. `curvature` approximates the Hessian; it is None after exact Newton steps."""

    x: Array
    value: float
    gradient: Array
    curvature: Array | None
    converged: bool
    evaluations: int
    message: str = ""
    measured: bool = False  # `curvature` is a difference Hessian at `x` itself
    detail: Any = None  # these two hold only if `measured`
    slopes: Array | None = None  # (parameters, entries of `detail.profiled`)


@dataclass(frozen=True)
class Box:
    """Bounds on the working parameters. Equal bounds hold a parameter fixed."""

    lower: Array
    upper: Array

    @classmethod
    def unbounded(cls, size: int) -> "Box":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @classmethod
    def join(cls, *parts: "Box | int") -> "Box":
        """Boxes end to end; a number stands for that many unbounded parameters."""
        boxes = [cls.unbounded(part) if isinstance(part, int) else part for part in (0, *parts)]
        return cls(np.concatenate([box.lower for box in boxes]), np.concatenate([box.upper for box in boxes]))

    def holding(self, index: int | Array, value: float | Array) -> "Box":
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[index] = upper[index] = value
        return Box(lower, upper)

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def touches(self, x: Array) -> Mask:
        return (x <= self.lower) | (x >= self.upper)

    def blocks(self, x: Array, direction: Array) -> Mask:
        return ((x <= self.lower) & (direction <= 0)) | ((x >= self.upper) & (direction >= 0))


def minimise(
    objective: Objective,
    start: Array,
    box: Box | None = None,
    *,
    curvature: Array | None = None,
    newton: NewtonStep | None = None,
    estimate: Callable[[Array, Array], Array] | None = None,
    tolerance: float = TOLERANCE,
    confirm: bool = True,
    max_iterations: int = 1000,
) -> Optimum:
    """Minimise `objective` from `start`.

    `curvature` is a warm start for the Hessian. `newton` replaces the quasi-Newton model by the caller's own steps,
    for Hessians that are exact or too large to be dense. `confirm=False` skips the final Hessian, which is what tells
    a minimum from a saddle: use it only for scans whose best point is then polished. `estimate`, given a point and its
    gradient, returns a cheaper Hessian to stand in for differences.
    """
    search = _Search(objective, start, box or Box.unbounded(len(start)), estimate)
    with np.errstate(all="ignore"):
        if not np.isfinite(search.value):
            return search.result(False, "the likelihood is not finite at the starting values")
        if newton is not None:
            return search.run_newton(newton, tolerance, max_iterations)
        return search.run(curvature, tolerance, confirm, max_iterations)


def best_of(optima: list[Optimum]) -> Optimum:
    """The lowest optimum. A run that did not converge wins only if it is clearly lower than all that did."""
    return min(optima, key=lambda optimum: optimum.value + (0 if optimum.converged else 1e-6))


def settle(objective: Objective, optimum: Optimum, index: int, edge: float) -> Optimum:
    """Move one coordinate exactly onto an edge that it has all but reached, if that costs no likelihood."""
    x = optimum.x.copy()
    x[index] = edge
    with np.errstate(all="ignore"):
        value, gradient = objective(x)
    if value <= optimum.value + 10 * TOLERANCE + _noise(value) and np.isfinite(value):
        return replace(optimum, x=x, value=value, gradient=gradient, measured=False)
    return optimum


def leave_ridge_end(objective: Objective, optimum: Optimum, box: Box, index: int) -> Optimum:
    """Move a coordinate off its boundary if the others can make up for it exactly.

    At the end of a ridge of equal likelihood, parameters that are confounded would pass for determined ones.
    """
    inward = -1.0 if optimum.x[index] >= box.upper[index] else 1.0
    # The shortest step is for a true 0: on an asymptote it would always succeed, and move the fit for nothing.
    for length in (0.2, 0.04, 0.008, 0.001)[: 4 if optimum.x[index] == 0 else 3]:
        held = box.holding(index, optimum.x[index] + inward * length)
        moved = minimise(objective, optimum.x, held, tolerance=TOLERANCE / 100, confirm=False, max_iterations=60)
        if moved.converged and moved.value <= optimum.value + TOLERANCE + _noise(optimum.value):
            return replace(moved, curvature=optimum.curvature, measured=False)
    return optimum


def _noise(value: float) -> float:
    return 2e-13 * (abs(value) + 100)


class _Search:
    def __init__(self, objective: Objective, start: Array, box: Box, estimate: Callable[..., Array] | None) -> None:
        self.objective, self.box, self.estimate = objective, box, estimate
        self.evaluations = 0
        self.measured_at: Array | None = None
        self.curvature: Array | None = None
        self.slopes: Array | None = None
        self.last_detail: Any = None
        x = box.clip(np.asarray(start, dtype=float))
        with np.errstate(all="ignore"):
            self.move(x, *self.evaluate(x))

    def move(self, x: Array, value: float, gradient: Array) -> None:
        """To the point last evaluated."""
        self.x, self.value, self.gradient, self.detail = x, value, gradient, self.last_detail

    def evaluate(self, x: Array) -> tuple[float, Array]:
        self.evaluations += 1
        value, gradient = found = self.objective(x)
        self.last_detail = getattr(found, "detail", None)
        return (value if np.isfinite(value + gradient.sum()) else np.inf), gradient

    def result(self, converged: bool, message: str = "") -> Optimum:
        found = self.x, self.value, self.gradient, self.curvature, converged, self.evaluations, message
        if self.measured_at is None or np.abs(self.x - self.measured_at).max() > NEGLIGIBLE_STEP:
            return Optimum(*found)
        return Optimum(*found, True, self.detail, self.slopes)

    def run_newton(self, newton: NewtonStep, tolerance: float, max_iterations: int) -> Optimum:
        for _ in range(max_iterations):
            direction = self.feasible_direction(lambda free: newton(self.x, self.gradient, free))
            decrement = -float(self.gradient @ direction)
            if abs(decrement) < tolerance:
                return self.result(True)
            if not (decrement > 0 and self.advance(direction)):
                return self.result(abs(decrement) < NOISE_TOLERANCE, "no step improves the likelihood")
        return self.result(False, f"the limit of {max_iterations} iterations was reached")

    def run(self, curvature: Array | None, tolerance: float, confirm: bool, max_iterations: int) -> Optimum:
        size = len(self.x)
        if size == 0:
            return self.result(True)
        few = size <= MANY_PARAMETERS
        # `exact` says that the curvature was measured here, or within a negligible step of here.
        exact, updates = curvature is None and few, 0
        if curvature is None:
            self.curvature = self.measure() if few else self.guess_curvature()
        else:
            self.curvature = curvature
        for _ in range(max_iterations):
            direction = self.feasible_direction(self.model_step)
            decrement = -float(self.gradient @ direction)
            if decrement < tolerance:
                if not confirm:
                    return self.result(True)
                if not exact:
                    self.curvature, exact, updates = self.measure(), True, 0
                elif self.leave_saddle():
                    self.curvature = self.measure()
                else:
                    return self.result(True)
                continue
            x, gradient = self.x, self.gradient
            if not self.advance(direction):
                if exact:
                    # At a cusp on a bound the slope points inwards, yet no step there gains: judge the others.
                    decrement = min(decrement, -float(self.gradient @ self.model_step(~self.box.touches(self.x))))
                    return self.result(decrement < NOISE_TOLERANCE, "no step improves the likelihood")
                self.curvature, exact, updates = self.measure(), True, 0
                continue
            step = self.x - x
            if exact and decrement < 1e-5 and np.abs(step).max() < 1e-3:
                updates += 1
                if updates > 5 and decrement < NOISE_TOLERANCE:
                    return self.result(True)
                continue
            exact, updates, self.measured_at = False, updates + 1, None
            if not self.update(step, self.gradient - gradient) or updates > 2 * size + 8:
                self.curvature, exact, updates = self.measure(), True, 0
        return self.result(False, f"the limit of {max_iterations} iterations was reached")

    def measure(self) -> Array:
        """Forward differences of the gradient."""
        if self.estimate is not None:
            return self.estimate(self.x, self.gradient)
        hessian, self.measured_at = np.eye(len(self.x)), self.x
        movable = self.box.lower < self.box.upper
        self.slopes = None if self.detail is None else np.zeros((len(self.x), len(self.detail.profiled)))
        for index in np.flatnonzero(movable):
            size = 1e-6 * max(1.0, abs(self.x[index]))
            for step in (size, -size):
                x = self.x.copy()
                x[index] += step
                if not self.box.lower[index] <= x[index] <= self.box.upper[index]:
                    continue
                value, gradient = self.evaluate(x)
                if value < np.inf:
                    hessian[index] = np.where(movable, gradient - self.gradient, 0) / step
                    if self.slopes is not None:
                        self.slopes[index] = (self.last_detail.profiled - self.detail.profiled) / step
                    break
        return (hessian + hessian.T) / 2

    def guess_curvature(self) -> Array:
        """A multiple of the identity, from the curvature along the gradient."""
        step = self.box.clip(self.x - 1e-5 * self.gradient / (np.abs(self.gradient).max() + 1e-300)) - self.x
        value, gradient = self.evaluate(self.x + step)
        along = abs((gradient - self.gradient) @ step) / (step @ step)
        return np.eye(len(self.x)) * (along if value < np.inf and along > 0 else 1.0)

    def spectrum(self, free: Mask) -> tuple[Array, Array]:
        assert self.curvature is not None
        matrix = self.curvature if free.all() else self.curvature.compress(free, 0).compress(free, 1)
        # On a few parameters, NumPy's checks take longer than LAPACK's work.
        values, vectors, failed = dsyevd(matrix, 1, 1)
        if failed:
            raise np.linalg.LinAlgError("The curvature has no eigenvalues.")
        return values, vectors

    def model_step(self, free: Mask) -> Array:
        """Newton's step, downhill even where the curvature is negative, and limited along each principal axis."""
        direction = np.zeros(len(self.x))
        if self.curvature is not None and np.count_nonzero(free) > MANY_PARAMETERS:
            # A short step on positive curvature needs no axes, which cost twenty times as much.
            root, step, failed = dposv(self.curvature.compress(free, 0).compress(free, 1), -self.gradient[free])
            if not failed and root.diagonal().min() > 1e-3 and step @ step < MAX_STEP**2:
                direction[free] = step
                return direction
        values, vectors = self.spectrum(free)
        along = (self.gradient[free] @ vectors) / np.maximum(np.abs(values), 1e-9)
        # A parameter far past the range of any logarithm is a scale, and must be able to grow in proportion.
        longest = max(MAX_STEP, max(map(abs, self.x.tolist())) / 2 - 25)
        direction[free] = -vectors @ np.maximum(np.minimum(along, longest), -longest)
        return direction

    def feasible_direction(self, step: Callable[[Mask], Array]) -> Array:
        if not self.box.touches(self.x).any():
            return step(np.ones(len(self.x), dtype=bool))
        free = ~self.box.blocks(self.x, -self.gradient)
        while free.any():
            direction = step(free)
            blocked = free & self.box.blocks(self.x, direction)
            if not blocked.any():
                return direction
            free = free & ~blocked
        return np.zeros(len(self.x))

    def advance(self, direction: Array) -> bool:
        """Backtrack along the projected direction to a sufficient decrease."""
        length, slope = 1.0, self.gradient @ direction
        for _ in range(30):
            unclipped = self.x + length * direction
            x = self.box.clip(unclipped)
            value, gradient = self.evaluate(x)
            if value <= self.value + 1e-4 * min(self.gradient @ (x - self.x), 0) + _noise(self.value):
                # Only a full step may hide in the noise; a shortened one would wander.
                if length < 1e-3 and value >= self.value:
                    return False
                self.move(x, value, gradient)
                return True
            parabola = -slope * length / (2 * (value - self.value - slope * length))
            length *= min(max(parabola, 0.1), 0.5) if value < np.inf else 0.3
            clipped = x != unclipped
            if clipped.any():
                to_bound = ((x - self.x)[clipped] / direction[clipped]).min() * (1 + 1e-12)
                length = to_bound if 0 < to_bound < length else length
        return False

    def update(self, step: Array, change: Array) -> bool:
        """The BFGS update; False when the step shows no positive curvature to learn from."""
        assert self.curvature is not None
        change = np.where(self.box.lower < self.box.upper, change, 0)
        image = self.curvature @ step
        seen, expected = step @ change, step @ image
        if not (seen > 0 and expected > 0):
            return False
        self.curvature = self.curvature + change[:, None] * (change / seen) - image[:, None] * (image / expected)
        return True

    def leave_saddle(self) -> bool:
        """A standard deviation of 0 is always stationary; step off it along negative curvature if that helps."""
        free = ~self.box.touches(self.x)
        if not free.any():
            return False
        values, vectors = self.spectrum(free)
        if values[0] > -1e-7 * max(values[-1], 1.0):
            return False
        for length in (0.5, -0.5, 0.1, -0.1, 0.01):
            x = self.x.copy()
            x[free] += length * vectors[:, 0]
            x = self.box.clip(x)
            value, gradient = self.evaluate(x)
            if value < self.value - TOLERANCE - _noise(value):
                self.move(x, value, gradient)
                return True
        return False
