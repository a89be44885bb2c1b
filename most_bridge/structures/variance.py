"""Variance functions: each row's residual standard deviation, as a multiple of sigma."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Call, Expression, Formula, Frame
from most_bridge.inference.optimise import Box
from most_bridge.structures.base import STEP, Structure, numbers
from most_bridge.structures.parameters import Parameter
from most_bridge.structures.schedule import nested_groupings

FITTED = "fitted(.)"
MOST_STRATA = 1000


class Variance(Structure):
    """One variance function of a covariate `v`, with its own parameters in each stratum."""

    form: str
    fixed: Any
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    by_stratum_only: ClassVar[bool] = False  # it has no covariate, and one stratum is the others' reference
    log_linear: ClassVar[bool] = True  # the log of the multiple is linear in the working parameters
    signless: ClassVar[tuple[str, ...]] = ()  # parameters whose sign has no effect, so that 0 is a boundary
    prefixes: ClassVar[tuple[str, ...]] = ("",)  # of the names of each part's parameters

    @property
    def parts(self) -> tuple["Variance", ...]:
        return (self,)

    @property
    def formula(self) -> Formula:
        return Formula.parse(self.form)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        """The log of the multiple, and its derivative with respect to each value."""
        raise NotImplementedError

    def settings(self) -> tuple[list[Any], list[Any]]:
        """Each parameter's starting and held value: None, a number, or a dict by stratum."""
        return [self.__dict__["value"]], [self.fixed]

    def scaled(self, values: list[Array], size: float, sign: int) -> list[Array]:
        """Values for a covariate of typical `size`, from those for one of size 1; with `sign` -1, the reverse."""
        return values

    def start(self, unit: float) -> list[float]:
        """Starting values for a covariate of size 1, when the multiple is near `unit`."""
        return [0.0]

    def other_starts(self, unit: float) -> list[list[float]]:
        """Further ones, for when the first leaves doubt."""
        return []

    def size(self, v: Array) -> float:
        return float(np.abs(v).mean())

    def check(self, v: Array, text: str) -> None:
        """Refuse a covariate that gives a row no variance."""

    def _refuse(self, bad: Array, text: str, problem: str) -> None:
        if bad.any():
            raise DataError(
                f"{type(self).__name__} cannot use {text}, which is {problem} in {bad.sum()} rows. Use varExp."
            )


def _crossed(expression: Expression) -> list[Expression]:
    if isinstance(expression, Call) and expression.function in ("*", ":"):
        return [factor for argument in expression.arguments for factor in _crossed(argument)]
    return [expression]


def _strata(formula: Formula, frame: Frame) -> tuple[Indices, list[str]]:
    """Each row's stratum and the strata's labels, as nlme writes them."""
    if not formula.groups:
        return np.zeros(len(frame), dtype=np.intp), [""]
    grouping = nested_groupings(frame, [factor for group in formula.groups for factor in _crossed(group)])[-1]
    refuse_past(MOST_STRATA, grouping.count, f"The number of strata in {formula.text}", "Use fewer strata.")
    labels = ["*".join(each.levels[each.codes[row]] for each in grouping.factors) for row in grouping.first_rows]
    return grouping.codes, labels


class BoundVariance:
    """One variance function on the rows of a table. Its parameters form a table of parameters by strata."""

    def __init__(self, function: Variance, frame: Frame, met: Indices, prefix: str = "") -> None:
        """`met` is the order in which nlme meets the rows, which sets the order of the strata."""
        self.function, formula = function, function.formula
        codes, labels = _strata(formula, frame)
        order = np.argsort(np.unique(codes[met], return_index=True)[1])
        self.labels, self.strata = [labels[code] for code in order], np.argsort(order)[codes]
        self.uses_fitted = formula.rhs.text == FITTED and not function.by_stratum_only
        self.covariate, self.size = self._covariate(formula, frame), 1.0
        if not self.uses_fitted:
            self.use(self.covariate)

        starts, fixed = function.settings()
        self.given, self.held_table = self._table(starts, "value"), self._table(fixed, "fixed")
        self.reported = np.ones(self.given.shape, dtype=bool)
        if function.by_stratum_only:
            # As in nlme, the reference is the first stratum that the user gave no value.
            unnamed = np.isnan(self.held_table[0]) & (np.isnan(self.given[0]) | ~np.isnan(self.given[0]).any())
            if not unnamed.any():
                raise SpecError("varIdent needs one stratum that is not held, as the reference for the others.")
            self.reported[0, unnamed.argmax()], self.held_table[0, unnamed.argmax()] = False, 1.0
        self.free = np.isnan(self.held_table)
        cells = [(each, label) for each in function.parameters for label in self.labels]
        cells = [cell for cell, reported in zip(cells, self.reported.ravel()) if reported]
        self.held = ~self.free[self.reported]
        self.names = [prefix + self._name(parameter.name, label) for parameter, label in cells]
        self.links = [parameter.link for parameter, _ in cells]
        self.signless = np.array([each.name in function.signless for each, _ in cells], dtype=bool)[~self.held]
        self.box = Box(*np.array([parameter.bounds for parameter, _ in cells]).reshape(-1, 2)[~self.held].T)

    def _name(self, parameter: str, label: str) -> str:
        return label if self.function.by_stratum_only else f"{parameter}[{label}]" if label else parameter

    def _covariate(self, formula: Formula, frame: Frame) -> Array:
        if self.uses_fitted or self.function.by_stratum_only:
            return np.ones(len(frame))
        if not formula.rhs.variables:
            raise SpecError(f'{type(self.function).__name__} needs a covariate, as in form="~ time".')
        return frame.numeric(formula.rhs)

    def use(self, covariate: Array, rescale: bool = True) -> None:
        self.function.check(covariate, self.function.formula.rhs.text)
        self.covariate = covariate
        if rescale:
            self.size = self.function.size(covariate) or 1.0

    def _table(self, settings: list[Any], argument: str) -> Array:
        table = np.full((len(settings), len(self.labels)), np.nan)
        for row, setting, parameter in zip(table, settings, self.function.parameters):
            if setting is None:
                continue
            for label, value in setting.items() if isinstance(setting, dict) else [(None, setting)]:
                if label is not None and label not in self.labels:
                    raise SpecError(f"{argument} names the stratum {label!r}. The strata are {self.labels}.")
                found = numbers(value, argument)
                if len(found) != 1 or not parameter.allows(found[0]):
                    raise SpecError(
                        f"{argument} of {parameter.name} must be one valid number, or a dict of them by stratum."
                    )
                row[slice(None) if label is None else self.labels.index(label)] = found[0]
        return table

    def take(self, rows: Indices) -> "BoundVariance":
        taken = copy.copy(self)
        taken.covariate, taken.strata = self.covariate[rows], self.strata[rows]
        return taken

    def at(self, frame: Frame, fitted: Array) -> "BoundVariance":
        """The same function on new rows, whose fitted values are `fitted`."""
        formula, moved = self.function.formula, copy.copy(self)
        codes, labels = _strata(formula, frame)
        for unseen in set(labels) - set(self.labels):
            raise DataError(f"The stratum {unseen!r} of {formula.text} was not in the fit. It had {self.labels}.")
        moved.strata = np.array([self.labels.index(label) for label in labels])[codes]
        moved.use(fitted if self.uses_fitted else self._covariate(formula, frame), rescale=False)
        return moved

    def _values(self, working: Array) -> Array:
        values = [parameter.from_working(row) for parameter, row in zip(self.function.parameters, working)]
        table = np.array(self.function.scaled(values, self.size, 1)).reshape(self.free.shape)
        return np.where(self.free, table, self.held_table)

    def _spread(self, x: Array) -> Array:
        working = np.zeros(self.free.shape)
        working[self.free] = x
        return working

    def natural(self, x: Array) -> Array:
        return self._values(self._spread(x))[self.reported]

    def working(self, natural: Array) -> Array:
        table = self.held_table.copy()
        table[self.reported] = natural
        # Held values take no part in the scaling, in either direction.
        unit = [
            np.where(free, row, each.from_working(0.0))
            for each, row, free in zip(self.function.parameters, table, self.free)
        ]
        return self._to_working(self.function.scaled(unit, self.size, -1))

    def _to_working(self, rows: Sequence[Array]) -> Array:
        working = [parameter.to_working(row) for parameter, row in zip(self.function.parameters, rows)]
        return self.box.clip(np.array(working).reshape(self.free.shape)[self.free])

    def start(self, residuals: Array, unit: float) -> Array:
        rows = [np.full(len(self.labels), value) for value in self.function.start(unit)]
        if self.function.by_stratum_only:
            squares = residuals**2
            sd = np.sqrt((np.bincount(self.strata, squares) + squares.mean()) / (np.bincount(self.strata) + 1))
            rows = [sd / sd[~self.reported[0]]]
        x = self._to_working(rows)
        if np.isnan(self.given).all():
            return x
        return self.working(np.where(np.isnan(self.given), self._values(self._spread(x)), self.given)[self.reported])

    def other_starts(self, unit: float) -> list[Array]:
        if not self.free.any():
            return []
        others = [[1.0]] if self.function.by_stratum_only else self.function.other_starts(unit)
        return [self._to_working([np.full(len(self.labels), value) for value in values]) for values in others]

    def log_sd(self, x: Array) -> tuple[Array, Sequence[Any]]:
        return self.function.log_sd(self.covariate, *self._values(self._spread(x)).take(self.strata, axis=1))

    def gradient(self, x: Array, slopes: Sequence[Any], adjoint: Array) -> Array:
        """The gradient of `sum(adjoint * log_sd)`, given the slopes that `log_sd` returned."""
        by_value = np.array([np.bincount(self.strata, adjoint * slope, len(self.labels)) for slope in slopes])
        gradient = np.zeros(self.free.shape)
        for index in range(len(gradient)):
            # Strata do not interact, so one complex step serves a parameter in all of them.
            stepped = self._spread(x).astype(complex)
            stepped[index] += STEP * 1j
            gradient[index] = (by_value * self._values(stepped).imag).sum(axis=0) / STEP
        return gradient[self.free]


def variance_formulas(function: Variance) -> list[Formula]:
    """Formulas that name the columns a variance function uses."""
    formulas = [part.formula for part in function.parts]
    return [Formula.parse(f.text.replace(FITTED, "1", 1)) if f.rhs.text == FITTED else f for f in formulas]


def bind_variance(function: Variance, frame: Frame, met: Indices) -> list[BoundVariance]:
    return [BoundVariance(part, frame, met, prefix) for part, prefix in zip(function.parts, function.prefixes)]
