"""The base of every correlation structure, and of those given by a formula in lag and midpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import SpecError
from most_bridge.formula import Formula, Frame
from most_bridge.inference.optimise import Box
from most_bridge.structures.base import STEP, Structure, numbers, one_sided, with_jacobian
from most_bridge.structures.parameters import Link, Parameter, Positive, Probability
from most_bridge.structures.schedule import Axis, Schedule, middle, refuse_ties

Pairs = tuple[Array, ...]


@dataclass(frozen=True)
class Hint:
    """Rough correlations of the residuals, for starting values: of neighbours, and of a series' two ends."""

    near: float = 0.5
    far: float = 0.2
    residuals: Array | None = None  # by row, when no random effects take a share


class Correlation(Structure):
    """Takes R's arguments. `fixed` is True to hold `value`, or holds single parameters: `fixed={"b": 0}`."""

    value: Any
    form: str
    fixed: Any
    uses_time: ClassVar[bool] = True

    def __init__(self, value: Any = None, form: str = "~ 1", fixed: bool | dict[str, float] = False, **more: Any):
        if isinstance(value, str):
            raise SpecError(f'The first argument is the starting value. Write {type(self).__name__}(form="{value}").')
        if more and type(self).__init__ is Correlation.__init__:
            raise SpecError(
                f"{type(self).__name__} has no argument {next(iter(more))}. It takes value, form and fixed."
            )
        if not isinstance(fixed, bool | dict):
            raise SpecError(f"fixed must be True, False or a dict of parameters and their values, not {fixed!r}.")
        if value is not None:
            numbers(value, "value")
        super().__init__(value=value, form=one_sided(form, "form", "~ time | id").text, fixed=fixed or False, **more)

    @property
    def formula(self) -> Formula:
        return Formula.parse(self.form)

    def locate(self, formula: Formula, frame: Frame) -> tuple[Array, tuple[str, ...] | None]:
        """Each row's coordinates, and the levels that they number if they come from a factor."""
        if len(formula.covariates) > 1:
            raise SpecError(f"{type(self).__name__} takes one time variable, but its form is {self.form}.")
        return frame.numeric(formula.covariates[0])[:, None], None

    def bind(self, schedule: Schedule) -> "BoundCorrelation":
        raise NotImplementedError

    def given_values(self, parameters: Sequence[Parameter]) -> list[float] | None:
        """`value` on the natural scale."""
        return None if self.value is None else numbers(self.value, "value")

    def given_and_held(self, parameters: Sequence[Parameter]) -> tuple[Array | None, Array]:
        """The starting values if given, and each parameter's held value or NaN, all checked."""
        name, names = type(self).__name__, [parameter.name for parameter in parameters]
        given = self.given_values(parameters)
        if given is not None and len(given) != len(names):
            raise SpecError(f"The value of {name} needs {len(names)} numbers ({', '.join(names)}), not {len(given)}.")
        if self.fixed is True and given is None:
            raise SpecError(f"{name}(fixed=True) needs the value to hold.")
        held = dict(zip(names, given or ())) if self.fixed is True else self.fixed or {}
        for unknown in held.keys() - set(names):
            raise SpecError(f"{name} has no parameter {unknown!r} to hold. It has {', '.join(names)}.")
        values = np.array([numbers(held[key], "fixed")[0] if key in held else np.nan for key in names])
        for parameter, value in [*zip(parameters, values), *zip(parameters, given or ())]:
            if not (np.isnan(value) or parameter.allows(value)):
                low, high = parameter.link.lower, parameter.link.upper
                raise SpecError(f"{parameter.name} of {name} must lie between {low:g} and {high:g}, not at {value:g}.")
        return (None if given is None else np.array(given)), values


class BoundCorrelation:
    """A correlation structure on one schedule. Solvers see nothing else of it.

    `expand` turns the working parameters into whatever values `evaluate` needs, once for any number of pairs.
    """

    schedule: Schedule
    names: list[str]
    links: list[Link]
    held: Mask
    box: Box
    has_start = False  # the user gave `value`, which is then the first of `starts`
    markov = False  # the correlation across two gaps is the product of theirs
    guarded = False  # matrices that are not positive definite are repaired
    multimodal = False  # other peaks are looked for and noted, and the one that a given start leads to is kept
    creased = False  # the likelihood has kinks along the first working parameter
    states = 0  # when not 0, the size of the matrices of `state_space`
    inestimable: Mask | None = None  # parameters on which the data have no bearing, reported as NaN

    def starts(self, hint: Hint) -> list[Array]:
        """Working starting values, the likeliest first."""
        raise NotImplementedError

    def scan(self) -> Array | None:
        """Values of the first working parameter near which other peaks may lie. Without any, every start is tried."""
        return None

    def kink(self, x: Array, within: float = 0.01) -> float | None:
        """If `creased`, the first working parameter at the nearest kink, unless that is relatively far from `x`."""
        return None

    def natural(self, x: Array) -> Array:
        raise NotImplementedError

    def working(self, natural: Array) -> Array:
        raise NotImplementedError

    def expand(self, x: Array) -> tuple[Any, Array]:
        """The values, and their Jacobian with respect to `x`."""
        raise NotImplementedError

    def pairs(self, first: Array, second: Array) -> Pairs:
        """What `evaluate` needs to know of pairs of coordinates, which lie along the last axis."""
        raise NotImplementedError

    def evaluate(self, values: Any, pairs: Pairs) -> Array:
        raise NotImplementedError

    def pullback(self, values: Any, pairs: Pairs, adjoint: Array) -> Array:
        """The gradient of `sum(adjoint * evaluate(values, pairs))` with respect to the values."""
        raise NotImplementedError

    def state_space(self, values: Array, gaps: Array) -> tuple[Array, Array, Array]:
        """`M` and `u` for each gap, along their last axis, and `g`. It must accept complex values.

        The correlation of rows `i > j` is `u_i' M_(i-1) ... M_(j+1) g`, where a row's gap is the one before it.
        """
        raise NotImplementedError

    def has_run_away(self, x: Array) -> bool:
        """Whether the fit is on its way to a limit at which none of the parameters means anything by itself."""
        return False

    def notes(self, x: Array) -> list[str]:
        return []

    def matrix(self, x: Array, coordinates: Array) -> Array:
        """The correlation matrix of one series, before any repair."""
        matrix = np.eye(len(coordinates))
        later, earlier = np.tril_indices(len(coordinates), -1)
        pairs = self.pairs(coordinates[earlier], coordinates[later])
        matrix[later, earlier] = matrix[earlier, later] = self.evaluate(self.expand(x)[0], pairs)
        return matrix


class PairwiseCorrelation(Correlation):
    """A correlation that depends on two rows' lag and midpoint. A subclass needs only `parameters` and `correlation`.

    The formula must accept complex parameters, as NumPy's functions do: a complex step gives its exact derivatives.
    The other members let a structure be optimised on standard time, where `correlation` then takes *internal* values.
    """

    parameters: tuple[Parameter, ...] = ()
    markov: ClassVar[bool] = False
    guarded: ClassVar[bool] = False
    multimodal: ClassVar[bool] = False
    allows_ties = False

    def correlation(self, lag: Array, midpoint: Array, *values: Any) -> Array:
        raise NotImplementedError

    def slopes(self, lag: Array, midpoint: Array, *values: Any) -> Sequence[Array]:
        """The derivative of `correlation` with respect to each value."""
        stepped = ([*values[:index], value + STEP * 1j, *values[index + 1 :]] for index, value in enumerate(values))
        return [np.imag(self.correlation(lag, midpoint, *point)) / STEP for point in stepped]

    def axis(self, schedule: Schedule) -> Axis:
        return Axis()

    def parameters_on(self, schedule: Schedule) -> tuple[Parameter, ...]:
        return self.parameters

    def internal_parameters(self, schedule: Schedule, axis: Axis) -> tuple[Parameter, ...]:
        return self.parameters_on(schedule)

    def to_natural(self, values: list[Any], axis: Axis) -> list[Any]:
        return values

    def to_internal(self, values: list[Any], axis: Axis) -> list[Any]:
        return values

    def starts(self, hint: Hint, schedule: Schedule, axis: Axis) -> list[list[float]]:
        """Internal starting values. By default, guesses at how each parameter may depend on the unit of time."""
        gap = middle(schedule.gaps)

        def guess(parameter: Parameter, unit: float, share: float) -> float:
            if isinstance(parameter, Positive):
                return unit
            return share if isinstance(parameter, Probability) else float(parameter.from_working(0.0))

        units, shares = (gap, 1 / gap, 1.0, 5 * gap, 0.2 / gap), (0.3, min(0.5 ** (1 / gap), 1 - 1e-9))
        return [[guess(each, unit, share) for each in self.parameters] for unit in units for share in shares]

    def separation(self, first: Array, second: Array) -> Array:
        return np.abs(second[..., 0] - first[..., 0])

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        if not self.allows_ties:
            refuse_ties(schedule, type(self).__name__)
        return BoundPairwise(self, schedule)

    def matrix(self, times: Any, *values: float) -> Array:
        """The correlation matrix at these times, for natural parameter values, before any repair."""
        if len(values) != len(self.parameters):
            raise SpecError(f"Give a value for each of {', '.join(each.name for each in self.parameters)}.")
        at = np.array(numbers(times, "times"))[:, None]
        with np.errstate(all="ignore"):
            internal = self.to_internal(list(values), Axis())
            matrix = self.correlation(np.abs(at - at.T), (at + at.T) / 2, *internal) + np.zeros((len(at), len(at)))
        np.fill_diagonal(matrix, 1.0)
        return matrix


class BoundPairwise(BoundCorrelation):
    def __init__(self, structure: PairwiseCorrelation, schedule: Schedule) -> None:
        self.structure, self.schedule, self.axis = structure, schedule, structure.axis(schedule)
        parameters = structure.parameters_on(schedule)
        self.internal = structure.internal_parameters(schedule, self.axis)
        self.given, self.held_values = structure.given_and_held(parameters)
        self.held = ~np.isnan(self.held_values)
        self.free: Indices = np.flatnonzero(~self.held)
        self.names, self.links = [each.name for each in parameters], [each.link for each in parameters]
        self.box = Box(*np.array([self.internal[index].bounds for index in self.free]).reshape(-1, 2).T)
        self.markov, self.guarded, self.multimodal = structure.markov, structure.guarded, structure.multimodal
        self.has_start = self.given is not None

    def starts(self, hint: Hint) -> list[Array]:
        internal = self.structure.starts(hint, self.schedule, self.axis)
        starts = [self._to_working(values) for values in internal]
        return starts if self.given is None else [self.working(self.given), *starts]

    def _to_working(self, values: list[Any]) -> Array:
        return self.box.clip(np.array([self.internal[index].to_working(values[index]) for index in self.free]))

    def _values(self, x: Array) -> list[Any]:
        if len(self.free) == len(self.internal):
            return [parameter.from_working(at) for parameter, at in zip(self.internal, x)]
        working = np.full(len(self.internal), 0.5, dtype=x.dtype)
        working[self.free] = x
        values = [parameter.from_working(at) for parameter, at in zip(self.internal, working)]
        # A value is held on the user's time scale, where its internal one may depend on the free parameters.
        natural = self.structure.to_natural(values, self.axis)
        natural = [fixed if held else value for value, fixed, held in zip(natural, self.held_values, self.held)]
        solved = self.structure.to_internal(natural, self.axis)
        return [fixed if held else value for value, fixed, held in zip(values, solved, self.held)]

    def natural(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(self.held, self.held_values, self.structure.to_natural(self._values(x), self.axis))

    def working(self, natural: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.where(self.held, self.held_values, natural)
            return self._to_working(self.structure.to_internal(list(values), self.axis))

    def expand(self, x: Array) -> tuple[Any, Array]:
        return with_jacobian(self._values, x)

    def pairs(self, first: Array, second: Array) -> Pairs:
        centred = (first[..., 0] - self.axis.origin) + (second[..., 0] - self.axis.origin)
        return self.structure.separation(first, second) / self.axis.gap, centred / (2 * self.axis.spread)

    def evaluate(self, values: Any, pairs: Pairs) -> Array:
        return self.structure.correlation(pairs[0], pairs[1], *values)

    def pullback(self, values: Any, pairs: Pairs, adjoint: Array) -> Array:
        slopes = self.structure.slopes(pairs[0], pairs[1], *values)
        return np.array([np.vdot(adjoint, slope) if np.ndim(slope) else adjoint.sum() * slope for slope in slopes])
