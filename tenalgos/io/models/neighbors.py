"""The layouts of the nearest-neighbour estimators, which hold their training rows."""

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.algorithms.knn import KNeighborsClassifier, KNeighborsRegressor
from tenalgos.algorithms.knn.neighbors import NeighborSearch
from tenalgos.algorithms.knn.stretch import Stretch
from tenalgos.core.cluster.matrix import whole
from tenalgos.core.matrix import Matrix, dense, float_type
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import host_dtype, to_host
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Layout, Values
from tenalgos.kernels.metric import metric_named

_FIELDS = {
    "rows": f.numbers("rows features", may_be_sparse=True),  # after any stretch
    "metric": f.text,
    "p": f.real(finite=False),
    "stretch": f.optional(
        f.record({"factors": f.floats("features"), "origin": f.optional(f.floats("features"))})
    ),
    "effective_metric_": f.text,
    "effective_metric_params_": f.instance(dict, "a dict"),
}


def _plain(rows: Matrix) -> Matrix:
    """Tables, and floats such as bfloat16, are stored in the type in which they are searched."""
    ops, is_table = backend_holding(rows), isinstance(rows, pd.DataFrame)
    if sparse.issparse(rows) or not (is_table or ops.xp.isdtype(rows.dtype, "real floating")):
        return rows
    with ops.scope():
        dtype = host_dtype(float_type(ops, rows, "X"), ops.xp)
    return to_host(dense(rows, dtype)).astype(dtype, copy=False)


def _describe(model: NeighborSearch) -> Values:
    rows, stretch = _plain(whole(model._fit_X)), None
    if model._stretch is not None:
        factors, origin = model._stretch
        stretch = {"factors": factors, "origin": None if origin is None else origin[0]}
    return {"rows": rows, "metric": model._metric.name, "p": model._metric.p, "stretch": stretch}


def _restore(model: NeighborSearch, values: Values) -> None:
    model._fit_X, model.n_samples_fit_ = values["rows"], values["rows"].shape[0]
    model._metric = metric_named(values["metric"], values["p"], model.n_features_in_)
    model._stretch = None
    if (stretch := values["stretch"]) is not None:
        origin = stretch["origin"]
        model._stretch = Stretch(stretch["factors"], None if origin is None else origin[None, :])


def _restore_classifier(model: KNeighborsClassifier, values: Values) -> None:
    _restore(model, values)
    classes, codes = values["classes"], values["codes"]
    f.require(np.all(codes.max(axis=1) < list(map(len, classes))), "a code is of no class")
    model._classes, model._codes = tuple(classes), codes.astype(np.int32)
    model.outputs_2d_ = len(classes) > 1
    model.classes_ = classes if model.outputs_2d_ else classes[0]


def _describe_regressor(model: KNeighborsRegressor) -> Values:
    targets = model._targets
    return _describe(model) | {
        "targets": targets.reshape(len(targets), -1),
        "flat": targets.ndim == 1,
    }


def _restore_regressor(model: KNeighborsRegressor, values: Values) -> None:
    _restore(model, values)
    targets, is_flat = values["targets"], values["flat"]
    f.require(not is_flat or targets.shape[1] == 1, "flat targets must have one output")
    model._targets = targets[:, 0] if is_flat else targets


SEARCH = Layout(_FIELDS, _describe, _restore)
CLASSIFIER = Layout(
    _FIELDS
    | {
        "classes": f.list_of(f.labels("classes"), "outputs", own="classes"),
        "codes": f.integers("outputs rows"),
    },
    lambda model: _describe(model) | {"classes": list(model._classes), "codes": model._codes},
    _restore_classifier,
)
REGRESSOR = Layout(
    _FIELDS | {"targets": f.numbers("rows outputs"), "flat": f.flag},
    _describe_regressor,
    _restore_regressor,
)
