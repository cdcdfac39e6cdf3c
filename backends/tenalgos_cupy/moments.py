"""EM's statistics: the shares of a batch of rows, and then their moments run by run.

A program sums one run of rows in the type of the Gaussians, with a separate sum for each row of
its tile, so that none has many terms. From there on all is wide. For each run and component, the
`sums` hold the mass, the first moments and the second.
"""

from typing import Any

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.gaussian import Gaussians, Moments
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, load_points, span
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.gaussian import product, scorer, suits_cublas
from tenalgos_cupy.posterior import batch_rows, shares_and_totals

_RUN_TILES = tl.constexpr(128)  # tiles of rows in a run, and so terms in a float32 sum


@jit
def _run_tiles(
    run: tl.tensor, n_rows: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The first tile of rows in a run, and the one after its last."""
    first = run * _RUN_TILES
    return first, tl.minimum(first + _RUN_TILES, tl.cdiv(n_rows, ROWS))


@jit
def _full_moments(
    sums: tl.tensor,
    values: tl.tensor,
    shares: tl.tensor,
    origins: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    n_features: tl.tensor,
    ONE_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a run, a component and a square of its matrix. Neighbours share rows."""
    number, side = tl.program_id(0).to(tl.int64), tl.cdiv(n_features, FEATURES)
    down, across, slot = number // side % side, number % side, number // side // side
    component, features = slot % k, down * FEATURES + tl.arange(0, FEATURES)
    columns = across * FEATURES + tl.arange(0, FEATURES)
    origin = load_points(origins, None, component, features[None, :], n_features)
    column_origin = load_points(origins, None, component, columns[None, :], n_features)
    mass = tl.zeros((ROWS,), origin.dtype)
    first = tl.zeros((ROWS, FEATURES), origin.dtype)
    second = tl.zeros((FEATURES, FEATURES), origin.dtype)
    start, stop = _run_tiles(slot // k, n_rows, ROWS)
    for tile in range(start, stop):
        rows, own = span(tile, n_rows, ROWS)
        share = tl.load(shares + rows * k + component, own, 0.0)
        if tl.max(share) > 0:
            apart = load_points(values, None, rows[:, None], features[None, :], n_features) - origin
            weighted = share[:, None] * apart
            if not ONE_TILE:
                points = load_points(values, None, rows[:, None], columns[None, :], n_features)
                apart = points - column_origin
            mass += share
            first += weighted
            second += product(weighted.T, apart)
    out = sums + slot * n_features * (1 + n_features) + slot
    own_features = features < n_features
    tl.store(out, tl.sum(mass.to(tl.float64)), down + across == 0)
    if across == 0:
        tl.store(out + 1 + features, tl.sum(first.to(tl.float64), axis=0), own_features)
    cells = (1 + features[:, None]) * n_features + columns[None, :]
    tl.store(out + 1 + cells, second, own_features[:, None] & (columns[None, :] < n_features))


@jit
def _diagonal_moments(
    sums: tl.tensor,
    values: tl.tensor,
    shares: tl.tensor,
    origins: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a run, and a tile of components and features. Those are its three axes."""
    number = tl.program_id(0).to(tl.int64)
    down, across = tl.cdiv(k, PROBES), tl.cdiv(n_features, FEATURES)
    run = number // across // down
    components, own_components = span(number // across % down, k, PROBES)
    features = number % across * FEATURES + tl.arange(0, FEATURES)[None, None, :]
    components, own_components = components[None, :, None], own_components[None, :, None]
    origin = load_points(origins, None, components, features, n_features)
    mass = tl.zeros((ROWS, PROBES, 1), origin.dtype)
    first = tl.zeros((ROWS, PROBES, FEATURES), origin.dtype)
    second = tl.zeros_like(first)
    start, stop = _run_tiles(run, n_rows, ROWS)
    for tile in range(start, stop):
        rows, own_rows = span(tile, n_rows, ROWS)
        share = tl.load(shares + rows[:, None, None] * k + components, own_rows[:, None, None], 0.0)
        apart = load_points(values, None, rows[:, None, None], features, n_features) - origin
        weighted = share * apart
        mass += share
        first += weighted
        second = tl.fma(weighted, apart, second)
    out = sums + (run * k + components) * (1 + n_features + n_features)
    own = own_components & (features < n_features)
    tl.store(out + 0 * features, _down_rows(mass), own & (features == 0))
    tl.store(out + 1 + features, _down_rows(first), own)
    tl.store(out + 1 + n_features + features, _down_rows(second), own)


@jit
def _down_rows(terms: tl.tensor) -> tl.tensor:
    return tl.sum(terms.to(tl.float64), axis=0, keep_dims=True)


class MomentSums:
    """Moments about the (k, d) origins, in their type: of all pairs of features, if `is_full`."""

    def __init__(self, ops: CupyBackend, origins: Array, is_full: bool) -> None:
        (k, n_features), itemsize = origins.shape, origins.dtype.itemsize
        if is_full:
            program, tile = _full_moments, tiles.full_moments_tile(itemsize, n_features)
            per_run = k * triton.cdiv(n_features, tile["FEATURES"]) ** 2
        else:
            program, tile = _diagonal_moments, tiles.diagonal_moments_tile(itemsize, k)
            per_run = triton.cdiv(k, tile["PROBES"]) * triton.cdiv(n_features, tile["FEATURES"])
        self._ops, self._origins = ops, ops.contiguous(origins)
        self._program, self._tile, self._per_run = program, tile, per_run
        self._run_rows = _RUN_TILES.value * tile["ROWS"]
        self._width = 1 + n_features + (n_features**2 if is_full else n_features)
        row_bytes = k * max(itemsize, triton.cdiv(8 * self._width, self._run_rows))
        self.batch_rows = batch_rows(ops, row_bytes)

    def of(self, values: Array, shares: Array) -> Array:
        """(k, width) sums over a batch of rows, given their (rows, k) shares."""
        ops, n_runs = self._ops, triton.cdiv(values.shape[0], self._run_rows)
        sums = ops.output((n_runs, shares.shape[1], self._width), ops.wide)
        arrays = ops.contiguous(values), ops.contiguous(shares), self._origins
        arguments = sums, *arrays, *shares.shape, values.shape[1]
        ops.launch(self._program, n_runs * self._per_run, *arguments, **self._tile)
        return ops.xp.sum(sums, axis=0)


def em_statistics(
    ops: CupyBackend, block: Block, weights: Array | None, gaussians: Gaussians, origins: Array
) -> Any:
    if suits_cublas(gaussians):
        return NotImplemented
    xp, shape, (k, n_features) = ops.xp, gaussians.factors.shape, origins.shape
    scores_of, moments = scorer(ops, gaussians), MomentSums(ops, origins, is_full=len(shape) == 3)

    def of_batch(values: Array, weights: Array) -> tuple[Array, Array]:
        shares, totals = shares_and_totals(ops, scores_of(values), weights)
        return xp.sum(weights * totals), moments.of(values, shares)

    arrays = ops.contiguous(block.values), row_weights(ops, block, weights)
    likelihood, sums = ops.sum_tiles(of_batch, moments.batch_rows, *arrays)
    second = xp.reshape(sums[:, 1 + n_features :], (k, *shape[1:]))
    second = second if second.shape == shape else xp.sum(second, axis=0, keepdims=True)
    return likelihood, Moments(sums[:, 0], sums[:, 1 : 1 + n_features], second)
