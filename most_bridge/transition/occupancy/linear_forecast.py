"""The distribution of a linear model's outcome over time: a mixture of normals, with derivatives by differences."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.transition.simulation.law import LinearLaw
from most_bridge.transition.simulation.process import AffineTerms, LinearProcess
from most_bridge.transition.simulation.visits import Visits

PATHS = 40_000
STEP = 1e-2  # in standard errors

# The means and standard deviations of the components, as occasions by components, and the components' weights.
Mixture = tuple[Array, Array, Array]


def is_normal(law: LinearLaw) -> bool:
    """Whether a subject's outcomes are jointly normal, given its baseline."""
    if law.remedies:
        return False
    return law.is_affine and (law.loading_design is None or law.lag not in law.loading_design.columns)


def mixture(law: LinearLaw, visits: Visits, weight: Array) -> Mixture:
    """One component for each subject where that is exact, and otherwise one for each of many simulated lags."""
    if not is_normal(law):
        return _sampled(law, visits, weight)
    lines = AffineTerms(law, visits)
    mean, effect, noise = np.asarray(visits.baseline), 0.0, 0.0
    means, variances = np.empty((2, *visits.planned.T.shape))
    for occasion, slope in enumerate(lines.slope[:, 0]):
        mean, loading = lines.at(occasion, mean)
        effect, noise = slope * effect + loading, slope**2 * noise + law.sigma**2
        means[occasion], variances[occasion] = mean, effect**2 + noise
    return means, np.sqrt(variances), weight


def _sampled(law: LinearLaw, visits: Visits, weight: Array) -> Mixture:
    """Paths come in mirrored pairs, and always from the same draws, so that differences are smooth."""
    pairs = -(-PATHS // (2 * len(weight)))
    who = np.tile(np.arange(len(weight)).repeat(pairs), 2)
    process = LinearProcess(law, visits.take(who))
    draws = np.random.default_rng(0).standard_normal((1 + visits.planned.shape[1], len(who) // 2))
    draws = np.hstack([draws, -draws])
    sd = law.sigma * np.exp((law.sigma_v or 0.0) * np.tile(np.random.default_rng(1).standard_normal(len(who) // 2), 2))
    means = process.follow(draws[0], sd * draws[1:]).T - sd * draws[1:]
    return means, np.broadcast_to(sd, means.shape), weight[who] / (2 * pairs)


def mixture_means(found: Mixture, steps: Indices) -> Array:
    return found[0][steps] @ found[2]


def mixture_quantiles(found: Mixture, steps: Indices, q: Array) -> Array:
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


def with_gradient(summary: Callable[[LinearLaw], Array], law: LinearLaw, root: Array | None) -> tuple[Array, Array]:
    """A summary, and its derivatives along the columns of `root`, in which the parameters' covariance is I."""
    value = summary(law).ravel()
    if root is None:
        return value, np.empty((len(value), 0))
    # A poorly determined loading can have a huge standard error, so its steps are also kept short in themselves.
    reach = np.abs(root[-2]) if law.loading is not None and law.loading.has_rho else np.zeros(root.shape[1])
    steps = STEP / np.maximum(reach, 1)
    slopes = [summary(_moved(law, change)) - summary(_moved(law, -change)) for change in (root * steps).T]
    return value, np.reshape(slopes, (len(steps), -1)).T / (2 * steps)


def _moved(law: LinearLaw, change: Array) -> LinearLaw:
    size = len(law.beta)
    beta, loading_x = law.beta + change[:size], law.loading_x + change[size + law.remedies : -1]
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
