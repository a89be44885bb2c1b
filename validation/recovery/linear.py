"""The three new correlation structures and the linear transition model, at 300 subjects."""

from functools import partial

import most_bridge as mb
from validation.designs import COEFFICIENTS, correlated_study, floor_exp, lin_time
from validation.recovery.study import Study, intervals_by_name


def fit_structure(name, generator):
    table = correlated_study(generator, 300, RULES[name], own_times=name == "corFloorExp")
    return mb.gls("y ~ time * tx", table, correlation=getattr(mb, name)(form="~ time | id"))


def fit_decay(generator):
    table = mb.datasets.simulated_trial(300, seed=int(generator.integers(2**32)))
    return mb.most("y ~ yprev + time + tx", table, subject="id", time="time", family="gaussian")


def replicate(name, generator):
    return intervals_by_name(FITS[name](generator))


TRUTHS = {
    "corFloorExp": {"k": 0.3, "a": -1.0, "b": 0.05},
    "corExpNonIso": {"a": -1.2, "b": 0.06},
    "corLinTime": {"k": 0.8, "a": -0.06, "b": 0.02},
}
RULES = {
    "corFloorExp": floor_exp(**TRUTHS["corFloorExp"]),
    "corExpNonIso": floor_exp(0, **TRUTHS["corExpNonIso"]),
    "corLinTime": lin_time(**TRUTHS["corLinTime"]),
}
TRANSITION = {"(Intercept)": 24.0, "yprev": 0.5, "time": -0.2, "txtreated": -2.0}
FITS = {f"gls with {name}": partial(fit_structure, name) for name in TRUTHS} | {"linear MOST with decay": fit_decay}
STUDIES = [
    *(
        Study(
            f"gls with {name}",
            f"300 subjects with 6 to 12 visits{', at their own times' * (name == 'corFloorExp')}, by REML.",
            COEFFICIENTS | truth | {"sigma": 2.0},
            partial(replicate, f"gls with {name}"),
            tuple(COEFFICIENTS),
            2000,
        )
        for name, truth in TRUTHS.items()
    ),
    Study(
        "linear MOST with decay",
        "300 subjects with 8 follow-ups and 3% dropout at each.",
        TRANSITION | {"sigma_u": 6.0, "w_inf": 0.35, "rho": 0.5, "sigma": 3.0},
        partial(replicate, "linear MOST with decay"),
        tuple(TRANSITION),
        2000,
    ),
]
