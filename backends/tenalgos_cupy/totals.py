"""Sums by cluster, class or bin with no atomics, so that every run gives the same bits.

The rows are ordered by cluster and each cluster is cut into chunks. Programs sum a chunk each, so
the work is even whether there is one cluster or there are thousands of any sizes. Every cluster
gets one chunk more than its start and end could need, so the host need not ask how many there are.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tenalgos.core.backend import Array, Kernel
from tenalgos.core.block import Block
from tenalgos.kernels.classes import ClassMoments
from tenalgos.kernels.clusters import Totals
from tenalgos.kernels.nearest import as_block
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import block_arrays, jit, load_points, span
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.primitives import sort_by_bin

_CHUNK_ROWS = tl.constexpr(256)
_LEAST_PER_BIN = 16  # with fewer rows, a program for each bin is slower than doubling


class _Chunks(NamedTuple):
    order: Array  # (n,) the rows, by cluster
    bounds: Array  # (k + 1,) where each cluster starts in that order
    firsts: Array  # (k + 1,) and its first chunk
    clusters: Array  # (chunks,)


@jit
def _find_chunk(chunks: _Chunks, chunk: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A chunk's cluster, the address of its rows' numbers, and how many there are: maybe none."""
    cluster = tl.load(chunks.clusters + chunk)
    place = chunk - tl.load(chunks.firsts + cluster)
    start = tl.load(chunks.bounds + cluster) + place * _CHUNK_ROWS
    length = tl.minimum(tl.load(chunks.bounds + cluster + 1) - start, _CHUNK_ROWS)
    return cluster, chunks.order + start, tl.maximum(length, 0).to(tl.int32)


@jit
def _load_members(
    members: tl.tensor, weights: tl.tensor, first: tl.tensor, length: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile of a chunk's rows, their weights, and which are not repeats; all as columns."""
    places = first + tl.arange(0, ROWS)[:, None]
    rows = tl.load(members + tl.minimum(places, length - 1))
    w = tl.full((ROWS, 1), 1, tl.float64) if weights is None else tl.load(weights + rows)
    return rows, w, places < length


@jit
def _chunk_totals(
    totals: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    chunks: _Chunks,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program writes a row of `totals`: its chunk's weight, inertia and residual."""
    chunk = tl.program_id(0).to(tl.int64)
    cluster, members, length = _find_chunk(chunks, chunk)
    out = totals + chunk * (2 + n_features)
    weight = tl.zeros((ROWS, 1), tl.float64)
    inertia = tl.zeros((ROWS, FEATURES), tl.float64)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        center = load_points(centers, None, cluster, features[None, :], n_features).to(tl.float64)
        weight = tl.zeros_like(weight)
        residual = tl.zeros_like(inertia)
        for start in range(0, length, ROWS):
            rows, w, own = _load_members(members, weights, start, length, ROWS)
            offsets = load_points(values, scale, rows, features[None, :], n_features) - center
            w = tl.where(own, w, 0.0)
            weight += w
            residual += w * offsets
            inertia += w * offsets * offsets
        tl.store(out + 2 + features, tl.sum(residual, axis=0), features < n_features)
    tl.store(out, tl.sum(weight))
    tl.store(out + 1, tl.sum(inertia))


@jit
def _chunk_moments(
    totals: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    chunks: _Chunks,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program sums a tile of a chunk's features: as `ClassMoments`, if there are centres."""
    number, across = tl.program_id(0).to(tl.int64), tl.cdiv(n_features, FEATURES)
    chunk, features = number // across, number % across * FEATURES + tl.arange(0, FEATURES)
    cluster, members, length = _find_chunk(chunks, chunk)
    if centers is not None:
        center = load_points(centers, None, cluster, features[None, :], n_features).to(tl.float64)
    first = tl.zeros((ROWS, FEATURES), tl.float64)
    weight, second = tl.zeros_like(first), tl.zeros_like(first)
    for start in range(0, length, ROWS):
        rows, w, counts = _load_members(members, weights, start, length, ROWS)
        points = load_points(values, scale, rows, features[None, :], n_features)
        if centers is None:
            first += tl.where(counts, w * points, 0.0)
        else:
            is_known = counts & (points == points)
            apart = tl.where(is_known, points - center, 0.0)
            weight += tl.where(is_known, w, 0.0)
            first += w * apart
            second += w * apart * apart
    own = features < n_features
    if centers is None:
        tl.store(totals + chunk * n_features + features, tl.sum(first, axis=0), own)
    else:
        out = totals + 3 * chunk * n_features + features
        tl.store(out, tl.sum(weight, axis=0), own)
        tl.store(out + n_features, tl.sum(first, axis=0), own)
        tl.store(out + n_features + n_features, tl.sum(second, axis=0), own)


@jit
def _add_chunks(
    sums: tl.tensor,
    totals: tl.tensor,
    firsts: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program adds up a tile of columns over one cluster's chunks."""
    number, across = tl.program_id(0).to(tl.int64), tl.cdiv(width, FEATURES)
    cluster = number // across
    columns, own = span(number % across, width, FEATURES)
    stop, terms = tl.load(firsts + cluster + 1), tl.zeros((ROWS, FEATURES), tl.float64)
    for first in range(tl.load(firsts + cluster), stop, ROWS):
        chunks = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
        terms += tl.load(totals + chunks * width + columns[None, :], chunks < stop, 0.0)
    tl.store(sums + cluster * width + columns, tl.sum(terms, axis=0), own)


def _chunks_of(ops: CupyBackend, labels: Array, k: int) -> _Chunks:
    order, bounds = sort_by_bin(ops, labels, k)
    firsts = bounds // _CHUNK_ROWS.value + ops.arange(k + 1)
    chunks = ops.arange(labels.shape[0] // _CHUNK_ROWS.value + k)
    return _Chunks(order, bounds, firsts, ops.xp.searchsorted(firsts[1:], chunks, side="right"))


def _sum_chunks(
    ops: CupyBackend,
    program: Kernel,
    block: Block,
    weights: Array | None,
    labels: Array,
    centers: Array | None,
    shape: tuple[int, int],
) -> Array:
    """For each label, the sum of the rows that the program writes for its chunks."""
    (k, width), n_features = shape, block.values.shape[1]
    chunks, tile = _chunks_of(ops, labels[: block.length], k), tiles.totals_tile(n_features)
    n_chunks = chunks.clusters.shape[0]
    per_chunk = 1 if program is _chunk_totals else triton.cdiv(n_features, tile["FEATURES"])
    totals = ops.output((n_chunks, width), ops.wide)
    wide = (None if array is None else ops.cast(array, ops.wide) for array in (weights, centers))
    inputs = *block_arrays(ops, block), *wide, chunks, n_features
    ops.launch(program, n_chunks * per_chunk, totals, *inputs, **tile)
    sums, tile = ops.output(shape, ops.wide), tiles.chunk_sums_tile(width)
    count = k * triton.cdiv(width, tile["FEATURES"])
    ops.launch(_add_chunks, count, sums, totals, chunks.firsts, width, **tile)
    return sums


def cluster_totals(
    ops: CupyBackend, block: Block, weights: Array | None, labels: Array, centers: Array
) -> Totals:
    k, n_features = centers.shape
    sums = _sum_chunks(ops, _chunk_totals, block, weights, labels, centers, (k, 2 + n_features))
    return Totals(weight=sums[:, 0], residual=sums[:, 2:], inertia=sums[:, 1])


def class_moments(
    ops: CupyBackend, block: Block, weights: Array | None, labels: Array, origins: Array
) -> ClassMoments:
    k, d = origins.shape
    sums = _sum_chunks(ops, _chunk_moments, block, weights, labels, origins, (k, 3 * d))
    return ClassMoments(sums[:, :d], sums[:, d : 2 * d], sums[:, 2 * d :])


def class_sums(
    ops: CupyBackend, block: Block, weights: Array | None, labels: Array, *, k: int
) -> Array:
    shape = k, block.values.shape[1]
    return _sum_chunks(ops, _chunk_moments, block, weights, labels, None, shape)


def scatter_add(ops: CupyBackend, bins: Array, values: Array, *, n_bins: int) -> Any:
    if bins.shape[0] < _LEAST_PER_BIN * n_bins or values.dtype.kind != "f":
        return NotImplemented
    return class_sums(ops, as_block(values), None, bins, k=n_bins)
