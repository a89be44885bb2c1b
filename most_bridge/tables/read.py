"""One entry point for every format."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from most_bridge.errors import DataError, MostBridgeError, SpecError, refuse_past, require
from most_bridge.files import as_path
from most_bridge.tables.sheets import read_delimited, read_workbook
from most_bridge.tables.typed import read_parquet, read_rds, read_statistical

MAX_BYTES = 2_000_000_000

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(path: str | os.PathLike[str], *, sheet: str | None = None, encoding: str | None = None) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, RDS, SAS or Stata file, chosen by its extension.

    `sheet` names an Excel sheet; the default is the first that holds a table. `encoding` is that of a text, SAS or
    Stata file; the default is UTF-8, or what a SAS or Stata file declares.
    """
    path = as_path(path)
    require(encoding is None or isinstance(encoding, str), "encoding", encoding, 'text such as "cp1252"')
    require(sheet is None or isinstance(sheet, str), "sheet", sheet, "the name of a sheet")
    readers: dict[str, Callable[[Path], pd.DataFrame]] = {
        **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), partial(read_delimited, encoding=encoding or "utf-8")),
        **dict.fromkeys(_WORKBOOKS, partial(read_workbook, sheet=sheet)),
        **dict.fromkeys((".parquet", ".pq"), read_parquet),
        ".rds": read_rds,
        **dict.fromkeys((".sas7bdat", ".xpt", ".dta"), partial(read_statistical, encoding=encoding)),
    }
    suffix = path.suffix.lower()
    if not os.path.isfile(path):
        raise DataError(f"There is no data file at {path}.")
    if suffix not in readers:
        raise DataError(f"Cannot tell the format of {path}. Its name must end in one of {', '.join(readers)}.")
    if sheet is not None and suffix not in _WORKBOOKS:
        raise SpecError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    refuse_past(MAX_BYTES, path.stat().st_size, f"The size in bytes of {path}", "Save only the columns of the model.")
    try:
        table = readers[suffix](path)
    except MostBridgeError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or give its encoding, such as cp1252 or "
            "utf-16 (--encoding on the command line)."
        ) from error
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = str(error).strip()[:300] or type(error).__name__
        raise DataError(f"Cannot read {path} as a {suffix} file: {cause}") from error
    if table.empty:
        raise DataError(f"{path} has no rows of data.")
    return table
