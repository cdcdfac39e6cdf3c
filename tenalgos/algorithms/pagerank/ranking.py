"""The `pagerank` function and its result."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.algorithms.pagerank import power
from tenalgos.algorithms.pagerank.graph import nodes_and_edges
from tenalgos.algorithms.pagerank.links import Links
from tenalgos.algorithms.pagerank.restarts import restarts_and_starts
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, tiles
from tenalgos.core.selection import BackendLike, get_backend
from tenalgos.core.transfer import Home, move, to_host


@dataclass(frozen=True, eq=False)
class Ranking:
    """The share of its time that a random surfer spends at each node.

    Attributes:
        nodes: (n,) the ids, as a NumPy array.
        scores: (n,), or (b, n) for b restart vectors. Each row adds up to 1.
        n_iter: The passes over the edges.
        error: A bound on how far any row of scores is from the true one, in L1, before
            any rounding to the float32 of a caller who has no float64.
        converged: Whether that is within `tol`.
        errors: (n_iter,) that bound after each pass, as a NumPy array.
    """

    nodes: HostArray
    scores: Array
    n_iter: int
    error: float
    converged: bool
    errors: HostArray

    def top(self, k: int = 10) -> list[Any]:
        """The k highest (node, score) pairs, or a list for each row; of equals, the first."""
        k, scores = min(checks.check_count(k, "k"), len(self.nodes)), to_host(self.scores)

        def of_row(row: HostArray) -> list[tuple[Hashable, float]]:
            high = np.flatnonzero(row >= np.partition(row, -k)[-k])
            best = high[np.argsort(-row[high], kind="stable")[:k]]
            return list(zip(self.nodes[best].tolist(), row[best].tolist(), strict=True))

        return of_row(scores) if scores.ndim == 1 else list(map(of_row, scores))

    def to_pandas(self) -> pd.Series | pd.DataFrame:
        """The scores by node, with a column for each restart vector if there are several."""
        index, scores = pd.Index(self.nodes, name="node", tupleize_cols=False), to_host(self.scores)
        return (
            pd.Series(scores, index, name="score")
            if scores.ndim == 1
            else pd.DataFrame(scores.T, index)
        )


def pagerank(
    graph: Any,
    damping: float = 0.85,
    tol: float = 1e-8,
    *,
    weights: Any = None,
    nodes: Any = None,
    directed: bool = True,
    personalization: Any = None,
    start: Any = None,
    max_iter: int | str = "auto",
    n_iter: int | None = None,
    backend: BackendLike = None,
) -> Ranking:
    """Rank the nodes of a graph by the links that lead to them.

    Args:
        graph: An (m, 2) array of sources and targets, pairs of any hashable ids, a DataFrame, a
            sparse adjacency matrix whose rows are sources, a NetworkX graph, or a Dask
            collection of edges. Repeated edges add up.
        damping: The chance of following an edge and not restarting: 0 or more, and under 1.
        tol: The most that the scores may be off by, all together (in L1).
        weights: One for each edge, the name of a column or attribute, or False for none. By
            default, a matrix's values, or the column or attribute "weight" if there is one.
        nodes: All the nodes in the order wanted, with any that have no edges.
        directed: If false, each edge leads both ways.
        personalization: Where to restart, and where to go from a node with no edges: a mapping
            from nodes to weights, or a weight for each node. A list of b mappings, or a (b, n)
            array, gives b rankings. By default, anywhere.
        start: The first scores, in the same forms. By default, the restart vector.
        max_iter: The most passes. "auto" is enough for any graph, up to 100,000.
        n_iter: Take exactly this many plain steps, whatever the error.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    >>> [node for node, _ in pagerank([("a", "b"), ("b", "c"), ("d", "c")]).top(2)]
    ['c', 'b']
    """
    ops, home = get_backend(backend, graph), Home.of(graph)
    if isinstance(damping, bool) or not isinstance(damping, Real) or not 0 <= float(damping) < 1:
        raise ValueError(f"damping must be 0 or more and under 1, not {damping!r}.")
    damping, tol = float(damping), checks.check_non_negative(tol, "tol")
    n_iter = None if n_iter is None else checks.check_count(n_iter, "n_iter")
    cap = power.automatic_cap(damping, tol) if max_iter == "auto" else max_iter
    cap = checks.check_count(cap, "max_iter")
    with home.ops.scope(), ops.scope():
        ids, edges = nodes_and_edges(graph, weights, nodes, checks.check_flag(directed, "directed"))
        restart, first = restarts_and_starts(personalization, start, ids)
        links, outcomes = Links(ops, edges, len(ids)), []
        is_even = personalization is None and links.width == len(ids)
        for some in tiles(ops.tile_rows(8 * len(ids)), np.atleast_2d(restart, first)):
            restarts = _put(ops, some[0], links)
            starts = restarts if start is None else _put(ops, some[1], links)
            walk = power.Walk(links, restarts[:1, :1] if is_even else restarts, damping)
            outcomes.append(
                power.iterate(walk, starts, n_iter)
                if n_iter
                else power.converge(walk, starts, tol, cap)
            )
        scores = _received(ops, home, [found.scores for found in outcomes], first.shape)
    errors = _highest([found.errors for found in outcomes])
    passes, error = len(errors), float(errors[-1])
    if error > tol and n_iter is None:
        _warn_of(error, tol, "raise max_iter" if passes == cap else "rounding allows no less")
    return Ranking(ids, scores, passes, error, error <= tol, errors)


def _highest(runs: list[HostArray]) -> HostArray:
    """After each pass. A run that has ended stays at its last error."""
    passes = np.arange(max(map(len, runs)))
    return reduce(np.maximum, (run.take(passes, mode="clip") for run in runs))


def _put(ops: Backend, vectors: HostArray, links: Links) -> Array:
    padded = np.zeros((len(vectors), links.width))
    padded[:, : vectors.shape[1]] = vectors
    return move(ops, padded, ops.wide)


def _received(ops: Backend, home: Home, parts: list[Array], shape: tuple[int, ...]) -> Array:
    if parts[0].shape[1] > shape[-1]:  # slicing is free on the host, and compiles on some devices
        parts = [ops.to_host(part)[:, : shape[-1]] for part in parts]
    scores = home.assemble(parts, sum(part.shape[0] for part in parts))
    return scores if len(shape) == 2 else scores[0, :]


def _warn_of(error: float, tol: float, remedy: str) -> None:
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    message = f"PageRank stopped with an error of up to {error:.2g}, above tol={tol:g}; {remedy}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
