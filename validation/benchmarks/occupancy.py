"""State occupancy by arm, against Hmisc's recursion run for each subject in each arm."""

import numpy as np

import most_bridge as mb
from validation.benchmarks.after_fit import on_fresh_fits, terms_of, transition
from validation.benchmarks.untuned import untidy
from validation.benchmarks.workload import Workload, in_python, in_r

SUBJECTS, DAYS, TIMED_IN_R = 500, 28, 50
ARMS = ["control", "treated"]

R_SETUP = f"""
library(rms)
d$yprev <- factor(d$yprev)
fit <- orm(y ~ yprev + time * tx + age, data = d, eps = 1e-8)
subjects <- d[!duplicated(d$id), c("yprev", "age")][1:{TIMED_IN_R}, ]
"""
R_LOOP = f"""
lapply(c("control", "treated"), function(arm) {{
  each <- lapply(seq_len(nrow(subjects)), function(i) {{
    Hmisc::soprobMarkovOrdm(fit, cbind(subjects[i, ], tx = arm), times = 1:{DAYS}, ylevels = 1:5, absorb = 5)
  }})
  Reduce(`+`, each) / nrow(subjects)
}})
"""


def table():
    """Each subject has an age of its own, so no two share a recursion."""
    long = mb.datasets.simulated_ordinal_trial(SUBJECTS, range(1, DAYS + 1))
    long["age"] = np.random.default_rng(1).normal(60, 10, SUBJECTS + 1)[long["id"]]
    return mb.transitions(long, y="y", subject="id", time="time", absorbing=5)


def fit_to(data):
    formula = "y ~ factor(yprev) + time * tx + age"
    return mb.most(formula, data, subject="id", time="time", previous="yprev", absorbing=5, loading="none")


def ours(data):
    seconds, _ = in_python(lambda rows: fit_to(rows).occupancy(by="tx"))(data)
    timed_in_r = data.drop_duplicates("id").head(TIMED_IN_R)
    return seconds, fit_to(data).occupancy(by="tx", new=timed_in_r)["estimate"].to_numpy()


def hmisc(data):
    seconds, answer = in_r(R_LOOP, "unlist(lapply(result, t), use.names = FALSE)", R_SETUP)(data)
    return seconds * SUBJECTS / TIMED_IN_R, answer


NOTE = (
    f"R's time is that of {TIMED_IN_R} subjects in both arms, scaled to {SUBJECTS}, without the fit or intervals. "
    f"Ours includes both. The answers compared are every probability for those {TIMED_IN_R} subjects."
)
NAME = f"occupancy with intervals, {SUBJECTS} subjects x {DAYS} days x 2 arms"
WORKLOADS = [Workload(NAME, table, ours, {"soprobMarkovOrdm": hmisc}, must=100, goal=1000, tolerance=1e-6, note=NOTE)]


def untuned(shape, subjects, visits, timed=3, **design):
    """Neither side's fit is timed. Hmisc takes no covariate that changes, so each keeps its first value."""

    def table():
        data = untidy(subjects, visits, **design).sort_values(["id", "visit"])
        steady = [name for name in data if name.startswith("x")]
        return data.assign(**data.groupby("id")[steady].transform("first"))

    def fit(data):
        return transition(data, "state", loading="none")

    def ours(data):
        first = data.drop_duplicates("id").head(timed)
        seconds = on_fresh_fits(fit, lambda fresh: fresh.occupancy(by="tx"))(data)[0]
        return seconds, fit(data).occupancy(by="tx", new=first)["estimate"].to_numpy()

    def hmisc(data):
        setup = f"""library(rms); d$tx <- factor(d$tx); d$site <- factor(d$site)
            fit <- orm(state ~ yprev + {terms_of(data).replace("time", "visit")}, data = d, eps = 1e-8, maxit = 40)
            subjects <- d[!duplicated(d$id), setdiff(names(d), c("visit", "tx"))][1:{timed}, ]"""
        last = data["visit"].max()
        loop = f"""lapply(levels(d$tx), function(arm) Reduce(`+`, lapply(1:{timed}, function(i) {{
            Hmisc::soprobMarkovOrdm(fit, cbind(subjects[i, ], tx = arm), 2:{last}, 1:6, tvarname = "visit")
        }})) / {timed})"""
        rows = mb.transitions(data, y="state", subject="id", time="visit")
        seconds, answer = in_r(loop, "unlist(lapply(result, t), use.names = FALSE)", setup)(rows)
        return seconds * subjects / timed, answer

    note = f"R's time is that of {timed} subjects, scaled, without intervals. Neither side's includes the fit."
    return Workload(f"occupancy, {shape}", table, ours, {"soprobMarkovOrdm": hmisc}, 100, tolerance=1e-5, note=note)


WORKLOADS += [
    untuned("20 x 4", 20, 4),
    untuned("5 x 200", 5, 200, timed=1),
    untuned("heavy dropout", 1000, 15, dropout=0.25),
    untuned("200 covariates", 600, 6, covariates=200),
]
