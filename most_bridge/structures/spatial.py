"""Correlations that fall with distance, in time or in space, with an optional nugget."""

from typing import Any, ClassVar

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, require_choice
from most_bridge.formula import Formula, Frame
from most_bridge.inference.optimise import Box
from most_bridge.structures.base import numbers, with_jacobian
from most_bridge.structures.correlation import BoundCorrelation, Correlation, Hint, Pairs
from most_bridge.structures.parameters import FAR, Link, Parameter, Positive, Probability
from most_bridge.structures.schedule import Schedule, middle, refuse_ties

METRICS = {"euclidean": 2.0, "maximum": np.inf, "manhattan": 1.0}
# A range this many times the largest distance is not told from an infinite one.
RUNAWAY = 100.0
# The nugget's odds move on a log scale above this, and on a linear one below, so that 0 is within reach.
SMALL_ODDS = 0.1
SCANNED = 16


class SpatialCorrelation(Correlation):
    """(1 - nugget) shape(d / range), for distance d. `value` is the range, or (range, nugget).

    `form` names the coordinates, as in "~ latitude + longitude | field". With a nugget, rows may share a place.
    """

    nugget: bool
    metric: str | None
    power: ClassVar[int] = 1  # 1 - shape(s) starts as this power of s
    compact: ClassVar[bool] = False  # the shape is 0 from 1 on

    def __init__(
        self,
        value: Any = None,
        form: str = "~ 1",
        nugget: bool = False,
        metric: str | None = "euclidean",
        fixed: bool | dict[str, float] = False,
    ) -> None:
        if not isinstance(nugget, bool | np.bool_):
            raise SpecError(f"nugget must be True or False, not {nugget!r}. Give its start in value=(range, nugget).")
        require_choice("metric", "euclidean" if metric is None else metric, tuple(METRICS))
        super().__init__(value, form, fixed, nugget=nugget, metric=None if metric == "euclidean" else metric)

    def shape(self, scaled: Array) -> Array:
        raise NotImplementedError

    def stretch(self, scaled: Array) -> Array:
        """The derivative of the shape in the log of the range."""
        raise NotImplementedError

    def locate(self, formula: Formula, frame: Frame) -> tuple[Array, tuple[str, ...] | None]:
        return np.column_stack([frame.numeric(covariate) for covariate in formula.covariates]), None

    def given_values(self, parameters: Any) -> list[float] | None:
        values = None if self.value is None else numbers(self.value, "value")
        # As in nlme, a range alone starts the nugget at 0.1.
        return [*values, 0.1] if values and len(values) == 1 and self.nugget else values

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        if not self.nugget:
            refuse_ties(schedule, type(self).__name__)
        return BoundSpatial(self, schedule)


class corExp(SpatialCorrelation):
    """Exponential: (1 - nugget) exp(-d / range), for distance d."""

    def shape(self, scaled: Array) -> Array:
        return np.exp(-scaled)

    def stretch(self, scaled: Array) -> Array:
        return scaled * np.exp(-scaled)


class corGaus(SpatialCorrelation):
    """Gaussian: (1 - nugget) exp(-(d / range)^2), for distance d."""

    power = 2

    def shape(self, scaled: Array) -> Array:
        return np.exp(-scaled * scaled)

    def stretch(self, scaled: Array) -> Array:
        return 2 * scaled * scaled * self.shape(scaled)


class corRatio(SpatialCorrelation):
    """Rational quadratic: (1 - nugget) / (1 + (d / range)^2), for distance d."""

    power = 2

    def shape(self, scaled: Array) -> Array:
        return 1 / (1 + scaled * scaled)

    def stretch(self, scaled: Array) -> Array:
        return 2 * (scaled * self.shape(scaled)) ** 2


class corLin(SpatialCorrelation):
    """Linear: (1 - nugget) (1 - d / range) for distance d within the range, and 0 beyond."""

    compact = True

    def shape(self, scaled: Array) -> Array:
        return np.maximum(1 - scaled, 0)

    def stretch(self, scaled: Array) -> Array:
        return scaled * (scaled < 1)


class corSpher(SpatialCorrelation):
    """Spherical: (1 - nugget) (1 - 1.5 s + 0.5 s^3) for s = d / range below 1, and 0 beyond."""

    compact = True

    def shape(self, scaled: Array) -> Array:
        return np.maximum(1 - scaled, 0) ** 2 * (1 + scaled / 2)

    def stretch(self, scaled: Array) -> Array:
        return 1.5 * scaled * np.maximum(1 - scaled * scaled, 0)


class BoundSpatial(BoundCorrelation):
    """The values are the range and the nugget.

    The working range is `asinh(c / range^power)`: a log for ordinary ranges, with an infinite one a finite step away.
    Where the likelihood ignores each series' mean, it tends to a limit as the range grows and the nugget shrinks in
    step, so there the working nugget is relative to the variogram at a typical distance.
    """

    def __init__(self, structure: SpatialCorrelation, schedule: Schedule) -> None:
        self.structure, self.schedule, self.order = structure, schedule, METRICS[structure.metric or "euclidean"]
        nearest = self._nearest_distances()
        self.typical, self.shortest = middle(nearest), float(nearest[nearest > 0].min(initial=middle(nearest)))
        low, high = (each.reduceat(schedule.coordinates, schedule.starts) for each in (np.minimum, np.maximum))
        self.longest = float(self.pairs(low, high)[0].max()) or 1.0
        # A compact shape is 0 for any range below the shortest distance, so, as in nlme, the range starts there.
        self.least = self.shortest if structure.compact and (nearest > 0).all() else 0.0
        parameters: list[Parameter] = [Positive("range"), *[Probability("nugget")] * structure.nugget]
        self.given, self.held_values = structure.given_and_held(parameters)
        self.held, self.has_start = ~np.isnan(self.held_values), self.given is not None
        self.names, self.links = [each.name for each in parameters], [each.link for each in parameters]
        self.links[0] = Link(0.0 if self.held[0] else self.least)

        can_run_away = structure.nugget or schedule.level_free
        self.reach = (10 if can_run_away else 1e4) * self.longest**structure.power
        # Past these, the limit is reached as nearly as rounding allows.
        widest = self.longest * (1e6 if schedule.level_free else 1e10) ** (1 / structure.power)
        lower = np.array([self._working_range(widest), 0.0])
        upper = np.array([self._working_range(1e-10 * self.shortest), 2 * FAR])
        self.box = Box(lower[: len(parameters)][~self.held], upper[: len(parameters)][~self.held])
        self.multimodal = structure.compact and not self.held[0]
        self.creased = self.multimodal and isinstance(structure, corLin)
        if type(structure) is corExp and schedule.coordinates.shape[1] == 1:
            self.markov, self.states = not structure.nugget, 1

    def _nearest_distances(self) -> Array:
        schedule = self.schedule
        if schedule.coordinates.shape[1] == 1:
            return schedule.gaps
        tree, apart = self._tree()
        nearest = tree.query(tree.data, k=[2], p=self.order)[0][:, 0]
        return nearest[nearest < 0.75 * apart]

    def _tree(self) -> tuple[Any, float]:
        """A search tree of the places, and the distance by which a further coordinate sets the series apart."""
        from scipy.spatial import cKDTree

        places = self.schedule.coordinates - self.schedule.coordinates.min(axis=0)
        apart = 2 * places.max(axis=0).sum() + 1e-300
        return cKDTree(np.column_stack([places, np.cumsum(~self.schedule.follows) * apart])), apart

    def _working_range(self, excess: float) -> float:
        return float(np.arcsinh(self.reach / excess**self.structure.power))

    def _odds_unit(self, range_: Any) -> Any:
        relative = 1 + (range_ / self.typical) ** self.structure.power if self.schedule.level_free else 1.0
        return SMALL_ODDS / relative

    def _values(self, x: Array) -> list[Any]:
        range_, *nugget = self.held_values
        if not self.held[0]:
            range_ = self.least + (self.reach / np.sinh(x[0])) ** (1 / self.structure.power)
        if nugget and not self.held[1]:
            odds = np.sinh(x[-1]) * self._odds_unit(range_)
            nugget = [odds / (1 + odds)]
        return [range_, *nugget]

    def natural(self, x: Array) -> Array:
        return np.array(self._values(x))

    def working(self, natural: Array) -> Array:
        range_, *nugget = np.where(self.held, self.held_values, natural)
        x = [self._working_range(max(range_ - self.least, 1e-10 * self.shortest))]
        with np.errstate(divide="ignore"):
            x += [np.arcsinh(each / (1 - each) / self._odds_unit(range_)) for each in nugget]
        return self.box.clip(np.array(x)[~self.held])

    def expand(self, x: Array) -> tuple[Any, Array]:
        return with_jacobian(self._values, x)

    def _start(self, range_: float, nugget: float) -> Array:
        return self.working(np.array([self.least + range_, nugget][: len(self.names)]))

    def starts(self, hint: Hint) -> list[Array]:
        near = min(max(hint.near, 0.2), 0.999)
        nugget = 0.5 * (1 - near) * self.structure.nugget
        range_ = self.typical / (-np.log(near / (1 - nugget))) ** (1 / self.structure.power)
        others = [(0.6 * self.typical, 0.05), (0.3 * self.longest, 1 - near), (2 * self.longest, 1 - near)]
        starts = [self._start(*each) for each in [(range_, nugget), *others, (0.7 * self.shortest, 0.05)]]
        return starts if self.given is None else [self.working(self.given), *starts]

    def scan(self) -> Array | None:
        ranges = np.geomspace(0.3 * self.typical, 1.5 * self.longest, SCANNED)
        ranges = np.append(ranges, self.longest * np.array([3.0, 10, 100]))
        return np.array([self._working_range(each) for each in ranges])

    def kink(self, x: Array, within: float = 0.01) -> float | None:
        range_ = self.natural(x)[0]
        if (1 - within) * range_ > self.longest:
            return None
        first, second = self._tree()[0].query_pairs((1 + within) * range_, self.order, output_type="ndarray").T
        distances = self.pairs(self.schedule.coordinates[first], self.schedule.coordinates[second])[0]
        distances = distances[distances > max((1 - within) * range_, self.least * (1 + 1e-9))]
        if not len(distances):
            return None
        return self._working_range(distances[np.abs(distances - range_).argmin()] - self.least)

    def pairs(self, first: Array, second: Array) -> Pairs:
        differences = np.abs(second - first)
        return (differences[..., 0] if first.shape[-1] == 1 else np.linalg.norm(differences, self.order, axis=-1),)

    def evaluate(self, values: Any, pairs: Pairs) -> Array:
        shape = self.structure.shape(pairs[0] / values[0])
        return shape * (1 - values[1]) if self.structure.nugget else shape

    def pullback(self, values: Any, pairs: Pairs, adjoint: Array) -> Array:
        scaled = pairs[0] / values[0]
        by_range = np.vdot(adjoint, self.structure.stretch(scaled)) / values[0]
        if not self.structure.nugget:
            return np.array([by_range])
        return np.array([by_range * (1 - values[1]), -float(np.vdot(adjoint, self.structure.shape(scaled)))])

    def state_space(self, values: Array, gaps: Array) -> tuple[Array, Array, Array]:
        decay = np.exp(gaps * (-1 / values[0]))
        return decay[None, None], decay[None], 1 - values[1:] if self.structure.nugget else np.ones(1)

    def _is_past_the_data(self, x: Array) -> bool:
        return not self.held[0] and self.natural(x)[0] > self.longest * RUNAWAY ** (1 / self.structure.power)

    def has_run_away(self, x: Array) -> bool:
        return self.schedule.level_free and self._is_past_the_data(x)

    def notes(self, x: Array) -> list[str]:
        range_ = self.natural(x)[0]
        if self.creased and self.kink(x) == x[0]:
            return [f"The range equals a distance in the data, {range_:.6g}, where corLin's likelihood has a kink."]
        head = f"The range has run away: at {range_:.3g} it is far past the largest distance, {self.longest:.3g}."
        if self.has_run_away(x):
            return [
                f"{head} The variogram has no sill, so contrasts stand, but not the overall level's standard error. "
                "For a peak with a finite range, give a starting value."
            ]
        if self._is_past_the_data(x) and self.box.touches(x)[0]:
            return [f"{head} The structure acts as compound symmetry."]
        return []
