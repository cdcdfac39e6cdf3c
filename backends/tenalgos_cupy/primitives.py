"""The primitives in CuPy calls. Its own `add.at` and `argpartition` keep no order among equals."""

import math
from typing import Any

import numpy as np

from tenalgos.core import block
from tenalgos.core.backend import Array, Backend, Kernel
from tenalgos.core.transfer import move
from tenalgos.kernels import edges, labels, primitives

_SHORTEST_RUN = 4  # with shorter runs, two selections cost more than one sort
_WIDEST_LABELS = 2**16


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
    keys = ops.cast(bins, np.min_scalar_type(n_bins))  # a radix sort takes a pass for each byte
    order = ops.xp.argsort(keys, stable=True)
    return order, ops.xp.searchsorted(keys, ops.arange(n_bins + 1, keys.dtype), sorter=order)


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


def put_rows(ops: Backend, array: Array, places: Array, rows: Array) -> Array:
    array[places] = rows
    return array


def out_weights(ops: Backend, links: block.Block, *, n_nodes: int) -> Any:
    sources, _, weights = links.values
    if weights is not None:  # which CuPy would add in no fixed order
        return NotImplemented
    return ops.cast(ops.xp.bincount(sources[: links.length], minlength=n_nodes), ops.wide)


def largest_magnitude(ops: Backend, values: Array) -> Array:
    """With no temporaries: CuPy's reductions propagate NaN."""
    return ops.xp.maximum(ops.xp.max(values), -ops.xp.min(values))


def tally_labels(ops: Backend, y: Any, n_rows: int) -> Any:
    """On the card, for an array of whole numbers that lie close together."""
    xp = ops.xp
    if (
        not isinstance(y, xp.ndarray)
        or np.ma.isMA(y)
        or y.shape != (n_rows,)
        or y.dtype.kind != "i"
    ):
        return NotImplemented
    on_card = move(ops, y, ops.index)
    lowest, highest = int(xp.min(on_card)), int(xp.max(on_card))
    if highest - lowest > _WIDEST_LABELS:
        return NotImplemented
    offsets = on_card - lowest
    counts = ops.to_host(xp.bincount(offsets))
    present, places = np.flatnonzero(counts), np.cumsum(counts > 0, dtype=np.int32) - 1
    codes = xp.take(ops.from_host(places), offsets)
    return labels.Tally((present + lowest).astype(y.dtype), codes, counts[present])


NATIVE: dict[Kernel, Kernel] = {
    primitives.scatter_add: scatter_add,
    primitives.smallest: smallest,
    primitives.put_rows: put_rows,
    edges.out_weights: out_weights,
    labels.tally_labels: tally_labels,
    block.largest_magnitude: largest_magnitude,
}
