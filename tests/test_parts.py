"""However a table is parted, the encoder and the commands make the same of it."""

import shutil
import tracemalloc
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

import tenalgos as ta
from tenalgos.cli.hold_out import hold_out
from tenalgos.cli.scores import adjusted_rand_index
from tenalgos.core.matrix import dense
from tenalgos.core.memory import limited_to
from tenalgos.io.parts import Held
from tenalgos.io.tallies import Distinct
from tests.test_cli import error, fields
from tests.test_encoder import made_table

CUTS = st.lists(st.integers(0, 40), max_size=4).map(sorted)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cut(rows, cuts):
    return [rows[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


def assert_same_report(ours, theirs, rel=1e-6):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs.keys() - {"seconds", "wrote"}:
            assert_same_report(ours[name], theirs[name], rel)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same_report(*pair, rel)
    else:
        assert ours == (pytest.approx(theirs, rel, rel) if isinstance(theirs, float) else theirs)


@given(st.integers(0, 10**6), CUTS, st.sampled_from(["auto", "minmax"]))
def test_the_encoders_statistics_add_up(seed, cuts, scale):
    table = made_table(seed)
    ours, whole = (ta.TableEncoder(scale=scale).fit(t) for t in (Held(cut(table, cuts)), table))
    assert (ours.schema_, ours.modes_.tolist()) == (whole.schema_, whole.modes_.tolist())
    np.testing.assert_allclose(ours.transform(table), whole.transform(table), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"text": "note"}, {"categories": "keep"}])
def test_the_encoder_takes_a_dask_table(options):
    table = made_table(0).assign(note=["so good"] * 39 + ["very bad"], go=["a"] * 39 + ["b"])
    parts, reads = cut(table, [0, 7, 7, 39]), []
    lazy = dd.from_map(lambda at: reads.append(at) or parts[at], range(5), meta=table[:0])
    ours, whole = (ta.TableEncoder(label="go", **options).fit(t) for t in (lazy, table))
    reads.clear()
    features = ours.transform(lazy)
    assert (reads, ours.schema_) == ([], whole.schema_)
    if options.get("categories"):
        assert_frame_equal(features.compute(), whole.transform(table))
    else:
        sides = dense(features.compute(), None), dense(whole.transform(table), None)
        np.testing.assert_allclose(*sides, atol=1e-8)
    assert ours.labels(lazy).compute().tolist() == table["go"].tolist()


def test_the_encoder_takes_a_dask_array_and_unknown_categories():
    X = np.random.default_rng(0).random((9, 2), np.float32)
    lazy = ta.TableEncoder(scale="minmax").fit_transform(da.from_array(X, (4, 1)))
    np.testing.assert_array_equal(
        lazy, ta.TableEncoder(scale="minmax").fit_transform(X), strict=True
    )
    table = dd.from_pandas(pd.DataFrame({"a": list("xxyz")}), 2).astype("category")
    assert ta.TableEncoder().fit_transform(table).compute().argmax(axis=1).tolist() == [0, 0, 1, 2]


@given(st.lists(st.integers(0, 4), min_size=6, max_size=40).map(np.array), CUTS, st.integers(0, 9))
def test_a_quarter_of_every_class_is_held_out_whatever_the_parts(y, cuts, seed):
    ours, whole = (np.concatenate(list(hold_out(Held(p), 5, seed))) for p in (cut(y, cuts), [y]))
    np.testing.assert_array_equal(ours, whole)
    sizes, held = np.bincount(y, minlength=5), np.bincount(y[ours], minlength=5)
    assert (abs(held - sizes / 4) < 1).all()
    assert ((held > 0) == (sizes > 1)).all()


def test_rows_are_held_out_evenly_and_whatever_their_neighbours():
    marks = np.array([hold_out(Held([np.zeros(40, int)]), 1, seed).like for seed in range(600)])
    np.testing.assert_allclose(marks.mean(axis=0), 1 / 4, atol=0.07)
    assert (marks[:, 1:] & marks[:, :-1]).mean() == pytest.approx(1 / 16, abs=0.01)


@given(st.integers(0, 10**6), CUTS, st.integers(1, 60))
def test_the_rand_index_is_scikit_learns(seed, cuts, k):
    labels, groups = np.random.default_rng(seed).integers(k, size=(2, 40))
    ours = adjusted_rand_index(Held(cut(pd.Series(labels), cuts)), Held(cut(groups // 2, cuts)))
    assert ours == pytest.approx(adjusted_rand_score(labels, groups // 2))


def test_many_distinct_values_are_counted_closely_and_alike_in_parts():
    values = pd.Series(np.arange(400_000) % 300_000)
    whole, parts = Distinct.of(values), Held(cut(values, [5, 250_000])).add_up(Distinct.of)
    assert parts.count == whole.count == pytest.approx(300_000, rel=0.015)
    assert Distinct.of(pd.Series([0.0, -0.0, np.nan, 1])).count == 2


def save_rows(n_rows, n_columns, dtype=np.float32, faults=True):
    """The last column is the class. The first needs scaling, and the second filling."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    X[:, -1] = random.integers(3, size=n_rows)
    X[:, :-1] += X[:, -1:]
    if faults:
        X[:, 0] *= 100
        X[-5:, 1] = np.nan
    np.save("rows.npy", X.astype(dtype))


COMMANDS = [
    "kmeans rows.npy --k 3",
    "kmeans rows.npy --k 3 --label -1 --ignore 2 --drop-missing",
    "gmm rows.npy --k 2 --covariance diag --ignore -1",
    "knn rows.npy --label -1",
    "knn rows.npy --label 0 --task regress --categorical -1",
    "nb rows.npy --label -1",
    "svm rows.npy --label -1 --solver primal --test rows.npy",
    "cart rows.npy --label -1 --max-depth 2",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_slices_of_a_mapped_file_give_the_result_of_the_whole(command):
    save_rows(3000, 6, np.float64)
    results = []
    for name, limit in ("whole", None), ("sliced", 300_000):
        with limited_to(limit):
            trained = fields(f"{command} --out {name}.csv --save {name}")
            results.append([trained, fields(f"predict {name} rows.npy")])
    assert_same_report(*results)
    assert_frame_equal(pd.read_csv("sliced.csv"), pd.read_csv("whole.csv"))


@pytest.mark.parametrize("dtype", [">f4", "f2", "i2"])
def test_any_type_of_number_is_mapped(dtype):
    save_rows(3000, 6, dtype, faults=dtype != "i2")
    whole = fields(command := "knn rows.npy --label -1 --scale none")
    with limited_to(100_000):
        assert_same_report(fields(command), whole)


@pytest.mark.parametrize(
    "command",
    [
        "kmeans rows.npy --k 3 --out groups.parquet --save model",
        "nb rows.npy --label -1 --model gaussian --save model",
    ],
)
def test_a_file_four_times_the_limit_is_not_copied(command):
    save_rows(2**16, 128)
    with limited_to(limit := 2**23):
        fields(command)  # which loads modules and kernels
        tracemalloc.start()
        fields(command)
        fields("predict model rows.npy --out predicted.csv")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < limit


def test_clean_numbers_need_no_temporary_file_and_a_full_disk_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    save_rows(3000, 6, faults=False)
    with limited_to(100_000):
        assert fields("kmeans rows.npy --k 2")["rows"] == 3000
        assert "0.0 GB are free); raise the limit, or set TMPDIR" in error(
            "kmeans rows.npy --k 2 --scale minmax"
        )


def test_a_late_infinity_is_named_by_its_row():
    np.save("rows.npy", np.append(np.ones((2999, 2)), [[1, np.inf]], axis=0))
    with limited_to(100_000):
        assert "column 1 is infinite in data row 3000" in error("kmeans rows.npy")


@pytest.mark.parametrize("dtype", [np.longdouble, ">f8"])
def test_floats_that_pandas_lacks_are_read_as_float64(dtype):
    rows = np.column_stack([np.arange(40) % 7, np.arange(40) % 2]).astype(float)
    np.save("odd.npy", rows.astype(dtype))
    pd.testing.assert_frame_equal(ta.read_table("odd.npy"), pd.DataFrame(rows))
    assert fields("nb odd.npy --label 1 --save model")["classes"] == [0, 1]
