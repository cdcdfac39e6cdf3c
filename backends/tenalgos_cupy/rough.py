"""Rough floors under squared distances, from one float16 product: a sixth of the work of fine ones.

With spreads X and Y, rounding moves 2 x·y by at most 4 `USUAL_ERROR` √(X Y). That is at most
2 `USUAL_ERROR` (b X + Y / b) for any *balance* b, so each side takes a share of its spread off its
norm, and the floor is two such terms less twice the product. The best b is √(Y / X).

A program holds one tile, and the other side's tiles stream past it.
"""

import math

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.shortlist import slack_of
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.halves import USUAL_ERROR, Frame, Halves, halve

_RUN_TILES = 64  # that stream past one program of `_rough_floors`, unless a group is longer


def _share(ops: CupyBackend, n_features: int, balance: float) -> float:
    """The part of its spread that a row gives up.

    To the rounding of the cells, this adds that of float32, and under 2 eps for each product that
    tensor cores add. The factor covers the product of two errors, and the spreads' own rounding.
    """
    in_float32 = slack_of(ops, ops.xp.float32, n_features) + (2 * n_features + 16) * 2.0**-23
    return 1.01 * (2 * float(USUAL_ERROR.value) * balance + in_float32)


@jit
def _load_cells(
    cells: tl.tensor, ROWS: tl.constexpr, FEATURES: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    starts = tl.arange(0, ROWS).to(tl.int64)[:, None] * WIDTH
    return tl.load(cells + (starts + tl.arange(0, FEATURES)[None, :]))


@jit
def _partial_floors(
    leading: tl.tensor,
    held: tl.tensor,
    streamed: tl.tensor,
    terms: tl.tensor,
    tile: tl.tensor,
    STREAMED: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Floors to a streamed tile, less the terms of the held one, whose `leading` cells are here."""
    HELD: tl.constexpr = leading.shape[0]
    FEATURES: tl.constexpr = leading.shape[1]
    start = tl.cast(tile, tl.int64) * STREAMED
    streamed += start * WIDTH
    own_terms = tl.load(terms + start + tl.arange(0, STREAMED))
    if WIDTH == FEATURES:
        dots = tl.dot(leading, _load_cells(streamed, STREAMED, FEATURES, WIDTH).T)
    else:
        dots = tl.zeros((HELD, STREAMED), tl.float32)
        for first in range(0, WIDTH, FEATURES):
            right = _load_cells(streamed + first, STREAMED, FEATURES, WIDTH)
            dots = tl.dot(_load_cells(held + first, HELD, FEATURES, WIDTH), right.T, dots)
    return tl.fma(dots, -2.0, own_terms[None, :])


@jit
def _two_lowest(floors: tl.tensor, columns: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each row's lowest floor, its column, and the next lowest, with no branch or select.

    The last bits of a floor make way for its column, and the bits compare as integers. That puts
    negative floors in reverse order, but two of those leave a row in doubt anyway.
    """
    COLUMNS: tl.constexpr = floors.shape[1]
    keys = floors.to(tl.int32, bitcast=True) & -COLUMNS | columns[None, :]
    lowest = tl.min(keys, axis=1)
    above = (keys + ~lowest[:, None]).to(tl.uint32, bitcast=True)  # the lowest wraps to the top
    second = tl.min(above, axis=1).to(tl.int32, bitcast=True) - ~lowest
    return (
        (lowest & -COLUMNS).to(tl.float32, bitcast=True),
        lowest & COLUMNS - 1,
        (second & -COLUMNS).to(tl.float32, bitcast=True),
    )


@jit
def _rough_centers(
    labels: tl.tensor,
    doubtful: tl.tensor,
    cells: tl.tensor,
    norms: tl.tensor,
    spreads: tl.tensor,
    centers: tl.tensor,
    terms: tl.tensor,
    allowances: tl.tensor,
    share: tl.tensor,
    n_rows: tl.tensor,
    length: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of rows past all centres, keeping the two lowest floors."""
    start = tl.program_id(0).to(tl.int64) * HELD
    rows, held = start + tl.arange(0, HELD), cells + start * WIDTH
    leading = _load_cells(held, HELD, FEATURES, WIDTH)
    columns = tl.minimum(tl.arange(0, STREAMED), k)  # as constants, they would cost an instruction
    row_allowances = share * tl.load(spreads + rows)
    row_terms = tl.load(norms + rows) - row_allowances
    lowest = tl.full((HELD,), float("inf"), tl.float32)
    second, label = lowest, tl.zeros((HELD,), tl.int32)
    for tile in range(tl.cdiv(k, STREAMED)):
        floors = _partial_floors(leading, held, centers, terms, tile, STREAMED, WIDTH)
        best, place, runner_up = _two_lowest(floors + row_terms[:, None], columns)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(lowest, best))
        label = tl.where(
            best < lowest, (tl.cast(tile, tl.int64) * STREAMED).to(tl.int32) + place, label
        )
        lowest = tl.minimum(lowest, best)
    cleared = tl.abs(lowest) * (STREAMED * 2.0**-22)
    ceiling = lowest + cleared + 2 * (row_allowances + tl.load(allowances + label))
    tl.store(labels + rows, tl.where(rows < length, label, 0), rows < n_rows)
    tl.store(doubtful + rows, (second <= ceiling) & (rows < length), rows < n_rows)


def rough_centers(
    ops: CupyBackend, block: Block, frame: Frame, rows: Halves, centers: Block
) -> tuple[Array, Array]:
    xp, (k, n_features), n_rows = ops.xp, centers.values.shape, block.values.shape[0]
    probes, tile = halve(ops, centers, frame), tiles.rough_centers_tile(ops.card, n_features, k)
    usual = sorted(ops.to_host(probes.spreads[:k]))[k // 2]
    balance = min(max(math.sqrt(usual / frame.spread), 1 / 16), 16)
    allowances = _share(ops, n_features, 1 / balance) * probes.spreads
    outputs = ops.output((n_rows,), xp.int32), ops.output((n_rows,), xp.bool)
    inputs = *rows, probes.cells, probes.norms - allowances, allowances
    sizes = n_rows, block.length, k
    arguments = *outputs, *inputs, _share(ops, n_features, balance), *sizes
    ops.launch(_rough_centers, triton.cdiv(n_rows, tile["HELD"]), *arguments, **tile)
    return outputs


@jit
def _rough_floors(
    minima: tl.tensor,
    cells: tl.tensor,
    terms: tl.tensor,
    queries: tl.tensor,
    query_terms: tl.tensor,
    squared_unit: tl.tensor,
    n_queries: tl.tensor,
    n_groups: tl.tensor,
    n_tiles: tl.tensor,
    run_tiles: tl.tensor,
    group_tiles: tl.tensor,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of queries past a run of rows. Neighbours share the rows.

    A tile of rows holds some `GROUPS`, or a group has some `group_tiles`; the other number is 1.
    """
    number, across = tl.program_id(0).to(tl.int64), tl.cdiv(n_queries, HELD)
    probes = number % across * HELD + tl.arange(0, HELD)
    held = queries + number % across * HELD * WIDTH
    leading = _load_cells(held, HELD, FEATURES, WIDTH)
    own_terms, factor = tl.load(query_terms + probes)[:, None], tl.load(squared_unit)
    lowest = tl.full((HELD, GROUPS), float("inf"), tl.float32)
    start = (number // across * run_tiles).to(tl.int32)
    for tile in range(start, tl.minimum(start + run_tiles, n_tiles)):
        floors = _partial_floors(leading, held, cells, terms, tile, STREAMED, WIDTH)
        by_group = tl.reshape(floors, (HELD, GROUPS, STREAMED // GROUPS))
        lowest = tl.minimum(lowest, tl.min(by_group, axis=2))
        groups = tl.cast(tile // group_tiles, tl.int64) * GROUPS + tl.arange(0, GROUPS)[None, :]
        ends = ((tile + 1) & (group_tiles - 1) == 0) | (tile + 1 == n_tiles)
        own = (probes[:, None] < n_queries) & (groups < n_groups) & ends
        tl.store(minima + probes[:, None] * n_groups + groups, (lowest + own_terms) * factor, own)
        lowest = tl.where(ends, float("inf"), lowest)


def rough_floors(
    ops: CupyBackend, block: Block, frame: Frame, rows: Halves, queries: Array, size: int
) -> Array:
    (n_queries, n_features), (n_rows, _), dtype = (
        queries.shape,
        block.values.shape,
        frame.origin.dtype,
    )
    probes, share = halve(ops, as_block(queries), frame), _share(ops, n_features, 1)
    tile = tiles.rough_floors_tile(ops.card, n_features, n_queries)
    n_groups, n_tiles = triton.cdiv(n_rows, size), triton.cdiv(n_rows, tile["STREAMED"])
    group_tiles, groups = triton.cdiv(size, tile["STREAMED"]), triton.cdiv(tile["STREAMED"], size)
    run_tiles = max(_RUN_TILES, group_tiles)
    minima = ops.output((n_queries, n_groups), dtype)
    sides = (a for side in (rows, probes) for a in (side.cells, side.norms - share * side.spreads))
    sizes = n_queries, n_groups, n_tiles, run_tiles, group_tiles
    arguments = minima, *sides, ops.full((1,), frame.unit**2, dtype), *sizes
    count = triton.cdiv(n_queries, tile["HELD"]) * triton.cdiv(n_tiles, run_tiles)
    ops.launch(_rough_floors, count, *arguments, GROUPS=groups, **tile)
    return minima
