"""The Euclidean and Manhattan kernels on blocks that stay sparse.

A key is the sum of the two rows' own keys, which are those to the origin, and of a term for each
feature that they share. Sparse rows cannot be centred, so where that sum has cancelled the key is
measured by differences. Zeros add nothing, so that gives the reference's bits.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from tenalgos.core import block as block_kernels
from tenalgos.core.backend import Backend, HostArray, Kernel
from tenalgos.core.block import Block, Entries, points
from tenalgos.core.memory import Scratch
from tenalgos.kernels import clusters, distance, nearest, pairwise
from tenalgos.kernels.metric import NO_DIRECTION_KEY, Metric
from tenalgos_numpy import sparse_keys, threads
from tenalgos_numpy.entries import sparse_class_sums
from tenalgos_numpy.jit import frozen, unless_uncached
from tenalgos_numpy.sparse_keys import CANCELLED, Side

Csr: TypeAlias = Any

_CELLS = 2**17  # of a batch of keys
_FEW_CELLS = 4_000_000  # are made dense rather than wait for the compiler


def _entries(rows: Any) -> Entries:
    """Of a compressed matrix, or of an array."""
    if sparse.issparse(rows):
        return Entries(*map(np.asarray, (rows.data, rows.indices, rows.indptr), ("f8", "i4", "i8")))
    room = np.count_nonzero(rows != 0) + 1
    entries = Entries(np.empty(room), np.empty(room, np.int32), np.zeros(len(rows) + 1, np.int64))
    sparse_keys.list_entries(frozen(rows), entries)
    return entries


def _side(rows: Any, p: float) -> Side:
    entries = _entries(rows)
    sparse_keys.own_keys(entries, float(p), keys := np.empty(rows.shape[0]))
    return Side(entries, keys, float(p))


def _by_feature(rows: Any) -> Entries:
    return _entries(rows.tocsc() if sparse.issparse(rows) else rows.T)


def _kept(ops: Backend, block: Block, make: Callable[..., Any], *options: Any) -> Any:
    """`make(the block's points, *options)`."""
    if (made := block.scratch.get(key := (make, *options))) is None:
        made = make(points(ops, block.values, block.scale), *options)
        block.scratch.keep(key, made, 12 * block.values.nnz + 8 * sum(block.values.shape))
    return made


def _exact_keys(left: Side, rows: HostArray, right: Side, partners: HostArray) -> HostArray:
    rows, partners, keys = rows.astype(np.int64), partners.astype(np.int64), np.empty(len(rows))
    threads.run(
        lambda some: sparse_keys.pair_keys(left, rows[some], right, partners[some], keys[some]),
        threads.ranges(len(keys), 64 * (left.row_entries + right.row_entries)),
    )
    return keys


def _in_batches(
    left: Side, right: Side, by_feature: Entries, use: Callable[[slice, HostArray], Any]
) -> list[Any]:
    """`use(some left rows, their keys to all right rows)`. Keys are good to `_error`."""
    n, m = len(left.keys), len(right.keys)

    def task(some: slice) -> Any:
        keys = np.empty((some.stop - some.start, m))
        sparse_keys.fill_keys(left, some.start, right, by_feature, sparse_keys.room(m), keys)
        return use(some, keys)

    n_cells = n * m + len(left.rows.data)
    return threads.run(task, threads.even_ranges(n, -(-n_cells // _CELLS)))


def _against(ops: Backend, block: Block, probes: Any, p: float) -> tuple[Side, Side, Entries]:
    return _kept(ops, block, _side, p), _side(probes, p), _by_feature(probes)


def _error(block: Block) -> float:
    """The relative error of near keys, and of the reference, at the very worst."""
    return 4 * (block.values.shape[1] + 8) * 2.0**-52 / CANCELLED  # type: ignore[no-any-return]


def nearest_center(ops: Backend, block: Block, centers: HostArray) -> HostArray:
    (left, right, by_feature), k = _against(ops, block, centers, 2), len(centers)
    labels, error = np.empty(block.length, np.int32), _error(block)

    def task(some: slice) -> None:
        keys = sparse_keys.room(k)
        sparse_keys.label(left, some.start, right, by_feature, error, keys, labels[some])

    threads.run(task, threads.ranges(block.length, (left.row_entries + 4) * (64 + 4 * k)))
    return labels


def k_nearest(
    ops: Backend, block: Block, queries: Any, limit: float, *, k: int, p: float
) -> nearest.Neighbors:
    left, right = _side(queries, p), _kept(ops, block, _side, p)

    def lowest(some: slice, near: HostArray) -> tuple[HostArray, HostArray]:
        last = near.min(axis=1) if k == 1 else np.partition(near, k - 1, axis=1)[:, k - 1]
        contenders = np.flatnonzero(near <= (last * (1 + _error(block)))[:, None])
        owners, rows = np.divmod(contenders, block.length)
        keys = np.empty(len(rows))
        sparse_keys.pair_keys(left, some.start + owners, right, rows, keys)
        firsts = owners.searchsorted(np.arange(len(near)))
        best = np.lexsort((keys, owners)).take(firsts[:, None] + np.arange(k))
        return np.where(keys[best] <= limit, keys[best], np.inf), block.start + rows[best]

    parts = _in_batches(left, right, _kept(ops, block, _by_feature), lowest)
    return nearest.Neighbors(*map(np.concatenate, zip(*parts, strict=True)))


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
    left, right = _kept(ops, block, _side, metric.p), _side(probes, metric.p)
    distances = np.empty((block.length, probes.shape[0]), dtype)

    def store(some: slice, keys: HostArray) -> None:
        distances[some] = metric.distances(ops, keys)

    _in_batches(left, right, _by_feature(probes), store)
    if block.scale is not None:
        distances[block.scale == 0] = distances[:, right.keys == 0] = NO_DIRECTION_KEY / 2
    return distances


def cluster_totals(
    ops: Backend, block: Block, weights: HostArray | None, labels: HostArray, centers: HostArray
) -> clusters.Totals:
    left, (k, d) = _kept(ops, block, _side, 2), centers.shape
    weights, centers = clusters.row_weights(ops, block, weights), np.asarray(centers, np.float64)
    weight = np.bincount(labels, weights, k)
    sums = sparse_class_sums(ops, left.rows, weights, labels, k=k, d=d)
    squares = np.bincount(labels, weights * left.keys, k) + weight * np.vecdot(centers, centers)
    inertia = squares - 2 * np.vecdot(sums, centers)
    if (is_tight := inertia < CANCELLED * squares).any():
        rows = np.flatnonzero(is_tight[labels])
        own = (is_tight.cumsum() - 1)[labels[rows]]
        keys = _exact_keys(left, rows, _side(centers[is_tight], 2), own)
        inertia[is_tight] = np.bincount(own, weights[rows] * keys, is_tight.sum())
    sums -= weight[:, None] * centers
    return clusters.Totals(weight, sums, inertia)


def closest_keys(ops: Backend, block: Block, closest: HostArray | None, centers: HostArray) -> Any:
    parts = _in_batches(*_against(ops, block, centers, 2), lambda _, keys: keys.min(axis=1))
    lowest = np.concatenate(parts)
    return lowest if closest is None else np.minimum(closest, lowest)


def candidate_gains(
    ops: Backend, block: Block, weights: HostArray | None, closest: HostArray, candidates: HostArray
) -> Any:
    shares = clusters.row_weights(ops, block, weights)

    def gains(some: slice, keys: HostArray) -> Any:
        return np.einsum("i,ij->j", shares[some], np.maximum(closest[some, None] - keys, 0))

    return sum(_in_batches(*_against(ops, block, candidates, 2), gains))


def inverse_norms(ops: Backend, values: Csr) -> HostArray:
    lengths = np.sqrt(_side(values, 2).keys)
    return 1 / np.where(lengths > 0, lengths, np.inf)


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
    clusters.cluster_totals: cluster_totals,
    clusters.closest_keys: closest_keys,
    clusters.candidate_gains: candidate_gains,
}
SPARSE: dict[Kernel, Kernel] = {
    block_kernels.largest_magnitude: lambda ops, values: np.abs(values.data).max(initial=0),
    **{kernel: _or_dense(kernel, replacement) for kernel, replacement in _COMPILED.items()},
}
