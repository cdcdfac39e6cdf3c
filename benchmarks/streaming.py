"""A cached file four times the memory limit, against the same call in memory with no limit.

`python -m benchmarks.streaming` prints the peak of each call's own allocations.
"""

import tempfile
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import tenalgos as ta
from benchmarks.workload import Peer, Workload, noise
from tenalgos.core.memory import limited_to

FILE_BYTES = 2**29
LIMIT = FILE_BYTES // 4


def _blobs(d: int, k: int, dtype: str, order: str) -> Any:
    """The rows in a file, and in memory; the list keeps the latter out of the input's size."""
    random, n = np.random.default_rng(1), FILE_BYTES // (d * np.dtype(dtype).itemsize)
    X = noise(n, d, dtype=dtype)
    X += random.uniform(-2.5, 2.5, (k, d)).astype(dtype)[random.integers(k, size=n)]
    X = np.asarray(X, order=order)
    with tempfile.TemporaryFile() as file:
        file.write(X.ravel(order).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=X.shape, order=order), [X]


def _check(ours: Any, peers: list[Any], *_: Any) -> None:
    """Labels and neighbours must be equal, and means close."""
    np.testing.assert_allclose(ours[0], peers[0][0], rtol=0, atol=1e-4)


def _workload(
    name: str, job: Callable[[Any], Any], d: int, k: int, dtype: str = "float32", order: str = "C"
) -> Workload:
    def streamed(backend: str, file: Any, _: Any) -> Any:
        with ta.use_backend(backend), limited_to(LIMIT):
            return (job(file),)

    return Workload(
        f"{name}, {d} features of {dtype}" + ", column-major" * (order == "F"),
        "streaming",
        0.7,
        lambda: _blobs(d, k, dtype, order),
        streamed,
        {"numpy": {"in memory": Peer("tenalgos", "numpy", lambda _, held: (job(*held),))}},
        _check,
    )


def from_a_start(d: int, k: int, **layout: str) -> Workload:
    def job(X: Any) -> Any:
        return ta.KMeans(k, init=np.array(X[:k]), max_iter=10, tol=0).fit(X).labels_

    return _workload(f"k-means from a start, k={k}", job, d, 2 * k, **layout)


def with_defaults(d: int, k: int, **layout: str) -> Workload:
    def job(X: Any) -> Any:
        return ta.KMeans(k, random_state=0).fit(X).labels_

    return _workload(f"k-means defaults, k={k}", job, d, k, **layout)


def mixture(d: int, k: int, kind: str) -> Workload:
    def job(X: Any) -> Any:
        return ta.GaussianMixture(k, covariance_type=kind, random_state=0).fit(X).means_

    return _workload(f"EM defaults, {kind}, k={k}", job, d, k)


def neighbors(d: int, n_queries: int, n_calls: int = 1) -> Workload:
    def job(X: Any) -> Any:
        model = ta.NearestNeighbors(n_neighbors=10).fit(X)
        batches = np.split(X[: n_calls * n_queries] + np.float32(0.5), n_calls)
        return np.vstack([model.kneighbors(queries)[1] for queries in batches])

    calls = f"{n_calls} calls of " * (n_calls > 1)
    return _workload(f"kNN, {calls}{n_queries:,} queries", job, d, 50)


WORKLOADS = [
    from_a_start(8, 16),
    from_a_start(16, 32),
    from_a_start(64, 16),
    from_a_start(64, 256),
    from_a_start(128, 100),
    from_a_start(64, 100, dtype="float64"),
    from_a_start(64, 100, order="F"),
    with_defaults(8, 8),
    with_defaults(16, 16),
    with_defaults(64, 50),
    with_defaults(128, 20),
    with_defaults(128, 100),
    with_defaults(64, 50, dtype="float64"),
    mixture(8, 4, "full"),
    mixture(16, 8, "full"),
    mixture(64, 8, "diag"),
    mixture(128, 16, "diag"),
    neighbors(8, 10_000),
    neighbors(16, 1000),
    neighbors(64, 1000),
    neighbors(128, 1000),
    neighbors(64, 10, n_calls=20),
    neighbors(8, 500, n_calls=10),
]

if __name__ == "__main__":
    for workload in WORKLOADS:
        arrays = workload.make()
        workload.ours("numpy", *arrays)  # compiling takes memory too
        tracemalloc.start()
        workload.ours("numpy", *arrays)
        print(f"{workload.name}: {tracemalloc.get_traced_memory()[1] / LIMIT:.0%}", flush=True)
        tracemalloc.stop()
