import datetime as dt
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from tenalgos import read_table

ROWS = [["size", "count", "kind"], [1.234, 1200, "ash"], [-2.25, 3, "café"], [4.0, 5, "ash"]]
TABLE = pd.DataFrame(ROWS[1:], columns=ROWS[0])
WRITERS = {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


@pytest.fixture
def read_parquet(tmp_path):
    def read(columns, **options):
        parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
        return read_table(tmp_path / "t.parquet", **options)

    return read


def saved(frame, folder, suffix, index=False):
    getattr(frame, WRITERS[suffix])(folder / f"table.{suffix}", index=index)
    return read_table(folder / f"table.{suffix}")


def rewrite_sheet(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    sheet = (
        parts["xl/worksheets/sheet1.xml"].replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
    )
    assert old in sheet
    with zipfile.ZipFile(path, "w") as book:
        for name, data in (parts | {"xl/worksheets/sheet1.xml": sheet.replace(old, new)}).items():
            book.writestr(name, data)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("suffix", WRITERS)
def test_one_table_gives_one_result_in_every_format(tmp_path, suffix, index):
    more = {
        "gaps": ([1, None, 3], [1, np.nan, 3]),
        "words": ([" a", "?", None], ["a", None, None]),
        "truth": ([True, None, False], ["True", None, "False"]),
        "day": (
            [dt.date(2024, 5, 10), None, dt.date(1999, 1, 2)],
            ["2024-05-10", None, "1999-01-02"],
        ),
        "moment": (
            [dt.datetime(2024, 5, 10, *time) for time in [(), (9, 30), (0, 0, 0, 500_000)]],
            ["2024-05-10", "2024-05-10 09:30:00", "2024-05-10 00:00:00.5"],
        ),
        "time": ([dt.time(9, 30), dt.time(0), None], ["09:30:00", "00:00:00", None]),
        "nothing": (None, np.nan),
    }
    given, expected = (TABLE.assign(**{n: pair[at] for n, pair in more.items()}) for at in (0, 1))
    assert_frame_equal(saved(given.set_axis([7, 3, 9]), tmp_path, suffix, index), expected)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_named_index_is_the_first_column(tmp_path, suffix):
    assert_frame_equal(saved(TABLE.set_index("size"), tmp_path, suffix, index=True), TABLE)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_with_a_zone_are_in_utc(tmp_path, suffix):
    times = pd.to_datetime(["2024-05-01 02:00+02:00", "2024-05-01 12:30+02:00"])
    found = saved(pd.DataFrame({"t": times, "x": [1, 5]}), tmp_path, suffix)
    assert found["t"].tolist() == ["2024-05-01 00:00:00Z", "2024-05-01 10:30:00Z"]


CELLS = st.tuples(
    st.integers(-(10**9), 10**9).map(lambda n: n / 1000 + 0.0625),
    st.integers(-(10**12), 10**12),
    st.sampled_from(["ash", "a, b", 'say "hi"', "two\nlines", "é;|"]),
)


@given(st.lists(CELLS, min_size=1, max_size=5), st.sampled_from(list(WRITERS)))
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, suffix):
    table = pd.DataFrame(rows, columns=ROWS[0])
    found = saved(table, tmp_path_factory.mktemp("formats"), suffix)
    assert_frame_equal(found, table, rtol=1e-14, atol=0)


SHEETS = {
    "titles": [["Trees"], ["Year", 2024], [], *ROWS],
    "offset": [[], *([None, *row] for row in ROWS)],
    "gaps": [line for a, b, c in ROWS for line in ([a, None, b, c], [" "])],
    "numbers as text": [list(map(str, row)) for row in ROWS],
    "decimal commas in some cells": [*ROWS[:2], ["-2,25", "3", "café"], ROWS[3]],
    "thousands": [ROWS[0], ["1,234", "1.200", "ash"], ["-2,25", 3, "café"], ROWS[3]],
}


@pytest.mark.parametrize("form", SHEETS)
def test_a_sheet_reads_the_same_however_it_is_laid_out(workbook, form):
    assert_frame_equal(read_table(workbook(trees=SHEETS[form])), TABLE)


def test_the_first_visible_sheet_with_a_table_is_the_default(workbook):
    path = workbook(empty=[], notes=[["By"], ["me"]], hidden=ROWS[1:], trees=ROWS, few=ROWS[:2])
    assert_frame_equal(read_table(path), TABLE)
    for sheet in ("FEW", 4, "4"):
        assert_frame_equal(read_table(path, sheet=sheet), TABLE[:1])
    assert read_table(path, sheet="hidden").columns.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"no sheet 'tres'; the sheets are .*'trees'"):
        read_table(path, sheet="tres")


def test_a_formula_gives_its_saved_value(workbook):
    path = workbook(trees=[*ROWS[:3], [4, "=2+3", "ash"]])
    with pytest.raises(ValueError, match="cell B4 has a formula without its value"):
        read_table(path)
    rewrite_sheet(path, b"</f><v></v>", b"</f><v>5</v>")
    assert_frame_equal(read_table(path), TABLE)


def test_a_wrong_stated_size_loses_no_rows(workbook):
    rewrite_sheet(path := workbook(trees=ROWS), b"A1:C4", b"A1:A2")
    assert_frame_equal(read_table(path), TABLE)


def test_error_cells(workbook):
    assert read_table(workbook(a=[*ROWS, ["#N/A", 1, "ash"]]))["size"].isna().sum() == 1
    with pytest.raises(ValueError, match=r"sheet 'a': row 6 has '#DIV/0!' in .* column 'size'"):
        read_table(workbook(a=[*ROWS, [], ["#DIV/0!", 1, "ash"]]))


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_file_that_is_cut_short(tmp_path, suffix, share):
    saved(TABLE, tmp_path, suffix)
    data = (path := tmp_path / f"table.{suffix}").read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match=f"table.{suffix}: this is no whole"):
        read_table(path)


def test_a_damaged_or_empty_sheet(workbook):
    rewrite_sheet(path := workbook(trees=ROWS), b"</sheetData>", b"")
    with pytest.raises(ValueError, match="no whole xlsx"):
        read_table(path)
    with pytest.raises(ValueError, match="no rows of data"):
        read_table(workbook(empty=[]))


@pytest.mark.parametrize("suffix", ["xls", "ODS"])
def test_other_spreadsheets_are_refused_by_name(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(ValueError, match=f"{suffix} file is not read here; save it as CSV"):
        read_table(tmp_path / f"a.{suffix}")


def test_options_of_another_format_are_refused(workbook, read_parquet):
    with pytest.raises(ValueError, match="sep does not apply to a workbook"):
        read_table(workbook(trees=ROWS), sep=";")
    with pytest.raises(ValueError, match="sheet does not apply to Parquet"):
        read_parquet({"a": [1]}, sheet=0)


def test_parquet_types(read_parquet):
    declared = pd.Categorical(["low", "high"], ["low", "mid", "high"])
    frame = read_parquet(
        {
            "narrow": np.float32([1.5, 2]),
            "declared": declared,
            "money": [Decimal("0.10"), Decimal("2.35")],
            "wait": [dt.timedelta(minutes=1), dt.timedelta(seconds=0.5)],
            "codes": ["007", "7"],
            "written": ["1,5", "?"],
            "bytes": [b"a", b"b"],
        }
    )
    expected = {
        "narrow": np.float32([1.5, 2]),
        "declared": declared,
        "money": [0.1, 2.35],
        "wait": [60, 0.5],
        "codes": ["007", "7"],
        "written": [1.5, None],
        "bytes": ["a", "b"],
    }
    assert_frame_equal(frame, pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "three"], "row 3 has 'three' in the numeric column 'a'"),
        ([[1], [2, 3]], "column 'a' has the type list"),
        ([b"\xff"], "column 'a' has the type binary"),
    ],
)
def test_a_parquet_column_that_is_neither_numbers_nor_text(read_parquet, cells, message):
    with pytest.raises(ValueError, match=message):
        read_parquet({"a": cells})
    assert read_parquet({"a": cells}, allow_text=["a"])["a"].tolist() == list(map(str, cells))


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_row_of_totals_is_refused_in_every_format(suffix, tmp_path):
    table = pd.DataFrame({"kind": [*"abcabc", "Total"], "count": [*range(1, 7), 21]})
    with pytest.raises(ValueError, match=f" {7 if suffix == 'parquet' else 8} holds the totals"):
        saved(table, tmp_path, suffix)
    assert len(saved(table.replace(21, 22), tmp_path, suffix)) == 7


@pytest.mark.parametrize(("price", "count"), [("706,74", "2.670"), ("706.74", "2,670")])
def test_parquets_text_takes_the_decimal_mark_that_other_columns_show(read_parquet, price, count):
    table = read_parquet({"price": [price, "5"], "count": ["985", count]})
    assert table.to_dict("list") == {"price": [706.74, 5], "count": [985, 2670]}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_labels_that_happen_to_add_up_to_the_last_are_data(kind, tmp_path):
    table = pd.DataFrame({"kind": [*"xyxyxyxy"], "label": [1, -1, 1, -1, 1, -1, 1, 1]})
    getattr(table, f"to_{kind}")(path := tmp_path / f"signs.{kind}", index=False)
    assert read_table(path)["label"].tolist() == table["label"].tolist()
