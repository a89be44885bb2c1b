"""The window and the location-scale model against the plain versions in the reference package."""

from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.untuned import untidy
from validation.benchmarks.workload import Workload, in_python, in_r

NOTE = "R's search is local, from one start, and gives no standard errors."


def workload(family, remedy, shape, **design):
    outcome = "y" if family == "gaussian" else "state"
    formula, is_window = f"{outcome} ~ yprev + visit + tx + age", remedy == "window"
    option = {"memory": "window"} if is_window else {"volatility": "subject"}

    def ours(table):
        found = mb.most(formula, table, subject="id", time="visit", family=family, loading="flat", **option)
        assert np.isfinite(found.bse).all()
        return found.llf

    def plain(table):
        names = f'~{outcome}, "id", "visit"'
        rows = f"most_transitions(most_history(d, {names}), {names})" if is_window else f"most_transitions(d, {names})"
        option = 'window = "numbers"' if is_window else "volatility = TRUE"
        code = f'most_remedy({formula}, {rows}, "{family}", "id", "flat", {option})'
        return in_r(code, "result$logLik")(table)

    name = f"{'linear' if family == 'gaussian' else 'ordinal'} MOST with {remedy}, {shape}"
    return Workload(name, partial(untidy, **design), in_python(ours), {"plain R": plain}, 1, note=NOTE)


WORKLOADS = [
    workload("gaussian", "window", "20 x 5", subjects=20, visits=5),
    workload("gaussian", "volatility", "20 x 5", subjects=20, visits=5),
    workload("logit", "window", "20 x 5", subjects=20, visits=5),
    workload("logit", "volatility", "20 x 5", subjects=20, visits=5),
    workload("gaussian", "volatility", "1,000 x 8", subjects=1000, visits=8),
    workload("logit", "window", "500 x 8", subjects=500, visits=8),
]
