"""Trees on rows that stay sparse, against their dense form and scikit-learn."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import tree

import tenalgos as ta
from tenalgos.core.memory import limited_to

MODELS = {
    "gini": lambda: ta.DecisionTreeClassifier(),
    "entropy": lambda: ta.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2),
    "drawn": lambda: ta.DecisionTreeClassifier(max_features=3, random_state=0),
    "best first": lambda: ta.DecisionTreeClassifier(
        max_leaf_nodes=9, min_weight_fraction_leaf=0.02
    ),
    "regression": lambda: ta.DecisionTreeRegressor(),
    "c45": lambda: ta.C45Classifier(),
    "boosted": lambda: ta.AdaBoostClassifier(n_estimators=10),
}


@pytest.fixture(params=["fused", "portable"])
def ops(request):
    return replace(ta.get_backend("numpy"), kernels=request.param)


def examples(seed):
    """With both signs, ties, columns that have no zeros and rows that have nothing else."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(80, 60)).round(seed % 3) * (random.random((80, 60)) < 0.04)
    X[:, 3], X[:, 5] = random.normal(size=80), random.integers(-2, 3, 80)
    X[::7] *= seed % 2
    return X, random.integers(0, 2 + seed, 80), random.choice([0, 0.5, 3], 80) if seed else None


def texts(model):
    return [each.export_text() for each in getattr(model, "estimators_", [model])]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_sparse_rows_grow_the_dense_tree(ops, name, seed):
    X, y, weights = examples(seed)
    y = y + 1.7e9 if name == "regression" else np.c_[y, y[::-1]] if name == "entropy" else y
    expected = MODELS[name]().fit(X, y, weights)
    model = MODELS[name]().set_params(backend=ops).fit(sparse.csr_array(X), y, weights)
    assert texts(model) == texts(expected)
    X[::3, 3] = np.nan
    np.testing.assert_array_equal(model.predict(sparse.csr_array(X)), expected.predict(X))


@pytest.mark.parametrize("name", ["gini", "regression", "c45", "boosted"])
def test_padded_runs_grow_the_same_tree(name):
    X, y, weights = examples(1)
    X, y, weights = sparse.csr_array(np.r_[X, X[::-1] * 2]), np.r_[y, y], np.r_[weights, weights]
    fits = (MODELS[name]().set_params(backend=b).fit(X, y, weights) for b in ("jax", "numpy"))
    assert texts(next(fits)) == texts(next(fits))


def test_it_matches_scikit_learn():
    X = sparse.random_array((2_000, 300), density=0.05, format="csr", dtype=np.float32, rng=0)
    X.data -= 0.3
    y = np.random.default_rng(0).normal(size=2_000) + X[:, :5].sum(axis=1)
    ours, theirs = (m.DecisionTreeRegressor(min_samples_leaf=20).fit(X, y) for m in (ta, tree))
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 30
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)


def test_repeated_unsorted_and_zero_entries_count_as_their_sum(ops):
    data, columns = np.int8([100, 7, 100, 0, 5, -5, 100]), [9, 20, 9, 9, 9, 9, 9]
    X = sparse.csr_array((data, columns, [0, 3, 4, 6, 7]), (4, 50))
    model = ta.DecisionTreeClassifier(backend=ops).fit(X, [2, 0, 0, 1])
    assert model.tree_.threshold[model.tree_.feature >= 0].tolist() == [50, 150]
    np.testing.assert_array_equal(model.predict(X), [2, 0, 0, 1])
    np.testing.assert_array_equal(X.indices, columns)


@pytest.mark.parametrize("name", ["gini", "drawn", "regression", "c45"])
def test_rows_with_no_cells_make_a_leaf(ops, name):
    X, y = sparse.csr_array((12, 40)), np.arange(12) % 2
    model = MODELS[name]().set_params(backend=ops)
    assert model.fit(X, y).get_n_leaves() == 1
    X = sparse.csr_array((np.ones(4), (range(4), [7] * 4)), X.shape)
    assert model.fit(X, np.where(np.arange(12) < 4, 5, y)).get_n_leaves() == 2
    np.testing.assert_array_equal(model.predict(X)[:4], 5)


def test_missing_and_infinite_cells():
    X, y, _ = examples(0)
    X[::4, 3] = np.nan
    fits = (ta.DecisionTreeClassifier().fit(rows, y) for rows in (X, sparse.csr_array(X)))
    assert texts(next(fits)) == texts(next(fits))
    X[:, 3], X[7, 9] = 0, np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 9"):
        ta.DecisionTreeClassifier().fit(sparse.csr_array(X), y, np.arange(80) != 7)


def test_memory_follows_the_stored_cells():
    X = sparse.random_array((4_000, 2**18), density=2e-5, format="csr", rng=0)
    y = np.arange(4_000) % 2
    X = sparse.hstack([X, sparse.csr_array(np.arange(4_000.0)[:, None] % 16)], format="csr")
    model = ta.DecisionTreeRegressor(backend=replace(ta.get_backend("numpy"), kernels="fused"))
    model.fit(X[:99], y[:99]).predict(X[:9])
    tracemalloc.start()
    predicted = model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(predicted, y)
    assert peak < 2**25  # dense, X alone has 8 GB
    with limited_to(10**6), pytest.raises(MemoryError, match="over the memory limit"):
        model.fit(X, y)


def test_cells_that_the_device_takes_for_zeros_are_not_cut_off():
    X, y = np.zeros((30, 20), np.float32), np.arange(30) // 4 % 2
    X[:20, 0] = [-1e-41] * 8 + [*range(1, 9)] + [-1] * 4
    model = ta.DecisionTreeClassifier(max_depth=9, backend="jax")
    assert texts(model.fit(sparse.csr_array(X), y)) == texts(model.fit(X, y))


def test_padding_counts_against_the_memory_limit():
    X = sparse.eye_array(2**14 + 1, format="csr")  # whose cells JAX pads to four times as many
    with limited_to(2**22), pytest.raises(MemoryError, match="over the memory limit"):
        ta.DecisionTreeClassifier(max_depth=1, backend="jax").fit(X, np.arange(X.shape[0]) % 2)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("longest", [1, 2, 3, 4, 5, 16, 17, 149])
def test_each_cell_is_found_in_rows_of_any_length_down_a_deep_tree(backend, longest):
    """The tree is a chain that tests every column, and is deeper than one call goes."""
    random, ops = (
        np.random.default_rng(longest),
        replace(ta.get_backend(backend), kernels="portable"),
    )
    model = ta.DecisionTreeRegressor().fit(np.eye(150), 0.5 ** (np.arange(150) / 8))
    assert model.get_depth() == 149
    lengths = np.r_[0, longest, random.integers(0, longest + 1, 300), 0]
    X = random.permuted(np.arange(150) < lengths[:, None], axis=1).astype(float)
    expected, rows = model.apply(X), sparse.csr_array(X)
    np.testing.assert_array_equal(model.set_params(backend=ops).apply(rows), expected)
    mirrored = sparse.csr_array(X[:, ::-1])
    unsorted = sparse.csr_array((mirrored.data, 149 - mirrored.indices, mirrored.indptr), X.shape)
    np.testing.assert_array_equal(model.apply(unsorted), expected)
