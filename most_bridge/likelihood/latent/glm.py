"""The model without latent variables, which starts every fit and shows whether the coefficients are finite."""

from collections.abc import Sequence

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.latent.families import SATURATED, Family, Gaussian

MOST_STEPS = 100
BEYOND_REACH = 600.0


class Predictor:
    """The fixed part of the predictor, as `origin + x columns` for orthonormal columns.

    A Gaussian outcome's predictor is in units of `unit`, its residual standard deviation. Otherwise `unit` is 1.
    """

    def __init__(self, family: Family, design: Array, offset: Array | float, names: Sequence[str], outcome: str):
        regression = Regression(design, family.initial - offset, names, outcome)
        self.unit = float(regression.scale) if isinstance(family, Gaussian) else 1.0
        self.columns, self.residuals = regression.standard[:-1], regression.standard[-1]
        self.origin = family.initial - regression.scale * self.residuals
        self.base, self.transform = regression.least_squares, regression.transform * (self.unit / regression.scale)
        self.tame = self.columns  # without any wild values, which add nothing to a curvature

    def coefficients(self, x: Array) -> Array:
        return self.base + self.transform @ x

    def saturated(self, mean: Array) -> Array:
        """A wild row's predictor stays put once no latent variable could bring it back."""
        return mean if self.tame is self.columns else np.clip(mean, -BEYOND_REACH, BEYOND_REACH)

    def working(self, coefficients: Array) -> Array:
        return np.linalg.solve(self.transform, coefficients - self.base)

    def independent_fit(self, family: Family, alpha: float = 0.0, tolerance: float = 1e-3) -> tuple[Array, bool]:
        """The generalised linear model's `x` and True or, if that is infinite, the direction in which and False.

        Where it is infinite, so is that of every model with latent variables.
        """
        x, eta = np.zeros(len(self.columns)), self.origin
        if isinstance(family, Gaussian) or not len(x):
            return x, True
        with np.errstate(all="ignore"):
            for _ in range(MOST_STEPS):
                score, weight = family.score_and_weight(eta, alpha)
                weighted = self.columns * np.sqrt(weight)
                information = weighted @ weighted.T
                information[np.diag_indices(len(x))] *= 1 + 1e-12
                direction = np.linalg.solve(information, self.columns @ score)
                step = direction @ self.columns
                size = np.abs(step if self.tame is self.columns else direction @ self.tame).max()
                if size < tolerance:
                    return x + direction, True
                if size > 0.1 and self._is_endless(family, step / size):
                    break
                ends = np.clip([eta, eta + step], -SATURATED, family.highest)
                length = max(np.abs(ends[1] - ends[0]).max(), 1.0)
                x = x + direction * ((1 + np.log(length)) / length)
                eta = self.origin + x @ self.columns
        return direction, False

    def extend(self, x: Array, excess: Array) -> None:
        """Add the `excess` of wild values to the design, and put the origin at `x`, where their rows are saturated."""
        self.base = self.coefficients(x)
        self.origin = self.origin + x @ self.columns + excess @ self.base
        self.columns = self.columns + (excess @ self.transform).T

    @staticmethod
    def _is_endless(family: Family, direction: Array) -> bool:
        """Whether every row's likelihood rises, or stays, however far the predictor goes this way."""
        if (direction[family.y > 0] < -1e-7).any():
            return False
        return not (direction[getattr(family, "failures", np.ones(len(direction))) > 0] > 1e-7).any()

    def moved_by(self, direction: Array) -> Mask:
        """The coefficients that move with a direction of `x`."""
        shares = np.abs(self.transform @ direction) / np.linalg.norm(self.transform, axis=1)
        return ~(shares < 1e-3 * shares.max())
