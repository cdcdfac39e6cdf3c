"""Naive Bayes workloads. Answers are checked against scikit-learn on the input in float64."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

import tenalgos as ta
from benchmarks.workload import Peer, Workload, full_precision, noise
from tenalgos.core.transfer import to_host

_CHECKED_ROWS = 20_000
_FITTED = {"Gaussian": "var_", "Categorical": "feature_log_prob_"}  # else the counts


def _examples(name: str, n: int, d: int, k: int, dtype: str) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    y = random.integers(0, k, n)
    if dtype == "sparse":  # 100 words a row, in no order, with Zipf's frequencies
        words = ((d ** random.random((n, 100))).astype(np.int32) + y[:, None]) % d
        X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(n + 1) * 100), (n, d))
        X.sum_duplicates()
        shuffled = random.permutation(d).astype(np.int32)[X.indices]
        return sparse.csr_array(
            (X.data.astype(np.int64), shuffled, X.indptr.astype(np.int32)), X.shape
        ), y
    X = noise(n, d) + 0.2 * noise(k, d, seed=1)[y]
    return (X if name == "Gaussian" else np.floor(2 * np.abs(X))).astype(dtype), y


def _fit(module: str, name: str, X: Any, y: Any, **options: Any) -> Any:
    return getattr(import_module(module), f"{name}NB")(**options).fit(X, y)


@cache
def _plain_jax(name: str, k: int) -> tuple[Any, Any]:
    """Jitted functions that fit and predict."""
    jax, jnp = import_module("jax"), import_module("jax.numpy")
    product = partial(jnp.matmul, precision=full_precision())

    def fit(X: Any, y: Any) -> Any:
        counts, sums = jnp.bincount(y, length=k)[:, None], jax.ops.segment_sum(X, y, k)
        if name == "Multinomial":
            return jnp.log(counts[:, 0]), jnp.log((sums + 1) / (sums + 1).sum(1, keepdims=True))
        variances = jax.ops.segment_sum((X - (sums / counts)[y]) ** 2, y, k) / counts
        return jnp.log(counts[:, 0]) - jnp.log(variances).sum(1) / 2, sums / counts, variances

    def predict(X: Any, offsets: Any, first: Any, variances: Any = None) -> Any:
        if variances is None:
            return (product(X, first.T) + offsets).argmax(1)
        return (offsets - ((X[:, None] - first) ** 2 / variances).sum(2) / 2).argmax(1)

    return jax.jit(fit), jax.jit(predict)


def workload(
    suite: str,
    target: float,
    name: str,
    method: str,
    n: int,
    d: int,
    k: int,
    dtype: str = "float32",
) -> Workload:
    fitted: dict[str, Any] = {}

    def call(key: str, fit: Callable[..., Any], X: Any, y: Any) -> Any:
        if method == "fit":
            return getattr(fit(X, y), _FITTED.get(name, "feature_count_"))
        if key not in fitted:  # the first round pays for this, and the best round counts
            fitted[key] = fit(X, y)
        return getattr(fitted[key], method)(X)

    def ours(backend: str, X: Any, y: Any) -> Any:
        answer = call(backend, partial(_fit, ta.__name__, name, backend=backend), X, y)
        return tuple(answer) if isinstance(answer, list) else (answer,)

    def plain_jax(X: Any, y: Any) -> Any:
        fit, predict = _plain_jax(name, k)
        if method == "fit" or "plain" not in fitted:
            fitted["plain"] = fit(X, y)
        return fitted["plain"] if method == "fit" else predict(X, *fitted["plain"])

    def check(answer: Any, peers: list[Any], X: Any, y: Any) -> None:
        options = {"var_smoothing": 0} if name == "Gaussian" else {}
        oracle = _fit("sklearn.naive_bayes", name, X.astype(np.float64), y, **options)
        if method == "fit":
            expected = np.hstack(getattr(oracle, _FITTED.get(name, "feature_count_")), dtype=float)
            actual = np.hstack([to_host(part) for part in answer])
            return np.testing.assert_allclose(actual.ravel(), expected.ravel(), rtol=1e-6)
        expected = getattr(oracle, method)(X[:_CHECKED_ROWS].astype(np.float64))
        return np.testing.assert_allclose(to_host(answer[0])[:_CHECKED_ROWS], expected, atol=1e-6)

    def like_sklearn(module: str, library: str) -> Peer:
        return Peer(
            module, library, partial(call, module, partial(_fit, f"{module}.naive_bayes", name))
        )

    peers = {"numpy": {"sk": like_sklearn("sklearn", "numpy")}}
    if name in ("Gaussian", "Multinomial") and method != "predict_proba" and dtype != "sparse":
        jax = Peer("jax", "jax", plain_jax)
        peers |= {
            "jax": {"plain JAX": jax},
            "cupy": {"JAX": jax, "cuML": like_sklearn("cuml", "cupy")},
        }
    return Workload(
        f"{name} NB {method} {n:,} x {d:,} {dtype}, {k} classes",
        suite,
        target,
        partial(_examples, name, n, d, k, dtype),
        ours,
        peers,
        check,
    )


_BOTH = "fit", "predict"
WORKLOADS = [
    workload("main", 8, "Gaussian", "fit", 1_000_000, 64, 10),
    workload("main", 15, "Gaussian", "predict", 1_000_000, 64, 10),
    workload("main", 2, "Gaussian", "predict_proba", 1_000_000, 64, 10),
    workload("main", 5, "Multinomial", "fit", 1_000_000, 64, 10),
    workload("main", 5, "Multinomial", "predict", 1_000_000, 64, 10),
    workload("main", 2, "Multinomial", "predict_proba", 1_000_000, 64, 10),
    *(
        workload("other", 2, name, method, *shape)
        for name, shape in [
            ("Gaussian", (1_000_000, 64, 10, "float64")),
            ("Gaussian", (3_000_017, 5, 2)),
            ("Multinomial", (1_000_000, 64, 10, "float64")),
            ("Multinomial", (333_333, 37, 3, "int64")),
            ("Multinomial", (100_000, 100_000, 20, "sparse")),
            ("Bernoulli", (500_000, 64, 10)),
            ("Bernoulli", (100_000, 100_000, 2, "sparse")),
            ("Categorical", (500_000, 20, 3, "int64")),
        ]
        for method in _BOTH
    ),
    *(
        workload("small", 1, name, method, *shape)
        for name in ("Gaussian", "Multinomial", "Categorical")
        for shape in [(150, 4, 3, "float64"), (3_000, 16, 5, "float64")]
        for method in _BOTH
    ),
    *(workload("gpu", 2, "Gaussian", method, 10_000_000, 64, 10) for method in _BOTH),
]
