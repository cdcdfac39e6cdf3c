"""Cluster totals, updated from the rows that changed cluster since the last call.

Sums are kept about *anchors*, the centres as they were when the sums began. Taking rows out again
cancels, so each cluster also counts all that ever passed through it. When that dwarfs what is
there now, the cluster is summed afresh about its present centre.

The rows are cut into parts by their number alone, so the bits do not depend on the thread count.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import chosen_limit
from tenalgos.kernels.clusters import Totals
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.rowwise import (
    Source,
    factor_at,
    optional,
    prefetch_row,
    row_part,
    source_of,
    wide,
)
from tenalgos_numpy.simd import (
    ROW_LANES,
    aligned_zeros,
    convert,
    fma,
    lane_sum,
    lanes_of,
    load,
    load_part,
    panel_zeros,
    row_zeros,
    store,
    store_part,
    unset_bits,
)
from tenalgos_numpy.tile import list_bits

_MOST_TRAFFIC = 1e3  # times the present total: the digits that cancellation may cost
_RUN, _AHEAD = 4096, 16
_WEIGHT, _SQUARES, _WEIGHT_TRAFFIC, _SQUARES_TRAFFIC = range(4)


class _Ledger(NamedTuple):
    anchors: HostArray  # (k, d), padded to whole vectors
    sums: HostArray  # (parts, k, d), likewise
    counters: HostArray  # (parts, k, 4)


def cluster_totals(
    ops: Backend, block: Block, weights: HostArray | None, labels: HostArray, centers: HostArray
) -> Totals:
    given = labels
    source, centers, (k, n_features) = source_of(block), wide(centers), centers.shape
    kept = block.scratch.pop("totals")
    if kept is not None and len(kept[0].anchors) == k and kept[2] is weights:
        ledger, counted, _ = kept
    else:
        ledger, counted = _new_ledger(block.length, centers), np.full(block.length, -1, np.int32)
    totals = Totals(np.empty(k), np.empty((k, n_features)), np.empty(k))
    stale = np.empty(k, np.bool_)
    parts = threads.even_ranges(block.length, len(ledger.sums))
    size, labels, counted = parts[0].stop, frozen(labels), frozen(counted)

    def task(some: slice) -> None:
        moved = np.empty(_RUN, np.int32)
        _post(
            source, optional(weights), labels, size, some.start, some.stop, moved, counted, ledger
        )

    tasks = threads.ranges(len(parts), size * (4 * n_features + 16), multiple=1)
    threads.run(task, tasks)
    if _balance(ledger, centers, totals, stale):
        ledger.anchors[stale, :n_features] = centers[stale]
        ledger.sums[:, stale] = ledger.counters[:, stale] = 0
        counted = frozen(np.where(stale[labels], np.int32(-1), labels))
        threads.run(task, tasks)
        _balance(ledger, centers, totals, stale)
    if block.scratch.budget.reused and block.scratch.budget.admits(given):
        n_bytes = ledger.anchors.nbytes + ledger.sums.nbytes + ledger.counters.nbytes
        block.scratch.keep("totals", (ledger, given, weights), n_bytes, is_copy=False)
    return totals


def _new_ledger(n_rows: int, centers: HostArray) -> _Ledger:
    k, n_features = centers.shape
    width = -(-n_features // ROW_LANES) * ROW_LANES
    least_rows = (128 if chosen_limit() else 16) * k + _RUN  # every block keeps its tables
    _, n_parts = threads.parts(n_rows, least_rows, 8 * k * width)
    tables = aligned_zeros((n_parts + 1, k, width), np.float64)
    tables[0, :, :n_features] = centers
    return _Ledger(tables[0], tables[1:], np.zeros((n_parts, k, 4)))


@inline
def _enter(
    source: Source, row: int, weight: float, ledger: _Ledger, part: int, cluster: int
) -> None:
    """Add a row to a cluster, or with a negative weight take it out."""
    squares = row_zeros()
    for column in range(0, source.values.shape[1], ROW_LANES):
        offset = row_part(source, row, column) - load(ledger.anchors, (cluster, column), squares)
        cell = part, cluster, column
        store(ledger.sums, cell, fma(offset, weight, load(ledger.sums, cell, offset)))
        squares = fma(offset, offset, squares)
    weighted = weight * lane_sum(squares)
    counters = ledger.counters[unsigned(part), unsigned(cluster)]
    counters[_WEIGHT] += weight
    counters[_SQUARES] += weighted
    counters[_WEIGHT_TRAFFIC] += abs(weight)
    counters[_SQUARES_TRAFFIC] += abs(weighted)


@compiled
def _post(
    source: Source,
    weights: HostArray,
    labels: HostArray,
    part_size: int,
    first_part: int,
    end_part: int,
    moved: HostArray,
    counted: HostArray,
    ledger: _Ledger,
) -> None:
    """Move each row from the cluster where it is `counted` (-1 for none) to that of its label."""
    for part in range(first_part, end_part):
        stop = min((part + 1) * part_size, len(labels))
        for first in range(part * part_size, stop, _RUN):
            n_moved = _list_moved(labels[:stop], counted[:stop], first, moved)
            for row in moved[: min(_AHEAD, n_moved)]:
                prefetch_row(source.values, row)
            for i in range(n_moved):
                prefetch_row(source.values, moved[min(i + _AHEAD, n_moved - 1)])
                row = unsigned(moved[i])
                weight = factor_at(weights, row)
                if counted[row] >= 0:
                    _enter(source, row, -weight, ledger, part, counted[row])
                _enter(source, row, weight, ledger, part, labels[row])


@inline
def _list_moved(labels: HostArray, counted: HostArray, first: int, moved: HostArray) -> int:
    like, count = panel_zeros(labels), 0
    for at in range(first, min(first + _RUN, len(labels)), lanes_of(like)):
        differing = unset_bits(load_part(labels, at, like) == load_part(counted, at, like))
        count = list_bits(differing, at, moved, count)
    return count


@compiled
def _balance(ledger: _Ledger, centers: HostArray, totals: Totals, stale: HostArray) -> bool:
    """Add up the parts and shift the sums from anchors to centres. Says if any cluster is stale."""
    any_stale = False
    for j in range(len(centers)):
        weight = squares = weight_traffic = squares_traffic = 0.0
        for part in range(len(ledger.sums)):
            counters = ledger.counters[part, j]
            weight, squares = weight + counters[_WEIGHT], squares + counters[_SQUARES]
            weight_traffic += counters[_WEIGHT_TRAFFIC]
            squares_traffic += counters[_SQUARES_TRAFFIC]
        change = drift = row_zeros()
        for column in range(0, centers.shape[1], ROW_LANES):
            sums = row_zeros()
            for part in range(len(ledger.sums)):
                sums = sums + load(ledger.sums, (part, j, column), sums)
            shift = load_part(centers, (j, column), sums) - load(ledger.anchors, (j, column), sums)
            residual = sums - shift * weight
            store_part(totals.residual, (j, column), residual)
            change, drift = fma(shift, sums + residual, change), fma(shift, shift, drift)
        inertia = squares - lane_sum(change)
        totals.weight[j], totals.inertia[j] = weight, inertia
        traffic = squares_traffic + weight_traffic * lane_sum(drift)
        stale[j] = traffic > _MOST_TRAFFIC * inertia or weight_traffic > _MOST_TRAFFIC * weight
        any_stale |= stale[j]
    return any_stale


def move_to_means(
    ops: Backend, stored: HostArray, centers: HostArray, totals: Totals, *, spherical: bool
) -> Any:
    if spherical:
        return NotImplemented
    moved, report = np.array(stored, order="C"), np.empty(3)
    _move(wide(centers), Totals(*map(wide, totals)), moved, report)
    return moved, report


@compiled
def _move(centers: HostArray, totals: Totals, stored: HostArray, report: HostArray) -> None:
    moves = like = row_zeros()
    inertia, n_filled = 0.0, 0
    for j in range(len(centers)):
        inertia += totals.inertia[j]
        if totals.weight[j] > 0:
            n_filled += 1
            for column in range(0, centers.shape[1], ROW_LANES):
                at = j, column
                before = convert(load_part(stored, at, like), np.float64)
                offset = load_part(totals.residual, at, like) / totals.weight[j]
                mean = convert(load_part(centers, at, like) + offset, stored)
                store_part(stored, at, mean)
                move = convert(mean, np.float64) - before
                moves = fma(move, move, moves)
    report[0], report[1], report[2] = lane_sum(moves), inertia, n_filled
