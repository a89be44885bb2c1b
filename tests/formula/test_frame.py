import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest

from most_bridge.errors import DataError
from most_bridge.formula import Design, Formula, Frame, parse_expression
from most_bridge.formula.factor import collated, collation_key

CELLS = {
    "x": [1.5, None, 3.0, 4.0, 0.5],
    "k": [1, 2, None, 4, 7],
    "tx": ["b", "A", "b", "", "A"],
    "l": [True, None, False, True, False],
    "day": [datetime.date(1970, 1, 2), None, *(datetime.date(1970, 1, day) for day in (4, 5, 11))],
    "span": [datetime.timedelta(hours=hours) for hours in (12, 24, 36, 48, 60)],
    "id": [2**60, 2**60 + 1, None, 2**60, 2**60 + 2],
}
TABLES = {
    "dict": lambda: CELLS,
    "objects": lambda: pd.DataFrame(CELLS, dtype=object),
    "nullable": lambda: pd.DataFrame({name: pd.array(cells) for name, cells in CELLS.items()}),
    "arrow": lambda: pytest.importorskip("pyarrow").table(CELLS),
    "arrow in pandas": lambda: pytest.importorskip("pyarrow").table(CELLS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pytest.importorskip("polars").DataFrame(CELLS),
    "round trip": lambda: Frame(CELLS).to_pandas(),
    "pickled": lambda: pickle.loads(pickle.dumps(Frame(CELLS).select(CELLS))),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_reads_alike(kind):
    frame = Frame(TABLES[kind]())
    np.testing.assert_array_equal(frame.column("x"), [1.5, np.nan, 3, 4, 0.5])
    np.testing.assert_array_equal(frame.column("k"), [1, 2, np.nan, 4, 7])
    np.testing.assert_array_equal(frame.column("day"), [1, np.nan, 3, 4, 10])
    np.testing.assert_array_equal(frame.column("span"), [0.5, 1, 1.5, 2, 2.5])
    assert frame.factor("tx").codes.tolist() == [1, 0, 1, -1, 0]
    assert frame.factor("l").codes.tolist() == [1, -1, 0, 1, 0]
    assert frame.factor("id").codes.tolist() == [0, 1, -1, 0, 2]
    assert frame.factor("id").levels[1] == str(2**60 + 1)
    assert frame.factor("day").levels[0] == "1970-01-02"
    design, X = Design.fit("~ x + k + tx + l + day", frame.take(frame.complete(CELLS)))
    assert design.names == ("(Intercept)", "x", "k", "txb", "lTRUE", "day")
    assert X.tolist() == [[1, 1.5, 1, 1, 1, 1], [1, 0.5, 7, 0, 0, 10]]


def test_categories_keep_their_order_in_polars_and_arrow():
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    enum = polars.DataFrame({"g": polars.Series(["a", "z", None], dtype=polars.Enum(["z", "a"]))})
    dictionary = arrow.table(pd.DataFrame({"g": pd.Categorical(["a", "z", None], ["z", "a"])}))
    for data in (enum, dictionary):
        assert Frame(data).factor("g").levels == ("z", "a")
        assert Frame(data).factor("g").codes.tolist() == [1, 0, -1]


def test_a_day_is_one_across_a_change_of_clocks():
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
    assert np.diff(Frame(pd.DataFrame({"day": days})).column("day")).tolist() == [1, 1]


def test_decimals_and_blanks_among_numbers():
    np.testing.assert_array_equal(Frame({"x": [decimal.Decimal("1.5"), " ", 2]}).column("x"), [1.5, np.nan, 2])


def test_numbers_sort_as_numbers_and_merge_at_fifteen_digits():
    factor = Frame({"x": [10, 0.1 + 0.2, 2, 0.3]}).factor("x")
    assert (factor.levels, factor.codes.tolist()) == (("0.3", "2", "10"), [2, 0, 1, 0])


def test_the_frame_is_a_snapshot(table):
    before = table.copy()
    frame = Frame(table)
    table.loc[0, "x"] = -1.0
    table["z"] = 0
    frame.column("y")[0] = 99
    assert (frame.column("x")[0], frame.column("z")[0]) == (before.x[0], before.z[0])
    assert table.y[0] == before.y[0]


def test_take_assign_and_select(table):
    frame = Frame(table.set_axis(table.index + 100)).take([6, 3, 1, 0]).assign({"w": np.arange(4)}).take([3, 1])
    assert frame.index.tolist() == [100, 103]
    assert frame.column("a").levels == ("Placebo",)
    assert frame.select(["w", "x"]).to_pandas().to_dict("list") == {"w": [3, 1], "x": table.x[[0, 3]].tolist()}
    assert "a" not in frame.select(["w"])


def test_used_leaves_out_constants_and_contrasts(table):
    formulas = [Formula.parse(text) for text in ("y ~ sin(pi * x) + C(g, sum)", "~ fitted(.) | b")]
    assert Frame(table).used(*formulas, None, "k") == ["y", "x", "g", "b", "k"]


def test_crossed_strata(table):
    assert Frame(table).factor(parse_expression("b * l")).levels == ("u.FALSE", "v.FALSE", "u.TRUE", "v.TRUE")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "n.d.", "4"], "'v' is mostly numbers but also holds 'n.d.'"),
        ([1.5, 2, "<0.1", 4], "'<0.1'"),
        (["NA", "NA", "NA", "4"], "'NA'"),
        (["1,5", "2", "3,25", "4"], "'v' .* '1,5'. Write them with a decimal point"),
        (["(3.36)", "(1.2)", "2.5-", "4"], "Write them with a decimal point and no other marks"),
        (["1", "2", "3", "4"], r"as.numeric\(v\)"),
        (["Placebo", "placebo", "active", "active"], "'v' holds both 'placebo' and 'Placebo'"),
        (["caf\u00e9", "cafe\u0301", "tea", "tea"], "holds both"),
        (["none.", "none", "tea", "tea"], "'none' and 'none.'"),
        (["active ", "active", "none", "none"], "'active' and 'active '"),
    ],
)
def test_doubtful_text_never_silently_becomes_a_factor(cells, message):
    for formula in ("~ v", "~ I(v == 'x')"):
        with pytest.raises(DataError, match=message):
            Design.fit(formula, Frame({"v": cells}))
    count = len(set(cells))
    assert Design.fit("~ factor(v)", Frame({"v": cells}))[1].shape == (4, count)
    assert Design.fit("~ v", Frame({"v": pd.Categorical(list(map(str, cells)))}))[1].shape == (4, count)
    assert len(Frame({"v": cells}).factor("v").levels) == count


def test_a_stray_cell_in_the_outcome_is_named():
    with pytest.raises(DataError, match=r"'y' is mostly numbers but also holds 'lost'"):
        Frame({"y": ["1", "2", "lost"]}).numeric("y")


def test_a_stray_cell_is_named_even_if_its_row_is_dropped():
    with pytest.raises(DataError, match="also holds 'kg'"):
        Frame({"y": ["kg", "1", "2"]}).take([1, 2]).numeric("y")


def test_strata_are_checked_for_spelling():
    with pytest.raises(DataError, match="'placebo' and 'Placebo'"):
        Frame({"tx": ["Placebo", "placebo"]}).factor("tx", strict=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "not list"),
        ({"x": 1}, "one value for each row"),
        ({"x": [1], "y": [1, 2]}, "'x' has 1, 'y' has 2"),
        ({"x": np.ones((2, 2))}, "shape"),
        ({"x": [[1], [2]]}, "containers"),
        ({"x": [1j, 2j]}, "complex"),
        ({"x": []}, "no rows"),
        ({"x": [1, np.inf]}, "x is infinite in the row with index 1"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "more than one column named 'x'"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(DataError, match=message):
        Design.fit("~ x", Frame(data))


def test_plain_levels_sort_as_any_others_do():
    random = np.random.default_rng(3)
    for alphabet in ("ab_-1 ~.", "aAb\t\x00_", "a\x7fb-", "aéE_"):
        texts = list({"".join(random.choice(list(alphabet), random.integers(1, 4))) for _ in range(60)})
        assert [texts[at] for at in collated(texts)] == sorted(texts, key=collation_key)


def test_many_columns_are_read_as_few_are():
    table = pd.DataFrame(np.random.default_rng(3).normal(size=(6, 30))).add_prefix("x")
    table = table.assign(x3=range(6), x4=list("abcabc"), x5=table.x5.astype("Float64"), x6=table.x6.mask(table.x0 > 0))
    together, apart = (Frame(table).take([4, 1, 2, 0]) for _ in range(2))
    np.testing.assert_array_equal(together.complete(table.columns), table.x6.notna().iloc[[4, 1, 2, 0]])
    pd.testing.assert_frame_equal(together.to_pandas(), apart.to_pandas())
