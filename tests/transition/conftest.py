import numpy as np
import pytest

import most_bridge as mb


@pytest.fixture(scope="session")
def trial():
    """200 subjects at times 0 to 8, with an age at entry. State 5 is death."""
    table = mb.datasets.load("ordinal_trial")
    return table.assign(age=np.random.default_rng(1).normal(60, 10, table["id"].max() + 1).round()[table["id"]])


@pytest.fixture(scope="session")
def fit_trial(trial):
    def fit(formula="y ~ yprev + time + tx", data=trial, **changes):
        arguments = {"subject": "id", "time": "time", "absorbing": 5, "loading": "none"}
        return mb.most(formula, data, **(arguments | changes))

    return fit


@pytest.fixture(scope="session")
def decay(fit_trial):
    return fit_trial("y ~ factor(yprev) + time + tx + age", loading="decay")


@pytest.fixture(scope="session")
def scores():
    return mb.datasets.load("trial")


@pytest.fixture(scope="session")
def linear(scores):
    return mb.most("y ~ yprev * time + tx", scores, subject="id", time="time", family="gaussian")


@pytest.fixture(scope="session")
def cav_fit():
    formula = "state ~ factor(yprev) + gap + years + dage + sex"
    return mb.most(formula, mb.datasets.load("cav"), subject="PTNUM", time="years", absorbing=4, loading="none")
