"""The rows that a model uses, sorted into the series and groups of its structures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Indices
from most_bridge.errors import DataError, SpecError
from most_bridge.formula import Expression, Formula, Frame, Name, parse_expression
from most_bridge.models.fit import dropped_note
from most_bridge.structures.correlation import Correlation
from most_bridge.structures.random import RandomStructure
from most_bridge.structures.schedule import (
    Grouping,
    Schedule,
    nested_groupings,
    places_in_series,
    series_order,
    series_starts,
)


@dataclass(frozen=True)
class Arrangement:
    """A block is a series of the correlation structure or, without one, a group of the innermost random effect."""

    rows: Indices  # positions in the caller's table
    frame: Frame  # those rows
    groupings: list[Grouping]  # one for each level of random effects, outermost first
    blocks: Grouping | None  # None when all the rows are one block
    starts: Indices  # each block's first row
    schedule: Schedule | None
    notes: tuple[str, ...]

    @property
    def met(self) -> Indices:
        """The rows by group, and within a group in the caller's order, which is how nlme meets them."""
        return np.lexsort((self.rows,) if self.blocks is None else (self.rows, self.blocks.codes))


def group_expressions(source: Frame, random: Mapping[str, RandomStructure] | None) -> list[Expression]:
    return [Name(group) if group in source else parse_expression(group) for group in random or ()]


def arrange(
    source: Frame,
    formulas: Sequence[Formula],
    random: Mapping[str, RandomStructure] | None = None,
    correlation: Correlation | None = None,
) -> Arrangement:
    """Drop the rows with an empty cell in a column that the formulas or structures use, and sort the rest."""
    if correlation is not None and not isinstance(correlation, Correlation):
        raise SpecError(
            f'correlation must be a structure such as mb.corAR1(form="~ visit | id"), not {correlation!r:.80}.'
        )
    levels = group_expressions(source, random)
    form = None if correlation is None else correlation.formula
    effects = [block.formula for structure in (random or {}).values() for block in structure.blocks]
    used = source.used(*formulas, *effects, *levels, form)
    complete = source.complete(used)
    rows = np.flatnonzero(complete)
    if not len(rows):
        empty = [name for name in used if not source.complete([name]).any()]
        cause = (
            "The table has no rows"
            if not len(source)
            else f"{empty[0]} is empty in every row"
            if empty
            else "Every row has an empty cell"
        )
        raise DataError(f"There is nothing to fit. {cause}.")
    notes = dropped_note(len(source) - len(rows))
    frame = source if len(rows) == len(source) else source.take(rows)
    nested = _series_levels(levels, () if form is None else form.groups, notes)
    groupings = nested_groupings(frame, nested)
    _require_nesting(groupings, levels, () if form is None else form.groups)
    codes = groupings[-1].codes if groupings else np.zeros(len(rows), dtype=np.intp)

    coordinates, labels = None, None
    if correlation is not None and form is not None:
        if form.covariates:
            coordinates, labels = correlation.locate(form, frame)
            if not (correlation.uses_time or groupings):
                notes.append(f"{type(correlation).__name__} has all rows in one group. Write ~ 1 | {form.rhs.text}.")
        else:
            coordinates = (places_in_series(codes) if frame is source else _places(source, nested)[rows])[:, None] + 1.0
            notes += [f"Row order stands in for time in {type(correlation).__name__}."] * correlation.uses_time
    order = series_order(codes) if coordinates is None else _coordinate_order(codes, coordinates)
    if (np.diff(order) < 0).any():
        rows, frame, codes = rows[order], frame.take(order), codes[order]
        groupings = [grouping.take(order) for grouping in groupings]
        coordinates = None if coordinates is None else coordinates[order]
    starts, blocks = series_starts(codes), groupings[-1] if groupings else None
    schedule = None if coordinates is None else Schedule(coordinates, starts, blocks, labels)
    return Arrangement(rows, frame, groupings[: len(levels)], blocks, starts, schedule, tuple(notes))


def _coordinate_order(codes: Indices, coordinates: np.ndarray) -> Indices:
    if coordinates.shape[1] == 1:
        return series_order(codes, coordinates[:, 0])
    return np.lexsort((*coordinates.T[::-1], codes))


def _places(source: Frame, nested: Sequence[Expression]) -> Indices:
    """Each row's place in its series, counting the rows that will be dropped."""
    grouped = np.flatnonzero(source.complete(source.used(*nested)))
    places = np.arange(len(source))
    if nested:
        places[grouped] = places_in_series(nested_groupings(source.take(grouped), nested)[-1].codes)
    return places


def _series_levels(levels: list[Expression], series: Sequence[Expression], notes: list[str]) -> list[Expression]:
    """The random effects' levels, then any finer ones of the correlation."""
    finer = [group for group in series if group not in levels]
    if series and not finer and series[-1] != levels[-1]:
        notes.append(f"As in nlme, rows are correlated within {levels[-1].text}, the innermost random level.")
    return [*levels, *finer]


def _require_nesting(groupings: list[Grouping], levels: list[Expression], series: Sequence[Expression]) -> None:
    """Series that do not name the random effects' groups must still lie within them."""
    if not levels or len(groupings) == len(levels) or all(level in series for level in levels):
        return
    finest = groupings[-1]
    named = [
        factor.codes[finest.first_rows]
        for factor, grouping in zip(finest.factors, groupings)
        if grouping.name in [group.text for group in series]
    ]
    if len(np.unique(np.array(named), axis=1).T) < finest.count:
        outer = "/".join(level.text for level in levels)
        raise SpecError(
            f"The correlation's groups, {finest.name}, cross the random effects' groups, {outer}. "
            f"If they are meant within them, write | {outer}/{finest.name}."
        )
