"""Boundaries, intervals, tests, predictions and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import chdtrc, expit

import most_bridge as mb
from tests.remedies.studies import BOTH, FAMILIES, VOLATILITY, WINDOW, fit, study, windows, with_both

KAPPA, SIGMA_V = ("memory", "kappa"), ("volatility", "sigma_v")
CRITICAL = 3.841459 / 2


def test_the_options_leave_other_models_text_alone():
    assert "memory" not in (text := fit(study("gaussian"), "gaussian", memory="lag").spec.to_python())
    assert with_both("gaussian").spec.to_python() == text[:-1] + ", memory='window', volatility='subject')"


@pytest.mark.parametrize("family", FAMILIES)
def test_boundaries_are_answers(family):
    plain = fit(study(family, 50, seed=9, kappa=0, sigma_v=0), family)
    found = plain.update(**BOTH)
    assert (found.kappa, found.sigma_v, found.boundary) == (0, 0, [KAPPA, SIGMA_V])
    assert all(any(note.startswith(f"{name} is 0") for note in found.notes) for name in ("kappa", "sigma_v"))
    np.testing.assert_allclose(found.bse, plain.bse, rtol=1e-3)
    limits = found.intervals(method="profile", components=["memory", "volatility"])
    assert (limits.lower == 0).all() and limits.upper.between(0.02, 0.8).all()
    assert mb.anova(plain, found).p_value[2] > 0.5


def test_kappa_may_be_1():
    found = fit(study("gaussian", 80, seed=2, kappa=1.5, sigma_u=0, lag=0.8), "gaussian", loading="none", **WINDOW)
    assert found.kappa == 1 and found.boundary == [KAPPA] and any("kappa is 1" in note for note in found.notes)
    lower, _, upper = found.intervals(method="profile", components="memory").iloc[0]
    assert 0.5 < lower < upper == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_the_profile_of_kappa_is_that_of_plain_fits_to_ready_windows(family):
    table = study(family, 120, 8)
    found = fit(table, family, **WINDOW)
    lower, estimate, upper = found.intervals(method="profile", components="memory").iloc[0]
    for kappa, drop in ((lower, CRITICAL), (estimate, 0), (upper, CRITICAL)):
        means = [windows(rows.time.to_numpy(), rows.y.to_numpy(), kappa) for _, rows in table.groupby("id")]
        held = fit(table.assign(window=np.concatenate(means)), family, "y ~ window + tx")
        assert found.llf - held.llf == pytest.approx(drop, abs=2e-3)


def test_profile_limits_are_where_the_likelihood_has_fallen():
    found = fit(study("gaussian", 40), "gaussian", "y ~ yprev", **VOLATILITY)
    limits, se = found.intervals(method="profile"), found.tidy().se.to_numpy()
    for position in (1, 2, 3):
        start = found.estimates.copy()
        start.iloc[position] = limits.upper.iloc[position]
        steps = np.delete(np.diag(se), position, axis=0)
        best = minimize(
            lambda z, s=start, d=steps: -found.loglik_at(s + z @ d), np.zeros(4), tol=1e-2, options={"eps": 1e-3}
        )
        assert found.llf + best.fun == pytest.approx(CRITICAL, abs=5e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_anova_names_its_reference(family):
    both = with_both(family)
    plain, window = both.update(memory="lag", volatility="constant"), both.update(volatility="constant")
    table = mb.anova(plain, window, both)
    assert list(table.reference[1:]) == ["50:50 mixture of chi2(0) and chi2(1)"] * 2
    np.testing.assert_allclose(table.p_value[1:], chdtrc(1, table.statistic[1:].to_numpy()) / 2)
    assert mb.anova(plain, both).reference[2] == "50:50 mixture of chi2(1) and chi2(2), conservative"
    assert mb.anova(window, window.update(". ~ . + time")).reference[2] == "chi2(1)"
    assert "not nested" in mb.anova(window, plain.update(". ~ . + time + I(time^2)", **VOLATILITY)).reference[2]


def test_a_remedy_with_another_loading_is_tested_by_bootstrap():
    small = fit(study("gaussian"), "gaussian", loading="none")
    table = mb.anova(small, small.update(loading="flat", **WINDOW), replicates=9, workers=1)
    assert table.reference[2] == "parametric bootstrap, 9 replicates" and table.p_value[2] == 0.1


def test_linear_predictions_use_the_window_and_the_subject():
    found, table = with_both("gaussian"), study("gaussian").sample(frac=1, random_state=1)
    means = (
        table.sort_values("time")
        .groupby("id")[["time", "y"]]
        .apply(lambda rows: pd.Series(windows(rows.time.to_numpy(), rows.y.to_numpy(), found.kappa), rows.index))
    )
    intercept, slope, tx = found.params
    expected = intercept + slope * means.droplevel(0)[table.index] + tx * table.tx
    np.testing.assert_allclose(found.predict(table, level=0), expected)
    np.testing.assert_allclose(found.predict(table), expected + found.ranef().u[table.id].to_numpy())
    assert found.predict(pd.DataFrame({"yprev": [2.0], "tx": [0]}))[0] == pytest.approx(intercept + 2 * slope)
    spread = np.log(found.residuals().groupby(table.id).std())
    assert spread.corr(found.ranef().v) > 0.9
    assert np.log(found.residuals("pearson").groupby(table.id).std()).std() < 0.6 * spread.std()


def test_ordinal_predictions_average_over_both_effects():
    found, table = with_both("logit"), study("logit")
    rows = table[table.id == 7]
    linear = found.params["y>=3"] + found.params["tx"]
    linear += found.params["yprev"] * windows(rows.time.to_numpy(), rows.y.to_numpy(), found.kappa)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    u, v = found.loading_params["sigma_u"] * nodes, found.sigma_v * nodes[:, None]
    own_u, own_v = found.ranef().loc[7]
    expected = {
        "zero": expit(linear),
        "subject": expit((linear + own_u) / np.exp(own_v)),
        "average": expit((linear[:, None, None] + u) / np.exp(v)) @ weights @ weights / (2 * np.pi),
    }
    for effect, values in expected.items():
        np.testing.assert_allclose(found.predict(rows, "exceedance", effect)[3.0], values, atol=2e-6)
        np.testing.assert_allclose(
            found.predict(None, "exceedance", effect)[3.0][rows.index[1:]], values[1:], atol=2e-6
        )
    np.testing.assert_allclose(found.predict().sum(axis=1), 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_fits_pickle_and_report(family):
    found = fit(study(family), family, loading="decay", **WINDOW)
    again = pickle.loads(pickle.dumps(found))
    pd.testing.assert_frame_equal(again.tidy(), found.tidy())
    assert "kappa" in str(again.summary()) and "most_remedy" in again.to_r()
    assert again.rho_profile().llf.max() == pytest.approx(found.llf, abs=5e-3)
    first, sigma_u = again.loading_curve().iloc[0], found.tidy().set_index("name").loc["sigma_u"]
    assert (first.estimate, first.se) == pytest.approx((sigma_u.estimate, sigma_u.se), rel=1e-4)


def test_separation_is_found():
    table = study("logit")
    table = table.assign(sure=((table.y == 5) & (table.id < 20)).astype(int))
    found = fit(table, "logit", "y ~ yprev + sure", **WINDOW)
    assert found.separated == ["sure"] and np.isfinite(found.bse.drop("sure")).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, {"memory": "long"}, "memory"),
        (None, {"volatility": True}, "volatility"),
        (None, {"formula": "y ~ tx", **WINDOW}, "needs the lag"),
        (lambda rows: rows[rows.time < 2], WINDOW, "two follow-up visits"),
        (lambda rows: rows[rows.time < 2], VOLATILITY, "two follow-up visits"),
        (lambda rows: rows[rows.id == 1], VOLATILITY, "more than one id"),
        (lambda rows: rows.assign(yprev=rows.y.shift())[rows.time > 0], {"previous": "yprev", **WINDOW}, "column gap"),
        (lambda rows: rows.assign(time=rows.time * 1e-12), WINDOW, "Rescale time"),
    ],
)
def test_bad_input(family, change, arguments, message):
    table = study(family)
    with pytest.raises(mb.MostBridgeError, match=message):
        fit(change(table) if change else table, family, loading="none", **arguments)


def test_subjects_that_the_model_fits_exactly_are_no_fit():
    table = study("gaussian")
    with pytest.raises(mb.MostBridgeError, match="volatility without limit"):
        fit(table.assign(y=table.y * (table.id % 2)), "gaussian", "y ~ yprev", "none", **VOLATILITY)


@pytest.mark.parametrize("effect", ["average", "zero", "subject"])
def test_ordinal_residuals_follow_the_predictions(effect):
    table = study("logit", 40)
    found = fit(table, "logit", "y ~ yprev + tx + offset(yprev / 4)", **BOTH)
    chances = found.predict(effect=effect)
    signs = np.sign(table["y"][chances.index].to_numpy()[:, None] - np.unique(table["y"][chances.index]))
    np.testing.assert_allclose(found.residuals(effect=effect), (chances * signs).sum(axis=1), atol=1e-6)


def test_volatility_alone_predicts_from_long_data():
    table = study("logit", 40)
    found = fit(table, "logit", volatility="subject")
    pd.testing.assert_frame_equal(found.predict(table).dropna(), found.predict())
