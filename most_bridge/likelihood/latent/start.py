"""Starting values, from the covariances of the scores of the model without latent variables."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Optimum
from most_bridge.likelihood.gaussian.search.rivals import PERSISTENT, is_beyond_chance
from most_bridge.likelihood.latent.families import Binomial, Poisson
from most_bridge.likelihood.latent.objective import LatentObjective
from most_bridge.structures.correlation import Hint

LARGE_EFFECT = 2.3  # on the working scale: a standard deviation of 5
# For each row, a chi-squared that the error of Laplace's approximation can make.
SLIGHT = 0.03


def score_covariances(objective: LatentObjective, eta: Array) -> tuple[float, float, float]:
    """Rough covariances of the predictor: of a row with itself, with its neighbour, and with the rest of its block."""
    family, blocks = objective.laplace.family, objective.laplace.blocks
    score, weight = family.score_and_weight(eta, 0.0)
    if isinstance(family, Poisson):
        # On the log scale, and evenly weighted, so that a few large counts do not decide.
        score, weight = score / (1 + weight), weight / (1 + weight)
        noise = weight * (1 - weight)
    else:
        noise = weight * (not objective.gaussian)
    follows = np.ones(len(eta))
    follows[blocks.starts] = 0
    sums = []
    for each in (score, weight):
        own, near, totals = each @ each, (each[1:] * follows[1:]) @ each[:-1], blocks.total(each)
        sums.append(np.array([own, near, totals @ totals - own]))
    sums[0][0] -= noise.sum()
    found = sums[0] / np.maximum(sums[1], 1e-10)
    if isinstance(family, Poisson):
        found = np.log1p(np.maximum(found, -0.5))
    if isinstance(family, Binomial) and family.binary:
        found[0] = 1.3 * abs(found[1])  # A binary outcome's own variance says nothing of its predictor's.
    own, near, rest = found.tolist()
    return min(max(own, 0.02), 9.0), near, rest


def starting_values(objective: LatentObjective, coefficients: Array) -> Iterator[Array]:
    """The likeliest start, then others that give the variance to another part of the model."""
    coefficients = coefficients if objective.within is None else objective.within
    eta = objective.origin + coefficients @ objective.predictor.columns
    total, near, rest = score_covariances(objective, eta)
    correlation, levels = objective.correlation, len(objective.random)
    shared = min(max(rest * (0.7 if correlation else 1.0), 0.1 * total), (1 - 0.2 * objective.ratio**2) * total)
    shared = max(shared, total * (1 - 3 * objective.ratio**2)) * bool(levels)
    loose = (total - shared) * (0.25 if correlation else 1.0) * (objective.has_dispersion and not objective.alpha)
    process = total - shared - loose
    hint = Hint(min(max((near - shared) / max(process, 1e-12), -0.9), 0.9), 0.1 if levels else rest / total)
    if isinstance(objective.laplace.family, Poisson):
        coefficients = coefficients - (total - loose) / 2 * objective.predictor.tame.mean(axis=1)

    def start(shared: float, process: float, loose: float, values: Array) -> Array:
        x = np.zeros(objective.size)
        sizes = np.sqrt(np.maximum([shared / max(levels, 1), process, loose], 0)) / objective.ratio
        for level, span in zip(objective.random, objective.random_spans):
            x[span] = np.arcsinh(0.4 * sizes[0]) * level.diagonal
            x[span.start] = np.arcsinh(sizes[0])
        x[objective.sd_span], x[objective.dispersion_span] = np.arcsinh(sizes[1:])
        x[objective.fixed], x[objective.correlation_span] = coefficients, values
        return x

    candidates = [np.empty(0)] if correlation is None else correlation.starts(hint)
    for values in candidates[: None if len(candidates[0]) else 1]:
        yield start(shared, process, loose, values)
    if levels:
        yield start(2 * total, process, loose, candidates[0])
    if correlation is not None and (levels or loose):
        persistent = correlation.starts(Hint(0.9, 0.3))[correlation.has_start]
        yield start(0.05 * shared, 0.6 * total, 0.4 * total * objective.ratio**2, persistent)
    if correlation is not None and loose:
        # A process with little memory may do the dispersion's work.
        yield start(shared, process + loose, 0.02 * loose, correlation.starts(Hint(0.15, 0.0))[correlation.has_start])


def rival_starts(objective: LatentObjective, peak: Optimum) -> Iterator[Array]:
    """Starts with large random effects or a persistent process, if those move the coefficients beyond chance.

    A lagged outcome among the covariates can do their work at one peak and not at another.
    """
    if not (objective.fixed.stop and peak.converged):
        return
    large, points = np.maximum(np.abs(peak.x) + 1, LARGE_EFFECT), []
    if objective.random:
        points.append(x := peak.x.copy())
        for level, span in zip(objective.random, objective.random_spans):
            x[span] = large[span] * level.diagonal
    if (correlation := objective.correlation) is not None:
        points.append(x := peak.x.copy())
        x[objective.correlation_span] = correlation.starts(PERSISTENT)[correlation.has_start]
        x[objective.sd_span] = np.abs(x[objective.sd_span]) + 1
    for x in map(objective.box.clip, points):
        value, gradient = objective(x)
        if np.isfinite(value):
            slope, information = gradient[objective.fixed], objective.evaluate(x).system.quadratic_form
            _, step, failed = dposv(information(objective.predictor.tame), slope)
            if not failed and is_beyond_chance(step @ slope, len(step), SLIGHT * len(objective.origin)):
                yield np.append(x[objective.fixed] - step, x[len(step) :])
