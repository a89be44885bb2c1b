"""Running an R script and receiving its fits. R/capture.R makes the records."""

import tempfile
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from most_bridge.bridge import RProcessError, Worker, call
from most_bridge.bridge.values import decode
from most_bridge.bridge.wire import unpack
from most_bridge.errors import DataError
from most_bridge.harness.goldens import FilePath

MOST_FITS = 5000
TIME_LIMIT = 6 * 3600.0


@dataclass
class ScriptRun:
    """One run of a script, in an R of its own. The fields after `timeout` are filled in when the records end.

    `internal` counts the fits that were steps of another method, by the function that made them, and `others`
    names the fitting functions that the script calls and that are not captured.
    """

    script: Path
    directory: FilePath | None = None
    timeout: float = TIME_LIMIT
    error: str | None = None
    console: str = ""
    seconds: float | None = None
    internal: dict[str, int] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.script.is_file():
            raise DataError(f"There is no R script {self.script}.")
        if self.directory is not None and not Path(self.directory).is_dir():
            raise DataError(f"There is no folder {self.directory} to run the script in.")

    def records(self) -> Iterator[dict[str, Any]]:
        return filter(None, self.arrivals())

    def arrivals(self) -> Generator[dict[str, Any] | None, None, None]:
        """Each fit as soon as it is made, so that it can be checked while the script runs on; None at a lull."""
        with (
            tempfile.TemporaryDirectory(prefix="most-bridge-") as folder,
            ThreadPoolExecutor(1) as thread,
            Worker(directory=self.directory, profile=True) as worker,
        ):
            running = thread.submit(self._run, worker, folder)
            call("package_versions", packages="nlme")  # starts the checking R meanwhile
            while True:
                finished = running.done()
                for path in (paths := sorted(Path(folder).glob("*.fit"))):
                    yield decode(unpack(path.read_bytes()))
                    path.unlink()
                if finished:
                    return running.result()
                if not paths:
                    yield None
                    wait([running], timeout=0.02)

    def _run(self, worker: Worker, folder: str) -> None:
        path = str(self.script.absolute())
        try:
            reply = worker.call("capture_script", path=path, folder=folder, most_fits=MOST_FITS, timeout=self.timeout)
        except RProcessError as error:
            self.error = str(error)
        else:
            self.seconds, self.internal, self.others = reply["seconds"], reply["internal"] or {}, reply["others"]
            if reply["error"] is not None:
                where = "" if reply["line"] is None else f" at line {reply['line']}"
                self.error = f"Error{where}: {reply['error']}"
        self.console = worker.console
