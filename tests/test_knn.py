from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors

import tenalgos as ta
from tenalgos.conformance import reference
from tenalgos.kernels.metric import metric_named

random = np.random.default_rng(0)
X, Q = random.normal(size=(600, 11)), random.normal(size=(120, 11))
METRICS = [
    {},
    {"metric": "cosine"},
    {"metric": "manhattan"},
    {"metric": "chebyshev"},
    {"metric": "sqeuclidean"},
    {"p": 3.5},
    {"p": 1, "metric_params": {"w": np.arange(11.0)}},
]


@pytest.mark.parametrize("options", METRICS, ids=str)
@pytest.mark.parametrize(("queries", "k"), [(Q, 7), (None, 7), (Q[:3], 600), (Q, 300)])
def test_kneighbors_match_scikit_learn(options, queries, k, numpy_ops):
    distances, rows = (
        ta.NearestNeighbors(backend=numpy_ops, **options).fit(X).kneighbors(queries, k)
    )
    theirs = neighbors.NearestNeighbors(algorithm="brute", **options).fit(X).kneighbors(queries, k)
    np.testing.assert_allclose(distances, theirs[0], rtol=1e-9)
    if options.get("metric") != "chebyshev":
        np.testing.assert_array_equal(rows, theirs[1])


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("queries", [Q, None])
@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 4.0), ("cosine", 0.3), ("l1", 7.0)])
def test_graphs_match_scikit_learn(mode, queries, metric, radius, numpy_ops):
    ours = ta.NearestNeighbors(metric=metric, radius=radius, backend=numpy_ops).fit(X)
    theirs = neighbors.NearestNeighbors(metric=metric, radius=radius).fit(X)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        graph, expected = (getattr(model, method)(queries, mode=mode) for model in (ours, theirs))
        assert type(graph) is type(expected)
        np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_radius_search_in_few_dimensions(metric, numpy_ops):
    data = np.random.default_rng(1).normal(size=(20_000, 2)).astype(np.float32)
    radius = 0.05 if metric == "euclidean" else 1e-5
    model = ta.NearestNeighbors(metric=metric, backend=numpy_ops).fit(data)
    found = model.radius_neighbors(data[:300], radius, return_distance=False)
    for rows, exact in zip(found, cdist(data[:300], data, metric), strict=True):
        np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(exact <= radius))


@pytest.mark.parametrize(
    "weights", ["distance", lambda d: np.exp(-d)], ids=["distance", "function"]
)
@pytest.mark.parametrize("outputs", [(), (3,)])
def test_predictions_match_scikit_learn(weights, outputs, numpy_ops):
    y = np.random.default_rng(1).choice([-4, 2, 9], (len(X), *outputs))
    for name, methods in [
        ("KNeighborsClassifier", ["predict", "predict_proba"]),
        ("KNeighborsRegressor", ["predict"]),
    ]:
        ours = getattr(ta, name)(weights=weights, backend=numpy_ops).fit(X, y)
        theirs = getattr(neighbors, name)(weights=weights).fit(X, y)
        for method in methods:
            for queries in (Q, None):
                np.testing.assert_allclose(
                    getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=1e-12
                )


def test_scores_match_scikit_learn():
    y, weights = np.where(X[:, 0] > 0, "yes", "no"), np.arange(120)
    for name, targets in [("KNeighborsClassifier", y), ("KNeighborsRegressor", X[:, :2])]:
        ours, theirs = (
            getattr(m, name)().fit(X, targets).score(X[:120] + Q, targets[:120], weights)
            for m in (ta, neighbors)
        )
        assert ours == pytest.approx(theirs)


def test_a_three_way_tie_follows_the_nearest():
    model = ta.KNeighborsClassifier(3).fit([[0], [10], [20]], ["c", "a", "b"])
    queries = [[1], [11], [19]]
    assert model.predict(queries).tolist() == ["c", "a", "b"]
    assert model.predict_proba(queries).argmax(axis=1).tolist() == [2, 0, 1]


def test_sparse_input_gives_the_dense_result(numpy_ops):
    data = X * (X > 1)
    model = ta.NearestNeighbors(metric="cosine", backend=numpy_ops)
    expected = model.fit(data).kneighbors()
    np.testing.assert_array_equal(model.fit(sparse.csr_matrix(data)).kneighbors(), expected)


def test_few_queries_on_many_rows(numpy_ops):
    data = np.random.default_rng(2).integers(0, 3, (120_000, 12)).astype(np.float32)
    model = ta.NearestNeighbors(n_neighbors=20, backend=numpy_ops).fit(data)
    expected = np.argsort(cdist(data[:2], data), axis=1, kind="stable")[:, :20]
    np.testing.assert_array_equal(model.kneighbors(data[:2], return_distance=False), expected)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock", "chebyshev"])
def test_pairwise_distances_match_scipy(metric, numpy_ops):
    np.testing.assert_allclose(
        ta.pairwise_distances(X, Q, metric, backend=numpy_ops), cdist(X, Q, metric), 1e-9
    )
    own = ta.pairwise_distances(X.astype(np.float32), metric=metric, backend=numpy_ops)
    assert (own.dtype, own.diagonal().any()) == (np.float32, False)


def test_feature_weights_keep_differences_at_an_offset():
    model = ta.NearestNeighbors(metric_params={"w": [3]}).fit([[1.7e15 + 5]])
    assert model.kneighbors([[1.7e15 + 6]], 1)[0] == pytest.approx(3**0.5)


@pytest.mark.parametrize("fitted", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("asked", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_feature_weights_on_any_container(fitted, asked):
    model = ta.NearestNeighbors(metric_params={"w": np.arange(11)}).fit(fitted(X))
    expected = np.sort(cdist(Q, X, w=np.arange(11)), axis=1)[:, :5]
    np.testing.assert_allclose(model.kneighbors(asked(Q))[0], expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("n_features", [2, 12])
def test_many_neighbors_with_ties_equal_brute_force(metric, n_features):
    X = np.random.default_rng(0).integers(0, 9, (6_000, n_features)).astype(float)
    X[:10] += 100  # so that the first queries mislead about the rest
    expected = cdist(X[:400], X, metric.replace("manhattan", "cityblock"))
    radius = np.quantile(expected, 0.05, method="lower")
    fused = ta.get_backend("numpy").for_long_work()
    model = ta.NearestNeighbors(metric=metric, backend=fused).fit(X)
    for distances, rows, each in zip(
        *model.radius_neighbors(X[:400], radius), expected, strict=True
    ):
        np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(each <= radius))
        np.testing.assert_array_equal(distances, each[rows])
    nearest = expected.argsort(axis=1, kind="stable")[:, :700]
    np.testing.assert_array_equal(model.kneighbors(X[:400], 700)[1], nearest)


@pytest.mark.parametrize(
    ("metric", "unit", "radius"),
    [("euclidean", 1e-30, 3e-32), ("euclidean", 1e30, 3e28), ("cosine", 1, 1e-7)],
)
def test_boxes_on_jax_give_the_answers_of_numpy(metric, unit, radius):
    """Enough rows for a second round of boxes, and keys that float32 cannot hold."""
    rows = np.random.default_rng(0).normal(size=(30_001, 2))
    rows[::2], rows[1] = rows[::2].round(1), 1e6
    ours, theirs = (
        ta.NearestNeighbors(metric=metric, radius=radius, backend=backend).fit(unit * rows)
        for backend in ("jax", "numpy")
    )
    for method in ("kneighbors", "radius_neighbors"):
        found, expected = (getattr(model, method)(unit * rows[:120]) for model in (ours, theirs))
        np.testing.assert_equal(*([list(part) for part in pair] for pair in (found, expected)))


@pytest.mark.parametrize(
    ("n_features", "dtype", "metric"),
    [
        (1, "float64", "euclidean"),
        (2, "float32", "manhattan"),
        (12, "float64", "euclidean"),
        (40, "float32", "euclidean"),
        (40, "float64", "cosine"),
        (40, "float32", "chebyshev"),
    ],
)
@pytest.mark.parametrize("share", [0.02, 0.4])
def test_radius_by_tree_or_shortlist_is_exact(n_features, dtype, metric, share, numpy_ops):
    X = np.random.default_rng(0).normal(size=(2_001, n_features)).astype(dtype)
    expected = reference.distances(X[:303], X, metric)
    radius = np.quantile(expected, share, method="lower")  # a pair lies on the boundary
    model = ta.NearestNeighbors(metric=metric, backend=numpy_ops).fit(X)
    distances, rows = model.radius_neighbors(X[:303], radius)
    np.testing.assert_array_equal(list(map(len, rows)), (expected <= radius).sum(axis=1))
    np.testing.assert_array_equal(np.concatenate(rows), (expected <= radius).nonzero()[1])
    np.testing.assert_array_equal(np.concatenate(distances), expected[expected <= radius])


@pytest.mark.parametrize("n_features", [1, 12])
def test_radius_lists_that_outgrow_their_buffers(n_features, numpy_ops):
    """The first queries are far from all rows, and the others near millions among them."""
    X = np.random.default_rng(0).normal(size=(12_001, n_features))
    queries = X[:600] + 100 * (np.arange(600) < 70)[:, None]
    expected = reference.distances(queries, X, "euclidean")
    radius = np.quantile(expected, 0.8, method="lower")
    model = ta.NearestNeighbors(radius=radius, backend=numpy_ops).fit(X)
    distances, rows = model.radius_neighbors(queries)
    np.testing.assert_array_equal(np.concatenate(rows), (expected <= radius).nonzero()[1])
    np.testing.assert_array_equal(np.concatenate(distances), expected[expected <= radius])
    graph = model.radius_neighbors_graph(queries)
    np.testing.assert_array_equal(graph.toarray(), expected <= radius)


def test_radius_lists_of_every_length_in_one_search(numpy_ops):
    """Rows thin out from the centre, so that some queries are ranked and others measured."""
    X = np.random.default_rng(0).normal(size=(40_001, 3)).astype(np.float32)
    expected = reference.distances(X[-300:], X, "euclidean")
    model = ta.NearestNeighbors(radius=0.4, backend=numpy_ops).fit(X)
    graph = model.radius_neighbors_graph(X[-300:], mode="distance")
    np.testing.assert_array_equal(np.diff(graph.indptr), (expected <= 0.4).sum(axis=1))
    np.testing.assert_array_equal(graph.toarray(), np.where(expected <= 0.4, expected, 0))


@pytest.mark.parametrize("name", ["euclidean", "cosine", "manhattan"])
def test_the_last_key_is_the_boundary(name):
    metric, ops = metric_named(name), ta.get_backend("numpy")
    radii = np.append(10 ** np.random.default_rng(0).uniform(-170, 150, 500), [0, 5e-324])
    keys = np.array([metric.last_key(radius) for radius in radii.tolist()])
    assert (metric.distances(ops, keys) <= radii).all()
    assert (metric.distances(ops, np.nextafter(keys, np.inf)) > radii).all()
    assert metric.last_key(np.inf) == np.inf


@pytest.mark.parametrize("n_features", [3, 20])
def test_rows_of_one_direction_on_jax(n_features):
    """Only rounding parts their unit vectors, so scaling must not be fused into a subtraction."""
    random = np.random.default_rng(0)
    rows = random.normal(size=n_features) * random.uniform(0.5, 2, (3000, 1))
    ours, theirs = (
        ta.NearestNeighbors(n_neighbors=1, radius=0, metric="cosine", backend=backend).fit(rows)
        for backend in ("jax", "numpy")
    )
    for method in ("kneighbors", "radius_neighbors"):
        found, expected = (getattr(model, method)(rows[:20]) for model in (ours, theirs))
        np.testing.assert_equal(*([list(part) for part in pair] for pair in (found, expected)))
    assert not ta.pairwise_distances(rows[:20], metric="cosine", backend="jax").diagonal().any()


def test_very_wide_float32_rows_are_centred_without_rounding(numpy_ops):
    """Less the median row, the first 24 would be equal in float32."""
    cells = np.float32([*(1.000001 + 5e-7 * np.arange(24)), *[-1000] * 40, 2000])
    rows = cells[:, None].repeat(2**16 + 1, axis=1)
    model = ta.NearestNeighbors(n_neighbors=1, backend=numpy_ops).fit(rows[:-1])
    assert model.kneighbors(rows[-1:])[1].item() == 23


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_are_put_together_from_small_pieces(mode, monkeypatch):
    """Some queries have few neighbours and some many, so their runs come out of order."""
    monkeypatch.setattr("tenalgos.algorithms.knn.pairs._PIECE_BYTES", 16 * 100)
    random = np.random.default_rng(0)
    rows = random.normal(size=(9000, 3)) * random.choice([0.2, 3], size=(9000, 1))
    keys = cdist(rows[:300], rows)
    values = keys if mode == "distance" else np.ones_like(keys)
    model = ta.NearestNeighbors(backend=replace(ta.get_backend("numpy"), block_bytes=2**16))
    graph = model.fit(rows).radius_neighbors_graph(rows[:300], 0.3, mode)
    assert graph.nnz == np.count_nonzero(keys <= 0.3)
    np.testing.assert_allclose(graph.toarray(), values * (keys <= 0.3))
    nearest = keys <= np.sort(keys)[:, 6:7]
    np.testing.assert_allclose(
        model.kneighbors_graph(rows[:300], 7, mode).toarray(), values * nearest
    )
