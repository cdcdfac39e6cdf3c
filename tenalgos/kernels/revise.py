"""Recomputing the few entries of a result that a fast pass left in doubt, in fixed shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tenalgos.core.backend import Array, Backend, kernel, leafwise, step
from tenalgos.kernels.primitives import put_rows


def revise(ops: Backend, result: Any, doubtful: Array, solve: Callable[[Array], Any]) -> Any:
    """`result`, which it may reuse, with the `doubtful` rows replaced by `solve(their numbers)`."""
    for rows in flagged(ops, doubtful):
        result = leafwise(partial(_put_back, ops, rows), result, solve(rows))
    return result


def _put_back(ops: Backend, rows: Array, old: Array, new: Array) -> Array:
    return put_rows(ops, old, rows, ops.cast(new, old.dtype))


@kernel
def flagged(ops: Backend, flags: Array) -> Iterator[Array]:
    """The numbers of the flagged rows, ascending, in batches. The last may repeat to fill one."""
    if n_flagged := int(_count(ops, flags)):
        batch = steady_batch(flags.shape[0]) if ops.compiles_each_shape else n_flagged
        ranks = _ranks(ops, flags)
        for done in range(0, n_flagged, batch):
            yield _rows_ranked(ops, ranks, done, n_flagged, count=batch)


def steady_batch(n_rows: int) -> int:
    return max(n_rows // 256, min(n_rows // 8, 256), min(n_rows, 8))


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
