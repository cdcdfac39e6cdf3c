"""Rows going down a tree, many at a time so that their waits for memory overlap."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.cases import Cases
from tenalgos.kernels.descent import Tests
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, signed, unsigned

_TOGETHER = 128
_ALL_ROWS = frozen(np.empty(0, np.int32))


def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> HostArray:
    values, tests = frozen(block.values), Tests(*map(frozen, tests[:-1]), tests.stride)  # type: ignore[arg-type,call-arg]
    nodes = np.zeros(len(values), np.int32) if cases is None else cases.nodes.copy()

    def task(some: slice) -> None:
        rows = _ALL_ROWS if cases is None else frozen(cases.rows[some])
        _descend(
            values[some] if cases is None else values,
            rows,
            tests,
            np.empty(_TOGETHER, np.uint32),
            nodes[some],
        )

    work_per_row = 64 * (len(tests.feature).bit_length() if cases is None else 2)
    threads.run(task, threads.ranges(len(values) if cases is None else cases.length, work_per_row))
    return nodes


@compiled
def _descend(
    values: HostArray, rows: HostArray, tests: Tests, moving: HostArray, nodes: HostArray
) -> None:
    for first in range(0, len(nodes), _TOGETHER):
        count = unsigned(0)
        for i in range(unsigned(first), unsigned(min(first + _TOGETHER, len(nodes)))):
            moving[count] = i
            count += unsigned(tests.feature[unsigned(nodes[i])] >= 0)
        while count:
            before, count = count, unsigned(0)
            for place in range(unsigned(0), before):
                i = moving[place]
                node, row = unsigned(nodes[i]), unsigned(rows[i]) if len(rows) else unsigned(i)
                value, threshold = values[row, unsigned(tests.feature[node])], tests.threshold[node]
                following, has_moved = tests.first[node] + (value > threshold), True
                if np.isnan(value) | np.isnan(threshold):
                    following = (
                        tests.missing[node]
                        if np.isnan(value)
                        else _linked(tests, signed(node), signed(value))
                    )
                    has_moved = following != signed(node)
                nodes[i], moving[count] = following, i
                count += unsigned(has_moved & (tests.feature[unsigned(following)] >= 0))


@inline
def _linked(tests: Tests, node: int, code: int) -> int:
    key, low, end = (
        node * tests.stride + min(code, tests.stride - 1),
        signed(tests.link_bounds[node]),
        signed(tests.link_bounds[node + 1]),
    )
    if (
        low + code < end and tests.link_keys[unsigned(low + code)] == key
    ):  # as when all codes have one
        return signed(tests.link_nodes[unsigned(low + code)])  # type: ignore[no-any-return]
    size = end - low
    while size > 1:
        low += (size // 2) * (tests.link_keys[unsigned(low + size // 2)] <= key)
        size -= size // 2
    return signed(
        tests.link_nodes[low] if size and tests.link_keys[low] == key else tests.missing[node]
    )  # type: ignore[no-any-return]
