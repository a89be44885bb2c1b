"""A killed R, an interruption and a full disk damage nothing; fits survive pickling and threads."""

import errno
import os
import pickle
import signal
import stat
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import pandas as pd
import pytest

import most_bridge as mb
from most_bridge import cli
from most_bridge.bridge.worker import Worker, shared
from most_bridge.files import write_atomically
from tests.faults.models import FORM, MODELS, study

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, links and limits")
DATA = study()
OLD = b"what was there"


@pytest.fixture
def target(tmp_path):
    (path := tmp_path / "out" / "file.html").parent.mkdir()
    path.write_bytes(OLD)
    return path


def is_untouched(path):
    return path.read_bytes() == OLD and list(path.parent.iterdir()) == [path]


@contextmanager
def full_disk():
    """No file of this process can grow past 100 bytes."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
@pytest.mark.needs_r
def test_r_killed_in_the_middle_of_a_recording(target):
    slow = mb.gls("y ~ x", study(1500), correlation=mb.corFloorExp(form=FORM))
    pid = int(shared.call("Sys.getpid"))
    (timer := threading.Timer(0.3, os.kill, (pid, signal.SIGKILL))).start()
    try:
        with pytest.raises(mb.RError, match="crashed"):
            mb.record_golden(slow, target)
    finally:
        timer.cancel()
    assert is_untouched(target)
    with pytest.raises(ProcessLookupError):
        os.killpg(pid, 0)
    fit = MODELS["lme"](DATA)
    assert mb.record_golden(fit, target).ok
    assert mb.check_golden(fit, target).ok


@pytest.mark.needs_r
def test_a_recording_interrupted_as_it_writes(target, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mb.record_golden(MODELS["lme"](DATA), target)
    assert is_untouched(target)


@posix
@pytest.mark.parametrize("what", ["report", pytest.param("golden", marks=pytest.mark.needs_r)])
def test_a_full_disk(what, target, tmp_path):
    fit = mb.gls("y ~ x", DATA)
    write = (
        (lambda path: mb.write_report(path, [fit])) if what == "report" else lambda path: mb.record_golden(fit, path)
    )
    write(tmp_path / "first.html")
    with pytest.raises(mb.MostBridgeError, match="Cannot write"), full_disk():
        write(target)
    assert is_untouched(target)
    write(target)
    assert target.stat().st_size > 100


@pytest.mark.needs_r
def test_a_migration_that_fills_the_disk_leaves_nothing_in_the_way(tmp_path, monkeypatch):
    (script := tmp_path / "study.R").write_text("fit <- nlme::gls(distance ~ age, nlme::Orthodont)")
    room = iter(range(4))

    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(mb.MostBridgeError, match="No space left"):
        patch.setattr(os, "fsync", sync)
        mb.migrate(script, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
    assert mb.migrate(script, tmp_path / "out").ok


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, "No space left on device")])
def test_the_command_does_not_take_a_lack_of_room_for_its_own_fault(error, monkeypatch, capsys):
    monkeypatch.setattr(cli, "_run", Mock(side_effect=error))
    with pytest.raises(SystemExit, match="2"):
        cli.main(["doctor"])
    assert capsys.readouterr().err.startswith("Error: There is not enough")


@pytest.mark.needs_r
def test_r_without_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with Worker() as r, pytest.raises(mb.RError, match="temporary folder"):
        r.call("abs", x=-1)


@posix
def test_rewriting_keeps_a_private_file_private_and_a_link_a_link(target, tmp_path):
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


@posix
def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for path in (pipe, tmp_path):
        with pytest.raises(mb.MostBridgeError, match="a folder or a device"):
            write_atomically(path, "new")
    assert pipe.is_fifo()


def results(fit):
    return fit.tidy(), pd.DataFrame(fit.predict(DATA))


@pytest.mark.parametrize("name", MODELS)
def test_threads_and_pickles_give_the_same_results(name):
    """Threads make fits of their own, and share one whose results are yet to be computed."""
    used, common = MODELS[name](DATA), MODELS[name](DATA)
    expected = results(used)
    found = [results(pickle.loads(pickle.dumps(fit))) for fit in (used, common)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(5) as pool:
            found += pool.map(lambda own: results(MODELS[name](DATA) if own else common), [0, 0, 0, 1, 1])
    finally:
        sys.setswitchinterval(interval)
    for tables in found:
        for table, wanted in zip(tables, expected):
            pd.testing.assert_frame_equal(table, wanted, rtol=1e-7)
