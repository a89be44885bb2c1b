"""The diagnosis against the same loop written with nlme, of which only a few replicates are timed."""

import numpy as np

import most_bridge as mb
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
MEMORY_LIMITS = [MemoryLimit("diagnose, 1,000 replicates of 500 x 28", many_replicates, 0.3)]
