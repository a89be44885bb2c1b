"""Searches where a lagged outcome and a strong random effect make several peaks."""

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.likelihood.gaussian.scale_profile import ScaleProfile
from validation.benchmarks.untuned import linear_most, untidy

SERIES = {"subject": "id", "time": "t"}


def study(seed):
    random = np.random.default_rng(seed)
    subjects, visits = random.choice([6, 15, 40, 100, 300]), random.choice([2, 3, 5, 8, 20])
    times = np.arange(visits + 1.0) + (random.random() < 0.4) * random.uniform(-0.4, 0.4, (subjects, visits + 1))
    u = random.normal(size=subjects) * random.choice([0, 0.3, 0.7, 1, 2, 10])
    late, rho, y = random.uniform(-1, 1.5), random.uniform(0, 1), np.zeros(times.shape)
    y[:, 0] = random.normal(size=subjects) + random.choice([0, 1, 2]) * u
    lag = random.choice([0, 0.5, 0.8])
    for visit in range(1, visits + 1):
        weight = late + (1 - late) * rho ** (times[:, visit] - times[:, 1])
        y[:, visit] = lag * y[:, visit - 1] + u * weight + random.normal(size=subjects)
    table = pd.DataFrame({"id": np.repeat(np.arange(subjects), visits + 1), "t": times.ravel(), "y": y.ravel()})
    if random.random() < 0.3:
        return table[(np.arange(visits + 1) <= 1 + random.geometric(0.25, subjects)[:, None]).ravel()]
    return table


def best_on_a_grid(table, loading):
    """Plain generalised least squares at every direction and size of the scales, and every rho."""
    rows = mb.transitions(table, y="y", **SERIES)
    columns = np.column_stack([np.ones(len(rows)), rows.yprev, rows.t, rows.y])
    member, elapsed = pd.get_dummies(rows.id).to_numpy(float), rows.t - rows.groupby("id").t.transform("min")
    angles = np.array([np.pi / 4]) if loading == "flat" else np.linspace(0, np.pi, 90, endpoint=False)
    sizes, best = np.append(0, np.geomspace(0.2, 30, 14))[:, None, None], -np.inf
    for rho in [0, 0.3, 0.6, 0.8, 0.9] if loading == "decay" else [0]:
        early = rho ** elapsed.to_numpy()
        shapes = np.outer(np.cos(angles), early) + np.outer(np.sin(angles), 1 - early)
        sums, spread = (shapes[:, None] * columns.T) @ member, 1 + sizes**2 * (shapes**2 @ member)
        gram = columns.T @ columns - (sums * (sizes**2 / spread)[:, :, None]) @ sums.mT
        variance = np.linalg.cholesky(gram)[..., -1, -1] ** 2 / len(rows)
        best = max(best, -(len(rows) * np.log(2 * np.pi * np.e * variance) + np.log(spread).sum(axis=2)).min() / 2)
    return best


@pytest.mark.parametrize("loading", ["flat", "step", "tied", "decay"])
@pytest.mark.parametrize("seed", [42, 57, 127, 132, 379, 407, 460, 987, 1075, 5217])
def test_no_point_of_a_grid_is_above_the_fit(seed, loading):
    table = study(seed)
    fit = mb.most("y ~ yprev + t", table, **SERIES, family="gaussian", loading=loading)
    assert fit.llf > best_on_a_grid(table, loading) - 1e-6


@pytest.mark.parametrize("seed", [5260, 5320, 5482])
def test_tied_finds_a_peak_with_small_slopes_and_a_large_lambda(seed):
    table = study(seed)
    fit = mb.most("y ~ yprev * t", table, **SERIES, family="gaussian", loading="tied")
    # As lambda grows, the model tends to one without a lag whose later weights are any straight line.
    rows = mb.transitions(table, y="y", **SERIES).assign(later=lambda rows: (rows.occasion > 1) * 1.0)
    limit = mb.most("y ~ t", rows, **SERIES, previous="yprev", family="gaussian", loading="~ later + later:t")
    assert abs(fit.loading_params["lambda"]) > 10
    assert fit.llf > limit.llf + 1e-3


def test_a_likelihood_without_a_maximum_names_the_cause():
    with pytest.raises(mb.ConvergenceError, match="too few rows"):
        mb.most("y ~ yprev * t", study(6313), **SERIES, family="gaussian")


@pytest.mark.parametrize(
    ("clock", "design"), [("time", {"dropout": 0.2}), ("visit", {}), ("time", {"sites": 45, "dropout": 0.2})]
)
def test_the_profile_in_the_scales_is_the_engines_likelihood(clock, design):
    table = untidy(450, 6, **design).assign(time=lambda table: table[clock])
    objective = linear_most(table, "site" if "sites" in design else "tx").objective.variant(explicit_sigma=False)
    likelihood, x = objective.likelihood, np.array([0.9, -0.4, 0.8])
    assert (likelihood.source is not None, likelihood.absorbed is not None) == (clock == "visit", "sites" in design)
    profile = ScaleProfile(likelihood, objective.loading.jacobian(x).T[None])
    values, gradients, hessians = profile(np.array([[0.9, -0.4, 0]]), np.zeros(1, dtype=int))
    assert values[0] == pytest.approx(objective(x)[0], rel=1e-12)
    np.testing.assert_allclose(gradients[0], objective(x)[1], rtol=1e-9)
    differences = [(objective(x + step)[1] - objective(x - step)[1])[:2] / 2e-5 for step in 1e-5 * np.eye(3)[:2]]
    np.testing.assert_allclose(hessians[0, :2, :2], differences, rtol=1e-6)


@pytest.mark.parametrize(
    ("seed", "random", "loading"), [(458, "~ 1 | id", "flat"), (132, "~ t | id", "~ t"), (280, "~ t | id", "~ t")]
)
def test_lme_with_a_lag_is_not_below_the_transition_model_that_it_contains(seed, random, loading):
    table = study(seed)
    mixed = mb.lme("y ~ yprev + t", mb.transitions(table, y="y", **SERIES), random=random, method="ML")
    assert mixed.llf > mb.most("y ~ yprev + t", table, **SERIES, family="gaussian", loading=loading).llf - 1e-6


def assert_no_held_lag_is_better(model, rows, lags):
    held = [model("t + offset(held)", rows.assign(held=lag * rows.yprev)).llf for lag in lags]
    assert model("t + yprev", rows).llf > max(held) - 1e-6


@pytest.mark.parametrize("seed", [140, 229, 567])
@pytest.mark.parametrize(
    "correlation",
    [mb.corCompSymm(form="~ 1 | id"), mb.corCAR1(form="~ t | id"), mb.corFloorExp(form="~ t | id", fixed={"b": 0})],
)
def test_gls_finds_the_peak_where_the_correlation_does_the_lags_work(correlation, seed):
    def model(terms, rows):
        return mb.gls(f"y ~ {terms}", rows, correlation=correlation, method="ML")

    assert_no_held_lag_is_better(model, mb.transitions(study(seed), y="y", **SERIES), [0, 0.3, 0.6, 1])


@pytest.mark.parametrize("seed", [43, 140, 145])
@pytest.mark.parametrize("latent", [{"random": "~ 1 | id"}, {"correlation": mb.corAR1(form="~ occasion | id")}])
def test_glmm_finds_the_peak_where_the_latent_part_does_the_lags_work(latent, seed):
    def model(terms, rows):
        return mb.glmm(f"count ~ {terms}", rows, family="poisson", **latent)

    table = study(seed)
    rows = mb.transitions(table.assign(y=(table.y - table.y.mean()) / table.y.std()), y="y", **SERIES)
    rows["count"] = np.random.default_rng(seed).poisson(np.exp(3 + rows.y))
    assert_no_held_lag_is_better(model, rows, [-0.2, 0, 0.3, 0.6, 1])
