"""Measuring one benchmark."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from validation.benchmarks.workload import MemoryLimit, Workload
from validation.collect import listed


def chosen(kind: str, pattern: str) -> Iterator[Any]:
    return listed("validation.benchmarks", kind, pattern)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x"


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
