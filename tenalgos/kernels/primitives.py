"""Operations that the array API lacks. Each backend has a library call for them."""

from functools import partial
from typing import Any

from tenalgos.core.backend import Array, Backend, Kernel, kernel, leafwise, power_above, step


@kernel
@step
def scatter_add(ops: Backend, bins: Array, values: Array, *, n_bins: int) -> Array:
    """(n_bins, d) sums, in the wide type, of the (n, d) rows of `values` that fall in each bin."""
    all_bins = ops.arange(n_bins, bins.dtype)[:, None]

    def of_tile(bins: Array, values: Array) -> Array:
        return ops.cast(bins == all_bins, ops.wide) @ ops.cast(values, ops.wide)

    return ops.sum_tiles(of_tile, ops.tile_rows(8 * n_bins), bins, values)


@kernel
def sum_terms(
    ops: Backend, terms_of: Kernel, rows: int, bins: Array, *arrays: Array, n_bins: int
) -> Any:
    """Within a step, `scatter_add` of `terms_of(bins, *arrays)`, made for `rows` rows at a time.

    The first array is the matrix of rows. The terms are a wide matrix or a tuple of them.
    """

    def of_tile(bins: Array, *tiles: Array) -> Any:
        return leafwise(partial(scatter_add, ops, bins, n_bins=n_bins), terms_of(bins, *tiles))

    return ops.sum_tiles(of_tile, max(rows, power_above(n_bins)), bins, *arrays)


@kernel
@step
def smallest(ops: Backend, values: Array, *, k: int) -> Array:
    """(m, k) columns of the k smallest values of each row, in order; equal values by column."""
    return ops.xp.argsort(values, axis=1, stable=True)[:, :k]


@kernel
@step
def put_rows(ops: Backend, array: Array, places: Array, rows: Array) -> Array:
    """`array` with `rows` at the given places of its first axis. A repeated place has equal rows.

    It may reuse the memory of `array`, which the caller must own and not use again.
    """
    xp, every = ops.xp, ops.arange(array.shape[0], places.dtype)
    order = xp.argsort(places)
    found = xp.searchsorted(xp.take(places, order), every)
    source = xp.take(order, xp.minimum(found, places.shape[0] - 1))
    is_put = xp.reshape(xp.take(places, source) == every, (-1,) + (1,) * (array.ndim - 1))
    return xp.where(is_put, xp.take(rows, source, axis=0), array)


@kernel
@step
def dots(ops: Backend, left: Array, right: Array) -> Array:
    """Along the last axis. BLAS would round by its thread count, and leave its threads spinning."""
    return ops.xp.sum(left * right, axis=-1)


@kernel
def wide_product(ops: Backend, left: Array, right: Array) -> Array:
    """Within a step, `left @ right` in the wide type, summed in any order."""
    return ops.cast(left, ops.wide) @ ops.cast(right, ops.wide)
