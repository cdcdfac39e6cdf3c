import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.io import arff

from tenalgos import read_table

DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
HEADER = "@relation trees\n@attribute x numeric\n@attribute kind {oak,café,ash}\n@data\n"
ARFF = HEADER + "1,ash\n?,café\n-2.5,?\n"
TABLE = pd.DataFrame(
    {"x": [1, np.nan, -2.5], "kind": pd.Categorical(["ash", "café", None], ["oak", "café", "ash"])}
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.arff", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


SAVED_AS = {
    "clean": ARFF,
    "byte-order mark": "\ufeff" + ARFF,
    "CRLF": ARFF.replace("\n", "\r\n"),
    "CR": ARFF.replace("\n", "\r"),
    "no final line end": ARFF.rstrip(),
    "blank and indented lines": ARFF.replace("\n", "\n\n \n  "),
    "comments": "% it's 1,2\n" + ARFF.replace("\n", " % it's {a}\n%\n"),
    "capitals": ARFF.replace("@attribute", "@ATTRIBUTE").replace("@data", "@DATA"),
    "integer": ARFF.replace("numeric", "INTEGER"),
    "range": ARFF.replace("numeric", "real [-3, 1]"),
    "spaces": ARFF.replace(",", " , "),
    "uneven spaces": ARFF.replace(",café", ", café"),
    "tabs": HEADER.replace(" ", "\t") + ARFF.removeprefix(HEADER).replace(",", "\t"),
    "no space before the brace": ARFF.replace("kind ", "'kind'"),
    "quoted names": ARFF.replace(" x ", " 'x' ").replace("kind", '"kind"'),
    "mixed quotes": ARFF.replace("café", "'café'").replace("ash}", '"ash" }'),
    "quoted number": ARFF.replace("-2.5", "'-2.5'"),
    "signs and exponents": ARFF.replace("1,", "+1.,").replace("-2.5", "-.25E1"),
    "separate accents": ARFF.replace("é", "e\u0301", 1),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert_frame_equal(read(SAVED_AS[form]), TABLE)


def test_gzip_and_any_letter_case(read):
    assert_frame_equal(read(ARFF, "table.ARFF"), TABLE)
    assert_frame_equal(read(gzip.compress(ARFF.encode()), "table.Arff.GZ"), TABLE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    assert_frame_equal(read(ARFF.encode(encoding), encoding=encoding), TABLE)
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding"):
        read(ARFF.encode(encoding))


@pytest.mark.parametrize(
    "values",
    [
        {"1": "1", "0": "0", "01": "01", "1.0": "1.0"},
        {"TRUE": "TRUE", "FALSE": "FALSE", "NA": "NA"},
        {"'a, b'": "a, b", "' c '": " c ", "'{d}'": "{d}", "'?'": "?", "''": ""},
        {r"'\'(-inf-5]\''": "'(-inf-5]'", '"it\'s"': "it's", r"'a\\b\n'": "a\\b\n"},
        {"O'Neil": "O'Neil", "O'Hara": "O'Hara", "5%": "5%", "'6 %'": "6 %", "a b": "a b"},
        {"only": "only"},
    ],
)
def test_nominal_values_stay_the_declared_text(read, values):
    frame = read(f"@attribute 'a b' {{{','.join(values)}}}\n@data\n" + "\n".join(values))
    assert frame["a b"].cat.categories.tolist() == frame["a b"].tolist() == list(values.values())


def test_whole_numbers_and_missing_columns_are_floats(read):
    frame = read("@attribute a integer\n@attribute b real\n@attribute c {x}\n@data\n1,?,?\n")
    expected = {"a": [1.0], "b": np.nan, "c": pd.Categorical([None], ["x"])}
    assert_frame_equal(frame, pd.DataFrame(expected))


def test_strings_and_dates_are_text(read):
    header = "@attribute s STRING\n@attribute date date 'yyyy-MM-dd HH:mm'\n@data\n"
    frame = read(header + "'a, b','2024-05-01 10:30'\n7,?\n")
    expected = {"s": ["a, b", "7"], "date": ["2024-05-01 10:30", None]}
    assert_frame_equal(frame, pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "% note\n\n1,'elm'\n", "line 10 has 'elm' in the nominal attribute 'kind'"),
        (ARFF + "1,\n", "line 8 has '' in the nominal"),
        *[
            (f"{ARFF}{cell},oak\n", "line 8 has .* in the numeric attribute 'x'")
            for cell in ["two", "5?", "", "NaN", "1_0", "12%"]
        ],
        (ARFF + "1\n", "line 8 has 1 value where the header declares 2"),
        (ARFF + "1,oak,2\n", "line 8 has 3 values"),
        (ARFF + "1,'oak\n2,ash'\n", "line 8 opens a quote"),
        (ARFF + "{0 1, 1 oak}\n", "line 8 is a sparse row"),
        (ARFF + "1,oak,{2}\n", "line 8 ends in an instance weight"),
        (ARFF.replace("kind", "x"), "line 3 declares 'x' again"),
        (ARFF.replace("oak", "'ash'"), "line 3 declares the value 'ash' twice"),
        *[
            (ARFF.replace("numeric", kind), "line 2 is no declaration")
            for kind in ["float", "relational", "", "{}", "{ }", "{a,\nb}"]
        ],
        (ARFF.replace(" x ", " loan interest "), "line 2 .*quotes round a name"),
        (ARFF.replace(" x ", " birth date "), "line 2 .*quotes round a name"),
        (ARFF.replace("@attribute x", "attribute x"), "line 2 is no declaration"),
        (ARFF.replace("@data\n", ""), "line 4 is no declaration"),
        ("@data\n1\n", "line 1 is no declaration"),
        (HEADER, "no rows of data"),
        ("", "no @data line"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match=f"table.arff: .*{message}"):
        read(text)


@pytest.mark.parametrize(("option", "value"), [("sep", ","), ("header", False), ("decimal", ".")])
def test_options_of_delimited_text_are_refused(read, option, value):
    with pytest.raises(ValueError, match=f"{option} does not apply to ARFF"):
        read(ARFF, **{option: value})


def test_the_field_limit_of_the_csv_module_is_left_alone(read):
    before = csv.field_size_limit(12345)
    read(ARFF)
    assert csv.field_size_limit(before) == 12345


@pytest.mark.real_data
@pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder")
@pytest.mark.parametrize(
    ("name", "shape", "missing"),
    [
        ("weather.nominal", (14, 5), 0),
        ("weather.numeric", (14, 5), 0),
        ("vote", (435, 17), 392),
        ("labor", (57, 17), 326),
        ("hypothyroid", (3772, 30), 6064),
    ],
)
def test_wekas_examples_agree_with_scipy(name, shape, missing):
    path = DATA / "c45" / f"{name}.arff"
    frame = read_table(path)
    assert (frame.shape, frame.isna().sum().sum()) == (shape, missing)
    field_limit = csv.field_size_limit()
    records, header = arff.loadarff(path)
    csv.field_size_limit(field_limit)
    assert frame.columns.tolist() == header.names()
    for attribute, column in frame.items():
        kind, categories = header[attribute]
        expected = records[attribute]
        if kind == "nominal":
            assert tuple(column.cat.categories) == categories
            column, expected = column.astype(object).fillna("?"), expected.astype(str)
        np.testing.assert_array_equal(column, expected)
