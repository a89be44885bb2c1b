"""gls, lme and the linear transition model. Our time includes the intervals, as nlme's includes their Hessian."""

import importlib.util
import warnings

import numpy as np

import most_bridge as mb
from validation.benchmarks.workload import MemoryLimit, Workload, in_python, in_r
from validation.designs import correlated_study, floor_exp

FORMULA = "y ~ time * tx"
CYCLE = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time)"


def whole(fit):
    """The log-likelihood, once the standard errors of every parameter are in hand."""
    assert fit.bse is not None and fit.surface.uncertainty is not None
    return fit.llf


def study(subjects=1000, rule=(0.3, -1.0, 0.04), **design):
    return lambda: correlated_study(np.random.default_rng(2027), subjects, floor_exp(*rule), **design)


def floor(table):
    return whole(mb.gls(FORMULA, table, correlation=mb.corFloorExp(form="~ time | id")))


def car1(table):
    return whole(mb.lme(FORMULA, table, random="~ 1 | id", correlation=mb.corCAR1(form="~ time | id")))


def slope(table):
    return whole(mb.lme(FORMULA, table, random="~ time | id"))


def ar1(table):
    return whole(mb.gls(FORMULA, table, correlation=mb.corAR1(form="~ 1 | id")))


def decay(table):
    return whole(mb.most("y ~ yprev + time + tx", table, subject="id", time="time", family="gaussian"))


def ovary(table):
    return whole(mb.lme(CYCLE, table, random="~ 1 | Mare", correlation=mb.corAR1()))


def with_errors(result):
    assert result.bse is not None
    return result.llf


def mixedlm_rs(table, formula=FORMULA):
    import mixedlm_rs

    return with_errors(mixedlm_rs.mixedlm(formula, table, groups="id", re_formula="~time").fit())


def statsmodels(table):
    import statsmodels.formula.api

    with warnings.catch_warnings(action="ignore"):
        return with_errors(statsmodels.formula.api.mixedlm(FORMULA, table, groups="id", re_formula="~time").fit())


def interlace(table):
    import interlace

    return interlace.fit(FORMULA, table, random=["(1 + time | id)"]).llf


def python_gls(table):
    import python_gls.correlation

    result = python_gls.GLS.from_formula(FORMULA, table, correlation=python_gls.correlation.CorAR1(), groups="id").fit()
    assert result.bse is not None
    return result.loglik


def installed(**jobs):
    """Contenders for those of these packages that are here: the benchmarks environment has them all."""
    names = {"mixedlm_rs": "mixedlm-rs", "interlace": "interlace-lme", "python_gls": "python-gls"}
    return {names.get(name, name): in_python(job) for name, job in jobs.items() if importlib.util.find_spec(name)}


R_FLOOR = {"nlme": in_r(f"gls({FORMULA}, d, correlation = corFloorExp(form = ~ time | id))")}
R_DECAY = 'most_lme(y ~ yprev + time + tx, most_transitions(d, ~y, "id", "time"), "id")'
WORKLOADS = [
    Workload("gls + corFloorExp, 1,000 subjects, shared visits", study(), in_python(floor), R_FLOOR, 200, 500),
    Workload("gls + corFloorExp, own visit times", study(own_times=True), in_python(floor), R_FLOOR, 40, 100),
    Workload(
        "lme + corCAR1, own visit times",
        study(rule=(0, -0.7, 0), own_times=True, effects=(1.5, 0)),
        in_python(car1),
        {"nlme": in_r(f"lme({FORMULA}, d, ~ 1 | id, correlation = corCAR1(form = ~ time | id))")},
        10,
        30,
    ),
    Workload(
        "lme, random slope, own visit times",
        study(rule=(0, 9, 0), own_times=True, effects=(2, 0.3)),
        in_python(slope),
        {"nlme": in_r(f"lme({FORMULA}, d, ~ time | id)"), **installed(mixedlm_rs=mixedlm_rs)},
        4,
        10,
        installed(statsmodels=statsmodels, interlace=interlace),
        note="interlace-lme runs without its optional CHOLMOD path, which was faster here but gave another answer.",
    ),
    Workload(
        "gls + corAR1, shared visits",
        study(rule=(0, -0.7, 0)),
        in_python(ar1),
        {"nlme": in_r(f"gls({FORMULA}, d, correlation = corAR1(form = ~ 1 | id))")},
        10,
        rivals=installed(python_gls=python_gls),
    ),
    Workload(
        "linear MOST, decay, 500 x 10",
        lambda: mb.datasets.simulated_trial(500, range(1, 11), seed=2027),
        in_python(decay),
        {"profiled lme": in_r(R_DECAY, "result$logLik")},
        30,
        100,
    ),
    Workload(
        "Ovary, lme + corAR1",
        lambda: mb.datasets.load("Ovary"),
        in_python(ovary),
        {"nlme": in_r(f"lme({CYCLE}, d, ~ 1 | Mare, correlation = corAR1())")},
        2,
        5,
    ),
]


def million_floor():
    return floor(study(112_000, own_times=True)())


def million_car1():
    return car1(study(112_000, rule=(0, -0.7, 0), own_times=True, effects=(1.5, 0))())


def million_decay():
    return decay(mb.datasets.simulated_trial(115_000, range(1, 11), own_times=True))


MEMORY_LIMITS = [
    MemoryLimit("gls + corFloorExp, 1,000,000 rows, own visit times", million_floor, 1),
    MemoryLimit("lme + corCAR1, 1,000,000 rows, own visit times", million_car1, 1),
    MemoryLimit("linear MOST, decay, 1,000,000 rows, own visit times", million_decay, 1),
]
