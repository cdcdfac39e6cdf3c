"""The estimators in scikit-learn's own checks and tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import tenalgos as ta

X, y = load_iris(return_X_y=True)
ESTIMATORS = [
    ta.KMeans(),
    ta.NearestNeighbors(),
    ta.KNeighborsClassifier(),
    ta.KNeighborsRegressor(),
    ta.GaussianMixture(),
    ta.GaussianMixture(covariance_type="diag"),
    ta.GaussianNB(),
    ta.MultinomialNB(),
    ta.BernoulliNB(),
    ta.CategoricalNB(),
    ta.MixedNB(),
    ta.MixedNB(n_bins=8),
    ta.DecisionTreeClassifier(),
    ta.DecisionTreeRegressor(),
    ta.C45Classifier(),
    ta.AdaBoostClassifier(n_estimators=9),
    ta.LinearSVC(),
]


def waived(estimator):
    reason = "The start is random; test_kmeans.py checks this from a given one."
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, reason) if isinstance(estimator, ta.KMeans) else {}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_check_estimator(estimator, kernels, monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", kernels)
    results = estimator_checks.check_estimator(estimator, expected_failed_checks=waived(estimator))
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_grid_search_in_two_processes_matches_scikit_learn():
    def scores(estimator):
        pipeline = make_pipeline(StandardScaler(), estimator)
        grid = {"kneighborsclassifier__n_neighbors": [3, 7], "kneighborsclassifier__p": [2, 3]}
        return GridSearchCV(pipeline, grid, n_jobs=2).fit(X, y).cv_results_["mean_test_score"]

    ours, theirs = (
        kind(weights="distance") for kind in (ta.KNeighborsClassifier, KNeighborsClassifier)
    )
    np.testing.assert_allclose(scores(ours), scores(theirs))


def test_kmeans_in_a_grid_search_and_as_a_pandas_transformer():
    search = GridSearchCV(ta.KMeans(random_state=0), {"n_clusters": [1, 3]}, n_jobs=2).fit(X)
    assert search.best_params_ == {"n_clusters": 3}
    frame = search.best_estimator_.set_output(transform="pandas").fit_transform(pd.DataFrame(X))
    assert list(frame.columns) == ["kmeans0", "kmeans1", "kmeans2"]


@pytest.mark.filterwarnings("ignore:.*rounded down")
@pytest.mark.parametrize("estimator", [ta.KMeans(3, random_state=0), *ESTIMATORS[2:]], ids=repr)
def test_clone_and_pickle(estimator):
    model = clone(estimator).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert not hasattr(clone(model), "n_features_in_")


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = ta.KMeans(3, random_state=0).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 2), np.nan))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
