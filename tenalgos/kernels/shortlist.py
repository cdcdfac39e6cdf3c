"""Fast, inexact distances with proven bounds, from which exact answers are then picked.

The product form |x|² + |y|² - 2 x·y is quick and cancels badly. About a common origin its error is
at most `slack` x (|x|² + |y|²), so taking that off gives a *floor*: a number that the exact key
cannot be below.
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, DType, kernel, step
from tenalgos.core.block import Block, is_data, points, points_at, widen
from tenalgos.kernels.distance import all_keys

_SAMPLE = 31
_FLOAT32_FEATURES = 2**16  # beyond this, float32's slack would separate nothing
_ROUGH_FEATURES = 8  # with fewer, neighbours are too close for float32


class Centered(NamedTuple):
    values: Array  # (n, d) rows less the origin
    norms: Array  # (n,) squared lengths; hugely negative for a row that would overflow


def sample_of(ops: Backend, block: Block) -> Array:
    """A few rows from all over the block."""
    return points_at(ops, block, ops.arange(_SAMPLE) * block.length // _SAMPLE)


@kernel
@step
def origin_of(ops: Backend, block: Block) -> Array:
    """A point amid the rows: the median of a sample, which outliers cannot drag away."""
    return ops.xp.sort(sample_of(ops, block), axis=0)[_SAMPLE // 2, :]


def center(ops: Backend, rows: Array, origin: Array, dtype: DType) -> Centered:
    xp = ops.xp
    rows = ops.cast(rows, dtype) if dtype == ops.wide else rows  # no rounding coarser than `dtype`
    values = ops.cast(rows - origin, dtype)
    norms = xp.sum(values * values, axis=1)
    top = float(xp.finfo(dtype).max)
    safe = norms < top / 8
    return Centered(xp.where(safe[:, None], values, 0.0), xp.where(safe, norms, -top / 4))


def slack_of(ops: Backend, dtype: DType, n_features: int) -> float:
    """Covers centring, the two norms and the product in `dtype`, and the reference's rounding."""
    own, reference = (float(ops.xp.finfo(t).eps) for t in (dtype, ops.wide))
    return (n_features + 8) * (own + 2 * reference)


def product_floors(ops: Backend, left: Centered, right: Centered) -> Array:
    """(n, m) floors under the squared distances."""
    dtype, n_features = left.values.dtype, left.values.shape[1]
    kept = 1 - slack_of(ops, dtype, n_features)
    norms = (kept * left.norms - underflow(ops, dtype, n_features))[:, None]
    return left.values @ (-2 * right.values).T + norms + kept * right.norms


def underflow(ops: Backend, dtype: DType, n_features: int) -> float:
    return 8 * n_features * float(ops.xp.finfo(dtype).smallest_normal)


def _product_type(ops: Backend, block: Block, rough: bool = False) -> DType:
    if (n_features := block.values.shape[1]) > _FLOAT32_FEATURES:
        return ops.wide
    return ops.xp.float32 if rough and n_features >= _ROUGH_FEATURES else block.values.dtype


@kernel
@step
def guess_centers(ops: Backend, block: Block, centers: Block) -> tuple[Array, Array]:
    """A label for each row, and whether it is in doubt.

    One not in doubt is the exact nearest centre. Padding gets 0, and is never in doubt.
    """
    xp, dtype = ops.xp, _product_type(ops, block)
    k, n_features = centers.values.shape
    origin = origin_of(ops, centers)
    probes = center(ops, centers.values, origin, dtype)
    slack = slack_of(ops, dtype, n_features)
    # One sum of these both counts the contenders (2k or more means several) and names a lone one.
    tags = (ops.arange(k, xp.float32 if k < 2**22 else ops.wide) + k)[:, None]

    def of_tile(values: Array, scale: Array | None) -> tuple[Array, Array]:
        rows = center(ops, points(ops, values, scale), origin, dtype)
        floors = product_floors(ops, probes, rows)
        lowest = xp.min(floors, axis=0)
        # The key above the lowest floor is at most this, as |c|² <= 2 |x|² + 2 |x - c|².
        spread = 6 * slack * rows.norms + 2 * underflow(ops, dtype, n_features)
        ceiling = (lowest + spread) / (1 - 4 * slack)
        tag = xp.sum(xp.where(floors <= ceiling, tags, 0.0), axis=0)
        doubtful = (tag < k) | (tag >= 2 * k) | (ceiling < 0)
        return xp.astype(xp.where(doubtful, 0.0, tag - k), xp.int32), doubtful

    rows_per_tile = ops.tile_rows(8 * max(k, 4 * n_features))
    labels, doubtful = ops.map_tiles(of_tile, max(rows_per_tile, 64), block.values, block.scale)
    real = is_data(ops, block)
    return xp.where(real, labels, 0), doubtful & real


@kernel
@step
def group_floors(
    ops: Backend, block: Block, queries: Array, *, size: int, p: float, rough: bool = False
) -> Array:
    """(m, groups) floors under each query's keys to each run of `size` rows; a power of two.

    Padding counts as infinitely far, and the last group may be short. With `rough`, a backend
    may give lower floors if that is much quicker.
    """
    xp, dtype = ops.xp, _product_type(ops, block, rough)
    n_queries, n_features = queries.shape
    origin = origin_of(ops, block)
    probes = center(ops, queries, origin, dtype) if p == 2 else ops.cast(queries, ops.wide)

    def of_tile(values: Array, scale: Array | None, real: Array) -> Array:
        if p == 2:
            rows = center(ops, points(ops, values, scale), origin, dtype)
            floors = product_floors(
                ops, rows._replace(norms=xp.where(real, rows.norms, xp.inf)), probes
            )
        else:
            kept = 1 - slack_of(ops, ops.wide, n_features + 1024) / min(p, 1)  # 1024: for the root
            keys = all_keys(ops, widen(ops, values, scale), probes, p=p)
            floors = xp.where(real[:, None], kept * keys, xp.inf)
        if short := -values.shape[0] % size:
            floors = xp.concat([floors, ops.full((short, n_queries), xp.inf, floors.dtype)])
        return xp.min(xp.reshape(floors, (-1, size, n_queries)), axis=1)

    rows_per_tile = ops.tile_rows(4 * max(n_queries, 2 * n_features), multiple=size)
    return ops.map_tiles(of_tile, rows_per_tile, block.values, block.scale, is_data(ops, block)).T
