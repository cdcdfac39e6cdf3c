"""Sums over the cases that share a category at a node."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.cases import Cases, Lists, Sums, is_case, look_up, slot_sums


class Groups(NamedTuple):
    """In order of feature, node and rank. All int32."""

    feature: Array  # a place among the features that were asked for
    node: Array
    rank: Array


@kernel
def group_sums(
    ops: Backend, cases: Cases, lists: Lists, targets: Array, features: Array, *, width: int
) -> tuple[Groups, Sums, int]:
    """The groups of the given features, their sums, and their number; the arrays may be longer."""
    numbers, last = _group_numbers(ops, cases, lists, features)
    count = int(last) + 1
    size = ops.coarse(count + 1)  # padding gets a group of its own
    return *_sums(ops, cases, lists, targets, features, numbers, size=size, width=width), count


@step
def _group_numbers(
    ops: Backend, cases: Cases, lists: Lists, features: Array
) -> tuple[Array, Array]:
    """The group at each place of the features' lists, laid end to end, and the last group."""
    xp, ranks = ops.xp, ops.xp.take(lists.ranks, features, axis=0)
    is_first = (ranks != xp.roll(ranks, 1, axis=1)) | (cases.nodes != xp.roll(cases.nodes, 1))
    is_first = (is_first | (ops.arange(ranks.shape[1]) == 0)) & is_case(ops, cases)
    numbers = xp.cumulative_sum(xp.reshape(ops.cast(is_first, xp.int32), (-1,)), dtype=xp.int32) - 1
    return numbers, numbers[-1]


@step
def _sums(
    ops: Backend,
    cases: Cases,
    lists: Lists,
    targets: Array,
    features: Array,
    numbers: Array,
    *,
    size: int,
    width: int,
) -> tuple[Groups, Sums]:
    xp, m = ops.xp, cases.rows.shape[0]
    listed, ranks = (xp.reshape(xp.take(array, features, axis=0), (-1,)) for array in lists)
    first = xp.searchsorted(numbers, xp.minimum(ops.arange(size, xp.int32), numbers[-1]))
    groups = Groups(
        ops.cast(first // m, xp.int32), xp.take(cases.nodes, first % m), xp.take(ranks, first)
    )
    weights = None if cases.weights is None else look_up(ops, cases.weights, listed)
    members = Cases(look_up(ops, cases.rows, listed), weights, None, listed.shape[0])
    slots = xp.where(ops.arange(listed.shape[0]) % m < cases.length, numbers, size - 1)
    return groups, slot_sums(ops, members, slots, targets, n_slots=size, width=width)
