"""The ten algorithms behind one pair of calls, on generated rows of any size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

import tenalgos as ta


class Job(NamedTuple):
    train: Callable  # (X, y) -> a model
    answer: Callable  # (model, X) -> an array

    def run(self, X, y):
        return self.answer(self.train(X, y), X)


def rows(n_rows, n_features=8, seed=0):
    """Three classes that overlap."""
    random = np.random.default_rng(seed)
    X, y = random.standard_normal((n_rows, n_features), np.float32), np.arange(n_rows) % 3
    X[:, :2] += y[:, None]
    return X, y


def of_estimator(name, method, *arguments, **parameters):
    return Job(
        lambda X, y: getattr(ta, name)(*arguments, **parameters).fit(X, y),
        lambda model, X: getattr(model, method)(X),
    )


def mine(X, y):
    return ta.apriori(sparse.csr_array(X > 0.5), 0.02)


def rank(X, y):
    """Each row links to one row for each of its cells."""
    targets = (np.abs(X).ravel() * (len(X) / 3)).astype(np.int32) % len(X)
    cells = np.ones(X.size, np.float32), targets, np.arange(0, X.size + 1, X.shape[1])
    return ta.pagerank(sparse.csr_array(cells, (len(X), len(X))))


JOBS = {
    "kmeans": of_estimator("KMeans", "predict", 5, random_state=0),
    "knn": of_estimator("KNeighborsClassifier", "predict_proba"),
    "mixture": of_estimator("GaussianMixture", "score_samples", 3, random_state=0),
    "bayes": of_estimator("GaussianNB", "predict_proba"),
    "cart": of_estimator("DecisionTreeClassifier", "predict_proba", max_depth=3),
    "c45": of_estimator("C45Classifier", "predict_proba", min_cases=30),
    "adaboost": of_estimator("AdaBoostClassifier", "decision_function", n_estimators=3),
    "svm": of_estimator("SVC", "decision_function"),
    "linear_svm": of_estimator("LinearSVC", "decision_function"),
    "apriori": Job(mine, lambda found, X: np.sort(found.rules(0.5).to_pandas()["lift"])),
    "pagerank": Job(rank, lambda ranking, X: np.asarray(ranking.scores)),
}
