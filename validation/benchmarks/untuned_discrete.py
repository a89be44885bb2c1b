"""Ordinal models and glmm on tables of other shapes than those that their engines were written for."""

from functools import cache, partial

import most_bridge as mb
from validation.benchmarks.untuned import DROPOUT, SITES, TERMS, WIDE, ordinal_most, rows, terms_of, untidy, whole
from validation.benchmarks.workload import Scaling, Workload, in_python, in_r

CLMM = "clmm(ordered(state) ~ {} + (1 | id), data = d, nAGQ = 11)"
# With its default limits, glmmTMB stops short on 50 covariates.
PATIENT = "glmmTMBControl(optCtrl = list(iter.max = 5000, eval.max = 5000))"
OUTCOMES = {
    "Poisson": ("count", "poisson"),
    "binomial": ("cbind(state - 1, 6 - state)", "binomial"),
    "binary": ("I(state > 3)", "binomial"),
}
FEW_SUBJECTS = "clmm's time grows with the subjects as well as the rows, so a few long ones suit it best."
WITHOUT_EFFECT = "Our fit without the random intercept alone takes a 300th of clmm's time."
FIVE_SUBJECTS = (
    "With 5 subjects the ratio is lower, but clmm stops short of the maximum. Our fit without a random effect takes "
    "half of the time allowed, and the five evaluations of the integral take the rest."
)


def ordinal(table, terms=TERMS, random=None):
    return whole(partial(mb.orm, f"state ~ {terms}"), table, random=random)


def transitions(subjects, visits, **design):
    table = mb.transitions(untidy(subjects, visits, **design), y="state", subject="id", time="visit")
    return table.assign(yprev="state " + table["yprev"].astype(str))


def markov(table, loading="decay"):
    model = partial(mb.most, f"state ~ yprev + {TERMS}")
    return whole(model, table, subject="id", time="visit", previous="yprev", loading=loading)


def latent(table, outcome="Poisson", terms=TERMS):
    (response, family), process = OUTCOMES[outcome], mb.corAR1(form="~ visit | id")
    model = partial(mb.glmm, f"{response} ~ {terms}")
    return whole(model, table, family=family, random="~ 1 | id", correlation=process)


def fixed(must, shape, subjects, visits, **design):
    terms = terms_of(design)
    peers = {
        "clm": in_r(f"clm(ordered(state) ~ {terms}, data = d)", setup="library(ordinal)"),
        "orm": in_r(f"{{fit <- orm(state ~ {terms}, d); vcov(fit); fit}}", setup="library(rms)"),
    }
    table = partial(untidy, subjects, visits, **design)
    return Workload(f"orm, {shape}", table, in_python(partial(ordinal, terms=terms)), peers, must)


def mixed(shape, subjects, visits, note="", **design):
    terms, table = terms_of(design), partial(untidy, subjects, visits, **design)
    ours, peer = partial(ordinal, terms=terms, random="~ 1 | id"), in_r(CLMM.format(terms), setup="library(ordinal)")
    return Workload(f"orm, random intercept, {shape}", table, in_python(ours), {"clmm, 11 nodes": peer}, 300, note=note)


def loaded(shape, subjects, visits, note="", **design):
    """`flat`, then `decay`, which clmm cannot fit: it is held to the flat fit's time, and must not end below it."""
    table = partial(transitions, subjects, visits, **design)
    clmm = cache(lambda: in_r(CLMM.format(f"yprev + {TERMS}"), setup="library(ordinal)")(table()))
    peers = {"clmm, 11 nodes": lambda table: clmm()}

    def decay(table):
        seconds, loglik = in_python(markov)(table)
        return seconds, min(loglik, markov(table, "flat"))

    return [
        Workload(
            f"ordinal MOST, flat, {shape}", table, in_python(partial(markov, loading="flat")), peers, 300, note=note
        ),
        Workload(f"ordinal MOST, decay, {shape}", table, decay, peers, 100, note="R's time is that of the flat model."),
    ]


def serial(outcome, shape, subjects, visits, **design):
    terms, (response, family) = terms_of(design), OUTCOMES[outcome]
    formula = f"{response} ~ {terms} + (1 | id) + ar1(factor(visit) + 0 | id)"
    peer = in_r(f"glmmTMB({formula}, d, {family}, control = {PATIENT})", setup="library(glmmTMB)")
    ours, table = partial(latent, outcome=outcome, terms=terms), partial(untidy, subjects, visits, **design)
    return Workload(f"glmm, {outcome} AR(1), {shape}", table, in_python(ours), {"glmmTMB": peer}, 5)


# The ratio required is that of the model's own benchmark. clmm is given few covariates, as each costs it seconds.
WORKLOADS = [
    fixed(3, "5 subjects x 200", 5, 200),
    fixed(3, "200 covariates", 600, 6, **WIDE),
    fixed(3, "a factor with 500 levels", 1000, 6, **SITES),
    fixed(10, "30,000 subjects with heavy dropout", 30_000, 15, **DROPOUT),
    mixed("500 subjects x 3", 500, 3),
    mixed("5 subjects x 200", 5, 200, note=f"{FEW_SUBJECTS} {WITHOUT_EFFECT}"),
    mixed("heavy dropout", 200, 15, **DROPOUT),
    mixed("20 covariates", 100, 6, covariates=20),
    *loaded("500 subjects x 3", 500, 3),
    *loaded("6 subjects x 200", 6, 200, FIVE_SUBJECTS),
    *loaded("heavy dropout", 200, 15, **DROPOUT),
    serial("Poisson", "2,000 subjects x 4", 2000, 4),
    serial("Poisson", "50 covariates", 200, 6, covariates=50),
    serial("Poisson", "a factor with 500 levels", 1000, 3, **SITES),
    serial("binomial", "5 subjects x 200", 5, 200),
    serial("binary", "heavy dropout", 1000, 15, **DROPOUT),
]


SCALINGS = [
    Scaling("growth of orm", rows, ordinal, 20_000),
    Scaling("growth of ordinal MOST, decay", rows, partial(whole, ordinal_most), 4000),
    Scaling("growth of glmm, Poisson AR(1)", rows, latent, 5000),
]
