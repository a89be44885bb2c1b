"""A subject's covariates at times when it was not seen, from how each column moves in the study."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError
from most_bridge.formula import Factor, Frame
from most_bridge.formula.columns import Column, is_missing, to_floats
from most_bridge.transition.simulation.law import pick

# Times closer than this share of the follow-up are the same time.
SAME_TIME = 1e-9


@dataclass(frozen=True)
class Moments:
    """Visits that need covariates: whose each is, its time, the time since the one before, and its number."""

    who: Indices
    time: Array
    gap: Array
    occasion: Array


@dataclass(frozen=True)
class Motion:
    """How a column moves within a subject.

    "constant" does not; "time", "gap" and "occasion" follow from the schedule; "drift" moves at one `slope` in all
    subjects, as age does; "clock" has the same `values` in all subjects at its `times`; "free" is anything else.
    """

    kind: str
    slope: float = 0.0
    times: Any = None
    values: Any = None


class History:
    """Rows sorted by subject, then time. `who` numbers the subjects from 0."""

    def __init__(self, frame: Frame, who: Indices, time: Array, time_name: str) -> None:
        self.frame, self.who, self.time, self.time_name = frame, who, time, time_name
        self.follows = np.append(False, np.diff(who) == 0)
        self.starts = np.flatnonzero(~self.follows)
        self.tolerance = time_tolerance(time)
        self._motions: dict[str, Motion] = {}

    def motion(self, name: str) -> Motion:
        if name not in self._motions:
            self._motions[name] = Motion("time") if name == self.time_name else self._find_motion(name)
        return self._motions[name]

    def _find_motion(self, name: str) -> Motion:
        column = self.frame.stored(name)
        rows = np.flatnonzero(~is_missing(column))
        values, time = _comparable(column)[rows], self.time[rows]
        within = np.diff(self.who[rows]) == 0
        changes = (values[1:] != values[:-1]) & within
        if not isinstance(column, Factor) and column.dtype.kind != "M":
            numbers = to_floats(column)
            if self._is_gap(name, numbers):
                return Motion("gap")
            if name == "occasion" and _mostly(numbers[1:] == numbers[:-1] + 1, self.follows[1:]):
                return Motion("occasion")
            if changes.any() and np.isfinite(numbers[rows]).all():
                steps, gaps = np.diff(numbers[rows])[within], np.diff(time)[within]
                slope = steps.sum() / gaps.sum()
                if np.abs(steps - slope * gaps).max() <= 1e-6 * np.abs(steps).max():
                    return Motion("drift", slope)
        if not changes.any():
            return Motion("constant")
        times, first, inverse = np.unique(time, return_index=True, return_inverse=True)
        # Where times are seldom shared, any column is a function of time; it must then also move one way only.
        telling = len(times) <= 0.8 * len(time) or _is_monotone(values[first])
        if telling and (values == values[first][inverse]).all():
            return Motion("clock", times=times, values=pick(column, rows[first]))
        return Motion("free")

    def _is_gap(self, name: str, numbers: Array) -> bool:
        """A column of another name must equal every gap, and the gaps must differ, or any column of 1s could pass."""
        gaps, within, slack = np.diff(self.time), self.follows[1:], 1e3 * self.tolerance
        agrees = np.abs(numbers[1:] - gaps) <= slack
        if name == "gap":
            return _mostly(agrees, within)
        return bool(within.any() and agrees[within].all() and np.ptp(gaps[within]) > slack)

    def refuse_copies_of(self, lag: str, names: list[str]) -> None:
        """A column made from the lag beforehand would keep its observed values when the lag changes."""
        for name in (name for name in names if self.motion(name).kind == "free"):
            rows = self.frame.complete([lag, name])
            before, values = (_comparable(self.frame.stored(each))[rows] for each in (lag, name))
            order = np.argsort(before, kind="stable")
            before, values = before[order], values[order]
            tied = before[1:] == before[:-1]
            determined = (values[1:] == values[:-1])[tied].all() and (tied.sum() >= 20 or _is_monotone(values))
            if determined and len(before) >= 20:
                raise DataError(
                    f"{name} is a function of {lag}, but the model does not know that, so it cannot follow a subject "
                    f"through time. Write the function in the formula, as in I({lag} == 2) or log({lag})."
                )

    @cached_property
    def _times(self) -> Array:
        return np.unique(self.time)

    def _last_known(self, known: Indices, moments: Moments) -> Indices:
        """For each moment, the subject's last row among `known` up to it, or else its first."""
        width = len(self._times) + 1
        keys = self.who[known] * width + np.searchsorted(self._times, self.time[known], "right")
        wanted = moments.who * width + np.searchsorted(self._times, moments.time + self.tolerance, "right")
        found = np.maximum(np.searchsorted(keys, wanted, "right") - 1, 0)
        return known[np.minimum(found + (self.who[known[found]] < moments.who), len(known) - 1)]

    def at(self, name: str, moments: Moments, motion: Motion | None = None) -> tuple[Column, Mask]:
        """A column at these moments, and where its value is no more than the last one seen, carried forward.

        Each subject must have a value in some row. `motion` stands in for what these rows show.
        """
        motion = motion or self.motion(name)
        sure = np.zeros(len(moments.who), dtype=bool)
        if motion.kind in ("time", "gap", "occasion"):
            given = self.frame.stored(name) if name in self.frame else None
            return _like(given, getattr(moments, motion.kind)), sure
        if motion.kind == "clock":
            places = nearest(motion.times, moments.time)
            absent = np.abs(motion.times[places] - moments.time) > self.tolerance
            return pick(motion.values, places), absent
        column = self.frame.stored(name)
        known = np.flatnonzero(~is_missing(column))
        if (motion.kind == "constant" and len(known) == len(column)) or not len(known):
            return pick(column, self.starts[moments.who]), sure
        rows = self._last_known(known, moments)
        since = moments.time - self.time[rows]
        if motion.kind == "drift":
            assert not isinstance(column, Factor)
            return _like(column, to_floats(column)[rows] + motion.slope * since), sure
        return pick(column, rows), (np.abs(since) > self.tolerance) & (motion.kind == "free")


def time_tolerance(times: Array) -> float:
    return float(SAME_TIME * np.ptp(times) + 4 * np.spacing(np.abs(times).max()))


def nearest(rising: Array, wanted: Any) -> Indices:
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, wanted)


def _mostly(holds: Mask, rows: Mask) -> bool:
    """A table of transitions may have lost some rows, so a few need not follow from the row before."""
    return bool(holds[rows].sum() >= 0.8 * rows.sum())


def _is_monotone(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _comparable(column: Column) -> Array:
    return column.codes if isinstance(column, Factor) else column


def _like(column: Column | None, numbers: Array) -> Array:
    """Numbers in a column's own type, where it can hold them."""
    if column is None or isinstance(column, Factor) or column.dtype.kind == "f":
        return numbers
    if column.dtype.kind in "mM":
        duration = np.rint(numbers * 86_400e6).astype("timedelta64[us]")
        return duration if column.dtype.kind == "m" else np.datetime64(0, "D") + duration
    return np.rint(numbers).astype(np.int64) if (np.abs(numbers - np.rint(numbers)) < 1e-9).all() else numbers
