"""Seeded two-arm trials in long form, drawn from MOST models with a decaying loading."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from most_bridge.errors import SpecError, is_number, refuse_past, require, require_count, require_flags

MAX_ROWS = 100_000_000


def simulated_trial(
    subjects: int = 200,
    times: Sequence[float] = (1, 2, 3, 4, 5, 6, 7, 8),
    *,
    dropout: float = 0.03,
    own_times: bool = False,
    seed: int = 1,
) -> pd.DataFrame:
    """A symptom score, with columns id, tx ("control" or "treated"), time and y, and a baseline row at time 0.

    The baseline is N(50, 8^2), and after it

        y = 24 + 0.5 yprev - 0.2 time - 2 treated + w u + e,    u ~ N(0, 6^2),    e ~ N(0, 3^2)
        w = 0.35 + 0.65 * 0.5^(time - the subject's first follow-up time)

    `dropout` is the chance of leaving before each follow-up after the first. With `own_times`, each visit moves by
    up to 40% of the shortest gap in the schedule.
    """
    require_flags(own_times=own_times)
    random, schedule = _start(subjects, times, dropout, seed)
    time = np.tile(schedule, (subjects, 1))
    if own_times:
        time[:, 1:] += random.uniform(-0.4, 0.4, (subjects, len(schedule) - 1)) * np.diff(schedule).min()
    treated = random.permutation(subjects) % 2
    effect = random.normal(0, 6, subjects)
    y = np.empty(time.shape)
    y[:, 0] = random.normal(50, 8, subjects)
    for visit in range(1, len(schedule)):
        loading = 0.35 + 0.65 * 0.5 ** (time[:, visit] - time[:, 1])
        mean = 24 + 0.5 * y[:, visit - 1] - 0.2 * time[:, visit] - 2 * treated + loading * effect
        y[:, visit] = random.normal(mean, 3)
    return _long_form(treated, time, y.round(2), _stays(random, time.shape, dropout))


def simulated_ordinal_trial(
    subjects: int = 200, times: Sequence[float] = (1, 2, 3, 4, 5, 6, 7, 8), *, dropout: float = 0.01, seed: int = 1
) -> pd.DataFrame:
    """A clinical state y: 1 at home, 2 on a ward, 3 on oxygen, 4 on a ventilator, 5 dead. The columns are as in
    `simulated_trial`. Subjects start in states 2 to 4, and their rows end at death.

        logit P(y >= level) = (-1.2, -3.6, -5.8, -8)[level] + 1.4 yprev - 0.08 time - 0.6 treated + w u
        u ~ N(0, 2^2),    w = 0.3 + 0.7 * 0.5^(time - first follow-up time)
    """
    random, schedule = _start(subjects, times, dropout, seed)
    time = np.tile(schedule, (subjects, 1))
    treated = random.permutation(subjects) % 2
    effect = random.normal(0, 2, subjects)
    y = np.empty(time.shape, dtype=np.int64)
    y[:, 0] = random.choice([2, 3, 4], subjects, p=[0.35, 0.45, 0.2])
    observed = _stays(random, time.shape, dropout)
    for visit in range(1, len(schedule)):
        loading = 0.3 + 0.7 * 0.5 ** (schedule[visit] - schedule[1])
        location = 1.4 * y[:, visit - 1] - 0.08 * schedule[visit] - 0.6 * treated + loading * effect
        y[:, visit] = 1 + np.searchsorted([1.2, 3.6, 5.8, 8], random.logistic(location))
        observed[:, visit] &= observed[:, visit - 1] & (y[:, visit - 1] < 5)
    return _long_form(treated, time, y, observed)


def _start(subjects: int, times: Sequence[float], dropout: float, seed: int) -> tuple[np.random.Generator, np.ndarray]:
    require_count("subjects", subjects, 2)
    require_count("seed", seed, 0)
    require(is_number(dropout) and 0 <= dropout < 1, "dropout", dropout, "a chance at each visit, from 0 to below 1")
    try:
        schedule = np.array([0, *times], dtype=float)
    except (TypeError, ValueError):
        schedule = np.zeros(1)
    if len(schedule) < 2 or not np.isfinite(schedule).all() or (np.diff(schedule) <= 0).any():
        raise SpecError(f"times must list the follow-up times, rising and after 0, not {times!r:.80}.")
    refuse_past(MAX_ROWS, subjects * len(schedule), "The number of rows", "Simulate fewer subjects or visits.")
    return np.random.default_rng(seed), schedule


def _stays(random: np.random.Generator, shape: tuple[int, ...], dropout: float) -> np.ndarray:
    stays = random.random(shape) >= dropout
    stays[:, :2] = True
    return np.logical_and.accumulate(stays, axis=1)


def _long_form(treated: np.ndarray, time: np.ndarray, y: np.ndarray, observed: np.ndarray) -> pd.DataFrame:
    subject = observed.nonzero()[0]
    tx = np.array(["control", "treated"], dtype=object)[treated[subject]]
    return pd.DataFrame({"id": subject + 1, "tx": tx, "time": time[observed], "y": y[observed]})
