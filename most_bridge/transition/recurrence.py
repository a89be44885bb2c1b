"""First-order recurrences, without a loop in Python."""

import numpy as np
from scipy.linalg.lapack import dtbtrs

from most_bridge.arrays import Array


def recurrence(multipliers: Array, inputs: Array) -> Array:
    """`x[i] = multipliers[i] x[i - 1] + inputs[i]`, along the last axis. A multiplier of 0 starts a new series."""
    bands = np.zeros((len(multipliers), 2))
    bands[:-1, 1] = -multipliers[1:]
    return dtbtrs(bands.T, np.atleast_2d(inputs).T, uplo="L", diag="U")[0].T.reshape(inputs.shape)
