"""Subject-wise dynamics against the plain version in the reference package. ctsem was not run."""

from functools import partial

import most_bridge as mb
from validation.benchmarks.workload import Workload, in_python, in_r

SMALL = "On so few rows our time is NumPy's overhead, in about 30 runs of the filter."


def empirical_bayes(table):
    return mb.dynamics("y", table, subject="id", time="time").subject_intervals()["estimate"].abs().sum()


def joint(table):
    fit = mb.dynamics("y", table, subject="id", time="time", method="joint")
    fit.intervals()
    return fit.llf


def workload(name, ours, method, answer, note, shape=(50, 80)):
    peer = in_r(f'subjectDynamics(y ~ 1, d, "id", "time", method = "{method}")', answer)
    table = partial(mb.datasets.simulated_dynamics, *shape)
    name = f"dynamics, {name}, {shape[0]} x {shape[1]}"
    return Workload(name, table, in_python(ours), {"plain R": peer}, must=50, note=note)


WORKLOADS = [
    workload("two passes", empirical_bayes, "empirical_bayes", "sum(abs(result$subjects))", "ctsem was not run."),
    workload("two passes", empirical_bayes, "empirical_bayes", "sum(abs(result$subjects))", SMALL, (10, 12)),
    workload("joint", joint, "joint", "result$loglik", "R's time is without standard errors."),
]
