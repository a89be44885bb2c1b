"""Generated formulas and tables give a finite matrix or a MostBridgeError, and nothing else."""

import contextlib
import datetime
import os

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings, strategies as st

from most_bridge.errors import MostBridgeError
from most_bridge.formula import Design, Formula, Frame, Name, String, parse_expression, quote_name
from most_bridge.formula.expression import BINARY_PRECEDENCE
from most_bridge.formula.values import FUNCTIONS

quick = settings(
    max_examples=int(os.environ.get("FORMULA_EXAMPLES", 250)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

DATA = pd.DataFrame(
    {
        "x": np.linspace(-2, 9, 12),
        "k": [1, 2, 3] * 4,
        "a": ["p", "Q"] * 6,
        "o": pd.Categorical(list("lmh") * 4, list("lmh"), ordered=True),
        "l": [True, True, False] * 4,
        "day": pd.date_range("2020-01-01", periods=12),
    }
)
ATOMS = [
    *DATA,
    *[
        "0",
        "1",
        "2",
        "3",
        "-1",
        "0.5",
        "1e300",
        "1e-300",
        "Inf",
        "NA",
        "NULL",
        "TRUE",
        "FALSE",
        "pi",
        ".",
        "'p'",
        "''",
        "sum",
        "c(1,5,7)",
        "1:3",
        "ns(x,2)",
    ],
]
CALLED = sorted(name for name in FUNCTIONS if name[0].isalpha())
KEYWORDS = ["", "", "", "", "df = ", "knots = ", "levels = ", "labels = ", "raw = ", "base = ", "na.rm = ", "sep = "]


def grow(parts):
    arguments = st.lists(st.builds("{}{}".format, st.sampled_from(KEYWORDS), parts), max_size=3).map(", ".join)
    return st.one_of(
        st.builds("{} {} {}".format, parts, st.sampled_from(sorted(BINARY_PRECEDENCE)), parts),
        st.builds("{}({})".format, st.sampled_from(["", "I", "-", "!", *CALLED]), parts),
        st.builds("{}({}, {})".format, st.sampled_from(CALLED), parts, arguments),
    )


expressions = st.recursive(st.sampled_from(ATOMS), grow, max_leaves=6)


def fits_or_is_refused(text, data):
    with contextlib.suppress(MostBridgeError):
        formula, frame = Formula.parse(text), Frame(data)
        frame = frame.take(frame.complete(frame.used(formula)))
        design, X = Design.fit(formula, frame)
        assert X.shape == (len(frame), len(design.names))
        assert np.isfinite(X).all()
        return design, X, frame
    return None


def assert_sound(text, data):
    if result := fits_or_is_refused(text, data):
        design, X, frame = result
        np.testing.assert_array_equal(design.matrix(frame), X)


@quick
@given(expressions)
def test_any_expression(rhs):
    assert_sound(f"~ {rhs}", DATA)


@quick
@given(st.text("xka~+-*/:^|%in()`'\"\\,=.01eL \n$[²é", max_size=14) | st.text(max_size=8))
def test_broken_formulas(text):
    assert_sound(f"x ~ {text}", DATA)


@quick
@given(expressions)
def test_code_reads_back_as_the_same_tree(source):
    def shape(tree):
        return [getattr(node, "function", None) or node.code for node in tree.walk()]

    try:
        tree = parse_expression(source)
    except MostBridgeError:
        return
    assert shape(parse_expression(tree.code)) == shape(tree)


@quick
@given(st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), min_size=1, max_size=8))
def test_any_name_or_string_survives_quoting(text):
    name = parse_expression(quote_name(text))
    assert (type(name), name.name) == (Name, text)
    assert parse_expression(String(text).code).value == text


CELLS = [
    st.floats(),
    st.integers(),
    st.booleans(),
    st.sampled_from(["", "a", "A", "b", "1", "1,5", "NA", " "]),
    st.dates(),
    st.timedeltas(datetime.timedelta(-9999), datetime.timedelta(9999)),
]
columns = st.one_of([st.lists(cell | st.none(), max_size=9) for cell in [*CELLS, st.one_of(CELLS)]])
TERMS = ["v", "factor(v)", "log(v)", "scale(v)", "poly(v, 2)", "ns(v, 2)", "bs(v)", "rcs(v, 3)", "cut(v, 2)", "v:I(v)"]


@quick
@given(columns, st.sampled_from(TERMS))
def test_odd_columns(cells, term):
    assert_sound(f"~ {term}", {"v": cells})


@quick
@given(st.permutations(range(len(DATA))))
def test_row_order_changes_nothing_else(order):
    formula = "~ a * ns(x, 3) + o + poly(day, 2) + rcs(x, 3) + factor(k):l"
    design, X = Design.fit(formula, Frame(DATA))
    shuffled, Y = Design.fit(formula, Frame(DATA.iloc[order]))
    assert shuffled.names == design.names
    np.testing.assert_allclose(Y, X[order], atol=1e-12)
