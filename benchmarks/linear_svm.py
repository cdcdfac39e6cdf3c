"""`LinearSVC` workloads, at equal objective.

Ours runs with its defaults. Each peer gets the loosest setting at which its objective is within
1e-5 of ours. One that never gets there is timed at its last attempt, which flatters it.
"""

import csv
import os
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import tenalgos as ta
from benchmarks.measure import seconds
from benchmarks.workload import Peer, SelfTimed, Workload, full_precision, noise
from tenalgos.core.transfer import to_host

_DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
_EQUAL, _PROMISED = 1e-5, 1e-4
_TOLERANCES = 10.0 ** -np.arange(1, 9)


def _dense(n: int, d: int, k: int, dtype: str = "float32") -> tuple[Any, Any]:
    """Classes that overlap, in features that are correlated."""
    y = np.random.default_rng(0).integers(0, k, n)
    X = noise(n, d, dtype=dtype)
    X += 0.5 * noise(n, 1, dtype=dtype, seed=2)
    X += (1.6 / d**0.5 * noise(k, d, dtype=dtype, seed=1))[y]
    return X, y


def _text(n: int, d: int, k: int) -> tuple[Any, Any]:
    """Tf-idf of 100 words a row with Zipf's frequencies, of which a tenth depend on the class."""
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(0)
    y, ranks = random.integers(0, k, n), (d ** random.random((n, 100))).astype(np.int32) - 1
    topic = np.where(random.random(n) < 0.03, random.integers(0, k, n), y)
    vocabulary = np.where(random.random(ranks.shape) < 0.1, 1 + topic[:, None], 0)
    words = np.stack([random.permutation(d) for _ in range(k + 1)])[vocabulary, ranks]
    places = words.ravel().astype(np.int32), np.arange(n + 1, dtype=np.int32) * 100
    counts = sparse.csr_array((np.ones(words.size), *places), (n, d))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts), y


def _a9a() -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(_DATA / "libsvm/a9a.gz")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for liblinear
    return X, (y > 0).astype(int)


def _sms() -> tuple[Any, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    sms = pd.read_csv(
        _DATA / "text/SMSSpamCollection", sep="\t", header=None, quoting=csv.QUOTE_NONE
    )
    return TfidfVectorizer().fit_transform(sms[1]), pd.factorize(sms[0])[0]


def _table(name: str, label: int, unit: float = 1) -> tuple[Any, Any]:
    frame = ta.read_table(name if name.startswith("sample:") else _DATA / "tabular" / name)
    y = pd.factorize(frame.pop(frame.columns[label]))[0]
    return np.ascontiguousarray(frame.to_numpy(float) / unit), y


def objective(answer: Any, X: Any, y: Any, loss: str) -> float:
    """In float64, summed over the problems, with C = 1 and the intercept penalised."""
    coef, intercept = (to_host(part).astype(float) for part in answer[:2])
    coef = coef.reshape(-1, X.shape[1])
    classes, total = np.arange(len(coef)) + (len(coef) == 1), (coef**2).sum() + (intercept**2).sum()
    for start in range(0, len(y), 2**16):
        rows = slice(start, start + 2**16)
        margins = np.where(y[rows, None] == classes, 1, -1) * (X[rows] @ coef.T + intercept)
        total += 2 * ((1 - margins).clip(0) ** (1 if loss == "hinge" else 2)).sum()
    return float(total / 2)


def _fit(module: str, X: Any, y: Any, **options: Any) -> tuple[Any, Any, bool]:
    """The coefficients and intercepts, and whether more iterations were wanted."""
    with warnings.catch_warnings(action="ignore"):
        model = import_module(module).LinearSVC(**options).fit(X, y)
    return model.coef_, model.intercept_, getattr(model, "n_iter_", 0) == model.max_iter


@cache
def _plain_jax(n_steps: int) -> Callable[..., Any]:
    """Newton's method on the squared hinge of two classes, in float32."""
    jax, jnp = import_module("jax"), import_module("jax.numpy")
    product = partial(jnp.matmul, precision=full_precision())

    def fit(X: Any, y: Any) -> Any:
        rows, signs = jnp.column_stack([X, jnp.ones(len(X), X.dtype)]), 2 * y.astype(X.dtype) - 1

        def newton_step(_: Any, w: Any) -> Any:
            slacks = jnp.maximum(1 - signs * product(rows, w), 0)
            hessian = jnp.eye(len(w), dtype=w.dtype) + 2 * product(rows.T * (slacks > 0), rows)
            return w - jnp.linalg.solve(hessian, w - 2 * product(signs * slacks, rows))

        w = jax.lax.fori_loop(0, n_steps, newton_step, jnp.zeros(rows.shape[1], X.dtype))
        return w[:-1], w[-1:], False

    return jax.jit(fit)


def workload(
    suite: str,
    name: str,
    make: Callable[[], Any],
    loss: str = "squared_hinge",
    *,
    epochs: int = 1000,
    on_devices: bool = False,
) -> Workload:
    """`epochs` limits liblinear's dual solver, where it would take many minutes."""
    latest: dict[str, Any] = {}

    def ours(backend: str, X: Any, y: Any) -> Any:
        model = ta.LinearSVC(loss=loss, backend=backend).fit(X, y)
        latest["answer"] = model.coef_, model.intercept_
        return latest["answer"]

    def tuned(module: str, library: str, attempts: Iterable[Callable[..., Any]]) -> Peer:
        chosen: list[Callable[..., Any]] = []

        def run(X: Any, y: Any) -> SelfTimed:
            if not chosen:
                host = X if sparse.issparse(X) else to_host(X), to_host(y), loss
                goal = objective(latest["answer"], *host) * (1 + _EQUAL)
                for fit in attempts:
                    chosen[:], answer = [fit], fit(X, y)
                    if answer[2] or objective(answer, *host) <= goal:
                        break
            return SelfTimed(*seconds(partial(chosen[0], X, y)))

        return Peer(module, library, run)

    def by_tolerance(module: str, library: str, **options: Any) -> Peer:
        fit = partial(_fit, f"{module}.svm", loss=loss, **options)
        return tuned(module, library, (partial(fit, tol=tol) for tol in _TOLERANCES))

    def check(answer: Any, peers: list[Any], X: Any, y: Any) -> None:
        own, *others = (objective(each, X, y, loss) for each in (answer, *peers))
        assert own <= min(others, default=own) * (1 + _PROMISED), f"{own} exceeds {others}"

    liblinear = partial(by_tolerance, "sklearn", "numpy", random_state=0)
    peers = {"numpy": {"liblinear dual": liblinear(dual=True, max_iter=epochs)}}
    if loss == "squared_hinge":
        peers["numpy"]["liblinear primal"] = liblinear(dual=False)
    if on_devices:
        jax = tuned("jax", "jax", map(_plain_jax, range(1, 20)))
        cuml = by_tolerance("cuml", "cupy", penalized_intercept=True)
        peers |= {"jax": {"plain JAX": jax}, "cupy": {"JAX": jax, "cuML": cuml}}
    name = f"LinearSVC {name}" + ", hinge" * (loss == "hinge")
    return Workload(name, suite, 1 if suite == "small" else 2, make, ours, peers, check)


def _synthetic(suite: str, make: Any, n: int, d: int, *rest: Any, **options: Any) -> Workload:
    k, dtype = rest[0], "tf-idf" if make is _text else (*rest, "float32")[1]
    name = f"{n:,} x {d:,} {dtype}, {k} classes"
    return workload(suite, name, partial(make, n, d, *rest), **options)


_REAL = [
    workload("main", "a9a", _a9a),
    workload("other", "a9a", _a9a, "hinge"),
    workload("other", "letter", partial(_table, "letter-recognition.data", 0), epochs=100),
    workload("other", "MNIST subset", partial(_table, "mnist_5k.csv.gz", -1, 255)),
    workload("small", "SMS tf-idf", _sms),
    workload("small", "SMS tf-idf", _sms, "hinge"),
]
WORKLOADS = [
    _synthetic("main", _dense, 1_000_000, 64, 2, epochs=10, on_devices=True),
    _synthetic("main", _text, 100_000, 100_000, 2),
    _synthetic("other", _dense, 500_003, 37, 2, "float64", epochs=10),
    _synthetic("other", _dense, 100_000, 64, 10, epochs=30),
    _synthetic("other", _dense, 50_000, 64, 2, loss="hinge"),
    _synthetic("other", _text, 20_000, 100_000, 20),
    _synthetic("other", _text, 100_000, 100_000, 2, loss="hinge"),
    *(workload("small", n, partial(_table, f"sample:{n}", -1)) for n in ("iris", "digits")),
    _synthetic("small", _dense, 3_000, 16, 5, "float64"),
    _synthetic("gpu", _dense, 10_000_000, 64, 2, epochs=10, on_devices=True),
    *(_REAL if _DATA.is_dir() else []),
]
