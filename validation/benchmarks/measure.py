"""Measuring one benchmark."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from validation.benchmarks.workload import MemoryLimit, Scaling, StartUp, Workload
from validation.collect import listed

ROOT = Path(__file__).resolve().parents[2]
MOST_GROWTH = 12


def chosen(kind: str, pattern: str) -> Iterator[Any]:
    return listed("validation.benchmarks", kind, pattern)


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"
    )


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2g}x"


@dataclass(frozen=True)
class Speed:
    workload: Workload
    ours: float
    others: dict[str, float]  # seconds, for the peers and then the rivals
    differences: dict[str, float]  # the largest between each one's answer and ours

    @property
    def peer(self) -> str:
        return min(self.workload.peers, key=self.others.__getitem__)

    @property
    def ratio(self) -> float:
        return self.others[self.peer] / self.ours

    def agrees(self, name: str) -> bool:
        return bool(self.differences[name] <= self.workload.tolerance)

    @property
    def ok(self) -> bool:
        return self.ratio >= self.workload.must and all(map(self.agrees, self.workload.peers))

    def __str__(self) -> str:
        others = ", ".join(
            f"{name} {duration(seconds)}"
            + ("" if self.agrees(name) else f" (answer off by {self.differences[name]:.2g})")
            for name, seconds in self.others.items()
        )
        head = f"{'ok  ' if self.ok else 'MISS'} {self.workload.name}: {times(self.ratio)}"
        return f"{head} (must {self.workload.must:g}, goal {self.workload.goal}); ours {duration(self.ours)}, {others}"


def measure_speed(workload: Workload) -> Speed:
    table = workload.table()
    ours, answer = workload.ours(table)
    results = {name: contender(table) for name, contender in (workload.peers | (workload.rivals or {})).items()}
    differences = {name: float(np.abs(np.subtract(theirs, answer)).max()) for name, (_, theirs) in results.items()}
    return Speed(workload, ours, {name: seconds for name, (seconds, _) in results.items()}, differences)


@dataclass(frozen=True)
class Memory:
    limit: MemoryLimit
    gigabytes: float
    seconds: float

    @property
    def ok(self) -> bool:
        return self.gigabytes < self.limit.gigabytes

    def __str__(self) -> str:
        head = f"{'ok  ' if self.ok else 'MISS'} {self.limit.name}"
        return f"{head}: {self.gigabytes:.2f} GB (limit {self.limit.gigabytes:g}), {duration(self.seconds)}"


def measure_memory(limit: MemoryLimit) -> Memory:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return Memory(limit, *pool.submit(_peak, limit.name).result())


def _peak(name: str) -> tuple[float, float]:
    job = next(limit.job for limit in chosen("MEMORY_LIMITS", "") if limit.name == name)
    start = time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    # Not getrusage, whose peak is inherited from the parent process.
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return int(kilobytes) * 1024 / 1e9, seconds


@dataclass(frozen=True)
class Growth:
    scaling: Scaling
    seconds: tuple[float, ...]  # at the size, and at ten times it
    megabytes: tuple[float, ...]

    @property
    def factors(self) -> list[float]:
        return [large / small for small, large in (self.seconds, self.megabytes)]

    @property
    def ok(self) -> bool:
        return max(self.factors) <= MOST_GROWTH

    def __str__(self) -> str:
        head, (slower, larger) = f"{'ok  ' if self.ok else 'MISS'} {self.scaling.name}", map(times, self.factors)
        return f"{head}: time {slower} to {duration(self.seconds[1])}, memory {larger} to {self.megabytes[1]:.0f} MB"


def measure_growth(scaling: Scaling) -> Growth:
    seconds, megabytes = [], []
    for size in (scaling.size, 10 * scaling.size):
        given = scaling.prepare(size)
        seconds.append(_least_processor_time(scaling.job, given))
        tracemalloc.start()
        scaling.job(given)
        megabytes.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return Growth(scaling, tuple(seconds), tuple(megabytes))


def _least_processor_time(job: Callable[[Any], Any], given: Any) -> float:
    """A ratio that is expected near 10 and limited to 12 has no room for the noise of a clock on the wall."""
    spent: list[float] = []
    while len(spent) < 2 or (sum(spent) < 0.6 and len(spent) < 30):
        start = time.process_time()
        job(given)
        spent.append(time.process_time() - start)
    return min(spent)


@dataclass(frozen=True)
class Start:
    start_up: StartUp
    seconds: float

    @property
    def ok(self) -> bool:
        return self.seconds < self.start_up.seconds

    def __str__(self) -> str:
        head = f"{'ok  ' if self.ok else 'MISS'} {self.start_up.name}"
        return f"{head}: {duration(self.seconds)} (limit {duration(self.start_up.seconds)})"


def measure_starts(start_ups: list[StartUp]) -> Iterator[Start]:
    """Each command's first run, outside the checkout, after pip has built the wheel and installed it afresh."""
    if not start_ups:
        return
    with tempfile.TemporaryDirectory() as folder:
        programs = Path(folder, "environment", "bin")
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "python", "-I", "-m", "pip", "install", "--quiet", ROOT], check=True)
        for start_up in start_ups:
            program, *arguments = start_up.command
            started = time.perf_counter()
            subprocess.run([programs / program, *arguments], cwd=folder, env={}, stdout=subprocess.DEVNULL, check=True)
            yield Start(start_up, time.perf_counter() - started)
