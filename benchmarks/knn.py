"""kNN workloads: fit, then query. An answer is (distances, rows)."""

from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

import tenalgos as ta
from benchmarks.workload import Peer, Workload, full_precision, noise, squared_distances
from tenalgos.core.transfer import to_host

K = 10
_TREE_FEATURES = 8  # up to here the peers use trees, and brute force is no contender


def _like_sklearn(module: str, X: Any, queries: Any, **options: Any) -> Any:
    model = import_module(f"{module}.neighbors").NearestNeighbors(n_neighbors=K, **options)
    return model.fit(X).kneighbors(queries)


def _faiss(X: Any, queries: Any, gpu: bool = False) -> Any:
    faiss = import_module("faiss")
    sides = queries.astype(np.float32, copy=False), X.astype(np.float32, copy=False)
    return faiss.knn_gpu(faiss.StandardGpuResources(), *sides, K) if gpu else faiss.knn(*sides, K)


def _scipy(X: Any, queries: Any) -> Any:
    return import_module("scipy.spatial").cKDTree(X).query(queries, K, workers=-1)


@cache
def _jax_search() -> Any:
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def search(X: Any, queries: Any) -> Any:
        products = jnp.matmul(queries, X.T, precision=full_precision())
        return jax.lax.top_k(2 * products - (X * X).sum(axis=1), K)[1]

    return jax.jit(search)


def _plain_jax(X: Any, queries: Any) -> Any:
    return tuple(_jax_search()(X, queries[i : i + 256]) for i in range(0, len(queries), 256))


def _torch(X: Any, queries: Any) -> Any:
    torch, norms = import_module("torch"), (X * X).sum(1)
    scores = (torch.addmm(norms, some, X.T, alpha=-2) for some in queries.split(256))
    return torch.cat([some.topk(K, largest=False).indices for some in scores])


def _peers(d: int) -> dict[str, dict[str, Peer]]:
    in_cpu_memory = {
        "sk": Peer(
            "sklearn",
            "numpy",
            partial(_like_sklearn, "sklearn", n_jobs=-1 if d <= _TREE_FEATURES else None),
        ),
        "intelex": Peer("sklearnex", "numpy", partial(_like_sklearn, "sklearnex")),
    }
    if d <= _TREE_FEATURES:
        return {"numpy": in_cpu_memory | {"SciPy": Peer("scipy", "numpy", _scipy)}}
    return {
        "numpy": in_cpu_memory | {"FAISS": Peer("faiss", "numpy", _faiss)},
        "jax": {"plain JAX": Peer("jax", "jax", _plain_jax)},
        "cupy": {
            "cuML": Peer("cuml", "cupy", partial(_like_sklearn, "cuml")),
            "FlashLib": Peer(
                "flashlib", "torch", lambda X, q: import_module("flashlib").flash_knn(q, X, K)
            ),
            "FAISS": Peer("faiss", "numpy", partial(_faiss, gpu=True)),
            "PyTorch": Peer("torch", "torch", _torch),
            "JAX": Peer("jax", "jax", _plain_jax),
        },
    }


def _ours(backend: str, X: Any, queries: Any) -> Any:
    return ta.NearestNeighbors(n_neighbors=K, backend=backend).fit(X).kneighbors(queries)


def _check(ours: Any, peers: list[Any], X: Any, queries: Any) -> None:
    """On a sample of queries: the neighbours of float64 brute force."""
    sample = np.linspace(0, len(queries) - 1, max(min(10**7 // len(X), 500), 5)).astype(int)
    keys = squared_distances(queries[sample], X)
    rows = np.argsort(keys, axis=1, kind="stable")[:, :K]
    np.testing.assert_array_equal(to_host(ours[1])[sample], rows)
    np.testing.assert_allclose(
        to_host(ours[0])[sample] ** 2, np.take_along_axis(keys, rows, 1), 1e-6
    )


def search(
    suite: str, target: float | None, n: int, d: int, m: int, dtype: str = "float32"
) -> Workload:
    return Workload(
        f"kNN {n:,} x {d} {dtype}, {m:,} queries",
        suite,
        target,
        lambda: (noise(n, d, dtype=dtype), noise(m, d, dtype=dtype, seed=1)),
        _ours,
        _peers(d) if target else {},
        _check,
        flops=2 * n * d * m if d > _TREE_FEATURES else 0,
    )


WORKLOADS = [
    search("main", 3, 200_000, 16, 4_096),
    search("main", 2.5, 200_000, 128, 2_048),
    search("main", 2, 1_000_000, 3, 100_000),
    search("other", 3, 200_000, 16, 4_096, "float64"),
    search("other", 2.5, 200_000, 128, 2_048, "float64"),
    search("other", 2, 1_000_000, 3, 100_000, "float64"),
    search("other", 2, 77_777, 37, 9_999),
    search("other", 2, 300_007, 7, 20_011),
    search("other", 2, 30_011, 784, 3_001),
    search("small", 1, 150, 4, 50),
    search("small", 1, 3_000, 16, 1_000),
    search("small", 1, 5_000, 100, 5_000),
    search("memory", None, 1_000_000, 16, 1_000_000),
    search("gpu", 2, 10_000_000, 128, 10_000),
]
