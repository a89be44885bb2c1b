import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import most_bridge as mb
from most_bridge.harness import Golden, GoldenChangedError, GoldenError, check_golden, record_golden, staleness
from validation.catalogue import GOLDENS, cases
from validation.catalogue.designs import orthodont

CASE = cases()["orthodont-lme-intercept"]


@pytest.fixture(scope="module")
def fit():
    return CASE.fit()


def test_a_golden_survives_reading_and_writing(tmp_path):
    for path in GOLDENS.glob("*.json"):
        Golden.read(path).write(tmp_path / "copy.json")
        assert (tmp_path / "copy.json").read_bytes() == path.read_bytes()


def test_a_golden_holds_no_subject_and_has_a_line_for_each_parameter(fit):
    text = CASE.golden.read_text()
    assert not any(subject in text for subject in orthodont()["Subject"])
    assert sum(line.startswith('      "random: Subject: sd((Intercept))": [') for line in text.splitlines()) == 2
    assert "stored results of R 4" in str(check_golden(fit, CASE.golden))


def test_changed_data_and_a_changed_model_are_reported_as_such(fit):
    table = orthodont()
    assert check_golden(fit.update(data=table.assign(unused=1)), CASE.golden).ok
    table.loc[3, "distance"] += 1e-9
    with pytest.raises(GoldenChangedError, match=r"data have changed .* in 'distance'\."):
        check_golden(fit.update(data=table), CASE.golden)
    with pytest.raises(GoldenChangedError, match=r"(?s)model has changed.*method='ML'") as raised:
        check_golden(fit.update(method="ML"), CASE.golden)
    assert raised.value.what == "model"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: b"", "damaged"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: b"\xff\xfe\xfa", "damaged"),
        (lambda text: b"[" * 100_000, "damaged"),
        (lambda text: b"[1]", "damaged"),
        (lambda text: b'{"format": "other"}', "another kind of file"),
        (lambda text: text.replace(b'"version": 1', b'"version": 2'), "format version 2"),
        (lambda text: text.replace(b'"loglik": -223.', b'"loglik": -224.'), "edited"),
    ],
)
def test_a_damaged_golden_gives_a_clear_error(damage, message, fit, tmp_path):
    (tmp_path / "golden.json").write_bytes(damage(CASE.golden.read_bytes()))
    with pytest.raises(GoldenError, match=message):
        check_golden(fit, tmp_path / "golden.json")


def test_a_missing_golden_gives_a_clear_error(fit, tmp_path):
    with pytest.raises(GoldenError, match=r"Cannot read the golden .* record it again"):
        check_golden(fit, tmp_path / "absent.json")


def test_windows_line_ends_do_no_harm(fit, tmp_path):
    (tmp_path / "golden.json").write_bytes(CASE.golden.read_bytes().replace(b"\n", b"\r\n"))
    assert check_golden(fit, tmp_path / "golden.json").ok


@pytest.mark.needs_r
def test_a_stale_golden_is_detected_and_a_current_one_is_left_alone(fit, tmp_path):
    path, golden = tmp_path / "golden.json", Golden.read(CASE.golden)
    optimum = dataclasses.replace(golden.reference.optimum, loglik=golden.reference.optimum.loglik + 1e-3)
    dataclasses.replace(golden, reference=dataclasses.replace(golden.reference, optimum=optimum)).write(path)
    assert any("log-likelihood" in reason for reason in staleness(fit, path, mb.validate(fit)))
    assert not staleness(fit, path, record_golden(fit, path))
    written = path.stat().st_mtime_ns
    record_golden(fit, path)
    assert path.stat().st_mtime_ns == written


@pytest.mark.needs_r
def test_recording_a_wrong_fit_still_stores_what_r_says(fit, tmp_path):
    wrong = fit.update(method="ML")
    wrong.spec = fit.spec
    assert not record_golden(wrong, tmp_path / "golden.json").ok
    assert json.loads((tmp_path / "golden.json").read_bytes())["optimum"]["loglik"] == pytest.approx(fit.llf, abs=1e-7)


@pytest.mark.parametrize("flag", ["--force-regen", "--regen-all"])
def test_regenerating_cannot_put_native_numbers_in_a_golden(flag, tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "validation", tmp_path / "validation")
    golden = tmp_path / "validation" / "goldens" / CASE.golden.name
    stored = Golden.read(CASE.golden)
    optimum = dataclasses.replace(stored.reference.optimum, loglik=-1.0)
    dataclasses.replace(stored, reference=dataclasses.replace(stored.reference, optimum=optimum)).write(golden)
    before = golden.read_bytes()
    shutil.copy(root / "tests" / "harness" / "test_catalogue.py", tmp_path)
    command = [sys.executable, "-m", "pytest", flag, f"test_catalogue.py::test_golden[{CASE.name}]"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "mismatch" in result.stdout
    assert result.returncode == 1
    assert golden.read_bytes() == before


@pytest.mark.needs_r
def test_a_golden_does_not_list_a_continuous_outcome(tmp_path):
    table = mb.datasets.load("Milk")[:60]
    fit = mb.orm("protein ~ Time", table)
    mb.record_golden(fit, tmp_path / "milk.json")
    text = (tmp_path / "milk.json").read_text()
    assert [name for name in fit.params.index if name in text] == ["Time"]
    assert mb.check_golden(fit, tmp_path / "milk.json").verdict == "match"
