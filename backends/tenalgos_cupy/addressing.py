"""How every Triton program finds and loads its rows.

Row numbers are 64-bit, so that offsets are. A tile that overhangs an array repeats the last row,
which spares its loads a mask; the program then leaves the repeats out of what it stores.
"""

from collections.abc import Callable

import triton
import triton.language as tl

from tenalgos.core.backend import Array, Kernel
from tenalgos.core.block import Block
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.tiles import Tile

jit: Callable[[Kernel], Kernel] = triton.jit


def block_arrays(ops: CupyBackend, block: Block) -> tuple[Array, Array | None]:
    """The `values` and `scale` arguments of a program."""
    return ops.contiguous(block.values), None if block.scale is None else ops.contiguous(
        block.scale
    )


@jit
def span(tile: tl.tensor, length: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The numbers in the given tile of `range(length)`, and which of them are not repeats."""
    numbers = tl.cast(tile, tl.int64) * SIZE + tl.arange(0, SIZE)
    return tl.minimum(numbers, length - 1), numbers < length


def tile_count(n_rows: int, n_probes: int, tile: Tile) -> int:
    """How many programs to launch if each takes a `program_tile`."""
    return int(triton.cdiv(n_rows, tile["ROWS"]) * triton.cdiv(n_probes, tile["PROBES"]))


@jit
def program_tile(
    n_rows: tl.tensor, n_probes: tl.tensor, ROWS: tl.constexpr, PROBES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's `span` of rows and of probes. Consecutive programs share cached rows."""
    across = tl.cdiv(n_probes, PROBES)
    rows, own_rows = span(tl.program_id(0) // across, n_rows, ROWS)
    columns, own_columns = span(tl.program_id(0) % across, n_probes, PROBES)
    return rows, own_rows, columns, own_columns


@jit
def store_tile(
    matrix: tl.tensor,
    tile: tl.tensor,
    rows: tl.tensor,
    own_rows: tl.tensor,
    columns: tl.tensor,
    own_columns: tl.tensor,
    n_columns: tl.tensor,
) -> None:
    """Store a `program_tile` of a matrix, without its repeats."""
    own = own_rows[:, None] & own_columns[None, :]
    tl.store(matrix + rows[:, None] * n_columns + columns[None, :], tile, own)


@jit
def load_points(
    values: tl.tensor, scale: tl.tensor, rows: tl.tensor, features: tl.tensor, n_features: tl.tensor
) -> tl.tensor:
    """`points` at rows and features that broadcast together; 0 past the last feature."""
    points = tl.load(values + rows * n_features + features, features < n_features, 0.0)
    if scale is not None:
        points = points.to(tl.float64) * tl.load(scale + rows)
    return points
