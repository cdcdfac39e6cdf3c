"""Passing amounts along edges as they lie, with no sorting or transposing.

The edges are cut into parts by their number alone, each with its own sums, so the bits do not
depend on the thread count.
"""

from functools import reduce
from operator import iadd

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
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

type _Part = tuple[HostArray, HostArray, HostArray]  # sources, targets and optional weights

_LEAST_EDGES = 2**16  # in a part
_MOST_PARTS = 16
_LINE = 16  # edges whose sources fill a cache line
_AHEAD = 32  # edges between asking for a sum and adding to it
_STREAMS = 4  # of edges added in turn, since one source's edges wait for each other's sums


@inline
def _pass_along(
    sources: HostArray,
    targets: HostArray,
    weights: HostArray,
    edge: int,
    given: HostArray,
    got: HostArray,
) -> None:
    got[unsigned(targets[edge])] += factor_at(weights, edge) * given[unsigned(sources[edge])]


@compiled
def _spread(
    sources: HostArray, targets: HostArray, weights: HostArray, amounts: HostArray, sums: HostArray
) -> None:
    n_edges, line, ahead = unsigned(len(sources)), unsigned(_LINE), unsigned(_AHEAD)
    n_early = unsigned(max(len(sources) - _AHEAD, 0) // _LINE * _LINE)
    for row in range(len(amounts)):
        given, got = amounts[row], sums[row]
        got[:] = 0
        for first in range(unsigned(0), n_early, line):
            prefetch(sources, first + line * ahead)
            prefetch(targets, first + line * ahead)
            for place in range(line):
                prefetch(got, targets[first + place + ahead])
                _pass_along(sources, targets, weights, first + place, given, got)
        for edge in range(n_early, n_edges):
            _pass_along(sources, targets, weights, edge, given, got)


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


def _parts(block: Block, n_nodes: int) -> list[_Part]:
    parts: list[_Part] | None = block.scratch.get("parts")
    if parts is None:
        wanted = min(max(block.length // (4 * n_nodes), 2), block.length // _LEAST_EDGES)
        n_parts = 1 << max(min(wanted, _MOST_PARTS).bit_length() - 1, 0)
        ends, weights = list(map(frozen, block.values[:2])), optional(block.values.weights)
        parts = [
            (ends[0][some], ends[1][some], weights[some])
            for some in threads.even_ranges(block.length, n_parts)
        ]
        if block.scratch.get("edges") is block.values:  # or else views would keep them alive
            block.scratch.keep("parts", parts, 0)
    return parts


def spread(ops: Backend, block: Block, amounts: HostArray) -> HostArray:
    amounts, parts = frozen(ops.contiguous(amounts)), _parts(block, amounts.shape[1])
    sums = [np.empty(amounts.shape) for _ in parts]
    surfers = threads.ranges(len(amounts), 32 * block.length / len(parts), multiple=1)
    tasks = [
        (*edges, amounts[some], own[some])
        for edges, own in zip(parts, sums, strict=True)
        for some in surfers
    ]
    threads.run(lambda arguments: _spread(*arguments), tasks)
    return reduce(iadd, sums)


def out_weights(ops: Backend, block: Block, *, n_nodes: int) -> HostArray:
    def task(edges: _Part) -> HostArray:
        sources, _, weights = edges
        _add_weights(sources, weights, sums := np.empty(n_nodes))
        return sums

    return reduce(iadd, threads.run(task, _parts(block, n_nodes)))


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
