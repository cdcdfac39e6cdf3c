"""A graph as coded edges on the host, from whatever form it comes in."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_numbers
from tenalgos.core.ids import MOST_IDS, Coded, as_ids, encode_ids, encode_members
from tenalgos.core.matrix import is_sparse
from tenalgos.core.selection import backend_holding, is_array
from tenalgos.core.transfer import to_host

_WEIGHT = "weight"
_WHOLE_FLOATS = 2**53


class Graph(NamedTuple):
    nodes: HostArray  # (n,) ids
    sources: HostArray  # (m,) int32 places in `nodes`
    targets: HostArray
    weights: HostArray | None  # (m,) None if they are all equal

    def both_ways(self) -> "Graph":
        """A loop stays one edge."""
        nodes, sources, targets, weights = self
        turned = sources != targets
        ends = np.append(sources, targets[turned]), np.append(targets, sources[turned])
        return Graph(nodes, *ends, None if weights is None else np.append(weights, weights[turned]))


def as_graph(data: Any, weights: Any, nodes: Any, directed: bool) -> Graph:
    listed = None if nodes is None else _listed_nodes(nodes)
    if is_sparse(data):
        return _of_matrix(data, weights, listed, directed)
    if hasattr(data, "is_directed") and hasattr(data, "adj"):  # NetworkX, which is not imported
        listed = _listed_nodes(data) if listed is None else listed
        directed, (ends, weights) = directed and data.is_directed(), _of_network(data, weights)
    elif isinstance(data, pd.DataFrame):
        ends, weights = _of_frame(data, weights)
    else:
        ends = _of_pairs(data)
    codes, ids = ends
    if codes.min(initial=0) < 0:
        raise ValueError(f"Edge {codes.min(axis=1).argmin()} has None or NaN for a node; drop it.")
    if listed is not None:
        codes, ids = places_of(ids, listed, "An edge").astype(np.int32)[codes], listed
    if len(ids) == 0:
        raise ValueError("The graph has no nodes; pass at least one edge, or list them in nodes.")
    graph = Graph(ids, codes[:, 0], codes[:, 1], None)
    return _weighted(graph, weights) if directed else _weighted(graph, weights).both_ways()


def places_of(ids: HostArray, nodes: HostArray, holder: str) -> HostArray:
    """Where the ids are among the nodes."""
    if ids.dtype != nodes.dtype:  # a common type of numbers could merge ids
        ids, nodes = ids.astype(object), nodes.astype(object)
    known, wanted = (pd.Index(a, a.dtype, tupleize_cols=False) for a in (nodes, ids))
    places: HostArray = known.get_indexer(wanted)
    if places.min(initial=0) < 0:
        raise ValueError(
            f"{holder} has {ids[places < 0][:1].tolist()[0]!r}, which is not among the nodes. "
            f"They include {', '.join(map(repr, nodes[:3].tolist())) or 'none'}."
        )
    return places


def _listed_nodes(nodes: Any) -> HostArray:
    if isinstance(nodes, str | bytes) or not (is_array(nodes) or hasattr(nodes, "__iter__")):
        raise TypeError(f"nodes must list the nodes, as range(n) does, and is {nodes!r}.")
    listed = to_host(nodes) if is_array(nodes) else as_ids(list(nodes))
    if listed.ndim != 1 or len(encode_ids(listed).ids) < len(listed):
        raise ValueError("nodes must be a list with each node once, and no None or NaN.")
    return listed.copy()


def _of_pairs(data: Any) -> Coded:
    if is_array(data):
        pairs = to_host(data)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(
                f"The edges have shape {pairs.shape}, not (edges, 2). Give any weights as weights, "
                "and an adjacency matrix as scipy.sparse.csr_array(matrix)."
            )
        return encode_ids(_whole_if_possible(pairs))
    if isinstance(data, str | bytes | dict) or not hasattr(data, "__iter__"):
        raise TypeError(
            f"graph is a {type(data).__name__}; pass pairs of nodes, a DataFrame, a sparse matrix "
            "or a NetworkX graph, or read a file with read_edges."
        )
    codes, ids = encode_members(list(data), _checked_pairs)
    return Coded(codes.reshape(-1, 2), ids)


def _checked_pairs(start: int, edges: list[Any]) -> list[Any]:
    if set(map(type, edges)) <= {tuple, list} and set(map(len, edges)) == {2}:
        return edges
    return list(map(_pair, count(start), edges))


def _pair(place: int, edge: Any) -> list[Any]:
    if (
        isinstance(edge, str | bytes)
        or not hasattr(edge, "__getitem__")
        or np.shape(edge)[:1] != (2,)
    ):
        raise ValueError(
            f"Edge {place} is {edge!r:.60}, not (source, target). Give any weights as weights."
        )
    return list(edge)


def _whole_if_possible(ids: HostArray) -> HostArray:
    """As `numpy.loadtxt` gives them."""
    is_whole = ids.dtype.kind == "f" and np.all((abs(ids) < _WHOLE_FLOATS) & (ids == ids.round()))
    return ids.astype(np.int64) if is_whole else ids


def _of_frame(frame: pd.DataFrame, weights: Any) -> tuple[Coded, Any]:
    if weights is None and _WEIGHT in frame.columns:
        weights = _WEIGHT
    if isinstance(weights, str | int) and not isinstance(weights, bool):
        if weights not in frame.columns:
            raise ValueError(f"There is no column {weights!r} among {list(frame.columns)}.")
        frame, weights = frame.drop(columns=weights), frame[weights]
    if {"source", "target"} <= set(frame.columns):
        frame = frame[["source", "target"]]
    if frame.shape[1] != 2:
        raise ValueError(
            f"The edges have the columns {list(frame.columns)}; keep two, or name them source and "
            "target. Name any column of weights as weights."
        )
    ends = [frame.iloc[:, side] for side in (0, 1)]
    if ends[0].dtype != ends[1].dtype and {end.dtype.kind for end in ends} != {"i"}:
        ends = [end.astype(object) for end in ends]
    codes, ids = encode_ids(pd.concat(ends, ignore_index=True))
    return Coded(codes.reshape(2, -1).T, ids), weights


def _of_network(network: Any, weights: Any) -> tuple[Coded, Any]:
    if weights is None or isinstance(weights, str):
        found = [weight for _, _, weight in network.edges(data=weights or _WEIGHT)]
        if weights and found and found.count(None) == len(found):
            raise ValueError(f"No edge has the attribute {weights!r}; name one that they have.")
        weights = [1 if weight is None else weight for weight in found]
    return _of_pairs(network.edges()), weights


def _of_matrix(data: Any, weights: Any, nodes: HostArray | None, directed: bool) -> Graph:
    if data.ndim != 2 or not 0 < data.shape[0] == data.shape[1] <= MOST_IDS:
        raise ValueError(f"An adjacency matrix must be square, and has shape {tuple(data.shape)}.")
    if weights is not None and weights is not False:
        raise ValueError("A matrix holds its own weights; pass weights=False to ignore them.")
    matrix, n = backend_holding(data).as_csr(data, on_host=True), data.shape[0]
    if nodes is not None and len(nodes) != n:
        raise ValueError(f"nodes names {len(nodes):,} nodes, and the matrix has {n:,}.")
    sources = np.repeat(np.arange(n, dtype=np.int32), np.diff(matrix.indptr))
    targets = matrix.indices.astype(np.int32, copy=False)
    graph = Graph(np.arange(n) if nodes is None else nodes, sources, targets, None)
    graph = _weighted(graph, matrix.data != 0 if weights is False else matrix.data)
    return graph if directed or (matrix != matrix.T).nnz == 0 else graph.both_ways()


def _weighted(graph: Graph, given: Any) -> Graph:
    if given is None or given is False:
        return graph
    if isinstance(given, str | bool):
        raise ValueError(f"weights is {given!r}; for these edges, give a number for each.")
    weights, m = to_host(as_numbers(given, "weights")), len(graph.sources)
    if weights.shape != (m,):
        raise ValueError(f"weights has shape {weights.shape}; give one for each edge, {m:,}.")
    lowest, highest = (weights.min(), weights.max()) if m else (1, 1)
    if not 0 <= lowest <= highest < np.inf:
        edge = int(np.argmin((weights >= 0) & (weights < np.inf)))
        source, target = graph.nodes[[graph.sources[edge], graph.targets[edge]]].tolist()
        raise ValueError(
            f"The edge from {source!r} to {target!r} has the weight {weights[edge]}; weights must "
            "be finite, and 0 or more."
        )
    return graph if 0 < lowest == highest else graph._replace(weights=weights)
