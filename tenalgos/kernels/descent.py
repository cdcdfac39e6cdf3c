"""Rows going down a tree."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, Entries, row_of_each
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
    stride: int  # at least 2 more than any linked code, and 1 if there is none


class _Keyed(NamedTuple):
    """Sparse rows in which a cell can be looked up."""

    keys: Array  # row x stride + feature, ascending, in the index type
    data: Array
    stride: Array  # at least 2 more than any stored feature


@kernel
def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> Array:
    """The int32 node at which each case stops, or with None each row that starts at the root.

    Cells of categories are whole numbers from 0, or NaN. `Entries` have no cell twice.
    """
    values = block.values
    if isinstance(values, Entries):
        values = block.scratch.get("keyed") or _keyed(ops, values)
        block.scratch.keep("keyed", values, 16 * values.keys.shape[0])
    rows = ops.arange(block.values.shape[0]) if cases is None else cases.rows
    nodes = ops.full(rows.shape, 0, ops.xp.int32) if cases is None else cases.nodes
    n_steps = 1  # which is all that a growing tree needs
    while True:
        nodes, is_moving = _steps(
            ops, values, tests, rows, nodes, n_steps=n_steps, links=tests.stride > 1
        )
        if not is_moving:
            return nodes
        n_steps = _STEPS


def _keyed(ops: Backend, entries: Entries) -> _Keyed:
    keyed, is_ascending = _with_keys(ops, entries)
    return keyed if is_ascending else _sorted(ops, keyed)


@step
def _with_keys(ops: Backend, entries: Entries) -> tuple[_Keyed, Array]:
    xp, columns = ops.xp, ops.cast(entries.columns, ops.index)
    is_padding, stride = ops.arange(columns.shape[0]) >= entries.bounds[-1], xp.max(columns) + 2
    keys = xp.where(is_padding, entries.shape[0], row_of_each(ops, entries)) * stride + columns
    return _Keyed(keys, entries.data, stride), xp.all(keys[:-1] <= keys[1:])


@step
def _sorted(ops: Backend, keyed: _Keyed) -> _Keyed:
    order = ops.xp.argsort(keyed.keys)
    return _Keyed(ops.xp.take(keyed.keys, order), ops.xp.take(keyed.data, order), keyed.stride)


def _find(ops: Backend, keys: Array, wanted: Array) -> tuple[Array, Array]:
    """A place among the ascending keys for each wanted one, and whether it is there."""
    places = ops.xp.minimum(ops.xp.searchsorted(keys, wanted), keys.shape[0] - 1)
    return places, ops.xp.take(keys, places) == wanted


def _cells(ops: Backend, values: Array, rows: Array, features: Array) -> Array:
    if not isinstance(values, _Keyed):
        return values[rows, features]
    keys = rows * values.stride + ops.xp.minimum(features, values.stride - 1)
    places, is_stored = _find(ops, values.keys, keys)
    return ops.xp.where(is_stored, ops.xp.take(values.data, places), 0.0)


@step
def _steps(
    ops: Backend,
    values: Array,
    tests: Tests,
    rows: Array,
    nodes: Array,
    *,
    n_steps: int,
    links: bool,
) -> tuple[Array, Array]:
    xp, rows = ops.xp, ops.cast(rows, ops.index)
    for _ in range(n_steps):
        feature, threshold = xp.take(tests.feature, nodes), xp.take(tests.threshold, nodes)
        columns = ops.cast(xp.maximum(feature, 0), ops.index)
        value = ops.cast(_cells(ops, values, rows, columns), ops.wide)
        is_known, is_category = ~xp.isnan(value), xp.isnan(threshold)
        following = xp.take(tests.first, nodes) + ops.cast(value > threshold, xp.int32)
        if links:
            code = ops.cast(
                xp.where(is_known & is_category & (feature >= 0), value, 0.0), ops.index
            )
            key = ops.cast(nodes, ops.index) * tests.stride + xp.minimum(code, tests.stride - 1)
            link, is_linked = _find(ops, tests.link_keys, key)
            following = xp.where(is_category, xp.take(tests.link_nodes, link), following)
            is_category &= ~is_linked
        following = xp.where(is_known & ~is_category, following, xp.take(tests.missing, nodes))
        before, nodes = nodes, xp.where(feature < 0, nodes, following)
    return nodes, xp.any((nodes != before) & (xp.take(tests.feature, nodes) >= 0))
