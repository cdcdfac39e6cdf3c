"""Every model predicts lazily, partition by partition."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline

import tenalgos as ta
from tests.cluster.splitting import blobs, table, uneven, unknown

X, Y = blobs(500)
X, NAMES = np.floor(abs(X)), np.array(["a", "bb", "ccc", "dddd"])[Y]
METHODS = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_joint_log_proba",
    "decision_function",
    "transform",
    "score_samples",
    "apply",
    "kneighbors",
]
ESTIMATORS = [
    kind for name in ta.__all__ if isinstance(kind := getattr(ta, name), type) and "Enc" not in name
]


def fitted(kind, rows=X):
    model = kind()
    return model.fit(rows, Y if is_regressor(model) else NAMES)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_lazy_results_are_those_in_memory(kind, client):
    model = fitted(kind)
    methods = [getattr(model, name) for name in METHODS if hasattr(model, name)]
    lazy = [method(unknown(X)) for method in methods]
    for method, declared, found in zip(methods, lazy, dask.compute(*lazy), strict=True):
        expected = method(X)
        for arrays in zip(
            *([r] if np.ndim(r[0]) < 2 else r for r in (expected, found)), strict=True
        ):
            (assert_allclose if arrays[0].dtype.kind == "f" else assert_array_equal)(*arrays)
        if isinstance(declared, da.Array):
            assert (declared.dtype, declared.shape[1:]) == (expected.dtype, expected.shape[1:])
    if hasattr(model, "score"):
        y = Y if is_regressor(model) else NAMES
        assert model.score(uneven(X), uneven(y)) == pytest.approx(model.score(X, y))


def test_nothing_is_computed_until_asked_and_then_only_what_is():
    loaded = []

    def load(block, block_id=None):
        loaded.append(block_id)
        return block

    rows = da.from_array(X, chunks=(100, 5)).map_blocks(load, meta=X[:0])
    model = ta.KMeans(3, random_state=0).fit(X)
    expected, lazy = model.predict(X), model.predict(X=rows)
    model.set_params(n_clusters=2).fit(X)  # the result is still that of the model as it was
    assert loaded == []
    assert_array_equal(lazy[200:300].compute(scheduler="sync"), expected[200:300])
    assert loaded == [(2, 0)]


def test_results_join_the_table_that_they_came_from(client):
    frame = pd.DataFrame(X, columns=list("abcde"))
    rows = table(frame)
    model = ta.KMeans(3, init=X[:3], max_iter=2).fit(rows)
    assert model.feature_names_in_.tolist() == list("abcde")
    joined = rows.assign(fitted=model.labels_, predicted=model.predict(rows)).compute()
    assert_array_equal(joined["fitted"], model.predict(frame))
    assert_array_equal(joined["predicted"], joined["fitted"])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(rows[list("bacde")])


def test_tables_of_text_sparse_chunks_and_several_outputs():
    frame = pd.DataFrame({"word": NAMES, "count": X[:, 0]})
    tree = ta.C45Classifier().fit(frame, Y)
    assert_array_equal(tree.predict(table(frame)).compute(), tree.predict(frame))
    counts = sparse.csr_array(X)
    bayes = ta.MultinomialNB().fit(uneven(counts), Y)
    assert_allclose(bayes.predict_proba(uneven(counts)).compute(), bayes.predict_proba(X))
    both = ta.DecisionTreeClassifier(max_depth=3).fit(X, np.column_stack([Y, Y % 2]))
    lazy = both.predict_proba(uneven(X))
    for found, expected in zip(dask.compute(*lazy), both.predict_proba(X), strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("limit", [None, 20_000])
def test_without_a_cluster_dasks_own_threads_do_the_work(limit):
    model = make_pipeline(ta.KMeans(6, init=X[:6] + np.arange(6)[:, None] / 7), ta.GaussianNB())
    expected = clone(model).fit(X, NAMES).predict_proba(X)
    ta.set_memory_limit(limit)
    try:
        found = model.fit(unknown(X), uneven(NAMES)).predict_proba(uneven(X)).compute()
    finally:
        ta.set_memory_limit(None)
    assert_allclose(found, expected, 1e-8)


def test_tasks_use_the_backend_that_was_selected_at_the_call():
    seen = []

    def weights(distances):
        seen.append(ta.get_backend().name)
        return np.ones(distances.shape)

    model = ta.KNeighborsRegressor(1, weights=weights).fit(X, Y)
    with ta.use_backend("jax"):
        lazy = model.predict(da.from_array(X, chunks=(250, 5)))
    lazy.compute(scheduler="threads")
    assert seen == ["jax", "jax"]


def test_columns_may_have_any_name_and_hold_numbers_as_objects():
    frame = pd.DataFrame(X[:, :3], columns=["client", "chunks", "numblocks"])
    expected = ta.GaussianNB().fit(frame, Y).predict(frame)
    with dask.config.set({"dataframe.convert-string": False}):
        rows = dd.from_pandas(frame.astype({"chunks": object}), 3)
    assert_array_equal(ta.GaussianNB().fit(rows, Y).predict(rows).compute(), expected)


def test_pandas_output():
    model = ta.KMeans(3, random_state=0).fit(X).set_output(transform="pandas")
    pd.testing.assert_frame_equal(model.transform(uneven(X)), model.transform(X))


def test_a_program_need_not_import_distributed():
    program = (
        "import dask.array as da, tenalgos as ta\n"
        "X = da.arange(8).reshape(4, 2).rechunk(2)\n"
        "print(ta.GaussianNB().fit(X, [0, 0, 1, 1]).predict(X).compute())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"[0 0 1 1]"
