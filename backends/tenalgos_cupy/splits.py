"""The best cuts of a level in three passes over chunks of its nodes' lists, with no atomics.

The first sums each chunk, so that the second can score every chunk's cuts at once, whatever the
sizes of the nodes. The third takes each node's first chunk that ties with its best, and scores that
again to find the place. Tiles are (features, places), and weights are shares of the node's.

`sums` is (chunks, 2 + width, 2, features): of counts, weights and each column's centred terms,
over the cases that have a value and over those that have none.
"""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.kernels.cases import MISSING_RANK, Cases, Lists, case_weights
from tenalgos.kernels.criteria import Criterion, tie_margin
from tenalgos.kernels.splits import Cuts, Limits, Missing, Nodes
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, span
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.criteria import gain_terms
from tenalgos_cupy.primitives import accumulate_in_bins, chunks_of

_MISSING_RANK = tl.constexpr(MISSING_RANK)


class _Level(NamedTuple):
    """What every pass reads."""

    listed: Array  # (d, m)
    ranks: Array
    weights: Array  # (m,) by case
    targets: Array  # (outputs, m) by case
    bounds: Array  # (nodes + 1,) where each node's cases start
    firsts: Array  # and where its chunks do
    wholes: Array  # (nodes,) weights
    means: Array  # (nodes, width)
    m: Any
    d: Any
    width: Any
    n_outputs: Any


@jit
def _program_features(d: tl.tensor, FEATURES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's chunk or node, and its `span` of features as a column."""
    number, across = tl.program_id(0).to(tl.int64), tl.cdiv(d, FEATURES)
    features, own = span(number % across, d, FEATURES)
    return number // across, features[:, None], own[:, None]


@jit
def _load_chunk(
    level: _Level, node: tl.tensor, chunk: tl.tensor, features: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A chunk's places, ranks, next ranks, shares and cases. Ranks past the node are -1."""
    bounds, firsts, ranks, m = level.bounds, level.firsts, level.ranks, level.m
    places = tl.load(bounds + node) + (chunk - tl.load(firsts + node)) * ROWS
    places += tl.arange(0, ROWS)[None, :]
    cells, stop = features * m + places, tl.load(bounds + node + 1)
    inside = cells < features * m + stop
    cases = tl.load(level.listed + cells, inside, 0)
    shares = tl.load(level.weights + cases, inside, 0.0) / tl.load(level.wholes + node)
    following = tl.load(ranks + cells + 1, inside & (places + 1 < stop), -1)
    return places, tl.load(ranks + cells, inside, -1), following, shares, cases


@jit
def _column(level: _Level, cases: tl.tensor, column: tl.tensor) -> tl.tensor:
    """The cases' indicators of a class, or their values of a target."""
    m = level.m.to(tl.int64)
    if level.targets.dtype.element_ty == tl.int32:
        values = tl.zeros(cases.shape, tl.float64)
        for output in range(level.n_outputs):
            values += (tl.load(level.targets + output * m + cases) == column).to(tl.float64)
    else:
        values = tl.load(level.targets + column * m + cases)
    return values


@jit
def _store_sums(
    out: tl.tensor, terms: tl.tensor, ranks: tl.tensor, own: tl.tensor, d: tl.tensor
) -> None:
    tl.store(out, tl.sum(tl.where(ranks != _MISSING_RANK, terms, 0.0), 1, keep_dims=True), own)
    tl.store(out + d, tl.sum(tl.where(ranks == _MISSING_RANK, terms, 0.0), 1, keep_dims=True), own)


@jit
def _sum_chunks(
    sums: tl.tensor,
    owners: tl.tensor,
    level: _Level,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    means, d, width = level.means, level.d, level.width
    chunk, features, own = _program_features(d, FEATURES)
    node, pair = tl.load(owners + chunk), 2 * d.to(tl.int64)
    _, ranks, _, shares, cases = _load_chunk(level, node, chunk, features, ROWS)
    out = sums + chunk * (2 + width) * pair + features
    _store_sums(out, (ranks >= 0).to(tl.float64), ranks, own, d)
    _store_sums(out + pair, shares, ranks, own, d)
    for column in range(width):
        terms = shares * (_column(level, cases, column) - tl.load(means + node * width + column))
        _store_sums(out + (2 + column) * pair, terms, ranks, own, d)


@jit
def _sides(
    terms: tl.tensor, running: tl.tuple, offset: tl.tensor, MISSING: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The sums on the left of the cut after each place that has a value, and on both sides."""
    previous, is_later, last, d = running
    left = tl.load(previous + offset, is_later, 0.0) + tl.cumsum(terms, 1)
    both, without_value = tl.load(last + offset), tl.load(last + offset + d)
    if MISSING == "left":
        left += without_value
    if MISSING != "nowhere":
        both += without_value
    return left, both


@jit
def _score(
    level: _Level,
    sums: tl.tensor,
    limits: tl.tensor,
    node: tl.tensor,
    chunk: tl.tensor,
    features: tl.tensor,
    ROWS: tl.constexpr,
    CRITERION: tl.constexpr,
    MISSING: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The gain of each cut in a column of chunks, or -inf, and what `Cuts` says of it."""
    firsts, means, d, width = level.firsts, level.means, level.d, level.width
    places, ranks, following, shares, cases = _load_chunk(level, node, chunk, features, ROWS)
    whole, pair = tl.load(level.wholes + node), 2 * d.to(tl.int64)
    previous = sums + (chunk - 1) * (2 + width) * pair + features
    last = sums + (tl.load(firsts + node + 1) - 1) * (2 + width) * pair + features
    running = previous, chunk > tl.load(firsts + node), last, d
    left, both = _sides(shares, running, pair, MISSING)
    gains = tl.zeros_like(shares)
    for column in range(width):
        mean = tl.load(means + node * width + column)
        terms = shares * (_column(level, cases, column) - mean)
        on_left, on_both = _sides(terms, running, (2 + column) * pair, MISSING)
        shift = on_both / tl.where(both > 0, both, 1.0)
        gains += gain_terms(on_left - shift * left, mean + shift, left, both - left, CRITERION)

    rows, weight, share = tl.load(limits), tl.load(limits + 1), tl.load(limits + 2)
    cap, margin = tl.load(limits + 3), tl.load(limits + 4)
    n_left, n_both = _sides((ranks >= 0).to(tl.int32), running, 0, MISSING)
    left, both = left * whole, both * whole
    least = tl.maximum(tl.minimum(share * both, cap), weight) - margin * both
    allowed = (ranks < following) & (tl.minimum(n_left, n_both - n_left) >= rows)
    allowed &= tl.minimum(left, both - left) >= least
    if MISSING != "right":
        allowed &= following != _MISSING_RANK
    return tl.where(allowed, gains * whole, float("-inf")), places, tl.load(last + d), left, both


@jit
def _score_chunks(
    bests: tl.tensor,
    counts: tl.tensor,
    owners: tl.tensor,
    sums: tl.tensor,
    limits: tl.tensor,
    level: _Level,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    CRITERION: tl.constexpr,
    MISSING: tl.constexpr,
) -> None:
    """The highest gain and the number of cuts, each (chunks, features)."""
    d = level.d
    chunk, features, own = _program_features(d, FEATURES)
    node, chunk = tl.load(owners + chunk), chunk + tl.zeros_like(features)
    gains = _score(level, sums, limits, node, chunk, features, ROWS, CRITERION, MISSING)[0]
    count = tl.sum((gains > float("-inf")).to(tl.int32), 1, keep_dims=True)
    tl.store(bests + chunk * d + features, tl.max(gains, 1, keep_dims=True), own)
    tl.store(counts + chunk * d + features, count, own)


@jit
def _choose_cuts(
    cuts: tl.tuple,
    bests: tl.tensor,
    counts: tl.tensor,
    floors: tl.tensor,
    sums: tl.tensor,
    limits: tl.tensor,
    level: _Level,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    CRITERION: tl.constexpr,
    MISSING: tl.constexpr,
) -> None:
    """The arrays of `cuts` are (nodes, features)."""
    firsts, d = level.firsts, level.d
    node, features, own = _program_features(d, FEATURES)
    first, stop = tl.load(firsts + node), tl.load(firsts + node + 1)
    best, n_cuts = tl.full((FEATURES, 1), float("-inf"), tl.float64), tl.zeros_like(features)
    for start in range(first, stop, ROWS):
        chunks = start + tl.arange(0, ROWS)[None, :].to(tl.int64) + tl.zeros_like(features)
        cells, inside = chunks * d + features, chunks < stop
        found = tl.load(bests + cells, inside, float("-inf"))
        best = tl.maximum(best, tl.max(found, 1, keep_dims=True))
        n_cuts += tl.sum(tl.load(counts + cells, inside, 0), 1, keep_dims=True)
    enough = best - tl.load(limits + 4) * tl.abs(best) - tl.load(floors + node)
    chunk = stop - 1 + tl.zeros_like(features)
    for start in range(first, stop, ROWS):
        chunks = tl.minimum(start + tl.arange(0, ROWS)[None, :].to(tl.int64), stop - 1)
        is_tied = tl.load(bests + chunks * d + features) >= enough
        chunk = tl.min(tl.where(is_tied, tl.minimum(chunks, chunk), chunk), 1, keep_dims=True)

    gains, places, n_missing, left, both = _score(
        level, sums, limits, node, chunk, features, ROWS, CRITERION, MISSING
    )
    # This program may add in another order than the last, and so fall just short of its gains.
    enough = tl.minimum(enough, tl.max(gains, 1, keep_dims=True))
    position = tl.min(tl.where(gains >= enough, places, _MISSING_RANK), 1, keep_dims=True)
    left = tl.sum(tl.where(places == position, left, 0.0), 1, keep_dims=True)
    fields = best, position, n_cuts, n_missing, left, both
    for field in tl.static_range(6):
        tl.store(cuts[field] + node * d + features, fields[field], own)


def best_cuts(
    ops: CupyBackend,
    cases: Cases,
    lists: Lists,
    targets: Array,
    nodes: Nodes,
    limits: Limits,
    wanted: Array,
    *,
    criterion: Criterion,
    missing: Missing,
) -> Any:
    """Declines nodes that are padding, which this backend does not add."""
    xp, tile, (n_nodes, width) = ops.xp, tiles.CUTS, nodes.means.shape
    if xp.any(nodes.bounds[1:] == nodes.bounds[:-1]):
        return NotImplemented
    owners, places_in_node, firsts = chunks_of(ops, nodes.bounds, tile["ROWS"])
    of_cases = case_weights(ops, cases), xp.take(targets, cases.rows, axis=1)
    of_nodes = nodes.bounds, firsts, nodes.weight, nodes.means
    numbers = ops.from_host(np.array([*limits, tie_margin(ops)], np.float64))
    n_chunks, settings = owners.shape[0], tile | {"CRITERION": criterion, "MISSING": missing}

    def of_features(listed: Array, ranks: Array) -> Cuts:
        d, m = listed.shape
        arrays = map(ops.contiguous, (listed, ranks, *of_cases, *of_nodes))
        level = _Level._make([*arrays, m, d, width, targets.shape[0]])
        across = triton.cdiv(d, tile["FEATURES"])
        sums = ops.output((n_chunks, (2 + width) * 2 * d), ops.wide)
        ops.launch(_sum_chunks, n_chunks * across, sums, owners, level, **tile)
        accumulate_in_bins(ops, sums, places_in_node)
        found = [ops.output((n_chunks, d), dtype) for dtype in (ops.wide, xp.int32)]
        inputs = sums, numbers, level
        ops.launch(_score_chunks, n_chunks * across, *found, owners, *inputs, **settings)
        dtypes = ops.wide, xp.int32, xp.int32, xp.int32, ops.wide, ops.wide
        cuts = tuple(ops.output((n_nodes, d), dtype) for dtype in dtypes)
        floors = ops.contiguous(nodes.floors)
        ops.launch(_choose_cuts, n_nodes * across, cuts, *found, floors, *inputs, **settings)
        return Cuts(*(array.T for array in cuts))

    cuts = ops.map_tiles(of_features, ops.tile_rows(16 * (2 + width) * n_chunks), *lists)
    return cuts._replace(
        gain=xp.where(wanted, cuts.gain, -xp.inf), n_cuts=xp.where(wanted, cuts.n_cuts, 0)
    )
