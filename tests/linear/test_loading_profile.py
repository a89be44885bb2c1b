"""Profile limits of a loading against a likelihood written out here and maximised from many starts."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import most_bridge as mb


def fitted(seed, sigma_u, subjects=40, visits=6, jitter=0, **arguments):
    random = np.random.default_rng(seed)
    y, u = random.normal(size=(subjects, visits)), random.normal(size=subjects) * sigma_u
    for j in range(1, visits):
        y[:, j] += 0.5 * y[:, j - 1] + u * (0.3 + 0.7 * 0.5 ** (j - 1))
    time = np.arange(visits) + random.uniform(-jitter, jitter, y.shape)
    rows = {"id": np.arange(subjects).repeat(visits), "time": time.ravel(), "y": y.ravel()}
    fit = mb.most("y ~ yprev", pd.DataFrame(rows), subject="id", time="time", family="gaussian", **arguments)
    return fit, y, time[:, 1:]


def limits(fit):
    return fit.intervals(method="profile", components="loading").droplevel(0)[["lower", "upper"]]


def least_deviance(fit, y, weights, starts):
    """`weights` takes two free parameters."""
    data = np.stack([np.ones(y[:, 1:].shape), y[:, :-1], y[:, 1:]], axis=2)

    def deviance(x):
        w = weights(*x[:2])
        covariance = w[:, :, None] * w[:, None] + np.exp(x[2]) * np.eye(w.shape[1])
        gram = np.tensordot(data, np.linalg.solve(covariance, data), ([0, 1], [0, 1]))
        return np.linalg.slogdet(2 * np.pi * covariance)[1].sum() + 1 / np.linalg.inv(gram)[-1, -1] + 2 * fit.llf

    return min(minimize(deviance, [*start, 0]).fun for start in product(*starts))


@pytest.mark.parametrize(
    ("seed", "sigma_u", "jitter"), [(7, 0, 0), (9, 0, 0), (6, 0.5, 0), (11, 0.5, 0), (4, 1, 0), (6, 1, 0.3)]
)
def test_limits_span_every_arm_of_the_region(seed, sigma_u, jitter):
    fit, y, time = fitted(seed, sigma_u, jitter=jitter)
    tau = time - time[:, :1]
    for name, ends in limits(fit).loc[["sigma_u", "w_inf", "s_inf"]].iterrows():
        for value in ends[(ends != 0) & np.isfinite(ends)]:

            def weights(free, angle, name=name, value=value):
                first, last = {"sigma_u": (value, free), "w_inf": (free, free * value)}.get(name, (abs(free), value))
                return last + (first - last) * (0.5 ** (0.1 / tau.max()) * np.sin(angle) ** 2) ** tau

            starts = [-3, 0.1, 1], [0.1, 0.9, 1.5]
            assert least_deviance(fit, y, weights, starts) == pytest.approx(3.8415, abs=0.01), (name, value)


def test_a_remedy_that_is_not_needed_leaves_the_limits():
    plain = fitted(2, 0)[0]
    pd.testing.assert_frame_equal(limits(plain.update(volatility="subject")), limits(plain), rtol=0.05)


@pytest.mark.parametrize("loading", ["step", "tied"])
def test_where_the_first_scale_may_vanish_a_ratio_to_it_is_unbounded(loading):
    first, ratio = limits(fitted(2, 0, loading=loading)[0]).to_numpy()[:2]
    assert first[0] == 0 < first[1] < 1
    assert ratio.tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("remedy", [{}, {"volatility": "subject"}], ids=["plain", "remedy"])
def test_a_formulas_scale_keeps_its_sign_where_the_first_may_vanish(remedy):
    fit, y, time = fitted(2, 0, loading="~ time")
    first, second = limits(fit.update(**remedy)).to_numpy()
    assert first[0] == 0
    for value in second:
        found = least_deviance(fit, y, lambda free, _, value=value: abs(free) + value * time, [[0.01, 0.5, 1], [0]])
        assert found == pytest.approx(3.8415, abs=0.3 if remedy else 0.01)
