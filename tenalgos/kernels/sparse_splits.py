"""The search for splits in sparse rows, in time that follows their stored cells.

Every cut has the zeros on one side. So the *outer* side, which lacks them, is summed from its
cells, and the other is what remains of the node.
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Entries, row_of_each
from tenalgos.kernels.cases import Cases, Plan, case_weights, is_case
from tenalgos.kernels.criteria import Criterion, gain_terms, tie_margin
from tenalgos.kernels.primitives import put_rows, scatter_add
from tenalgos.kernels.segments import first_within, running_within, segment_max
from tenalgos.kernels.splits import Cuts, Limits, Nodes, least_weight, target_columns


class Runs(NamedTuple):
    """The cells that are not 0, by feature, node and value. A *run* has one feature at one node.

    None has NaN, and only those of padding, which come last, are empty. Cells past the last bound
    are padding too, of no meaning but valid as indices. Integers are int32.
    """

    cases: Array  # (cells,)
    values: Array  # (cells,)
    bounds: Array  # (runs + 1,) where each run's cells start
    feature: Array  # (runs,)
    node: Array  # (runs,)


def _run_of_each(ops: Backend, runs: Runs) -> Array:
    return row_of_each(ops, Entries(runs.values, runs.cases, runs.bounds))


@kernel
@step
def sparse_cuts(
    ops: Backend,
    cases: Cases,
    runs: Runs,
    targets: Array,
    nodes: Nodes,
    limits: Limits,
    wanted: Array,
    *,
    criterion: Criterion,
) -> Cuts:
    """`best_cuts` for each run. A cut's position is that of the nearest cell on its outer side."""
    xp, run, margin = ops.xp, _run_of_each(ops, runs), tie_margin(ops)
    places, node = ops.arange(run.shape[0], xp.int32), xp.take(runs.node, run)
    before, after = places - xp.take(runs.bounds, run), xp.take(runs.bounds, run + 1) - 1 - places
    is_negative, weights = runs.values < 0, case_weights(ops, cases)
    shares = weights / xp.take(nodes.weight, cases.nodes)

    def outer(terms: Array) -> Array:
        """From terms by case, their sums over each cell and those further from 0."""
        terms = xp.take(terms, runs.cases, axis=-1)
        rising = running_within(ops, xp.add, terms, before)
        falling = running_within(ops, xp.add, xp.flip(terms, axis=-1), xp.flip(after))
        return xp.where(is_negative, rising, xp.flip(falling, axis=-1))

    side, own = outer(shares), xp.take(targets, cases.rows, axis=1)

    def of_columns(columns: Array, means: Array) -> Array:
        terms = shares * (target_columns(ops, own, columns) - xp.take(means, cases.nodes, axis=1))
        shifts = scatter_add(ops, cases.nodes, terms.T, n_bins=means.shape[1]).T
        mean, shift = (xp.take(array, node, axis=1) for array in (means + shifts, shifts))
        excess = outer(terms) - shift * side
        return xp.sum(gain_terms(xp, criterion, excess, mean, side, 1 - side), axis=0)

    columns, whole = ops.arange(nodes.means.shape[1], xp.int32), xp.take(nodes.weight, node)
    together = ops.tile_rows(64 * max(run.shape[0], shares.shape[0]))
    gains = whole * ops.sum_tiles(of_columns, together, columns, nodes.means.T)

    n_all = xp.take(nodes.bounds, node + 1) - xp.take(nodes.bounds, node)
    n_outer, lower = 1 + xp.where(is_negative, before, after), xp.roll(runs.values, 1)
    ends_below = (after == 0) | (runs.values < xp.roll(runs.values, -1))
    # With no zeros, the cut after the last negative cell is the one before the first positive.
    starts_above = (before == 0) | (
        (lower < runs.values) & ((lower > 0) | (before + after + 1 < n_all))
    )
    allowed = xp.where(is_negative, ends_below, starts_above) & xp.take(wanted, run) & (after >= 0)
    allowed &= xp.minimum(n_outer, n_all - n_outer) >= limits.rows
    allowed &= xp.minimum(side, 1 - side) * whole >= least_weight(ops, limits, whole)
    gains = xp.where(allowed, gains, -xp.inf)

    best = segment_max(ops, gains, run, runs.bounds)
    enough = xp.take(best - margin * xp.abs(best) - xp.take(nodes.floors, runs.node), run)
    position = first_within(ops, gains >= enough, run, runs.bounds)
    left = xp.take(whole * xp.where(is_negative, side, 1 - side), position)
    n_cuts = xp.diff(xp.take(_counts_before(ops, allowed), runs.bounds))
    return Cuts(best, position, n_cuts, xp.zeros_like(n_cuts), left, xp.take(whole, position))


@step
def kept_cases(
    ops: Backend, cases: Cases, slots: Array, plan: Plan, *, size: int
) -> tuple[Cases, Array, Array]:
    """The next level's cases, in the order that they had, and the arguments of `split_runs`."""
    xp = ops.xp
    nodes = xp.take(xp.where(plan.fan > 0, plan.first, -1), slots)
    is_kept = (nodes >= 0) & is_case(ops, cases)
    kept_before = _counts_before(ops, is_kept)
    numbers = kept_before[:-1]
    order = _kept_first(ops, is_kept, numbers, kept_before)[:size]
    rows, weights, following = (
        None if array is None else xp.take(array, order)
        for array in (cases.rows, cases.weights, xp.maximum(nodes, 0))
    )
    return Cases(rows, weights, following, plan.length), nodes, numbers


@kernel
def split_runs(ops: Backend, runs: Runs, nodes: Array, numbers: Array) -> Runs:
    """The runs of the next level, in the order that they had.

    Args:
        nodes: The next node of each case, or -1. A node's cases go to one, or to two consecutive.
        numbers: Each case's number in the next level.
    """
    cells, is_first, counts = _moved_cells(ops, runs, nodes, numbers)
    n_cells, n_runs = ops.to_host(counts).tolist()
    size = min(ops.coarse(n_cells), runs.cases.shape[0])
    return _as_runs(ops, cells, is_first, n_cells, size=size, n_runs=ops.coarse(n_runs))


def _counts_before(ops: Backend, flags: Array) -> Array:
    """For each place, and for the end."""
    xp = ops.xp
    return xp.cumulative_sum(ops.cast(flags, xp.int32), dtype=xp.int32, include_initial=True)


def _kept_first(ops: Backend, is_kept: Array, among_kept: Array, kept_before: Array) -> Array:
    """The order that puts each kept place where `among_kept` says, and the others after them."""
    xp, places = ops.xp, ops.arange(is_kept.shape[0], ops.xp.int32)
    to = xp.where(is_kept, among_kept, kept_before[-1] + places - kept_before[:-1])
    return put_rows(ops, xp.zeros_like(places), to, places)


@step
def _moved_cells(
    ops: Backend, runs: Runs, nodes: Array, numbers: Array
) -> tuple[tuple[Array, ...], Array, Array]:
    """Each cell's case, value, feature and node; which start a run; how many cells and runs."""
    xp, run, places = ops.xp, _run_of_each(ops, runs), ops.arange(runs.cases.shape[0], ops.xp.int32)
    node = xp.where(places < runs.bounds[-1], xp.take(nodes, runs.cases), -1)
    is_kept = node >= 0
    is_second = is_kept & (node == xp.take(segment_max(ops, node, run, runs.bounds), run))
    firsts, seconds = _counts_before(ops, is_kept & ~is_second), _counts_before(ops, is_second)
    n_cells = firsts[-1] + seconds[-1]
    among_kept = xp.where(
        is_second,
        seconds[:-1] + xp.take(firsts, xp.take(runs.bounds, run + 1)),
        firsts[:-1] + xp.take(seconds, xp.take(runs.bounds, run)),
    )
    order = _kept_first(ops, is_kept, among_kept, firsts + seconds)
    cases, values, run, node = (xp.take(a, order) for a in (runs.cases, runs.values, run, node))
    is_first = (run != xp.roll(run, 1)) | (node != xp.roll(node, 1)) | (places == 0)
    is_real = places < n_cells
    cases, node = (xp.where(is_real, array, 0) for array in (xp.take(numbers, cases), node))
    counts = xp.stack([n_cells, xp.sum(ops.cast(is_first & is_real, xp.int32), dtype=xp.int32)])
    return (cases, values, xp.take(runs.feature, run), node), is_first, counts


@step
def _as_runs(
    ops: Backend, cells: tuple[Array, ...], is_first: Array, n_cells: int, *, size: int, n_runs: int
) -> Runs:
    xp, (cases, values, feature, node) = ops.xp, cells
    begun = _counts_before(ops, is_first[:size])[1:]
    bounds = xp.searchsorted(begun, ops.arange(n_runs + 1, xp.int32), side="right")
    bounds = ops.cast(xp.minimum(bounds, n_cells), xp.int32)
    starts = xp.minimum(bounds[:-1], size - 1)
    return Runs(
        cases[:size], values[:size], bounds, xp.take(feature, starts), xp.take(node, starts)
    )
