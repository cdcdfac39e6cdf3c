"""Scores against Gaussians, in their own type. Rows are measured from a mean before any product."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from tenalgos.core.backend import Array, DType
from tenalgos.core.block import Block
from tenalgos.kernels.gaussian import Gaussians, largest_square
from tenalgos.kernels.posterior import Report
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, load_points, program_tile, span, store_tile, tile_count
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.posterior import report_in_batches

MOST_FEATURES = 256  # beyond this the products outweigh all else, and cuBLAS has larger tiles


def suits_cublas(gaussians: Gaussians) -> bool:
    return bool(gaussians.factors.ndim == 3 and gaussians.means.shape[1] > MOST_FEATURES)


@jit
def product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """`left @ right` on tensor cores, which need three products to keep a float32's digits."""
    precision: tl.constexpr = "tf32x3" if left.dtype == tl.float32 else "ieee"
    return tl.dot(left, right, input_precision=precision, out_dtype=left.dtype)


@jit
def _score(offsets: tl.tensor, squares: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    largest = tl.full(squares.shape, LARGEST, squares.dtype)
    return offsets - 0.5 * tl.where(squares < largest, squares, largest)


@jit
def _whiten(
    points: tl.tensor,
    mean: tl.tensor,
    factor: tl.tensor,
    features: tl.tensor,
    columns: tl.tensor,
    n_features: tl.tensor,
) -> tl.tensor:
    """What the given features of the points add to the given columns of `(x - mean) @ factor`."""
    apart = points - load_points(mean, None, 0, features[None, :], n_features)
    inside = (features[:, None] < n_features) & (columns[None, :] < n_features)
    cells = features[:, None].to(tl.int64) * n_features + columns[None, :]
    return product(apart, tl.load(factor + cells, inside, 0.0))


@jit
def _full_scores(
    joint: tl.tensor,
    values: tl.tensor,
    means: tl.tensor,
    factors: tl.tensor,
    offsets: tl.tensor,
    factor_stride: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    n_features: tl.tensor,
    LARGEST: tl.constexpr,
    ONE_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of rows past all Gaussians, loading its first features once."""
    rows, own_rows = span(tl.program_id(0), n_rows, ROWS)
    leading = tl.arange(0, FEATURES)
    kept = load_points(values, None, rows[:, None], leading[None, :], n_features)
    for component in range(k):
        mean = means + tl.cast(component, tl.int64) * n_features
        factor = factors + tl.cast(component, tl.int64) * factor_stride
        whitened = _whiten(kept, mean, factor, leading, leading, n_features)
        terms = whitened * whitened
        if not ONE_TILE:  # a constant, since only an innermost loop has its loads in flight
            for column in range(FEATURES, n_features, FEATURES):
                whitened = tl.zeros_like(terms)
                for first in range(0, column + 1, FEATURES):  # the factor is 0 further down
                    features = first + leading
                    points = load_points(values, None, rows[:, None], features[None, :], n_features)
                    whitened += _whiten(
                        points, mean, factor, features, column + leading, n_features
                    )
                terms += whitened * whitened
        scores = _score(tl.load(offsets + component), tl.sum(terms, axis=1), LARGEST)
        tl.store(joint + rows * k + component, scores, own_rows)


@jit
def _diagonal_scores(
    joint: tl.tensor,
    values: tl.tensor,
    means: tl.tensor,
    factors: tl.tensor,
    heights: tl.tensor,
    offsets: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    n_features: tl.tensor,
    LARGEST: tl.constexpr,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
) -> None:
    """The means, factors and heights are (d, k), so that neighbouring threads load neighbours."""
    rows, own_rows, columns, own_columns = program_tile(n_rows, k, ROWS, PROBES)
    starts = values + rows[:, None] * n_features
    squares = tl.zeros((ROWS, PROBES), means.dtype.element_ty)
    for feature in range(n_features):
        cells = tl.cast(feature, tl.int64) * k + columns[None, :]
        apart = tl.load(starts + feature) - tl.load(means + cells)
        whitened = apart * tl.load(factors + cells)
        if heights is None:
            squares = tl.fma(whitened, whitened, squares)
        else:
            squares += tl.where(apart != apart, 2 * tl.load(heights + cells), whitened * whitened)
    scores = _score(tl.load(offsets + columns)[None, :], squares, LARGEST)
    store_tile(joint, scores, rows, own_rows, columns, own_columns, k)


def scorer(ops: CupyBackend, gaussians: Gaussians) -> Callable[[Array], Array]:
    """The function from C-contiguous (n, d) rows to their (n, k) scores."""
    means, factors, offsets, heights, _ = gaussians
    (k, n_features), dtype = means.shape, means.dtype
    largest = largest_square(ops, dtype)

    def full(values: Array) -> Array:
        n_rows, tile = values.shape[0], tiles.whitening_tile(dtype.itemsize, n_features)
        joint = ops.output((n_rows, k), dtype)
        stride = 0 if factors.shape[0] == 1 else n_features**2
        arguments = joint, values, *model, stride, n_rows, k, n_features
        count = triton.cdiv(n_rows, tile["ROWS"])
        ops.launch(_full_scores, count, *arguments, LARGEST=largest, **tile)
        return joint

    def diagonal(values: Array) -> Array:
        shape, tile = (values.shape[0], k), tiles.diagonal_tile(k)
        joint = ops.output(shape, dtype)
        arguments = joint, values, *model, *shape, n_features
        ops.launch(_diagonal_scores, tile_count(*shape, tile), *arguments, LARGEST=largest, **tile)
        return joint

    if factors.ndim == 3:
        model = [ops.contiguous(array) for array in (means, factors, offsets)]
        return full
    model = [None if a is None else ops.contiguous(a.T) for a in (means, factors, heights, offsets)]
    return diagonal


def gaussian_scores(
    ops: CupyBackend, block: Block, gaussians: Gaussians, *, report: Report, dtype: DType
) -> Any:
    if suits_cublas(gaussians):
        return NotImplemented
    k = gaussians.means.shape[0]
    return report_in_batches(ops, scorer(ops, gaussians), block.values, k, report, dtype)
