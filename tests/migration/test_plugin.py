"""The pytest plugin, as a user's test suite meets it."""

import json
import re
import shutil
from pathlib import Path

import pytest

from most_bridge.bridge import RInterrupted
from most_bridge.harness import Golden

pytest_plugins = ["pytester"]

RECORDED = Path(__file__).with_name("goldens") / "growth.json"
TESTS = """
import most_bridge as mb

def growth():
    table = mb.datasets.load("Orthodont")
    return mb.lme("distance ~ age", table, random="~ 1 | Subject")

def test_growth(r_golden):
    assert r_golden.check(growth()).verdict == "match"
"""


@pytest.fixture(scope="module")
def imported():
    """pytester unloads what a test imports, and neither SciPy nor the library can be loaded twice."""
    exec(TESTS + f"\nmb.check_golden(growth(), {str(RECORDED)!r}); growth().summary(); growth().update('. ~ 1')", {})


@pytest.fixture
def suite(imported, pytester):
    """A user's suite with one golden from R. Its runs share this process."""
    pytester.makepyfile(test_trial=TESTS)
    pytester.golden = pytester.mkdir("test_trial") / "test_growth.json"
    shutil.copy(RECORDED, pytester.golden)
    return pytester


def shift_estimate(path):
    golden = Golden.read(path)
    estimates = golden.reference.optimum.estimates
    estimates["fixed", "age"] = estimates["fixed", "age"]._replace(value=0.67)
    golden.write(path)


@pytest.mark.parametrize("options", [(), ("-p", "no:regressions", "-p", "no:pytest-datadir")])
def test_a_golden_passes_without_r(suite, monkeypatch, options):
    monkeypatch.setattr("most_bridge.bridge.worker.Worker._exchange", None)
    suite.runpytest(*options).assert_outcomes(passed=1)


@pytest.mark.parametrize("options", [(), ("--force-regen",), ("--regen-all",)])
def test_python_numbers_never_reach_a_golden(suite, options):
    shift_estimate(suite.golden)
    before = suite.golden.read_bytes()
    result = suite.runpytest(*options)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*fixed: age: Python 0.66018*, R 0.67; they differ by * SE, tolerance 0.001"])
    assert suite.golden.read_bytes() == before

    suite.golden.unlink()
    suite.runpytest(*options).stdout.fnmatch_lines(["There is no golden*--r-record*"])
    assert not suite.golden.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", table,", ", table.assign(age=table.age + 1),", "The data have changed*in 'age'*"),
        ("~ age", "~ age + Sex", "The model has changed*"),
    ],
)
def test_a_change_is_reported_as_such(suite, old, new, message):
    suite.makepyfile(test_trial=TESTS.replace(old, new))
    result = suite.runpytest()
    result.stdout.fnmatch_lines([message])
    result.stdout.no_fnmatch_line("*tolerance*")


def test_every_check_has_a_golden_of_its_own(suite):
    suite.makepyfile(
        test_trial=TESTS
        + "\nimport pytest\n"
        + "@pytest.mark.parametrize('arm', ['a b', 'a/b', 'a_b', 'x' * 300])\n"
        + "def test_arm(r_golden, arm): r_golden(growth())\n"
        + "class TestOther:\n    def test_growth(self, r_golden): r_golden(growth())\n"
        + "def test_growth(r_golden): r_golden(growth()); r_golden(growth())\n"
    )
    missing = re.findall(r"^There is no golden (\S+)\. ", suite.runpytest("-rN").stdout.str(), re.MULTILINE)
    assert len(set(missing)) == 6
    assert {Path(path).parent for path in missing} == {suite.golden.parent}


def test_other_suites_do_not_load_the_library(pytester, monkeypatch):
    pytester.makepyfile("import sys\ndef test_it(): assert not {'pandas', 'most_bridge.harness'} & set(sys.modules)")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.runpytest_subprocess("-p", "most_bridge.pytest_plugin").assert_outcomes(passed=1)


@pytest.mark.parametrize("flag", ["--r-live", "--r-record"])
def test_asking_for_r_fails_without_it(suite, monkeypatch, flag):
    from most_bridge.bridge import worker

    monkeypatch.setattr(worker, "find_r", lambda: None)
    monkeypatch.setattr("most_bridge.bridge.linear.call", worker.Worker().call)
    suite.runpytest(flag).stdout.fnmatch_lines(["R was not found*", "*1 failed*"])


@pytest.mark.needs_r
def test_live_and_record(suite):
    suite.runpytest("--r-live").assert_outcomes(passed=1)
    shift_estimate(suite.golden)
    suite.runpytest("--r-live").stdout.fnmatch_lines(["*is out of date*", "*golden has 0.67, but R now*"])
    suite.runpytest("--r-record").assert_outcomes(passed=1)
    suite.runpytest().assert_outcomes(passed=1)
    assert "nlme" in json.loads(suite.golden.read_bytes())["software"]
    assert "M01" not in suite.golden.read_text()


@pytest.mark.needs_r
def test_recording_with_xdist(suite):
    shared = "def test_{}(r_golden): r_golden(growth(), 'shared')\n"
    suite.makepyfile(test_trial=TESTS + "".join(map(shared.format, "abc")))
    suite.runpytest_subprocess("-n", "2", "--r-record").assert_outcomes(passed=4)
    assert sorted(path.name for path in suite.golden.parent.iterdir()) == ["shared.json", "test_growth.json"]
    suite.runpytest().assert_outcomes(passed=4)


@pytest.mark.needs_r
def test_two_workers_cannot_record_different_fits_in_one_golden(suite):
    # With --dist each, both workers run the test.
    suite.makepyfile(
        test_trial=TESTS.replace("(r_golden)", "(r_golden, worker_id)").replace(
            "check(growth())", "check(growth().update('. ~ age' + ' + Sex' * (worker_id == 'gw0')))"
        )
    )
    result = suite.runpytest_subprocess("-n", "2", "--dist", "each", "--r-record")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_growth has recorded *for another model*"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:300]),
        lambda path: path.write_bytes(b"<<<<<<< ours\n" + path.read_bytes()),
        lambda path: path.write_bytes(bytes(range(256))),
        lambda path: path.write_text("[1]"),
        lambda path: (path.unlink(), path.mkdir()),
        lambda path: (path.unlink(), path.symlink_to(path.name)),
    ],
)
def test_a_damaged_golden_is_named_with_the_remedy(suite, damage):
    damage(suite.golden)
    result = suite.runpytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*golden *test_growth.json*Restore it*", "To record it, run pytest --r-record*"])


def test_a_read_only_golden_with_windows_line_ends_passes(suite):
    suite.golden.write_bytes(suite.golden.read_bytes().replace(b"\n", b"\r\n"))
    suite.golden.chmod(0o444)
    suite.runpytest().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("growth(), 5", "name must be text*"),
        ("growth(), path=5", "path must be the name of a file*"),
        ("growth().summary()", "Expected a fitted model*"),
        ("growth(), path='x' * 5000", "There is no golden*"),
        (r"growth(), '../\ud800体重'", "There is no golden *test_trial?..__体重-*"),
    ],
)
def test_odd_arguments_fail_by_name(suite, arguments, message):
    suite.makepyfile(test_trial=TESTS.replace("check(growth())", f"check({arguments})"))
    suite.runpytest().stdout.fnmatch_lines([message])


def test_an_interrupted_recording_stops_the_run_and_keeps_the_golden(suite, monkeypatch):
    def interrupted(*arguments):
        raise RInterrupted("Interrupted: R was stopped.")

    monkeypatch.setattr("most_bridge.bridge.worker.Worker._exchange", interrupted)
    suite.makepyfile(test_trial=TESTS + "\ndef test_next(): pass\n")
    result = suite.runpytest("--r-record", no_reraise_ctrlc=True)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert [path.read_bytes() for path in suite.golden.parent.iterdir()] == [RECORDED.read_bytes()]


@pytest.mark.needs_r
def test_recording_mends_a_golden_and_never_replaces_another_fits(suite):
    suite.golden.write_text("{")
    other = "\ndef test_other(r_golden): r_golden(growth().update('. ~ . + Sex'), 'Test_Growth')\n"
    nowhere = "\ndef test_nowhere(r_golden): r_golden(growth(), path=__file__ + '/golden.json')\n"
    suite.makepyfile(test_trial=TESTS + other + nowhere)
    result = suite.runpytest("--r-record")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*test_growth has recorded *for another model*", "Cannot write *golden.json*"])
    suite.runpytest("-k", "test_growth").assert_outcomes(passed=1)
