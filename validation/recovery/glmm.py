"""Latent AR(1) models by Laplace and by PQL. For binary outcomes both are biased, and these studies say how much."""

from functools import partial

import most_bridge as mb
from validation.latent_tables import latent_study
from validation.recovery.study import Study, intervals_by_name

DESIGNS = {"poisson": (100, 10, 1.0, 0.7), "binary": (100, 20, 0.0, 1.5)}  # subjects, visits, intercept, process SD
PHI, BETWEEN = 0.8, 0.7


def replicate(family, method, generator):
    subjects, visits, intercept, sd = DESIGNS[family]
    table = latent_study(family, subjects, visits, seed=generator, intercept=intercept, between=BETWEEN, sd=sd, phi=PHI)
    fit = mb.glmm(
        "y ~ tx + x" + " + offset(log(days))" * (family == "poisson"),
        table,
        family=family.replace("binary", "binomial"),
        random="~ 1 | id",
        correlation=mb.corAR1(form="~ time | id"),
        method=method,
    )
    return intervals_by_name(fit)


def study(family, method, replicates, covered=()):
    subjects, visits, intercept, sd = DESIGNS[family]
    truth = {"(Intercept)": intercept, "tx": 0.5, "x": 0.3, "id: sd((Intercept))": BETWEEN, "sd": sd, "Phi": PHI}
    design = f"{subjects} subjects with {visits} visits, a random intercept and a latent AR(1) process of SD {sd}."
    if method == "PQL":
        del truth["sd"]
        design += " PQL's Phi belongs to the working residuals, and is shown against the latent one."
    return Study(f"glmm, {family}, {method}", design, truth, partial(replicate, family, method), covered, replicates)


STUDIES = [
    study("poisson", "Laplace", 1000, ("tx", "x")),
    study("poisson", "PQL", 300),
    study("binary", "Laplace", 300),
    study("binary", "PQL", 300),
]
