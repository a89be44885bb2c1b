"""A fit's loading over time, with a pointwise interval."""

import numpy as np
import pandas as pd

from most_bridge.errors import SpecError
from most_bridge.transition.occupancy.request import Source
from most_bridge.transition.table import Transitions

MOST_POINTS = 60


def loading_curve(source: Source, transitions: Transitions, normal: float) -> pd.DataFrame:
    """The mean of `sigma_u w` over the rows at each time since the first follow-up, or in each short span of it."""
    law = source.law
    if law.loading is None:
        raise SpecError('This fit has no random effect, so no loading. Fit with loading="decay", for example.')
    times, point = np.unique(transitions.elapsed, return_inverse=True)
    if len(times) > MOST_POINTS:
        point = np.unique(np.ceil(transitions.elapsed / times[-1] * (MOST_POINTS - 1)), return_inverse=True)[1]
    counts = np.bincount(point)
    slopes = np.array([np.bincount(point, line) / counts for line in law.loading.jacobian(law.loading_x).T])
    scales = law.loading.scales
    value = law.loading_x[:scales] @ slopes[:scales]
    if source.root is None:
        assert source.covariance_times is not None
        gradient = np.pad(slopes, ((law.size - len(slopes), 0), (0, 0)))
        variance = (gradient * source.covariance_times(gradient)).sum(axis=0)
    else:
        variance = ((source.root[-1 - len(slopes) : -1].T @ slopes) ** 2).sum(axis=0)
    # The sign of the whole curve means nothing, so it is drawn to start above 0.
    value = value * (-1 if value[np.argmax(np.abs(value) > 1e-9 * np.abs(value).max())] < 0 else 1)
    se = np.sqrt(np.maximum(variance, 0)) if value.any() else np.full(len(value), np.nan)
    columns = {"estimate": value, "se": se, "lower": value - normal * se, "upper": value + normal * se}
    return pd.DataFrame({"elapsed": np.bincount(point, transitions.elapsed) / counts, **columns})
