"""Simulated subjects who each follow their own continuous-time process."""

import numpy as np
import pandas as pd

from most_bridge.datasets.simulated import MAX_ROWS
from most_bridge.errors import refuse_past, require_count, require_flags, require_number

NAMES = ["drift", "diffusion", "t0_mean", "mean"]
# Of the raw values. Slow subjects tend to be quiet and to sit high.
CENTRE = np.array([1.0, 0.0, 0.5, 5.0])
SD = np.array([0.7, 0.4, 1.0, 1.0])
CORRELATION = np.array([[1, -0.5, 0.2, 0.6], [-0.5, 1, 0, -0.5], [0.2, 0, 1, 0.3], [0.6, -0.5, 0.3, 1]])


def simulated_dynamics(
    subjects: int = 50,
    visits: int = 80,
    *,
    seed: int = 1,
    regular: bool = False,
    spread: float = 1.0,
    error: float = 0.4,
) -> pd.DataFrame:
    """Columns id, time and y, and each subject's true drift, diffusion, t0_mean and mean.

    Gaps are 1, or uniform between 0.4 and 1.6. `spread` multiplies the SDs between subjects.
    """
    for name, value, least in (("subjects", subjects, 1), ("visits", visits, 1), ("seed", seed, 0)):
        require_count(name, value, least)
    require_number("spread", spread, 0, 100)
    require_number("error", error, 0, 100)
    require_flags(regular=regular)
    refuse_past(MAX_ROWS, int(subjects) * int(visits), "The number of rows", "Simulate fewer subjects or visits.")
    generator = np.random.default_rng(seed)
    raw = CENTRE + spread * SD * (generator.standard_normal((subjects, 4)) @ np.linalg.cholesky(CORRELATION).T)
    drift, diffusion = -np.logaddexp(0, -raw[:, 0]), np.logaddexp(0, raw[:, 1])
    gaps = np.ones((visits, subjects)) if regular else generator.uniform(0.4, 1.6, (visits, subjects))
    gaps[0] = 0
    y, eta = np.empty((visits, subjects)), raw[:, 2]
    for visit, gap in enumerate(gaps):
        shock, slip = generator.standard_normal((2, subjects))
        eta = np.exp(drift * gap) * eta + diffusion * np.sqrt(np.expm1(2 * drift * gap) / (2 * drift)) * shock
        y[visit] = eta + raw[:, 3] + error * slip
    columns = {"id": np.arange(1, subjects + 1).repeat(visits), "time": gaps.cumsum(axis=0).T.ravel(), "y": y.T.ravel()}
    truth = (drift, diffusion, raw[:, 2], raw[:, 3])
    return pd.DataFrame(columns | {name: values.repeat(visits) for name, values in zip(NAMES, truth)})
