"""Scores that are linear in a dense or a sparse row, in float64 with no copy of the input."""

import triton.language as tl

from tenalgos.core.backend import Array, DType
from tenalgos.core.block import Block, Entries
from tenalgos.kernels.classes import Linear
from tenalgos.kernels.posterior import Report
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, load_points, program_tile, store_tile, tile_count
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.posterior import report_in_batches


@jit
def _linear_scores(
    joint: tl.tensor,
    values: tl.tensor,
    coefficients: tl.tensor,
    offsets: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """The coefficients are (k, d)."""
    rows, own_rows, columns, own_columns = program_tile(n_rows, k, ROWS, PROBES)
    dots = tl.zeros((ROWS, PROBES), tl.float64)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)[None, :]
        left = load_points(values, None, rows[:, None], features, n_features).to(tl.float64)
        right = load_points(coefficients, None, columns[:, None], features, n_features).T
        dots = tl.dot(left, right, dots, input_precision="ieee", out_dtype=tl.float64)
    scores = dots + tl.load(offsets + columns)[None, :]
    store_tile(joint, scores, rows, own_rows, columns, own_columns, k)


def linear_scores(
    ops: CupyBackend, block: Block, linear: Linear, *, report: Report, dtype: DType
) -> Array:
    n_features, k = linear.coefficients.shape
    model = ops.contiguous(linear.coefficients.T), ops.contiguous(linear.offsets)
    tile = tiles.linear_tile(ops.card.capability, k)

    def scores_of(values: Array) -> Array:
        shape = values.shape[0], k
        joint = ops.output(shape, ops.wide)
        arguments = joint, values, *model, *shape, n_features
        ops.launch(_linear_scores, tile_count(*shape, tile), *arguments, **tile)
        return joint

    return report_in_batches(ops, scores_of, block.values, k, report, dtype)


@jit
def _sparse_scores(
    joint: tl.tensor,
    data: tl.tensor,
    features: tl.tensor,
    bounds: tl.tensor,
    coefficients: tl.tensor,
    offsets: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    """Programs walk along a tile of rows in step, until the longest ends. No data is ones."""
    rows, own_rows, columns, own_columns = program_tile(n_rows, k, ROWS, PROBES)
    starts, stops = tl.load(bounds + rows), tl.load(bounds + rows + 1)
    terms = tl.zeros((ROWS, ENTRIES, PROBES), tl.float64)
    for first in range(0, tl.max(stops - starts), ENTRIES):
        entries = starts[:, None, None] + first + tl.arange(0, ENTRIES)[None, :, None]
        own = entries < stops[:, None, None]
        cells = tl.load(features + entries, own, 0).to(tl.int64) * k + columns[None, None, :]
        found = tl.load(coefficients + cells, own, 0.0)
        terms += found if data is None else tl.load(data + entries, own, 0.0) * found
    scores = tl.sum(terms, axis=1) + tl.load(offsets + columns)[None, :]
    store_tile(joint, scores, rows, own_rows, columns, own_columns, k)


def sparse_scores(ops: CupyBackend, entries: Entries, linear: Linear) -> Array:
    shape = entries.shape[0], linear.offsets.shape[0]
    tile = tiles.sparse_tile(shape[1])
    joint = ops.output(shape, ops.wide)
    inputs = (None if array is None else ops.contiguous(array) for array in (*entries, *linear))
    ops.launch(_sparse_scores, tile_count(*shape, tile), joint, *inputs, *shape, **tile)
    return joint
