import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import most_bridge as mb
from most_bridge.bridge import status
from most_bridge.cli import demonstration, fitting, main
from most_bridge.harness import Golden, check_golden

MILK = 'model = "gls"\nformula = "protein ~ Time + Diet"\ncorrelation = "corFloorExp(form = ~ Time | Cow)"\n'


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mb.datasets.load("Milk").to_csv("milk.csv", index=False)
    Path("model.toml").write_text(MILK)

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main(command.split())
        captured = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=captured.out, err=captured.err)

    return run


@pytest.fixture
def without_r(monkeypatch):
    monkeypatch.setattr(demonstration, "r_available", lambda: False)
    monkeypatch.setattr(status, "find_r", lambda: None)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "most_bridge.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("demo", "fit", "doctor"))
    assert not re.search(r"\| +(numpy|pandas|scipy|rich)$", result.stderr, re.MULTILINE)


def test_fit_prints_tables_and_progress_apart(run):
    result = run("fit model.toml milk.csv")
    assert result.status == 0
    assert "-37.730" in result.out
    assert "Fitting gls to the 1,337 rows" in result.err
    assert "Fitting" not in result.out


def test_json_is_all_that_is_on_standard_output(run):
    results = json.loads(run("fit model.toml milk.csv --json").out)
    assert results["llf"] == pytest.approx(-37.7301, abs=1e-4)
    floor = next(row for row in results["estimates"] if row["name"] == "k")
    assert (floor["estimate"], floor["p_value"]) == (pytest.approx(0.1051, abs=1e-4), None)
    assert "verdict" not in results


def test_an_untidy_file_gives_the_same_fit(run):
    clean = json.loads(run("fit model.toml milk.csv --json").out)
    Path("milk.csv").write_text(
        "\ufeffMilk protein\n\n" + Path("milk.csv").read_text().replace(",", ";").replace(".", ","), "utf-8"
    )
    assert json.loads(run("fit model.toml milk.csv --json").out) == clean


@pytest.mark.needs_r
def test_fit_validates_against_r(run):
    result = run("fit model.toml milk.csv --validate")
    assert result.status == 0
    assert "\nmatch: " in result.out


@pytest.mark.needs_r
def test_a_mismatch_exits_with_1(run, monkeypatch):
    from most_bridge.harness import ask_r, judge

    monkeypatch.setattr(mb, "validate", lambda fit, timeout: judge(fit, ask_r(fit.update(method="ML"))))
    result = run("fit model.toml milk.csv --validate --json")
    results = json.loads(result.out)
    assert (result.status, results["verdict"], results["validation"]["layer"]) == (1, "mismatch", "likelihood")


@pytest.mark.parametrize(
    ("command", "model", "message"),
    [
        ("fit absent.toml milk.csv", MILK, "Cannot read the model file absent.toml"),
        ("fit model.toml absent.csv", MILK, "no data file at absent.csv"),
        ("fit milk.csv model.toml", MILK, "not valid TOML"),
        ("fit model.toml milk.csv", MILK.replace("Diet", "diet"), "Did you mean 'Diet'"),
        ("fit model.toml", MILK, "required: DATA"),
        ("fitt", MILK, "invalid choice"),
    ],
)
def test_bad_input_exits_with_2(run, command, model, message):
    Path("model.toml").write_text(model)
    result = run(command)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "Traceback" not in result.err


def test_a_crash_does_not_look_like_a_mismatch(run, monkeypatch):
    monkeypatch.setattr(fitting, "read_table", lambda *arguments, **options: 1 / 0)
    result = run("fit model.toml milk.csv")
    assert result.status == 3
    assert "ZeroDivisionError" in result.err


def test_the_demo_without_r_says_that_results_are_stored(run, without_r):
    result = run("demo")
    assert result.status == 0
    assert len(re.findall("^match: ", result.out, re.MULTILINE)) == len(demonstration.EXAMPLES)
    assert "Compared with the stored results of R " in result.out
    assert "Checked live" not in result.out


def test_the_demo_fails_when_r_disagrees(run, without_r, monkeypatch):
    def check_against_a_higher_peak(fit, path):
        golden = Golden.read(path)
        optimum = dataclasses.replace(golden.reference.optimum, loglik=fit.llf + 1)
        dataclasses.replace(golden, reference=dataclasses.replace(golden.reference, optimum=optimum)).write("g.json")
        return check_golden(fit, "g.json")

    monkeypatch.setattr(demonstration, "EXAMPLES", demonstration.EXAMPLES[:1])
    monkeypatch.setattr(demonstration, "check_golden", check_against_a_higher_peak)
    result = run("demo")
    assert result.status == 1
    assert "mismatch: " in result.out


@pytest.mark.needs_r
def test_the_demo_with_r_checks_live(run, monkeypatch):
    # The catalogue runs every example live.
    monkeypatch.setattr(demonstration, "EXAMPLES", demonstration.EXAMPLES[:1])
    result = run("demo")
    assert result.status == 0
    assert "Checked live with R " in result.out
    assert "stored" not in result.out


def test_doctor_without_r_says_how_to_get_it(run, without_r):
    result = run("doctor")
    assert result.status == 0
    assert "not found" in result.out
    assert "conda install" in result.out


@pytest.mark.needs_r
def test_doctor_lists_versions(run):
    assert re.search(r"^nlme +3\.", run("doctor").out, re.MULTILINE)


def test_the_model_files_in_the_manual_fit(run):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    models = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert len(models) == 4
    for model in models:
        Path("model.toml").write_text(model)
        mb.datasets.load("ordinal_trial" if "absorbing" in model else "trial").to_csv("trial.csv", index=False)
        result = run("fit model.toml trial.csv")
        assert result.status == 0, result.err


def test_a_plain_fit_imports_neither_the_report_nor_the_bridge(run):
    command = [sys.executable, "-X", "importtime", "-m", "most_bridge.cli", "fit", "model.toml", "milk.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search(r"matplotlib|jinja2|most_bridge\.(report|bridge|harness)", result.stderr)
