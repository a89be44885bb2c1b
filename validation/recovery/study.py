"""What a recovery study is: simulate from known parameters, fit, and see how near the fits come."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from most_bridge.inference.replicates import run_replicates
from most_bridge.models.fit import Fit


@dataclass(frozen=True)
class Study:
    """`replicate` simulates and fits one study. It returns `lower`, `estimate` and `upper` for each key of `truth`.

    The 95% intervals of the keys in `covered` must cover 93% to 97% of the time.
    """

    name: str
    design: str
    truth: dict[str, float]
    replicate: Callable[[np.random.Generator], pd.DataFrame]
    covered: tuple[str, ...] = ()
    replicates: int = 1000

    def run(self, replicates: int | None = None, seed: int = 1, workers: int | None = None) -> pd.DataFrame:
        """Bias, RMSE and coverage. Coverage is among the fits that gave an interval, which are counted."""
        done = run_replicates(
            self.replicate, replicates or self.replicates, seed=seed, workers=workers, description=self.name
        )
        names, truth = list(self.truth), np.array(list(self.truth.values()))
        columns = ["lower", "estimate", "upper"]
        lower, estimate, upper = np.moveaxis([table.loc[names, columns].to_numpy(float) for table in done.values], 2, 0)
        intervals = (~np.isnan(lower)).sum(axis=0)
        summary = {
            "truth": truth,
            "bias": np.nanmean(estimate - truth, axis=0),
            "rmse": np.sqrt(np.nanmean((estimate - truth) ** 2, axis=0)),
            "coverage": ((lower <= truth) & (truth <= upper)).sum(axis=0) / np.where(intervals, intervals, np.nan),
            "intervals": intervals,
            "failures": len(done.failures),
        }
        return pd.DataFrame(summary, index=pd.Index(names, name="parameter"))


def intervals_by_name(fit: Fit) -> pd.DataFrame:
    return fit.intervals().droplevel("component")
