"""Public data and simulated trials for examples and tests. README.md in this folder gives credits and terms."""

from pathlib import Path

import pandas as pd

from most_bridge.datasets.dynamics import simulated_dynamics
from most_bridge.datasets.simulated import simulated_ordinal_trial, simulated_trial
from most_bridge.errors import require_choice

__all__ = ["NAMES", "load", "simulated_dynamics", "simulated_ordinal_trial", "simulated_trial"]

NAMES = (
    *("Assay", "BodyWeight", "Dialyzer", "Machines", "Milk", "Oats", "Orthodont", "Ovary", "Oxboys", "Pixel", "Wheat2"),
    *("cav", "trial", "ordinal_trial"),
)
_FOLDER = Path(__file__).parent


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a bundled data set. R's factors are unordered categoricals, in R's order of levels."""
    require_choice("name", name, NAMES)
    levels = pd.read_csv(_FOLDER / "levels.csv", dtype=str)
    factors = levels[levels["data"] == name].groupby("column")["level"]
    types = {column: pd.CategoricalDtype(list(labels)) for column, labels in factors}
    table = pd.read_csv(_FOLDER / f"{name}.csv", dtype=types)
    # Python rounds every decimal correctly, which pandas does only in some versions. Goldens hash exact values.
    exact = dict.fromkeys(table.select_dtypes(float), float)
    return pd.read_csv(_FOLDER / f"{name}.csv", dtype=types, converters=exact)
