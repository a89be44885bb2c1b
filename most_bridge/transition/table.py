"""From long data to transitions: one row per follow-up, beside the state before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError, SpecError
from most_bridge.formula import Expression, Factor, Frame, Name
from most_bridge.formula.factor import label, list_levels
from most_bridge.models.fit import dropped_note
from most_bridge.structures.schedule import series_order, series_starts

LAG = "yprev"
Outcome = Array | Factor


@dataclass(frozen=True)
class Transitions:
    """Follow-up rows sorted by subject, then time. Baselines and rows after absorption are not among them."""

    source: Frame  # the caller's table
    rows: Indices  # each row's position in it
    frame: Frame  # its columns at those rows, with yprev, y0, gap and occasion
    lag: str  # the name of the column that holds the previous state
    subject: Factor
    time: Array
    lag_time: Array  # when the previous state was seen; NaN in a table that held transitions already
    elapsed: Array  # the time since the subject's first follow-up, whether or not that row can be used
    outcome: Outcome
    absorbed: Mask  # the row enters an absorbing state
    notes: tuple[str, ...]

    @cached_property
    def starts(self) -> Indices:
        """Each subject's first row."""
        return series_starts(self.subject.codes)

    def complete(self, columns: Iterable[str]) -> "Transitions":
        """Without the transitions that lack their outcome, the one before, or a cell in these columns."""
        observed = ~_missing(self.outcome) & self.frame.complete([self.lag])
        kept = observed & self.frame.complete(columns)
        if not kept.any():
            for name in (name for name in columns if observed.any() and not self.frame.complete([name]).any()):
                raise DataError(f"{name} is empty in every follow-up row. Repeat a baseline value in all of them.")
            raise DataError("No transition is complete. A subject needs outcomes at two consecutive visits.")
        if kept.all():
            return self
        notes = dropped_note(int((~observed).sum()), "whose outcome or previous outcome is missing")
        notes += dropped_note(int((observed & ~kept).sum()))
        return replace(self.take(np.flatnonzero(kept)), notes=(*self.notes, *notes))

    def take(self, rows: Indices) -> "Transitions":
        by_row = ("rows", "frame", "subject", "time", "lag_time", "elapsed", "outcome", "absorbed")
        return replace(self, **{name: getattr(self, name).take(rows) for name in by_row})


def build_transitions(
    source: Frame, response: Expression, subject: str, time: str, previous: str | None, absorbing: Sequence[Any]
) -> Transitions:
    """Without `previous`, each subject's first row is its baseline. With it, every row is a transition already."""
    for argument, name in {"subject": subject, "time": time, "previous": LAG if previous is None else previous}.items():
        if not isinstance(name, str):
            raise SpecError(f"{argument} must be the name of a column, not {type(name).__name__}.")
    if previous is not None and response == Name(previous):
        raise SpecError(f"previous must name the column of earlier states, not the outcome, {previous}.")
    if previous is None and LAG in source:
        raise DataError(
            f'The table has a column {LAG!r}. If it holds transitions, pass previous="{LAG}"; if not, rename it.'
        )
    rows, subjects, times = _place_rows(source, response, subject, time, lagging=previous is None)
    notes = dropped_note(len(source) - len(rows), "without a subject or a time")
    if previous is not None:
        later = np.diff(subjects.codes, prepend=-1) == 0
        # A lag made by shifting a long table is empty in each first row, which is the baseline.
        if later.any() and not source.complete([previous])[rows[~later]].any():
            rows, subjects, times = rows[later], subjects.take(np.flatnonzero(later)), times[later]
    frame = source.take(rows)
    outcome = _outcome(frame, response)
    starts = series_starts(subjects.codes)
    first = np.repeat(starts, np.diff(starts, append=len(rows)))
    place, before = np.arange(len(rows)) - first, np.maximum(np.arange(len(rows)) - 1, 0)

    absorbed = _among(outcome, absorbing, response.text, source)
    ended = np.cumsum(absorbed) - absorbed
    carried = ended > ended[first]
    if carried.any():
        entry = np.maximum.accumulate(np.where(absorbed & ~carried, np.arange(len(rows)), 0))
        _refuse_return(carried & ~_missing(outcome) & ~_same(outcome, outcome.take(entry)), subjects, times, subject)
    if previous is None:
        added = {
            LAG: _plain(outcome, before),
            "y0": _plain(outcome, first),
            "gap": times - times[before],
            "occasion": place,
        }
        following, first = place > 0, np.minimum(first + 1, len(rows) - 1)
    else:
        lag = _outcome(frame, Name(previous))
        frame = frame.assign({previous: _plain(lag, np.arange(len(rows)))})
        added = {"y0": _plain(lag, first), "occasion": place + 1}
        following = np.ones(len(rows), dtype=bool)
        from_absorbed = _among(lag, absorbing)
        if from_absorbed.any():
            carried |= from_absorbed
            _refuse_return(from_absorbed & ~_missing(outcome) & ~_same(outcome, lag), subjects, times, subject)
    notes += dropped_note(int(carried.sum()), "after an absorbing state")

    kept = np.flatnonzero(following & ~carried)
    if not len(kept):
        raise DataError(f"There are no transitions: no {subject} has a second row before an absorbing state.")
    frame = frame.assign({name: values for name, values in added.items() if name not in source}).take(kept)
    elapsed = (times - times[first])[kept]
    return Transitions(
        source,
        rows[kept],
        frame,
        previous or LAG,
        subjects.take(kept),
        times[kept],
        times[before[kept]] if previous is None else np.full(len(kept), np.nan),
        elapsed,
        outcome.take(kept),
        absorbed[kept],
        tuple(notes),
    )


def transitions(data: Any, *, y: str, subject: str, time: str, absorbing: Any = ()) -> pd.DataFrame:
    """The follow-up rows of long data, in the caller's order, with `yprev`, `y0`, `gap` and `occasion` added.

    Each subject's first row is its baseline. Rows after an absorbing state are dropped, and counted in
    `.attrs["notes"]`. A missing outcome keeps its row and empties the next row's `yprev`, so a fit drops both.
    """
    source = Frame(data)
    built = build_transitions(source, Name(y), subject, time, None, absorbing_states(absorbing))
    order = np.argsort(built.rows)
    added = built.frame.select([name for name in built.frame.names if name not in source]).take(order).to_pandas()
    table = (data if isinstance(data, pd.DataFrame) else source.to_pandas()).iloc[built.rows[order]].copy()
    for name in added:
        table[name] = added[name].array
        if name in (LAG, "y0") and table[y].dtype.kind in "iu":
            table[name] = table[name].astype(table[y].dtype)
    table.attrs["notes"] = list(built.notes)
    return table


class KnownStates(tuple[Any, ...]):
    """Absorbing states that are known to be spelled right, so that a table need not reach them."""


def absorbing_states(absorbing: Any) -> tuple[Any, ...]:
    if isinstance(absorbing, KnownStates):
        return absorbing
    several = isinstance(absorbing, Iterable) and not isinstance(absorbing, str)
    states = absorbing if several else () if absorbing is None else [absorbing]
    return tuple(state.item() if isinstance(state, np.generic) else state for state in states)


def _place_rows(
    source: Frame, response: Expression, subject: str, time: str, lagging: bool
) -> tuple[Indices, Factor, Array]:
    """The rows that have a subject and a time, in series order."""
    known, placed = source.complete([subject]), source.complete([subject, time])
    if not placed.any():
        raise DataError(f"No row has both a {subject} and a {time}.")
    if lagging and (lost := known & ~placed & source.complete(source.used(response))).any():
        who = source.take(np.flatnonzero(lost)[:1]).factor(subject).levels[0]
        raise DataError(
            f"{subject} {who} has an outcome with no {time}, so its previous states are unknown. "
            "Fill in the time, or remove the row."
        )
    rows = np.flatnonzero(placed)
    frame = source if placed.all() else source.take(rows)
    subjects, times = frame.factor(subject), frame.numeric(time)
    order = series_order(subjects.codes, times)
    subjects, times = subjects.take(order), times[order]
    tied = (np.diff(subjects.codes) == 0) & (np.diff(times) == 0)
    if tied.any():
        row = int(tied.argmax())
        raise DataError(
            f"{subject} {subjects.levels[subjects.codes[row]]} has two rows at {time} {times[row]:.10g}. Remove one."
        )
    return rows[order], subjects, times


def _outcome(frame: Frame, response: Expression) -> Outcome:
    """The response on every row, missing where a cell that it needs is empty."""
    present = frame.complete(frame.used(response))
    if not present.any():
        raise DataError(f"{response.text} is empty in every row.")
    filled = frame if present.all() else frame.take(present)
    values = filled.evaluate(response)
    if isinstance(values, Factor):
        codes = np.full(len(frame), -1)
        codes[present] = values.codes
        return values.with_codes(codes)
    outcome = np.full(len(frame), np.nan)
    outcome[present] = filled.numeric(response)
    return outcome


def _missing(values: Outcome) -> Mask:
    return values.codes < 0 if isinstance(values, Factor) else np.isnan(values)


def _plain(values: Outcome, rows: Indices) -> Outcome:
    """Earlier states as a predictor, which must not inherit "ordered" from the outcome."""
    if isinstance(values, Factor):
        return Factor(values.codes[rows], values.levels, values=values.values, kind=values.kind)
    return values[rows]


def _same(first: Outcome, second: Outcome) -> Mask:
    if not isinstance(first, Factor) and not isinstance(second, Factor):
        return first == second
    left, right = (each if isinstance(each, Factor) else Factor.from_numbers(each) for each in (first, second))
    return left.codes == right.codes_in(left.levels)


def _among(values: Outcome, states: Sequence[Any], name: str | None = None, source: Frame | None = None) -> Mask:
    """Which rows are in one of the states. Given the outcome's `name`, a state that it lacks is an error."""
    if not states:
        return np.zeros(len(values), dtype=bool)
    factor = values if isinstance(values, Factor) else Factor.from_numbers(values)
    labels = [label(state) for state in states]
    if name is not None and source is not None and not isinstance(states, KnownStates):
        declared = source.column(name) if name in source else None
        known = declared.levels if isinstance(declared, Factor) else factor.levels
        for unknown in set(labels) - set(known):
            raise DataError(
                f"The absorbing state {unknown!r} is not a value of {name}, which has {list_levels(known)}."
            )
    return factor.codes_in(labels) >= 0


def _refuse_return(returned: Mask, subjects: Factor, times: Array, subject: str) -> None:
    if returned.any():
        row = int(returned.argmax())
        raise DataError(
            f"{subject} {subjects.levels[subjects.codes[row]]} leaves an absorbing state at time {times[row]:.10g}. "
            "Correct that subject's rows, or do not declare the state absorbing."
        )
