"""The sparse matrix-vector product of a graph, as amounts that pass along its edges."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, is_data
from tenalgos.kernels.primitives import scatter_add


class Edges(NamedTuple):
    """The values of a block of edges, which are in no order."""

    sources: Array  # (edges,) int32
    targets: Array
    weights: Array | None  # (edges,) wide; None if all are 1

    @property
    def shape(self) -> tuple[int]:
        return (self.sources.shape[0],)


@kernel
@step
def spread(ops: Backend, block: Block, amounts: Array) -> Array:
    """(b, n) wide sums, over the edges into each node, of weight x the amount at their source."""
    xp, (sources, targets, weights) = ops.xp, block.values
    by_node, n_nodes = ops.contiguous(amounts.T), amounts.shape[1]
    weights = ops.cast(is_data(ops, block), ops.wide) if weights is None else weights

    def of_tile(sources: Array, targets: Array, weights: Array) -> Array:
        passed = xp.take(by_node, sources, axis=0) * weights[:, None]
        return scatter_add(ops, targets, passed, n_bins=n_nodes)

    at_once = max(ops.tile_rows(8 * amounts.shape[0]), 4 << n_nodes.bit_length())
    return ops.sum_tiles(of_tile, at_once, sources, targets, weights).T


@kernel
@step
def out_weights(ops: Backend, block: Block, *, n_nodes: int) -> Array:
    """(n,) wide sums of the weights of the edges from each node."""
    sources, _, weights = block.values
    weights = ops.cast(is_data(ops, block), ops.wide) if weights is None else weights
    return scatter_add(ops, sources, weights[:, None], n_bins=n_nodes)[:, 0]


@kernel
@step
def restart_step(
    ops: Backend, scores: Array, followed: Array, restart: Array, damping: float
) -> tuple[Array, Array, Array]:
    """The next (b, n) scores, their change, and (b,) its size in L1.

    Whatever does not follow an edge restarts, the scores of nodes with no edges included.
    `restart` is (b, n), or (1, 1) if it is the same for every node.
    """
    xp = ops.xp
    lost = 1 - damping * xp.sum(followed, axis=1, keepdims=True)
    following = damping * followed + lost * restart
    change = following - scores
    return following, change, xp.sum(xp.abs(change), axis=1)
