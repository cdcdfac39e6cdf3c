"""`LinearSVC` against liblinear, through scikit-learn."""

import csv
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import tenalgos as ta
from tenalgos_numpy import threads

DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
IRIS = load_iris(return_X_y=True)
LOSSES = "squared_hinge", "hinge"


def objectives(model, X, y, weights=1.0):
    """Of each problem, as liblinear defines it."""
    factors = np.array([(model.class_weight or {}).get(c, 1) for c in model.classes_])
    own = np.asarray(y)[:, None] == model.classes_
    if len(factors) == 2:
        costs, own = (own @ factors)[:, None], own[:, 1:]
    else:
        costs = np.where(own, factors, 1)
    slacks = (1 - np.where(own, 1, -1) * (X @ model.coef_.T + model.intercept_)).clip(0)
    losses = (costs * slacks ** (1 if model.loss == "hinge" else 2)).T * weights
    squares = (model.coef_**2).sum(axis=1) + (model.intercept_ / model.intercept_scaling) ** 2
    return squares / 2 + model.C * losses.sum(axis=1)


def liblinear(X, y, weights=None, **options):
    settings = {"tol": 1e-7, "max_iter": 100_000, "random_state": 0} | options
    if sparse.issparse(X):
        X = sparse.csr_array((X.data, X.indices.astype("i"), X.indptr.astype("i")), X.shape)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return svm.LinearSVC(**settings).fit(X, y, weights)


def assert_as_low(ours, theirs, *examples):
    found, expected = objectives(ours, *examples), objectives(theirs, *examples)
    assert np.all(found <= expected * (1 + ours.tol))
    np.testing.assert_allclose(found, expected, rtol=1e-3)  # or they minimise different things


def examples(n, d, k, seed=0, density=1.0):
    random = np.random.default_rng(seed)
    y = np.arange(n) % k
    X = random.normal(size=(n, d)) + random.normal(size=(k, d))[y] / np.sqrt(d * density)
    return X * (random.random((n, d)) < density), y


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(4, 70), st.sampled_from([1, 3, 7, 33, 600]), st.integers(2, 4)),
    is_sparse=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "loss": st.sampled_from(LOSSES),
            "C": st.sampled_from([0.01, 1, 10]),
            "fit_intercept": st.booleans(),
            "intercept_scaling": st.sampled_from([1, 0.1, 3]),
            "class_weight": st.sampled_from([None, {0: 3, 1: 0.5}]),
        }
    ),
)
def test_the_objective_is_liblinears(numpy_ops, seed, shape, is_sparse, options):
    X, y = examples(*shape, seed, density=0.3 if is_sparse else 1)
    X = sparse.csr_array(X) if is_sparse else X
    weights = np.random.default_rng(seed).choice([0.5, 1, 2], len(y))
    ours = ta.LinearSVC(backend=numpy_ops, **options).fit(X, y, weights)
    assert_as_low(ours, liblinear(X, y, weights, **options), X, y, weights)


@pytest.mark.parametrize("rows", [slice(None), slice(60, None)], ids=["three", "two"])
@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"fit_intercept": False}])
def test_attributes_and_predictions_are_scikit_learns(rows, options):
    X, y = IRIS[0][rows], np.array(["c", "a", "b"])[IRIS[1][rows]]
    weights = 1 + np.arange(len(y)) % 4 * (y == "a")
    ours = ta.LinearSVC(tol=1e-12, **options).fit(X, y, weights)
    theirs = liblinear(X, y, weights, tol=1e-12, **options)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True
        )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    for model in (ours, pickle.loads(pickle.dumps(ours)).sparsify()):
        np.testing.assert_array_equal(model.predict(sparse.csr_array(X)), theirs.predict(X))
    assert ta.LinearSVC().get_params() == svm.LinearSVC().get_params() | {"backend": None}


@pytest.mark.parametrize("loss", LOSSES)
def test_unscaled_columns_converge_below_liblinear(loss):
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = ta.LinearSVC(loss=loss).fit(X, y), liblinear(X, y, loss=loss, max_iter=1000)
    assert ours.n_iter_ < 50
    assert objectives(ours, X, y) < objectives(theirs, X, y) * (1 + 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_huge_columns_that_add_up_to_another(numpy_ops, loss):
    X, y = examples(300, 2, 2)
    X = np.column_stack([X, X.sum(axis=1), X[:, 0]]) * 1e9
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = ta.LinearSVC(loss=loss, backend=numpy_ops).fit(X, y)
    free = liblinear(X / 1e9, y, loss=loss)  # whose penalty, not to be paid here, is under 1%
    np.testing.assert_allclose(objectives(model, X, y), objectives(free, X / 1e9, y), rtol=0.02)


def test_duplicates_with_opposite_labels(numpy_ops):
    X = np.tile(examples(20, 3, 2)[0], (2, 1))
    model = ta.LinearSVC(loss="hinge", backend=numpy_ops).fit(X, np.arange(40) // 20)
    np.testing.assert_allclose(model.decision_function(X), 0, atol=1e-12)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_threads_change_no_bit_and_a_memory_limit_no_result(is_sparse, monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", "fused")
    X, y = examples(3000, 600, 3, density=0.2)
    X, models = sparse.csr_array(X) if is_sparse else X, []
    for n_threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", n_threads)
        models.append(ta.LinearSVC(C=0.01).fit(X, y))
    np.testing.assert_array_equal(models[0].coef_, models[1].coef_)
    ta.set_memory_limit(2**21)
    try:
        models.append(ta.LinearSVC(C=0.01).fit(X, y))
    finally:
        ta.set_memory_limit(None)
    expected = liblinear(X, y, C=0.01, tol=1e-3)
    for model in models[1:]:
        assert_as_low(model, expected, X, y)


def test_a_hessian_that_is_summed_in_steps(monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", "fused")
    X, y = examples(900, 5, 3)
    expected = ta.LinearSVC().fit(X, y).coef_
    monkeypatch.setattr(threads, "_STEP_WORK", 1)
    np.testing.assert_allclose(ta.LinearSVC().fit(X, y).coef_, expected, rtol=1e-9)


def test_repeated_sparse_entries_add_up(numpy_ops):
    X, y = examples(50, 4, 2)
    parts = np.hstack([X / 4, 3 * X / 4]).ravel(), np.tile(np.arange(4), 100), 8 * np.arange(51)
    model = ta.LinearSVC(backend=numpy_ops).fit(sparse.csr_array(parts), y)
    np.testing.assert_allclose(model.coef_, ta.LinearSVC().fit(X, y).coef_, rtol=1e-9)


def test_it_warns_only_when_it_stops_short():
    needed = ta.LinearSVC().fit(*IRIS).n_iter_
    ta.LinearSVC(max_iter=needed).fit(*IRIS)
    for max_iter in (0, needed - 1):
        with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter} steps"):
            assert ta.LinearSVC(max_iter=max_iter).fit(*IRIS).n_iter_ == max_iter
    with pytest.warns(ConvergenceWarning, match="rounding"):
        assert ta.LinearSVC(tol=1e-300).fit(*IRIS).n_iter_ < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be a finite number above 0"),
        ({"C": 1e308}, "overflowed"),
        ({"tol": 0}, "tol must"),
        ({"penalty": "l1"}, "penalty='l1' is not supported"),
        ({"multi_class": "crammer_singer"}, "'crammer_singer' is not supported"),
        ({"loss": "log"}, "loss='log'"),
        ({"dual": "yes"}, "dual must"),
        ({"max_iter": -1}, "max_iter must"),
        ({"intercept_scaling": 0}, "intercept_scaling must"),
        ({"class_weight": {7: 1}}, "none of the classes"),
        ({"class_weight": {0: -1}}, "class_weight must"),
        ({"class_weight": dict.fromkeys(range(3), 0)}, "0 for every class"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ta.LinearSVC(**options).fit(*IRIS)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_bad_data(layout):
    X, y = IRIS[0].copy(), IRIS[1]
    model = ta.LinearSVC().fit(layout(X), y)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(layout(X), y, y == 1)
    for value, name in [(np.nan, "NaN"), (-np.inf, "infinity")]:
        X[70, 2] = value
        for call in (model.predict, lambda X: model.fit(X, y)):
            with pytest.raises(ValueError, match=f"{name} at row 70, column 2"):
                call(layout(X))


def _messages(words):
    path = DATA / "text/SMSSpamCollection"
    sms = pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE)
    return words.fit_transform(sms[1]), sms[0]


@pytest.mark.real_data
@pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder")
def test_a_nearly_hard_margin_takes_few_steps():
    """Directions that are rough throughout take about 500 and 100."""
    assert ta.LinearSVC(loss="hinge", C=500).fit(*_messages(CountVectorizer())).n_iter_ < 300
    pixels = pd.read_csv(DATA / "tabular/mnist_5k.csv.gz", header=None).to_numpy(float)[::8]
    assert ta.LinearSVC(loss="hinge", C=100).fit(pixels[:, :-1], pixels[:, -1] > 4).n_iter_ < 50


@pytest.mark.real_data
@pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder")
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", ["counts", "tf-idf", "a9a"])
def test_real_data(name, loss):
    if name == "a9a":
        frame = ta.read_table(DATA / "libsvm/a9a.gz")
        y, X = frame.pop("label"), frame.sparse.to_coo().tocsr()
    else:
        X, y = _messages(CountVectorizer() if name == "counts" else TfidfVectorizer())
    ours, theirs = ta.LinearSVC(loss=loss).fit(X, y), liblinear(X, y, loss=loss, tol=1e-4)
    assert_as_low(ours, theirs, X, y)
    assert np.mean(ours.predict(X) == theirs.predict(X)) > 0.999
