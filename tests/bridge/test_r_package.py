"""The reference package, as R users meet it."""

import os
import subprocess

import numpy as np
import pytest

from most_bridge import RError
from most_bridge.bridge import RCall, call, reference_package
from most_bridge.bridge.locate import find_r

pytestmark = pytest.mark.needs_r


def r(code):
    """Evaluate R source of the test's own inside the package."""
    package = RCall("environment", (RCall("find_function", ("examine",)),))
    return call("eval", expr=RCall("eval", (RCall("str2lang", (code,)), package)))


def test_it_passes_r_cmd_check(tmp_path):
    environment = os.environ | {"_R_CHECK_FORCE_SUGGESTS_": "false"}

    def run(*arguments):
        command = [find_r(), "CMD", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600, env=environment)

    assert run("build", reference_package()).returncode == 0
    result = run("check", "--no-manual", next(tmp_path.glob("*.tar.gz")))
    assert result.returncode == 0, result.stdout
    assert "WARNING" not in result.stdout, result.stdout
    assert "checking examples ... OK" in result.stdout


@pytest.mark.parametrize(
    ("structure", "formula"),
    [
        ("corFloorExp(c(qlogis(0.3), -1, 0.1))", lambda lag, m: 0.3 + 0.7 * np.exp(-np.exp(-1 + 0.1 * m) * lag)),
        ("corExpNonIso(c(-1, 0.1))", lambda lag, m: np.exp(-np.exp(-1 + 0.1 * m) * lag)),
        ("corLinTime(c(0.5, -0.05, 0.02))", lambda lag, m: np.tanh(0.5 - 0.05 * lag + 0.02 * m)),
    ],
)
def test_matrices_follow_their_formulas(structure, formula):
    time = np.array([0, 1, 2.5, 7])
    expected = formula(np.abs(time[:, None] - time), (time[:, None] + time) / 2)
    np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(r(f"corMatrix({structure}, c(0, 1, 2.5, 7))"), expected, rtol=1e-13)


def test_the_guard_repairs_a_matrix_that_is_not_positive_definite():
    time = np.arange(8.0)
    raw = 0.5 + 0.5 * np.exp(-np.exp(-6 + 1.5 * (time[:, None] + time) / 2) * np.abs(time[:, None] - time))
    values, vectors = np.linalg.eigh(raw)
    assert values[0] < 0
    rebuilt = vectors * np.maximum(values, 1e-6) @ vectors.T
    expected = rebuilt / np.sqrt(np.outer(np.diag(rebuilt), np.diag(rebuilt)))
    np.testing.assert_allclose(r("corMatrix(corFloorExp(c(0, -6, 1.5)), 0:7)"), expected, atol=1e-12)


def test_holding_b_at_zero_gives_car1_in_lme_and_intervals():
    found = r("""{
      held <- lme(follicles ~ 1, nlme::Ovary, ~ 1 | Mare, corExpNonIso(form = ~Time, fixed = c(b = 0)))
      car <- lme(follicles ~ 1, nlme::Ovary, ~ 1 | Mare, corCAR1(form = ~Time))
      list(loglik = c(held$logLik, car$logLik), free = rownames(intervals(held)$corStruct),
           df = attr(logLik(held), "df"), shown = paste(utils::capture.output(summary(held)), collapse = " "))
    }""")
    assert found["loglik"][0] == pytest.approx(found["loglik"][1], abs=1e-6)
    assert (found["free"], found["df"]) == ("a", 4)
    assert "held: b = 0" in found["shown"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("corFloorExp(c(0, 0))", "one number for each of k, a, b"),
        ("corFloorExp(fixed = c(z = 1))", "named among k, a, b"),
        ("corFloorExp(fixed = c(k = 1))", "below 1"),
        ("gls(distance ~ 1, nlme::Orthodont, corFloorExp(form = ~ age | Sex))", "Male has two rows at time 8"),
    ],
)
def test_bad_arguments_are_named(code, message):
    with pytest.raises(RError, match=message):
        r(code)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_examine_finds_exact_errors_in_any_units_despite_correlation(scale):
    found = r(f"""{{
      precision <- solve(matrix(c(1, 0.999999, 0, 0.999999, 1, 0, 0, 0, 4), 3))
      f <- function(x) {{ z <- x / c({scale}, 1, 1); -500 - drop(z %*% precision %*% z) / 2 - z[3]^4 }}
      examine(f, c(a = 0, b = 0, c = 0.5))
    }}""")
    assert list(found["se"].values()) == pytest.approx([scale, 1, 2], rel=1e-4)
    assert found["slope"] > 0.1
    assert found["loglik"] == pytest.approx(-500, abs=1e-9)


def test_examine_tells_a_boundary_maximum_from_a_boundary_that_can_be_left():
    held, left = (
        r(f"examine(function(x) -(x[1] - {peak})^2 - x[2]^2 / 2, c(k = 0, z = 0), c(0, -Inf))") for peak in (-1, 1)
    )
    assert (held["estimates"]["k"], held["se"]["z"]) == pytest.approx((0, 1))
    assert np.isnan(held["se"]["k"])
    assert left["estimates"]["k"] == pytest.approx(1)


def test_examine_leaves_a_saddle_and_names_a_ridge():
    assert r("examine(function(x) 3 * x[1] * x[2] - sum(x^2) - sum(x^4), c(a = 0, b = 0))")["loglik"] > 0.1
    errors = r("examine(function(x) -50 * (x[1] * x[2] - 1)^2 - x[3]^2 / 2, c(a = 2, b = 0.5, c = 0))")["se"]
    np.testing.assert_allclose(list(errors.values()), [np.nan, np.nan, 1], rtol=1e-6)
