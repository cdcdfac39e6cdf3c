"""A graph's edges as a row source, and the step of a surfer who follows one."""

from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tenalgos.algorithms.pagerank.graph import Graph
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.cluster.partitions import from_parts, map_parts
from tenalgos.core.cluster.source import source_of
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.memory import Budget, Scratch, within_limit
from tenalgos.kernels.edges import Edges, out_weights, spread

_EDGE_BYTES = 16


class Links:
    """Nodes are padded to `width`, with some that have no edges.

    Args:
        edges: A `Graph`, or partitions that each hold one.
    """

    def __init__(self, ops: Backend, edges: Any, n_nodes: int) -> None:
        self.ops, self.width = ops, ops.padded(n_nodes)
        self.n_edges = sum(from_parts(lambda graph: len(graph.sources), edges))
        self._rows = source_of(ops, _in_range(edges, n_nodes), EdgeRows, width=self.width)
        totals = ops.full((self.width,), 0, ops.wide)
        if self.n_edges:
            totals = self._rows.reduce(partial(out_weights, n_nodes=self.width))
        self._inverse_totals = _inverses(ops, totals)

    def followed(self, scores: Array) -> Array:
        """(b, n) what each node gets if all share their scores among their edges, by weight."""
        amounts = _times(self.ops, scores, self._inverse_totals)
        if not self.n_edges:
            return amounts
        return self._rows.reduce(lambda ops, block: spread(ops, block, amounts))

    @cached_property
    def degrees(self) -> Array:
        """(n,) how many edges begin or end at each node."""
        return self._rows.reduce(partial(_degrees, width=self.width))


class EdgeRows(LocalSource):
    """Blocks of `Edges` among `width` nodes."""

    def __init__(self, ops: Backend, graph: Graph, width: int, first_row: int = 0) -> None:
        self.ops, self.n_rows, self.n_features = ops, len(graph.sources), width
        self._columns = graph.sources, graph.targets, graph.weights
        # Each block gives a sum for every node, so it should have several edges for each.
        most = max(within_limit(ops.block_bytes, share=0.25) // 8, 4 * width)
        budget = Budget(
            within_limit(4 * _EDGE_BYTES * (self.n_rows + width), share=0.5), self.n_rows
        )
        cuts = pairwise(ops.cuts(self.n_rows, most))
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in cuts if b > a]

    def _block(self, span: Span) -> Block:
        edges, length = span.scratch.get("edges"), span.stop - span.start
        if edges is None:
            sources, targets, weights = self._columns
            some, int32 = slice(span.start, span.stop), self.ops.xp.int32
            weights = None if weights is None else self._load(weights[some], self.ops.wide)
            edges = Edges(
                self._load(sources[some], int32), self._load(targets[some], int32), weights
            )
            span.scratch.keep("edges", edges, length * (8 if weights is None else _EDGE_BYTES))
        return Block(edges, None, length, span.start, span.scratch)


def _degrees(ops: Backend, block: Block, *, width: int) -> Array:
    ends = (block._replace(values=Edges(end, end, None)) for end in block.values[:2])
    return sum(out_weights(ops, side, n_nodes=width) for side in ends)


def _in_range(edges: Any, n_nodes: int) -> Any:
    """Only the ratios of one node's weights count, so extreme ones become shares of its largest."""
    if not any(from_parts(lambda graph: graph.has_extremes, edges)):
        return edges

    def largest_of(graph: Any) -> HostArray:
        largest = np.zeros(n_nodes, np.result_type(graph.weights, np.float64))
        np.maximum.at(largest, graph.sources, graph.weights)
        return largest

    largest = reduce(np.maximum, from_parts(largest_of, edges))
    largest[largest == 0] = 1
    return map_parts(lambda g: g._replace(weights=g.weights / largest[g.sources]), edges)


@step
def _inverses(ops: Backend, totals: Array) -> Array:
    return 1 / ops.xp.where(totals > 0, totals, ops.xp.inf)


@step
def _times(ops: Backend, scores: Array, factors: Array) -> Array:
    return scores * factors
