"""The range of a block's cells in one read, where CuPy's reductions take one each."""

import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block, cells_of
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit
from tenalgos_cupy.backend import CupyBackend


@jit
def _ranges(
    ends: tl.tensor, cells: tl.tensor, n_runs: tl.tensor, n_last: tl.tensor, RUN: tl.constexpr
) -> None:
    """`ends` is (3, runs): the negated lowest cell, the highest, and 1 if any is NaN."""
    run = tl.program_id(0).to(tl.int64)
    places = tl.arange(0, RUN)
    values = tl.load(cells + run * RUN + places, (places < n_last) | (run < n_runs - 1), 0.0)
    known = tl.where(values == values, values, 0.0)
    tl.store(ends + run, tl.maximum(-tl.min(known), 0.0))
    tl.store(ends + n_runs + run, tl.maximum(tl.max(known), 0.0))
    tl.store(ends + n_runs + n_runs + run, tl.max((values != values).to(known.dtype)))


def _ends(ops: CupyBackend, cells: Array) -> Array:
    n_full, n_last = divmod(cells.size - 1, tiles.RANGES["RUN"])
    ends = ops.output((3, n_full + 1), cells.dtype)
    arguments = ends, ops.contiguous(cells), n_full + 1, n_last + 1
    ops.launch(_ranges, n_full + 1, *arguments, **tiles.RANGES)
    return ops.xp.max(ends, axis=1)


def cell_range(ops: CupyBackend, block: Block) -> Array:
    if cells_of(block).size == 0:
        return NotImplemented
    ends = _ends(ops, cells_of(block))
    ends[0] *= -1
    return ends


def largest_magnitude(ops: CupyBackend, values: Array) -> Array:
    below, above, is_missing = ops.xp.unstack(_ends(ops, values))
    return ops.xp.where(is_missing > 0, ops.xp.inf, ops.xp.maximum(below, above))
