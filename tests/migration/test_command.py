"""`most-bridge migrate`: exit statuses, scripts that stop, and files that are already there."""

import json
import os
import re
import subprocess
import sys

import pytest

import most_bridge as mb
from most_bridge.bridge.locate import find_r
from most_bridge.cli import main

FIT = "fit <- nlme::gls(distance ~ age, nlme::Orthodont, nlme::corAR1(form = ~ 1 | Subject))\n"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(script, *options):
        (tmp_path / "analysis.R").write_text(script)
        with pytest.raises(SystemExit) as ended:
            main(["migrate", "analysis.R", "--out", "out", *options])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def verdicts(folder):
    return [fit["verdict"] for fit in json.loads((folder / "out" / "report.json").read_bytes())["fits"]]


def test_help_says_that_the_script_is_run_and_data_are_copied(command):
    text = " ".join(command("", "--help")[1].split())
    assert "The script is run" in text
    assert "copied into DIR" in text


def test_nothing_is_overwritten_or_run_unasked(command, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    status, text = command("file.create('ran')")
    assert status == 2
    assert "report.html" in text
    assert (tmp_path / "out" / "report.html").read_text() == "mine"
    assert not (tmp_path / "ran").exists()


def test_a_missing_script(tmp_path):
    with pytest.raises(mb.DataError, match="no R script"):
        mb.migrate(tmp_path / "none.R", tmp_path / "out")


@pytest.mark.needs_r
def test_overwrite_replaces_only_the_earlier_migration(command, tmp_path):
    assert command(FIT + "quit()\nstop('not reached')")[0] == 0
    (mine := tmp_path / "out" / "test_analysis" / "mine.json").write_text("mine")
    status, text = command(
        FIT.replace("fit", "other")
        + "update(other, weights = nlme::varExp(form = ~ resid(.)), control = list(tolerance = 1e3))",
        "--overwrite",
    )
    assert (status, verdicts(tmp_path)) == (1, ["match", "unsupported"])
    assert "resid(.)" in text
    assert sorted(path.name for path in mine.parent.iterdir()) == ["mine.json", "other.json"]


@pytest.mark.needs_r
@pytest.mark.parametrize(
    ("ending", "shown"),
    [
        ("stop('no such visit')", "line 2: no such visit"),
        ("x <- )", "unexpected ')'"),
        ("tools::pskill(Sys.getpid(), tools::SIGKILL)", "crashed"),
    ],
)
def test_a_script_that_stops_keeps_its_fits(command, tmp_path, ending, shown):
    status, text = command(f"{FIT}{ending}\n{FIT}")
    assert (status, verdicts(tmp_path)) == (2, ["match"])
    assert shown in text
    assert "INCOMPLETE" in (tmp_path / "out" / "analysis_fits.py").read_text()


@pytest.mark.needs_r
def test_a_script_without_fits_is_not_a_success(command):
    status, text = command("library(nlme); nlme::gnls(dist ~ a * speed, cars, start = c(a = 1))")
    assert re.findall(r"also calls (\w+)", text) == ["gnls"]
    assert status == 2
    assert "fitted no model" in text


@pytest.mark.needs_r
def test_a_live_fit():
    code = (
        "import most_bridge as mb, rpy2.rinterface as r; r.initr()\n"
        "fit = r.evalr('d <- nlme::Orthodont[-1, ]; nlme::gls(distance ~ age, d, weights = ~ age)')\n"
        "result = mb.from_r(fit); print(result.verdict, result.nobs)"
    )
    environment = os.environ | {"PATH": os.pathsep.join([str(find_r().parent), os.environ["PATH"]])}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.stdout.endswith("match 107\n"), done.stderr
