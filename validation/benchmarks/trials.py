"""Inference for the unstructured fit, against mmrm. Each side fits the model and gives its table of t tests."""

from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.nlme import MMRM, visits_trial
from validation.benchmarks.workload import Workload, in_python, in_r


def tests(method, table):
    structures = {"correlation": mb.corSymm(form="~ visit | id"), "weights": mb.varIdent(form="~ 1 | visit")}
    fit = mb.gls(MMRM, table, **structures).inference(method)
    assert fit.pvalues is not None
    return float(np.log(fit.bse).mean() + np.log(fit.df).mean())


def against_mmrm(name, table, method, options):
    peer = in_r(
        f"coef(summary(mmrm({MMRM} + us(visit | id), d, {options})))",
        answer="mean(log(result[, 'Std. Error'])) + mean(log(result[, 'df']))",
        setup="library(mmrm)",
    )
    note = "The answer is the mean log standard error plus the mean log degrees of freedom."
    return Workload(name, table, in_python(partial(tests, method)), {"mmrm": peer}, 5, 20, note=note)


KENWARD_ROGER = ("kenward-roger", "method = 'Kenward-Roger'")
WORKLOADS = [
    against_mmrm("Kenward-Roger on the unstructured fit, 1,000 subjects, 12 visits", visits_trial, *KENWARD_ROGER),
]
