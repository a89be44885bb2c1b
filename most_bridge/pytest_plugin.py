"""The pytest plugin: the `r_golden` fixture checks a fit against R's stored results.

pytest loads this module in every run, so it imports the rest of the library only when the fixture is used.
"""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from most_bridge.harness import Check

LONGEST_NAME = 120
MOST_DIFFERENCES = 10
_CLAIMS = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("most-bridge", "checking fits against R")
    group.addoption("--r-record", action="store_true", help="Run R and write the goldens of r_golden from its results.")
    group.addoption("--r-live", action="store_true", help="Check each fit against R itself, as well as its golden.")


def pytest_configure(config: pytest.Config) -> None:
    """A recording has a temporary folder, shared by xdist's workers, that says which fit took each golden."""
    if shared := getattr(config, "workerinput", {}).get("most_bridge_claims"):
        config.stash[_CLAIMS] = shared
    elif config.getoption("r_record", False):
        folder = tempfile.TemporaryDirectory(prefix="most-bridge-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        config.stash[_CLAIMS] = folder.name


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["most_bridge_claims"] = node.config.stash.get(_CLAIMS, None)


class RGolden:
    """What the `r_golden` fixture gives. Only R's results are ever written, and only under --r-record."""

    def __init__(self, request: pytest.FixtureRequest, folder: Path) -> None:
        self._request, self._folder, self._unnamed = request, folder, 0

    def check(self, fit: Any, name: str | None = None, *, path: str | os.PathLike[str] | None = None) -> "Check":
        """Fail the test unless the fit agrees with its golden: `path`, or `name`.json, by default the test's name."""
        __tracebackhide__ = True
        from most_bridge.errors import MostBridgeError, require
        from most_bridge.files import as_path

        try:
            require(name is None or (isinstance(name, str) and name != ""), "name", name, "text")
            golden = self._folder / f"{self._file_name(name)}.json" if path is None else as_path(path)
            check, problems = self._compare(fit, golden)
        except KeyboardInterrupt:  # Ctrl-C in R is a MostBridgeError too, and must stop the run
            raise
        except MostBridgeError as error:
            problems = [str(error)]
        if problems:
            if any(self._request.config.getoption(flag, False) for flag in ("force_regen", "regen_all")):
                problems.append("--force-regen and --regen-all leave R goldens alone. Only --r-record writes them.")
            pytest.fail("\n".join(problems), pytrace=False)
        return check

    __call__ = check

    def _compare(self, fit: Any, golden: Path) -> tuple["Check", list[str]]:
        from most_bridge import harness

        option = self._request.config.getoption
        if option("r_record", False):
            self._claim(fit, golden)
            check = harness.record_golden(fit, golden)
            return check, _differences(check, "R")
        if not os.path.lexists(golden):
            raise harness.GoldenError(f"There is no golden {golden}. Record it from R with pytest --r-record.")
        try:
            check = harness.check_golden(fit, golden)
        except harness.GoldenError as error:
            raise harness.GoldenError(f"{error}\nTo record it, run pytest --r-record where R is installed.") from error
        problems = _differences(check, f"R's results in {golden}")
        if option("r_live", False):
            check = harness.judge(fit, harness.ask_r(fit))
            problems += _differences(check, "R, run live")
            if stale := harness.staleness(fit, golden, check, verdict=False):
                problems += [f"{golden} is out of date. Record it again with --r-record.", *stale[:MOST_DIFFERENCES]]
        return check, problems

    def _claim(self, fit: Any, golden: Path) -> None:
        """Refuse to record over what this run recorded for another fit. Some disks ignore the case of a name."""
        from most_bridge.files import write_atomically
        from most_bridge.harness.goldens import GoldenError, identity_of

        claims, wanted = Path(self._request.config.stash[_CLAIMS]), list(identity_of(fit))
        claim = claims / hashlib.sha256(os.fsencode(os.path.realpath(golden).casefold())).hexdigest()
        offer = claims / uuid.uuid4().hex
        write_atomically(offer / "by", json.dumps([self._request.node.nodeid, *wanted]))
        # A folder cannot be renamed over one that holds a file, so of several workers exactly one succeeds.
        with contextlib.suppress(OSError):
            offer.rename(claim)
        test, *recorded = json.loads((claim / "by").read_bytes())
        if recorded != wanted:
            raise GoldenError(f"{test} has recorded {golden} for another model or other data. Give each its own name.")

    def _file_name(self, name: str | None) -> str:
        if name is None:
            self._unnamed += 1
            classes = [node.name for node in self._request.node.listchain() if isinstance(node, pytest.Class)]
            name = ".".join([*classes, self._request.node.name]) + f"_{self._unnamed}" * (self._unnamed > 1)
            name = re.sub(r"\[(.*)\]", r"-\1", name, flags=re.DOTALL)
        safe = re.sub(r"[^\w.-]", "_", name).encode()[:LONGEST_NAME].decode(errors="ignore")
        # Two tests whose names differ only in punctuation must not share a golden.
        return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"


def _differences(check: "Check", against: str) -> list[str]:
    if check.ok:
        return []
    failures = check.failures
    lines = [f"The fit differs from {against}, first in the {check.layer}.", f"  {check.model}"]
    lines += [f"  {failure}{', tolerance 0' * (not failure.unit)}" for failure in failures[:MOST_DIFFERENCES]]
    return lines + [f"  ... and {len(failures) - MOST_DIFFERENCES} more"] * (len(failures) > MOST_DIFFERENCES)


@pytest.fixture
def r_golden(request: pytest.FixtureRequest) -> RGolden:
    """Check a fit against R's stored results: `r_golden.check(fit)`. Goldens lie with pytest-regressions' files."""
    try:
        folder = request.getfixturevalue("original_datadir")
    except pytest.FixtureLookupError:
        folder = request.path.with_suffix("")
    return RGolden(request, Path(folder))
