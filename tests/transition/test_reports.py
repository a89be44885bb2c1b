"""Whom a report averages over, its groups and grid, and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb

RESULTS = ["estimate", "se", "lower", "upper"]


def assert_same(first, second, rtol=1e-6):
    np.testing.assert_allclose(first[RESULTS], second[RESULTS], rtol=rtol, atol=1e-8)


def test_columns_and_limits(decay):
    table = decay.occupancy(times=[2, 8], by="tx")
    assert list(table) == ["time", "state", "tx", *RESULTS]
    assert len(table) == 20
    assert ((table["lower"] > 0) & (table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    assert (decay.occupancy([2, 8], "tx", level=0.5)["upper"] < table["upper"]).all()
    assert_same(pickle.loads(pickle.dumps(decay)).occupancy([2, 8], "tx"), table)


def test_by_sets_everybody_and_split_does_not(trial, decay):
    entering = trial[trial["time"] == 0]
    everybody, split = (decay.occupancy(3, "tx", split=split).query("tx == 'treated'") for split in (False, True))
    assert_same(everybody, decay.occupancy(3, new=entering.assign(tx="treated")))
    assert_same(split, decay.occupancy(3, new=entering[entering["tx"] == "treated"]))
    assert abs(everybody["estimate"] - split["estimate"]).max() > 1e-3


def test_differences_within_subgroups(trial, decay):
    table = decay.occupancy(3, ["tx", "y0"], split="y0", versus="control", states=[1, 2])
    assert list(table) == ["time", "state", "tx", "y0", "versus", *RESULTS, "p_value"]
    ill = trial.query("time == 0 and y == 4")
    arms = decay.occupancy(3, "tx", new=ill).query("state <= 2").groupby("tx")["estimate"].sum()
    assert table.query("y0 == 4")["estimate"].item() == pytest.approx(arms["treated"] - arms["control"], abs=1e-7)


def test_chosen_values_and_the_baseline_can_be_set(trial, fit_trial):
    fit, entering = fit_trial("y ~ yprev + y0 + age"), trial[trial["time"] == 0]
    table = fit.occupancy(3, {"age": [80, 40], "y0": 2})
    assert table["age"].unique().tolist() == [80, 40]
    assert_same(table.head(5), fit.occupancy(3, new=entering.assign(age=80, y=2)))


def test_time_in_states_counts_gaps(trial, fit_trial):
    fit = fit_trial("y ~ yprev + gap + tx", trial[trial["time"].isin([0, 1, 2, 4, 8])])
    home = fit.occupancy(states=1)["estimate"]
    assert fit.time_in_states(1)["estimate"].item() == pytest.approx(home @ [1, 1, 2, 4])
    assert fit.time_in_states()["estimate"].sum() == pytest.approx(8)


def test_row_order_labels_units_and_layout_change_nothing(trial, fit_trial):
    expected = fit_trial(loading="step").occupancy([2, 8], "tx")
    moved = trial.sample(frac=1, random_state=1).assign(time=lambda d: d["time"] * 0.1 + 1000, id=lambda d: -d["id"])
    assert_same(fit_trial(data=moved, loading="step").occupancy([1000.2, 1000.8], "tx"), expected, 1e-4)
    lagged = (
        mb.transitions(trial, y="y", subject="id", time="time")
        .drop(columns=["gap", "y0"])
        .rename(columns={"yprev": "p"})
    )
    fit = fit_trial("y ~ p + time + tx", lagged, previous="p", loading="step")
    assert_same(fit.occupancy([2, 8], "tx"), expected, 1e-4)
    assert fit.time_in_states()["estimate"].sum() == pytest.approx(8)


def test_linear_reports_in_extreme_units(scores, linear):
    expected = linear.update("y ~ yprev + time + tx").quantile_outcome(0.9)
    moved = linear.update("y ~ yprev + time + tx", scores.assign(y=scores["y"] * 1e-12, time=scores["time"] + 1e9))
    assert_same(moved.quantile_outcome(0.9) * 1e12, expected, 1e-3)


def test_dates_can_name_the_times(trial, fit_trial):
    dated = trial.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(trial["time"], "D"))
    assert_same(fit_trial(data=dated).occupancy(pd.Timestamp("2024-01-05")), fit_trial().occupancy(4))


def test_text_states(trial, fit_trial):
    names = ["home", "ward", "oxygen", "ventilator", "dead"]
    fit = fit_trial(data=trial.assign(y=np.array(names)[trial["y"] - 1]), levels=names, absorbing="dead")
    numbered = fit_trial("y ~ factor(yprev) + time + tx")
    assert fit.occupancy(8)["state"].tolist() == names
    assert_same(
        fit.occupancy(8, new={"y": ["oxygen"], "tx": ["control"]}),
        numbered.occupancy(8, new={"y": [3], "tx": ["control"]}),
    )
    assert_same(fit.mean_outcome(scores=dict(zip(names, range(1, 6)))), numbered.mean_outcome())
    assert_same(fit.transition_probabilities(2), numbered.transition_probabilities(2))
    assert fit.simulate(1)["y"].tolist() == [names[state - 1] for state in numbered.simulate(1)["y"]]
    with pytest.raises(mb.SpecError, match="scores"):
        fit.mean_outcome()


def test_case_weights_count_subjects(trial, fit_trial):
    twice = trial[trial["id"] <= 80]
    weighted = fit_trial(data=trial.assign(w=1.0 + (trial["id"] <= 80)), weights="w")
    copied = fit_trial(data=pd.concat([trial, twice.assign(id=twice["id"] + 1000)]))
    np.testing.assert_allclose(weighted.occupancy(3)["estimate"], copied.occupancy(3)["estimate"], atol=1e-6)


def test_own_visit_times_need_a_grid(cav_fit, trial, fit_trial):
    with pytest.raises(mb.SpecError, match=r"own visit times.*grid"):
        cav_fit.occupancy([5])
    assert "beyond" in cav_fit.occupancy(25, grid=range(1, 26)).attrs["notes"][0]
    stray = trial.astype({"time": float})
    stray.loc[stray.index[stray["time"] == 3][0], "time"] = 3.5
    with pytest.raises(mb.SpecError, match="own visit times"):
        fit_trial(data=stray).occupancy()


def test_missed_visits_leave_the_grid_as_it_is(trial, fit_trial):
    missed = (np.random.default_rng(1).random(len(trial)) < 0.15) & (trial["time"] > 0)
    assert fit_trial(data=trial[~missed]).occupancy()["time"].unique().tolist() == list(range(1, 9))


def test_subjects_without_a_baseline_are_left_out_and_counted(trial, fit_trial):
    data = trial.assign(y=trial["y"].mask((trial["id"] == 1) & (trial["time"] == 0))).query("id != 2 or time > 0")
    fit = fit_trial(data=data)
    table = fit.occupancy(2)
    assert "2 subjects" in table.attrs["notes"][0]
    assert_same(table, fit.occupancy(2, new=trial.query("id > 2 and time == 0")))


def test_covariates_that_follow_from_time(trial, fit_trial):
    data = trial.assign(now=trial["age"] + trial["time"] / 52, root=np.sqrt(trial["time"]), late=trial["time"] > 4)
    stored = fit_trial("y ~ yprev + now + root + late", data)
    written = fit_trial("y ~ yprev + I(age + time / 52) + sqrt(occasion) + I(time > 4)")
    assert_same(stored.occupancy(), written.occupancy())
    assert_same(stored.occupancy(new={"y": [2], "now": [50]}), written.occupancy(new={"y": [2], "age": [50]}))
    with pytest.raises(mb.DataError, match="root is a function of time"):
        stored.occupancy(grid=range(1, 10))


def test_covariates_that_change_freely(trial, fit_trial):
    data = trial.assign(dose=np.random.default_rng(1).integers(0, 3, len(trial)))
    fit = fit_trial("y ~ yprev + dose", data)
    with pytest.raises(mb.DataError, match=r"dose changes over time.*carry"):
        fit.occupancy()
    assert_same(fit.occupancy(carry="dose"), fit.occupancy(new=data))
    course = {"id": [1, 1], "time": [0, 3], "y": [2, None], "dose": [0, 2]}
    steady = fit.occupancy(new={"y": [2], "dose": [0]})
    assert_same(fit.occupancy(new=course).head(10), steady.head(10))
    assert abs(fit.occupancy(3, new=course)["estimate"][0] - steady["estimate"][10]) > 1e-4


def test_a_column_of_mostly_ones_is_not_taken_for_the_gap(trial, fit_trial):
    adheres = (np.random.default_rng(1).random(len(trial)) < 0.95).astype(int)
    with pytest.raises(mb.DataError, match="adheres changes over time"):
        fit_trial("y ~ yprev + adheres", trial.assign(adheres=adheres)).occupancy()


def test_a_gap_of_any_name_follows_the_grid(cav_fit):
    rows = mb.transitions(mb.datasets.load("cav"), y="state", subject="PTNUM", time="years").rename(
        columns={"gap": "dt"}
    )
    renamed = cav_fit.update(". ~ factor(yprev) + dt + years + dage + sex", rows, previous="yprev")
    assert_same(renamed.time_in_states(grid=[0.5, 2, 3]), cav_fit.time_in_states(grid=[0.5, 2, 3]))


def test_resampled_subjects_each_count(trial, decay):
    drawn = trial[trial["time"] == 0].head(5).sample(20, replace=True, random_state=1)
    assert_same(decay.occupancy(2, new=drawn), decay.occupancy(2, new=drawn.drop(columns="id")))
    with pytest.raises(mb.DataError, match="id 1 has two rows"):
        decay.occupancy(new=pd.concat([trial, trial]))


def test_a_column_made_from_the_lag_is_refused(trial, fit_trial):
    lagged = mb.transitions(trial, y="y", subject="id", time="time")
    with pytest.raises(mb.DataError, match="home is a function of yprev"):
        fit_trial("y ~ yprev + home", lagged.assign(home=lagged["yprev"] == 1), previous="yprev").occupancy()
    with pytest.raises(mb.DataError, match="not the outcome of the row before"):
        fit_trial(data=lagged.assign(yprev=lagged["yprev"] - 2.5), previous="yprev").simulate(1)


def test_death_must_be_declared(fit_trial):
    with pytest.raises(mb.DataError, match="absorbing=5"):
        fit_trial(absorbing=()).occupancy()


def test_deaths_carried_forward_change_nothing(trial, fit_trial):
    dead = trial[trial["y"] == 5].drop(columns="time").merge(pd.DataFrame({"time": range(9)}), how="cross")
    padded = pd.concat([trial, dead]).drop_duplicates(["id", "time"])
    assert len(padded) > len(trial)
    assert_same(fit_trial(data=padded).occupancy(), fit_trial().occupancy())


def test_partial_odds_never_give_a_negative_probability(fit_trial):
    fit = fit_trial("y ~ yprev + age", partial="~ age")
    assert fit.occupancy()["estimate"].min() > 0
    with pytest.raises(mb.DataError, match="negative probability"):
        fit.occupancy(by={"age": [-1e4, 1e4]})


def test_a_boundary_is_noted_and_the_intervals_stand(fit_trial):
    without = fit_trial()
    fits = (fit_trial(data=without.simulate(seed), loading="flat") for seed in range(20))
    fit = next(fit for fit in fits if fit.boundary)
    assert "sigma_u" in fit.occupancy(8).attrs["notes"][0]
    assert_same(fit.occupancy(8), fit.update(loading="none", cluster=False).occupancy(8), 1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [2.5]}, "not on the grid"),
        ({"times": []}, "times must be"),
        ({"times": "soon"}, "times must be"),
        ({"times": [np.nan]}, "times must be"),
        ({"grid": [2, 1]}, "rising"),
        ({"grid": range(9)}, "baseline of subject 1 is at or after"),
        ({"grid": range(10**9)}, "past the limit"),
        ({"by": "txx"}, "Did you mean 'tx'"),
        ({"by": 3}, "name of a column"),
        ({"by": "time"}, "cannot be"),
        ({"by": "age"}, "values of age"),
        ({"by": {"id": [1]}}, "not in the model"),
        ({"by": {"tx": ["placebo"]}}, "placebo"),
        ({"by": {"tx": []}}, "one or more"),
        ({"by": "tx", "split": "age"}, "not in by"),
        ({"by": "tx", "versus": "placebo"}, "versus must be"),
        ({"versus": "control"}, "Give by"),
        ({"states": 7}, "no state '7'"),
        ({"states": []}, "empty"),
        ({"level": 95}, "level"),
        ({"carry": "dose"}, "not a covariate"),
        ({"grids": [1]}, "no option"),
        ({"new": {"tx": ["control"], "age": [50]}}, "baseline"),
        ({"new": {"y": [2], "tx": ["control"]}}, "'age'"),
        ({"new": {"y": [2], "tx": ["control"], "age": [None]}}, "age is empty"),
        ({"new": {"y": [2], "tx": ["control"], "age": [np.inf]}}, "infinite"),
        ({"new": {"y": [5], "tx": ["control"], "age": [50]}}, "absorbing"),
        ({"new": {"y": [9], "tx": ["control"], "age": [50]}}, "not a state of y"),
        ({"new": {"y": [], "tx": [], "age": []}}, "no rows"),
    ],
    ids=str,
)
def test_bad_requests(decay, arguments, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        decay.occupancy(**arguments)


def test_a_linear_fit_has_no_states(linear):
    with pytest.raises(mb.SpecError, match="mean_outcome"):
        linear.occupancy()
