"""Simulated studies for the recovery studies and benchmarks of the linear models."""

from collections.abc import Callable

import numpy as np
import pandas as pd

# A correlation as a function of lag and midpoint, written out here so that it owes nothing to the library.
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
COEFFICIENTS = {"(Intercept)": 10.0, "time": 0.3, "txtreated": -0.5, "time:txtreated": -0.1}


def floor_exp(k: float, a: float, b: float) -> Rule:
    return lambda lag, midpoint: k + (1 - k) * np.exp(-np.exp(a + b * midpoint) * lag)


def lin_time(k: float, a: float, b: float) -> Rule:
    return lambda lag, midpoint: np.tanh(k + a * lag + b * midpoint)


def correlated_study(
    random: np.random.Generator,
    subjects: int,
    rule: Rule,
    *,
    visits: tuple[int, int] = (6, 12),
    own_times: bool = False,
    effects: tuple[float, float] = (0.0, 0.0),
) -> pd.DataFrame:
    """Two arms with dropout, the mean in `COEFFICIENTS` and sigma 2. `effects` are the SDs of intercept and slope."""
    time = np.tile(np.arange(float(visits[1])), (subjects, 1))
    if own_times:
        time = (time + random.uniform(0, 0.8, time.shape)).round(4)
    correlation = rule(np.abs(time[:, :, None] - time[:, None]), (time[:, :, None] + time[:, None]) / 2)
    correlation[:, *np.diag_indices(visits[1])] = 1
    errors = (np.linalg.cholesky(correlation) @ random.standard_normal((*time.shape, 1)))[:, :, 0]
    treated = np.arange(subjects)[:, None] % 2
    intercept, slope = random.normal(0, effects, (subjects, 2)).T[:, :, None]
    mean = np.tensordot(list(COEFFICIENTS.values()), np.broadcast_arrays(1, time, treated, time * treated), 1)
    y = mean + intercept + slope * time + 2 * errors
    seen = np.arange(visits[1]) < random.integers(visits[0], visits[1] + 1, (subjects, 1))
    subject = seen.nonzero()[0]
    tx = np.array(["control", "treated"])[subject % 2]
    return pd.DataFrame({"id": subject + 1, "tx": tx, "time": time[seen], "y": y[seen]})
