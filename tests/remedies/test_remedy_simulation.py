"""Simulation, occupancy and the diagnosis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.transition.occupancy.recursion import ExactOccupancy
from most_bridge.transition.occupancy.request import Request
from most_bridge.transition.occupancy.sampled import SampledOccupancy
from tests.remedies.studies import BOTH, FAMILIES, VOLATILITY, WINDOW, fit, study, with_both
from validation.catalogue.remedies import own_times
from validation.diagnosis_scenarios import SCENARIOS
from validation.recovery.remedies import STUDIES


@pytest.mark.parametrize(
    "scenario", [each for each in SCENARIOS if each.kappa or each.sigma_v], ids=lambda each: each.name
)
def test_each_remedy_clears_the_alarm_that_named_it(scenario):
    plain = scenario.fit(scenario.draw(np.random.default_rng(1)))
    alarm = plain.diagnose(39, seed=1, workers=1)
    assert not alarm.adequate and alarm.remedies[0] == scenario.remedy
    remedied = plain.update(**(WINDOW if scenario.kappa else VOLATILITY))
    assert remedied.diagnose(39, seed=1, workers=1).adequate


@pytest.mark.parametrize(("family", "formula"), [("gaussian", "y ~ yprev"), ("logit", "y ~ factor(yprev)")])
def test_simulated_studies_give_back_the_parameters(family, formula):
    found = fit(own_times(study(family, 100)), family, formula, "none", **BOTH)
    studies = [found.simulate(seed).assign(id=lambda rows, seed=seed: rows.id + 100 * seed) for seed in range(12)]
    again = found.refit(pd.concat(studies)).tidy()
    assert (np.abs(again.estimate - found.estimates.to_numpy()) < 3.3 * again.se).all()


def test_a_simulated_study_without_a_death_can_be_refitted():
    table = study("logit", 30, dies=True, cuts=(-3.3, -1.1, 1.1, 7.5), sigma_v=0, seed=4)
    table.loc[table.index[-1], "y"] = 5
    found = fit(table, "logit", loading="none", absorbing=5)
    survivors = next(each for each in map(found.simulate, range(100)) if each.y.max() < 5)
    again = found.refit(survivors)
    assert again.spec == found.spec and again.spec.to_python() == found.spec.to_python()
    assert again.llf == pytest.approx(fit(survivors, "logit", loading="none").llf)
    assert len(again.refit(again.simulate(1)).params) == len(found.params) - 1
    with pytest.raises(mb.MostBridgeError, match="absorbing state '5' is not a value"):
        found.update(data=survivors)


def paths(found, table, copies=1500):
    """Outcomes by subject and visit, drawn here from `y ~ yprev + tx` with a flat loading, for everyone treated."""
    at, random = found.estimates.droplevel(0), np.random.default_rng(1)
    y = table.y[table.time == 0].to_numpy().repeat(copies)[:, None]
    u, scale = at["sigma_u"] * random.normal(size=len(y)), np.exp(found.sigma_v * random.normal(size=len(y)))
    for time in range(1, 5):
        latent = at["yprev"] * np.average(y, 1, found.kappa ** np.arange(time)[::-1]) + at["tx"] + u
        if found.sigma is None:
            drawn = 1 + np.searchsorted(-at.filter(like="y>="), latent + scale * random.logistic(size=len(y)))
            drawn = np.where(y[:, -1] == 5, 5, drawn)
        else:
            drawn = at["(Intercept)"] + latent + found.sigma * scale * random.normal(size=len(y))
        y = np.column_stack([y, drawn])
    return y


@pytest.mark.parametrize("remedy", [VOLATILITY, BOTH], ids=["exact", "sampled"])
def test_occupancy_is_that_of_independent_paths(remedy):
    table = study("logit", dies=True)
    found = fit(table, "logit", absorbing=5, **remedy)
    occupancy = found.occupancy(4, by={"tx": [1]})
    np.testing.assert_allclose(
        occupancy.estimate, np.bincount(paths(found, table)[:, 4].astype(int))[1:] / 9e4, atol=6e-3
    )
    assert any("simulated paths" in note for note in occupancy.attrs["notes"]) == ("memory" in remedy)
    if "memory" in remedy:
        for ask in (found.transition_probabilities, lambda: found.occupancy(method="exact")):
            with pytest.raises(mb.MostBridgeError, match="With a window"):
                ask()
    else:
        assert found.transition_probabilities(2).se.between(0, 0.2).all()


def test_linear_means_and_quantiles_are_those_of_independent_paths():
    found, drawn = with_both("gaussian"), paths(with_both("gaussian"), study("gaussian"))[:, 4]
    assert found.mean_outcome(4, by={"tx": [1]}).estimate[0] == pytest.approx(drawn.mean(), abs=0.025)
    assert found.quantile_outcome(0.95, 4, by={"tx": [1]}).estimate[0] == pytest.approx(
        np.quantile(drawn, 0.95), abs=0.08
    )


def test_the_standard_error_of_a_linear_mean_allows_for_kappa():
    found = fit(study("gaussian"), "gaussian", "y ~ yprev", **BOTH)
    report = found.mean_outcome(2, new=pd.DataFrame({"y": [9.0]}))

    def second_mean(x):
        (intercept, slope), kappa = found._natural(x)[:2], found.window.fading.kappa(x[3])
        return np.array([intercept + slope * (intercept + slope * 9 + kappa * 9) / (1 + kappa)])

    gradient = found.surface.differences(second_mean, 1)[0]
    assert report.estimate[0] == pytest.approx(second_mean(found.optimum.x)[0])
    assert report.se[0] == pytest.approx(np.sqrt(gradient @ found.surface.covariance @ gradient), rel=1e-3)


def cohort(found):
    return next(Request(found._source, 3, None, {}).cohorts())


def test_the_derivatives_of_occupancy_in_sigma_v():
    found = fit(study("logit", dies=True), "logit", absorbing=5, **VOLATILITY)
    law, visits, each = found._source.law, cohort(found), (np.eye(3)[-1:], np.eye(5)[None])
    exact = ExactOccupancy(law, *visits, True)
    above, below = (ExactOccupancy(replace(law, sigma_v=law.sigma_v + step), *visits, False) for step in (1e-5, -1e-5))
    gradient = exact.gradient(*each)
    np.testing.assert_allclose(gradient[0, :, -2], (above.probabilities - below.probabilities)[-1] / 2e-5, atol=1e-6)
    np.testing.assert_allclose(SampledOccupancy(law, *visits, 100_000).gradient(*each), gradient, atol=0.012)


@pytest.mark.parametrize("formula", ["y ~ yprev", "y ~ factor(yprev)"])
def test_the_derivative_of_occupancy_in_kappa(formula):
    found = fit(study("logit"), "logit", formula, **WINDOW)
    law, visits = found._source.law, next(Request(found._source, 3, None, {"new": pd.DataFrame({"y": [2]})}).cohorts())
    above, below = (
        SampledOccupancy(replace(law, kappa_x=law.kappa_x + step), *visits, 100_000) for step in (0.1, -0.1)
    )
    gradient = SampledOccupancy(law, *visits, 100_000).gradient(np.eye(3)[-1:], np.eye(5)[None])[0, :, -2]
    assert np.abs(gradient).max() > 0.03
    np.testing.assert_allclose(gradient, (above.probabilities - below.probabilities)[-1] / 0.2, atol=0.012)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_table_of_transitions_simulates_as_the_long_table_does(family):
    table = own_times(study(family))
    lagged = mb.transitions(table, y="y", subject="id", time="time")
    fits = fit(table, family, **WINDOW), fit(lagged, family, previous="yprev", **WINDOW)
    np.testing.assert_allclose(*(each.simulator.draw(np.random.default_rng(1)) for each in fits), atol=1e-6)


@pytest.mark.parametrize("recovery", STUDIES, ids=lambda each: each.name)
def test_a_short_recovery_study(recovery):
    table = recovery.run(6, workers=1)
    assert not table.failures.any() and table.coverage.mean() > 0.75, table


def test_a_covariate_far_from_0_leaves_the_errors_of_occupancy_alone():
    table = study("logit")
    near, far = (fit(table.assign(tx=table.tx + by), "logit", loading="none", **VOLATILITY) for by in (0, 1e9))
    np.testing.assert_allclose(far.occupancy(3).se, near.occupancy(3).se, rtol=1e-3)
