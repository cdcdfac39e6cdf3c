"""The classes that a file may name, and the way from a model to its record and back."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tenalgos.algorithms import knn, naive_bayes
from tenalgos.algorithms.adaboost import AdaBoostClassifier
from tenalgos.algorithms.kmeans import KMeans
from tenalgos.algorithms.linear_svm import LinearSVC
from tenalgos.algorithms.mixture import GaussianMixture
from tenalgos.algorithms.svm import SVC, SVR
from tenalgos.algorithms.trees import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tenalgos.core.estimator import Estimator
from tenalgos.core.selection import BackendLike
from tenalgos.io.encoder import TableEncoder
from tenalgos.io.models import adaboost, bayes, clusters, encoder, neighbors, svm, trees
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Layout, Values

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
    "TableEncoder": (TableEncoder, encoder.ENCODER),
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
_OF_ESTIMATORS = {
    "n_features": f.size("features"),
    "feature_names": f.optional(f.list_of(f.text, "features")),
}


def describe(model: Any) -> Values:
    """The record of a model, fitted or not. Models within it are left as they are."""
    kind = type(model)
    if kind is Pipeline:
        return {"class": "Pipeline", "steps": [list(step) for step in model.steps]}
    if kind not in _NAMES:
        parent = next((name for ours, name in _NAMES.items() if issubclass(kind, ours)), None)
        cause = f"is a subclass of {parent}" if parent else "is not a model of tenalgos"
        raise ValueError(f"{f.class_name(model)} {cause}, and a model file holds no code")
    layout = LAYOUTS[_NAMES[kind]][1]
    return {
        "class": _NAMES[kind],
        "parameters": _parameters(model),
        "output": f.output_of(model),
        "fitted": _describe_fit(model, layout) if model.__sklearn_is_fitted__() else None,
    }


def restore(record: Any, backend: BackendLike) -> Any:
    """The model of a record, within which models are restored already."""
    match record:
        case {"class": "Pipeline", "steps": steps}:
            return encoder.pipeline_of(steps)
    record = _RECORD(record, {})
    kind, layout = LAYOUTS[record["class"]]
    try:
        for name in record["parameters"].keys() - _parameters(kind()):
            raise ValueError(f"it has no parameter {name!r}")
        model = kind(**record["parameters"])
        if record["output"] is not None:
            f.require(hasattr(model, "set_output"), "it has no output to set")
            model.set_output(transform=record["output"])
        if record["fitted"] is not None:
            _restore_fit(model, layout, record["fitted"], backend)
    except ValueError as error:
        raise ValueError(f"in its {record['class']}, {error}") from error
    return model


def _describe_fit(model: Any, layout: Layout) -> Values:
    values = {name: getattr(model, name, None) for name in layout.fields if name.endswith("_")}
    if isinstance(model, Estimator):
        names = getattr(model, "feature_names_in_", None)
        values["feature_names"] = None if names is None else list(names)
        values["n_features"] = model._n_features()
    return _checked(model, layout, values | layout.describe(model))


def _restore_fit(model: Any, layout: Layout, values: Values, backend: BackendLike) -> None:
    values = _checked(model, layout, values)
    for name, value in values.items():
        if name.endswith("_") and value is not None:
            setattr(model, name, value)
    if isinstance(model, Estimator):
        model.backend, model.n_features_in_ = backend, values["n_features"]
        if values["feature_names"] is not None:
            model.feature_names_in_ = np.array(values["feature_names"], object)
    layout.restore(model, values)


def _checked(model: Any, layout: Layout, values: Values) -> Values:
    common = _OF_ESTIMATORS if isinstance(model, Estimator) else {}
    checked: Values = f.record({**common, **layout.fields})(values, {})
    return checked


def _parameters(model: Any) -> Values:
    return {name: v for name, v in model.get_params(deep=False).items() if name != "backend"}
