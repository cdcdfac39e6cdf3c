"""The k nearest rows: choose between tree and scan, and share out the work."""

from functools import partial, reduce
from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import within_limit
from tenalgos.kernels.nearest import Neighbors, merge_nearest
from tenalgos_numpy import kdtree, threads
from tenalgos_numpy.levels import (
    Rung,
    byte_level,
    frame_if_repaid,
    kept_bytes,
    ladder,
    repaid,
    suits_bytes,
)
from tenalgos_numpy.pairwise import exact_keys
from tenalgos_numpy.primitives import smallest
from tenalgos_numpy.quantize import Frame
from tenalgos_numpy.ranking import new_result
from tenalgos_numpy.rowwise import Source, source_of, wide
from tenalgos_numpy.scan import Wanted, attempt, scan
from tenalgos_numpy.tree_search import search_tree

_QUERIES_THAT_REPAY_A_TREE = 256
_LOWEST_ORDER = 0.25  # below it, the tile's float32 root can overflow
_BATCH_BYTES = 2**19  # queries that meet each panel; they should stay in the second-level cache
_STATE_BYTES = 2**22
_LEAST_SORTED = 64
_QUERIES_PER_READ = 8  # bringing the rows into a panel takes as long as so many queries do
_ROWS_PER_RECHECK = 400  # bytes save as much time on so many rows as one exact key takes
_RECHECKS_PER_NEIGHBOR, _TRIAL_QUERIES = 10, 8
_CACHED_KEYS, _MOST_KEY_BYTES = 2**17, 2**25


def k_nearest(
    ops: Backend, block: Block, queries: HostArray, limit: float, *, k: int, p: float
) -> Any:
    if p < _LOWEST_ORDER:
        return NotImplemented
    source, m = source_of(block), len(queries)
    wanted = Wanted(block.start, float(limit), float(p))
    if limit == np.inf and p in (1, 2, np.inf) and _is_large_share(k, *source.values.shape):
        return _by_sorting(ops, block, queries, k, float(p))
    if tree := tree_of(block, source, m, k):
        return search_tree(source, tree, queries, *wanted, new_result(m, k))

    frame = frame_if_repaid(block, m) if p == 2 else None
    by_bytes = _byte_rung(block, frame, queries, k, float(limit)) if frame else []
    rungs = by_bytes + ladder(block, queries, p, frame, may_copy=not by_bytes)
    found, cost = _scanned(ops, block, rungs, queries, k, wanted)
    if by_bytes:
        _account(block, m + _QUERIES_PER_READ, cost)
    return found


def _byte_rung(block: Block, frame: Frame, queries: HostArray, k: int, limit: float) -> list[Rung]:
    """Bytes cannot order rows that lie close together. They serve for as long as they pay."""
    source, m, credit = source_of(block), len(queries), block.scratch.get("credit")
    is_long = block.length >= _ROWS_PER_RECHECK * _RECHECKS_PER_NEIGHBOR * k
    if not (is_long and suits_bytes(frame) and (credit or 0) >= 0):
        return []
    if not (copy := kept_bytes(block, frame)):
        return []
    rung = partial(byte_level, frame, copy)
    if credit is None and m > 8 * _TRIAL_QUERIES:
        trial = wide(queries[:: m // _TRIAL_QUERIES])
        search = slice(0, block.length), Wanted(0, limit, 2.0), new_result(len(trial), k)
        if not _account(block, len(trial), attempt(source, rung(trial), trial, *search)[1]):
            return []
    return [rung]


def _account(block: Block, n_queries: int, n_rechecks: int) -> bool:
    """Whether bytes have saved time so far. If not, their copy goes."""
    credit = block.scratch.get("credit") or 0
    credit += n_queries * block.length // _ROWS_PER_RECHECK - n_rechecks
    block.scratch.keep("credit", credit, 0)
    if credit < 0:
        block.scratch.pop("bytes")
    return bool(credit >= 0)


def _scanned(
    ops: Backend,
    block: Block,
    rungs: list[Rung],
    queries: HostArray,
    k: int,
    wanted: Wanted,
) -> tuple[Neighbors, int]:
    """The nearest rows, and what the first level cost beyond its tiles, in exact keys."""
    source, (m, n_features), p = source_of(block), queries.shape, wanted.p
    pair_work = (n_features + 8) * (1 if p in (1, 2, np.inf) else 32)
    if m < 16 * threads.thread_count():  # too few queries to share out, so share out the rows
        parts = threads.ranges(block.length, (m + _QUERIES_PER_READ) * pair_work)
        each = [(part, new_result(m, k)) for part in parts]
        costs = threads.run(lambda own: scan(source, rungs, queries, own[0], wanted, own[1]), each)
        found = reduce(partial(merge_nearest, ops, k=k), (found for _, found in each))
        return found, max(costs)  # the parts run side by side

    whole, result = slice(0, block.length), new_result(m, k)
    batch = max(min(_BATCH_BYTES // (4 * n_features + 512), _STATE_BYTES // (64 * k)), 4)
    n_tasks = len(threads.ranges(m, block.length * pair_work + 2**14 * k, multiple=4))

    def task(some: slice) -> int:
        found = Neighbors(*(array[some] for array in result))
        return scan(source, rungs, queries[some], whole, wanted, found)

    batches = threads.even_ranges(m, n_tasks * -(-m // (n_tasks * batch)), multiple=4)
    return result, sum(threads.run(task, batches))


def _is_large_share(k: int, n_rows: int, n_features: int) -> bool:
    """Whether ranking k rows would take more nanoseconds than selecting among all exact keys."""
    return k >= _LEAST_SORTED and k * (n_features / 2 + 250) > n_rows * (5 + n_features / 14)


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
