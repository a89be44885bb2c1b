import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import most_bridge as mb
from validation.recovery.ordinal import ALLOWED_SHORTFALL, fit_trial, shortfalls, small_study

FORMULA = "y ~ yprev + time + tx"
STATES = ["home", "ward", "oxygen", "ventilator", "dead"]
QUANTILE = stats.chi2.ppf(0.95, 1)


def test_without_a_loading_errors_are_clustered_and_labelled(most, rows):
    fit = most("none")
    assert_allclose(fit.cov_params(), mb.orm(FORMULA, rows, cluster="id").cov_params())
    assert "clustered by id" in repr(fit.summary())
    assert_allclose(most("none", cluster=False).bse, mb.orm(FORMULA, rows).bse)
    assert "clustered" not in repr(most("flat").summary())


def test_loadings_nest_and_known_weights_reproduce_them(most, trial, rows):
    fits = [most(loading) for loading in ("none", "flat", "step", "decay")]
    assert (np.diff([fit.llf for fit in fits]) > -1e-5).all()
    assert_allclose(fits[1].llf, mb.orm(FORMULA, rows, random="~ 1 | id").llf, atol=1e-5, rtol=0)
    assert_allclose(most("~ I(occasion > 1)").llf, fits[2].llf, atol=1e-5, rtol=0)
    sigma_u, w_inf, rho = fits[3].loading_params[:3]
    known = most("~ 0 + w", trial.assign(w=w_inf + (1 - w_inf) * rho ** np.maximum(trial["time"] - 1, 0)))
    assert_allclose([known.llf, known.loading_params["sigma_u"]], [fits[3].llf, sigma_u], atol=1e-4)
    assert_allclose(known.ranef(), fits[3].ranef(), atol=1e-3)
    assert_allclose(known.predict(), fits[3].predict(rows), atol=1e-4)


def test_order_and_the_unit_of_time_change_nothing_else(most, trial, rows):
    fit, moved = most(), most(table=trial.assign(time=trial["time"] * 7 + 1000).sample(frac=1, random_state=1))
    assert_allclose(moved.llf, fit.llf, atol=1e-5, rtol=0)
    assert_allclose(moved.loading_params["rho"] ** 7, fit.loading_params["rho"], rtol=1e-3)
    assert_allclose(moved.bse["txtreated"], fit.bse["txtreated"], rtol=1e-4)
    assert_allclose(most(table=rows, previous="yprev").llf, fit.llf, atol=1e-5, rtol=0)


def test_standard_errors_are_those_of_the_full_information(most):
    fit = most()
    estimates, free = fit.estimates, fit.estimates.index[:-2]
    se = fit.tidy()["se"].to_numpy()[:-2]

    def loglik(move):
        return fit.loglik_at(estimates.add(pd.Series(move * se, free), fill_value=0))

    steps = 0.01 * np.eye(len(free))
    falls = [fit.loglik_at(estimates) - (loglik(step) + loglik(-step)) / 2 for step in steps]
    hessian = np.diag(falls) * 2
    for i, j in zip(*np.tril_indices(len(free), -1)):
        together = fit.loglik_at(estimates) - (loglik(steps[i] + steps[j]) + loglik(-steps[i] - steps[j])) / 2
        hessian[i, j] = hessian[j, i] = together - falls[i] - falls[j]
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(hessian))) * 0.01, 1, rtol=0.02)


def test_deaths_carried_forward_are_dropped_and_returns_refused(most, trial):
    dead = trial[trial["y"] == 5]
    carried = most("flat", pd.concat([trial, dead.assign(time=dead["time"] + 1)]))
    assert_allclose(carried.llf, most("flat").llf)
    assert f"{len(dead)} rows after an absorbing state dropped." in carried.notes
    with pytest.raises(mb.DataError, match=f"id {dead['id'].iloc[0]} leaves an absorbing state"):
        most("flat", pd.concat([trial, dead.assign(time=dead["time"] + 1, y=2)]))


def test_several_absorbing_states(most, trial):
    ended = trial["y"].isin([1, 5]).groupby(trial["id"]).cumsum() - trial["y"].isin([1, 5]) > 0
    fit = most("step", trial[~ended], absorbing=[1, 5])
    assert fit.nobs == (~ended).sum() - 120


def test_a_missing_outcome_costs_its_two_transitions(most, trial):
    complete = trial.groupby("id")["time"].transform("max") == 6
    lost = trial.index[complete & (trial["time"] == 3)][:4]
    fit = most("flat", trial.assign(y=trial["y"].mask(trial.index.isin(lost))))
    assert fit.nobs == most("flat").nobs - 8
    assert fit.notes[0].startswith("8 rows whose outcome or previous outcome is missing")


def test_text_states_need_an_order_which_the_lag_does_not_inherit(most, trial):
    text = trial.assign(y=np.array(STATES)[trial["y"] - 1])
    with pytest.raises(mb.DataError, match="no order"):
        most("none", text, absorbing="dead")
    numeric = most("none", formula="y ~ factor(yprev) + time + tx")
    ordered = text.assign(y=pd.Categorical(text["y"], STATES, ordered=True))
    for fit in most("none", text, absorbing="dead", levels=STATES), most("none", ordered, absorbing="dead"):
        assert list(fit.params.index[3:6]) == ["y>=dead", "yprevward", "yprevoxygen"]
        assert_allclose(fit.params, numeric.params)


def test_transitions_never_seen_are_named(most, trial):
    stuck = trial["y"].eq(1).groupby(trial["id"]).cummax()
    fit = most("flat", trial.assign(y=trial["y"].mask(stuck, 1)), "y ~ I(yprev == 1) + yprev + tx")
    assert fit.separated == ["I(yprev == 1)TRUE"]
    assert any(note.startswith("Transitions never seen: 1 to 2, 1 to 3") for note in fit.notes)
    assert_allclose(
        fit.bse["txtreated"],
        most("flat", trial[~(stuck & stuck.groupby(trial["id"]).shift(fill_value=False))], "y ~ yprev + tx").bse[
            "txtreated"
        ],
        rtol=1e-3,
    )


def test_case_weights(most, trial):
    table = trial.assign(w=np.where(trial["id"] > 100, 0, 1))
    fit = most("step", table, weights="w")
    assert_allclose(fit.llf, most("step", trial[trial["id"] <= 100]).llf)
    assert "with a weight of 0" in fit.notes[0]


def test_profile_limits_of_the_loading_cost_the_quantile(most, trial):
    fit = most(table=(table := mb.datasets.simulated_ordinal_trial(600, seed=2)))
    limits = fit.intervals(method="profile", components="loading").loc["loading"]
    elapsed = np.maximum(table["time"] - 1, 0)
    for rho in limits.loc["rho"].iloc[[0, 2]]:
        assert_allclose(2 * (fit.llf - most("~ w", table.assign(w=rho**elapsed)).llf), QUANTILE, atol=1e-3)
    w_inf = limits.loc["w_inf", "upper"]
    found = optimize.minimize_scalar(
        lambda rho: -most("~ 0 + w", table.assign(w=w_inf + (1 - w_inf) * rho**elapsed)).llf,
        bounds=(0, 0.9),
        options={"xatol": 1e-3},
    )
    assert_allclose(2 * (fit.llf + found.fun), QUANTILE, atol=1e-3)
    assert_allclose(limits.loc["s1"], limits.loc["sigma_u"])


@pytest.mark.parametrize("seed", range(8))
def test_every_small_study_has_errors_and_profile_intervals(seed):
    fit = fit_trial(small_study(np.random.default_rng(seed)))
    assert np.isfinite(fit.bse).all()
    limits = fit.intervals(method="profile", components="loading")
    assert limits[["lower", "upper"]].notna().all(axis=None)
    assert not ((limits["lower"] > limits["estimate"]) | (limits["upper"] < limits["estimate"])).any()


def test_an_sd_of_zero_is_an_answer(most):
    # Alternating outcomes leave a subject effect of one sign nothing to explain.
    subject, time = np.indices((40, 7)).reshape(2, -1)
    table = pd.DataFrame({"id": subject, "time": time, "y": (subject + time) % 3})
    fit, none = (most(loading, table, "y ~ 1", absorbing=(), cluster=False) for loading in ("flat", "none"))
    assert fit.loading_params["sigma_u"] == 0
    assert fit.boundary == [("loading", "sigma_u")]
    assert_allclose([fit.llf, *fit.bse], [none.llf, *none.bse], rtol=1e-6)
    lower, _, upper = fit.intervals(method="profile").iloc[-1]
    assert lower == 0 < upper < 1


@pytest.mark.parametrize("study", [0, 164])
def test_the_search_reaches_a_dense_grid(study):
    """The second has a peak at a low rho, on a ridge that an upward scan joins late."""
    generator = np.random.default_rng(np.random.SeedSequence(1, spawn_key=(study,)))
    assert max(shortfalls(generator).values()) < ALLOWED_SHORTFALL


@pytest.mark.parametrize("seed", [27, 44, 156])
def test_uneven_visits_with_rho_at_its_cusp(seed):
    random = np.random.default_rng(seed)
    table = small_study(random).query("time <= 3")
    uneven = table.assign(time=table["time"] + random.uniform(-0.4, 0.4, len(table)))
    assert fit_trial(uneven).llf > fit_trial(uneven, "step").llf - 1e-5


def test_anova_names_its_reference(most):
    none, flat, step, decay = (most(loading) for loading in ("none", "flat", "step", "decay"))
    table = mb.anova(none, flat, step, decay, replicates=9, workers=1)
    names = ["50:50 mixture of chi2(0) and chi2(1)", "chi2(1)", "parametric bootstrap, 9 replicates"]
    assert list(table["reference"][1:]) == names
    assert_allclose(table["p_value"][2], stats.chi2.sf(2 * (flat.llf - none.llf), 1) / 2)


def test_a_fit_pickles(most):
    fit = most(partial="~ tx", constraint={5: 1})
    text = repr(fit.summary())
    assert repr(pickle.loads(pickle.dumps(fit)).summary()) == text
    assert fit.update().llf == fit.llf


def test_the_loading_is_not_predicted_before_the_first_follow_up(most, rows):
    with pytest.raises(mb.DataError, match="before the first follow-up"):
        most("step").predict(rows.assign(time=0))


@pytest.mark.parametrize(
    ("loading", "change", "options", "message"),
    [
        ("tied", None, {}, "gaussian"),
        ("decay", lambda t: t[t["time"] <= 1], {"absorbing": ()}, "two follow-up visits"),
        ("flat", lambda t: t[t["id"] == 1], {"absorbing": ()}, "more than one id"),
        ("none", lambda t: t.assign(y=2), {"absorbing": ()}, "two levels"),
        ("none", None, {"family": "gaussian", "absorbing": (), "partial": "~ tx"}, "partial applies to an ordinal"),
        ("none", None, {"cluster": 3}, "cluster must be"),
    ],
)
def test_bad_input_is_named(most, trial, loading, change, options, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        most(loading, trial if change is None else change(trial), **options)


def test_prediction_from_long_data():
    table = mb.datasets.load("ordinal_trial")
    fit = mb.most("y ~ yprev + time + tx", table, subject="id", time="time", absorbing=5, loading="flat")
    predicted = fit.predict(table)
    assert predicted.index.equals(table.index) and predicted[table.time == 0].isna().all(axis=None)
    np.testing.assert_allclose(predicted.dropna(), fit.predict())
    np.testing.assert_allclose(fit.predict(table[:3], "mean")[1:], fit.predict(kind="mean")[:2])


def test_a_lag_made_by_shifting_leaves_the_baseline_out(trial, most):
    shifted = trial.assign(lag=trial.groupby("id")["y"].shift())
    given = most("step", shifted, "y ~ lag + time + tx", previous="lag")
    assert_allclose(given.estimates, most("step").estimates, atol=1e-4)
