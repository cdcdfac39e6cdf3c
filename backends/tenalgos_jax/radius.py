"""The pairs that may be within a radius, from floors, with no distance stored or rechecked."""

from typing import Any

from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block, points
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.shortlist import center, origin_of, product_floors

_LEAST_ROWS = 256  # in a tile, for the product to run at full speed


def may_be_within(
    ops: Backend, block: Block, probes: Array, radius: float, *, metric: Metric
) -> Any:
    if metric.p != 2:
        return NotImplemented
    return _under(ops, block, probes, metric.key_above(radius))


@step
def _under(ops: Backend, block: Block, probes: Array, limit: float) -> Array:
    origin = origin_of(ops, block).astype(ops.wide)
    left = center(ops, probes, origin, ops.wide)

    def of_tile(values: Array, scale: Array | None) -> Array:
        right = center(ops, points(ops, values, scale), origin, ops.wide)
        return product_floors(ops, right, left) <= limit

    at_once = max(ops.tile_rows(8 * max(probes.shape)), _LEAST_ROWS)
    return ops.map_tiles(of_tile, at_once, block.values, block.scale).T
