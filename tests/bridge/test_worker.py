import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from most_bridge import DataError, RError, RUnavailableError, SpecError
from most_bridge.bridge import RCall, RProcessError, Worker, call, r_status, status, worker
from most_bridge.formula import Formula, Frame

needs_r = pytest.mark.needs_r
posix = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
AWKWARD = ['say "hi"', "it's", "back`tick", "line\nbreak", "<b>&</b>", "体重", "naïve", "a\\b", "NA", '"); quit("no']


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, env=os.environ | environment
    )


def is_gone(pid):
    for _ in range(200):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


@needs_r
@pytest.mark.parametrize("value", [None, True, 2.5, 1e-300, "x", AWKWARD, [], {}, {"a": {"体": [1.0, "b", None]}}])
def test_plain_values_come_back_unchanged(value):
    assert call("identity", x=value) == value


@needs_r
def test_arrays_keep_their_shape_and_every_bit():
    array = np.random.default_rng(1).normal(size=(2, 3, 4))
    array[0, 0, :2] = np.nan, np.inf
    np.testing.assert_array_equal(call("identity", x=array), array)
    np.testing.assert_array_equal(call("t", x=array[1]), array[1].T)


@needs_r
def test_integer_and_logical_na_come_back_as_nan_and_names_survive():
    np.testing.assert_array_equal(call("as.integer", x=[1, np.nan]), [1, np.nan])
    np.testing.assert_array_equal(call("as.logical", x=[0, np.nan]), [0, np.nan])
    assert call("unlist", x={"a": 1, "b": 2}) == {"a": 1, "b": 2}


@needs_r
def test_awkward_names_and_levels_cross_unchanged():
    table = pd.DataFrame({name: pd.Categorical(AWKWARD, AWKWARD) for name in AWKWARD})
    pd.testing.assert_frame_equal(call("identity", x=Frame(table)), table)
    assert call("all.vars", expr=Formula.parse("`back\\`tick` ~ log(`line\\nbreak`) | 体重")) == [
        "back`tick",
        "line\nbreak",
        "体重",
    ]


@needs_r
def test_ordered_numbers_keep_their_order():
    back = call("sort", x=pd.Categorical([10, 1, 2], ordered=True))
    assert list(back) == ["1", "2", "10"]
    assert back.ordered


@needs_r
def test_calls_arrive_unevaluated():
    assert call("identity", x=RCall("base::stop", ("no",), {"call.": False})) == 'base::stop("no", call. = FALSE)'


@pytest.mark.parametrize(("value", "error"), [("a\0b", DataError), (object(), SpecError), (np.array([1j]), SpecError)])
def test_values_that_r_cannot_hold_are_refused(value, error):
    with pytest.raises(error):
        call("identity", x=value)


@needs_r
def test_errors_warnings_and_missing_packages():
    with pytest.raises(RError, match="体重 is wrong"):
        call("stop", x="体重 is wrong")
    with pytest.raises(RUnavailableError, match="absent is not installed"):
        call("absent::f")
    with pytest.raises(RError, match="cannot be sent"):
        call("globalenv")
    assert np.isnan(call("sqrt", x=-1))
    assert worker.shared.warnings == ["NaNs produced"]


@needs_r
def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda x: call("abs", x=-x), range(100))) == list(range(100))


@needs_r
@posix
def test_a_hang_and_a_crash_give_errors_and_the_next_call_works(tmp_path):
    with Worker(directory=tmp_path) as r:
        assert Path(r.call("getwd")) == tmp_path.resolve()
        first, scratch = r.pid, r.call("tempdir")
        with pytest.raises(RProcessError, match=r"did not finish in 0\.2 s"):
            r.call("eval", expr=RCall("repeat", (None,)), timeout=0.2)
        assert is_gone(first)
        assert not Path(scratch).exists()
        with pytest.raises(RProcessError, match="crashed"):
            r.call("tools::pskill", pid=r.call("Sys.getpid"), signal=int(signal.SIGKILL))
        r.call("print", x="hello")
        assert r.console == '[1] "hello"\n'
        last = r.pid
    assert is_gone(last)


@needs_r
@posix
def test_ctrl_c_stops_r_and_nothing_reaches_standard_output():
    """The script has no __main__ guard, and R is off PATH wherever it shares Python's environment."""
    beside_python = {"PATH": os.defpath} if Path(sys.prefix, "bin", "R").exists() else {}
    result = run_python(
        "import os, signal, threading\n"
        "import most_bridge as mb\n"
        "from most_bridge.bridge import call\n"
        "call('print', x=1); call('system', command='echo from a shell'); call('message', x='m')\n"
        "pid = call('Sys.getpid')\n"
        "threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        "try: call('Sys.sleep', time=60)\n"
        "except mb.RError as e: print(e, isinstance(e, KeyboardInterrupt), os.path.exists(f'/proc/{pid}'))\n"
        "print(call('abs', x=-2))",
        **beside_python,
    )
    assert (result.stdout, result.stderr) == ("Interrupted: R was stopped. True False\n2.0\n", "")


@needs_r
@posix
def test_a_busy_r_ends_when_python_is_killed():
    result = run_python(
        "import os, signal, threading\n"
        "from most_bridge.bridge import RCall, call\n"
        "print(call('Sys.getpid'), call('tempdir'), flush=True)\n"
        "threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()\n"
        "call('eval', expr=RCall('repeat', (None,)))"
    )
    pid, scratch = result.stdout.split()
    assert is_gone(pid)
    assert not Path(scratch).exists()


def r_pid():
    return call("Sys.getpid")


@needs_r
@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_python_gets_its_own_r():
    ours, context = r_pid(), multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(r_pid()))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert answers.get() != ours == r_pid()


@needs_r
def test_status_lists_versions():
    found = r_status()
    assert found.ok
    assert f"nlme     {found.packages['nlme']}" in str(found)
    assert call("package_versions", packages=["absent"]) == {"R": found.r, "absent": None}


def test_without_r_the_remedy_is_given(monkeypatch):
    monkeypatch.setattr(worker, "find_r", lambda: None)
    monkeypatch.setattr(status, "find_r", lambda: None)
    with pytest.raises(RUnavailableError, match=r"R was not found.*conda"):
        Worker().call("identity", x=1)
    assert not r_status().ok
    assert "R        not found" in str(r_status())


@needs_r
def test_long_empty_and_missing_texts_cross_with_their_places():
    texts = np.array(["", None, "é" * 30_000, "ÿ", ""], dtype=object)
    value = {"texts": texts, "none": None, "no numbers": np.empty(0), "matrix": np.arange(6.0).reshape(2, 3)}
    back = call("identity", x=value)
    assert back["texts"] == texts.tolist() and back["none"] is None and not len(back["no numbers"])
    np.testing.assert_array_equal(back["matrix"], value["matrix"])
    np.testing.assert_array_equal(call("nchar", x=texts), [0, np.nan, 30_000, 1, 0])
