"""The search for splits, over all open nodes of a level at once."""

from typing import Literal, NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.cases import (
    MISSING_RANK,
    Cases,
    Lists,
    are_labels,
    case_weights,
    is_case,
    look_up,
)
from tenalgos.kernels.criteria import Criterion, gain_terms, tie_margin
from tenalgos.kernels.segments import first_within, segment_max

# Where the cases go whose value is missing. On the right, they may also be that whole side.
type Missing = Literal["right", "left", "nowhere"]


class Nodes(NamedTuple):
    """The open nodes. Padding has no cases."""

    bounds: Array  # (nodes + 1,) int32, where each node's cases start
    weight: Array  # (nodes,)
    means: Array  # (nodes, width) as `Sums` has them
    floors: Array  # (nodes,) gains that differ by less are equal, however small they are


class Limits(NamedTuple):
    """What each side of a cut needs: `rows` cases, `weight`, and `share` of both up to `cap`."""

    rows: int = 1
    weight: float = 0.0
    share: float = 0.0
    cap: float = 0.0


class Cuts(NamedTuple):
    """(d, nodes) the best cut of each feature at each node; of equals, the lowest."""

    gain: Array  # -inf where there is none, and then the rest has no meaning
    position: Array  # int32, the last in the feature's list with a value to the left of the cut
    n_cuts: Array  # int32, how many were within the limits
    n_missing: Array  # int32, how many cases have no value
    left: Array  # the weight on the left
    total: Array  # the weight on both sides


@kernel
@step
def best_cuts(
    ops: Backend,
    cases: Cases,
    lists: Lists,
    targets: Array,
    nodes: Nodes,
    limits: Limits,
    wanted: Array,
    *,
    criterion: Criterion,
    missing: Missing,
) -> Cuts:
    """Try every cut between distinct values, where the (d, nodes) flags say that it is `wanted`."""
    xp, node, m = ops.xp, cases.nodes, cases.rows.shape[0]
    places, real, margin = ops.arange(m, xp.int32), is_case(ops, cases), tie_margin(ops)
    starts, stops = xp.take(nodes.bounds, node), xp.take(nodes.bounds, node + 1)
    whole = xp.take(nodes.weight, node)
    # One running sum serves all nodes. Its terms are scaled and centred, to keep its digits.
    shares = case_weights(ops, cases) / whole
    even = xp.where(real, 1 / ops.cast(stops - starts, ops.wide), 0.0)
    own, spread = xp.take(targets, cases.rows, axis=1), ops.full((m,), 1, ops.wide)
    if not are_labels(ops, targets):
        reach = xp.sqrt(nodes.floors / nodes.weight)
        spread = xp.take(xp.where(reach > 0, reach, 1.0), node)

    def running(terms: Array) -> Array:
        return xp.cumulative_sum(terms, axis=-1, dtype=terms.dtype, include_initial=True)

    def by_node(sums: Array) -> Array:
        return xp.diff(xp.take(sums, nodes.bounds, axis=-1), axis=-1)

    def of_features(listed: Array, ranks: Array, wanted: Array) -> Cuts:
        n_known = by_node(running(ops.cast((ranks != MISSING_RANK) & real, xp.int32)))
        known_stops = starts + xp.take(n_known, node, axis=1)

        def sides(sums: Array) -> tuple[Array, Array]:
            """From (..., features, m + 1) running sums, those on the left of a cut and on both."""
            before, after = xp.take(sums, starts, axis=-1), xp.take(sums, stops, axis=-1)
            if missing == "right":
                return sums[..., 1:] - before, after - before
            at = xp.broadcast_to(ops.cast(known_stops, ops.index), before.shape)
            after_known = xp.take_along_axis(sums, at, axis=-1)
            if missing == "left":
                return sums[..., 1:] - before + (after - after_known), after - before
            return sums[..., 1:] - before, after_known - before

        counts = xp.broadcast_to(ops.arange(m + 1), (ranks.shape[0], m + 1))
        n_left, n_both = sides(counts)
        left, both = sides(running(xp.where(real, look_up(ops, shares, listed) - even, 0.0)))
        left, both = (s + ops.cast(n, ops.wide) * even for s, n in ((left, n_left), (both, n_both)))

        def of_columns(columns: Array, means: Array) -> Array:
            means = xp.take(means, node, axis=1)
            values = target_columns(ops, own, columns)
            terms = xp.take(shares * (values - means) / spread, xp.reshape(listed, (-1,)), axis=1)
            on_left, on_both = sides(
                running(xp.where(real, xp.reshape(terms, (-1, *listed.shape)), 0.0))
            )
            shift = on_both / xp.where(both > 0, both, 1.0)
            mean, excess = means[:, None, :] + shift, (on_left - shift * left) * spread
            return xp.sum(gain_terms(xp, criterion, excess, mean, left, both - left), axis=0)

        columns = ops.arange(nodes.means.shape[1], xp.int32)
        together = ops.tile_rows(64 * listed.shape[0] * m)
        gains = whole * ops.sum_tiles(of_columns, together, columns, nodes.means.T)

        left, both = left * whole, both * whole
        allowed = (ranks < xp.roll(ranks, -1, axis=1)) & real & xp.take(wanted, node, axis=1)
        allowed &= places + 1 < (stops if missing == "right" else known_stops)
        allowed &= xp.minimum(n_left, n_both - n_left) >= limits.rows
        allowed &= xp.minimum(left, both - left) >= least_weight(ops, limits, both)
        gains = xp.where(allowed, gains, -xp.inf)

        best = segment_max(ops, gains, node, nodes.bounds)
        enough = xp.take(best - margin * xp.abs(best) - nodes.floors, node, axis=1)
        position = first_within(ops, allowed & (gains >= enough), node, nodes.bounds)
        n_missing = xp.diff(nodes.bounds) - n_known
        at = ops.cast(position, ops.index)
        weights = (xp.take_along_axis(array, at, axis=1) for array in (left, both))
        return Cuts(
            best, position, by_node(running(ops.cast(allowed, xp.int32))), n_missing, *weights
        )

    return ops.map_tiles(of_features, ops.tile_rows(128 * m), *lists, wanted)  # type: ignore[no-any-return]


def target_columns(ops: Backend, targets: Array, columns: Array) -> Array:
    """(columns, cases) the indicators of the given classes, or the given targets."""
    if not are_labels(ops, targets):
        return ops.xp.take(targets, columns, axis=0)
    return ops.cast(ops.xp.any(targets[None, ...] == columns[:, None, None], axis=1), ops.wide)


def least_weight(ops: Backend, limits: Limits, both: Array) -> Array:
    """What each side needs, given the weight of both."""
    least = ops.xp.maximum(ops.xp.minimum(limits.share * both, limits.cap), limits.weight)
    return least - tie_margin(ops) * both


@step
def values_around(
    ops: Backend, values: Array, cases: Cases, lists: Lists, features: Array, positions: Array
) -> Array:
    """(2, cuts) the values at the given places of the given features' lists, and just after."""
    listed = lists.cases[features, positions + ops.arange(2)[:, None]]
    return values[ops.cast(cases.rows[ops.cast(listed, ops.index)], ops.index), features]
