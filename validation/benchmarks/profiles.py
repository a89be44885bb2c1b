"""Profile-likelihood limits, against lme4, ordinal and glmmTMB. Each side fits the model and finds every limit."""

from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.untuned import TERMS, terms_of, untidy
from validation.benchmarks.workload import Workload, in_python, in_r
from validation.latent_tables import latent_study

NOTE = "The answers compared are the limits."


def limits(fit):
    """In ascending order, which frees the comparison from each program's order of parameters."""
    found = fit.intervals(method="profile")
    return np.sort(found[["lower", "upper"]].to_numpy(), axis=None)


def against(name, table, ours, peer, code, answer="result"):
    theirs = in_r(f"suppressMessages({code})", answer=f"sort(as.vector({answer}))", setup=f"library({peer})")
    return Workload(f"profile limits, {name}", table, in_python(ours), {peer: theirs}, 1, note=NOTE)


def mixed(name, table, formula, bar):
    def ours(table):
        return limits(mb.lme(formula, table, random=f"~ {bar}", method="ML"))

    return against(name, table, ours, "lme4", f"confint(lmer({formula} + ({bar}), d, REML = FALSE))")


def ordinal(shape, subjects, visits, **design):
    terms = terms_of(design)

    def ours(table):
        found = mb.orm(f"state ~ {terms}", table).intervals(method="profile")
        # clm does not profile the intercepts.
        return np.sort(found.iloc[table["state"].nunique() - 1 :, [0, 2]].to_numpy(), axis=None)

    table = partial(untidy, subjects, visits, **design)
    return against(f"orm, {shape}", table, ours, "ordinal", f"confint(clm(ordered(state) ~ {terms}, data = d))")


def counts(subjects, visits):
    def ours(table):
        return limits(mb.glmm("y ~ tx + x", table, family="poisson", random="~ 1 | id"))

    code = "confint(glmmTMB(y ~ tx + x + (1 | id), d, poisson), method = 'profile')"
    answer = "rbind(result[1:3, 1:2], exp(result[4, 1:2]))"
    table = partial(latent_study, "poisson", subjects, visits)
    return against(f"glmm, Poisson, {subjects} x {visits}", table, ours, "glmmTMB", code, answer)


WORKLOADS = [
    mixed("lme, random intercept, 20 x 4", partial(untidy, 20, 4), f"y ~ {TERMS}", "1 | id"),
    mixed("lme, random intercept, 3,000 x 3", partial(untidy, 3000, 3), f"y ~ {TERMS}", "1 | id"),
    mixed("lme, random slope, 30 x 8", partial(untidy, 30, 8), "y ~ time", "time | id"),
    ordinal("20 x 4", 20, 4),
    ordinal("3,000 x 3", 3000, 3),
    ordinal("20 covariates", 200, 6, covariates=20),
    counts(20, 4),
    counts(200, 10),
]
