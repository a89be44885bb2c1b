"""Independent blocks of rows, gathered into rectangular batches."""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices

# Batches are kept near this many cells, and wide designs' near this many numbers, which fit the processor's cache.
BATCH_CELLS, BATCH_NUMBERS = 100_000, 200_000
# Padding is cheaper than another batch until it wastes about this many cells.
CHEAP_PADDING = 4_000


@dataclass(frozen=True)
class Batch:
    """Blocks of similar length, as columns. A short block is padded with rows that are 0 in all data."""

    rows: Indices  # (length, blocks): the row that each cell holds; in the padding, the block's first
    live: Array | None  # 0 in the padding and 1 elsewhere, or None when there is no padding
    weights: Array  # how many times each block's determinant counts
    blocks: slice  # its place among the blocks of all batches
    cells: slice  # its place among the cells of all batches

    def gather(self, values: Array, rows: Indices | None = None) -> Array:
        """Values whose last axis runs over rows, as (..., length, blocks)."""
        taken = values.take(self.rows if rows is None else rows, axis=-1)
        return taken if self.live is None else taken * self.live


class Layout:
    """`order` lists the blocks as the batches hold them, and `rows` and `weights` describe every cell."""

    def __init__(self, starts: Indices, sizes: Indices, weights: Array, dense: bool, variables: int = 1) -> None:
        self.order = np.argsort(-sizes, kind="stable")
        self.batches: list[Batch] = []
        lengths, cell = sizes[self.order], 0
        for blocks in _group_lengths(lengths, 2 if dense else 1, variables):
            chosen = self.order[blocks]
            places = np.arange(lengths[blocks.start])[:, None]
            live = places < lengths[blocks]
            rows = starts[chosen] + places * live
            padded = lengths[blocks.stop - 1] < len(places)
            cells = slice(cell, cell := cell + rows.size)
            self.batches.append(Batch(rows, live.astype(float) if padded else None, weights[chosen], blocks, cells))

    @property
    def rows(self) -> Indices:
        return np.concatenate([batch.rows.ravel() for batch in self.batches])

    @property
    def weights(self) -> Array:
        lives = (np.ones(batch.rows.shape) if batch.live is None else batch.live for batch in self.batches)
        return np.concatenate([(live * batch.weights).ravel() for live, batch in zip(lives, self.batches)])

    def scatter(self, pieces: list[Array], rows: int) -> Array:
        """The inverse of gathering: one (k, length, blocks) array for each batch, as (k, rows)."""
        values = np.empty((len(pieces[0]), rows))
        for batch, piece in zip(self.batches, pieces):
            live = np.ones(batch.rows.shape, dtype=bool) if batch.live is None else batch.live > 0
            values[:, batch.rows[live]] = piece[:, live]
        return values


def _group_lengths(lengths: Indices, power: int, variables: int) -> list[slice]:
    """Cut lengths, longest first, into runs where the padding costs less than the overhead of another run."""
    costs, groups, first = lengths**power, [], 0
    while first < len(lengths):
        most = min(BATCH_CELLS * power // costs[first], BATCH_NUMBERS // (variables * lengths[first]))
        window = costs[first : first + max(int(most), 1)]
        waste = np.cumsum(window[0] - window)
        count = int(np.searchsorted(waste, CHEAP_PADDING * power**2 * min(1, 10 / variables), "right"))
        if count < len(window) and window[count] < window[0]:
            # End between two lengths, not among equal ones.
            count = int(np.searchsorted(-window, -window[count]))
        groups.append(slice(first, first := first + count))
    return groups


def shared_patterns(keys: Array, starts: Indices, sizes: Indices) -> Indices:
    """For each block, the first block whose `keys` (variables, rows) are the same, row for row."""
    rows = keys.shape[1]
    place = np.arange(rows) - np.repeat(starts, sizes)
    mixed = np.zeros(rows)
    for index, key in enumerate(keys):
        mixed += key * (np.sqrt(index + 2.5) / (np.abs(key).max() or 1.0))
    hashes = np.add.reduceat(mixed * np.sqrt(place + np.pi), starts) + sizes * np.e
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(starts))
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    template = first[inverse]
    # A hash only proposes: blocks that differ from their template after all stand alone.
    template = np.where(sizes[template] == sizes, template, np.arange(len(starts)))
    differs = (keys != keys.take(np.repeat(starts[template], sizes) + place, axis=1)).any(axis=0)
    return np.where(np.logical_or.reduceat(differs, starts), np.arange(len(starts)), template)
