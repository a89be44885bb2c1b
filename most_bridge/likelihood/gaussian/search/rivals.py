"""Starts for a second peak, where a covariate can do the covariance's work.

A lagged outcome carries its subject's level and recent past. It explains persistence at one peak, and the random
effects or the correlation do at another. Such a covariate has another coefficient among the changes within series.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Optimum
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.search.starts import with_moments
from most_bridge.structures.correlation import Hint

LARGE_EFFECT = 4.0  # on the working scale: 27 residual SDs
PERSISTENT, FLEETING = Hint(0.98, 0.9), Hint(0.05, 0.0)
# A lagged outcome explains about a quarter to a half of the changes in the residuals.
SLIGHT = 0.1


def is_beyond_chance(chi_squared: float, coefficients: int, slight: float) -> bool:
    """For the shift in the coefficients when the level of each series is set free. A `slight` one makes no peak."""
    return bool(chi_squared > 6 + coefficients + slight)


def rival_starts(objective: LinearObjective, peak: Optimum) -> Iterator[Array]:
    likelihood, correlation = objective.likelihood.absorbed or objective.likelihood, objective.correlation
    span = objective.correlation_span
    if not (peak.converged and span.stop and likelihood.regression.size):
        return
    with np.errstate(all="ignore"):
        here = peak.detail or likelihood.evaluate(objective.point(peak.x)[0], derivatives=False)
        within = _within_series(likelihood, here.coefficients)
    if within is None:
        return
    if correlation is not None and span.stop > span.start:
        for hint in (PERSISTENT, FLEETING):
            values = correlation.starts(hint)[correlation.has_start]
            yield np.concatenate([peak.x[: span.start], values, peak.x[span.stop :]])
    if objective.random:
        diagonal = np.concatenate([level.diagonal for level in objective.random]) > 0
        rest = peak.x[span.start :]
        yield with_moments(objective, likelihood.at_coefficients(within), np.append(LARGE_EFFECT * diagonal, rest))
        # One large effect, of which the others are multiples.
        for multiple in (0, 1, -1)[: 1 if diagonal.all() else 3]:
            yield np.concatenate([[LARGE_EFFECT], np.where(diagonal, 0.3, multiple * (LARGE_EFFECT - 1))[1:], rest])


def _within_series(likelihood: GaussianLikelihood, coefficients: Array) -> Array | None:
    """The coefficients that the changes between neighbouring rows give, if they are not these."""
    size, gram = len(coefficients), np.zeros((len(coefficients) + 1,) * 2)
    for batch, data in zip(likelihood.layout.batches, likelihood.data):
        changes = data[likelihood.random :, 1:] - data[likelihood.random :, :-1]
        changes = (changes if batch.live is None else changes * batch.live[1:]).reshape(size + 1, -1)
        gram += changes @ changes.T
    residual = np.append(-coefficients, 1.0)
    products = gram @ residual
    # A column that never changes within a series keeps its coefficient.
    _, shift, failed = dposv(gram[:-1, :-1] + (1e-9 * gram.trace()) * np.eye(size), products[:-1])
    pairs = likelihood.regression.rows - likelihood.weights.sum()
    differs = not failed and is_beyond_chance(
        pairs * (shift @ products[:-1]) / (residual @ products), size, SLIGHT * pairs
    )
    return coefficients + shift if differs else None
