"""statsmodels, where it can fit the model."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import most_bridge as mb
from validation.catalogue import cases
from validation.catalogue.designs import orthodont


@pytest.mark.parametrize(
    ("name", "effects", "reml"), [("orthodont-lme-intercept", "1", True), ("orthodont-lme-slope-ml", "1 + age", False)]
)
def test_mixed_models(name, effects, reml):
    fit, table = cases()[name].fit(), orthodont()
    theirs = smf.mixedlm("distance ~ age", table, groups="Subject", re_formula=effects).fit(reml=reml, gtol=1e-7)
    assert fit.llf == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.params, theirs.fe_params, rtol=1e-6)
    assert fit.sigma**2 == pytest.approx(theirs.scale, rel=1e-3)
    assert fit.random_params.iloc[0] ** 2 == pytest.approx(theirs.cov_re.iloc[0, 0], rel=1e-3)


def test_nested_effects():
    fit, table = cases()["oats-lme-nested"].fit(), mb.datasets.load("Oats").rename(columns={"yield": "y"})
    model = smf.mixedlm("y ~ nitro", table, groups="Block", re_formula="1", vc_formula={"plot": "0 + Variety"})
    assert fit.llf == pytest.approx(model.fit(gtol=1e-7).llf, abs=1e-6)


def test_gls_at_the_fitted_correlation():
    table = orthodont()
    fit = mb.gls("distance ~ age", table, correlation=mb.corAR1(form="~ v | Subject"), method="ML")
    visit, subject = table["v"].to_numpy(), table["Subject"].cat.codes.to_numpy()
    correlation = fit.cor_params["Phi"] ** np.abs(visit[:, None] - visit) * (subject[:, None] == subject)
    theirs = smf.gls("distance ~ age", table, sigma=correlation).fit()
    assert fit.llf == pytest.approx(theirs.llf, rel=1e-10)
    np.testing.assert_allclose([fit.params, fit.bse], [theirs.params, theirs.bse], rtol=1e-8)


@pytest.mark.parametrize("loading", ["none", "flat"])
def test_transition_models(loading):
    table = mb.datasets.simulated_trial(60)
    fit = mb.most("y ~ yprev + time", table, subject="id", time="time", family="gaussian", loading=loading)
    lagged = table.assign(yprev=table.groupby("id")["y"].shift()).dropna()
    if loading == "none":
        theirs = smf.ols("y ~ yprev + time", lagged).fit()
    else:
        theirs = smf.mixedlm("y ~ yprev + time", lagged, groups="id").fit(reml=False, gtol=1e-7)
        # statsmodels, unlike lme, uses the full observed information.
        np.testing.assert_allclose(fit.bse, theirs.bse_fe, rtol=1e-3)
    assert fit.llf == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.params, theirs.params[:3], rtol=1e-4)
