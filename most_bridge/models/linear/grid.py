"""The reference grid of least-squares means."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice
from most_bridge.formula import Design, Factor, Frame, parse_expression
from most_bridge.formula.columns import to_pandas_values
from most_bridge.formula.factor import label, list_levels
from most_bridge.formula.terms import Terms

MOST_MEANS = 20_000
MOST_GRID_CELLS = 5e7


class ReferenceGrid:
    """`rows` are the means as combinations of the coefficients, and `cells` their values of `by` and then `specs`.

    Each term is averaged over its own variables only, so many factors make no large grid.
    """

    def __init__(self, design: Design, frame: Frame, specs: Any, by: Any, at: Any, weights: str) -> None:
        require_choice("weights", weights, ("equal", "proportional"))
        self.specs, self.by = _names(specs, "specs", design), _names(by, "by", design)
        if not isinstance(at := {} if at is None else at, Mapping):
            raise SpecError(f'at must be a dict of columns and their values, such as {{"age": [8, 14]}}, not {at!r}.')
        _names(list(at), "at", design)
        shown = [*self.by, *self.specs]
        if len(set(shown)) < len(shown):
            raise SpecError("Name each column once in specs and by.")
        self.frame, self.design, self.proportional = frame.select(design.columns), design, weights == "proportional"
        self.values = {name: self._values(name, at.get(name)) for name in design.columns}
        refuse_past(
            MOST_MEANS, math.prod(len(self.values[name]) for name in shown), "The number of means", "Ask for fewer."
        )
        # As in emmeans, the first of `specs` varies fastest.
        places = self._crossed([*self.by[::-1], *self.specs[::-1]])
        self.size = math.prod(len(self.values[name]) for name in self.specs)
        self.count = self.size * math.prod(len(self.values[name]) for name in self.by)
        self.cells = pd.DataFrame(
            {name: self._shown(name, places[name]) for name in shown}, index=pd.RangeIndex(self.count)
        )
        self.rows = np.empty((self.count, len(design.names)))
        averaged = [self._averaged(names, shown) for names in [(), *design.term_variables]]
        for names in dict.fromkeys(averaged):
            columns = np.isin(design.assign, [term for term, own in enumerate(averaged) if own == names])
            self.rows[:, columns] = self._average(design.matrix, places, names)[:, columns]
        self.offset = np.zeros(self.count)
        if offsets := Terms(design.formula.rhs, design.formula.response).offsets:
            self.offset = self._average(design.offset, places, self._averaged(frame.used(*offsets), shown))[:, 0]

    def _values(self, name: str, given: Any) -> Any:
        """A factor's levels, or a covariate's mean. As in emmeans, a covariate with two values is taken as a factor."""
        column = self.frame.stored(name)
        if isinstance(column, Factor) or name in factor_columns(self.design):
            factor = self.frame.factor(name)
            first = np.unique(factor.codes, return_index=True)[1]
            if given is not None:
                first = first[[level_position(each, factor.levels, name) for each in _listed(given, name)]]
            return column.with_codes(column.codes[first]) if isinstance(column, Factor) else column[first]
        if given is not None:
            return Frame({name: _listed(given, name)}).numeric(name)
        values = self.frame.numeric(name)
        ends = np.array([values.min(), values.max()])
        return ends if ends[0] < ends[1] and np.isin(values, ends).all() else np.array([values.mean()])

    def _column(self, name: str, places: Indices) -> Any:
        values = self.values[name]
        return values.with_codes(values.codes[places]) if isinstance(values, Factor) else values[places]

    def _shown(self, name: str, places: Indices) -> Any:
        column = self._column(name, places)
        return column.values[column.codes] if isinstance(column, Factor) else to_pandas_values(column)

    def _averaged(self, names: Sequence[str], shown: list[str]) -> tuple[str, ...]:
        return tuple(name for name in self.values if name in names and name not in shown and len(self.values[name]) > 1)

    def _crossed(self, names: Sequence[str]) -> dict[str, Indices]:
        sizes = [len(self.values[name]) for name in names]
        return dict(zip(names, np.indices(sizes).reshape(len(sizes), math.prod(sizes))))

    def _average(self, function: Any, places: dict[str, Indices], names: tuple[str, ...]) -> Array:
        inner = math.prod(len(self.values[name]) for name in names)
        cells = self.count * inner * len(self.design.names)
        refuse_past(MOST_GRID_CELLS, cells, "The size of the reference grid", "Give fewer values in at.")
        others = self._crossed(names)
        grid = {name: np.repeat(each, inner) for name, each in places.items()}
        grid |= {name: np.tile(each, self.count) for name, each in others.items()}
        first = np.zeros(self.count * inner, dtype=np.intp)
        frame = self.frame.take(first).assign({name: self._column(name, grid.get(name, first)) for name in self.values})
        shares = self._frequencies(others) if self.proportional and names else np.ones(inner)
        return shares @ function(frame).reshape(self.count, inner, -1) / shares.sum()

    def _frequencies(self, others: dict[str, Indices]) -> Array:
        """How many rows have each combination. Values that `at` gave a covariate count equally."""
        cell, seen, size = np.zeros(len(self.frame), dtype=np.intp), np.ones(len(self.frame), dtype=bool), 1
        wanted = np.zeros(len(next(iter(others.values()))), dtype=np.intp)
        for name, places in others.items():
            own, grid = self.frame.factor(name), Frame({name: self.values[name]}).factor(name)
            if isinstance(self.values[name], Factor) or name in factor_columns(self.design) or len(own.levels) == 2:
                codes, count = own.codes_in(grid.levels), len(grid.levels)
                cell, wanted = cell * count + codes, wanted * count + grid.codes[places]
                seen, size = seen & (codes >= 0), size * count
        counts = np.bincount(cell[seen], minlength=size)[wanted].astype(float)
        if not counts.any():
            raise DataError(f'No row has the values of {", ".join(others)} given in at. Use weights="equal".')
        return counts


def factor_columns(design: Design) -> set[str]:
    """The columns that the formula reads as factors, as `factor(visit)` does."""
    return {name for text in design.levels for name in parse_expression(text).variables}


def _names(given: Any, argument: str, design: Design) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for name in names:
        require_choice(f"A column in {argument}", name, design.columns)
    return names


def _listed(given: Any, name: str) -> list[Any]:
    values = list(given) if np.ndim(given) else [given]
    if not values or len(set(map(str, values))) < len(values):
        raise SpecError(f"at must give {name} one value, or several different ones.")
    return values


def level_position(value: Any, levels: Sequence[str], name: str) -> int:
    if label(value) not in levels:
        raise SpecError(f"{name} has no level {value!r}. Its levels are {list_levels(levels)}.")
    return levels.index(label(value))
