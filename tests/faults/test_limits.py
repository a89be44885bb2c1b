"""Each limit in docs/limits.md is refused before allocating: under a cap on memory, nothing else could be."""

import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import most_bridge as mb
from most_bridge.likelihood.ordinal import loss
from tests.faults.models import study

if sys.platform != "linux":
    pytest.skip("needs Linux's cap on memory", allow_module_level=True)

ROOT = Path(__file__).parents[2]


def test_every_limit_is_stated_and_refused_under_a_cap_on_memory():
    command = [sys.executable, "-m", "tests.faults.past_limits"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows, tried = re.findall(r"^(\|.*\|) ([\d,]+) \|$", page, re.MULTILINE), set()
    for words, outcome, _ in map(json.loads, result.stdout.splitlines()):
        [(row, limit)] = [each for each in rows if words in each[0]]
        # Only R knows that rms::orm has failed, so R refuses that one.
        expected = f"RError.* over {limit} |RUnavailable" if "rms::orm" in row else f"LimitError.* limit of {limit}\\."
        assert re.match(expected, outcome), (row, outcome)
        tried.add(row)
    assert tried == {row for row, _ in rows if "rows times nodes" not in row}


def test_the_limit_on_rows_times_nodes(monkeypatch):
    """The nodes are chosen as a fit goes, which takes too long at the real limit."""
    assert loss.MOST_SPARSE_CELLS == 2 * 50_000_000
    monkeypatch.setattr(loss, "MOST_SPARSE_CELLS", 100)
    with pytest.raises(mb.LimitError, match="33 levels"):
        mb.orm("y ~ x", study(), random="~ 1 | id")


def test_many_independent_effects_below_the_limit_need_little_memory():
    data = study(6, 160).assign(visit=lambda data: data["time"] % 80)
    tracemalloc.start()
    try:
        mb.lme("y ~ x", data, random={"id": mb.pdBlocked([mb.pdIdent("~ 1"), mb.pdIdent("~ factor(visit) - 1")])})
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()
