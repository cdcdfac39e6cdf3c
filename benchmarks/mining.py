"""Apriori and PageRank workloads. Those on real baskets and graphs need TENALGOS_DATA."""

import gzip
import math
import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import tenalgos as ta
from benchmarks.measure import seconds
from benchmarks.workload import Peer, SelfTimed, Workload
from tenalgos.core.transfer import to_host

DAMPING, TOL = 0.85, 1e-8


def _lines(name: str) -> list[list[str]]:
    path = Path(os.environ["TENALGOS_DATA"], name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        return [line.split() for line in lines if not line.startswith("#")]


def _real_baskets(name: str, kind: type) -> list[list[Any]]:
    return [list(map(kind, line)) for line in _lines(f"baskets/{name}")]


def _made_baskets(n: int, n_items: int) -> list[list[int]]:
    """Each has three of some patterns, less a fifth of their items, and some noise."""
    random = np.random.default_rng(0)
    patterns = (n_items ** random.random((2 * n_items, 4))).astype(int)
    items = patterns[(len(patterns) * random.random((n, 3)) ** 2).astype(int)].reshape(n, -1)
    noise = random.integers(0, n_items, items.shape)
    return np.where(random.random(items.shape) < 0.2, noise, items).tolist()


def _pyfim(miner: str, support: float, baskets: list[Any]) -> Any:
    least = math.ceil(support * len(baskets) - 1e-9)
    return getattr(import_module("fim"), miner)(baskets, supp=-least)


def _check_itemsets(ours: Any, peers: list[Any], baskets: list[Any]) -> None:
    """pyfim leaves out the itemsets that every basket holds."""
    found = {items: count for items, count in ours[0] if count < len(baskets)}
    for theirs in peers[:1]:
        assert found == {frozenset(items): count for items, count in theirs}, "They differ."


def itemsets(
    suite: str, target: float, name: str, make: Callable[[], Any], support: float
) -> Workload:
    miners = {"Eclat": "eclat", "FP-growth": "fpgrowth", "Apriori": "apriori"}
    peers = {n: Peer("fim", "numpy", partial(_pyfim, m, support)) for n, m in miners.items()}
    return Workload(
        f"Apriori {name} at {100 * support:g}%",
        suite,
        target,
        lambda: (make(),),
        lambda backend, baskets: (ta.apriori(baskets, support, backend=backend),),
        dict.fromkeys(["numpy", "jax", "cupy"], peers),
        _check_itemsets,
    )


def _rmat(scale: int, weighted: bool = False) -> Any:
    """Graph500's generator, with 16 edges a node before repeats merge, and shuffled numbers."""
    random, n = np.random.default_rng(0), 1 << scale
    ends = np.zeros((2, 16 * n), np.int32)
    for _ in range(scale):
        draws = random.random(16 * n, np.float32)
        ends = 2 * ends + [draws > 0.76, (draws > 0.57) & (draws <= 0.76) | (draws > 0.95)]
    numbers = random.permutation(n).astype(np.int32)
    matrix = sparse.csr_array((np.ones(16 * n), tuple(numbers[ends])), (n, n))
    matrix.data = random.random(matrix.nnz) if weighted else np.ones(matrix.nnz)
    return matrix


def _random_links(n: int, m: int) -> Any:
    """From any node to some popular ones. Repeats add up, and extrapolation saves no pass."""
    random = np.random.default_rng(7)
    sources = random.integers(0, n, m)
    targets = random.permutation(n)[(n * random.random(m) ** 3).astype(int)]
    return sparse.csr_array((np.ones(m), tuple(np.array([sources, targets], np.int32))), (n, n))


def _real_graph(name: str) -> Any:
    _, ends = np.unique(np.array(_lines(f"graphs/{name}"), int).T, return_inverse=True)
    shape = (ends.max() + 1,) * 2
    return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends.astype(np.int32))), shape)


def _power_loop(xp: Any, tol: float, matrix: Any) -> Any:
    """With the same bound on the error as ours."""
    totals, n = matrix @ xp.ones(matrix.shape[0]), matrix.shape[0]
    inverses, scores, moved = 1 / xp.where(totals > 0, totals, xp.inf), xp.full(n, 1 / n), 2.0
    while moved * DAMPING / (1 - DAMPING) > tol:
        following = DAMPING * (matrix.T @ (scores * inverses))
        following += (1 - following.sum()) / n
        scores, moved = following, float(abs(following - scores).sum())
    return scores


def _on_card(matrix: Any) -> Any:
    on_card = import_module("cupyx.scipy.sparse").csr_matrix(sparse.csr_matrix(matrix))
    return _power_loop(import_module("cupy"), TOL, on_card)


@cache
def _jitted_loop() -> Any:
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def loop(sources: Any, targets: Any, weights: Any, scores: Any) -> Any:
        def advance(state: Any) -> Any:
            following = DAMPING * jax.ops.segment_sum(state[0][sources] * shares, targets, n)
            following += (1 - following.sum()) / n
            return following, abs(following - state[0]).sum() * DAMPING / (1 - DAMPING)

        n = len(scores)
        shares = weights / jax.ops.segment_sum(weights, sources, n)[sources]
        return jax.lax.while_loop(lambda state: state[1] > TOL, advance, (scores, jnp.inf))[0]

    return jax.jit(loop)


def _plain_jax(matrix: Any) -> Any:
    edges, n = matrix.tocoo(copy=False), matrix.shape[0]
    with import_module("jax").enable_x64(True):
        return np.asarray(_jitted_loop()(*edges.coords, edges.data, np.full(n, 1 / n)))


def _ready_made(build: Callable[[Any], Callable[[], Any]]) -> Callable[[Any], SelfTimed]:
    """A peer that is not charged for building its own kind of graph."""
    built: list[Any] = []

    def run(matrix: Any) -> SelfTimed:
        built[:] = built or [build(matrix.tocoo())]
        return SelfTimed(*seconds(built[0]))

    return run


def _igraph(edges: Any) -> Callable[[], Any]:
    graph = import_module("igraph").Graph(edges.shape[0], np.column_stack(edges.coords), True)
    return partial(graph.pagerank, weights=edges.data.tolist() if np.ptp(edges.data) else None)


def _networkit(edges: Any) -> Callable[[], Any]:
    kit, ends = import_module("networkit"), tuple(end.astype(np.uint64) for end in edges.coords)
    graph = kit.GraphFromCoo((edges.data, ends), edges.shape[0], np.ptp(edges.data) > 0, True)

    def run() -> Any:
        sinks, tol = kit.centrality.SinkHandling.DistributeSinks, TOL * (1 - DAMPING) / DAMPING
        ranks = kit.centrality.PageRank(graph, DAMPING, tol, distributeSinks=sinks)
        ranks.norm = kit.centrality.Norm.L1_NORM
        return ranks.run().scores()

    return run


def _check_scores(ours: Any, peers: list[Any], matrix: Any) -> None:
    error = np.abs(to_host(ours[0]) - _power_loop(np, TOL / 1000, matrix)).sum()
    assert error <= TOL, f"The scores are off by {error:.2g}."


def ranks(suite: str, target: float, name: str, make: Callable[[], Any]) -> Workload:
    loop = {"SciPy loop": Peer("scipy", "numpy", partial(_power_loop, np, TOL))}
    libraries = {
        "igraph": Peer("igraph", "numpy", _ready_made(_igraph)),
        "NetworKit": Peer("networkit", "numpy", _ready_made(_networkit)),
    }
    plain = {"plain JAX": Peer("jax", "numpy", _plain_jax)}
    on_card = {"cuSPARSE loop": Peer("cupy", "numpy", _on_card)}
    return Workload(
        f"PageRank {name}",
        suite,
        target,
        lambda: (make(),),
        lambda backend, matrix: (ta.pagerank(matrix, DAMPING, TOL, backend=backend).scores,),
        {"numpy": loop | libraries, "jax": loop | plain, "cupy": on_card},
        _check_scores,
    )


def _real(suite: str, file: str, support: float, kind: type = int) -> Workload:
    name = file.partition(".")[0] + " as text" * (kind is str)
    return itemsets(suite, 2, name, partial(_real_baskets, file, kind), support)


WORKLOADS = [
    ranks("main", 2, "R-MAT, 524,288 nodes", partial(_rmat, 19)),
    ranks("other", 2, "R-MAT, 262,144 nodes, weighted", partial(_rmat, 18, weighted=True)),
    ranks("other", 2, "of random links, 377,001 nodes", partial(_random_links, 377_001, 4 * 10**6)),
    ranks(
        "other", 2, "of random links, 2,000,003 nodes", partial(_random_links, 2_000_003, 2 * 10**7)
    ),
    ranks("small", 1, "R-MAT, 1,024 nodes", partial(_rmat, 10)),
    ranks("gpu", 2, "R-MAT, 4,194,304 nodes", partial(_rmat, 22)),
    itemsets("other", 2, "of 500,000 made baskets", partial(_made_baskets, 500_000, 2_000), 0.001),
    itemsets("small", 1, "of 3,000 made baskets", partial(_made_baskets, 3_000, 100), 0.02),
    itemsets("gpu", 2, "of 2,000,000 made baskets", partial(_made_baskets, 2_000_000, 500), 0.0005),
]
if "TENALGOS_DATA" in os.environ:
    WORKLOADS += [
        _real("main", "retail.dat.gz", 0.0005),
        _real("main", "T10I4D100K.dat.gz", 0.001),
        _real("main", "chess.dat", 0.6),
        _real("main", "mushroom.dat", 0.1),
        _real("other", "retail.dat.gz", 0.0002, str),
        _real("other", "T10I4D100K.dat.gz", 0.01, str),
        _real("other", "chess.dat", 0.5),
        ranks("other", 2, "wiki-Vote", partial(_real_graph, "wiki-Vote.txt.gz")),
        ranks("other", 2, "Slashdot", partial(_real_graph, "soc-Slashdot0902.txt.gz")),
    ]

SURVEYED = [
    *(ranks("", 1, f"R-MAT, {1 << s:,} nodes", partial(_rmat, s)) for s in (7, 10, 13, 16)),
    ranks("", 1, "R-MAT, 8,192 nodes, weighted", partial(_rmat, 13, weighted=True)),
    *(
        itemsets("", 1, f"of {n:,} made baskets", partial(_made_baskets, n, n_items), support)
        for n, n_items, support in [(100, 30, 0.05), (3_000, 100, 0.02), (100_000, 10_000, 0.0005)]
    ),
]
