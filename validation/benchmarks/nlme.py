"""nlme's other structures: unstructured covariance against mmrm, long series, and the fits of its book."""

from functools import partial

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.benchmarks.linear import whole
from validation.benchmarks.workload import MemoryLimit, Workload, in_python, in_r
from validation.designs import correlated_study, floor_exp

MMRM = "y ~ baseline + tx * visit"


def visits_trial(missed=0.0):
    """1,000 subjects at 12 visits, with a spread that grows, dropout from the sixth, and perhaps visits missed."""
    random = np.random.default_rng(2027)
    table = correlated_study(random, 1000, floor_exp(0.3, -1.0, 0.04))
    baseline = random.normal(size=1001)[table["id"]]
    y = (table["y"] - 10) * (1 + table["time"] / 20) + 0.5 * baseline
    visit, subject = (pd.Categorical(table[name].astype(int)) for name in ("time", "id"))
    table = table.assign(y=y, baseline=baseline, visit=visit, id=subject, tx=pd.Categorical(table["tx"]))
    return table[random.random(len(table)) >= missed]


def unstructured(table):
    structures = {"correlation": mb.corSymm(form="~ visit | id"), "weights": mb.varIdent(form="~ 1 | visit")}
    return whole(mb.gls(MMRM, table, **structures))


def long_series(series, length, theta=0.0, missed=0.0):
    """ARMA(1, 1) errors with Phi 0.7, about a level for each series."""
    from scipy.signal import lfilter

    random = np.random.default_rng(2027)
    errors = lfilter([1, theta], [1, -0.7], random.normal(size=(series, length))) + random.normal(size=(series, 1))
    x = random.normal(size=errors.size)
    subject, time = np.divmod(np.arange(errors.size), length)
    table = pd.DataFrame({"id": subject, "time": time, "x": x, "y": 1 + 0.5 * x + errors.ravel()})
    return table[random.random(len(table)) >= missed]


def series_with_levels(table):
    return whole(mb.lme("y ~ x", table, random="~ 1 | id", correlation=mb.corAR1()))


def million_rows(correlation, rows=1_000_000, **design):
    return whole(mb.gls("y ~ x", long_series(1, rows, **design), correlation=correlation))


def against_mmrm(name, table):
    peer = in_r(f"mmrm({MMRM} + us(visit | id), d)", setup="library(mmrm)")
    note = "mmrm stops within 0.01 of the maximum log-likelihood."
    return Workload(name, table, in_python(unstructured), {"mmrm": peer}, 10, 30, tolerance=0.01, note=note)


WORKLOADS = [
    against_mmrm("unstructured, 1,000 subjects, 12 visits, dropout", visits_trial),
    Workload(
        "lme + corAR1, 10 series of 1,000",
        partial(long_series, 10, 1000),
        in_python(series_with_levels),
        {"nlme": in_r("lme(y ~ x, d, ~ 1 | id, correlation = corAR1())")},
        300,
        1000,
    ),
]

MEMORY_LIMITS = [
    MemoryLimit("gls + corAR1, one series of 1,000,000 rows", partial(million_rows, mb.corAR1(form="~ time")), 1),
    MemoryLimit(
        "gls + corARMA(1, 1), one series of 1,000,000 rows with gaps",
        partial(million_rows, mb.corARMA(form="~ time", p=1, q=1), 1_112_000, theta=0.3, missed=0.1),
        1,
    ),
    MemoryLimit(
        "gls + corExp with a nugget, one series of 1,000,000 rows",
        partial(million_rows, mb.corExp(form="~ time", nugget=True), theta=-0.3),
        1,
    ),
]
