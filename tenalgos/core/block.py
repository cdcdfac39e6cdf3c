"""The block of rows that a kernel works on, and the kernels that prepare one."""

from typing import NamedTuple

from scipy import sparse

from tenalgos.core.backend import Array, Backend, kernel, leafwise, power_above, step
from tenalgos.core.memory import Scratch

NO_COLUMN = 2**31 - 1


class Entries(NamedTuple):
    """Sparse rows on any device, in CSR form. Entries past the last bound are zeros of padding."""

    data: Array  # (entries,) float32 or float64
    columns: Array  # (entries,) int32
    bounds: Array  # (rows + 1,) row i has the entries from bounds[i] to bounds[i + 1]

    @property
    def shape(self) -> tuple[int]:
        return (self.bounds.shape[0] - 1,)


class Packed(NamedTuple):
    """Sparse probes: each one's entries in feature order, and then zeros at `NO_COLUMN`."""

    data: Array  # (m, width) wide
    columns: Array  # (m, width) int32

    @property
    def shape(self) -> tuple[int]:
        return (self.data.shape[0],)


class Block(NamedTuple):
    """Consecutive rows of the input, on the device.

    Attributes:
        values: (rows, d), float32 or float64. Dense, unless the backend `keeps_sparse` rows;
            `Entries` from `SparseRows`, or from `Rows` that may be such.
        scale: None, or (rows,) wide factors by which kernels multiply the rows. This is how the
            cosine metric gets unit vectors without a float64 copy of the input.
        length: How many rows are data. Any after them are padding, all zero.
        start: The number of the first row within the whole input.
    """

    values: Array
    scale: Array | None
    length: int
    start: int
    scratch: Scratch


def widen(ops: Backend, values: Array, scale: Array | None) -> Array:
    """The rows that `values` and `scale` stand for, in the wide type."""
    if sparse.issparse(values):
        values = values.astype(ops.wide)
        values.data *= 1 if scale is None else scale.repeat(ops.xp.diff(values.indptr))
        return values
    values = ops.cast(values, ops.wide)
    if scale is None:
        return values
    values = values * scale[:, None]
    # A compiler would fuse the scaling into a subtraction that follows, and so leave it unrounded.
    return ops.xp.where(values == 0, 0.0, values) if ops.compiles_each_shape else values


@step
def points(ops: Backend, values: Array, scale: Array | None) -> Array:
    """The rows that `values` and `scale` stand for, in the narrowest type that holds them."""
    return values if scale is None else widen(ops, values, scale)


@step
def unit_vectors(ops: Backend, vectors: Array) -> Array:
    return widen(ops, vectors, inverse_norms(ops, vectors))


@step
def points_at(ops: Backend, block: Block, rows: Array) -> Array:
    """The given rows of a block, as `points` gives them."""
    scale = None if block.scale is None else ops.xp.take(block.scale, rows)
    values = block.values
    taken = values[rows] if sparse.issparse(values) else ops.xp.take(values, rows, axis=0)
    return points(ops, taken, scale)


def as_probes(ops: Backend, block: Block) -> Array:
    """The `points` of a block, which are `Packed` if it has `Entries`."""
    if isinstance(block.values, Entries):
        return _packed_points(ops, block, width=longest_row(ops, block.values))
    return points(ops, block.values, block.scale)


@step
def _packed_points(ops: Backend, block: Block, *, width: int) -> Packed:
    data, columns = packed_rows(ops, block.values, ops.arange(block.values.shape[0]), width)
    return Packed(widen(ops, data, block.scale), columns)


@step
def probes_at(ops: Backend, probes: Array, rows: Array) -> Array:
    if sparse.issparse(probes):
        return probes[rows]
    return leafwise(lambda array: ops.xp.take(array, rows, axis=0), probes)


def is_data(ops: Backend, block: Block) -> Array:
    """(rows,) flags that are false for padding."""
    return ops.arange(block.values.shape[0]) < block.length


def cells_of(block: Block) -> Array:
    """The stored cells of a dense block or of one of `Entries`."""
    return block.values.data if isinstance(block.values, Entries) else block.values


def with_cells(block: Block, cells: Array) -> Block:
    """A block like `block` whose `cells_of` are the given ones."""
    values = block.values._replace(data=cells) if isinstance(block.values, Entries) else cells
    return block._replace(values=values, scratch=Scratch(block.scratch.budget))


@kernel
def row_of_each(ops: Backend, entries: Entries) -> Array:
    """The row of each entry. Padding goes to the last."""
    places = ops.arange(entries.data.shape[0], entries.bounds.dtype)
    rows = ops.xp.searchsorted(entries.bounds, places, side="right") - 1
    return ops.xp.minimum(rows, entries.shape[0] - 1)


def longest_row(ops: Backend, entries: Entries) -> int:
    """At least as many entries as any row has."""
    longest = max(int(_longest(ops, entries.bounds)), 1)
    return power_above(longest) if ops.compiles_each_shape else longest


@step
def _longest(ops: Backend, bounds: Array) -> Array:
    return ops.xp.max(ops.xp.diff(bounds))


def packed_rows(ops: Backend, entries: Entries, rows: Array, width: int) -> Packed:
    xp, (data, columns, bounds) = ops.xp, entries
    places = xp.take(bounds, rows)[:, None] + ops.arange(width)
    is_own = places < xp.take(bounds, rows + 1)[:, None]
    flat = xp.reshape(xp.where(is_own, places, 0), (-1,))
    data, columns = (xp.reshape(xp.take(array, flat), places.shape) for array in (data, columns))
    data = xp.where(is_own, ops.cast(data, ops.wide), 0.0)
    return Packed(data, xp.where(is_own, columns, NO_COLUMN))


def inverse_lengths(ops: Backend, values: Array) -> Array:
    """`inverse_norms` of dense rows or of `Entries`, whose missing zeros change no bit."""
    if not isinstance(values, Entries):
        return inverse_norms(ops, values)
    return _packed_inverse_norms(ops, values, width=longest_row(ops, values))


@step
def _packed_inverse_norms(ops: Backend, entries: Entries, *, width: int) -> Array:
    def of_tile(rows: Array) -> Array:
        return inverse_norms(ops, packed_rows(ops, entries, rows, width).data)

    return ops.map_tiles(of_tile, ops.tile_rows(32 * width), ops.arange(entries.shape[0]))


@kernel
@step
def has_repeats(ops: Backend, entries: Entries, *, d: int) -> Array:
    """Whether any cell of sparse rows with d features has more than one entry."""
    xp, places = ops.xp, ops.arange(entries.data.shape[0])
    cells = ops.cast(row_of_each(ops, entries), ops.index) * d + ops.cast(
        entries.columns, ops.index
    )
    cells = xp.sort(xp.where(places < entries.bounds[-1], cells, -1 - places))
    return xp.any(cells[1:] == cells[:-1])


@step
def pad(ops: Backend, array: Array, *, length: int) -> Array:
    """`array` with rows of zeros added, up to `length` rows."""
    zeros = ops.full((length - array.shape[0], *array.shape[1:]), 0, array.dtype)
    return ops.xp.concat([array, zeros])


@kernel
@step
def largest_magnitude(ops: Backend, values: Array) -> Array:
    """The largest absolute value of a matrix; not finite if any value is not."""
    xp = ops.xp

    def of_tile(tile: Array) -> Array:
        # Some libraries' max skips NaN.
        return xp.max(xp.where(xp.isnan(tile), xp.inf, xp.abs(tile)))[None]

    return xp.max(ops.map_tiles(of_tile, ops.tile_rows(8 * values.shape[1]), values))


@kernel
@step
def ordered_sum(ops: Backend, terms: Array) -> Array:
    """Row sums of a matrix, added from left to right so that every backend rounds alike."""
    total = terms[:, 0]
    for column in range(1, terms.shape[1]):
        total = total + terms[:, column]
    return total


@kernel
@step
def inverse_norms(ops: Backend, values: Array) -> Array:
    """1 / Euclidean length of each row in the wide type, and 0 for a row of zeros."""
    xp = ops.xp

    def of_tile(tile: Array) -> Array:
        tile = ops.cast(tile, ops.wide)
        squares = ordered_sum(ops, tile * tile)
        # Written as 1 / sqrt, XLA would use its reciprocal root, which rounds differently.
        return 1 / xp.where(squares > 0, xp.sqrt(squares), xp.inf)

    return ops.map_tiles(of_tile, ops.tile_rows(8 * values.shape[1]), values)
