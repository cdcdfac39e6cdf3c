"""Floors under squared distances from tensor cores, reduced before they leave the registers.

The scheme is that of `tenalgos.kernels.shortlist`. The *probes*, centres or queries, are few and
are centred beforehand; the rows are centred as they are loaded.

Tensor cores keep 11 bits of a float32, so each factor is split into a *head* of 11 bits and a
*tail*, and three products are added. Triton's "tf32x3" does the same, but splits the probes anew
for every tile and needs a second accumulator, which spills.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tenalgos.core.backend import Array, DType, tiles
from tenalgos.core.block import Block
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.shortlist import center, origin_of, slack_of
from tenalgos_cupy.addressing import block_arrays, jit, load_points, program_tile, span, tile_count
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.halves import Frame, Halves, kept_halves
from tenalgos_cupy.rough import rough_centers, rough_floors
from tenalgos_cupy.tiles import product_tile

_MOST_FEATURES = 2**14  # beyond this, the slack of tensor cores would separate little
_ROUGH_FEATURES = range(8, 2**13)  # with fewer, near rows are too near for float16 to rank
_ROUGH_GROUP = 4  # with smaller groups, storing the floors costs more than the products
_HEAD_MASK = tl.constexpr(-(2**13))  # clears the bits of a float32 that tensor cores ignore


def product_slack(ops: CupyBackend, dtype: DType, n_features: int) -> float:
    """The portable slack, plus what tensor cores lose in float32. In float64 they are IEEE.

    A tail is below 2**-10 of its factor. Cutting either tail to 11 bits, and leaving out
    tail x tail, each lose under 2**-20 |x y|: 24 eps together. Tensor cores add by truncating to
    the largest exponent, which for each of the 3 d products loses under 2 eps of the sum of all
    |x y|. Twice that sum is at most |x|² + |y|².
    """
    lost = (24 + 6 * n_features) * 2.0**-23 if dtype == ops.xp.float32 else 0.0
    return slack_of(ops, dtype, n_features) + lost


class _Probes(NamedTuple):
    origin: Array  # (d,)
    heads: Array  # (m, d) of the probes less the origin; in float64, the whole of them
    tails: Array | None  # (m, d) in float32
    terms: Array  # (m,) each probe's part of a floor: its squared length, less its allowance
    allowances: Array  # (m,) each probe's part of the error bound
    slack: float


def _prepare(ops: CupyBackend, values: Array, amid: Block, dtype: DType) -> _Probes:
    n_features = values.shape[1]
    origin = ops.cast(origin_of(ops, amid), dtype)
    centered, norms = center(ops, values, origin, dtype)
    heads, tails = ops.contiguous(centered), None
    if dtype == ops.xp.float32:
        heads = (heads.view(ops.xp.int32) & _HEAD_MASK.value).view(dtype)
        tails = ops.contiguous(centered - heads)
    slack = product_slack(ops, dtype, n_features)
    underflow = 16 * n_features * float(ops.xp.finfo(dtype).smallest_normal)
    allowances = slack * norms + underflow
    return _Probes(origin, heads, tails, norms - allowances, allowances, slack)


@jit
def _floors(
    values: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    origin: tl.tensor,
    heads: tl.tensor,
    tails: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    slack: tl.tensor,
    n_features: tl.tensor,
    FEATURES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Floors between the given rows and probes, and the rows' parts of the error bound."""
    dtype = heads.dtype.element_ty
    dots = tl.zeros((rows.shape[0], columns.shape[0]), dtype)
    squares = tl.zeros((rows.shape[0], FEATURES), dtype)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)[None, :]
        points = load_points(values, scale, rows[:, None], features, n_features)
        left = (points - load_points(origin, None, 0, features, n_features)).to(dtype)
        squares += left * left
        right = load_points(heads, None, columns[:, None], features, n_features).T
        if tails is None:
            dots = tl.dot(left, right, dots, input_precision="ieee", out_dtype=dtype)
        else:
            head = (left.to(tl.int32, bitcast=True) & _HEAD_MASK).to(dtype, bitcast=True)
            right_tail = load_points(tails, None, columns[:, None], features, n_features).T
            dots = tl.dot(left - head, right, dots, input_precision="tf32")
            dots = tl.dot(head, right_tail, dots, input_precision="tf32")
            dots = tl.dot(head, right, dots, input_precision="tf32")
    norms = tl.sum(squares, axis=1)
    allowances = slack * norms
    floors = (norms - allowances)[:, None] + tl.load(terms + columns)[None, :] - 2 * dots
    overflows = 8 * norms == float("inf")
    return tl.where(overflows[:, None], 0.0, floors), allowances


@jit
def _guess_centers(
    labels: tl.tensor,
    doubtful: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    origin: tl.tensor,
    heads: tl.tensor,
    tails: tl.tensor,
    terms: tl.tensor,
    allowances: tl.tensor,
    slack: tl.tensor,
    n_rows: tl.tensor,
    length: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of rows past all centres, keeping the two lowest floors."""
    rows, own_rows = span(tl.program_id(0), n_rows, ROWS)
    lowest = tl.full((ROWS,), float("inf"), heads.dtype.element_ty)
    second = lowest
    row_allowances = tl.zeros_like(lowest)
    label = tl.zeros((ROWS,), tl.int32)
    for first in range(0, n_probes, PROBES):
        columns, own_columns = span(first // PROBES, n_probes, PROBES)
        floors, row_allowances = _floors(
            values, scale, rows, origin, heads, tails, terms, columns, slack, n_features, FEATURES
        )
        floors = tl.where(own_columns[None, :], floors, float("inf"))
        best, place = tl.min(floors, axis=1, return_indices=True)
        others = tl.where(tl.arange(0, PROBES)[None, :] == place[:, None], float("inf"), floors)
        second = tl.minimum(tl.minimum(second, tl.min(others, axis=1)), tl.maximum(lowest, best))
        label = tl.where(best < lowest, first + place, label)
        lowest = tl.minimum(lowest, best)
    # The exact key is at most the ceiling, which is negative only if the centre overflows.
    ceiling = lowest + 2 * (row_allowances + tl.load(allowances + label))
    in_doubt = (second <= ceiling) | (ceiling < 0)
    tl.store(labels + rows, tl.where(rows < length, label, 0), own_rows)
    tl.store(doubtful + rows, in_doubt & (rows < length), own_rows)


def guess_centers(ops: CupyBackend, block: Block, centers: Block) -> Any:
    if block.values.shape[1] > _MOST_FEATURES:
        return NotImplemented
    if (halves := _halves_for(ops, block)) is None:
        return _guess_finely(ops, block, centers)
    labels, doubtful = rough_centers(ops, block, *halves, centers)
    (rows,) = ops.xp.nonzero(doubtful)
    if 4 * rows.shape[0] > 3 * block.length:  # which needs no copy
        return _guess_finely(ops, block, centers)
    at_once = ops.tile_rows(block.values[0].nbytes // 4)
    for (some,) in tiles(at_once, [rows]):
        scale = None if block.scale is None else block.scale[some]
        unsettled = as_block(ops.xp.take(block.values, some, axis=0))._replace(scale=scale)
        labels[some], doubtful[some] = _guess_finely(ops, unsettled, centers)
    return labels, doubtful


def _halves_for(ops: CupyBackend, block: Block) -> tuple[Frame, Halves] | None:
    return kept_halves(ops, block) if block.values.shape[1] in _ROUGH_FEATURES else None


def _guess_finely(ops: CupyBackend, block: Block, centers: Block) -> tuple[Array, Array]:
    (n_rows, n_features), dtype = block.values.shape, block.values.dtype
    tile = product_tile(ops.card.capability, dtype.itemsize)
    outputs = ops.output((n_rows,), ops.xp.int32), ops.output((n_rows,), ops.xp.bool)
    inputs = *block_arrays(ops, block), *_prepare(ops, centers.values, centers, dtype)
    sizes = n_rows, block.length, centers.values.shape[0], n_features
    ops.launch(_guess_centers, triton.cdiv(n_rows, tile["ROWS"]), *outputs, *inputs, *sizes, **tile)
    return outputs


@jit
def _group_floors(
    minima: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    origin: tl.tensor,
    heads: tl.tensor,
    tails: tl.tensor,
    terms: tl.tensor,
    slack: tl.tensor,
    size: tl.tensor,
    n_groups: tl.tensor,
    length: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of groups and of queries, one member of every group at a time.

    The minimum is then elementwise, and one compiled variant serves every size of group.
    """
    groups, own_groups, columns, own_columns = program_tile(n_groups, n_probes, ROWS, PROBES)
    lowest = tl.full((ROWS, PROBES), float("inf"), heads.dtype.element_ty)
    for member in range(size):
        rows = tl.minimum(groups * size + member, length - 1)
        floors, _ = _floors(
            values, scale, rows, origin, heads, tails, terms, columns, slack, n_features, FEATURES
        )
        lowest = tl.minimum(lowest, floors)
    lowest = tl.where((groups * size < length)[:, None], lowest, float("inf"))
    own = own_groups[:, None] & own_columns[None, :]
    tl.store(minima + columns[None, :] * n_groups + groups[:, None], lowest, own)


def group_floors(
    ops: CupyBackend, block: Block, queries: Array, *, size: int, p: float, rough: bool = False
) -> Any:
    (n_queries, n_features), dtype = queries.shape, block.values.dtype
    if p != 2 or n_features > _MOST_FEATURES:
        return NotImplemented
    if rough and size >= _ROUGH_GROUP and (halves := _halves_for(ops, block)):
        return rough_floors(ops, block, *halves, queries, size)
    tile = product_tile(ops.card.capability, dtype.itemsize)
    n_groups = triton.cdiv(block.values.shape[0], size)
    minima = ops.output((n_queries, n_groups), dtype)
    origin, heads, tails, terms, _, slack = _prepare(ops, queries, block, dtype)
    inputs = *block_arrays(ops, block), origin, heads, tails, terms, slack
    sizes = size, n_groups, block.length, n_queries, n_features
    ops.launch(
        _group_floors, tile_count(n_groups, n_queries, tile), minima, *inputs, *sizes, **tile
    )
    return minima
