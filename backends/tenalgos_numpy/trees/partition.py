"""Passing cases on to the next level, in place where that is allowed and they do not multiply."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.cases import Cases, Lists, Plan
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.simd import (
    compress,
    count_true,
    lane_numbers,
    lanes_of,
    load_part,
    look_up,
    register_zeros,
    store,
    store_part,
    where,
)
from tenalgos_numpy.trees.sums import compiled_cases

_DROPPED = -1
_LEAST_USED = 8  # lists are made anew once under one part in this many is in use


class _Moves(NamedTuple):
    to: HostArray  # each case's new number, `_DROPPED`, or -2 - the place of its first in `copies`
    copies: HostArray
    ends: HostArray  # of each parent's cases
    has_copies: HostArray  # for each parent


def partition(
    ops: Backend,
    cases: Cases,
    lists: Lists,
    slots: HostArray,
    plan: Plan,
    *,
    size: int,
    reuse: bool,
) -> tuple[Cases, Lists]:
    (n_features, room), old = lists.cases.shape, compiled_cases(cases)
    to, copies = np.empty(old.length, np.int32), np.empty(plan.length, np.int32)
    moves = _Moves(
        to, copies, np.zeros(plan.n_parents, np.int32), np.zeros(plan.n_parents, np.bool_)
    )
    longest = max(room, plan.length)
    weights = np.zeros(0 if cases.weights is None else longest)
    new = Cases(np.zeros(longest, np.int32), weights, np.zeros(longest, np.int32), plan.length)
    most = _renumber(old, slots, plan, plan.bounds.copy(), moves, new)
    following = lists
    if not reuse or moves.has_copies.any() or _LEAST_USED * plan.length < room:
        room = plan.length
        following = Lists(*np.empty((2, n_features, room), np.int32))

    def task(some: slice) -> None:
        spare, cursors = np.empty((2, most + 16), np.int32), np.empty(len(plan.shares), np.int32)
        for step in threads.steps(some, per_column):
            _move_lists(
                lists, step.start, step.stop, plan, moves, new.nodes, spare, cursors, following
            )

    per_column = 48 * old.length + 512 * plan.n_parents
    threads.run(task, threads.ranges(n_features, per_column, multiple=1))
    kept_weights = None if cases.weights is None else weights[:room]
    return Cases(new.rows[:room], kept_weights, new.nodes[:room], plan.length), following


@compiled
def _renumber(
    old: Any, slots: HostArray, plan: Plan, cursors: HostArray, moves: _Moves, new: Any
) -> int:
    """Write the new cases and the moves. Returns the most cases of any parent."""
    n_copies = 0
    for i in range(unsigned(0), unsigned(old.length)):
        slot, parent = unsigned(slots[i]), unsigned(old.nodes[i])
        first, fan = plan.first[slot], plan.fan[slot]
        moves.ends[parent], moves.to[i] = i + unsigned(1), _DROPPED if fan < 2 else -2 - n_copies
        for node in range(first, first + fan):
            number = cursors[unsigned(node)]
            cursors[unsigned(node)] = number + 1
            new.rows[unsigned(number)], new.nodes[unsigned(number)] = old.rows[i], node
            if len(old.weights):
                new.weights[unsigned(number)] = old.weights[i] * (
                    plan.shares[node] if signed(slot) < plan.n_parents else 1
                )
            if fan == 1:
                moves.to[i] = number
            else:
                moves.copies[n_copies], moves.has_copies[parent] = number, True
                n_copies += 1
    most = start = 0
    for end in moves.ends:
        most, start = max(most, end - start), end
    return most


@compiled
def _move_lists(
    source: Lists,
    first_feature: int,
    last_feature: int,
    plan: Plan,
    moves: _Moves,
    nodes: HostArray,
    spare: HostArray,
    cursors: HostArray,
    target: Lists,
) -> None:
    for f in range(first_feature, last_feature):
        start, new = 0, Lists(target.cases[f], target.ranks[f])
        for parent in range(plan.n_parents):
            own = slice(start, signed(moves.ends[parent]))
            first = plan.first[parent]
            fan = plan.fan[parent]
            old, start = Lists(source.cases[f, own], source.ranks[f, own]), own.stop
            if fan > 2 or moves.has_copies[parent]:
                _copy(cursors[first:], plan.bounds[first : first + fan])
                _fan_out(old, moves, nodes, fan, spare, cursors, new)
            elif fan:
                _halve(old, moves.to, plan.bounds[first], plan.bounds[first + 1], spare, new)


@inline
def _copy(target: HostArray, source: HostArray) -> None:
    for i in range(unsigned(0), unsigned(len(source))):
        target[i] = source[i]


@inline
def _halve(
    old: Lists, to: HostArray, start: int, middle: int, spare: HostArray, new: Lists
) -> None:
    """For one or two next nodes. The first's never overtake the reading; the second's wait."""
    like, left, right = register_zeros(to), signed(start), 0
    firsts, waiting = Lists(new.cases[:middle], new.ranks[:middle]), Lists(spare[0], spare[1])
    for at in range(0, len(old.cases), lanes_of(like)):
        numbers, ranks = look_up(to, load_part(old.cases, at, like)), load_part(old.ranks, at, like)
        numbers = where(lane_numbers(like) < len(old.cases) - at, numbers, _DROPPED)
        is_first, is_second = (numbers > _DROPPED) & (numbers < middle), numbers > middle - 1
        if left < middle:
            store_part(firsts.cases, left, compress(numbers, is_first))
            store_part(firsts.ranks, left, compress(ranks, is_first))
        store(waiting.cases, right, compress(numbers, is_second))
        store(waiting.ranks, right, compress(ranks, is_second))
        left, right = left + count_true(is_first), right + count_true(is_second)
    _copy(new.cases[middle:], waiting.cases[:right])
    _copy(new.ranks[middle:], waiting.ranks[:right])


@inline
def _fan_out(
    old: Lists,
    moves: _Moves,
    nodes: HostArray,
    fan: int,
    spare: HostArray,
    cursors: HostArray,
    new: Lists,
) -> None:
    _copy(spare[0], old.cases)  # the new lists may be the old ones
    _copy(spare[1], old.ranks)
    for i in range(unsigned(0), unsigned(len(old.cases))):
        move, rank = moves.to[unsigned(spare[0, i])], spare[1, i]
        if move >= 0:
            _append(move, rank, nodes, cursors, new)
        elif move != _DROPPED:
            for number in moves.copies[-2 - move : fan - 2 - move]:
                _append(number, rank, nodes, cursors, new)


@inline
def _append(number: int, rank: int, nodes: HostArray, cursors: HostArray, new: Lists) -> None:
    node = unsigned(nodes[unsigned(number)])
    at = cursors[node]
    new.cases[unsigned(at)], new.ranks[unsigned(at)], cursors[node] = number, rank, at + 1
