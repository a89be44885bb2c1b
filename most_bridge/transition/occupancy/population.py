"""The subjects that a report averages over, and their visits on a grid of transitions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Factor, Formula, Frame
from most_bridge.formula.columns import Column, is_missing
from most_bridge.structures.schedule import series_order
from most_bridge.transition.simulation.covariates import History, Moments, Motion
from most_bridge.transition.simulation.law import Law, OrdinalLaw, pick
from most_bridge.transition.simulation.study import Study
from most_bridge.transition.simulation.visits import MOST_VISITS, Visits, frame_of, shared_schedule
from most_bridge.transition.table import Outcome, _missing, _outcome

BASELINE = "y0"
SCHEDULED = ("time", "gap", "occasion", "clock")
ABSORBED_AT_BASELINE = "A baseline state is absorbing, so no transition follows it. Leave out such subjects."


@dataclass(frozen=True)
class Population:
    """Subjects with their `baseline` outcome, its time `start` (NaN if unknown), and their `weight` in an average.

    `chosen` are those of `history` that count. Covariates move as `motions` says, or else as `history` shows.
    """

    history: History
    baseline: Outcome
    start: Array
    weight: Array
    labels: Factor
    chosen: Indices
    schedule: Array | None = None  # the visit times that they share
    motions: Mapping[str, Motion] = field(default_factory=dict)
    carries: bool = False  # a covariate keeps its last value without being asked to

    def motion(self, name: str) -> Motion:
        return self.motions[name] if name in self.motions else self.history.motion(name)

    def at_entry(self, name: str, lag: str) -> Column:
        """Each subject's first value of a column."""
        if name == lag or (name == BASELINE and name not in self.history.frame):
            return self.baseline
        starts = self.history.starts
        moments = Moments(np.arange(len(starts)), self.history.time[starts], self.start, self.start)
        column = self.history.at(name, moments, Motion("free"))[0]
        has_value = np.bincount(self.history.who, ~is_missing(self.history.frame.stored(name))) > 0
        if not has_value[self.chosen].all():
            raise DataError(
                f"{name} is empty for {self.describe(self.chosen[~has_value[self.chosen]][0])}. Fill it in."
            )
        return column

    def describe(self, subject: int) -> str:
        return f"subject {self.labels.levels[subject]}"

    def visits(self, law: Law, grid: Array, settings: Mapping[str, Column], carry: Collection[str] = ()) -> Visits:
        """Every chosen subject at every time of the grid. `settings` gives columns one value for all of them."""
        visits = self.on_grid(law.lag, law.covariates, grid, settings, carry)
        if isinstance(law, OrdinalLaw) and law.is_absorbing(visits.baseline).any():
            raise DataError(ABSORBED_AT_BASELINE)
        start = None if law.window is None else self.start[self.chosen]
        if start is not None and np.isnan(start).any():
            raise SpecError("The window needs the time of the baseline. Give it as start, such as start=0.")
        return replace(visits, baseline=law.as_lag(visits.baseline), start=start)

    def on_grid(
        self, lag: str, covariates: list[str], grid: Array, settings: Mapping[str, Column], carry: Collection[str] = ()
    ) -> Visits:
        count, occasions = len(self.chosen), len(grid)
        refuse_past(MOST_VISITS, count * occasions, "Subjects times grid points", "Use fewer subjects or times.")
        time = np.tile(grid, (count, 1))
        gap = np.diff(time, prepend=self.start[self.chosen, None])
        moments = Moments(
            self.chosen.repeat(occasions), time.ravel(), gap.ravel(), np.tile(np.arange(occasions) + 1, count)
        )
        given = next((settings[name] for name in (lag, BASELINE) if name in settings), None)
        baseline = pick(self.baseline, self.chosen) if given is None else pick(given, np.zeros(count, dtype=np.intp))
        columns: dict[str, Column] = {self.history.time_name: time.ravel()}
        for name in covariates:
            if name == BASELINE and (given is not None or name not in self.history.frame):
                columns[name] = pick(baseline, np.arange(count).repeat(occasions))
            elif name in settings:
                columns[name] = pick(settings[name], np.zeros(time.size, dtype=np.intp))
            else:
                columns[name] = self._covariate(name, moments, self.carries or name in carry)
        planned = np.ones(time.shape, dtype=bool)
        return Visits(frame_of(columns, self.history.frame), time - grid[0], planned, baseline, time)

    def _covariate(self, name: str, moments: Moments, carry: bool) -> Column:
        motion = self.motion(name)
        if motion.kind == "gap" and np.isnan(moments.gap).any():
            raise SpecError(f"The first {name} needs the time of the baseline. Give it as start, such as start=0.")
        if motion.kind not in SCHEDULED:
            self.at_entry(name, "")
        column, unknown = self.history.at(name, moments, motion)
        if motion.kind == "clock" and unknown.any():
            raise DataError(
                f"{name} is a function of {self.history.time_name}, with no value at {moments.time[unknown][0]:.10g}. "
                "Use a grid of the study's own times, or write the function in the formula."
            )
        if unknown.any() and not carry:
            at = int(unknown.argmax())
            raise DataError(
                f"{name} changes over time, and {self.describe(moments.who[at])} has no value of it at "
                f"{self.history.time_name} {moments.time[at]:.10g}. Pass carry={name!r} to carry each subject's last "
                "value forward, or give the values in new."
            )
        return column


def study_population(study: Study) -> Population:
    """The subjects in a fit. Case weights count, by each subject's first."""
    history, count = study.history, len(study.history.starts)
    baseline, weight = pick(study.lag, history.starts), np.ones(count)
    if study.spec.weights is not None:
        used = np.flatnonzero(study.used)
        weight = np.asarray(history.frame.column(study.spec.weights))[used[np.searchsorted(used, history.starts)]]
    schedule = shared_schedule(history.time, history.starts)
    chosen = np.flatnonzero(~_missing(baseline))
    return Population(history, baseline, study.baseline_time, weight, study.rows.subject, chosen, schedule)


def table_population(
    data: Any, spec: Any, lag: str, covariates: list[str], like: Population | None, start: float
) -> Population:
    """Subjects from a table with a row for each, or with several rows for covariates that change.

    The baseline is in the lag's column, or `y0`, or else the outcome's. In that last case a time column gives the
    baseline's time, which is otherwise `start`.
    """
    frame = Frame(data, spec.functions)
    if not len(frame):
        raise DataError("The table of subjects has no rows.")
    response = Formula.parse(spec.formula).response
    assert response is not None
    column = next((name for name in (lag, BASELINE) if name in frame), None)
    if column is None and not all(name in frame or name in frame.functions for name in response.variables):
        raise DataError(f"The table of subjects needs each one's baseline, in a column {response.text} or {lag}.")
    timed, motions = spec.time in frame, {name: _motion(name, spec.time, frame, like) for name in covariates}
    for name in (name for name in covariates if motions[name].kind == "drift" and not timed and np.isnan(start)):
        raise SpecError(f"{name} moves with {spec.time}, so its value needs a time. Pass start, the baseline's.")
    time = frame.numeric(spec.time) if timed else np.full(len(frame), np.nan_to_num(start))
    labels = _subjects(frame, spec, time)
    order = series_order(labels.codes, time)
    history = History(frame.take(order), labels.codes[order], time[order], spec.time)
    entry = history.frame.take(history.starts)
    baseline = _outcome(entry, response) if column is None else entry.column(column)
    bad = _missing(baseline) if isinstance(baseline, Factor) else ~np.isfinite(baseline)
    if bad.any():
        raise DataError(f"Subject {labels.levels[bad.argmax()]} has no baseline. Fill it in, or leave the subject out.")
    count = len(history.starts)
    starts = history.time[history.starts] if timed and column is None else np.full(count, start)
    subjects = Population(history, baseline, starts, np.ones(count), labels, np.arange(count), None, motions, True)
    return subjects if like is None else replace(subjects, schedule=like.schedule)


def _subjects(frame: Frame, spec: Any, time: Array) -> Factor:
    """Rows belong together only if a subject has rows at several times: a resampled table repeats its ids."""
    if spec.subject in frame:
        labels = frame.factor(spec.subject)
        if labels.codes.min() < 0:
            raise DataError(f"A row in the table of subjects has no {spec.subject}. Fill it in, or remove the column.")
        order = series_order(labels.codes, time)
        follows, tied = np.diff(labels.codes[order]) == 0, np.diff(time[order]) == 0
        if not (follows & tied).any():
            return labels
        if (follows & ~tied).any():
            who = labels.levels[labels.codes[order[(follows & tied).argmax()]]]
            raise DataError(f"{spec.subject} {who} has two rows at one {spec.time}. Remove one, or give it another id.")
    return Factor(np.arange(len(frame)), values=np.asarray(frame.index))


def _motion(name: str, time_name: str, frame: Frame, like: Population | None) -> Motion:
    if like is not None and like.motion(name).kind in (*SCHEDULED, "drift"):
        return like.motion(name)
    if name == time_name or (name in ("gap", "occasion") and name not in frame):
        return Motion("time" if name == time_name else name)
    return Motion("free")


def by_subject(column: Column, subjects: int) -> Array:
    """A column's values as (subjects, occasions), or as (subjects, 1) where no subject's ever change."""
    values = (column.codes if isinstance(column, Factor) else column).reshape(subjects, -1)
    return values[:, :1] if (values == values[:, :1]).all() else values


def subject_kinds(visits: Visits, names: Collection[str]) -> tuple[Indices, Indices]:
    """The first subject of each kind, and each subject's kind: by its baseline and these columns."""
    count = len(visits.planned)
    keys = [] if visits.start is None else [visits.start[:, None]]
    for column in (visits.baseline, *map(visits.frame.column, names)):
        if ((values := by_subject(column, count)) != values[0]).any():
            keys.append(values)
    key = np.ascontiguousarray(np.hstack([np.zeros((count, 1)), *keys]))
    return np.unique(key.view(f"V{key[0].nbytes}").ravel(), return_index=True, return_inverse=True)[1:]


def distinct_subjects(visits: Visits, weight: Array) -> tuple[Visits, Array]:
    """One subject of each kind, with its kind's share of the total weight."""
    first, kind = subject_kinds(visits, visits.frame.names)
    return visits.take(first), np.bincount(kind, weight) / weight.sum()
