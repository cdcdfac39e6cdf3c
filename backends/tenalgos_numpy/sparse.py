"""The Euclidean and Manhattan kernels on blocks that stay sparse.

A key is the sum of the two rows' own keys, which are those to the origin, and of a term for each
feature that they share. Sparse rows cannot be centred, so where that sum has cancelled the key is
measured by differences. Zeros add nothing, so that gives the reference's bits. Where a search would
need many such keys, it takes them all from `sparse_sweep`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.core import block as block_kernels
from tenalgos.core.backend import Backend, HostArray, Kernel
from tenalgos.core.block import Block, Entries, points, points_at
from tenalgos.core.matrix import slice_rows
from tenalgos.core.memory import Scratch
from tenalgos.kernels import clusters, distance, nearest, pairwise
from tenalgos.kernels.classes import Linear
from tenalgos.kernels.metric import NO_DIRECTION_KEY, Metric, has_direction
from tenalgos.kernels.primitives import dots
from tenalgos.kernels.stored_keys import CANCELLED
from tenalgos_numpy import radius as lists
from tenalgos_numpy import sparse_keys, sparse_sweep, threads
from tenalgos_numpy.entries import sparse_class_sums, sparse_scores
from tenalgos_numpy.jit import frozen, unless_uncached
from tenalgos_numpy.primitives import along_rows, smallest, stable_order
from tenalgos_numpy.sparse_keys import Side

type Csr = Any
type Use = Callable[..., Any]

_CELLS = 2**17  # of a batch of keys
_SWEPT_SHARE = 1 / 12  # of the pairs; a sweep does all in the time that these take to merge
_SAMPLED_PAIRS, _FEWEST_PROBES = 251, 64
_FEW_CELLS = 4_000_000  # are made dense rather than wait for the compiler


def _entries(rows: Csr) -> Entries:
    arrays = map(np.ascontiguousarray, (rows.data, rows.indices, rows.indptr), ("f8", "i4", "i8"))
    return Entries(*map(frozen, arrays))


def _side(rows: Any, p: float) -> Side:
    if not sparse.issparse(rows):
        cells, (m, n_features) = np.flatnonzero(rows != 0), rows.shape
        bounds = cells.searchsorted(n_features * np.arange(m + 1))
        columns = cells - n_features * np.arange(m).repeat(np.diff(bounds))
        rows = sparse.csr_array((rows.take(cells), columns, bounds), rows.shape)
    (data, _, bounds) = entries = _entries(rows)
    keys = np.empty(rows.shape[0])
    threads.run(
        lambda some: sparse_keys.own_keys(data, bounds[some.start :], float(p), keys[some]),
        threads.ranges(len(keys), 8 * len(data) / len(keys) + 64),
    )
    return Side(entries, keys, float(p))


def _by_feature(rows: Any) -> Entries:
    return _entries(sparse.csc_array(rows))


def _tiles(rows: Csr) -> sparse_sweep.Tiles:
    return sparse_sweep.tiles_of(_entries(rows))


def _kept(ops: Backend, block: Block, make: Callable[..., Any], *options: Any) -> Any:
    """`make(the block's points, *options)`."""
    if (made := block.scratch.get(key := (make, *options))) is None:
        made = make(points(ops, block.values, block.scale), *options)
        block.scratch.keep(key, made, 13 * block.values.nnz + 8 * sum(block.values.shape))
    return made


def _exact_keys(left: Side, rows: HostArray, right: Side, partners: HostArray) -> HostArray:
    rows, partners, keys = rows.astype(np.int64), partners.astype(np.int64), np.empty(len(rows))
    threads.run(
        lambda some: sparse_keys.pair_keys(left, rows[some], right, partners[some], keys[some]),
        threads.ranges(len(keys), 64 * (left.row_entries + right.row_entries)),
    )
    return keys


def _batches(left: Side, m: int) -> list[slice]:
    n = len(left.keys)
    return threads.even_ranges(n, -(-(n * m + len(left.rows.data)) // _CELLS))


def _by_shared_features(left: Side, right: Side, by_feature: Entries, use: Use) -> list[Any]:
    def task(some: slice) -> Any:
        keys = np.zeros((some.stop - some.start, len(right.keys)))
        sparse_keys.fill_keys(left, some.start, right, by_feature, keys)
        return use(some, keys)

    return threads.run(task, _batches(left, len(right.keys)))


def _by_products(ops: Backend, left: Side, probes: HostArray, use: Use) -> list[Any]:
    """For dense probes, such as centres. `use` gets |y|² - 2 x·y, and then |y|²."""
    (data, columns, bounds), probes = left.rows, np.asarray(probes, np.float64)
    own = dots(ops, probes, probes)
    if 0 < 4 * len(data) < probes.shape[1]:  # only these features need transposing
        probes, columns = probes[:, columns], np.arange(len(data), dtype=np.int32)
    linear = Linear(np.multiply(probes.T, -2, order="C"), own)

    def task(some: slice) -> Any:
        ends = bounds[some.start : some.stop + 1]
        part = slice(ends[0], ends[-1])
        entries = Entries(data[part], columns[part], ends - ends[0])
        return use(some, sparse_scores(ops, entries, linear), own)

    return threads.run(task, _batches(left, len(probes)))


def _to_probes(ops: Backend, block: Block, probes: Any, p: float, use: Use) -> list[Any]:
    """`use(some rows, their keys to all probes)` for each batch. Keys are good to `_error`."""
    left = _kept(ops, block, _side, p)
    if p != 2 or sparse.issparse(probes):
        return _by_shared_features(left, _side(probes, p), _by_feature(probes), use)
    right = cache(lambda: _side(probes, p))

    def mended(some: slice, keys: HostArray, own: HostArray) -> Any:
        keys += left.keys[some, None]
        # A key can only cancel between rows of about the same length.
        cancelled = np.flatnonzero(keys < 2.5 * CANCELLED * left.keys[some, None])
        if len(cancelled):
            rows, partners = np.divmod(cancelled, len(own))
            keys[rows, partners] = _exact_keys(left, some.start + rows, right(), partners)
        return use(some, keys)

    return _by_products(ops, left, probes, mended)


def _from_queries(ops: Backend, block: Block, left: Side, share: float, choose: Use) -> list[Any]:
    """`choose(some queries, their keys to all rows, a way to exact ones or None if they are)`.

    Args:
        share: Of the keys, about how many must be exact.
    """
    m, group = len(left.keys), sparse_sweep.QUERIES
    if share * min(m, group) > _SWEPT_SHARE * group:
        tiles, size = _kept(ops, block, _tiles), max(2 * _CELLS // block.length, group)

        def swept(some: slice) -> Any:
            keys = sparse_sweep.all_keys(tiles, block.length, left.rows, some, left.p)
            return choose(some, keys, None)

        return threads.run(swept, threads.even_ranges(m, -(-m // size), multiple=group))

    right = _kept(ops, block, _side, left.p)

    def use(some: slice, near: HostArray) -> Any:
        return choose(some, near, lambda at, rows: _exact_keys(left, some.start + at, right, rows))

    return _by_shared_features(left, right, _kept(ops, block, _by_feature), use)


def _error(block: Block) -> float:
    """The relative error of near keys, and of the reference, at the very worst."""
    return 4 * (block.values.shape[1] + 8) * 2.0**-52 / CANCELLED  # type: ignore[no-any-return]


def nearest_center(ops: Backend, block: Block, centers: HostArray) -> HostArray:
    left, labels = _kept(ops, block, _side, 2), np.empty(block.length, np.int32)

    def label(some: slice, scores: HostArray, own: HostArray) -> None:
        slack = 2 * CANCELLED * _error(block) * (left.keys[some] + own.max())
        sparse_keys.clear_winners(scores, slack, labels[some])

    _by_products(ops, left, centers, label)
    if len(doubtful := np.flatnonzero(labels < 0)):
        among, rows = nearest.as_block(sparse.csr_array(centers)), points_at(ops, block, doubtful)
        labels[doubtful] = k_nearest(ops, among, rows, math.inf, k=1, p=2).rows[:, 0]
    return labels


def k_nearest(
    ops: Backend, block: Block, queries: Any, limit: float, *, k: int, p: float
) -> nearest.Neighbors:
    def lowest(some: slice, near: HostArray, exactly: Use | None) -> tuple[HostArray, HostArray]:
        if not exactly:
            rows = smallest(ops, near, k=k)
            return along_rows(near, rows), rows
        last = near.min(axis=1) if k == 1 else np.partition(near, k - 1, axis=1)[:, k - 1]
        flags = near <= (last * (1 + _error(block)))[:, None]
        owners, rows = np.divmod(np.flatnonzero(flags), block.length)
        keys, firsts = exactly(owners, rows), owners.searchsorted(np.arange(len(near)))
        by_key = stable_order(keys[None])[0]
        by_owner = owners[by_key].astype(np.min_scalar_type(len(near))).argsort(kind="stable")
        best = by_key[by_owner[firsts[:, None] + np.arange(k)]]
        return keys[best], rows[best]

    parts = _from_queries(ops, block, _side(queries, p), k / block.length, lowest)
    keys, rows = map(np.concatenate, zip(*parts, strict=True))
    keys[keys > limit] = np.inf
    return nearest.Neighbors(keys, rows + block.start)


def within_radius(ops: Backend, block: Block, probes: Any, radius: float, *, metric: Metric) -> Any:
    left, limit = _side(probes, metric.p), metric.key_above(radius)
    has_own = has_direction(ops, probes)

    def inside(some: slice, near: HostArray, exactly: Use | None) -> lists.Listed:
        m, every = len(near), np.arange(block.length, dtype=np.int32)
        found = lists.Listed(np.full(m, block.length), near.reshape(-1), np.tile(every, m))
        found = found.at_most(limit * (1 + _error(block)))
        owners = np.arange(m).repeat(found.counts)
        if exactly:
            found = found._replace(keys=exactly(owners, found.rows))
        if block.scale is not None:
            found.keys[(block.scale[found.rows] == 0) | ~has_own[some][owners]] = NO_DIRECTION_KEY
        return found.at_most(metric.last_key(float(radius)))

    turns, right = np.arange(_SAMPLED_PAIRS), _kept(ops, block, _side, metric.p)
    sample = _exact_keys(left, turns % len(left.keys), right, turns * block.length // len(turns))
    parts = _from_queries(ops, block, left, (sample <= limit).mean(), inside)
    return lists.joined(ops, block, parts, metric)


def pair_keys(
    ops: Backend,
    block: Block,
    rows: HostArray | None,
    probes: Any,
    partners: HostArray,
    *,
    p: float,
) -> HostArray:
    rows = np.arange(block.length) if rows is None else rows
    return _exact_keys(_kept(ops, block, _side, p), rows, _side(probes, p), partners)


def distance_matrix(
    ops: Backend, block: Block, probes: Any, *, metric: Metric, dtype: Any
) -> HostArray:
    distances = np.empty((block.length, probes.shape[0]), dtype)

    def task(few: slice) -> None:
        def store(some: slice, keys: HostArray) -> None:
            distances[some, few] = metric.distances(ops, keys)

        _to_probes(ops, block, slice_rows(probes, few.start, few.stop), metric.p, store)

    # Dense probes are transposed, and then looked up for each cell, so they should fit the cache.
    n_parts = 1 if sparse.issparse(probes) else -(-probes.size // _CELLS)
    threads.run(task, threads.even_ranges(probes.shape[0], n_parts, _FEWEST_PROBES))
    if block.scale is not None:
        distances[block.scale == 0] = distances[:, ~has_direction(ops, probes)] = (
            NO_DIRECTION_KEY / 2
        )
    return distances


def cluster_totals(
    ops: Backend, block: Block, weights: HostArray | None, labels: HostArray, centers: HostArray
) -> clusters.Totals:
    left, (k, d) = _kept(ops, block, _side, 2), centers.shape
    weights, centers = clusters.row_weights(ops, block, weights), np.asarray(centers, np.float64)
    weight = np.bincount(labels, weights, k)
    sums = sparse_class_sums(ops, left.rows, weights, labels, k=k, d=d)
    squares = np.bincount(labels, weights * left.keys, k) + weight * dots(ops, centers, centers)
    inertia = squares - 2 * dots(ops, sums, centers)
    if (is_tight := inertia < CANCELLED * squares).any():
        rows = np.flatnonzero(is_tight[labels])
        own = (is_tight.cumsum() - 1)[labels[rows]]
        keys = _exact_keys(left, rows, _side(centers[is_tight], 2), own)
        inertia[is_tight] = np.bincount(own, weights[rows] * keys, is_tight.sum())
    sums -= weight[:, None] * centers
    return clusters.Totals(weight, sums, inertia)


def closest_keys(ops: Backend, block: Block, closest: HostArray | None, centers: HostArray) -> Any:
    parts = _to_probes(ops, block, centers, 2, lambda _, keys: keys.min(axis=1))
    lowest = np.concatenate(parts)
    return lowest if closest is None else np.minimum(closest, lowest)


def candidate_gains(
    ops: Backend, block: Block, weights: HostArray | None, closest: HostArray, candidates: HostArray
) -> Any:
    shares = clusters.row_weights(ops, block, weights)

    def gains(some: slice, keys: HostArray) -> Any:
        return np.einsum("i,ij->j", shares[some], np.maximum(closest[some, None] - keys, 0))

    return sum(_to_probes(ops, block, candidates, 2, gains))


def inverse_norms(ops: Backend, values: Csr) -> HostArray:
    rows, origin = np.arange(values.shape[0]), _side(np.zeros((1, 1)), 2)
    lengths = np.sqrt(_exact_keys(_side(values, 2), rows, origin, 0 * rows))
    return 1 / np.where(lengths > 0, lengths, np.inf)


def _largest(ops: Backend, values: Csr) -> Any:
    return block_kernels.largest_magnitude(ops, values.data[:, None]) if values.data.size else 0


def _dense(data: Any) -> Any:
    if isinstance(data, Block):
        return data._replace(values=data.values.toarray(), scratch=Scratch())
    return data.toarray() if sparse.issparse(data) else data


def _is_small(*data: Any, **constants: Any) -> bool:
    shapes = [np.shape(part.values if isinstance(part, Block) else part) for part in data]
    all_rows = data[0].scratch.budget.n_rows if isinstance(data[0], Block) else 0
    return bool(max(all_rows * shapes[0][1], *map(math.prod, shapes)) <= _FEW_CELLS)


def _or_dense(kernel: Kernel, replacement: Kernel) -> Kernel:
    """The portable kernels take only dense rows, so that is what they get of declined work."""
    if_cached = unless_uncached(_is_small, replacement)

    def run(ops: Backend, *data: Any, **constants: Any) -> Any:
        result = if_cached(ops, *data, **constants)
        return kernel(ops, *map(_dense, data), **constants) if result is NotImplemented else result

    return run


_COMPILED: dict[Kernel, Kernel] = {
    block_kernels.inverse_norms: inverse_norms,
    distance.pair_keys: pair_keys,
    nearest.nearest_center: nearest_center,
    nearest.k_nearest: k_nearest,
    pairwise.distance_matrix: distance_matrix,
    pairwise.within_radius: within_radius,
    clusters.cluster_totals: cluster_totals,
    clusters.closest_keys: closest_keys,
    clusters.candidate_gains: candidate_gains,
}
SPARSE: dict[Kernel, Kernel] = {
    block_kernels.largest_magnitude: _largest,
    **{kernel: _or_dense(kernel, replacement) for kernel, replacement in _COMPILED.items()},
}
