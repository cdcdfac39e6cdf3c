"""A graph as coded edges on the host, from whatever form it comes in."""

from collections.abc import Mapping, Set
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_csr, as_host_array, as_numbers
from tenalgos.core.cluster.partitions import Partitions, beside, one_each
from tenalgos.core.ids import (
    MOST_IDS,
    Coded,
    as_ids,
    as_objects,
    encode_ids,
    encode_members,
    union_of,
)
from tenalgos.core.matrix import is_sparse
from tenalgos.core.selection import is_array, is_dask
from tenalgos.core.transfer import to_host

_WEIGHT, _SOURCES, _TARGETS = "weight", ["source", "src", "from"], ["target", "dst", "to"]
_WHOLE_FLOATS = 2**53
_LIGHTEST, _HEAVIEST = 1e-15, 1e15  # sums and inverses of these stay within any float type


class Graph(NamedTuple):
    nodes: HostArray  # (n,) ids
    sources: HostArray  # (m,) int32 places in `nodes`
    targets: HostArray
    weights: HostArray | None  # (m,) None if they are all equal
    has_extremes: bool = False  # among the weights

    def both_ways(self) -> "Graph":
        """A loop stays one edge."""
        nodes, sources, targets, weights, has_extremes = self
        turned = sources != targets
        ends = np.append(sources, targets[turned]), np.append(targets, sources[turned])
        weights = None if weights is None else np.append(weights, weights[turned])
        return Graph(nodes, *ends, weights, has_extremes)


def nodes_and_edges(data: Any, weights: Any, nodes: Any, directed: bool) -> tuple[HostArray, Any]:
    """The edges are a `Graph`, or for a Dask collection partitions that each hold one."""
    rows = Partitions.measured(data)[0] if is_dask(data) else None
    if not rows:
        graph = as_graph(data if rows is None else [], weights, nodes, directed)
        return graph.nodes, graph
    is_named = weights is None or np.isscalar(weights)
    name, numbers = (weights, None) if is_named else (None, beside(rows, weights, "weights"))

    def of_part(edges: Any, own: Any) -> Graph:
        if is_sparse(edges):
            raise TypeError("A Dask graph must list its edges, not be an adjacency matrix.")
        return as_graph(edges, name if own is None else own, None, directed, is_part=True)

    def renumbered(part: Graph, places: HostArray) -> Graph:
        sources, targets = places[part.sources], places[part.targets]
        return part._replace(nodes=np.empty(0), sources=sources, targets=targets)

    parts = rows.map(of_part, numbers)
    ids, places = union_of(parts.fetch(lambda part: part.nodes))
    if nodes is not None:
        found, ids = ids, _listed_nodes(nodes)
        among_listed = places_of(found, ids, "An edge").astype(np.int32)
        places = [among_listed[each] for each in places]
    return ids, parts.map(renumbered, one_each(parts, places))


def as_graph(data: Any, weights: Any, nodes: Any, directed: bool, is_part: bool = False) -> Graph:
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
    graph = _weighted(Graph(ids, codes[:, 0], codes[:, 1], None), weights, is_part)
    return graph if directed else graph.both_ways()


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
    return listed.copy() if listed.dtype.kind in "biufO" else as_objects(listed)


def _of_pairs(data: Any) -> Coded:
    if is_array(data):
        pairs = as_host_array(data, "graph")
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
    is_ordered = hasattr(edge, "__len__") and not isinstance(edge, str | bytes | Set | Mapping)
    if not is_ordered or len(edge) != 2:
        raise ValueError(
            f"Edge {place} is {edge!r:.60}, not (source, target). Give any weights as weights."
        )
    return list(as_objects(to_host(edge)) if is_array(edge) else edge)


def _whole_if_possible(ids: HostArray) -> HostArray:
    """As `numpy.loadtxt` gives them."""
    is_whole = ids.dtype.kind == "f" and np.all((abs(ids) < _WHOLE_FLOATS) & (ids == ids.round()))
    return ids.astype(np.int64) if is_whole else ids


def _of_frame(frame: pd.DataFrame, weights: Any) -> tuple[Coded, Any]:
    if isinstance(weights, str | int) and not isinstance(weights, bool):
        if weights not in frame.columns:
            raise ValueError(f"There is no column {weights!r} among {list(frame.columns)}.")
        frame, weights = frame.drop(columns=weights), frame[weights]
    names = frame.columns.map(lambda name: str(name).strip().lower())
    if weights is None and _WEIGHT in names:
        weights = frame.loc[:, names == _WEIGHT].squeeze(axis=1)
    sides = np.select([names.isin(_SOURCES), names.isin(_TARGETS)], [-1, 1], 0)
    kept = np.flatnonzero(sides if {-1, 1} <= set(sides) else names != _WEIGHT)
    frame = frame.iloc[:, kept[sides[kept].argsort(kind="stable")]]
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
    matrix, n = as_csr(data, "graph"), data.shape[0]
    if nodes is not None and len(nodes) != n:
        raise ValueError(f"nodes names {len(nodes):,} nodes, and the matrix has {n:,}.")
    sources = np.repeat(np.arange(n, dtype=np.int32), np.diff(matrix.indptr))
    targets = matrix.indices.astype(np.int32, copy=False)
    graph = Graph(np.arange(n) if nodes is None else nodes, sources, targets, None)
    cells = matrix.data != 0 if weights is False else matrix.data
    graph = _weighted(graph, cells)
    if directed:
        return graph
    used = sparse.csr_array((cells, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    return graph if (used != used.T).nnz == 0 else graph.both_ways()


def _weighted(graph: Graph, given: Any, is_part: bool = False) -> Graph:
    """Equal weights are dropped, unless other parts of the graph may have others."""
    if given is None or given is False:
        return graph
    if isinstance(given, str | bool | Mapping):
        raise ValueError(f"weights is {given!r:.60}; for these edges, give a number for each.")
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
    if 0 < lowest == highest and not is_part:
        return graph
    if lowest == 0 and weights.dtype.kind == "f":
        lowest = weights.min(where=weights > 0, initial=1)
    has_extremes = 0 < float(lowest) <= _LIGHTEST or float(highest) >= _HEAVIEST
    return graph._replace(weights=weights, has_extremes=has_extremes)
