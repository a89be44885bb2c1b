"""When subjects are seen: the schedule that a study shares, and the visits that death took from some of them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.formula import Frame
from most_bridge.formula.columns import Column
from most_bridge.transition.simulation.covariates import nearest, time_tolerance
from most_bridge.transition.simulation.law import pick
from most_bridge.transition.table import Outcome

# A time is on the shared schedule if at least this share of the subjects then in follow-up were seen at it.
ATTENDANCE = 0.6
MOST_VISITS = 50_000_000


@dataclass(frozen=True)
class Visits:
    """Follow-up visits as a table of subjects by occasions. A short schedule is padded with its last visit."""

    frame: Frame  # the covariates of each cell, subject by subject
    elapsed: Array  # (subjects, occasions): the time since the subject's first follow-up
    planned: Mask  # (subjects, occasions): not padding
    baseline: Outcome  # each subject's first lag
    time: Array  # (subjects, occasions)
    start: Array | None = None  # the time of each baseline, which only a window needs

    def take(self, subjects: Indices) -> "Visits":
        occasions = self.planned.shape[1]
        cells = (subjects[:, None] * occasions + np.arange(occasions)).ravel()
        by_subject = (self.elapsed, self.planned, self.baseline, self.time)
        taken = Visits(rows_of(self.frame, cells), *(pick(values, subjects) for values in by_subject))
        return taken if self.start is None else replace(taken, start=self.start[subjects])


def frame_of(columns: dict[str, Column], like: Frame) -> Frame:
    """A frame of ready columns, in which the functions that `like` allows are allowed."""
    length = len(next(iter(columns.values())))
    return Frame({"": np.empty(length, dtype=bool)}, like.functions).assign(columns).select(columns)


def rows_of(frame: Frame, rows: Indices) -> Frame:
    """Some rows, with every level kept, so that a factor's codes mean what they meant."""
    return frame_of({name: pick(frame.stored(name), rows) for name in frame.names}, frame)


def shared_schedule(time: Array, starts: Indices) -> Array | None:
    """The visit times that a study's subjects share, or None if they have their own."""
    times, counts = np.unique(time, return_counts=True)
    firsts = np.flatnonzero(np.append(True, np.diff(times) > time_tolerance(times)))
    times, counts = times[firsts], np.add.reduceat(counts, firsts)
    ends = nearest(times, time[np.append(starts[1:], len(time)) - 1])
    followed = np.bincount(ends, minlength=len(times))[::-1].cumsum()[::-1]
    return times if (counts >= ATTENDANCE * followed).all() else None


def extend(time: Array, starts: Indices, ended: Mask) -> tuple[list[Indices], list[Array]]:
    """For each subject, the rows whose visits it makes and their times, had it not reached an absorbing state.

    Such a subject goes on as another did who was still being followed then, chosen at random but always the same. So
    the extended schedules end as follow-up does in the study: this is Kaplan and Meier's redistribution to the right.
    Where subjects have their own times, the borrowed visits keep their gaps.
    """
    spans = [slice(*ends) for ends in pairwise([*starts.tolist(), len(time)])]
    rows, times = ([each[span] for span in spans] for each in (np.arange(len(time)), time))
    if not ended.any():
        return rows, times
    last, shared = np.array([own[-1] for own in times]), shared_schedule(time, starts)
    tolerance = time_tolerance(time)
    end = last if shared is None else shared[nearest(shared, last)]
    # At equal times the absorbed come first, so that those after them in this order are the ones who can lend.
    order = np.lexsort((~ended, end))
    ranks = np.flatnonzero(ended[order])
    lowest = ranks[np.searchsorted(end[order][ranks], end[order][ranks], "right") - 1] + 1
    shares, latest = np.random.default_rng(0).random(len(ranks)), last.max() + tolerance
    for rank, low, share in zip(ranks[::-1].tolist(), lowest[::-1].tolist(), shares.tolist()):
        if low == len(order):
            continue
        subject, lender = order[rank], order[low + int(share * (len(order) - low))]
        lent = times[lender]
        if shared is None:
            lent = lent + (last[subject] - lent[nearest(lent, last[subject])])
        later = (lent > last[subject] + tolerance) & (lent <= latest)
        rows[subject] = np.concatenate([rows[subject], rows[lender][later]])
        times[subject] = np.concatenate([times[subject], lent[later]])
    return rows, times
