import base64
import contextlib
import hashlib
import io
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from most_bridge.cli import demonstration, main
from most_bridge.cli.demonstration import EXAMPLES
from most_bridge.harness import Golden


def run(command):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        main(command.split())
    return SimpleNamespace(status=stopped.value.code, out=out.getvalue(), err=err.getvalue())


@pytest.fixture(scope="module")
def demo(tmp_path_factory, parse):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(demonstration, "r_available", lambda: False)
        result = run("demo --out .")
    assert result.status == 0, result.err
    return SimpleNamespace(folder=folder, out=result.out, page=parse((folder / "report.html").read_text("utf-8")))


def test_the_demo_prints_both_times(demo):
    for example in EXAMPLES:
        assert re.search(rf"{example.title} +match +[\d.]+ +[\d.]+ \(stored\)", demo.out)


def test_the_demo_reports_diagnoses_and_occupancy(demo):
    text = demo.page.text
    assert "All 3 models are confirmed by R." in text
    assert text.count("the data's correlation pattern (overall p") == 2
    assert "Left out" not in text
    first = EXAMPLES[2].fit().occupancy([1], by="tx").query("tx == 'treated'")["estimate"]
    assert [float(cell.split()[0]) for cell in demo.page.row("treated")[1:]] == pytest.approx(list(first), abs=5e-4)


def test_the_report_needs_nothing_outside_itself(demo):
    assert not {"script", "link", "iframe", "object"} & set(demo.page.tags)
    assert not re.search(r"@import|url\(|https?://", demo.page.source)
    ids = {f"#{attributes['id']}" for _, attributes in demo.page.elements if "id" in attributes}
    assert {attributes["href"] for tag, attributes in demo.page.elements if tag == "a"} <= ids
    images = [attributes for tag, attributes in demo.page.elements if tag == "img"]
    assert len(images) == 11
    for image in images:
        drawing = base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")).decode()
        assert image["alt"]
        assert all(target.startswith(("#", "data:")) for target in re.findall('href="([^"]*)', drawing))
        assert drawing.count("<use") < 500  # There are 1,424 rows, and none has a mark of its own.


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_demos_files_give_the_same_fit(demo, example, monkeypatch):
    monkeypatch.chdir(demo.folder)
    assert example.command in demo.out
    results = json.loads(run(f"fit {example.file} {example.data}.csv --json").out)
    assert results["llf"] == pytest.approx(Golden.read(example.golden).reference.optimum.loglik, abs=1e-4)


def test_fit_writes_a_report(demo, parse, monkeypatch):
    monkeypatch.chdir(demo.folder)
    result = run(EXAMPLES[2].command.removeprefix("most-bridge ") + " --json")
    assert (result.status, json.loads(result.out)["converged"]) == (0, True)
    page = parse(Path("ordinal-most.html").read_text("utf-8"))
    assert "not checked against R" in page.text
    assert hashlib.sha256(Path("ordinal_trial.csv").read_bytes()).hexdigest() in page.text
    assert page.row("treated") == demo.page.row("treated")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--report ordinal_trial.csv", "must end in .html"),
        ("--by tx", "--report"),
        ("--report r.html --by id", "by must"),
    ],
)
def test_bad_report_options_exit_with_2(demo, monkeypatch, options, message):
    monkeypatch.chdir(demo.folder)
    result = run(f"fit ordinal-most.toml ordinal_trial.csv {options}")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize("name", ["floor-exp.toml", "report.html"])
def test_the_demo_runs_again_but_keeps_what_the_user_changed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demonstration, "r_available", lambda: False)
    monkeypatch.setattr(demonstration, "EXAMPLES", EXAMPLES[:1])
    monkeypatch.setattr("most_bridge.report.html.has_details", lambda fit: False)
    assert [run("demo --out d").status for _ in range(2)] == [0, 0]
    Path("d", name).write_text("mine")
    result = run("demo --out d")
    assert (result.status, Path("d", name).read_text()) == (2, "mine")
    assert name in result.err
    assert run("demo --out d --overwrite").status == 0
    assert Path("d", name).read_text("utf-8") != "mine"
