import os
import pty
import select
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from most_bridge.errors import ConvergenceError, LimitError, SpecError
from most_bridge.inference import replicates as runner
from most_bridge.inference.replicates import run_replicates


def sometimes_failing():
    def task(random):
        value = random.normal()
        if value > 1:
            raise ConvergenceError(f"too large: {value}")
        return value

    return task


def test_failures_are_counted_and_any_number_of_workers_agrees():
    alone = run_replicates(sometimes_failing(), 50, seed=1)
    assert len(set(alone.values)) + len(alone.failures) == 50
    assert alone.failures and all(message.startswith("too large") for message in alone.failures)
    assert run_replicates(sometimes_failing(), 50, seed=1, workers=2) == alone
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert run_replicates(sometimes_failing(), 50, seed=1) == alone
    assert run_replicates(sometimes_failing(), 50, seed=2) != alone


def test_a_long_job_moves_to_workers_part_way_and_a_short_one_stays(monkeypatch):
    def task(random):
        return os.getpid(), random.normal()

    short = run_replicates(task, 40, seed=3).values
    assert {process for process, _ in short} == {os.getpid()}
    monkeypatch.setattr(runner, "SECONDS_WORTH_WORKERS", 0.0)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    long = run_replicates(task, 40, seed=3).values
    assert [value for _, value in long] == [value for _, value in short]
    assert long[0][0] == os.getpid()
    assert (long[-1][0] != os.getpid()) == (joblib.cpu_count() > 1)


def test_a_dask_cluster_needs_no_other_change():
    from distributed import Client, LocalCluster, get_worker

    inner = sometimes_failing()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(**options, **quiet) as cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        found = run_replicates(lambda random: (inner(random), get_worker().address), 40, seed=1)
    alone = run_replicates(inner, 40, seed=1)
    assert ([value for value, _ in found.values], found.failures) == (alone.values, alone.failures)


def test_a_run_inside_a_worker_stays_there():
    def threads(_):
        return set(run_replicates(lambda random: threading.get_ident(), 20, seed=1).values) == {threading.get_ident()}

    assert joblib.Parallel(2, backend="threading")(joblib.delayed(threads)(each) for each in range(2)) == [True, True]
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert run_replicates(threads, 2, seed=1).values == [True, True]
        assert not threads(None)


def test_other_errors_stop_the_run():
    with pytest.raises(ZeroDivisionError):
        run_replicates(lambda random: 1 / 0, 5, seed=1)


def test_blas_has_one_thread_inside_and_is_restored():
    def threads(random=None):
        return {pool["num_threads"] for pool in threadpool_info()}

    with threadpool_limits(2):
        before = threads()
        assert run_replicates(threads, 2, seed=1).values == [{1}, {1}]
        assert threads() == before


def test_memory_does_not_grow_with_the_replicates():
    def peak(count):
        tracemalloc.start()
        run_replicates(lambda random: random.random(100_000).mean(), count, seed=1, workers=1)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < 1.2 * peak(5)


def test_a_generator_is_a_seed():
    runs = [run_replicates(sometimes_failing(), 5, seed=np.random.default_rng(seed)) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("bad", [{"replicates": 0}, {"replicates": 2.5}, {"workers": 0}, {"seed": -1}, {"seed": "a"}])
def test_bad_arguments(bad):
    with pytest.raises(SpecError, match=next(iter(bad))):
        run_replicates(sometimes_failing(), **({"replicates": 5, "seed": 1} | bad))


def test_too_many_replicates():
    with pytest.raises(LimitError):
        run_replicates(sometimes_failing(), 10**12, seed=1)


INTERRUPTED = """
import os, sys, time
from most_bridge.inference.replicates import run_replicates
def task(random):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
try:
    run_replicates(task, 100, seed=1, workers=2, description="Waiting [/x]")
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_progress_shows_on_a_terminal_and_ctrl_c_stops_the_workers(capfd):
    run_replicates(sometimes_failing(), 5, seed=1)
    assert capfd.readouterr() == ("", "")
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED],
        stdout=subprocess.PIPE,
        stderr=terminal,
        start_new_session=True,
        env=os.environ | {"TERM": "xterm"},
    ) as child:
        workers = [int(child.stdout.readline()) for _ in range(2)]
        os.killpg(child.pid, signal.SIGINT)
        shown, deadline = b"", time.monotonic() + 60
        while (ready := select.select([screen], [], [], 0.1)[0]) or child.poll() is None:
            shown += os.read(screen, 65536) if ready else b""
            assert time.monotonic() < deadline
    os.close(screen)
    os.close(terminal)
    assert child.returncode == 130
    assert b"Waiting [/x]" in shown and b"/100" in shown
    assert b"Traceback" not in shown and b"Warning" not in shown
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
