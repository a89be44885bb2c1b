"""Studies with a known truth, for measuring the diagnosis. They are drawn here, apart from the library's simulator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import most_bridge as mb


@dataclass(frozen=True)
class Scenario:
    """latent = (lag + d (time - its mean)) (memory - centre) + trend time - 0.3 treated + w u + exp(v) e

    `memory` is the window's mean of the earlier states, and `w` falls from 1 to 0.4, halfway at each visit. The linear
    outcome is the latent value, with a normal `e`. The ordinal one cuts it at `cuts`, with a logistic `e`.
    """

    name: str
    lag: float
    sigma_u: float
    cuts: tuple[float, ...] = ()
    trend: float = 0.0
    dies: bool = False  # the highest state is absorbing
    d: float = 0.0
    kappa: float = 0.0
    sigma_v: float = 0.0
    remedy: str | None = None  # the advice that should come first, if the fitted model is wrong

    def draw(self, random: np.random.Generator, subjects: int = 400, visits: int = 12) -> pd.DataFrame:
        treated, u = np.arange(subjects) % 2, random.normal(0, self.sigma_u, subjects)
        scale, centre = np.exp(random.normal(0, self.sigma_v, subjects)), 3.0 if self.cuts else 0.0
        y = np.empty((subjects, visits + 1))
        y[:, 0] = random.integers(2, 5, subjects) if self.cuts else random.normal(0, 1.5, subjects)
        for time in range(1, visits + 1):
            memory = np.average(y[:, :time], axis=1, weights=self.kappa ** np.arange(time)[::-1])
            slope, w = self.lag + self.d * (time - (visits + 1) / 2), 0.4 + 0.6 * 0.5 ** (time - 1)
            noise = random.logistic(size=subjects) if self.cuts else random.normal(size=subjects)
            latent = slope * (memory - centre) + self.trend * time - 0.3 * treated + w * u + scale * noise
            y[:, time] = 1 + np.searchsorted(self.cuts, latent) if self.cuts else latent
        dead = self.dies & (y == len(self.cuts) + 1)
        who, when = np.nonzero(dead.cumsum(axis=1) - dead == 0)
        return pd.DataFrame({"id": who, "tx": treated[who], "time": when, "y": y[who, when]})

    def fit(self, table: pd.DataFrame, formula: str = "y ~ yprev + time + tx"):
        """One lag with a constant effect and the default loading: the true model unless there is a `remedy`."""
        family, absorbing = "logit" if self.cuts else "gaussian", len(self.cuts) + 1 if self.dies else ()
        return mb.most(formula, table, subject="id", time="time", family=family, absorbing=absorbing)


LINEAR = {"lag": 0.5, "sigma_u": 1.0, "trend": -0.05}
ORDINAL = {"lag": 1.4, "sigma_u": 1.5, "cuts": (-3.3, -1.1, 1.1, 3.3)}
SCENARIOS = (
    Scenario("linear, true model", **LINEAR),
    Scenario("ordinal, ceiling", **ORDINAL, trend=0.25),
    Scenario("ordinal, heavy mortality", **ORDINAL, trend=0.03, dies=True),
    Scenario("linear, omitted d", **LINEAR, d=0.03, remedy="lag_by_time"),
    Scenario("ordinal, omitted d", **ORDINAL, d=0.08, remedy="lag_by_time"),
    Scenario("linear, longer memory", **LINEAR, kappa=0.3, remedy="window"),
    Scenario("ordinal, longer memory", **ORDINAL, kappa=0.3, remedy="window"),
    Scenario("linear, uneven volatility", **LINEAR, sigma_v=0.15, remedy="volatility"),
    Scenario("ordinal, uneven volatility", **ORDINAL, sigma_v=0.2, remedy="volatility"),
)
