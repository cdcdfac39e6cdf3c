"""Sparse input gives the result of its dense form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import tenalgos as ta
from tenalgos.conformance import reference
from tenalgos.core import matrix as matrix_module
from tenalgos.core import rows as rows_module
from tenalgos.core.matrix import dense, is_canonical
from tenalgos.core.sparse_rows import entries_on
from tenalgos.kernels.classes import Linear, sparse_scores

X = sparse.random_array((900, 700), density=0.015, format="csr", rng=0)


@pytest.fixture(params=["auto", "fused"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", request.param)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("kernels")
def test_kmeans(init, dtype):
    rows, model = X.astype(dtype), ta.KMeans(5, init=init, n_init=1, max_iter=4, random_state=0)
    expected = model.fit(rows.toarray()).cluster_centers_
    np.testing.assert_allclose(model.fit(rows).cluster_centers_, expected, atol=1e-7)


@pytest.fixture(params=["jax", "numpy"])
def on_entries(request, monkeypatch):
    """A backend that holds very sparse rows as `Entries`, in several blocks."""
    monkeypatch.setattr(rows_module, "dense", _few_dense_rows)
    return replace(ta.get_backend(request.param), kernels="portable", block_bytes=2**15)


def _few_dense_rows(matrix, dtype):
    assert not sparse.issparse(matrix) or matrix.shape[0] <= 41  # the picks of k-means||
    return dense(matrix, dtype)


def _with_copies_and_an_offset(dtype):
    rows = sparse.random_array((500, 900), density=0.006, rng=0).toarray()
    rows[:40], rows[40:45], rows[100:200, 3] = rows[50], 0, 1e5
    return rows.astype(dtype)


@pytest.mark.parametrize(
    ("metric", "dtype", "init"),
    [
        ("euclidean", "float64", "k-means++"),
        ("cosine", "float32", "k-means||"),
        ("euclidean", "float32", np.outer([0, 1e6, 2e6, 3e6], np.ones(900))),
    ],
    ids=["greedy", "cosine", "empty clusters"],
)
def test_kmeans_on_entries(metric, dtype, init, on_entries):
    rows, weights = _with_copies_and_an_offset(dtype), np.arange(500) % 3
    options = {"init": init, "max_iter": 3, "metric": metric, "random_state": 0}
    expected = ta.KMeans(4, **options).fit(rows, None, weights)
    model = ta.KMeans(4, **options, backend=on_entries).fit(sparse.csr_array(rows), None, weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-6, 1e-9)
    np.testing.assert_allclose(model.inertia_, expected.inertia_, rtol=1e-6)
    expected.cluster_centers_ = model.cluster_centers_
    np.testing.assert_array_equal(model.predict(sparse.csr_array(rows)), expected.predict(rows))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_distances_from_entries(metric, form, on_entries):
    rows = _with_copies_and_an_offset("float64")
    rows[::3] *= -1
    found = ta.pairwise_distances(
        sparse.csr_array(rows), form(rows[::7]), metric, backend=on_entries
    )
    np.testing.assert_allclose(found, reference.distances(rows, rows[::7], metric), rtol=1e-10)
    with pytest.raises(ValueError, match="NaN at row 499, column 7"):
        ta.KMeans(2, backend=on_entries).fit(sparse.csr_array(([np.nan], ([499], [7]))))


@pytest.mark.parametrize(
    ("metric", "k", "form"),
    [
        ("euclidean", 3, np.asarray),
        ("cosine", 1, sparse.csr_array),
        ("euclidean", 70, sparse.csr_array),
        ("manhattan", 70, sparse.csr_array),
        ("manhattan", 3, lambda rows: rows + np.float32(0.125)),
    ],
)
def test_neighbors_among_entries(metric, k, form, on_entries):
    rows = _with_copies_and_an_offset("float32")
    rows[::3] *= -1
    queries, on_entries = form(rows[::7]), replace(on_entries, block_bytes=2**20)
    ours, theirs = (
        ta.NearestNeighbors(n_neighbors=k, metric=metric, backend=backend).fit(data)
        for backend, data in ((on_entries, sparse.csr_array(rows)), (None, rows))
    )
    plain = dense(queries, rows.dtype)
    np.testing.assert_array_equal(ours.kneighbors(queries), theirs.kneighbors(plain))
    radius = np.median(theirs.kneighbors(plain, 150)[0][:, -1])
    near = ours.radius_neighbors(queries, radius), theirs.radius_neighbors(plain, radius)
    for found, expected in zip(*near, strict=True):
        np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))


def test_an_empty_cluster_is_refilled():
    model = ta.KMeans(3, init=np.outer([0, 50, 60], np.ones(700)), max_iter=1)
    np.testing.assert_array_equal(model.fit(X).labels_, model.fit(X.toarray()).labels_)


@pytest.mark.parametrize(("metric", "radius"), [("l2", 1.9), ("cosine", 0.9), ("l1", 7)])
@pytest.mark.usefixtures("kernels")
def test_neighbors_and_distances(metric, radius):
    def answers(data):
        model = ta.NearestNeighbors(metric=metric, radius=radius).fit(data)
        graph = model.radius_neighbors_graph(data[:50], mode="distance")
        return *model.kneighbors(), graph.toarray(), ta.pairwise_distances(data, data[:9], metric)

    for found, expected in zip(answers(X), answers(X.toarray()), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_repeated_and_unordered_entries_add_up_and_stay_as_they_were():
    rows = sparse.csr_array(([1, 2, 3, 4], [90, 5, 90, 5], [0, 3, 4, 4]), shape=(3, 100))
    assert ta.NearestNeighbors().fit(rows).kneighbors(rows[[2]], 3)[0].tolist() == [[0, 4, 20**0.5]]
    assert rows.indices.tolist() == [90, 5, 90, 5]


def test_a_matrix_of_zeros():
    assert ta.KMeans(1).fit(sparse.csr_array((4, 9))).inertia_ == 0


def test_nan_is_named_by_row_and_column():
    rows = sparse.csr_array(([1, np.nan], ([2, 40], [3, 77])), shape=(50, 100))
    with pytest.raises(ValueError, match="NaN at row 40, column 77"):
        ta.KMeans(2).fit(rows)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("indices", "bounds"),
    [([1, 2, 3], [0, 1, 2, 3]), ([0, -1, 1], [0, 1, 2, 3]), ([0, 1, 2], [0, 3, 1, 3])],
)
def test_a_malformed_matrix_is_refused(layout, indices, bounds):
    matrix = layout((np.ones(3), indices, bounds), shape=(3, 3))
    for use in (ta.KMeans(2).fit, ta.pagerank, lambda baskets: ta.apriori(baskets, 0.5)):
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            use(matrix)


@pytest.mark.parametrize(
    "kind", [ta.DecisionTreeClassifier, ta.C45Classifier, ta.AdaBoostClassifier]
)
def test_trees_predict_sparse_rows(kind):
    model = kind().fit(X[:200], np.arange(200) % 3)
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X.toarray()))
    with pytest.raises(ValueError, match="infinity at row 0, column 699"):
        model.predict(sparse.csr_array(([np.inf], ([0], [699])), (1, 700)))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_wide_queries_are_never_made_dense(backend):
    rows = sparse.random_array((3_000, 2**22), density=1e-6, format="csr", rng=0)
    distances, _ = ta.NearestNeighbors(metric="l1", backend=backend).fit(rows).kneighbors(rows, 2)
    np.testing.assert_array_equal(distances[:, 0], 0)
    np.testing.assert_allclose(distances[0, 1], abs(rows[1:] - rows[[0] * 2_999]).sum(axis=1).min())


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("DecisionTreeClassifier", "predict_proba"),
        ("KNeighborsRegressor", "predict"),
        ("MultinomialNB", "predict_proba"),
        ("SVC", "decision_function"),
        ("LinearSVC", "decision_function"),
    ],
)
def test_a_repeated_true_is_true(name, method, numpy_ops):
    columns, bounds = [0, 0, 0, 1, 1, 2, 2, 2], [0, 2, 3, 4, 5, 7, 8]
    X, y = sparse.csr_array((np.ones(8, bool), columns, bounds), (6, 40)), [1, 0, 0, 0, 1, 0]
    found, expected = (
        getattr(getattr(ta, name)(backend=numpy_ops).fit(rows, y), method)(rows)
        for rows in (X, X.toarray())
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_few_and_many_neighbors_have_the_bits_of_dense_rows(metric, share, numpy_ops):
    cells = X.toarray()[:600]
    cells[:, 3], cells[::2, 690], cells[5], cells[300:305] = (
        np.linspace(-1, 1, 600),
        0.3,
        0,
        cells[7],
    )
    radius = np.quantile(ta.pairwise_distances(cells[:21], cells, metric), share)

    def answers(data):
        model = ta.NearestNeighbors(metric=metric, backend=numpy_ops).fit(data)
        near = model.radius_neighbors(data[:21], radius, sort_results=True)
        return *map(np.concatenate, near), *model.kneighbors(data[:21], int(600 * share))

    for found, expected in zip(answers(sparse.csr_array(cells)), answers(cells), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_distances_to_more_dense_rows_than_the_cache_holds(metric, numpy_ops):
    found = ta.pairwise_distances(X[:50], X.toarray(), metric, backend=numpy_ops)
    expected = ta.pairwise_distances(X[:50].toarray(), X.toarray(), metric)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_columns_that_were_renumbered_in_place_are_sorted_again(numpy_ops):
    rows = X[:60].copy()
    assert rows.has_canonical_format
    rows.indices[:] = 699 - rows.indices
    found, expected = (
        ta.NearestNeighbors(backend=numpy_ops).fit(data).kneighbors()[0]
        for data in (rows, rows.toarray())
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("kind", [ta.BernoulliNB, ta.MultinomialNB, ta.DecisionTreeClassifier])
def test_columns_that_were_merged_in_place_add_up(kind, dtype):
    rows, y = X[:200].astype(dtype), np.arange(200) % 3
    assert rows.has_canonical_format
    rows.indices[:] //= 12
    found, expected = (kind().fit(data, y).predict_proba(data) for data in (rows, rows.toarray()))
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("shape", [(6, 700), (2, 3, 700)])
def test_a_batch_may_be_sparse(shape):
    left, right = X[:8].toarray().reshape(2, 4, 700), X[8:14].toarray().reshape(shape)
    found = ta.pairwise_distances(sparse.coo_array(left), sparse.coo_array(right))
    np.testing.assert_allclose(found, ta.pairwise_distances(left, right))
    found = ta.gaussian_log_likelihood(sparse.coo_array(left), right, 1 + right)
    np.testing.assert_allclose(found, ta.gaussian_log_likelihood(left, right, 1 + right))


def test_scores_against_any_number_of_classes():
    ops, random = replace(ta.get_backend("numpy"), kernels="fused"), np.random.default_rng(0)
    entries = entries_on(ops, X.data, X.indices, X.indptr, np.dtype("float64"))
    for k in (*range(1, 35), 47, 48, 49, 64, 65):
        linear = Linear(random.normal(size=(X.shape[1], k)), random.normal(size=k))
        expected = X @ linear.coefficients + linear.offsets
        np.testing.assert_allclose(sparse_scores(ops, entries, linear), expected, atol=1e-13)


def test_canonical_rows_are_told_as_by_scipy(monkeypatch):
    monkeypatch.setattr(matrix_module, "_CHECKED_AT_ONCE", 3)
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        rows = sparse.random_array((6, 5), density=random.random(), format="csr", rng=random)
        rows.indices[random.integers(0, rows.nnz + 1) :][:1] = random.integers(0, 5)
        fresh = sparse.csr_array((rows.data, rows.indices, rows.indptr), rows.shape)
        assert is_canonical(rows) == fresh.has_canonical_format
        verdicts.add(is_canonical(rows))
    assert verdicts == {True, False}
