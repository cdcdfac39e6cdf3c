"""The classes that a file may name, and the way from a model to its record and back."""

from typing import Any

import numpy as np

from tenalgos.algorithms import knn, naive_bayes
from tenalgos.algorithms.adaboost import AdaBoostClassifier
from tenalgos.algorithms.kmeans import KMeans
from tenalgos.algorithms.linear_svm import LinearSVC
from tenalgos.algorithms.mixture import GaussianMixture
from tenalgos.algorithms.svm import SVC, SVR
from tenalgos.algorithms.trees import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tenalgos.core.selection import BackendLike
from tenalgos.io.models import adaboost, bayes, clusters, neighbors, svm, trees
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Field, Layout, Values

# Files name these for good, so a class that is renamed keeps its entry.
LAYOUTS: dict[str, tuple[type, Layout]] = {
    "AdaBoostClassifier": (AdaBoostClassifier, adaboost.ADABOOST),
    "BernoulliNB": (naive_bayes.BernoulliNB, bayes.BERNOULLI),
    "C45Classifier": (C45Classifier, trees.C45),
    "CategoricalNB": (naive_bayes.CategoricalNB, bayes.CATEGORICAL),
    "DecisionTreeClassifier": (DecisionTreeClassifier, trees.CLASSIFIER),
    "DecisionTreeRegressor": (DecisionTreeRegressor, trees.REGRESSOR),
    "GaussianMixture": (GaussianMixture, clusters.MIXTURE),
    "GaussianNB": (naive_bayes.GaussianNB, bayes.GAUSSIAN),
    "KMeans": (KMeans, clusters.KMEANS),
    "KNeighborsClassifier": (knn.KNeighborsClassifier, neighbors.CLASSIFIER),
    "KNeighborsRegressor": (knn.KNeighborsRegressor, neighbors.REGRESSOR),
    "LinearSVC": (LinearSVC, svm.LINEAR),
    "MixedNB": (naive_bayes.MixedNB, bayes.MIXED),
    "MultinomialNB": (naive_bayes.MultinomialNB, bayes.MULTINOMIAL),
    "NearestNeighbors": (knn.NearestNeighbors, neighbors.SEARCH),
    "SVC": (SVC, svm.CLASSIFIER),
    "SVR": (SVR, svm.REGRESSOR),
}
_NAMES = {kind: name for name, (kind, _) in LAYOUTS.items()}
_RECORD = f.record(
    {
        "class": f.one_of(LAYOUTS),
        "parameters": f.instance(dict, "a record"),
        "output": f.optional(f.one_of(["default", "pandas", "polars"])),
        "fitted": f.optional(f.instance(dict, "a record")),
    }
)


def describe(model: Any) -> Values:
    """The record of a model, fitted or not. Models within it are left as they are."""
    kind = type(model)
    if kind not in _NAMES:
        parent = next((name for ours, name in _NAMES.items() if issubclass(kind, ours)), None)
        cause = f"is a subclass of {parent}" if parent else "is not a model of tenalgos"
        raise ValueError(f"{f.class_name(model)} {cause}, and a model file holds no code")
    layout, fitted = LAYOUTS[_NAMES[kind]][1], None
    if model.__sklearn_is_fitted__():
        values = {name: getattr(model, name, None) for name in layout.fields if name.endswith("_")}
        names = getattr(model, "feature_names_in_", None)
        values["feature_names"] = None if names is None else list(names)
        values["n_features"] = model._n_features()
        fitted = _fields(layout)(values | layout.describe(model), {})
    return {
        "class": _NAMES[kind],
        "parameters": _parameters(model),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "fitted": fitted,
    }


def restore(record: Any, backend: BackendLike) -> Any:
    """The model of a record, within which models are restored already."""
    record = _RECORD(record, {})
    kind, layout = LAYOUTS[record["class"]]
    model = kind()
    try:
        for name in record["parameters"].keys() - _parameters(model):
            raise ValueError(f"it has no parameter {name!r}")
        model = kind(**record["parameters"])
        if record["output"] is not None:
            f.require(hasattr(model, "set_output"), "it has no output to set")
            model.set_output(transform=record["output"])
        if record["fitted"] is not None:
            _restore_fit(model, layout, _fields(layout)(record["fitted"], {}))
            model.backend = backend
    except ValueError as error:
        raise ValueError(f"in its {record['class']}, {error}") from error
    return model


def _restore_fit(model: Any, layout: Layout, values: Values) -> None:
    for name, value in values.items():
        if name.endswith("_") and value is not None:
            setattr(model, name, value)
    model.n_features_in_ = values["n_features"]
    if values["feature_names"] is not None:
        model.feature_names_in_ = np.array(values["feature_names"], object)
    layout.restore(model, values)


def _parameters(model: Any) -> Values:
    return {name: v for name, v in model.get_params(deep=False).items() if name != "backend"}


def _fields(layout: Layout) -> Field:
    names = f.optional(f.list_of(f.text, "features"))
    return f.record({"n_features": f.size("features"), "feature_names": names, **layout.fields})
