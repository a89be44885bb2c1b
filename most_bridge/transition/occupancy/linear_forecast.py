"""The distribution of a linear model's outcome over time: a mixture of normals, exact or from simulated lags."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.structures.loading import TiedLoading
from most_bridge.transition.simulation.law import LinearLaw
from most_bridge.transition.simulation.process import LinearProcess
from most_bridge.transition.simulation.visits import Visits

PATHS = 40_000
STEP = 1e-2  # in standard errors
DESIGN_CELLS = 2_000_000

# The means and standard deviations of the components, as occasions by components, and the components' weights.
Mixture = tuple[Array, Array, Array]


def is_normal(law: LinearLaw) -> bool:
    """Whether a subject's outcomes are jointly normal, given its baseline."""
    if law.remedies:
        return False
    return law.is_affine and (law.loading_design is None or law.lag not in law.loading_design.columns)


def exact(
    law: LinearLaw, visits: Visits, weight: Array, steps: Indices, q: Array | None, root: Array | None
) -> tuple[Array, Array]:
    """The quantiles `q` or else the mean at some occasions, where each subject is one normal component.

    Also their derivatives along the columns of `root`, in which the parameters' covariance is I.
    """
    subjects, occasions = visits.planned.shape
    size = max(1, DESIGN_CELLS // (occasions * (law.size + 1)))
    pieces = [np.arange(first, min(first + size, subjects)) for first in range(0, subjects, size)]

    def moments(some: Indices, slopes: bool) -> Iterator[tuple[Array, Array]]:
        return _moments(law, visits if len(some) == subjects else visits.take(some), slopes)

    found = np.concatenate([list(moments(some, False)) for some in pieces], axis=2)
    means, sds = found[:, 0, :, 0], found[:, 1, :, 0]
    value = _summary((means, sds, weight), steps, q)
    if root is None:
        return value.ravel(), np.empty((value.size, 0))
    if q is None:
        by_mean = np.broadcast_to(weight, (len(steps), 1, subjects))
        by_sd = np.zeros(by_mean.shape)
    else:
        # A quantile moves with each component's own point there, in proportion to the component's density.
        z = (value[..., None] - means[steps, None]) / sds[steps, None]
        by_mean = np.exp(((z**2).min(axis=2, keepdims=True) - z**2) / 2) * weight / sds[steps, None]
        by_mean /= by_mean.sum(axis=2, keepdims=True)
        by_sd = by_mean * z
    gradient = np.zeros((*value.shape, law.size + 1))
    for some in pieces:
        for occasion, (mean, sd) in enumerate(moments(some, True)):
            for at in np.flatnonzero(steps == occasion):
                gradient[at] += by_mean[at][:, some] @ mean[:, 1:] + by_sd[at][:, some] @ sd[:, 1:]
    return value.ravel(), gradient.reshape(value.size, -1) @ root


def _moments(law: LinearLaw, visits: Visits, slopes: bool) -> Iterator[tuple[Array, Array]]:
    """Each occasion's means and SDs, a row for each subject: the value, then any derivatives, log sigma's last."""
    (subjects, occasions), baseline, size = visits.planned.shape, np.asarray(visits.baseline), len(law.beta)
    centre, reach = float(baseline.mean()), float(np.abs(baseline).max()) or 1.0
    frames = (visits.frame.assign({law.lag: np.full(visits.planned.size, lag)}) for lag in (centre, centre + reach))
    here, there = (law.terms(frame, visits.elapsed.ravel()) for frame in frames)
    level, slope, loading = lines = np.zeros((3, len(here.location), 1 + (law.size + 1) * slopes))
    level[:, 0], slope[:, 0], loading[:, 0] = here.location, (there.location - here.location) / reach, here.weight
    mean, effect, noise, fresh = np.zeros((4, subjects, lines.shape[2]))
    mean[:, 0], fresh[:, 0] = baseline, law.sigma**2
    if slopes:
        level[:, 1 : size + 1], slope[:, 1 : size + 1] = here.matrix, (there.matrix - here.matrix) / reach
        loading[:, size + 1 : -1], fresh[:, -1] = here.weight_slopes, 2 * law.sigma**2
        if isinstance(law.loading, TiedLoading):
            loading[:, 1:] -= slope[:, 1:] * (law.loading_x[1] * (visits.elapsed.reshape(-1, 1) > 0))
    origin = centre * (np.arange(lines.shape[2]) == 0)
    for start, phi, weight in lines.reshape(3, subjects, occasions, -1).transpose(2, 0, 1, 3):
        mean, effect = start + _times(phi, mean - origin), weight + _times(phi, effect)
        noise = fresh + _times(_times(phi, phi), noise)
        variance = _times(effect, effect) + noise
        sd = variance / (2 * np.sqrt(variance[:, :1]))
        sd[:, 0] *= 2
        yield mean, sd


def _times(left: Array, right: Array) -> Array:
    """The product of values that are followed by their derivatives."""
    product = left[:, :1] * right
    product[:, 1:] += left[:, 1:] * right[:, :1]
    return product


def sampled(
    law: LinearLaw, visits: Visits, weight: Array, steps: Indices, q: Array | None, root: Array | None
) -> tuple[Array, Array]:
    """The same, with a component for each of many simulated lags.

    Paths come in mirrored pairs, and always from the same draws, so that differences give the derivatives.
    """
    pairs = -(-PATHS // (2 * len(weight)))
    who = np.tile(np.arange(len(weight)).repeat(pairs), 2)
    draws = np.random.default_rng(0).standard_normal((1 + visits.planned.shape[1], len(who) // 2))
    draws, copies = np.hstack([draws, -draws]), visits.take(who)
    spreads = np.tile(np.random.default_rng(1).standard_normal(len(who) // 2), 2)

    def summary(law: LinearLaw) -> Array:
        process = LinearProcess(law, visits).take(who, copies)
        sd = law.sigma * np.exp((law.sigma_v or 0.0) * spreads)
        means = process.follow(draws[0], noise := sd * draws[1:]).T - noise
        return _summary((means, np.broadcast_to(sd, means.shape), weight[who] / (2 * pairs)), steps, q).ravel()

    value = summary(law)
    if root is None:
        return value, np.empty((len(value), 0))
    # A poorly determined loading can have a huge standard error, so its steps are also kept short in themselves.
    reach = np.abs(root[-2]) if law.loading is not None and law.loading.has_rho else np.zeros(root.shape[1])
    sizes = STEP / np.maximum(reach, 1)
    slopes = [summary(_moved(law, change)) - summary(_moved(law, -change)) for change in (root * sizes).T]
    return value, np.reshape(slopes, (len(sizes), -1)).T / (2 * sizes)


def _summary(found: Mixture, steps: Indices, q: Array | None) -> Array:
    return (found[0][steps] @ found[2])[:, None] if q is None else _quantiles(found, steps, q)


def _quantiles(found: Mixture, steps: Indices, q: Array) -> Array:
    """(times, quantiles), by Newton's method inside a shrinking bracket."""
    from scipy.special import ndtr, ndtri

    means, sds, weight = found[0][steps, None], found[1][steps, None], found[2]
    own = means + sds * ndtri(q)[:, None]
    low, high, x = own.min(axis=2), own.max(axis=2), own @ weight
    for _ in range(200):
        z = (x[..., None] - means) / sds
        excess, slope = ndtr(z) @ weight - q, (np.exp(-(z**2) / 2) / sds) @ weight / np.sqrt(2 * np.pi)
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        step = x - excess / np.maximum(slope, 1e-300)
        before, x = x, np.where((low <= step) & (step <= high), step, (low + high) / 2)
        if np.abs(x - before).max() <= 1e-9 * sds.min():
            break
    return x


def _moved(law: LinearLaw, change: Array) -> LinearLaw:
    size = len(law.beta)
    beta, loading_x = law.beta + change[:size], law.loading_x + change[size + law.remedies : -1]
    if law.is_affine:
        law = replace(law, lag_slope=None)  # A tied loading then follows the moved coefficients.
    if law.window is not None:
        law = replace(law, kappa_x=float(np.clip(law.kappa_x + change[size], 0, law.window.fading.upper)))
    if law.sigma_v is not None:
        law = replace(law, sigma_v=law.sigma_v + change[size + law.remedies - 1])
    if law.loading is not None:
        loading_x = law.loading.box.clip(loading_x)
    return replace(law, beta=beta, loading_x=loading_x, sigma=law.sigma * np.exp(change[-1]))


def covariance_root(fit: Any) -> Array:
    """A root of the joint covariance of a linear fit's coefficients, `loading_x` and log sigma.

    It is taken in the fit's standardised coordinates, where a covariate far from 0 costs no digits.
    """
    objective, size, scales = fit.objective, len(fit.params), 0 if fit.loading is None else fit.loading.scales

    def standardised(x: Array) -> Array:
        growth, loading = x[-1] - fit.x[-1], x[objective.loading_span].copy()
        loading[:scales] *= np.exp(growth)
        return np.concatenate([objective.evaluate(x).coefficients, loading, [growth]])

    slopes = fit.surface.differences(standardised, size + len(fit.loading_x) + 1)
    covariance = slopes @ fit.surface.covariance @ slopes.T
    covariance[:size, :size] += fit.evaluation.covariance * fit.evaluation.variance
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))
    root[:size] = objective.likelihood.regression.transform @ root[:size]
    root[size : size + scales] *= fit.sigma
    return root
