"""Profile-likelihood limits for any reported parameter, whatever the working parameters are.

The minimum of `f(x) + k (g(x) - c)^2 / 2` lies exactly on the profile of `g`, at its own value of `g`. So a stiff
spring drags `g` outwards, and `c` is adjusted until the likelihood has fallen by half the chi-squared quantile.

That follows one ridge, and another may reach further. So the limit is then challenged: from each of the region's
landmarks, a descent seeks a higher likelihood with `g` at the limit or beyond. Where one succeeds, the drag goes on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError
from most_bridge.inference.optimise import Box, Optimum
from most_bridge.inference.spring import Distance, Solve, Spring
from most_bridge.structures.parameters import IDENTITY, Link

# The spring's, beside a profile whose curvature is about 1.
STIFFNESS = 100
# From this close to a limit, one step of Newton's method is within about its square.
NEAR = 2e-3
# A landmark this far outside the region may still lie on a ridge that enters it.
OUTSKIRTS = 1.0
# A rough descent may end this far above the minimum that it has found.
ROUGHNESS = 0.25
# A parameter that a spring this many times stiffer cannot move has met a bound.
MOST_BOOST = 1e5
MOST_STOPS = 100


class Landmark(NamedTuple):
    """A point and its negative log-likelihood. A descent from it starts with the `held` coordinate kept still."""

    x: Array
    value: float
    held: int | None = None


@dataclass(frozen=True)
class Quantity:
    """A `function` of the working parameters, with the range of its `link` and any standard error on its own scale.

    `coordinates` are those on which it depends, if that is known.
    """

    function: Callable[[Array], float]
    link: Link = IDENTITY
    se: float = np.nan
    coordinates: Indices | None = None
    is_linear: bool = False


class _Stop(NamedTuple):
    """A point of the profile: its distance from the estimate, the root of its deviance, and the profile's slope."""

    distance: float
    root: float
    slope: float
    x: Array


@dataclass
class Region:
    """The points of `box` whose likelihood is not far below the `peak`. `start` is beside that, off any crease."""

    peak: Landmark
    box: Box
    solve: Solve
    landmarks: Sequence[Landmark]
    start: Array
    has_rough: bool = True  # whether a rough solve is any cheaper

    def limits(self, quantity: Quantity, quantile: float) -> tuple[float, float]:
        """The smallest interval that holds every value whose root deviance is within `quantile`, a normal quantile.

        Where it never gets that far, the limit is the end of the range.
        """
        x, function, link = self.peak.x, quantity.function, quantity.link
        with np.errstate(all="ignore"):
            if not np.isfinite(estimate := float(function(x))):
                return link.lower, link.upper
            moved = self._involved(function) if quantity.coordinates is None else quantity.coordinates
            if len(moved) == 1 and quantity.coordinates is None:
                return self.by_coordinate(quantity, int(moved[0]), quantile)
            changes = _changes(function, x, moved, self._inward)
            row = changes / self._inward[moved] if quantity.is_linear else None
            unit = quantity.se if 0 < quantity.se < np.inf else np.abs(changes[np.isfinite(changes)]).max(initial=0.0)
            unit, limits = min(unit or 1.0, (link.upper - link.lower) / 10), []
            for step, end in ((-unit, link.lower), (unit, link.upper)):
                drag = _Drag(self, Distance(function, estimate, step, self.box, moved, row), end, quantile)
                limits.append(end if (found := drag.limit()) is None else float(estimate + step * found))
        return limits[0], limits[1]

    @property
    def _inward(self) -> Array:
        x, box = self.peak.x, self.box
        return np.where(box.upper - x < x - box.lower, -0.1, 0.1) * (box.lower < box.upper)

    def _involved(self, function: Callable[[Array], float]) -> Indices:
        """The coordinates that move a function beside the peak or, as it may have levelled out there, near 0."""
        every, box = np.arange(len(self.peak.x)), self.box
        uneven = 1 + np.sin(every) / 3
        points = self.peak.x + self._inward * uneven, np.clip(uneven / 2, box.lower, box.upper)
        changes = [_changes(function, x, every, box.clip(x + self._inward) - x) for x in points]
        return every[np.any(changes, axis=0)]

    def by_coordinate(self, quantity: Quantity, index: int, quantile: float) -> tuple[float, float]:
        """A function of one coordinate is monotonic in it or in its size, and the coordinate is better to drag."""
        here, ends = self.peak.x[index], [self.box.lower[index], self.box.upper[index]]

        def at(value: float) -> float:
            x = self.peak.x.copy()
            x[index] = value
            return float(quantity.function(x))

        is_even = ends[0] == -ends[1] and at(0.1) == at(-0.1)
        if is_even:
            here, ends[0] = abs(here), 0.0
        step = 1e-5 if here + 1e-5 < ends[1] else -1e-5
        se = quantity.se * abs(step / np.float64(at(here + step) - at(here)))
        own = (lambda x: abs(x[index])) if is_even else (lambda x: x[index])
        coordinate = Quantity(own, Link(*ends), min(se, 1.0), np.array([index]), is_linear=not is_even)
        inner = np.clip([-0.5, 0.5], *ends)
        outer = sorted([quantity.link.lower, quantity.link.upper], reverse=at(inner[1]) < at(inner[0]))
        found = [
            last if limit == end or np.isnan(at(limit)) else at(limit)
            for limit, end, last in zip(self.limits(coordinate, quantile), ends, outer)
        ]
        return min(found), max(found)


def _changes(function: Callable[[Array], float], x: Array, moved: Indices, steps: Array) -> Array:
    here, changes, beside = function(x), np.empty(len(moved)), x.copy()
    for at, index in enumerate(moved):
        beside[index] += steps[index]
        changes[at], beside[index] = function(beside) - here, x[index]
    return changes


class _Drag:
    """The search for one limit, on the side of `end`."""

    def __init__(self, region: Region, distance: Distance, end: float, quantile: float) -> None:
        self.region, self.distance, self.quantile = region, distance, quantile
        self.room, self.ceiling = (end - distance.origin) / distance.unit, region.peak.value + quantile**2 / 2
        self.bias = 0.0  # of rough solves
        self.ends: list[Array] = []  # of earlier challenges

    def limit(self) -> float | None:
        """Its distance, or None at the end of the range."""
        if self.room <= 1e-7:
            return None
        limit = self.follow(_Stop(0.0, 0.0, 0.0, self.region.start), self.quantile, self.quantile)
        landmarks = [each for each in self.region.landmarks if each.value < self.ceiling + OUTSKIRTS]
        box = self.region.box
        if limit is not None and (inward := 1.0 * (limit.x <= box.lower) - (limit.x >= box.upper)).any():
            # A bound may be level and yet no peak, as rho = 0 is with uneven visits.
            landmarks.append(Landmark(limit.x + 0.03 * inward, self.ceiling))
        if limit is not None and landmarks:
            # Rough quadrature overstates the objective where the scales are large, so it is measured here.
            spring, bar = self.holding(limit, 4 * STIFFNESS)
            self.bias = max(self.region.solve(limit.x, box, spring, True).value - bar, 0.0)
        for landmark in landmarks:
            limit = limit and self.challenge(limit, landmark)
        return None if limit is None else limit.distance

    def stop(self, spring: Spring, found: Optimum) -> _Stop:
        fall = found.value - spring.energy(found.x) - self.region.peak.value
        root = np.sqrt(2 * max(fall, 0.0)) if np.isfinite(fall) else np.inf
        return _Stop(self.distance(found.x), root, -spring.stiffness * spring.stretch(found.x), found.x)

    def rest(self, spring: Spring, start: Array, is_doubted: bool) -> _Stop:
        solve, box = self.region.solve, self.region.box
        if self.region.has_rough:
            rough = solve(start, box, spring, True)
            # Far outside the region, a rough value says so just as well, until the search comes back to it.
            if (
                rough.converged
                and not is_doubted
                and (stop := self.stop(spring, rough)).root ** 2 > self.quantile**2 + 2
            ):
                return stop
            start = rough.x
        return self.stop(spring, solve(start, box, spring, False))

    def follow(self, inside: _Stop, aim: float, slope: float) -> _Stop | None:
        """Drag along the ridge of a point `inside` the region, first to `aim`, where the profile may have `slope`."""
        quantile, room, last = self.quantile, self.room, inside
        outside = reached_from = miss = step = np.inf
        boost, growth = 1.0, 2.0
        for _ in range(MOST_STOPS):
            if aim >= room:
                # An SD has a crease at 0, so the spring pulls past the end only as far as the profile resists.
                aim, slope = room, 1.5 * max(inside.slope, 0) * (room - inside.distance < 0.1 * room)
            stiffness = boost * STIFFNESS / min(aim / 2, max(1.0, aim / 4)) ** 2
            start = last.x if abs(step) < 0.05 * last.distance and last.root < quantile + 0.1 else inside.x
            stop = self.rest(Spring(self.distance, aim + slope / stiffness, stiffness), start, reached_from < np.inf)
            is_rising = stop.slope > 0 and 0.05 < stop.root < np.inf
            step = (quantile - stop.root) * stop.root / stop.slope if is_rising else np.inf
            is_near = abs(step) < NEAR * min(stop.distance, room - stop.distance)
            if abs(stop.root - quantile) < (NEAR if is_near else 1e-5):
                return stop._replace(distance=stop.distance + (step if is_near else 0.0))
            if not abs(stop.distance - aim) < 0.3 * abs(aim - last.distance):
                boost *= 10  # The spring was too soft for the profile.
            if stop.root > quantile:
                outside = stop.distance if inside.distance < stop.distance < outside else aim
                reached_from = inside.distance
            elif self.is_at_end(stop, aim) or (boost > MOST_BOOST and outside == np.inf):
                return None
            else:
                inside = stop
            boost, width, newton = min(boost, MOST_BOOST), outside - inside.distance, stop.distance + step
            slope = stop.slope * quantile / stop.root if is_rising else 0.0
            if outside == np.inf:
                aim, slope = (newton, slope) if newton < growth * aim else (growth * aim, max(stop.slope, 0))
                growth = min(2 * growth, 8.0) if stop.root < last.root + 0.1 else 2.0
            elif inside.distance < newton < outside and abs(stop.root - quantile) < miss / 2:
                aim = newton
            elif stop is inside and newton > outside and width < (outside - reached_from) / 3:
                # A long step may have left the ridge, so that point is tried again from nearer.
                aim, slope, outside = max(outside, 1.01 * inside.distance), max(stop.slope, 0), np.inf
            elif width < 1e-6 * outside:
                return inside._replace(slope=0.0)
            else:
                aim, slope = inside.distance + width / 2, max(inside.slope, 0)
            last, miss = stop, min(miss, abs(stop.root - quantile))
        raise ConvergenceError('A profile limit was not found. Use intervals(method="wald") for this fit.')

    def is_at_end(self, stop: _Stop, aim: float) -> bool:
        gap = self.room - stop.distance
        has_run_out = np.abs(stop.x).max() > 1e4 * (1 + np.abs(self.region.peak.x).max()) or aim > 1e12
        return bool(has_run_out or gap < (1e-4 if aim == self.room else 1e-6) * min(self.room, 10.0))

    def challenge(self, limit: _Stop, landmark: Landmark) -> _Stop | None:
        """The limit, moved out if a descent from `landmark` shows the way."""
        solve, box, (x, _, held) = self.region.solve, self.region.box, landmark
        still = box if held is None else box.holding(held, x[held])
        x = self.brought_to(limit.distance, x, still)
        # A stiff spring alone would fling the point far from any ridge.
        for stiffness, within in (STIFFNESS / 4, still), (4 * STIFFNESS, box):
            spring, bar = self.holding(limit, stiffness)
            x, value = (rough := solve(x, within, spring, True)).x, rough.value
            is_known = any((np.abs(x - end) < 0.05 * (1 + np.abs(end))).all() for end in (limit.x, *self.ends))
            if not value < bar + (-0.02 if is_known else ROUGHNESS + self.bias):
                return limit
        found = solve(x, box, spring, False)
        self.ends += [x, found.x]
        stop = self.stop(spring, found)
        if not (found.value < bar - NEAR and stop.root < self.quantile):
            return limit
        further = None if self.is_at_end(stop, 0.0) else self.follow(stop, 1.1 * stop.distance, stop.slope)
        return further if further is None or further.distance > limit.distance else limit

    def brought_to(self, distance: float, x: Array, box: Box) -> Array:
        """`x` moved to that distance, if a short step does it. A taut spring would bend the first steps astray."""
        moved, short = self.distance.moved, distance - self.distance(x)
        slope = self.distance.slope(x) * (box.lower < box.upper)[moved]
        step = np.zeros(len(x))
        step[moved] = slope * short / (slope @ slope)
        return box.clip(x + step) if self.distance.row is None and short > 0 and step @ step < 0.25 else x

    def holding(self, limit: _Stop, stiffness: float) -> tuple[Spring, float]:
        """A spring that leaves the limit's point at rest, and the total there. Any further limit has a lower total."""
        # Against a profile that is steeper than a parabola, the spring is as much stiffer.
        stiffness *= max(limit.slope * limit.distance / 4, 1.0) / max(limit.distance, 1e-3) ** 2
        stretch = min(max(limit.slope, 0.0) / stiffness, self.room - limit.distance)
        spring = Spring(self.distance, limit.distance + stretch, stiffness, pushes=True)
        return spring, self.ceiling + stiffness * stretch**2 / 2
