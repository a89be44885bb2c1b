"""The variances and correlations that a linear transition model implies, after Frank Harrell.

    y_j = mean_j + phi_j y_(j-1) + w_j u + e_j,    u ~ N(0, sigma_u^2),  e_j ~ N(0, sigma^2)

`A_j` is how much of `u` has reached `y_j`, and `N_j` is the variance that the errors have left in it:

    A_j = phi_j A_(j-1) + w_j          N_j = phi_j^2 N_(j-1) + sigma^2
    Cov(y_j, y_l) = sigma_u^2 A_j A_l + phi_(j+1) ... phi_l N_j     for j <= l
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past, require_choice
from most_bridge.structures.base import numbers

BASELINES = ("fresh", "stationary")
MAX_VISITS = 5_000


@dataclass(frozen=True, eq=False)
class Implied:
    """`table` has one row per visit: phi, w, A, N, variance, and the subject's share `k` of that variance."""

    table: pd.DataFrame
    covariance: pd.DataFrame
    correlation: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.table.round(4)}\n\nCorrelations:\n{self.correlation.round(3)}"

    def _repr_html_(self) -> str:
        return f"{self.table.round(4)._repr_html_()}<h5>Correlations</h5>{self.correlation.round(3)._repr_html_()}"


def implied(
    times: Any, *, phi: Any, w: Any = 1.0, sigma_u: float = 0.0, sigma: float = 1.0, baseline: str = "fresh"
) -> Implied:
    """The moments at the follow-up `times`. `phi` and `w` are each one number, or one for every visit.

    A "fresh" baseline is conditioned on. A "stationary" one is drawn from the process as it would be had it always run
    with the first visit's `phi` and `w`.
    """
    require_choice("baseline", baseline, BASELINES)
    at = visit_times(times, MAX_VISITS)
    slopes, weights = _by_visit(phi, "phi", len(at)), _by_visit(w, "w", len(at))
    sigma_u, sigma = one_number(sigma_u, "sigma_u"), one_number(sigma, "sigma")
    if sigma_u < 0 or sigma <= 0:
        raise SpecError(f"sigma_u must be at least 0 and sigma above 0, not {sigma_u:g} and {sigma:g}.")
    if baseline == "stationary" and abs(slopes[0]) >= 1:
        raise SpecError(f'With phi = {slopes[0]:g} the process has no stationary state. Use baseline="fresh".')
    with np.errstate(all="ignore"):
        reached, noise, covariance = moments(slopes, sigma_u / sigma * weights, baseline == "stationary")
        correlation, variance = correlation_of(covariance), np.diag(covariance)
        columns = {
            "phi": slopes,
            "w": weights,
            "A": _accumulate(slopes, weights, baseline == "stationary"),
            "N": noise * sigma * sigma,
            "variance": variance * sigma * sigma,
            "k": reached**2 / variance,
        }
    if not (np.isfinite(list(columns.values())).all() and np.isfinite(correlation).all()):
        raise SpecError("The variances overflow. Use fewer visits, smaller scales, or a phi between -1 and 1.")
    index = pd.Index(at, name="time")
    matrices = (pd.DataFrame(matrix, index, index) for matrix in (covariance * sigma * sigma, correlation))
    return Implied(pd.DataFrame(columns, index), *matrices)


def implied_by_fit(fit: Any, times: Any = None, *, baseline: str = "fresh", at: Any = None) -> Implied:
    """The same for a linear `most` fit, by default at the visits that its subjects share.

    Where the lag effect or the loading depends on a covariate, `at` gives its value, or one value for each visit.
    """
    from most_bridge.transition.closed_forms_of_fit import lag_effect_and_loading

    visits, phi, loading = lag_effect_and_loading(fit, times, at)
    sigma_u = float(abs(loading[0]) or np.abs(loading).max())
    w = loading / np.copysign(sigma_u, loading[0]) if sigma_u else loading
    return implied(visits, phi=phi, w=w, sigma_u=sigma_u, sigma=fit.sigma, baseline=baseline)


def floor_from_ratio(r: float, phi: float) -> float:
    """The floor `k` that a flat loading with `r = sigma_u^2 / sigma^2` gives, beside a constant lag effect `phi`."""
    r = one_number(r, "r")
    if r < 0:
        raise SpecError(f"r is a ratio of variances, so it is at least 0, not {r:g}.")
    return r / (r + _even_ratio(phi))


def ratio_from_floor(k: float, phi: float) -> float:
    """The `r = sigma_u^2 / sigma^2` that a flat loading needs for a floor `k`, beside a constant lag effect `phi`."""
    k = one_number(k, "k")
    if not 0 <= k < 1:
        raise SpecError(f"k must be at least 0 and below 1, not {k:g}.")
    return k / (1 - k) * _even_ratio(phi)


def _even_ratio(phi: float) -> float:
    """The `r` at which the floor is one half."""
    phi = one_number(phi, "phi")
    if not -1 < phi < 1:
        raise SpecError(f"A floor exists only for phi between -1 and 1, not {phi:g}.")
    return (1 - phi) / (1 + phi)


def moments(phi: Array, loading: Array, stationary: bool) -> tuple[Array, Array, Array]:
    """`sigma_u A`, `N` and the covariance for `sigma = 1`, given `sigma_u w`.

    Visits lie along the last axis. Other axes and complex numbers pass through, for derivatives by a complex step.
    """
    reached, noise = _accumulate(phi, loading, stationary), _accumulate(phi**2, np.ones_like(phi), stationary)
    serial = np.zeros((*noise.shape, noise.shape[-1]), dtype=noise.dtype)
    for visit in range(noise.shape[-1]):
        before = phi[..., visit, None] * serial[..., visit - 1, :visit]
        serial[..., visit, :visit] = serial[..., :visit, visit] = before
        serial[..., visit, visit] = noise[..., visit]
    return reached, noise, serial + reached[..., :, None] * reached[..., None, :]


def _accumulate(factor: Array, added: Array, stationary: bool) -> Array:
    """`x_j = factor_j x_(j-1) + added_j`, from 0 or from the fixed point of the first step."""
    series = np.empty(factor.shape, dtype=np.result_type(factor, added))
    value = added[..., 0] / (1 - factor[..., 0]) if stationary else 0.0
    for visit in range(factor.shape[-1]):
        series[..., visit] = value = factor[..., visit] * value + added[..., visit]
    return series


def correlation_of(covariance: Array) -> Array:
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return covariance / sd[..., :, None] / sd[..., None, :]


def visit_times(times: Any, limit: int) -> Array:
    if hasattr(times, "__len__") and getattr(times, "ndim", 1) > 0:
        refuse_past(limit, len(times), "The number of visits", "Use fewer times.")
    at = np.array(numbers(times, "times"))
    if not len(at) or (np.diff(at) <= 0).any():
        raise SpecError(f"times must list the follow-up times in rising order, not {times!r:.80}.")
    return at


def one_number(value: Any, name: str) -> float:
    values = numbers(value, name)
    if len(values) != 1:
        raise SpecError(f"{name} must be one number, not {value!r:.60}.")
    return values[0]


def _by_visit(value: Any, name: str, visits: int) -> Array:
    values = numbers(value, name)
    if len(values) not in (1, visits):
        raise SpecError(f"{name} must be one number, or one for each of the {visits} times; it has {len(values)}.")
    return np.full(visits, values)
