"""Recomputing the few entries of a result that a fast pass left in doubt, in fixed shapes."""

from collections.abc import Callable
from typing import Any

from tenalgos.core.backend import Array, Backend, leafwise, step


def revise(ops: Backend, result: Any, doubtful: Array, solve: Callable[[Array], Any]) -> Any:
    """`result` with the rows flagged in `doubtful` replaced by `solve(their numbers)`."""
    n_rows = doubtful.shape[0]
    n_doubtful = int(_count(ops, doubtful))
    if n_doubtful == 0:
        return result
    steady = max(n_rows // 256, min(n_rows // 8, 256), min(n_rows, 8))
    batch = steady if ops.compiles_each_shape else n_doubtful
    ranks = _ranks(ops, doubtful)
    for done in range(0, n_doubtful, batch):
        solved = solve(_rows_ranked(ops, ranks, done, n_doubtful, count=batch))
        result = _put_back(ops, result, solved, doubtful, ranks, done)
    return result


@step
def _count(ops: Backend, flags: Array) -> Array:
    return ops.xp.count_nonzero(flags)


@step
def _ranks(ops: Backend, flags: Array) -> Array:
    return ops.xp.cumulative_sum(ops.cast(flags, ops.xp.int32), dtype=ops.xp.int32)


@step
def _rows_ranked(ops: Backend, ranks: Array, done: int, last: int, *, count: int) -> Array:
    wanted = ops.arange(count, ranks.dtype) + (done + 1)
    return ops.xp.searchsorted(ranks, ops.xp.minimum(wanted, last))


@step
def _put_back(
    ops: Backend, result: Any, solved: Any, doubtful: Array, ranks: Array, done: int
) -> Any:
    xp = ops.xp

    def merge(old: Array, new: Array) -> Array:
        position = ranks - (done + 1)
        replaced = doubtful & (position >= 0) & (position < new.shape[0])
        picked = xp.take(ops.cast(new, old.dtype), xp.where(replaced, position, 0), axis=0)
        return xp.where(xp.reshape(replaced, (-1,) + (1,) * (old.ndim - 1)), picked, old)

    return leafwise(merge, result, solved)
