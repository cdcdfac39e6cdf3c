"""The k smallest values of each row, in one read.

Column c belongs to lane c mod `LANES`, and each lane knows its smallest value. Then, k times, the
best lane gives up that value and looks through its own columns for the next.
"""

from typing import Any

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, span
from tenalgos_cupy.backend import CupyBackend

_MOST_ROUNDS = 256  # beyond this, sorting is quicker


@jit
def _first(values: tl.tensor, columns: tl.tensor, none: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's smallest value, and the lowest of the columns that have it."""
    value = tl.min(values, axis=1, keep_dims=True)
    return value, tl.min(tl.where(values == value, columns, none), axis=1, keep_dims=True)


@jit
def _keep_lower(
    lows: tl.tensor, places: tl.tensor, values: tl.tensor, columns: tl.tensor, valid: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Elementwise, by value and then by column."""
    lower = valid & ((values < lows) | ((values == lows) & (columns < places)))
    return tl.where(lower, values, lows), tl.where(lower, columns, places)


@jit
def _load(starts: tl.tensor, columns: tl.tensor, n_columns: tl.tensor) -> tl.tensor:
    values = tl.load(starts + columns, columns < n_columns, 0.0)
    return tl.where(values == values, values, float("inf"))


@jit
def _smallest(
    picks: tl.tensor,
    matrix: tl.tensor,
    n_rows: tl.tensor,
    n_columns: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows, own_rows = span(tl.program_id(0), n_rows, ROWS)
    starts, lanes = matrix + rows[:, None] * n_columns, tl.arange(0, LANES)[None, :]
    lows = tl.full((ROWS, LANES), float("inf"), matrix.dtype.element_ty)
    places = tl.zeros((ROWS, LANES), tl.int32) + n_columns
    for first in range(0, n_columns, LANES):
        columns = first + lanes
        values = _load(starts, columns, n_columns)
        lows, places = _keep_lower(lows, places, values, columns, columns < n_columns)
    for rank in range(k):
        value, column = _first(lows, places, n_columns)
        tl.store(picks + rows[:, None] * k + rank, column, own_rows[:, None])
        lane = column % LANES
        nexts = tl.full((ROWS, DEPTH), float("inf"), lows.dtype)
        next_places = tl.zeros((ROWS, DEPTH), tl.int32) + n_columns
        for first in range(0, n_columns, DEPTH * LANES):
            own = first + (tl.arange(0, DEPTH)[None, :].to(tl.int64) * LANES).to(tl.int32) + lane
            found = _load(starts, own, n_columns)
            later = (own < n_columns) & ((found > value) | ((found == value) & (own > column)))
            nexts, next_places = _keep_lower(nexts, next_places, found, own, later)
        value, column = _first(nexts, next_places, n_columns)
        lows, places = tl.where(lanes == lane, value, lows), tl.where(lanes == lane, column, places)


def smallest(ops: CupyBackend, values: Array, *, k: int) -> Any:
    n_rows, n_columns = values.shape
    if k > min(_MOST_ROUNDS, n_columns) or values.dtype.kind != "f" or n_columns > 2**30:
        return NotImplemented
    picks, tile = ops.output((n_rows, k), ops.index), tiles.selection_tile(n_columns)
    arguments = picks, ops.contiguous(values), n_rows, n_columns, k
    ops.launch(_smallest, triton.cdiv(n_rows, tile["ROWS"]), *arguments, **tile)
    return picks
