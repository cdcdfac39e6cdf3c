"""Passing cases on to children by counting, with no sort and no atomics.

Siblings are consecutive, so if no node has more than n, their numbers differ modulo n. That
remainder is a case's *way*. Its new place in a list is the number of cases before it that go the
same way, plus the number that go other ways into earlier nodes, which is the same in every list.
"""

from typing import Any

import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.kernels.cases import Cases, Lists, Plan
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit
from tenalgos_cupy.backend import CupyBackend

_MOST_WAYS = 16  # each costs a scan of every list


@jit
def _load_tile(
    listed: tl.tensor,
    targets: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    n_tiles: tl.tensor,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """This program's list, tile and places, and each place's case and next node, or -1."""
    number = tl.program_id(0).to(tl.int64)
    feature, tile = number // n_tiles, number % n_tiles
    places = tile * ROWS + tl.arange(0, ROWS)
    cases = tl.load(listed + feature * width + places, places < length, 0)
    return feature, tile, places, cases, tl.load(targets + cases, places < length, -1)


@jit
def _count_ways(
    counts: tl.tensor,
    listed: tl.tensor,
    targets: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    n_tiles: tl.tensor,
    n_ways: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """`counts` is (lists, ways, tiles)."""
    feature, tile, _, _, nodes = _load_tile(listed, targets, width, length, n_tiles, ROWS)
    ways = tl.where(nodes >= 0, nodes % n_ways, -1)
    for way in range(n_ways):
        count = tl.sum((ways == way).to(tl.int32))
        tl.store(counts + (feature * n_ways + way) * n_tiles + tile, count)


@jit
def _pass_on(
    new_cases: tl.tensor,
    new_ranks: tl.tensor,
    ranks: tl.tensor,
    numbers: tl.tensor,
    earlier: tl.tensor,
    offsets: tl.tensor,
    new_width: tl.tensor,
    new_length: tl.tensor,
    listed: tl.tensor,
    targets: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    n_tiles: tl.tensor,
    n_ways: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """`earlier` counts each way's cases in the tiles before; `numbers` renumbers the cases."""
    feature, tile, places, cases, nodes = _load_tile(listed, targets, width, length, n_tiles, ROWS)
    is_kept = nodes >= 0
    ways, new_places = tl.where(is_kept, nodes % n_ways, -1), tl.load(offsets + nodes, is_kept, 0)
    for way in range(n_ways):
        before = tl.load(earlier + (feature * n_ways + way) * n_tiles + tile)
        new_places += tl.where(ways == way, before + tl.cumsum((ways == way).to(tl.int32)) - 1, 0)
    start, is_padding = feature * new_width, (places >= new_length) & (places < new_width)
    rank = tl.load(ranks + feature * width + places, is_kept, 0)
    tl.store(new_cases + start + new_places, tl.load(numbers + cases, is_kept, 0), is_kept)
    tl.store(new_ranks + start + new_places, rank, is_kept)
    tl.store(new_cases + start + places, 0, is_padding)
    tl.store(new_ranks + start + places, 0, is_padding)


def _offsets(ops: CupyBackend, bounds: Array, n_ways: int) -> Array:
    """For each next node, the cases in earlier nodes of other ways."""
    xp, n_nodes = ops.xp, bounds.shape[0] - 1
    sizes = xp.concat([bounds[1:] - bounds[:-1], ops.full((-n_nodes % n_ways,), 0, xp.int32)])
    so_far = xp.cumulative_sum(xp.reshape(sizes, (-1, n_ways)), axis=0, dtype=xp.int32)
    return bounds[1:] - xp.reshape(so_far, (-1,))[:n_nodes]


def partition(
    ops: CupyBackend,
    cases: Cases,
    lists: Lists,
    slots: Array,
    plan: Plan,
    *,
    size: int,
    reuse: bool,
) -> Any:
    """Declines where cases are cut into fractions, or a node has very many open children."""
    xp, tile, slots = ops.xp, tiles.PARTITION, slots[: cases.length]
    is_kept, n_ways = xp.take(plan.fan, slots) > 0, int(xp.max(plan.fan))
    if not 0 < n_ways <= _MOST_WAYS or xp.any(is_kept & (slots < plan.n_parents)):
        return NotImplemented
    targets = xp.where(is_kept, xp.take(plan.first, slots), -1)
    offsets, n_tiles = (
        _offsets(ops, plan.bounds, n_ways),
        -(-max(size, cases.length) // tile["ROWS"]),
    )

    def passed_on(listed: Array, ranks: Array, numbers: Array) -> Lists:
        n_lists, width = listed.shape
        inputs = ops.contiguous(listed), targets, width, cases.length, n_tiles, n_ways
        counts = ops.output((n_lists, n_ways, n_tiles), xp.int32)
        ops.launch(_count_ways, n_lists * n_tiles, counts, *inputs, **tile)
        earlier = ops.contiguous(xp.cumulative_sum(counts, axis=2, dtype=xp.int32) - counts)
        new = Lists(*(ops.output((n_lists, size), xp.int32) for _ in Lists._fields))
        moves = ops.contiguous(ranks), numbers, earlier, offsets, size, plan.length
        ops.launch(_pass_on, n_lists * n_tiles, *new, *moves, *inputs, **tile)
        return new

    # The cases themselves move as one more list, with their rows in the place of ranks.
    in_order = ops.arange(cases.rows.shape[0], xp.int32)
    old, rows = (part[0, :] for part in passed_on(in_order[None, :], cases.rows[None, :], in_order))
    numbers = xp.zeros_like(in_order)
    numbers[old[: plan.length]] = in_order[: plan.length]
    weights = None if cases.weights is None else xp.take(cases.weights, old)
    nodes = xp.maximum(xp.take(targets, old), 0)  # padding must be valid as an index
    return Cases(rows, weights, nodes, plan.length), passed_on(*lists, numbers)
