"""The link to R beyond the catalogue's cases: the written code runs, and the comparison can fail."""

import subprocess

import pytest

import most_bridge as mb
from most_bridge.bridge.locate import find_r
from most_bridge.harness.validation import ask_r, judge

pytestmark = pytest.mark.needs_r


@pytest.fixture(scope="module")
def awkward(data):
    table = data[(data.id <= 6) & (data.time < 15)].rename(columns={"id": "the subject", "time": "day (d)"})
    return mb.dynamics("log(y)", table, subject="the subject", time="day (d)")


def test_another_procedure_is_a_mismatch(awkward):
    reference = ask_r(awkward)
    assert judge(awkward, reference).verdict == "match"
    assert judge(awkward.update(robust=False), reference).verdict == "mismatch"


def test_written_r_code_reproduces_the_fit(awkward, tmp_path):
    path = tmp_path / "fit.R"
    path.write_text(awkward.to_r() + 'cat("\\n", fit$estimates[[1]])\n')
    printed = subprocess.run([find_r(), "--no-echo", "-f", path], capture_output=True, text=True, check=True).stdout
    assert "sd(diffusion)" in printed
    assert float(printed.split()[-1]) == pytest.approx(awkward.params["drift"], rel=1e-4)
