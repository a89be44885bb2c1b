"""The values of R expressions, and the registry of functions that formulas may call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from most_bridge.errors import DataError, FormulaError, refuse_past
from most_bridge.formula.expression import Call, Expression, Name
from most_bridge.formula.factor import Factor, label, list_levels
from most_bridge.formula.text_checks import check_not_numbers

MAX_COLUMNS = 5_000
MAX_CELLS = 500_000_000

T = TypeVar("T")


class Basis(NamedTuple):
    """A matrix with one row for each of the table's, and the endings of its columns' names."""

    values: np.ndarray
    names: tuple[str, ...]


# As in R, a constant is a vector of length one. Text and logicals are factors of those kinds.
Value = np.ndarray | Factor | Basis


def refuse_large_matrix(rows: int, columns: int, what: str) -> None:
    remedy = "Use fewer terms or levels, and check that no id or measurement is being treated as a factor."
    refuse_past(MAX_COLUMNS, min(columns, 10**300), f"The number of columns of {what}", remedy)
    refuse_past(MAX_CELLS, rows * columns, f"The number of cells of {what}", remedy)


def length(value: Value) -> int:
    return len(value.values if isinstance(value, Basis) else value)


def _vector(value: Value, source: Expression) -> np.ndarray | Factor:
    if not isinstance(value, Basis):
        return value
    if len(value.names) != 1:
        raise FormulaError(f"{source.text} has {len(value.names)} columns where a single one is needed.")
    return value.values[:, 0]


def as_numbers(value: Value, source: Expression) -> np.ndarray:
    value = _vector(value, source)
    if not isinstance(value, Factor):
        return value
    if value.kind in ("logical", "integer"):
        return value.spread(value.values)
    if value.kind == "text" and isinstance(source, Name):
        check_not_numbers(source.name, value)
    raise DataError(
        f"{source.text} must be numeric, but it holds {'text' if value.kind == 'text' else 'categories'}: "
        f"{list_levels(value.levels, 4)}. Convert it to numbers first."
    )


def as_factor(value: Value, source: Expression) -> Factor:
    value = _vector(value, source)
    return value if isinstance(value, Factor) else Factor.from_numbers(value)


def as_labels(value: Value, source: Expression) -> list[str]:
    """Each element of a short vector as R prints it."""
    value = _vector(value, source)
    if isinstance(value, Factor):
        return [value.levels[code] if code >= 0 else "NA" for code in value.codes.tolist()]
    return [label(number) for number in value.tolist()]


def conform(value: Value, fitted: Factor, source: Expression) -> Factor:
    """New rows on the levels of the fit."""
    new = as_factor(value, source)
    if fitted.kind == "logical" and set(new.levels) <= {"0", "1"}:
        return fitted.with_codes(new.codes_in(("0", "1")))
    codes = new.codes_in(fitted.levels)
    unseen = new.codes[(codes < 0) & (new.codes >= 0)]
    if len(unseen):
        raise DataError(
            f"{source.text} has the level {new.levels[unseen[0]]!r}, which the fit never saw. "
            f"Its levels are {list_levels(fitted.levels)}."
        )
    return fitted.with_codes(codes)


class Argument(NamedTuple):
    """An evaluated argument, read as whatever the function needs."""

    value: Value
    source: Expression

    def numbers(self) -> np.ndarray:
        return as_numbers(self.value, self.source)

    def factor(self) -> Factor:
        return as_factor(self.value, self.source)

    def labels(self) -> list[str]:
        return as_labels(self.value, self.source)

    def finite(self) -> np.ndarray:
        numbers = self.numbers()
        if not len(numbers) or not np.isfinite(numbers).all():
            raise FormulaError(f"{self.source.text} must be one or more finite numbers.")
        return numbers

    def number(self) -> float:
        numbers = self.finite()
        if len(numbers) != 1:
            raise FormulaError(f"{self.source.text} must be a single number, but it has {len(numbers):,}.")
        return float(numbers[0])

    def whole(self, least: int) -> int:
        number = self.number()
        if not number.is_integer() or number < least:
            raise FormulaError(f"{self.source.text} must be a whole number from {least}.")
        return int(number)

    def word(self) -> str:
        if length(self.value) != 1:
            raise FormulaError(f"{self.source.text} must be a single value.")
        return self.labels()[0]


def flag(argument: Argument | None, default: bool = False) -> bool:
    return default if argument is None else bool(argument.number())


class Site(NamedTuple):
    """One call in a formula, and what was learned from the data when the model was fitted."""

    call: Call
    learned: dict[Any, Any]

    @property
    def name(self) -> str:
        return self.call.function.rpartition("::")[2]

    def refuse_large(self, rows: int, columns: int) -> None:
        refuse_large_matrix(rows, columns, self.call.text[:200])

    def freeze(self, learn: Callable[[], T]) -> T:
        """`learn()` at the fit, and that same answer for any later table."""
        key = self.call.code
        if key not in self.learned:
            self.learned[key] = learn()
        return self.learned[key]

    def freeze_levels(self, factor: Factor) -> Factor:
        fitted = self.freeze(lambda: factor.with_codes(factor.codes[:0].copy()))
        return factor if fitted.values is factor.values else conform(factor, fitted, self.call)

    def fail(self, problem: str) -> NoReturn:
        raise FormulaError(f"In {self.call.text}, {problem}.")

    def align(self, *vectors: np.ndarray) -> tuple[np.ndarray, ...]:
        lengths = {len(vector) for vector in vectors} - {1}
        if len(lengths) > 1:
            self.fail(f"vectors of {min(lengths):,} and {max(lengths):,} values do not match. Use %in% for a set")
        return tuple(np.broadcast_arrays(*vectors))


@dataclass(frozen=True)
class Function:
    """`parameters` are R's, in R's order; a "?" marks an optional one and "..." collects the rest in a list."""

    apply: Callable[..., Value]
    parameters: tuple[str, ...]
    takes_any_text: bool = False


FUNCTIONS: dict[str, Function] = {}


def function(names: str, parameters: str, takes_any_text: bool = False) -> Callable[[T], T]:
    """Register an R function, which receives a `Site` and then an `Argument` or None for each parameter."""

    def register(apply: Any) -> Any:
        for name in names.split():
            FUNCTIONS[name] = Function(apply, tuple(parameters.split()), takes_any_text)
        return apply

    return register
