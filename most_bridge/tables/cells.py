"""Turning columns of text into numbers, logicals and dates.

A column that could be read in two ways stays text. That costs nothing if the model does not use it; if it does, the
formula's checks name the column and the value.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.formula.text_checks import MISSING_MARKS, is_number, looks_like_date

_MISSING_AMONG_WORDS = ("", "NA", ".")
_is_integer = re.compile(r"[-+]?\d+").fullmatch
_has_decimal_comma = re.compile(r"[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?").fullmatch
_may_be_thousands = re.compile(r"[-+]?(?:\d{1,3}|[1-9]\d{0,2}[.,]\d{3})").fullmatch
_DAYS = (
    *(
        f"{first}{mark}{second}{mark}%{year}"
        for first, second in (("%d", "%m"), ("%m", "%d"))
        for mark in "/.-"
        for year in "Yy"
    ),
    *(f"%d{mark}%{month}{mark}%{year}" for mark in ("", "-", " ") for month in "bB" for year in "Yy"),
    *("%Y/%m/%d", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", ":%H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def typed_cells(grid: np.ndarray) -> list[Any]:
    """The columns of a workbook. It mixes numbers with numbers typed as text, which take the path of a text file's."""
    numbers = list(map(_plain_numbers, grid.T))
    texts = [np.array(as_texts(column), dtype=object) for column, values in zip(grid.T, numbers) if values is None]
    others = iter(typed_texts(texts))
    return [next(others) if values is None else values for values in numbers]


def as_texts(cells: Iterable[Any]) -> list[str]:
    return [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in cells]


def _plain_numbers(column: np.ndarray) -> np.ndarray | None:
    is_empty = column == ""
    if set(map(type, column[~is_empty])) != {float}:
        return None
    values = np.where(is_empty, np.nan, column).astype(float)
    if (np.abs(values) > 2**53).any():
        return None
    return values.astype(np.int64) if (values == np.rint(values)).all() else values


def typed_texts(columns: Iterable[np.ndarray]) -> list[Any]:
    columns = [np.ascontiguousarray(column) for column in columns]
    if any("," in "".join(column) for column in columns):
        return _typed_by_distinct_texts(columns)
    plain = list(map(_plain_decimals, columns))
    others = iter(_typed_by_distinct_texts([column for column, values in zip(columns, plain) if values is None]))
    return [next(others) if values is None else values for values in plain]


def _plain_decimals(column: np.ndarray) -> np.ndarray | None:
    """A column of measurements, whose cells mostly differ, without a step in Python for each."""
    text = "".join(column)
    if "." not in text or text.replace("NA", "").encode().translate(None, b"0123456789.+-eE"):
        return None
    try:
        return np.where((column == "") | (column == "NA"), np.nan, column).astype(float)
    except ValueError:
        return None


def _typed_by_distinct_texts(cells: list[np.ndarray]) -> list[Any]:
    factorized = [pd.factorize(column) for column in cells]
    distinct = [[text.strip() for text in texts] for _, texts in factorized]
    present = [[text for text in texts if text.casefold() not in MISSING_MARKS] for texts in distinct]
    with_commas = [_shows_decimal_commas(texts) for texts in present]
    columns = []
    for (codes, _), texts, known, has_commas in zip(factorized, distinct, present, with_commas):
        # Beside decimal commas, 1.234 may be a thousand and more.
        is_doubtful = any(with_commas) and all(map(_may_be_thousands, known)) and any("." in text for text in known)
        values = None if is_doubtful else _values([t.replace(",", ".") for t in known] if has_commas else known)
        if values is None:
            columns.append(np.array([None if t in _MISSING_AMONG_WORDS else t for t in texts], dtype=object)[codes])
        else:
            is_known = np.array([text.casefold() not in MISSING_MARKS for text in texts], dtype=bool)
            positions = np.where(is_known, is_known.cumsum() - 1, -1)[codes]
            columns.append(pd.api.extensions.take(values, positions, allow_fill=True))
    return columns


def _shows_decimal_commas(texts: list[str]) -> bool:
    return all(map(_has_decimal_comma, texts)) and any("," in text and not _may_be_thousands(text) for text in texts)


def _values(texts: list[str]) -> Any:
    """The texts as numbers, logicals or dates, or None."""
    if not texts:
        return np.empty(0)
    if all(map(_is_integer, texts)) and max(map(len, texts)) < 300:
        integers = list(map(int, texts))
        largest = max(map(abs, integers))  # a long id must not pass through a float
        return np.array(integers, dtype=np.int64 if largest <= 2**53 else object)
    if all(map(is_number, texts)):
        return np.array(texts, dtype=float)
    if any("\u2212" in text for text in texts):
        return _values([text.replace("\u2212", "-") for text in texts])
    if all(text.upper() in ("TRUE", "FALSE") for text in texts) or set(texts) == {"T", "F"}:
        return pd.array([text[0] in "Tt" for text in texts], dtype="boolean")
    return _dates(texts) if all(map(looks_like_date, texts)) else None


def _dates(texts: list[str]) -> np.ndarray | None:
    """The dates, if every format that reads them all reads them alike."""
    if iso := _parsed(texts, "ISO8601"):
        return iso[0]
    formats = [day + clock for day in _DAYS for clock in _CLOCKS if _reads(texts[0], day + clock)]
    readings = [reading for form in formats for reading in _parsed(texts, form)]
    return readings[0] if readings and all(np.array_equal(readings[0], other) for other in readings) else None


def _reads(text: str, form: str) -> bool:
    try:
        datetime.strptime(text, form)
    except ValueError:
        return False
    return True


def _parsed(texts: list[str], form: str) -> list[np.ndarray]:
    """One reading, or none. Times with an offset are taken in UTC."""
    try:
        return [pd.to_datetime(texts, format=form, utc=True).tz_localize(None).to_numpy()]
    except ValueError:
        return []
