"""The likelihood at fixed parameters against a plain dense version, and its gradient against differences."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import most_bridge as mb
from most_bridge.inference.optimise import minimise
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.latent import search
from most_bridge.likelihood.latent.accuracy import accuracy
from most_bridge.likelihood.latent.curvature import rough_hessian
from most_bridge.likelihood.latent.families import Binomial, NegativeBinomial, Poisson
from most_bridge.likelihood.latent.start import starting_values
from validation.catalogue.glmm import FORMULAS
from validation.latent_tables import latent_study

SERIES = "~ time | site/id"
STRUCTURES = {
    "AR1 and intercepts": ("~ 1 | id", mb.corAR1(form="~ I(4 * time) | id")),
    "CAR1 and nested slopes": ("~ x | site/id", mb.corCAR1(form=SERIES)),
    "CAR1 within sites": ({"site": mb.pdDiag("~ x")}, mb.corCAR1(form=SERIES)),
    "floor": (None, mb.corFloorExp(form=SERIES)),
    "nugget and slopes": ("~ x | site", mb.corExp(form=SERIES, nugget=True)),
    "effects alone": ("~ 1 | site/id", None),
    "neither": (None, None),
}


def ragged(family):
    table = latent_study(family, 12, 6, irregular=True)
    return table[(table.index % 7 > 0) & ((table["id"] > 1) | (table.index == 2))].sample(frac=1, random_state=1)


def fitted(family, table, random=None, correlation=None):
    try:
        kind = family.replace("binary", "binomial")
        return mb.glmm(FORMULAS[family], table, family=kind, random=random, correlation=correlation)
    except mb.ConvergenceError as error:
        return error.fit


def plain_loglik(fit, family, table, x):
    """The definition, with one covariance matrix for the whole table."""
    objective, rows = fit.objective, table.iloc[fit.rows]
    values = dict(zip(fit.estimates.index[len(fit.params) :], objective.natural(x)))
    mean = fit.exog @ objective.coefficients(x) + (np.log(rows["days"].to_numpy()) if "days" in rows else 0)
    covariance, y = np.zeros((len(rows), len(rows))), rows["y"].to_numpy()

    def same(column):
        return np.equal.outer(rows[column].to_numpy(), rows[column].to_numpy())

    for level, span in zip(objective.random, objective.random_spans):
        z = np.column_stack([np.ones(len(rows)), rows["x"]])[:, : len(level.column_names)]
        covariance += z @ level.covariance(x[span], objective.unit) @ z.T * same(level.group)
    if (structure := fit.spec.correlation) is not None:
        times = rows["time"] * (4 if isinstance(structure, mb.corAR1) else 1)
        for own in rows.groupby("id").indices.values():
            matrix = objective.correlation.matrix(x[objective.correlation_span], times.to_numpy()[own, None])
            covariance[np.ix_(own, own)] += values["latent", "sd"] ** 2 * matrix
    if family == "gaussian":
        return stats.multivariate_normal(mean, covariance + values["sigma", "sigma"] ** 2 * np.eye(len(y))).logpdf(y)

    def density(eta):
        if family == "poisson":
            return stats.poisson.logpmf(y, np.exp(eta))
        if family == "negative_binomial":
            theta = values["dispersion", "theta"]
            return stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(eta)))
        return stats.binom.logpmf(y, rows["n"], special.expit(eta))

    spectrum, vectors = np.linalg.eigh(covariance)
    root, u = vectors * np.sqrt(np.maximum(spectrum, 0)), np.zeros(len(y))
    for _ in range(14):
        around = np.array([density(mean + root @ u + 0.02 * step) for step in (-2, -1, 0, 1, 2)])
        score, weight = [1, -8, 0, 8, -1] @ around / 0.24, [1, -16, 30, -16, 1] @ around / 0.0048
        hessian = np.eye(len(y)) + (root.T * weight) @ root
        step = np.linalg.solve(hessian, root.T @ score - u)
        u += step / max(1, np.abs(root @ step).max())
    return density(mean + root @ u).sum() - u @ u / 2 - np.linalg.slogdet(hessian)[1] / 2


def differences(objective, x):
    return np.array([(objective(x + step)[0] - objective(x - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(x))])


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", FORMULAS)
def test_value_and_gradient(family, structure, monkeypatch):
    # The likelihood is tested apart from its maximum, so one short search will do.
    monkeypatch.setattr(search, "minimise", lambda *given, **named: minimise(*given, **named | {"max_iterations": 1}))
    table = ragged(family)
    fit = fitted(family, table, *STRUCTURES[structure])
    x = np.random.default_rng(1).uniform(0.2, 0.5, fit.objective.size)
    value, gradient = fit.objective(x)
    assert -value == pytest.approx(plain_loglik(fit, family, table, x), abs=1e-6)
    assert gradient == pytest.approx(differences(fit.objective, x), abs=2e-7, rel=1e-7)


def plain_hessian(fit):
    objective = fit.objective
    return Surface(objective, fit.optimum.x, objective.box, objective.natural, [], fit.solution.pinned).hessian


@pytest.mark.parametrize("family", FORMULAS)
def test_the_hessian_equals_central_differences(family):
    fit = fitted(family, latent_study(family, 40, 10, between=0.8), "~ 1 | id", mb.corAR1(form="~ time | id"))
    assert fit.surface.hessian == pytest.approx(plain_hessian(fit), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_rough_hessian_of_a_gaussian_outcome_is_exact(structure):
    objective = fitted("gaussian", ragged("gaussian"), *STRUCTURES[structure]).objective
    x = np.random.default_rng(1).uniform(0.2, 0.5, objective.size)
    plain = Surface(objective, x, objective.box, objective.natural, []).differences(lambda x: objective(x)[1], len(x))
    assert rough_hessian(objective, x, objective(x)[1]) == pytest.approx(plain, rel=1e-3, abs=1e-2)


def test_a_vanished_intercept_needs_no_other_start(monkeypatch):
    def fit():
        table, process = latent_study("poisson", 80, 6, between=0, seed=2), mb.corAR1(form="~ time | id")
        return mb.glmm("y ~ factor(site) + x", table, family="poisson", random="~ 1 | id", correlation=process)

    quick = fit()
    monkeypatch.setattr(search, "_beyond_doubt", lambda *given: None)
    monkeypatch.setattr(search, "MANY_PARAMETERS", 1000)
    thorough = fit()
    assert quick.boundary == [("random", "id: sd((Intercept))")]
    assert quick.optimum.evaluations < thorough.optimum.evaluations / 3
    pd.testing.assert_frame_equal(quick.intervals(), thorough.intervals(), rtol=1e-3, atol=1e-4)


def test_a_process_may_take_the_place_of_the_dispersion(monkeypatch):
    table = latent_study("negative_binomial", 60, 4, seed=474, intercept=1, between=0.3, sd=1.2, phi=0.0)
    arguments = {"family": "negative_binomial", "random": "~ 1 | id", "correlation": mb.corAR1(form="~ time | id")}
    fit = mb.glmm("y ~ tx + x", table, **arguments)
    assert fit.theta == np.inf
    monkeypatch.setattr(search, "starting_values", lambda *given: islice(starting_values(*given), 1))
    assert mb.glmm("y ~ tx + x", table, **arguments).llf < fit.llf - 1


def test_gradient_through_the_guard():
    fit = fitted("poisson", latent_study("poisson", 8, 8), None, mb.corFloorExp(form="~ time | id"))
    x = np.array([0.1, 0.1, 0.1, 0.6, 0.3, -2.0, 2.5])
    assert fit.objective.evaluate(x).covariance.repaired
    assert fit.objective(x)[1] == pytest.approx(differences(fit.objective, x), abs=1e-5)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_the_markov_path_equals_the_dense_one(family):
    class Dense(mb.corCAR1):
        markov = False

    table = latent_study(family, 16, 12, irregular=True, between=1.0)
    fast, dense = (fitted(family, table, "~ 1 | id", kind(form="~ time | id")) for kind in (mb.corCAR1, Dense))
    pd.testing.assert_frame_equal(fast.intervals(), dense.intervals(), rtol=1e-4)
    new = table.assign(time=table["time"] * 1.3 - 1)
    assert fast.predict(new).to_numpy() == pytest.approx(dense.predict(new).to_numpy(), rel=1e-5, abs=1e-5)


def test_a_correlation_of_one_is_a_random_intercept(counts):
    serial, effects = (
        fitted("poisson", counts, None, mb.corAR1(form="~ time | id")),
        fitted("poisson", counts, "~ 1 | id"),
    )
    assert -serial.objective(np.append(effects.optimum.x, 40.0))[0] == pytest.approx(effects.llf, abs=1e-9)


def test_the_gaussian_model_is_lme_with_a_nugget():
    table = latent_study("gaussian", 40, 12, between=0.8, seed=2, irregular=True)
    ours = fitted("gaussian", table, "~ 1 | id", mb.corCAR1(form="~ time | id"))
    nugget = mb.corExp(form="~ time | id", nugget=True)
    linear = mb.lme("y ~ tx + x", table, random="~ 1 | id", correlation=nugget, method="ML")
    total = ours.sigma**2 + ours.latent_sd**2
    assert ours.llf == pytest.approx(linear.llf, abs=1e-7)
    assert [*ours.params, total**0.5, -1 / np.log(ours.cor_params["Phi"]), ours.sigma**2 / total] == pytest.approx(
        [*linear.params, linear.sigma, *linear.cor_params], rel=1e-4
    )
    pd.testing.assert_frame_equal(ours.ranef(), linear.ranef(), atol=1e-4)


@pytest.mark.parametrize("alpha", [1e-3, 0.049, 0.051, 3.0])
def test_the_negative_binomial_density(alpha):
    y, eta = np.array([0, 1, 2, 19, 21, 5000.0]), np.array([1.0, -3, 1, 3, 0, 8])

    def exact(alpha):
        return stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * np.exp(eta))).sum()

    family, step = NegativeBinomial(y), 1e-4 * alpha
    assert family.loglik_and_skew(eta, alpha)[0] == pytest.approx(exact(alpha), abs=1e-9)
    slope = (exact(alpha + step) - exact(alpha - step)) / (2 * step)
    assert family.by_dispersion(eta, alpha).loglik == pytest.approx(slope, rel=1e-6)


def test_the_negative_binomial_tends_to_the_poisson():
    y, eta = np.array([0, 1, 7, 300.0]), np.array([1.0, -3, 1, 5.5])
    slope = ((y - np.exp(eta)) ** 2 - y).sum() / 2
    change = NegativeBinomial(y).loglik_and_skew(eta, 1e-10)[0] - Poisson(y).loglik_and_skew(eta, 0)[0]
    assert [change / 1e-10, NegativeBinomial(y).by_dispersion(eta, 0).loglik] == pytest.approx([slope, slope], rel=1e-4)


@pytest.mark.parametrize("sd", [0.0, 0.5, 8.0])
def test_the_marginal_probability(sd):
    exact = stats.norm.expect(lambda z: special.expit(-2 + sd * z))
    assert Binomial.averaged(np.array([-2.0]), np.array([sd**2])) == pytest.approx([exact], abs=1e-8)


def test_the_estimate_of_laplaces_error_is_right_for_independent_rows():
    table = latent_study("poisson", 20, 8, intercept=-2)
    fit = fitted("poisson", table, None, mb.corAR1(0, form="~ time | id", fixed=True))
    x = fit.objective.working(np.array([-5.0, 0, 0]), np.array([4.0, 0]))
    z = np.linspace(-8, 8, 4001)[:, None]
    rows = stats.poisson.pmf(table["y"], table["days"].to_numpy() * np.exp(-5 + 4 * z)) * stats.norm.pdf(z)
    error = -fit.objective(x)[0] - np.log(rows.sum(axis=0) * 0.004).sum()
    assert error > 5
    assert accuracy(fit.objective, x).excess == pytest.approx(error, rel=0.01)


def test_the_optimum_is_not_bettered_by_another_optimiser(fit):
    with np.errstate(all="ignore"):
        found = optimize.minimize(fit.objective, fit.optimum.x + 0.2, jac=True, method="BFGS")
    assert -found.fun == pytest.approx(fit.llf, abs=1e-7)
