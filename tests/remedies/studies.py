"""Small studies, and both likelihoods written out subject by subject."""

from functools import cache

import numpy as np
from scipy.special import expit
from scipy.stats import multivariate_normal

import most_bridge as mb
from validation.diagnosis_scenarios import LINEAR, ORDINAL, Scenario

WINDOW, VOLATILITY = {"memory": "window"}, {"volatility": "subject"}
BOTH = WINDOW | VOLATILITY
FAMILIES = ("gaussian", "logit")


def study(family, subjects=60, visits=6, seed=1, **changes):
    truth = (LINEAR if family == "gaussian" else ORDINAL) | {"kappa": 0.4, "sigma_v": 0.4} | changes
    return Scenario("", **truth).draw(np.random.default_rng(seed), subjects, visits)


def fit(table, family, formula="y ~ yprev + tx", loading="flat", **arguments):
    return mb.most(formula, table, subject="id", time="time", family=family, loading=loading, **arguments)


@cache
def with_both(family):
    return fit(study(family), family, **BOTH)


def windows(time, y, kappa):
    """For each follow-up, the weighted mean of the known outcomes before it; NaN if the last is unknown."""
    means = np.full(len(y), np.nan)
    for j in np.flatnonzero(~np.isnan(y[:-1])) + 1:
        known = np.flatnonzero(~np.isnan(y[:j]))
        means[j] = np.average(y[known], weights=kappa ** (time[j - 1] - time[known]))
    return means


def plain_loglik(table, family, estimates, u_count=71):
    """For `y ~ yprev + tx` with the decay or the flat loading."""
    at = estimates.droplevel(0)
    nodes, u = np.linspace(-7, 7, 71), np.linspace(-7, 7, u_count)
    masses, u_masses = (np.exp(-(each**2) / 2) / np.exp(-(each**2) / 2).sum() for each in (nodes, u))
    scales, total = np.exp(at.get("sigma_v", 0) * nodes), 0.0
    for _, rows in table.sort_values("time").groupby("id"):
        time, y = rows.time.to_numpy(), rows.y.to_numpy()
        mean = at["yprev"] * windows(time, y, at.get("kappa", 0)) + at["tx"] * rows.tx.to_numpy()
        used = ~np.isnan(mean + y)
        w_inf, rho = at.get("w_inf", 1), at.get("rho", 0)
        w = at["sigma_u"] * (w_inf + (1 - w_inf) * rho ** (time[used] - time[1]))
        if family == "gaussian":
            residual = (y - mean - at["(Intercept)"])[used]
            covariances = (np.outer(w, w) + (at["sigma"] * scale) ** 2 * np.eye(len(w)) for scale in scales)
            given = [multivariate_normal.pdf(residual, cov=covariance) for covariance in covariances]
        else:
            cuts = np.array([np.inf, *at.filter(like="y>="), -np.inf])
            level, shift = y[used].astype(int), mean[used] + np.outer(u, w)
            upper, lower = (expit((cuts[cut] + shift) / scales[:, None, None]) for cut in (level - 1, level))
            given = (upper - lower).prod(axis=2) @ u_masses
        total += np.log(masses @ given)
    return total
