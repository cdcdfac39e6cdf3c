"""The search for splits in sparse rows, in time that follows their stored cells.

Every cut has the zeros on one side. So the *outer* side, which lacks them, is summed from its
cells, and the other is what remains of the node.
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.cases import Cases, case_weights
from tenalgos.kernels.criteria import Criterion, gain_terms, tie_margin
from tenalgos.kernels.primitives import scatter_add
from tenalgos.kernels.segments import first_within, running_within, segment_max
from tenalgos.kernels.splits import Cuts, Limits, Nodes, least_weight, target_columns


class Runs(NamedTuple):
    """The cells that are not 0, by feature, node and value. A *run* has one feature at one node.

    None is empty or has NaN, and there is no padding. Integers are int32.
    """

    cases: Array  # (cells,)
    values: Array  # (cells,)
    bounds: Array  # (runs + 1,) where each run's cells start
    feature: Array  # (runs,)
    node: Array  # (runs,)


def _run_of_each(ops: Backend, runs: Runs) -> Array:
    places = ops.arange(runs.cases.shape[0], ops.xp.int32)
    return ops.xp.searchsorted(runs.bounds, places, side="right") - 1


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
    allowed = xp.where(is_negative, ends_below, starts_above) & xp.take(wanted, run)
    allowed &= xp.minimum(n_outer, n_all - n_outer) >= limits.rows
    allowed &= xp.minimum(side, 1 - side) * whole >= least_weight(ops, limits, whole)
    gains = xp.where(allowed, gains, -xp.inf)

    best = segment_max(ops, gains, run, runs.bounds)
    enough = xp.take(best - margin * xp.abs(best) - xp.take(nodes.floors, runs.node), run)
    position = first_within(ops, gains >= enough, run, runs.bounds)
    left = xp.take(whole * xp.where(is_negative, side, 1 - side), position)
    tried = xp.cumulative_sum(ops.cast(allowed, xp.int32), dtype=xp.int32, include_initial=True)
    n_cuts = xp.diff(xp.take(tried, runs.bounds))
    return Cuts(best, position, n_cuts, xp.zeros_like(n_cuts), left, xp.take(whole, position))


@kernel
def split_runs(ops: Backend, runs: Runs, nodes: Array, numbers: Array) -> Runs:
    """The runs of the next level, in the order that they had.

    Args:
        nodes: The next node of each case, or -1. A node's cases go to one, or to two consecutive.
        numbers: Each case's number in the next level.
    """
    xp, node = ops.xp, ops.xp.take(nodes, runs.cases)
    order = xp.argsort(node, stable=True)[int(xp.count_nonzero(node < 0)) :]
    feature = xp.take(runs.feature, _run_of_each(ops, runs))
    order = xp.take(order, xp.argsort(xp.take(feature, order), stable=True))
    cases, values, feature, node = (
        xp.take(array, order) for array in (runs.cases, runs.values, feature, node)
    )
    is_first = (feature != xp.roll(feature, 1)) | (node != xp.roll(node, 1))
    is_first = ops.cast(is_first | (ops.arange(order.shape[0]) == 0), xp.int32)
    begun = xp.cumulative_sum(is_first, dtype=xp.int32)
    each = ops.arange(int(xp.sum(is_first)) + 1, xp.int32)
    bounds = ops.cast(xp.searchsorted(begun, each, side="right"), xp.int32)
    of_runs = (xp.take(array, bounds[:-1]) for array in (feature, node))
    return Runs(xp.take(numbers, cases), values, bounds, *of_runs)
