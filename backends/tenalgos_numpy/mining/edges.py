"""Passing amounts along edges as they lie, with no sorting or transposing.

The edges are cut into parts by their number alone, each with its own sums, so the bits do not
depend on the thread count.
"""

from collections.abc import Callable

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, unsigned
from tenalgos_numpy.rowwise import factor_at, optional
from tenalgos_numpy.simd import (
    absolute,
    fma,
    lane_numbers,
    lane_sum,
    lanes_of,
    load,
    load_part,
    register_lanes,
    register_zeros,
    row_zeros,
    store,
    store_part,
    where,
)

_LEAST_EDGES = 2**16  # in a part
_MOST_PARTS = 16
_STREAMS = 4  # of edges added in turn, since one source's edges wait for each other's sums
_MOST_SCALAR = 2  # vectors of amounts; more share each edge's visit to memory


@compiled
def _spread_one(
    sources: HostArray, targets: HostArray, weights: HostArray, amounts: HostArray, sums: HostArray
) -> None:
    sums[:] = 0
    for edge in range(unsigned(len(sources))):
        sums[unsigned(targets[edge])] += factor_at(weights, edge) * amounts[unsigned(sources[edge])]


@compiled
def _spread_many(
    sources: HostArray, targets: HostArray, weights: HostArray, amounts: HostArray, sums: HostArray
) -> None:
    """The amounts and sums are (n, whole vectors)."""
    like = register_zeros(sums)
    sums[:] = 0
    for edge in range(unsigned(len(sources))):
        for at in range(0, sums.shape[1], lanes_of(like)):
            passed, cell = load(amounts, (sources[edge], at), like), (targets[edge], at)
            store(sums, cell, fma(passed, factor_at(weights, edge), load(sums, cell, like)))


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


def _in_parts(
    block: Block, shape: tuple[int, ...], add: Callable[[slice, HostArray, HostArray], None]
) -> HostArray:
    """The total of the sums that `add(edges, their weights, sums)` makes for each part."""
    wanted = min(max(block.length // (4 * shape[0]), 2), _MOST_PARTS, block.length // _LEAST_EDGES)
    n_parts = 1 << max(wanted.bit_length() - 1, 0)
    weights = block.values.weights

    def task(some: slice) -> HostArray:
        add(some, optional(None if weights is None else weights[some]), sums := np.empty(shape))
        return sums

    total, *others = threads.run(task, threads.even_ranges(block.length, n_parts))
    for sums in others:
        total += sums
    return total


def spread(ops: Backend, block: Block, amounts: HostArray) -> HostArray:
    sources, targets = map(frozen, block.values[:2])

    def of(kernel: Callable[..., None], amounts: HostArray) -> HostArray:
        given = frozen(ops.contiguous(amounts))
        return _in_parts(
            block, given.shape, lambda s, w, sums: kernel(sources[s], targets[s], w, given, sums)
        )

    if len(amounts) == 1:
        return of(_spread_one, amounts[0])[None]
    if len(amounts) <= _MOST_SCALAR:
        return np.stack([of(_spread_one, row) for row in amounts])
    by_node = np.pad(amounts.T, ((0, 0), (0, -len(amounts) % register_lanes(np.float64))))
    return ops.contiguous(of(_spread_many, by_node).T[: len(amounts)])  # type: ignore[no-any-return]


def out_weights(ops: Backend, block: Block, *, n_nodes: int) -> HostArray:
    sources = frozen(block.values.sources)
    return _in_parts(block, (n_nodes,), lambda s, w, sums: _add_weights(sources[s], w, sums))


@compiled
def _restart(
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


def restart_step(
    ops: Backend, scores: HostArray, followed: HostArray, restart: HostArray, damping: float
) -> tuple[HostArray, HostArray, HostArray]:
    following, change = np.empty(scores.shape), np.empty(scores.shape)
    inputs = [frozen(ops.contiguous(array)) for array in (scores, followed, restart)]

    def task(row: int) -> float:
        before, arrived, shares = (array[row % len(array)] for array in inputs)
        return _restart(before, arrived, shares, damping, following[row], change[row])

    return following, change, np.array(threads.run(task, range(len(scores))))
