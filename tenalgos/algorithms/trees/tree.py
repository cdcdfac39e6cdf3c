"""A tree as flat host arrays. Nodes are numbered level by level, so siblings are consecutive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tenalgos.algorithms.trees.segments import members_of, starts_of
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.transfer import move
from tenalgos.kernels.cases import Sums
from tenalgos.kernels.criteria import Criterion
from tenalgos.kernels.descent import Tests

LEAF = -2  # a leaf's feature and threshold, as in scikit-learn
EVERY_BRANCH = -1  # where C4.5 sends a missing value


class Links(NamedTuple):
    """The branch that each category takes at each node that tests one, by node and code."""

    node: HostArray
    code: HostArray
    branch: HostArray

    def on_device(self, ops: Backend, first_child: HostArray, n_nodes: int) -> tuple[Any, ...]:
        """The last four fields of `Tests`."""
        (node, code, branch), size = self, ops.coarse(len(self.node) + 1)
        stride = 2 + int(code.max(initial=-1))
        bounds, following = np.zeros(n_nodes + 1, np.int32), np.zeros(size, np.int32)
        keys = np.full(size, n_nodes * stride)
        if len(node):
            bounds[:] = node.searchsorted(np.arange(n_nodes + 1))
            keys[: len(node)], following[: len(node)] = (
                node * stride + code,
                first_child[node] + branch,
            )
        return move(ops, bounds), move(ops, keys, ops.index), move(ops, following), stride


NO_LINKS = Links(*[np.empty(0, np.int64)] * 3)


class Splits(NamedTuple):
    """What some nodes test."""

    feature: HostArray
    threshold: HostArray  # values up to it take branch 0, and others branch 1; NaN for a category
    n_children: HostArray
    missing_branch: HostArray  # for NaN, and for a category with no link
    saw_missing: HostArray  # whether training cases chose that branch
    leeway: HostArray  # how far the threshold could move before it met a training value
    links: Links = NO_LINKS

    @classmethod
    def leaves(cls, count: int) -> Self:
        (n_children, branches), features = np.zeros((2, count), int), np.full(count, LEAF)
        return cls(features, 1.0 * features, n_children, branches, branches > 0, np.zeros(count))

    @classmethod
    def joined(cls, parts: Sequence["Splits"]) -> Self:
        starts = starts_of(np.array([len(part.feature) for part in parts]))
        links = (
            p.links._replace(node=p.links.node + at) for p, at in zip(parts, starts, strict=True)
        )
        columns = map(np.concatenate, zip(*(part[:-1] for part in parts), strict=True))
        return cls._make([*columns, Links._make(map(np.concatenate, zip(*links, strict=True)))])

    def placed(self, places: HostArray, count: int) -> "Splits":
        """These as the nodes at ascending `places` among `count`, of which the rest are leaves."""
        if len(places) == count:
            return self
        whole = Splits.leaves(count)
        for target, values in zip(whole[:-1], self[:-1], strict=True):
            target[places] = values
        return whole._replace(links=self.links._replace(node=places[self.links.node]))

    def taken(self, nodes: HostArray) -> "Splits":
        """Those of the given nodes, in the given order."""
        starts, stops = self.links.node.searchsorted([nodes, nodes + 1])
        owners, links = members_of(starts, stops - starts)
        taken = Links(owners, self.links.code[links], self.links.branch[links])
        return Splits._make([*(array[nodes] for array in self[:-1]), taken])

    def only(self, kept: HostArray) -> "Splits":
        """With leaves where the flags are false."""
        if kept.all():
            return self
        nodes = kept.nonzero()[0]
        return self.taken(nodes).placed(nodes, len(kept))

    def tests(self, ops: Backend, first_child: HostArray, n_nodes: int) -> Tests:
        """On a device, as the first of `n_nodes` nodes, of which the rest are leaves."""
        size, count = ops.coarse(n_nodes), len(self.feature)
        feature, first, missing = np.full((3, size), LEAF, np.int32)
        feature[:count], first[:count] = self.feature, first_child
        is_shared = self.missing_branch == EVERY_BRANCH
        missing[:count] = np.where(is_shared, np.arange(count), first_child + self.missing_branch)
        thresholds = np.zeros(size)
        thresholds[:count] = self.threshold
        if ops.wide == ops.xp.float32:  # rounding up would send the next value left
            rounded = thresholds.astype(np.float32)
            thresholds = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        of_nodes = [move(ops, array) for array in (feature, thresholds, first, missing)]
        return Tests._make([*of_nodes, *self.links.on_device(ops, first_child, size)])


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree. It also has the arrays of scikit-learn's `tree_`, under their names.

    Attributes:
        sums: Of each node's training cases. A node with none has its parent's means.
        widths: The number of classes of each output; empty for regression.
    """

    splits: Splits
    sums: Sums
    criterion: Criterion
    widths: Sequence[int]

    @cached_property
    def first_child(self) -> HostArray:
        return 1 + starts_of(self.splits.n_children)

    @cached_property
    def parents(self) -> HostArray:
        """Of each node but the root."""
        return np.arange(self.node_count).repeat(self.splits.n_children)

    @cached_property
    def level_starts(self) -> list[int]:
        """The first node of each level, and the number of nodes."""
        starts = [0, 1]
        while starts[-1] < self.node_count:
            last = starts[-1] - 1
            starts.append(int(self.first_child[last] + self.splits.n_children[last]))
        return starts

    def levels(self, upwards: bool = False) -> Iterator[tuple[slice, HostArray]]:
        """The nodes of each level below the root, and their parents."""
        spans = list(pairwise(self.level_starts[1:]))
        for start, stop in reversed(spans) if upwards else spans:
            yield slice(start, stop), self.parents[start - 1 : stop - 1]

    def below(self, values: HostArray) -> HostArray:
        """Sums of a value for each node, over each node and all its descendants."""
        totals = values.copy()
        for nodes, parents in self.levels(upwards=True):
            np.add.at(totals, parents, totals[nodes])
        return totals

    def preorder(self) -> tuple[HostArray, HostArray]:
        """Each node's place in a depth-first walk, and the place after its last descendant."""
        sizes, places = self.below(np.ones(self.node_count, int)), np.zeros(self.node_count, int)
        before = starts_of(sizes)
        for nodes, parents in self.levels():
            places[nodes] = places[parents] + 1 + before[nodes] - before[self.first_child[parents]]
        return places, places + sizes

    def pruned(self, kept: HostArray, stand_ins: HostArray | None = None) -> "Tree":
        """The tree with leaves where `kept` is false, and each node replaced by its stand-in."""
        splits, levels = self.splits.only(kept), [np.zeros(1, int)]
        while len(levels[-1]):
            nodes = levels[-1] = levels[-1] if stand_ins is None else stand_ins[levels[-1]]
            levels.append(members_of(self.first_child[nodes], splits.n_children[nodes])[1])
        nodes = np.concatenate(levels)
        sums = Sums(*(array[nodes] for array in self.sums))
        return Tree(splits.taken(nodes), sums, self.criterion, self.widths)

    def gains(self) -> HostArray:
        """By how much each node's test lowers weight x impurity."""
        means, above = self.sums.means[1:], self.sums.means[self.parents]
        if self.criterion == "squares":
            terms = (means - above) ** 2
        else:
            terms = _log_terms(means, np.where(above > 0, above, 1))
        each = self.sums.weight[1:] * terms.sum(axis=1) / self.n_outputs
        return np.maximum(np.bincount(self.parents, each, self.node_count), 0.0)

    def importances(self, n_features: int) -> HostArray:
        """Each feature's share of all gains; zeros if there are none."""
        totals = np.bincount(np.maximum(self.feature, 0), self.gains(), n_features)
        return totals / (totals.sum() or 1)

    @property
    def impurity(self) -> HostArray:
        """The variance, the Gini index or the entropy in bits, averaged over the outputs."""
        _, weight, means, squares = self.sums
        if not self.widths:
            return squares / weight / self.n_outputs  # type: ignore[no-any-return]
        terms = means * (1 - means) if self.criterion == "squares" else -_log_terms(means, 1.0)
        return terms.sum(axis=1) / self.n_outputs  # type: ignore[no-any-return]

    @property
    def value(self) -> HostArray:
        """(nodes, outputs, classes) shares of the weight, or (nodes, outputs, 1) means."""
        widths = np.array(self.widths or [1] * self.n_outputs)
        value = np.zeros((self.node_count, len(widths), widths.max()))
        value[:, *members_of(0 * widths, widths)] = self.sums.means
        return value

    @property
    def n_outputs(self) -> int:
        return len(self.widths) or int(self.sums.means.shape[1])

    @property
    def node_count(self) -> int:
        return len(self.splits.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.splits.n_children == 0))

    @property
    def max_depth(self) -> int:
        return len(self.level_starts) - 2

    @property
    def feature(self) -> HostArray:
        return self.splits.feature

    @property
    def threshold(self) -> HostArray:
        return self.splits.threshold

    @property
    def children_left(self) -> HostArray:
        return np.where(self.splits.n_children > 0, self.first_child, -1)

    @property
    def children_right(self) -> HostArray:
        """The last child; the others lie between it and `children_left`."""
        return np.where(
            self.splits.n_children > 0, self.first_child + self.splits.n_children - 1, -1
        )

    @property
    def missing_go_to_left(self) -> HostArray:
        return (self.splits.missing_branch == 0) & (self.splits.n_children > 0)  # type: ignore[no-any-return]

    @property
    def n_node_samples(self) -> HostArray:
        return self.sums.count.astype(np.int64)  # type: ignore[no-any-return]

    @property
    def weighted_n_node_samples(self) -> HostArray:
        return self.sums.weight  # type: ignore[no-any-return]


def _log_terms(shares: HostArray, others: HostArray | float) -> HostArray:
    return shares * np.log2(np.where(shares > 0, shares / others, 1))
