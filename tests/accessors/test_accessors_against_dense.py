"""Inference and prediction against the textbook formulas, written with dense matrices of all the rows."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import most_bridge as mb
from most_bridge.inference.small_sample import kenward_roger
from most_bridge.models.linear.prediction import Prediction
from validation.benchmarks.untuned import untidy
from validation.designs import correlated_study, floor_exp

FORMULA = "y ~ time * tx"


@functools.cache
def table():
    random = np.random.default_rng(4)
    rows = correlated_study(random, 30, floor_exp(0.05, -1.0, 0.0), visits=(3, 7), effects=(2.0, 0.7))
    rows["site"] = rows["id"] % 7
    rows["y"] += random.normal(0, 3, 7)[rows["site"]] + random.normal(0, 0.8, len(rows))
    return rows.sample(frac=0.9, random_state=1)


def design(rows):
    treated = (rows["tx"] == "treated").to_numpy(float)
    return np.column_stack([np.ones(len(rows)), rows["time"], treated, rows["time"] * treated])


def same(rows, name):
    return rows[name].to_numpy()[:, None] == rows[name].to_numpy()


def lags(rows):
    return np.abs(rows["time"].to_numpy()[:, None] - rows["time"].to_numpy())


@dataclass
class Model:
    """`parts` gives the random effects' covariances by level and the residuals', for the parameters in which Kenward
    and Roger's second derivatives are documented to be taken. `start` finds those from a fit's other estimates."""

    arguments: dict[str, Any]
    start: Any
    parts: Any


def nested(rows, site, intercept, slope, between, phi, first, second):
    z = design(rows)[:, :2]
    sd = np.sqrt(np.where(rows["tx"] == "control", first, second))
    subjects = z @ np.array([[intercept, between], [between, slope]]) @ z.T * same(rows, "id")
    return [site * same(rows, "site"), subjects], expit(phi) ** lags(rows) * np.outer(sd, sd) * same(rows, "id")


def nested_start(fit):
    site, intercept, slope, correlation = fit.random_params
    ratios = [fit.var_params.get(arm, 1.0) * fit.sigma for arm in ("control", "treated")]
    return [
        site**2,
        intercept**2,
        slope**2,
        correlation * intercept * slope,
        logit(fit.cor_params["Phi"]),
        *np.square(ratios),
    ]


def arma(rows, phi, theta, expon, log_sigma):
    phi, theta = np.tanh(phi / 2), np.tanh(theta / 2)
    first = (1 + phi * theta) * (phi + theta) / (1 + 2 * phi * theta + theta**2)
    sd = np.exp(log_sigma + expon * rows["time"].to_numpy())
    correlation = np.where(lags(rows) == 0, 1, first * phi ** np.maximum(lags(rows) - 1, 0))
    return [], correlation * np.outer(sd, sd) * same(rows, "id")


def nugget(rows, site, log_range, share, variance):
    correlation = np.where(np.eye(len(rows)), 1, (1 - expit(share)) * np.exp(-lags(rows) / np.exp(log_range)))
    return [site * same(rows, "site")], variance * correlation * same(rows, "id")


MODELS = {
    "nested": Model(
        {
            "random": {"site": "~ 1", "id": "~ time"},
            "correlation": mb.corCAR1(form="~ time"),
            "weights": mb.varIdent(form="~ 1 | tx"),
        },
        nested_start,
        nested,
    ),
    "arma": Model(
        {"correlation": mb.corARMA(form="~ time | id", p=1, q=1), "weights": mb.varExp(form="~ time")},
        lambda fit: [*(2 * np.arctanh(fit.cor_params)), *fit.var_params, np.log(fit.sigma)],
        arma,
    ),
    "series within groups": Model(
        {"random": "~ 1 | site", "correlation": mb.corExp(form="~ time | site/id", nugget=True, fixed={"nugget": 0.1})},
        lambda fit: [fit.random_params.iloc[0] ** 2, np.log(fit.cor_params["range"]), fit.sigma**2],
        lambda rows, site, log_range, variance: nugget(rows, site, log_range, logit(0.1), variance),
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)


@functools.cache
def fitted(name):
    arguments = MODELS[name].arguments
    fit = (mb.lme if "random" in arguments else mb.gls)(FORMULA, table(), **arguments)
    assert not fit.boundary and not fit.unidentified
    return fit, np.array(MODELS[name].start(fit))


def covariance(name, theta):
    effects, residuals = MODELS[name].parts(table(), *theta)
    return sum(effects, residuals)


def derivatives(function, theta):
    steps = np.diag(1e-3 * np.maximum(np.abs(theta), 0.1))
    first = np.array([(function(theta + a) - function(theta - a)) / (2 * a.sum()) for a in steps])
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    second = [
        [sum(i * j * function(theta + i * a + j * b) for i, j in corners) / (4 * a.sum() * b.sum()) for b in steps]
        for a in steps
    ]
    return first, np.array(second)


@every_model
def test_satterthwaite_and_kenward_roger(name):
    (fit, theta), x, y = fitted(name), design(table()), table()["y"].to_numpy()

    def restricted(theta):
        v = covariance(name, theta)
        solved = np.linalg.solve(v, np.column_stack([x, y]))
        return (
            np.linalg.slogdet(v)[1] / 2
            + np.linalg.slogdet(x.T @ solved[:, :-1])[1] / 2
            + (y @ solved[:, -1] - solved[:, :-1].T @ y @ np.linalg.solve(x.T @ solved[:, :-1], solved[:, :-1].T @ y))
            / 2
        )

    w = np.linalg.inv(derivatives(restricted, theta)[1])
    first, second = derivatives(functools.partial(covariance, name), theta)
    inverse = np.linalg.inv(covariance(name, theta))
    a = inverse @ x
    phi, p = np.linalg.inv(x.T @ a), a.T @ first @ a
    q = np.einsum("hj,hna,jnb->ab", w, first @ a, inverse @ (first @ a))
    bias = q - np.einsum("hj,hab,jbc->ac", w, p @ phi, p)
    r = a.T @ np.einsum("hj,hjnm->nm", w, second) @ a
    gradients = (phi @ p @ phi).diagonal(axis1=1, axis2=2)
    df = 2 * phi.diagonal() ** 2 / np.einsum("ha,hj,ja->a", gradients, w, gradients)
    expected = {
        "satterthwaite": phi,
        "kenward-roger-linear": phi + 2 * phi @ bias @ phi,
        "kenward-roger": phi + 2 * phi @ (bias - r / 4) @ phi,
    }
    for method, matrix in expected.items():
        ours = fit.inference(method)
        np.testing.assert_allclose(ours.cov_params() - phi, matrix - phi, rtol=2e-3, atol=1e-8, err_msg=method)
        np.testing.assert_allclose(ours.df, df, rtol=1e-3, err_msg=method)


@every_model
@pytest.mark.parametrize(("method", "power"), [("empirical", 0), ("bias-reduced", -0.5), ("jackknife", -1)])
def test_sandwiches(name, method, power):
    (fit, theta), rows = fitted(name), table()
    values, vectors = np.linalg.eigh(covariance(name, theta))
    whiten = vectors / np.sqrt(values) @ vectors.T
    x, y = whiten @ design(rows), whiten @ rows["y"]
    bread = np.linalg.inv(x.T @ x)
    residual_maker, maps = np.eye(len(x)) - x @ bread @ x.T, []
    for site in range(7):
        own = (rows["site"] == site).to_numpy()
        values, vectors = np.linalg.eigh(residual_maker[np.ix_(own, own)])
        maps.append(bread @ x[own].T @ (vectors * values**power @ vectors.T) @ residual_maker[own])
    influence, forms = np.array(maps) @ y, np.einsum("ian,jan->aij", maps, maps)
    ours = fit.inference(method, cluster=None if "random" in MODELS[name].arguments else "site")
    np.testing.assert_allclose(ours.cov_params(), influence.T @ influence, rtol=1e-7)
    np.testing.assert_allclose(ours.df, np.einsum("aii->a", forms) ** 2 / (forms**2).sum(axis=(1, 2)), rtol=1e-7)


def test_the_heavy_clusters_give_the_degrees_of_freedom_of_a_large_factor(monkeypatch):
    rows = untidy(400, 2, sites=100)
    fit = mb.gls("y ~ time + age + site", rows, correlation=mb.corAR1(form="~ visit | id"))
    quick = fit.inference("bias-reduced").df
    monkeypatch.setattr("most_bridge.inference.sandwich.MANY_COEFFICIENTS", np.inf)
    whole = fit.update().inference("bias-reduced").df
    np.testing.assert_allclose(quick, whole, rtol=1e-6)
    assert np.abs(quick / whole - 1).max() > 0


def new_rows():
    """Known subjects at later times, a new subject at a known site, and one at a new site."""
    known = table().drop_duplicates("id").iloc[[0, 1, 1, 5]].assign(time=[7.0, 8, 10, 9])
    new = pd.DataFrame({"id": [98, 99], "site": [3, 50], "tx": ["treated", "control"], "time": [2.0, 4]})
    return pd.concat([known, new]).set_axis(list("uvwxyz"))


@every_model
@pytest.mark.parametrize("serial", [False, True])
def test_prediction_is_universal_kriging(name, serial):
    (fit, theta), rows, new = fitted(name), table(), new_rows()
    effects, residuals = MODELS[name].parts(pd.concat([rows, new]), *theta)
    old, x, y = len(rows), design(rows), rows["y"].to_numpy()
    whole = sum(effects, residuals)
    inverse, across = np.linalg.inv(whole[:old, :old]), sum(effects, residuals * serial)[old:, :old]
    phi = np.linalg.inv(x.T @ inverse @ x)
    beta, left = phi @ x.T @ inverse @ y, design(new) - across @ inverse @ x
    variance = (whole[old:, old:] - across @ inverse @ across.T + left @ phi @ left.T).diagonal()
    found = fit.predict(new, interval="prediction", serial=serial)
    assert found.index.equals(new.index)
    np.testing.assert_allclose(found["estimate"], design(new) @ beta + across @ inverse @ (y - x @ beta), rtol=1e-8)
    np.testing.assert_allclose(found["se"] ** 2, variance, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(new, serial=serial), found["estimate"])
    if not serial:
        known = [new[group].isin(rows[group]).to_numpy() for group in ("site", "id")]
        noise = sum((each.diagonal()[old:] * ~seen for each, seen in zip(effects, known)), residuals.diagonal()[old:])
        np.testing.assert_allclose(fit.predict(new, interval="confidence")["se"] ** 2, variance - noise, rtol=1e-7)
        population = (design(new) @ phi @ design(new).T + whole[old:, old:]).diagonal()
        np.testing.assert_allclose(fit.predict(new, level=0, interval="prediction")["se"] ** 2, population)


@pytest.mark.parametrize("structure", [mb.corAR1, mb.corCAR1])
def test_neighbours_predict_as_the_whole_series_does(structure, monkeypatch):
    rows = table().assign(time=lambda rows: 2 * rows["time"] + (rows["time"] > 1))
    arguments = {"correlation": structure(form="~ time"), "weights": mb.varExp(form="~ time")}
    fit = mb.lme("y ~ time + tx", rows, random="~ 1 | id", **arguments)
    new = pd.concat([rows.assign(time=rows["time"] + shift) for shift in (-3, 0, 1, 4)], ignore_index=True)
    found = fit.predict(new, interval="prediction", serial=True)
    monkeypatch.setattr(Prediction, "_on_neighbours", Prediction._on_whole_series)
    pd.testing.assert_frame_equal(found, fit.predict(new, interval="prediction", serial=True), atol=1e-6)


def test_the_acf_of_series_without_gaps_is_that_of_their_pairs():
    rows = table().sort_values(["id", "time"])
    fit = mb.lme("y ~ time + tx", rows, random="~ 1 | id")
    doubled = fit.update(data=rows.assign(twice=2 * rows.groupby("id").cumcount())).ACF(form="~ twice | id")
    pd.testing.assert_frame_equal(fit.ACF(), doubled.assign(lag=doubled["lag"] // 2))


@every_model
def test_getvarcov(name):
    (fit, theta), rows = fitted(name), table()
    group, label = ("id", 5) if name == "arma" else ("site", 3)
    own = rows[rows[group] == label]
    effects, residuals = MODELS[name].parts(own, *theta)
    found = fit.getVarCov("marginal", label)
    assert found.index.equals(own.index)
    np.testing.assert_allclose(found, sum(effects, residuals), atol=1e-9)
    np.testing.assert_allclose(fit.getVarCov("conditional", label), residuals, atol=1e-9)


@pytest.mark.parametrize(
    "arguments",
    [
        {"correlation": mb.corSymm(form="~ time | id"), "weights": mb.varIdent(form="~ 1 | time")},
        {"random": "~ time | id", "correlation": mb.corAR1(form="~ time")},
    ],
)
def test_collapsing_visit_patterns_changes_nothing(arguments):
    rows = correlated_study(np.random.default_rng(1), 500, floor_exp(0.3, -1, 0), visits=(3, 5), effects=(1, 0.5))
    fit = (mb.lme if "random" in arguments else mb.gls)(FORMULA, rows.drop(rows.index[::50]), **arguments)
    assert fit.objective.likelihood.rows.size < fit.nobs / 2
    collapsed, by_row = (kenward_roger(each, fit.surface, np.array) for each in (fit.objective, fit._row_objective))
    np.testing.assert_allclose(collapsed.standard - collapsed.model, by_row.standard - by_row.model, atol=1e-11)
    np.testing.assert_allclose(collapsed.df(np.eye(4)), by_row.df(np.eye(4)), rtol=1e-7)
