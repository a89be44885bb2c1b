"""Grids of cells that people type and edit: delimited text and workbooks."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import DataError, refuse_past
from most_bridge.formula.factor import list_levels
from most_bridge.formula.text_checks import MISSING_MARKS, is_number, looks_like_date
from most_bridge.tables.cells import as_texts, typed_cells, typed_texts

MAX_CELLS = 200_000_000

_SAMPLE = 60  # rows that decide the delimiter and the header
_MOST_UNIT_ROWS = 3
_is_figure = re.compile(r"\W*\d[\d\W]*").fullmatch  # such as <0.1 and 1,234, which stay text
_is_total = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE).fullmatch


def read_delimited(path: Path, encoding: str) -> pd.DataFrame:
    text = path.read_text(encoding=encoding).removeprefix("\ufeff").rstrip("\x1a")
    if "\0" in text:
        raise UnicodeError
    samples = {delimiter: _sample(text, delimiter) for delimiter in "\t;,|"}
    delimiter = max(samples, key=lambda delimiter: _regularity(samples[delimiter]))
    rows = samples[delimiter]
    if not rows:
        return pd.DataFrame()
    # One spare column takes a delimiter at the end of a line. pandas refuses any longer line.
    width = max(map(len, rows)) + 1
    refuse_past(
        MAX_CELLS, width * text.count("\n"), f"The number of cells of {path}", "Save only the columns of the model."
    )
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        names=range(width),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    ).to_numpy()
    named = len(rows[_header_position(rows)])
    header = _header_row(grid)
    for row, column in np.argwhere(grid[header:, named:] != ""):
        if grid[header + row, named + column].strip():
            raise DataError(
                f"Row {header + row + 1} of {path} has more cells than the header's {named}. Put any cell that holds "
                f"{delimiter!r} in quotes, write numbers with a decimal point, and give every column a name."
            )
    return _table(grid[header, :named], typed_texts(_filled(grid[header + 1 :, :named]).T), path)


def _sample(text: str, delimiter: str) -> list[list[str]]:
    start = io.StringIO(text[:2_000_000])
    rows = csv.reader((line[:100_000] for line in start), delimiter=delimiter, skipinitialspace=True)
    try:
        return list(itertools.islice((row for row in rows if "".join(row).strip()), _SAMPLE))
    except csv.Error:  # with the wrong delimiter, a quote may never close
        return [[""]]


def _regularity(rows: list[list[str]]) -> int:
    """How many rows share the commonest number of cells above one."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def read_workbook(path: Path, sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with CalamineWorkbook.from_path(path) as workbook:
        if sheet is not None and sheet not in workbook.sheet_names:
            raise DataError(f"{path} has no sheet {sheet!r}. Its sheets are {list_levels(workbook.sheet_names, 20)}.")
        visible = [found.name for found in workbook.sheets_metadata if found.visible == SheetVisibleEnum.Visible]
        table = pd.DataFrame()
        for name in visible if sheet is None else [sheet]:
            has_merges = path.suffix.lower() != ".ods"
            cells = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
            grid = np.array(cells.to_python(skip_empty_area=False), dtype=object)
            # A cell merged over a subject's rows, such as the id, belongs to each of them.
            for (top, left), (bottom, _) in cells.merged_cell_ranges if has_merges and grid.size else ():
                grid[top + 1 : bottom + 1, left : left + 1] = grid[top : top + 1, left : left + 1]
            if any(str(cell).strip() for cell in grid.flat):
                header = _header_row(grid)
                table = _table(grid[header], typed_cells(_filled(grid[header + 1 :])), path)
                if min(table.shape) > 1:  # more than a cover sheet
                    break
    return table


def _header_row(grid: np.ndarray) -> int:
    rows = ((at, row) for at, row in enumerate(map(as_texts, grid)) if "".join(row).strip())
    places, filled = zip(*itertools.islice(rows, _SAMPLE))
    return places[_header_position(filled)]


def _header_position(rows: Sequence[Sequence[str]]) -> int:
    """The fullest row of words above the numbers. Titles and notes stand before it."""
    filled = [[cell for cell in row if cell.strip().casefold() not in MISSING_MARKS] for row in rows]
    half = max(map(len, filled)) / 2
    wide = [at for at, cells in enumerate(filled) if len(cells) > half] or [0]
    best = None
    for at in wide:
        if not any(map(is_number, filled[at])):
            best = at if best is None or len(filled[at]) > len(filled[best]) else best
        elif best is not None or len(filled[at]) == 2 * half:
            break
    return wide[0] if best is None else best


def _filled(grid: np.ndarray) -> np.ndarray:
    """An empty row would turn a column of whole numbers into decimals."""
    rows = np.flatnonzero(grid[:, 0] == "")
    empty = rows[(grid[rows] == "").all(axis=1)]
    return np.delete(grid, empty, axis=0) if len(empty) else grid


def _refuse_totals(columns: list[Any], path: Path) -> None:
    """A last row of sums would pass for one more subject."""
    words = [column[-1] for column in columns if len(column) > 2 and isinstance(column[-1], str)]
    for word in filter(_is_total, words):
        numbers = [column for column in columns if column.dtype.kind in "if" and column[-1] != 0]
        if any(np.isclose(np.nansum(column[:-1]), column[-1], rtol=1e-3) for column in numbers):
            raise DataError(f"The last row of {path}, {word!r}, holds the sums of the rows above. Delete it.")


def _refuse_units(columns: list[Any], path: Path) -> None:
    """Rows of units or labels under the header would pass for visits. They hold no number, nor a word seen below."""

    def is_word(cell: Any) -> bool:
        if not isinstance(cell, str):
            return pd.isna(cell)
        return not (is_number(cell) or _is_figure(cell) or looks_like_date(cell))

    rows = zip(*(column[: _MOST_UNIT_ROWS + 1] for column in columns))
    count = sum(1 for _ in itertools.takewhile(lambda row: all(map(is_word, row)), rows))
    if not 0 < count <= _MOST_UNIT_ROWS:
        return
    units = []
    for column in columns:
        if words := [cell for cell in column[:count] if isinstance(cell, str)]:
            below = column[count:][pd.notna(column[count:])]
            if set(words) & set(below):
                return
            if len(below) and typed_texts([below])[0].dtype.kind in "ifM":
                units += words
    if units := list(dict.fromkeys(units)):
        raise DataError(
            f"{path} has a row of units or labels under its header, with {list_levels(units, 3)} above numbers. "
            "Delete that row. If it is a row of data, empty those cells."
        )


def _table(header: np.ndarray, columns: list[Any], path: Path) -> pd.DataFrame:
    """Without the empty rows, and the empty columns that have no name."""
    _refuse_units(columns, path)
    _refuse_totals(columns, path)
    names, empty = [cell.strip() for cell in as_texts(header)], [pd.isna(column) for column in columns]
    kept, rows = [at for at, name in enumerate(names) if name or not empty[at].all()], ~np.all(empty, axis=0)
    table = pd.DataFrame({at: columns[at] if rows.all() else columns[at][rows] for at in kept})
    table.columns = pd.Index([names[at] or f"column {at + 1}" for at in kept])
    return table
