"""The layouts of the support vector machines. A regressor counts as two classes."""

import numpy as np
from scipy import sparse

from tenalgos.algorithms.linear_svm import LinearSVC
from tenalgos.algorithms.svm import SVC, SVR
from tenalgos.algorithms.svm.base import KernelMachine
from tenalgos.algorithms.svm.function import KINDS, Function
from tenalgos.algorithms.svm.machine import Machine
from tenalgos.core.estimator import Call
from tenalgos.core.transfer import Home
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Layout, Values

# The attributes that have a column for each feature or vector take the form of the training rows.
_FORMS = {"dense": np.empty, "csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}

_FIELDS = {
    "n_rows": f.size("rows"),
    "form": f.one_of(_FORMS),
    "kernel": f.one_of(KINDS),
    "degree": f.whole(below=2**31),
    "gamma": f.real(least=0),
    "coef0": f.real(),
    "support": f.integers("vectors?", below="rows"),
    "support_counts": f.integers("classes"),
    "vectors": f.optional(f.floats("vectors? features", may_be_sparse=True)),
    "weights": f.floats("vectors? other_classes"),
    "intercepts": f.floats("pairs"),
    "planes": f.optional(f.floats("pairs features", may_be_sparse=True)),
    "fit_status_": f.whole(below=2),
    # These decide how precisely kernel values are computed.
    "origin": f.optional(f.floats("features")),
    "reach": f.real(least=0),
    "allowed_error": f.real(least=0, finite=False),
    "float32_suffices": f.flag,
}


def _describe(model: KernelMachine) -> Values:
    machine, function = model._machine, model._machine.function
    return {
        "n_rows": model.shape_fit_[0],
        "form": type(model.dual_coef_).__name__ if sparse.issparse(model.dual_coef_) else "dense",
        "kernel": function.kind,
        "degree": function.degree,
        "gamma": function.gamma,
        "coef0": function.coef0,
        "support": machine.support,
        "support_counts": machine.counts,
        "vectors": None if function.kind == "precomputed" else machine.vectors,
        "weights": machine.weights,
        "intercepts": machine.intercepts,
        "planes": machine.planes,
        "origin": function.origin if len(function.origin) else None,
        "reach": function.reach,
        "allowed_error": function.allowed_error,
        "float32_suffices": machine.is_narrow,
    }


def _check(values: Values, n_features: int) -> None:
    k, kernel = len(values["support_counts"]), values["kernel"]
    vectors, planes = values["vectors"], values["planes"]
    f.require(
        (values["weights"].shape[1], len(values["intercepts"])) == (k - 1, k * (k - 1) // 2),
        "weights or intercepts does not suit the classes",
    )
    f.require(
        sum(values["support_counts"].tolist()) == len(values["support"]),
        "support_counts does not add up to the support vectors",
    )
    f.require(
        (vectors is None, planes is not None) == (kernel == "precomputed", kernel == "linear"),
        f"vectors or planes does not suit a {kernel} kernel",
    )
    f.require(vectors is not None or values["n_rows"] == n_features, "its kernel is not square")
    is_dense = isinstance(vectors, np.ndarray)
    f.require(is_dense == (values["origin"] is not None), "only dense vectors have an origin")
    is_sparse = sparse.issparse(vectors)
    f.require(
        (planes is None or sparse.issparse(planes) == is_sparse)
        and not (is_sparse and values["form"] == "dense"),
        "it is partly dense and partly sparse",
    )


def _restore(model: KernelMachine, values: Values) -> None:
    _check(values, model.n_features_in_)
    function = Function(
        kind=values["kernel"],
        degree=values["degree"],
        gamma=values["gamma"],
        coef0=values["coef0"],
        origin=np.empty(0) if values["origin"] is None else values["origin"],
        reach=values["reach"],
        allowed_error=values["allowed_error"],
    )
    machine = Machine(
        function=function,
        is_narrow=values["float32_suffices"],
        support=values["support"],
        counts=values["support_counts"].astype(np.int64),
        vectors=np.empty((0, 0)) if values["vectors"] is None else values["vectors"],
        weights=values["weights"],
        intercepts=values["intercepts"],
        planes=values["planes"],
    )
    home = Home.of(None)
    model._store(Call(home.ops, _FORMS[values["form"]]((0, 0)), home), machine)
    model.shape_fit_ = values["n_rows"], model.n_features_in_


def _restore_classifier(model: SVC, values: Values) -> None:
    _restore(model, values)
    model._classes = model.classes_ = values["classes"]
    model.n_support_ = values["support_counts"].astype(np.int32)


def _restore_regressor(model: SVR, values: Values) -> None:
    f.require(values["support_counts"][1:].tolist() == [0], "a regressor has no classes")
    _restore(model, values)
    model.n_support_ = values["support_counts"][:1].astype(np.int32)


CLASSIFIER = Layout(
    _FIELDS
    | {
        "classes": f.labels("classes"),
        "class_weight_": f.floats("classes", least=0),
        "n_iter_": f.integers("pairs"),
    },
    lambda model: _describe(model) | {"classes": model._classes},
    _restore_classifier,
)
REGRESSOR = Layout(_FIELDS | {"n_iter_": f.whole()}, _describe, _restore_regressor)


def _restore_linear(model: LinearSVC, values: Values) -> None:
    k = len(model.classes_)
    f.require(
        k > 1 and model.coef_.shape[0] == (k if k > 2 else 1), "coef_ does not suit the classes"
    )


def _intercept(value: object, known: f.Known) -> object:
    return (f.real() if np.isscalar(value) else f.floats("planes"))(value, known)


LINEAR = Layout(
    {
        "classes_": f.labels("classes"),
        "coef_": f.floats("planes features", may_be_sparse=True),
        "intercept_": _intercept,
        "n_iter_": f.whole(),
    },
    lambda model: {},
    _restore_linear,
)
