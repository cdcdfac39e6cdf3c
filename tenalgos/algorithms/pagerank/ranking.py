"""The `pagerank` function and its result."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.algorithms.pagerank import power
from tenalgos.algorithms.pagerank.graph import nodes_and_edges, places_of
from tenalgos.algorithms.pagerank.links import Links
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.ids import as_ids
from tenalgos.core.memory import check_result_fits
from tenalgos.core.selection import BackendLike, get_backend, is_array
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
        n = len(ids)
        restart = _vectors(personalization, "personalization", ids)
        first = restart if start is None else _vectors(start, "start", ids)
        if first.ndim == restart.ndim == 2 and len(first) != len(restart):
            raise ValueError(f"start has {len(first)} vectors, and personalization {len(restart)}.")
        shape = np.broadcast_shapes(restart.shape, first.shape)
        restart, first = (np.broadcast_to(a, shape).reshape(-1, n) for a in (restart, first))
        links, outcomes = Links(ops, edges, n), []
        at_once = ops.tile_rows(8 * n)
        for row in range(0, len(restart), at_once):
            restarts, starts = (_put(ops, a[row : row + at_once], links) for a in (restart, first))
            is_even = personalization is None and links.width == n
            walk = power.Walk(links, restarts[:1, :1] if is_even else restarts, damping)
            found = (
                power.iterate(walk, starts, n_iter)
                if n_iter
                else power.converge(walk, starts, tol, cap)
            )
            outcomes.append(found)
        scores = _received(ops, home, [found.scores for found in outcomes], shape)
    errors = _highest([found.errors for found in outcomes])
    passes, error = len(errors), float(errors[-1])
    if error > tol and n_iter is None:
        _warn_of(error, tol, "raise max_iter" if passes == cap else "rounding allows no less")
    return Ranking(ids, scores, passes, error, error <= tol, errors)


def _highest(runs: list[HostArray]) -> HostArray:
    """After each pass. A run that has ended stays at its last error."""
    passes = np.arange(max(map(len, runs)))
    return np.max([run.take(passes, mode="clip") for run in runs], axis=0)  # type: ignore[no-any-return]


def _vectors(given: Any, name: str, nodes: HostArray) -> HostArray:
    """(n,) or (b, n), each adding up to 1."""
    n, keyed = len(nodes), Mapping | pd.Series
    if given is None:
        return np.broadcast_to(1 / n, n)
    if isinstance(given, keyed):
        return _vectors([given], name, nodes)[0]  # type: ignore[no-any-return]
    if isinstance(given, list | tuple) and given and all(isinstance(g, keyed) for g in given):
        check_result_fits(
            16 * len(given) * n, f"{len(given):,} rankings", "ask for fewer at a time"
        )
        pairs = [pair for each in given for pair in each.items()]
        rows = np.repeat(np.arange(len(given)), [len(each) for each in given])
        cells = rows, places_of(as_ids([node for node, _ in pairs]), nodes, name)
        vectors = np.zeros((len(given), n))
        np.add.at(vectors, cells, checks.as_numbers([weight for _, weight in pairs], name))
    else:
        is_plain = is_array(given) or isinstance(given, list | tuple)
        vectors = to_host(checks.as_numbers(given, name) if is_plain else []).astype(np.float64)
        if vectors.ndim > 2 or vectors.shape[-1:] != (n,) or vectors.size == 0:
            raise ValueError(
                f"{name} must map nodes to weights, as {{node: 1}} does, or have a weight for each "
                f"of the {n:,} nodes, or be a list of either."
            )
    largest = vectors.max(axis=-1, keepdims=True)
    if not (vectors.min() >= 0 and np.all((largest > 0) & (largest < np.inf))):
        raise ValueError(f"The weights of {name} must be finite, 0 or more, and not all zero.")
    vectors /= largest
    vectors /= vectors.sum(axis=-1, keepdims=True)
    return vectors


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
