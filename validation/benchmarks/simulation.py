"""Simulation against a vectorised R function for the one model, and power against R's loop of simulating and fitting.

The two sides draw different numbers, so simulations are compared by their average outcomes, within sampling error.
"""

import copy
from functools import partial

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.benchmarks.workload import Workload, in_python, in_r

FORMULA = "y ~ yprev + time + tx"
CUTS = [-1.2, -3.6, -5.8, -8.5]
STUDIES, FITTED_IN_R = 100, 5

# `d` has a row for each subject. The last state is absorbing.
R_SETUP = """
library(nlme); suppressWarnings(library(rms)); set.seed(1)
beta <- c({beta}); cuts <- c({cuts}); sigma_u <- {sigma_u}; sigma <- {sigma}; visits <- {visits}
simulated <- function() {{
  n <- nrow(d); y <- matrix(d$y, visits + 1, n, byrow = TRUE); own <- beta[4] * d$tx + sigma_u * rnorm(n)
  for (visit in seq_len(visits)) {{
    last <- y[visit, ]; location <- beta[1] + beta[2] * last + beta[3] * visit + own
    if (is.null(cuts)) {{
      y[visit + 1, ] <- location + rnorm(n, sd = sigma)
    }} else {{
      last[last == 5] <- NA
      y[visit + 1, ] <- 1 + findInterval(location + rlogis(n), -cuts) + 0 * last
    }}
  }}
  kept <- which(!is.na(y)); id <- (kept - 1L) %/% (visits + 1L) + 1L
  data.frame(id = id, tx = d$tx[id], time = (kept - 1L) %% (visits + 1L), y = y[kept])
}}
lagged <- function(study) transform(study, yprev = c(NA, y[-nrow(study)]))[study$time > 0, ]
"""


def subjects(count):
    return pd.DataFrame({"tx": np.arange(count) % 2, "y": 2 + np.arange(count) // 2 % 3})


def planned(table, visits, linear, sigma_u):
    loading = {"loading": "flat", "loading_params": {"sigma_u": sigma_u}} if sigma_u else {}
    if linear:
        model = {
            "family": "gaussian",
            "sigma": 1.0,
            "params": {"(Intercept)": 1, "yprev": 0.5, "time": -0.02, "tx": -0.2},
        }
    else:
        params = {f"y>={level}": cut for level, cut in enumerate(CUTS, 2)} | {"yprev": 1.4, "time": -0.02, "tx": -0.3}
        model = {"levels": [1, 2, 3, 4, 5], "absorbing": 5, "params": params}
    return mb.plan(FORMULA, table, times=range(1, visits + 1), **model, **loading)


def r_setup(law, visits):
    is_linear = hasattr(law, "sigma")
    beta, cuts = (law.beta, []) if is_linear else ([0, *law.beta], law.intercepts)
    lists = {name: ", ".join(map(str, each)) for name, each in (("beta", beta), ("cuts", cuts))}
    return R_SETUP.format(**lists, sigma_u=abs(law.loading_x.sum()), sigma=getattr(law, "sigma", 1), visits=visits)


def simulation(count, visits, studies, *, linear=False, from_fit=False):
    def source(table):
        plan = planned(table, visits, linear, 0.5)
        return plan.spec.fit(plan.simulate(0)) if from_fit else plan

    def ours(table):
        fit = source(table)

        def draws(table):
            # A fit keeps what it has worked out for its first draw, so each call takes a copy that has drawn nothing.
            start = copy.copy(fit) if from_fit else source(table)
            return [start.simulate(seed) for seed in range(studies)]

        seconds, drawn = in_python(draws)(table)
        return seconds, np.mean([study["y"].mean() for study in drawn])

    def plain(table):
        law = source(table).simulator.study.law if from_fit else source(table).law
        code, answer = f"lapply(1:{studies}, function(i) simulated())", "mean(sapply(result, function(s) mean(s$y)))"
        return in_r(code, answer, r_setup(law, visits))(table)

    name = f"simulate from {'a linear' if linear else 'an ordinal'} {'fit' if from_fit else 'plan'}"
    note = (
        "R's function is written for this one model. Ours first works through the formula, which takes as long as "
        "two to five of R's studies, so for a single study R is the quicker."
    )
    table, tolerance = partial(subjects, count), 6 / np.sqrt(count * studies)
    name += f", {studies} studies of {count:,} x {visits}"
    return Workload(name, table, ours, {"plain R": plain}, 1, tolerance=tolerance, note=note)


def power(count, visits, linear):
    """The linear model has a random intercept. The ordinal one has none, which suits R's quickest fit."""
    plan = partial(planned, visits=visits, linear=linear, sigma_u=0.5 * linear)

    def ours(table):
        seconds, _ = in_python(lambda table: plan(table).power("tx", replicates=STUDIES, seed=1, workers=1))(table)
        return seconds, plan(table).spec.fit(plan(table).simulate(1)).params["tx"]

    def loop(table):
        fit = f"lme({FORMULA}, rows, ~ 1 | id, method = 'ML')" if linear else f"orm({FORMULA}, rows)"
        setup = f"""{r_setup(plan(table).law, visits)}
            effect <- function(study) {{
              rows <- lagged(study); fit <- {fit}
              c({"fixef" if linear else "coef"}(fit)[["tx"]], sqrt(vcov(fit)["tx", "tx"]))
            }}"""
        seconds, _ = in_r(f"replicate({FITTED_IN_R}, effect(simulated()))", "0", setup)(table)
        return seconds * STUDIES / FITTED_IN_R, in_r("0", "effect(d)[1]", setup)(plan(table).simulate(1))[1]

    name = f"power, {'linear' if linear else 'ordinal'}, {STUDIES} studies of {count:,} x {visits}"
    note = f"R's time is that of {FITTED_IN_R} studies, scaled. Ours is on one core. The answer is one study's effect."
    return Workload(name, partial(subjects, count), ours, {"lme" if linear else "orm": loop}, 1, note=note)


WORKLOADS = [
    simulation(20, 4, 100),
    simulation(5, 200, 100, linear=True, from_fit=True),
    simulation(10_000, 28, 2),
    simulation(3_000, 28, 10, from_fit=True),
    power(30, 4, linear=False),
    power(30, 4, linear=True),
    power(1_000, 14, linear=False),
]
