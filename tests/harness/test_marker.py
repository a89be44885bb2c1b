import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("required", "status", "words"), [("0", 0, "Skipped 2 live R tests"), ("1", 1, "requires it")])
def test_live_tests_never_vanish_silently(required, status, words, tmp_path):
    conftest = (Path(__file__).parents[1] / "conftest.py").read_text()
    (tmp_path / "conftest.py").write_text(conftest + "\nr_available = lambda: False\n")
    test = "import pytest\n@pytest.mark.needs_r\n@pytest.mark.parametrize('x', [1, 2])\ndef test(x): pass"
    (tmp_path / "test_live.py").write_text(test)
    environment = os.environ | {"MOST_BRIDGE_REQUIRE_R": required, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, words in result.stdout) == (status, True), result.stdout
