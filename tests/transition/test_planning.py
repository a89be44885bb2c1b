"""Simulation from chosen parameters, and power."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import most_bridge as mb

ORDINAL = {
    "formula": "y ~ yprev + time + tx",
    "subjects": {"tx": ["control", "treated"] * 3, "y": [2, 2, 3, 3, 4, 4]},
    "times": range(1, 7),
    "levels": [1, 2, 3, 4, 5],
    "absorbing": 5,
    "params": {"y>=2": -1.2, "y>=3": -3.6, "y>=4": -5.8, "y>=5": -8, "yprev": 1.4, "time": -0.08, "txtreated": -0.6},
    "loading": "decay",
    "loading_params": {"sigma_u": 2, "w_inf": 0.3, "rho": 0.5},
}
LINEAR = {
    "formula": "y ~ yprev + tx",
    "subjects": {"tx": [0, 1, 0, 1], "y": [-1.0, -1.0, 1.0, 1.0]},
    "times": [1, 2, 4, 8],
    "family": "gaussian",
    "params": {"(Intercept)": 0.5, "yprev": 0.6, "tx": 0.4},
    "sigma": 1.5,
}
TEXT = {
    "subjects": {"tx": ["control", "treated"] * 2, "y": ["well", "well", "ill", "ill"]},
    "levels": ["well", "ill", "dead"],
    "absorbing": "dead",
    "partial": "~ tx",
    "constraint": ["dead"],
    "params": {"y>=ill": -1, "y>=dead": -4, "yprevill": 2, "time": 0, "txtreated": -0.5, "txtreated:y>=dead": 0.7},
    "loading": "none",
    "loading_params": None,
}
PLANS = {
    "ordinal": ORDINAL,
    "text and partial odds": ORDINAL | TEXT,
    "linear": LINEAR | {"loading": "decay", "loading_params": {"sigma_u": 2, "w_inf": -0.3, "rho": 0.7}},
    "tied": LINEAR | {"loading": "tied", "loading_params": {"sigma_u": 2, "lambda": 1}},
    "known": LINEAR | {"loading": "~ 0 + sqrt(gap)", "loading_params": {"sigma_u": 0.7}},
}


@pytest.mark.parametrize("name", PLANS)
def test_a_large_study_recovers_the_chosen_parameters(name):
    arguments = PLANS[name]
    planned = mb.plan(**arguments, dropout=0.05)
    found = planned.spec.fit(planned.simulate(seed=1, size=2000)).tidy().set_index("name")
    truth = pd.Series(arguments["params"] | (arguments.get("loading_params") or {}))
    assert (abs(found["estimate"] - truth) / found["se"])[truth.index].max(skipna=False) < 3.5


def test_the_layout_of_a_study():
    study = mb.plan(**ORDINAL, dropout=0.2, subject="patient").simulate(seed=1, size=3003)
    assert list(study) == ["patient", "tx", "time", "y"]
    assert study.query("time == 0").groupby(["tx", "y"]).size().between(500, 501).all()
    assert (study.groupby("patient")["time"].diff().dropna() == 1).all()
    assert (study.query("time == 2").shape[0] / study.query("time == 1 and y < 5").shape[0]) == pytest.approx(
        0.8, abs=0.03
    )
    assert not (study.groupby("patient")["y"].shift() == 5).any()


def test_true_occupancy_is_that_of_a_large_study():
    planned = mb.plan(**ORDINAL)
    last = planned.simulate(seed=1, size=60_000).groupby("id").last()
    table = planned.occupancy(6, "tx")
    assert list(table) == ["time", "state", "tx", "estimate"]
    np.testing.assert_allclose(
        table["estimate"], pd.crosstab(last["tx"], last["y"], normalize="index").stack(), atol=0.01
    )


def test_a_fit_can_supply_the_parameters(trial, decay):
    chosen = {"params": decay.params, "loading_params": decay.loading_params, "times": range(1, 9)}
    planned = mb.plan(**ORDINAL | chosen | {"formula": decay.spec.formula, "subjects": trial.query("time == 0")})
    np.testing.assert_allclose(planned.occupancy(3, "tx")["estimate"], decay.occupancy(3, "tx")["estimate"], atol=1e-9)


def test_power_is_that_of_the_z_test():
    table = mb.plan(**LINEAR | {"times": [1]}).power("tx", [100, 300], replicates=200, seed=1, workers=1)
    assert list(table) == ["size", "power", "lower", "upper", "failures"]
    expected = norm.cdf(0.4 / 1.5 * np.sqrt(table["size"]) / 2 - 1.96)
    np.testing.assert_allclose(table["power"], expected, atol=0.075)
    np.testing.assert_allclose(
        table["upper"] - table["lower"], 3.92 * np.sqrt(expected * (1 - expected) / 200), atol=0.01
    )


def days_at_home(fit):
    return fit.time_in_states(1, by="tx", versus="control")["p_value"]


def test_power_of_a_report_under_another_analysis():
    planned = mb.plan(**ORDINAL)
    options = {"sizes": 600, "replicates": 8, "seed": 1, "workers": 1, "loading": "none"}
    assert planned.power(days_at_home, **options)["power"].item() == 1
    assert planned.power(["time", "txtreated"], **options)["power"].item() == 1


def test_studies_without_a_death_are_not_failures():
    planned = mb.plan(**ORDINAL | {"params": ORDINAL["params"] | {"y>=5": -30}})
    assert planned.power("yprev", 100, replicates=3, seed=1, loading="none")["power"].item() == 1


def test_failures_count_against_power():
    def sometimes(fit):
        if fit.params["tx"] > 0.4:
            raise mb.ConvergenceError("No maximum.")
        return 0.0

    table = mb.plan(**LINEAR).power(sometimes, 40, replicates=20, seed=1, workers=1)
    assert 0 < table["failures"].item() == round(20 * (1 - table["power"].item())) < 20
    assert "No maximum" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": {"yprev": 1}}, "lacks 'y>=2'"),
        ({"params": ORDINAL["params"] | {"age": 1}}, "also has 'age'"),
        ({"params": ORDINAL["params"] | {"y>=3": 0}}, "must fall"),
        ({"params": ORDINAL["params"] | {"time": np.nan}}, "finite"),
        ({"levels": None}, "needs levels"),
        ({"absorbing": 6}, "absorbing"),
        ({"absorbing": 4}, "baseline state is absorbing"),
        ({"loading": "none"}, "needs a loading"),
        ({"loading": "tied"}, "loading must be"),
        ({"loading_params": None}, "lacks 'sigma_u'"),
        ({"loading_params": {"sigma_u": 1, "w_inf": 0, "rho": 1}}, "rho"),
        ({"times": [0, 1]}, "after 0"),
        ({"dropout": 1}, "dropout"),
        ({"sigma": 1}, "sigma applies"),
        ({"subjects": {"tx": ["a", "b"]}}, "baseline"),
        ({"subjects": {"y": [1, 2]}}, "'tx'"),
        ({"subjects": {"tx": ["control", "treated"], "y": [1, 7]}}, "'7'"),
        ({"formula": "log(y) ~ yprev"}, "plain name"),
    ],
    ids=str,
)
def test_bad_plans(changes, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        mb.plan(**ORDINAL | changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test": "arm"}, "name coefficients"),
        ({"sizes": 1}, "at least 2"),
        ({"alpha": 5}, "alpha"),
        ({"size": 9}, "not an argument"),
    ],
    ids=str,
)
def test_bad_power_requests(arguments, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        mb.plan(**LINEAR).power(**{"test": "tx", "sizes": 20, "replicates": 2} | arguments)


@pytest.mark.parametrize("arguments", PLANS.values(), ids=PLANS)
def test_a_study_does_not_depend_on_those_drawn_before_it(arguments):
    used = mb.plan(**arguments)
    for seed, size in enumerate([12, 12, 13, 13, 24, 12]):
        study = used.simulate(seed, size)
        pd.testing.assert_frame_equal(study, mb.plan(**arguments).simulate(seed, size))
        study.iloc[:] = study.iloc[::-1]
