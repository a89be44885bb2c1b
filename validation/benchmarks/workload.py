"""What a benchmark is: one job, done by us and by each peer on the same table, with equal answers."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from most_bridge.bridge.worker import call

# A contender takes the table and returns its time in seconds and its answer, usually a log-likelihood.
Contender = Callable[[Any], tuple[float, Any]]
SECONDS_TO_SPEND = 1.0
MOST_REPEATS = 30


@dataclass(frozen=True)
class Workload:
    """`must` and `goal` are ratios to the fastest of `peers`. `rivals` are timed and shown, and held to no ratio."""

    name: str
    table: Callable[[], Any]
    ours: Contender
    peers: dict[str, Contender]
    must: float
    goal: float | None = None
    rivals: dict[str, Contender] | None = None
    tolerance: float = 1e-3  # the largest difference between answers that counts as equal
    note: str = ""


@dataclass(frozen=True)
class MemoryLimit:
    """`job` builds its table and fits it, in a fresh process whose peak memory must stay under `gigabytes`."""

    name: str
    job: Callable[[], Any]
    gigabytes: float


@dataclass(frozen=True)
class Scaling:
    """`job` runs on what `prepare` makes for `size`, and again for ten times that size."""

    name: str
    prepare: Callable[[int], Any]
    job: Callable[[Any], Any]
    size: int


@dataclass(frozen=True)
class StartUp:
    """`command` names a program of a fresh install, and must end within `seconds`."""

    name: str
    command: tuple[str, ...]
    seconds: float


def in_python(job: Callable[[Any], Any]) -> Contender:
    """The median time of repeated calls. The first call is a warm-up, unless it is too slow to repeat."""

    def contender(table: Any) -> tuple[float, Any]:
        times: list[float] = []
        while (
            not times
            or (sum(times) < SECONDS_TO_SPEND and len(times) < MOST_REPEATS)
            or (len(times) < 4 and sum(times) < 5)
        ):
            start = time.perf_counter()
            answer = job(table)
            times.append(time.perf_counter() - start)
        timed = sorted(times[1:] or times)
        return timed[len(timed) // 2], answer

    return contender


def in_r(code: str, answer: str = "as.numeric(logLik(result))", setup: str = "library(nlme)") -> Contender:
    """The same for R code on the data frame `d`, timed inside R. `answer` reads the code's `result`, untimed."""

    def contender(table: Any) -> tuple[float, Any]:
        from most_bridge.formula import Frame

        call("base::source", file=str(Path(__file__).with_name("timing.R")))
        limits = {"seconds": SECONDS_TO_SPEND, "repeats": MOST_REPEATS}
        found = call(
            "base::do.call",
            what="time_code",
            args={"d": Frame(table), "code": code, "answer": answer, "setup": setup, **limits},
        )
        return float(found["seconds"]), found["answer"]

    return contender
