"""The k nearest rows: choose between tree and scan, and share out the work."""

from functools import partial, reduce
from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import within_limit
from tenalgos.kernels.nearest import Neighbors, merge_nearest
from tenalgos_numpy import kdtree, threads
from tenalgos_numpy.levels import ladder, repaid
from tenalgos_numpy.pairwise import exact_keys
from tenalgos_numpy.primitives import smallest
from tenalgos_numpy.ranking import new_result
from tenalgos_numpy.rowwise import Source, source_of
from tenalgos_numpy.scan import scan
from tenalgos_numpy.tree_search import search_tree

_QUERIES_THAT_REPAY_A_TREE = 256
_LOWEST_ORDER = 0.25  # below it, the tile's float32 root can overflow
_BATCH_BYTES = 2**19  # queries that meet each panel; they should stay in the second-level cache
_STATE_BYTES = 2**22
_LEAST_SORTED = 64
_CACHED_KEYS, _MOST_KEY_BYTES = 2**17, 2**25


def k_nearest(
    ops: Backend, block: Block, queries: HostArray, limit: float, *, k: int, p: float
) -> Any:
    if p < _LOWEST_ORDER:
        return NotImplemented
    source, (m, n_features) = source_of(block), queries.shape
    wanted = block.start, float(limit), float(p)
    if limit == np.inf and p in (1, 2, np.inf) and _is_large_share(k, *source.values.shape):
        return _by_sorting(ops, block, queries, k, float(p))
    if tree := tree_of(block, source, m, k):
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


def _is_large_share(k: int, n_rows: int, n_features: int) -> bool:
    """Whether ranking k rows would take more nanoseconds than selecting among all exact keys."""
    per_neighbor = n_features / 2 + (600 if k > 256 else 250)
    return k >= _LEAST_SORTED and k * per_neighbor > n_rows * (5 + n_features / 14)


def queries_at_once(block: Block) -> int:
    """How many may each hold a key for every row. Wide rows repay more for each read."""
    wanted = max(_CACHED_KEYS // block.length, min(block.values.shape[1] + 8, 32))
    fitting = within_limit(_MOST_KEY_BYTES, share=1 / 8) // (16 * block.length)
    return max(min(wanted, fitting) // 4 * 4, 4)


def _by_sorting(ops: Backend, block: Block, queries: HostArray, k: int, p: float) -> Neighbors:
    m, result = len(queries), new_result(len(queries), k)

    def task(some: slice) -> None:
        keys = exact_keys(source_of(block), queries[some], p)
        best = smallest(ops, keys, k=k)
        result.keys[some], result.rows[some] = np.take_along_axis(keys, best, 1), block.start + best

    threads.run(task, threads.even_ranges(m, -(-m // queries_at_once(block)), multiple=4))
    return result


def tree_of(block: Block, source: Source, n_queries: int, k: int) -> kdtree.Tree | None:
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
