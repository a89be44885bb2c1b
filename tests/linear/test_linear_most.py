"""The table of transitions and the linear transition model."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import most_bridge as mb
from tests.linear.plain import differences
from validation.catalogue.designs import shuffled

TRIAL = mb.datasets.simulated_trial(120, range(1, 7), own_times=True)
STATES = pd.DataFrame(
    {"id": list("aaaabbbb"), "day": [0, 1, 3, 4] * 2, "y": [1, 2, 4, 4, 2, 3, 1, 2]}, index=range(10, 18)
)


def most(table=TRIAL, formula="y ~ yprev + time + tx", **arguments):
    return mb.most(formula, table, subject="id", time="time", family="gaussian", **arguments)


def test_transitions_keep_the_callers_order_and_end_at_absorption():
    table = mb.transitions(STATES[::-1], y="y", subject="id", time="day", absorbing=4)
    assert table.index.tolist() == [17, 16, 15, 12, 11]
    expected = [[1, 2, 1, 3], [3, 2, 2, 2], [2, 2, 1, 1], [2, 1, 2, 2], [1, 1, 1, 1]]
    assert table[["yprev", "y0", "gap", "occasion"]].to_numpy().tolist() == expected
    assert table.attrs["notes"] == ["1 row after an absorbing state dropped."]


def test_the_lag_of_an_ordered_outcome_is_not_ordered():
    table = mb.transitions(STATES.assign(y=pd.Categorical(STATES.y, ordered=True)), y="y", subject="id", time="day")
    assert table.y.cat.ordered and not table.yprev.cat.ordered


@pytest.mark.parametrize(
    ("table", "absorbing", "message"),
    [
        (STATES, 3, "id b leaves an absorbing state at time 3"),
        (STATES, 5, "absorbing state '5' is not a value of y"),
        (STATES.assign(day=[0, 1, 1, 4] * 2), (), "id a has two rows at day 1"),
        (STATES.assign(day=[0, 1, None, 4] * 2), (), "id a has an outcome with no day"),
        (STATES.assign(yprev=1), (), 'previous="yprev"'),
        (STATES[STATES.day == 0], (), "no transitions"),
    ],
)
def test_bad_series_are_named(table, absorbing, message):
    with pytest.raises(mb.DataError, match=message):
        mb.transitions(table, y="y", subject="id", time="day", absorbing=absorbing)


def test_a_missing_outcome_drops_two_transitions_in_either_layout():
    table = TRIAL.assign(y=TRIAL.y.mask(TRIAL.index == 1))
    long, lagged = most(table), most(mb.transitions(table, y="y", subject="id", time="time"), previous="yprev")
    assert long.nobs == most().nobs - 2 and long.notes[0].startswith("2 rows whose outcome or previous outcome")
    pd.testing.assert_series_equal(long.estimates, lagged.estimates)


def test_milk_has_a_local_peak_that_the_search_passes():
    fit = mb.most(
        "protein ~ yprev * Time + Diet", mb.datasets.load("Milk"), subject="Cow", time="Time", family="gaussian"
    )
    assert round(fit.llf, 4) == 93.5457
    assert fit.loading_params[["w_inf", "rho"]].round(3).tolist() == [-0.464, 0.940]
    assert fit.rho_scan.llf[0] == pytest.approx(88.871, abs=0.02)


@pytest.mark.parametrize("seed", range(12))
def test_decay_is_never_below_a_grid_or_a_simpler_loading(seed):
    table = mb.datasets.simulated_trial(25, range(1, 7), seed=seed)
    table["y"] += np.random.default_rng(seed).normal(0, 7, len(table))
    rows, best = mb.transitions(table, y="y", subject="id", time="time"), most(table).llf
    grid = [
        most(rows.assign(w=rho ** (rows.time - 1)), previous="yprev", loading="~ w").llf
        for rho in np.linspace(0.02, 0.98, 17)
    ]
    assert best > max(*grid, most(table, loading="flat").llf, most(table, loading="step").llf) - 1e-6


def test_flat_is_lme_and_none_is_gls():
    rows, formula = mb.transitions(TRIAL, y="y", subject="id", time="time"), "y ~ yprev + time + tx"
    mixed, flat = mb.lme(formula, rows, random="~ 1 | id", method="ML"), most(loading="flat")
    assert flat.llf == pytest.approx(mixed.llf, abs=1e-7)
    np.testing.assert_allclose(flat.ranef(), mixed.ranef(), atol=1e-3)
    np.testing.assert_allclose(flat.residuals("pearson"), mixed.residuals("pearson"), atol=1e-3)
    assert most(loading="none").llf == pytest.approx(mb.gls(formula, rows, method="ML").llf, abs=1e-9)


@pytest.mark.parametrize("loading", ["decay", "tied"])
def test_standard_errors_come_from_the_full_information(loading):
    fit = most(loading=loading)
    free = fit.estimates.drop(["s1", "s_inf"], level="name", errors="ignore")
    se = fit.tidy().set_index(["component", "name"]).se.loc[free.index].to_numpy()

    def loglik(steps):
        return fit.loglik_at(free + steps * se)

    hessian = differences(lambda at: differences(loglik, at, 1e-3), np.zeros(len(free)), 1e-3)
    np.testing.assert_allclose(np.diag(np.linalg.inv(-hessian)), 1, rtol=1e-3)


@pytest.mark.parametrize(("unit", "origin", "scale"), [(168, 0, 1), (1e-3, 2000, 1e-9), (86400, 1.7e9, 1e9)])
@pytest.mark.parametrize("loading", ["decay", "tied"])
def test_order_labels_and_units_change_nothing(loading, unit, origin, scale):
    table = shuffled(TRIAL).assign(
        id=lambda t: -t.id, time=lambda t: t.time * unit + origin, y=lambda t: (t.y - 1e4) * scale
    )
    first, second = most(loading=loading), most(table, loading=loading)
    assert second.llf + second.nobs * np.log(scale) == pytest.approx(first.llf, abs=1e-6)
    np.testing.assert_allclose(second.tvalues.iloc[1:], first.tvalues.iloc[1:], rtol=1e-3)
    if loading == "decay":
        assert second.loading_params["rho"] ** unit == pytest.approx(first.loading_params["rho"], abs=1e-4)


def test_profile_limits_of_rho_are_where_known_weights_fall_by_the_quantile():
    fit, rows = most(), mb.transitions(TRIAL, y="y", subject="id", time="time")
    elapsed = rows.time - rows.groupby("id").time.transform("min")
    for rho in fit.intervals(method="profile", components="loading").loc[("loading", "rho"), ["lower", "upper"]]:
        held = most(rows.assign(w=rho**elapsed), previous="yprev", loading="~ w")
        assert 2 * (fit.llf - held.llf) == pytest.approx(chi2.ppf(0.95, 1), abs=2e-4)


def test_no_random_effect_is_a_valid_answer():
    random = np.random.default_rng(5)
    # Each subject's errors sum to 0, which no positive variance can explain.
    errors = random.normal(size=(60, 4))
    table = pd.DataFrame(
        {"id": np.repeat(np.arange(60), 4), "time": np.tile(np.arange(4), 60), "yprev": random.normal(size=240)}
    )
    table["y"] = (errors - errors.mean(axis=1, keepdims=True)).ravel()
    fit = most(table, "y ~ yprev", previous="yprev", loading="flat")
    assert fit.loading_params["sigma_u"] == 0 and fit.boundary == [("loading", "sigma_u")]
    np.testing.assert_allclose(fit.bse, fit.update(loading="none").bse, rtol=1e-6)
    lower, _, upper = fit.intervals(method="profile").loc["loading", "sigma_u"]
    assert lower == 0 < upper < 0.5


def test_prediction_from_long_data_and_from_transitions():
    fit, rows = most(loading="tied"), mb.transitions(TRIAL, y="y", subject="id", time="time")
    np.testing.assert_allclose(fit.predict(TRIAL).dropna(), fit.fitted())
    np.testing.assert_allclose(fit.predict(rows.assign(id=0)), fit.fitted(level=0))


def test_an_unstable_lag_is_noted():
    table = TRIAL.assign(
        y=1.3 ** TRIAL.groupby("id").cumcount() * TRIAL.id + np.random.default_rng(1).normal(size=len(TRIAL))
    )
    assert any("|phi| reaches 1" in note for note in most(table, loading="none").notes)


def test_anova_names_its_reference():
    fits = [most(loading=loading) for loading in ("none", "flat", "step", "decay")]
    table = mb.anova(*fits, replicates=19)
    assert table.reference.tolist()[1:] == [
        "50:50 mixture of chi2(0) and chi2(1)",
        "chi2(1)",
        "parametric bootstrap, 19 replicates",
    ]
    assert table.p_value[2] == pytest.approx(chi2.sf(table.statistic[2], 1) / 2)
    assert table.p_value[4] == 0.05
