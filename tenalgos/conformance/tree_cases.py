"""CART, C4.5 and AdaBoost on a backend."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.algorithms.adaboost import AdaBoostClassifier
from tenalgos.algorithms.trees import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
    require,
)
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.selection import get_backend

_MODELS: dict[str, Callable[[], Any]] = {
    "gini": lambda: DecisionTreeClassifier(),
    "regression": lambda: DecisionTreeRegressor(min_samples_leaf=3),
    "c45": lambda: C45Classifier(),
    "boosted": lambda: AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=6),
}


def _table() -> tuple[pd.DataFrame, HostArray, HostArray]:
    """Numbers and categories with many ties and some missing cells, three classes, and weights."""
    random = np.random.default_rng(0)
    cells = np.c_[random.normal(size=(200, 2)).round(1), random.integers(0, 5, (200, 2))]
    score = (
        cells[:, 0]
        + cells[:, 1] * (cells[:, 2] % 2)
        + cells[:, 3] / 3
        + random.normal(size=200) / 3
    )
    table = pd.DataFrame(cells, dtype=np.float32).mask(
        random.random(cells.shape) < [0, 0.1, 0.1, 0]
    )
    return (
        table.astype({2: "category"}),
        np.digitize(score, [0, 1.2]),
        random.choice([0, 0.7, 1.9], 200),
    )


@case(each=_MODELS, heavy=True)
def every_backend_grows_the_same_tree(ops: Backend, name: str) -> None:
    X, y, weights = _table()
    reference = replace(get_backend("numpy"), kernels="portable")
    actual, expected = (
        _MODELS[name]().set_params(backend=b).fit(X, y, weights) for b in (ops, reference)
    )
    require(actual.score(X, y, weights) > 0.6, "It has not learnt.")
    if not has_float64(ops):
        return
    actual.set_params(backend=in_uneven_blocks(ops))
    for ours, theirs in zip(
        *(getattr(m, "estimators_", [m]) for m in (actual, expected)), strict=True
    ):
        expect_equal(ours.tree_.feature, theirs.tree_.feature)
        expect_equal(ours.tree_.threshold, theirs.tree_.threshold)
        expect_equal(ours.tree_.splits.missing_branch, theirs.tree_.splits.missing_branch)
        expect_equal(ours.tree_.splits.links.branch, theirs.tree_.splits.links.branch)
        expect_close(ops, ours.tree_.value, theirs.tree_.value, within=1e-11, of=1)
    expect_close(ops, actual.predict(X), expected.predict(X), within=1e-11)


@case(each=_MODELS)
def trees_answer_in_the_callers_arrays(ops: Backend, name: str) -> None:
    table, y, _ = _table()
    X = table.to_numpy(np.float32)[:60]
    on_device, model = put(ops, X), _MODELS[name]().set_params(backend=ops)
    predicted = model.fit(on_device, put(ops, y[:60].astype(np.int32))).predict(on_device)
    others = [] if name == "regression" else [model.classes_, model.predict_proba(on_device)]
    expect_on_device(ops, predicted, model.feature_importances_, *others)
    expect_close(
        ops,
        predicted,
        pickle.loads(pickle.dumps(model)).set_params(backend="numpy").predict(X),
        1e-6,
    )
    expect_equal(on_device, X)


@case(each=["gini", "boosted"], heavy=True)
def sparse_rows_get_the_dense_answers(ops: Backend, name: str) -> None:
    X = sparse.random_array((90, 40), density=0.08, format="csr", dtype=np.float32, rng=0)
    y = X[:, :9].sum(axis=1) > 0
    expected = _MODELS[name]().set_params(backend="numpy").fit(X.toarray(), y)
    actual = _MODELS[name]().set_params(backend=ops).fit(X, y)
    actual.set_params(backend=in_uneven_blocks(ops))
    expect_equal(actual.predict(X), expected.predict(X.toarray()))


def _classifiers(ops: Backend) -> tuple[Any, Any]:
    return DecisionTreeClassifier(backend=ops), C45Classifier(backend=ops)


_COLUMNS = {
    "offset": 1.7e9 + np.arange(40),
    "small": 1e-9 * np.arange(40),
    "tiny": 1e-300 * np.arange(40),
    "adjacent": np.repeat([16777218, 16777220], 20).astype(np.float32),
    "huge": np.repeat([2.5e38, 3e38], 20).astype(np.float32),
    "adjacent64": np.repeat([np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2)], 20),
    "huge64": np.repeat([1.5e308, 1.7e308], 20),
}


@case(each=_COLUMNS)
def one_cut_parts_any_two_values(ops: Backend, name: str) -> None:
    x, y = _COLUMNS[name if has_float64(ops) or name == "huge" else "adjacent"], np.arange(40) >= 20
    for model in _classifiers(ops):
        expect_equal(model.fit(x[:, None], y).predict(x[:, None]), y)
        require(model.get_n_leaves() == 2, "It needs more than one split.")
        require(float(x[19]) <= model.tree_.threshold[0] < float(x[20]), "The threshold is astray.")


@case()
def targets_follow_their_units(ops: Backend) -> None:
    X, steps = np.arange(40, dtype=np.float32)[:, None], np.arange(40) // 10
    for y in (
        (1.7e9 + steps, 1e-200 * steps, 1e200 * steps) if has_float64(ops) else (1e-30 * steps,)
    ):
        model = DecisionTreeRegressor(backend=ops).fit(X, held(ops, y))
        expect_equal(model.tree_.threshold[:3], [19.5, 9.5, 29.5])
        expect_equal(model.predict(X), held(ops, y))
        require(model.get_n_leaves() == 4, "Equal targets were split.")


@case()
def ties_go_to_the_first_column_and_the_lowest_cut(ops: Backend) -> None:
    x = np.repeat(np.arange(3, dtype=np.float32), 7)
    for model in _classifiers(ops):
        model.fit(np.c_[x, x, -x], x == 1, np.full(21, 1.1))
        require(model.tree_.feature[0] == 0 and model.tree_.threshold[0] < 1, model.export_text())


@case(heavy=True)
def a_light_row_is_cut_off_on_the_first_column(ops: Backend) -> None:
    """Its side's sums have few digits where it comes last, and all where it comes first."""
    x, random = np.arange(20, dtype=np.float32), np.random.default_rng(0)
    for weight in np.geomspace(1e-5, 1e-9, 12) if has_float64(ops) else [1e-2]:
        weights = np.append(random.uniform(0.5, 1, 19), weight)
        model = DecisionTreeClassifier(max_depth=1, backend=ops).fit(np.c_[x, -x], x == 19, weights)
        require(
            model.tree_.feature[0] == 0 and model.tree_.threshold[0] == 18.5, model.export_text()
        )


@case()
def categories_split_in_one_test(ops: Backend) -> None:
    codes = np.arange(24) % 6
    for model, n_leaves in zip(_classifiers(ops), (2, 6), strict=True):
        model.set_params(categorical_features=[0]).fit(codes[:, None], codes % 2)
        require((model.get_depth(), model.get_n_leaves()) == (1, n_leaves), model.export_text())
        expect_equal(model.predict(codes[:, None]), codes % 2)


@case()
def missing_values_take_the_better_side(ops: Backend) -> None:
    X = np.array([[1], [2], [3], [4], [np.nan], [np.nan]], np.float32)
    model = DecisionTreeRegressor(max_depth=1, backend=ops).fit(X, [2, 4, 20, 22, 3, 3])
    expect_close(ops, model.predict(X), [3, 3, 21, 21, 3, 3], within=1e-14)
    expect_close(ops, model.tree_.impurity[1:], [0.5, 1], within=1e-14)


@case()
def boosting_stops_at_chance_and_at_perfection(ops: Backend) -> None:
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    model = AdaBoostClassifier(backend=ops)
    require(len(model.fit(X, [0, 0, 1, 1])) == 1, "It went on after a perfect round.")
    expect_close(ops, model.predict_proba(X)[:, 1], [0, 0, 1, 1], within=1e-9, of=1)
    try:
        model.fit(X, [0, 1, 1, 0])
    except ValueError as error:
        require("No stump beats chance" in str(error), str(error))
    else:
        require(False, "It took a stump that is no better than chance.")


@case(heavy=True)
def boosting_at_a_high_rate_stays_finite(ops: Backend) -> None:
    table, y, _ = _table()
    model = AdaBoostClassifier(n_estimators=200, learning_rate=4, backend=ops).fit(table, y)
    require(np.isfinite(model.estimator_weights_).all(), "A round's weight is not finite.")
    expect_close(ops, model.predict_proba(table).sum(axis=1), 1, within=1e-12)


@case(heavy=True)
def boosted_probabilities_reach_one(ops: Backend) -> None:
    y = np.arange(200) % 10
    X = (y[:, None] + np.random.default_rng(0).random((200, 4)) / 2).astype(np.float32)
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=100, backend=ops)
    require(model.fit(X, y).predict_proba(X)[np.arange(200), y].min() > 0.99, "They are flat.")
