"""The caller's table, as the models see it."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import DataError, SpecError
from most_bridge.formula.columns import Column, Table, is_missing, to_column, to_floats, to_pandas_values
from most_bridge.formula.evaluate import Evaluator, free_names
from most_bridge.formula.expression import Call, Expression, Name
from most_bridge.formula.factor import Factor, list_levels
from most_bridge.formula.formula import Formula
from most_bridge.formula.text_checks import check_spelling
from most_bridge.formula.values import Basis, as_factor, as_numbers

FEW_COLUMNS = 15


class Frame:
    """A private snapshot of a pandas, polars or Arrow table or a dict. Columns are converted on first use.

    `functions` maps names to the callables and constants that the caller allows in formulas. Wherever a method
    takes an expression, a string stands for the column of that name. Treat the arrays returned as read-only.
    """

    def __init__(self, data: Any, functions: Mapping[str, Any] | None = None) -> None:
        if functions is not None and not isinstance(functions, Mapping):
            raise SpecError(f"functions must be a dict of names to callables or constants, not {functions!r:.60}.")
        if isinstance(data, Frame):
            self.__dict__.update(data.__dict__)
            self.functions: dict[str, Any] = {**data.functions, **(functions or {})}
            return
        table = Table(data)
        self.functions = dict(functions or {})
        self._table: Table | None = table
        self._names: Mapping[str, Any] = table.names
        self._columns: dict[str, Column] = {}
        self._length = table.length
        self._table_index = table.index
        self._rows: np.ndarray | None = None  # positions in the caller's table

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"Frame({self._length} rows, columns {list_levels(self.names)})"

    @property
    def names(self) -> list[str]:
        return list(self._names)

    @property
    def index(self) -> pd.Index:
        if self._table_index is None:
            return pd.RangeIndex(self._length) if self._rows is None else pd.Index(self._rows)
        return self._table_index if self._rows is None else self._table_index[self._rows]

    def stored(self, name: str) -> Column:
        """A column with its integers, dates and durations as they came."""
        column = self._columns.get(name)
        if column is None:
            if self._table is None or name not in self._names:
                raise self._no_such_column(name)
            column = self._table.read(name)
            if self._rows is not None:
                column = column.take(self._rows)
            self._columns[name] = column
        return column

    def column(self, name: str) -> np.ndarray | Factor:
        """Floats, with NaN for an empty cell, or a factor."""
        column = self.stored(name)
        return column if isinstance(column, Factor) else to_floats(column)

    def evaluate(self, expression: Expression | str) -> np.ndarray | Factor:
        """One value for each row, or a matrix with one row for each."""
        if isinstance(expression, str):
            return self.column(expression)
        if type(expression) is Name and expression.name in self._names:
            return self.column(expression.name)
        value = Evaluator(self).by_row(expression)
        return value.values if isinstance(value, Basis) else value

    def numeric(self, expression: Expression | str) -> np.ndarray:
        """One finite number for each row. Logicals count as 0 and 1."""
        node = Name(expression) if isinstance(expression, str) else expression
        value = Evaluator(self).by_row(node)
        numbers = as_numbers(value, node)
        self.require_finite(numbers, node)
        return numbers

    def factor(self, expression: Expression | str, strict: bool = False) -> Factor:
        """The levels in use. `strict` refuses a level spelled in two ways, which subjects' ids may well be."""
        node = Name(expression) if isinstance(expression, str) else expression
        if type(node) is Call and node.function in (":", "*") and node.is_binary:
            node = Call("interaction", node.split(node.function))
        value = self.stored(node.name) if type(node) is Name else Evaluator(self).by_row(node)
        factor = as_factor(value, node)
        if strict and factor.kind == "text":
            check_spelling(node.name if type(node) is Name else node.text, factor)
        return factor.declared(factor.ordered) if isinstance(value, Factor) else factor

    def require_finite(self, values: np.ndarray, expression: Expression) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            row = int(np.argwhere(~finite)[0, 0])
            value = values[~finite][0]
            raise DataError(
                f"{expression.text} is {'missing or undefined' if np.isnan(value) else 'infinite'} "
                f"{self.describe_row(row, expression)}. Correct or drop such rows, or change the formula."
            )

    def describe_row(self, row: int, expression: Expression) -> str:
        cells = [
            f"{name} = {to_pandas_values(self.stored(name).take(np.array([row])))[0]}"
            for name in expression.variables[:5]
            if name in self._names and type(expression) is not Name
        ]
        return f"in the row with index {self.index[row]}" + (f", where {', '.join(cells)}" if cells else "")

    def used(self, *formulas: Formula | Expression | str | None) -> list[str]:
        """The columns that these formulas read. A name that is neither a column nor a constant is an error."""
        names: dict[str, None] = {}
        for formula in formulas:
            if isinstance(formula, Formula):
                parts: Iterable[Expression | None] = (formula.response, formula.rhs, *formula.groups)
            else:
                parts = (Name(formula) if isinstance(formula, str) else formula,)
            for name, is_builtin in free_names(parts):
                if name in self._names:
                    names[name] = None
                elif not is_builtin and name not in self.functions:
                    raise self._no_such_column(name)
        return list(names)

    def complete(self, names: Iterable[str]) -> np.ndarray:
        """Which rows have no empty cell in these columns."""
        missing, names = np.zeros(self._length, dtype=bool), list(names)
        unread = [name for name in names if name not in self._columns]
        if len(unread) > FEW_COLUMNS and self._table is not None:
            for name, column in self._table.read_floats(unread).items():
                self._columns[name] = column if self._rows is None else column.take(self._rows)
        for name in names:
            missing |= is_missing(self.stored(name))
        return ~missing

    def take(self, rows: Any) -> "Frame":
        """The rows at these positions, or under this mask, without the levels that they do not use."""
        rows = np.asarray(rows)
        rows = rows.nonzero()[0] if rows.dtype == bool else rows.astype(np.intp)
        taken = self._with({name: column.take(rows) for name, column in list(self._columns.items())})
        taken._rows = rows if self._rows is None else self._rows[rows]
        taken._length = len(rows)
        return taken

    def assign(self, columns: Mapping[str, Any]) -> "Frame":
        added = {name: to_column(name, values) for name, values in columns.items()}
        for name, column in added.items():
            if len(column) != self._length:
                raise DataError(f"Column {name!r} has {len(column)} values for a table of {self._length} rows.")
        assigned = self._with(self._columns | added)
        assigned._names = {**self._names, **dict.fromkeys(added)}
        return assigned

    def select(self, names: Iterable[str]) -> "Frame":
        """Only these columns, with no hold on the rest of the caller's table."""
        selected = self._with({name: self.stored(name) for name in names})
        selected._names = dict.fromkeys(selected._columns)
        selected._table = None
        return selected

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame({name: to_pandas_values(self.stored(name)) for name in self._names}, index=self.index)

    def _with(self, columns: dict[str, Column]) -> "Frame":
        frame = object.__new__(Frame)
        frame.__dict__.update(self.__dict__, _columns=columns)
        return frame

    def _no_such_column(self, name: str) -> DataError:
        spelled = {known.strip().casefold(): known for known in self._names}
        near = difflib.get_close_matches(str(name).casefold(), spelled, n=1)
        hint = f"Did you mean {spelled[near[0]]!r}?" if near else f"Its columns are {list_levels(self.names, 20)}."
        if self._table_index is not None and name in self._table_index.names:
            hint = "It is in the index: pass data.reset_index()."
        return DataError(f"The table has no column {name!r}. {hint if spelled else 'It has no columns at all.'}")
