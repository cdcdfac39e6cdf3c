"""The primitives in CuPy calls. Its own `add.at` and `argpartition` keep no order among equals."""

import math
from typing import Any

from tenalgos.core import block
from tenalgos.core.backend import Array, Backend, Kernel
from tenalgos.kernels import primitives

_SHORTEST_RUN = 4  # with shorter runs, two selections cost more than one sort


def scatter_add(ops: Backend, bins: Array, values: Array, *, n_bins: int) -> Array:
    """Sort by bin, and add each bin's rows in a tree whose shape depends only on their number.

    So a sum is the same in every run and in every bin, and tied votes stay tied.
    """
    xp = ops.xp
    order, bounds = sort_by_bin(ops, bins, n_bins)
    sums = ops.cast(xp.take(values, order, axis=0), ops.wide)
    accumulate_in_bins(ops, sums, ops.arange(bins.shape[0]) - xp.take(bounds, xp.take(bins, order)))
    filled = bounds[1:] > bounds[:-1]
    return xp.where(filled[:, None], xp.take(sums, bounds[1:] - 1, axis=0), 0.0)


def accumulate_in_bins(ops: Backend, sums: Array, place_in_bin: Array) -> None:
    """Turn rows that are ordered by bin into each bin's running sums, in place, by doubling."""
    for level in range(int(ops.xp.max(place_in_bin)).bit_length()):
        reach = 1 << level
        sums[reach:] += ops.xp.where(place_in_bin[reach:, None] >= reach, sums[:-reach], 0.0)


def chunks_of(ops: Backend, bounds: Array, size: int) -> tuple[Array, Array, Array]:
    """Cut bins into chunks: the bin of each, its place in that bin, and the bins' new bounds."""
    xp, counts = ops.xp, -((bounds[:-1] - bounds[1:]) // size)
    firsts = xp.cumulative_sum(counts, dtype=ops.index, include_initial=True)
    chunks = ops.arange(int(firsts[-1]))
    bins = xp.searchsorted(firsts[1:], chunks, side="right")
    return bins, chunks - xp.take(firsts, bins), firsts


def sort_by_bin(ops: Backend, bins: Array, n_bins: int) -> tuple[Array, Array]:
    """`order` and `bounds` such that bin b holds `order[bounds[b]:bounds[b + 1]]`, ascending."""
    order = ops.xp.argsort(bins, stable=True)
    return order, ops.xp.searchsorted(ops.xp.take(bins, order), ops.arange(n_bins + 1, bins.dtype))


def smallest(ops: Backend, values: Array, *, k: int) -> Any:
    """Cut each row into runs: its k smallest lie in the k runs with the smallest minima."""
    xp, (n_rows, n_columns) = ops.xp, values.shape
    run = math.isqrt(n_columns // k)
    if run < _SHORTEST_RUN:
        return NotImplemented
    end = n_columns - n_columns % run
    minima = xp.min(xp.reshape(values[:, :end], (n_rows, -1, run)), axis=2)
    runs = xp.sort(primitives.smallest(ops, minima, k=k), axis=1)  # by column, for the tie rule
    in_runs = xp.reshape(runs[:, :, None] * run + ops.arange(run), (n_rows, -1))
    left_over = xp.broadcast_to(end + ops.arange(n_columns - end), (n_rows, n_columns - end))
    columns = xp.concat([in_runs, left_over], axis=1)
    best = xp.argsort(xp.take_along_axis(values, columns, axis=1), axis=1, stable=True)[:, :k]
    return xp.take_along_axis(columns, best, axis=1)


def largest_magnitude(ops: Backend, values: Array) -> Array:
    """With no temporaries: CuPy's reductions propagate NaN."""
    return ops.xp.maximum(ops.xp.max(values), -ops.xp.min(values))


NATIVE: dict[Kernel, Kernel] = {
    primitives.scatter_add: scatter_add,
    primitives.smallest: smallest,
    block.largest_magnitude: largest_magnitude,
}
