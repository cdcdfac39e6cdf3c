"""Mixtures, naive Bayes and regression trees on the public data sets."""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import naive_bayes, tree
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import OrdinalEncoder

import tenalgos as ta

DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder"),
]


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB"])
def test_sms_spam_matches_scikit_learn(name, backend):
    sms = pd.read_csv(
        DATA / "text/SMSSpamCollection", sep="\t", header=None, quoting=csv.QUOTE_NONE
    )
    X, y = CountVectorizer().fit_transform(sms[1]), sms[0]
    ours = getattr(ta, name)(backend=backend).fit(X[:4000], y[:4000])
    theirs = getattr(naive_bayes, name)().fit(X[:4000], y[:4000])
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-9)
    assert ours.score(X[4000:], y[4000:]) > 0.97


@pytest.fixture(scope="module")
def adult():
    """Training and test rows with no unknown cell, and their labels."""
    train, test = (
        ta.read_table(DATA / f"adult/adult.{part}").dropna() for part in ("data", "test")
    )
    assert (len(train), len(test)) == (30_162, 15_060)
    return (
        train.iloc[:, :-1],
        train.iloc[:, -1],
        test.iloc[:, :-1],
        test.iloc[:, -1].str.rstrip("."),
    )


def test_adult_equals_scikit_learns_two_models_combined(adult):
    X, y, X_test, y_test = adult
    model = ta.MixedNB().fit(X, y)
    assert round(100 * (1 - model.score(X_test, y_test)), 2) == 17.59

    numbers, text = X.select_dtypes("number").columns, X.select_dtypes(exclude="number").columns
    coder = OrdinalEncoder().fit(X[text])
    gaussian = naive_bayes.GaussianNB(var_smoothing=0).fit(X[numbers], y)
    categorical = naive_bayes.CategoricalNB().fit(coder.transform(X[text]), y)
    joint = gaussian.predict_joint_log_proba(X_test[numbers]) - categorical.class_log_prior_
    joint += categorical.predict_joint_log_proba(coder.transform(X_test[text]))
    np.testing.assert_allclose(model.predict_joint_log_proba(X_test), joint, rtol=1e-6)


@pytest.mark.parametrize("n_bins", [8, 10, 16, 32, 255])
def test_adult_with_bins_reaches_the_published_error(adult, n_bins):
    X, y, X_test, y_test = adult
    assert 100 * (1 - ta.MixedNB(n_bins).fit(X, y).score(X_test, y_test)) == pytest.approx(
        16.12, abs=0.5
    )


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_float32_mixture_fits_mnist(kind):
    table = ta.read_table(DATA / "tabular/mnist_5k.csv.gz").to_numpy(np.float32)
    X, digits = table[:, :-1], table[:, -1]
    assert (X.std(axis=0) == 0).sum() > 100
    model = ta.GaussianMixture(10, covariance_type=kind, tol=0.1, random_state=0).fit(X)
    assert model.converged_
    assert model.means_.dtype == np.float32
    assert np.isfinite(model.score_samples(X)).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-5)
    assert adjusted_rand_score(digits, model.predict(X)) > 0.15


@pytest.mark.parametrize(
    ("file", "target", "least"),
    [("housing.csv.gz", "median_house_value", 0.72), ("abalone.csv", 8, 0.45)],
)
def test_regression_trees_take_the_table_as_it_is(file, target, least):
    X = ta.read_table(DATA / "tabular" / file).sample(frac=1, random_state=0)
    y, cut = X.pop(target), 3 * len(X) // 4
    ours = ta.DecisionTreeRegressor(min_samples_leaf=20).fit(X[:cut], y[:cut])
    assert ours.score(X[cut:], y[cut:]) > least

    numbers = X.select_dtypes("number").astype(np.float32)
    models = (
        module.DecisionTreeRegressor(max_depth=5, min_samples_leaf=20) for module in (ta, tree)
    )
    # Two splits of abalone tie, and scikit-learn picks one at random. Their leaves are equal.
    ours, theirs = (model.fit(numbers, y).predict(numbers) for model in models)
    np.testing.assert_allclose(np.sort(ours), np.sort(theirs))
    assert np.sum((ours - y) ** 2) == pytest.approx(np.sum((theirs - y) ** 2), rel=1e-12)
