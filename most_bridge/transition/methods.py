"""What a `most` fit can do by following its subjects through time."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.models.fit import Fit, check_level
from most_bridge.transition.loading_curve import loading_curve
from most_bridge.transition.occupancy.linear_forecast import covariance_root
from most_bridge.transition.occupancy.population import study_population
from most_bridge.transition.occupancy.reports import Reports
from most_bridge.transition.occupancy.request import Source
from most_bridge.transition.simulation.simulator import Simulator
from most_bridge.transition.simulation.study import Study
from most_bridge.transition.table import KnownStates

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TransitionMethods(Reports):
    """The methods that linear and ordinal `most` fits share."""

    @cached_property
    def _study(self) -> Study:
        return Study(self)

    @cached_property
    def _source(self: Any) -> Source:  # type: ignore[override]
        law, population = self._study.law, study_population(self._study)
        notes = []
        if self.boundary or self.unidentified:
            names = ", ".join(name for _, name in (*self.boundary, *self.unidentified))
            notes.append(f"The intervals treat as known what is on a boundary or not identified: {names}.")
        if self.spec.family == "gaussian":
            root = self.covariance_root if self.spec.remedies else covariance_root(self)
            return Source(self.spec, law, population, np.asarray, root, tuple(notes))
        if self.separated:
            notes.append("Transitions that separation puts at probability 0 count as impossible, with no uncertainty.")
        return Source(self.spec, law, population, self.covariance_times, None, tuple(notes))

    @cached_property
    def simulator(self) -> Simulator:
        """What `simulate` draws from, for those who want many studies as arrays."""
        return Simulator(self._study)

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """A new study from the fitted model, with the real subjects' baselines, covariates and visit times.

        Each subject gets a new random effect, and each outcome becomes the next lag. Rows end at an absorbing state;
        a subject who really ended early goes on as the study would have. Outcomes that the study missed stay empty.
        The table has the layout of the fitted one, so `refit` takes it. Columns other than the outcome are copied.
        """
        return self.simulator.table(seed)

    def refit(self: Any, simulated: Any) -> Any:
        """Fit the same model to a table from `simulate`, even one in which nobody reaches an absorbing state."""
        twin = copy.copy(self)
        twin.spec = replace(self.spec, absorbing=KnownStates(self.spec.absorbing))
        return Fit.refit(twin, simulated)

    def diagnose(
        self,
        replicates: int = 200,
        *,
        seed: Any = None,
        scores: str | None = None,
        alpha: float = 0.05,
        workers: int | None = None,
    ) -> Any:
        """Whether studies simulated from the fit have the data's correlation pattern, and what to change if not."""
        from most_bridge.transition.diagnosis.running import diagnose

        return diagnose(self, replicates, seed=seed, scores=scores, alpha=alpha, workers=workers)

    def implied(self, times: Any = None, *, baseline: str = "fresh", at: Any = None) -> Any:
        """The variances and correlations that a linear fit implies, in closed form."""
        from most_bridge.transition.closed_forms import implied_by_fit

        return implied_by_fit(self, times, baseline=baseline, at=at)

    def observed_transitions(self, replicates: int = 200, *, seed: Any = 1, workers: int | None = None) -> pd.DataFrame:
        """The share of the transitions from each state that go to each other one, `observed` and `fitted`.

        The fitted share is that of studies simulated from the fit, and 95% of them lie between `lower` and `upper`.
        An outcome with more than 10 values is cut into fifths.
        """
        from most_bridge.transition.observed import observed_transitions

        return observed_transitions(self.simulator, replicates, seed, workers)

    def loading_curve(self: Any, level: float = 0.95) -> pd.DataFrame:
        """`sigma_u w` by the time `elapsed` since the first follow-up, with pointwise Wald intervals."""
        from scipy.special import ndtri

        check_level(level)
        return loading_curve(self._source, self.transitions, float(ndtri((1 + level) / 2)))

    def rho_profile(self) -> pd.DataFrame:
        """For `decay`, the highest log-likelihood `llf` at about 20 values of `rho`, the estimate among them."""
        from most_bridge.transition.rho_profile import rho_profile

        return rho_profile(self)

    def plot_transitions(self: Any, replicates: int = 200, *, seed: Any = 1, workers: int | None = None) -> "Figure":
        """`observed_transitions`, in a panel for each previous state."""
        from most_bridge.report.plots_transition import plot_transitions

        return plot_transitions(self.observed_transitions(replicates, seed=seed, workers=workers), self.spec)

    def plot_loading(self: Any, level: float = 0.95) -> "Figure":
        """`loading_curve`, with its band."""
        from most_bridge.report.plots_transition import plot_loading

        return plot_loading(self.loading_curve(level), self.spec)

    def plot_rho_profile(self: Any) -> "Figure":
        """`rho_profile`, with the estimate and the level that bounds a 95% interval."""
        from most_bridge.report.plots_transition import plot_rho_profile

        return plot_rho_profile(self.rho_profile(), float(self.loading_params["rho"]), self.llf)
