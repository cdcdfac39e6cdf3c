"""SVC and SVR workloads. Our fit must meet the optimality conditions, checked in float64."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import tenalgos as ta
from benchmarks.workload import Arrays, Peer, Workload, full_precision
from tenalgos.conformance.svm_reference import as_dense, kernel_values, verdict
from tenalgos.core.transfer import to_host

_MOST_JUDGED_VALUES = 2 * 10**9  # beyond, the conditions are checked on a sample of the rows
_CHECKED_ROWS = 2_000
_MOST_ROWS_FOR_LIBSVM = 50_000


def _classes(n: int, d: int, k: int = 2, dtype: str = "float32") -> Arrays:
    from sklearn.datasets import make_classification

    X, y = make_classification(n, d, n_informative=min(d // 2, 16), n_classes=k, random_state=0)
    return X.astype(dtype), y


def real_data(name: str, dtype: str) -> Arrays:
    folder = Path(os.environ["TENALGOS_DATA"])
    if name == "a9a":
        X, y = import_module("sklearn.datasets").load_svmlight_file(str(folder / "libsvm/a9a.gz"))
        X = sparse.csr_matrix(X.toarray()) if dtype == "sparse" else X.toarray()
    elif name == "letter":
        table = pd.read_csv(folder / "tabular/letter-recognition.data", header=None)[:16_000]
        X, y = table.iloc[:, 1:].to_numpy(), pd.factorize(table[0])[0]
    elif name == "MNIST":
        table = pd.read_csv(folder / "tabular/mnist_5k.csv.gz", header=None).to_numpy()
        X, y = table[:, :-1] / 255, table[:, -1]
    elif name == "SMS":
        table = pd.read_csv(folder / "text/SMSSpamCollection", sep="\t", header=None, quoting=3)
        words = import_module("sklearn.feature_extraction.text").TfidfVectorizer()
        X, y = words.fit_transform(table[1]), pd.factorize(table[0])[0]
    else:
        table = pd.read_csv(folder / "tabular/housing.csv.gz").dropna().iloc[:, :9].to_numpy()
        X, y = (table - table.mean(0))[:, :8] / table.std(0)[:8], table[:, 8] / 1e5
    return X if dtype == "sparse" else np.ascontiguousarray(X, dtype), y


@cache
def _plain_jax() -> tuple[Any, Any]:
    """Jitted functions that fit by LIBSVM's rule, with C=1 and no cache, and that predict."""
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def values(X: Any, Y: Any, gamma: Any) -> Any:
        products = jnp.matmul(X, Y.T, precision=full_precision())
        return jnp.exp(-gamma * ((X * X).sum(1)[:, None] + (Y * Y).sum(1) - 2 * products))

    def fit(X: Any, y: Any) -> Any:
        gamma, signs = 1 / (X.shape[1] * X.var()), (2 * y - 1).astype(X.dtype)
        lower, upper, norms = jnp.minimum(signs, 0), jnp.maximum(signs, 0), (X * X).sum(1)

        def row(i: Any) -> Any:
            return jnp.exp(
                -gamma * (norms + norms[i] - 2 * jnp.matmul(X, X[i], precision=full_precision()))
            )

        def step(state: Any) -> Any:
            b, r, _ = state
            rising, falling = jnp.where(b < upper, r, -jnp.inf), jnp.where(b > lower, r, jnp.inf)
            i = rising.argmax()
            row_i, excess = row(i), jnp.maximum(rising[i] - falling, 0)
            lengths = excess / jnp.maximum(2 - 2 * row_i, 1e-12)
            j = (excess * lengths).argmax()
            length = jnp.minimum(lengths[j], jnp.minimum(upper[i] - b[i], b[j] - lower[j]))
            return (
                b.at[i].add(length).at[j].add(-length),
                r - length * (row_i - row(j)),
                excess.max(),
            )

        start = jnp.zeros_like(signs), signs, jnp.ones((), X.dtype)
        b, r, _ = jax.lax.while_loop(lambda state: state[2] > 1e-3, step, start)
        return b, jnp.where(b < upper, r, -jnp.inf).max(), gamma

    def predict(X: Any, vectors: Any, weights: Any, bias: Any, gamma: Any) -> Any:
        return jnp.matmul(values(X, vectors, gamma), weights, precision=full_precision()) + bias > 0

    return jax.jit(fit), jax.jit(predict)


def _sampled_decisions(model: Any, X: Any) -> Any:
    function = model.kernel, model._gamma, model.coef0, model.degree
    values = kernel_values(X[:_CHECKED_ROWS], model.support_vectors_, *function)
    return values @ as_dense(model.dual_coef_)[0] + as_dense(model.intercept_)


def _check_fit(model: Any, peers: list[Any], X: Any, y: Any) -> None:
    if X.shape[0] * model.support_.shape[0] > _MOST_JUDGED_VALUES:
        sizes = np.zeros(len(y))
        sizes[to_host(model.support_)] = np.abs(as_dense(model.dual_coef_)[0])
        margins, sizes = (
            _sampled_decisions(model, X) * (2 * y[:_CHECKED_ROWS] - 1),
            sizes[:_CHECKED_ROWS],
        )
        assert margins[sizes < model.C].min() > 1 - 1.1 * model.tol, "A row is inside the margin."
        assert margins[sizes > 0].max() < 1 + 1.1 * model.tol, "A support vector is outside it."
        return
    ours = verdict(model, X, y)
    assert ours.violation < 1.1 * model.tol, f"A condition is violated by {ours.violation:.2g}."
    for libsvm in (peer for peer in peers if type(peer).__module__.startswith("sklearn.")):
        np.testing.assert_allclose(ours.objective, verdict(libsvm, X, y).objective, rtol=1e-4)


def workload(
    suite: str,
    target: float,
    method: str,
    data: str,
    make: Callable[[], Arrays],
    name: str = "SVC",
    libsvm: bool = True,
    **options: Any,
) -> Workload:
    fitted: dict[str, Any] = {}

    def call(module: str, X: Any, y: Any, **more: Any) -> Any:
        if method == "fit" or module not in fitted:  # the best round counts
            fitted[module] = getattr(import_module(module), name)(**options, **more).fit(X, y)
        return fitted[module] if method == "fit" else fitted[module].predict(X)

    def ours(backend: str, X: Any, y: Any) -> Any:
        answer = call(ta.__name__, X, y, backend=backend)
        return (answer.support_ if method == "fit" else answer,)

    def plain_jax(X: Any, y: Any) -> Any:
        fit, predict = _plain_jax()
        if method == "fit":
            return fit(X, y)
        if "plain" not in fitted:
            weights, *rest = fit(X, y)
            fitted["plain"] = X[weights != 0], weights[weights != 0], *rest
        return predict(X, *fitted["plain"])

    def check(answer: Any, peers: list[Any], X: Any, y: Any) -> None:
        model, found = fitted.pop(ta.__name__), to_host(answer[0])
        fitted.clear()
        if method == "fit":
            return _check_fit(model, peers, X, y)
        if model.intercept_.shape == (1,):
            expected, some = _sampled_decisions(model, X), found[:_CHECKED_ROWS]
            if name == "SVR":
                return np.testing.assert_allclose(some, expected, atol=1e-4)
            clear = np.abs(expected) > 1e-4
            np.testing.assert_array_equal(
                some[clear], to_host(model.classes_)[1 * (expected[clear] > 0)]
            )
        for labels in peers:
            assert np.mean(found == to_host(labels)) > 0.998, "The labels differ from a peer's."
        return None

    def like_sklearn(module: str, library: str) -> Peer:
        return Peer(module, library, partial(call, f"{module}.svm"))

    intelex = {"intelex": like_sklearn("sklearnex", "numpy")}
    peers = {"numpy": intelex | ({"sk": like_sklearn("sklearn", "numpy")} if libsvm else {})}
    if suite == "gpu":
        peers = {"cupy": {"cuML": like_sklearn("cuml", "cupy")} | intelex}
    elif data == _HEADLINE:
        peers["jax"] = {"plain JAX": Peer("jax", "jax", plain_jax)}
    described = "".join(
        f", {key}={value:.3g}" if key == "gamma" else f", {key}={value}"
        for key, value in options.items()
    )
    described += " on the GPU" * (suite == "gpu")  # names must differ
    return Workload(f"{name} {method} {data}{described}", suite, target, make, ours, peers, check)


def _generated(
    suite: str,
    target: float,
    method: str,
    n: int,
    d: int,
    k: int = 2,
    dtype: str = "float32",
    **options: Any,
) -> Workload:
    data = f"{n:,} x {d} {dtype}" + (f", {k} classes" if k > 2 else "")
    make = partial(_classes, n, d, k, dtype)
    return workload(suite, target, method, data, make, libsvm=n <= _MOST_ROWS_FOR_LIBSVM, **options)


_HEADLINE, _BOTH = "20,000 x 32 float32", ("fit", "predict")
_REAL: list[tuple[str, list[str], dict[str, Any]]] = [
    ("a9a", ["float32", "float64", "sparse"], {"gamma": 1 / 123}),
    ("letter", ["float32", "float64"], {"C": 10}),
    ("MNIST", ["float32", "float64"], {"C": 10}),
    ("housing", ["float32", "float64"], {"name": "SVR"}),
    ("SMS", ["sparse"], {}),
]
WORKLOADS = [
    _generated("main", 2, "fit", 20_000, 32),
    _generated("main", 3, "predict", 20_000, 32),
    _generated("other", 2, "fit", 20_000, 32, dtype="float64"),
    _generated("other", 3, "predict", 20_000, 32, dtype="float64"),
    *(_generated("other", 2, method, 13_337, 19, 5) for method in _BOTH),
    *(_generated("other", 2, method, 10_001, 21, kernel="poly", coef0=1) for method in _BOTH),
    _generated("other", 2, "fit", 6_007, 20, kernel="linear"),
    _generated("other", 2, "fit", 8_003, 20, C=100),
    _generated("other", 2, "fit", 12_001, 500, C=3),
    _generated("other", 2, "fit", 200_000, 64),
    *(
        workload(
            "main" if (method, dtype) == ("fit", "float32") else "other",
            2,
            method,
            f"{data} {dtype}",
            partial(real_data, data, dtype),
            **options,
        )
        for data, dtypes, options in (_REAL if "TENALGOS_DATA" in os.environ else [])
        for dtype in dtypes
        for method in _BOTH
    ),
    *(
        _generated("small", 1, method, *shape, "float64")
        for shape in [(150, 8, 3), (500, 10, 2), (3_000, 16, 5)]
        for method in _BOTH
    ),
    *(_generated("gpu", 2, method, 200_000, 64) for method in _BOTH),
]
