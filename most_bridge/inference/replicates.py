"""The replicate runner: one random task, many times over, on any number of workers.

Replicate `i` draws from a stream that depends only on the seed and `i`, and its linear algebra runs on one thread,
so the results are the same wherever they are computed.
"""

import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from most_bridge.errors import MostBridgeError, refuse_past, require, require_count
from most_bridge.seeds import generator_from

Task = Callable[[np.random.Generator], Any]
Seed = int | np.random.Generator | None
# A replicate's value, and the message of its failure if it had one.
Outcome = tuple[Any, str | None]
BlockTask = Callable[[list[np.random.Generator]], list[Outcome]]

MAX_REPLICATES = 10_000_000
MAX_WORKERS = 4096
# Workers take a second or two to start and import, so they are started only for more work than this, ...
SECONDS_WORTH_WORKERS = 5.0
# ... as judged from the replicates that run here in this time.
SECONDS_OF_TRIAL = 0.3
# The task is sent once for each batch, and progress is reported once for each.
SECONDS_PER_BATCH = 0.5
LARGEST_BATCH = 100

_in_replicate: ContextVar[bool] = ContextVar("in_replicate", default=False)


@dataclass(frozen=True)
class Replicates:
    """The values of the replicates that succeeded and the messages of those that failed, each in replicate order."""

    values: list[Any]
    failures: list[str]


def run_replicates(
    task: Task,
    replicates: int,
    *,
    seed: Seed,
    workers: int | None = None,
    description: str = "",
    keep: Callable[[Any], Any] = lambda value: value,
) -> Replicates:
    """Call `task` with `replicates` independent random generators.

    A `MostBridgeError` in a replicate is a counted failure; any other error stops the run. By default a short job runs
    in this process and a long one on every core. Under `joblib.parallel_config(backend="dask")` it uses the cluster.
    `keep` sees each value in this process, in order, and returns what to store, so large values can be summed away.
    """
    require(callable(task), "task", task, "a function of a random generator")
    require(callable(keep), "keep", keep, "a function of a replicate's value")
    require(isinstance(description, str), "description", description, "text")
    return run_in_blocks(partial(_singly, task), 1, replicates, seed, workers, description, keep)


def _singly(task: Task, generators: list[np.random.Generator]) -> list[Outcome]:
    return [attempt(task, random) for random in generators]


def attempt(function: Callable[..., Any], *arguments: Any) -> Outcome:
    try:
        return function(*arguments), None
    except MostBridgeError as error:
        return None, str(error)


def run_in_blocks(
    task: BlockTask, size: int, replicates: int, seed: Seed, workers: int | None, description: str, keep: Callable
) -> Replicates:
    """The same for a task that does `size` replicates at once. The blocks do not depend on the workers."""
    check_count("replicates", replicates, MAX_REPLICATES)
    if workers is not None:
        check_count("workers", workers, MAX_WORKERS)
    values, failures = [], []
    with _progress(description or "Replicates", replicates) as advance:
        batches = _batches(_Job(task, _entropy(seed), size, int(replicates)), workers)
        try:
            for batch in batches:
                values += [keep(value) for value, failure in batch if failure is None]
                failures += [failure for _, failure in batch if failure is not None]
                advance(len(batch))
        finally:
            # Closing stops the workers after Ctrl-C or an error; joblib's warning about lost work would be noise.
            if len(values) + len(failures) < replicates:
                with warnings.catch_warnings(action="ignore"):
                    batches.close()
    return Replicates(values, failures)


def check_count(name: str, value: Any, limit: int, least: int = 1) -> None:
    require_count(name, value, least)
    refuse_past(limit, int(value), f"The number of {name}", "Ask for fewer.")


def _entropy(seed: Seed) -> Any:
    if isinstance(seed, np.random.Generator):
        return seed.integers(2**32, size=4).tolist()
    return generator_from(seed).bit_generator.seed_seq.entropy  # type: ignore[attr-defined]


@dataclass(frozen=True)
class _Job:
    task: BlockTask
    entropy: Any
    size: int
    replicates: int

    def run(self, blocks: range) -> list[Outcome]:
        outcomes: list[Outcome] = []
        outer = _in_replicate.set(True)
        try:
            with one_blas_thread:
                for block in blocks:
                    numbers = range(self.replicates)[block * self.size : (block + 1) * self.size]
                    seeds = (np.random.SeedSequence(self.entropy, spawn_key=(number,)) for number in numbers)
                    outcomes += self.task([np.random.default_rng(seed) for seed in seeds])
        finally:
            _in_replicate.reset(outer)
        return outcomes


def _batches(job: _Job, workers: int | None) -> Any:
    count = -(-job.replicates // job.size)
    if workers is None and _in_replicate.get():
        workers = 1
    workers = workers or _configured_workers()
    done, times = 0, [time.perf_counter()]
    while done < count and workers in (None, 1):
        yield job.run(range(done, done + 1))
        done += 1
        # The first block may pay for imports, so it sets the pace only if it is long in itself.
        times[min(done, 2) :] = [time.perf_counter()]
        spent = times[-1] - times[0 if done == 1 else 1]
        pace = spent / max(done - 1, 1)
        settled = spent > (SECONDS_WORTH_WORKERS if done == 1 else SECONDS_OF_TRIAL)
        if workers is None and settled and count - done > 1 and pace * (count - done) > SECONDS_WORTH_WORKERS:
            yield from _spread(job, range(done, count), -1, int(SECONDS_PER_BATCH / pace))
            return
    if workers and done < count:
        yield from _spread(job, range(count), workers, count)


def _configured_workers() -> int | None:
    """What an enclosing `joblib.parallel_config` asks for: -1 is every worker of its backend."""
    if "joblib" not in sys.modules:
        return None
    from joblib.parallel import LokyBackend, get_active_backend

    backend, jobs = get_active_backend()
    if backend.nesting_level:  # This is itself a worker of the caller's own loop, which has the other cores busy.
        return 1
    return jobs or (None if isinstance(backend, LokyBackend) else -1)


def _spread(job: _Job, blocks: range, workers: int, batch: int) -> Iterator[list[Outcome]]:
    from joblib import Parallel, delayed, effective_n_jobs

    size = max(1, min(batch, LARGEST_BATCH, len(blocks) // (8 * effective_n_jobs(workers))))
    parts = (blocks[first : first + size] for first in range(0, len(blocks), size))
    # max_nbytes=None: large arrays would otherwise reach the workers as read-only maps of temporary files.
    parallel = Parallel(n_jobs=workers, return_as="generator", batch_size=1, max_nbytes=None)
    yield from parallel(delayed(_run_remotely)(job, part) for part in parts)


def _run_remotely(job: _Job, blocks: range) -> list[Outcome]:
    import multiprocessing

    # A terminal sends Ctrl-C to the workers too. The parent stops them, so they need not each print a traceback.
    own_worker = multiprocessing.current_process().name.startswith("LokyProcess")
    if own_worker and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return job.run(blocks)


class _OneBlasThread:
    """The limit belongs to the whole process, so the first thread in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = self.modules = 0

    def __enter__(self) -> None:
        from threadpoolctl import ThreadpoolController

        with self.lock:
            if self.users == 0:
                # Looking for BLAS libraries takes milliseconds, and only an import can bring a new one.
                if self.modules != len(sys.modules):
                    self.controller, self.modules = ThreadpoolController(), len(sys.modules)
                self.limit = self.controller.limit(limits=1)
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@contextmanager
def _progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal and this is the outermost run."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if _in_replicate.get() or not on_main_thread or sys.stderr is None or not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(description, total=total)
        yield lambda done: progress.advance(bar, done)
