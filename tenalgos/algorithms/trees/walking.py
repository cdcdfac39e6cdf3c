"""Predictions of one tree for a block of rows."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse

from tenalgos.algorithms.trees.segments import members_of, starts_of
from tenalgos.algorithms.trees.tree import EVERY_BRANCH, Tree
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.matrix import Matrix
from tenalgos.core.transfer import load, move
from tenalgos.kernels.cases import Cases
from tenalgos.kernels.descent import Tests, descend

_EQUAL_SHARE = 1e-9  # relatively: rounding must not choose between classes
_MOST_PARTS = 2**16  # of rows with missing values, that go down together


def stops_of(
    ops: Backend, block: Block, tests: Tests, rows: HostArray, nodes: HostArray
) -> HostArray:
    """`descend` for rows and starting nodes on the host."""
    size, int32 = ops.coarse(len(rows)), ops.xp.int32
    cases = Cases(load(ops, rows, int32, size), None, load(ops, nodes, int32, size), len(rows))
    return ops.to_host(descend(ops, block, tests, cases))[: len(rows)].astype(int)


def settled(shares: HostArray, preference: HostArray | None) -> HostArray:
    """(n, classes) shares in which the winner of a tie is highest, or the first of the highest.

    Args:
        preference: The classes in the order in which they win ties; None for their own order.
    """
    highest = shares.max(axis=1)
    is_top = shares >= (1 - _EQUAL_SHARE) * highest[:, None]
    winners = (
        is_top.argmax(axis=1)
        if preference is None
        else preference[is_top[:, preference].argmax(axis=1)]
    )
    rows = (shares.argmax(axis=1) != winners).nonzero()[0]
    if not len(rows):
        return shares
    shares = shares.copy()
    shares[rows, winners[rows]] = np.nextafter(highest[rows], np.inf)
    return shares


def by_output(tree: Tree, preference: HostArray | None) -> list[HostArray]:
    """For each output, the nodes' `settled` shares; for regression, one array of all means."""
    if not tree.widths:
        return [tree.sums.means]
    ends = list(accumulate(tree.widths))
    return [
        settled(tree.sums.means[:, end - width : end], preference)
        for end, width in zip(ends, tree.widths, strict=True)
    ]


class Walker:
    """A tree on a device. Its methods take the nodes at which `descend` left a block's rows."""

    def __init__(self, ops: Backend, tree: Tree, preference: HostArray | None = None) -> None:
        self._ops, self._tree, self._preference = ops, tree, preference
        self._tests = tree.splits.tests(ops, tree.first_child, tree.node_count)
        self._shares_rows = bool((tree.splits.missing_branch == EVERY_BRANCH).any())
        self._narrowed: dict[bytes, Walker] = {}

    @cached_property
    def tested(self) -> HostArray:
        """The features that the tree tests, and the first."""
        return np.unique(np.maximum(self._tree.feature, 0))

    def among(self, features: HostArray) -> "Walker":
        """For rows that have only these features, in ascending order."""
        if (key := features.tobytes()) not in self._narrowed:
            splits = self._tree.splits
            places = np.minimum(features.searchsorted(splits.feature), splits.feature)
            tree = replace(self._tree, splits=splits._replace(feature=places))
            self._narrowed[key] = Walker(self._ops, tree, self._preference)
        return self._narrowed[key]

    def stops(self, block: Block) -> Array:
        return descend(self._ops, block, self._tests, None)

    def values(self, block: Block, stops: Array) -> Array:
        """(rows, width) shares of each class, or means of each target."""
        values = _taken(self._ops, self._values, stops)
        if (blended := self._blended(block, stops)) is None:
            return values
        return self._replaced(values, *blended)

    def winners(self, block: Block, stops: Array) -> Array:
        """(rows, outputs) the most probable class of each output."""
        winners = _taken(self._ops, self._winners, stops)
        if (blended := self._blended(block, stops)) is None:
            return winners
        return self._replaced(winners, blended[0], blended[1].argmax(axis=1)[:, None])

    @cached_property
    def _values(self) -> Array:
        return self._by_node(np.hstack(by_output(self._tree, self._preference)), self._ops.wide)

    @cached_property
    def _winners(self) -> Array:
        return self._by_node(
            np.stack(
                [part.argmax(axis=1) for part in by_output(self._tree, self._preference)], axis=1
            ),
            self._ops.xp.int32,
        )

    def _by_node(self, array: HostArray, dtype: DType) -> Array:
        return load(self._ops, array, dtype, self._ops.coarse(len(array)))

    def _replaced(self, array: Array, rows: HostArray, values: HostArray) -> Array:
        edited = np.require(self._ops.to_host(array), requirements="W")
        edited[rows] = values
        return move(self._ops, edited)

    def _blended(self, block: Block, stops: Array) -> tuple[HostArray, HostArray] | None:
        """The rows that stopped at a missing value, and the mean of all leaves that they reach."""
        if not self._shares_rows or not _any_inner(self._ops, self._tests.feature, stops):
            return None
        tree, nodes = self._tree, self._ops.to_host(stops)[: block.length]
        weight, n_children = tree.sums.weight, tree.splits.n_children
        rows = n_children[nodes].nonzero()[0]
        shares = np.zeros((len(rows), tree.sums.means.shape[1]))
        # A stack, so that memory stays small even if every row reaches every leaf.
        waiting = [(np.arange(len(rows)), np.ones(len(rows)), nodes[rows])] if len(rows) else []
        while waiting:
            places, parts, nodes = waiting.pop()
            if (end := starts_of(n_children[nodes]).searchsorted(_MOST_PARTS)) < len(nodes):
                waiting.append((places[end:], parts[end:], nodes[end:]))
            owners, children = members_of(tree.first_child[nodes[:end]], n_children[nodes[:end]])
            owners, children = owners[weight[children] > 0], children[weight[children] > 0]
            if not len(children):
                continue
            places, parts = places[owners], parts[owners] * weight[children] / weight[nodes[owners]]
            nodes = stops_of(self._ops, block, self._tests, rows[places], children)
            is_leaf = n_children[nodes] == 0
            np.add.at(
                shares, places[is_leaf], parts[is_leaf, None] * tree.sums.means[nodes[is_leaf]]
            )
            if not is_leaf.all():
                waiting.append((places[~is_leaf], parts[~is_leaf], nodes[~is_leaf]))
        return rows, settled(shares, self._preference)


def narrowed(matrix: Matrix, walkers: list[Walker]) -> tuple[Matrix, list[Walker]]:
    """Sparse rows are made dense for the walk, so they lose the features that no tree tests."""
    if not sparse.issparse(matrix) or np.isinf(matrix.data).any():  # its error names a column
        return matrix, walkers
    features = np.unique(np.concatenate([walker.tested for walker in walkers]))
    return matrix[:, features], [walker.among(features) for walker in walkers]


@step
def _taken(ops: Backend, table: Array, nodes: Array) -> Array:
    return ops.xp.take(table, nodes, axis=0)


@step
def _any_inner(ops: Backend, features: Array, nodes: Array) -> Array:
    return ops.xp.max(ops.xp.take(features, nodes)) >= 0
