"""Growing a tree level by level. A `Rule` decides; kernels search, sum and partition."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tenalgos.algorithms.trees.segments import starts_of
from tenalgos.algorithms.trees.training import LIST_BYTES, MOST_CASES, Training
from tenalgos.algorithms.trees.tree import Splits, Tree
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.memory import check_result_fits, within_limit
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import load, move
from tenalgos.kernels.cases import Cases, Lists, Plan, Sums, partition, slot_sums
from tenalgos.kernels.criteria import Criterion, tie_margin
from tenalgos.kernels.descent import descend
from tenalgos.kernels.groups import group_sums
from tenalgos.kernels.splits import Cuts, Limits, Missing, Nodes, best_cuts, values_around

# By the bits of the sums: the share of a node's weight, or of its squares, that rounding can pass
# off as gain. An error in the squared error's excess is squared, and one in the entropy's is not.
_ROUNDING = {"squares": {64: 1e-26, 32: 1e-10}, "entropy": {64: 1e-13, 32: 1e-6}}
_SUM_ERROR, _WIDEST_TIE = 1e-13, 1e-2  # relatively
_CASE_BYTES = 64  # of the arrays with one cell for each case
_PURE = {64: 1e-11, 32: 1e-6}  # the other classes' share, below which no gain can be measured


class Categories(NamedTuple):
    """The cases that share a category at a node, by feature, node and code. On the host."""

    feature: HostArray
    node: HostArray
    code: HostArray  # -1, which comes last, for missing
    sums: Sums


@dataclass
class Level:
    """The open nodes at one depth. Its methods take and give host arrays."""

    data: Training
    criterion: Criterion
    cases: Cases
    lists: Lists
    sums: Sums
    parents: HostArray  # places among the open nodes of the level above

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def floors(self) -> HostArray:
        """For each node, the difference between gains that rounding can make."""
        scales = self.sums.weight if self.data.widths else self.sums.squares
        return _ROUNDING[self.criterion][_bits(self.data)] * scales  # type: ignore[no-any-return]

    def allow_for_light_sides(self, cuts: Cuts) -> bool:
        """Raise the floors of nodes whose best cut has a side so light that it has few digits.

        A side's sums are found by subtraction. Says whether the cuts should be searched again.
        """
        if self.cases.weights is None:
            return False
        best = cuts.gain.argmax(axis=0), np.arange(len(self))
        gains, left, total = cuts.gain[best], cuts.left[best], cuts.total[best]
        error = _SUM_ERROR * total / np.minimum(left, total - left).clip(min=0)
        floors = gains * np.minimum(error, _WIDEST_TIE)
        is_raised = (error > tie_margin(self.data.ops)) & (floors > self.floors)
        self.floors = np.where(is_raised, floors, self.floors)
        return bool(is_raised.any())

    def cuts(self, wanted: HostArray, limits: Limits, missing: Missing) -> Cuts:
        """(d, nodes) best cuts, where the flags of that shape ask for them."""
        ops, size = self.data.ops, self.data.ops.coarse(len(self))
        weights = np.ones(size)
        weights[: len(self)] = self.sums.weight
        nodes = Nodes(
            _bounds(self.data, self.sums.count, size),
            move(ops, weights, ops.wide),
            load(ops, self.sums.means, ops.wide, size),
            load(ops, self.floors, ops.wide, size),
        )
        flags = move(
            ops, np.pad(wanted, ((0, 0), (0, size - len(self)))) if size > len(self) else wanted
        )
        arguments = self.cases, self.lists, self.data.targets, nodes, limits, flags
        found = best_cuts(ops, *arguments, criterion=self.criterion, missing=missing)
        return Cuts(*(ops.to_host(array)[:, : len(self)] for array in found))

    def around(
        self, features: HostArray, positions: HostArray, is_cut: HostArray
    ) -> tuple[HostArray, HostArray]:
        """The float64 values on either side of each cut. The upper is NaN if all there are."""
        ops, count = self.data.ops, len(features)
        if not count:
            return np.empty(0), np.empty(0)
        places = (
            load(ops, array * is_cut, ops.xp.int32, ops.coarse(count))
            for array in (features, positions)
        )
        values = values_around(ops, self.data.block.values, self.cases, self.lists, *places)
        below, above = ops.to_host(values)[:, :count].astype(np.float64)
        return below, above

    def categories(self) -> Categories:
        ops, data = self.data.ops, self.data
        features = move(ops, data.categorical, ops.xp.int32)
        groups, sums, count = group_sums(
            ops, self.cases, self.lists, data.targets, features, width=data.width
        )
        places, nodes, ranks = (ops.to_host(array)[:count] for array in groups)
        codes = data.codes_at(places, ranks)
        return Categories(data.categorical[places], nodes, codes, _on_host(data, sums, count))


class Rule(Protocol):
    criterion: Criterion

    def may_split(self, sums: Sums, depth: int) -> HostArray:
        """Flags for the nodes of a level that are large and shallow enough. The root is first."""

    def choose(self, level: Level) -> Splits: ...


def grow(data: Training, weights: Array | None, rule: Rule) -> Tree:
    """Split nodes for as long as the rule does. Children have fewer cases, so it ends."""
    sums, opened, splits = zip(*_levels(data, weights, rule), strict=True)
    n_nodes = np.array([len(part.count) for part in sums])
    places = np.concatenate(opened) + starts_of(n_nodes).repeat([len(part) for part in opened])
    whole = Sums(*map(np.concatenate, zip(*sums, strict=True)))
    return Tree(
        Splits.joined(splits).placed(places, n_nodes.sum()), whole, rule.criterion, data.widths
    )


def _levels(
    data: Training, weights: Array | None, rule: Rule
) -> Iterator[tuple[Sums, HostArray, Splits]]:
    """The sums of each level's nodes, which of them were open, and the splits of those."""
    cases, lists = data.root(weights)
    sums = _summed(data, cases, cases.nodes, 1)
    level = Level(data, rule.criterion, cases, lists, sums, np.zeros(1, int))
    del cases, lists  # a level's are freed as soon as the next has its own
    opened, depth = _opened(data, rule, sums, depth=0), 0
    with Progress("Tree levels", None) as progress:
        while len(opened) and (splits := rule.choose(level)).n_children.any():
            yield sums, opened, splits
            family, depth = _Family(level, splits), depth + 1
            sums, opened = family.sums, _opened(data, rule, family.sums, depth)
            if len(opened):
                level = family.level(opened, reuse=depth > 1 or not data.is_shared)
            del family
            progress.advance()
    yield sums, opened[:0], Splits.leaves(0)


def _opened(data: Training, rule: Rule, sums: Sums, depth: int) -> HostArray:
    if data.widths:
        largest = np.maximum.reduceat(sums.means, starts_of(np.array(data.widths)), axis=1)
        is_mixed = largest.min(axis=1) < 1 - _PURE[_bits(data)]
    else:
        is_mixed = sums.squares > 0
    return (rule.may_split(sums, depth) & is_mixed & (sums.count > 1)).nonzero()[0]  # type: ignore[no-any-return]


class _Family:
    """A level's nodes and their children. A case that stays with its parent has no value."""

    def __init__(self, level: Level, splits: Splits) -> None:
        data, n_parents = level.data, len(level)
        self._above, self._parents = level, np.arange(n_parents).repeat(splits.n_children)
        n_slots = n_parents + len(self._parents)
        tests = splits.tests(data.ops, n_parents + starts_of(splits.n_children), n_slots)
        self._slots = descend(data.ops, data.block, tests, level.cases)
        sums = _summed(data, level.cases, self._slots, n_slots)
        count, weight, means, squares = (array[n_parents:].copy() for array in sums)
        self._shares = weight / np.bincount(self._parents, weight)[self._parents]
        if sums.count[:n_parents].any():  # each goes to every child, in proportion to the others
            stayed = Sums(*(array[self._parents] for array in sums))
            added = self._shares * stayed.weight
            count, known, weight = count + stayed.count * (count > 0), weight, weight + added
            means = (known[:, None] * means + added[:, None] * stayed.means) / weight[:, None]
        if not count.all():
            means = np.where(count[:, None] > 0, means, level.sums.means[self._parents])
        self.sums = Sums(count, weight, means, squares)

    def level(self, opened: HostArray, reuse: bool) -> Level:
        """The level of the given children. With `reuse`, that of their parents is spent."""
        above, data, ops = self._above, self._above.data, self._above.data.ops
        sums, parents = Sums(*(array[opened] for array in self.sums)), self._parents[opened]
        count, n_parents = int(sums.count.sum()), len(above)
        if count > max(above.cases.length, 2 * data.n_rows):
            _check_cases_fit(count, data.n_features)
        first, fan = np.zeros((2, ops.coarse(n_parents + len(self._parents))), np.int32)
        fan[:n_parents] = np.bincount(parents, minlength=n_parents)
        first[:n_parents] = parents.searchsorted(np.arange(n_parents))
        first[n_parents + opened], fan[n_parents + opened] = np.arange(len(opened)), 1
        n_nodes = ops.coarse(len(opened))
        shares = load(ops, self._shares[opened], ops.wide, n_nodes)
        plan = Plan(
            move(ops, first),
            move(ops, fan),
            n_parents,
            shares,
            _bounds(data, sums.count, n_nodes),
            count,
        )
        size = ops.coarse(count) if count > data.size else min(ops.coarse(count), data.size)
        cases, lists = partition(
            ops, above.cases, above.lists, self._slots, plan, size=size, reuse=reuse
        )
        cases = cases._replace(length=count)  # a compiled kernel gives it back as an array
        return Level(data, above.criterion, cases, lists, sums, parents)


def _check_cases_fit(count: int, n_features: int) -> None:
    """The lists of two levels are held at once, and the sums of categories can take as much."""
    n_bytes = count * (4 * LIST_BYTES * n_features + _CASE_BYTES)
    what = f"The {count:,} fractional cases into which missing values split the rows"
    remedy = "raise min_cases, or fill in or drop the emptiest columns"
    check_result_fits(n_bytes, what, remedy)
    if count > MOST_CASES or within_limit(n_bytes, share=1) < n_bytes:
        raise MemoryError(f"{what} would take {n_bytes / 1e6:,.0f} MB, over the limit; {remedy}.")


def _bits(data: Training) -> int:
    return int(data.ops.xp.finfo(data.ops.wide).bits)


def _bounds(data: Training, counts: HostArray, n_nodes: int) -> Array:
    bounds = np.zeros(n_nodes + 1, np.int32)
    bounds[1 : len(counts) + 1] = counts
    return move(data.ops, bounds.cumsum(dtype=np.int32))


def _summed(data: Training, cases: Cases, slots: Array, count: int) -> Sums:
    ops = data.ops
    return _on_host(
        data,
        slot_sums(ops, cases, slots, data.targets, n_slots=ops.coarse(count), width=data.width),
        count,
    )


def _on_host(data: Training, sums: Sums, count: int) -> Sums:
    return Sums(*(data.ops.to_host(array)[:count].astype(np.float64, copy=False) for array in sums))
