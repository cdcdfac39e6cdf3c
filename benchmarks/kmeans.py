"""k-means workloads. An answer is (centres, labels)."""

from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

import tenalgos as ta
from benchmarks.workload import Peer, Workload, blobs, full_precision, noise, squared_distances
from tenalgos.core.transfer import to_host

ITERATIONS = 10
_CHUNK = 2**17  # rows at a time in the plain GPU versions


def _options(start: Any) -> dict[str, Any]:
    return {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}


def _fit(estimator: Any, X: Any) -> Any:
    return estimator.fit(X).cluster_centers_, estimator.labels_


def _like_sklearn(module: str, X: Any, start: Any) -> Any:
    return _fit(import_module(f"{module}.cluster").KMeans(**_options(start)), X)


def _faiss(X: Any, start: Any, gpu: bool = False) -> Any:
    faiss, X = import_module("faiss"), X.astype(np.float32, copy=False)
    options = {"niter": ITERATIONS, "max_points_per_centroid": len(X), "gpu": gpu}
    model = faiss.Kmeans(X.shape[1], len(start), min_points_per_centroid=1, **options)
    model.train(X, init_centroids=start.astype(np.float32))
    return model.centroids, model.assign(X)[1]


@cache
def _jax_pass() -> Any:
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def one_pass(X: Any, centers: Any) -> Any:
        products = jnp.matmul(X, centers.T, precision=full_precision())
        labels = jnp.argmin((centers * centers).sum(axis=1) - 2 * products, axis=1)
        add = partial(jax.ops.segment_sum, segment_ids=labels, num_segments=len(centers))
        return labels, add(X), add(jnp.ones_like(X[:, :1]))

    return jax.jit(one_pass)


def _torch_pass(X: Any, centers: Any) -> Any:
    torch = import_module("torch")
    labels = torch.addmm((centers * centers).sum(1), X, centers.T, alpha=-2).argmin(1)
    counts = torch.bincount(labels, minlength=len(centers))[:, None]
    return labels, torch.zeros_like(centers).index_add_(0, labels, X), counts


def _plain(one_pass: Any, X: Any, centers: Any, chunk: int | None = None) -> Any:
    chunks = [X[i : i + chunk] for i in range(0, len(X), chunk)] if chunk else [X]
    for _ in range(ITERATIONS):
        _, sums, counts = zip(*(one_pass(rows, centers) for rows in chunks), strict=True)
        centers = sum(sums) / sum(counts).clip(1)
    return centers, *(one_pass(rows, centers)[0] for rows in chunks)


def _flashlib(X: Any, start: Any) -> Any:
    run = import_module("flashlib").flash_kmeans
    labels, centers, _ = run(X, len(start), max_iters=ITERATIONS, init_centroids=start)
    return centers, labels


_FROM_A_START = {
    "numpy": {
        "sk": Peer("sklearn", "numpy", partial(_like_sklearn, "sklearn")),
        "intelex": Peer("sklearnex", "numpy", partial(_like_sklearn, "sklearnex")),
        "FAISS": Peer("faiss", "numpy", _faiss),
    },
    "jax": {"plain JAX": Peer("jax", "jax", lambda *data: _plain(_jax_pass(), *data))},
    "cupy": {
        "cuML": Peer("cuml", "cupy", partial(_like_sklearn, "cuml")),
        "FlashLib": Peer("flashlib", "torch", _flashlib),
        "FAISS": Peer("faiss", "numpy", partial(_faiss, gpu=True)),
        "PyTorch": Peer("torch", "torch", partial(_plain, _torch_pass, chunk=_CHUNK)),
        "JAX": Peer("jax", "jax", lambda *data: _plain(_jax_pass(), *data, chunk=_CHUNK)),
    },
}


def _check(worse_by: float, ours: Any, peers: list[Any], X: Any, *start: Any) -> None:
    """On a sample of rows: exact labels, and an inertia no worse than the best peer's."""
    rows = slice(None, None, max(len(X) * len(ours[0]) // 10**7, 1))
    keys = squared_distances(X[rows], to_host(ours[0]))
    np.testing.assert_array_equal(to_host(ours[1])[rows], keys.argmin(axis=1))
    for centers, *_ in peers:
        theirs = squared_distances(X[rows], to_host(centers)).min(axis=1).sum()
        assert keys.min(axis=1).sum() <= (1 + worse_by) * theirs, "A peer has a lower inertia."


def from_a_start(
    suite: str, target: float | None, n: int, d: int, k: int, dtype: str = "float32"
) -> Workload:
    def make() -> Any:
        X = noise(n, d, dtype=dtype)
        return X, X[:k].copy()

    return Workload(
        f"k-means {n:,} x {d} {dtype}, k={k:,}",
        suite,
        target,
        make,
        lambda backend, X, start: _fit(ta.KMeans(**_options(start), backend=backend), X),
        _FROM_A_START if target else {},
        partial(_check, 2e-3),  # the peers' rounding sends them along slightly different paths
        flops=2 * n * d * k * (ITERATIONS + 1),
        passes=ITERATIONS + 1,
    )


def with_defaults(suite: str, target: float, n: int, d: int, k: int, spread: float) -> Workload:
    def peer(module: str) -> Peer:
        def run(X: Any) -> Any:
            return _fit(import_module(f"{module}.cluster").KMeans(k, random_state=0), X)

        return Peer(module, "numpy", run)

    return Workload(
        f"k-means defaults {n:,} x {d}, k={k}, blobs of sd {spread}",
        suite,
        target,
        lambda: (blobs(n, d, k, spread),),
        lambda backend, X: _fit(ta.KMeans(k, random_state=0, backend=backend), X),
        {"numpy": {"sk": peer("sklearn"), "intelex": peer("sklearnex")}},
        partial(_check, 0.1),  # another random start ends in another local optimum
    )


WORKLOADS = [
    from_a_start("main", 3, 512_000, 16, 32),
    from_a_start("main", 2, 256_000, 64, 256),
    from_a_start("main", 2, 102_400, 128, 1024),
    with_defaults("main", 5, 500_000, 64, 100, spread=4),
    with_defaults("main", 5, 500_000, 64, 100, spread=10),
    from_a_start("other", 3, 512_000, 16, 32, "float64"),
    from_a_start("other", 2, 256_000, 64, 256, "float64"),
    from_a_start("other", 2, 333_333, 37, 77),
    from_a_start("other", 2, 2_000_003, 3, 10),
    from_a_start("other", 2, 30_011, 784, 50),
    with_defaults("small", 1, 150, 4, 3, spread=2),
    with_defaults("small", 1, 3_000, 16, 8, spread=6),
    with_defaults("small", 1, 5_000, 100, 20, spread=12),
    from_a_start("memory", None, 1_000_000, 64, 10_000),
    from_a_start("gpu", 2, 10_000_000, 128, 1024),
]
