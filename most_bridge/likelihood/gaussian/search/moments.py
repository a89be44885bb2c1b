"""Closed forms for one level of random effects, which start the search a few steps from its end."""

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import MANY_PARAMETERS
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, product, transposed
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective


def moment_covariance(likelihood: GaussianLikelihood) -> Array | None:
    """The spread of the groups' own least-squares coefficients, less their sampling variance, over sigma^2.

    None unless there is one level of random effects, whose groups are the blocks, with rows to spare.
    """
    size, weights = likelihood.random, likelihood.weights
    spare = likelihood.regression.rows - weights.sum() * size
    if likelihood.nestings != [None] or spare < 0.2 * likelihood.regression.rows:
        return None
    cross, gram = likelihood.plain_products
    inverse = inverse_cholesky(cross[:, :size] + 1e-6 * np.eye(size)[:, :, None])
    projected = product(inverse, cross[:, -1:])
    variance = (gram[-1, -1] - (projected**2).sum()) / spare
    if not variance > 0:
        return None
    own, sampling = product(transposed(inverse), projected)[:, 0], product(transposed(inverse), inverse)
    # A group too small to determine its coefficients has no say.
    trust = (1 + sampling.trace()) ** -2
    spread = ((own * trust) @ own.T / variance - sampling @ (trust * weights)) / (trust @ weights)
    values, vectors = np.linalg.eigh(spread)
    return (vectors * np.maximum(values, 0.03)) @ vectors.T


def expected_curvature(objective: LinearObjective, x: Array) -> Array | None:
    """Fisher's information with sigma profiled out, where one level of several random effects is all there is."""
    likelihood = objective.likelihood
    if likelihood.nestings != [None] or objective.correlation is not None or objective.variance or objective.sigma:
        return None
    if objective.size < 2 or likelihood.random > MANY_PARAMETERS or likelihood.absorbed is not None:
        return None
    level, size = objective.random[0], likelihood.random
    factor, own = level.factor(x), likelihood.plain_products[0][:, :size]
    scaled = (factor.T @ own.reshape(size, -1)).reshape(own.shape)
    reduced = product(inverse_cholesky(factor.T @ scaled + np.eye(size)[:, :, None]), scaled)
    seen = (own - product(transposed(reduced), reduced)).reshape(size * size, -1)  # Z' V^-1 Z
    changes = (level.basis * np.cosh(x)[:, None]).reshape(-1, size, size) @ factor.T
    changes = (changes + changes.mT).reshape(len(x), -1)
    pairs = ((seen * likelihood.weights) @ seen.T).reshape((size,) * 4).transpose(1, 2, 3, 0).reshape(size * size, -1)
    traces = changes @ (seen @ likelihood.weights)
    return (changes @ pairs @ changes.T - np.outer(traces, traces / likelihood.regression.rows)) / 2
