"""All rows within a radius.

A query first asks for its k nearest inside the radius, and for more if all k places are taken.
Once that would be a large share of all rows, it measures every row instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.knn.index import BYTES_PER_NEIGHBOR, Index, to_distances
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block, points_at
from tenalgos.core.memory import check_result_fits
from tenalgos.core.transfer import move
from tenalgos.kernels.distance import pair_keys
from tenalgos.kernels.metric import Metric, has_direction
from tenalgos.kernels.pairwise import distance_matrix

_FIRST_K, _GROWTH = 32, 8
_RANKED_SHARE = 1 / 64  # of all rows; ranking more than this costs more than measuring all
_MEASURED_QUERIES = 256  # at a time
_INEXACTNESS = 1 + 1e-4  # covers `distance_matrix`


class Pairs(NamedTuple):
    """Queries and the rows near them, on the host."""

    queries: HostArray
    distances: HostArray
    rows: HostArray

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, selection: HostArray) -> "Pairs":
        return Pairs(*(column[selection] for column in self))

    def by_query(self) -> "Pairs":
        is_sorted = np.all(self.queries[1:] >= self.queries[:-1])
        return self if is_sorted else self.at(np.argsort(self.queries, kind="stable"))


def within(index: Index, queries: Block, radius: float, without_self: bool) -> Pairs:
    """The pairs at most `radius` apart, by query; equally distant rows of a query by row."""
    parts, n_found = [], 0
    for part in _candidates(index, queries, radius):
        inside = part.distances <= np.float64(radius)
        if without_self:
            inside &= part.rows != queries.start + part.queries
        parts.append(part if inside.all() else part.at(inside))
        n_found += len(parts[-1].rows)
        check_result_fits(48 * n_found, "The neighbours found so far", "use a smaller radius")
    pairs = Pairs.joined(parts).by_query()
    return pairs._replace(queries=pairs.queries + queries.start)


def _candidates(index: Index, queries: Block, radius: float) -> Iterator[Pairs]:
    ops, limit = index.ops, index.metric.key_above(radius)
    pending, k = np.arange(queries.length), _FIRST_K
    while len(pending) and k <= _RANKED_SHARE * index.n_rows:
        crowded = []
        at_once = max(ops.block_bytes // (4 * BYTES_PER_NEIGHBOR * k), 1)
        for batch, probes in _batches(ops, queries, pending, at_once):
            keys, rows = index.search(probes, k, limit)
            distances = to_distances(ops, keys, metric=index.metric)
            distances, rows = (ops.to_host(array)[: len(batch)] for array in (distances, rows))
            inside = distances <= np.float64(radius)
            full = inside[:, -1].copy()
            inside[full] = False
            crowded.append(batch[full])
            yield Pairs(np.repeat(batch, inside.sum(axis=1)), distances[inside], rows[inside])
        pending, k = np.concatenate(crowded), _GROWTH * k
    if len(pending):
        all_rows = index.rows(result_bytes=4 * _MEASURED_QUERIES)
        for batch, probes in _batches(ops, queries, pending, _MEASURED_QUERIES):
            measure = partial(
                _measure, probes=probes, n_probes=len(batch), metric=index.metric, radius=radius
            )
            found = Pairs.joined(all_rows.map(measure)).by_query()
            yield found._replace(queries=batch[found.queries])


def _batches(
    ops: Backend, queries: Block, numbers: HostArray, size: int
) -> Iterator[tuple[HostArray, Array]]:
    """Query numbers, and those queries with repeats as padding."""
    for start in range(0, len(numbers), size):
        batch = numbers[start : start + size]
        yield batch, points_at(ops, queries, _padded(ops, batch))


def _padded(ops: Backend, numbers: HostArray) -> Array:
    """Row numbers on the device, repeated up to a length that it likes."""
    length = ops.padded(len(numbers) or 1)
    return move(ops, numbers if length == len(numbers) else np.resize(numbers, length), ops.index)


def _measure(
    ops: Backend, block: Block, *, probes: Array, n_probes: int, metric: Metric, radius: float
) -> Pairs:
    """The pairs that may be within the radius, with the probes numbered from 0."""
    rough = distance_matrix(ops, block, probes, metric=metric, dtype=block.values.dtype)
    reach = radius * _INEXACTNESS + float(ops.xp.finfo(rough.dtype).smallest_normal)
    near = ops.to_host(rough <= reach)[: block.length, :n_probes]
    rows, partners = np.divmod(np.flatnonzero(near), n_probes)
    exact = _exact_distances(ops, block, probes, _padded(ops, rows), _padded(ops, partners), metric)
    distances = ops.to_host(exact)[: len(rows)]
    return Pairs(partners.astype(np.uint16), distances, rows + block.start)  # 16 bits sort by radix


def _exact_distances(
    ops: Backend, block: Block, probes: Array, rows: Array, partners: Array, metric: Metric
) -> Array:
    keys = pair_keys(ops, block, rows, probes, partners, p=metric.p)
    if block.scale is None:
        return to_distances(ops, keys, metric=metric)
    take = ops.xp.take
    directed = take(block.scale > 0, rows) & take(has_direction(ops, probes), partners)
    return metric.distances(ops, keys, directed)
