"""All rows within a radius.

A query first asks for its k nearest inside the radius, and for more if all k places are taken.
Once that would be a large share of all rows, it measures every row instead.
"""

from collections.abc import Iterator
from functools import partial
from operator import iadd

import numpy as np

from tenalgos.algorithms.knn.index import BYTES_PER_NEIGHBOR, Index, to_distances
from tenalgos.algorithms.knn.pairs import Pairs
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
    longest, is_fused = _RANKED_SHARE * index.n_rows, index.ops.fuses(pairwise.within_radius)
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
