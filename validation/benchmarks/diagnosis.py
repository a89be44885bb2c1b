"""The diagnosis against the same loop written with nlme, of which only a few replicates are timed."""

from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.after_fit import terms_of, transition
from validation.benchmarks.untuned import untidy
from validation.benchmarks.workload import MemoryLimit, Workload, in_python, in_r
from validation.diagnosis_scenarios import Scenario

REPLICATES, TIMED_IN_R = 200, 3
TRIAL = Scenario("28 days", lag=1.4, sigma_u=1.5, cuts=(-3.3, -1.1, 1.1, 4.5), trend=-0.05, dies=True)

# Like ours, each of R's replicates starts from the real study's estimates. R is given the fitted model for nothing.
R_SETUP = """
library(nlme)
target <- function(rows, start) {{
  rows <- rows[rows$time > 0 & rows$y < 5, ]
  rows$residual <- resid(lm(y ~ time + tx, rows))
  gls(residual ~ 1, rows, correlation = corFloorExp(start, form = ~ time | id),
      control = glsControl(apVar = FALSE))
}}
alpha <- c({alpha}); beta <- c({beta}); w <- c({w}); base <- d[d$time == 0, ]
simulated <- function() {{
  u <- rnorm(nrow(base)); now <- base; days <- vector("list", length(w))
  for (day in seq_along(w)) {{
    latent <- beta[1] * now$y + beta[2] * day + beta[3] * now$tx + w[day] * u + rlogis(nrow(now))
    now$y <- 1 + findInterval(latent, -alpha); now$time <- day
    days[[day]] <- now
    u <- u[now$y < 5]; now <- now[now$y < 5, ]
  }}
  rows <- do.call(rbind, days)
  rows[order(rows$id, rows$time), ]
}}
real <- coef(target(d, c(0, 0, 0))$modelStruct$corStruct)
set.seed(1)
"""


def table():
    return TRIAL.draw(np.random.default_rng(1), 500, 28)


def ours(data, replicates=REPLICATES):
    return TRIAL.fit(data).diagnose(replicates, seed=1, workers=1).target.to_numpy()


def nlme(data):
    fit = TRIAL.fit(data)
    loading, numbers = fit.loading_params, fit.params.tolist()
    w = loading["s_inf"] + (loading["s1"] - loading["s_inf"]) * loading["rho"] ** np.arange(28)
    values = {"alpha": numbers[:4], "beta": numbers[4:], "w": w.tolist()}
    setup = R_SETUP.format(**{name: ", ".join(map(repr, each)) for name, each in values.items()})
    loop = in_r(f"for (i in 1:{TIMED_IN_R}) target(simulated(), real)", "unname(c(plogis(real[1]), real[2:3]))", setup)
    seconds, answer = loop(data)
    return seconds * REPLICATES / TIMED_IN_R, answer


def many_replicates():
    return mb.most("y ~ yprev + time + tx", table(), subject="id", time="time", absorbing=5).diagnose(1000, workers=1)


NOTE = (
    f"R's time is that of {TIMED_IN_R} replicates, scaled to {REPLICATES}. Ours is on one core, and includes the "
    "model's fit and every other statistic. The answers compared are the real study's k, a and b."
)
NAME = f"diagnose, {REPLICATES} replicates of 500 x 28 with deaths"
WORKLOADS = [Workload(NAME, table, in_python(ours), {"nlme": nlme}, must=200, goal=1000, note=NOTE)]


def untuned(shape, clock, **design):
    """R only removes the mean and fits the target, from its estimates, on one study that we simulate for it."""

    def fit(data):
        return transition(data, clock=clock, family="gaussian", loading="flat")

    def target(data):
        return fit(data).diagnose(REPLICATES, seed=1, workers=1)

    def study(data):
        return fit(data).simulate(seed=1).query("visit > 1")

    def ours(data):
        arguments = {"subject": "id", "time": clock}
        floor = mb.correlation_target(
            f"y ~ {terms_of(data).replace('time', clock)}", fit(data).simulate(1), **arguments
        )
        return in_python(target)(data)[0], floor.gls().llf

    def nlme(data):
        k, a, b = fit(data).diagnose(19, seed=1, workers=1).target
        code = f"""d$residual <- resid(lm(y ~ {terms_of(data).replace("time", clock)}, d))
            gls(residual ~ 1, d, corFloorExp(c(qlogis({max(k, 0.01)}), {a}, {b}), form = ~ {clock} | id),
                control = glsControl(apVar = FALSE))"""
        seconds, answer = in_r(code)(study(data))
        return seconds * REPLICATES, answer

    note = "R's time is that of one replicate's corFloorExp fit, scaled. The answer is that fit's log-likelihood."
    name, table = f"diagnose, {shape}", partial(untidy, **design)
    return Workload(name, table, ours, {"nlme": nlme}, 200, tolerance=0.01, note=note)


WORKLOADS += [
    untuned("20 x 5, own times", "time", subjects=20, visits=5),
    untuned("3 x 40, own times", "time", subjects=3, visits=40),
    untuned("200 covariates", "visit", subjects=200, visits=6, covariates=200),
    untuned("heavy dropout, own times", "time", subjects=500, visits=15, dropout=0.25),
    untuned("5 x 100, own times", "time", subjects=5, visits=100),
]
MEMORY_LIMITS = [MemoryLimit("diagnose, 1,000 replicates of 500 x 28", many_replicates, 0.3)]
