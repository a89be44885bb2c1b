"""Rows laid out by subject, so that sums over a subject's rows are products of small matrices."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.rows import Rows

# Rows times nodes whose temporaries fit in the processor's cache.
CELLS = 24_000
# Padding this many rows costs about as much as starting another run.
CHEAP_PADDING = 60


class Run(NamedTuple):
    """Consecutive subjects of a batch, each padded to `length` rows. The slices count from the batch's start."""

    subjects: slice
    rows: slice
    length: int

    def by_subject(self, lines: Array) -> Array:
        """View (lines, the batch's rows) as (subjects, lines, length)."""
        count = self.subjects.stop - self.subjects.start
        return lines[:, self.rows].reshape(len(lines), count, self.length).transpose(1, 0, 2)


class Batch(NamedTuple):
    """Consecutive subjects whose rows are taken through the nodes together."""

    subjects: slice
    rows: slice
    lengths: Indices
    runs: list[Run]

    def totals(self, lines: Array) -> Array:
        """From (lines, rows) to (lines, subjects)."""
        totals = np.empty((len(lines), len(self.lengths)))
        for subjects, rows, length in self.runs:
            np.matmul(lines[:, rows].reshape(len(lines), -1, length), np.ones(length), out=totals[:, subjects])
        return totals


class Panel:
    """Subjects from longest to shortest, padded to a few common lengths.

    `source` is the original position of each row, `real` marks those that are not padding, and `order` is the
    original code of each subject.
    """

    def __init__(self, rows: Rows, subject: Indices) -> None:
        counts = np.bincount(subject)
        self.order = np.argsort(-counts, kind="stable")
        lengths = counts[self.order]
        self.groups = _groups(lengths)
        self.lengths = np.concatenate([np.full(stop - start, length) for start, stop, length in self.groups])
        self.starts = np.cumsum(self.lengths) - self.lengths
        place = np.arange(self.lengths.sum()) - self.each_row(self.starts)
        self.real = place < self.each_row(lengths)
        first = (np.cumsum(counts) - counts)[self.order]
        self.source = np.argsort(subject, kind="stable")[self.each_row(first) + place * self.real]
        taken = rows.take(self.source)
        self.rows = replace(taken, level=np.where(self.real, taken.level, rows.intercepts + 1))
        self._batches: dict[int, list[Batch]] = {}

    def __len__(self) -> int:
        return len(self.order)

    def each_row(self, by_subject: Array) -> Array:
        return by_subject.repeat(self.lengths, axis=-1)

    def totals(self, by_row: Array) -> Array:
        return np.add.reduceat(by_row, self.starts)

    def original_rows(self, by_row: Array) -> Array:
        values = np.empty(np.count_nonzero(self.real))
        values[self.source[self.real]] = by_row[self.real]
        return values

    def original_subjects(self, by_subject: Array) -> Array:
        return by_subject[np.argsort(self.order)]

    def batches(self, nodes: int) -> list[Batch]:
        count = max(1, round(len(self.rows) * nodes / CELLS))
        if count not in self._batches:
            firsts = np.searchsorted(self.starts, np.arange(count) * (len(self.rows) / count)).tolist()
            self._batches[count] = [self._batch(*ends) for ends in pairwise(sorted({*firsts, len(self)}))]
        return self._batches[count]

    def _batch(self, first: int, last: int) -> Batch:
        runs, row = [], 0
        for start, stop, length in self.groups:
            start, stop = max(start, first) - first, min(stop, last) - first
            if start < stop:
                runs.append(Run(slice(start, stop), slice(row, row := row + (stop - start) * length), length))
        origin = int(self.starts[first])
        return Batch(slice(first, last), slice(origin, origin + row), self.lengths[first:last], runs)

    @cached_property
    def designs(self) -> tuple[Array, Array]:
        """How each parameter moves both of a row's arguments, and how it moves the upper one further; one to a line.

        The first is without the sparse columns. The second has the intercepts if they are few, and the coefficients
        that have gap columns.
        """
        rows = self.rows
        levels = np.arange(rows.intercepts if rows.few else 0)[:, None]
        lower, upper = rows.level == levels, rows.level == levels + 1
        return np.vstack([lower, rows.columns[rows.sparse :]]), np.vstack(
            [upper - lower.astype(float), rows.gap_columns]
        )


def _groups(lengths: Indices) -> list[tuple[int, int, int]]:
    """Runs of subjects and the length to which each run is padded. `lengths` is descending."""
    groups: list[tuple[int, int, int]] = []
    distinct, counts = np.unique(lengths, return_counts=True)
    stop = padding = 0
    for length, count in zip(distinct[::-1].tolist(), counts[::-1].tolist()):
        stop += count
        if groups and (padding := padding + (groups[-1][2] - length) * count) <= CHEAP_PADDING:
            groups[-1] = (groups[-1][0], stop, groups[-1][2])
        else:
            groups.append((stop - count, stop, length))
            padding = 0
    return groups
