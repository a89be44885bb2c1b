import numpy as np
import pytest

import most_bridge as mb


@pytest.fixture(scope="session")
def trial():
    return mb.datasets.simulated_ordinal_trial(120, range(1, 7))


@pytest.fixture(scope="session")
def rows(trial):
    table = mb.transitions(trial, y="y", subject="id", time="time", absorbing=5)
    return table.assign(x=np.random.default_rng(1).normal(size=len(table)), count=1 + table["id"] % 3)


@pytest.fixture(scope="session")
def cav():
    return mb.transitions(mb.datasets.load("cav"), y="state", subject="PTNUM", time="years", absorbing=4)


@pytest.fixture(scope="session")
def most(trial):
    def fit(loading="decay", table=trial, formula="y ~ yprev + time + tx", **arguments):
        return mb.most(
            formula, table, **{"subject": "id", "time": "time", "absorbing": 5, "loading": loading} | arguments
        )

    return fit
