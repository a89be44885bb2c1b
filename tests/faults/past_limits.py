"""Inputs past each stated limit. Run as a program, it tries them all with little memory to spare."""

import gc
import json
import os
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


def ordinal(data, terms="yprev", **options):
    return mb.most(f"y ~ {terms}", data, **SERIES, loading="none", **options)


def stepped(subjects, visits, states):
    """A chain on a common schedule."""
    y = np.random.default_rng(0).integers(states, size=subjects * visits)
    return table(subjects, visits, y=y, time=lambda data: data.visit)


def with_file(name, read, text="", size=None):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text)
        os.truncate(path, size or len(text))
        read(path)


def zeros(rows):
    return dict.fromkeys(["y", "id", "time"], np.zeros(rows, dtype=np.int8))


FLOOR = mb.corFloorExp(form=FORM)
MA1 = mb.corARMA(form="~ visit", q=1)
# Words of one row of docs/limits.md, and a call that is past that row's limit.
CASES = [
    ("characters", lambda: gls("y ~ " + "x + " * 10**6 + "x")),
    ("nesting of brackets", lambda: gls("y ~ " + "log(" * 5000 + "x" + ")" * 5000)),
    ("terms, and columns", lambda: gls("y ~ " + " * ".join(f"I(x^{power})" for power in range(40)))),
    ("terms, and columns", lambda: gls("y ~ factor(row)", table(20_000, 2))),
    ("terms, and columns", lambda: gls("y ~ factor(id) * factor(visit)", table(200, 200))),
    ("cells of a design", lambda: gls("y ~ factor(id)", table(4000, 50))),
    ("length of a vector", lambda: gls("y ~ I(x %in% 1:1e10)")),
    ("rows in a dense series", lambda: gls("y ~ x", table(1, 100_000), correlation=FLOOR)),
    ("rows in a dense series", lambda: gls("y ~ 1", table(1, 100_000), correlation=mb.corGaus(form="~ x + time"))),
    ("correlations in all dense", lambda: gls("y ~ x", table(100, 2000), correlation=FLOOR)),
    ("visits in `corSymm`", lambda: gls("y ~ x", table(10_000, 4), correlation=mb.corSymm(form=FORM))),
    ("order of `corARMA`", lambda: mb.corARMA(p=10**9)),
    ("square of that order", lambda: gls("y ~ x", table(1, 100_000), correlation=mb.corARMA(p=30))),
    ("strata", lambda: gls("y ~ x", table(50_000, 2), weights=mb.varIdent(form="~ 1 | id"))),
    ("correlated random", lambda: mb.lme("y ~ x", table(20, 200), random="~ factor(visit) | id")),
    ("effects of a group", lambda: mb.lme("y ~ x", table(10, 400), random={"id": mb.pdDiag("~ factor(visit)")})),
    ("`getVarCov`", lambda: gls("y ~ x", table(1, 50_000), correlation=mb.corAR1()).getVarCov()),
    ("`Variogram`", lambda: gls("y ~ x", table(1, 100_000)).Variogram(form="~ time")),
    ("serial=True", lambda: gls("y ~ x", table(1, 50_000), correlation=MA1).predict(serial=True)),
    ("`emmeans`", lambda: gls("y ~ x * time").emmeans(["x", "time"], at=dict.fromkeys(["x", "time"], range(5000)))),
    ("comparisons", lambda: gls("y ~ x").emmeans("x", at={"x": range(1000)}).contrast()),
    ("Kenward-Roger", lambda: gls("y ~ x", table(1, 20_000), correlation=mb.corARMA(q=1)).inference("kenward-roger")),
    ("panels", lambda: gls("y ~ x", table(1000, 2)).plot("residuals", by="id")),
    ("| coefficients", lambda: mb.orm("count ~ factor(id)", table(4000, 10))),
    ("partial coefficients", lambda: mb.orm("y ~ x", table(10_000, 2), partial="~ x")),
    ("`cov_params()`", lambda: mb.orm("y ~ x", table(20_000, 2)).cov_params()),
    ("with `nodes`", lambda: mb.orm("y ~ x", table(1000, 2), random="~ 1 | id", nodes=7)),
    ("rows times levels", lambda: mb.orm("y ~ x", table(20_000, 2)).predict()),
    ("levels of an ordinal outcome |", lambda: ordinal(table(2000, 5), volatility="subject")),
    ("enters a window", lambda: ordinal(stepped(500, 5, 60), "factor(yprev)", memory="window")),
    ("rows times coefficients", lambda: ordinal(stepped(20_000, 10, 199), volatility="subject")),
    ("listed one by one", lambda: ordinal(table(2000, 5)).occupancy(grid=[1, 2])),
    ("exact recursion", lambda: ordinal(table(200, 5)).mean_outcome(grid=[1, 2], method="exact")),
    ("`transition_probabilities`", lambda: ordinal(table(100, 3)).transition_probabilities(grid=[1, 2])),
    ("points of a grid", lambda: ordinal(stepped(50, 3, 3)).occupancy(grid=range(1, 10**9))),
    ("subjects times visits", lambda: ordinal(stepped(20_000, 2, 3)).occupancy(grid=range(1, 5000))),
    ("groups from `by`", lambda: ordinal(stepped(50, 3, 3), "yprev + x").occupancy(by={"x": range(10_000)})),
    ("not listed", lambda: ordinal(stepped(50, 3, 3), "yprev + x").occupancy(by="x")),
    ("`implied`", lambda: mb.implied(range(1, 10**6), phi=0.5)),
    ("`closest_transition`", lambda: mb.closest_transition({"k": 0.3, "a": -1, "b": 0}, range(10**6))),
    ("`diagnose`", lambda: MODELS["most-linear"](SMALL).diagnose(10**9)),
    ("other replicates", lambda: mb.run_replicates(print, 10**9, seed=1)),
    ("simulated data set", lambda: mb.datasets.simulated_dynamics(10**6, 10**6)),
    ("rows in a series", lambda: latent(table(1, 100_000), correlation=FLOOR)),
    ("all such series", lambda: latent(table(100, 1000), correlation=FLOOR)),
    ("largest count", lambda: latent(table(10, 2, count=lambda data: data.row * 10**10))),
    ("| rows |", lambda: mb.dynamics("y", zeros(10**7 + 1), **SERIES)),
    ("joint fit", lambda: mb.dynamics("y", zeros(10**7), **SERIES, method="joint")),
    ("outcome in `validate`", lambda: mb.validate(mb.orm("y ~ x", table(5000, 2)))),
    ("cannot fit", lambda: mb.validate(mb.orm("y ~ x", table(250, 2), random="~ 1 | id"))),
    ("`to_r()`", lambda: gls("y ~ x + time + row + visit", table(10_001, 100)).to_r()),
    ("data file", lambda: with_file("data.csv", mb.read_table, size=3 * 10**9)),
    ("text file", lambda: with_file("data.csv", mb.read_table, "a," * 20_000 + "\n1" * 20_000)),
    ("model file", lambda: with_file("model.toml", ModelFile.read, size=10**9)),
]


def main(chosen):
    for fit in MODELS.values():
        fit(SMALL).summary()  # Libraries map their code and buffers before the cap.
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    for name, call in [case for case in CASES if chosen in case[0]]:
        gc.collect()
        started, outcome = time.process_time(), "accepted"
        try:
            call()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps([name, outcome, round(time.process_time() - started, 2)]), flush=True)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
