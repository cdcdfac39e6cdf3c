"""Arrays whose last axis is cut into consecutive segments, of which only padding may be empty."""

from collections.abc import Callable

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Entries, row_of_each
from tenalgos.kernels.primitives import scatter_add


@kernel
def running_within(
    ops: Backend, combine: Callable[..., Array], values: Array, place_in_segment: Array
) -> Array:
    """Each value combined with all before it in its segment, by doubling."""
    xp = ops.xp
    for level in range((values.shape[-1] - 1).bit_length()):
        earlier = xp.roll(values, 1 << level, axis=-1)
        values = xp.where(place_in_segment >= 1 << level, combine(values, earlier), values)
    return values


@kernel
@step
def segment_max(ops: Backend, values: Array, owners: Array, bounds: Array) -> Array:
    """The highest value of each segment. Values past the last bound must be the lowest of all.

    Args:
        owners: The segment of each place.
        bounds: (segments + 1,) where each starts.
    """
    xp = ops.xp
    places = ops.arange(owners.shape[0], bounds.dtype) - xp.take(bounds, owners)
    highest = running_within(ops, xp.maximum, values, places)
    return xp.take(highest, xp.maximum(bounds[1:] - 1, 0), axis=-1)


@kernel
def entry_sums(ops: Backend, term: Callable[..., Array], entries: Entries, table: Array) -> Array:
    """Within a step, (rows, k) wide sums of `term(entry, the (d, k) table's row at its column)`."""
    xp, rows = ops.xp, row_of_each(ops, entries)
    data = ops.cast(entries.data, ops.wide)[:, None]

    def of_columns(columns: Array) -> Array:
        terms = term(data, xp.take(columns.T, entries.columns, axis=0))
        return scatter_add(ops, rows, terms, n_bins=entries.shape[0]).T

    return ops.map_tiles(of_columns, ops.tile_rows(8 * data.shape[0]), table.T).T


def first_within(ops: Backend, flags: Array, owners: Array, bounds: Array) -> Array:
    """The int32 place of each segment's first true flag, or else the last place of all."""
    last = owners.shape[0] - 1
    to_last = ops.xp.where(flags, last - ops.arange(last + 1, ops.xp.int32), 0)
    return last - ops.xp.maximum(segment_max(ops, to_last, owners, bounds), 0)
