"""Subjects' series end to end, and the raw scale of their parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices

# The order of raw values throughout. The likelihood is Gaussian in the last two, which are integrated exactly.
PARAMETERS = ("drift", "diffusion", "t0_mean", "mean")
# -drift and diffusion are softplus(SIGNS * raw).
SIGNS = np.array([-1.0, 1.0])
# An error SD of 0, as nearly as the filter can tell, in units of a typical subject's SD.
SMALLEST_ERROR = 1e-4


def softplus(raw: Array | float) -> Array:
    return np.logaddexp(0.0, np.maximum(raw, -150.0))


def inverse_softplus(value: Array | float) -> Array:
    return value + np.log(-np.expm1(-np.asarray(value)))


def log_slope(value: Array) -> Array:
    """The derivative of log softplus, given the softplus."""
    return -np.expm1(-value) / value


@dataclass(frozen=True)
class Series:
    """Rows sorted by subject and time. `gaps` holds the time since the row before, and 0 in a subject's first row."""

    y: Array
    gaps: Array
    lengths: Indices

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Indices:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def first(self) -> Array:
        return self.y[self.starts]

    @cached_property
    def change(self) -> Array:
        """The outcome less the subject's first value, which keeps large levels out of the cross-products."""
        return self.y - self.spread(self.first)

    @cached_property
    def previous(self) -> Array:
        previous = np.concatenate((self.change[:1], self.change[:-1]))
        previous[self.starts] = 0
        return previous

    def spread(self, by_subject: Array) -> Array:
        return by_subject.repeat(self.lengths, axis=-1)

    def total(self, by_row: Array) -> Array:
        return np.add.reduceat(by_row, self.starts, axis=-1)

    def take(self, subjects: Indices) -> "Series":
        """These subjects, which may repeat."""
        lengths = self.lengths[subjects]
        rows = np.arange(lengths.sum()) + (self.starts[subjects] - lengths.cumsum() + lengths).repeat(lengths)
        return Series(self.y[rows], self.gaps[rows], lengths)

    def blocks(self, rows: int) -> list[Indices]:
        """Runs of whole subjects with about this many rows each."""
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.starts // rows)) + 1)
