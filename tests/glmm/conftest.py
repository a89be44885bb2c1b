import pytest

import most_bridge as mb
from validation.latent_tables import latent_study


@pytest.fixture(scope="session")
def counts():
    return latent_study("poisson", 30, 10, between=0.8)


@pytest.fixture(scope="session")
def fit(counts):
    formula, correlation = "y ~ tx + x + offset(log(days))", mb.corAR1(form="~ time | id")
    return mb.glmm(formula, counts, family="poisson", random="~ 1 | id", correlation=correlation)
