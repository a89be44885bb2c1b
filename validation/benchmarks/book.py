"""The fits of chapters 1, 2, 4 and 5 of Pinheiro and Bates, from the scripts that nlme installs.

R repeats each script's own statement. `python -m validation.benchmarks.book` lists every fit's times.
"""

import functools
import statistics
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

REPEATS = 7
SIDES = {"ours": "loglik", "nlme": "nlme loglik"}


def timed(record, r_seconds):
    fit = translate(record).fit
    seconds = timeit.repeat(lambda: whole(fit()), "gc.enable()", number=1, repeat=REPEATS + 1)[1:]
    times = {"ours": statistics.median(seconds), "nlme": r_seconds, "ratio": r_seconds / statistics.median(seconds)}
    return {"name": record["name"], **times, "loglik": fit().llf, "nlme loglik": record["result"]["loglik"]}


@functools.cache
def timings():
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for script in nlme_scripts(list(CHAPTERS), Path(folder)):
            records = list(ScriptRun(script, folder).records())
            with Worker(directory=folder) as r:
                r.call("base::source", file=str(Path(__file__).with_name("book.R")))
                seconds = r.call("base::do.call", what="time_script", args={"path": str(script), "repeats": REPEATS})
            for record in records:
                if (line := str(int(record["line"]))) in seconds:
                    rows[f"{script.stem}:{line}"] = timed(record, seconds[line])
    return pd.DataFrame.from_dict(rows, orient="index")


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
