"""Which rows belong together, and when each was observed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError
from most_bridge.formula import Expression, Factor, Frame


@dataclass(frozen=True)
class Grouping:
    """One level of a nested grouping. `factors` run from the outermost level to this one."""

    name: str
    codes: Indices  # each row's group
    count: int
    factors: tuple[Factor, ...]

    @cached_property
    def first_rows(self) -> Indices:
        first = np.empty(self.count, dtype=np.intp)
        first[self.codes[::-1]] = np.arange(len(self.codes))[::-1]
        return first

    def take(self, order: Indices) -> "Grouping":
        """The same groups with the rows in another order."""
        factors = tuple(factor.with_codes(factor.codes[order]) for factor in self.factors)
        return Grouping(self.name, self.codes[order], self.count, factors)

    def label(self, group: int) -> str:
        return "/".join(factor.levels[factor.codes[self.first_rows[group]]] for factor in self.factors)


def nested_groupings(frame: Frame, expressions: Sequence[Expression]) -> list[Grouping]:
    """Each level's groups, numbered so that those within one outer group are consecutive."""
    groupings: list[Grouping] = []
    for expression in expressions:
        factor = frame.factor(expression)
        codes, count, outer = factor.codes, int(factor.codes.max()) + 1, groupings[-1].factors if groupings else ()
        if groupings or not np.bincount(codes).all():
            distinct, codes = np.unique(
                groupings[-1].codes * count + codes if groupings else codes, return_inverse=True
            )
            count = len(distinct)
        groupings.append(Grouping(expression.text, codes, count, (*outer, factor)))
    return groupings


def series_order(codes: Indices, times: Array | None = None) -> Indices:
    """The stable order by group, then time."""
    steps = np.diff(codes)
    if (steps >= 0).all() and (times is None or ((steps > 0) | (np.diff(times) >= 0)).all()):
        return np.arange(len(codes))
    if codes.min() >= 0 and codes.max() < 2**16:
        codes = codes.astype(np.uint16)  # NumPy sorts these in linear time.
    if times is None or (((np.diff(times) >= 0) | (steps != 0)).all() and np.count_nonzero(steps) == codes.max()):
        return np.argsort(codes, kind="stable")
    return np.lexsort((times, codes))


def series_starts(sorted_codes: Indices) -> Indices:
    return np.flatnonzero(np.concatenate([[True], sorted_codes[1:] != sorted_codes[:-1]]))


def places_in_series(codes: Indices) -> Indices:
    """Each row's place, from 0, among the rows of its group in the order given."""
    order = series_order(codes)
    starts = series_starts(codes[order])
    places = np.empty(len(codes), dtype=np.intp)
    places[order] = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    return places


@dataclass(frozen=True)
class Schedule:
    """Rows sorted by series, then by their first coordinate, which is usually time."""

    coordinates: Array  # (rows, dimensions)
    starts: Indices  # the first row of each series
    grouping: Grouping | None = None  # series `i` is its group `i`
    levels: tuple[str, ...] | None = None  # when the coordinate numbers the levels of a factor, from 1
    level_free: bool = False  # the likelihood ignores each series' mean: it is REML, and the design absorbs them

    @property
    def times(self) -> Array:
        return self.coordinates[:, 0]

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.starts, append=len(self.coordinates))

    @cached_property
    def follows(self) -> Mask:
        """Whether each row has a row before it in its series."""
        follows = np.ones(len(self.coordinates), dtype=bool)
        follows[self.starts] = False
        return follows

    @cached_property
    def gaps(self) -> Array:
        """The time since the previous row, for the rows that have one."""
        return np.diff(self.times)[self.follows[1:]]

    def describe(self, row: int) -> str:
        """The series that holds a row, for messages."""
        if self.grouping is None:
            return "The series"
        return f"{self.grouping.name} {self.grouping.label(int(np.searchsorted(self.starts, row, 'right')) - 1)}"


def middle(gaps: Array) -> float:
    """The upper median of the positive gaps."""
    gaps = gaps[gaps > 0]
    return float(np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]) if len(gaps) else 1.0


def refuse_ties(schedule: Schedule, name: str) -> None:
    tied = schedule.follows[1:] & (schedule.coordinates[1:] == schedule.coordinates[:-1]).all(axis=1)
    if tied.any():
        row = int(tied.argmax())
        time = schedule.times[row]
        where = (
            schedule.levels[int(time) - 1]
            if schedule.levels
            else ", ".join(f"{at:.10g}" for at in schedule.coordinates[row])
        )
        raise DataError(
            f"{schedule.describe(row)} has two rows at time {where}, which {name} would correlate perfectly. "
            "Remove or average the repeat, or use a structure with a nugget, such as corExp(nugget=True)."
        )


@dataclass(frozen=True)
class Axis:
    """Standard time: lags count in `gap`, and midpoints in `spread` from `origin`."""

    gap: float = 1.0
    origin: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, schedule: Schedule) -> "Axis":
        return cls(middle(schedule.gaps), float(schedule.times.mean()), float(schedule.times.std()) or 1.0)
