"""Every structure at fixed parameters: against a plain likelihood, and its derivatives against differences."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.signal import lfilter

import most_bridge as mb
from most_bridge.formula import Formula, Frame
from most_bridge.likelihood.gaussian import visits
from most_bridge.likelihood.gaussian.whole import WholeLikelihood
from most_bridge.models.linear.call import LinearSpec
from most_bridge.models.linear.problem import LinearProblem
from most_bridge.structures.random import random_levels
from tests.linear.plain import differences, gaussian_loglik, same

SHAPES = {
    "corExp": lambda s: np.exp(-s),
    "corGaus": lambda s: np.exp(-(s**2)),
    "corLin": lambda s: np.where(s < 1, 1 - s, 0),
    "corRatio": lambda s: 1 - s**2 / (1 + s**2),
    "corSpher": lambda s: np.where(s < 1, 1 - 1.5 * s + 0.5 * s**3, 0),
}
NORMS = {"euclidean": np.hypot, "manhattan": np.add, "maximum": np.maximum}
SIGMA = 1.3


def study(subjects=12, length=6, missed=0.2):
    random = np.random.default_rng(3)
    subject, visit = np.divmod(np.arange(subjects * length), length)
    x, y = random.uniform(0.5, 2, len(visit)), random.normal(size=len(visit)) + np.sin(subject)
    table = pd.DataFrame({"id": subject, "site": subject // 3, "arm": subject % 2, "v": visit + 1, "x": x, "y": y})
    table["kind"] = np.array(list("abc"))[visit % 3]
    return table[random.random(len(table)) >= missed].sample(frac=1, random_state=1)


def bound(table, method="REML", random=None, **arguments):
    spec = LinearSpec("y ~ x", random and random_levels(random), method=method, **arguments)
    return LinearProblem(spec, Formula.parse(spec.formula), Frame(table))


def check(table, covariance, natural, **arguments):
    """`natural` lists the reported parameters but sigma."""
    design = np.column_stack([np.ones(len(table)), table.x])
    for method in ("ML", "REML"):
        problem = bound(table, method, **arguments)
        whole = [WholeLikelihood(problem.by_row, problem.correlation)] if problem.random else []
        for likelihood in (problem.by_row, *whole):
            objective = problem.objective(likelihood).variant(explicit_sigma=True)
            x = objective.working(np.array([*natural, SIGMA]))
            np.testing.assert_allclose(objective.natural(x), [*natural, SIGMA], rtol=1e-9, atol=1e-12)
            value, gradient = objective(x)
            plain = gaussian_loglik(table.y.to_numpy(), design, covariance, method == "REML")
            assert -value == pytest.approx(plain, rel=1e-10)
            np.testing.assert_allclose(gradient, differences(lambda at, f=objective: f(at)[0], x), rtol=2e-6, atol=2e-6)


def check_correlation(table, correlations, natural, structure):
    matrix = np.where(np.eye(len(table)), 1.0, correlations * same(table.id)) * SIGMA**2
    check(table, matrix, natural, correlation=structure)
    check(table, matrix + 0.49 * same(table.id), [0.7, *natural], correlation=structure, random="~ 1 | id")


def apart(column):
    return np.abs(np.subtract.outer(column.to_numpy(), column.to_numpy()))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("nugget", [(), (0.3,)])
def test_spatial_in_time(name, nugget):
    table, structure = study(), getattr(mb, name)(form="~ v | id", nugget=bool(nugget))
    check_correlation(table, SHAPES[name](apart(table.v) / 2.3) * (1 - sum(nugget)), [2.3, *nugget], structure)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("metric", NORMS)
def test_spatial_in_two_coordinates(name, metric):
    table, structure = study(), getattr(mb, name)(form="~ v + x | id", nugget=True, metric=metric)
    distances = NORMS[metric](apart(table.v), apart(table.x))
    check_correlation(table, 0.6 * SHAPES[name](distances / 2.3), [2.3, 0.4], structure)


def test_spatial_in_one_field_with_ties():
    table = study(4, 12).assign(id=0)
    matrix = np.where(np.eye(len(table)), 1.0, 0.7 * np.exp(-apart(table.v) / 3.0)) * SIGMA**2
    check(table, matrix, [3.0, 0.3], correlation=mb.corExp(form="~ v", nugget=True))


def arma_correlations(phi, theta, lags):
    """From the response to a shock."""
    response = lfilter([1, *theta], [1, *-np.array(phi)], np.eye(1, 600)[0])
    return (np.correlate(response, response, "full")[599:] / (response @ response))[lags]


@pytest.mark.parametrize(
    ("phi", "theta"),
    [
        ([-0.6], []),
        ([], [0.5]),
        ([0.7], [-0.3]),
        ([1.2, -0.5], []),
        ([], [0.9, 0.4, -0.1]),
        ([0.3, 0.2, -0.3], [0.4]),
        ([0.5], [0.2, 0.3]),
    ],
)
@pytest.mark.parametrize("stride", [1, 41])
def test_arma(phi, theta, stride):
    table = study()
    table["v"] += (table.v > 4) * (stride - 1) * 3
    structure = mb.corARMA(form="~ v | id", p=len(phi), q=len(theta))
    check_correlation(table, arma_correlations(phi, theta, apart(table.v)), [*phi, *theta], structure)


def test_arma_with_one_coefficient_held():
    table, structure = study(), mb.corARMA(form="~ v | id", p=2, q=1, fixed={"Phi1": 0.2})
    check_correlation(table, arma_correlations([0.2, 0.4], [0.3], apart(table.v)), [0.2, 0.4, 0.3], structure)


@pytest.mark.parametrize("fixed", [False, {"cor(1,3)": -0.2}])
def test_unstructured(fixed):
    table, values, matrix = study(length=4), [0.5, -0.2, 0.1, 0.3, -0.1, 0.6], np.zeros((4, 4))
    matrix[np.triu_indices(4, 1)] = values
    rows = table.v.to_numpy() - 1
    check_correlation(table, (matrix + matrix.T)[np.ix_(rows, rows)], values, mb.corSymm(form="~ v | id", fixed=fixed))


@pytest.mark.parametrize("method", ["ML", "REML"])
@pytest.mark.parametrize("weights", [None, mb.varIdent(form="~ 1 | v"), mb.varPower(form="~ v")])
@pytest.mark.parametrize(("subjects", "missed"), [(60, 0.2), (300, 0.01)])
def test_the_exact_hessian_of_an_unstructured_model(method, weights, subjects, missed):
    structure = mb.corSymm(form="~ v | id")
    fit = mb.gls("y ~ x + arm", study(subjects, 7, missed), correlation=structure, weights=weights, method=method)
    assert visits.suits(fit.solution.objective) and fit.surface.exact_hessian is not None
    hessian = differences(lambda x: fit.objective(x)[1], fit.x)
    np.testing.assert_allclose(fit.surface.hessian, hessian, atol=2e-3)
    np.testing.assert_allclose(fit.surface.jacobian, differences(fit.surface.linked, fit.x).T, atol=1e-7)


VARIANCES = [
    (mb.varFixed("~ x"), [], lambda t: np.sqrt(t.x)),
    (mb.varIdent({"b": 1, "c": 1}, "~ 1 | kind", None), None, lambda t: t.kind.map({"a": 1, "b": 2.0, "c": 2.0})),
    (mb.varPower(form="~ x | arm"), [0.4, -0.3], lambda t: t.x ** np.where(t.arm, -0.3, 0.4)),
    (mb.varPower(form="~ x | arm", fixed={"1": 2}), [0.4, 2], lambda t: t.x ** np.where(t.arm, 2, 0.4)),
    (mb.varExp(form="~ v"), [0.2], lambda t: np.exp(0.2 * t.v)),
    (mb.varConstPower(form="~ v"), [1.5, 0.7], lambda t: 1.5 + t.v**0.7),
    (mb.varConstPower(form="~ v", fixed={"power": 0.7}), [1.5, 0.7], lambda t: 1.5 + t.v**0.7),
    (mb.varConstPower(form="~ v", fixed={"const": 1.5}), [1.5, 0.7], lambda t: 1.5 + t.v**0.7),
    (mb.varConstProp(form="~ v"), [0.8, 0.3], lambda t: np.hypot(0.8, 0.3 * t.v)),
    (
        mb.varComb(mb.varExp(form="~ v"), mb.varPower(form="~ x")),
        [0.2, -0.5],
        lambda t: np.exp(0.2 * t.v) / np.sqrt(t.x),
    ),
]


@pytest.mark.parametrize(("weights", "natural", "rule"), VARIANCES, ids=[repr(each[0])[3:] for each in VARIANCES])
def test_variance_functions(weights, natural, rule):
    table = study()
    sd = SIGMA * np.asarray(rule(table), dtype=float)
    covariance = np.outer(sd, sd) * 0.4 ** apart(table.v) * same(table.id) + 0.49 * same(table.id)
    natural = [0.7, 0.4, *([2.0, 2.0] if natural is None else natural)]
    check(table, covariance, natural, weights=weights, random="~ 1 | id", correlation=mb.corAR1(form="~ v"))


GENERAL = np.array([[1, 0.3, -0.2], [0.3, 1, 0.1], [-0.2, 0.1, 1]]) * np.outer([0.5, 0.8, 1.1], [0.5, 0.8, 1.1])
BY_KIND = "~ kind - 1"
EFFECTS = [
    *((kind(BY_KIND), [0.5, 0.8, 1.1, 0.3, -0.2, 0.1], GENERAL) for kind in (mb.pdSymm, mb.pdLogChol, mb.pdNatural)),
    (mb.pdDiag(BY_KIND), [0.5, 0.8, 1.1], np.diag([0.25, 0.64, 1.21])),
    (mb.pdIdent(BY_KIND), [0.5], 0.25 * np.eye(3)),
    (mb.pdCompSymm(BY_KIND), [0.5, -0.3], 0.25 * (1.3 * np.eye(3) - 0.3)),
    (mb.pdBlocked([mb.pdIdent(BY_KIND), "~ x - 1"]), [0.5, 0.9], block_diag(0.25 * np.eye(3), 0.81)),
]


@pytest.mark.parametrize(("structure", "natural", "matrix"), EFFECTS, ids=[type(each[0]).__name__ for each in EFFECTS])
def test_random_effects_at_an_outer_level(structure, natural, matrix):
    table = study()
    z = np.column_stack([pd.get_dummies(table.kind), table.x]).astype(float)[:, : len(matrix)]
    covariance = same(table.site) * (z @ matrix @ z.T) + 0.49 * same(table.id) + SIGMA**2 * np.eye(len(table))
    check(table, covariance, [*natural, 0.7], random={"site": structure, "id": "~ 1"})


def test_four_nested_levels_and_the_effects_from_whole_matrices():
    table = study(24, 4).assign(country=lambda t: t.site // 3, half=lambda t: t.id * 2 + (t.v > 2))
    parts = zip([0.3, 0.5, 0.7, 0.9], (table.country, table.site, table.id, table.half))
    covariance = sum(sd**2 * same(group) for sd, group in parts) + SIGMA**2 * np.eye(len(table))
    check(table, covariance, [0.3, 0.5, 0.7, 0.9], random="~ 1 | country/site/id/half")
    problem = bound(table, random="~ x | site/id")
    x = np.linspace(0.2, 0.9, 6)
    usual, whole = (
        problem.objective(each).evaluate(x) for each in (problem.by_row, WholeLikelihood(problem.by_row, None))
    )
    np.testing.assert_allclose(whole.effects, usual.effects, atol=1e-10)
