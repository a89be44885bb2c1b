"""Formulas against R's own answers, which validation/formula_goldens.R writes."""

from pathlib import Path

import numpy as np
import pytest

from most_bridge.formula import Design, Formula, Frame, parse_expression
from most_bridge.formula.splines import restricted_cubic_knots
from most_bridge.models.updating import updated_formula

HERE = Path(__file__).parent


def golden(name):
    header, *lines = (HERE / "goldens" / f"{name}.tsv").read_text(encoding="utf-8").splitlines()
    assert header.startswith("# format 1;")
    return [line.split("\t") for line in lines]


def numbers(text):
    return np.array(text.split(), dtype=float)


def assert_sums(matrix, expected):
    np.testing.assert_allclose(np.sin(np.arange(1, len(matrix) + 1)) @ matrix, numbers(expected), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("rhs", "names", "assign", "sums"), golden("matrices"), ids=[r[0] for r in golden("matrices")])
def test_model_matrix(table, rhs, names, assign, sums):
    frame = Frame(table)
    design, X = Design.fit(f"y ~ {rhs}", frame)
    assert ";".join(design.names) == names
    assert design.assign.tolist() == numbers(assign).tolist()
    offset = design.offset(frame)
    assert_sums(X if offset is None else np.column_stack([X, offset]), sums)
    assert X.flags.f_contiguous
    # Nothing may be learned again from new rows, even from a single one.
    np.testing.assert_allclose(design.matrix(Frame(table.iloc[[7]])), X[[7]], rtol=1e-12, atol=1e-12)


def test_goldens_cover_the_listed_formulas():
    stored = {row[0] for row in golden("matrices")}
    assert set((HERE / "formulas.txt").read_text(encoding="utf-8").splitlines()) <= stored
    assert len(stored) > 600


@pytest.mark.parametrize(("rhs", "sums"), golden("predictions"))
def test_prediction_inside_and_beyond_the_range_of_the_fit(table, rhs, sums):
    design, _ = Design.fit(f"~ {rhs}", Frame(table))
    assert_sums(design.matrix(Frame(table.iloc[[0, 3, 6, 10, 19]].assign(x=[0.5, 3, 5.5, 8, 11]))), sums)


@pytest.mark.parametrize(("name", "rhs", "names", "sums"), golden("contrasts"))
def test_contrasts(table, name, rhs, names, sums):
    design, X = Design.fit(f"~ {rhs}", Frame(table), contrasts=dict.fromkeys("aol", name))
    assert ";".join(design.names) == names
    assert_sums(X, sums)
    assert design.contrasts == dict.fromkeys("aol", name)


def test_knots_of_rcs():
    for count, values, repeats, expected in golden("knots"):
        knots = restricted_cubic_knots(numbers(values).repeat(numbers(repeats).astype(int)), int(count))
        if expected:
            np.testing.assert_allclose(knots, numbers(expected), rtol=1e-8, err_msg=f"{count}: {values} x {repeats}")
        else:
            assert len(knots) < 3


@pytest.mark.parametrize(("source", "deparsed"), golden("deparse"))
def test_deparse(source, deparsed):
    assert parse_expression(source).text == deparsed


@pytest.mark.parametrize(("old", "change", "updated"), golden("updates"))
def test_update(old, change, updated):
    assert updated_formula(old, change) == Formula.parse(updated).text


def test_text_levels_sort_as_in_english():
    expected = tuple(row[0] for row in golden("sorted"))
    assert Frame({"a": sorted(expected)}).factor("a").levels == expected
