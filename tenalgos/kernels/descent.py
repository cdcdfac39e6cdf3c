"""Rows going down a tree."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block
from tenalgos.kernels.cases import Cases

_STEPS = 4  # between looks at whether any row still moves


class Tests(NamedTuple):
    """A tree's nodes, which may be followed by padding. Integers are int32 unless they say."""

    feature: Array  # negative for a leaf
    threshold: Array  # wide; a value up to it goes to `first`, and others to the next node
    first: Array
    missing: Array  # where NaN goes. If that is the node itself, the row stops there
    # A node whose threshold is NaN tests a category. A code that has no link counts as missing.
    link_bounds: Array  # (nodes + 1,) where each node's links start
    link_keys: Array  # node x stride + code, ascending, in the index type; at least one
    link_nodes: Array  # where each link leads
    stride: int  # at least 2 more than any linked code


@kernel
def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> Array:
    """The int32 node at which each case stops, or with None each row that starts at the root.

    Cells of categories are whole numbers from 0, or NaN.
    """
    rows, nodes = (None, None) if cases is None else (cases.rows, cases.nodes)
    n_steps = 1  # which is all that a growing tree needs
    while True:
        nodes, is_moving = _steps(ops, block.values, tests, rows, nodes, n_steps=n_steps)
        if not is_moving:
            return nodes
        n_steps = _STEPS


@step
def _steps(
    ops: Backend,
    values: Array,
    tests: Tests,
    rows: Array | None,
    nodes: Array | None,
    *,
    n_steps: int,
) -> tuple[Array, Array]:
    xp = ops.xp
    rows = ops.arange(values.shape[0]) if rows is None else ops.cast(rows, ops.index)
    nodes = ops.full(rows.shape, 0, xp.int32) if nodes is None else nodes
    for _ in range(n_steps):
        feature, threshold = xp.take(tests.feature, nodes), xp.take(tests.threshold, nodes)
        value = ops.cast(values[rows, ops.cast(xp.maximum(feature, 0), ops.index)], ops.wide)
        is_known, is_category = ~xp.isnan(value), xp.isnan(threshold)
        code = ops.cast(xp.where(is_known & is_category & (feature >= 0), value, 0.0), ops.index)
        key = ops.cast(nodes, ops.index) * tests.stride + xp.minimum(code, tests.stride - 1)
        link = xp.minimum(xp.searchsorted(tests.link_keys, key), tests.link_keys.shape[0] - 1)
        by_value = xp.take(tests.first, nodes) + ops.cast(value > threshold, xp.int32)
        following = xp.where(is_category, xp.take(tests.link_nodes, link), by_value)
        is_known &= ~is_category | (xp.take(tests.link_keys, link) == key)
        following = xp.where(is_known, following, xp.take(tests.missing, nodes))
        before, nodes = nodes, xp.where(feature < 0, nodes, following)
    return nodes, xp.any((nodes != before) & (xp.take(tests.feature, nodes) >= 0))
