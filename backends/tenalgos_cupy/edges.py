"""Amounts passed along edges with no atomics, so that every run gives the same bits.

The edges are sorted by target, once, and summed as sparse rows. A few nodes have most of the
edges, so rows are cut to a short length, and the sums of their pieces are summed in turn.
"""

from tenalgos.core.backend import Array
from tenalgos.core.block import Block, Entries
from tenalgos.kernels.classes import Linear
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.linear import sparse_scores
from tenalgos_cupy.primitives import chunks_of, sort_by_bin

_LONGEST_ROW = 32


def _stages(ops: CupyBackend, block: Block, n_nodes: int) -> list[Entries]:
    """Sparse matrices whose product has a row for each target and a column for each source."""
    xp, (sources, targets, weights), stages = ops.xp, block.values, []
    order, bounds = sort_by_bin(ops, targets[: block.length], n_nodes)
    data, columns = None if weights is None else xp.take(weights, order), xp.take(sources, order)
    while int(xp.max(bounds[1:] - bounds[:-1])) > _LONGEST_ROW:
        nodes, places, firsts = chunks_of(ops, bounds, _LONGEST_ROW)
        starts = xp.take(bounds, nodes) + _LONGEST_ROW * places
        stages.append(Entries(data, columns, xp.concat([starts, bounds[-1:]])))
        data, columns, bounds = None, ops.arange(nodes.shape[0], xp.int32), firsts
    return [*stages, Entries(data, columns, bounds)]


def spread(ops: CupyBackend, block: Block, amounts: Array) -> Array:
    if (stages := block.scratch.get("stages")) is None:
        stages = _stages(ops, block, amounts.shape[1])
        n_bytes = sum(array.nbytes for stage in stages for array in stage if array is not None)
        block.scratch.keep("stages", stages, n_bytes)
    sums, zeros = amounts.T, ops.full(amounts.shape[:1], 0, ops.wide)
    for stage in stages:
        sums = sparse_scores(ops, stage, Linear(sums, zeros))
    return ops.contiguous(sums.T)
