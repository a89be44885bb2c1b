"""Ordinal fits against rms and ordinal. Both sides start from a table of transitions, and end with standard errors."""

from functools import cache, partial

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.benchmarks.workload import MemoryLimit, Workload, in_python, in_r

FORMULA = "y ~ yprev + time * tx + age"
SETUP = "library(rms); library(ordinal); d$id <- factor(d$id); d$state <- ordered(d$y)"
COLUMNS = [f"x{column}" for column in range(10)]


@cache
def trial(subjects: int, days: int = 28) -> pd.DataFrame:
    """Transitions among six states, the last absorbing, with a decaying loading and ages in whole years."""
    random = np.random.default_rng(1)
    y, tx = np.empty((subjects, days + 1), dtype=int), np.arange(subjects) % 2
    age, effect = random.normal(60, 10, subjects).round(), random.normal(0, 1.5, subjects)
    y[:, 0] = random.integers(2, 6, subjects)
    for day in range(1, days + 1):
        loading = 0.4 + 0.6 * 0.8 ** (day - 1)
        location = 1.7 * y[:, day - 1] - 0.02 * day - 0.3 * tx + 0.02 * (age - 60) + loading * effect
        drawn = 1 + np.searchsorted([2, 4.5, 7, 9.5, 13.5], random.logistic(location))
        y[:, day] = np.where(y[:, day - 1] == 6, 6, drawn)
    subject, day = np.nonzero(y[:, :-1] < 6)
    previous = pd.Categorical.from_codes(y[subject, day] - 1, range(1, 6))
    columns = {"id": subject, "time": day + 1, "tx": tx[subject], "age": age[subject]}
    return pd.DataFrame(columns | {"yprev": previous, "y": y[subject, day + 1]})


def continuous(count: int) -> pd.DataFrame:
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(count, 10)), columns=COLUMNS)
    subject = np.arange(count) // 10
    latent = 0.3 * table.sum(axis=1) + random.normal(size=count)[subject] + random.logistic(size=count)
    # Ranks, because rms would round close values into ties.
    return table.assign(id=subject, y=latent.rank() / 8)


def with_errors(fit) -> float:
    assert np.isfinite(fit.bse).all()
    return fit.llf


def transition_fit(loading: str, table: pd.DataFrame):
    return mb.most(FORMULA, table, subject="id", time="time", previous="yprev", absorbing=6, loading=loading)


def ours(loading: str):
    return in_python(lambda table: with_errors(transition_fit(loading, table)))


@cache
def _clmm() -> tuple[float, float]:
    code = "clmm(state ~ yprev + time * tx + age + (1 | id), data = d, nAGQ = 11)"
    return in_r(code, setup=SETUP)(trial(500))


def clmm(table: pd.DataFrame) -> tuple[float, float]:
    """One run, of about a minute, serves both workloads."""
    return _clmm()


def decay(table: pd.DataFrame) -> tuple[float, float]:
    """clmm cannot fit this model, so the answer compared is that of the flat fit, which decay must not fall below."""
    seconds, loglik = ours("decay")(table)
    return seconds, min(loglik, transition_fit("flat", table).llf)


def million_rows() -> None:
    table = trial(37_000)
    assert len(table) > 1_000_000
    with_errors(transition_fit("decay", table))


def distinct_outcomes() -> None:
    with_errors(mb.orm(f"y ~ {' + '.join(COLUMNS)}", continuous(50_000), random="~ 1 | id"))


ORM = in_r(f"{{fit <- orm({FORMULA}, d); vcov(fit); fit}}", setup=SETUP)
CLM = in_r("clm(state ~ yprev + time * tx + age, data = d)", setup=SETUP)
ORM_FIT = in_r(
    "orm.fit(x, d$y)", "-result$deviance[[length(result$deviance)]] / 2", "library(rms); x <- as.matrix(d[1:10])"
)
CLUSTERED = "Ours includes clustered standard errors; R's does not."
WORKLOADS = [
    Workload(
        "ordinal, no random effect, 500 x 28",
        partial(trial, 500),
        ours("none"),
        {"orm": ORM, "clm": CLM},
        3,
        8,
        note=CLUSTERED,
    ),
    Workload(
        "ordinal, no random effect, 10,000 x 28",
        partial(trial, 10_000),
        ours("none"),
        {"orm": ORM},
        10,
        25,
        note=CLUSTERED,
    ),
    Workload(
        "ordinal, 100,000 distinct outcomes, 10 covariates",
        partial(continuous, 100_000),
        in_python(lambda table: with_errors(mb.orm(f"y ~ {' + '.join(COLUMNS)}", table))),
        {"orm.fit": ORM_FIT},
        10,
        20,
        note="Ours includes every intercept's standard error; R's has none.",
    ),
    Workload("ordinal, flat, 500 x 28", partial(trial, 500), ours("flat"), {"clmm, 11 nodes": clmm}, 300, 1000),
    Workload(
        "ordinal, decay with its search, 500 x 28",
        partial(trial, 500),
        decay,
        {"clmm, 11 nodes": clmm},
        100,
        300,
        note="R's time is that of the flat model, as clmm cannot fit decay.",
    ),
]
MEMORY_LIMITS = [
    MemoryLimit("ordinal, decay, one million rows", million_rows, 2.0),
    MemoryLimit("ordinal, random intercept, 50,000 distinct outcomes", distinct_outcomes, 2.0),
]
