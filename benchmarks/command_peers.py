"""What someone with pandas and a peer would write for a table. As a script, it imports only those.

Each job takes the peer's name, the file and a setting, and gives the figure that the command does.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "knn": ("neighbors.KNeighborsClassifier", {}),
    "nb": ("naive_bayes.GaussianNB", {}),
    "counts": ("naive_bayes.MultinomialNB", {}),
    "cart": ("tree.DecisionTreeClassifier", {}),
    "c45": ("tree.DecisionTreeClassifier", {"criterion": "entropy", "min_samples_leaf": 2}),
    "adaboost": ("ensemble.AdaBoostClassifier", {}),
    "svm": ("svm.SVC", {}),
    "primal": ("svm.LinearSVC", {}),
}


def _estimator(library: str, name: str) -> Any:
    module, _, kind = name.partition(".")
    return getattr(import_module(f"{library}.{module}"), kind)


def _table(path: str) -> tuple[Any, Any]:
    if path.endswith(".svm"):
        X, y = import_module("sklearn.datasets").load_svmlight_file(path)
        return type(X)((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32))), y
    table = pd.read_csv(path, engine="pyarrow")
    labels = table.pop("label").to_numpy(str)
    return table.to_numpy(), labels


def _split(path: str) -> tuple[Any, ...]:
    X, y = _table(path)
    is_held = np.random.default_rng(0).random(len(y)) < 0.25
    return X[~is_held], y[~is_held], X[is_held], y[is_held]


def _accuracy(library: str, name: str, X: Any, y: Any, test_X: Any, test_y: Any) -> float:
    if library == "faiss":
        classes, codes = np.unique(y, return_inverse=True)
        near = import_module("faiss").knn(test_X.astype("f"), X.astype("f"), 5)[1]
        votes = np.eye(len(classes))[codes[near]].sum(axis=1)
        return float(np.mean(classes[votes.argmax(axis=1)] == test_y))
    kind, options = _MODELS[name]
    return float(_estimator(library, kind)(**options).fit(X, y).score(test_X, test_y))


def classify(library: str, path: str, name: str) -> float:
    return _accuracy(library, name, *_split(path))


def compare(library: str, path: str, _: str) -> float:
    """The best accuracy."""
    split, libraries = _split(path), {"knn": library, "svm": library}
    names = "knn", "svm", "nb", "c45", "cart", "adaboost"
    return max(_accuracy(libraries.get(name, "sklearn"), name, *split) for name in names)


def kmeans(library: str, path: str, k: str) -> float:
    X = _table(path)[0]
    if library == "faiss":  # its defaults: 25 iterations, on at most 256 rows for each centre
        model = import_module("faiss").Kmeans(X.shape[1], int(k))
        model.train(X := np.ascontiguousarray(X, "f"))
        return float(model.assign(X)[0].sum())
    return float(_estimator(library, "cluster.KMeans")(int(k), random_state=0).fit(X).inertia_)


def gmm(library: str, path: str, k: str) -> float:
    X = _table(path)[0]
    model = _estimator(library, "mixture.GaussianMixture")(int(k), random_state=0).fit(X)
    return float(model.bic(X))


def predict(_: str, path: str, name: str) -> float:
    """With the model that `train` left beside the file."""
    X, y = _table(path)
    found = pd.read_pickle(f"{path}.{name}").predict(X)
    pd.DataFrame({"predicted": found}).to_csv(Path(path).with_name("predicted.csv"))
    return float(np.mean(found == y))


def train(path: str, name: str) -> None:
    pd.to_pickle(_estimator("sklearn", _MODELS[name][0])().fit(*_table(path)), f"{path}.{name}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (classify, compare, kmeans, gmm, predict)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
