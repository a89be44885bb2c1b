"""Rows with a covariate so far beyond the rest that they are predicted perfectly.

Such a row sets the covariate's scale, on which all the other rows look alike, so it passes for separation.
"""

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.errors import DataError
from most_bridge.likelihood.ordinal.independent import IndependentLikelihood

# In multiples of the range of the rows that still move the likelihood.
WILD = 100.0


def tamed(matrix: Array, counted: Mask, separated: Mask) -> Array | None:
    """The design with the wild values of `separated` columns moved to the edge of the `counted` rows' range, if any."""
    if not counted.any():
        return None
    low, high = matrix[counted].min(axis=0), matrix[counted].max(axis=0)
    near = np.clip(matrix, low, high)
    wild = (np.abs(matrix - near) > WILD * (high - low)) & (high > low) & separated
    return np.where(wild, near, matrix) if wild.any() else None


def start_from_tamed(tame: IndependentLikelihood, wild: IndependentLikelihood, culprit: str) -> Array:
    """The tamed rows' optimum, provided that the wild values agree with it."""
    optimum = tame.solve(tame.start(), tolerance=1e-2).optimum
    if not wild.loglik(optimum.x) > -optimum.value - 1:
        raise DataError(
            f"{culprit}, so far beyond the other rows and against their trend that its coefficient cannot be told "
            "from 0. Correct that value, or transform the column."
        )
    return optimum.x
