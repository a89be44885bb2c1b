"""A transition model at given parameters, apart from any subjects. A fit has one, and so has a planned study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError
from most_bridge.formula import Design, Expression, Factor, Frame, Name
from most_bridge.formula.expression import Call
from most_bridge.formula.factor import list_levels
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.models.ordinal.design import Predictors
from most_bridge.structures.loading import Loading, TiedLoading
from most_bridge.transition.table import Outcome, _among

if TYPE_CHECKING:
    from most_bridge.transition.window import Window


@dataclass(frozen=True)
class Terms:
    """What the model makes of some rows: the outcome is drawn about `location + weight u`, for a standard normal u."""

    location: Array
    weight: Array
    matrix: Array  # the derivatives of the location in the coefficients
    weight_slopes: Array  # those of the weight in the loading's working parameters
    partial: Array  # the columns whose effect differs by level

    @property
    def stacked(self) -> Array:
        """All that a draw needs, a line each: the location, the weight, then the partial columns."""
        return np.vstack([self.location, self.weight, self.partial.T])


@dataclass(frozen=True, kw_only=True)
class Law:
    """What the linear and the ordinal model share."""

    lag: str
    beta: Array
    loading: Loading | None = None
    loading_design: Design | None = None
    loading_x: Array
    window: "Window | None" = None
    kappa_x: float = 0.0  # the window's working parameter
    sigma_v: float | None = None  # its sign means nothing

    @property
    def remedies(self) -> int:
        """The number of the window's and the volatility's parameters, which come just before the loading's."""
        return (self.window is not None) + (self.sigma_v is not None)

    @property
    def designs(self) -> list[Design]:
        return [] if self.loading_design is None else [self.loading_design]

    @property
    def size(self) -> int:
        """The number of parameters, without a residual scale."""
        return len(self.beta) + self.remedies + len(self.loading_x)

    @cached_property
    def covariates(self) -> list[str]:
        """The columns that the model reads, other than the lag."""
        return list({name: None for design in self.designs for name in design.columns if name != self.lag})

    @cached_property
    def is_affine(self) -> bool:
        """Whether the formulas show every column to be a straight line in the lag."""
        return is_affine(self.designs, self.lag)

    def terms(self, frame: Frame, elapsed: Array) -> Terms:
        """The terms of rows that hold the covariates and the lag, at these times since the first follow-up."""
        matrix, partial, offset = self._matrices(frame)
        location = matrix @ self.beta + (0.0 if offset is None else offset)
        if self.loading is None:
            return Terms(location, np.zeros(len(frame)), matrix, matrix[:, :0], partial)
        slopes = self.loading.at(elapsed, self._known(frame)).jacobian(self.loading_x)
        scales = self.loading.scales
        return Terms(location, slopes[:, :scales] @ self.loading_x[:scales], matrix, slopes, partial)

    def as_lag(self, values: Outcome) -> Outcome:
        """Outcomes in the form that the formula's lag has."""
        return as_numbers(values, self.lag)

    def _matrices(self, frame: Frame) -> tuple[Array, Array, Array | None]:
        raise NotImplementedError

    def _known(self, frame: Frame) -> Array | None:
        return None if self.loading_design is None else self.loading_design.matrix(frame)


@dataclass(frozen=True, kw_only=True)
class LinearLaw(Law):
    design: Design
    sigma: float
    lag_slope: Callable[[Frame], Array] | None = None  # for the tied loading

    @property
    def designs(self) -> list[Design]:
        return [self.design, *super().designs]

    def _matrices(self, frame: Frame) -> tuple[Array, Array, Array | None]:
        matrix = self.design.matrix(frame)
        return matrix, matrix[:, :0], self.design.offset(frame)

    def _known(self, frame: Frame) -> Array | None:
        if not isinstance(self.loading, TiedLoading):
            return super()._known(frame)
        if self.lag_slope is not None:
            return self.lag_slope(frame)
        above = frame.assign({self.lag: frame.numeric(self.lag) + 1})
        return (self.design.matrix(above) - self.design.matrix(frame)) @ self.beta


@dataclass(frozen=True, kw_only=True)
class OrdinalLaw(Law):
    """States are counted from 0. The parameters' order is the intercepts, beta, gamma, the remedies', the loading's."""

    predictors: Predictors
    name: str  # the outcome's
    states: Factor  # each once, in order
    link: CumulativeLink
    intercepts: Array
    gamma: Array
    absorbing: tuple[Any, ...]
    lag_levels: Factor | None  # where the lag is a factor, its levels

    @property
    def designs(self) -> list[Design]:
        return [
            design for design in (self.predictors.design, self.predictors.partial_design) if design
        ] + super().designs

    @property
    def size(self) -> int:
        return len(self.intercepts) + len(self.gamma) + super().size

    def is_absorbing(self, values: Outcome) -> Mask:
        return _among(values, self.absorbing)

    @cached_property
    def absorbs(self) -> Mask:
        return self.is_absorbing(self.states)

    @cached_property
    def live(self) -> Indices:
        """The states that can be left."""
        return np.flatnonzero(~self.absorbs)

    @cached_property
    def lags(self) -> Outcome:
        """Each state as a value of the lag. An absorbing state never is one, so a live state stands in for it."""
        if not len(self.live):
            raise DataError(f"Every value of {self.name} at follow-up is absorbing, so nobody has a second transition.")
        return self.as_lag(self.states.with_codes(np.where(self.absorbs, self.live[0], self.states.codes)))

    def as_lag(self, values: Outcome) -> Outcome:
        if self.lag_levels is None:
            return as_numbers(values, self.lag)
        given = as_levels(values)
        codes = given.codes_in(self.lag_levels.levels)
        if codes.min() < 0:
            state = given.levels[given.codes[codes.argmin()]]
            raise DataError(
                f"No transition starts from {self.name} = {state}, so the model cannot say what follows it. It knows "
                f"{list_levels(self.lag_levels.levels)}. If the state cannot be left, fit with absorbing={state!r}."
            )
        return self.lag_levels.with_codes(codes)

    def codes_of(self, values: Outcome) -> Indices:
        """Each value's state; -1 if it is missing, or is a baseline value that no follow-up has."""
        return as_levels(values).codes_in(self.states.levels)

    def cuts(self, partial: Array) -> Array:
        return self.predictors.cuts(self.intercepts, self.gamma, partial)

    def _matrices(self, frame: Frame) -> tuple[Array, Array, Array | None]:
        return self.predictors.matrices(frame)


def law_of(fit: Any) -> LinearLaw | OrdinalLaw:
    """The model that a `most` fit found."""
    fit.require_convergence()
    shared = {"lag": fit.transitions.lag, "loading": fit.loading, "loading_design": fit.loading_design}
    if fit.spec.remedies:
        shared |= {"window": fit.window, "kappa_x": fit.kappa_x, "sigma_v": fit.sigma_v_x}
    if fit.spec.family == "gaussian":
        loading_x = np.empty(0) if fit.loading is None else fit.loading_x
        own = {
            "design": fit.design,
            "sigma": fit.sigma,
            "lag_slope": fit.lag_slope if fit.spec.loading == "tied" else None,
        }
        return LinearLaw(beta=fit.params.to_numpy(), loading_x=loading_x, **own, **shared)
    intercepts, beta, gamma, loading_x = fit.split()
    lag = fit.transitions.frame.column(fit.transitions.lag)
    law = OrdinalLaw(
        beta=beta,
        loading_x=loading_x,
        predictors=fit.predictors,
        name=fit.outcome.name,
        states=fit.outcome.factor.with_codes(np.arange(fit.outcome.size)),
        link=fit.link,
        intercepts=intercepts,
        gamma=gamma,
        absorbing=fit.spec.absorbing,
        lag_levels=lag.with_codes(lag.codes[:0]) if isinstance(lag, Factor) else None,
        **shared,
    )
    _refuse_undeclared_absorption(law, fit.transitions, fit.outcome.codes)
    return law


def _refuse_undeclared_absorption(law: OrdinalLaw, transitions: Any, codes: Indices) -> None:
    """A common state that always ends a subject's rows early is absorbing. Left undeclared, the dead would return."""
    is_last = np.append(np.diff(transitions.subject.codes) != 0, True)
    early = transitions.elapsed < np.median(transitions.elapsed[is_last])
    count = len(law.states)
    ends, goes_on = np.bincount(codes[is_last & early], minlength=count), np.bincount(codes[~is_last], minlength=count)
    for state in np.flatnonzero((ends >= 5) & (goes_on == 0) & ~law.absorbs):
        value = law.states.values.tolist()[state]
        raise DataError(
            f"{law.name} = {law.states.levels[state]} ends a subject's rows wherever it occurs, but the model would "
            f"let subjects leave it. Fit with absorbing={value!r}."
        )


def as_numbers(values: Outcome, name: str) -> Array:
    if not isinstance(values, Factor):
        return values
    try:
        return values.spread(values.values)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold numbers, but it has {list_levels(values.levels)}.") from None


def as_levels(column: Outcome) -> Factor:
    """Any column as a factor of the values that it has."""
    return column.drop_unused() if isinstance(column, Factor) else Factor.from_numbers(column)


def pick(column: Any, rows: Indices) -> Any:
    """Some rows of a column, with all its levels."""
    return column.with_codes(column.codes[rows]) if isinstance(column, Factor) else column[rows]


def is_affine(designs: Sequence[Design], lag: str) -> bool:
    return all(_degree(design.formula.rhs, lag, in_formula=True) <= 1 for design in designs)


def _degree(node: Expression, lag: str, in_formula: bool) -> int:
    """An upper bound on the degree in the lag, where 2 stands for anything but a straight line."""
    if lag not in node.variables:
        return 0
    if type(node) is Name:
        return 1
    assert type(node) is Call
    operator, keeps_context = node.function, node.function not in ("I", "offset", "scale")
    degrees = [_degree(argument, lag, in_formula and keeps_context) for argument in node.arguments]
    if operator in ("+", "-", "(", "I", "offset") or (operator == "scale" and not any(degrees[1:])):
        return max(degrees)
    if operator == "*" or (in_formula and operator in (":", "/", "%in%")):
        return sum(degrees)
    return degrees[0] if operator == "/" and not degrees[1] else 2
