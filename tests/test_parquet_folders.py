"""A folder of Parquet files is one table."""

import datetime as dt
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pyarrow import parquet

import tenalgos as ta
from tests.test_cli import error, fields


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(folder, files):
    for name, columns in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(columns), path)
    return folder


def numbered(*tables):
    return {f"part.{at}.parquet": table for at, table in enumerate(tables)}


def test_what_dask_writes_is_read_in_its_order():
    table = pd.DataFrame({"x": np.arange(50.0), "tree": ["oak", "ash"] * 25})
    dd.from_pandas(table, 12).to_parquet("trees", write_metadata_file=True)
    assert_frame_equal(ta.read_table("trees"), table)


def test_only_parquet_files_with_rows_count():
    files = {"a[1].parquet": {"x": [1]}, "more/000000_0": {"x": [2]}, "b.parquet": {"y": []}}
    save("t", files | {name: {"x": [9]} for name in (".a.parquet", "_temporary/a.parquet")})
    for name, text in {"_SUCCESS": "", "zero.parquet": "", "README.txt": "notes"}.items():
        Path("t", name).write_text(text)
    assert ta.read_table("t")["x"].tolist() == [1, 2]


def test_subfolders_give_their_keys_as_columns():
    table = pd.DataFrame({"x": [1, 2, 3], "year": [9, 10, 10], "city": ["a/b", "São Paulo", None]})
    table.to_parquet("t", partition_cols=["year", "city"])
    assert_frame_equal(ta.read_table("t"), table)


def test_the_files_types_and_orders_are_reconciled():
    one = {"n": [1], "gaps": [1], "note": [None], "kind": pd.Categorical(["z"], ["z", "y"])}
    other = {"kind": pd.Categorical(["a"]), "note": ["hi"], "gaps": [np.nan], "n": [1.5]}
    kind = pd.Categorical(["z", "a"], ["z", "y", "a"])
    expected = {"n": [1, 1.5], "gaps": [1, np.nan], "note": [None, "hi"], "kind": kind}
    assert_frame_equal(ta.read_table(save("t", numbered(one, other))), pd.DataFrame(expected))


CELLS = [None, "NA", "1", "2.5", "true", "FALSE", "oak", " oak", "2024-05-01T09:30:00"]


@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=2, max_size=3))
def test_text_is_typed_as_in_a_single_file(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("t")
    tables = [pa.table({"a": pa.array(run, pa.string())}) for run in runs]
    save(folder, {"_whole.parquet": pa.concat_tables(tables)} | numbered(*tables))
    ours, whole = (ta.read_table(p, allow_text=True) for p in (folder, folder / "_whole.parquet"))
    assert_frame_equal(ours, whole)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([{"x": [1]}, {"x": [1], "y": [2]}], "part.1.parquet has 'y', and part.0.parquet has not"),
        ([{"x": [1]}, {"x": ["a"]}], "'x' has numbers in part.0.parquet, and text in part.1"),
        ([{"x": [1]}, {"x": [dt.date(2024, 1, 1)]}], "'x' has numbers in part.0.parquet"),
        ([{"x": ["1", "2"]}, {"x": [None, "-"]}], "row 2 of part.1.parquet has '-' in the numeric"),
        ([{"x": []}], "no rows of data"),
        ([], "this folder has no Parquet files"),
    ],
)
def test_a_folder_that_is_no_table(tables, message):
    Path("t").mkdir()
    assert message in error(f"kmeans {save('t', numbered(*tables))}")


def test_a_damaged_file_is_named():
    Path(save("t", numbered({"x": [1]})), "late.parquet").write_text("PAR1 and no more")
    assert "t: late.parquet is no whole Parquet file" in error("kmeans t")


def test_a_delta_table_is_refused():
    Path(save("t", numbered({"x": [1]})), "_delta_log").mkdir()
    assert "deleted rows" in error("kmeans t")


def test_results_may_not_join_the_table():
    save("t", numbered({"x": [1, 2]}))
    assert "would become part of the table" in error("kmeans t --k 1 --out t/groups.parquet")
    assert fields("kmeans t --k 1 --out t/groups.csv")["rows"] == 2


def test_edges():
    one = {"to": ["NA", " b"], "weight": [1, 2], "from": ["a", "NA"]}
    edges = ta.read_edges(save("t", numbered(one, {"to": ["a"], "weight": [0.5], "from": [7]})))
    expected = {"source": ["a", "NA", "7"], "target": ["NA", "b", "a"], "weight": [1, 2, 0.5]}
    assert_frame_equal(edges, pd.DataFrame(expected))
    assert ta.read_edges(save("u", numbered({"a": [1.0], "b": [2]}))).values.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1, None], "b": [2, 3]}, "", "row 2 of part.0.parquet has nothing in column 'a'"),
        ({"a": [1.5], "b": [2]}, "", "save them as whole numbers or as text"),
        ({"a": [1], "b": [2], "weight": [-1]}, "", "has -1 in column 'weight'"),
        ({"a": [1], "b": [2], "c": [3]}, "", "name them with source and target"),
        ({"a": [1]}, "", "only one column"),
        ({"a": [1], "b": [2]}, "--sep ,", "sep does not apply to Parquet"),
    ],
)
def test_faulty_edges(columns, options, message):
    assert message in error(f"pagerank {save('t', numbered(columns))} {options}")


BASKETS = {
    "lists": [
        {"id": [1, 2], "bought": [["tea", None, "jam"], None]},
        {"id": [3], "bought": [["tea"]]},
    ],
    "orders": [{"order": [1, 2], "item": ["tea", None]}, {"order": [3, 1], "item": ["tea", "jam"]}],
    "flags": [
        {"id": [7, 8], "tea": [True, None], "jam": [1, 0]},
        {"id": [9], "tea": [True], "jam": [0]},
    ],
}


@pytest.mark.parametrize("form", BASKETS)
def test_baskets(form):
    assert list(ta.read_baskets(save("t", numbered(*BASKETS[form])))) == [
        ["tea", "jam"],
        [],
        ["tea"],
    ]


def test_two_columns_of_ids_are_not_guessed_at():
    save("t", numbered({"who": [5, 5], "what": [1, 2]}))
    assert "--order and --item" in error("apriori t --min-count 1")
    assert fields("apriori t --min-count 1 --order who --item what")["itemsets"] == 3
