"""Where the real study falls among its replicates, statistic by statistic and overall.

The overall test is Westfall and Young's: a study is as extreme as its most extreme statistic, and the p-value is the
share of studies, the real one included, that are at least as extreme as the real one. Every study is scored by the
same rule from the pooled values, so the test holds its level for any number of statistics, however correlated.
"""

import numpy as np
import pandas as pd

from most_bridge.arrays import Array

# A poorly determined corFloorExp fit throws these far out, so their distance counts for no more than this.
FRAGILE = ("k", "a", "b")
MOST_FRAGILE_DISTANCE = 4.0


def place(observed: pd.Series, replicates: pd.DataFrame) -> pd.DataFrame:
    """One row per statistic. The smallest of `p_adjusted` is the overall p-value."""
    pooled = np.vstack([observed.to_numpy(), replicates.to_numpy()])
    studies, ordered = len(pooled), np.sort(pooled, axis=0)
    columns = list(zip(ordered.T, pooled.T))
    at_most = np.column_stack([np.searchsorted(each, values, "right") for each, values in columns])
    at_least = studies - np.column_stack([np.searchsorted(each, values, "left") for each, values in columns])
    rank = np.minimum(at_most, at_least)
    z = _standardised(pooled)
    # Ranks alone tie: among 200 replicates, some twenty lead in one statistic or another. Distance breaks the ties.
    distance = np.minimum(np.abs(z), np.where(observed.index.isin(FRAGILE), MOST_FRAGILE_DISTANCE, np.inf))
    typicality = rank + 1 / (2 + distance)
    lower, median, upper = np.quantile(pooled[1:], [0.025, 0.5, 0.975], axis=0)
    return pd.DataFrame(
        {
            "observed": pooled[0],
            "lower": lower,
            "median": median,
            "upper": upper,
            "percentile": 50 * (1 + (at_most[0] - at_least[0]) / (studies - 1)),
            "z": z[0],
            "p_value": (typicality <= typicality[0]).mean(axis=0),
            "p_adjusted": (typicality.min(axis=1)[:, None] <= typicality[0]).mean(axis=0),
        },
        index=observed.index.rename("statistic"),
    )


def _standardised(pooled: Array) -> Array:
    """Distances from the median, in a scale that is the standard deviation for normal values and ignores outliers."""
    low, median, high = np.quantile(pooled, [0.1, 0.5, 0.9], axis=0)
    scale = np.maximum((high - low) / 2.563, pooled.std(axis=0) * (high == low))
    return np.divide(pooled - median, scale, out=np.zeros_like(pooled), where=scale > 0)
