"""Keys by differences, rounded exactly as the reference rounds them, and what is built on them."""

import math
from typing import Any

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.nearest import as_block
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import (
    block_arrays,
    jit,
    load_points,
    program_tile,
    span,
    store_tile,
    tile_count,
)
from tenalgos_cupy.backend import CupyBackend

_ORDERS = 1, 2, math.inf  # any other needs powers, and their guard against overflow


@jit
def _extend(keys: tl.tensor, difference: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """Keys with one more feature."""
    if P == 2:
        keys += difference * difference
    elif P == 1:
        keys += tl.abs(difference)
    else:
        keys = tl.maximum(keys, tl.abs(difference))
    return keys


@jit
def _keys(
    values: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    probes: tl.tensor,
    partners: tl.tensor,
    n_features: tl.tensor,
    P: tl.constexpr,
) -> tl.tensor:
    """float64 keys, in feature order, between rows and probes whose numbers broadcast together."""
    keys = tl.zeros((rows + partners).shape, tl.float64)
    for feature in range(n_features):
        left = load_points(values, scale, rows, feature, n_features).to(tl.float64)
        keys = _extend(keys, left - load_points(probes, None, partners, feature, n_features), P)
    return keys


@jit
def _pair_keys(
    keys: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    probes: tl.tensor,
    rows: tl.tensor,
    partners: tl.tensor,
    n_pairs: tl.tensor,
    n_features: tl.tensor,
    P: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    pairs, own = span(tl.program_id(0), n_pairs, ROWS)
    left, right = tl.load(rows + pairs[:, None]), tl.load(partners + pairs[:, None])
    found = tl.zeros((ROWS,), tl.float64)
    for first in range(0, n_features, 4):  # four features are one load
        features = first + tl.arange(0, 4)[None, :]
        points = load_points(values, scale, left, features, n_features).to(tl.float64)
        apart = points - load_points(probes, None, right, features, n_features)
        even, odd = tl.split(tl.reshape(apart, (ROWS, 2, 2)))
        a, c = tl.split(even)
        b, d = tl.split(odd)
        found = _extend(_extend(_extend(_extend(found, a, P), b, P), c, P), d, P)
    tl.store(keys + pairs, found, own)


def pair_keys(
    ops: CupyBackend, block: Block, rows: Array | None, probes: Array, partners: Array, *, p: float
) -> Any:
    if p not in _ORDERS:
        return NotImplemented
    n_pairs, tile = partners.shape[0], tiles.PAIRS
    rows = ops.arange(n_pairs) if rows is None else ops.cast(rows, ops.index)
    keys = ops.output((n_pairs,), ops.wide)
    inputs = (
        *block_arrays(ops, block),
        ops.contiguous(probes),
        rows,
        ops.cast(partners, ops.index),
    )
    count = triton.cdiv(n_pairs, tile["ROWS"])
    ops.launch(_pair_keys, count, keys, *inputs, n_pairs, probes.shape[1], P=float(p), **tile)
    return keys


def _squares_to(ops: CupyBackend, block: Block, point: Array) -> Array:
    """(rows,) squared distances to one (1, d) point."""
    partners = ops.full((block.values.shape[0],), 0, ops.index)
    return pair_keys(ops, block, None, point, partners, p=2)


def inverse_norms(ops: CupyBackend, values: Array) -> Array:
    squares = _squares_to(ops, as_block(values), ops.full((1, values.shape[1]), 0, ops.wide))
    return ops.xp.where(squares > 0, 1 / ops.xp.sqrt(squares), 0.0)


def closest_keys(ops: CupyBackend, block: Block, closest: Array | None, centers: Array) -> Any:
    if centers.shape[0] > 1:
        return NotImplemented  # the definition goes through `guess_centers` and `pair_keys`
    keys = _squares_to(ops, block, centers)
    return keys if closest is None else ops.xp.minimum(closest, keys)


@jit
def _all_keys(
    keys: tl.tensor,
    values: tl.tensor,
    probes: tl.tensor,
    n_rows: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    P: tl.constexpr,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
) -> None:
    rows, own_rows, columns, own_columns = program_tile(n_rows, n_probes, ROWS, PROBES)
    found = _keys(values, None, rows[:, None], probes, columns[None, :], n_features, P)
    store_tile(keys, found, rows, own_rows, columns, own_columns, n_probes)


def all_keys(ops: CupyBackend, left: Array, right: Array, *, p: float) -> Any:
    if p not in _ORDERS:
        return NotImplemented
    shape, tile = (left.shape[0], right.shape[0]), tiles.ALL_PAIRS
    keys = ops.output(shape, ops.wide)
    inputs = ops.contiguous(left), ops.contiguous(right), *shape, left.shape[1]
    ops.launch(_all_keys, tile_count(*shape, tile), keys, *inputs, P=float(p), **tile)
    return keys


@jit
def _candidate_gains(
    gains: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    probes: tl.tensor,
    weights: tl.tensor,
    closest: tl.tensor,
    n_rows: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
) -> None:
    """Each program writes what its tile of rows gains from each candidate in its tile."""
    rows, own_rows, columns, own_columns = program_tile(n_rows, n_probes, ROWS, PROBES)
    keys = _keys(values, scale, rows[:, None], probes, columns[None, :], n_features, 2)
    falls = tl.maximum(tl.load(closest + rows)[:, None] - keys, 0.0)
    total = tl.sum(tl.load(weights + rows, own_rows, 0.0)[:, None] * falls, axis=0)
    row_tile = tl.min(rows, axis=0) // ROWS
    tl.store(gains + columns * tl.cdiv(n_rows, ROWS) + row_tile, total, own_columns)


def candidate_gains(
    ops: CupyBackend, block: Block, weights: Array | None, closest: Array, candidates: Array
) -> Array:
    n_rows, (n_candidates, n_features), tile = block.values.shape[0], candidates.shape, tiles.GAINS
    gains = ops.output((n_candidates, triton.cdiv(n_rows, tile["ROWS"])), ops.wide)
    wide = (ops.cast(a, ops.wide) for a in (candidates, row_weights(ops, block, weights), closest))
    inputs = *block_arrays(ops, block), *wide, n_rows, n_candidates, n_features
    ops.launch(_candidate_gains, tile_count(n_rows, n_candidates, tile), gains, *inputs, **tile)
    return ops.xp.sum(gains, axis=1)
