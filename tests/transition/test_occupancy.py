"""Occupancy against a plain recursion, differences and a large simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad_vec
from scipy.special import expit
from scipy.stats import norm

import most_bridge as mb
from most_bridge.transition.occupancy import linear_forecast, recursion
from most_bridge.transition.occupancy.reports import Reports
from most_bridge.transition.occupancy.stand_ins import Pool

SUBJECT = {"y": [3], "tx": ["treated"], "age": [70.0]}


def plain_chain(fit, u, baseline=3, treated=1, age=70.0):
    """Times by states, for the `decay` fixture's model at one value of the standard random effect."""
    b, (sigma_u, w_inf, rho) = fit.params, fit.loading_params.iloc[:3]
    state, rows = np.eye(5)[baseline - 1], []
    for time in range(1, 9):
        shared = b["time"] * time + b["txtreated"] * treated + b["age"] * age
        shared += sigma_u * (w_inf + (1 - w_inf) * rho ** (time - 1)) * u
        reaches = expit(b.to_numpy()[:4] + np.append(0, b.to_numpy()[4:7])[:, None] + shared)
        state = state @ np.vstack([-np.diff(reaches, prepend=1, append=0), np.eye(5)[4]])
        rows.append(state)
    return np.array(rows)


def test_the_recursion_runs_at_each_value_of_the_effect(decay):
    expected = quad_vec(lambda u: plain_chain(decay, u) * norm.pdf(u), -8, 8, epsabs=1e-9)[0]
    found = decay.occupancy(new=SUBJECT)["estimate"].to_numpy().reshape(8, 5)
    np.testing.assert_allclose(found, expected, atol=1e-7)
    assert np.abs(found - plain_chain(decay, 0)).max() > 0.05


def test_a_very_large_effect_is_still_integrated():
    params = {"y>=1": -1.0, "yprev": 1.0}
    loading = {"loading": "flat", "loading_params": {"sigma_u": 25.0}}
    planned = mb.plan("y ~ yprev", {"y": [0]}, times=[1, 2], levels=[0, 1], params=params, **loading)

    def second(u):
        first = expit(25 * u - 1)
        return (first * expit(25 * u) + (1 - first) * first) * norm.pdf(u)

    expected = quad_vec(second, -8, 8, epsabs=1e-10, points=[0])[0]
    assert planned.occupancy(2, states=1)["estimate"].item() == pytest.approx(expected, abs=1e-7)


class Moved(Reports):
    """A fit's reports at other parameters."""

    def __init__(self, fit, theta):
        self.fit, self.theta = fit, theta

    @property
    def _source(self):
        names = ("intercepts", "beta", "gamma", "loading_x")
        law = replace(self.fit._source.law, **dict(zip(names, self.fit.split(self.theta))))
        return replace(self.fit._source, law=law, covariance_times=None)


REPORTS = {
    "occupancy": lambda fit: fit.occupancy([2, 4], "tx"),
    "time": lambda fit: fit.time_in_states([1, 2], 4, "tx", versus="control"),
    "transitions": lambda fit: fit.transition_probabilities([1, 3]),
}
MODELS = {
    "decay": {"formula": "y ~ factor(yprev) + time + tx", "loading": "decay"},
    "partial": {"partial": "~ tx + yprev", "constraint": [5], "loading": "step", "family": "cloglog"},
    "clustered": {"formula": "y ~ yprev * time + tx + offset(yprev / 4)", "family": "cauchit"},
    "weight in the lag": {"loading": "~ yprev"},
}


@pytest.mark.parametrize("model", MODELS)
def test_standard_errors_are_those_of_differences(fit_trial, model):
    fit = fit_trial(**MODELS[model])
    for report in REPORTS.values():
        ends = [
            [report(Moved(fit, fit.theta + sign * step))["estimate"] for sign in (1, -1)]
            for step in 1e-5 * np.eye(len(fit.theta))
        ]
        gradient = np.array([above - below for above, below in ends]) / 2e-5
        expected = np.sqrt((gradient * fit.covariance_times(gradient)).sum(axis=0))
        np.testing.assert_allclose(report(fit)["se"], expected, rtol=1e-4)


@pytest.fixture(scope="module")
def large_simulation(decay):
    """100,000 paths of the fit's model from one baseline, drawn without the library."""
    b, (sigma_u, w_inf, rho) = decay.params.to_numpy(), decay.loading_params.iloc[:3]
    generator, y = np.random.default_rng(1), np.full((9, 100_000), 3)
    u = generator.normal(0, sigma_u, y.shape[1])
    for time in range(1, 9):
        location = np.r_[0, 0, b[4:7], 0][y[time - 1]] + b[7] * time + b[8] + 70 * b[9]
        latent = generator.logistic(location + (w_inf + (1 - w_inf) * rho ** (time - 1)) * u)
        y[time] = np.where(y[time - 1] == 5, 5, 1 + (latent[:, None] > -b[:4]).sum(axis=1))
    return y


def test_against_a_large_simulation(decay, large_simulation):
    y = large_simulation
    table = decay.occupancy(new=SUBJECT)
    np.testing.assert_allclose(
        table["estimate"], (y[1:, None] == np.arange(1, 6)[:, None]).mean(axis=2).ravel(), atol=0.006
    )
    days = decay.time_in_states([1, 2], [3, 8], new=SUBJECT)["estimate"]
    np.testing.assert_allclose(days, (y[1:] <= 2).cumsum(axis=0)[[2, 7]].mean(axis=1), atol=0.03)
    np.testing.assert_allclose(decay.mean_outcome(new=SUBJECT)["estimate"], y[1:].mean(axis=1), atol=0.015)


def test_transition_probabilities_are_among_those_in_the_state(decay, large_simulation):
    y = large_simulation
    second = decay.transition_probabilities(2, new=SUBJECT)["estimate"].to_numpy().reshape(4, 5)
    np.testing.assert_allclose(second, pd.crosstab(y[1], y[2], normalize="index").loc[:4], atol=0.015)
    pooled = decay.transition_probabilities(pooled=True, new=SUBJECT)
    expected = pd.crosstab(y[:-1].ravel(), y[1:].ravel(), normalize="index").loc[:4]
    np.testing.assert_allclose(pooled["estimate"].to_numpy().reshape(4, 5), expected, atol=0.008)
    assert decay.transition_probabilities(1, new=SUBJECT)["previous"].unique().tolist() == [3]


@pytest.mark.parametrize("model", ["decay", "partial"])
def test_the_sampled_engine_agrees_with_the_exact_one(fit_trial, model):
    fit = fit_trial(**MODELS[model])
    exact, sampled = (fit.occupancy([1, 3], method=method) for method in ("exact", "simulation"))
    np.testing.assert_allclose(sampled["estimate"], exact["estimate"], atol=0.004)
    np.testing.assert_allclose(sampled["se"], exact["se"], rtol=0.03)
    assert "simulated paths" in sampled.attrs["notes"][-1]


def test_two_states_sum_to_one(trial, fit_trial):
    fit = fit_trial(data=trial.assign(y=(trial["y"] > 2).astype(int)), absorbing=())
    table = fit.occupancy(new={"y": [1], "tx": ["control"]})
    np.testing.assert_allclose(table.groupby("time")["estimate"].sum(), 1, atol=1e-14)
    b, ill = fit.params, 1.0
    for time in range(1, 9):
        ill = np.dot([1 - ill, ill], expit(b["y>=1"] + b["time"] * time + b["yprev"] * np.arange(2)))
    assert table["estimate"].iloc[-1] == pytest.approx(ill, abs=1e-12)


def test_only_death_is_survival(trial, fit_trial):
    fit = fit_trial("y ~ time", trial.assign(y=(trial["y"] == 5).astype(int)), absorbing=1)
    survival = np.cumprod(expit(-fit.params.iloc[0] - fit.params["time"] * np.arange(1, 9)))
    np.testing.assert_allclose(fit.occupancy(states=0)["estimate"], survival, atol=1e-12)


def test_the_times_reported_do_not_change_the_steps_taken(decay):
    every = decay.occupancy()
    pd.testing.assert_frame_equal(decay.occupancy([1, 6]), every[every["time"].isin([1, 6])].reset_index(drop=True))
    assert abs(decay.occupancy(6, grid=[1, 6])["estimate"][0] - decay.occupancy(6)["estimate"][0]) > 0.05
    assert "usual gap" in decay.occupancy(6, grid=[1, 6]).attrs["notes"][0]


def test_absorbing_states_at_both_ends(trial, fit_trial):
    home = (trial["y"] == 1).groupby(trial["id"]).cummax()
    fit = fit_trial(
        "y ~ factor(yprev) + tx", trial.assign(y=trial["y"].mask(home, 1)), absorbing=[1, 5], loading="flat"
    )
    wide = fit.occupancy().pivot(index="time", columns="state", values="estimate")
    assert (wide[[1, 5]].diff().iloc[1:] > 0).all(axis=None)
    np.testing.assert_allclose(wide.sum(axis=1), 1, atol=1e-12)
    ends = pd.concat([fit.simulate(seed).groupby("id")["y"].last() for seed in range(40)])
    assert (ends == 1).mean() == pytest.approx(wide.loc[8, 1], abs=0.04)


def test_many_valued_outcomes_agree_with_the_linear_model(scores, linear):
    ordinal = linear.update(family="probit")
    assert ordinal.outcome.size > 1000
    for report in (lambda fit: fit.mean_outcome([1, 4]), lambda fit: fit.quantile_outcome([0.25, 0.5], 4)):
        found, expected = report(ordinal), report(linear)
        assert (abs(found["estimate"] - expected["estimate"]) < expected["se"]).all()
        np.testing.assert_allclose(found["se"], expected["se"], rtol=0.25)
    with pytest.raises(mb.LimitError, match="mean_outcome"):
        ordinal.occupancy()


def test_quantiles_invert_the_cumulative_occupancy(scores):
    fit = mb.most("y ~ yprev + tx", scores.assign(y=scores["y"].round()), subject="id", time="time", loading="none")
    table = fit.occupancy(3)
    cumulative, quantile = table["estimate"].cumsum(), fit.quantile_outcome(0.7, 3).iloc[0]
    assert quantile["estimate"] == table["state"][cumulative >= 0.7].iloc[0]
    reach = 1.96 * fit.occupancy(3, states=table["state"][table["state"] <= quantile["estimate"]])["se"].item()
    assert [table["state"][cumulative >= 0.7 + sign * reach].iloc[0] for sign in (-1, 1)] == [
        quantile["lower"],
        quantile["upper"],
    ]


@pytest.mark.parametrize("changes", [{}, {"loading": "tied"}, {"formula": "y ~ rcs(yprev, 3) + tx"}], ids=str)
def test_linear_means_and_quantiles_against_simulation(scores, linear, changes):
    fit = linear.update(data=scores[scores["time"] <= 3].groupby("id").filter(lambda rows: len(rows) == 4), **changes)
    generator = np.random.default_rng(2)
    last = np.concatenate([fit.simulator.draw(generator)[:, -1] for _ in range(200)])
    assert fit.mean_outcome(3)["estimate"].item() == pytest.approx(last.mean(), abs=0.1)
    np.testing.assert_allclose(fit.quantile_outcome([0.1, 0.9], 3)["estimate"], np.quantile(last, [0.1, 0.9]), atol=0.2)


def test_linear_standard_errors_in_closed_form(linear):
    new, row = {"y": [55.0], "tx": ["control"]}, np.array([1, 55.0, 1, 0, 55.0])
    mean = linear.mean_outcome(1, new=new).iloc[0]
    assert [mean["estimate"], mean["se"]] == pytest.approx(
        [row @ linear.params, np.sqrt(row @ linear.cov_params() @ row)]
    )
    spread = np.hypot(linear.sigma, linear.loading_params["sigma_u"])
    assert linear.quantile_outcome(0.9, 1, new=new)["estimate"].item() == pytest.approx(
        norm.ppf(0.9, mean["estimate"], spread)
    )
    plain = linear.update(loading="none")
    variance = row @ plain.cov_params() @ row + (norm.ppf(0.9) * plain.sigma) ** 2 / (2 * plain.nobs)
    assert plain.quantile_outcome(0.9, 1, new=new)["se"].item() == pytest.approx(np.sqrt(variance), rel=1e-4)


@pytest.mark.parametrize("terms", ["age", "tx:age + factor(id %% 3)", "age + offset(yprev / 4)"])
def test_stand_ins_give_what_the_subjects_themselves_give(fit_trial, trial, monkeypatch, terms):
    fit = fit_trial(f"y ~ factor(yprev) + time * tx + {terms}", loading="flat")
    random = np.random.default_rng(2)
    new = {"y": random.integers(2, 4, 400), "age": random.normal(60, 40, 400), "id": np.arange(400)}
    reports = fit.occupancy, fit.transition_probabilities
    sizes, stand_ins = [], Pool.stand_ins
    monkeypatch.setattr(Pool, "stand_ins", lambda pool, most: sizes.append(most) or stand_ins(pool, most))
    pooled = [report([1, 4], "tx", new=new) for report in reports]
    assert sizes
    monkeypatch.setattr(recursion, "FEWEST_STAND_INS", 400)
    for found, report in zip(pooled, reports):
        expected = report([1, 4], "tx", new=new)
        np.testing.assert_allclose(found["estimate"], expected["estimate"], atol=1e-10)
        np.testing.assert_allclose(found["se"], expected["se"], rtol=1e-5)


@pytest.mark.parametrize("loading", ["decay", "tied", "none"])
def test_a_linear_forecast_has_the_derivatives_of_differences(scores, loading, monkeypatch):
    fit = mb.most("y ~ yprev * time + tx", scores, subject="id", time="time", family="gaussian", loading=loading)
    source, steps = fit._source, np.array([0, 3])
    visits = source.population.visits(source.law, source.population.schedule, {})
    weight = np.full(len(visits.planned), 1 / len(visits.planned))
    monkeypatch.setattr(linear_forecast, "DESIGN_CELLS", 4000)
    for q in (None, np.array([0.1, 0.8])):
        laws = (linear_forecast._moved(source.law, step) for sign in (1e-4, -1e-4) for step in sign * source.root.T)
        ends = np.array([linear_forecast.exact(law, visits, weight, steps, q, None)[0] for law in laws])
        gradient = linear_forecast.exact(source.law, visits, weight, steps, q, source.root)[1]
        np.testing.assert_allclose(gradient.T, np.subtract(*np.split(ends, 2)) / 2e-4, atol=1e-6)
