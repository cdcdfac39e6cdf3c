"""Exact nearest rows: shortlist by floors, recheck by differences, and widen until certain."""

import math
from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, Kernel, kernel, leafwise, step, tiles
from tenalgos.core.block import Block, points_at
from tenalgos.core.memory import Scratch
from tenalgos.kernels.distance import pair_keys
from tenalgos.kernels.primitives import smallest
from tenalgos.kernels.revise import revise
from tenalgos.kernels.shortlist import group_floors, guess_centers

_LEAST_QUERY_BYTES = 2**12  # keeps a batch of queries narrow enough for tall tiles of rows
SPARE_GROUPS = 2  # in the first round, which alone is rough


class Neighbors(NamedTuple):
    keys: Array  # (m, k) exact and ascending, in the wide type
    rows: Array  # (m, k) row numbers in the whole input; equal keys by lowest row


def as_block(values: Array) -> Block:
    return Block(values, None, values.shape[0], 0, Scratch())


@kernel
def nearest_center(ops: Backend, block: Block, centers: Array) -> Array:
    """(rows,) int32 numbers of the nearest of the (k, d) centres; of equals, the lowest."""
    among = as_block(centers)

    def exactly(rows: Array) -> Array:
        return _first(ops, k_nearest(ops, among, points_at(ops, block, rows), math.inf, k=1, p=2))

    return revise(ops, *guess_centers(ops, block, among), exactly)


@step
def _first(ops: Backend, found: Neighbors) -> Array:
    return found.rows[:, 0]


@kernel
def k_nearest(
    ops: Backend, block: Block, queries: Array, limit: float, *, k: int, p: float
) -> Neighbors:
    """The k rows of the block nearest to each of the (m, d) queries; k <= block.length.

    A place that no row with a key up to `limit` fills has the key infinity, and any row.
    """
    n_rows, n_features = block.values.shape
    width = k + SPARE_GROUPS
    # Larger groups leave fewer floors to select from, and more rows to recheck.
    size = 1 << int(math.log2(max(n_rows / (width * n_features), 1)) / 2)
    return nearest_in_groups(ops, block, queries, limit, k, p, size, width)


@kernel
def nearest_in_groups(
    ops: Backend,
    block: Block,
    queries: Array,
    limit: float,
    k: int,
    p: float,
    size: int,
    width: int,
) -> Neighbors:
    """Recheck the `width` most promising groups, and more for queries that they do not settle."""
    n_groups = -(-block.values.shape[0] // size)
    width = min(width, n_groups)
    batch = ops.tile_rows(max(n_groups, 8 * width * size, _LEAST_QUERY_BYTES))
    batches = (
        _shortlist(ops, block, some, limit, k=k, p=p, size=size, width=width)
        for (some,) in tiles(batch, [queries])
    )
    keys, rows, doubtful = leafwise(lambda *parts: ops.xp.concat(parts), *batches)

    def more_widely(unsettled: Array) -> Neighbors:
        again = ops.xp.take(queries, unsettled, axis=0)
        return nearest_in_groups(ops, block, again, limit, k, p, size, 8 * width)

    found: Neighbors = revise(ops, Neighbors(keys, rows), doubtful, more_widely)
    return found


@step
def _shortlist(
    ops: Backend,
    block: Block,
    queries: Array,
    limit: float,
    *,
    k: int,
    p: float,
    size: int,
    width: int,
) -> tuple[Array, Array, Array]:
    xp, n_queries = ops.xp, queries.shape[0]
    complete = width * size >= block.values.shape[0]
    if complete:
        groups = xp.broadcast_to(ops.arange(width), (n_queries, width))
    else:
        floors = group_floors(ops, block, queries, size=size, p=p, rough=width <= k + SPARE_GROUPS)
        ranked = ops.cast(smallest(ops, floors, k=width + 1), ops.index)
        floor_of_rest = xp.take_along_axis(floors, ranked[:, width:], axis=1)[:, 0]
        groups = xp.sort(ranked[:, :width], axis=1)  # in row order, for the tie rule

    rows = xp.reshape(groups[:, :, None] * size + ops.arange(size), (n_queries, -1))
    keys, rows = nearest_among(ops, block, queries, rows, limit, k=k, p=p)
    if complete:
        return keys, rows, ops.full((n_queries,), False, xp.bool)
    return keys, rows, xp.minimum(keys[:, -1], limit) >= ops.cast(floor_of_rest, ops.wide)


def nearest_among(
    ops: Backend,
    block: Block,
    queries: Array,
    rows: Array,
    limit: float,
    k: int,
    p: float,
    measure: Kernel = pair_keys,
) -> Neighbors:
    """`k_nearest` among each query's (m, c) ascending `rows`, of which some may be past the end."""
    xp, real = ops.xp, rows < block.length
    partners = ops.arange(math.prod(rows.shape)) // rows.shape[1]
    keys = measure(ops, block, xp.reshape(xp.where(real, rows, 0), (-1,)), queries, partners, p=p)
    keys = xp.reshape(keys, rows.shape)
    keys = xp.where(real & (keys <= limit), keys, xp.inf)
    return keep_nearest(ops, Neighbors(keys, rows + block.start), k)


def keep_nearest(ops: Backend, found: Neighbors, k: int) -> Neighbors:
    """The k best of each query's candidates, among which equal keys must be in row order."""
    best = smallest(ops, found.keys, k=min(k, found.keys.shape[1]))
    return Neighbors(*(ops.xp.take_along_axis(array, best, axis=1) for array in found))


@step
def merge_nearest(ops: Backend, earlier: Neighbors, later: Neighbors, *, k: int) -> Neighbors:
    """The k best of the neighbours found among earlier and among later rows."""
    return keep_nearest(ops, leafwise(lambda *a: ops.xp.concat(a, axis=1), earlier, later), k)
