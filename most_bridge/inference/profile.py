"""Profile limits on a `Surface`."""

from collections.abc import Sequence

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError
from most_bridge.inference.optimise import MANY_PARAMETERS
from most_bridge.inference.region import Landmark, Quantity, Region
from most_bridge.inference.spring import QuasiNewton, Solve
from most_bridge.inference.surface import Surface


def profile_limits(surface: Surface, position: int, quantile: float) -> tuple[float, float]:
    """The limits of one reported parameter, along the ridge of the estimate alone."""
    return region_of(surface).limits(reported(surface, position), quantile)


def region_of(surface: Surface, landmarks: Sequence[Landmark] = (), solve: Solve | None = None) -> Region:
    x, free = surface.x, surface.free
    with np.errstate(all="ignore"):
        peak = Landmark(x, surface.objective(x)[0])
    is_sharp = free.all() and not surface.flat.size and not landmarks
    # Measuring the curvature of many parameters afresh costs more than a poor guess at it.
    hessian = surface.hessian + np.diag(~free * 1.0) if is_sharp or len(x) > MANY_PARAMETERS else None
    # Off a boundary, a spring has a slope to pull on.
    start = surface.box.clip(x + 1e-2 * ~free * np.where(x >= surface.box.upper, -1, 1))
    return Region(peak, surface.box, solve or QuasiNewton(surface.objective, hessian), landmarks, start)


def reported(surface: Surface, position: int) -> Quantity:
    link = surface.links[position]
    with np.errstate(invalid="ignore"):
        se = surface.uncertainty.se[position] * float(link.slope(surface.natural(surface.x)[position]))

    def value(x: Array) -> float:
        try:
            return surface.natural(x)[position]
        except DataError:
            return np.nan  # So far out that sigma overflows, which is as good as the end of the range.

    return Quantity(value, link, se)


def working_errors(surface: Surface) -> Array:
    """The standard errors of the working parameters; NaN on a boundary or a flat direction."""
    is_known = surface.free & (np.abs(surface.flat).max(axis=1, initial=0) < 1e-3)
    return np.where(is_known, np.sqrt(surface.covariance.diagonal()), np.nan)
