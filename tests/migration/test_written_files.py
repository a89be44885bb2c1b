"""The tables and names that a migration writes. None of this needs R."""

import keyword

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import most_bridge as mb
from most_bridge.files import write_atomically
from most_bridge.harness.migration import read_data
from most_bridge.harness.migration.data_files import data_files
from most_bridge.harness.migration.source import Names

TEXT = st.text("\"'`\\\n\r\t ,;=+-#<&NAé治1.", min_size=1, max_size=5).filter(str.strip)


def written(table, folder):
    for path, text in data_files({name: column.values for name, column in table.items()}, folder / "d.csv").items():
        write_atomically(path, text)
    return folder / "d.csv"


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    names=st.lists(TEXT, min_size=3, max_size=3, unique=True),
    levels=st.lists(TEXT, min_size=4, max_size=4, unique=True),
    numbers=st.lists(st.floats(allow_nan=False), min_size=4, max_size=4),
    ordered=st.booleans(),
)
def test_tables_come_back_exactly(tmp_path_factory, names, levels, numbers, ordered):
    columns = [pd.Categorical(levels[::-1], levels, ordered), numbers, np.array(numbers) > 0]
    table = pd.DataFrame(dict(zip(names, columns)))
    found = read_data(written(table, tmp_path_factory.mktemp("data")))
    pd.testing.assert_frame_equal(found, table, check_exact=True)


def test_text_is_no_spreadsheet_formula(tmp_path):
    path = written(pd.DataFrame({"arm": pd.Categorical(["=1+1", "-1", "-x"])}), tmp_path)
    assert path.read_text().split() == ['"arm"', '"\'=1+1"', '"-1"', '"\'-x"']


@pytest.mark.parametrize(("old", "new", "named"), [('"b"', '"c"', "'c'"), ("2.5", "2;5", "2;5"), ('"y"', '"z"', "'y'")])
def test_a_damaged_table_is_named(tmp_path, old, new, named):
    path = written(pd.DataFrame({"arm": pd.Categorical(["a", "b"]), "y": [1.0, 2.5]}), tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(mb.DataError, match=named):
        read_data(path)


def test_names_are_distinct_identifiers():
    names = Names()
    wanted = ["fm.1", "fm_1", "FM.1", "class", "mb", "print", "2x", "...", "доза", "x²", "fit", "fit", "fit_2"]
    given = [names.new(name, "fit") for name in wanted]
    assert all(name.isidentifier() and not keyword.iskeyword(name) for name in given)
    assert len({name.casefold() for name in given} - {"mb", "print"}) == len(wanted)
