"""A quick run of the linear recovery studies, against the truth and against R's fits of the same replicates."""

import json

import numpy as np
import pandas as pd
import pytest

from validation.recovery.linear import STUDIES
from validation.recovery.record import GOLDEN, REPLICATES


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.name)
def test_recovery(study):
    table = study.run(REPLICATES, workers=1)
    from_r = pd.DataFrame.from_dict(json.loads(GOLDEN.read_text())["studies"][study.name], orient="index")
    counts = ["truth", "coverage", "intervals", "failures"]
    np.testing.assert_array_equal(table[counts], from_r[counts])
    assert (table[["bias", "rmse"]] - from_r[["bias", "rmse"]]).abs().max(axis=1).lt(1e-3 * from_r.rmse).all()
    assert not table.failures.any()
    assert (table.bias.abs() < 3.5 * table.rmse / np.sqrt(REPLICATES)).all(), table
