"""C4.5's collapsing, error-based pruning and subtree raising.

Quinlan's recursion becomes waves: each takes all the nodes whose descendants are done. Nodes keep
their numbers throughout, so the cases under a node are those within its span of a depth-first walk.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tenalgos.algorithms.trees.segments import first_flagged, members_of, starts_of
from tenalgos.algorithms.trees.training import Training
from tenalgos.algorithms.trees.tree import LEAF, Tree
from tenalgos.algorithms.trees.walking import stops_of
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.transfer import move
from tenalgos.kernels.criteria import tie_margin

_COLLAPSE_SLACK, _PRUNE_SLACK = 1e-3, 0.1  # in errors
_EDITED = "feature", "threshold", "first", "missing"  # of the tests


def collapsed(tree: Tree) -> Tree:
    """Without the subtrees that err on the training cases as much as a leaf would."""
    errors = tree.sums.weight * (1 - tree.sums.means.max(axis=1))
    of_leaves = tree.below(np.where(tree.splits.n_children == 0, errors, 0))
    return tree.pruned(of_leaves < errors - _COLLAPSE_SLACK)


def estimated_errors(classes: HostArray, confidence: float) -> HostArray:
    """For leaves with the given (leaves, classes) weights, the upper bound at that confidence."""
    weight, z = classes.sum(axis=1), -ndtri(confidence)
    errors = weight - classes.max(axis=1)
    whole = np.maximum(errors, 1)  # below one error, it goes linearly from the exact bound for none
    rate, spread = np.minimum((whole + 0.5) / weight, 1), z * z / weight
    wilson = (rate + spread / 2 + np.sqrt(spread * (rate - rate * rate + spread / 4))) / (
        1 + spread
    )
    added = np.where(rate >= 1, np.maximum(weight - whole, 0), weight * wilson - whole)
    for_none = weight * (1 - confidence ** (1 / weight))
    return np.where(weight > 0, errors + for_none + np.minimum(errors, 1) * (added - for_none), 0)


class _Cases(NamedTuple):
    """On the host. A row with missing values may have several."""

    rows: HostArray
    weights: HostArray
    nodes: HostArray

    def where(self, chosen: HostArray) -> "_Cases":
        return _Cases(self.rows[chosen], self.weights[chosen], self.nodes[chosen])

    def plus(self, other: "_Cases") -> "_Cases":
        return _Cases(*map(np.concatenate, zip(self, other, strict=True)))


class Pruner:
    """A node whose largest branch is raised stays, and passes every case on to that branch."""

    def __init__(self, tree: Tree, data: Training, weights: Array, confidence: float) -> None:
        self._tree, self._data, self._confidence = tree, data, confidence
        self._margin, ops = tie_margin(data.ops), data.ops
        self._labels = ops.to_host(data.targets)[0]
        self._weights = ops.to_host(weights).astype(np.float64)
        self._first, self._n_children = tree.first_child.copy(), tree.splits.n_children.copy()
        self._places, self._ends = tree.preorder()
        self._in_order = np.argsort(self._places)
        self._tests = tree.splits.tests(ops, tree.first_child, tree.node_count)
        self._edited = {name: np.array(ops.to_host(getattr(self._tests, name))) for name in _EDITED}
        self._classes = tree.sums.means * tree.sums.weight[:, None]
        self._counts = tree.sums.count.copy()
        self._errors = estimated_errors(self._classes, confidence)  # of each subtree that is done
        self._is_pending = self._n_children > 0
        rows = np.arange(data.n_rows)
        self._cases = self._routed(_Cases(rows, self._weights[rows], 0 * rows))

    def pruned(self) -> Tree:
        while len(pending := self._in_order[self._is_pending[self._in_order]]):
            # A node is ready if the next pending one in the walk is not its descendant.
            following = np.append(self._places[pending[1:]], self._tree.node_count)
            self._settle(pending[following >= self._ends[pending]])
        tree, weights = self._tree, self._classes.sum(axis=1)
        stand_ins = np.where(self._n_children == 1, self._first, np.arange(tree.node_count))
        while (stand_ins[stand_ins] != stand_ins).any():
            stand_ins = stand_ins[stand_ins]
        sums = tree.sums._replace(
            count=self._counts, weight=weights, means=self._classes / weights[:, None]
        )
        tree = replace(tree, sums=sums).pruned(self._n_children > 0, stand_ins)
        for nodes, parents in tree.levels():
            is_empty = tree.sums.weight[nodes, None] == 0
            np.copyto(tree.sums.means[nodes], tree.sums.means[parents], where=is_empty)
        return tree

    def _settle(self, nodes: HostArray) -> None:
        """Make each a leaf, raise its largest branch, or keep it. They come in the walk's order."""
        sizes = self._n_children[nodes]
        (owners, children), starts = members_of(self._first[nodes], sizes), starts_of(sizes)
        self._classes[nodes] = classes = np.add.reduceat(self._classes[children], starts)
        self._counts[nodes] = np.add.reduceat(self._counts[children], starts)
        as_leaf = estimated_errors(classes, self._confidence)
        as_tree = np.bincount(owners, self._errors[children])

        weights = self._classes[children].sum(axis=1)
        is_largest = weights >= (1 - self._margin) * np.maximum.reduceat(weights, starts)[owners]
        last = len(children) - 1  # of equal branches J48 takes the last
        largest = children[last - first_flagged(is_largest[::-1], last + 1 - starts - sizes)]
        as_branch = np.where(sizes == 1, np.inf, as_leaf)
        if (is_tried := (self._n_children[largest] > 0) & (sizes > 1)).any():
            as_branch[is_tried], sent = self._tried(nodes[is_tried], largest[is_tried])

        slack = _PRUNE_SLACK + self._margin * as_leaf
        is_leaf = as_leaf <= np.minimum(as_tree, as_branch) + slack
        is_raised = ~is_leaf & (as_branch <= as_tree + slack)
        self._errors[nodes], self._is_pending[nodes] = np.where(is_leaf, as_leaf, as_tree), False
        self._n_children[nodes[is_leaf]], self._edited["feature"][nodes[is_leaf]] = 0, LEAF
        if is_raised.any():
            self._raise(nodes[is_raised], largest[is_raised], sent)

    def _owners(self, nodes: HostArray) -> HostArray:
        """For every node, the place among `nodes` of the one that it lies under, or -1."""
        steps = np.zeros(self._tree.node_count + 1, int)
        steps[self._places[nodes]] = np.arange(1, len(nodes) + 1)
        steps[self._ends[nodes]] -= np.arange(1, len(nodes) + 1)
        return steps.cumsum()[self._places] - 1

    def _tried(self, nodes: HostArray, branches: HostArray) -> tuple[HostArray, _Cases]:
        """The estimated errors of each branch on all its node's cases, and where those go."""
        owners = self._owners(nodes)
        starts = np.where(owners < 0, -1, branches[owners])[self._cases.nodes]
        sent = self._routed(
            self._merged(self._cases._replace(nodes=starts).where((starts >= 0).nonzero()[0]))
        )
        leaves, classes, _ = self._by_leaf(sent)
        return np.bincount(
            owners[leaves], estimated_errors(classes, self._confidence), len(nodes)
        ), sent

    def _merged(self, cases: _Cases) -> _Cases:
        """With the parts of a row that have met again as one case, lest they multiply."""
        if (
            not self._data.has_missing
            or not (is_part := cases.weights != self._weights[cases.rows]).any()
        ):
            return cases
        parts, n_nodes = cases.where(is_part), self._tree.node_count
        keys, merged = np.unique(parts.rows * n_nodes + parts.nodes, return_inverse=True)
        return cases.where(~is_part).plus(
            _Cases(keys // n_nodes, np.bincount(merged, parts.weights), keys % n_nodes)
        )

    def _by_leaf(self, cases: _Cases) -> tuple[HostArray, HostArray, HostArray]:
        """The leaves that have cases, their (leaves, classes) weights, and their counts."""
        counts, k = np.bincount(cases.nodes), self._data.width
        leaves, numbers = counts.nonzero()[0], (counts > 0).cumsum() - 1
        cells = numbers[cases.nodes] * k + self._labels[cases.rows]
        return (
            leaves,
            np.bincount(cells, cases.weights, len(leaves) * k).reshape(-1, k),
            counts[leaves],
        )

    def _routed(self, cases: _Cases) -> _Cases:
        """The cases at the leaves. A missing value splits one as the known values divide there."""
        ops, feature = self._data.ops, self._edited["feature"]
        tests = self._tests._replace(
            **{name: move(ops, array) for name, array in self._edited.items()}
        )
        cases = cases._replace(
            nodes=stops_of(ops, self._data.block, tests, cases.rows, cases.nodes)
        )
        while self._data.has_missing and len(stuck := (feature[cases.nodes] >= 0).nonzero()[0]):
            # Shares at a node count the parts from nodes above it, so the highest go first.
            nodes = self._in_order[np.unique(self._places[cases.nodes[stuck]])]
            nodes = nodes[
                self._places[nodes] >= np.maximum.accumulate(np.append(0, self._ends[nodes[:-1]]))
            ]
            sizes = self._n_children[nodes]
            owners, children = members_of(self._first[nodes], sizes)
            passed = np.bincount(
                self._places + 1, np.bincount(cases.nodes, cases.weights, len(self._places))
            ).cumsum()
            known = passed[self._ends[children]] - passed[self._places[children]]
            known[(np.bincount(owners, known) == 0)[owners]] = 1
            shares, is_taken = known / np.bincount(owners, known)[owners], known > 0
            fans = np.bincount(nodes[owners[is_taken]], minlength=len(feature))
            firsts = np.zeros_like(fans)
            firsts[nodes] = starts_of(fans[nodes])

            moving = stuck[fans[cases.nodes[stuck]] > 0]
            parts, taken = members_of(firsts[cases.nodes[moving]], fans[cases.nodes[moving]])
            rows, weights, _ = cases.where(moving[parts])
            stops = stops_of(ops, self._data.block, tests, rows, children[is_taken][taken])
            cases = cases.where(fans[cases.nodes] == 0).plus(
                _Cases(rows, weights * shares[is_taken][taken], stops)
            )
        return cases

    def _raise(self, nodes: HostArray, branches: HostArray, sent: _Cases) -> None:
        """Give the branches their nodes' cases, and leave them to be pruned again."""
        is_under = self._owners(nodes) >= 0
        sent = sent.where(is_under[sent.nodes])
        self._cases = self._cases.where(~is_under[self._cases.nodes]).plus(sent)
        leaves, classes, counts = self._by_leaf(sent)
        self._classes[is_under], self._counts[is_under], self._errors[is_under] = 0, 0, 0
        self._classes[leaves], self._counts[leaves] = classes, counts
        self._errors[leaves] = estimated_errors(classes, self._confidence)

        _, threshold, first, missing = self._edited.values()
        threshold[nodes], first[nodes], missing[nodes] = np.inf, branches, branches
        self._first[nodes], self._n_children[nodes] = branches, 1
        while len(nodes):
            nodes = nodes[self._n_children[nodes] > 0]
            self._is_pending[nodes] = True
            nodes = members_of(self._first[nodes], self._n_children[nodes])[1]
