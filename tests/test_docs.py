"""Every Python example in the manual runs, and every link between its pages leads somewhere."""

import re
from pathlib import Path

import pytest

import most_bridge

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python( needs-r)?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runs():
    for page in PAGES:
        kinds = {marker for marker, _ in EXAMPLE.findall(page.read_text())}
        if "" in kinds:
            yield pytest.param(page, False, id=page.name)
        if kinds - {""}:
            yield pytest.param(page, True, id=f"{page.name}-live", marks=pytest.mark.needs_r)


@pytest.mark.parametrize(("page", "with_r"), list(runs()))
def test_examples_run(page, with_r, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for marker, code in EXAMPLE.findall(page.read_text()):
        if with_r or not marker:
            exec(compile(code, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "reference.md").read_text())
    assert sorted(set(most_bridge.__all__) - set(listed)) == []


def test_the_readme_shows_its_examples_real_output(capsys):
    text = (ROOT / "README.md").read_text()
    exec(EXAMPLE.search(text)[2], {})
    assert capsys.readouterr().out.split() == re.search(r"```text\n(.*?)```", text, re.DOTALL)[1].split()
