import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import most_bridge as mb
from most_bridge.transition.diagnosis import floor_search, running as module
from validation.diagnosis_scenarios import SCENARIOS

NAMES = {"subject": "id", "time": "time"}
LINEAR = NAMES | {"family": "gaussian"}
FORMULA = "y ~ yprev + time + tx"
TRIAL = mb.datasets.load("trial")


@pytest.fixture(scope="module")
def fit():
    return mb.most(FORMULA, mb.datasets.load("ordinal_trial"), absorbing=5, **NAMES)


def follow(advice, fit):
    """Run the call that the advice names."""
    return eval(re.search(r'fit\.update\([^"]*"[^"]*"\)', advice).group(), {"fit": fit})


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_true_models_pass_and_wrong_ones_get_the_right_advice_first(scenario):
    fit = scenario.fit(scenario.draw(np.random.default_rng(1), 600))
    found = fit.diagnose(59, seed=1)
    assert found.adequate == (scenario.remedy is None) == (found.advice == [])
    assert found.remedies[:1] == ([scenario.remedy] if scenario.remedy else [])
    calls = {"lag_by_time": "yprev * time", "window": 'memory="window"', "volatility": 'volatility="subject"'}
    if scenario.remedy:
        assert calls[scenario.remedy] in found.advice[0]
    if scenario.remedy == "lag_by_time":
        assert "lag_by_time" not in follow(found.advice[0], fit).diagnose(59, seed=1).remedies


def test_a_ceiling_makes_b_differ_from_0_in_the_replicates_too():
    ceiling = SCENARIOS[1]
    b = ceiling.fit(ceiling.draw(np.random.default_rng(1), 1500)).diagnose(39, seed=1).table.loc["b"]
    assert b["upper"] < 0 and b["observed"] < 0


@pytest.mark.parametrize(("first_time", "loading", "remedy"), [(0, "none", "loading"), (8, "decay", "baseline")])
def test_advice_for_a_missing_random_effect_or_baseline_clears_the_alarm(first_time, loading, remedy):
    table = replace(SCENARIOS[0], sigma_u=1.5).draw(np.random.default_rng(1), 400, first_time + 10)
    fit = mb.most(FORMULA, table[table["time"] >= first_time], loading=loading, **LINEAR)
    found = fit.diagnose(59, seed=1)
    assert found.remedies[0] == remedy
    assert follow(found.advice[0], fit).diagnose(59, seed=1).adequate


@pytest.mark.parametrize("scores", ["numeric", "rank", "normal"])
def test_the_real_study_and_each_replicate_are_treated_as_the_target_is(fit, scores):
    def target(table):
        return mb.correlation_target(FORMULA, table, absorbing=5, scores=scores, **NAMES).cor_params

    found = fit.diagnose(19, seed=7, scores=scores)
    pd.testing.assert_series_equal(found.target, target(mb.datasets.load("ordinal_trial")), atol=1e-5)
    for number in (0, 5, 18):
        study = fit.simulate(np.random.default_rng(np.random.SeedSequence(7, spawn_key=(number,))))
        assert_allclose(found.simulated.loc[number, ["k", "a", "b"]], target(study), atol=1e-4)


def test_replicates_have_the_closed_form_correlations():
    table = TRIAL.assign(y=TRIAL["y"].where(TRIAL["time"] > 0, 50))
    fit = mb.most("y ~ yprev * time", table, **LINEAR)
    found = fit.diagnose(99, seed=1)
    assert_allclose(found.simulated_correlation, fit.implied().correlation, atol=0.015)
    assert "baseline" in found.notes[-1] and "baseline" not in found.table.index


def test_one_seed_gives_one_result_on_workers_in_threads_and_after_pickling(fit, monkeypatch):
    monkeypatch.setattr(module, "LARGEST_BLOCK", 7)
    alone = fit.diagnose(24, seed=1, workers=1)
    with ThreadPoolExecutor(2) as pool:
        others = list(pool.map(lambda each: each.diagnose(24, seed=1), [fit, pickle.loads(pickle.dumps(fit))]))
    for other in [*others, fit.diagnose(24, seed=1, workers=2), pickle.loads(pickle.dumps(alone))]:
        assert other.table.equals(alone.table) and other.simulated_correlation.equals(alone.simulated_correlation)
    assert not fit.diagnose(24, seed=2).table.equals(alone.table)


def test_row_order_and_units_change_no_placing():
    plain = mb.most(FORMULA, TRIAL, **LINEAR).diagnose(19, seed=1).table
    changed = TRIAL.sample(frac=1, random_state=1).assign(y=lambda d: d["y"] * 1e12, time=lambda d: d["time"] * 1e-6)
    found = mb.most(FORMULA, changed, **LINEAR).diagnose(19, seed=1).table
    assert_allclose(found[["z", "p_adjusted"]], plain[["z", "p_adjusted"]], atol=0.01)


@pytest.mark.parametrize(
    "table",
    [
        mb.datasets.simulated_trial(80, own_times=True),
        TRIAL[TRIAL["time"] <= 3],
        TRIAL[TRIAL["id"] <= 6],
        TRIAL.assign(y=np.random.default_rng(1).normal(size=len(TRIAL))),
        TRIAL.assign(y=TRIAL["y"].where(np.random.default_rng(1).random(len(TRIAL)) > 0.2)),
    ],
    ids=["own times", "three visits", "six subjects", "no correlation", "missing outcomes"],
)
def test_awkward_studies_give_a_full_answer(table):
    found = mb.most(FORMULA, table, **LINEAR).diagnose(20, seed=1)
    assert np.isfinite(found.table).all(axis=None) and np.isfinite(found.variogram).all(axis=None)
    assert found.failed == 0 and {"k", "short_lag_late", "second_lag", "volatility_spread"} <= set(found.table.index)
    assert any("follow a missing one" in note for note in found.notes) == table["y"].isna().any()


def failing(monkeypatch, fails):
    real, calls = module.Replicator.draw, iter(range(1 - module.PILOTS, 1000))

    def draw(*arguments):
        if (call := next(calls)) > 0 and fails(call):
            raise mb.ConvergenceError("no <peak>")
        return real(*arguments)

    monkeypatch.setattr(module.Replicator, "draw", draw)


def test_failed_replicates_are_counted_and_shown(fit, monkeypatch):
    failing(monkeypatch, lambda call: call % 10 == 0)
    found = fit.diagnose(30, seed=1, workers=1)
    assert (found.replicates, found.failed, len(found.simulated)) == (30, 3, 27)
    assert "30 replicates, 3 failed" in repr(found) and "no <peak>" in repr(found)
    assert "3 failed and left out: no &lt;peak&gt;" in found._repr_html_()


def test_too_many_failures_are_no_verdict(fit, monkeypatch):
    failing(monkeypatch, lambda call: call > 10)
    with pytest.raises(mb.ConvergenceError, match="20 of 30 replicates failed"):
        fit.diagnose(30, seed=1, workers=1)


def test_no_replicate_keeps_its_rows_or_its_matrix(monkeypatch):
    monkeypatch.setattr(module, "LARGEST_BLOCK", 6)
    fit = SCENARIOS[0].fit(SCENARIOS[0].draw(np.random.default_rng(1), 40, 30))
    peaks = []
    for replicates in (19, 19, 119):
        tracemalloc.start()
        fit.diagnose(replicates, seed=1, workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 100 < 30 * 30 * 8 / 3


def test_plots_show_the_numbers_and_users_text_stays_text():
    name = "<b>$day"
    table = TRIAL.rename(columns={"time": name})
    found = mb.most(f"y ~ yprev + `{name}`", table, subject="id", time=name, family="gaussian").diagnose(19, seed=1)
    assert name not in found._repr_html_() and "&lt;b&gt;$day" in found._repr_html_()
    assert_allclose(found.plot("variogram").axes[0].lines[1].get_ydata(), found.variogram["observed"])
    images = [panel.images[0].get_array() for panel in found.plot("correlations").axes]
    assert_allclose(images, [found.observed_correlation, found.simulated_correlation])
    assert_allclose([panel.lines[0].get_xdata()[0] for panel in found.plot("statistics").axes], found.table["observed"])
    assert found.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(mb.SpecError, match="kind"):
        found.plot("heat")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"replicates": 10}, "at least 19"),
        ({"replicates": 50, "alpha": 0.01}, "at least 99"),
        ({"replicates": 10**9}, "limit"),
        ({"alpha": 5}, "alpha"),
        ({"scores": "ridit"}, "scores"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
    ],
)
def test_bad_arguments(fit, options, words):
    with pytest.raises(mb.MostBridgeError, match=words):
        fit.diagnose(**options)


def test_studies_that_cannot_be_diagnosed(fit):
    with pytest.raises(mb.DataError, match="3 follow-up visits"):
        mb.most(FORMULA, TRIAL[TRIAL["time"] <= 2], loading="flat", **LINEAR).diagnose()
    with pytest.raises(mb.SpecError, match="case weights"):
        fit.update(data=mb.datasets.load("ordinal_trial").assign(n=2), weights="n", loading="none").diagnose()


def test_a_replicate_does_not_depend_on_those_beside_it(fit, monkeypatch):
    together = fit.diagnose(25, seed=1).simulated
    monkeypatch.setattr(module, "LARGEST_BLOCK", 1)
    assert_allclose(fit.diagnose(19, seed=1).simulated, together[:19], atol=1e-9)


def test_a_replicate_that_the_quick_search_loses_gets_the_full_one(fit, monkeypatch):
    usual = fit.diagnose(19, seed=1).simulated
    monkeypatch.setattr(floor_search, "FEW_EVALUATIONS", 0)
    monkeypatch.setattr(floor_search, "MOST_EVALUATIONS", 0)
    assert_allclose(fit.diagnose(19, seed=1).simulated, usual, atol=2e-4)


def test_a_real_study_on_a_plateau_does_not_stand_out_for_that():
    percentiles = []
    for seed in range(12):
        table = TRIAL[(TRIAL["id"] <= 25) & (TRIAL["time"] <= 5)]
        table = table.assign(y=np.random.default_rng(seed).normal(size=len(table)))
        found = mb.most(FORMULA, table, loading="none", **LINEAR).diagnose(59, seed=1)
        percentiles.append(found.table.loc["a", "percentile"])
    assert sum(abs(each - 50) > 48 for each in percentiles) <= 1
