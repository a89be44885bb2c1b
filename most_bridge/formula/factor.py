"""Factors: integer codes with labelled levels, ordered and labelled as R does it."""

import unicodedata
from collections.abc import Sequence
from itertools import repeat
from typing import Any, Literal

import numpy as np

from most_bridge.errors import DataError
from most_bridge.formula.expression import format_number

# "factor" is declared by the caller. "text" and "logical" are columns that R also turns into factors, and
# "integer" holds whole numbers that have gaps and are too large for a float.
Kind = Literal["factor", "text", "logical", "integer"]

# English collation puts spaces and punctuation, in this order, before digits and letters.
_PUNCTUATION = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_COLLATE = str.maketrans(
    {mark: chr(rank) for rank, mark in enumerate(_PUNCTUATION)}
    | {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d"}
)


def collation_key(text: str) -> tuple[str, str, int, str]:
    """Sorts as R does in English: by letter, then by accent, then lower case first."""
    letters = accented = text.casefold()
    if not text.isascii():
        accented = unicodedata.normalize("NFD", letters)
        letters = "".join(
            "~" + c if c > "~" and not c.isalnum() else c for c in accented if not unicodedata.combining(c)
        )
    return letters.translate(_COLLATE), accented, len(accented) - len(text), text.swapcase()


def collated(texts: Sequence[str]) -> list[int]:
    """The order by `collation_key`. Plain text, such as many subjects' ids, is converted in one piece."""
    joined = "\x7f".join(texts)
    keys: Sequence[Any] = joined.lower().translate(_COLLATE).split("\x7f") if joined.isascii() else ()
    if not len(texts) == len(keys) == len(set(keys)):
        keys = list(map(collation_key, texts))
    return sorted(range(len(texts)), key=keys.__getitem__)


def label(value: Any) -> str:
    """A level's value as R prints it. Whole numbers keep every digit."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, np.timedelta64):
        return format_number(value / np.timedelta64(1, "D"))
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, float | np.floating):
        return str(int(value)) if 1e15 <= abs(float(value)) < 1e20 else format_number(float(value))
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    return str(value).removesuffix(" 00:00:00")


class Factor:
    """`codes` index `levels` (labels) and `values` (what the caller's table held); -1 is missing."""

    __slots__ = ("_levels", "codes", "contrast", "dropped", "kind", "ordered", "values")

    def __init__(
        self,
        codes: np.ndarray,
        levels: Sequence[str] | None = None,
        ordered: bool = False,
        values: np.ndarray | None = None,
        kind: Kind = "factor",
        dropped: tuple[str, ...] = (),
    ) -> None:
        self.codes = np.asarray(codes, dtype=np.intp)
        self._levels = None if levels is None else tuple(levels)
        self.values = np.array(self._levels, dtype=object) if values is None else values
        self.ordered = ordered
        self.kind = kind
        self.dropped = dropped  # a few values of a text column that only rows now gone held, for messages
        self.contrast: Any = None  # set by C() in a formula

    @classmethod
    def from_logical(cls, truth: np.ndarray, missing: np.ndarray | None = None) -> "Factor":
        codes = truth.astype(np.intp) if missing is None else np.where(missing, -1, truth)
        return cls(codes, ("FALSE", "TRUE"), values=np.array([False, True]), kind="logical")

    @classmethod
    def from_text(cls, codes: np.ndarray, texts: Sequence[str]) -> "Factor":
        """Sort the levels; `texts` may repeat, and blank ones are missing."""
        distinct = list(dict.fromkeys(filter(str.strip, texts)))
        if len(distinct) < len(texts):
            codes = _positions(texts, distinct)[codes]
        order, rank = np.array(collated(distinct), dtype=np.intp), np.full(len(distinct) + 1, -1)
        rank[order] = np.arange(len(distinct))
        values = np.array(distinct, dtype=object)[order]
        return cls(rank[codes], values.tolist(), values=values, kind="text")

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> "Factor":
        import pandas as pd

        codes, values = pd.factorize(numbers)
        order = values.argsort()
        values = values[order]
        is_new = np.ones(len(values), dtype=bool)
        if values.dtype.kind == "f":
            # R names levels to 15 digits, which makes one level of 0.1 + 0.2 and 0.3.
            with np.errstate(all="ignore"):
                for at in np.flatnonzero(values[1:] - values[:-1] <= 1e-14 * np.abs(values[1:])):
                    is_new[at + 1] = label(values[at]) != label(values[at + 1])
        rank = np.full(len(values) + 1, -1)
        rank[order] = is_new.cumsum() - 1
        return cls(rank[codes], values=values[is_new])

    @property
    def levels(self) -> tuple[str, ...]:
        # Made on demand: a fit rarely needs the labels of its subjects.
        if self._levels is None:
            self._levels = tuple(map(label, self.values if self.values.dtype.kind in "mM" else self.values.tolist()))
        return self._levels

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        return f"Factor({len(self)} rows, levels {list_levels(self.levels)})"

    def with_codes(self, codes: np.ndarray) -> "Factor":
        """Other rows on the same levels."""
        return Factor(codes, self._levels, self.ordered, self.values, self.kind, self.dropped)

    def declared(self, ordered: bool) -> "Factor":
        """The levels in use, as a factor that the caller asked for."""
        factor = Factor(self.codes, self._levels, ordered, self.values)
        return factor.drop_unused()

    def keep_levels(self, positions: np.ndarray) -> "Factor":
        """Only these levels, in this order; rows at any other become missing."""
        recode = np.full(len(self.values) + 1, -1)
        recode[positions] = np.arange(len(positions))
        levels = None if self._levels is None else [self._levels[at] for at in positions.tolist()]
        dropped = self.dropped
        if self.kind == "text":
            dropped = (*dropped, *self.values[recode[:-1] < 0][-3:])[-9:]  # words sort after numbers
        return Factor(recode[self.codes], levels, self.ordered, self.values[positions], self.kind, dropped)

    def drop_unused(self) -> "Factor":
        """A logical keeps both its levels, as in R."""
        used = np.zeros(len(self.values) + 1, dtype=bool)
        used[self.codes] = True
        positions = used[:-1].nonzero()[0]
        return self if len(positions) == len(self.values) or self.kind == "logical" else self.keep_levels(positions)

    def take(self, rows: np.ndarray) -> "Factor":
        return self.with_codes(self.codes[rows]).drop_unused()

    def codes_in(self, levels: Sequence[str]) -> np.ndarray:
        """Each row's position in other levels, matched by label; -1 where there is none."""
        if self.levels == levels:
            return self.codes
        positions = _positions(self.levels, levels)
        if self.values.dtype.kind in "iuf" and positions[:-1].min(initial=0) < 0:
            # R prints 100000 as "1e+05" if it is a double, and in full if it is an integer.
            others = [_other_label(value) for value in self.values.tolist()]
            positions = np.where(positions < 0, _positions(others, levels), positions)
        return positions[self.codes]

    def groups_in(self, fitted: "Factor") -> np.ndarray:
        """As `codes_in`, for ids, of which an unseen one is a new group: unless it has only lost or gained zeros."""
        codes = self.codes_in(fitted.levels)
        unseen = [self.levels[at] for at in np.unique(self.codes[(codes < 0) & (self.codes >= 0)])]
        if unseen and (self.values.dtype.kind in "iuf") != (fitted.values.dtype.kind in "iuf"):
            known = {level.lstrip("0"): level for level in fitted.levels}
            for level in (level for level in unseen if level.lstrip("0") in known):
                raise DataError(
                    f"The id {level!r} is {known[level.lstrip('0')]!r} in the fit's table. "
                    "Read the ids of both tables as text, which keeps their leading zeros."
                )
        return codes

    def spread(self, by_level: Any) -> np.ndarray:
        """One number for each level as one for each row, NaN where missing."""
        return np.append(np.asarray(by_level, dtype=float), np.nan)[self.codes]


def _other_label(number: float) -> str:
    if isinstance(number, int):
        return label(float(number) if abs(number) < 1e15 else number)
    return label(int(number) if number.is_integer() else number)


def _positions(labels: Sequence[str], levels: Sequence[str]) -> np.ndarray:
    position = dict(zip(levels, range(len(levels))))
    return np.array([*map(position.get, labels, repeat(-1)), -1], dtype=np.intp)


def list_levels(levels: Sequence[str], most: int = 8) -> str:
    return ", ".join(repr(level[:60]) for level in levels[:most]) + (", ..." if len(levels) > most else "")
