"""Rows laid out by subject, so that sums over a subject's rows are products of small matrices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.rows import Rows

# Rows times nodes whose temporaries fit in the processor's cache.
CELLS = 32_000
# Padding this many rows costs about as much as starting another batch.
CHEAP_PADDING = 250


@dataclass(frozen=True)
class Batch:
    """Consecutive subjects, each padded to `length` rows."""

    subjects: slice
    rows: slice
    length: int

    def by_subject(self, lines: Array) -> Array:
        """View (lines, the batch's rows) as (subjects, lines, length)."""
        return lines.reshape(len(lines), -1, self.length).transpose(1, 0, 2)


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

    def __len__(self) -> int:
        return len(self.order)

    def each_row(self, by_subject: Array) -> Array:
        return np.repeat(by_subject, self.lengths)

    def totals(self, by_row: Array) -> Array:
        return np.add.reduceat(by_row, self.starts)

    def original_rows(self, by_row: Array) -> Array:
        values = np.empty(np.count_nonzero(self.real))
        values[self.source[self.real]] = by_row[self.real]
        return values

    def original_subjects(self, by_subject: Array) -> Array:
        return by_subject[np.argsort(self.order)]

    def batches(self, nodes: int) -> list[Batch]:
        batches = []
        for start, stop, length in self.groups:
            pieces = min(max(1, round((stop - start) * length * nodes / CELLS)), stop - start)
            for piece in range(pieces):
                first, last = (start + (stop - start) * end // pieces for end in (piece, piece + 1))
                row = int(self.starts[first])
                batches.append(Batch(slice(first, last), slice(row, row + (last - first) * length), length))
        return batches

    @cached_property
    def design(self) -> Array:
        """One line for each row: indicators of its level if the levels are few, its columns and its gap columns."""
        rows = self.rows
        levels = rows.intercepts + 1 if rows.few else 0
        design = np.zeros((len(rows), levels + len(rows.columns) + len(rows.gap_columns)))
        if rows.few:
            design[self.real, rows.level[self.real]] = 1
        design[:, levels : levels + len(rows.columns)] = rows.columns.T
        design[:, levels + len(rows.columns) :] = rows.gap_columns.T
        return design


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
