"""All rows within a radius.

A query first asks for its k nearest inside the radius, and for more if all k places are taken.
Once that would be a large share of all rows, it measures every row instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import iadd
from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.knn.index import BYTES_PER_NEIGHBOR, Index, to_distances
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block, as_probes, probes_at
from tenalgos.core.memory import check_result_fits, chosen_limit
from tenalgos.kernels import pairwise
from tenalgos.kernels.either_layout import within_radius
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.pairwise import FEWEST_PROBES, Near, probes_that_fit, repeated_up

_FIRST_K, _GROWTH = 32, 8
_RANKED_SHARE = 1 / 128  # of all rows; ranking more than this costs more than measuring all
_RANKED_SHARE_IF_FUSED, _SHORT_RANKING = 1 / 4096, 128
_SCOUTS = 16  # queries whose counts show at which k the others should start
_MOST_FOUND_BYTES = 2**29  # for a batch of queries, if every row is near each
_FEW_PAIRS = 2**17  # measuring them all costs less than a ranking that may be too short


class Pairs(NamedTuple):
    """Runs of rows that are near a query, on the host. A query may have several runs."""

    queries: HostArray  # of each run
    counts: HostArray
    distances: HostArray  # of all runs, end to end
    rows: HostArray

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def by_query(self) -> "Pairs":
        """With one run for each query, in order."""
        queries, counts, distances, rows = self
        if np.any(queries[1:] < queries[:-1]):
            order = np.argsort(queries, kind="stable")
            places = (counts.cumsum()[order] - counts[order].cumsum()).repeat(counts[order])
            places += np.arange(len(places))
            distances, rows = distances[places], rows[places]
        totals = np.bincount(queries - (first := queries.min()), counts).astype(int)
        return Pairs(first + np.arange(len(totals)), totals, distances, rows)

    def split(self, values: HostArray) -> HostArray:
        """An object array with a view of each run's distances or rows."""
        ends = np.cumsum(self.counts).tolist()
        runs = map(values.__getitem__, map(slice, [0, *ends], ends))
        return np.fromiter(runs, dtype=object, count=len(ends))

    def sort(self) -> None:
        """Each run by distance, in place."""
        for distances, rows in zip(self.split(self.distances), self.split(self.rows), strict=True):
            order = np.argsort(distances, kind="stable")
            distances[:], rows[:] = distances[order], rows[order]

    def without_own(self, first_row: int) -> "Pairs":
        """For queries that are the rows from `first_row` on."""
        is_own = self.rows == (first_row + self.queries).repeat(self.counts)
        runs = self.counts.cumsum().searchsorted(np.flatnonzero(is_own), "right")
        counts = self.counts - np.bincount(runs, minlength=len(self.counts))
        return Pairs(self.queries, counts, self.distances[~is_own], self.rows[~is_own])


def within(index: Index, queries: Block, radius: float, without_self: bool) -> list[Pairs]:
    """The pairs at most `radius` apart. Equally distant rows of a query come in order."""
    numbers, k, parts, n_found = np.arange(queries.length), _FIRST_K, [], 0
    probes = as_probes(index.ops, queries)
    k = index.n_rows if len(numbers) * index.n_rows <= _FEW_PAIRS else k
    may_rank = k <= _longest_ranking(index) and len(numbers) > 4 * _SCOUTS
    for some in np.split(numbers, [_SCOUTS] * may_rank):
        for part in _found(index, probes, some, radius, k):
            parts.append(part.without_own(queries.start) if without_self else part)
            n_found += len(part.rows)
            check_result_fits(48 * n_found, "The neighbours found so far", "use a smaller radius")
        while k < 1.5 * n_found / _SCOUTS:
            k *= 2
    return [part._replace(queries=part.queries + queries.start) for part in parts]


def _longest_ranking(index: Index) -> float:
    """A fused kernel lists the rows within a Euclidean radius for little more than a search.

    Under a memory limit its batches are too small for that.
    """
    ops, longest = index.ops, _RANKED_SHARE * index.n_rows
    is_fused = ops.kernels != "portable" and ops.fused(pairwise.within_radius) is not None
    if is_fused and index.metric.takes_root and chosen_limit() is None:
        longest = min(longest, max(_RANKED_SHARE_IF_FUSED * index.n_rows, _SHORT_RANKING))
    return float(longest)


def _found(
    index: Index, queries: Array, pending: HostArray, radius: float, k: int
) -> Iterator[Pairs]:
    ops, limit = index.ops, index.metric.key_above(radius)
    while len(pending) and k <= _longest_ranking(index):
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
        all_rows = index.all_rows(result_bytes=8 * FEWEST_PROBES)
        at_once = probes_that_fit(_MOST_FOUND_BYTES, index.n_rows)
        for batch, probes in _batches(ops, queries, pending, at_once):
            measure = partial(_measure, probes, radius, index.metric)
            for counts, distances, rows in all_rows.reduce(measure, combine=iadd):
                end = counts[: len(batch)].sum()
                yield Pairs(batch, counts[: len(batch)], distances[:end], rows[:end])


def _measure(
    probes: Array, radius: float, metric: Metric, ops: Backend, block: Block
) -> list[Near]:
    return [within_radius(ops, block, probes, radius, metric=metric)]


def _batches(
    ops: Backend, queries: Array, numbers: HostArray, size: int
) -> Iterator[tuple[HostArray, Array]]:
    """Query numbers, and those queries with repeats as padding."""
    for start in range(0, len(numbers), size):
        batch = numbers[start : start + size]
        yield batch, probes_at(ops, queries, repeated_up(ops, batch))
