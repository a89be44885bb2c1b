"""Rows with a covariate so far beyond the rest that they are predicted perfectly.

Such a row sets the covariate's scale, on which all the other rows look alike, so it passes for separation.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Mask
from most_bridge.errors import DataError

# In multiples of the range of the rows that still move the likelihood.
WILD = 100.0
# In multiples of a column's typical distance from its median. Further out, a value can pass for separation.
FAR_OUT = 1e5


def tamed(matrix: Array, counted: Mask, separated: Mask) -> Array | None:
    """The design with the wild values of `separated` columns moved to the edge of the `counted` rows' range, if any."""
    if not counted.any():
        return None
    low, high = matrix[counted].min(axis=0), matrix[counted].max(axis=0)
    near = np.clip(matrix, low, high)
    wild = (np.abs(matrix - near) > WILD * (high - low)) & (high > low) & separated
    return np.where(wild, near, matrix) if wild.any() else None


def require_agreement(loss: float, matrix: Array, tame: Array, names: Sequence[str], index: pd.Index) -> None:
    """`loss` is the log-likelihood that the wild values cost at the estimates from the `tame` ones."""
    if not loss < 1:
        row, column = np.unravel_index(np.abs(matrix - tame).argmax(), matrix.shape)
        raise DataError(
            f"{names[int(column)]} is {matrix[row, column]:g} in the row with index {index[row]}, so far beyond the "
            "other rows and against their trend that its coefficient cannot be told from 0. Correct that value, or "
            "transform the column."
        )


def refuse_wild_partial(matrix: Array, names: Sequence[str], index: pd.Index) -> None:
    """A partial term's value cannot be tamed: the row's cuts must stay in order at the value itself."""
    for name, column in dict(zip(names, matrix.T)).items():
        distance = np.abs(column - np.median(column))
        row = int(distance.argmax())
        if distance[row] > FAR_OUT * np.median(distance[distance > 0]):
            raise DataError(
                f"{name} is {column[row]:g} in the row with index {index[row]}, so far beyond the other rows that its "
                "partial effect cannot be estimated. Correct that value, or transform the column."
            )
