"""Sums over the cases in each slot, and over those that share a category."""

import math

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.cases import Cases, Lists, Sums
from tenalgos.kernels.groups import Groups
from tenalgos_numpy import threads
from tenalgos_numpy.jit import by_type, compiled, inline, unsigned
from tenalgos_numpy.rowwise import factor_at, optional
from tenalgos_numpy.simd import lane_numbers, lane_sum, lanes_of, pair_zeros, store_part, where

_ROUNDING = math.sqrt(np.finfo(np.float64).eps)


def _new_sums(n_slots: int, width: int) -> Sums:
    count, weight, squares = np.zeros((3, n_slots))
    return Sums(count, weight, np.zeros((n_slots, width)), squares)


@inline
def _add_in_lanes(
    labels: HostArray, rows: HostArray, weights: HostArray, slots: HostArray, sums: Sums
) -> None:
    """With a lane for each slot and class. Additions to so few cells would wait for each other."""
    totals = pair_zeros(sums.count)
    numbers, width = lane_numbers(totals), sums.means.shape[1]
    counts = numbers * 0
    for i in range(unsigned(0), unsigned(len(rows))):
        is_own = numbers == slots[i] * width + labels[unsigned(rows[i])]
        totals = where(is_own, totals + factor_at(weights, i), totals)
        counts = where(numbers == slots[i], counts + 1, counts)
    for cell in range(sums.means.size):
        sums.means[cell // width, cell % width] = lane_sum(where(numbers == cell, totals, 0))
    store_part(sums.count, 0, counts)


def _add_labels(
    targets: HostArray,
    rows: HostArray,
    weights: HostArray,
    slots: HostArray,
    sums: Sums,
    spare: HostArray,
) -> None:
    if len(targets) == 1 and sums.means.size <= lanes_of(pair_zeros(spare)):
        _add_in_lanes(targets[0], rows, weights, slots, sums)
    else:
        for i in range(unsigned(0), unsigned(len(rows))):
            slot, weight = unsigned(slots[i]), factor_at(weights, i)
            sums.count[slot] += 1
            for output in range(len(targets)):
                sums.means[slot, unsigned(targets[output, unsigned(rows[i])])] += weight
    for slot in range(len(sums.count)):
        shares, total = sums.means[slot], 0.0
        for column in range(len(shares)):
            total += shares[column]
        sums.weight[slot] = total = total / len(targets)
        for column in range(len(shares) if total > 0 else 0):
            shares[column] /= total


def _add_numbers(
    targets: HostArray,
    rows: HostArray,
    weights: HostArray,
    slots: HostArray,
    sums: Sums,
    spare: HostArray,
) -> None:
    """Twice over the cases: for a rough mean, and about it."""
    for i in range(unsigned(0), unsigned(len(rows))):
        sums.count[unsigned(slots[i])] += 1
        sums.weight[unsigned(slots[i])] += factor_at(weights, i)
    for output in range(len(targets)):
        values, means = targets[output], sums.means[:, output]
        for i in range(unsigned(0), unsigned(len(rows))):
            means[unsigned(slots[i])] += factor_at(weights, i) * values[unsigned(rows[i])]
        for slot in range(len(means)):
            means[slot] /= sums.weight[slot] if sums.weight[slot] > 0 else 1
            spare[slot, 0] = spare[slot, 1] = 0
        for i in range(unsigned(0), unsigned(len(rows))):
            slot = unsigned(slots[i])
            apart = values[unsigned(rows[i])] - means[slot]
            spare[slot, 0] += factor_at(weights, i) * apart
            spare[slot, 1] += factor_at(weights, i) * apart * apart
        for slot in range(len(means)):
            first, second = spare[slot, 0], spare[slot, 1]
            shift = first / sums.weight[slot] if sums.weight[slot] > 0 else 0
            means[slot] += shift
            sums.squares[slot] += (second - first * shift) * (
                second - first * shift > _ROUNDING * second
            )


_add = by_type(lambda targets: _add_labels if targets.dtype.bitwidth == 32 else _add_numbers)


@compiled
def _slot_sums(
    targets: HostArray,
    rows: HostArray,
    weights: HostArray,
    slots: HostArray,
    sums: Sums,
    spare: HostArray,
) -> None:
    _add(targets, rows, weights, slots, sums, spare)


def slot_sums(
    ops: Backend, cases: Cases, slots: HostArray, targets: HostArray, *, n_slots: int, width: int
) -> Sums:
    sums, rows = _new_sums(n_slots, width), cases.rows[: cases.length]
    _slot_sums(targets, rows, optional(cases.weights), slots, sums, np.empty((n_slots, 2)))
    return sums


@compiled
def _count_groups(
    ranks: HostArray, nodes: HostArray, features: HostArray, counts: HostArray
) -> None:
    for place in range(len(features)):
        own, count = ranks[features[place]], 1
        for i in range(unsigned(1), unsigned(len(nodes))):
            count += (own[i] != own[i - unsigned(1)]) | (nodes[i] != nodes[i - unsigned(1)])
        counts[place] = count


@compiled
def _sum_groups(
    cases: Cases,
    lists: Lists,
    targets: HostArray,
    features: HostArray,
    bounds: HostArray,
    groups: Groups,
    sums: Sums,
    slots: HostArray,
    spare: HostArray,
) -> None:
    for place in range(len(features)):
        listed, ranks = lists.cases[features[place]], lists.ranks[features[place]]
        own, group, rank, node = slice(bounds[place], bounds[place + 1]), -1, -1, -1
        own_nodes, own_ranks = groups.node[own], groups.rank[own]
        for i in range(unsigned(0), unsigned(len(cases.rows))):
            group += (ranks[i] != rank) | (cases.nodes[i] != node)
            rank, node = ranks[i], cases.nodes[i]
            slots[unsigned(listed[i])] = group
            own_nodes[unsigned(group)], own_ranks[unsigned(group)] = node, rank
        part = Sums(sums.count[own], sums.weight[own], sums.means[own], sums.squares[own])
        _add(targets, cases.rows, cases.weights, slots, part, spare)


def group_sums(
    ops: Backend, cases: Cases, lists: Lists, targets: HostArray, features: HostArray, *, width: int
) -> tuple[Groups, Sums, int]:
    cases, bounds = compiled_cases(cases), np.zeros(len(features) + 1, int)
    _count_groups(lists.ranks, cases.nodes, features, bounds[1:])
    places, most = np.arange(len(features), dtype=np.int32).repeat(bounds[1:]), bounds.max()
    bounds, groups = bounds.cumsum(), Groups(places, np.empty_like(places), np.empty_like(places))
    sums = _new_sums(len(places), width)

    def task(some: slice) -> None:
        work = np.empty(cases.length, np.int32), np.empty((most, 2))
        _sum_groups(
            cases, lists, targets, features[some], bounds[some.start :], groups, sums, *work
        )

    threads.run(task, threads.ranges(len(features), 128 * cases.length, multiple=1))
    return groups, sums, len(places)


def compiled_cases(cases: Cases) -> Cases:
    """Without padding, and in the one type for which kernels are compiled."""
    real = slice(cases.length)
    return Cases(cases.rows[real], optional(cases.weights), cases.nodes[real], cases.length)
