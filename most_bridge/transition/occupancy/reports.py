"""What trials report: where subjects are over time, for how long, and how that differs between arms."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past, require_flags
from most_bridge.transition.occupancy import linear_forecast
from most_bridge.transition.occupancy.recursion import ExactOccupancy, exact_work
from most_bridge.transition.occupancy.request import FEW_STATES, Estimates, Options, Request, Source, numbers
from most_bridge.transition.occupancy.sampled import MOST_RESULTS, SampledOccupancy, paths_for
from most_bridge.transition.occupancy.states import state_scores, state_sets, state_values
from most_bridge.transition.simulation.law import LinearLaw, OrdinalLaw, as_levels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With more than a few states, the recursion gives way to simulation where it would take more than a few seconds.
QUICK_WORK, MOST_WORK = 3e10, 2e12
MOST_EXACT_STATES, MOST_PAIRED_STATES = 300, 40


class Reports:
    """The reports of a fit, with delta-method intervals, or of a planned study, without. Notes are in `.attrs`."""

    @property
    def _source(self) -> Source:
        raise NotImplementedError

    def occupancy(
        self, times: Any = None, by: Any = None, *, states: Any = None, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """The probability of each state at each of `times`, averaged over the random effect and the subjects.

        times: those to report, from the grid; by default all of it.
        by: a column, such as the treatment. Every subject is given each of its values in turn, so that the arms
            share one set of baselines and covariates. A list crosses columns, and a dict also gives their values.
        states: a state, a list of states to add together, or a dict of such sets by name. By default each state.

        Every report takes these options.

        versus: a value of the first column of `by`. The table then holds differences from it, with p-values.
        split: True, or some columns of `by`: group the subjects by their own values instead of setting them.
        new: the subjects to average over instead of the study's: a row each, with the covariates and the baseline.
        grid: the times at which transitions happen. By default the study's visits; required if subjects have their own.
        start: the time of the baseline, by default the study's.
        carry: covariates that change over time, whose last value is to stand where a subject has none.
        level: of the intervals. They allow for the uncertainty of the parameters, and take the subjects as given.
        method: "exact", "simulation", or "auto", which simulates for a window, or where the recursion would be slow.
        """
        law, request = self._ordinal_law("occupancy"), Request(self._source, times, by, options)
        names, members = state_sets(law, states)
        found = _expectations(request, _at_steps(request), members, 1.0)
        return request.table(
            {"time": request.times.repeat(len(names)), "state": np.tile(names, len(request.times))}, found
        )

    def time_in_states(
        self, states: Any = None, times: Any = None, by: Any = None, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """The mean time spent in a set of states between the baseline and each of `times`, by default the grid's end.

        The state at a visit counts for the whole gap that leads up to it, so with daily visits this is the expected
        number of days. The arguments are those of `occupancy`.
        """
        law, request = self._ordinal_law("time_in_states"), Request(self._source, times, by, options, only_last=True)
        names, members = state_sets(law, states)
        start = request.start[np.concatenate([group.population.chosen for group in request.groups])]
        if np.isnan(start).any() or np.ptp(start) > 1e-9 * (request.grid[-1] - start.min()):
            raise SpecError("Time in states is counted from one baseline time, which the data do not give. Pass start.")
        gaps = np.diff(request.grid, prepend=start[0]) * (np.arange(len(request.grid)) <= request.steps[:, None])
        found = _expectations(request, gaps, members, gaps.sum(axis=1).repeat(len(names)))
        return request.table(
            {"time": request.times.repeat(len(names)), "state": np.tile(names, len(request.times))}, found
        )

    def transition_probabilities(
        self, times: Any = None, by: Any = None, *, pooled: bool = False, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """The probability of each `state` at a time, among the subjects who were in `previous` the visit before.

        Those subjects are not a random sample: the average is over the random effects and covariates that bring
        subjects to that state. `pooled` gives one table for the transitions at all of `times` together. The other
        arguments are those of `occupancy`.
        """
        require_flags(pooled=pooled)
        law, request = self._ordinal_law("transition_probabilities"), Request(self._source, times, by, options)
        if law.window is not None:
            raise SpecError("With a window, transitions depend on the whole path. Use observed_transitions or predict.")
        count, cohorts = len(law.states), list(request.cohorts())
        baselines = [as_levels(visits.baseline) for visits, _ in cohorts]
        origins = dict(zip(law.states.levels, law.states.values.tolist()))
        for baseline in baselines:
            origins |= {
                name: value for name, value in zip(baseline.levels, baseline.values.tolist()) if name not in origins
            }
        refuse_past(MOST_PAIRED_STATES, len(origins), "The number of states", "Use mean_outcome or quantile_outcome.")
        if request.method == "simulation":
            raise SpecError("Transition probabilities are always exact. Leave out method.")
        flows = []
        for (visits, weight), baseline in zip(cohorts, baselines):
            rows = baseline.codes_in(tuple(origins)), len(origins)
            flow = ExactOccupancy(law, visits, weight, _has_intervals(request), rows).flows[request.steps]
            flows.append(flow.sum(axis=0, keepdims=True) if pooled else flow)
        # A state that nobody in some group can be in has no transitions to report.
        time, origin = np.nonzero(np.all([flow[:, :, 0].sum(axis=2) > 1e-100 for flow in flows], axis=0))
        found = []
        for flow in flows:
            joint, margin = flow[time, origin], flow[time, origin].sum(axis=2, keepdims=True)
            value = joint[:, :1] / margin[:, :1]
            gradient = ((joint[:, 1:] - value * margin[:, 1:]) / margin[:, :1]).transpose(0, 2, 1)
            found.append(Estimates(value.ravel().clip(0, 1), gradient.reshape(value.size, gradient.shape[2]), 1.0))
        previous = pd.Index(list(origins.values())).to_numpy()
        previous = previous.astype(state_values(law).dtype) if len(origins) == count else previous
        keys = {"previous": previous[origin].repeat(count), "state": np.tile(state_values(law), len(origin))}
        return request.table(keys if pooled else {"time": request.times[time].repeat(count), **keys}, found)

    def mean_outcome(
        self, times: Any = None, by: Any = None, *, scores: Any = None, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """The mean outcome at each of `times`, of a linear or an ordinal model. Absorbing states count too.

        `scores` gives each state a number, as a dict or in order; by default its own value. The other arguments are
        those of `occupancy`.
        """
        law, request = self._source.law, Request(self._source, times, by, options)
        if isinstance(law, OrdinalLaw):
            found = _expectations(request, _at_steps(request), state_scores(law, scores)[None], None)
        elif scores is not None:
            raise SpecError("scores applies to an ordinal outcome.")
        else:
            found = _linear(request, law, None)
        return request.table({"time": request.times}, found)

    def quantile_outcome(
        self, q: Any = 0.5, times: Any = None, by: Any = None, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """Quantiles of the outcome at each of `times`, for outcomes with many numeric values.

        An ordinal quantile is the lowest state at which the cumulative probability reaches `q`. Its interval inverts
        that probability's (Woodruff's method), and its standard error is the one that the interval's width implies.
        """
        law, request, shares = self._source.law, Request(self._source, times, by, options), numbers("q", q, 100)
        if shares.min() <= 0 or shares.max() >= 1:
            raise SpecError(f"q must be between 0 and 1, such as 0.5, not {q!r:.60}.")
        if isinstance(law, OrdinalLaw):
            occupancies = _occupancies(request, len(request.steps) * len(shares))
            found = [_quantiles(request, each, state_scores(law, None), shares) for each in occupancies]
        else:
            found = _linear(request, law, shares)
        return request.table(
            {"time": request.times.repeat(len(shares)), "q": np.tile(shares, len(request.times))}, found
        )

    def plot_occupancy(self, by: Any = None, *, states: Any = None, **options: Unpack[Options]) -> "Figure":
        """The states' probabilities over time, stacked, in a panel for each group. Arguments as for `occupancy`."""
        from most_bridge.report.plots_transition import plot_occupancy

        if "versus" in options:
            raise SpecError("Differences do not stack. Use plot_differences.")
        return plot_occupancy(self.occupancy(None, by, states=states, **options), self._source.spec)

    def plot_differences(self, by: Any, *, states: Any = None, **options: Unpack[Options]) -> "Figure":
        """Differences in occupancy over time with pointwise bands; for a linear model, in the mean.

        `versus` is by default the first value of `by`.
        """
        from most_bridge.report.plots_transition import plot_differences

        if options.get("versus") is None:
            values = Request(self._source, None, by, options).groups[0].values
            options["versus"] = next(iter(values.values()), "")
        if isinstance(self._source.law, LinearLaw) and states is None:
            return plot_differences(self.mean_outcome(None, by, **options), self._source.spec)
        return plot_differences(self.occupancy(None, by, states=states, **options), self._source.spec)

    def _ordinal_law(self, report: str) -> OrdinalLaw:
        if not isinstance(self._source.law, OrdinalLaw):
            raise SpecError(
                f"{report} needs states, and a Gaussian outcome has none. Use mean_outcome or quantile_outcome."
            )
        return self._source.law


def _has_intervals(request: Request) -> bool:
    return request.source.covariance_times is not None


def _at_steps(request: Request) -> Any:
    """Picks the times reported from the grid. It is sparse, since a long grid is often reported in full."""
    from scipy.sparse import csr_array

    count = len(request.steps)
    return csr_array((np.ones(count), request.steps, np.arange(count + 1)), shape=(count, len(request.grid)))


def _occupancies(request: Request, results: int) -> Iterator[ExactOccupancy | SampledOccupancy]:
    law, cohorts = request.source.law, list(request.cohorts())
    assert isinstance(law, OrdinalLaw)
    count, work = len(law.states), sum(exact_work(law, visits) for visits, _ in cohorts)
    if law.window is not None and request.method == "exact":
        raise SpecError("With a window the states are no Markov chain, so they must be simulated. Leave out method.")
    is_quick = (count <= FEW_STATES and law.sigma_v is None) or (
        (work <= QUICK_WORK or results > MOST_RESULTS) and count <= MOST_EXACT_STATES
    )
    if request.method == "exact" or (request.method == "auto" and is_quick and law.window is None):
        refuse_past(MOST_EXACT_STATES, count, "The number of states", 'Pass method="simulation".')
        refuse_past(
            MOST_WORK, work, "The number of operations", 'Use fewer subjects or results, or method="simulation".'
        )
        return (ExactOccupancy(law, *cohort, _has_intervals(request)) for cohort in cohorts)
    paths = paths_for(len(request.source.population.start), law.size)
    request.notes.append(
        f"From {paths:,} simulated paths a group, with fixed draws. The simulation's standard error is at most "
        f"{0.5 / np.sqrt(paths):.1g} in a probability, and {1 / np.sqrt(paths):.1g} standard deviations in a mean."
    )
    return (SampledOccupancy(law, *cohort, paths) for cohort in cohorts)


def _expectations(request: Request, over_time: Any, over_states: Array, ceiling: Any) -> list[Estimates]:
    found = []
    for occupancy in _occupancies(request, over_time.shape[0] * len(over_states)):
        value = (over_time @ occupancy.probabilities @ over_states.T).ravel()
        gradient = occupancy.gradient(over_time, over_states[None]) if _has_intervals(request) else np.empty(len(value))
        value = value if ceiling is None else np.minimum(value, ceiling)
        found.append(Estimates(value, gradient.reshape(len(value), -1), ceiling))
    return found


def _quantiles(request: Request, occupancy: ExactOccupancy | SampledOccupancy, values: Array, q: Array) -> Estimates:
    cumulative = occupancy.probabilities[request.steps].cumsum(axis=1)[:, None]

    def reaching(shares: Array) -> Array:
        return np.minimum((cumulative < shares[..., None] - 1e-12).sum(axis=2), len(values) - 1)

    states = reaching(q)
    value = values[states].ravel()
    if not _has_intervals(request):
        return Estimates(value, np.zeros((len(value), 1)))
    # The cumulative probability at the highest state is 1, with no error to go by.
    below = np.arange(len(values)) <= np.minimum(states, len(values) - 2)[..., None]
    gradient = occupancy.gradient(_at_steps(request), below.astype(float)).reshape(len(value), -1)
    reach = request.normal * request.se(gradient)
    lower, upper = (values[reaching(q + sign * reach.reshape(states.shape))].ravel() for sign in (-1, 1))
    slope = (upper - lower) / np.maximum(2 * reach, 1e-300)
    return Estimates(value, -slope[:, None] * gradient, limits=(lower, upper))


def _linear(request: Request, law: LinearLaw, q: Array | None) -> list[Estimates]:
    """The quantiles `q`, or else the mean."""
    if not linear_forecast.is_normal(law):
        if request.method == "exact":
            why = "has a window or uneven volatility" if law.remedies else f"is not a straight line in {law.lag}"
            raise SpecError(f"The model {why}, so it must be simulated. Leave out method.")
        request.notes.append(f"From {linear_forecast.PATHS:,} simulated paths a group, with fixed draws.")
    forecast = linear_forecast.exact if linear_forecast.is_normal(law) else linear_forecast.sampled
    return [Estimates(*forecast(law, *cohort, request.steps, q, request.source.root)) for cohort in request.cohorts()]
