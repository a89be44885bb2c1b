"""A factor with many levels, each of which holds whole groups, as sites hold subjects.

Its coefficients can be eliminated level by level, like random intercepts, so that an iteration costs the same however
many levels there are. Only the results need the whole design.
"""

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.regression import Regression

FEWEST_LEVELS = 40


class NestingFactor:
    """`levels` has each block's level, and `others` is the regression on the other columns, within the levels."""

    def __init__(self, whole: Regression, columns: Array, response: Array, codes: Indices, starts: Indices) -> None:
        counts = np.bincount(codes)
        table = np.array([line - (np.bincount(codes, line) / counts)[codes] for line in (*columns.T, response)])
        self.levels = codes[starts]
        self.others = others = Regression(table[:-1].T, table[-1], [""] * columns.shape[1])
        # With independent rows, both designs must give the restricted likelihood the same determinant.
        others.absorbed, others.log_volume = len(counts), whole.log_volume + np.log(whole.rows / counts).sum() / 2
