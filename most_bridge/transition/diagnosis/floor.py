"""The corFloorExp fit of a real study's residuals."""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.search.strategy import WELL_DETERMINED, solve, starting_values
from most_bridge.structures.floor import corFloorExp
from most_bridge.structures.schedule import Schedule, series_starts


@dataclass(frozen=True)
class Floor:
    """A corFloorExp fit by REML: its k, a and b, and their working values."""

    values: Array
    x: Array
    well_determined: bool = False
    repaired: bool = False

    @property
    def notes(self) -> list[str]:
        notes = {
            "The floor k is on its boundary, at 0.": self.values[0] == 0,
            "The data determine k, a and b poorly: other values fit almost as well.": not self.well_determined,
            "The correlation matrix at this k, a and b is not positive definite, and was repaired.": self.repaired,
        }
        return [note for note, applies in notes.items() if applies]


def fit_floor(residuals: Array, subjects: Indices, times: Array) -> Floor:
    """What `gls(residual ~ 1)` does, for rows sorted by subject and time."""
    starts = series_starts(subjects)
    regression = Regression(np.ones((len(residuals), 1)), residuals, ["(Intercept)"])
    correlation = corFloorExp().bind(Schedule(times[:, None], starts))
    likelihood = GaussianLikelihood(regression, starts, correlation=correlation, restricted=True, keys=[])
    objective = LinearObjective(likelihood, correlation=correlation)
    solution = solve(objective, starting_values(objective, (), starts))
    if not solution.optimum.converged:
        raise ConvergenceError(f"The corFloorExp fit did not converge: {solution.optimum.message}.")
    x, curvature = solution.optimum.x, solution.optimum.curvature
    is_firm = curvature is not None and bool(np.linalg.eigvalsh(curvature)[0] > WELL_DETERMINED)
    return Floor(correlation.natural(x), x, is_firm, solution.objective.repair)
