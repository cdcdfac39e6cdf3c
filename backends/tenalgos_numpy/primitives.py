"""NumPy's and SciPy's own forms of the primitives."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.core import block
from tenalgos.core.backend import Backend, HostArray, Kernel
from tenalgos.kernels import cases, distance, edges, gaussian, itemsets, primitives, segments
from tenalgos_numpy import threads

_SCIPY_METRICS = {1: "cityblock", 2: "sqeuclidean", math.inf: "chebyshev"}
_SHARED_EDGES = 2**18
_SHORTEST_VECTOR_SORT = 64
_UNSHARED_TERMS = 2**13  # BLAS shares out longer sums, and their bits would depend on its threads


def scatter_add(ops: Backend, bins: HostArray, values: HostArray, *, n_bins: int) -> HostArray:
    if values.shape[1] == 1:
        return np.bincount(bins, values[:, 0], n_bins)[:, None]
    n_rows = len(bins)
    members = sparse.csc_array((np.ones(n_rows), bins, np.arange(n_rows + 1)), (n_bins, n_rows))
    sums: HostArray = members @ values
    return sums


def along_rows(values: HostArray, columns: HostArray) -> Any:
    """`take_along_axis`, in a third of its time."""
    return values.take(columns + values.shape[1] * np.arange(len(values))[:, None])


def stable_order(values: HostArray) -> Any:
    """A stable argsort of each row, from NumPy's vector sort, which is several times as quick.

    Each value's place stands in for its last bits. A merge mends the few that those would order.
    """
    if values.shape[1] < _SHORTEST_VECTOR_SORT:
        return np.argsort(values, axis=1, kind="stable")
    order = np.add(values, 0.0, dtype=np.float64).view(np.int64)  # with no -0
    last_bits = (1 << values.shape[1].bit_length()) - 1
    order ^= order >> 63 & 2**63 - 1  # so that negative floats ascend as integers too
    order &= ~last_bits
    order |= np.arange(values.shape[1])
    order.sort(axis=1)
    order &= last_bits
    ordered = along_rows(values, order)
    if (ordered[:, :-1] <= ordered[:, 1:]).all():
        return order
    return along_rows(order, ordered.argsort(axis=1, kind="stable"))


def smallest(ops: Backend, values: HostArray, *, k: int) -> Any:
    if values.shape[1] <= 4 * k:
        return stable_order(values)[:, :k]
    # A partition is quick but breaks ties anyhow, so it only supplies the k-th value.
    last = np.partition(values, k - 1, axis=1)[:, k - 1, None]
    taken = values <= last
    if np.count_nonzero(taken) > k * len(values):
        below, equal = values < last, values == last
        room = k - np.count_nonzero(below, axis=1, keepdims=True)
        taken = below | (equal & (np.cumsum(equal, axis=1, dtype=np.int32) <= room))
    cells = np.flatnonzero(taken).reshape(-1, k)
    ordered = along_rows(cells, stable_order(values.take(cells)))
    return ordered - values.shape[1] * np.arange(len(values))[:, None]


def put_rows(ops: Backend, array: HostArray, places: HostArray, rows: HostArray) -> HostArray:
    def task(some: slice) -> None:
        array[places[some]] = rows[some]

    # Most of the time goes into the first touch of the pages, which threads can share.
    threads.run(task, threads.ranges(len(places), 8 * rows[:1].nbytes * (rows.ndim > 1), 1))
    return array


def dots(ops: Backend, left: HostArray, right: HostArray) -> Any:
    if max(left.shape[-1], right.shape[-1]) > _UNSHARED_TERMS or left.shape[-1] != right.shape[-1]:
        return np.einsum("...i,...i->...", left, right)
    return np.vecdot(left, right)


def popcount(ops: Backend, words: HostArray) -> HostArray:
    return np.bitwise_count(words)


def ordered_sum(ops: Backend, terms: HostArray) -> HostArray:
    return np.cumsum(terms, axis=1)[:, -1].copy()


def row_of_each(ops: Backend, entries: block.Entries) -> HostArray:
    lengths = np.diff(entries.bounds[:-1], append=len(entries.data))  # the last has the padding
    return np.repeat(np.arange(len(lengths)), lengths)


def largest_magnitude(ops: Backend, values: HostArray) -> Any:
    return np.maximum(values.max(), -values.min())


def all_keys(ops: Backend, left: HostArray, right: HostArray, *, p: float) -> Any:
    from scipy.spatial.distance import cdist

    return cdist(left, right, _SCIPY_METRICS[p]) if p in _SCIPY_METRICS else NotImplemented


def precision_factors(ops: Backend, covariances: HostArray) -> HostArray:
    from scipy.linalg import lapack

    factors = np.full(covariances.shape, np.nan)
    for covariance, factor in zip(covariances, factors, strict=True):
        root, failed = lapack.dpotrf(covariance.T)  # in LAPACK's order, which spares a copy
        if not failed:
            factor[:] = lapack.dtrtri(root, overwrite_c=True)[0]
    return factors


def spread(ops: Backend, links: block.Block, amounts: HostArray) -> HostArray:
    """SciPy's product over the edges as they lie, in a number of parts that threads can share."""
    (sources, targets, weights), n_nodes = links.values, amounts.shape[1]
    if (parts := links.scratch.get("matrices")) is None:
        cuts = threads.even_ranges(links.length, 1 if links.length < _SHARED_EDGES else 2)
        ones = np.ones(links.length // len(cuts) + 1 if weights is None else 0)
        cells = [ones[: s.stop - s.start] if weights is None else weights[s] for s in cuts]
        parts = [
            sparse.coo_array((data, (targets[some], sources[some])), (n_nodes, n_nodes))
            for data, some in zip(cells, cuts, strict=True)
        ]
        links.scratch.keep("matrices", parts, ones.nbytes)
    sums = threads.run(lambda part: [part @ row for row in amounts], parts)
    return np.sum(sums, axis=0).reshape(amounts.shape)


def out_weights(ops: Backend, links: block.Block, *, n_nodes: int) -> HostArray:
    (sources, _, weights), sums = links.values, np.zeros(n_nodes)
    np.add.at(sums, sources[: links.length], 1.0 if weights is None else weights[: links.length])
    return sums


def pair_counts(
    ops: Backend, baskets: block.Entries, start: int, *, n_rows: int, width: int
) -> HostArray:
    cells = np.ones(len(baskets.columns), np.int32), baskets.columns, baskets.bounds
    later = sparse.csr_array(cells, (len(baskets.bounds) - 1, start + width))[:, start:]
    together = later[:, :n_rows].T.tocsr() @ later
    together.resize((n_rows, width))
    counts: HostArray = np.triu(together.toarray(), 1)
    return counts


def segment_max(ops: Backend, values: HostArray, owners: HostArray, bounds: HostArray) -> Any:
    is_padded = bounds[-2] == bounds[-1]
    return NotImplemented if is_padded else np.maximum.reduceat(values, bounds[:-1], axis=-1)


NATIVE: dict[Kernel, Kernel] = {
    primitives.scatter_add: scatter_add,
    primitives.smallest: smallest,
    cases.stable_order: lambda ops, values: stable_order(values),
    primitives.put_rows: put_rows,
    primitives.dots: dots,
    segments.segment_max: segment_max,
    itemsets.popcount: popcount,
    block.row_of_each: row_of_each,
    block.ordered_sum: ordered_sum,
    block.largest_magnitude: largest_magnitude,
    distance.all_keys: all_keys,
    edges.spread: spread,
    edges.out_weights: out_weights,
    itemsets.pair_counts: pair_counts,
    gaussian.precision_factors: precision_factors,
}
