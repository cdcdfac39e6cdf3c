import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import tenalgos as ta

TEXT = "+1 1:0.5 4:-2e3 \n-1 2:1\n-1\n"
ROWS = [[0.5, 0, 0, -2000, 1], [0, 1, 0, 0, -1], [0, 0, 0, 0, -1]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ta.read_table(tmp_path / name, **options)

    return read


def test_columns_are_sparse_and_named_by_their_numbers(read):
    frame = read(TEXT)
    assert frame.columns.tolist() == ["1", "2", "3", "4", "label"]
    assert frame.dtypes.tolist() == [*[pd.SparseDtype(float, 0.0)] * 4, np.int64]
    assert frame.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (gzip.compress(TEXT.encode()), {"name": "data.t.gz"}),
        (TEXT.replace("\n", "\r\n"), {}),
        (TEXT.replace("\n", "\r"), {}),
        (TEXT.replace(" ", "\t"), {"name": "data.txt"}),
        (TEXT.rstrip(), {}),
        ("\ufeff" + TEXT, {}),
        (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
        ("# café\n\n" + TEXT.replace("2:1", "2:1 # 3:1"), {}),
        (TEXT.replace("1 ", "1 qid:7 "), {}),
    ],
)
def test_ways_to_save_it(read, content, options):
    assert read(content, **options).to_numpy().tolist() == ROWS


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(-1e9, 1e9),
        fill=st.just(0.0),
    )
)
def test_every_digit_survives(tmp_path_factory, table):
    path = tmp_path_factory.mktemp("svmlight") / "table.svm"
    lines = (
        " ".join([repr(label), *(f"{f}:{x!r}" for f, x in enumerate(cells, 1) if x)])
        for *cells, label in table.tolist()
    )
    path.write_text("\n".join(lines))
    names = [str(f) for f in range(1, table.shape[1])]
    np.testing.assert_array_equal(
        ta.read_table(path, training_columns=names).to_numpy(float), table
    )


def test_a_test_file_gets_the_training_columns(read):
    train = read("1 0:1 3:2\n0 1:1\n").columns
    assert train.tolist() == ["0", "1", "2", "3", "label"]
    assert read("1 1:5\n", training_columns=train).to_numpy().tolist() == [[0, 5, 0, 0, 1]]
    with pytest.warns(UserWarning, match=r"lacks are left out \(2, from 4 on\)"):
        wider = read("1 3:5 4:1 9:1\n", training_columns=train)
    assert wider.to_numpy().tolist() == [[0, 0, 0, 5, 1]]


def test_wide_text_stays_sparse_into_an_estimator(read):
    text = "".join(f"{row % 2} {1 + row % 2}:1 {3 + row % 2000}:1\n" for row in range(10_000))
    ta.LinearSVC().fit(read(text[:99].rpartition("\n")[0]).iloc[:2, :-1], [0, 1])  # the imports
    tracemalloc.start()
    frame = read(text)
    y = frame.pop("label")
    model = ta.LinearSVC().fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * frame.size / 5
    assert model.score(frame, y) == 1


@pytest.mark.parametrize("text", ["1\t12:30\n2\t9:05\n", "2020-01-01 12:30\n2020-01-02 13:45\n"])
def test_times_of_day_are_not_features(read, text):
    assert "label" not in read(text, header=False).columns


def test_a_separator_says_that_it_is_delimited(read):
    assert read("1\t3:2\n2\t1:0\n", sep="\t", header=False)[1].tolist() == ["3:2", "1:0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("spam 1:1", "line 5 starts with 'spam'"),
        ("1,2 1:1", "line 5 starts with '1,2'; in SVMlight the label must be one number"),
        ("1:2 3:4", "line 5 starts with '1:2'"),
        ("1 2:1,5", "line 5 has '2:1,5' where SVMlight needs feature:value"),
        ("1 7", "line 5 has '7' where"),
        ("1 -1:2", "line 5 has '-1:2' where"),
        ("1 3:1 2:1", "line 5 has feature 2 after 3"),
        ("1 3:1 3:1", "line 5 has feature 3 after 3"),
        ("1 99999999999:1", "line 5 has feature 99999999999; the highest is"),
        ("1 2000000000:1", "feature 2000000000 is above"),
        ("1\xa01:1", "line 5 is not SVMlight"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(ValueError, match=f"data: {message}"):
        read(f"{TEXT}\n{line}\n{TEXT}")


def test_other_refusals(read):
    with pytest.raises(ValueError, match="there are no rows"):
        read("# nothing\n", "empty.svm")
    with pytest.raises(ValueError, match="decimal does not apply to SVMlight"):
        read(TEXT, decimal=",")
    with pytest.raises(OSError, match="cannot be read to its end"):
        read(gzip.compress(TEXT.encode() * 999)[:-9], "cut.gz")
