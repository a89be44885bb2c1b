"""A Poisson model with a random intercept and a latent AR(1) process, against glmmTMB."""

from functools import partial

import most_bridge as mb
from validation.benchmarks.workload import Workload, in_python, in_r
from validation.latent_tables import latent_study

PEER = "glmmTMB(y ~ tx + x + (1 | id) + ar1(visit + 0 | id), transform(d, visit = factor(time)), poisson)"


def ours(table):
    fit = mb.glmm("y ~ tx + x", table, family="poisson", random="~ 1 | id", correlation=mb.corAR1(form="~ time | id"))
    fit.intervals()
    return fit.llf


def workload(subjects, visits, must, goal=None):
    table, peer = partial(latent_study, "poisson", subjects, visits), in_r(PEER, setup="library(glmmTMB)")
    return Workload(
        f"glmm, Poisson AR(1), {subjects} x {visits}", table, in_python(ours), {"glmmTMB": peer}, must, goal
    )


WORKLOADS = [workload(500, 20, 5, 20), workload(20, 300, 5, 20), workload(20, 20, 2)]
