"""The naive Bayes models against scikit-learn, their invariants and their errors."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import sparse as jax_sparse
from scipy import sparse
from sklearn import naive_bayes
from sklearn.base import clone
from sklearn.datasets import load_digits

import tenalgos as ta

X, y = load_digits(return_X_y=True)
VARYING = X + np.random.default_rng(0).random(X.shape)  # no column is constant in any class
WEIGHTS = np.random.default_rng(0).random(len(X))
NAMES = "GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"
COUNTING = NAMES[1:3]
PRIOR = np.arange(1, 11) / 55
seeds = st.integers(0, 2**32 - 1)


def assert_same_predictions(ours, theirs, rows, their_rows=None, within=1e-9):
    for method in ("predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        expected = getattr(theirs, method)(rows if their_rows is None else their_rows)
        np.testing.assert_allclose(getattr(ours, method)(rows), expected, within, within)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GaussianNB", {"var_smoothing": 0}),
        ("GaussianNB", {"var_smoothing": 0, "priors": PRIOR}),
        ("MultinomialNB", {}),
        ("MultinomialNB", {"alpha": np.arange(1, 65), "fit_prior": False}),
        ("BernoulliNB", {}),
        ("BernoulliNB", {"binarize": 7.5, "alpha": 0.01, "class_prior": PRIOR}),
        ("CategoricalNB", {}),
        ("CategoricalNB", {"min_categories": 20, "alpha": 3}),
        ("CategoricalNB", {"min_categories": np.arange(1, 65)}),
    ],
)
def test_it_matches_scikit_learn(name, options, weights, numpy_ops):
    rows = VARYING if name == "GaussianNB" else X
    ours = getattr(ta, name)(backend=numpy_ops, **options).fit(rows, y, weights)
    theirs = getattr(naive_bayes, name)(**options).fit(rows, y, weights)
    assert_same_predictions(ours, theirs, rows)
    for attribute, expected in vars(theirs).items():
        if attribute.endswith("_"):
            join = np.hstack if isinstance(expected, list) else np.asarray
            np.testing.assert_allclose(join(getattr(ours, attribute)), join(expected), 1e-10, 1e-12)


def test_smoothing_is_a_share_of_each_columns_variance():
    plain, smoothed = (ta.GaussianNB(var_smoothing=share).fit(VARYING, y) for share in (0, 0.1))
    np.testing.assert_allclose(smoothed.var_, plain.var_ + 0.1 * VARYING.var(axis=0))


@pytest.mark.parametrize("name", [*NAMES, "MixedNB"])
@given(seed=seeds)
def test_batches_and_weights_equal_one_fit_on_repeated_rows(name, seed, numpy_ops):
    random = np.random.default_rng(seed)
    rows, labels = X[:90, 17:23] + 1e6 * (name == "GaussianNB"), np.sort(y[:90] % 3)
    rows[random.random(rows.shape) < 0.1], counts = np.nan, random.integers(0, 3, 90)
    counts[[0, 1, 40]] = 1
    options = {"categorical_features": [0, 3]} if name == "MixedNB" else {}
    whole = getattr(ta, name)(backend=numpy_ops, **options)
    parts = clone(whole)
    for some in np.split(np.arange(90), [1, 40]):
        parts.partial_fit(rows[some], labels[some], [2, 0, 1], counts[some])
    whole.fit(rows.repeat(counts, axis=0), labels.repeat(counts))
    assert_same_predictions(parts, whole, rows, within=1e-6)


@pytest.mark.parametrize("name", [*NAMES, "MixedNB"])
def test_a_missing_column_drops_out(name, numpy_ops):
    rows, model = X[:, 18:22], getattr(ta, name)(backend=numpy_ops)
    without = clone(model).fit(rows[:, 1:], y).predict_proba(rows[:, 1:])
    gaps = np.c_[np.full(len(X), np.nan), rows[:, 1:]]
    if name == "MultinomialNB":  # its columns share one distribution, so missing is a count of 0
        without = naive_bayes.MultinomialNB().fit(rows, y).predict_proba(np.nan_to_num(gaps))
    else:
        np.testing.assert_allclose(
            clone(model).fit(gaps, y).predict_proba(rows), without, atol=1e-12
        )
    np.testing.assert_allclose(model.fit(rows, y).predict_proba(gaps), without, atol=1e-12)
    nullable = pd.DataFrame(gaps).astype("Int64")
    np.testing.assert_allclose(model.predict_proba(nullable), without, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_a_class_with_no_rows_is_never_predicted(name, numpy_ops):
    model = getattr(ta, name)(backend=numpy_ops).partial_fit(X, y + 1, classes=range(11))
    probabilities = model.predict_proba(X)
    assert not probabilities[:, 0].any()
    np.testing.assert_allclose(
        probabilities[:, 1:], clone(model).fit(X, y).predict_proba(X), atol=1e-9
    )


def test_zero_counts_leave_other_evidence_whole(numpy_ops):
    rows = [[1, 1, 0], [1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 1]]
    labels = [0, 0, 1, 1, 1, 2]
    model = ta.BernoulliNB(alpha=0, backend=numpy_ops).fit(rows, labels)
    np.testing.assert_allclose(
        model.predict_proba([[1, 1, 0], [np.nan, 1, 0]]), [[1 / 3, 2 / 3, 0]] * 2
    )
    model = ta.CategoricalNB(alpha=0, backend=numpy_ops).fit(rows, labels)
    np.testing.assert_allclose(model.predict_proba([[1, 1, 0]]), [[1 / 3, 2 / 3, 0]])


@pytest.mark.parametrize("name", COUNTING)
@pytest.mark.parametrize("layout", ["csr_matrix", "csc_array", "coo_array", "lil_array"])
def test_sparse_equals_dense(name, layout, numpy_ops):
    thin, model = getattr(sparse, layout)(X.astype(int)), getattr(ta, name)(backend=numpy_ops)
    assert_same_predictions(clone(model).fit(thin, y), model.fit(X, y), thin, X)
    assert_same_predictions(model, model, sparse.csr_array((2, 64)), np.zeros((2, 64)))


def test_repeated_entries_are_one_cell(numpy_ops):
    thin = sparse.csr_array(([1, 5, 1, 1], [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    model = ta.BernoulliNB(binarize=1.5, backend=numpy_ops).fit(thin, [0, 1])
    assert model.feature_count_.tolist() == [[1, 1], [0, 0]]
    assert thin.indices.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("name", COUNTING)
@pytest.mark.parametrize("layout", [jax_sparse.BCOO, jax_sparse.BCSR])
def test_jax_sparse_input_gets_jax_results(name, layout):
    thin = layout.fromdense(X[:50].astype(np.float32), nse=2000)  # with padding
    probabilities = getattr(ta, name)().fit(thin, y[:50]).predict_proba(thin)
    assert isinstance(probabilities, jax.Array)
    expected = getattr(naive_bayes, name)().fit(X[:50], y[:50]).predict_proba(X[:50])
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("name", COUNTING)
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_sparse_rows_are_never_made_dense(name, backend):
    """Dense, they would take 8 TB, and one block of them would not fit the test either."""
    n = 10**6
    thin = sparse.eye_array(n, format="csr")
    tracemalloc.start()
    try:
        predicted = getattr(ta, name)(backend=backend).fit(thin, np.arange(n) % 2).predict(thin)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(predicted, np.arange(n) % 2)
    assert peak < 400e6


def test_edited_attributes_count():
    model = ta.MultinomialNB().fit(X, y)
    assert model.predict(X[:1]) == 0
    model.class_log_prior_[7] = 1e6
    assert model.predict(X[:1]) == 7


@pytest.mark.parametrize("name", [*NAMES, "MixedNB"])
def test_a_failed_batch_changes_nothing(name):
    model = getattr(ta, name)().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=r"infinity at row 2"):
        model.partial_fit(np.r_[X[:2], X[:1] + np.inf], y[:3])
    with pytest.raises(ValueError, match=r"label\(s\) \[10\] in y do not exist"):
        model.partial_fit(X[:1], [10])
    with pytest.raises(ValueError, match="not the same as on the last call"):
        model.partial_fit(X, y, classes=range(11))
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert model.partial_fit(X, y).class_count_.sum() == 2 * len(X)
    with pytest.raises(ValueError, match="classes must be passed"):
        clone(model).partial_fit(X, y)


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_array])
def test_negative_counts_are_named(matrix, numpy_ops):
    model, wrong = ta.MultinomialNB(backend=numpy_ops).fit(X, y), X.copy()
    wrong[1500, 9] = -1
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match=r"Negative values .* at row 1500, column 9"):
            call(matrix(wrong))


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (ta.GaussianNB(priors=[0.5, 0.5]), X, r"\(n_classes,\) = \(10,\)"),
        (ta.GaussianNB(priors=2 * PRIOR), X, "sum of the priors should be 1"),
        (ta.GaussianNB(var_smoothing=-1), X, "var_smoothing must be a number"),
        (ta.GaussianNB(), X * 1e200, "rescale the data"),
        (ta.GaussianNB(), X * 1e-200, "rescale the data"),
        (ta.MultinomialNB(alpha=[1, 2]), X, r"\(n_features,\) = \(64,\)"),
        (ta.MultinomialNB(alpha=-np.ones(64)), X, "Every alpha must be"),
        (ta.MultinomialNB(class_prior=[1]), X, "shape of class_prior"),
        (ta.MultinomialNB(class_prior=-PRIOR), X, "non-negative"),
        (ta.MultinomialNB(fit_prior="no"), X, "True or False"),
        (ta.BernoulliNB(binarize=None), X, "must lie from 0 to 1"),
        (ta.BernoulliNB(binarize=-1), X, "binarize must be a number"),
        (ta.CategoricalNB(), X - 1, "Negative values"),
        (ta.CategoricalNB(min_categories=[2]), X, "shape of min_categories"),
        (ta.CategoricalNB(min_categories=2.5), X, "whole number"),
    ],
)
def test_bad_input(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y)


def test_codes_that_are_ids_are_refused_at_once():
    with pytest.raises(MemoryError, match="or use MixedNB"):
        ta.CategoricalNB().fit([[0], [10**13]], [0, 1])


def test_adjustments_are_announced():
    with pytest.warns(UserWarning, match="alpha too small"):
        assert np.isfinite(
            ta.MultinomialNB(alpha=0, force_alpha=False).fit(X, y).feature_log_prob_
        ).all()
    with pytest.warns(UserWarning, match="Column 1 of X has values that are not whole"):
        assert ta.CategoricalNB().fit([[0, 1.5]], [0]).n_categories_.tolist() == [1, 2]


@pytest.mark.parametrize("factor", [1e20, 1e-25])
def test_variances_beyond_float32_reach_a_jax_caller(factor):
    rows, labels = jax.numpy.asarray([[0.0], [1], [10], [11]]) * factor, [0, 0, 1, 1]
    assert ta.GaussianNB().fit(rows, labels).score(rows, labels) == 1
    covariances = ta.GaussianMixture(2, covariance_type="diag").fit(rows).covariances_
    np.testing.assert_allclose(np.asarray(covariances), factor**2 / 4, rtol=1e-5)
