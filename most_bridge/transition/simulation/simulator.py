"""New studies from a fit, on its subjects' own baselines, covariates and visit times."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError, refuse_past
from most_bridge.formula import Factor, Formula, Name, parse_expression
from most_bridge.formula.columns import Column, is_missing, to_pandas_values
from most_bridge.seeds import generator_from
from most_bridge.transition.simulation.covariates import Moments
from most_bridge.transition.simulation.law import OrdinalLaw, as_levels, as_numbers, pick
from most_bridge.transition.simulation.process import process_of
from most_bridge.transition.simulation.study import Study
from most_bridge.transition.simulation.visits import MOST_VISITS, Visits, extend, frame_of
from most_bridge.transition.table import _missing, _outcome


def _is_factor_of_lag(study: Study) -> bool:
    factors = (text for design in study.law.designs for text in design.levels)
    return isinstance(study.lag, Factor) or any(study.law.lag in parse_expression(text).variables for text in factors)


def _first_rows(study: Study) -> Indices:
    """Each subject's first row with a lag that the model can start from. A later one would carry the real effect."""
    known = ~_missing(study.lag)
    if _is_factor_of_lag(study):
        codes = as_levels(study.lag).codes
        known &= np.isin(codes, codes[study.used])
    rows = np.flatnonzero(known)
    return rows[np.searchsorted(rows, study.history.starts)]


class Simulator:
    """Studies like a fitted one, as arrays of subjects by occasions.

    A chain starts at the baseline, or else the first known outcome. `planned` marks the visits that it would make
    if never absorbed, `seen` those of them whose outcome the study would record, and `real` holds the study's own
    outcomes in the form that `draw` gives. `frame` has a row for each cell, subject by subject.
    """

    def __init__(self, study: Study) -> None:
        self.study, rows, history = study, study.rows, study.history
        self.ends: Indices = np.append(history.starts[1:], len(rows.time)) - 1
        visited, times = extend(rows.time, history.starts, rows.absorbed[self.ends])
        first = _first_rows(study)
        skipped, sizes = first - history.starts, np.array([len(own) for own in times])
        lengths, count = sizes - skipped, len(first)
        remedy = "Split or leave out the longest series."
        refuse_past(MOST_VISITS, count * int(lengths.max()), "Subjects times the most visits", remedy)
        occasions = np.arange(lengths.max())
        places = skipped[:, None] + np.minimum(occasions, lengths[:, None] - 1)
        cells = (sizes.cumsum() - sizes)[:, None] + places
        flat_times = np.concatenate(times)
        self.planned: Mask = occasions < lengths[:, None]
        self.time: Array = flat_times[cells]
        self._visited = np.concatenate(visited)[cells]
        self._own = self._visited == history.starts[:, None] + places
        self._moments = Moments(
            np.arange(count).repeat(len(occasions)),
            self.time.ravel(),
            np.where(places > 0, self.time - flat_times[cells - 1], self.time - study.baseline_time[:, None]).ravel(),
            (places + 1).ravel(),
        )
        self.seen: Mask = self.planned & ~_missing(rows.outcome)[self._visited]
        law = study.law
        self.baseline = law.as_lag(pick(study.lag, first))
        columns = {name: self._column(name) for name in dict.fromkeys((study.spec.time, *law.covariates))}
        self.frame = frame_of(columns | {law.lag: pick(self.baseline, self._moments.who)}, rows.frame)
        elapsed = self.time - (rows.time - rows.elapsed)[first, None]
        elapsed[self._own] = rows.elapsed[self._visited[self._own]]
        start = None if law.window is None else self.time[:, 0] - self._moments.gap[:: len(occasions)]
        self.process = process_of(law, Visits(self.frame, elapsed, self.planned, self.baseline, self.time, start))
        outcomes = law.codes_of(rows.outcome) if isinstance(law, OrdinalLaw) else np.asarray(rows.outcome)
        self.real: Array = np.where(self.seen & self._own, outcomes[self._visited], self.process.absent)

    def _column(self, name: str) -> Column:
        """The study's own value where it has one; elsewhere what the schedule implies, or else the last one seen."""
        history = self.study.history
        filled, stored = history.at(name, self._moments)[0], history.frame.stored(name)
        own, visited = self._own.ravel(), self._visited.ravel()
        own = own & ~is_missing(stored)[visited]
        if isinstance(filled, Factor):
            assert isinstance(stored, Factor)
            return filled.with_codes(np.where(own, stored.codes[visited], filled.codes))
        return np.where(own, np.asarray(stored)[visited], filled)

    def draw(self, generator: np.random.Generator) -> Array:
        """One study's outcomes: numbers with NaN, or states from 0 with -1, where there is none or it is not seen."""
        return self.hide(self.process.draw(generator))

    def hide(self, outcomes: Array) -> Array:
        """Without the outcomes that the study would miss. It would not miss an absorbing state."""
        law = self.study.law
        seen = self.seen | law.absorbs[outcomes] if isinstance(law, OrdinalLaw) else self.seen
        return np.where(seen, outcomes, self.process.absent)

    def table(self, seed: Any) -> pd.DataFrame:
        """One study in the layout of the fitted table."""
        return self._layout.fill(self.process.draw(generator_from(seed)))

    @cached_property
    def _layout(self) -> "_Layout":
        return _Layout(self)


class _Layout:
    """Every row that a simulated table could have, in the caller's order, with added visits after a subject's last."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, study = simulator, simulator.study
        source, rows, self.law = study.source, study.rows, study.law
        cells = np.flatnonzero(simulator.planned)
        own = simulator._own.ravel()[cells]
        positions = rows.rows[
            np.where(own, simulator._visited.ravel()[cells], simulator.ends[simulator._moments.who[cells]])
        ]
        copied = self._copied_rows(positions)
        positions = np.concatenate([positions, copied])
        order = np.argsort(positions, kind="stable")
        self.cells, positions = np.append(cells, np.full(len(copied), -1))[order], positions[order]
        added = np.append(~own, np.zeros(len(copied), dtype=bool))[order]

        response = Formula.parse(study.spec.formula).response
        assert response is not None
        self.name = response.name if isinstance(response, Name) else response.text
        replaced = {*response.variables} - {*study.law.covariates, study.spec.time, study.spec.subject, self.name}
        columns = {}
        for name in (name for name in source.names if name not in replaced):
            # A column that cannot be read is one that no model can use.
            with suppress(DataError):
                columns[name] = self._extended(name, pick(source.stored(name), positions), added)
        if self.name not in columns:
            columns[self.name] = pick(_outcome(source, response), positions)
        self.outcome, self.lag = columns[self.name], columns.get(self.law.lag) if study.spec.previous else None
        self.keeps_index = not study.spec.absorbing
        index = source.index[positions] if self.keeps_index else None
        self.template = pd.DataFrame({name: to_pandas_values(column) for name, column in columns.items()}, index=index)

    def _copied_rows(self, simulated: Indices) -> Indices:
        """Baselines, and rows that no chain reaches. Not rows carried forward after absorption, which belong to one."""
        placed, who, times = self.simulator.study.placed
        copied = placed.copy()
        copied[placed] = (who < 0) | (times < self.simulator.time[who, 0])
        copied[simulated] = False
        return np.flatnonzero(copied)

    def _extended(self, name: str, column: Column, added: Mask) -> Column:
        if not added.any() or self.simulator.study.history.motion(name).kind in ("constant", "free"):
            return column
        filled, added = pick(self.simulator._column(name), self.cells), added & ~is_missing(column)
        if isinstance(column, Factor):
            return column.with_codes(np.where(added, filled.codes_in(column.levels), column.codes))
        return np.where(added, filled, column)

    def fill(self, outcomes: Array) -> pd.DataFrame:
        simulator, cells = self.simulator, self.cells
        shown = simulator.hide(outcomes).ravel()
        exists = outcomes.ravel() >= 0 if isinstance(self.law, OrdinalLaw) else simulator.planned.ravel()
        kept = np.flatnonzero((cells < 0) | exists[cells])
        table, cells = self.template.take(kept), cells[kept]
        table[self.name] = self._written(pick(self.outcome, kept), shown[cells], cells >= 0)
        if self.lag is not None:
            later = (cells > 0) & (cells % outcomes.shape[1] > 0)
            table[self.law.lag] = self._written(pick(self.lag, kept), shown[cells - 1], later)
        return table if self.keeps_index else table.reset_index(drop=True)

    def _written(self, column: Column, drawn: Array, where: Mask) -> Any:
        """A column of the caller's, in its own type, with drawn outcomes in some rows."""
        if not isinstance(self.law, OrdinalLaw):
            return np.where(where, drawn, np.asarray(column))
        if isinstance(column, Factor):
            codes = np.append(self.law.states.codes_in(column.levels), -1)[drawn]
            return to_pandas_values(column.with_codes(np.where(where, codes, column.codes)))
        values = np.where(where, as_numbers(self.law.states.with_codes(drawn), self.name), column)
        return values if np.isnan(values).any() else values.astype(column.dtype)
