"""Rows going down a tree."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, Entries, row_of_each
from tenalgos.kernels.cases import Cases

_MOST_STEPS = 64  # in one call, so that Ctrl-C is answered in a deep tree too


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


@kernel
def descend(ops: Backend, block: Block, tests: Tests, cases: Cases | None) -> Array:
    """The int32 node at which each case stops, or with None each row that starts at the root.

    Cells of categories are whole numbers from 0, or NaN. `Entries` have no cell twice.
    """
    values, n_halvings = block.values, 0
    if isinstance(values, Entries):
        values, n_halvings = found = block.scratch.get("searchable") or _searchable(ops, values)
        # Entries that were in order count too, since this keeps them alive.
        block.scratch.keep("searchable", found, 12 * values.data.shape[0])
    rows = ops.arange(block.values.shape[0]) if cases is None else cases.rows
    nodes = ops.full(rows.shape, 0, ops.xp.int32) if cases is None else cases.nodes
    is_moving, links = True, tests.stride > 1
    while is_moving:
        nodes, is_moving = _steps(ops, values, tests, rows, nodes, n_halvings, links=links)
    return nodes


def _searchable(ops: Backend, entries: Entries) -> tuple[Entries, int]:
    """Each row's entries in order, and the halvings that narrow the longest row down to one."""
    longest, n_falls = ops.to_host(_longest_and_falls(ops, entries)).tolist()
    return _sorted(ops, entries) if n_falls else entries, max(longest - 1, 0).bit_length()


@step
def _longest_and_falls(ops: Backend, entries: Entries) -> Array:
    """The length of the longest row, and how often the features fall within a row."""
    xp, (_, columns, bounds) = ops.xp, entries
    falls = (columns < xp.roll(columns, 1)) & (ops.arange(columns.shape[0]) < bounds[-1])
    lengths = ops.cast(xp.diff(bounds), ops.index)
    at_starts = xp.take(falls, xp.minimum(bounds[:-1], columns.shape[0] - 1)) & (lengths > 0)
    return xp.stack([xp.max(lengths), xp.count_nonzero(falls) - xp.count_nonzero(at_starts)])


@step
def _sorted(ops: Backend, entries: Entries) -> Entries:
    xp, (data, columns, bounds) = ops.xp, entries
    is_padding = ops.arange(columns.shape[0]) >= bounds[-1]
    rows = xp.where(is_padding, entries.shape[0], row_of_each(ops, entries))
    order = xp.argsort(columns)
    order = xp.take(order, xp.argsort(xp.take(rows, order), stable=True))
    return Entries(xp.take(data, order), xp.take(columns, order), bounds)


def _find(ops: Backend, keys: Array, wanted: Array) -> tuple[Array, Array]:
    """A place among the ascending keys for each wanted one, and whether it is there."""
    places = ops.xp.minimum(ops.xp.searchsorted(keys, wanted), keys.shape[0] - 1)
    return places, ops.xp.take(keys, places) == wanted


def _cells(ops: Backend, values: Array, rows: Array, features: Array, n_halvings: int) -> Array:
    if not isinstance(values, Entries):
        return values[rows, features]
    xp, (data, columns, bounds) = ops.xp, values
    starts, stops = xp.take(bounds, rows), xp.take(bounds, rows + 1)
    last = xp.maximum(stops - 1, 0)

    def halved(state: tuple[Array, int]) -> tuple[Array, int]:
        places, reach = state
        further = xp.minimum(places + reach, last)
        return xp.where(xp.take(columns, further) <= features, further, places), reach >> 1

    first = xp.minimum(starts, last), (1 << n_halvings) >> 1
    places, _ = ops.repeat(halved, first, lambda state: state[1] > 0)
    is_stored = (xp.take(columns, places) == features) & (starts < stops)
    return xp.where(is_stored, xp.take(data, places), 0.0)


@step
def _steps(
    ops: Backend,
    values: Array,
    tests: Tests,
    rows: Array,
    nodes: Array,
    n_halvings: int,
    *,
    links: bool,
) -> tuple[Array, Array]:
    xp, rows = ops.xp, ops.cast(rows, ops.index)

    def advance(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        nodes, _, n_steps = state
        feature, threshold = xp.take(tests.feature, nodes), xp.take(tests.threshold, nodes)
        columns = ops.cast(xp.maximum(feature, 0), ops.index)
        value = ops.cast(_cells(ops, values, rows, columns, n_halvings), ops.wide)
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
        following = xp.where(feature < 0, nodes, following)
        is_moving = xp.any((following != nodes) & (xp.take(tests.feature, following) >= 0))
        return following, is_moving, n_steps + 1

    start = nodes, True, 0
    nodes, is_moving, _ = ops.repeat(advance, start, lambda at: at[1] & (at[2] < _MOST_STEPS))
    return nodes, is_moving
