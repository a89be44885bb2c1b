"""The fits of chapters 1, 2, 4 and 5 of Pinheiro and Bates, from the scripts that nlme installs.

R repeats each script's own statement. Many fits take a millisecond or two, so each side counts its fastest run, from
rounds taken in turn. `python -m validation.benchmarks.book` lists every fit's times.
"""

import functools
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from most_bridge.bridge import Worker
from most_bridge.harness.migration.capture import ScriptRun
from most_bridge.harness.migration.translation import translate
from validation.benchmarks.linear import whole
from validation.benchmarks.workload import Workload
from validation.migration import CHAPTERS, nlme_scripts

ROUNDS, REPEATS = 3, 3
SIDES = {"ours": "loglik", "nlme": "nlme loglik"}


def timed(record, r_seconds):
    fit = translate(record).fit
    seconds = min(timeit.repeat(lambda: whole(fit()), "gc.enable()", number=1, repeat=REPEATS))
    return {"ours": seconds, "nlme": r_seconds, "loglik": fit().llf, "nlme loglik": record["result"]["loglik"]}


def chapter(script, folder):
    records = list(ScriptRun(script, folder).records())
    with Worker(directory=folder) as r:
        r.call("base::source", file=str(Path(__file__).with_name("book.R")))
        for _ in range(ROUNDS):
            seconds = r.call("base::do.call", what="time_script", args={"path": str(script), "repeats": REPEATS})
            for record in records:
                if (line := str(int(record["line"]))) in seconds:
                    yield {"fit": f"{script.stem}:{line} {record['name']}", **timed(record, seconds[line])}


@functools.cache
def timings():
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for script in nlme_scripts(list(CHAPTERS), Path(folder)) for row in chapter(script, folder)]
    table = pd.DataFrame(rows).groupby("fit").min()
    return table.assign(ratio=table["nlme"] / table["ours"])


def typical(side, table):
    return float(np.exp(np.log(table[side]).mean())), table[SIDES[side]].to_numpy()


def worst(side, table):
    return typical(side, table.nsmallest(1, "ratio"))


def workload(name, summary, must, goal):
    ours, peer = (functools.partial(summary, side) for side in SIDES)
    note = "With weights from fitted values, nlme stops its outer loop within 0.01 of the final log-likelihood."
    return Workload(name, timings, ours, {"nlme": peer}, must, goal, tolerance=0.01, note=note)


WORKLOADS = [
    workload("the book's fits, geometric mean", typical, 3, 6),
    workload("the book's fits, the least favourable", worst, 1, None),
]

if __name__ == "__main__":
    print(timings().sort_values("ratio").to_string())
