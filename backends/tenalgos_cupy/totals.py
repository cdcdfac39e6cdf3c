"""Sums by cluster or class with no atomics, so that every run gives the same bits.

The rows are ordered by cluster and each cluster is cut into chunks. Programs sum a chunk each, so
the work is even whether there is one cluster or there are thousands of any sizes.
"""

import triton
import triton.language as tl

from tenalgos.core.backend import Array, Kernel
from tenalgos.core.block import Block
from tenalgos.kernels.classes import ClassMoments
from tenalgos.kernels.clusters import Totals, row_weights
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import block_arrays, jit, load_points, span
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.primitives import chunks_of, scatter_add, sort_by_bin

_CHUNK_ROWS = 256


@jit
def _load_members(
    members: tl.tensor, weights: tl.tensor, tile: tl.tensor, length: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile of a chunk's rows and their weights, as columns. Repeats weigh nothing."""
    places, own = span(tile, length, ROWS)
    rows = tl.load(members + places)[:, None]
    return rows, tl.load(weights + rows, own[:, None], 0.0)


@jit
def _chunk_totals(
    totals: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    order: tl.tensor,
    clusters: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program writes a row of `totals`: its chunk's weight, inertia and residual."""
    chunk = tl.program_id(0).to(tl.int64)
    cluster, length = tl.load(clusters + chunk), tl.load(lengths + chunk)
    members = order + tl.load(starts + chunk)
    out = totals + chunk * (2 + n_features)
    weight = tl.zeros((ROWS, 1), tl.float64)
    inertia = tl.zeros((ROWS, FEATURES), tl.float64)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        center = load_points(centers, None, cluster, features[None, :], n_features)
        weight = tl.zeros_like(weight)
        residual = tl.zeros_like(inertia)
        for tile in range(tl.cdiv(length, ROWS)):
            rows, w = _load_members(members, weights, tile, length, ROWS)
            offsets = load_points(values, scale, rows, features[None, :], n_features) - center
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
    order: tl.tensor,
    clusters: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program sums a tile of a chunk's features: as `ClassMoments`, if there are centres."""
    number, across = tl.program_id(0).to(tl.int64), tl.cdiv(n_features, FEATURES)
    chunk, features = number // across, number % across * FEATURES + tl.arange(0, FEATURES)
    members, length = order + tl.load(starts + chunk), tl.load(lengths + chunk)
    if centers is not None:
        cluster = tl.load(clusters + chunk)
        center = load_points(centers, None, cluster, features[None, :], n_features)
    first = tl.zeros((ROWS, FEATURES), tl.float64)
    weight, second = tl.zeros_like(first), tl.zeros_like(first)
    for tile in range(tl.cdiv(length, ROWS)):
        rows, w = _load_members(members, weights, tile, length, ROWS)
        points = load_points(values, scale, rows, features[None, :], n_features)
        if centers is None:
            first += w * points
        else:
            apart = tl.where(points == points, points - center, 0.0)
            weight += tl.where(points == points, w, 0.0)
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


def _chunks(ops: CupyBackend, bounds: Array) -> tuple[Array, Array, Array]:
    """The cluster, start and length of each chunk, given where each cluster starts and ends."""
    xp = ops.xp
    clusters, places, _ = chunks_of(ops, bounds, _CHUNK_ROWS)
    starts = xp.take(bounds, clusters) + _CHUNK_ROWS * places
    return clusters, starts, xp.minimum(xp.take(bounds[1:], clusters) - starts, _CHUNK_ROWS)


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
    order, bounds = sort_by_bin(ops, labels, k)
    clusters, starts, lengths = _chunks(ops, bounds)
    n_chunks = clusters.shape[0]
    per_chunk = 1 if program is _chunk_totals else triton.cdiv(n_features, tiles.TOTALS["FEATURES"])
    totals = ops.output((n_chunks, width), ops.wide)
    weights = row_weights(ops, block, weights)
    wide = (None if array is None else ops.cast(array, ops.wide) for array in (weights, centers))
    inputs = *block_arrays(ops, block), *wide, order, clusters, starts, lengths, n_features
    ops.launch(program, n_chunks * per_chunk, totals, *inputs, **tiles.TOTALS)
    return scatter_add(ops, clusters, totals, n_bins=k)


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
