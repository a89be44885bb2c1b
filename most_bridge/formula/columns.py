"""Reading single columns out of pandas, polars and Arrow tables and dicts."""

import datetime
import decimal
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import DataError
from most_bridge.formula.factor import Factor, label

# Integers, dates and durations keep their type, so that levels made from them are exact.
Column = np.ndarray | Factor

_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Table:
    """A snapshot of the caller's table, which converts a column when asked for it."""

    def __init__(self, data: Any) -> None:
        self.index: pd.Index | None = None
        if isinstance(data, pd.DataFrame):
            self._data: Any = data.copy(deep=not _COPIES_ON_WRITE)
            keys, self.length, self.index = data.columns.tolist(), len(data), self._data.index
        elif isinstance(data, Mapping):
            self._data = {key: _snapshot(str(key), values) for key, values in data.items()}
            keys, self.length = list(data), _common_length(self._data)
            _require_one_index(data)
        elif _library(data) == "polars" and hasattr(data, "get_column"):
            self._data, keys, self.length = data.clone(), data.columns, len(data)
        elif _library(data) == "pyarrow" and hasattr(data, "column_names"):
            self._data, keys, self.length = data, data.column_names, len(data)
        else:
            raise DataError(
                f"The data must be a pandas, polars or Arrow table or a dict of columns, not {type(data).__name__}."
            )
        self._keys = keys
        self.names = {str(key): key for key in keys}

    def read(self, name: str) -> Column:
        if len(self.names) < len(self._keys) and sum(str(key) == name for key in self._keys) > 1:
            raise DataError(f"The table has more than one column named {name!r}. Rename or drop the others.")
        return to_column(name, self._data[self.names[name]])

    def read_floats(self, names: list[str]) -> dict[str, np.ndarray]:
        """Those of these columns that pandas holds as plain floats: it hands over many in the time of a few."""
        if not isinstance(self._data, pd.DataFrame) or len(self.names) < len(self._keys):
            return {}
        wanted, plain = set(names), np.dtype(float)
        kinds = zip(self.names, self._data.dtypes)
        found = {name: at for at, (name, kind) in enumerate(kinds) if kind is plain and name in wanted}
        return dict(zip(found, np.array(self._data.take(list(found.values()), axis=1).to_numpy().T, order="C")))


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _snapshot(name: str, values: Any) -> Any:
    if (
        isinstance(values, str | bytes | Mapping | set)
        or not hasattr(values, "__len__")
        or not getattr(values, "ndim", 1)
    ):
        raise DataError(f"Column {name!r} must be a list or array with one value for each row, not {values!r:.60}.")
    return values.copy() if hasattr(values, "copy") else values


def _common_length(columns: dict[Any, Any]) -> int:
    lengths = {len(values): key for key, values in columns.items()}
    if len(lengths) > 1:
        listed = ", ".join(f"{key!r} has {length}" for length, key in lengths.items())
        raise DataError(f"The columns must have one number of rows, but {listed}.")
    return next(iter(lengths), 0)


def _require_one_index(columns: Mapping[Any, Any]) -> None:
    labelled = [(key, each.index) for key, each in columns.items() if isinstance(each, pd.Series)]
    for key, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise DataError(
                f"Columns {labelled[0][0]!r} and {key!r} have different indexes. "
                "Pass pd.DataFrame(columns) to align them, or arrays to pair them by position."
            )


def to_column(name: str, values: Any) -> Column:
    """A private copy of one column."""
    if isinstance(values, Factor):
        return values
    if isinstance(values, pd.Series | pd.Index):
        values = values.array
    if isinstance(values, pd.Categorical):
        return _from_categories(name, values.codes, np.asarray(values.categories), bool(values.ordered))
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return _from_extension(name, values)
    if isinstance(values, np.ma.MaskedArray):
        return to_column(name, values.tolist())
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values)
    if _library(values) == "polars":
        return _from_polars(name, values)
    if _library(values) == "pyarrow":
        return to_column(name, values.to_pandas(integer_object_nulls=True, date_as_object=False))
    return _from_objects(name, np.fromiter(values, dtype=object))


def _from_numpy(name: str, values: np.ndarray) -> Column:
    if values.ndim != 1:
        raise DataError(f"Column {name!r} must hold one value for each row, but its shape is {values.shape}.")
    kind = values.dtype.kind
    if kind == "f":
        return values.astype(float)
    if kind in "iumM":
        return values.astype(values.dtype.newbyteorder("="))
    if kind == "b":
        return Factor.from_logical(values)
    return _from_objects(name, values.astype(object, copy=False))


def _from_extension(name: str, values: Any) -> Column:
    dtype = values.dtype
    if type(values) is pd.arrays.NumpyExtensionArray:
        return _from_numpy(name, np.asarray(values))
    if isinstance(dtype, pd.StringDtype):
        codes, texts = values.factorize()
        return Factor.from_text(codes, np.asarray(texts).tolist())
    if isinstance(dtype, pd.ArrowDtype):
        return to_column(name, values.__arrow_array__())
    if isinstance(dtype, pd.PeriodDtype):
        return np.array(values.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return np.array(values.tz_localize(None))  # the local clock, so that a day is 1 across a change of clocks
    if dtype.kind in "mM":
        return np.array(values)
    if dtype.kind == "f":
        return values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    return _from_objects(name, np.asarray(values.astype(object)))


def _from_polars(name: str, values: Any) -> Column:
    kind = type(values.dtype).__name__
    if kind == "Enum":
        codes = values.to_physical().cast(int).fill_null(-1).to_numpy()
        return _from_categories(name, codes, values.dtype.categories.to_numpy(), ordered=False)
    if values.dtype.is_integer() and values.null_count():
        return to_column(name, values.to_list())
    if getattr(values.dtype, "time_zone", None):
        values = values.dt.replace_time_zone(None)
    column = _from_numpy(name, values.to_numpy())
    return column.declared(ordered=False) if kind == "Categorical" and isinstance(column, Factor) else column


def _from_categories(name: str, codes: np.ndarray, values: np.ndarray, ordered: bool) -> Factor:
    factor = Factor(codes.astype(np.intp), None, ordered, values)
    if values.dtype.kind in "iu":
        return factor
    levels = factor.levels
    if len(set(levels)) < len(levels):
        twin = next(level for level in levels if levels.count(level) > 1)
        raise DataError(f"Column {name!r} has two categories that both read {twin!r}. Merge or rename them.")
    return (
        factor if all(map(str.strip, levels)) else factor.keep_levels(np.flatnonzero([bool(x.strip()) for x in levels]))
    )


def _from_objects(name: str, values: np.ndarray) -> Column:
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise DataError(f"Column {name!r} holds lists or other containers. Each cell must be one value.") from error
    cells = distinct.tolist()
    types = set(map(type, cells))
    if str in types and len(types) > 1:
        types = {type(cell) for cell in cells if not isinstance(cell, str) or cell.strip()}
        if str not in types:
            return _from_objects(name, np.array([None if isinstance(cell, str) else cell for cell in values], object))

    def all_are(*kinds: Any) -> bool:
        return all(issubclass(found, kinds) for found in types)

    if not cells:
        return np.full(len(values), np.nan)
    if all_are(str):
        return Factor.from_text(codes, list(map(str, cells)))
    if all_are(bool, np.bool_):
        return Factor.from_logical(distinct.astype(bool)[codes], codes < 0)
    if all_are(datetime.timedelta, np.timedelta64):
        return np.append(np.asarray(pd.to_timedelta(cells)), np.timedelta64("NaT", "s"))[codes]
    if all_are(datetime.date, np.datetime64):
        local = [cell.replace(tzinfo=None) if isinstance(cell, datetime.datetime) else cell for cell in cells]
        return np.array([*local, "NaT"], dtype="datetime64[us]")[codes]
    if all_are(numbers.Integral):
        return _from_integers(codes, [int(cell) for cell in cells])
    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        return np.append(distinct.astype(float), np.nan)[codes]
    if any(issubclass(found, complex | np.complexfloating) for found in types):
        raise DataError(f"Column {name!r} holds complex numbers. Take their real part or modulus first.")
    return Factor.from_text(
        codes, [cell.decode(errors="replace") if type(cell) is bytes else label(cell) for cell in cells]
    )


def _from_integers(codes: np.ndarray, cells: list[int]) -> Column:
    largest = max(map(abs, cells))
    if largest < 2**63 and codes.min() >= 0:
        return np.array(cells, dtype=np.int64)[codes]
    if largest <= 2**53:
        return np.array([*cells, np.nan])[codes]
    values = np.array(cells, dtype=object)
    return Factor(codes, values=values, kind="integer").keep_levels(values.argsort())


def to_floats(column: np.ndarray) -> np.ndarray:
    """Dates become days since 1970, and durations days."""
    if column.dtype.kind == "M":
        column = column - np.datetime64(0, "D")
    return column / np.timedelta64(1, "D") if column.dtype.kind == "m" else column.astype(float, copy=False)


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def to_pandas_values(column: Column) -> Any:
    if not isinstance(column, Factor):
        return column
    if column.kind == "factor":
        return pd.Categorical.from_codes(column.codes, column.values, ordered=column.ordered)
    if column.kind == "logical":
        missing = column.codes < 0
        return pd.arrays.BooleanArray(column.codes == 1, missing) if missing.any() else column.codes == 1
    return np.append(column.values, np.array([None]))[column.codes]
