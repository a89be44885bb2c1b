"""Occupancy against `Hmisc::soprobMarkovOrdm` on fits of `rms::orm`, where that function is sound."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.bridge import Worker

GOLDEN = Path(__file__).parent / "goldens" / "hmisc.csv"
SCRIPT = Path(__file__).parents[2] / "validation" / "occupancy_reference.R"


@pytest.fixture(scope="module")
def ours(trial, fit_trial, cav_fit):
    entering = trial[trial["time"] == 0].head(6)
    return {
        "trial-factor": fit_trial("y ~ factor(yprev) + time * tx").occupancy(new={"y": [3], "tx": ["treated"]}),
        "trial-probit": fit_trial("y ~ yprev * time + tx", family="probit").occupancy(new=entering),
        "cav": cav_fit.occupancy(grid=[1, 2, 4, 5, 8], new=mb.datasets.load("cav").drop_duplicates("PTNUM").head(5)),
    }


def assert_agree(ours, reference):
    assert set(reference["case"]) == set(ours)
    for case, table in ours.items():
        expected = reference[reference["case"] == case]
        np.testing.assert_array_equal(table[["time", "state"]], expected[["time", "state"]])
        np.testing.assert_allclose(table["estimate"], expected["estimate"], atol=1e-7, rtol=0)
    np.testing.assert_allclose(ours["trial-factor"]["se"], reference["se"].dropna(), rtol=1e-5)


def test_golden(ours):
    assert GOLDEN.read_text().startswith("# format 1;")
    assert_agree(ours, pd.read_csv(GOLDEN, comment="#"))


@pytest.mark.needs_r
def test_live(ours):
    with Worker() as r:
        r.call("base::source", file=str(SCRIPT))
        folder = str(Path(mb.datasets.__file__).parent)
        assert_agree(ours, r.call("base::do.call", what="occupancy_reference", args={"folder": folder}))
