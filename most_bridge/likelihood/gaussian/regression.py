"""The design and the response on a standard scale, which frees every fit from their units and origins."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dtrtri

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError
from most_bridge.likelihood.gaussian.batched import mixture

COLLINEAR = 1e-10
LARGEST_VALUE = 1e120


class Regression:
    """`standard` has a row for each column of the design, orthonormalised, and last the least-squares residual.

    Every row has mean square 1. Coefficients on that scale are called standard.
    """

    absorbed = 0  # further coefficients, whose columns have been projected out of these

    def __init__(self, design: Array, response: Array, names: Sequence[str], outcome: str = "The outcome") -> None:
        self.rows, self.size = design.shape
        if self.rows <= self.size:
            raise DataError(
                f"{self.rows} complete rows are too few for {self.size} coefficients. Simplify the formula."
            )
        table = np.empty((self.size + 1, self.rows))
        table[:-1], table[-1] = design.T, response
        # Beside an intercept, centring is exact and keeps the digits of columns such as dates.
        means = np.zeros(self.size + 1)
        lengths = np.sqrt(np.einsum("ij,ij->i", table, table))
        require_moderate(table, lengths, [*names, outcome])
        if self.size and (table[0] == 1).all():
            means[1:] = table[1:].mean(axis=1)
            table[1:] -= means[1:, None]
        root = _triangle(table)
        pivots = root.diagonal()
        lost = ~(pivots > np.maximum(COLLINEAR * np.sqrt((root**2).sum(axis=0)), 4e-15 * lengths))
        if lost[:-1].any():
            raise DataError(_collinearity(root, int(lost.argmax()), names))
        if lost[-1]:
            raise DataError(f"{outcome} is constant, or the formula fits it exactly: there is no variance to model.")
        inverse = dtrtri(root / np.sqrt(self.rows))[0]
        self.standard = mixture(inverse, table)
        self.scale = 1 / inverse[-1, -1]
        self.log_volume = float(np.log(pivots[:-1] / np.sqrt(self.rows)).sum())
        inverse = inverse * self.scale
        inverse[0] -= means @ inverse
        self.least_squares, self.transform = -inverse[:-1, -1], inverse[:-1, :-1]

    def coefficients(self, standard: Array) -> Array:
        return self.least_squares + self.transform @ standard

    def covariance(self, standard: Array) -> Array:
        return self.transform @ standard @ self.transform.T

    def restriction(self, chosen: Indices) -> tuple[Array, Array]:
        """Orthonormal rows `A` and a matrix `M`: the chosen coefficients are `least_squares + M A standard`."""
        rows, matrix = np.linalg.qr(self.transform[chosen].T)
        return rows.T, matrix.T


def require_moderate(table: Array, lengths: Array, names: Sequence[str]) -> None:
    """Refuse a row of `table` whose squares, or their reciprocals, would leave the range of a float."""
    for at in np.flatnonzero(~((lengths > 1 / LARGEST_VALUE) & (lengths < LARGEST_VALUE))):
        if largest := np.abs(table[at]).max():
            size = "large" if largest > 1 else "small"
            raise DataError(
                f"{names[int(at)]} is too {size} to square: its largest value is {largest:.3g}. Rescale it."
            )


def _triangle(table: Array) -> Array:
    """R of the QR decomposition of the table's rows, with a positive diagonal."""
    gram = table @ table.T
    try:
        # Cholesky is many times faster, and as good while the columns are far from collinear.
        root = np.linalg.cholesky(gram).T
        if (root.diagonal() ** 2 > 1e-5 * gram.diagonal()).all():
            return root
    except np.linalg.LinAlgError:
        pass
    root = np.linalg.qr(table.T, mode="r")
    return root * np.where(root.diagonal() < 0, -1, 1)[:, None]


def _collinearity(root: Array, column: int, names: Sequence[str]) -> str:
    lengths = np.linalg.norm(root, axis=0)
    weights = np.linalg.solve(root[:column, :column], root[:column, column]) * lengths[:column]
    partners = (
        [names[int(at)] for at in np.flatnonzero(np.abs(weights) > 1e-6 * lengths[column])] if lengths[column] else []
    )
    relation = f"a combination of {', '.join(partners[:6])}" if partners else "constant"
    return f"The design's column {names[column]} is {relation}, so its coefficient has no estimate. Remove the term."
