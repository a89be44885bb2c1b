"""Studies simulated from a fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import most_bridge as mb
from most_bridge.transition.simulation.process import LagTerms


def fit_scores(formula, data, **changes):
    return mb.most(
        formula, data, **({"subject": "id", "time": "time", "family": "gaussian", "loading": "none"} | changes)
    )


def test_the_table_keeps_the_callers_rows_and_changes_only_follow_up(scores):
    data = scores.sample(frac=1, random_state=1).set_axis([f"r{row}" for row in range(len(scores))])
    before, fit = data.copy(), fit_scores("y ~ yprev + tx", data)
    study = fit.simulate(seed=1)
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(study.drop(columns="y"), data.drop(columns="y"), check_dtype=False)
    assert ((study["y"] == data["y"]) == (data["time"] == 0)).all()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).simulate(np.random.default_rng(1)), study)
    assert not study.equals(fit.simulate(seed=2))
    np.testing.assert_allclose(
        study.sort_values(["id", "time"])["y"], fit_scores("y ~ yprev + tx", scores).simulate(1)["y"]
    )


@pytest.mark.parametrize(
    ("formula", "loading"),
    [
        ("y ~ yprev * time + tx", "decay"),
        ("y ~ yprev * time + tx", "tied"),
        ("y ~ rcs(yprev, c(35, 45, 55)) + y0 + offset(yprev / 3)", "~ I(1 / time)"),
        ("log(y) ~ yprev + occasion", "step"),
    ],
)
def test_refits_centre_on_a_linear_fit(scores, formula, loading):
    fit = fit_scores(formula, scores, loading=loading)
    pd.testing.assert_frame_equal(fit.simulate(1), pickle.loads(pickle.dumps(fit)).simulate(1))
    refits = pd.DataFrame([fit.refit(fit.simulate(seed)).estimates for seed in range(25)])
    assert (abs(refits.mean() - fit.estimates) < refits.std()).all()


def test_refits_centre_on_an_ordinal_fit(fit_trial):
    fit = fit_trial("y ~ factor(yprev) + time + tx", partial="~ tx", constraint=[5], loading="flat", family="loglog")
    refits = pd.DataFrame([fit.refit(fit.simulate(seed)).estimates for seed in range(20)])
    assert (abs(refits.mean() - fit.estimates) < refits.std()).all()


def test_the_lag_is_fed_forward_exactly(scores):
    fit = fit_scores("y ~ yprev * gap + I(yprev^2)", scores[scores["time"] != 3])
    rows = mb.transitions(fit.simulate(seed=1), y="y", subject="id", time="time")
    columns = np.column_stack(
        [rows["gap"] ** 0, rows["yprev"], rows["gap"], rows["yprev"] ** 2, rows["yprev"] * rows["gap"]]
    )
    generator = np.random.default_rng(1)
    generator.standard_normal(len(fit.simulator.planned))
    noise = fit.sigma * generator.standard_normal(fit.simulator.planned.T.shape).T[fit.simulator.planned]
    np.testing.assert_allclose(rows["y"] - columns @ fit.params, noise, atol=1e-9)


@pytest.mark.parametrize(
    ("terms", "affine"),
    [
        ("yprev * time * tx", True),
        ("I((yprev - y0) / time) + offset(2 * yprev)", True),
        ("scale(yprev):tx", True),
        ("factor(yprev)", False),
        ("yprev:I(yprev + 1)", False),
        ("I(time / yprev)", False),
        ("pmax(yprev, 3)", False),
    ],
)
def test_each_shortcut_equals_evaluating_the_formula(fit_trial, terms, affine):
    fit = fit_trial(f"y ~ {terms}")
    process = pickle.loads(pickle.dumps(fit.simulator.process))
    assert process.law.is_affine == affine
    process.table, process.lag_terms = None, LagTerms(process.law, process.visits)
    np.testing.assert_array_equal(*(each.draw(np.random.default_rng(1)) for each in (process, fit.simulator.process)))


def test_rows_end_at_death_and_the_dead_may_live_on():
    data = mb.datasets.simulated_ordinal_trial(300, dropout=0)
    fit = mb.most("y ~ yprev + time + tx", data, subject="id", time="time", absorbing=5, loading="none")
    study = fit.simulate(seed=1)
    assert study.dtypes.equals(data.dtypes)
    last = study.groupby("id").last()
    assert ((last["y"] == 5) | (last["time"] == 8)).all()
    assert (study["y"] == 5).sum() == (last["y"] == 5).sum() > 0
    assert (last["time"] > data.groupby("id")["time"].max()).sum() > 10
    assert (study.groupby("id")["time"].diff().dropna() == 1).all()
    assert (study.groupby("id")["tx"].nunique() == 1).all()


def test_extended_schedules_drop_out_as_the_study_did():
    data = mb.datasets.simulated_ordinal_trial(4000, dropout=0.1)
    fit = mb.most("y ~ yprev", data, subject="id", time="time", absorbing=5, loading="none")
    died_first = (data.query("time == 1")["y"] == 5).to_numpy()
    assert died_first.sum() > 100
    np.testing.assert_allclose(fit.simulator.planned.mean(axis=0), 0.9 ** np.arange(8), atol=0.025)
    assert fit.simulator.planned[died_first, -1].mean() == pytest.approx(0.9**7, abs=0.12)


def test_own_visit_times_are_extended_with_real_gaps(cav_fit):
    cav, study = mb.datasets.load("cav"), cav_fit.simulate(seed=1)
    added = study.merge(cav[["PTNUM", "years"]], how="left", indicator=True).query("_merge == 'left_only'")
    assert set(added["PTNUM"]) <= set(cav.query("state == 4")["PTNUM"])
    assert len(added) > 100
    assert study["years"].max() <= cav["years"].max() + 1e-6
    assert study.groupby("PTNUM")["years"].diff()[added.index].median() == pytest.approx(1.5, abs=0.6)
    assert (study["age"] - study["years"]).groupby(study["PTNUM"]).std().max() < 1e-6
    assert cav_fit.refit(study).converged


def test_missing_cells_stay_missing(scores):
    data = scores.assign(dose=np.random.default_rng(1).normal(size=len(scores)))
    data.loc[::11, "y"], data.loc[5::13, "dose"] = np.nan, np.nan
    fit = fit_scores("y ~ yprev + dose", data)
    study = fit.simulate(seed=1)
    pd.testing.assert_frame_equal(study.isna(), data.isna())
    np.testing.assert_array_equal(fit.refit(study).rows, fit.rows)
    assert (study["y"] != data["y"]).iloc[fit.rows].all()


def test_a_chain_starts_at_the_baseline_when_the_first_follow_up_is_missed(trial, fit_trial):
    data = trial.assign(y=trial["y"].mask((trial["time"] == 1) & (trial["id"] % 2 == 0) & (trial["y"] < 5)))
    simulator = fit_trial("y ~ factor(yprev)", data).simulator
    in_fit = trial["id"].isin(simulator.study.rows.subject.values)
    np.testing.assert_array_equal(simulator.baseline, trial[in_fit].query("time == 0")["y"])
    assert (simulator.time[:, 0] == 1).all()


def test_a_table_of_transitions_gets_its_lag_rewritten(trial, fit_trial):
    lagged = mb.transitions(trial, y="y", subject="id", time="time")
    study = fit_trial(data=lagged, previous="yprev").simulate(seed=1)
    expected = mb.transitions(fit_trial().simulate(seed=1), y="y", subject="id", time="time")
    pd.testing.assert_frame_equal(study, expected.reset_index(drop=True), check_dtype=False)


def test_dates_as_times(trial, fit_trial):
    dated = trial.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * trial["time"], "D"))
    study, numbered = fit_trial("y ~ yprev", dated).simulate(seed=1), fit_trial("y ~ yprev").simulate(seed=1)
    assert ((study["time"] - pd.Timestamp("2024-01-01")).dt.days == 7 * numbered["time"]).all()


def test_real_outcomes_have_the_form_of_a_draw(trial, decay):
    wide = trial.pivot(index="id", columns="time", values="y").iloc[:, 1:]
    np.testing.assert_array_equal(decay.simulator.real, wide.fillna(0) - 1)


def test_first_transitions_have_the_fitted_probabilities(fit_trial):
    fit = fit_trial()
    generator, b = np.random.default_rng(1), fit.params
    drawn = np.array([fit.simulator.draw(generator)[:, 0] for _ in range(300)])
    location = fit.exog[fit.transitions.starts] @ b.iloc[4:]
    expected = expit(b.to_numpy()[:4, None] + location).mean(axis=1)
    np.testing.assert_allclose([(drawn >= level).mean() for level in range(1, 5)], expected, atol=0.006)


def test_an_outcome_outside_the_formulas_domain_is_named(scores):
    fit = fit_scores("y ~ sqrt(yprev)", scores.assign(y=abs(scores["y"] - 45)))
    with pytest.raises(mb.DataError, match="simulated outcome cannot serve as yprev"):
        fit.simulate(seed=1)


@pytest.mark.parametrize("seed", [-1, 1.5, "one"])
def test_bad_seeds(decay, seed):
    with pytest.raises(mb.SpecError, match="seed"):
        decay.simulate(seed)
