"""A search on the residuals alone, which spares a wide design most of its costly evaluations."""

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import MANY_PARAMETERS, Box, Detailed, minimise
from most_bridge.likelihood.gaussian.objective import LinearObjective

FEWEST_COLUMNS = 50
# With fewer rows for each column, the residuals are too poor a stand-in for the errors.
ROWS_PER_COLUMN = 4
# The slope that the design adds is known only near the start.
REACH = 1.0


def rehearsed(objective: LinearObjective, start: Array) -> tuple[Array, Array | None]:
    """A point near the optimum and the curvature there, or `start` and None where that would save nothing."""
    likelihood = objective.likelihood.absorbed or objective.likelihood
    columns, cells = likelihood.regression.size, likelihood.layout.batches[-1].cells.stop
    if not FEWEST_COLUMNS <= columns <= cells / ROWS_PER_COLUMN or objective.size > MANY_PARAMETERS:
        return start, None
    with np.errstate(all="ignore"):
        value, gradient = whole = objective(start)
        if not (isinstance(whole, Detailed) and np.isfinite(value + gradient.sum())):
            return start, None
        coefficients, share = whole.detail.coefficients, 1.0
        if likelihood.restricted:
            # Residuals are smaller than the errors. With a standard error added to each coefficient, they are not.
            signs = np.random.default_rng(0).choice([-1.0, 1.0], columns)
            coefficients = coefficients + signs @ whole.detail.root * np.sqrt(whole.detail.variance)
            share -= columns / likelihood.regression.rows
        narrow = objective.variant(likelihood=likelihood.at_coefficients(coefficients))
        tilt = gradient - share * narrow(start)[1]

    def tilted(x: Array) -> tuple[float, Array]:
        value, gradient = narrow(x)
        return share * value + tilt @ (x - start), share * gradient + tilt

    near = Box(objective.box.clip(start - REACH), objective.box.clip(start + REACH))
    found = minimise(tilted, start, near, tolerance=1e-3, max_iterations=15)
    return (found.x, found.curvature) if found.converged and not near.touches(found.x).any() else (start, None)
