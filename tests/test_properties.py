"""Results against float64 brute force, and what must leave them unchanged, on generated input.

`TENALGOS_SEEDS=100` tries more problems.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import has_fit_parameter

import tenalgos as ta
from tenalgos.conformance import reference
from tenalgos.conformance.case import in_uneven_blocks
from tenalgos.core.estimator import Estimator
from tenalgos.core.selection import backend_holding


@st.composite
def rows_and_queries(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, m = draw(st.sampled_from([1, 7, 64, 65, 300, 2500])), draw(st.sampled_from([1, 5, 130, 300]))
    shape = n + m, draw(st.sampled_from([1, 2, 3, 10, 17, 33]))
    values = draw(
        st.sampled_from(
            [
                lambda: random.normal(size=shape),
                lambda: random.integers(0, 3, shape),
                lambda: random.standard_cauchy(shape) ** 3,
                lambda: np.sort(random.normal(size=shape), axis=0),
                lambda: random.normal(size=shape) * np.logspace(-4, 4, shape[1]),
                lambda: random.integers(0, 3, (n + m, 1)) + 1e-4 * random.normal(size=shape),
            ]
        )
    )()
    values = (values + draw(st.sampled_from([0, 3, 1e4]))) * draw(
        st.sampled_from([1, 0.1, 1e-20, 1e15])
    )
    values = values.clip(-3e38, 3e38).astype(draw(st.sampled_from(["float32", "float64"])))
    return values[:n], values[n:]


@given(
    data=rows_and_queries(),
    metric=st.sampled_from(["euclidean", "cosine", "manhattan", "chebyshev"]),
    k=st.sampled_from([1, 3, 16, 17, 270]),
    uneven=st.booleans(),
)
def test_neighbors_equal_brute_force(data, metric, k, uneven, numpy_ops):
    (X, queries), ops = data, in_uneven_blocks(numpy_ops) if uneven else numpy_ops
    k = min(k, len(X))
    distances, rows = ta.NearestNeighbors(metric=metric, backend=ops).fit(X).kneighbors(queries, k)
    exact = reference.distances(queries, X, metric)
    keys = reference.keys(queries, X) if metric == "euclidean" else exact
    np.testing.assert_array_equal(rows, np.argsort(keys, axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(distances, np.take_along_axis(exact, rows, axis=1))


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@given(
    data=rows_and_queries(), k=st.sampled_from([1, 2, 9, 101]), max_iter=st.sampled_from([1, 6, 30])
)
def test_labels_and_inertia_equal_brute_force(data, k, max_iter, numpy_ops):
    X, queries = data
    model = ta.KMeans(
        min(k, len(X)), max_iter=max_iter, tol=0, random_state=0, backend=numpy_ops
    ).fit(X)
    keys = reference.keys(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, keys.argmin(axis=1))
    np.testing.assert_allclose(model.inertia_, keys.min(axis=1).sum(), rtol=1e-10)
    expected = reference.keys(queries, model.cluster_centers_).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(queries), expected)


class Subject(NamedTuple):
    """An estimator, and the changes of units that leave its mathematics as it is."""

    make: Callable  # from the first rows, which are the start of an iterated fit
    method: str = "predict_proba"
    units: str = "columns"  # each column its own, "all" the same, or "none"
    tolerance: float = 1e-8
    takes: str = "numbers"


def mixture(kind):
    def make(rows):
        precision = 1 / rows.var(axis=0)
        precisions = {
            "full": [np.diag(precision)] * 2,
            "tied": np.diag(precision),
            "diag": [precision] * 2,
            "spherical": [precision.mean()] * 2,
        }
        start = {"weights_init": [0.5] * 2, "means_init": rows[:2]}
        return ta.GaussianMixture(
            2, covariance_type=kind, tol=0, max_iter=3, precisions_init=precisions[kind], **start
        )

    return Subject(make, units="all" if kind == "spherical" else "columns", tolerance=1e-5)


def plain(estimator, *arguments, **options):
    return Subject(lambda rows: clone(estimator), *arguments, **options)


SUBJECTS = {
    "kmeans": Subject(lambda rows: ta.KMeans(3, init=rows[:3], tol=0), "predict", "all"),
    **{f"mixture_{kind}": mixture(kind) for kind in ("full", "tied", "diag", "spherical")},
    "knn": plain(ta.KNeighborsClassifier(3, weights="distance"), units="all", tolerance=1e-6),
    "knn_regressor": plain(ta.KNeighborsRegressor(3, p=1), "predict", "all"),
    "gaussian_nb": plain(ta.GaussianNB(), tolerance=1e-6, takes="gaps"),
    "multinomial_nb": plain(ta.MultinomialNB(), units="none", takes="counts"),
    "bernoulli_nb": plain(ta.BernoulliNB(), units="none", takes="counts"),
    "categorical_nb": plain(ta.CategoricalNB(), units="none", takes="counts"),
    "mixed_nb": plain(ta.MixedNB(), tolerance=1e-6, takes="gaps"),
    "mixed_nb_bins": plain(ta.MixedNB(4), takes="gaps"),
    "cart": plain(ta.DecisionTreeClassifier(), takes="gaps"),
    "cart_pruned": plain(ta.DecisionTreeClassifier(criterion="entropy", ccp_alpha=0.021)),
    "cart_regressor": plain(ta.DecisionTreeRegressor(max_depth=5), "predict", takes="gaps"),
    "c45": plain(ta.C45Classifier(), takes="gaps"),
    "adaboost": plain(ta.AdaBoostClassifier(n_estimators=6), "decision_function"),
    "svc": Subject(
        lambda rows: ta.SVC(gamma=0.3 / rows.var(axis=0).sum(), tol=1e-7),
        "decision_function",
        "all",
        1e-4,
    ),
    "svr": Subject(
        lambda rows: ta.SVR(gamma=0.3 / rows.var(axis=0).sum(), tol=1e-7), "predict", "all", 1e-4
    ),
    "linear_svc": plain(ta.LinearSVC(tol=1e-10), "decision_function", "none", 1e-5),
}
SEEDS = range(int(os.environ.get("TENALGOS_SEEDS", "2")))


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    queries: np.ndarray
    first_rows: np.ndarray
    weights: np.ndarray | None = None


def problem(subject, seed):
    random = np.random.default_rng(seed)
    n, d, k = random.choice([40, 65, 130, 300]), random.choice([1, 2, 5, 17]), random.choice([2, 3])
    classes = np.arange(n + 50) % k
    cells = random.normal(size=(n + 50, d)) + classes[:, None] * random.normal(size=d)
    first_rows = cells[:20].copy()
    if subject.takes == "counts":
        cells = np.abs(cells).round()
    if subject.takes == "gaps":
        cells[random.random(cells.shape) < random.choice([0, 0.1])] = np.nan
    is_numeric = is_regressor(subject.make(first_rows))
    y = classes + random.normal(size=n + 50) if is_numeric else classes
    return Problem(cells[:n], y[:n], cells[n:], first_rows)


def answer(subject, task, backend):
    model = subject.make(task.first_rows).set_params(backend=backend)
    weights = {} if task.weights is None else {"sample_weight": task.weights}
    return getattr(model.fit(task.X, task.y, **weights), subject.method)(task.queries)


def assert_same(subject, first, second):
    np.testing.assert_allclose(first, second, rtol=subject.tolerance, atol=subject.tolerance)


def for_subjects(suits=lambda subject: True):
    def decorate(test):
        names = [name for name, subject in SUBJECTS.items() if suits(subject)]
        marks = [
            pytest.mark.parametrize("subject", [SUBJECTS[name] for name in names], ids=names),
            pytest.mark.parametrize("seed", SEEDS),
            pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
        ]
        return reduce(lambda test, mark: mark(test), marks, test)

    return decorate


def unfitted(subject):
    return subject.make(np.eye(3))


@for_subjects()
def test_the_order_of_rows_does_not_matter(subject, seed, numpy_ops):
    task = problem(subject, seed)
    order = np.random.default_rng(seed).permutation(len(task.X))
    shuffled = task._replace(X=task.X[order], y=task.y[order], queries=task.queries[::-1])
    found = answer(subject, shuffled, numpy_ops)[::-1]
    assert_same(subject, found, answer(subject, task, numpy_ops))


@for_subjects(lambda subject: subject.units != "none")
def test_the_units_of_features_do_not_matter(subject, seed, numpy_ops):
    task, random = problem(subject, seed), np.random.default_rng(seed)
    width = task.X.shape[1]
    shift = random.choice([0, -3, 1e5], width)
    scale = random.choice([1e-30, 1e-5, 7, 1e9, 1e30], width if subject.units == "columns" else 1)
    names = "X", "queries", "first_rows"
    moved = task._replace(**{name: (getattr(task, name) + shift) * scale for name in names})
    assert_same(subject, answer(subject, moved, numpy_ops), answer(subject, task, numpy_ops))


@for_subjects(lambda subject: type(unfitted(subject)).__name__.endswith("Regressor"))
def test_the_units_of_targets_do_not_matter(subject, seed, numpy_ops):
    task, scale = problem(subject, seed), [1e-20, 1e20][seed % 2]
    found = answer(subject, task._replace(y=(task.y + 1e4) * scale), numpy_ops) / scale - 1e4
    assert_same(subject, found, answer(subject, task, numpy_ops))


@for_subjects(lambda subject: has_fit_parameter(unfitted(subject), "sample_weight"))
def test_a_weight_counts_as_that_many_rows(subject, seed, numpy_ops):
    task = problem(subject, seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(task.X))
    repeated = task._replace(X=task.X.repeat(counts, axis=0), y=task.y.repeat(counts))
    found = answer(subject, task._replace(weights=counts), numpy_ops)
    assert_same(subject, found, answer(subject, repeated, numpy_ops))


def other_backends(seed):
    """Compiling for each shape is slow, so JAX takes only some of the seeds."""
    numpy = ta.get_backend("numpy")
    strict = backend_holding(array_api_strict.asarray(0))
    others = [replace(numpy, kernels="fused"), in_uneven_blocks(numpy)]
    return others + {1: [strict], 2: ["jax"]}.get(seed % 8, [])


@for_subjects()
def test_backends_agree(subject, seed):
    task = problem(subject, seed)
    expected = answer(subject, task, replace(ta.get_backend("numpy"), kernels="portable"))
    for backend in other_backends(seed):
        assert_same(subject, answer(subject, task, backend), expected)


def test_every_estimator_is_a_subject():
    public = (getattr(ta, name) for name in ta.__all__)
    estimators = {it for it in public if isinstance(it, type) and issubclass(it, Estimator)}
    assert estimators - {type(unfitted(it)) for it in SUBJECTS.values()} == {ta.NearestNeighbors}


@pytest.mark.parametrize("seed", SEEDS)
def test_itemsets_depend_only_on_the_counts(seed, numpy_ops):
    random = np.random.default_rng(seed)
    flags = random.random((random.choice([20, 64, 333]), 12)) < random.uniform(0.1, 0.7, 12)
    baskets = [np.flatnonzero(row).tolist() for row in flags]
    expected = dict(ta.apriori(baskets, 0.1, backend=numpy_ops))
    thrice = [basket[::-1] for basket in baskets[::-1] * 3]
    found = ta.apriori(thrice, 0.1, backend=numpy_ops)
    assert {items: count / 3 for items, count in found} == expected
    for backend in other_backends(seed):
        assert dict(ta.apriori(baskets, 0.1, backend=backend)) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_ranks_depend_only_on_the_shares_of_weight(seed, numpy_ops):
    random = np.random.default_rng(seed)
    n_nodes = random.choice([3, 40, 500])
    edges, counts = random.integers(0, n_nodes, (300, 2)), random.integers(0, 4, 300)

    def scores(edges, weights=None, backend=numpy_ops):
        options = {"weights": weights, "nodes": np.arange(n_nodes), "backend": backend}
        return ta.pagerank(edges, tol=1e-12, **options).scores

    expected = scores(random.permutation(edges.repeat(counts, axis=0)))
    of_source = random.choice([1e-30, 1, 1e30], n_nodes)[edges[:, 0]]
    np.testing.assert_allclose(scores(edges, counts * of_source), expected, atol=1e-11)
    for backend in other_backends(seed):
        np.testing.assert_allclose(scores(edges, counts, backend), expected, atol=1e-11)
