import datetime
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from most_bridge.errors import DataError, SpecError
from most_bridge.formula import Design, Frame
from most_bridge.tables import read_table

FILES = Path(__file__).parent / "files"
CLEAN = """id,tx,day,y
1,Placebo,2024-01-02,1.5
1,Placebo,2024-01-16,
2,active,2024-01-03,-2.25
2,active,2024-02-01,4
"""
EXPECTED = pd.DataFrame(
    {
        "id": [1, 1, 2, 2],
        "tx": ["Placebo", "Placebo", "active", "active"],
        "day": pd.to_datetime(["2024-01-02", "2024-01-16", "2024-01-03", "2024-02-01"]),
        "y": [1.5, np.nan, -2.25, 4],
    }
)


def assert_clean(table):
    assert list(table.columns) == list(EXPECTED.columns)
    found, expected = Frame(table), Frame(EXPECTED)
    for name in ("id", "day", "y"):
        np.testing.assert_array_equal(found.column(name), expected.column(name))
    assert table["tx"].tolist() == EXPECTED["tx"].tolist()


def written(folder, text, name="data.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def with_dates(form):
    return EXPECTED.to_csv(index=False, date_format=form)


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": EXPECTED.to_csv(index=False, decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Study 12, locked data\n\n" + CLEAN,
    "padded title": "Study 12,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "dot": CLEAN.replace(",\n", ",.\n"),
    "short row": CLEAN.replace(",\n", "\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "typographic minus": CLEAN.replace("-2.25", "\u22122.25"),
    "SAS dates": with_dates("%d%b%Y"),
    "day first": with_dates("%d/%m/%Y"),
    "month first": with_dates("%m/%d/%y"),
    "dotted dates": with_dates("%d.%m.%Y"),
    "dates with a clock": with_dates("%Y-%m-%dT%H:%M:%S"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_files_give_the_clean_table(tmp_path, variant):
    assert_clean(read_table(written(tmp_path, VARIANTS[variant])))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "lost"], "'v' is mostly numbers but also holds 'lost'"),
        (["1,234", "2,500", "12"], "'v' .* '1,234'"),
        (["1,5", "2.5", "3"], "'v' .* '1,5'"),
        (["01/02/2024", "03/04/2024", "05/06/2024"], "'v' holds dates as text, such as '01/02/2024'"),
        (["2024-01-02", "2024-01-03", "unknown"], "'v' is mostly dates but also holds 'unknown'"),
        (["Placebo", "placebo", "active"], "'placebo' and 'Placebo'"),
    ],
)
def test_a_doubtful_column_is_named_only_if_it_is_used(tmp_path, cells, message):
    frame = Frame(read_table(written(tmp_path, "x;v\n" + "".join(f"{at};{v}\n" for at, v in enumerate(cells)))))
    assert Design.fit("~ 0 + x", frame)[1].ravel().tolist() == [0, 1, 2]
    with pytest.raises(DataError, match=message):
        Design.fit("~ v", frame)


def test_a_point_beside_decimal_commas_may_mark_thousands(tmp_path):
    frame = Frame(read_table(written(tmp_path, "x;v\n1,5;1.234\n2,5;987\n")))
    with pytest.raises(DataError, match=r"'v' .* '1\.234'"):
        frame.numeric("v")


def test_long_ids_logicals_and_every_digit(tmp_path):
    text = (
        f'"",id,ok,x,note\n1,{2**60},TRUE,0.30000000000000004,"a, b\nc"\n2,NA,NA,1e-300,None\n3,{2**60 + 1},FALSE,1,.\n'
    )
    table = read_table(written(tmp_path, text))
    assert Frame(table).factor("id").codes.tolist() == [0, -1, 1]
    assert Frame(table).column("ok").codes.tolist() == [1, -1, 0]
    assert table.x.tolist() == [0.1 + 0.2, 1e-300, 1]
    assert table.note.dropna().tolist() == ["a, b\nc", "None"]


def test_another_encoding_must_be_given(tmp_path):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path = written(tmp_path, "site,y\nZürich,1\n", encoding=encoding)
        with pytest.raises(DataError, match="give its encoding"):
            read_table(path)
        assert read_table(path, encoding=encoding).site[0] == "Zürich"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("id,y\n", "no rows"),
        ("id,y\n1,2\n1,2,5\n", "Row 3 .* more cells"),
        ("id,y\n1,2,5\n1,2,5\n", "Row 2 .* more cells"),
        ("id,y\n" + "1,2\n" * 100 + "1,2,3,4,5\n", "line 102"),
        ('id,y\n1,"2\n1,3\n', "Cannot read"),
    ],
)
def test_broken_text_files(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_table(written(tmp_path, text))


def test_a_workbook_as_people_make_it(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported for the sponsor"])
    sheet = workbook.create_sheet("visits")
    for row in (
        ["Study 12"],
        [],
        ["id", "tx", "day", "y "],
        [1, "Placebo", datetime.date(2024, 1, 2), 1.5],
        [1, "Placebo", datetime.datetime(2024, 1, 16), "NA"],
        [],
        ["2", "active", "2024-01-03", "-2.25"],
        [2, "active", datetime.date(2024, 2, 1), 4],
    ):
        sheet.append([None, *row])
    sheet.merge_cells("B4:B5")
    other = workbook.create_sheet("other")
    other.append(["k"])
    other.append([7])
    path = tmp_path / "data.xlsx"
    workbook.save(path)
    assert_clean(read_table(path))
    assert read_table(path, sheet="other").k.tolist() == [7]
    with pytest.raises(DataError, match="'visits', 'other'"):
        read_table(path, sheet="Visits")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data.parquet", pd.DataFrame.to_parquet),
        ("indexed.parquet", lambda table, path: table.set_index("id").to_parquet(path)),
        ("data.dta", lambda table, path: table.to_stata(path, write_index=False, convert_dates={"day": "td"})),
        ("DATA.XPT", lambda table, path: pyreadstat.write_xport(table, str(path), file_format_version=5)),
        ("data.xpt", lambda table, path: pyreadstat.write_xport(table, str(path), file_format_version=8)),
    ],
)
def test_typed_formats(tmp_path, name, write):
    write(EXPECTED, tmp_path / name)
    assert_clean(read_table(tmp_path / name))


def test_a_sas_data_set():
    # EXPECTED without its dates, as a Stata file converted by ReadStat: readstat visits.dta visits.sas7bdat
    assert_clean(read_table(FILES / "visits.sas7bdat").assign(day=EXPECTED.day)[EXPECTED.columns])


def test_only_fully_labelled_stata_columns_become_factors(tmp_path):
    labels = {"tx": {0: "placebo", 1: "active"}, "dose": {0: "none"}}
    pd.DataFrame({"tx": [1, 0], "dose": [20, 0]}).to_stata(tmp_path / "data.dta", value_labels=labels)
    frame = Frame(read_table(tmp_path / "data.dta"))
    assert (frame.column("tx").levels, frame.column("tx").codes.tolist()) == (("placebo", "active"), [1, 0])
    assert frame.column("dose").tolist() == [20, 0]


def test_an_r_data_frame_keeps_its_types():
    frame = Frame(read_table(FILES / "visits.rds"))
    nan = np.nan
    numbers = {"id": [1, 1, nan], "y": [1.5, nan, 3], "day": [2, nan, 10], "moment": [0.5, nan, 1], "gap": [7, nan, 14]}
    for name, expected in numbers.items():
        np.testing.assert_array_equal(frame.column(name), expected)
    factors = {name: frame.column(name) for name in ("site", "done", "tx", "grade")}
    assert {name: (f.levels, f.codes.tolist(), f.ordered) for name, f in factors.items()} == {
        "site": (("Bern", "Zürich"), [1, -1, 0], False),
        "done": (("FALSE", "TRUE"), [1, -1, 0], False),
        "tx": (("b", "a"), [0, 1, -1], False),
        "grade": (("1", "2", "10"), [2, 1, 0], True),
    }


def test_grouped_data_and_other_r_objects():
    assert read_table(FILES / "grouped.rds").to_dict("list") == {
        "id": list("ppqq"),
        "t": [1, 2, 1, 2],
        "y": [4, 3, 2, 1],
    }
    with pytest.raises(DataError, match="does not hold a data frame"):
        read_table(FILES / "list.rds")


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".parquet", ".rds", ".sas7bdat", ".xpt", ".dta"])
def test_damaged_files(tmp_path, suffix):
    with pytest.raises(DataError, match=f"Cannot read .* as a {suffix} file"):
        read_table(written(tmp_path, CLEAN, f"data{suffix}"))


def test_wrong_paths(tmp_path):
    with pytest.raises(DataError, match="no data file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match=r"must end in one of \.csv"):
        read_table(written(tmp_path, CLEAN, "data.doc"))
    with pytest.raises(SpecError, match="not a workbook"):
        read_table(written(tmp_path, CLEAN), sheet="visits")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_empty_rows_leave_whole_numbers_whole_and_a_row_of_sums_is_refused(tmp_path, suffix):
    def read(*last):
        rows = pd.DataFrame([["a", 100_000, 1.5], [None] * 3, ["b", 2, 2.25], ["c", 3, None], *last], dtype=object)
        write = rows.to_csv if suffix == "csv" else rows.to_excel
        write(path := tmp_path / f"table.{suffix}", header=["id", "n", "y"], index=False)
        return read_table(path)

    assert read()["n"].dtype == np.int64 and read()["n"].tolist() == [100_000, 2, 3]
    assert len(read(["Total", 7, 1.0])) == 4
    with pytest.raises(DataError, match="'Total', holds the sums"):
        read(["Total", None, 3.75])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_units_is_refused_and_a_first_row_with_a_stray_cell_is_not(tmp_path, suffix):
    def read(*first):
        rows = pd.DataFrame([*first, ["a", "drug", 0, 1.5], ["a", "drug", 7, None], ["b", "none", 0, 2]], dtype=object)
        write = rows.to_csv if suffix == "csv" else rows.to_excel
        write(path := tmp_path / f"table.{suffix}", header=["id", "arm", "time", "y"], index=False)
        return read_table(path)

    labels = ["Subject", "Treatment", "Day of study", "Glucose"]
    for rows in ([[None, None, "(days)", "mmol/L"]], [["-", "-", None, "%"]], [labels, [None, None, "d", "10^9/L"]]):
        with pytest.raises(
            DataError, match=re.escape(f"row of units or labels under its header, with '{rows[0][2] or '%'}'")
        ):
            read(*rows)
    figures = [["c", "other", None, figure] for figure in ("<0.1", "1,234", "12 %")]
    for row in (["c", "other", 0, "n.d."], ["c", "drug", None, "n.d."], ["c", "other", None, None], *figures):
        assert len(read(row)) == 4


@pytest.mark.parametrize("version", [117, 118])
def test_stata_keeps_long_texts_and_dates(tmp_path, version):
    moments = pd.to_datetime(["1959-12-31 10:30:15", None, "2024-02-29 00:00:01"])
    columns = {"site": ["Zürich", "", "b"], "note": ["é" * 3000, "", "é"], "y": np.float32([0.1, np.nan, 2])}
    pd.DataFrame(columns | {"moment": moments, "month": moments}).to_stata(
        path := tmp_path / "data.dta", version=version, convert_dates={"moment": "tc", "month": "tm"}
    )
    table = read_table(path)
    for name, values in columns.items():
        np.testing.assert_array_equal(table[name].tolist(), values)
    assert table["moment"][0] == moments[0] and table["month"][2] == 769


def test_an_old_stata_file_in_another_encoding_is_not_garbled(tmp_path):
    import pyreadstat

    pyreadstat.write_dta(pd.DataFrame({"site": ["Москва", "東京"]}), str(path := tmp_path / "data.dta"), version=13)
    with pytest.raises(DataError, match="encoding"):
        read_table(path)
    assert read_table(path, encoding="utf-8")["site"].tolist() == ["Москва", "東京"]
