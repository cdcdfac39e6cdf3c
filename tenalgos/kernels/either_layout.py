"""The Euclidean kernels between dense probes and a block that may be of `Entries`.

Each is the kernel of its name, with a form for such blocks in which work follows the stored cells:
a key is |x|² + |y|² - 2 x·y. Sparse rows cannot be centred, so where that has cancelled or cannot
name the nearest probe, the row is made dense and measured by differences.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce, wraps
from typing import Any, NamedTuple

from tenalgos.core.backend import Array, Backend, DType, Kernel, leafwise, step, tiles
from tenalgos.core.block import Block, Entries, is_data, longest_row, packed_rows, row_of_each
from tenalgos.core.memory import within_limit
from tenalgos.kernels import clusters, distance, nearest, pairwise
from tenalgos.kernels.classes import Linear, sparse_class_sums, sparse_scores
from tenalgos.kernels.clusters import Totals, row_weights
from tenalgos.kernels.metric import Metric, metric_named
from tenalgos.kernels.primitives import dots, scatter_add, smallest
from tenalgos.kernels.revise import revise
from tenalgos.kernels.shortlist import slack_of, underflow

CANCELLED = 2**-7  # a key below this share of |x|² + |y|² is measured again
_PRODUCTS_PER_KEY = 64  # of dense rows, in the time that one exact key takes
_SQUARED = metric_named("sqeuclidean")


class _Points(NamedTuple):
    entries: Entries  # wide and scaled
    norms: Array  # squared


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


def _most_bytes(ops: Backend) -> int:
    """Of temporary arrays."""
    return within_limit(ops.block_bytes, share=1 / 8)


@step
def _points(ops: Backend, block: Block) -> _Points:
    data, rows = ops.cast(block.values.data, ops.wide), row_of_each(ops, block.values)
    data = data if block.scale is None else data * ops.xp.take(block.scale, rows)
    norms = scatter_add(ops, rows, (data * data)[:, None], n_bins=block.values.shape[0])
    return _Points(block.values._replace(data=data), norms[:, 0])


def _dense_parts(
    ops: Backend, block: Block, d: int, n_bytes: int, *arrays: Array
) -> Iterator[tuple[Any, ...]]:
    """Dense blocks of the rows that the first array names, each with its part of the others."""
    width, at_once = longest_row(ops, block.values), 1 << (n_bytes // (16 * d)).bit_length()
    for rows, *rest in tiles(at_once, arrays):
        values, scale = _dense(ops, block, rows, width=width, d=d)
        yield nearest.as_block(values)._replace(scale=scale), *rest


def _on_dense_rows(ops: Backend, block: Block, function: Kernel, d: int, *arrays: Array) -> Array:
    parts = _dense_parts(ops, block, d, min(4 * ops.tile_bytes, _most_bytes(ops)), *arrays)
    return ops.xp.concat([function(*part) for part in parts])


@step
def _dense(ops: Backend, block: Block, rows: Array, *, width: int, d: int) -> tuple[Array, Array]:
    xp, (data, columns) = ops.xp, packed_rows(ops, block.values, rows, width)
    cells = xp.reshape(ops.arange(rows.shape[0])[:, None] * d + columns, (-1,))
    sums = scatter_add(ops, cells, xp.reshape(data, (-1, 1)), n_bins=rows.shape[0] * d)
    scale = None if block.scale is None else xp.take(block.scale, rows)
    return ops.cast(xp.reshape(sums, (-1, d)), block.values.data.dtype), scale


@_unless_dense(distance.pair_keys)
def pair_keys(
    ops: Backend, block: Block, rows: Array | None, probes: Array, partners: Array, *, p: float
) -> Array:
    def exactly(dense: Block, partners: Array) -> Array:
        return distance.pair_keys(ops, dense, None, probes, partners, p=p)

    rows = ops.arange(block.values.shape[0]) if rows is None else rows
    return _on_dense_rows(ops, block, exactly, probes.shape[1], rows, partners)


def _products(ops: Backend, points: _Points, probes: Array) -> tuple[Array, Array]:
    """(rows, m) keys, and the |x|² + |y|² of which their error is a share."""
    probes = ops.cast(probes, ops.wide)
    own = dots(ops, probes, probes)
    scores = sparse_scores(ops, points.entries, Linear(-2 * probes.T, own))
    return scores + points.norms[:, None], points.norms[:, None] + own


def _bounds(ops: Backend, points: _Points, probes: Array) -> tuple[Array, Array]:
    """(rows, m) floors under the exact keys, and ceilings above them."""
    (keys, norms), d = _products(ops, points, probes), probes.shape[1]
    errors = slack_of(ops, ops.wide, d) * norms + underflow(ops, ops.wide, d)
    return keys - errors, keys + errors


def _keys(ops: Backend, block: Block, probes: Array) -> Array:
    """(rows, m) keys that have lost few digits."""
    xp, (m, n_features) = ops.xp, probes.shape

    def by_pair(pairs: Array) -> Array:
        return pair_keys(ops, block, pairs // m, probes, pairs % m, p=2)

    whole = partial(pairwise.distance_matrix, ops, probes=probes, metric=_SQUARED, dtype=ops.wide)
    keys, lone_pairs, crowded_rows = _flat_keys(ops, block, probes)
    keys = xp.reshape(revise(ops, keys, lone_pairs, by_pair), (-1, m))
    return revise(ops, keys, crowded_rows, partial(_on_dense_rows, ops, block, whole, n_features))


@step
def _flat_keys(ops: Backend, block: Block, probes: Array) -> tuple[Array, Array, Array]:
    """Also which keys have cancelled, but for the rows that have so many that all are redone."""
    xp, (keys, norms) = ops.xp, _products(ops, _points(ops, block), probes)
    cancelled = (keys < CANCELLED * norms) & is_data(ops, block)[:, None]
    is_crowded = xp.count_nonzero(cancelled, axis=1) > 1 + probes.shape[0] // _PRODUCTS_PER_KEY
    return xp.reshape(keys, (-1,)), xp.reshape(cancelled & ~is_crowded[:, None], (-1,)), is_crowded


@_unless_dense(pairwise.distance_matrix)
def distance_matrix(
    ops: Backend, block: Block, probes: Array, *, metric: Metric, dtype: DType
) -> Array:
    keys = _keys(ops, block, probes)
    return pairwise.as_distances(ops, keys, block.scale, probes, metric=metric, dtype=dtype)


@_unless_dense(nearest.nearest_center)
def nearest_center(ops: Backend, block: Block, centers: Array) -> Array:
    points, leaders, (k, n_features) = _points(ops, block), None, centers.shape
    at_once = max(_most_bytes(ops) // (64 * block.values.shape[0]), 1)
    for first in range(0, k, at_once):
        leaders = _admit(ops, points, leaders, centers[first : min(first + at_once, k), :], first)
    assert leaders is not None

    label = partial(nearest.nearest_center, ops, centers=centers)
    exactly = partial(_on_dense_rows, ops, block, label, n_features)
    return revise(ops, *_verdict(ops, block, leaders), exactly)


@step
def _admit(
    ops: Backend, points: _Points, before: _Leaders | None, centers: Array, first: int
) -> _Leaders:
    xp, (floors, ceilings) = ops.xp, _bounds(ops, points, centers)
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
    """The queries that a shortlist does not settle, as with ties, meet all rows made dense."""
    n_rows, width = block.values.shape[0], k + nearest.SPARE_GROUPS

    def among_dense(queries: Array) -> Iterator[nearest.Neighbors]:
        start, end = block.start, block.start + block.length
        for (part,) in _dense_parts(
            ops, block, queries.shape[1], _most_bytes(ops), ops.arange(n_rows)
        ):
            if start < end:
                part = part._replace(start=start, length=min(part.length, end - start))
                yield nearest.k_nearest(ops, part, queries, limit, k=min(k, part.length), p=p)
            start += part.length

    def densely(queries: Array) -> nearest.Neighbors:
        return reduce(partial(nearest.merge_nearest, ops, k=k), among_dense(queries))

    def shortlisted(queries: Array) -> tuple[Array, Array, Array]:
        rows, floor_of_rest = _lowest_floors(ops, block, queries, width=width)
        keys, rows = nearest.nearest_among(ops, block, queries, rows, limit, k, p, pair_keys)
        return keys, rows, ops.xp.minimum(keys[:, -1], limit) >= floor_of_rest

    if width * _PRODUCTS_PER_KEY > block.length:
        return densely(queries)
    batches = tiles(1 << (_most_bytes(ops) // (64 * n_rows)).bit_length(), [queries])
    found = leafwise(lambda *parts: ops.xp.concat(parts), *(shortlisted(*b) for b in batches))
    return revise(  # type: ignore[no-any-return]
        ops,
        nearest.Neighbors(*found[:2]),
        found[2],
        lambda again: densely(ops.xp.take(queries, again, axis=0)),
    )


@step
def _lowest_floors(
    ops: Backend, block: Block, queries: Array, *, width: int
) -> tuple[Array, Array]:
    """For each query, the rows with the lowest floors, in order of row; and the next floor."""
    xp, (floors, _) = ops.xp, _bounds(ops, _points(ops, block), queries)
    floors = xp.where(is_data(ops, block), floors.T, math.inf)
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
    xp, (entries, norms), centers = ops.xp, _points(ops, block), ops.cast(centers, ops.wide)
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
    sums = sparse_class_sums(ops, _points(ops, block).entries, weights, labels, k=k, d=d)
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
