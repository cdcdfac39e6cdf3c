"""Small fitted models of every kind, and all that a user can see of one.

`python -m tests.models.samples` writes the fixture of each sample that has none. A fixture stands
for users' files, so it is never rewritten, and neither is the data here.
"""

import copy
import json
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline

import tenalgos as ta
from tenalgos.algorithms.trees.tree import Tree
from tenalgos.core.schema import Column, Schema
from tenalgos.core.selection import is_array
from tenalgos.core.transfer import to_host
from tenalgos.io.models.container import VERSION

FIXTURES = Path(__file__).parent
_random = np.random.RandomState(0)  # whose stream NumPy has frozen

y = np.arange(24) % 3
X = (_random.normal(size=(24, 3)) + y[:, None] * [1, -1, 0.5]).round(2)
COUNTS = _random.poisson(1 + y[:, None] * [1, 0, 2]).astype(float)
GAPS = np.where(_random.rand(24, 3) < 0.1, np.nan, COUNTS)
WIDE = sparse.csr_array((X[:, 0], 50 * y + np.arange(24) % 2, np.arange(25)), (24, 200))
NAMES, TARGET = np.array(["low", "mid", "høy"])[y], X @ [1, 2, 3]
TWO_OUTPUTS = np.column_stack([y, X[:, 2] > 0])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(24) % 7, X[:, 0], np.nan),
        "sky": np.array(["sun", "rain", "fog", None])[np.where(X[:, 1] > -2, y, 3)],
        "grade": pd.Categorical(np.where(X[:, 2] > 0.5, "B", "A"), ["B", "unused", "A"]),
        "is_new": X[:, 1] > -1,
    }
)
DECLARED = pd.Series(pd.Categorical(NAMES, ["mid", "none", "low", "høy"]))
MAIL = TABLE.assign(note=[f"{name} och {name[::-1]}" for name in NAMES], kind=NAMES, id=range(24))

SAMPLES = {
    "kmeans": (ta.KMeans(3, init=X[:3]), FRAME, None),
    "kmeans_cosine": (ta.KMeans(2, metric="cosine", random_state=0), WIDE, None),
    "mixture": (ta.GaussianMixture(2, warm_start=True, random_state=0), X, None),
    **{
        f"mixture_{kind}": (ta.GaussianMixture(2, covariance_type=kind, random_state=0), X, None)
        for kind in ("tied", "diag", "spherical")
    },
    "neighbors": (ta.NearestNeighbors(n_neighbors=2, p=np.inf), FRAME, None),
    "neighbors_sparse": (ta.NearestNeighbors(n_neighbors=1, metric="cosine"), WIDE, None),
    "knn": (ta.KNeighborsClassifier(3, weights="distance"), X.astype(np.float32), NAMES),
    "knn_outputs": (ta.KNeighborsClassifier(2), COUNTS.astype(np.uint8), TWO_OUTPUTS),
    "knn_regressor": (ta.KNeighborsRegressor(2, metric_params={"w": [1, 0, 4]}), X, TARGET),
    "gaussian_nb": (ta.GaussianNB(priors=[0.5, 0.25, 0.25]), GAPS, NAMES.astype(object)),
    "multinomial_nb": (ta.MultinomialNB(alpha=0), sparse.csr_matrix(COUNTS), y > 0),
    "bernoulli_nb": (ta.BernoulliNB(binarize=1), GAPS, 1.0 * y),
    "categorical_nb": (ta.CategoricalNB(), GAPS, y),
    "mixed_nb": (ta.MixedNB(), TABLE, NAMES),
    "mixed_nb_bins": (ta.MixedNB(4), TABLE, X[:, 0] > 1),
    "cart": (ta.DecisionTreeClassifier(class_weight={0: 2, 1: 1}), TABLE, y),
    "cart_outputs": (ta.DecisionTreeClassifier(criterion="entropy", max_depth=2), X, TWO_OUTPUTS),
    "cart_regressor": (ta.DecisionTreeRegressor(max_depth=3), TABLE, TARGET),
    "c45": (ta.C45Classifier(None, 1), TABLE, DECLARED),
    "adaboost": (ta.AdaBoostClassifier(n_estimators=3, random_state=0), TABLE, NAMES),
    "adaboost_c45": (ta.AdaBoostClassifier(ta.C45Classifier(), n_estimators=2), GAPS, y),
    "adaboost_nb": (ta.AdaBoostClassifier(ta.GaussianNB(), n_estimators=2), X, NAMES),
    "svc": (ta.SVC(class_weight={"low": 2.0}), X, NAMES),
    "svc_linear": (ta.SVC(kernel="linear"), sparse.csr_matrix(X), y > 0),
    "svc_sparse": (ta.SVC(kernel="poly", degree=2, gamma=0.5, coef0=1), WIDE, y),
    "svc_precomputed": (ta.SVC(kernel="precomputed"), X @ X.T, y),
    "svr": (ta.SVR(), X.astype(np.float32), TARGET),
    "svr_sparse": (ta.SVR(kernel="linear"), WIDE, TARGET),
    "linear_svc": (ta.LinearSVC(), FRAME, NAMES),
    "linear_svc_sparse": (ta.LinearSVC(fit_intercept=False), WIDE, y > 0),
    "encoder": (
        ta.TableEncoder(scale="minmax", label="kind", ignore=["id"], text="note"),
        MAIL,
        None,
    ),
    "encoder_keep": (ta.TableEncoder("keep", label=0), pd.DataFrame(GAPS), None),
    "pipeline": (make_pipeline(ta.TableEncoder(scale="standard"), ta.LinearSVC()), TABLE, NAMES),
    "pipeline_keep": (make_pipeline(ta.TableEncoder("keep"), ta.C45Classifier()), TABLE, NAMES),
}

_OF_ROWS = """
    predict predict_proba predict_log_proba predict_joint_log_proba decision_function transform
    apply decision_path score_samples bic kneighbors kneighbors_graph radius_neighbors
    staged_predict staged_predict_proba staged_decision_function
"""
_OF_NOTHING = """
    export_text export_rules export_graphviz get_depth get_n_leaves get_feature_names_out
    kneighbors sample
"""


@cache
def fitted(name):
    model, rows, labels = SAMPLES[name]
    return clone(model).fit(rows, labels)


def attributes(model):
    """The public fitted ones, properties included."""
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def answers(model, rows):
    found, of_nothing = {}, "" if isinstance(model, Pipeline) else _OF_NOTHING
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of log 0
        for names, given in (_OF_ROWS, [rows]), (of_nothing, []):
            for name in filter(lambda name: hasattr(model, name), names.split()):
                result = getattr(model, name)(*given)
                found[f"{name}({'X' * len(given)})"] = plain(result)
    return found


def plain(value):
    """As JSON, with the types that a user would notice."""
    if isinstance(value, Pipeline):
        return plain(value.steps)
    if isinstance(value, BaseEstimator):
        parameters = {k: v for k, v in value.get_params(deep=False).items() if k != "backend"}
        return {"class": type(value).__name__, **plain(parameters | attributes(value))}
    if isinstance(value, Tree):
        names = (name for name, member in vars(Tree).items() if isinstance(member, property))
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, pd.DataFrame):
        return {"DataFrame": plain(value.to_dict("list"))}
    if isinstance(value, Schema | Column):
        return plain(vars(value))
    if sparse.issparse(value):
        cells = value.tocoo()
        return {type(value).__name__: plain([cells.shape, *cells.coords, cells.data])}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return {type(value).__name__: copy.deepcopy(value).standard_normal(3).tolist()}
    if is_array(value) and not isinstance(value, np.generic):
        return {str(value.dtype): plain(to_host(value).tolist())}
    if isinstance(value, dict):
        return {k if type(k) is str else f"<{k!r}>": plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return {type(value).__name__: sorted(map(repr, value))}
    if type(value) in (bool, int, str, type(None)) or (type(value) is float and np.isfinite(value)):
        return value
    return {type(value).__name__: str(value)}


def seen_of(model, rows):
    return {"model": plain(model), **answers(model, rows)}


if __name__ == "__main__":
    for name in SAMPLES:
        if not (path := FIXTURES / f"v{VERSION}" / f"{name}.safetensors").exists():
            ta.save(fitted(name), path)
            seen = seen_of(fitted(name), SAMPLES[name][1])
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in seen.items())
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
