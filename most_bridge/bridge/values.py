"""Python values to R values and back. Nothing crosses as source text.

| Python | R | back in Python |
| --- | --- | --- |
| None | NULL | None |
| bool, int, float, str | a vector of length 1 (numbers are doubles) | the scalar; `I(x)` in R keeps it a vector |
| array, NaN for missing | vector, matrix or array | array (doubles if there is an NA); text is a list |
| list or tuple of scalars of one kind | vector | |
| any other list or tuple | list | list |
| dict | named list | dict, also for a named vector |
| Factor, pandas Categorical | factor with the same codes and levels (a logical column stays logical) | Categorical |
| Frame, DataFrame | data.frame | DataFrame |
| Formula, Expression, RCall | formula or unevaluated call | R's deparsed text |
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from most_bridge import formula
from most_bridge.errors import DataError, SpecError


@dataclass(frozen=True)
class RCall:
    """An unevaluated call. "package::name" names a function of a package."""

    function: str
    arguments: tuple[Any, ...] = ()
    named: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """A data.frame given as its columns."""

    columns: Mapping[str, Any]
    rows: int


def encode(value: Any) -> tuple:
    """The triple (type, contents, attributes) that stands for an R value."""
    if value is None:
        return "NULL", None, {}
    if isinstance(value, str | Real | np.bool_):
        return _vector(np.array([value], dtype=object if isinstance(value, str) else None))
    if isinstance(value, Mapping):
        return "list", [encode(item) for item in value.values()], {"names": _text(value)}
    if isinstance(value, list | tuple):
        items = [encode(item) for item in value]
        if len({item[0] for item in items}) == 1 and all(np.isscalar(item) for item in value):
            return items[0][0], [item[1][0] for item in items], {}
        return "list", items, {}
    if isinstance(value, np.ndarray):
        return _vector(value)
    if isinstance(value, pd.Series | pd.Index):
        return encode(value.array if isinstance(value.dtype, pd.CategoricalDtype) else value.to_numpy())
    if isinstance(value, pd.Categorical):
        return _factor(value.codes, map(str, value.categories), bool(value.ordered))
    if isinstance(value, pd.DataFrame):
        return _data_frame(dict(value.items()), len(value))
    if isinstance(value, Table):
        return _data_frame(value.columns, value.rows)
    if isinstance(value, RCall):
        names = [None] * len(value.arguments) + list(value.named)
        return _call(value.function, [*value.arguments, *value.named.values()], names)
    return _formula_value(value)


def decode(value: tuple) -> Any:
    """The Python value of a triple that came from R."""
    kind, contents, attributes = value
    if kind == "NULL":
        return None
    classes, names, shape = (attributes[name][1] if name in attributes else None for name in ("class", "names", "dim"))
    classes = classes or []
    if "factor" in classes:
        codes = np.nan_to_num(contents).astype(np.intp) - 1
        return pd.Categorical.from_codes(codes, attributes["levels"][1], ordered="ordered" in classes)
    if "data.frame" in classes:
        columns = [(k, c, {"class": _text(["AsIs"])} | rest) for k, c, rest in contents]
        return pd.DataFrame({name: decode(column) for name, column in zip(names or [], columns)})
    if kind == "list":
        contents = [decode(item) for item in contents]
    elif kind in ("integer", "logical") and not np.isnan(contents).any():
        contents = contents.astype(bool if kind == "logical" else np.int64)
    if shape is not None and kind != "list":
        array = np.array(contents, dtype=object) if kind == "character" else contents
        return array.reshape(shape.astype(int), order="F")
    if names is not None or (kind != "list" and len(contents) == 1 and "AsIs" not in classes):
        items = contents if isinstance(contents, list) else contents.tolist()
        return items[0] if names is None else dict(zip(names, items))
    return contents


def _text(items: Any) -> tuple:
    texts = [None if item is None else str(item) for item in items]
    for text in texts:
        if text and ("\0" in text or text.encode(errors="replace").decode() != text):
            raise DataError(f"R cannot hold the text {text!r}. Remove its NUL or invalid characters.")
    return "character", texts, {}


def _vector(array: np.ndarray) -> tuple:
    attributes: dict[str, tuple] = {"dim": ("integer", np.array(array.shape, float), {})} if array.ndim > 1 else {}
    flat = array.ravel(order="F")
    if array.dtype.kind in "OUT":
        return "character", _text(None if pd.isna(item) else item for item in flat)[1], attributes
    if array.dtype.kind not in "biuf":
        raise SpecError(f"An array of {array.dtype} cannot be sent to R. Convert it to numbers or text.")
    return "logical" if array.dtype.kind == "b" else "double", flat.astype(float), attributes


def _factor(codes: np.ndarray, levels: Any, ordered: bool) -> tuple:
    attributes = {"levels": _text(levels), "class": _text(["ordered", "factor"] if ordered else ["factor"])}
    return "integer", np.where(codes < 0, np.nan, codes + 1.0), attributes


def _data_frame(columns: Mapping[Any, Any], rows: int) -> tuple:
    kind, contents, attributes = encode(columns)
    row_names: tuple = ("integer", np.arange(1.0, rows + 1), {})
    return kind, contents, attributes | {"row.names": row_names, "class": _text(["data.frame"])}


def _symbol(name: str) -> tuple:
    return "symbol", _text([name])[1][0], {}


def _call(function: str, arguments: Any, names: Any = ()) -> tuple:
    package, _, name = function.rpartition("::")
    head = ("call", [_symbol("::"), _symbol(package), _symbol(name)], {}) if package else _symbol(function)
    attributes = {"names": _text(["", *(name or "" for name in names)])} if any(names) else {}
    return "call", [head, *map(encode, arguments)], attributes


def _formula_value(value: Any) -> tuple:
    if isinstance(value, formula.Factor) and value.kind == "logical":
        return "logical", np.append(value.values.astype(float), np.nan)[value.codes], {}
    if isinstance(value, formula.Factor):
        return _factor(value.codes, value.levels, value.ordered)
    if isinstance(value, formula.Frame):
        return _data_frame({name: value.column(name) for name in value.names}, len(value))
    if isinstance(value, formula.Formula):
        right: Any = value.rhs
        if value.groups:
            nested: Any = value.groups[0]
            for group in value.groups[1:]:
                nested = RCall("/", (nested, group))
            right = RCall("|", (right, nested))
        return "formula", _call("~", [right] if value.response is None else [value.response, right])[1], {}
    if isinstance(value, formula.Name):
        return _symbol(value.name)
    if isinstance(value, formula.Number) and value.integer:
        return "integer", [value.value], {}
    if isinstance(value, formula.Constant) and value.word == "NA":
        return "logical", [np.nan], {}
    if isinstance(value, formula.Number | formula.String | formula.Constant):
        return encode(value.value)
    if isinstance(value, formula.Call):
        return _call(value.function, value.arguments, value.names)
    raise SpecError(f"A value of type {type(value).__name__} cannot be sent to R.")
