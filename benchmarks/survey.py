"""Time every public method beside its peer on inputs of many kinds, and print the worst first."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.metrics import pairwise_distances
from sklearn.utils import all_estimators

import tenalgos as ta
from benchmarks import mining
from benchmarks.measure import seconds
from benchmarks.workload import Workload, squared_distances

_PEERS = dict(all_estimators())
# Starts and refills of empty clusters differ, so after the fit the peer takes our model.
_HANDED_OVER = {
    "GaussianMixture": "weights_ means_ covariances_ precisions_cholesky_",
    "KMeans": "cluster_centers_",
}
_SHORTEST_TIMING, _LONG_TIMING = 0.02, 0.5  # calls are repeated, and the best counts
_SETTLE_SECONDS = 0.03  # for the peer's threads to stop spinning


def table(n: int, d: int, dtype: str = "float64", classes: int = 3) -> tuple[Any, Any]:
    """Overlapping classes of values from about 0 to 20."""
    random = np.random.default_rng(0)
    y = random.integers(0, classes, n)
    centers = random.normal(0, 3 / d**0.5, (classes, d))
    return np.abs(10 + centers[y] + random.normal(0, 2, (n, d))).astype(dtype), y


def words(n: int, d: int, length: int, classes: int = 2) -> tuple[Any, Any]:
    """Unit rows with Zipf's law over the columns, as of tf-idf."""
    random = np.random.default_rng(0)
    y, rows = random.integers(0, classes, n), np.arange(n * length, dtype=np.int32) // length
    shifts = y[rows] * 7 * (random.random(len(rows)) < 0.3)
    columns = (d ** random.random(len(rows)) + shifts).astype(np.int32) % d
    X = sparse.csr_matrix((random.random(len(rows)) * np.log(2 + columns), (rows, columns)), (n, d))
    return sparse.csr_matrix(X / sparse.linalg.norm(X, axis=1)[:, None]), y


def _laid_out(change: Callable[[Any], Any]) -> tuple[Any, Any]:
    X, y = table(20_000, 20)
    return change(X), y


def _rows(choose: Callable[[Any], Any]) -> tuple[Any, Any]:
    X, y = table(20_000, 20)
    return X[choose(X)], y[choose(X)]


INPUTS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "100 x 4": partial(table, 100, 4),
    "1,000 x 10": partial(table, 1_000, 10),
    "5,000 x 30 float32": partial(table, 5_000, 30, "float32"),
    "300 x 2,000": partial(table, 300, 2_000),
    "3,000 x 784 float32": partial(table, 3_000, 784, "float32", 10),
    "100,000 x 1": partial(table, 100_000, 1),
    "2,000,000 x 4 float32": partial(table, 2_000_000, 4, "float32"),
    "10,000,000 x 1 float32": partial(table, 10_000_000, 1, "float32"),
    "20,000 x 20 in 100 classes": partial(table, 20_000, 20, classes=100),
    "200,000 x 37 int64": partial(table, 200_000, 37, "int64"),
    "20,000 x 20 Fortran": partial(_laid_out, np.asfortranarray),
    "20,000 x 20 strided": partial(_laid_out, lambda X: np.repeat(X, 2, axis=1)[:, ::2]),
    "20,000 x 20 DataFrame": partial(_laid_out, lambda X: pd.DataFrame(X).add_prefix("x")),
    "20,000 x 20 duplicates": partial(_rows, lambda X: np.arange(len(X)) % 200),
    "20,000 x 20 sorted": partial(_rows, lambda X: X[:, 0].argsort()),
    "4,000 x 8,000 sparse": partial(words, 4_000, 8_000, 15),
    "20,000 x 100,000 sparse": partial(words, 20_000, 100_000, 80, 20),
    "20,000 x 300 sparse": partial(words, 20_000, 300, 20),
}


class Model(NamedTuple):
    """An estimator of both libraries.

    Attributes:
        most: Rows and cells to which input is cut, so that the peer takes a second or so.
        queries: The most rows that the methods after `fit` are given.
        options: A callable one is given the training rows.
    """

    name: str
    methods: str
    most: tuple[float, float] = 1e7, 1e7
    queries: int = 10**7
    options: dict[str, Any] = {}  # noqa: RUF012
    label: str = ""


def _dense(X: Any) -> Any:
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def kmeans(k: int, most: tuple[float, float]) -> Model:
    def start(X: Any) -> Any:
        rows = _dense(X[:: X.shape[0] // k][:k]).astype(float)
        return rows * np.random.default_rng(0).uniform(0.99, 1.01, rows.shape)  # no ties

    options = {"n_clusters": k, "init": start, "max_iter": 10}
    return Model("KMeans", "predict transform score", most, 2 * 10**7 // k, options, f"k={k}")


def within(share: float) -> Model:
    def radius(X: Any) -> float:
        return 1.0001 * float(np.quantile(pairwise_distances(X[-50:], X[:2_000]), share))

    label = f"{share:.0%} of rows"
    return Model("NearestNeighbors", "radius_neighbors", (5e4, 1e7), 500, {"radius": radius}, label)


def nearest(k: int, queries: int, metric: str = "euclidean") -> Model:
    options, label = {"n_neighbors": k, "metric": metric}, f"k={k} {metric}"
    return Model("NearestNeighbors", "kneighbors", (2e5, 4e6), queries, options, label)


def mixture(kind: str, most: tuple[float, float]) -> Model:
    options = {"n_components": 3, "covariance_type": kind, "max_iter": 5, "tol": 0}
    options |= {"reg_covar": 1e-2, "random_state": 0}
    return Model("GaussianMixture", "predict_proba score_samples", most, 10**6, options, kind)


_SOFT, _MARGINS = "predict predict_proba score", "predict decision_function"
MODELS = [
    kmeans(1, (1e7, 1e7)),
    kmeans(8, (1e7, 1e7)),
    kmeans(100, (2e5, 4e6)),
    kmeans(10_000, (2e4, 4e5)),
    Model("KMeans", "", (5e4, 1e6), options={"random_state": 0}, label="defaults"),
    nearest(1, 1_000),
    nearest(100, 500),
    nearest(10_000, 50),
    nearest(5, 200, "cosine"),
    nearest(5, 200, "manhattan"),
    within(0.01),
    within(0.3),
    Model("KNeighborsClassifier", _SOFT, (2e5, 4e6), 1_000, {"weights": "distance"}),
    Model("KNeighborsRegressor", "predict", (2e5, 4e6), 1_000),
    mixture("full", (1e5, 5e5)),
    mixture("diag", (2e5, 3e6)),
    Model("GaussianNB", _SOFT),
    Model("MultinomialNB", _SOFT),
    Model("BernoulliNB", _SOFT, options={"binarize": lambda X: 0 if sparse.issparse(X) else 10}),
    Model("CategoricalNB", _SOFT, (1e6, 3e6)),
    Model("DecisionTreeClassifier", _SOFT + " apply", (1e5, 4e5)),
    Model("DecisionTreeRegressor", "predict score", (1e5, 4e5), options={"max_depth": 8}),
    Model("AdaBoostClassifier", _MARGINS, (3e4, 2e5), options={"n_estimators": 20}),
    Model("SVC", _MARGINS, (4e3, 6e5), 2_000),
    Model("SVR", "predict", (3e3, 6e5), 2_000),
    Model("LinearSVC", _MARGINS, (2e5, 2e6), options={"C": 0.1}),
]


class Row(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any, list[Any]], None]


def _agree(ours: Any, peers: list[Any], share: float = 0.9) -> None:
    """Most cells: ties, starts and stopping rules differ between the libraries."""
    theirs = peers[0]
    if isinstance(ours, tuple):  # distances and indices
        ours, theirs = (np.concatenate([np.sort(row) for row in a[0]]) for a in (ours, theirs))
        if ours.shape != theirs.shape:  # the peer rounds at the radius
            ours, theirs = len(ours), len(theirs)
    close = np.isclose(ours, theirs, rtol=0.02, atol=0.02 * max(np.abs(theirs).max(), 1))
    assert close.mean() >= share, f"Only {close.mean():.0%} of the cells agree."


def _same_partition(ours: Any, peers: list[Any]) -> None:
    _agree(np.diff(ours, prepend=0) == 0, [np.diff(peers[0], prepend=0) == 0])


def _are_nearest(X: Any, centers: Any, ours: Any, peers: list[Any]) -> None:
    """The peer's float32 products cannot tell close centres apart, so brute force judges."""
    np.testing.assert_array_equal(ours[:500], squared_distances(X[:500], centers).argmin(axis=1))


def _agree_in_floats(method: Callable[[Any], Any], X: Any, ours: Any, peers: list[Any]) -> None:
    """The peer's full mixtures give other answers for integers than for the same floats."""
    _agree(ours, [method(X.astype(float))])


def _fits_as_well(X: Any, y: Any, ours: Any, peers: list[Any]) -> None:
    if hasattr(ours, "score"):
        mine, theirs = (model.score(X[:2_000], y[:2_000]) for model in (ours, peers[0]))
        assert mine >= theirs - 0.05 * max(abs(theirs), 1), f"It scores {mine}, not {theirs}."


def _and_query(fit: Callable[[], Any], method: str, row: Any) -> Any:
    getattr(model := fit(), method)(row)
    return model


def _suits(model: Model, X: Any) -> bool:
    if sparse.issparse(X) and model.name in ("GaussianMixture", "GaussianNB", "CategoricalNB"):
        return False
    k = model.options.get("n_clusters", 1)
    too_wide = k * X.shape[1] > 10**7 or (model.label == "full" and X.shape[1] > 1_000)
    return not too_wide and max(k, model.options.get("n_neighbors", 1)) <= X.shape[0] / 2


@lru_cache(1)
def _made(name: str) -> tuple[Any, Any]:
    return INPUTS[name]()


def _cut(data: str, most: tuple[float, float]) -> tuple[Any, Any, str]:
    X, y = _made(data)
    n = int(min(most[0], most[1] * len(y) / X.size))
    return (X, y, data) if n >= len(y) else (X[:n], y[:n], f"{data}, first {n:,}")


def estimator_rows(model: Model, data: str) -> Iterator[Row]:
    X, y, data = _cut(data, model.most)
    if not _suits(model, X):
        return
    options = {name: v(X) if callable(v) else v for name, v in model.options.items()}
    kinds = getattr(ta, model.name), _PEERS[model.name]
    ours, theirs = (kind(**options) for kind in kinds)

    def row(method: str, note: str, check: Any, *arguments: Any) -> Row:
        calls = [partial(getattr(one, method), *arguments) for one in (ours, theirs)]
        name = f"{model.name}({model.label}).{method}{note}, {data}"
        return Row(name, calls[0], {"sk": calls[1]}, check)

    fit = row("fit", "", partial(_fits_as_well, X, y), X, y)
    if "Neighbors" in model.name:  # either library may leave work for the first query
        first, peers = model.methods.split()[0], fit.peers["sk"]
        calls = [partial(_and_query, call, first, X[:1]) for call in (fit.ours, peers)]
        fit = Row(
            fit.name.replace(".fit", ".fit and a query"), calls[0], {"sk": calls[1]}, fit.check
        )
    yield fit
    for name in _HANDED_OVER.get(model.name, "").split():
        setattr(theirs, name, getattr(ours, name))
    queries = X[: model.queries] if model.queries < len(y) else X
    for i, method in enumerate(model.methods.split()):
        targets = [y[: model.queries]] * (method == "score")
        check: Any = _same_partition if method == "apply" else _agree
        if (model.name, method) == ("KMeans", "predict") and not sparse.issparse(X):
            check = partial(_are_nearest, queries, ours.cluster_centers_)
        if model.name == "GaussianMixture":
            check = partial(_agree_in_floats, getattr(theirs, method), queries)
        yield row(method, "", check, queries, *targets)
        if i == 0:
            yield row(method, " of one row", partial(_agree, share=0), X[:1])


def distance_rows(metric: str, data: str) -> Iterator[Row]:
    X, _, data = _cut(data, (2e3, 6e5 if metric == "manhattan" else 2e6))
    ours, theirs = (
        partial(f, X, X[::2], metric=metric) for f in (ta.pairwise_distances, pairwise_distances)
    )
    yield Row(f"pairwise_distances({metric}), {data}", ours, {"sk": theirs}, _agree)


def likelihood_rows(data: str) -> Iterator[Row]:
    X, _, data = _cut(data, (2e5, 1e6))
    if not sparse.issparse(X) and X.shape[1] < 1_000:
        means, covariances = _dense(X[:3]), np.stack([np.eye(X.shape[1]) + 1] * 3)
        pairs = list(zip(means, covariances, strict=True))
        yield Row(
            f"gaussian_log_likelihood, {data}",
            partial(ta.gaussian_log_likelihood, X, means, covariances),
            {
                "SciPy": lambda: np.stack(
                    [stats.multivariate_normal.logpdf(X, *p) for p in pairs], 1
                )
            },
            _agree,
        )


def mining_rows(workload: Workload) -> Iterator[Row]:
    given, peers = workload.make(), workload.peers["numpy"]
    yield Row(
        workload.name,
        partial(workload.ours, None, *given),
        {name: partial(peer.run, *given) for name, peer in peers.items() if peer.is_installed},
        lambda ours, theirs: workload.check(ours, theirs, *given),
    )


def groups() -> Iterator[tuple[str, Callable[[], Iterator[Row]]]]:
    """Rows that share a fit or an input, and the name by which they are chosen."""
    for data, model in product(INPUTS, MODELS):
        yield f"{model.name}({model.label}), {data}", partial(estimator_rows, model, data)
    for data, metric in product(INPUTS, ["euclidean", "cosine", "manhattan"]):
        yield f"pairwise_distances({metric}), {data}", partial(distance_rows, metric, data)
    for data in INPUTS:
        yield f"gaussian_log_likelihood, {data}", partial(likelihood_rows, data)
    for workload in mining.SURVEYED:
        yield workload.name, partial(mining_rows, workload)


def best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    first, answer = seconds(call)
    times = [first]
    while sum(times[1:]) < _SHORTEST_TIMING or (len(times) < 4 and sum(times) < _LONG_TIMING):
        times.append(seconds(call)[0])
    return min(times), answer


def measured(row: Row) -> tuple[float, str]:
    """The ratio, which is 0 for a wrong answer, and the table's line."""
    ours, answer = best_time(row.ours)
    timed = {name: best_time(call) for name, call in row.peers.items()}
    time.sleep(_SETTLE_SECONDS)
    try:
        row.check(answer, [theirs for _, theirs in timed.values()])
    except AssertionError as error:
        return 0, f"| {row.name} | WRONG ANSWER: {error} |"
    peer, (theirs, _) = min(timed.items(), key=lambda item: item[1][0])
    return (
        theirs / ours,
        f"| {row.name} | {ours:.3g} | {peer} {theirs:.3g} | {theirs / ours:.2f}x |",
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument(
        "--only", action="append", default=[], help="the work whose name has this text; repeatable"
    )
    parser.add_argument("--backend", default="numpy", help="ours; input and peers stay in NumPy")
    options = parser.parse_args()
    wanted = options.only
    warnings.simplefilter("ignore")  # of fits that are stopped early
    with ta.use_backend(
        ta.get_backend(options.backend).for_long_work()
    ):  # as with a warm kernel cache
        chosen = (rows for name, rows in groups() if all(text in name for text in wanted))
        lines = sorted(measured(row) for rows in chosen for row in rows())
    if not lines:
        parser.error("nothing matches; a name is like 'KMeans(k=8), 100 x 4'")
    print("| Work | Seconds | Fastest peer | Ratio |\n|---|---|---|---|")
    print(*(line for _, line in lines), sep="\n")
    return int(lines[0][0] == 0)


if __name__ == "__main__":
    sys.exit(main())
