"""Every catalogue case against its golden, and against R itself where there is one."""

import functools

import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.harness import ask_r, check_golden, judge, staleness
from validation.catalogue import GOLDENS, cases

every_case = pytest.mark.parametrize("name", cases())


@functools.cache
def fitted(name):
    return cases()[name].fit()


@every_case
def test_golden(name, num_regression, tmp_path):
    case, fit = cases()[name], fitted(name)
    check = check_golden(fit, case.golden)
    assert case.expects(check.verdict), check
    if case.loglik is not None:
        assert f"{fit.llf:.{len(case.loglik.partition('.')[2])}f}" == case.loglik

    # pytest-regressions is given a throwaway copy of R's numbers, so regenerating can reach nothing else.
    ours, theirs = check.ours, check.reference.optimum
    python, r, tolerances = {"rows": [ours.rows]}, {"rows": [theirs.rows]}, {}
    for row in check.comparisons:
        if row.difference > 0 and row.python != row.r:
            python[row.quantity], r[row.quantity] = [row.python], [row.r]
            tolerances[row.quantity] = {"atol": abs(row.python - row.r) / row.difference * row.tolerance, "rtol": 1e-15}
    pd.DataFrame(r).to_csv(tmp_path / "r.csv", float_format="%.17g")
    num_regression.check(python, fullpath=tmp_path / "r.csv", tolerances=tolerances)


@pytest.mark.needs_r
@every_case
def test_live(name):
    case, fit = cases()[name], fitted(name)
    check = judge(fit, ask_r(fit))
    assert case.expects(check.verdict), check
    stale = staleness(fit, case.golden, check, verdict="|" not in case.verdict)
    assert not stale, f"Run `python -m validation.record {name}`."


def test_every_golden_has_a_case():
    goldens = {case.golden for case in cases().values()}
    assert set(GOLDENS.glob("*.json")) == {path for path in goldens if path.parent == GOLDENS}
    assert len(cases()) >= 40


def test_the_verdicts_are_all_seen():
    assert {case.verdict for case in cases().values()} >= {verdict for verdict in mb.Verdict if verdict.ok}
