"""Passing amounts along edges, with no sorting or transposing.

The edges are cut into parts by the graph alone, each with its own sums, so the bits do not depend
on the thread count.
"""

from functools import reduce
from operator import iadd

import numpy as np

from tenalgos.core.backend import Backend, HostArray, power_below
from tenalgos.core.block import Block
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.mining.bands import Band, narrower
from tenalgos_numpy.rowwise import factor_at, optional
from tenalgos_numpy.simd import (
    absolute,
    lane_numbers,
    lane_sum,
    lanes_of,
    load_part,
    prefetch,
    row_zeros,
    store_part,
    where,
)

_LEAST_EDGES = 2**16  # in a part
_MOST_PARTS = 16
_LINE = 16  # edges whose sources fill a cache line
_AHEAD = 32  # edges between asking for a sum and adding to it
_STREAMS = 4  # of edges added in turn, since one source's edges wait for each other's sums


@inline
def _pass_along(part: Band, edge: int, given: HostArray, got: HostArray) -> None:
    amount = factor_at(part.weights, edge) * given[unsigned(part.sources[edge])]
    got[unsigned(part.targets[edge])] += amount


@compiled
def _spread(part: Band, amounts: HostArray, sums: HostArray, first: int) -> None:
    """The sums of the part's nodes are the columns of `sums` from `first` on."""
    n_edges, line, ahead = unsigned(len(part.sources)), unsigned(_LINE), unsigned(_AHEAD)
    n_early = unsigned(max(len(part.sources) - _AHEAD, 0) // _LINE * _LINE)
    for row in range(len(amounts)):
        given, got = amounts[row], sums[row, first : first + part.width]
        got[:] = 0
        for start in range(unsigned(0), n_early, line):
            prefetch(part.sources, start + line * ahead)
            prefetch(part.targets, start + line * ahead)
            for place in range(line):
                prefetch(got, part.targets[start + place + ahead])
                _pass_along(part, start + place, given, got)
        for edge in range(n_early, n_edges):
            _pass_along(part, edge, given, got)


@compiled
def _add_weights(sources: HostArray, weights: HostArray, sums: HostArray) -> None:
    sums[:] = 0
    stride = unsigned(len(sources) // _STREAMS)
    for first in range(stride):
        for stream in range(unsigned(_STREAMS)):
            edge = first + stream * stride
            sums[unsigned(sources[edge])] += factor_at(weights, edge)
    for edge in range(unsigned(_STREAMS) * stride, unsigned(len(sources))):
        sums[unsigned(sources[edge])] += factor_at(weights, edge)


def _whole(block: Block, n_nodes: int) -> Band:
    sources, targets, weights = block.values
    whole = Band(frozen(sources), frozen(targets), optional(weights), 0, n_nodes)
    return whole.edges(slice(block.length))


def _parts(band: Band, all_edges: int) -> list[Band]:
    """A band with a small share of all edges stays whole."""
    n_edges = len(band.sources)
    most = min(n_edges // _LEAST_EDGES, _MOST_PARTS * n_edges // all_edges)
    n_parts = power_below(max(min(max(n_edges // (4 * band.width), 2), most), 1))
    return list(map(band.edges, threads.even_ranges(n_edges, n_parts))) if n_edges else [band]


def _parts_by_band(block: Block, n_nodes: int) -> list[list[Band]]:
    parts: list[list[Band]] | None = block.scratch.get("parts")
    if parts is None:
        whole = _whole(block, n_nodes)
        if whole.repays_dealing and block.scratch.has_room(whole.n_bytes):
            parts = [_parts(band, block.length) for band in narrower(whole)]
            block.scratch.keep("parts", parts, whole.n_bytes)
        else:
            parts = [_parts(whole, block.length)]
            if block.scratch.get("edges") is block.values:  # or else views would keep them alive
                block.scratch.keep("parts", parts, 0)
    return parts


def spread(ops: Backend, block: Block, amounts: HostArray) -> HostArray:
    amounts, sums = frozen(ops.contiguous(amounts)), np.empty(amounts.shape)
    bands = _parts_by_band(block, amounts.shape[1])
    # A band's first part adds to the result itself.
    leading = [(part, sums, part.first) for part, *_ in bands]
    others = [(part, np.empty((len(sums), part.width)), 0) for _, *rest in bands for part in rest]
    surfers = threads.ranges(len(sums), 32 * block.length / len(leading + others), multiple=1)
    tasks = [
        (part, amounts[some], own[some], first)
        for part, own, first in leading + others
        for some in surfers
    ]
    threads.run(lambda arguments: _spread(*arguments), tasks)
    for part, own, _ in others:
        sums[:, part.first : part.first + part.width] += own
    return sums


def out_weights(ops: Backend, block: Block, *, n_nodes: int) -> HostArray:
    def task(part: Band) -> HostArray:
        _add_weights(part.sources, part.weights, sums := np.empty(n_nodes))
        return sums

    return reduce(iadd, threads.run(task, _parts(_whole(block, n_nodes), block.length)))


@inline
def _restart_row(
    scores: HostArray,
    followed: HostArray,
    restart: HostArray,
    damping: float,
    following: HostArray,
    change: HostArray,
) -> float:
    kept = moved = like = row_zeros()
    for at in range(0, len(scores), lanes_of(like)):
        kept = kept + load_part(followed, at, like)
    lost = 1 - damping * lane_sum(kept)
    for at in range(0, len(scores), lanes_of(like)):
        shares = load_part(restart, at, like) if len(restart) > 1 else like + restart[0]
        new = damping * load_part(followed, at, like) + lost * shares
        step = where(lane_numbers(like) < len(scores) - at, new - load_part(scores, at, like), 0.0)
        store_part(following, at, new)
        store_part(change, at, step)
        moved = moved + absolute(step)
    return lane_sum(moved)  # type: ignore[no-any-return]


@compiled
def _restart(
    scores: HostArray,
    followed: HostArray,
    restart: HostArray,
    damping: float,
    following: HostArray,
    change: HostArray,
    moved: HostArray,
) -> None:
    for row in range(len(scores)):
        before, shares = scores[row], restart[row % len(restart)]
        moved[row] = _restart_row(
            before, followed[row], shares, damping, following[row], change[row]
        )


def restart_step(
    ops: Backend, scores: HostArray, followed: HostArray, restart: HostArray, damping: float
) -> tuple[HostArray, HostArray, HostArray]:
    new = np.empty(scores.shape), np.empty(scores.shape), np.empty(len(scores))
    scores, followed, restart = map(ops.contiguous, (scores, followed, restart))
    _restart(scores, followed, restart, damping, *new)
    return new
