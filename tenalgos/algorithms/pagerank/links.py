"""A graph's edges as a row source, and the step of a surfer who follows one."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from tenalgos.algorithms.pagerank.graph import Graph
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.memory import Budget, Scratch, within_limit
from tenalgos.kernels.edges import Edges, out_weights, spread

_EDGE_BYTES = 16
_SAFE_WEIGHTS = 1e-15, 1e15  # sums and inverses of these stay within any float type


class Links(LocalSource):
    """Blocks of `Edges`. Nodes are padded to `n_features`, with some that have no edges."""

    def __init__(self, ops: Backend, graph: Graph) -> None:
        self.ops, self.n_rows, self.n_features = (
            ops,
            len(graph.sources),
            ops.padded(len(graph.nodes)),
        )
        self._columns = graph.sources, graph.targets, _in_range(graph)
        # Each block gives a sum for every node, so it should have several edges for each.
        most = max(within_limit(ops.block_bytes, share=0.25) // 8, 4 * self.n_features)
        budget = Budget(
            within_limit(4 * _EDGE_BYTES * (self.n_rows + self.n_features), share=0.5), self.n_rows
        )
        cuts = pairwise(ops.cuts(self.n_rows, most))
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in cuts if b > a]
        totals = ops.full((self.n_features,), 0, ops.wide)
        if self._spans:
            totals = self.reduce(lambda ops, b: out_weights(ops, b, n_nodes=self.n_features))
        self._inverse_totals = _inverses(ops, totals)

    def followed(self, scores: Array) -> Array:
        """(b, n) what each node gets if all share their scores among their edges, by weight."""
        amounts = _times(self.ops, scores, self._inverse_totals)
        return (
            self.reduce(lambda ops, block: spread(ops, block, amounts)) if self._spans else amounts
        )

    @cached_property
    def degrees(self) -> Array:
        """(n,) how many edges begin or end at each node."""

        def of_block(ops: Backend, block: Block) -> Array:
            ends = (block._replace(values=Edges(end, end, None)) for end in block.values[:2])
            return sum(out_weights(ops, side, n_nodes=self.n_features) for side in ends)

        return self.reduce(of_block)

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


def _in_range(graph: Graph) -> HostArray | None:
    """Only the ratios of one node's weights count, so extreme ones become shares of its largest."""
    weights, (least, most) = graph.weights, _SAFE_WEIGHTS
    if weights is None or weights.dtype.kind != "f":
        return weights
    if float(weights.max()) < most and float(weights.min(where=weights > 0, initial=1)) > least:
        return weights
    largest = np.zeros(len(graph.nodes), weights.dtype)
    np.maximum.at(largest, graph.sources, weights)
    relative: HostArray = weights / np.where(largest > 0, largest, 1)[graph.sources]
    return relative


@step
def _inverses(ops: Backend, totals: Array) -> Array:
    return 1 / ops.xp.where(totals > 0, totals, ops.xp.inf)


@step
def _times(ops: Backend, scores: Array, factors: Array) -> Array:
    return scores * factors
