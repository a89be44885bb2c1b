"""Profile limits of awkward small fits, against dense likelihoods written out here and maximised from many starts."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import most_bridge as mb


def study(seed, subjects=8, visits=6):
    random = np.random.default_rng(seed)
    time = np.arange(visits) + random.uniform(-0.4, 0.4, (subjects, visits))
    y = random.normal(size=time.shape) + random.normal(size=(subjects, 1)) * (0.6 + 0.1 * time)
    return pd.DataFrame({"id": np.arange(subjects).repeat(visits), "time": time.ravel(), "y": y.ravel()}), time, y


def deviance(fit, y, covariance):
    """Of `y ~ 1` by ML."""
    data = np.stack([np.ones(y.shape), y], axis=2)
    gram = np.tensordot(data, np.linalg.solve(covariance, data), ([0, 1], [0, 1]))
    return np.linalg.slogdet(2 * np.pi * covariance)[1].sum() + 1 / np.linalg.inv(gram)[1, 1] + 2 * fit.llf


def check_limits(fit, y, covariance, starts):
    """`covariance` takes the parameters after the intercept. Each one is brought into its range by folding."""
    limits = fit.intervals(method="profile").iloc[1:]
    for at, value in ((at, value) for at, row in enumerate(limits.to_numpy()) for value in row[[0, 2]]):

        def held(x, at=at, value=value):
            return deviance(fit, y, covariance(*np.insert(x, at, np.clip(value, -1e4, 1e4))))

        least = min(minimize(held, np.delete(start, at), method="Nelder-Mead").fun for start in product(*starts))
        assert least < 3.85 if abs(value) in (0, 1, np.inf) else least == pytest.approx(3.8415, abs=0.01), (at, value)


def folded(value):
    return 0.9999 * abs((value + 1) % 2 - 1)


@pytest.mark.parametrize("seed", [4, 6])
def test_serial_correlation_that_has_run_out_to_zero(seed):
    table, time, y = study(seed)
    fit = mb.lme("y ~ 1", table, random="~ 1 | id", correlation=mb.corCAR1(form="~ time | id"), method="ML")
    assert fit.boundary == [("correlation", "Phi")]
    lag = np.abs(time[:, :, None] - time[:, None])
    check_limits(fit, y, lambda sd, phi, sigma: sd**2 + sigma**2 * folded(phi) ** lag, [[0.7], [0, 0.2], [1]])


@pytest.mark.parametrize("seed", [0, 12])
def test_a_random_slope_whose_correlation_is_one(seed):
    table, time, y = study(seed)
    fit = mb.lme("y ~ 1", table, random="~ time | id", method="ML")
    assert abs(fit.estimates.iloc[3]) == 1

    def covariance(first, second, correlation, sigma):
        t, s, both = time[:, :, None], time[:, None], abs(first * second) * (1 - 2 * folded((1 - correlation) / 2))
        return first**2 + both * (t + s) + second**2 * t * s + sigma**2 * np.eye(time.shape[1])

    check_limits(fit, y, covariance, [[0.05, 0.7], [0.15], [-0.8, 0.8], [1]])


def test_a_power_that_a_constant_may_swamp_is_free():
    table = study(1, subjects=25)[0].assign(age=np.linspace(30, 70, 150))
    limits = mb.gls("y ~ 1", table, weights=mb.varConstPower(form="~ age")).intervals(method="profile")
    assert limits.loc[("variance", "const"), "upper"] == np.inf
    assert limits.loc[("variance", "power"), "lower"] < -10
