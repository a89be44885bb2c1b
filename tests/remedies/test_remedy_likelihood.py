"""The likelihoods against plain ones, their derivatives against differences, and what must not change them."""

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.likelihood.ordinal.rows import MANY_COLUMNS
from most_bridge.likelihood.remedies import wide
from tests.faults import models
from tests.remedies.studies import BOTH, FAMILIES, VOLATILITY, WINDOW, fit, plain_loglik, study, with_both
from validation.benchmarks.untuned import untidy
from validation.catalogue.remedies import own_times

WIDE = " + ".join(f"x{at}" for at in range(MANY_COLUMNS))


@pytest.mark.parametrize("family", FAMILIES)
def test_equals_the_plain_likelihood(family):
    table = own_times(study(family, 25))
    table.loc[(table.id % 4 == 0) & (table.time.round() == 2), "y"] = np.nan
    found = fit(table, family, loading="decay", **BOTH)
    chosen = found.estimates.copy()
    for name, value in {"sigma_u": 0.9, "w_inf": -0.4, "rho": 0.6, "kappa": 0.55, "sigma_v": 0.35}.items():
        chosen[chosen.index.get_level_values(1) == name] = value
    assert found.loglik_at(chosen) == pytest.approx(plain_loglik(table, family, chosen), abs=2e-5)
    assert found.loglik_at(found.estimates) == pytest.approx(found.llf, abs=2e-5)


@pytest.mark.parametrize(
    ("family", "formula", "arguments"),
    [
        ("gaussian", "y ~ yprev * time", {"loading": "tied", **BOTH}),
        ("gaussian", "y ~ poly(yprev, 2) + offset(yprev / 4)", {"loading": "decay", **BOTH}),
        ("gaussian", "y ~ yprev", {"loading": "~ yprev", **WINDOW}),
        ("logit", "y ~ factor(yprev)", {"loading": "decay", "weights": "w", **BOTH}),
        ("probit", "y ~ yprev + tx", {"loading": "~ yprev", "partial": "~ yprev", "constraint": [4], **BOTH}),
        ("cloglog", "y ~ yprev + offset(yprev / 4)", {"loading": "none", **BOTH}),
        ("cauchit", "y ~ yprev", {"loading": "none", **VOLATILITY}),
        ("gaussian", f"y ~ yprev + {WIDE}", {"loading": "tied", **BOTH}),
        ("gaussian", f"y ~ yprev + {WIDE}", {"loading": "decay", **WINDOW}),
        ("logit", f"y ~ yprev + {WIDE}", {"loading": "~ yprev", "partial": "~ yprev", "constraint": [4], **BOTH}),
        ("gaussian", "y ~ yprev + site", {"loading": "decay", **BOTH}),
        ("logit", "y ~ site + yprev", {"loading": "flat", **BOTH}),
    ],
)
def test_derivatives(family, formula, arguments):
    table = own_times(study(family, 70 if WIDE in formula or "site" in formula else 30, sigma_v=0.2))
    table["w"], table["site"] = 1 + table.id % 2 / 4, [f"s{row % 26}" for row in range(len(table))]
    table[WIDE.split(" + ")] = np.random.default_rng(1).normal(size=(len(table), MANY_COLUMNS))
    found = fit(table[table.time < 4 + table.id % 4], family, formula, **arguments)
    likelihood, x = found._likelihood(), found.optimum.x + 0.02
    x[likelihood.predictor.fixed :] = np.linspace(0.5, 0.9, len(x) - likelihood.predictor.fixed)
    likelihood.adapt(x, None)
    here = likelihood.evaluate(x)
    ends = [(likelihood.evaluate(x + step), likelihood.evaluate(x - step)) for step in 1e-4 * np.eye(len(x))]
    np.testing.assert_allclose(here.gradient, [(a.value - b.value) / 2e-4 for a, b in ends], atol=2e-5, rtol=1e-6)
    hessian = [(a.gradient - b.gradient) / 2e-4 for a, b in ends]
    np.testing.assert_allclose(here.information.corner, hessian, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ yprev * visit + date + site", {"family": "gaussian", "loading": "tied", **BOTH}),
        (f"y ~ 0 + site + yprev + {WIDE}", {"family": "gaussian", "loading": "flat", **WINDOW}),
        ("state ~ factor(yprev) + date + site", {"loading": "flat", "cluster": "id", **WINDOW}),
        (f"state ~ yprev + site + tx + {WIDE}", {"loading": "none", "partial": "~ tx", **BOTH}),
    ],
    ids=["tied", "no intercept", "clusters", "partial"],
)
def test_wide_columns_give_the_fit_of_narrow_ones(formula, arguments, monkeypatch):
    table = untidy(150, 5, covariates=MANY_COLUMNS, sites=30)
    table["date"], table["x1"] = 1e9 + table["age"], table["x1"] * 1e-9
    found = mb.most(formula, table, subject="id", time="visit", **arguments)
    monkeypatch.setattr(wide, "MANY_COLUMNS", 1000)
    plain = mb.most(formula, table, subject="id", time="visit", **arguments)
    assert found._predictor.wide is not None and plain._predictor.wide is None
    assert found.llf == pytest.approx(plain.llf, abs=2e-5)
    assert found.loglik_at(found.estimates) == pytest.approx(found.llf, abs=2e-5)
    assert ((found.params - plain.params).abs() < 1e-3 * plain.bse).all()
    np.testing.assert_allclose(found.bse, plain.bse, rtol=1e-4)
    np.testing.assert_allclose(found.predict(), plain.predict(), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_zeros_give_the_plain_model(family):
    plain, found = fit(study(family), family), with_both(family)
    zeros = plain.estimates.reindex(found.estimates.index, fill_value=0.0)
    assert found.loglik_at(zeros) == pytest.approx(plain.llf, abs=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("unit", [1 / 365, 1e6])
def test_row_order_labels_and_units(family, unit):
    found, table = with_both(family), study(family).sample(frac=1, random_state=1)
    other = fit(
        table.assign(id="s" + table.id.astype(str), time=table.time * unit, y=table.y * 10 + 1e6), family, **BOTH
    )
    assert other.llf + (family == "gaussian") * other.nobs * np.log(10) == pytest.approx(found.llf, abs=2e-5)
    assert (other.kappa**unit, other.sigma_v) == pytest.approx((found.kappa, found.sigma_v), rel=1e-4)
    assert other.tvalues["yprev"] == pytest.approx(found.tvalues["yprev"], rel=1e-4)
    relative = [each.tidy().set_index("name").se["kappa"] / each.kappa / np.log(each.kappa) for each in (other, found)]
    assert relative[0] == pytest.approx(relative[1], rel=1e-3)


def test_the_window_of_a_table_of_transitions_is_that_of_the_long_table():
    table = own_times(study("gaussian"))
    lagged = mb.transitions(table, y="y", subject="id", time="time")
    long, short = fit(table, "gaussian", **WINDOW), fit(lagged, "gaussian", previous="yprev", **WINDOW)
    pd.testing.assert_series_equal(long.estimates, short.estimates, rtol=1e-6)
    pd.testing.assert_series_equal(long.predict(lagged).sort_index(), long.fitted().sort_index(), check_names=False)


def test_with_two_states_shares_and_numbers_make_one_model():
    table = study("logit").assign(y=lambda rows: (rows.y > 3).astype(int))
    numbers, states = (fit(table, "logit", f"y ~ {lag}", **WINDOW) for lag in ("yprev", "factor(yprev)"))
    assert states.window.states is not None and numbers.window.states is None
    np.testing.assert_allclose(states.estimates, numbers.estimates, rtol=1e-4)
    pd.testing.assert_frame_equal(states.simulate(1), numbers.simulate(1))


def test_an_extreme_subject_is_integrated():
    table = study("gaussian", sigma_v=0)
    table.loc[table.id == 0, "y"] *= 1e3
    found = fit(table, "gaussian", "y ~ tx", loading="none", **VOLATILITY)
    v = np.linspace(-15, 15, 6001)[:, None]
    rows = table[table.time > 0]
    squares = (found.residuals() ** 2).groupby(rows.id).sum().to_numpy()
    joint = (
        -6 * (v + np.log(found.sigma)) - squares / (2 * (found.sigma * np.exp(v)) ** 2) - (v / found.sigma_v) ** 2 / 2
    )
    expected = np.log(np.exp(joint).sum(axis=0) * 0.005 / found.sigma_v / (2 * np.pi) ** 3.5).sum()
    assert found.llf == pytest.approx(expected, abs=2e-5)


def test_a_wide_spread_of_scales_is_integrated():
    """Calm subjects' likelihoods are then all but steps in u."""
    table = study("logit", 16, 3, sigma_v=1.2)
    found = fit(table, "logit", **VOLATILITY)
    chosen = found.estimates.copy()
    chosen["volatility", "sigma_v"], chosen["loading", "sigma_u"] = 1.3, 2.0
    assert found.loglik_at(chosen) == pytest.approx(plain_loglik(table, "logit", chosen, 4001), abs=2e-5)


def test_a_peak_at_the_cusp_of_uneven_gaps_is_reached():
    table, arguments = untidy(3000, 3), {"subject": "id", "time": "time", "family": "gaussian", **WINDOW}
    decay, step = (
        mb.most("y ~ yprev + time + tx + age", table, loading=each, **arguments) for each in ("decay", "step")
    )
    assert decay.loading_params["rho"] == 0 and decay.llf == pytest.approx(step.llf, abs=1e-6)


def crowded(subjects, covariates):
    formula = "state ~ yprev + " + " + ".join(f"x{at}" for at in range(covariates))
    table = untidy(subjects, 5, covariates=covariates)
    return mb.most(formula, table, subject="id", time="visit", **VOLATILITY)


def test_few_rows_for_the_coefficients_can_have_a_peak_at_a_wide_spread_of_scales():
    found = crowded(30, 40)
    assert found.sigma_v == pytest.approx(2.425, abs=0.01)
    for change in (0.97, 1.03):
        chosen = found.estimates.copy()
        chosen["volatility", "sigma_v"] *= change
        assert found.loglik_at(chosen) < found.llf


def test_too_few_rows_for_the_coefficients_end_the_search_early():
    with pytest.raises(mb.ConvergenceError, match="bound of 3: with 56 coefficients for 100 rows"):
        crowded(25, 50)


def test_a_loading_never_ends_below_the_model_without_one():
    table, arguments = models.study(20, 7, 56), {"subject": "id", "time": "time", "family": "gaussian", **WINDOW}
    none, flat = (mb.most("y ~ yprev + x", table, loading=each, **arguments) for each in ("none", "flat"))
    assert flat.llf > none.llf - 1e-6
