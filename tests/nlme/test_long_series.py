"""The linear-time solver against the dense one, and the memory of long series and large groups."""

import tracemalloc

import numpy as np
import pytest

import most_bridge as mb
from most_bridge.likelihood.gaussian import engine
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver, MarkovSolver
from most_bridge.likelihood.gaussian.solvers.choice import solver_class
from most_bridge.likelihood.gaussian.solvers.state_space import StateSpaceSolver
from most_bridge.structures.correlation import Hint
from tests.nlme.test_structures import bound, study
from validation.benchmarks.nlme import long_series

FORM = "~ v | id"
FILTERED = [
    mb.corExp(form=FORM),
    mb.corExp(form="~ I(v + x) | id", nugget=True),
    mb.corExp(form="~ round(v / 3) | id", nugget=True),
    mb.corCompSymm(form=FORM),
    *(mb.corARMA(form=FORM, p=p, q=q) for p, q in [(1, 1), (2, 0), (0, 2), (2, 1), (1, 3), (4, 0)]),
    mb.corARMA(form="~ I(v^3) | id", p=2, q=2),
]


def with_solver(monkeypatch, solver, table, structure):
    monkeypatch.setattr(engine, "solver_class", lambda correlation: solver)
    problem = bound(table, correlation=structure, random="~ x | id", weights=mb.varPower(form="~ x"))
    objective = problem.objective(problem.by_row)
    x = np.linspace(0.1, 0.6, objective.size)
    x[objective.correlation_span] += problem.correlation.starts(Hint(0.3))[0] - 0.2 * (
        len(problem.correlation.names) > 1
    )
    return objective, objective.box.clip(x)


@pytest.mark.parametrize("structure", FILTERED, ids=lambda each: repr(each)[3:])
@pytest.mark.parametrize(("subjects", "length", "missed"), [(3, 37, 0), (5, 64, 0.3), (9, 3, 0.4)])
def test_the_filter_equals_the_dense_solver(monkeypatch, structure, subjects, length, missed):
    table = study(subjects, length, missed)
    (fast, x), (dense, _) = (
        with_solver(monkeypatch, each, table, structure) for each in (StateSpaceSolver, DenseSolver)
    )
    assert np.isfinite(dense(x)[0]) and fast(x)[0] == pytest.approx(dense(x)[0], rel=1e-11)
    np.testing.assert_allclose(fast(x)[1], dense(x)[1], rtol=1e-8, atol=1e-8)
    (data,), (filter_,), (factor,) = (
        fast.likelihood.data,
        *(f.likelihood.factorisations(f.point(x)[0]) for f in (fast, dense)),
    )
    np.testing.assert_allclose(filter_.whiten(data), factor.whiten(data), atol=1e-9)
    np.testing.assert_allclose(filter_.colour(filter_.whiten(data)), data, atol=1e-9)


def test_each_solver_is_used_where_it_is_fastest():
    def chosen(structure, *shape):
        return solver_class(bound(study(*shape), correlation=structure).correlation)

    arma = mb.corARMA(form=FORM, p=1, q=1)
    assert chosen(arma, 200, 8) is DenseSolver and chosen(arma, 20, 200) is StateSpaceSolver
    assert chosen(mb.corExp(form=FORM), 20, 8) is MarkovSolver
    assert chosen(mb.corExp(form="~ v + x | id"), 2, 300) is DenseSolver


def peak_bytes(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_series_that_nlme_refuses():
    table = long_series(1, 46_341)
    fit, peak = peak_bytes(lambda: mb.gls("y ~ x", table, correlation=mb.corAR1(form="~ time")))
    assert fit.cor_params["Phi"] == pytest.approx(0.7, abs=0.01) and peak < 1000 * len(table)


@pytest.mark.parametrize(
    ("structure", "truth"),
    [
        (mb.corARMA(form="~ time", p=1, q=1), [0.7, -0.3]),
        # That ARMA(1, 1) is an exponential with a nugget.
        (mb.corExp(form="~ time", nugget=True), [-1 / np.log(0.7), 1 - 0.79 * 0.4 / 0.67 / 0.7]),
    ],
)
def test_long_series_with_gaps_beside_random_effects(structure, truth):
    table = long_series(4, 8000, theta=-0.3, missed=0.15)
    fit, peak = peak_bytes(lambda: mb.lme("y ~ x", table, random="~ 1 | id", correlation=structure))
    np.testing.assert_allclose(fit.cor_params, truth, rtol=0.1)
    assert peak < 1500 * len(table)
    assert fit.residuals(type="normalized").std() == pytest.approx(1, abs=0.01)


def test_compound_symmetry_in_large_groups_is_a_random_intercept():
    table = long_series(5, 6000)
    marginal, mixed = (
        mb.gls("y ~ x", table, correlation=mb.corCompSymm(form="~ 1 | id")),
        mb.lme("y ~ x", table, random="~ 1 | id"),
    )
    assert marginal.llf == pytest.approx(mixed.llf, abs=1e-6)


def test_a_large_outer_group_needs_no_dense_matrix():
    table = long_series(8000, 4).assign(site=lambda rows: rows.id % 3)
    fit, peak = peak_bytes(lambda: mb.lme("y ~ x", table, random="~ 1 | site/id"))
    assert fit.converged and peak < 1000 * len(table)
