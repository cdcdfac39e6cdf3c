"""Tree workloads: CART, C4.5 and AdaBoost. An answer is the model's predictions on a few rows."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import tenalgos as ta
from benchmarks import j48
from benchmarks.workload import Peer, SelfTimed, Workload, noise
from tenalgos.core.transfer import to_host

_CHECKED_ROWS = 2_000
_AGREEMENT = 0.99  # with scikit-learn, which ties at random and makes no cut in a gap under 1e-7


def _examples(n: int, d: int, k: int, dtype: str = "float32") -> tuple[Any, Any]:
    """A noisy, nonlinear function of the first columns, cut into k classes or, with 0, as it is."""
    X = noise(n, d, dtype=dtype)
    first = X[:, np.arange(8) % d]
    score = (
        first[:, :5].sum(axis=1)
        + 2 * first[:, 5] * first[:, 6]
        + np.sin(3 * first[:, 7])
        + noise(n, seed=1)
    )
    return X, np.quantile(score, np.arange(1, k) / k).searchsorted(score) if k else score


def _tree(module: str, k: int, **options: Any) -> Any:
    name = "DecisionTreeClassifier" if k else "DecisionTreeRegressor"
    return getattr(import_module(module), name)(random_state=0, **options)


def _sampled(model: Any, X: Any, y: Any) -> Any:
    return (model.fit(X, y).predict(X[:_CHECKED_ROWS]),)


def _objective(k: int, names: tuple[str, str, str]) -> dict[str, Any]:
    return {"objective": names[min(max(k - 1, 0), 2)]} | ({"num_class": k} if k > 2 else {})


def _xgboost(k: int, depth: int, X: Any, y: Any) -> Any:
    xgboost = import_module("xgboost")
    options = _objective(k, ("reg:squarederror", "binary:logistic", "multi:softmax"))
    options |= {"tree_method": "exact", "max_depth": depth, "min_child_weight": 0, "lambda": 0}
    return xgboost.train(options, xgboost.DMatrix(X, y), 1)


def _lightgbm(k: int, depth: int, n_trees: int, X: Any, y: Any) -> Any:
    lightgbm = import_module("lightgbm")
    options = _objective(k, ("regression", "binary", "multiclass"))
    options |= {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 1, "verbose": -1}
    return lightgbm.train(options, lightgbm.Dataset(X, y), n_trees)


def _intelex(k: int, depth: int, X: Any, y: Any) -> Any:
    kind = getattr(
        import_module("sklearnex.ensemble"), f"RandomForest{'Classifier' if k else 'Regressor'}"
    )
    return kind(1, bootstrap=False, max_features=None, max_depth=depth).fit(X, y)


def _agree(ours: Any, theirs: Any) -> None:
    share = np.isclose(
        to_host(ours[0])[:_CHECKED_ROWS], theirs[0][:_CHECKED_ROWS], atol=1e-5
    ).mean()
    assert share >= _AGREEMENT, f"Only {share:.1%} of predictions are scikit-learn's."


def _check(ours: Any, peers: list[Any], X: Any, y: Any) -> None:
    for theirs in peers:
        if isinstance(theirs, tuple):  # only scikit-learn grows the same tree
            _agree(ours, theirs)


def cart(
    suite: str,
    target: float | None,
    n: int,
    d: int,
    k: int,
    dtype: str = "float32",
    binned: bool = False,
    **options: Any,
) -> Workload:
    peers = {
        "sk": Peer(
            "sklearn", "numpy", lambda X, y: _sampled(_tree("sklearn.tree", k, **options), X, y)
        )
    }
    if depth := options.get("max_depth"):
        peers["XGBoost exact"] = Peer("xgboost", "numpy", partial(_xgboost, k, depth))
    if binned:
        del peers["XGBoost exact"]
        peers["LightGBM"] = Peer("lightgbm", "numpy", partial(_lightgbm, k, depth, 1))
        peers["intelex"] = Peer("sklearnex", "numpy", partial(_intelex, k, depth))
    settings = (
        "".join(f", {name}={value}" for name, value in options.items()) + ", binned peers" * binned
    )
    return Workload(
        f"CART {n:,} x {d:,} {dtype}, {f'{k} classes' if k else 'regression'}{settings}",
        suite,
        target,
        partial(_examples, n, d, k, dtype),
        lambda backend, X, y: _sampled(_tree("tenalgos", k, backend=backend, **options), X, y),
        {"numpy": peers, "jax": {"sk": peers["sk"]}, "cupy": peers} if target else {},
        _check,
    )


def _booster(module: str, **options: Any) -> Any:
    return import_module(module).AdaBoostClassifier(**options)


def adaboost(suite: str, target: float, n: int, d: int, k: int, depth: int = 1) -> Workload:
    def ours(backend: str, X: Any, y: Any) -> Any:
        return _sampled(
            _booster("tenalgos", estimator=_tree("tenalgos", k, max_depth=depth), backend=backend),
            X,
            y,
        )

    def theirs(X: Any, y: Any) -> Any:
        return _sampled(
            _booster("sklearn.ensemble", estimator=_tree("sklearn.tree", k, max_depth=depth)), X, y
        )

    return Workload(
        f"AdaBoost {n:,} x {d}, {k} classes, 50 trees of depth {depth}",
        suite,
        target,
        partial(_examples, n, d, k),
        ours,
        {"numpy": {"sk": Peer("sklearn", "numpy", theirs)}},
        _check,
    )


def prediction(
    suite: str,
    target: float,
    name: str,
    make: Callable[..., Any],
    module: str,
    n: int,
    d: int,
    k: int,
) -> Workload:
    """Of the training rows, on which both libraries' models agree whatever their ties."""
    fitted: dict[str, Any] = {}

    def predict(module: str, X: Any, y: Any, **options: Any) -> Any:
        if module not in fitted:  # the first round pays for this, and the best round counts
            fitted[module] = make(module, **options).fit(X, y)
        return (fitted[module].predict(X),)

    return Workload(
        f"{name} predict {n:,} x {d}, {k} classes",
        suite,
        target,
        partial(_examples, n, d, k),
        lambda backend, X, y: predict("tenalgos", X, y, backend=backend),
        {"numpy": {"sk": Peer("sklearn", "numpy", partial(predict, module))}},
        _check,
    )


def _c45() -> Workload:
    def check(ours: Any, peers: list[Any], X: Any, y: Any) -> None:
        assert ours[0].size == 710
        assert all(tree == ta.C45Classifier().fit(X, y).export_text() for tree in peers)

    def theirs(X: Any, y: Any) -> SelfTimed:
        tree, seconds = j48.j48(X, y)
        return SelfTimed(seconds, tree)

    return Workload(
        "C4.5 on Adult",
        "main",
        5,
        lambda: j48.adult(Path(os.environ["TENALGOS_DATA"], "adult"), "data"),
        lambda backend, X, y: (ta.C45Classifier(backend=backend).fit(X, y).tree_.feature,),
        {"numpy": {"J48": Peer("subprocess", "numpy", theirs)} if j48.JAR.exists() else {}},
        check,
    )


WORKLOADS = [
    cart("main", 4, 200_000, 32, 2, max_depth=12),
    cart("main", 1, 200_000, 32, 2, binned=True, max_depth=12),
    *([_c45()] if "TENALGOS_DATA" in os.environ else []),
    adaboost("main", 50, 50_000, 32, 2),
    prediction("main", 2, "CART", partial(_tree, k=2), "sklearn.tree", 200_000, 32, 2),
    cart("other", 4, 200_000, 32, 2, "float64", max_depth=12),
    cart("other", 4, 200_000, 32, 0, max_depth=12),
    cart("other", 4, 77_777, 19, 3, max_depth=9, criterion="entropy"),
    cart("other", 2, 100_000, 32, 2),
    cart("other", 2, 100_000, 32, 0),
    cart("other", 2, 50_000, 16, 26),
    cart("other", 2, 5_000, 2_000, 2),
    cart("other", 2, 1_000_003, 3, 2, max_leaf_nodes=100),
    adaboost("other", 2, 20_000, 16, 10, depth=3),
    prediction("other", 2, "AdaBoost", _booster, "sklearn.ensemble", 50_000, 32, 2),
    cart("small", 1, 150, 4, 3),
    cart("small", 1, 3_000, 16, 2),
    adaboost("small", 1, 150, 4, 3),
    prediction("small", 1, "CART", partial(_tree, k=2), "sklearn.tree", 3_000, 16, 2),
    cart("memory", None, 1_000_000, 32, 2),
    cart("memory", None, 1_000_000, 32, 0),
    cart("gpu", 2, 2_000_000, 32, 2, max_depth=12),
]
