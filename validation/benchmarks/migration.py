"""`migrate` against its allowance of twice the script's time plus 5 s, and a golden check against 10 ms."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import most_bridge as mb
from most_bridge.bridge.locate import find_r
from most_bridge.harness import check_golden, record_golden
from validation.benchmarks.untuned import TERMS, car1, untidy
from validation.benchmarks.workload import MOST_REPEATS, Workload, in_python
from validation.migration import CHAPTERS, nlme_scripts

GOLDEN_SECONDS = 0.010
WIDE = " + ".join([TERMS, *(f"x{at}" for at in range(200))])
TINY_FITS = (
    "Capturing, refitting, checking and writing a fit this small take nearly four times as long as R's fit. On two "
    "cores the allowance holds to about 2,000 of them."
)


def timed(*command):
    """The time of a whole command, start-up included, and its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True)
        return time.perf_counter() - started, done.returncode


def migrating(path):
    return timed(sys.executable, "-m", "most_bridge.cli", "migrate", path, "--out", "migrated")


def allowance(path):
    seconds, status = timed(find_r(), "--no-echo", "--no-restore", f"--file={path}")
    return 2 * seconds + 5, status


def chapter(name):
    return nlme_scripts([name], Path())[0]


def loop(what, name, note=""):
    path, peers = Path(__file__).with_name(name), {"2 x Rscript + 5 s": allowance}
    return Workload(f"migrate, a loop of {what}", lambda: path, migrating, peers, must=1, note=note)


def checking(fit):
    with tempfile.TemporaryDirectory() as folder:
        record_golden(fit, golden := Path(folder, "golden.json"))
        # Each check is the first on its fit, so it pays for the intervals too.
        fresh = [fit.update() for _ in range(MOST_REPEATS)]
        return in_python(lambda fit: float(check_golden(fresh.pop(), golden).ok))(fit)


def golden_workload(name, fit, note=""):
    peers = {"allowance of 10 ms": lambda fit: (GOLDEN_SECONDS, 1.0)}
    return Workload(f"golden check, {name}", fit, checking, peers, must=1, note=note)


WORKLOADS = [
    *(
        Workload(f"migrate, {name}.R", partial(chapter, name), migrating, {"2 x Rscript + 5 s": allowance}, must=1)
        for name in CHAPTERS
    ),
    loop("200 tiny fits", "loop.R"),
    loop("800 tiny gls fits", "long_loop.R", TINY_FITS),
    golden_workload(
        "Orthodont lme", lambda: mb.lme("distance ~ age * Sex", mb.datasets.load("Orthodont"), random="~ age | Subject")
    ),
    golden_workload(
        "Milk corFloorExp",
        lambda: mb.gls(
            "protein ~ Time + Diet", mb.datasets.load("Milk"), correlation=mb.corFloorExp(form="~Time | Cow")
        ),
    ),
    golden_workload("3,000 subjects x 3", lambda: car1(untidy(3000, 3))),
    golden_workload(
        "200 covariates",
        lambda: car1(untidy(200, 6, covariates=200), WIDE),
        "It hashes 200 columns (1.5 ms), reads the golden (1.5 ms) and evaluates the likelihood at R's fit (2.5 ms).",
    ),
    golden_workload(
        "a factor with 500 levels",
        lambda: car1(untidy(1000, 2, sites=500), f"{TERMS} + site"),
        "The fit's own intervals, which the check is the first to ask for, take 7 ms, and reading the golden 3 ms.",
    ),
    golden_workload("100,000 rows", lambda: car1(untidy(20_000, 5))),
]
