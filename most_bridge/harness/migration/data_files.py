"""The tables of a migration: a CSV file with every digit, and beside it the columns' types and levels."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import DataError

FORMAT = "most-bridge columns"
VERSION = 1
Columns = dict[str, Any]  # arrays of floats or logicals, and Categoricals
_is_formula = re.compile(r"[=@\t\r']|[-+](?![\d.]*$)").match


def columns_path(path: Path) -> Path:
    return path.with_suffix(".columns.json")


def data_files(table: Columns, path: Path) -> dict[Path, str]:
    """The text of the two files that `read_data(path)` turns back into this table."""
    described: list[dict[str, Any]] = []
    cells = []
    for name, column in table.items():
        if isinstance(column, pd.Categorical):
            levels = column.categories.tolist()
            described.append({"name": name, "type": "ordered" if column.ordered else "factor", "levels": levels})
            cells.append(np.array(list(map(_cell, levels)), dtype=object)[column.codes].tolist())
        elif column.dtype == bool:
            described.append({"name": name, "type": "logical"})
            cells.append(np.where(column, "TRUE", "FALSE").tolist())
        else:
            described.append({"name": name, "type": "number"})
            cells.append([int(x) if x.is_integer() and abs(x) < 1e15 else x for x in column.astype(float).tolist()])
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([map(_cell, table), *zip(*cells)])
    lines = ",\n".join(f"  {json.dumps(column, ensure_ascii=False)}" for column in described)
    columns = f'{{"format": "{FORMAT}", "version": {VERSION}, "columns": [\n{lines}\n]}}\n'
    return {path: text.getvalue(), columns_path(path): columns}


def read_data(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A table that `migrate` wrote, with R's levels in R's order."""
    path = Path(path)
    try:
        described = json.loads(columns_path(path).read_bytes())
        if (described["format"], described["version"]) != (FORMAT, VERSION):
            raise ValueError(f"{columns_path(path).name} is not in version {VERSION} of the format")
        cells = pd.read_csv(path, dtype=object, keep_default_na=False, na_values=[""])
        return pd.DataFrame({each["name"]: _column(cells[_cell(each["name"])], each) for each in described["columns"]})
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"Cannot read {path}: {detail}. Restore it, or migrate again.") from error


def _cell(text: str) -> str:
    """A spreadsheet would run some text as a formula, unless an apostrophe comes first."""
    return f"'{text}" if _is_formula(text) else text


def _column(cells: pd.Series, described: dict[str, Any]) -> Any:
    if described["type"] == "number":
        return cells.to_numpy().astype(float)  # Python's own parser, which is exact
    levels = described.get("levels", ["FALSE", "TRUE"])
    codes = pd.Index(list(map(_cell, levels))).get_indexer(cells)
    for unknown in cells[(codes < 0) & (cells.notna() | (described["type"] == "logical"))][:1]:
        raise ValueError(f"{unknown!r} is not among the listed levels of {described['name']}")
    if described["type"] == "logical":
        return codes == 1
    return pd.Categorical.from_codes(codes, levels, ordered=described["type"] == "ordered")
