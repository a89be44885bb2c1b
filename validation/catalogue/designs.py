"""Tables for the catalogue. Simulated values are rounded, so that they hash the same on every machine."""

import numpy as np
import pandas as pd

from most_bridge.datasets import load


def orthodont() -> pd.DataFrame:
    """Orthodont, with its visits numbered 1 to 4 as `v`."""
    return load("Orthodont").assign(v=lambda table: table["age"] / 2 - 3)


def study(subjects: int = 40, *, own_times: bool = False, b: float = -0.12, seed: int = 1) -> pd.DataFrame:
    """Seven visits with dropout, and errors that follow corFloorExp with k = 0.3 and a = -0.3."""
    random = np.random.default_rng(seed)
    parts = []
    for subject in range(subjects):
        time = np.array([0.0, 1, 2, 4, 6, 8, 10])[: min(7, 1 + random.geometric(0.1))]
        if own_times:
            time = (time + random.uniform(-0.4, 0.4, len(time))).round(2)
        lag, midpoint = np.abs(time[:, None] - time), (time[:, None] + time) / 2
        root = np.linalg.cholesky(0.3 + 0.7 * np.exp(-np.exp(-0.3 + b * midpoint) * lag))
        y = 10 + (0.2 + 0.3 * (subject % 2)) * time + 2 * root @ random.standard_normal(len(time))
        arm = ("control", "treated")[subject % 2]
        parts.append(pd.DataFrame({"id": subject + 1, "site": subject // 5, "tx": arm, "time": time, "y": y.round(3)}))
    return pd.concat(parts, ignore_index=True)


def with_gaps(table: pd.DataFrame, column: str, seed: int = 1) -> pd.DataFrame:
    """The table with one cell in twelve of a column emptied."""
    return table.assign(**{column: table[column].mask(np.random.default_rng(seed).random(len(table)) < 1 / 12)})


def shuffled(table: pd.DataFrame, seed: int = 1) -> pd.DataFrame:
    return table.iloc[np.random.default_rng(seed).permutation(len(table))]


def no_slope_variance(seed: int) -> pd.DataFrame:
    """Eight subjects at four visits, who differ in level but not in slope."""
    random = np.random.default_rng(seed)
    subject, time = np.repeat(np.arange(8), 4), np.tile(np.arange(4.0), 8)
    y = time + random.normal(size=8)[subject] + random.normal(size=32)
    return pd.DataFrame({"id": subject, "time": time, "y": y.round(3)})
