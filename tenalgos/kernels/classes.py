"""Sums over the rows of each class, and scores that are linear in a row. All in the wide type."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, DType, kernel, step
from tenalgos.core.block import Block, Entries, is_data, row_of_each
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.posterior import Report, reported
from tenalgos.kernels.primitives import scatter_add, sum_terms, wide_product
from tenalgos.kernels.segments import entry_sums


class ClassMoments(NamedTuple):
    """(k, d) sums over the cells that are not NaN, with y = x - origin."""

    weight: Array  # of w
    first: Array  # of w y
    second: Array  # of w y²


class Linear(NamedTuple):
    """A row x scores `x @ coefficients + offsets`."""

    coefficients: Array  # (d, k), finite
    offsets: Array  # (k,), which may be -inf


@kernel
@step
def class_moments(
    ops: Backend, block: Block, weights: Array | None, labels: Array, origins: Array
) -> ClassMoments:
    """The block's share of each class's moments about its row of the (k, d) `origins`."""
    xp, (k, n_features) = ops.xp, origins.shape

    def terms_of(labels: Array, values: Array, weights: Array) -> ClassMoments:
        missing = xp.isnan(values)
        apart = xp.where(
            missing, 0.0, ops.cast(values, ops.wide) - xp.take(origins, labels, axis=0)
        )
        weighted = weights[:, None] * apart
        return ClassMoments(xp.where(missing, 0.0, weights[:, None]), weighted, weighted * apart)

    rows, weights = ops.tile_rows(32 * n_features), row_weights(ops, block, weights)
    return sum_terms(ops, terms_of, rows, labels, block.values, weights, n_bins=k)  # type: ignore[no-any-return]


@kernel
@step
def class_sums(
    ops: Backend, block: Block, weights: Array | None, labels: Array, *, k: int
) -> Array:
    """(k, d) weighted sums of each class's rows."""

    def terms_of(labels: Array, values: Array, weights: Array) -> Array:
        return weights[:, None] * ops.cast(values, ops.wide)

    rows, weights = ops.tile_rows(64 * block.values.shape[1]), row_weights(ops, block, weights)
    return sum_terms(ops, terms_of, rows, labels, block.values, weights, n_bins=k)


@kernel
@step
def linear_scores(
    ops: Backend, block: Block, linear: Linear, *, report: Report, dtype: DType
) -> Array:
    """The report on each row's scores."""

    def of_tile(values: Array) -> Array:
        joint = wide_product(ops, values, linear.coefficients) + linear.offsets
        return reported(ops, joint, report, dtype)

    return ops.map_tiles(of_tile, ops.tile_rows(16 * max(linear.coefficients.shape)), block.values)


@kernel
@step
def sparse_class_sums(
    ops: Backend, entries: Entries, weights: Array | None, labels: Array, *, k: int, d: int
) -> Array:
    """`class_sums` of sparse rows with d features."""
    xp, rows = ops.xp, row_of_each(ops, entries)
    cells = ops.cast(xp.take(labels, rows), ops.index) * d + ops.cast(entries.columns, ops.index)
    terms = ops.cast(entries.data, ops.wide)
    terms = terms if weights is None else terms * xp.take(weights, rows)
    return xp.reshape(scatter_add(ops, cells, terms[:, None], n_bins=k * d), (k, d))


@kernel
@step
def sparse_scores(ops: Backend, entries: Entries, linear: Linear) -> Array:
    """(rows, k) scores of sparse rows."""
    return entry_sums(ops, ops.xp.multiply, entries, linear.coefficients) + linear.offsets


def joint_scores(ops: Backend, block: Block, linear: Linear) -> Array:
    """(rows, k) scores of a dense block or of one of `Entries`."""
    if isinstance(block.values, Entries):
        return sparse_scores(ops, block.values, linear)
    return linear_scores(ops, block, linear, report="joint", dtype=ops.wide)


@kernel
@step
def code_limits(ops: Backend, block: Block) -> Array:
    """(3, d) each column's highest cell, negated cell and fractional part; NaN counts as 0."""
    xp = ops.xp

    def of_tile(codes: Array) -> Array:
        codes = xp.where(xp.isnan(codes), 0.0, codes)
        fractions = xp.where(codes > xp.floor(codes), codes - xp.floor(codes), 0.0)
        return xp.stack([xp.max(terms, axis=0) for terms in (codes, -codes, fractions)])[None, ...]

    by_tile = ops.map_tiles(of_tile, ops.tile_rows(32 * block.values.shape[1]), block.values)
    return xp.maximum(xp.max(by_tile, axis=0), 0.0)


@kernel
@step
def one_hot(ops: Backend, block: Block, starts: Array) -> Entries:
    """Rows of category codes as sparse rows of indicators, with one entry for each cell.

    Args:
        starts: (d + 1,) int32; feature f has the columns from `starts[f]` to `starts[f + 1]`. A
            cell out of that range, or NaN, becomes a 0 in column 0. Fractions are cut off.
    """
    xp, codes = ops.xp, block.values
    sizes = ops.cast(starts[1:] - starts[:-1], codes.dtype)
    known = (codes >= 0) & (codes < sizes) & is_data(ops, block)[:, None]
    columns = xp.where(known, ops.cast(xp.where(known, codes, 0.0), xp.int32) + starts[:-1], 0)
    bounds = ops.arange(codes.shape[0] + 1) * codes.shape[1]
    return Entries(
        xp.reshape(ops.cast(known, xp.float32), (-1,)), xp.reshape(columns, (-1,)), bounds
    )
