"""The kernels of the tree engine, one by one, against loops over the cases."""

from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import sparse
from scipy.special import entr

from tenalgos.algorithms.trees.tree import EVERY_BRANCH, LEAF, Links, Splits
from tenalgos.conformance.case import case, expect_close, expect_equal, has_float64, held, require
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import Scratch
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.transfer import load, move, to_host
from tenalgos.kernels.cases import (
    MISSING_RANK,
    Cases,
    Lists,
    Plan,
    Sums,
    partition,
    slot_sums,
    sort_columns,
    stable_order,
)
from tenalgos.kernels.descent import descend
from tenalgos.kernels.groups import group_sums
from tenalgos.kernels.segments import running_within, segment_max
from tenalgos.kernels.sparse_splits import Runs, sparse_cuts, split_runs
from tenalgos.kernels.splits import Limits, Missing, Nodes, best_cuts

_SIZES = 1, 2, 90, 17, 101  # of the nodes of a level
_N_CASES, _ROOM = sum(_SIZES), 256
_BOUNDS = np.cumsum([0, *_SIZES])
_NODES = np.repeat(np.arange(len(_SIZES)), _SIZES)


def _columns(n_rows: int) -> HostArray:
    """Continuous, its mirror, few values, some missing, few values and missing, constant, empty."""
    random = np.random.default_rng(0)
    smooth, few = random.normal(size=(2, n_rows)), random.integers(0, 5, (2, n_rows))
    gaps = np.where(random.random((2, n_rows)) < 0.2, np.nan, 0)
    columns = (
        smooth[0],
        -smooth[0],
        few[0],
        smooth[1] + gaps[0],
        few[1] + gaps[1],
        0 * few[0],
        np.nan * few[0],
    )
    return np.stack(columns, axis=1, dtype=np.float32)


def _ranks(column: HostArray) -> HostArray:
    return np.where(np.isnan(column), MISSING_RANK, np.unique(column, return_inverse=True)[1])


def _ints(ops: Backend, array: HostArray, length: int = _ROOM) -> Array:
    return load(ops, np.asarray(array), ops.xp.int32, length)


class _Level(NamedTuple):
    """Cases that repeat some rows and leave out others, on the host and padded on the device."""

    values: HostArray  # (cases, d)
    weights: HostArray
    terms: HostArray  # (cases, width) indicators of classes, or targets
    cases: Cases
    lists: Lists
    targets: Array


def _level(ops: Backend, target: str, is_weighted: bool) -> _Level:
    random = np.random.default_rng(1)
    rows = random.integers(0, 300, _N_CASES)
    values, weights = _columns(300)[rows], random.choice([0.25, 1, 3], _N_CASES) ** is_weighted
    if target == "numbers":
        targets = held(ops, 1000 * has_float64(ops) + random.normal(size=(2, 300)))
        targets[:, rows[93:110]] = targets[0, 0]
        terms, on_device = targets.T[rows].astype(np.float64), move(ops, targets, ops.wide)
    else:
        widths = [int(width) for width in target.split("+")]
        targets = np.stack(
            [random.integers(0, width, 300) + sum(widths[:i]) for i, width in enumerate(widths)]
        )
        terms = np.eye(sum(widths))[targets[:, rows]].sum(axis=0)
        on_device = move(ops, targets, ops.xp.int32)
    orders = np.stack([np.lexsort((_ranks(column), _NODES)) for column in values.T])
    ranks = np.take_along_axis(np.stack([_ranks(column) for column in values.T]), orders, axis=1)
    lists = Lists(
        *(
            move(ops, np.pad(a, ((0, 0), (0, _ROOM - _N_CASES))), ops.xp.int32)
            for a in (orders, ranks)
        )
    )
    given = load(ops, weights, ops.wide, _ROOM) if is_weighted else None
    cases = Cases(_ints(ops, rows), given, _ints(ops, _NODES), _N_CASES)
    return _Level(values, weights, terms, cases, lists, on_device)


def _sums(level: _Level, members: list[Any], is_number: bool) -> Sums:
    def of(chosen: HostArray) -> tuple[Any, ...]:
        weights, terms = level.weights[chosen], level.terms[chosen]
        means = weights @ terms / (weights.sum() or 1)
        return (
            len(weights),
            weights.sum(),
            means,
            is_number * (weights @ (terms - means) ** 2).sum(),
        )

    return Sums(*map(np.array, zip(*map(of, members), strict=True)))


def _expect_sums(ops: Backend, actual: Sums, expected: Sums) -> None:
    for found, wanted in zip(actual, expected, strict=True):
        expect_close(ops, to_host(found)[: len(wanted)], wanted, within=1e-11, of=1)


@case(sort_columns, stable_order, each=["float32", "close64"])
def columns_are_sorted_with_missing_values_last(ops: Backend, kind: str) -> None:
    values = _columns(_N_CASES)
    values[:4, 0] = 0.0, -0.0, 3e38, -3e38
    if kind == "close64":  # only the last bits tell these apart: a few of them, and all
        values, steps = values.astype(np.float64), np.arange(_N_CASES)[::-1]
        values[10:13, 0], values[:, 1] = 1 + 2.0**-52 * steps[-3:], 1 + 2.0**-52 * steps
    values, size = held(ops, values), ops.padded(_N_CASES)
    dtype = ops.xp.float32 if values.itemsize == 4 else ops.wide
    listed, ranks = (
        to_host(a)[:, :_N_CASES]
        for a in sort_columns(ops, load(ops, values, dtype, size), _N_CASES)
    )
    expect_equal(listed, np.argsort(values.T, axis=1, kind="stable"))
    expect_equal(ranks, np.sort([_ranks(column) for column in values.T], axis=1))


@case(slot_sums, group_sums, each=["2", "3+4", "numbers"])
def sums_of_slots_and_groups_equal_brute_force(ops: Backend, target: str) -> None:
    level, is_number = _level(ops, target, is_weighted=target != "2"), target == "numbers"
    width = level.terms.shape[1]
    sums = slot_sums(ops, level.cases, level.cases.nodes, level.targets, n_slots=6, width=width)
    _expect_sums(ops, sums, _sums(level, [slot == _NODES for slot in range(6)], is_number))
    require(to_host(sums.squares)[3] == 0, "Equal targets have some spread.")

    features, ranks = [2, 4, 6], [_ranks(column) for column in level.values.T]
    groups, sums, count = group_sums(
        ops, level.cases, level.lists, level.targets, _ints(ops, np.array(features), 3), width=width
    )
    keys = sorted(
        {(i, *key) for i, f in enumerate(features) for key in zip(_NODES, ranks[f], strict=True)}
    )
    expect_equal(np.stack([to_host(array)[:count] for array in groups], axis=1), keys)
    members = [(node == _NODES) & (ranks[features[i]] == rank) for i, node, rank in keys]
    _expect_sums(ops, sums, _sums(level, members, is_number))


def _risk(weights: HostArray, terms: HostArray, criterion: str) -> float:
    means = weights @ terms / weights.sum()
    return float(
        weights.sum() * entr(means).sum()
        if criterion == "entropy"
        else (weights @ (terms - means) ** 2).sum()
    )


def _all_cuts(
    level: _Level, feature: int, node: int, criterion: str, missing: str, limits: Limits
) -> list[tuple[Any, ...]]:
    """The gain, position, left weight and weight of both sides, of each cut within the limits."""
    x, found = np.where(node == _NODES, level.values[:, feature], np.nan), []
    is_missing = np.isnan(x) & (node == _NODES)
    both = (node == _NODES) & ~(is_missing & (missing == "nowhere"))
    total = level.weights[both].sum()
    for value in np.unique(x[~np.isnan(x)]):
        left = (x <= value) | (is_missing & (missing == "left"))
        sides = (left, both & ~left)
        least = max(limits.weight, min(limits.share * total, limits.cap))
        if all(side.sum() >= limits.rows and level.weights[side].sum() >= least for side in sides):
            whole, *parts = (
                _risk(level.weights[s], level.terms[s], criterion) for s in (both, *sides)
            )
            found.append(
                (
                    whole - sum(parts),
                    _BOUNDS[node] + (x <= value).sum() - 1,
                    level.weights[left].sum(),
                    total,
                )
            )
    return found


def _open_nodes(ops: Backend, level: _Level, is_number: bool) -> Nodes:
    sums = _sums(level, [node == _NODES for node in range(len(_SIZES))], is_number)
    floors = (1e-13 if has_float64(ops) else 1e-6) * (sums.squares if is_number else sums.weight)
    return Nodes(
        _ints(ops, _BOUNDS, len(_BOUNDS)),
        *(move(ops, a, ops.wide) for a in (sums.weight, sums.means, floors)),
    )


_VARIANTS = [
    "2:squares:plain",
    "2:entropy:weighted",
    "19:squares:weighted",
    "3+2:entropy:plain",
    "9:entropy:weighted",
    "numbers:squares:weighted",
]


@case(best_cuts, segment_max, each=_VARIANTS)
def best_cuts_equal_brute_force(ops: Backend, variant: str) -> None:
    target, criterion, weighting = variant.split(":")
    level = _level(ops, target, weighting == "weighted")
    nodes = _open_nodes(ops, level, target == "numbers")
    wanted = np.ones((level.values.shape[1], len(_SIZES)), bool)
    wanted[0, 3] = False
    all_limits = Limits(), Limits(rows=5, weight=3.0), Limits(1, 2.0, 0.125, 11.0)
    for missing, limits in zip(get_args(Missing.__value__), all_limits, strict=True):
        arguments = level.cases, level.lists, level.targets, nodes, limits, move(ops, wanted)
        options: dict[str, Any] = {"criterion": criterion, "missing": missing}
        gain, position, n_cuts, n_missing, *weights = map(
            to_host, best_cuts(ops, *arguments, **options)
        )
        for cell in np.ndindex(wanted.shape):
            cuts = (
                _all_cuts(level, cell[0], cell[1], criterion, missing, limits)
                if wanted[cell]
                else []
            )
            best = max((cut[0] for cut in cuts), default=-np.inf)
            expect_close(ops, gain[cell], best, within=1e-10, of=10)
            if cuts and has_float64(ops):
                first = next(cut for cut in cuts if cut[0] >= best - 1e-10)
                n_gaps = np.isnan(level.values[cell[1] == _NODES, cell[0]]).sum()
                expect_equal(
                    [position[cell], n_cuts[cell], n_missing[cell]], [first[1], len(cuts), n_gaps]
                )
                expect_close(ops, [side[cell] for side in weights], first[2:], within=1e-12)


def _sparse_columns() -> HostArray:
    """Both signs with no zeros and with many, few values, one sign, constant, and empty."""
    smooth, _, few, *_ = _columns(_N_CASES).T
    rare = np.where(few == 0, smooth, 0)
    return np.stack([smooth, rare, few - 2, few, -abs(rare), 1 + 0 * few, 0 * few], axis=1)


def _runs(values: HostArray, nodes: HostArray) -> Runs:
    """On the host."""
    cases, features = values.nonzero()
    order = np.lexsort((values[cases, features], nodes[cases], features))
    cases, features = cases[order], features[order]
    pairs, starts = np.unique(np.c_[features, nodes[cases]], return_index=True, axis=0)
    return Runs(cases, values[cases, features], np.append(starts, len(cases)), *pairs.T)


def _on_device(ops: Backend, runs: Runs) -> Runs:
    """With padding that repeats the last cell and run, on a backend that pads."""
    padded = (np.pad(array, (0, 3 * ops.compiles_each_shape), "edge") for array in runs)
    return Runs._make(move(ops, a, ops.xp.int32 if a.dtype.kind == "i" else None) for a in padded)


@case(sparse_cuts, running_within, each=_VARIANTS[::3] + _VARIANTS[-1:])
def sparse_cuts_equal_brute_force(ops: Backend, variant: str) -> None:
    target, criterion, weighting = variant.split(":")
    level = _level(ops, target, weighting == "weighted")._replace(values=_sparse_columns())
    runs, nodes = _runs(level.values, _NODES), _open_nodes(ops, level, target == "numbers")
    on_device = _on_device(ops, runs)
    wanted = np.arange(on_device.node.shape[0]) != 3
    options: dict[str, Any] = {"criterion": criterion}
    for limits in Limits(), Limits(5, 2.0, 0.125, 11.0):
        arguments = level.cases, on_device, level.targets, nodes, limits
        found = sparse_cuts(ops, *arguments, move(ops, wanted), **options)
        gain, position, n_cuts, _, *weights = map(to_host, found)
        for run, (feature, node) in enumerate(zip(runs.feature, runs.node, strict=True)):
            cuts = _all_cuts(level, feature, node, criterion, "right", limits) * int(wanted[run])
            best = max((cut[0] for cut in cuts), default=-np.inf)
            expect_close(ops, gain[run], best, within=1e-10, of=10)
            if cuts and has_float64(ops):
                first = next(cut for cut in cuts if cut[0] >= best - 1e-10)
                x, outer = level.values[node == _NODES, feature], runs.values[position[run]]
                n_left = (x <= outer if outer < 0 else x < outer).sum()
                expect_equal([n_left, n_cuts[run]], [first[1] + 1 - _BOUNDS[node], len(cuts)])
                expect_close(ops, [side[run] for side in weights], first[2:], within=1e-12)


@case(split_runs)
def runs_are_split_in_order(ops: Backend) -> None:
    """Node 2 has two open children, node 4 has one, and the others have none."""
    values, coins = _sparse_columns(), np.random.default_rng(0).integers(0, 2, _N_CASES)
    nodes = np.select([_NODES == 2, _NODES == 4], [coins, 3 * coins - 1], -1)
    steps = (_ints(ops, array) for array in (nodes, (nodes >= 0).cumsum() - 1))
    found = split_runs(ops, _on_device(ops, _runs(values, _NODES)), *steps)
    expected = _runs(values[nodes >= 0], nodes[nodes >= 0])
    for actual, wanted in zip(found, expected, strict=True):
        expect_equal(to_host(actual)[: len(wanted) if ops.compiles_each_shape else None], wanted)
    expect_equal(found.bounds[-1], expected.bounds[-1])


@case(partition, each=["two-way", "whole", "whole in place", "fractions"])
def partitions_keep_the_order(ops: Backend, kind: str) -> None:
    """Node 2 has two children, and node 4 has four, of which one is closed."""
    level = _level(ops, "2", is_weighted=True)
    random = np.random.default_rng(2)
    n_parents = len(_SIZES)
    children = np.where(
        _NODES == 2, random.integers(5, 7, _N_CASES), random.integers(7, 11, _N_CASES)
    )
    stays = ~np.isin(_NODES, [2, 4]) | ((random.random(_N_CASES) < 0.1) & (kind == "fractions"))
    slots, shares = np.where(stays, _NODES, children), np.array([0.5, 0.5, 0.125, 0.25, 0.375])
    first, fan = np.array([[0, 0, 0, 2, 2, 0, 1, 2, 0, 3, 4], [0, 0, 2, 0, 3, 1, 1, 1, 0, 1, 1]])
    if kind == "two-way":  # node 4 keeps only one child open
        first[9:], fan[[4, 9, 10]] = 0, (1, 0, 0)
    moves = sorted(
        (first[slot] + copy, old) for old, slot in enumerate(slots) for copy in range(fan[slot])
    )
    nodes, old = np.array(moves).T
    bounds, count = nodes.searchsorted(np.arange(6)), len(moves)
    plan = Plan(
        _ints(ops, first, 11),
        _ints(ops, fan, 11),
        n_parents,
        move(ops, shares, ops.wide),
        _ints(ops, bounds, 6),
        count,
    )
    before = to_host(level.lists.cases).copy()
    cases, lists = partition(
        ops, level.cases, level.lists, _ints(ops, slots), plan, size=_ROOM, reuse="place" in kind
    )

    expect_equal(to_host(cases.rows)[:count], to_host(level.cases.rows)[old])
    expect_equal(to_host(cases.nodes)[:count], nodes)
    expect_equal(
        to_host(cases.weights)[:count], level.weights[old] * np.where(stays[old], shares[nodes], 1)
    )
    for column, listed, ranks in zip(level.values.T, *map(to_host, lists), strict=True):
        expect_equal(listed[:count], order := np.lexsort((_ranks(column)[old], nodes)))
        expect_equal(ranks[:count], _ranks(column)[old][order])
    require(
        "place" in kind or np.array_equal(to_host(level.lists.cases), before), "The lists changed."
    )


@case(best_cuts, partition)
def a_large_node_is_cut_at_the_first_of_two_near_ties(ops: Backend) -> None:
    """The later of the two mirrored cuts is better, but only by what rounding could make."""
    n, order = 5120, np.random.default_rng(0).permutation(5120)
    places = np.argsort(order)
    labels, weights = abs(places - (n - 1) / 2) < 1500, np.where(places == n - 1, 1 + 2.0**-30, 1)
    cases = Cases(
        _ints(ops, np.arange(n), n), move(ops, weights, ops.wide), _ints(ops, 0 * order, n), n
    )
    lists = Lists(*(move(ops, array[None], ops.xp.int32) for array in (order, np.arange(n))))
    share = np.average(labels, weights=weights)
    sums = [weights.sum()], [[1 - share, share]], [0.0]
    nodes = Nodes(
        _ints(ops, np.array([0, n]), 2), *(move(ops, np.array(a), ops.wide) for a in sums)
    )
    arguments = (
        move(ops, labels[None], ops.xp.int32),
        nodes,
        Limits(),
        move(ops, np.ones((1, 1), bool)),
    )
    cuts = best_cuts(ops, cases, lists, *arguments, criterion="squares", missing="right")
    expect_equal([to_host(cuts.position), to_host(cuts.n_cuts)], [[[1059]], [[n - 1]]])

    is_right = places > 1059
    steps = (_ints(ops, np.array(a), 3) for a in ([0, 0, 1], [2, 1, 1], [0, 1060, n]))
    first, fan, bounds = steps
    plan = Plan(first, fan, 1, move(ops, np.ones(2), ops.wide), bounds, n)
    cases, lists = partition(
        ops, cases, lists, _ints(ops, 1 + is_right, n), plan, size=n, reuse=False
    )
    expect_equal(cases.rows, rows := np.argsort(is_right, kind="stable"))
    expect_equal(rows[to_host(lists.cases)[0]], order)


@case(descend, each=["float32", "float64", "sparse"])
def rows_stop_at_a_leaf_or_a_missing_value(ops: Backend, kind: str) -> None:
    """A chain of cuts, and then two tests of a category."""
    values = held(ops, _columns(700).astype("float32" if kind == "sparse" else kind))
    chain: list[Any] = [(3, np.float32(cut), 2, 1) for cut in np.linspace(-2, 0, 11)]
    values[0, [0, 3]] = 0.1, 5
    chain[4] = 0, values[0, 0], 2, 0
    values[1:3] = values[0]
    values[1:3, 0] = np.nextafter(values[0, 0], np.array([-np.inf, np.inf], values.dtype))
    chain[5] = 3, -0.9, 2, EVERY_BRANCH
    inner = [*chain, (4, np.nan, 2, 1), (2, np.nan, 5, EVERY_BRANCH)]
    places, count = 2 * np.arange(len(inner)), 2 * len(inner) + 4
    links = Links(
        np.repeat([11, 12], [3, 4]),
        np.array([0, 2, 3, 0, 1, 2, 3]),
        np.array([1, 0, 0, 0, 1, 2, 3]),
    )
    feature, threshold, n_children, missing = map(np.array, zip(*inner, strict=True))
    splits = Splits(
        feature, threshold.astype(float), n_children, missing, missing > 0, 0.0 * missing, links
    ).placed(places, count)
    first = 1 + splits.n_children.cumsum() - splits.n_children
    linked = {(node, code): branch for node, code, branch in zip(*splits.links, strict=True)}

    def stop_of(row: Any, node: Any) -> Any:
        while splits.feature[node] != LEAF:
            x, threshold = float(values[row, splits.feature[node]]), splits.threshold[node]
            branch = linked.get((node, x)) if np.isnan(threshold) or np.isnan(x) else x > threshold
            if (
                branch := splits.missing_branch[node] if branch is None else branch
            ) == EVERY_BRANCH:
                break
            node = first[node] + branch
        return node

    block = Block(move(ops, values), None, len(values), 0, Scratch())
    if kind == "sparse":  # with each row's cells in falling order of their features
        mirrored = sparse.csr_array(values[:, ::-1])
        mirrored.indices = values.shape[1] - 1 - mirrored.indices
        (block,) = SparseRows(replace(ops, block_bytes=2**27), mirrored).map(lambda _, whole: whole)
    tests = splits.tests(ops, first, count)
    expected = [stop_of(row, 0) for row in range(len(values))]
    require(len(set(expected)) > 15, "The rows do not reach enough of the tree.")
    expect_equal(to_host(descend(ops, block, tests, None))[: len(values)], expected)
    rows, starts = np.arange(_N_CASES)[::-1] * 3, np.arange(_N_CASES) % count
    stops = descend(ops, block, tests, Cases(_ints(ops, rows), None, _ints(ops, starts), _N_CASES))
    expect_equal(to_host(stops)[:_N_CASES], list(map(stop_of, rows, starts)))
