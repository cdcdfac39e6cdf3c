"""The distance kernels for a block that may be of `Entries`.

Each is the kernel of its name, with a form for such blocks in which work follows the stored cells.
Rough keys decide what they can, and the rest is measured exactly.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from tenalgos.core.backend import Array, Backend, DType, Kernel, leafwise, step, tiles
from tenalgos.core.block import Block, Entries, Packed, is_data, probes_at, row_of_each
from tenalgos.kernels import clusters, distance, nearest, pairwise
from tenalgos.kernels.classes import sparse_class_sums
from tenalgos.kernels.clusters import Totals, row_weights
from tenalgos.kernels.metric import Metric, metric_named
from tenalgos.kernels.primitives import dots, scatter_add, smallest
from tenalgos.kernels.revise import revise
from tenalgos.kernels.stored_keys import (
    CANCELLED,
    Points,
    batch_size,
    errors_of,
    exact_keys,
    floors_of,
    most_bytes,
    on_dense_rows,
    packed_if_sparse,
    points_of,
    rough_keys,
    scaled_entries,
)

_PRODUCTS_PER_KEY = 64  # of dense rows, in the time that one exact key takes


class _Leaders(NamedTuple):
    """Of each row, among the centres so far."""

    labels: Array
    ceilings: Array  # above the key of that centre
    lowest: Array  # its floor
    second: Array  # the next lowest floor


def _unless_dense(dense: Kernel) -> Callable[[Kernel], Kernel]:
    def decorate(of_entries: Kernel) -> Kernel:
        @wraps(of_entries)
        def run(ops: Backend, block: Block, *data: Any, **constants: Any) -> Any:
            chosen = of_entries if isinstance(block.values, Entries) else dense
            return chosen(ops, block, *data, **constants)

        return run

    return decorate


pair_keys = _unless_dense(distance.pair_keys)(exact_keys)


def _in_batches(ops: Backend, block: Block, probes: Array, function: Kernel, axis: int = 0) -> Any:
    parts = [function(*batch) for batch in tiles(batch_size(ops, block, probes), [probes])]
    return parts[0] if len(parts) == 1 else leafwise(lambda *a: ops.xp.concat(a, axis=axis), *parts)


def _keys(ops: Backend, block: Block, probes: Array, p: float = 2) -> Array:
    """(rows, m) keys that have lost few digits."""
    m, metric = probes.shape[0], metric_named("sqeuclidean" if p == 2 else "manhattan")

    def by_pair(pairs: Array) -> Array:
        return exact_keys(ops, block, pairs // m, probes, pairs % m, p=p)

    def by_row(rows: Array) -> Array:
        whole = partial(pairwise.distance_matrix, ops, probes=probes, metric=metric, dtype=ops.wide)
        return on_dense_rows(ops, block, whole, probes.shape[1], rows)

    keys, lone_pairs, crowded_rows = _flat_keys(ops, block, probes, p=p)
    keys = ops.xp.reshape(revise(ops, keys, lone_pairs, by_pair), (-1, m))
    return revise(ops, keys, crowded_rows, by_row)


@step
def _flat_keys(ops: Backend, block: Block, probes: Array, *, p: float) -> tuple[Array, ...]:
    """Also which keys have cancelled, but for the rows that have so many that all are redone."""
    xp, (keys, sums) = ops.xp, rough_keys(ops, points_of(ops, block, p=p), probes, p)
    cancelled = (keys < CANCELLED * sums) & is_data(ops, block)[:, None]
    is_crowded = xp.count_nonzero(cancelled, axis=1) > 1 + probes.shape[0] // _PRODUCTS_PER_KEY
    is_crowded &= not isinstance(probes, Packed)
    return xp.reshape(keys, (-1,)), xp.reshape(cancelled & ~is_crowded[:, None], (-1,)), is_crowded


@_unless_dense(pairwise.distance_matrix)
def distance_matrix(
    ops: Backend, block: Block, probes: Array, *, metric: Metric, dtype: DType
) -> Array:
    def of_batch(some: Array) -> Array:
        keys = _keys(ops, block, some, metric.p)
        return pairwise.as_distances(ops, keys, block.scale, some, metric=metric, dtype=dtype)

    if isinstance(probes, Packed):
        return _in_batches(ops, block, probes, of_batch, axis=1)
    return of_batch(probes)


@_unless_dense(pairwise.within_radius)
def within_radius(
    ops: Backend, block: Block, probes: Array, radius: float, *, metric: Metric
) -> pairwise.Near:
    def flags_of(some: Array) -> Array:
        return floors_of(ops, block, some, p=metric.p) <= metric.key_above(radius)

    probes = packed_if_sparse(ops, probes)
    flags = _in_batches(ops, block, probes, flags_of)
    return pairwise.near_among(ops, block, probes, flags, radius, metric, exact_keys)


@_unless_dense(nearest.nearest_center)
def nearest_center(ops: Backend, block: Block, centers: Array) -> Array:
    points, leaders, (k, n_features) = points_of(ops, block), None, centers.shape
    at_once = max(most_bytes(ops) // (64 * block.values.shape[0]), 1)
    for first in range(0, k, at_once):
        leaders = _admit(ops, points, leaders, centers[first : min(first + at_once, k), :], first)
    assert leaders is not None

    label = partial(nearest.nearest_center, ops, centers=centers)
    exactly = partial(on_dense_rows, ops, block, label, n_features)
    return revise(ops, *_verdict(ops, block, leaders), exactly)


@step
def _admit(
    ops: Backend, points: Points, before: _Leaders | None, centers: Array, first: int
) -> _Leaders:
    xp, (keys, sums) = ops.xp, rough_keys(ops, points, centers)
    errors = errors_of(ops, points, centers, sums)
    floors, ceilings = keys - errors, keys + errors
    best = xp.argmin(floors, axis=1, keepdims=True)
    own = _Leaders(
        ops.cast(best[:, 0] + first, xp.int32),
        xp.take_along_axis(ceilings, best, axis=1)[:, 0],
        xp.min(floors, axis=1),
        xp.min(xp.where(ops.arange(centers.shape[0]) == best, math.inf, floors), axis=1),
    )
    if before is None:
        return own
    second = xp.minimum(
        xp.minimum(own.second, before.second), xp.maximum(own.lowest, before.lowest)
    )
    pairs = zip(own[:3], before[:3], strict=True)
    labels, ceilings, lowest = (xp.where(own.lowest < before.lowest, *pair) for pair in pairs)
    return _Leaders(labels, ceilings, lowest, second)


@step
def _verdict(ops: Backend, block: Block, leaders: _Leaders) -> tuple[Array, Array]:
    real = is_data(ops, block)
    return ops.xp.where(real, leaders.labels, 0), real & ~(leaders.ceilings < leaders.second)


@_unless_dense(nearest.k_nearest)
def k_nearest(
    ops: Backend, block: Block, queries: Array, limit: float, *, k: int, p: float
) -> nearest.Neighbors:
    queries = packed_if_sparse(ops, queries)
    return _nearest_of_lowest(ops, block, queries, limit, k, p, k + nearest.SPARE_GROUPS)


def _nearest_of_lowest(
    ops: Backend, block: Block, queries: Array, limit: float, k: int, p: float, width: int
) -> nearest.Neighbors:
    """Measure the `width` rows with the lowest floors, and more if they leave doubt, as ties do."""
    xp, n_rows = ops.xp, block.values.shape[0]

    def among(some: Array, rows: Array) -> nearest.Neighbors:
        return nearest.nearest_among(ops, block, some, rows, limit, k, p, exact_keys)

    def among_all(some: Array) -> nearest.Neighbors:
        return among(some, xp.broadcast_to(ops.arange(n_rows), (some.shape[0], n_rows)))

    def among_lowest(some: Array) -> tuple[nearest.Neighbors, Array]:
        rows, floor_of_rest = _lowest_floors(ops, block, some, p=p, width=width)
        found = among(some, rows)
        return found, xp.minimum(found.keys[:, -1], limit) >= floor_of_rest

    def more_widely(unsettled: Array) -> nearest.Neighbors:
        again = probes_at(ops, queries, unsettled)
        return _nearest_of_lowest(ops, block, again, limit, k, p, 8 * width)

    if 2 * width > block.length:
        return _in_batches(ops, block, queries, among_all)  # type: ignore[no-any-return]
    found, doubtful = _in_batches(ops, block, queries, among_lowest)
    return revise(ops, found, doubtful, more_widely)  # type: ignore[no-any-return]


@step
def _lowest_floors(
    ops: Backend, block: Block, queries: Array, *, p: float, width: int
) -> tuple[Array, Array]:
    """For each query, the rows with the lowest floors, in order of row; and the next floor."""
    xp, floors = ops.xp, floors_of(ops, block, queries, p=p)
    ranked = ops.cast(smallest(ops, floors, k=width + 1), ops.index)
    following = xp.take_along_axis(floors, ranked[:, width:], axis=1)[:, 0]
    return xp.sort(ranked[:, :width], axis=1), following


def _own_keys(ops: Backend, block: Block, labels: Array, centers: Array) -> Array:
    """(rows,) as `_keys`, to each row's own centre."""

    def exactly(rows: Array) -> Array:
        return pair_keys(ops, block, rows, centers, ops.xp.take(labels, rows), p=2)

    return revise(ops, *_own_products(ops, block, labels, centers), exactly)


@step
def _own_products(ops: Backend, block: Block, labels: Array, centers: Array) -> tuple[Array, Array]:
    xp, (entries, norms), centers = ops.xp, points_of(ops, block), ops.cast(centers, ops.wide)
    rows = row_of_each(ops, entries)
    cells = ops.cast(xp.take(labels, rows), ops.index) * centers.shape[1] + entries.columns
    terms = entries.data * xp.take(xp.reshape(centers, (-1,)), cells)
    norms = norms + xp.take(dots(ops, centers, centers), labels)
    keys = norms - 2 * scatter_add(ops, rows, terms[:, None], n_bins=entries.shape[0])[:, 0]
    return keys, (keys < CANCELLED * norms) & is_data(ops, block)


@_unless_dense(clusters.cluster_totals)
def cluster_totals(
    ops: Backend, block: Block, weights: Array | None, labels: Array, centers: Array
) -> Totals:
    return _totals(ops, block, weights, labels, centers, _own_keys(ops, block, labels, centers))


@step
def _totals(
    ops: Backend, block: Block, weights: Array | None, labels: Array, centers: Array, keys: Array
) -> Totals:
    (k, d), weights = centers.shape, row_weights(ops, block, weights)
    sums = sparse_class_sums(ops, scaled_entries(ops, block), weights, labels, k=k, d=d)
    both = scatter_add(ops, labels, ops.xp.stack([weights, weights * keys], axis=1), n_bins=k)
    return Totals(both[:, 0], sums - both[:, :1] * centers, both[:, 1])


@_unless_dense(clusters.closest_keys)
def closest_keys(ops: Backend, block: Block, closest: Array | None, centers: Array) -> Array:
    if centers.shape[0] == 1:
        labels = ops.full(block.values.shape, 0, ops.xp.int32)
    else:
        labels = nearest_center(ops, block, centers)
    keys = _own_keys(ops, block, labels, centers)
    return keys if closest is None else ops.xp.minimum(closest, keys)


@_unless_dense(clusters.candidate_gains)
def candidate_gains(
    ops: Backend, block: Block, weights: Array | None, closest: Array, candidates: Array
) -> Array:
    falls = ops.xp.maximum(closest[:, None] - _keys(ops, block, candidates), 0.0)
    return row_weights(ops, block, weights) @ falls


@_unless_dense(clusters.gain_bounds)
def gain_bounds(ops: Backend, block: Block, *arguments: Array) -> Array:
    return ops.xp.stack([candidate_gains(ops, block, *arguments)] * 2)
