"""The naive Bayes models on a backend."""

import pickle
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from tenalgos.algorithms.naive_bayes import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    MixedNB,
    MultinomialNB,
)
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
)
from tenalgos.core.backend import Backend, HostArray

_N_ROWS = 203
_MODELS = {
    "gaussian": GaussianNB,
    "multinomial": MultinomialNB,
    "bernoulli": BernoulliNB,
    "categorical": CategoricalNB,
}


def _examples() -> tuple[HostArray, HostArray, HostArray]:
    """Small counts with some missing in the second half; class 2 is only in the last block."""
    random = np.random.default_rng(0)
    y = np.where(np.arange(_N_ROWS) < 170, np.arange(_N_ROWS) % 2, 2)
    X = random.poisson(random.uniform(0.5, 1.5, (3, 7))[y]).astype(np.float32)
    X[100:][random.random(X[100:].shape) < 0.1] = np.nan
    weights = random.choice([0.5, 1, 3], _N_ROWS)
    return X, y, weights


def _log_terms(name: str, X: HostArray, members: HostArray) -> HostArray:
    """(n, d) log-probabilities of the cells under the class whose rows have the given weights."""
    X = X.astype(np.float64)
    known, weights = np.nan_to_num(X), members[:, None] * ~np.isnan(X)
    if name == "gaussian":
        mean = np.average(known, axis=0, weights=weights)
        variance = np.average((known - mean) ** 2, axis=0, weights=weights)
        terms = stats.norm(mean, np.sqrt(variance)).logpdf(known)
    elif name == "multinomial":
        counts = members @ known + 1
        terms = known * np.log(counts / counts.sum())
    else:
        codes = known > 0 if name == "bernoulli" else known
        alike = np.einsum("mf,mnf->nf", weights, codes[:, None] == codes)
        terms = np.log((alike + 1) / (weights.sum(axis=0) + codes.max(axis=0) + 1))
    return np.where(np.isnan(X), 0, terms)


def _joint(y: HostArray, weights: HostArray, **columns: HostArray) -> HostArray:
    by_class = (
        np.log(members.sum() / weights.sum())
        + sum(_log_terms(name, X, members).sum(axis=1) for name, X in columns.items())
        for members in np.eye(3)[y].T * weights
    )
    return np.stack(list(by_class), axis=1)


def _expect_model(ops: Backend, model: Any, X: Any, joint: HostArray) -> None:
    expect_close(ops, model.predict_joint_log_proba(X), joint, within=1e-11)
    expect_close(ops, model.predict_proba(X), special.softmax(joint, axis=1), within=1e-11, of=1)
    expect_equal(model.predict(X), joint.argmax(axis=1))


@case(each=[*_MODELS, "multinomial:sparse", "bernoulli:sparse"])
def naive_bayes_equals_its_formula_on_uneven_blocks(ops: Backend, variant: str) -> None:
    (X, y, weights), (name, _, layout) = _examples(), variant.partition(":")
    options = {"var_smoothing": 0} if name == "gaussian" else {}
    model = _MODELS[name](backend=in_uneven_blocks(ops), **options)
    given = sparse.csr_array(X) if layout else X
    _expect_model(ops, model.fit(given, y, weights), given, _joint(y, weights, **{name: X}))


@case()
def a_mixed_table_is_the_product_of_its_columns(ops: Backend) -> None:
    X, y, weights = _examples()
    words = np.array(["none", "one", "more", None])[
        np.nan_to_num(np.minimum(X, 2), nan=3).astype(int)
    ]
    table = pd.concat([pd.DataFrame(X), pd.DataFrame(words)], axis=1, ignore_index=True)
    model = MixedNB(var_smoothing=0, backend=in_uneven_blocks(ops)).fit(table, y, weights)
    _expect_model(ops, model, table, _joint(y, weights, gaussian=X, categorical=np.minimum(X, 2)))


@case(each=_MODELS)
def naive_bayes_answers_in_the_callers_arrays(ops: Backend, name: str) -> None:
    X, y, _ = _examples()
    on_device = put(ops, X)
    model = _MODELS[name](backend=ops).fit(on_device, put(ops, y.astype(np.int32)))
    labels, probabilities = model.predict(on_device), model.predict_proba(on_device)
    expect_on_device(ops, labels, probabilities, model.classes_, model.class_count_)
    elsewhere = pickle.loads(pickle.dumps(model)).set_params(backend="numpy")
    expect_equal(labels, elsewhere.predict(X))
    expect_close(ops, probabilities, elsewhere.predict_proba(X), within=1e-6, of=1)


@case(each=["scales", "offset", "far"])
def gaussian_nb_follows_the_units(ops: Backend, trouble: str) -> None:
    y, noise = np.arange(_N_ROWS) % 2, np.random.default_rng(0).normal(size=(_N_ROWS, 2))
    X = {
        "scales": noise * [0.1, 1e7] + y[:, None] * [1, 0],
        "offset": noise / 2 + 5000 + 10 * y[:, None],
        "far": noise + 1e4 * y[:, None],
    }[trouble].astype(np.float32)
    model = GaussianNB(backend=ops).fit(X, y)
    expect_equal(model.predict(X), y)
    variances = [X[y == label].astype(np.float64).var(axis=0) for label in (0, 1)]
    expect_close(ops, model.var_, variances, within=2e-3 if trouble == "far" else 1e-6)


@case(each=[0, 1])
def an_outlier_in_the_first_row_disturbs_no_other_class(ops: Backend, weight: int) -> None:
    y = np.arange(_N_ROWS) % 2
    X = np.random.default_rng(0).normal(size=(_N_ROWS, 2)).astype(np.float32)
    X[0] = 1e37 if has_float64(ops) else 1e15
    model = GaussianNB(backend=ops).fit(X, y, np.r_[weight, np.ones(_N_ROWS - 1)])
    expected = [X[start::2].astype(np.float64).var(axis=0) for start in (2 - 2 * weight, 1)]
    expect_close(ops, model.var_, expected, within=2e-3)


@case(each=[0, 1e-9])
def a_constant_column_leaves_the_prior(ops: Backend, smoothing: float) -> None:
    model = GaussianNB(var_smoothing=smoothing, backend=ops)
    model.fit(held(ops, np.full((4, 1), 0.3)), [0, 1, 1, 1])
    expect_close(
        ops, model.predict_proba(held(ops, np.array([[0.3], [7]]))), [[0.25, 0.75]] * 2, 1e-14
    )


@case()
def an_unseen_category_leaves_the_prior(ops: Backend) -> None:
    model = CategoricalNB(backend=ops).fit([[0], [0], [1]], [0, 0, 1])
    expect_close(ops, model.predict_proba([[2], [10**12]]), [[2 / 3, 1 / 3]] * 2, within=1e-14)


@case(each=["multinomial", "bernoulli", "multinomial:sparse", "bernoulli:sparse"])
def zero_counts_give_probabilities_of_zero_and_one(ops: Backend, variant: str) -> None:
    name, _, layout = variant.partition(":")
    matrix = sparse.csr_array if layout else np.array
    model = _MODELS[name](alpha=0, backend=ops).fit(matrix([[3, 0], [0, 2]]), [0, 1])
    queries = matrix([[1, 0], [0, 4], [1, 1]])  # the last is impossible under both classes
    expect_equal(model.predict_proba(queries), [[1, 0], [0, 1], [0.5, 0.5]])
    expect_equal(np.isinf(model.predict_joint_log_proba(queries)), [[0, 1], [1, 0], [1, 1]])
