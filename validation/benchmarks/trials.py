"""Inference for the unstructured fit, against mmrm. Each side fits the model and gives its table of t tests."""

from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.after_fit import SHAPES
from validation.benchmarks.nlme import MMRM, visits_trial
from validation.benchmarks.untuned import TERMS, ar1, terms_of, untidy
from validation.benchmarks.workload import Workload, in_python, in_r


def unstructured(table):
    structures = {"correlation": mb.corSymm(form="~ visit | id"), "weights": mb.varIdent(form="~ 1 | visit")}
    return mb.gls(MMRM, table, **structures)


def tests(model, table):
    fit = model(table).inference("kenward-roger")
    assert fit.pvalues is not None
    return float(np.log(fit.bse.to_numpy() * fit.df.to_numpy()).mean())


def against_mmrm(name, table, model, formula, goal=None):
    mmrm = in_r(
        f"coef(summary(mmrm({formula}, d, method = 'Kenward-Roger')))",
        answer="mean(log(result[, 'Std. Error'])) + mean(log(result[, 'df']))",
        setup="library(mmrm); d$visit <- factor(d$visit); d$id <- factor(d$id)",
    )
    note = "The answer is the mean log standard error plus the mean log degrees of freedom." if goal else ""
    return Workload(name, table, in_python(partial(tests, model)), {"mmrm": mmrm}, 5, goal, note=note)


def autoregressive(shape):
    return against_mmrm(f"Kenward-Roger on AR(1), {shape}", SHAPES[shape], ar1, f"y ~ {TERMS} + ar1(visit | id)")


WIDE = terms_of({"covariates": 50})
NAME = "Kenward-Roger on the unstructured fit, 1,000 subjects, 12 visits"
WORKLOADS = [
    against_mmrm(NAME, visits_trial, unstructured, f"{MMRM} + us(visit | id)", goal=20),
    *map(autoregressive, ("20 x 4", "3,000 x 3", "heavy dropout")),
    against_mmrm(
        "Kenward-Roger on AR(1), 50 covariates",
        partial(untidy, 200, 6, covariates=50),
        partial(ar1, terms=WIDE),
        f"y ~ {WIDE} + ar1(visit | id)",
    ),
]
