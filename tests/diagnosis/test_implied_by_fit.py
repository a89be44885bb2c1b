import numpy as np
import pytest
from numpy.testing import assert_allclose

import most_bridge as mb

TRIAL = mb.datasets.load("trial")
TIMES = np.arange(1.0, 9)


def fitted(formula, table=TRIAL, **options):
    return mb.most(formula, table, subject="id", time="time", **({"family": "gaussian"} | options))


@pytest.mark.parametrize("loading", ["none", "flat", "step", "decay", "tied", "~ 0 + I(1 / time)"])
def test_a_fit_gives_its_own_phi_and_loading(loading):
    fit = fitted("y ~ yprev * time + tx", loading=loading)
    own, phi = fit.loading_params, fit.params["yprev"] + fit.params["yprev:time"] * TIMES
    w = {
        "none": lambda: 0,
        "flat": lambda: 1,
        "step": lambda: np.where(TIMES == 1, 1, own["w_inf"]),
        "decay": lambda: own["w_inf"] + (1 - own["w_inf"]) * own["rho"] ** (TIMES - 1),
        "tied": lambda: np.where(TIMES == 1, 1, 1 - own["lambda"] * phi),
    }.get(loading, lambda: 1 / TIMES)()
    for baseline in ("fresh", "stationary"):
        expected = mb.implied(TIMES, phi=phi, w=w, sigma_u=own.get("sigma_u", 0), sigma=fit.sigma, baseline=baseline)
        assert_allclose(fit.implied(baseline=baseline).table, expected.table, rtol=1e-8)


def test_covariates_and_gaps_in_the_lag_effect():
    uneven = mb.datasets.simulated_trial(times=(1, 2, 4, 7, 11))
    fit = fitted("y ~ yprev * (tx + gap)", uneven, loading="flat")
    slope = fit.params["yprev"] + fit.params["yprev:txtreated"] + fit.params["yprev:gap"] * np.array([2, 1, 3])
    assert_allclose(fit.implied([2, 3, 6], at={"tx": "treated"}).table["phi"], slope)
    for at, words in [(None, "depends on tx"), ({"arm": 1}, "'arm'"), ({"tx": "other"}, "other"), ("tx", "dict")]:
        with pytest.raises(mb.MostBridgeError, match=words):
            fit.implied(at=at)


def test_fits_without_a_closed_form():
    with pytest.raises(mb.SpecError, match="straight line"):
        fitted("y ~ log(yprev)").implied()
    with pytest.raises(mb.SpecError, match="own visit times"):
        fitted("y ~ yprev", mb.datasets.simulated_trial(own_times=True)).implied()
    with pytest.raises(mb.SpecError, match="gaussian"):
        fitted("y ~ yprev", mb.datasets.load("ordinal_trial"), family="logit", loading="none").implied()
