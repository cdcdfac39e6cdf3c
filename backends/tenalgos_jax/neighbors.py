"""Nearest rows on the CPU: among all exact keys if many are needed, and in few dimensions by boxes.

Boxes are the leaves of a k-d tree. A query ranks them all, which takes no walk and so no branches.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block, is_data, points_at, widen
from tenalgos.kernels.nearest import SPARE_GROUPS, Neighbors, nearest_among
from tenalgos.kernels.primitives import smallest
from tenalgos.kernels.revise import revise
from tenalgos_jax.differences import LEAST_LANES, exact_keys, suits, with_difference

_RECHECKED_SHARE = 1 / 16  # of the rows: to gather more for each query costs as much as all do
_FEW_FEATURES = 64  # up to here, all keys cost less than the further rounds that ties take
_BOX_ROWS, _BOX_FEATURES = 64, 6
_BOX_QUERIES = 64  # fewer do not repay the sorting


class _Boxes(NamedTuple):
    rows: Array  # (boxes, _BOX_ROWS) int32; those past the block's length are padding
    lows: Array  # (d, boxes) wide
    highs: Array


def k_nearest(ops: Backend, block: Block, queries: Array, limit: float, *, k: int, p: float) -> Any:
    d = queries.shape[1]
    if not suits(ops, p) or d > _BOX_FEATURES or len(queries) < _BOX_QUERIES:
        return NotImplemented
    # About twice the boxes that a ball of k evenly spread rows touches.
    width = SPARE_GROUPS + int(2 * (1 + 1.3 * (k / _BOX_ROWS) ** (1 / d)) ** d)
    if _is_wide(block, width * _BOX_ROWS):
        return NotImplemented
    boxes = block.scratch.get("boxes") or _boxes_of(ops, block)
    block.scratch.keep("boxes", boxes, sum(array.nbytes for array in boxes))

    def search(queries: Array, width: int) -> Any:
        if _is_wide(block, width * _BOX_ROWS):
            return _of_all(ops, block, queries, limit, k=k, p=p)
        found, doubtful = _in_boxes(ops, block, boxes, queries, limit, k=k, p=p, width=width)
        return revise(ops, found, doubtful, lambda again: search(queries[again], 4 * width))

    return search(queries, width)


def nearest_in_groups(
    ops: Backend,
    block: Block,
    queries: Array,
    limit: float,
    k: int,
    p: float,
    size: int,
    width: int,
) -> Any:
    has_ties = width > k + SPARE_GROUPS and queries.shape[1] <= _FEW_FEATURES
    if suits(ops, p) and (has_ties or _is_wide(block, width * size)):
        return _of_all(ops, block, queries, limit, k=k, p=p)
    return NotImplemented


def _is_wide(block: Block, n_rechecked: int) -> bool:
    return n_rechecked >= _RECHECKED_SHARE * len(block.values)


@step
def _of_all(
    ops: Backend, block: Block, queries: Array, limit: float, *, k: int, p: float
) -> Neighbors:
    rows = widen(ops, block.values, block.scale)

    def of_tile(queries: Array) -> Neighbors:
        keys = exact_keys(ops, queries.astype(ops.wide), rows, p=p)
        keys = jnp.where(is_data(ops, block) & (keys <= limit), keys, jnp.inf)
        best = smallest(ops, keys, k=k)
        return Neighbors(jnp.take_along_axis(keys, best, 1), best.astype(ops.index) + block.start)

    return ops.map_tiles(of_tile, max(ops.tile_rows(8 * len(rows)), LEAST_LANES), queries)  # type: ignore[no-any-return]


@step
def _boxes_of(ops: Backend, block: Block) -> _Boxes:
    """Each level sorts the rows of each run of boxes by their widest feature."""
    n_boxes, d = -(-len(block.values) // _BOX_ROWS), block.values.shape[1]
    fan = max(math.ceil(n_boxes ** (0.5 / d)), 4)
    n_levels, row_bits = math.ceil(math.log(n_boxes, fan)), (n_boxes * _BOX_ROWS).bit_length()
    value_bits = 62 - row_bits - n_boxes.bit_length()

    def cells_of(rows: Array) -> Array:
        cells = points_at(ops, block, rows.ravel() % block.length)  # padding copies other rows
        return cells.astype(ops.wide).reshape(*rows.shape, d)

    def split(level: Array, rows: Array) -> Array:
        cells, runs = cells_of(rows), ops.arange(n_boxes) // fan ** (n_levels - level)
        lows = jax.ops.segment_min(cells.min(axis=1), runs, n_boxes)[runs]
        spans = jax.ops.segment_max(cells.max(axis=1), runs, n_boxes)[runs] - lows
        shares = (cells - lows[:, None]) / jnp.where(spans > 0, spans, 1)[:, None]
        shares = jnp.take_along_axis(shares, spans.argmax(axis=1)[:, None, None], axis=2)[..., 0]
        keys = runs[:, None] << value_bits + 1 | (shares * 2.0**value_bits).astype(ops.index)
        packed = jnp.sort(keys << row_bits | rows, axis=None, stable=False)
        return packed.reshape(rows.shape) & (1 << row_bits) - 1

    rows = ops.arange(n_boxes * _BOX_ROWS).reshape(n_boxes, _BOX_ROWS)
    rows = jax.lax.fori_loop(0, n_levels, split, rows)
    rows = rows[np.random.default_rng(0).permutation(n_boxes)]  # XLA selects slowly from runs
    return _Boxes(
        rows.astype(jnp.int32), cells_of(rows).min(axis=1).T, cells_of(rows).max(axis=1).T
    )


@step
def _in_boxes(
    ops: Backend,
    block: Block,
    boxes: _Boxes,
    queries: Array,
    limit: float,
    *,
    k: int,
    p: float,
    width: int,
) -> tuple[Neighbors, Array]:
    """The nearest rows in each query's `width` nearest boxes, and whether others may be nearer."""

    def of_tile(queries: Array) -> tuple[Neighbors, Array]:
        floors: Array = 0.0
        for low, high, cells in zip(boxes.lows, boxes.highs, queries.T[..., None], strict=True):
            floors = with_difference(floors, cells - jnp.clip(cells, low, high), p)
        # XLA selects quickly only in float32, so they are rounded down to that.
        narrow = np.finfo(np.float32)
        floors = jnp.minimum(floors * (1 - 1e-6) - narrow.tiny, narrow.max).astype(jnp.float32)
        ranked = smallest(ops, floors, k=width + 1)
        floor_of_rest = jnp.take_along_axis(floors, ranked[:, width:], axis=1)[:, 0]
        rows = jnp.sort(boxes.rows[ranked[:, :width]].reshape(len(queries), -1))
        found = nearest_among(ops, block, queries, rows.astype(ops.index), limit, k=k, p=p)
        return found, jnp.minimum(found.keys[:, -1], limit) >= floor_of_rest

    at_once = ops.tile_rows(8 * max(len(boxes.rows), 8 * width * _BOX_ROWS))
    return ops.map_tiles(of_tile, at_once, queries)  # type: ignore[no-any-return]
