"""One request for a report: its grid, its groups, and the table that its estimates make."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice
from most_bridge.formula import Factor
from most_bridge.formula.columns import to_column, to_floats
from most_bridge.formula.factor import list_levels
from most_bridge.models.fit import check_level
from most_bridge.transition.occupancy.groups import as_list, comparisons, make_groups
from most_bridge.transition.occupancy.population import Population, distinct_subjects, table_population
from most_bridge.transition.simulation.covariates import nearest, time_tolerance
from most_bridge.transition.simulation.law import LinearLaw, OrdinalLaw, as_levels
from most_bridge.transition.simulation.visits import Visits

MOST_GRID = 5000
FEW_STATES = 15
# Up to this share of a study's subjects may be left out for having entered after the grid begins.
MOST_LATE = 0.2


class Options(TypedDict, total=False):
    """The keywords that every report takes; `occupancy` describes them."""

    versus: Any
    split: bool | str | list[str]
    new: Any
    grid: Any
    start: float
    carry: str | list[str]
    level: float
    method: str


@dataclass(frozen=True)
class Source:
    """What reports are made from. A planned study has no `covariance_times`, and its tables have no intervals."""

    spec: Any
    law: LinearLaw | OrdinalLaw
    population: Population
    covariance_times: Callable[[Array], Array] | None = None
    root: Array | None = None  # a linear fit's: its gradients are taken along these columns
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Estimates:
    """One group's results. If they lie between 0 and a `ceiling`, their intervals are made on the logit scale."""

    value: Array
    gradient: Array
    ceiling: Array | float | None = None
    limits: tuple[Array, Array] | None = None


class Request:
    """`grid` holds the times of the transitions up to the last one reported, and `steps` where `times` are in it."""

    def __init__(self, source: Source, times: Any, by: Any, options: Options, only_last: bool = False) -> None:
        from scipy.special import ndtri

        for unknown in options.keys() - Options.__annotations__.keys():
            raise SpecError(f"There is no option {unknown!r}. The options are {', '.join(Options.__annotations__)}.")
        self.source, self.versus, self.notes = source, options.get("versus"), list(source.notes)
        self.method, level = options.get("method", "auto"), options.get("level", 0.95)
        require_choice("method", self.method, ("auto", "exact", "simulation"))
        check_level(level)
        self.normal, self.carry = float(ndtri((1 + level) / 2)), as_list(options.get("carry", []))
        for name in (name for name in self.carry if not isinstance(name, str) or name not in source.law.covariates):
            raise SpecError(f"carry names {name!r}, which is not a covariate of the model.")
        self.time_name = source.population.history.time_name
        grid = self._grid(options.get("grid"))
        self.steps = self._steps(grid, times) if times is not None else np.arange(len(grid))[-1 if only_last else 0 :]
        self.times, self.grid = grid[self.steps], grid[: self.steps.max() + 1]
        population = self._population(options.get("new"), options.get("start"), grid)
        self.start = population.start
        self.groups = make_groups(by, options.get("split", False), source.law, population, source.population)
        self.pairs = None if self.versus is None else comparisons(self.groups, self.versus)

    def _grid(self, given: Any) -> Array:
        study = self.source.population
        if given is None:
            if study.schedule is None:
                raise SpecError(
                    "The subjects have their own visit times, so say when the transitions happen: give grid, such as "
                    f"grid=range(1, 11) for one at each whole {self.time_name} up to 10."
                )
            return study.schedule
        grid = numbers("grid", given, MOST_GRID)
        if (np.diff(grid) <= 0).any():
            raise SpecError(f"grid must list the times of the transitions in rising order, not {given!r:.60}.")
        history = study.history
        if self.source.covariance_times is not None:
            if grid[-1] > history.time.max() + history.tolerance:
                self.notes.append(f"The grid goes beyond the study's last {self.time_name}, {history.time.max():.6g}.")
            gaps = np.diff(history.time)[history.follows[1:]]
            reads_gap = any(study.motion(name).kind == "gap" for name in self.source.law.covariates)
            ratio = np.median(np.diff(grid)) / np.median(gaps) if len(grid) > 1 and len(gaps) else 1.0
            if not reads_gap and not 2 / 3 < ratio < 1.5:
                self.notes.append(
                    f"The grid's steps are {ratio:.2g} times the study's usual gap, and the model has no term for the "
                    "gap: it treats each step as one of the study's."
                )
        return grid

    def _steps(self, grid: Array, times: Any) -> Indices:
        wanted = numbers("times", times, MOST_GRID)
        steps = nearest(grid, wanted)
        for time in wanted[np.abs(grid[steps] - wanted) > time_tolerance(grid)]:
            listed = ", ".join(f"{each:.10g}" for each in (grid if len(grid) < 7 else grid[:3]))
            listed += f", ..., {grid[-1]:.10g}" if len(grid) >= 7 else ""
            raise SpecError(
                f"{self.time_name} {time:.10g} is not on the grid of transitions, which is {listed}. "
                "Choose times from it, or give another grid."
            )
        return steps

    def _population(self, new: Any, start: Any, grid: Array) -> Population:
        population = study = self.source.population
        tolerance, usual = time_tolerance(grid), float(np.median(study.start))
        if start is not None:
            usual = numbers("start", start, 1)[0]
        elif np.isnan(usual) and len(grid) > 1 and abs(2 * grid[0] - grid[1]) <= tolerance:
            usual = 0.0  # A grid of equal steps from 0 shows its own start.
        if new is not None:
            law = self.source.law
            population = table_population(new, self.source.spec, law.lag, law.covariates, study, usual)
            _require_known_states(law, population, study)
        unknown = np.isnan(population.start)
        starts = np.where(unknown | (start is not None), usual, population.start)
        late = starts >= grid[0] - tolerance
        if new is None and study.schedule is not None:
            late |= unknown & (study.history.time[study.history.starts] > study.schedule[0] + tolerance)
        if late.mean() > (MOST_LATE if new is None else 0):
            raise DataError(
                f"The baseline of {population.describe(int(late.argmax()))} is at or after {self.time_name} "
                f"{grid[0]:.10g}, where the grid begins. The grid lists follow-up times only: begin it later, or "
                "give start to put every baseline at one time."
            )
        chosen = population.chosen[~late[population.chosen]]
        if not len(chosen):
            raise DataError("No subject has a baseline to start from. Give subjects in new.")
        if len(chosen) < len(starts):
            self.notes.append(f"Left out for want of a baseline before the grid: {len(starts) - len(chosen)} subjects.")
        return replace(population, start=starts, chosen=chosen)

    def cohorts(self) -> Iterator[tuple[Visits, Array]]:
        """For each group, its kinds of subject on the grid, and their shares."""
        for group in self.groups:
            subjects = group.population
            visits = subjects.visits(self.source.law, self.grid, group.settings, self.carry)
            yield distinct_subjects(visits, subjects.weight[subjects.chosen])

    def se(self, gradient: Array) -> Array:
        assert self.source.covariance_times is not None
        return np.sqrt(np.maximum((gradient.T * self.source.covariance_times(gradient.T)).sum(axis=0), 0))

    def table(self, keys: dict[str, Any], found: list[Estimates]) -> pd.DataFrame:
        """A block of rows for each group, or for each difference between two. `keys` label the rows of one block."""
        from scipy.special import ndtr

        groups = self.groups
        if self.pairs is not None:
            groups = [groups[at] for at, _ in self.pairs]
            found = [
                Estimates(found[a].value - found[b].value, found[a].gradient - found[b].gradient) for a, b in self.pairs
            ]
        rows = len(found[0].value)
        columns = {name: np.tile(values, len(groups)) for name, values in keys.items()}
        columns |= {name: np.repeat([group.values[name] for group in groups], rows) for name in groups[0].values}
        if self.pairs is not None:
            columns["versus"] = np.repeat([self.versus], rows * len(groups))
        columns["estimate"] = value = np.concatenate([each.value for each in found])
        if self.source.covariance_times is not None:
            errors = [self.se(each.gradient) for each in found]
            columns["se"] = se = np.concatenate(errors)
            columns["lower"], columns["upper"] = np.hstack([self._limits(*pair) for pair in zip(found, errors)])
            if self.pairs is not None:
                columns["p_value"] = 2 * ndtr(-np.abs(value) / np.where(se > 0, se, np.nan))
        table = pd.DataFrame(columns)
        table.attrs["notes"] = list(dict.fromkeys(self.notes))
        return table

    def _limits(self, found: Estimates, se: Array) -> Array:
        if found.limits is not None:
            return np.array(found.limits)
        reach = np.array([[-self.normal], [self.normal]]) * se
        if found.ceiling is None:
            return found.value + reach
        share = (found.value / found.ceiling).clip(0, 1)
        odds = np.exp((reach / found.ceiling / np.maximum(share * (1 - share), 1e-15)).clip(-700, 700))
        lower, upper = found.ceiling * share * odds / (1 - share + share * odds)
        return np.array([np.minimum(lower, found.value), np.maximum(upper, found.value)])


def _require_known_states(law: LinearLaw | OrdinalLaw, new: Population, study: Population) -> None:
    """With few states, a baseline that is none of them is a slip, even where the formula could take it."""
    if isinstance(law, OrdinalLaw) and len(law.states) <= FEW_STATES:
        known = dict.fromkeys((*law.states.levels, *as_levels(study.baseline).levels))
        for state in (state for state in as_levels(new.baseline).levels if state not in known):
            raise DataError(
                f"The baseline {state!r} is not a state of {law.name}, which has {list_levels(list(known))}."
            )


def numbers(name: str, given: Any, most: int) -> Array:
    """One or more finite numbers. Dates count as days, as they do in a table."""
    if hasattr(given, "__len__") and not isinstance(given, str) and getattr(given, "ndim", 1) > 0:
        refuse_past(most, len(given), f"The length of {name}", "Give fewer values.")
    column = to_column(name, as_list(given))
    values = np.empty(0) if isinstance(column, Factor) else to_floats(column)
    if not len(values) or not np.isfinite(values).all():
        raise SpecError(f"{name} must be a number or a list of numbers, all finite, not {given!r:.60}.")
    return values
