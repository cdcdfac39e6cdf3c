"""A float16 copy of rows, with what is needed to bound the error of its products.

Rows are measured from a point amid the block, in a unit that suits float16. The *spread* of a
row is its squared length or, if that is more, the squared length that its rounding error would be
usual for. So bounds hold for any row, and those that float16 serves badly merely stay in doubt.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block
from tenalgos.kernels.shortlist import origin_of, sample_of
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import block_arrays, jit, load_points, span
from tenalgos_cupy.backend import CupyBackend

USUAL_ERROR = tl.constexpr(2.0**-12)  # of a float16 vector, over its length
_USUAL_BITS = 6  # a usual row's largest cell is under 2 to this power
_LONGEST = tl.constexpr(2.0**30)  # squared length, under which no cell overflows
_WILD = tl.constexpr(2.0**100)  # the spread of a longer row, whose norm is given as 0


class Frame(NamedTuple):
    origin: Array  # (d,)
    unit: float  # a power of two
    spread: float  # of a usual row


class Halves(NamedTuple):
    """Padded to whole tiles: with features of 0, and with rows that are infinitely far."""

    cells: Array  # (rows, width) float16
    norms: Array  # (rows,) float32 squared lengths, from before the rounding
    spreads: Array  # (rows,) float32, at least 1


def kept_halves(ops: CupyBackend, block: Block) -> tuple[Frame, Halves] | None:
    """The block's frame and its copy, or None if its scale is extreme.

    With no room to keep it, the copy serves one call. It is about half of a block, at most all of
    it, and so within what the memory limit leaves for temporary arrays.
    """
    if (kept := block.scratch.get("halves")) is None:
        frame = _frame_of(ops, block)
        if abs(math.log2(frame.unit)) > ops.xp.finfo(block.values.dtype).maxexp // 4:
            return None  # squared units could leave the range of the rows' type
        kept = frame, halve(ops, block, frame)
        block.scratch.keep("halves", kept, sum(array.nbytes for array in kept[1]))
    return kept  # type: ignore[no-any-return]


def _frame_of(ops: CupyBackend, block: Block) -> Frame:
    origin = ops.cast(origin_of(ops, block), block.values.dtype)
    apart = abs(ops.to_host(sample_of(ops, block) - ops.cast(origin, ops.wide)))
    usual = apart[apart.max(axis=1).argsort()[len(apart) // 2]]
    unit = math.ldexp(1, max(math.frexp(usual.max())[1] - _USUAL_BITS, -1022))
    return Frame(origin, unit, max(float(((usual / unit) ** 2).sum()), 1))


@jit
def _halve(
    cells: tl.tensor,
    norms: tl.tensor,
    spreads: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    origin: tl.tensor,
    per_unit: tl.tensor,
    length: tl.tensor,
    n_features: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rows, own = span(tl.program_id(0), length, ROWS)
    squares = tl.zeros((ROWS, FEATURES), tl.float32)
    errors = tl.zeros_like(squares)
    for first in range(0, WIDTH, FEATURES):
        features = first + tl.arange(0, FEATURES)[None, :]
        points = load_points(values, scale, rows[:, None], features, n_features)
        apart = points - load_points(origin, None, 0, features, n_features)
        exact = (apart * tl.load(per_unit)).to(tl.float32)
        rounded = tl.where(exact * exact < _LONGEST, exact, 0.0).to(tl.float16)
        error = exact - rounded.to(tl.float32)
        squares += exact * exact
        errors += error * error
        tl.store(cells + places[:, None] * WIDTH + features, rounded)
    norm = tl.sum(squares, axis=1)
    spread = tl.maximum(tl.maximum(norm, tl.sum(errors, axis=1) / USUAL_ERROR / USUAL_ERROR), 1.0)
    tl.store(norms + places, tl.where(own, tl.where(norm < _LONGEST, norm, 0.0), float("inf")))
    tl.store(spreads + places, tl.where(norm < _LONGEST, spread, _WILD))


def halve(ops: CupyBackend, block: Block, frame: Frame) -> Halves:
    xp, (n_rows, n_features) = ops.xp, block.values.shape
    n_rows, tile = n_rows + -n_rows % tiles.TALLEST, tiles.halving_tile(n_features)
    halves = Halves(
        ops.output((n_rows, tile["WIDTH"]), xp.float16),
        ops.output((n_rows,), xp.float32),
        ops.output((n_rows,), xp.float32),
    )
    per_unit = ops.full((1,), 1 / frame.unit, frame.origin.dtype)
    inputs = *block_arrays(ops, block), frame.origin, per_unit, block.length, n_features
    ops.launch(_halve, triton.cdiv(n_rows, tile["ROWS"]), *halves, *inputs, **tile)
    return halves
