"""What a `most` fit can do by following its subjects through time."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from most_bridge.transition.simulation import Simulator
    from most_bridge.transition.study import Study


class TransitionMethods:
    """The methods that linear and ordinal `most` fits share."""

    @cached_property
    def _study(self) -> "Study":
        from most_bridge.transition.study import Study

        return Study(self)

    @cached_property
    def simulator(self) -> "Simulator":
        """What `simulate` draws from, for those who want many studies as arrays."""
        from most_bridge.transition.simulation import Simulator

        return Simulator(self._study)

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """A new study from the fitted model, with the real subjects' baselines, covariates and visit times.

        Each subject gets a new random effect, and each outcome becomes the next lag. Rows end at an absorbing state;
        a subject who really ended early goes on as the study would have. Outcomes that the study missed stay empty.
        The table has the layout of the fitted one, so `refit` takes it. Columns other than the outcome are copied.
        """
        return self.simulator.table(seed)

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
        from most_bridge.transition.diagnosis import diagnose

        return diagnose(self, replicates, seed=seed, scores=scores, alpha=alpha, workers=workers)

    def implied(self, times: Any = None, *, baseline: str = "fresh", at: Any = None) -> Any:
        """The variances and correlations that a linear fit implies, in closed form."""
        from most_bridge.transition.closed_forms import implied_by_fit

        return implied_by_fit(self, times, baseline=baseline, at=at)
