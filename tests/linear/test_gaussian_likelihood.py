"""The Gaussian engine at fixed parameters: against plain versions, its own dense path, and differences."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import most_bridge as mb
from most_bridge.inference.optimise import minimise
from most_bridge.likelihood.gaussian import batched, engine
from most_bridge.likelihood.gaussian.layout import shared_patterns
from most_bridge.likelihood.gaussian.search.moments import expected_curvature
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver
from tests.linear.plain import correlation_matrix, differences, gaussian_loglik, same
from validation.designs import correlated_study, floor_exp

FORM = "~ time | id"
STRUCTURES = {
    "corFloorExp": ({"k": 0.25, "a": -0.8, "b": 0.06}, lambda L, m: 0.25 + 0.75 * np.exp(-np.exp(-0.8 + 0.06 * m) * L)),
    "corExpNonIso": ({"a": -0.8, "b": -0.05}, lambda L, m: np.exp(-np.exp(-0.8 - 0.05 * m) * L)),
    "corLinTime": ({"k": 0.5, "a": -0.05, "b": 0.02}, lambda L, m: np.tanh(0.5 - 0.05 * L + 0.02 * m)),
    "corAR1": ({"Phi": -0.4}, lambda L, m: (-0.4) ** L),
    "corCAR1": ({"Phi": 0.6}, lambda L, m: 0.6**L),
    "corCompSymm": ({"Rho": -0.08}, lambda L, m: -0.08),
}


def study(subjects=24, own_times=False, holes=0.0, seed=1):
    random = np.random.default_rng(seed)
    table = correlated_study(
        random, subjects, floor_exp(0.2, -0.7, 0), visits=(1, 7), own_times=own_times, effects=(1, 0.2)
    )
    return table[random.random(len(table)) >= holes].assign(site=lambda t: t.id // 5).reset_index(drop=True)


def design(table):
    return np.column_stack([np.ones(len(table)), table.time, table.tx == "treated"])


def unfitted(*arguments, **named):
    """A model stopped at its starting values: its likelihood is tested apart from its optimum."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(mb.ConvergenceError) as error:
        patch.setitem(minimise.__kwdefaults__, "max_iterations", 0)
        mb.lme(*arguments, **named)
    return error.value.fit


def moved(fit, **values):
    estimates = fit.estimates
    for key in estimates.index:
        estimates[key] = values.get(key[1], estimates[key])
    return estimates


def assert_gradient(objective, x):
    np.testing.assert_allclose(objective(x)[1], differences(lambda at: objective(at)[0], x), rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("method", ["ML", "REML"])
@pytest.mark.parametrize("schedule", ["dropout", "holes", "own"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_each_structure_with_a_random_slope(name, schedule, method):
    table = study(own_times=schedule == "own" and name != "corAR1", holes=0.2 * (schedule != "dropout"))
    values, rule = STRUCTURES[name]
    fit = unfitted("y ~ time + tx", table, random=FORM, correlation=getattr(mb, name)(form=FORM), method=method)
    effects = {"id: sd((Intercept))": 1.3, "id: sd(time)": 0.4, "id: cor((Intercept),time)": -0.3}
    z = design(table)[:, :2]
    covariance = same(table.id) * (z @ [[1.69, -0.156], [-0.156, 0.16]] @ z.T) + 3.24 * correlation_matrix(table, rule)
    point = moved(fit, sigma=1.8, **values, **effects)
    plain = gaussian_loglik(table.y.to_numpy(), design(table), covariance, method == "REML")
    assert fit.loglik_at(point) == pytest.approx(plain, rel=1e-11)
    x = fit.objective.working(point.drop("fixed").to_numpy())
    assert_gradient(fit.objective, x)
    assert_gradient(fit.solution.objective, x[:-1])


@pytest.mark.parametrize("sigma", [None, 1.5])
def test_nested_effects_with_a_variance_function(sigma):
    table = study(own_times=True)
    fit = mb.lme(
        "y ~ time + tx",
        table,
        random={"site": mb.pdDiag("~ time"), "id": "~ 1"},
        correlation=mb.corCAR1(form="~ time | site/id"),
        weights=mb.varExp(form="~ time"),
        sigma=sigma,
    )
    effects = {"site: sd((Intercept))": 0.7, "site: sd(time)": 0.2, "id: sd((Intercept))": 1.1}
    point = moved(fit, sigma=1.5, Phi=0.6, expon=0.1, **effects)
    sd = 1.5 * np.exp(0.1 * table.time.to_numpy())
    covariance = same(table.site) * (0.49 + 0.04 * np.outer(table.time, table.time)) + 1.21 * same(table.id)
    covariance += np.outer(sd, sd) * correlation_matrix(table, STRUCTURES["corCAR1"][1])
    assert fit.loglik_at(point) == pytest.approx(
        gaussian_loglik(table.y.to_numpy(), design(table), covariance, True), rel=1e-11
    )
    assert_gradient(fit.objective, fit.objective.working(point.drop("fixed").to_numpy()))


@pytest.mark.parametrize("holes", [0.0, 0.2])
def test_the_guard_repairs_as_defined(holes):
    table = study(holes=holes)
    fit = mb.gls("y ~ time + tx", table, correlation=mb.corFloorExp(form=FORM))
    point = moved(fit, k=0.1, a=-5.0, b=1.2, sigma=2.0)
    covariance = 4 * correlation_matrix(table, floor_exp(0.1, -5.0, 1.2))
    x = fit.objective.working(point.drop("fixed").to_numpy())
    assert fit.objective(x)[0] == np.inf, "these parameters must need the guard"
    assert fit.loglik_at(point) == pytest.approx(
        gaussian_loglik(table.y.to_numpy(), design(table), covariance, True), rel=1e-7
    )
    guarded = fit.objective.variant(repair=True)
    np.testing.assert_allclose(guarded(x)[1], differences(lambda at: guarded(at)[0], x, 1e-4), rtol=1e-4)


def test_a_fit_that_needs_the_guard_says_so():
    held = mb.corFloorExp(form=FORM, fixed={"a": -5.0, "b": 1.2})
    assert any("guard is in use" in note for note in mb.gls("y ~ time", study(), correlation=held).notes)
    assert not mb.gls("y ~ time", study(), correlation=mb.corFloorExp(form=FORM)).evaluation.repaired


@pytest.mark.parametrize("holes", [0.0, 0.03])
@pytest.mark.parametrize("name", ["corFloorExp", "corAR1"])
def test_fast_paths_equal_the_dense_one(name, holes, monkeypatch):
    table = study(900, holes=holes).assign(x=lambda t: np.random.default_rng(2).normal(size=len(t)))
    arguments = {"random": "~ 0 + time | id", "weights": mb.varIdent(form="~ 1 | tx")}
    fit = mb.lme("y ~ time * tx + x", table, correlation=getattr(mb, name)(form=FORM), **arguments)
    assert fit.objective.likelihood.source is not None, "the subjects must have been collapsed"
    monkeypatch.setattr(engine, "solver_class", lambda correlation: DenseSolver)
    monkeypatch.setattr(engine, "are_prefixes", lambda *arguments: False)
    dense, x = fit.problem.objective(fit.problem.likelihood(collapse=False)), fit.optimum.x + 0.1
    assert dense(x)[0] == pytest.approx(fit.solution.objective(x)[0], rel=1e-12)
    np.testing.assert_allclose(fit.solution.objective(x)[1], dense(x)[1], rtol=1e-8)


@pytest.mark.parametrize(("size", "count"), [(1, 5), (3, 2), (3, 200), (12, 200), (40, 3)])
def test_batched_algebra_equals_lapack(size, count):
    columns = np.random.default_rng(size).normal(size=(size, size + 3, count))
    matrices = np.einsum("ijb,kjb->ikb", columns, columns)
    np.testing.assert_allclose(batched.product(columns, batched.transposed(columns)), matrices, atol=1e-12)
    expected = np.linalg.inv(np.linalg.cholesky(matrices.T)).transpose(1, 2, 0)
    np.testing.assert_allclose(batched.inverse_cholesky(matrices), expected, atol=1e-9)
    matrices[0, 0, -1] = -1
    with pytest.raises(np.linalg.LinAlgError), np.errstate(all="ignore"):
        batched.inverse_cholesky(matrices)


def test_patterns_that_hash_alike_but_differ_stay_apart():
    keys = np.array([[1e20, 1.0, 1e20, 2.0, 1e20, 1.0]])
    assert shared_patterns(keys, np.array([0, 2, 4]), np.array([2, 2, 2])).tolist() == [0, 1, 0]


LOADINGS = {
    "none": ({}, lambda t: 0 * t.time),
    "flat": ({}, lambda t: 1 + 0 * t.time),
    "step": ({"w_inf": -0.4}, lambda t: np.where(t.occasion == 1, 1, -0.4)),
    "decay": (
        {"w_inf": 0.3, "rho": 0.6},
        lambda t: 0.3 + 0.7 * 0.6 ** (t.time - t.groupby("id").time.transform("min")),
    ),
    "tied": ({"lambda": 0.8}, lambda t: np.where(t.occasion == 1, 1, 1 - 0.8 * (0.45 + 0.01 * t.time))),
    "~ log(time)": ({"scale[log(time)]": -1.0}, lambda t: 1 - 0.2 * np.log(t.time)),
}


@pytest.mark.parametrize("shape", [{"subjects": 30, "own_times": True}, {"subjects": 400}])
@pytest.mark.parametrize("loading", LOADINGS)
def test_the_linear_transition_model(loading, shape):
    table = mb.datasets.simulated_trial(times=range(1, 6), **shape)
    fit = mb.most("y ~ yprev * time", table, subject="id", time="time", family="gaussian", loading=loading)
    values, weights = LOADINGS[loading]
    coefficients = {"(Intercept)": 25.0, "yprev": 0.45, "time": -0.6, "yprev:time": 0.01}
    point = moved(fit, sigma=3.2, sigma_u=5.0, **values, **coefficients)
    rows = mb.transitions(table, y="y", subject="id", time="time")
    rows = rows.assign(w=weights(rows), e=rows.y - 25 + 0.6 * rows.time - (0.45 + 0.01 * rows.time) * rows.yprev)
    plain = sum(
        multivariate_normal.logpdf(own.e, cov=3.2**2 * np.eye(len(own)) + 25 * np.outer(own.w, own.w))
        for _, own in rows.groupby("id")
    )
    assert fit.loglik_at(point) == pytest.approx(plain, rel=1e-11)
    assert_gradient(fit.objective, fit.x + 0.05)


def test_the_expected_curvature_is_fishers_information():
    table = study(own_times=True)
    objective = unfitted("y ~ time + tx", table, random=FORM).solution.objective
    level, rows, x = objective.random[0], objective.likelihood.regression.rows, np.array([0.7, -0.3, 0.4])
    together = same(table.id.sort_values())

    def covariance(at):
        scaled = level.columns @ level.factor(at[:-1])
        return np.exp(2 * at[-1]) * (np.eye(rows) + together * (scaled @ scaled.T))

    at = np.append(x, 0.0)
    slopes = [np.linalg.solve(covariance(at), covariance(at + h) - covariance(at - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
    information = np.einsum("aij,bji->ab", slopes, slopes) / 2
    profiled = np.linalg.inv(np.linalg.inv(information)[:3, :3])
    np.testing.assert_allclose(expected_curvature(objective, x), profiled, rtol=1e-6)
