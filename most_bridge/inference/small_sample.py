"""Satterthwaite's and Kenward and Roger's (1997) allowances for an estimated covariance `V`.

Both need sums over pairs of parameters, weighted by the parameters' covariance `W`, the inverse observed information.
With `W = sum(d d')` each is a single sum over directions `d`, and each term is a derivative along one direction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.inference.hypotheses import Tests, require_regular
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.gaussian.marginal import Covariance, Precision, design_and_response
from most_bridge.likelihood.gaussian.objective import LinearObjective

# On the working scale. It suits second differences, and leaves first ones accurate to about 1e-8.
STEP = 2e-4
# The second-order term is one of a Taylor series, and means nothing once it is this large.
LARGEST_CHANGE = 2.5


@dataclass(frozen=True)
class SatterthwaiteTests(Tests):
    model: Array  # the model-based covariance
    slopes: Array  # its derivative along each direction

    def standard_df(self, rows: Array) -> Array:
        variances = ((rows @ self.model) * rows).sum(axis=1)
        spread = np.zeros(len(rows))
        for slope in self.slopes:
            spread += (((rows @ slope) * rows).sum(axis=1) / variances) ** 2
        with np.errstate(divide="ignore"):
            return 2 / spread


@dataclass(frozen=True)
class KenwardRogerTests(SatterthwaiteTests):
    """For one combination the degrees of freedom are Satterthwaite's."""

    def denominator(self, rows: Array, basis: Array) -> tuple[float, float]:
        count = len(basis)
        white = np.linalg.solve(np.linalg.cholesky(basis @ self.model @ basis.T), basis)
        slopes = white @ self.slopes @ white.T
        a1, a2 = (np.trace(slopes, axis1=1, axis2=2) ** 2).sum(), (slopes**2).sum()
        if a2 < 1e-14:
            return np.inf, 1.0
        if abs(a1 - count * a2) < 1e-9 * a1:
            # One variance scales the whole hypothesis: the exact F test, which the formulas reach only as a limit.
            return float(2 * count / a2), 1.0
        b, g = (a1 + 6 * a2) / (2 * count), ((count + 1) * a1 - (count + 4) * a2) / ((count + 2) * a2)
        c1, c2, c3 = np.array([g, count - g, count + 2 - g]) / (3 * count + 2 * (1 - g))
        rho = (1 + c1 * b) * (1 - a2 / count) ** 2 / (count * (1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (count + 2) / (count * rho - 1)
        multiplier = df * (1 - a2 / count) / (df - 2)
        if not (df > 0 and multiplier > 0):
            raise DataError(
                f"The data are too few for Kenward and Roger's F test of {count} combinations. "
                'Test fewer at once, or use "satterthwaite".'
            )
        return float(df), float(multiplier)


def _steps(surface: Surface) -> Iterator[tuple[Array, float]]:
    """For each direction, a small step along it and the step's size as a multiple of the direction."""
    covariance, x = surface.covariance, surface.x
    free = np.flatnonzero(covariance.diagonal() > 0)
    sd = np.sqrt(covariance.diagonal()[free])
    values, vectors = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(sd, sd))
    room = np.minimum(np.minimum(x - surface.box.lower, surface.box.upper - x)[free] / 20, STEP)
    for value, vector in zip(values, vectors.T):
        if value > 1e-12:
            direction = vector * sd * np.sqrt(value)
            size, step = 1 / np.abs(direction / room).max(), np.zeros(len(x))
            step[free] = direction * size
            yield step, size


def satterthwaite(objective: LinearObjective, surface: Surface, inflation: float = 1.0) -> Tests:
    likelihood, x = objective.likelihood, surface.x

    def information(x: Array) -> Array:
        try:
            return Precision(likelihood, objective.point(x)[0]).information()
        except np.linalg.LinAlgError:
            raise DataError(
                "The fitted covariance is on the edge of being positive definite, so Satterthwaite's degrees of "
                "freedom cannot be found. Simplify the correlation structure."
            ) from None

    centre, steps = information(x), list(_steps(surface))
    model = np.linalg.inv(centre)
    if steps:
        # So short a step changes nothing but the rounding errors, which the differences magnify.
        rounding = np.abs(model @ (information(x + 1e-7 * sum(step for step, _ in steps)) - centre)).max()
        require_regular(model, rounding / min(size for _, size in steps))
    slopes = [(information(x - step) - information(x + step)) / (2 * size) for step, size in steps]
    stacked = model @ np.reshape(slopes, (len(slopes), *model.shape)) @ model
    return SatterthwaiteTests(likelihood.regression.transform, model * inflation, model, stacked)


def kenward_roger(objective: LinearObjective, surface: Surface, scale: Callable[[Array], Array] | None) -> Tests:
    """`scale` maps the working parameters to those of the residuals' covariance in which its second derivatives are
    taken. None leaves them out, which is the linear variant. `V` is linear in the random effects' covariance."""
    likelihood, x = objective.likelihood, surface.x
    design, point = design_and_response(likelihood)[:-1], objective.point(x)[0]
    precision = Precision(likelihood, point)
    model, solved = np.linalg.inv(precision.gram(design)), precision.solve(design)
    covariance = Covariance(likelihood, objective.correlation, solved)
    steps, centre = list(_steps(surface)), covariance.of_residuals(point)
    require_regular(model, np.abs(centre + covariance.of_effects(point) - design).max())
    first, first_of_residuals = np.empty((2, len(steps), *model.shape))
    bias, second = np.zeros(model.shape), np.zeros(solved.shape)
    for index, (step, size) in enumerate(steps):
        ends = [objective.point(x + sign * step)[0] for sign in (1, -1)]
        up, down = map(covariance.of_residuals, ends)
        slope = (up - down) / (2 * size)
        first[index] = first_of_residuals[index] = slope @ solved.T
        if likelihood.random:
            slope += (covariance.of_effects(ends[0]) - covariance.of_effects(ends[1])) / (2 * size)
            first[index] = slope @ solved.T
        bias += precision.gram(slope) - first[index] @ model @ first[index]
        if scale is not None:
            second += (up + down - 2 * centre) / size**2
    adjusted = model + model @ (bias + bias.T) @ model
    if scale is not None and steps:
        curvature = second @ solved.T + np.tensordot(_bend(scale, x, steps), first_of_residuals, 1)
        change = -model @ (curvature + curvature.T) @ model / 4
        ratios = 1 + np.linalg.eigvals(np.linalg.solve(adjusted, change)).real
        if not 1 / LARGEST_CHANGE < ratios.min() <= ratios.max() < LARGEST_CHANGE:
            raise DataError(
                "The covariance parameters are too poorly determined for Kenward and Roger's second-order term, which "
                f'would change a variance more than {LARGEST_CHANGE:g}-fold. Use "kenward-roger-linear".'
            )
        adjusted += change
    return KenwardRogerTests(likelihood.regression.transform, adjusted, model, model @ first @ model)


def _bend(scale: Callable[[Array], Array], x: Array, steps: list[tuple[Array, float]]) -> Array:
    """Lines that are straight in `scale` are curved in `x`. Their summed acceleration, as multiples of directions."""
    with np.errstate(all="ignore"):
        centre = scale(x)
        up, down = (np.array([scale(x + sign * step) for step, _ in steps]) for sign in (1, -1))
        sizes = np.array([size for _, size in steps])[:, None]
        slopes, curvature = (up - down) / (2 * sizes), ((up + down - 2 * centre) / sizes**2).sum(axis=0)
        lengths = np.linalg.norm(slopes, axis=0)
        # What is held, or on a boundary, does not move.
        moving = np.isfinite(curvature) & (np.abs(up - down).max(axis=0) > 1e-11 * np.abs(centre))
    return np.linalg.lstsq((slopes[:, moving] / lengths[moving]).T, -curvature[moving] / lengths[moving], rcond=1e-6)[0]
