"""`validate` on awkward input, and what it shows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.harness import LAYERS, Golden
from validation.catalogue import cases
from validation.catalogue.designs import no_slope_variance, orthodont, study

needs_r = pytest.mark.needs_r


def assert_verdict(fit, *verdicts):
    check = mb.validate(fit)
    assert check.verdict in verdicts, check
    return check


@needs_r
def test_a_check_shows_both_fits_and_both_times():
    check = assert_verdict(cases()["orthodont-lme-slope"].fit(), "match")
    assert check.layer is None
    assert set(check.table["layer"]) == set(LAYERS)
    assert check.seconds > 0 < check.r_seconds
    assert "random: Subject: sd(age)" in str(check)
    assert "Time to fit: Python" in str(check)
    assert str(pickle.loads(pickle.dumps(check))) == str(check)


def test_our_intervals_are_on_the_scales_of_those_that_r_prints():
    """nlme's own Hessian is rough, but a wrong scale or quantile would show."""
    for name in (
        "ovary-lme-ar1",
        "orthodont-lme-slope-ml",
        "oats-lme-compsymm",
        "orthodont-gls-varcomb",
        "ovary-gls-independent",
    ):
        ours, printed = cases()[name].fit().intervals(), Golden.read(cases()[name].golden).reference.fit.estimates
        for key, (lower, _, upper) in ours.iterrows():
            expected = pytest.approx([lower, upper], abs=0.01 * (upper - lower))
            assert [printed[key].lower, printed[key].upper] == expected, (name, key)


def test_nlme_at_the_fitted_weights_agrees():
    for name in ("milk-most-decay", "trial-most-decay", "trial-most-known"):
        optimum = Golden.read(cases()[name].golden).reference.optimum
        assert optimum.extras["log-likelihood of nlme() at the fitted weights"] == pytest.approx(
            optimum.loglik, abs=1e-4
        )


@needs_r
def test_awkward_names_and_levels():
    table = orthodont().rename(
        columns={"distance": "di`st\n", "age": "年齢", "Subject": "<i>d", "Sex": 'se"x', "v": "pi"}
    )
    table['se"x'] = table['se"x'].cat.rename_categories(['"); stop("', "<b>fé\\male\n"])
    fit = mb.lme(
        '`di\\`st\\n` ~ log(年齢) * `se"x`',
        table,
        random="~ 1 | `<i>d`",
        correlation=mb.corAR1(form="~ pi"),
        weights=mb.varIdent(form='~ 1 | `se"x`'),
    )
    html = assert_verdict(fit, "match")._repr_html_()
    assert "<i>" not in html
    assert "<b>f" not in html


@needs_r
def test_python_functions_constants_logicals_and_huge_ids():
    table = study(20).assign(id=lambda t: t["id"] + 2**60, late=lambda t: t["time"] > 3)
    fit = mb.lme(
        "y ~ twice(time) + I((time - centre)^2) + late + I(late & time > 7)",
        table,
        random="~ 1 | id",
        functions={"twice": lambda x: 2 * x, "centre": 4.5},
    )
    assert_verdict(fit, "match")


@needs_r
def test_unused_columns_play_no_part():
    table = study(20).assign(gappy=lambda t: np.where(t["id"] == 3, np.nan, 1), ML=np.nan, odd=lambda t: [[]] * len(t))
    for fit in (
        mb.gls("y ~ time", table, correlation=mb.corAR1(form="~ 1 | id"), method="ML", contrasts={"tx": "contr.sum"}),
        mb.most("y ~ yprev", table, subject="id", time="time", family="gaussian", loading="none"),
    ):
        assert_verdict(fit, "match")
        assert "gappy" not in fit.to_r()


@needs_r
def test_large_integers_and_dates_keep_their_labels():
    table = study(20).assign(k=lambda t: t["id"] % 2 * 100_000)
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["id"] % 3, "D")
    assert_verdict(mb.gls("y ~ factor(k) + factor(day)", table, weights=mb.varIdent(form="~ 1 | k * day")), "match")


@needs_r
@pytest.mark.parametrize("contrast", ["contr.poly", "contr.SAS", pd.DataFrame({"one": [1.0, -1, 0]})])
def test_contrasts(contrast):
    fit = mb.gls("yield ~ Variety", mb.datasets.load("Oats"), contrasts={"Variety": contrast})
    assert_verdict(fit, "match")


@needs_r
@pytest.mark.parametrize(("unit", "origin", "scale"), [(86400, 0, 1e-9), (1e-3, 0, 1e9), (1, 2000, 1)])
def test_any_unit_and_origin(unit, origin, scale):
    table = study(25).assign(time=lambda t: t["time"] * unit + origin, y=lambda t: t["y"] * scale)
    for fit in (
        mb.gls("y ~ time", table, correlation=mb.corFloorExp(form="~ time | id")),
        mb.lme("y ~ time", table, random="~ time | id"),
        mb.most("y ~ yprev + time", table, subject="id", time="time", family="gaussian", loading="step"),
    ):
        assert_verdict(fit, "match", "r_stopped_short", "r_failed")


@needs_r
@pytest.mark.parametrize("seed", range(2, 8))
def test_boundary_fits_are_confirmed(seed):
    fit = mb.lme("y ~ time", no_slope_variance(seed), random="~ time | id")
    assert_verdict(fit, "match", "r_stopped_short", "r_failed")


@needs_r
def test_confounded_parameters_are_named():
    check = assert_verdict(cases()["orthodont-lme-compsymm-confounded"].fit(), "unidentified")
    assert "Subject: sd((Intercept)), Rho, sigma" in check.notes[0]
    assert "fitted covariance" in set(check.table["quantity"])


@needs_r
def test_a_series_too_long_for_nlme():
    from scipy.signal import lfilter

    y = lfilter([1], [1, -0.6], np.random.default_rng(1).normal(size=46_341))
    check = assert_verdict(mb.gls("y ~ 1", {"y": y}, correlation=mb.corAR1()), "r_failed")
    assert "too large" in check.reason


@needs_r
def test_two_rows_at_one_time_with_a_nugget():
    table = study(20)
    table = pd.concat([table, table.head(30).assign(y=lambda t: t["y"] + np.sin(t.index))])
    check = assert_verdict(
        mb.gls("y ~ time", table, correlation=mb.corExp(form="~ time | id", nugget=True)), "r_failed"
    )
    assert "zero distances" in check.reason


@needs_r
def test_visits_that_are_labels_or_never_seen_together():
    table = orthodont().assign(visit=lambda t: "age " + t["age"].astype(str))
    assert_verdict(mb.gls("distance ~ age", table, correlation=mb.corSymm(form="~ visit | Subject")), "match")
    apart = table[table["age"] != np.where(table["Subject"].cat.codes % 2, 8, 14)]
    fit = mb.gls("distance ~ age", apart, correlation=mb.corSymm(form="~ age | Subject"))
    check = assert_verdict(fit, "unidentified", "r_failed")
    assert "cor(8,14)" in check.notes[0]


@needs_r
@pytest.mark.parametrize(
    "correlation",
    [
        lambda: mb.corExp(form="~ 7 * time | id", nugget=True, fixed={"nugget": 0.1}),
        lambda: mb.corARMA(form="~ 1 | id", p=1, q=1, fixed={"Theta1": -0.2}),
    ],
)
def test_single_parameters_that_nlme_cannot_hold(correlation):
    table = study(20).query("id > 2 or time == 0")
    check = assert_verdict(mb.gls("y ~ time", table, correlation=correlation()), "match")
    assert "holds all at our estimates" in check.notes[0]


def test_a_users_own_structure_is_unknown_to_r():
    class corFloorExp(mb.corFloorExp):
        pass

    fit = mb.gls("y ~ time", study(), correlation=corFloorExp(form="~ time | id"))
    for action in (mb.validate, type(fit).to_r):
        with pytest.raises(mb.SpecError, match="R has no counterpart of your structure corFloorExp"):
            action(fit)


def test_only_a_fit_can_be_validated():
    with pytest.raises(mb.SpecError, match="Expected a fitted model"):
        mb.validate("y ~ x")


@needs_r
def test_columns_of_very_different_sizes_are_checked_though_lme_gives_up():
    table = orthodont().assign(distance=lambda rows: rows["distance"] * 1e12, age=lambda rows: rows["age"] * 1e-6)
    options = {"subject": "Subject", "time": "age", "family": "gaussian", "loading": "flat"}
    assert_verdict(mb.most("distance ~ yprev + age", table, **options), "r_failed")
    table["age"] *= 1e-12
    assert_verdict(mb.lme("distance ~ age", table, random="~ 1 | Subject"), "r_failed")


@needs_r
def test_a_decay_that_rounds_to_zero_is_named_and_is_no_mismatch():
    table = mb.datasets.load("Milk").assign(Time=lambda rows: rows["Time"] * 1e-6)
    fit = mb.most("protein ~ yprev + Diet", table, subject="Cow", time="Time", family="gaussian")
    with pytest.raises(mb.DataError, match="rho is a decay per unit of time"):
        mb.validate(fit)


@needs_r
def test_a_tiny_decay_is_checked_and_one_that_rounds_to_zero_is_not_recorded(tmp_path):
    def milk(unit):
        table = mb.datasets.load("Milk").iloc[:400].assign(Time=lambda rows: rows["Time"] * unit)
        return mb.most("protein ~ yprev", table, subject="Cow", time="Time", family="gaussian")

    assert 0 < milk(1e-3).loading_params["rho"] < 1e-7
    assert_verdict(milk(1e-3), "match")
    with pytest.raises(mb.DataError, match="rounds to 0"):
        mb.record_golden(milk(1e-6), tmp_path / "golden.json")
    assert not list(tmp_path.iterdir())
