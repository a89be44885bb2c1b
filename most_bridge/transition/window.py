"""The window model on tables: each transition's earlier states, and the model's columns at their weighted mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Call, Design, Factor, Frame, parse_expression
from most_bridge.formula.factor import list_levels
from most_bridge.structures.schedule import series_order, series_starts
from most_bridge.structures.window import Fading
from most_bridge.transition.recurrence import recurrence
from most_bridge.transition.simulation.law import as_levels, as_numbers, is_affine, pick
from most_bridge.transition.table import Outcome, Transitions, _missing

MOST_STATES = 50
MOST_CELLS = 100_000_000
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "round", "floor", "ceiling", "sign")


@dataclass(frozen=True)
class Window:
    """How a fit scores earlier states: as numbers, or, where the formula tells `states` apart, by an indicator each."""

    lag: str
    fading: Fading
    states: Outcome | None

    @property
    def columns(self) -> list[str]:
        """Where a frame holds the means of the scores."""
        return [self.lag] if self.states is None else [f"({self.lag} share {at})" for at in range(len(self.states))]

    def scores(self, lags: Outcome) -> Array:
        """(scores, lags), NaN for a lag that is missing, or is a state from which no fitted transition starts."""
        if self.states is None:
            return as_numbers(lags, self.lag)[None]
        own = as_levels(self.states)
        codes = as_levels(lags).codes_in(own.levels)
        return np.where(codes < 0, np.nan, own.codes[:, None] == codes)

    def known_scores(self, lags: Outcome) -> Array:
        scores = self.scores(lags)
        if self.states is not None and (unknown := np.isnan(scores[0]) & ~_missing(lags)).any():
            raise DataError(
                f"No transition starts from {self.lag} = {as_levels(pick(lags, np.flatnonzero(unknown))).levels[0]}, "
                f"so the model cannot say what follows it. It knows {list_levels(as_levels(self.states).levels)}."
            )
        return scores

    def placed(self, frame: Frame, means: Array) -> Frame:
        return frame.assign(dict(zip(self.columns, means)))

    def in_each_state(self, frame: Frame) -> list[Frame]:
        assert self.states is not None
        return [frame.assign({self.lag: pick(self.states, np.full(len(frame), at))}) for at in range(len(self.states))]

    def averaging(self, design: Any) -> Any:
        """A design, or None, that takes frames from `placed`."""
        return design if design is None or self.states is None else AveragedDesign(design, self)


class AveragedDesign(Design):
    """For a frame that holds each state's share of the window, the mean of the rows that those states would give."""

    def __init__(self, design: Design, window: Window) -> None:
        vars(self).update(vars(design), plain=design, window=window)

    plain: Design
    window: Window

    def _mean(self, build: Callable[[Frame], Any], frame: Frame) -> Any:
        shares = self.window.columns
        if shares[0] not in frame or self.window.lag not in self.columns:
            return build(frame)
        return sum(
            (build(each).T * frame.column(name)).T for name, each in zip(shares, self.window.in_each_state(frame))
        )

    def matrix(self, frame: Frame) -> Array:
        return self._mean(self.plain.matrix, frame)

    def offset(self, frame: Frame) -> Array | None:
        return self._mean(self.plain.offset, frame) if self._offsets else None


class Past:
    """The lags of rows sorted by subject and time, and when each lag was seen. A window ends at its row's lag."""

    def __init__(self, lags: Outcome, seen_at: Array, subjects: Indices) -> None:
        self.lags, starts = lags, series_starts(subjects)
        first = np.repeat(starts, np.diff(starts, append=len(subjects)))
        self.place, self.reach = np.arange(len(subjects)) - first, seen_at - seen_at[first]
        self.gaps = np.where(self.place > 0, np.diff(seen_at, prepend=0), 0)
        self._distinct, self._gap_of_row = np.unique(self.gaps, return_inverse=True)

    @classmethod
    def of(cls, every: Transitions, spec: Any) -> "Past":
        """`every` includes the transitions that a fit drops, since their states are remembered all the same."""
        lags, subjects = every.frame.column(every.lag), every.subject.codes
        if spec.previous is None:
            return cls(lags, every.lag_time, subjects)
        return cls(lags, _lag_times(every.frame, every.time, subjects, spec.time), subjects)

    def means(self, scores: Array, fading: Fading, working: float) -> tuple[Array, Array]:
        """Each row's means of the `scores` of the lags, and their derivatives in the working `kappa`."""
        seen, follows = ~np.isnan(scores[0]), self.place > 0
        fade, fade_slope = (each[self._gap_of_row] * follows for each in fading.over(working, self._distinct))
        mass = recurrence(fade, seen.astype(float))
        mass_slope = recurrence(fade, fade_slope * np.roll(mass, 1))
        share, known = seen / np.maximum(mass, 1), np.where(seen, scores, 0)
        kept = (1 - share) * follows
        means = recurrence(kept, share * known)
        slopes = recurrence(kept, (np.roll(means, 1, axis=1) - known) * (share * share * mass_slope))
        # Rounding must not take a mean outside the lags, where the formula may not be defined.
        return np.where(seen, means.clip(known.min(), known.max()), np.nan), slopes


def _lag_times(frame: Frame, time: Array, subjects: Indices, name: str) -> Array:
    """A table of transitions says when each lag was seen only through its gaps."""
    follows = np.diff(subjects) == 0
    if not follows.any():
        return time
    needs = f"The window needs the {name} of each previous state, the baseline's too"
    if "gap" not in frame:
        raise DataError(f"{needs}. Add a column gap: the {name} since that state, as mb.transitions does.")
    gap = frame.numeric("gap")
    excess = (np.diff(time) - gap[1:])[follows] / np.diff(time)[follows]
    if gap.min() <= 0 or excess.min() < -1e-3 or (np.abs(excess) <= 1e-3).mean() < 0.5:
        raise DataError(f"{needs}, but gap is not the {name} since the row before. Correct gap.")
    # A longer step than the gap means that the table has lost a row.
    return np.where(np.append(False, follows & (np.diff(time) <= 1.001 * gap[1:])), np.roll(time, 1), time - gap)


class WindowColumns:
    """How far the window moves each of a model's columns from its value at one lag, on the rows of a fit."""

    def __init__(self, spec: Any, used: Transitions, designs: Sequence[Design]) -> None:
        """The columns are the offset of the first of `designs`, and then the matrix of each. Only `moved` can move."""
        lag, self.frame, self.designs = used.lag, used.frame, designs
        if not any(lag in design.columns for design in designs):
            raise SpecError(f'memory="window" needs the lag, {lag}, in the formula.')
        every = spec.transitions(used.source)
        self.past, self.rows = Past.of(every, spec), np.flatnonzero(np.isin(every.rows, used.rows))
        if not self.past.place[self.rows].any():
            raise SpecError(f'memory="window" needs a {spec.subject} with two follow-up visits, and none has.')
        gaps, own = self.past.gaps[self.past.place > 0], self.frame.column(lag)
        fading = Fading(float(gaps.min()), float(self.past.reach.max()))
        self.window, self.scan = Window(lag, fading, _distinct_states(own, lag, designs)), fading.scan(np.median(gaps))
        self.scores = self.window.scores(self.past.lags)
        if np.isinf(self.scores).any():
            raise DataError(f"{lag} is infinite in a row that the window reaches. Correct that row, or empty it.")
        reads = [np.array([False, *(lag in names for names in each.term_variables)])[each.assign] for each in designs]
        self.moved = np.flatnonzero(np.concatenate([[designs[0].offset(self.frame) is not None], *reads]))
        self.own, self.plain = self.scores[:, self.rows], self._build(self.frame)
        self.step = float(self.own.std()) or 1.0
        self.basis: Array | None = None
        if self.window.states is not None:
            refuse_past(MOST_CELLS, len(self.own) * self.plain.size, "States times rows times columns", "Use fewer.")
            self.basis = np.array([self._build(each) - self.plain for each in self.window.in_each_state(self.frame)])
        elif is_affine(designs, lag):
            self.basis = (self._built(self.own + self.step) - self.plain)[None] / self.step

    def _build(self, frame: Frame) -> Array:
        offset = self.designs[0].offset(frame)
        matrices = [design.matrix(frame) for design in self.designs]
        return np.column_stack([np.zeros(len(frame)) if offset is None else offset, *matrices]).T.take(
            self.moved, axis=0
        )

    def _built(self, means: Array) -> Array:
        return self._build(self.window.placed(self.frame, means))

    def means(self, working: float) -> tuple[Array, Array]:
        means, slopes = self.past.means(self.scores, self.window.fading, working)
        return means.take(self.rows, axis=1), slopes.take(self.rows, axis=1)

    def __call__(self, working: float) -> tuple[Array, Array]:
        """The changes of the `moved` columns, as (columns, rows), and their derivatives in the working `kappa`."""
        means, slopes = self.means(working)
        if self.basis is not None:
            return np.einsum("sn,sqn->qn", means - self.own, self.basis), np.einsum("sn,sqn->qn", slopes, self.basis)
        # The differences stay among the lags, where the formula is known to be defined.
        known = self.scores[~np.isnan(self.scores)]
        above, below = (np.clip(means + side * 1e-5 * self.step, known.min(), known.max()) for side in (1, -1))
        return self._built(means) - self.plain, (self._built(above) - self._built(below)) * (slopes / (above - below))


def _distinct_states(lags: Outcome, lag: str, designs: Sequence[Design]) -> Outcome | None:
    """The states, if the formulas tell them apart. A mean of numbers would fall between such states."""
    factors = [parse_expression(text) for design in designs for text in design.levels]
    nodes = [node for design in designs for node in design.formula.rhs.walk()]
    factors += [node for node in nodes if isinstance(node, Call) and node.function in _COMPARISONS]
    if not isinstance(lags, Factor) and not any(lag in node.variables for node in factors):
        return None
    first = np.unique(as_levels(lags).codes, return_index=True)[1]
    remedy = f"Write the formula as a smooth function of {lag}, without factors or comparisons."
    refuse_past(MOST_STATES, len(first), "The number of states that the window tells apart", remedy)
    return pick(lags, first)


def windowed_rows(window: Window, working: float, spec: Any, frame: Frame) -> tuple[Frame, Indices]:
    """The transitions of a new table with their windows' means, and their positions in it.

    A table that holds the lag but no subjects or times has no histories: each row's lag is then its whole window.
    """
    if spec.previous is None and window.lag not in frame:
        every = spec.transitions(frame)
        rows, frame, past = every.rows, every.frame, Past.of(every, spec)
    elif spec.subject in frame and spec.time in frame and (placed := frame.complete([spec.subject, spec.time])).any():
        rows = np.flatnonzero(placed)
        subjects, time = frame.take(rows).factor(spec.subject).codes, frame.take(rows).numeric(spec.time)
        order = series_order(subjects, time)
        rows, subjects, time = rows[order], subjects[order], time[order]
        if ((np.diff(subjects) == 0) & (np.diff(time) == 0)).any():
            raise DataError(
                f"A {spec.subject} has two rows at one {spec.time}, so its window is undefined. Remove one."
            )
        frame = frame.take(rows)
        past = Past(frame.column(window.lag), _lag_times(frame, time, subjects, spec.time), subjects)
    else:
        return window.placed(frame, window.known_scores(frame.column(window.lag))), np.arange(len(frame))
    return window.placed(frame, past.means(window.known_scores(past.lags), window.fading, working)[0]), rows
