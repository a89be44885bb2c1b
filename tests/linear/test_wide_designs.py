"""The short cuts for wide designs and long dense series, each against the path that does without it."""

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.likelihood.gaussian.search import rehearsal
from most_bridge.models import gaussian_shared
from tests.linear.plain import correlation_matrix, gaussian_loglik
from tests.linear.test_gaussian_likelihood import STRUCTURES, assert_gradient, moved
from validation.benchmarks.untuned import linear_most, untidy

FORM = "~ time | id"
MODELS = {
    "gls": lambda *given, **more: mb.gls(*given, correlation=mb.corFloorExp(form=FORM), **more),
    "weighted": lambda *given, **more: mb.gls(
        *given, correlation=mb.corAR1(form="~ visit | id"), weights=mb.varExp(form="~ time"), **more
    ),
    "slope": lambda *given, **more: mb.lme(*given, random=FORM, **more),
    "nested": lambda *given, **more: mb.lme(
        *given, random="~ 1 | family/id", correlation=mb.corCAR1(form="~ time | family/id"), **more
    ),
}


def sites():
    table = untidy(270, 5, sites=45, dropout=0.15)
    return table.assign(family=table.site + (table.age > 60).astype(str))


def covariates(count):
    return " + ".join(f"x{at}" for at in range(count))


def step_loading(formula, table):
    return mb.most(formula, table, subject="id", time="visit", family="gaussian", loading="step")


def assert_same_fit(fit, plain):
    assert fit.llf == pytest.approx(plain.llf, abs=1e-8)
    pd.testing.assert_frame_equal(fit.tidy(), plain.tidy(), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("model", MODELS)
def test_an_absorbed_factor_gives_the_same_likelihood(model, method):
    fit = MODELS[model]("y ~ time + site + tx", sites(), method=method)
    assert fit.objective.likelihood.absorbed is not None
    whole, x = fit.problem.objective(fit.problem.likelihood(collapse=False)), fit.optimum.x + 0.1
    assert whole.likelihood.absorbed is None
    assert fit.solution.objective(x)[0] == pytest.approx(whole(x)[0], rel=1e-12)
    np.testing.assert_allclose(fit.solution.objective(x)[1], whole(x)[1], rtol=1e-8)
    assert_gradient(fit.objective, fit.x + 0.1)


@pytest.mark.parametrize(
    "call",
    [
        lambda table: MODELS["slope"]("y ~ time + site", table, contrasts={"site": "contr.sum"}),
        lambda table: MODELS["gls"]("y ~ 0 + site + offset(time)", table),
        lambda table: MODELS["gls"]("y ~ site * visit", table, sigma=1.5),
        lambda table: linear_most(table, "time + site"),
    ],
)
def test_an_absorbed_factor_gives_the_same_fit(call, monkeypatch):
    fit = call(sites())
    monkeypatch.setattr(gaussian_shared, "FEWEST_LEVELS", 10**6)
    plain = call(sites())
    assert fit.objective.likelihood.absorbed is not None and plain.objective.likelihood.absorbed is None
    assert_same_fit(fit, plain)


@pytest.mark.parametrize("formula", ["y ~ rater", "y ~ 0 + tx + site", "y ~ site:time"])
def test_a_term_that_is_not_one_mean_for_whole_subjects_is_kept(formula):
    table = sites()
    fit = MODELS["slope"](formula, table.assign(rater=(np.arange(len(table)) % 50).astype(str).astype(object) + "r"))
    assert fit.objective.likelihood.absorbed is None


@pytest.mark.parametrize("model", ["gls", "weighted"])
def test_a_rehearsal_saves_evaluations_and_ends_at_the_same_fit(model, monkeypatch):
    table, formula = untidy(150, 6, covariates=60), f"y ~ time + {covariates(60)}"
    fit = MODELS[model](formula, table)
    monkeypatch.setattr(rehearsal, "FEWEST_COLUMNS", 10**6)
    plain = MODELS[model](formula, table)
    assert fit.optimum.evaluations < plain.optimum.evaluations
    assert_same_fit(fit, plain)


@pytest.mark.parametrize("weights", [None, mb.varExp(form="~ time")])
@pytest.mark.parametrize(("subjects", "visits", "columns"), [(40, 6, 70), (6, 60, 2), (6, 40, 70)])
@pytest.mark.parametrize("clock", ["time", "visit"])
def test_wide_or_long_dense_series_against_the_plain_likelihood(clock, subjects, visits, columns, weights):
    table = untidy(subjects, visits, covariates=columns, dropout=0.01).assign(time=lambda table: table[clock] * 1.0)
    fit = mb.gls(f"y ~ {covariates(columns)}", table, correlation=mb.corFloorExp(form=FORM), weights=weights)
    values, rule = STRUCTURES["corFloorExp"]
    point = moved(fit, sigma=1.8, expon=0.01, **values | {"b": 0.0})
    sd = 1.8 * np.exp(0.01 * table.time.to_numpy() * (weights is not None))
    covariance = np.outer(sd, sd) * correlation_matrix(table, lambda lag, midpoint: rule(lag, 0 * midpoint))
    design = np.column_stack([np.ones(len(table)), table.filter(regex=r"^x\d")])
    assert fit.loglik_at(point) == pytest.approx(
        gaussian_loglik(table.y.to_numpy(), design, covariance, True), rel=1e-11
    )
    assert_gradient(fit.objective, fit.objective.working(point.drop("fixed").to_numpy()))


@pytest.mark.parametrize("call", [MODELS["gls"], MODELS["slope"], step_loading])
def test_the_optimisers_own_differences_give_the_hessian_with_sigma(call):
    fit = call("y ~ time + tx", untidy(300, 6))
    assert fit.surface.exact_hessian is not None
    differences = fit.surface.differences(lambda x: fit.objective(x)[1], len(fit.x))
    np.testing.assert_allclose(fit.surface.exact_hessian, differences, rtol=1e-3, atol=1e-3)
