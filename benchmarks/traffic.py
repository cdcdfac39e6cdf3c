"""The bytes that a Dask cluster sends in each iteration: `python -m benchmarks.traffic`."""

import warnings
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client
from distributed.comm.tcp import TCP

import tenalgos as ta
from benchmarks.workers import two_workers
from benchmarks.workload import noise


def _sent_here() -> int:
    """All that this process has written to Dask's connections since it was first asked."""
    if not hasattr(TCP, "n_sent"):
        write = TCP.write

        async def counting(*arguments: Any, **options: Any) -> int:
            n_bytes = await write(*arguments, **options)
            TCP.n_sent += n_bytes
            return n_bytes

        TCP.write, TCP.n_sent = counting, 0
    return TCP.n_sent


def bytes_sent(client: Client, call: Callable[[], object]) -> int:
    """By the client and the scheduler, which must share a process, and by the workers."""

    def so_far() -> int:
        return _sent_here() + sum(client.run(_sent_here).values())

    before = so_far()
    call()
    return so_far() - before


def per_iteration(client: Client, fit: Callable[[int], object], few: int, many: int) -> float:
    """`fit(n)` must run n iterations. Of three runs the least counts, as Dask may move rows."""
    first, second = (
        min(bytes_sent(client, lambda n=n: fit(n)) for _ in range(3)) for n in (few, many)
    )
    return (second - first) / (many - few)


def fits(n_rows: int, n_blocks: int, d: int, k: int, n_nodes: int) -> dict[str, Any]:
    """Fits of a given number of iterations, on rows that the workers hold."""
    random, rows = da.random.default_rng(0), n_rows // n_blocks
    # Drawn in the same pieces however they are cut, since the values decide how many passes run.
    X = random.standard_normal((n_rows, d), chunks=(n_rows // 16, d), dtype="f4")
    X = X.rechunk((rows, d)).persist()
    y = ((X[:, 0] + X[:, 1] ** 2) > 1).persist()
    edges = random.integers(n_nodes, size=(n_rows, 2), chunks=(rows, 2)).persist()
    start, even = noise(k, d), {"tol": 0, "random_state": 0, "init_params": "random_from_data"}
    return {
        "k-means": lambda n: ta.KMeans(k, init=start, max_iter=n, tol=0).fit(X),
        "EM": lambda n: ta.GaussianMixture(k // 16, max_iter=n, **even).fit(X),
        "LinearSVC": lambda n: ta.LinearSVC(loss="hinge", max_iter=n, tol=1e-12).fit(X, y),
        "PageRank": lambda n: ta.pagerank(edges, n_iter=n, nodes=np.arange(n_nodes)),
    }


def main() -> None:
    warnings.filterwarnings("ignore", ".*did not converge")
    with two_workers() as workers, Client(workers) as client:
        for n_rows, n_blocks in (100_000, 8), (1_000_000, 8), (1_000_000, 64):
            jobs = fits(n_rows, n_blocks, d=64, k=256, n_nodes=100_000).items()
            cells = (f"{name} {per_iteration(client, fit, 2, 8) / 1e3:,.0f}" for name, fit in jobs)
            print(f"{n_rows:,} rows in {n_blocks} blocks, kB:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
