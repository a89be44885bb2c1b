"""With many parameters R takes its Hessian from gradients, which must give the same standard errors."""

import pytest

import most_bridge as mb
from validation.benchmarks.untuned import linear_most, untidy

TERMS = "time + tx + x0 + x1 + x2 + x3"
pytestmark = pytest.mark.needs_r


@pytest.mark.parametrize(
    ("outcome", "family", "structure"),
    [
        ("count", "poisson", mb.corAR1),
        ("count", "negative_binomial", mb.corGaus),
        ("I(state > 2)", "binomial", mb.corGaus),
        ("y", "gaussian", mb.corGaus),
    ],
)
def test_latent_models(outcome, family, structure):
    table = untidy(12, 14, covariates=4)
    held = {"value": 3, "fixed": True} if structure is mb.corGaus else {}
    process = structure(form="~ visit | id", **held)
    check = mb.validate(mb.glmm(f"{outcome} ~ {TERMS}", table, family=family, correlation=process))
    assert check.verdict == "match", check


def test_the_linear_transition_model():
    check = mb.validate(linear_most(untidy(60, 6, covariates=4), TERMS))
    assert check.ok, check


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_an_unstructured_matrix_with_missed_visits(method):
    structures = {"correlation": mb.corSymm(form="~ visit | id"), "weights": mb.varIdent(form="~ 1 | visit")}
    check = mb.validate(mb.gls("y ~ time + tx", untidy(40, 4).iloc[20:], method=method, **structures))
    assert check.verdict == "match", check
