"""Intervals, predictions, simulation and invariances of glmm."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.latent.curvature import is_wide
from validation.catalogue.glmm import FORMULAS
from validation.latent_tables import latent_study

AR1 = mb.corAR1(form="~ time | id")
HALF_CHI_SQUARED = 3.841458820694124 / 2


def test_profile_limits_are_where_the_held_fit_has_fallen(fit):
    limits = fit.intervals(method="profile", components="correlation").iloc[0]
    for phi in limits[["lower", "upper"]]:
        held = fit.update(correlation=mb.corAR1(phi, form="~ time | id", fixed=True))
        assert fit.llf - held.llf == pytest.approx(HALF_CHI_SQUARED, abs=1e-3)


def test_profile_limits_of_a_coefficient_and_of_theta():
    table = latent_study("negative_binomial", 20, 8)
    fit = mb.glmm("y ~ tx + x", table, family="negative_binomial", random="~ 1 | id")
    limits = fit.intervals(method="profile")
    for side in ("lower", "upper"):
        slope = fit.update(f"y ~ tx + offset({limits.loc[('fixed', 'x'), side]} * x)")
        size = fit.update(theta=limits.loc[("dispersion", "theta"), side])
        assert [fit.llf - slope.llf, fit.llf - size.llf] == pytest.approx([HALF_CHI_SQUARED] * 2, abs=1e-3)


def test_a_negative_binomial_that_ends_at_the_poisson():
    fit = mb.glmm(
        "y ~ tx + x + offset(log(days))",
        latent_study("poisson", 20, 6, sd=0, seed=3),
        family="negative_binomial",
        random="~ 1 | id",
    )
    assert (fit.theta, fit.boundary) == (np.inf, [("dispersion", "theta")])
    assert fit.llf == pytest.approx(fit.update(family="poisson").llf, abs=1e-8)
    lower, _, upper = fit.intervals(method="profile", components="dispersion").iloc[0]
    assert (fit.llf - fit.update(theta=lower).llf, upper) == (pytest.approx(HALF_CHI_SQUARED, abs=1e-3), np.inf)


def test_a_process_that_vanishes():
    table = pd.DataFrame({"id": np.repeat(np.arange(12), 8), "time": np.tile(np.arange(8), 12)})
    table["y"] = 6 + 3 * table["id"] + (table["time"] % 3 == 0)
    fit = mb.glmm("y ~ 1", table, family="poisson", random="~ 1 | id", correlation=AR1)
    assert fit.llf == pytest.approx(fit.update(correlation=None).llf, abs=1e-6)
    held = fit.update(correlation=mb.corAR1(0.3, form="~ time | id", fixed=True))
    assert held.boundary == [("latent", "sd")]
    assert (held.latent() == 0).all()
    assert np.isfinite(held.bse).all()


def test_row_order_and_labels_do_not_matter(fit, counts):
    table = counts.sample(frac=1, random_state=3).assign(id=lambda table: "s" + (99 - table["id"]).astype(str))
    before = table.copy()
    other = fit.update(data=table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(other.intervals(), fit.intervals(), rtol=1e-4)
    pd.testing.assert_series_equal(other.fitted(), fit.fitted()[table.index], rtol=1e-5)
    assert other.ranef().loc["s98"].iloc[0] == pytest.approx(fit.ranef().loc[1].iloc[0], abs=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(fit, counts, unit):
    table = counts.assign(x=counts["x"] * unit, days=counts["days"] * unit, time=counts["time"] * unit)
    other = fit.update(data=table, correlation=mb.corCAR1(form="~ time | id"))
    assert other.llf == pytest.approx(fit.llf, abs=1e-7)
    assert other.bse["x"] * unit == pytest.approx(fit.bse["x"], rel=1e-4)
    table = latent_study("gaussian", 20, 8)
    plain = mb.glmm("y ~ x", table, family="gaussian", correlation=AR1)
    assert plain.update(data=table.assign(y=table["y"] * unit)).sigma / unit == pytest.approx(plain.sigma, rel=1e-4)


def test_subjects_far_apart_keep_their_gaussian_fit():
    table = latent_study("gaussian", 20, 10, between=1e4)
    fit = mb.glmm("y ~ x", table, family="gaussian", random="~ 1 | id")
    # The subjects' means are then known exactly, so each standard deviation is that of a plain sample.
    found = fit.tidy()[2:]
    assert found["estimate"].iloc[0] == pytest.approx(table.groupby("id")["y"].mean().std(ddof=0), rel=1e-5)
    assert (found["se"] / found["estimate"]).tolist() == pytest.approx([40**-0.5, 360**-0.5], rel=1e-4)


def test_predictions_by_level(fit, counts):
    fixed = fit.params.iloc[0] + counts[["tx", "x"]] @ fit.params.iloc[1:] + np.log(counts["days"])
    effects = counts["id"].map(fit.ranef()["(Intercept)"])
    for level, expected in enumerate([fixed, fixed + effects, fixed + effects + fit.latent()]):
        for new in (None, counts):
            assert fit.predict(new, level, type="link").to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-9)
    for new in (counts.assign(id=999), counts.drop(columns=["id", "time"])):
        assert fit.predict(new).to_numpy() == pytest.approx(np.exp(fixed).to_numpy())
    assert fit.predict(counts.head(2).assign(time=[np.nan, 2])).isna().tolist() == [True, False]
    with pytest.raises(mb.DataError, match="no correlation at the time"):
        fit.predict(counts.assign(time=2.5))


def test_a_forecast_decays_from_the_last_visit(fit, counts):
    new = counts[counts["time"] == 10].assign(time=13)
    process = fit.predict(new, type="link") - fit.predict(new, 1, type="link")
    assert process.to_numpy() == pytest.approx(fit.cor_params["Phi"] ** 3 * fit.latent()[new.index].to_numpy())


def test_the_modes_balance_the_residuals(fit, counts):
    totals = fit.residuals().groupby(counts["id"]).sum() * fit.random_params.iloc[0] ** 2
    assert totals.to_numpy() == pytest.approx(fit.ranef().iloc[:, 0].to_numpy(), abs=1e-8)
    assert (fit.residuals("pearson") * np.sqrt(fit.fitted())).to_numpy() == pytest.approx(fit.residuals().to_numpy())


@pytest.mark.parametrize("family", FORMULAS)
def test_simulation_has_the_marginal_mean_and_refits_to_the_parameters(family):
    table = latent_study(family, 300, 10, intercept=0.5, irregular=True)
    structure = mb.corExp(form="~ time | id") if family == "binomial" else mb.corCAR1(form="~ time | id")
    random = None if family == "binary" else {"site": "~ 1"}
    fit = mb.glmm(
        FORMULAS[family], table, family=family.replace("binary", "binomial"), random=random, correlation=structure
    )
    studies = [fit.simulate(seed) for seed in range(40)]
    means = [(study["y"] / study.get("n", 1)).mean() for study in studies]
    assert np.mean(means) == pytest.approx(fit.predict(type="marginal").mean(), abs=4 * np.std(means) / np.sqrt(40))
    pd.testing.assert_frame_equal(fit.simulate(0), studies[0])
    again = fit.refit(studies[0]).tidy()
    assert not (np.abs(again["estimate"] - fit.estimates.to_numpy()) > 4 * again["se"]).any()


@pytest.mark.parametrize(
    "outcome", ["word", "y > 3", "cbind(y, lost)", "cbind(n - lost, lost)", "cbind(pmin(y, 3), 5)"]
)
def test_a_simulated_binomial_table_can_be_refitted(outcome):
    table = latent_study("binomial", 20, 8, intercept=0)
    table = table.assign(
        lost=table["n"] - table["y"], word=np.where(table["y"] > 3, "yes", "no"), x=table["x"].where(table.index > 2)
    )
    fit = mb.glmm(f"{outcome} ~ x", table, family="binomial", random="~ 1 | id")
    again = fit.refit(fit.simulate(1))
    assert np.array_equal(again.family.trials, fit.family.trials)
    assert not np.array_equal(again.endog, fit.endog)
    assert abs(again.params.iloc[0] - fit.params.iloc[0]) < 4 * fit.bse.iloc[0]


def test_fits_pickle_and_work_from_several_threads(fit):
    copy = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(copy.tidy(), fit.tidy())
    points = [fit.estimates * scale for scale in np.linspace(0.7, 1.1, 12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy.loglik_at, points)) == pytest.approx(list(map(fit.loglik_at, points)), abs=1e-8)


def test_anova_and_summary(fit):
    test = mb.anova(fit.update(". ~ . - tx"), fit).iloc[1]
    assert (test["statistic"], test["reference"]) == (pytest.approx(fit.tvalues["tx"] ** 2, rel=0.1), "chi2(1)")
    assert all(text in str(fit.summary()) for text in ("Poisson, log link", "30 id", "Latent:", "Phi"))


def test_one_long_series():
    table = latent_study("poisson", 1, 50_000, between=0, intercept=2)
    fit = mb.glmm("y ~ x + offset(log(days))", table, family="poisson", correlation=mb.corAR1(form="~ time"))
    assert [fit.latent_sd, fit.cor_params["Phi"]] == pytest.approx([0.7, 0.7], abs=0.02)


def test_pql_has_no_likelihood_and_a_lower_correlation(fit, counts):
    pql = fit.update(method="PQL")
    assert np.isnan([pql.llf, pql.aic, pql.bic]).all()
    assert "logLik" not in str(pql.summary())
    assert pql.cor_params["Phi"] < fit.cor_params["Phi"] - 0.1
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(pql)).predict(counts), pql.fitted(), check_names=False)
    assert (pql.residuals("pearson") ** 2).mean() == pytest.approx(1, abs=0.2)
    for request in (lambda: mb.anova(pql, fit), lambda: pql.intervals(method="profile"), pql.simulate):
        with pytest.raises(mb.SpecError, match="likelihood"):
            request()


@pytest.mark.parametrize("random", ["~ 1 | id", "~ 1 | site/id"])
def test_a_wide_design_has_the_plain_hessian(random):
    table = latent_study("poisson", 60, 3).query("index % 7 > 0")
    names = [f"x{at}" for at in range(25)]
    table[names] = np.random.default_rng(0).normal(size=(len(table), len(names)))
    process = mb.corAR1(form="~ time | id" if "site" not in random else "~ time | site/id")
    fit = mb.glmm(f"y ~ {' + '.join(names)}", table, family="poisson", random=random, correlation=process)
    surface = fit.surface
    assert is_wide(fit.objective)
    plain = Surface(fit.objective, surface.x, surface.box, surface.natural, surface.links, surface.pinned)
    np.testing.assert_allclose(surface.hessian, plain.hessian, atol=1e-4 * plain.hessian.max())


def test_results_do_not_depend_on_earlier_calls():
    fresh, used = (mb.glmm("y ~ x", latent_study("binary"), family="binomial", random="~ 1 | id") for _ in range(2))
    used.loglik_at(2 * used.estimates)
    assert (fresh.bse == used.bse).all()


def test_where_an_sd_may_vanish_its_correlation_is_free():
    random, subjects, time = np.random.default_rng(3), 20, np.arange(1, 6)
    y = random.poisson(np.exp(1.2 + random.normal(size=(subjects, 1)) * (0.1 + 0.08 * time)))
    table = pd.DataFrame({"id": np.arange(subjects).repeat(5), "time": np.tile(time, subjects), "y": y.ravel()})
    fit = mb.glmm("y ~ 1", table, family="poisson", random="~ time | id")
    first, second, correlation = fit.intervals(method="profile", components="random").to_numpy()
    assert first[0] == 0 < second[0]
    assert correlation[[0, 2]].tolist() == [-1, 1]
