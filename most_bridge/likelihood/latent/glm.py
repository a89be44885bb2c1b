"""The model without latent variables, which starts every fit and shows whether the coefficients are finite."""

from collections.abc import Sequence

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.latent.families import SATURATED, Family, Gaussian

MOST_STEPS = 100


class Predictor:
    """The fixed part of the predictor, as `origin + x columns` for orthonormal columns.

    A Gaussian outcome's predictor is in units of `unit`, its residual standard deviation. Otherwise `unit` is 1.
    """

    def __init__(self, family: Family, design: Array, offset: Array | float, names: Sequence[str], outcome: str):
        regression = Regression(design, family.initial - offset, names, outcome)
        self.names, self.outcome = names, outcome
        self.unit = float(regression.scale) if isinstance(family, Gaussian) else 1.0
        self.columns, self.residuals = regression.standard[:-1], regression.standard[-1]
        self.origin = family.initial - regression.scale * self.residuals
        self.base, self.transform = regression.least_squares, regression.transform * (self.unit / regression.scale)

    def coefficients(self, x: Array) -> Array:
        return self.base + self.transform @ x

    def working(self, coefficients: Array) -> Array:
        return np.linalg.solve(self.transform, coefficients - self.base)

    def independent_fit(self, family: Family, alpha: float = 0.0, tolerance: float = 1e-3) -> Array:
        """The generalised linear model's `x`. Where it is infinite, so is that of every model with latent variables."""
        x, eta = np.zeros(len(self.columns)), self.origin
        if isinstance(family, Gaussian) or not len(x):
            return x
        with np.errstate(all="ignore"):
            for _ in range(MOST_STEPS):
                score, weight = family.score_and_weight(eta, alpha)
                information = (self.columns * weight) @ self.columns.T
                information[np.diag_indices(len(x))] *= 1 + 1e-12
                direction = np.linalg.solve(information, self.columns @ score)
                step = direction @ self.columns
                size = np.abs(step).max()
                if size < tolerance:
                    return x + direction
                if size > 0.1 and self._is_endless(family, step / size):
                    break
                ends = np.clip([eta, eta + step], -SATURATED, family.highest)
                length = max(np.abs(ends[1] - ends[0]).max(), 1.0)
                x = x + direction * ((1 + np.log(length)) / length)
                eta = self.origin + x @ self.columns
        raise DataError(self._separation(direction))

    @staticmethod
    def _is_endless(family: Family, direction: Array) -> bool:
        """Whether every row's likelihood rises, or stays, however far the predictor goes this way."""
        if (direction[family.y > 0] < -1e-7).any():
            return False
        return not (direction[getattr(family, "failures", np.ones(len(direction))) > 0] > 1e-7).any()

    def _separation(self, direction: Array) -> str:
        shares = np.abs(self.transform @ direction) / np.linalg.norm(self.transform, axis=1)
        names = [name for name, share in zip(self.names, shares) if not share < 1e-3 * shares.max()]
        return (
            f"{self.outcome} is separated by {', '.join(names[:8])}: some rows are predicted perfectly, as when a "
            "level has no events, so a coefficient is infinite. Merge such levels, or remove the term."
        )
