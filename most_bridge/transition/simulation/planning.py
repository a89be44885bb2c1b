"""A study that has not been run: simulation from chosen parameters, its true occupancy, and its power."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError
from most_bridge.formula import Factor, Formula, Name
from most_bridge.formula.columns import to_pandas_values
from most_bridge.inference.replicates import check_count
from most_bridge.models.most.call import MostSpec
from most_bridge.seeds import generator_from
from most_bridge.transition.occupancy.population import BASELINE, Population
from most_bridge.transition.occupancy.reports import Reports
from most_bridge.transition.occupancy.request import MOST_GRID, Source, numbers
from most_bridge.transition.simulation.chosen import chosen_law, chosen_spec
from most_bridge.transition.simulation.law import LinearLaw, OrdinalLaw, pick
from most_bridge.transition.simulation.power import power_table
from most_bridge.transition.simulation.process import Process, process_of
from most_bridge.transition.simulation.visits import MOST_VISITS


def plan(
    formula: str,
    subjects: Any,
    *,
    times: Any,
    params: Mapping[str, float] | pd.Series,
    family: str = "logit",
    levels: Sequence[Any] | None = None,
    absorbing: Any = (),
    sigma: float | None = None,
    loading: str = "none",
    loading_params: Mapping[str, float] | pd.Series | None = None,
    partial: str | None = None,
    constraint: Any = None,
    dropout: float = 0.0,
    start: float = 0.0,
    subject: str = "id",
    time: str = "time",
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
) -> "Plan":
    """A transition model with chosen parameters, on planned subjects and visits.

    subjects: a row for each subject, or each kind of subject, with its covariates and its baseline outcome.
    times: of the follow-up visits. The baseline is at `start`.
    params, sigma, loading_params: the true values, named as a fit's are.
    levels: the states of an ordinal outcome, lowest first.
    dropout: the chance of leaving before each follow-up after the first.
    subject, time: the names of those columns in a simulated study. The other arguments are those of `most`.
    """
    grid, origin = numbers("times", times, MOST_GRID), numbers("start", start, 1)[0]
    if (np.diff(grid, prepend=origin) <= 0).any():
        raise SpecError(f"times must list the follow-up times, rising and after {origin:g}, not {times!r:.60}.")
    if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
        raise SpecError(f"dropout is a chance at each visit, from 0 to below 1, not {dropout!r:.60}.")
    spec = chosen_spec(formula, subject, time, family, loading, absorbing, levels, partial, constraint)
    spec = replace(spec, contrasts=contrasts, functions=functions)
    law, population = chosen_law(spec, subjects, grid, origin, params, sigma, loading_params)
    return Plan(spec, law, population, float(dropout))


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Reports):
    """The result of `plan`. Its reports are those of a fit, and give the true values. `spec.fit(study)` fits it."""

    spec: MostSpec
    law: LinearLaw | OrdinalLaw
    population: Population
    dropout: float

    @cached_property
    def _source(self) -> Source:  # type: ignore[override]
        return Source(self.spec, self.law, self.population)

    @property
    def times(self) -> Array:
        assert self.population.schedule is not None
        return self.population.schedule

    def __repr__(self) -> str:
        return f"<plan for {self.spec.to_python()}: {len(self.population.chosen)} subjects, {len(self.times)} visits>"

    @cached_property
    def _last(self) -> dict[bytes, tuple[Process, Array, dict[str, Any]]]:
        return {}

    def _enrolled(self, who: Indices) -> tuple[Process, Array, dict[str, Any]]:
        """These subjects' process, baselines and covariates. Study after study usually has the same ones."""
        if (found := self._last.get(key := who.tobytes())) is None:
            process = process_of(self.law, replace(self.population, chosen=who).visits(self.law, self.times, {}))
            baseline, frame = pick(self.population.baseline, who), self.population.history.frame
            own = self.spec.subject, self.spec.time, self._outcome_name, self.law.lag, BASELINE
            covariates = {
                name: to_pandas_values(pick(frame.stored(name), who)) for name in frame.names if name not in own
            }
            baseline = self.law.codes_of(baseline) if isinstance(self.law, OrdinalLaw) else np.asarray(baseline)
            self._last.clear()
            self._last[key] = found = process, baseline, covariates
        return found

    @cached_property
    def _outcome_name(self) -> str:
        response = Formula.parse(self.spec.formula).response
        assert isinstance(response, Name)
        return response.name

    def simulate(self, seed: Any = None, size: int | None = None) -> pd.DataFrame:
        """One study in long form, with baseline rows, of `size` subjects; by default one for each row of `subjects`.

        The rows of `subjects` are repeated as often as they fit, and any remainder is a random sample of them.
        """
        generator, kinds = generator_from(seed), len(self.population.chosen)
        size = kinds if size is None else size
        check_count("subjects", size, MOST_VISITS // len(self.times))
        who = np.arange(size) % kinds
        if rest := size % kinds:
            who[-rest:] = generator.choice(kinds, rest, replace=False)
        process, baseline, covariates = self._enrolled(who)
        outcomes = np.column_stack([baseline, process.draw(generator)])
        stays = generator.random(outcomes.shape) >= self.dropout
        stays[:, :2] = True
        if isinstance(self.law, OrdinalLaw):
            stays[:, 1:] &= outcomes[:, 1:] >= 0
        subject, visit = np.nonzero(stays := np.logical_and.accumulate(stays, axis=1))
        drawn = outcomes[stays]
        columns = {self.spec.subject: subject + 1} | {name: values[subject] for name, values in covariates.items()}
        columns[self.spec.time] = np.append(self.population.start[0], self.times)[visit]
        columns[self._outcome_name] = _states(self.law.states, drawn) if isinstance(self.law, OrdinalLaw) else drawn
        return pd.DataFrame(columns, copy=False)

    def power(
        self,
        test: Any,
        sizes: Any = None,
        *,
        replicates: int = 1000,
        alpha: float = 0.05,
        seed: Any = None,
        workers: int | None = None,
        **analysis: Any,
    ) -> pd.DataFrame:
        """The share of simulated studies of each size in which a test rejects, with its Wilson interval.

        `test` names a coefficient, or several to test together, or is a function from a fit to a p-value. Each study
        is fitted by the planned model, with any arguments of `most` changed as `analysis` says. A study whose fit
        fails counts as not rejecting, and the `failures` are counted.
        """
        if self.population.chosen.size < 2 and sizes is None:
            raise DataError("subjects has one row. Give sizes, the numbers of subjects to simulate.")
        sizes = len(self.population.chosen) if sizes is None else sizes
        return power_table(self, test, sizes, replicates, alpha, seed, workers, analysis)


def _states(states: Factor, codes: Indices) -> Any:
    if states.values.dtype.kind in "biuf":
        return states.values[codes]
    return pd.Categorical.from_codes(codes, states.values, ordered=True)
