import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import tenalgos as ta
from tests.cluster.splitting import SPLITS, blobs, table, uneven, unknown

pytestmark = pytest.mark.usefixtures("client")

X, Y = blobs()
X = X.round()  # so that distances tie across partitions
X[::97] = 0
QUERIES = X[::7] + np.arange(5) % 2 * (np.arange(len(X[::7])) % 2)[:, None]


@pytest.mark.parametrize("split", SPLITS)
def test_neighbors_are_brute_forces_with_ties_to_the_lowest_row(split):
    distances = cdist(QUERIES, X)
    rows = distances.argsort(axis=1, kind="stable")[:, :7]
    model = ta.NearestNeighbors(n_neighbors=7).fit(split(X))
    lazy = model.kneighbors(split(QUERIES))
    assert all(isinstance(each, da.Array) for each in lazy)
    for found in model.kneighbors(QUERIES), da.compute(*lazy):
        assert_array_equal(found[1], rows)
        assert_allclose(found[0], np.take_along_axis(distances, rows, 1), 1e-14)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine"},
        {"metric": "manhattan"},
        {"p": 3, "metric_params": {"w": [1, 8, 0, 27, 1]}},
        {"backend": "jax"},
    ],
)
def test_metrics_and_a_rows_own_neighbors(options):
    split = (lambda rows: da.from_array(rows, (500, 5))) if "backend" in options else unknown
    local, spread = (ta.NearestNeighbors(**options).fit(rows) for rows in (X, split(X)))
    assert_array_equal(da.compute(*spread.kneighbors()), local.kneighbors())
    lazy = spread.kneighbors(split(QUERIES), 3, return_distance=False)
    assert_array_equal(lazy.compute(), local.kneighbors(QUERIES, 3)[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_partitions(metric):
    rows = sparse.random_array((600, 300), density=0.02, format="csr", rng=0)
    expected = ta.NearestNeighbors(metric=metric).fit(rows.toarray()).kneighbors(rows.toarray())
    model = ta.NearestNeighbors(metric=metric).fit(uneven(rows))
    for found in model.kneighbors(rows), da.compute(*model.kneighbors(uneven(rows))):
        assert_allclose(found, expected, 1e-14)


@pytest.mark.parametrize("queries", [QUERIES, None])
def test_radius_and_graphs(queries):
    local, spread = (ta.NearestNeighbors(radius=2).fit(rows) for rows in (X, uneven(X)))
    for method in "radius_neighbors_graph", "kneighbors_graph":
        expected, found = (getattr(m, method)(queries, mode="distance") for m in (local, spread))
        assert_array_equal(found.toarray(), expected.toarray())
        assert found.nnz == expected.nnz


@pytest.mark.parametrize("weights", ["distance", lambda distances: np.exp(-distances)])
def test_votes_and_means(weights):
    frame, queries = (
        pd.DataFrame(rows, columns=list("abcde")) for rows in (X + 1e3, QUERIES + 1e3)
    )
    for kind, y, methods in [
        (ta.KNeighborsClassifier, np.array(list("wxyz"), object)[Y], ["predict", "predict_proba"]),
        (ta.KNeighborsRegressor, X[:, 0] / 3, ["predict"]),
    ]:
        local = kind(weights=weights).fit(frame, y)
        spread = kind(weights=weights).fit(table(frame), table(y))
        for method in methods:
            expected = getattr(local, method)(queries)
            assert_array_equal(getattr(spread, method)(table(queries)).compute(), expected)
            assert_array_equal(getattr(spread, method)(queries), expected)
        assert_array_equal(spread.predict(None).compute(), local.predict(None))
