"""The quick ways to the maximum, against the plain ones."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import most_bridge as mb
from most_bridge.likelihood.ordinal import scale_scan
from most_bridge.likelihood.ordinal.links import LINKS
from most_bridge.likelihood.ordinal.marginal import MarginalLikelihood
from most_bridge.likelihood.ordinal.quadrature import log_rule
from most_bridge.likelihood.ordinal.search import _Search, maximise
from most_bridge.likelihood.ordinal.settling import Settler
from most_bridge.likelihood.ordinal.stand_in import StandIn
from most_bridge.models.ordinal import design
from tests.ordinal.test_ordinal_engine import differences, problem
from validation.benchmarks.untuned import untidy
from validation.recovery.ordinal import FORMULA, fit_trial, small_study, strong_study


def long_study(loading):
    return mb.most(
        "state ~ factor(yprev) + time + tx + age", untidy(6, 200), subject="id", time="visit", loading=loading
    )


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_the_stand_in_has_exact_derivatives(link):
    rows, subject, loading, x = problem(3, np.random.default_rng(1).integers(1, 40, 300))
    likelihood = MarginalLikelihood(replace(rows, columns=rows.columns / 3), LINKS[link], subject, loading)
    point = likelihood.point(x)
    found = likelihood.evaluate(point, likelihood.centre(point), log_rule(15))
    stand_in = StandIn(likelihood, found, point.jacobian[None, :2])

    def trial(scales):
        return stand_in.evaluate(np.array([0]), scales[None])

    scales = np.array([0.7, 0.2])
    assert_allclose(trial(scales).gradient[0], differences(lambda x: trial(x).value[0], scales), rtol=1e-5)
    assert_allclose(trial(scales).hessian[0], differences(lambda x: trial(x).gradient[0], scales), rtol=1e-5)


def test_on_long_subjects_the_stand_in_is_the_profile_in_the_scale():
    fit = long_study("flat")
    likelihood, x = fit._solver().likelihood, fit.optimum.x
    settler = Settler(likelihood)
    found = settler.solve(x).evaluation
    assert scale_scan.has_long_subjects(likelihood, found)
    for rung in scale_scan._rungs_of_stand_in(likelihood, found, abs(x[-1])):
        exact = settler.solve(np.append(rung.others, rung.scale), settler.box.holding(-1, rung.scale)).optimum
        assert abs(rung.value - exact.value) < 0.05
        assert rung.rising == (exact.gradient[-1] < 0)


def test_a_survey_finds_what_the_scan_finds():
    fits = [long_study("decay"), *(fit_trial(small_study(np.random.default_rng(seed))) for seed in range(12))]
    surveyed = [fit for fit in fits if fit._peaks_met is None]
    assert 5 <= len(surveyed) < len(fits)
    for fit in surveyed:
        scanned = maximise(fit._solver().likelihood, fit._without_effect, surveying=False)
        assert abs(scanned.solution.optimum.value + fit.llf) < 1e-4


def test_a_survey_notes_a_second_peak():
    assert any("another peak, 0.51 lower" in note for note in long_study("decay").notes)


def test_a_climb_that_stops_on_the_way_to_an_infinite_sd_has_not_converged():
    with pytest.raises(mb.ConvergenceError) as failure:
        mb.orm("I(age > 60) ~ time", untidy(20, 2), random="~ 1 | id")
    search, start = _Search(failure.value.fit._solver().likelihood), np.array([0.0, 0.0, 25.0])
    assert search.solve(start, search.box.holding(-1, 25.0), None, False).converged
    search.try_the_bound()
    assert "without limit" in search.best[0].optimum.message


def sites():
    """Seventy sites, of which one is always at the lowest level."""
    table = untidy(210, 5, sites=70).assign(weight=lambda table: 1 + table["visit"] % 2)
    return table.assign(state=table["state"].where(table["site"] != "site 7", 1), dose=1e6 + 1e-2 * table["age"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("state ~ dose + site + tx", {"cluster": "id", "weights": "weight"}),
        ("state ~ site + time + tx", {"random": "~ 1 | id", "partial": "~ tx", "constraint": [4]}),
        ("state ~ time + site:time + offset(age / 50)", {"link": "probit"}),
        ("round(y, 1) ~ time + site", {"random": "~ 1 | id"}),
        ("state ~ site", {"random": "~ 1 | id", "nodes": 1}),
    ],
)
def test_sparse_columns_change_nothing(formula, options, monkeypatch):
    sparse = mb.orm(formula, sites(), **options)
    monkeypatch.setattr(design, "MANY_SPARSE", 1000)
    dense = mb.orm(formula, sites(), **options)
    assert (sparse._rows.sparse, dense._rows.sparse) == (69, 0)
    assert sparse.separated == dense.separated
    finite = np.isfinite(dense.bse)
    assert abs(sparse.llf - dense.llf) < 1e-6
    assert ((sparse.params - dense.params) / dense.bse)[finite].abs().max() < 1e-3
    assert_allclose(sparse.bse, dense.bse, rtol=1e-3)


def test_a_column_that_repeats_a_large_factor_is_named():
    with pytest.raises(mb.DataError, match="large is collinear with sitesite"):
        mb.orm("state ~ site + large", sites().assign(large=lambda table: 1.0 * (table["site"] > "site 5")))


@pytest.mark.parametrize(("seed", "loading"), [(175, "flat"), (46, "decay"), (190, "decay"), (1482, "decay")])
def test_a_large_effect_is_found_behind_a_strong_lag(seed, loading, monkeypatch):
    def fit():
        return mb.most(
            FORMULA, strong_study(np.random.default_rng([55, seed])), subject="id", time="time", loading=loading
        )

    found = fit().llf
    monkeypatch.setattr(_Search, "try_without_the_lag", lambda self: None)
    assert found > fit().llf + 3


def test_the_profile_in_rho_follows_a_remote_peak():
    fit = mb.most(FORMULA, strong_study(np.random.default_rng([55, 46])), subject="id", time="time")
    profile = fit.rho_profile()
    assert profile["llf"][profile["rho"].between(0.45, 0.65)].min() > fit.llf - 1
