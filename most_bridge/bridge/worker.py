"""R in a child process, so that a crash or a hang in R leaves Python alive."""

import atexit
import contextlib
import importlib.util
import numbers
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import Any, Self

from most_bridge.bridge.locate import HOW_TO_GET_R, find_r, reference_package
from most_bridge.bridge.values import decode, encode
from most_bridge.bridge.wire import pack, unpack
from most_bridge.errors import RError, RUnavailableError, SpecError

TIME_LIMIT = 600.0
WATCH_SECONDS = 0.05
LONGEST_CONSOLE = 100_000


class RProcessError(RError):
    """R crashed or ran out of time. The next call starts a new R."""


class RInterrupted(RProcessError, KeyboardInterrupt):
    """Ctrl-C stopped R. It still ends the program, as any KeyboardInterrupt does."""


class Worker:
    """One R process that answers calls into the reference package, one at a time. It starts at the first call.

    `call` shares a single worker. Make your own, as a context manager, for work that changes R's state, such as
    running a user's script: it starts in `directory` and, with `profile`, reads the user's .Rprofile.
    """

    def __init__(self, *, directory: str | os.PathLike[str] | None = None, profile: bool = False) -> None:
        self._directory, self._profile = directory, profile
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch, self._watchdog = Path(), _Watchdog()
        self.console = ""  # What R printed during the last call.
        self.warnings: list[str] = []  # R's warnings during the last call.
        _workers.add(self)

    @property
    def pid(self) -> int | None:
        return None if self._process is None else self._process.pid

    def call(self, function: str, /, *, timeout: float | None = None, **values: Any) -> Any:
        """Call a function of the reference package (or "package::name") with plain values; see `values.py`."""
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise SpecError(f"timeout must be a number of seconds above 0, not {timeout!r:.60}.")
        request = pickle.dumps(pack(encode([function, values])))
        with self._lock:
            reply = decode(unpack(self._exchange(request, TIME_LIMIT if timeout is None else timeout)))
            self.warnings = reply["warnings"]
        if reply["missing"] is not None:
            raise RUnavailableError(f"The R package {reply['missing']} is not installed. {HOW_TO_GET_R}")
        if reply["error"] is not None:
            raise RError(f"R raised an error: {reply['error']}")
        return reply["value"]

    def interrupt(self) -> None:
        """Make the call that another thread is waiting on raise now."""
        if (process := self._process) is not None:
            _kill(process)

    def close(self) -> None:
        """End R and anything that it started."""
        process, self._process = self._process, None
        if process is None:
            return
        _kill(process)
        with contextlib.suppress(OSError), process:  # Closes the pipes and reaps the process.
            pass
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _exchange(self, request: bytes, seconds: float) -> bytes:
        if self._process is not None and self._process.poll() is not None:
            self.close()
        starting = self._process is None
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            self._watchdog.begin(process, seconds)
            process.stdin.write(request)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._collect_console()
            self.close()
            if self._watchdog.has_struck:
                raise RProcessError(f"R did not finish in {seconds:g} s and was stopped. Raise `timeout`.") from None
            last_words = f" It last printed:\n{self.console[-1000:].strip()}" if self.console.strip() else ""
            what = "crashed, quit or could not start" if starting else "crashed or quit"
            raise RProcessError(f"R {what} (exit status {process.returncode}).{last_words}") from None
        except BaseException as error:
            # A reply left in the pipe would answer the next call.
            self.close()
            if isinstance(error, KeyboardInterrupt):
                raise RInterrupted("Interrupted: R was stopped.") from None
            raise
        finally:
            self._watchdog.end()
        self._collect_console()
        return reply

    def _start(self) -> subprocess.Popen[bytes]:
        executable = find_r()
        if executable is None or importlib.util.find_spec("rpy2") is None:
            raise RUnavailableError(f"{'R' if executable is None else 'rpy2'} was not found. {HOW_TO_GET_R}")
        scratch = None
        try:
            scratch = self._scratch = Path(tempfile.mkdtemp(prefix="most-bridge-"))
            return self._launch(executable)
        except OSError as error:
            if scratch is not None:
                shutil.rmtree(scratch, ignore_errors=True)
            raise RProcessError(f"R could not start: {error}. It needs room in the temporary folder.") from error

    def _launch(self, executable: Path) -> subprocess.Popen[bytes]:
        environment = os.environ | {
            "PATH": os.pathsep.join([str(executable.parent), os.environ.get("PATH", os.defpath)]),
            "TMPDIR": str(self._scratch),
            "LANGUAGE": "en",
        }
        child = Path(__file__).with_name("child.py")
        options = [] if self._profile else ["--no-init-file"]
        with (self._scratch / "console").open("ab") as console:
            return subprocess.Popen(
                [sys.executable, "-P", child, reference_package(), self._scratch, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=console,
                cwd=self._directory,
                env=environment,
                start_new_session=True,
            )

    def _collect_console(self) -> None:
        self.console = ""
        path = self._scratch / "console"
        with contextlib.suppress(OSError):
            if size := path.stat().st_size:
                with path.open("r+b") as log:
                    log.seek(max(0, size - LONGEST_CONSOLE))
                    self.console = log.read().decode(errors="replace")
                    log.truncate(0)

    def _disown(self) -> None:
        """In a forked Python: R belongs to the parent, and must see its pipe close when the parent ends."""
        process, self._process, self._lock = self._process, None, threading.RLock()
        self._watchdog = _Watchdog()
        if process is not None and process.stdin and process.stdout:
            with open(os.devnull, "r+b") as nothing:
                for pipe in (process.stdin, process.stdout):
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
            _inherited.append(process)


class _Watchdog:
    """Kills R when a call overruns. One thread watches a run of calls, as starting it costs as much as a short call."""

    def __init__(self) -> None:
        self.has_struck = self._is_awake = False
        self._lock = threading.Lock()
        self._call: tuple[subprocess.Popen[bytes], float] | None = None

    def begin(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        with self._lock:
            self._call, self.has_struck = (process, time.monotonic() + seconds), False
            if not self._is_awake:
                threading.Thread(target=self._watch, daemon=True).start()
                self._is_awake = True

    def end(self) -> None:
        with self._lock:
            self._call = None

    def _watch(self) -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            with self._lock:
                if self._call is None:
                    self._is_awake = False
                    return
                if time.monotonic() > self._call[1]:
                    self.has_struck = True
                    _kill(self._call[0])


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _close_all() -> None:
    for worker in list(_workers):
        worker.close()


def _disown_all() -> None:
    for worker in _workers:
        worker._disown()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
_inherited: list[subprocess.Popen[bytes]] = []  # Kept, as closing a pipe could wait on a lock held at the fork.
shared = Worker()
call = shared.call
atexit.register(_close_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
