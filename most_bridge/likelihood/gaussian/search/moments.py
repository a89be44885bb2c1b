"""A moment estimate of the random effects' covariance, which starts the search a few steps from its end."""

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.gaussian.batched import inverse_cholesky, product, transposed
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood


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
