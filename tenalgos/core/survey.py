"""The check of a block's cells, for algorithms that allow missing ones."""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, kernel, step
from tenalgos.core.block import Block, Entries, cells_of
from tenalgos.core.checks import check_magnitude


class Survey(NamedTuple):
    largest: float  # magnitude
    has_missing: bool


@kernel
def cell_range(ops: Backend, block: Block) -> Array:
    """(3,) the lowest and the highest of 0 and the cells that are not NaN; and 1 if any is NaN.

    A fused kernel that has read the block may have kept this, so ask after using a block.
    """
    found = _extremes(ops, cells_of(block))
    return _without_missing(ops, cells_of(block)) if ops.to_host(found)[2] else found


@step
def _extremes(ops: Backend, cells: Array) -> Array:
    """With no temporary array. A sum is NaN if a cell is, whatever a library's max makes of it."""
    xp = ops.xp
    may_be_missing = ops.cast(xp.isnan(xp.sum(cells)), cells.dtype)
    return xp.stack(
        [xp.minimum(xp.min(cells), 0.0), xp.maximum(xp.max(cells), 0.0), may_be_missing]
    )


@step
def _without_missing(ops: Backend, cells: Array) -> Array:
    xp = ops.xp

    def of_tile(cells: Array) -> tuple[Array, Array]:
        missing = xp.isnan(cells)
        return _extremes(ops, xp.where(missing, 0.0, cells))[None, :2], xp.any(missing)[None]

    ends, missing = ops.map_tiles(of_tile, ops.tile_rows(16 * math.prod(cells.shape[1:])), cells)
    return xp.stack([xp.min(ends), xp.max(ends), ops.cast(xp.any(missing), cells.dtype)])


def survey(
    ops: Backend, block: Block, *, non_negative: bool = False, any_size: bool = False
) -> Survey:
    """Refuse a block of X with a cell that is infinite.

    Args:
        non_negative: Refuse a negative cell too.
        any_size: Allow cells too large to square.
    """
    lowest, highest, missing = ops.to_host(cell_range(ops, block)).tolist()
    largest = max(-lowest, highest)
    if largest == math.inf:
        place = _place_of(ops, block, np.isinf(ops.to_host(cells_of(block))))
        raise ValueError(f"Input X contains infinity at {place}; use NaN for a missing value.")
    if non_negative and lowest < 0:
        place = _place_of(ops, block, ops.to_host(cells_of(block)) < 0)
        raise ValueError(
            f"Negative values in data passed as X, at {place}; they must be 0 or more."
        )
    if not any_size:
        check_magnitude(largest, "X", may_be_tiny=True)
    return Survey(largest, bool(missing))


def _place_of(ops: Backend, block: Block, flags: HostArray) -> str:
    """Where in the input the first flagged one of the block's `cells_of` is."""
    if isinstance(block.values, Entries):
        entry = flags.argmax()
        row = int(np.searchsorted(ops.to_host(block.values.bounds), entry, "right")) - 1
        column = int(ops.to_host(block.values.columns)[entry])
    else:
        row, column = divmod(int(flags.argmax()), flags.shape[1])
    return f"row {block.start + row}, column {column}"
