import gzip

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tenalgos import read_table

CSV = "size,count,kind\n1.5,1200,ash\n-2.25,3,café\n4.0,5,ash\n"
TABLE = pd.DataFrame(
    {"size": [1.5, -2.25, 4.0], "count": [1200, 3, 5], "kind": ["ash", "café", "ash"]}
)
GERMAN = CSV.replace(",", ";").replace(".", ",")
LONG = "a,b\n" + "1,2.5\n" * 300  # more than the reader looks ahead


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


SAVED_AS = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no final line end": CSV.rstrip(),
    "blank rows": "\n" + CSV.replace("\n", "\n\n  \n,,\n"),
    "title": "Trees,,\n,,\n" + CSV,
    "title with another separator": "Trees, by size\n\n" + GERMAN.replace("\n", ";\n"),
    "comments": "# Exported: May 1, 2024\n# By: me\n" + CSV,
    "Excel's separator line": "sep=;\n" + GERMAN,
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator in the data": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator in the header": CSV.replace("\n", ",\n", 1),
    "exported index": TABLE.to_csv(),
    "index exported twice": TABLE.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "R's write.csv": TABLE.set_axis(["1", "2", "3"]).to_csv(quoting=2),
    "R's write.table": TABLE.set_axis(["1", "2", "3"]).to_csv(
        sep=" ", quoting=2, index_label=False
    ),
    "trailing separator on some lines": CSV.replace("ash", "ash,"),
    "empty columns": "," + CSV.replace(",", ",,").replace("\n", "\n,"),
    "details with numbers": "Year,2024\nBy,me\n" + CSV,
    "title as wide as the table": "Trees, by size, and kind\n\n" + CSV,
    "Markdown": "| "
    + CSV.replace(",", " | ").replace("\n", " |\n| ").replace("\n", "\n|---|--:|---|\n", 1),
    "single spaces": CSV.replace(",", " "),
    "aligned": TABLE.to_string(index=False),
    "aligned, with an index": TABLE.to_string(),
    "aligned, with decimal commas": TABLE.to_string(index=False, decimal=","),
    "aligned, below a title": "The trees that we measured in May\n" + TABLE.to_string(),
    "tabs and thousands points": GERMAN.replace("1200", "1.200").replace(";", "\t"),
    "spaces": CSV.replace(",", " , "),
    "quotes": TABLE.to_csv(index=False, quoting=1),
    "quotes after spaces": TABLE.to_csv(index=False, quoting=1).replace(",", ", "),
    "decimal commas": GERMAN,
    "thousands commas": CSV.replace("1200", '"1,200"'),
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "typographic minus": CSV.replace("-", "\u2212"),
    "separate accents": CSV.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert_frame_equal(read(SAVED_AS[form]), TABLE)


def test_gzip(read):
    assert_frame_equal(read(gzip.compress(CSV.encode()), "table.CSV.GZ"), TABLE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    assert_frame_equal(read(CSV.encode(encoding), encoding=encoding), TABLE)
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding"):
        read(CSV.encode(encoding))


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("T,2,8\nI,5,12\n", [0, 1, 2], [["T", 2, 8], ["I", 5, 12]]),
        ("1,2,3\n4,5,6\n", [0, 1, 2], [[1, 2, 3], [4, 5, 6]]),
        ("1,5;2,5\n3,5;4,5\n", [0, 1], [[1.5, 2.5], [3.5, 4.5]]),
        ("1e0 2.5\n3e0 4.5\n", [0, 1], [[1, 2.5], [3, 4.5]]),
        ("|a note\n25, Private\n38, State\n", [0, 1], [[25, "Private"], [38, "State"]]),
        (" 1.0  2.0\n10.0  3.0\n", [0, 1], [[1, 2], [10, 3]]),
        ("x\n1 234\n5 678\n", ["x"], [[1234], [5678]]),
        (",x\nash,1\nash,2\n", ["unnamed 0", "x"], [["ash", 1], ["ash", 2]]),
        ('a, b\n1, "x, y"\n2, z\n', ["a", "b"], [[1, "x, y"], [2, "z"]]),
        ('1\t"Hi" you\n5\t"so\n3\tno"\n', [0, 1], [[1, '"Hi" you'], [5, '"so'], [3, 'no"']]),
        ('1\t"a ""b"""\n5\t"two\nlines"\n', [0, 1], [[1, 'a "b"'], [5, "two\nlines"]]),
        ("a,b\nTRUE,1\nfalse,2\n", ["a", "b"], [["True", 1], ["False", 2]]),
        ("t, x\n 2024-05-01T09:30, 1\n", ["t", "x"], [["2024-05-01 09:30:00", 1]]),
        ("# By: me\n# On: Monday\n1,2\n3,4\n", [0, 1], [[1, 2], [3, 4]]),
        ("Trees\n\nMay\n1,2,3\n4,5,6\n", [0, 1, 2], [[1, 2, 3], [4, 5, 6]]),
        ("1 2 \n3 4 \n", [0, 1], [[1, 2], [3, 4]]),
        ("p,x\ne,x\n", [0, 1], [["p", "x"], ["e", "x"]]),
        ("sky,play\n" + "sun,no\n" * 3, ["sky", "play"], [["sun", "no"]] * 3),
        ("x\n1\n\n2\n", ["x"], [[1], [2]]),
        ("0,1,2\n0.5,1.5,2.5\n", ["0", "1", "2"], [[0.5, 1.5, 2.5]]),
        (",0,1\n0,5,6\n", ["0", "1"], [[5, 6]]),
        ("town,2019,2020,2021\nUlm,1,2,3\n", ["town", "2019", "2020", "2021"], [["Ulm", 1, 2, 3]]),
        ('a,b\n1,"x, y;\nz"\n2,it\'s\n', ["a", "b"], [[1, "x, y;\nz"], [2, "it's"]]),
        ("a,b,c\n1,True,2024-05-01\n", ["a", "b", "c"], [[1, "True", "2024-05-01"]]),
    ],
)
def test_finds_the_header_and_the_separator(read, text, names, rows):
    frame = read(text)
    assert (frame.columns.tolist(), frame.to_numpy().tolist()) == (names, rows)


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("a,7\n1,2\n", {"header": True}, [[1, 2]]),
        ("room\nRoom 12\nRoom 14\n", {"header": True}, [["Room 12"], ["Room 14"]]),
        ("a,b\nx,y\n", {"header": False}, [["a", "b"], ["x", "y"]]),
        ("a:b\n1:2\n", {"sep": ":"}, [[1, 2]]),
        ("a\tb\n1\t2\n", {"sep": r"\t"}, [[1, 2]]),
        ("x\n1,5\n", {"sep": ";"}, [[1.5]]),
        ("a;b\n1,234;5\n", {"decimal": ","}, [[1.234, 5]]),
        ("a;b\n1,234;5\n", {"decimal": "."}, [[1234, 5]]),
        ("a,b\n1,7\n2,3+\n", {"allow_text": ["b"]}, [[1, "7"], [2, "3+"]]),
        ("a,b,\n1,7,\n2,3+,\n", {"allow_text": [-1]}, [[1, "7"], [2, "3+"]]),
    ],
)
def test_options_settle_what_the_file_leaves_open(read, text, options, rows):
    assert read(text, **options).to_numpy().tolist() == rows


def test_missing_cells_leave_a_column_numeric_and_a_row_in_place(read):
    frame = read("a,b,c\n1,x,\n ? , ? ,\nNA,,\n,None,\n2,y,\n")
    expected = {"a": [1, None, None, None, 2], "b": ["x", None, None, "None", "y"], "c": np.nan}
    assert_frame_equal(frame, pd.DataFrame(expected))


def test_a_decimal_comma_that_first_shows_late(read):
    assert read("a;b\n" + "1;2\n" * 300 + "1,5;2\n")["a"].tolist() == [1] * 300 + [1.5]


@pytest.mark.parametrize("pad", [str.ljust, str.rjust])
def test_aligned_cells_may_be_blank_or_hold_spaces(read, pad):
    rows = [["who", "net pay", "town"], ["Ann Lee", "", "Ulm"], ["Bob Ray", "2.5", "New York"]]
    text = "".join("".join(pad(cell, 10) for cell in row) + "\n" for row in rows)
    assert_frame_equal(read(text), read("".join(",".join(row) + "\n" for row in rows)))


def test_the_frame_can_be_changed(read):
    frame = read(CSV)
    frame.iloc[0, :2] = 7
    assert frame.iloc[0].tolist() == [7, 7, "ash"]


def test_cells_with_line_breaks_across_blocks(read):
    text = "1,x\n" * 200  # each of its lines could be a row
    table = pd.DataFrame({"a": 1, "b": [*["z"] * 200, *[text + "1,x"] * 3000]})
    assert_frame_equal(read(table.to_csv(index=False)), table)


def test_a_file_of_several_blocks(read):
    rows = np.arange(100_000)
    table = pd.DataFrame({"id": [f"u{row}" for row in rows], "x": rows, "late": rows // 99_999 / 2})
    table["kind"] = np.where(rows < 90_000, "early", "late")
    assert_frame_equal(read(table.to_csv(index=False)), table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n\n3\n4,5\n", "line 4 has 1 cell where the table has 2"),
        ("a;b\n1;2\n3;4;5\n", "line 3 has 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 1 has 2 cells"),
        (LONG + "1,2,3\n", "line 302 has 3 cells"),
        (LONG + "\n,\n1,#DIV/0!\n", "line 304 has '#DIV/0!' in the numeric column 'b'"),
        ('a,b\n"x\ny",1\nz,two\nz,3\n', "line 4 has 'two'"),
        ("a,b\ncm,kg\n1,2\n3,4\n", "line 2 has 'cm'"),
        ("a,b\n$5,1\n$6,2\n", r"line 2 has '\$5'"),
        ("a;b\n" + "1;2\n" * 300 + "1,234;2\n", "line 302 has '1,234'"),
        ("T,about 2,8\nI,5,12\n", "line 1, with 'about 2' and '8', may be a header or data"),
        ("0,1,2\n3,4,5\n", "may be a header or data"),
        ('a,b\n"1,234",5\n', "decimal mark is unclear from '1,234' on line 2"),
        ("a;b\n1.234;5\n", "decimal mark is unclear"),
        ("a;b\n1,5;2.5\n", "decimal mark is unclear"),
        ("x\n1,5\n2,5\n", "two cells or one number"),
        ("a,b\n" + "1,-\n" * 30 + "1,2\n1,3\n1,4\n1,5\n1,6\n", "line 2 has '-' in"),
        ("a;b\n" + "1.5;\n" * 300 + "1;2,5\n", "line 302 has '2,5' in"),
        ("a  b\n1  2\n3  4\n5  x\n", "line 4 has 'x' in the numeric column 'b'"),
        ("a b\n1 2\n3 4\n5\n6 7\n", "line 4 has 1 cell"),
        (b"a,b\n" + b"1,x\n" * 9000 + b"\xe9\n", "not utf-8 text"),
        ("a,a\n1,2\n", "names 2 columns 'a'"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 opens a quote"),
        ("a,b\n" + "x,2\n" * 6 + "Total,12\n", "line 8 holds the totals"),
        (b"a,b\n" + b"1,x\n" * 9000 + b"2,\xe9\n", "not utf-8 text"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("option", ["sep", "decimal", "encoding"])
def test_a_bad_option_is_named(read, option):
    with pytest.raises(ValueError, match=f"{option}.*'dot'"):
        read(CSV, **{option: "dot"})


def test_a_truncated_gzip_is_refused(read):
    with pytest.raises(OSError, match=r"table\.csv\.gz: cannot be read to its end"):
        read(gzip.compress(CSV.encode())[:-12], "table.csv.gz")


def test_a_path_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="folder"):
        read_table(tmp_path)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f8", "u1"])
def test_npy_keeps_its_dtype(tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.array([[1, 2], [3, 4]], dtype))
    X = read_table(tmp_path / "a.npy").to_numpy()
    assert (X.tolist(), X.dtype) == ([[1, 2], [3, 4]], np.dtype(dtype.lstrip(">")))


@pytest.mark.parametrize(
    "array", [np.array([{}]), np.array(["a"]), np.ones((2, 2, 2)), np.ones((0, 2))]
)
def test_npy_must_be_a_table_of_numbers(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match="numbers"):
        read_table(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "shape", "target"),
    [
        ("iris", (150, 5), "species"),
        ("digits", (1797, 65), "digit"),
        ("wine", (178, 14), "cultivar"),
    ],
)
def test_a_sample_ends_in_its_categorical_target(name, shape, target):
    frame = read_table(f"sample:{name}")
    assert (frame.shape, frame.columns[-1], frame[target].dtype) == (shape, target, "category")


def test_an_unknown_sample_lists_the_known():
    with pytest.raises(ValueError, match="iris, digits, wine"):
        read_table("sample:irises")
