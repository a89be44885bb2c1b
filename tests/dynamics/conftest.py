import pytest

import most_bridge as mb
from most_bridge.datasets.dynamics import simulated_dynamics


@pytest.fixture(scope="package")
def data():
    return simulated_dynamics(20, 30)


@pytest.fixture(scope="package")
def fit_to():
    return lambda table, formula="y", **options: mb.dynamics(formula, table, subject="id", time="time", **options)


@pytest.fixture(scope="package")
def bayes(data, fit_to):
    return fit_to(data)


@pytest.fixture(scope="package")
def joint(data, fit_to):
    return fit_to(data, method="joint")
