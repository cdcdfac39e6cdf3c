"""Cutting a CART tree back: to its best-first part, and by cost-complexity."""

import heapq

import numpy as np

from tenalgos.algorithms.trees.tree import Tree
from tenalgos.core.backend import HostArray

_EQUAL = 1e-9  # relatively


def best_first(tree: Tree, n_leaves: int) -> Tree:
    """What grows if the leaf that gains most is always split next; of equals, the first."""
    gains = tree.gains()
    keys = (-gains / (gains.max() or 1)).astype(np.float32).tolist()  # rounding must not decide
    first, is_inner = tree.first_child.tolist(), (tree.splits.n_children > 0).tolist()
    kept, frontier = np.zeros(tree.node_count, bool), [(keys[0], 0)] * is_inner[0]
    for _ in range(min(n_leaves, tree.n_leaves) - 1):
        _, node = heapq.heappop(frontier)
        kept[node] = True
        for child in (first[node], first[node] + 1):
            if is_inner[child]:
                heapq.heappush(frontier, (keys[child], child))
    return tree.pruned(kept)


def weakest_links(tree: Tree) -> tuple[HostArray, list[tuple[float, float]]]:
    """The alpha at which each node becomes a leaf, and the steps of pruning as (alpha, added risk).

    Bottom up, each node inherits its children's steps, and absorbs those that would come after
    its own. The smaller heap joins the larger, so a tree of any shape takes O(n log² n).
    """
    gains, first = (tree.gains() / tree.sums.weight[0]).tolist(), tree.first_child.tolist()
    alphas = np.zeros(tree.node_count)
    heaps: dict[int, list[tuple[float, float, int]]] = {}  # of (-alpha, added risk, leaves lost)
    for node in reversed(tree.splits.n_children.nonzero()[0].tolist()):
        few, steps = sorted((heaps.pop(first[node], []), heaps.pop(first[node] + 1, [])), key=len)
        for step in few:
            heapq.heappush(steps, step)
        risk, lost = gains[node], 1
        while steps and -steps[0][0] >= (1 - _EQUAL) * risk / lost:
            _, more_risk, more_lost = heapq.heappop(steps)
            risk, lost = risk + more_risk, lost + more_lost
        heapq.heappush(steps, (-risk / lost, risk, lost))
        heaps[node], alphas[node] = steps, risk / lost
    return alphas, sorted((-alpha, risk) for alpha, risk, _ in heaps.get(0, []))


def cost_complexity(tree: Tree, alpha: float) -> Tree:
    """The smallest subtree with the least risk + alpha x leaves."""
    return tree.pruned(weakest_links(tree)[0] > (1 + _EQUAL) * alpha)


def pruning_path(tree: Tree) -> tuple[HostArray, HostArray]:
    """The alphas at which the tree shrinks, from 0, and its risk from each on."""
    alphas, added = np.array([(0.0, 0.0), *weakest_links(tree)[1]]).T
    risks = (tree.sums.weight * tree.impurity)[tree.splits.n_children == 0]
    return alphas, risks.sum() / tree.sums.weight[0] + added.cumsum()
