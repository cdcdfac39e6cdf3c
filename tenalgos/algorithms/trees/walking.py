"""Predictions of one tree for a block of rows."""

from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse

from tenalgos.algorithms.trees.segments import members_of, starts_of
from tenalgos.algorithms.trees.tree import EVERY_BRANCH, Tree
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.matrix import Matrix
from tenalgos.core.rows import Rows
from tenalgos.core.source import RowSource
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.transfer import load, move
from tenalgos.kernels.cases import Cases
from tenalgos.kernels.descent import Tests, descend

_EQUAL_SHARE = 1e-9  # relatively: rounding must not choose between classes
_MOST_PARTS = 2**16  # of rows with missing values, that go down together


def rows_to_walk(
    ops: Backend, matrix: Matrix, result_bytes: int = 0, once: bool = False, first_row: int = 0
) -> RowSource:
    """The caller will `survey` each block."""
    if not sparse.issparse(matrix):
        return Rows(
            ops, matrix, result_bytes=result_bytes, once=once, unchecked=True, first_row=first_row
        )
    lookup = 5 * matrix.nnz // matrix.shape[0] + 8  # what `descend` may take to sort a row, over 4
    row_bytes = max(result_bytes, lookup)
    return SparseRows(
        ops, matrix, result_bytes=row_bytes, whole_cells=True, reused=not once, first_row=first_row
    )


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


@step
def _taken(ops: Backend, table: Array, nodes: Array) -> Array:
    return ops.xp.take(table, nodes, axis=0)


@step
def _any_inner(ops: Backend, features: Array, nodes: Array) -> Array:
    return ops.xp.max(ops.xp.take(features, nodes)) >= 0
