"""Growing a tree level by level. A `Rule` decides; kernels search, sum and partition."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tenalgos.algorithms.trees.level import DenseLevel, Level, SparseLevel, bounds_of, on_host
from tenalgos.algorithms.trees.segments import starts_of
from tenalgos.algorithms.trees.training import LIST_BYTES, MOST_CASES, Training, check_room
from tenalgos.algorithms.trees.tree import Splits, Tree
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import load, move
from tenalgos.kernels.cases import Cases, Plan, Sums, slot_sums
from tenalgos.kernels.criteria import Criterion
from tenalgos.kernels.descent import descend

_CASE_BYTES = 64  # of the arrays with one cell for each case
_PURE = {64: 1e-11, 32: 1e-6}  # the other classes' share, below which no gain can be measured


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
    level = _root(data, weights, rule.criterion)
    sums = level.sums
    opened, depth = _opened(data, rule, sums, depth=0), 0
    with Progress("Tree levels", None) as progress:
        while len(opened) and (splits := rule.choose(level)).n_children.any():
            yield sums, opened, splits
            family, depth = _Family(level, splits), depth + 1
            sums, opened = family.sums, _opened(data, rule, family.sums, depth)
            if len(opened):
                level = family.level(opened)
            del family
            progress.advance()
    yield sums, opened[:0], Splits.leaves(0)


def _root(data: Training, weights: Array | None, criterion: Criterion) -> Level:
    cases = data.cases(weights)
    common = data, criterion, _summed(data, cases, cases.nodes, 1), np.zeros(1, int), cases
    return (
        SparseLevel(*common, data.runs) if data.stays_sparse else DenseLevel(*common, data.lists())
    )


def _opened(data: Training, rule: Rule, sums: Sums, depth: int) -> HostArray:
    if data.widths:
        # Of several outputs, all must be pure.
        is_mixed = (sums.means >= 1 - _PURE[data.bits]).sum(axis=1) < data.n_outputs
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
        count, weight, means, squares = [array[n_parents:].copy() for array in sums]
        self._shares = weight / np.bincount(self._parents, weight)[self._parents]
        # Each that stayed goes to every child, in proportion to the others.
        if data.has_missing and sums.count[:n_parents].any():
            stayed = Sums(*(array[self._parents] for array in sums))
            added = self._shares * stayed.weight
            count, known, weight = count + stayed.count * (count > 0), weight, weight + added
            means = (known[:, None] * means + added[:, None] * stayed.means) / weight[:, None]
        if np.count_nonzero(count) < len(count):
            means = np.where(count[:, None] > 0, means, level.sums.means[self._parents])
        self.sums = Sums(count, weight, means, squares)

    def level(self, opened: HostArray) -> Level:
        """The level of the given children. That of their parents is spent."""
        above, data, ops = self._above, self._above.data, self._above.data.ops
        sums, parents = Sums._make([array[opened] for array in self.sums]), self._parents[opened]
        count, n_parents = int(sums.count.sum()), len(above)
        if count > max(above.cases.length, 2 * data.n_rows):
            _check_cases_fit(data, count)
        first, fan = np.zeros((2, ops.coarse(n_parents + len(self._parents))), np.int32)
        fan[:n_parents] = np.bincount(parents, minlength=n_parents)
        first[:n_parents] = parents.searchsorted(np.arange(n_parents))
        first[n_parents + opened], fan[n_parents + opened] = np.arange(len(opened)), 1
        n_nodes = ops.coarse(len(opened))
        shares = load(ops, self._shares[opened], ops.wide, n_nodes)
        bounds = bounds_of(data, sums.count, n_nodes)
        plan = Plan(move(ops, first), move(ops, fan), n_parents, shares, bounds, count)
        return above.following(self._slots, plan, sums, parents)


def _check_cases_fit(data: Training, count: int) -> None:
    """The lists of two levels are held at once, and the sums of categories can take as much."""
    n_bytes = count * (4 * LIST_BYTES * data.n_features + _CASE_BYTES)
    what = f"The {count:,} fractional cases into which missing values split the rows"
    remedy = "raise min_cases, or fill in or drop the emptiest columns"
    check_room(data.ops, n_bytes, what, remedy)
    if count > MOST_CASES:
        raise MemoryError(f"{what} are too many to number; {remedy}.")


def _summed(data: Training, cases: Cases, slots: Array, count: int) -> Sums:
    n_slots = data.ops.coarse(count)
    sums = slot_sums(data.ops, cases, slots, data.targets, n_slots=n_slots, width=data.width)
    return on_host(data, sums, count)
