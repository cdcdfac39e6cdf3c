"""The k nearest rows: choose between tree and scan, and share out the work."""

from functools import partial, reduce
from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.nearest import Neighbors, merge_nearest
from tenalgos_numpy import kdtree, threads
from tenalgos_numpy.levels import ladder, repaid
from tenalgos_numpy.ranking import new_result
from tenalgos_numpy.rowwise import Source, source_of
from tenalgos_numpy.scan import scan
from tenalgos_numpy.tree_search import search_tree

_QUERIES_THAT_REPAY_A_TREE = 256
_LOWEST_ORDER = 0.25  # below it, the tile's float32 root can overflow
_BATCH_BYTES = 2**19  # queries that meet each panel; they should stay in the second-level cache
_STATE_BYTES = 2**22


def k_nearest(
    ops: Backend, block: Block, queries: HostArray, limit: float, *, k: int, p: float
) -> Any:
    if p < _LOWEST_ORDER:
        return NotImplemented
    source, (m, n_features) = source_of(block), queries.shape
    wanted = block.start, float(limit), float(p)
    if tree := _tree(block, source, m, k):
        return search_tree(source, tree, queries, *wanted, new_result(m, k))

    rungs = ladder(block, queries, p)
    pair_work = (n_features + 8) * (1 if p in (1, 2, np.inf) else 32)
    if m < 16 * threads.thread_count():  # too few queries to share out, so share out the rows
        parts = threads.ranges(block.length, (m + 16) * pair_work)
        found = threads.run(
            lambda part: scan(source, rungs, queries, part, *wanted, new_result(m, k)), parts
        )
        return reduce(partial(merge_nearest, ops, k=k), found)

    whole, result = slice(0, block.length), new_result(m, k)
    batch = max(min(_BATCH_BYTES // (4 * n_features + 512), _STATE_BYTES // (64 * k)), 4)
    n_tasks = len(threads.ranges(m, block.length * pair_work + 2**14 * k, multiple=4))

    def task(some: slice) -> None:
        scan(source, rungs, queries[some], whole, *wanted, Neighbors(*(a[some] for a in result)))

    threads.run(task, threads.even_ranges(m, n_tasks * -(-m // (n_tasks * batch)), multiple=4))
    return result


def _tree(block: Block, source: Source, n_queries: int, k: int) -> kdtree.Tree | None:
    """The block's tree, if it can skip most rows and enough queries have come to repay it."""
    # Where tree and scan break even on noise, which is the tree's worst case.
    if block.length < (k + 16) * max(3.5 ** min(source.values.shape[1], 32) / 6, 32):
        return None
    tree: kdtree.Tree | None = block.scratch.get("tree")
    if tree is None:
        if not block.scratch.has_room(source.values.nbytes):
            block.scratch.pop("building")  # a tree that is not kept must be repaid by one call
        if not repaid(block, "building", n_queries, _QUERIES_THAT_REPAY_A_TREE):
            return None
        tree = kdtree.build(source)
        block.scratch.keep("tree", tree, sum(array.nbytes for array in tree))
    return tree
