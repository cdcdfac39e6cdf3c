"""The full matrix of distances, and the part of it that is within a radius."""

from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    Kernel,
    kernel,
    power_below,
    step,
    tiles,
)
from tenalgos.core.block import Block, is_data, widen
from tenalgos.core.memory import within_limit
from tenalgos.core.transfer import move
from tenalgos.kernels.distance import block_keys, keys_of, pair_keys
from tenalgos.kernels.metric import Metric, has_direction
from tenalgos.kernels.revise import revise
from tenalgos.kernels.shortlist import center, origin_of, slack_of

_PRODUCT_FEATURES = 16  # with fewer, differences are as quick as the product form
FEWEST_PROBES = 16  # at a time, in a radius search
_INEXACTNESS = 1 + 1e-4  # covers `distance_matrix`


class Near(NamedTuple):
    """On the host: how many rows are near each probe, and those rows end to end, ascending."""

    counts: HostArray
    distances: HostArray  # exact, in the wide type
    rows: HostArray  # their numbers in the whole input


@kernel
def distance_matrix(
    ops: Backend, block: Block, probes: Array, *, metric: Metric, dtype: DType
) -> Array:
    """(rows, m) distances between a block and (m, d) probes, in `dtype`.

    Each is within 1e-5 of exact, relatively, in float32 and within 1e-10 in float64. For the
    cosine metric the block has a scale, and the probes are unit vectors or zero.
    """
    n_probes, n_features = probes.shape

    def exactly(pairs: Array) -> Array:
        return pair_keys(ops, block, pairs // n_probes, probes, pairs % n_probes, p=2)

    if metric.p == 2 and n_features >= _PRODUCT_FEATURES:
        tolerance = 1e-6 if dtype == ops.xp.float32 else 1e-10
        keys = revise(ops, *_by_product(ops, block, probes, tolerance=tolerance), exactly)
    else:
        keys = block_keys(ops, block, probes, p=metric.p)
    return as_distances(ops, keys, block.scale, probes, metric=metric, dtype=dtype)


@step
def _by_product(
    ops: Backend, block: Block, probes: Array, *, tolerance: float
) -> tuple[Array, Array]:
    """Flat squared distances, and which of them may have lost too much to cancellation."""
    xp = ops.xp
    origin = ops.cast(origin_of(ops, block), ops.wide)
    right = center(ops, ops.cast(probes, ops.wide), origin, ops.wide)
    share = slack_of(ops, ops.wide, probes.shape[1]) / tolerance

    def of_tile(values: Array, scale: Array | None, real: Array) -> tuple[Array, Array]:
        left = center(ops, widen(ops, values, scale), origin, ops.wide)
        norms = left.norms[:, None] + right.norms
        keys = left.values @ (-2 * right.values).T + norms
        return xp.reshape(keys, (-1,)), xp.reshape((keys < share * norms) & real[:, None], (-1,))

    rows_per_tile = max(ops.tile_rows(8 * max(probes.shape)), 256)
    return ops.map_tiles(of_tile, rows_per_tile, block.values, block.scale, is_data(ops, block))  # type: ignore[no-any-return]


@step
def as_distances(
    ops: Backend, keys: Array, scale: Array, probes: Array, *, metric: Metric, dtype: DType
) -> Array:
    directed = (scale > 0)[:, None] & has_direction(ops, probes) if metric.is_cosine else None
    return ops.cast(
        metric.distances(ops, ops.xp.reshape(keys, (-1, probes.shape[0])), directed), dtype
    )


@step
def stacked_distance_matrices(
    ops: Backend, left: Array, right: Array, *, n: int, m: int, metric: Metric, dtype: DType
) -> Array:
    """(problems x n, m) distances between each n rows of `left` and the matching m of `right`."""
    xp, n_features = ops.xp, left.shape[1]
    left = xp.reshape(ops.cast(left, ops.wide), (-1, n, 1, n_features))
    right = xp.reshape(ops.cast(right, ops.wide), (-1, 1, m, n_features))
    directed = has_direction(ops, left) & has_direction(ops, right) if metric.is_cosine else None
    distances = metric.distances(ops, keys_of(ops, left - right, metric.p), directed)
    return xp.reshape(ops.cast(distances, dtype), (-1, m))


@kernel
def may_be_within(
    ops: Backend, block: Block, probes: Array, radius: float, *, metric: Metric
) -> Array:
    """(m, rows) flags of all pairs that are at most `radius` apart, and of few others."""
    rough = distance_matrix(ops, block, probes, metric=metric, dtype=block.values.dtype)
    return (rough <= radius * _INEXACTNESS + float(ops.xp.finfo(rough.dtype).smallest_normal)).T


@kernel
def within_radius(
    ops: Backend, block: Block, probes: Array, radius: float, *, metric: Metric
) -> Near:
    """The block's rows that are at most `radius` from each of the (m, d) probes."""

    def of_batch(some: Array) -> Near:
        flags = may_be_within(ops, block, some, radius, metric=metric)
        return near_among(ops, block, some, flags, radius, metric, pair_keys)

    at_once = probes_that_fit(ops.block_bytes, block.values.shape[0])
    parts = [of_batch(*batch) for batch in tiles(at_once, [probes])]
    return parts[0] if len(parts) == 1 else Near(*map(np.concatenate, zip(*parts, strict=True)))


def probes_that_fit(n_bytes: int, n_rows: int) -> int:
    """A power of two, with room for a distance and a row number for every pair."""
    fitting = within_limit(n_bytes, share=0.25) // (16 * n_rows)
    return power_below(max(fitting, FEWEST_PROBES))


def near_among(
    ops: Backend,
    block: Block,
    probes: Array,
    flags: Array,
    radius: float,
    metric: Metric,
    measure: Kernel,
) -> Near:
    """`within_radius` among the (m, rows) flagged pairs, whose keys are found by `measure`."""
    partners, rows = np.divmod(np.flatnonzero(ops.to_host(flags)[:, : block.length]), block.length)
    pairs = repeated_up(ops, rows), repeated_up(ops, partners)
    keys = measure(ops, block, pairs[0], probes, pairs[1], p=metric.p)
    exact = _exact_distances(ops, keys, block.scale, probes, *pairs, metric=metric)
    distances = ops.to_host(exact)[: len(rows)]
    inside = distances <= np.float64(radius)
    counts = np.bincount(partners[inside], minlength=probes.shape[0])
    return Near(counts, distances[inside], rows[inside] + block.start)


def repeated_up(ops: Backend, numbers: HostArray) -> Array:
    """Row numbers on the device, repeated up to a length that it likes."""
    length = ops.padded(len(numbers) or 1)
    return move(ops, numbers if length == len(numbers) else np.resize(numbers, length), ops.index)


@step
def _exact_distances(
    ops: Backend,
    keys: Array,
    scale: Array | None,
    probes: Array,
    rows: Array,
    partners: Array,
    *,
    metric: Metric,
) -> Array:
    if scale is None:
        return metric.distances(ops, keys)
    directed = ops.xp.take(scale > 0, rows) & ops.xp.take(has_direction(ops, probes), partners)
    return metric.distances(ops, keys, directed)
