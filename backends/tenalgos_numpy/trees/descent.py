"""Rows going down a tree, many at a time so that their waits for memory overlap."""

from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, Entries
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
_ALL_ROWS = np.empty(0, np.int32)


def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> HostArray:
    nodes = np.zeros(block.values.shape[0], np.int32) if cases is None else cases.nodes.copy()
    if isinstance(block.values, Entries):
        _descend_entries(Entries._make(map(frozen, block.values)), tests, cases, nodes)
        return nodes
    values = frozen(block.values)
    # Between two compactions of the rows that still move.
    n_steps = min(len(tests.feature).bit_length() // 2, 4) or 1 if cases is None else 1

    def task(some: slice) -> None:
        rows = _ALL_ROWS if cases is None else cases.rows[some]
        work = np.empty((4, _TOGETHER + 16), np.int32)
        _descend(values[some] if cases is None else values, rows, tests, n_steps, work, nodes[some])

    work_per_row = 256 + 64 * len(tests.feature).bit_length() * (cases is None)
    threads.run(task, threads.ranges(len(values) if cases is None else cases.length, work_per_row))
    return nodes


def _descend_entries(entries: Entries, tests: Tests, cases: Cases | None, nodes: HostArray) -> None:
    rows = np.arange(len(nodes), dtype=np.int32) if cases is None else cases.rows
    n_tested = max(int(tests.feature.max()), 0) + 1

    def task(some: slice) -> None:
        _walk(entries, rows[some], tests, np.zeros(n_tested + 1, entries.data.dtype), nodes[some])

    work_per_row = (
        32 * len(entries.data) // entries.shape[0] + 128 * len(tests.feature).bit_length()
    )
    threads.run(task, threads.ranges(len(nodes) if cases is None else cases.length, work_per_row))


@compiled
def _walk(
    entries: Entries, rows: HostArray, tests: Tests, cells: HostArray, stops: HostArray
) -> None:
    """`cells` are 0, and take a row for as long as it walks. The last takes what no node tests."""
    for i in range(len(stops)):
        own = slice(entries.bounds[rows[i]], entries.bounds[rows[i] + 1])
        data, columns, start = entries.data[own], entries.columns[own], signed(stops[i])
        if tests.feature[start] < 0:
            continue
        # One step is often all, and needs no more than a search.
        stops[i] = node = _following(tests, start, _stored(data, columns, tests.feature[start]))
        if node != start and tests.feature[node] >= 0:
            for at in range(unsigned(0), unsigned(len(data))):
                cells[unsigned(min(columns[at], len(cells) - 1))] = data[at]
            stops[i] = _stop(tests, node, cells)
            for at in range(unsigned(0), unsigned(len(data))):
                cells[unsigned(min(columns[at], len(cells) - 1))] = 0


@inline
def _stored(data: HostArray, columns: HostArray, feature: int) -> Any:
    for at in range(unsigned(0), unsigned(len(data))):
        if columns[at] == feature:
            return data[at]
    return 0.0


@inline
def _stop(tests: Tests, node: int, cells: HostArray) -> int:
    while tests.feature[unsigned(node)] >= 0:
        following = _following(tests, node, cells[unsigned(tests.feature[unsigned(node)])])
        if following == node:
            break
        node = following
    return node


@inline
def _following(tests: Tests, node: int, value: float) -> Any:
    """With branches, which in sparse rows are mostly foreseen."""
    at = unsigned(node)
    if value <= tests.threshold[at]:
        return signed(tests.first[at])
    if value > tests.threshold[at]:
        return signed(tests.first[at]) + 1
    return signed(tests.missing[at]) if np.isnan(value) else _linked(tests, node, signed(value))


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
            for _ in range(n_steps):
                for i in range(unsigned(0), unsigned(count)):
                    nodes[i], features[i] = _step(values, own_rows[i], tests, nodes[i], features[i])
            for i in range(unsigned(0), unsigned(count)):
                stops[unsigned(places[i])] = nodes[i]
            before, count = count, 0
            for at in range(0, before, lanes_of(like)):
                is_moving = (load(features, at, like) > -1) & (lane_numbers(like) < before - at)
                for field in range(len(work) if count_true(is_moving) else 0):
                    store(work, (field, count), compress(load(work, (field, at), like), is_moving))
                count += count_true(is_moving)


@inline
def _step(values: HostArray, row: int, tests: Tests, node: int, feature: int) -> tuple[Any, Any]:
    """The next node and its feature, which is negative once the row has stopped."""
    at = unsigned(np.uint32(node))
    value, threshold = (
        values[unsigned(np.uint32(row)), unsigned(max(feature, 0))],
        tests.threshold[at],
    )
    following = signed(tests.first[at]) + (value > threshold)
    if (np.isnan(value) | np.isnan(threshold)) and feature >= 0:
        following = _following(tests, node, value)
        if following == node:
            return following, -1
    following += (node - following) & (feature >> 31)
    return following, tests.feature[unsigned(following)] | (feature >> 31)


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
