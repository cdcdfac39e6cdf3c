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
from tenalgos.core.block import Block, as_probes, probes_at
from tenalgos.core.memory import check_result_fits, within_limit
from tenalgos.kernels.either_layout import within_radius
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.pairwise import Near, repeated_up

_FIRST_K, _GROWTH = 32, 8
_RANKED_SHARE = 1 / 128  # of all rows; ranking more than this costs more than measuring all
_SCOUTS = 16  # queries whose counts show at which k the others should start
_LEAST_MEASURED = 16  # queries at a time


class Pairs(NamedTuple):
    """Runs of rows that are near a query, on the host. A query may have several runs."""

    queries: HostArray  # of each run
    counts: HostArray
    distances: HostArray  # of all runs, end to end
    rows: HostArray

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def without_own(self, first_row: int) -> "Pairs":
        """For queries that are the rows from `first_row` on."""
        is_own = self.rows == (first_row + self.queries).repeat(self.counts)
        runs = self.counts.cumsum().searchsorted(np.flatnonzero(is_own), "right")
        counts = self.counts - np.bincount(runs, minlength=len(self.counts))
        return Pairs(self.queries, counts, self.distances[~is_own], self.rows[~is_own])

    def by_query(self) -> "Pairs":
        if np.all(self.queries[1:] >= self.queries[:-1]):
            return self
        order = np.argsort(self.queries, kind="stable")
        counts = self.counts[order]
        places = (self.counts.cumsum()[order] - counts.cumsum()).repeat(counts)
        places += np.arange(len(places))
        return Pairs(self.queries[order], counts, self.distances[places], self.rows[places])


def within(index: Index, queries: Block, radius: float, without_self: bool) -> Pairs:
    """The pairs at most `radius` apart, by query; equally distant rows of a query by row."""
    numbers, k, parts, n_found = np.arange(queries.length), _FIRST_K, [], 0
    probes = as_probes(index.ops, queries)
    may_rank = k <= _RANKED_SHARE * index.n_rows and len(numbers) > 4 * _SCOUTS
    for some in np.split(numbers, [_SCOUTS] * may_rank):
        for part in _found(index, probes, some, radius, k):
            parts.append(part.without_own(queries.start) if without_self else part)
            n_found += len(part.rows)
            check_result_fits(48 * n_found, "The neighbours found so far", "use a smaller radius")
        while k < 1.5 * n_found / _SCOUTS:
            k *= 2
    pairs = Pairs.joined(parts).by_query()
    return pairs._replace(queries=pairs.queries + queries.start)


def _found(
    index: Index, queries: Array, pending: HostArray, radius: float, k: int
) -> Iterator[Pairs]:
    ops, limit = index.ops, index.metric.key_above(radius)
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
            yield Pairs(batch[~full], inside.sum(axis=1)[~full], distances[inside], rows[inside])
        pending, k = np.concatenate(crowded), _GROWTH * k
    if len(pending):
        all_rows = index.all_rows(result_bytes=8 * _LEAST_MEASURED)
        fitting = within_limit(ops.block_bytes, share=0.25) // (16 * index.n_rows)
        at_once = 1 << max(fitting, _LEAST_MEASURED).bit_length() - 1
        for batch, probes in _batches(ops, queries, pending, at_once):
            measure = partial(_measure, probes, radius, index.metric)
            for counts, distances, rows in all_rows.map(measure):
                end = counts[: len(batch)].sum()
                yield Pairs(batch, counts[: len(batch)], distances[:end], rows[:end])


def _measure(probes: Array, radius: float, metric: Metric, ops: Backend, block: Block) -> Near:
    near: Near = within_radius(ops, block, probes, radius, metric=metric)
    return near


def _batches(
    ops: Backend, queries: Array, numbers: HostArray, size: int
) -> Iterator[tuple[HostArray, Array]]:
    """Query numbers, and those queries with repeats as padding."""
    for start in range(0, len(numbers), size):
        batch = numbers[start : start + size]
        yield batch, probes_at(ops, queries, repeated_up(ops, batch))
