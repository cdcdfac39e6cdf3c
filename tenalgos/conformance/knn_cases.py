"""The neighbour estimators and `pairwise_distances` on a backend."""

import numpy as np

from tenalgos.algorithms.knn import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from tenalgos.algorithms.pairwise import pairwise_distances
from tenalgos.conformance import reference
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_nearest,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
    require,
)
from tenalgos.conformance.inputs import hard_input
from tenalgos.core.backend import Backend

METRICS = "euclidean", "cosine", "manhattan", "chebyshev", "minkowski"


@case(each=METRICS)
def neighbors_are_exact_on_uneven_blocks(ops: Backend, metric: str) -> None:
    X, queries = hard_input(ops, "two_far_groups" if has_float64(ops) else "plain")
    X[[5, 300]] = X[0]
    model = NearestNeighbors(metric=metric, p=3, backend=in_uneven_blocks(ops)).fit(X)
    distances, rows = model.kneighbors(queries)
    expected = reference.distances(queries, X, metric)
    expect_nearest(ops, rows, expected)
    expect_close(ops, distances, np.sort(expected, axis=1)[:, :5], within=1e-9)


@case()
def cosine_ties_round_like_the_reference(ops: Backend) -> None:
    X, queries = hard_input(ops, "grid")
    distances, rows = NearestNeighbors(metric="cosine", backend=ops).fit(X).kneighbors(queries)
    expected = reference.cosine_distances(queries, X)
    expect_close(ops, distances, np.sort(expected, axis=1)[:, :5], within=0, of=1e-6)
    if has_float64(ops):
        expect_nearest(ops, rows, expected)


@case(heavy=True)
def cosine_neighbors_in_few_dimensions(ops: Backend) -> None:
    X, queries = np.split(np.random.default_rng(0).standard_normal((2304, 3), np.float32), [2048])
    rows = NearestNeighbors(metric="cosine", backend=ops).fit(X).kneighbors(queries)[1]
    expect_nearest(ops, rows, reference.cosine_distances(queries, X))


@case(heavy=True)
def neighbors_at_the_widest_angle(ops: Backend) -> None:
    """Seen from the mean, the rows nearest to a query are as far off its line as they can be."""
    random = np.random.default_rng(0)
    queries = 8 * np.eye(16)
    sideways = random.standard_normal((16, 100, 16)) * (queries == 0)[:, None]
    sideways /= np.linalg.norm(sideways, axis=2, keepdims=True)
    cosines = (28_377.49 - 0.05 * random.random((16, 100, 1))) / 32_767  # int16 rounds them down
    near = cosines**2 * queries[:, None] + 8 * cosines * np.sqrt(1 - cosines**2) * sideways
    bulk = random.uniform(-1, 1, (2**14, 16))
    X = np.concat([bulk, -bulk])  # a sample of the even rows finds the mean at 0
    X[1 + 2 * random.permutation(2**14)[:1600]] = near.reshape(-1, 16)
    X, queries = held(ops, X), held(ops, queries.repeat(8, axis=0))
    rows = NearestNeighbors(backend=ops).fit(X).kneighbors(queries)[1]
    expect_nearest(ops, rows[::8], reference.keys(queries[::8], X))


@case(heavy=True)
def neighbors_do_not_depend_on_the_batch(ops: Backend) -> None:
    values = np.random.default_rng(0).standard_normal((4596, 32), np.float32) + 3000
    X, queries = values[:500], values[500:]
    model, keys = NearestNeighbors(n_neighbors=1, backend=ops).fit(X), reference.keys(queries, X)
    expect_nearest(ops, model.kneighbors(queries)[1], keys)
    one_by_one = [model.kneighbors(query[None])[1][0] for query in queries[:40]]
    expect_nearest(ops, np.array(one_by_one), keys[:40])


@case(each=[5, 99])
def training_rows_are_not_their_own_neighbors(ops: Backend, k: int) -> None:
    X = hard_input(ops, "grid")[0][:100] // 2  # more copies of a row than k
    keys = reference.keys(X, X)
    np.fill_diagonal(keys, np.inf)
    model = NearestNeighbors(n_neighbors=k, backend=in_uneven_blocks(ops)).fit(X)
    expect_equal(model.kneighbors()[1], np.argsort(keys, axis=1, kind="stable")[:, :k])


@case()
def rows_of_zeros_are_at_cosine_distance_one(ops: Backend) -> None:
    X = np.array([[-1, 0], [0, 0], [3, 1], [0, 0], [1, 0]], np.float32)
    model = NearestNeighbors(metric="cosine", backend=ops).fit(X)
    queries = np.array([[2, 0], [0, 0]], np.float32)
    distances, rows = model.kneighbors(queries)
    expect_equal(rows, [[4, 2, 1, 3, 0], [0, 1, 2, 3, 4]])
    expect_close(ops, distances, [[0, 1 - 3 / np.sqrt(10), 1, 1, 2], [1] * 5], within=1e-12)
    for radius, expected in ((0.9, [[4, 2], []]), (1, [[4, 2, 1, 3], [0, 1, 2, 3, 4]])):
        found = model.radius_neighbors(queries, radius, return_distance=False, sort_results=True)
        require([rows.tolist() for rows in found] == expected, f"Within {radius} are {found}.")
    expect_equal(model.fit(0 * X).kneighbors(X[:1], 2)[1], [[0, 1]])


@case(each=[0, 1, 2, 10])
def radius_includes_its_boundary(ops: Backend, radius: float) -> None:
    X, queries = hard_input(ops, "grid")
    X = np.concatenate([X, 20 + np.tile(X, (5, 1))])  # enough rows for both routes
    model = NearestNeighbors(backend=ops).fit(X)
    found = model.radius_neighbors(queries[:20], radius, sort_results=True)
    for distances, rows, exact in zip(
        *found, np.sqrt(reference.keys(queries[:20], X)), strict=True
    ):
        expect_equal(rows, np.argsort(exact, kind="stable")[: np.sum(exact <= radius)])
        expect_close(ops, distances, exact[rows], within=1e-15)


@case()
def integers_do_not_wrap(ops: Backend) -> None:
    model = NearestNeighbors(n_neighbors=1, backend=ops).fit(
        put(ops, np.array([[10], [200]], np.uint8))
    )
    distances, rows = model.kneighbors(put(ops, np.array([[11]], np.uint8)))
    expect_equal(distances, [[1]])
    expect_equal(rows, [[0]])


@case(each=["float32", "float64"])
def queries_may_have_the_other_precision(ops: Backend, dtype: str) -> None:
    X, queries = hard_input(ops, "plain64")
    X, queries = (
        (X.astype(dtype), queries) if dtype == "float32" else (X, queries.astype("float32"))
    )
    X, queries = X + 1000, queries + 1000
    rows = NearestNeighbors(backend=ops).fit(X).kneighbors(queries)[1]
    expect_nearest(ops, rows, reference.keys(queries, X))


@case()
def an_overflowing_query_gets_a_real_row(ops: Backend) -> None:
    model = NearestNeighbors(n_neighbors=2, backend=ops).fit(np.array([[0], [1], [2]], np.float32))
    expect_equal(
        model.kneighbors(np.array([[3e19]], np.float32))[1], [[0, 1]]
    )  # all equally far in float64


@case(each=[0.02, 300])
def extreme_minkowski_orders_stay_in_range(ops: Backend, p: float) -> None:
    X = np.array([[9, 0], [1, 0], [0, 4], [0, 2e-3]], np.float32)
    for scale in (1e-9, 1e9):
        model = NearestNeighbors(n_neighbors=4, p=p, backend=ops).fit(X * np.float32(scale))
        expect_close(ops, model.kneighbors(0 * X[:1])[0] / scale, [[2e-3, 1, 4, 9]], within=1e-6)


@case(each=["ab", "ba"])
def a_tied_vote_goes_to_the_nearest(ops: Backend, names: str) -> None:
    model = KNeighborsClassifier(2, backend=ops).fit([[1], [9]], list(names))
    shares = model.predict_proba([[2]])[0]
    expect_equal(model.predict([[2]]), [names[0]])
    require(model.classes_[shares.argmax()] == names[0], "predict_proba disagrees with predict.")
    expect_close(ops, shares, [0.5, 0.5], within=3e-16)


@case(each=["uniform", "distance"])
def votes_and_means_equal_brute_force(ops: Backend, weights: str) -> None:
    X, queries = hard_input(ops, "plain")
    queries[0] = X[3]
    y = np.random.default_rng(0).integers(0, 4, len(X), np.int32)
    distances = np.sqrt(reference.keys(queries, X))
    rows = np.argsort(distances, axis=1)[:, :6]
    w = np.ones(rows.shape)
    if weights == "distance":
        w[0, 1:], w[1:] = 0, 1 / np.take_along_axis(distances, rows, axis=1)[1:]
    w /= w.sum(axis=1, keepdims=True)
    shares = np.einsum("qk,qkc->qc", w, np.eye(4)[y[rows]])

    X, y_there, queries = put(ops, X), put(ops, y), put(ops, queries)
    classifier = KNeighborsClassifier(6, weights=weights, backend=ops).fit(X, y_there)
    regressor = KNeighborsRegressor(6, weights=weights, backend=ops).fit(X, y_there)
    labels, found, means = (
        classifier.predict(queries),
        classifier.predict_proba(queries),
        regressor.predict(queries),
    )
    expect_on_device(
        ops, labels, found, means, classifier.classes_, *classifier.kneighbors(queries)
    )
    expect_close(ops, found, shares, within=1e-6)
    expect_equal(labels, ops.to_host(found).argmax(axis=1))
    expect_close(ops, means, shares @ np.arange(4), within=1e-6)


@case(each=METRICS)
def pairwise_distances_broadcast(ops: Backend, metric: str) -> None:
    random = np.random.default_rng(0)
    shapes = [((2, 1, 5, 4), (3, 6, 4)), ((2, 70, 20), (2, 50, 20)), ((2, 35, 20), (50, 20))]
    for shape in shapes:
        X, Y = (held(ops, random.normal(size=size)) for size in shape)
        X[..., 0, :] = 0
        brute = np.vectorize(
            lambda a, b: reference.distances(a, b, metric), signature="(n,d),(m,d)->(n,m)"
        )
        expect_close(ops, pairwise_distances(X, Y, metric, p=3, backend=ops), brute(X, Y), 1e-10)
