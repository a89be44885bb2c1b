"""Inputs past each stated limit. Run as a program, it tries them all with little memory to spare."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import most_bridge as mb
from most_bridge.cli.model_file import ModelFile
from tests.faults.models import FORM, MODELS, SERIES, study

SPARE_BYTES = 400_000_000
SMALL = study()


def table(subjects, visits, **columns):
    """Noise, with visit times of each subject's own. `level` is text that differs in every row."""
    rows, random = subjects * visits, np.random.default_rng(0)
    data = {"id": np.arange(rows) // visits, "visit": np.arange(rows) % visits, "row": np.arange(rows)}
    data |= {"time": data["visit"] + random.random(rows) / 2, "x": random.normal(size=rows)}
    data |= {"y": random.normal(size=rows), "count": random.poisson(3, rows)}
    return pd.DataFrame(data).assign(**columns)


def gls(formula, data=SMALL, **structures):
    return mb.gls(formula, data, **structures)


def latent(data, **structures):
    return mb.glmm("count ~ x", data, family="poisson", **structures)


def ordinal(data, **options):
    return mb.most("y ~ yprev", data, **SERIES, loading="none", **options)


def huge_file(name, size, read):
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, name)).open("wb") as stream:
        stream.truncate(size)
        read(path)


FLOOR = mb.corFloorExp(form=FORM)
# The limit as docs/limits.md and the error state it, and a call that is past it.
CASES = {
    "formula length": ("200,000", lambda: gls("y ~ " + "x + " * 10**6 + "x")),
    "formula nesting": ("50", lambda: gls("y ~ " + "log(" * 5000 + "x" + ")" * 5000)),
    "terms": ("5,000", lambda: gls("y ~ " + " * ".join(f"I(x^{power})" for power in range(40)))),
    "sequence": ("10,000,000", lambda: gls("y ~ I(x %in% 1:1e10)")),
    "design columns": ("5,000", lambda: gls("y ~ factor(row)", table(20_000, 2))),
    "crossed design columns": ("5,000", lambda: gls("y ~ factor(id) * factor(visit)", table(200, 200))),
    "design cells": ("500,000,000", lambda: gls("y ~ factor(id)", table(4000, 50))),
    "dense series": ("5,000", lambda: gls("y ~ x", table(1, 100_000), correlation=FLOOR)),
    "spatial series": ("5,000", lambda: gls("y ~ 1", table(1, 100_000), correlation=mb.corGaus(form="~ x + time"))),
    "correlations": ("300,000,000", lambda: gls("y ~ x", table(100, 2000), correlation=FLOOR)),
    "unstructured visits": ("50", lambda: gls("y ~ x", table(10_000, 4), correlation=mb.corSymm(form=FORM))),
    "ARMA order": ("30", lambda: mb.corARMA(p=10**9)),
    "ARMA states": ("40,000,000", lambda: gls("y ~ x", table(1, 100_000), correlation=mb.corARMA(p=30))),
    "strata": ("1,000", lambda: gls("y ~ x", table(50_000, 2), weights=mb.varIdent(form="~ 1 | id"))),
    "correlated effects": ("40", lambda: mb.lme("y ~ x", table(20, 200), random="~ factor(visit) | id")),
    "effects": ("300", lambda: mb.lme("y ~ x", table(10, 400), random={"id": mb.pdDiag("~ factor(visit)")})),
    "covariance matrix": ("5,000", lambda: gls("y ~ x", table(1, 50_000), correlation=mb.corAR1()).getVarCov()),
    "variogram pairs": ("50,000,000", lambda: gls("y ~ x", table(1, 100_000)).Variogram(form="~ time")),
    "means": (
        "20,000",
        lambda: gls("y ~ x * time").emmeans(["x", "time"], at=dict.fromkeys(["x", "time"], range(5000))),
    ),
    "ordinal coefficients": ("2,000", lambda: mb.orm("count ~ factor(id)", table(4000, 10))),
    "partial coefficients": ("500", lambda: mb.orm("y ~ x", table(10_000, 2), partial="~ x")),
    "ordinal covariance": ("5,000", lambda: mb.orm("y ~ x", table(20_000, 2)).cov_params()),
    "ordinal probabilities": ("200,000,000", lambda: mb.orm("y ~ x", table(20_000, 2)).predict()),
    "levels to validate": ("5,000", lambda: mb.validate(mb.orm("y ~ x", table(5000, 2)))),
    "states": ("1,000", lambda: ordinal(table(2000, 5)).occupancy(grid=[1, 2])),
    "remedy levels": ("200", lambda: ordinal(table(2000, 5), volatility="subject")),
    "paired states": ("40", lambda: ordinal(table(100, 3)).transition_probabilities(grid=[1, 2])),
    "grid": ("5,000", lambda: MODELS["most-ordinal"](SMALL).occupancy(grid=range(1, 10**9))),
    "latent series": ("2,000", lambda: latent(table(1, 100_000), correlation=FLOOR)),
    "latent correlations": ("50,000,000", lambda: latent(table(100, 1000), correlation=FLOOR)),
    "count": ("1,000,000,000", lambda: latent(table(10, 2, count=lambda data: data.row * 10**10))),
    "joint dynamics": ("1,000,000", lambda: mb.dynamics("y", table(10_001, 100), **SERIES, method="joint")),
    "closed forms": ("5,000", lambda: mb.implied(range(1, 10**6), phi=0.5)),
    "replicates": ("100,000", lambda: MODELS["most-linear"](SMALL).diagnose(10**9)),
    "simulated rows": ("100,000,000", lambda: mb.datasets.simulated_dynamics(10**6, 10**6)),
    "cells as R code": ("5,000,000", lambda: gls("y ~ x + time + row + visit", table(10_001, 100)).to_r()),
    "data file": ("2,000,000,000", lambda: huge_file("data.csv", 3 * 10**9, mb.read_table)),
    "model file": ("1,000,000", lambda: huge_file("model.toml", 10**9, ModelFile.read)),
}


def main(names):
    for fit in MODELS.values():
        fit(SMALL).summary()  # Libraries map their code and buffers before the cap.
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    for name in names:
        started, outcome = time.process_time(), "accepted"
        try:
            CASES[name][1]()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps([name, outcome, round(time.process_time() - started, 2)]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
