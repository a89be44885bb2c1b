"""Profile limits of a loading against a likelihood written out here and maximised from many starts."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import most_bridge as mb


def fitted(seed, sigma_u, subjects=40, visits=6, **arguments):
    random = np.random.default_rng(seed)
    y, u = random.normal(size=(subjects, visits)), random.normal(size=subjects) * sigma_u
    for j in range(1, visits):
        y[:, j] += 0.5 * y[:, j - 1] + u * (0.3 + 0.7 * 0.5 ** (j - 1))
    rows = {"id": np.arange(subjects).repeat(visits), "time": np.tile(np.arange(visits), subjects), "y": y.ravel()}
    return mb.most("y ~ yprev", pd.DataFrame(rows), subject="id", time="time", family="gaussian", **arguments), y


def limits(fit):
    return fit.intervals(method="profile", components="loading").droplevel(0)[["lower", "upper"]]


def least_deviance(fit, y, name, value):
    """With `sigma_u` or `s_inf` held."""
    data, tau = np.stack([np.ones(y[:, 1:].shape), y[:, :-1], y[:, 1:]], axis=2), np.arange(y.shape[1] - 1)
    largest_rho = 0.5 ** (0.1 / tau[-1])

    def deviance(x):
        first, last = (value, x[0]) if name == "sigma_u" else (abs(x[0]), value)
        w = last + (first - last) * (largest_rho * np.sin(x[1]) ** 2) ** tau
        covariance = np.outer(w, w) + np.exp(x[2]) * np.eye(len(w))
        gram = np.tensordot(data, np.linalg.inv(covariance) @ data, ([0, 1], [0, 1]))
        return len(y) * np.linalg.slogdet(2 * np.pi * covariance)[1] + 1 / np.linalg.inv(gram)[-1, -1] + 2 * fit.llf

    return min(minimize(deviance, [*start, 0]).fun for start in product([-3, 0.1, 1], [0.1, 0.9, 1.5]))


@pytest.mark.parametrize(("seed", "sigma_u"), [(7, 0), (9, 0), (6, 0.5), (11, 0.5), (4, 1)])
def test_limits_span_every_arm_of_the_region(seed, sigma_u):
    fit, y = fitted(seed, sigma_u)
    for name, ends in limits(fit).loc[["sigma_u", "s_inf"]].iterrows():
        for value in ends[ends != 0]:
            assert least_deviance(fit, y, name, value) == pytest.approx(3.8415, abs=0.01), (name, value)


def test_a_remedy_that_is_not_needed_leaves_the_limits():
    plain = fitted(2, 0)[0]
    pd.testing.assert_frame_equal(limits(plain.update(volatility="subject")), limits(plain), rtol=0.05)


@pytest.mark.parametrize("loading", ["step", "tied", "~ time"])
def test_where_the_first_scale_may_vanish_the_next_has_no_sign(loading):
    first, second = limits(fitted(2, 0, loading=loading)[0]).to_numpy()[:2]
    assert first[0] == 0 < first[1] < 1
    assert second[0] == -second[1] < 0
