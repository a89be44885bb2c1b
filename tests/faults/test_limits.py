"""Each limit in docs/limits.md is refused before allocating: under a cap on memory, nothing else could be."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("needs Linux's cap on memory", allow_module_level=True)

from tests.faults.past_limits import CASES

ROOT = Path(__file__).parents[2]


def test_every_limit_is_stated_and_refused_under_a_cap_on_memory():
    command = [sys.executable, "-m", "tests.faults.past_limits"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    outcomes = dict(json.loads(line)[:2] for line in result.stdout.splitlines())
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    for name, (limit, _) in CASES.items():
        assert outcomes[name].startswith("LimitError"), (name, outcomes[name])
        assert f"past the limit of {limit}." in outcomes[name], name
        assert f"| {limit} |" in page, name
