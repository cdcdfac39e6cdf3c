"""Rows going down a tree, many at a time so that their waits for memory overlap."""

from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.cases import Cases
from tenalgos.kernels.descent import Tests
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, signed, unsigned
from tenalgos_numpy.simd import (
    compress,
    count_true,
    lane_numbers,
    lanes_of,
    load,
    prefetch,
    register_zeros,
    store,
)

_TOGETHER = 128
_ALL_ROWS = frozen(np.empty(0, np.int32))


def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> HostArray:
    values, tests = frozen(block.values), Tests._make([*map(frozen, tests[:-1]), tests.stride])
    nodes = np.zeros(len(values), np.int32) if cases is None else cases.nodes.copy()

    # Between two compactions of the rows that still move.
    n_steps = min(len(tests.feature).bit_length() // 2, 4) or 1 if cases is None else 1

    def task(some: slice) -> None:
        rows = _ALL_ROWS if cases is None else frozen(cases.rows[some])
        work = np.empty((4, _TOGETHER + 16), np.int32)
        _descend(values[some] if cases is None else values, rows, tests, n_steps, work, nodes[some])

    work_per_row = 256 + 64 * len(tests.feature).bit_length() * (cases is None)
    threads.run(task, threads.ranges(len(values) if cases is None else cases.length, work_per_row))
    return nodes


@compiled
def _descend(
    values: HostArray,
    rows: HostArray,
    tests: Tests,
    n_steps: int,
    work: HostArray,
    stops: HostArray,
) -> None:
    """Each step is a few short loops, in which no store's address waits for a slow load."""
    places = work[0]
    own_rows = work[1]
    nodes = work[2]
    features = work[3]
    like = register_zeros(work)
    for first in range(0, len(stops), _TOGETHER):
        count = min(_TOGETHER, len(stops) - first)
        for i in range(unsigned(0), unsigned(count)):
            place = unsigned(first) + i
            places[i] = place
            own_rows[i] = rows[place] if len(rows) else signed(place)
            nodes[i] = stops[place]
            features[i] = tests.feature[unsigned(nodes[i])]
            prefetch(values, (own_rows[i], max(features[i], 0)))
        while count:
            before, count = count, 0
            for at in range(0, before, lanes_of(like)):
                is_moving = (load(features, at, like) > -1) & (lane_numbers(like) < before - at)
                for field in range(len(work)):
                    store(work, (field, count), compress(load(work, (field, at), like), is_moving))
                count += count_true(is_moving)
            for _ in range(n_steps):
                for i in range(unsigned(0), unsigned(count)):
                    nodes[i], features[i] = _step(values, own_rows[i], tests, nodes[i], features[i])
            for i in range(unsigned(0), unsigned(count)):
                stops[unsigned(places[i])] = nodes[i]


@inline
def _step(values: HostArray, row: int, tests: Tests, node: int, feature: int) -> tuple[Any, Any]:
    """The next node and its feature, which is negative once the row has stopped."""
    at, is_moving = unsigned(np.uint32(node)), feature >= 0
    value = values[unsigned(np.uint32(row)), unsigned(np.uint32(feature * is_moving))]
    following = signed(tests.first[at]) + (value > tests.threshold[at])
    if is_moving & (np.isnan(value) | np.isnan(tests.threshold[at])):
        is_missing = np.isnan(value)
        following = signed(tests.missing[at]) if is_missing else _linked(tests, node, signed(value))
        is_moving = following != node
    following = node + (following - node) * is_moving
    return following, tests.feature[unsigned(following)] | is_moving - 1


@inline
def _linked(tests: Tests, node: int, code: int) -> Any:
    key = node * tests.stride + min(code, tests.stride - 1)
    low = signed(tests.link_bounds[node])
    end = signed(tests.link_bounds[node + 1])
    if (
        low + code < end and tests.link_keys[unsigned(low + code)] == key
    ):  # as when all codes have one
        return signed(tests.link_nodes[unsigned(low + code)])
    size = end - low
    while size > 1:
        low += (size // 2) * (tests.link_keys[unsigned(low + size // 2)] <= key)
        size -= size // 2
    return signed(
        tests.link_nodes[low] if size and tests.link_keys[low] == key else tests.missing[node]
    )
