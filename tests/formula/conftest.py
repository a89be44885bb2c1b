from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def table():
    """The table that R's goldens were computed on."""
    types = {
        "g": pd.CategoricalDtype(["west", "east", "north"]),
        "o": pd.CategoricalDtype(["low", "mid", "high"], ordered=True),
    }
    return pd.read_csv(Path(__file__).parent / "goldens" / "table.csv", dtype=types)
