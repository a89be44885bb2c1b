"""Generated tables and formulas give a sound fit or a MostBridgeError, in every model.

To search more widely, set MOST_BRIDGE_EXAMPLES to the number of examples for each model.
"""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

from tests.faults.models import MODELS, OUTCOMES, fit_or_refusal, study

seeded = settings(
    max_examples=int(os.environ.get("MOST_BRIDGE_EXAMPLES", 12)),
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
COLUMNS = st.sampled_from([OUTCOMES, ("x",), ("time",), ("id",), ("arm",)])
CELLS = st.sampled_from([np.nan, np.nan, None, np.inf, 0, -1, 0.5, 1e12, 1e-12, 1e300, "n.d.", ""])


@st.composite
def tables(draw):
    data = study(
        draw(st.sampled_from([12, 8, 5, 3, 2, 1])), draw(st.sampled_from([5, 4, 3, 2, 1])), draw(st.integers(0, 99))
    )
    random = np.random.default_rng(draw(st.integers(0, 99)))
    for harm in draw(st.lists(st.sampled_from(["cells", "units", "constant", "by", "drop", "repeat"]), max_size=3)):
        names, some = list(draw(COLUMNS)), random.random(len(data)) < draw(st.sampled_from([0.03, 0.2, 0.6]))
        if harm == "cells":
            data[names] = data[names].astype(object)
            data.loc[some, names] = draw(CELLS)
        elif harm == "units":
            numeric = [name for name in names if data[name].dtype.kind == "f"]
            data[numeric] = data[numeric] * draw(st.sampled_from([1e12, 1e-12, -1, 1])) + draw(
                st.sampled_from([0, 1e9])
            )
        elif harm == "constant":
            data[names] = 1
        elif harm == "by":
            codes = pd.factorize(data[draw(st.sampled_from(["id", "time", "arm"]))], use_na_sentinel=False)[0]
            data[names] = data[names].iloc[np.unique(codes, return_index=True)[1][codes]].set_axis(data.index)
        else:
            data = data[~some].copy() if harm == "drop" else pd.concat([data, data[some]])
    return data.sample(frac=1, random_state=0) if draw(st.booleans()) else data


ATOMS = st.sampled_from(["x", "time", "arm", "x", "time", "id", "y", "1", "0", "yprev", "tiem", "'a'", "1e300", "NA"])
CALLS = (
    *("log({})", "I({}^2)", "I(1/{})", "exp({})", "factor({})", "ordered({})", "scale({})", "offset({})", "({})^2"),
    *("poly({}, 2)", "ns({}, 2)", "bs({}, 4)", "rcs({}, 3)", "I({} > 0)", "cut({}, 2)", "I(1e-200 * {})"),
)
TERMS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds(str.format, st.sampled_from(CALLS), inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["+", "+", "*", ":", "-", "/", "%in%"]), inner)
    ),
    max_leaves=3,
)
BROKEN = st.builds(
    lambda text, at, mark: text[:at] + mark + text[at:], TERMS, st.integers(0, 9), st.sampled_from("(),|~`'$\\\0")
)
SMALL = study(12)


@pytest.mark.parametrize("name", MODELS)
@seeded
@given(data=tables())
def test_any_table(name, data):
    before = data.copy()
    fit_or_refusal(name, data)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "dynamics"])
@seeded
@given(terms=st.one_of(TERMS, TERMS.map("x + {}".format), BROKEN))
def test_any_formula(name, terms):
    fit_or_refusal(name, SMALL, terms)
