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
from validation.benchmarks.workload import Workload, in_python
from validation.migration import CHAPTERS, nlme_scripts

GOLDEN_SECONDS = 0.010


def timed(*command):
    """The time of a whole command, start-up included, and its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True)
        return time.perf_counter() - started, done.returncode


def migrating(script):
    return timed(sys.executable, "-m", "most_bridge.cli", "migrate", script, "--out", "migrated")


def allowance(script):
    seconds, status = timed(find_r(), "--no-echo", "--no-restore", f"--file={script}")
    return 2 * seconds + 5, status


def chapter(name):
    return nlme_scripts([name], Path())[0]


def loop():
    return Path(__file__).with_name("loop.R")


def checking(fit):
    with tempfile.TemporaryDirectory() as folder:
        record_golden(fit, golden := Path(folder, "golden.json"))
        # Each check is the first on its fit, so it pays for the intervals too.
        fresh = [fit.update() for _ in range(40)]
        return in_python(lambda fit: float(check_golden(fresh.pop(), golden).ok))(fit)


def golden_workload(name, fit):
    peers = {"allowance of 10 ms": lambda fit: (GOLDEN_SECONDS, 1.0)}
    return Workload(f"golden check, {name}", fit, checking, peers, must=1)


WORKLOADS = [
    *(
        Workload(f"migrate, {name}.R", partial(chapter, name), migrating, {"2 x Rscript + 5 s": allowance}, must=1)
        for name in CHAPTERS
    ),
    Workload("migrate, a loop of 200 tiny fits", loop, migrating, {"2 x Rscript + 5 s": allowance}, must=1),
    golden_workload(
        "Orthodont lme", lambda: mb.lme("distance ~ age * Sex", mb.datasets.load("Orthodont"), random="~ age | Subject")
    ),
    golden_workload(
        "Milk corFloorExp",
        lambda: mb.gls(
            "protein ~ Time + Diet", mb.datasets.load("Milk"), correlation=mb.corFloorExp(form="~Time | Cow")
        ),
    ),
]
