"""The training cases of a tree's open nodes: sorted once, summed, and passed on to children.

A *case* is a row, or the fraction of one that went down a branch. Cases are numbered node by node.
Arrays may be longer than the level needs; the rest is padding of no meaning, but valid as indices.
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.primitives import scatter_add

MISSING_RANK = 2**31 - 1


class Cases(NamedTuple):
    rows: Array  # (m,) int32
    weights: Array | None  # (m,) wide and positive; None if all are 1
    nodes: Array  # (m,) int32; ascending where there are `Lists`
    length: int  # how many are not padding


class Lists(NamedTuple):
    """For each feature, the cases by node and then by value, missing values last."""

    cases: Array  # (d, m) int32
    ranks: Array  # (d, m) int32: the value's place among its column's distinct values


class Sums(NamedTuple):
    """Of the cases in each slot, in the wide type."""

    count: Array
    weight: Array
    means: Array  # (slots, width) each class's share of the weight, or each target's mean
    squares: Array  # weighted, about the means, over all targets; 0 for classes


class Plan(NamedTuple):
    """Where cases go next. A case in a slot goes to `fan[slot]` nodes, from `first[slot]` on."""

    first: Array  # (slots,) int32
    fan: Array  # (slots,) int32
    n_parents: int  # the slots below this hold cases whose value is missing
    shares: Array  # (nodes,) the part of such a case's weight that each next node gets
    bounds: Array  # (nodes + 1,) int32, where each next node's cases start
    length: int  # of the next cases


def are_labels(ops: Backend, targets: Array) -> bool:
    """Targets are (outputs, n): wide numbers, or int32 classes numbered through all outputs."""
    return bool(targets.dtype == ops.xp.int32)


def is_case(ops: Backend, cases: Cases) -> Array:
    return ops.arange(cases.rows.shape[0]) < cases.length


def case_weights(ops: Backend, cases: Cases) -> Array:
    """(m,) with 0 for padding."""
    real = is_case(ops, cases)
    return (
        ops.cast(real, ops.wide)
        if cases.weights is None
        else ops.xp.where(real, cases.weights, 0.0)
    )


def look_up(ops: Backend, table: Array, indices: Array) -> Array:
    """`table[indices]`, for indices of any shape."""
    found = ops.xp.take(table, ops.xp.reshape(indices, (-1,)), axis=0)
    return ops.xp.reshape(found, (*indices.shape, *table.shape[1:]))


@kernel
@step
def stable_order(ops: Backend, values: Array) -> Array:
    """The places that sort each row of floats, none of which is NaN."""
    return ops.xp.argsort(values, axis=1, stable=True)


@kernel
@step
def sort_columns(ops: Backend, values: Array, n_rows: int) -> Lists:
    """The lists of a root, whose cases are the first `n_rows` rows. Equal values go by row."""
    xp, is_row = ops.xp, ops.arange(values.shape[0]) < n_rows

    def of_columns(columns: Array) -> Lists:
        columns = xp.where(is_row & ~xp.isnan(columns), columns, xp.inf)
        order = stable_order(ops, columns)
        ordered = xp.take_along_axis(columns, order, axis=1)
        rises = ops.cast(ordered[:, 1:] > ordered[:, :-1], xp.int32)
        ranks = xp.cumulative_sum(rises, axis=1, dtype=xp.int32, include_initial=True)
        return Lists(ops.cast(order, xp.int32), xp.where(ordered < xp.inf, ranks, MISSING_RANK))

    return ops.map_tiles(of_columns, ops.tile_rows(32 * values.shape[0]), values.T)  # type: ignore[no-any-return]


@kernel
@step
def slot_sums(
    ops: Backend, cases: Cases, slots: Array, targets: Array, *, n_slots: int, width: int
) -> Sums:
    """The sums of the cases in each slot.

    Args:
        slots: (m,) int32, the slot of each case.
        width: The number of classes through all outputs, or of targets.
    """
    xp, weights = ops.xp, case_weights(ops, cases)
    both = xp.stack([ops.cast(is_case(ops, cases), ops.wide), weights], axis=1)
    count, weight = xp.unstack(scatter_add(ops, slots, both, n_bins=n_slots), axis=1)
    divisor, own = xp.where(weight > 0, weight, 1.0)[:, None], xp.take(targets, cases.rows, axis=1)
    if are_labels(ops, targets):
        cells = xp.reshape(ops.cast(slots, ops.index) * width + ops.cast(own, ops.index), (-1,))
        terms = xp.reshape(xp.broadcast_to(weights, own.shape), (-1, 1))
        sums = xp.reshape(scatter_add(ops, cells, terms, n_bins=n_slots * width), (n_slots, width))
        return Sums(count, weight, sums / divisor, xp.zeros_like(weight))

    def total(terms: Array) -> Array:
        return scatter_add(ops, slots, weights[:, None] * terms, n_bins=n_slots)

    rough = total(own.T) / divisor
    apart = own.T - xp.take(rough, slots, axis=0)
    first, second = total(apart), total(apart * apart)
    squares = second - first * first / divisor
    # What is left of equal targets is rounding.
    squares = xp.where(squares > xp.finfo(ops.wide).eps ** 0.5 * second, squares, 0.0)
    return Sums(count, weight, rough + first / divisor, xp.sum(squares, axis=1))


@kernel
@step
def partition(
    ops: Backend, cases: Cases, lists: Lists, slots: Array, plan: Plan, *, size: int, reuse: bool
) -> tuple[Cases, Lists]:
    """The cases and lists of the next level, both in the order that they had.

    Args:
        size: The length of the new arrays, or the least length if they are the old ones.
        reuse: The lists are not needed again, and may be overwritten.
    """
    xp, places = ops.xp, ops.arange(size)
    fans = ops.cast(xp.where(is_case(ops, cases), xp.take(plan.fan, slots), 0), ops.index)
    is_listed = ops.arange(lists.cases.shape[1]) < cases.length

    def copies(listed: Array) -> tuple[Array, Array, Array, Array]:
        """For each copy that lists of cases give: its place in them, case, number and next node."""
        counts = xp.reshape(xp.where(is_listed, look_up(ops, fans, listed), 0), (-1,))
        ends = xp.cumulative_sum(counts)
        wanted = ops.arange(listed.shape[0])[:, None] * plan.length + xp.minimum(
            places, plan.length - 1
        )
        source = xp.reshape(
            xp.searchsorted(ends, xp.reshape(wanted, (-1,)), side="right"), wanted.shape
        )
        case = look_up(ops, xp.reshape(listed, (-1,)), source)
        number = wanted - look_up(ops, ends - counts, source)
        node = look_up(ops, plan.first, look_up(ops, slots, case)) + ops.cast(number, xp.int32)
        return source, case, number, node

    def by_node(nodes: Array) -> Array:
        return xp.argsort(xp.where(places < plan.length, nodes, MISSING_RANK), axis=-1, stable=True)

    _, case, _, node = (array[0, :] for array in copies(ops.arange(fans.shape[0])[None, :]))
    order = by_node(node)
    case, node, new_numbers = xp.take(case, order), xp.take(node, order), xp.argsort(order)
    weights = cases.weights
    if weights is not None:
        share = xp.where(xp.take(slots, case) < plan.n_parents, xp.take(plan.shares, node), 1.0)
        weights = xp.take(weights, case) * share
    first_copies = xp.cumulative_sum(fans) - fans

    def of_lists(listed: Array, ranks: Array) -> Lists:
        source, case, number, node = copies(listed)
        renumbered = look_up(ops, new_numbers, look_up(ops, first_copies, case) + number)
        parts = ops.cast(renumbered, xp.int32), look_up(ops, xp.reshape(ranks, (-1,)), source)
        order = by_node(node)
        return Lists(*(xp.take_along_axis(part, order, axis=1) for part in parts))

    following = Cases(xp.take(cases.rows, case), weights, node, plan.length)
    return following, ops.map_tiles(of_lists, ops.tile_rows(64 * max(size, fans.shape[0])), *lists)
