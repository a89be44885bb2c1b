"""Inputs on which Python's formula libraries part from R, and inputs that must be refused."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from most_bridge.errors import DataError, FormulaError, LimitError, SpecError
from most_bridge.formula import Call, Design, Formula, Frame, Name, parse_expression
from most_bridge.formula.splines import restricted_cubic_knots


def fit(formula, data, **options):
    return Design.fit(formula, Frame(data), **options)


def test_a_power_of_integers_is_not_xor():
    assert fit("~ 0 + I(x^2)", {"x": [1, 3, 2**32]})[1].ravel().tolist() == [1, 9, 2.0**64]


def test_nesting_adds_no_main_effect(table):
    assert fit("~ x %in% b", table)[0].names == ("(Intercept)", "x:bu", "x:bv")


def test_an_interaction_follows_the_order_of_first_mention(table):
    assert fit("~ b + g + g:b", table)[0].names[-2:] == ("bv:geast", "bv:gnorth")


def test_logicals_ordered_factors_and_unused_levels(table):
    design, _ = fit("~ l + o + g", table[table.g != "west"])
    assert design.names == ("(Intercept)", "lTRUE", "o.L", "o.Q", "gnorth")


def test_the_reference_level_ignores_case():
    assert fit("~ tx", {"tx": ["Placebo", "active"]})[0].names == ("(Intercept)", "txPlacebo")


@pytest.mark.parametrize("term", ["a", "factor(a)", "relevel(a, 'Placebo')", "interaction(a, b)", "I(a == 'active')"])
def test_an_unseen_level_is_an_error(table, term):
    design, _ = fit(f"~ {term}", table)
    with pytest.raises(DataError, match="'other', which the fit never saw"):
        design.matrix(Frame({"a": ["other"], "b": ["u"]}))


def test_rows_are_dropped_before_knots_are_placed(table):
    formula = Formula.parse("y ~ ns(x, 3)")
    frame = Frame(table.assign(y=table.y.where(table.x < 6)))
    _, X = Design.fit(formula, frame.take(frame.complete(frame.used(formula))))
    np.testing.assert_array_equal(X, fit(formula, table[table.x < 6])[1])


def test_dotted_names_with_a_repeated_index_and_missing_values():
    frame = Frame(pd.DataFrame({"x.dot": [1.0, np.nan, np.e]}, index=["p", "p", "q"]))
    kept = frame.take(frame.complete(["x.dot"]))
    assert Design.fit("~ 0 + log(x.dot)", kept)[1].ravel().tolist() == [0, 1]
    assert kept.index.tolist() == ["p", "q"]


def test_rcs_on_a_small_sample_puts_its_outer_knots_five_from_the_ends():
    assert restricted_cubic_knots(np.arange(1.0, 21), 4)[[0, -1]].tolist() == [5, 16]


def test_the_bar_splits_off_groups():
    formula = Formula.parse("~ 1 + time + log(dose) | site/id")
    assert [group.text for group in formula.groups] == ["site", "id"]
    assert [covariate.text for covariate in formula.covariates] == ["time", "log(dose)"]
    assert formula.variables == ("time", "dose", "site", "id")
    assert formula.text == "~1 + time + log(dose) | site/id"
    assert fit("~ 0 + x | g", {"x": [1, 2]})[0].names == ("x",)


@pytest.mark.parametrize(
    "term",
    ["open('made', 'w')", "__import__('os')", "np.log(x)", "x.__class__()", "{x + 1}", "eval('1')", "os::log(x)"],
)
def test_no_python_is_run(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormulaError):
        fit(f"~ {term}", {"x": [1.0, 2.0]})
    assert not list(tmp_path.iterdir())


def test_the_caller_can_pass_functions_and_constants():
    functions = {"hinge": lambda x, at: np.maximum(x - at, 0), "knot": 2, "unused": None}
    design, X = Design.fit("~ 0 + hinge(x, at = knot)", Frame({"x": [1, 2, 5]}, functions))
    assert X.ravel().tolist() == [0, 0, 3]
    assert design.matrix(Frame({"x": [9]})).tolist() == [[7]]
    assert design.columns == ("x",)


def test_a_failing_function_is_named():
    with pytest.raises(FormulaError, match=r"f\(x\): ZeroDivisionError"):
        Design.fit("~ f(x)", Frame({"x": [1, 2]}, {"f": lambda x: 1 / 0}))


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ x +", FormulaError, "it ends"),
        ("y ~ (x", FormulaError, "it ends"),
        ("y ~ dose (mg) x", FormulaError, "backticks"),
        ("y ~ `x", FormulaError, "not closed"),
        ("y ~ d$x", FormulaError, "without its table"),
        ("y + x", FormulaError, "needs a ~"),
        ("y ~ x ~ z", FormulaError, "more than one ~"),
        ("y ~ .", FormulaError, "Name the columns"),
        ("y ~ x + (1 | b)", FormulaError, "random="),
        ("y ~ 2 * x", FormulaError, r"I\(\)"),
        ("y ~ 1 * x", FormulaError, r"I\(\)"),
        ("y ~ x^z", FormulaError, "whole number"),
        ("y ~ lg(x)", FormulaError, r"Did you mean log\(\)"),
        ("y ~ X.dott", DataError, "Did you mean 'x.dot'"),
        ("y ~ log(z)", DataError, r"log\(z\) is missing or undefined in the row with index \d+, where z = -"),
        ("y ~ I(1/(k - 1))", DataError, "infinite"),
        ("y ~ log(a)", DataError, "a must be numeric"),
        ("y ~ cut(x, c(2, 5, 10))", DataError, "where x = 1"),
        ("y ~ factor(k, levels = 1:4)", FormulaError, "'10' is not among the levels"),
        ("y ~ factor(k > 0)", DataError, "only the level 'TRUE'"),
        ("y ~ poly(k, 4)", FormulaError, "distinct values, 4"),
        ("y ~ rcs(k, 3)", FormulaError, "fewer than 3"),
        ("y ~ ns(x, dof = 3)", FormulaError, "'dof'"),
        ("y ~ scale(0 * x)", FormulaError, "constant"),
        ("y ~ relevel(g, 'south')", FormulaError, "'west', 'east', 'north'"),
        ("y ~ I(k == c(1, 2))", FormulaError, "%in%"),
        ("y ~ I(g > 'east')", FormulaError, "ordered"),
        ("y ~ I(x * 1e200):I(z * 1e200)", DataError, "overflows"),
    ],
)
def test_mistakes_are_named(table, formula, error, message):
    with pytest.raises(error, match=message):
        fit(formula, table)


@pytest.mark.parametrize(
    "rhs",
    [
        "(" * 1000 + "x" + ")" * 1000,
        "I(" + "-" * 1000 + "x)",
        "x + " * 100_000 + "x",
        "*".join(f"I(x + {k})" for k in range(40)),
        "(" + "+".join(f"I(x + {k})" for k in range(200)) + ")^9",
        "factor(x)",
        "factor(x %% 100) * factor(x %% 101)",
        "ns(x, 1e9)",
        "cut(x, 1e9)",
        "I(x %in% 1:1e12)",
    ],
    ids=lambda rhs: rhs[:30],
)
def test_limits_are_met_before_allocating(rhs):
    frame = Frame({"x": np.arange(20_000)})
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="past the limit"):
            Design.fit(f"~ {rhs}", frame)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_long_sums_fit_and_pickle():
    data = {f"x{k}": [k, 1.0] for k in range(1500)}
    total = " + ".join(data)
    design, X = fit(f"~ {total} + I({total})", data)
    assert X[:, -1].tolist() == [sum(range(1500)), 1500]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(design)).matrix(Frame(data)), X)


def test_formula_text_keeps_every_digit():
    formula = Formula.parse("y ~ I(x - 0.12345678901234568)")
    assert formula.rhs.text == "I(x - 0.123456789012346)"
    assert formula.text == "y ~ I(x - 0.12345678901234568)"


def test_a_tree_built_in_code_gets_its_brackets():
    total = parse_expression("a + b")
    assert Call("*", (total, total)).text == "(a + b) * (a + b)"
    assert Call("-", (Name("c"), total)).text == "c - (a + b)"


def test_a_row_with_an_empty_cell_predicts_nan(table):
    design, X = fit("~ ns(x, 2) + a + offset(z)", table)
    new = Frame({"x": [table.x[0], None, 2.0], "a": [table.a[0], "active", None], "z": [1.0, 2.0, None]})
    np.testing.assert_allclose(design.matrix(new)[0], X[0])
    assert np.isnan(design.matrix(new)[1:]).all()
    np.testing.assert_array_equal(design.offset(new), [1, 2, np.nan])


def test_levels_are_matched_across_types():
    design, X = fit("~ factor(dose) + visit", {"dose": [5, 100_000], "visit": pd.Categorical([1, 2])})
    assert design.names[1:] == ("factor(dose)100000", "visit2")
    np.testing.assert_array_equal(design.matrix(Frame({"dose": [5.0, 1e5], "visit": [1.0, 2.0]})), X)


def test_a_contrast_matrix_and_a_forced_intercept(table):
    given = pd.DataFrame({"trend": [1, -1, 0]}, index=["north", "west", "east"])
    design, X = fit("~ 0 + g", table, contrasts={"g": given}, intercept=True)
    assert design.names == ("(Intercept)", "gtrend")
    np.testing.assert_array_equal(X[:, 1], given.trend[table.g])


@pytest.mark.parametrize("contrasts", [{"g": "contr.nope"}, {"g": np.eye(2)}, {"x": "contr.sum"}, "contr.sum"])
def test_bad_contrasts(table, contrasts):
    with pytest.raises(SpecError):
        fit("~ g + x", table, contrasts=contrasts)
