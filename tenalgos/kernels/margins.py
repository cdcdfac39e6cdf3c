"""The passes over rows that fit k linear classifiers at once. All sums are in the wide type.

A block may be dense or hold `Entries`. Each row x has a last feature that is not stored, equal to
`constant`, so a model is (k, d + 1). What belongs to each row in each problem is (k, rows).
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, Entries, row_of_each
from tenalgos.kernels.classes import Linear, joint_scores
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.primitives import scatter_add, wide_product


class Examples(NamedTuple):
    """What goes with the rows of one block."""

    labels: Array  # (rows,) int32
    weights: Array | None  # (rows,)
    anchors: Array | None  # (k, rows) from 0 to 1; None for the squared hinge
    slacks: Array | None = None  # (k, rows) under the model at hand, if a pass has found them


class Hinge(NamedTuple):
    """k losses, each of one class (y = 1) against the rest (y = -1).

    A row's slack is s = 1 - y x·w. Its loss is its cost times a convex function of s, whose slope
    is the row's *force*: anchor + stiffness x s, held between 0 and 1. With no anchors it is
    stiffness x s, held only above 0, and a stiffness of 2 makes that the squared hinge.
    """

    classes: Array  # (k,) int32
    costs: Array  # (k, 2) of a row of the rest and of the class, which its weight multiplies
    stiffness: Array  # (k,)


class Totals(NamedTuple):
    loss: Array  # (k,) of cost x (force x s - (force - anchor)² / (2 stiffness))
    excess: Array  # (k,) of cost x (max(s, 0) - force x s); 0 with no anchors
    pull: Array  # (k, d + 1) of cost x force x y x, which is minus the gradient of the loss


class Margins(NamedTuple):
    slacks: Array  # (k, rows); 0 where the cost is
    bends: Array  # (k, rows) cost x stiffness where the force is not held, else 0
    totals: Totals


def forces_at(ops: Backend, anchors: Array | None, stiffness: Array, slacks: Array) -> Array:
    xp, free = ops.xp, stiffness[:, None] * slacks
    if anchors is None:
        return xp.maximum(free, 0.0)
    return xp.minimum(xp.maximum(anchors + free, 0.0), 1.0)


def _bends(ops: Backend, examples: Examples, hinge: Hinge, costs: Array, forces: Array) -> Array:
    is_free = forces > 0 if examples.anchors is None else (forces > 0) & (forces < 1)
    return ops.xp.where(is_free, costs * hinge.stiffness[:, None], 0.0)


def _sides(ops: Backend, block: Block, examples: Examples, hinge: Hinge) -> tuple[Array, Array]:
    """Each row's y and cost."""
    own = examples.labels == hinge.classes[:, None]
    costs = ops.xp.where(own, hinge.costs[:, 1:], hinge.costs[:, :1])
    return 2 * ops.cast(own, ops.wide) - 1, costs * row_weights(ops, block, examples.weights)


def _scores(ops: Backend, block: Block, model: Array, constant: float) -> Array:
    return joint_scores(ops, block, Linear(model[:, :-1].T, constant * model[:, -1])).T


@kernel
@step
def column_sums(
    ops: Backend, block: Block, factors: Array, constant: float, *, d: int, power: int = 1
) -> Array:
    """(k, d + 1) sums of factor x (the row's cells to the given power)."""
    xp, values = ops.xp, block.values

    def cells(stored: Array) -> Array:
        return ops.cast(stored, ops.wide) if power == 1 else ops.cast(stored, ops.wide) ** power

    def of_problems(factors: Array) -> Array:
        terms = cells(values.data)[:, None] * xp.take(factors.T, row_of_each(ops, values), axis=0)
        return scatter_add(ops, values.columns, terms, n_bins=d).T

    def of_rows(values: Array, factors: Array) -> Array:
        return wide_product(ops, factors.T, cells(values))

    if isinstance(values, Entries):
        sums = ops.map_tiles(of_problems, ops.tile_rows(8 * values.data.shape[0]), factors)
    else:
        sums = ops.sum_tiles(of_rows, ops.tile_rows(8 * d), values, factors.T)
    return xp.concat([sums, constant**power * xp.sum(factors, axis=1, keepdims=True)], axis=1)


@kernel
@step
def hinge_margins(
    ops: Backend, block: Block, examples: Examples, hinge: Hinge, model: Array, constant: float
) -> Margins:
    """The block's share of the loss and of its first two derivatives."""
    xp, anchors, (signs, costs) = ops.xp, examples.anchors, _sides(ops, block, examples, hinge)
    if (slacks := examples.slacks) is None:
        slacks = 1 - signs * _scores(ops, block, model, constant)
    slacks = xp.where(costs > 0, slacks, 0.0)
    forces = forces_at(ops, anchors, hinge.stiffness, slacks)
    moved, work = forces if anchors is None else forces - anchors, forces * slacks
    loss = xp.sum(costs * (work - moved * moved / (2 * hinge.stiffness[:, None])), axis=1)
    if anchors is None:
        excess = xp.zeros_like(loss)
    else:
        excess = xp.sum(costs * (xp.maximum(slacks, 0.0) - work), axis=1)
    pull = column_sums(ops, block, signs * costs * forces, constant, d=model.shape[1] - 1)
    return Margins(slacks, _bends(ops, examples, hinge, costs, forces), Totals(loss, excess, pull))


@kernel
@step
def hinge_slopes(
    ops: Backend,
    block: Block,
    examples: Examples,
    hinge: Hinge,
    before: Array,
    after: Array,
    shares: Array,
) -> Array:
    """(2, k) first and second derivatives of the loss along the way between two sets of slacks.

    Args:
        shares: (k,) how far along the way, from 0 to 1.
    """
    xp, rates, costs = ops.xp, after - before, _sides(ops, block, examples, hinge)[1]
    forces = forces_at(ops, examples.anchors, hinge.stiffness, before + shares[:, None] * rates)
    terms = costs * forces * rates, _bends(ops, examples, hinge, costs, forces) * rates * rates
    return xp.stack([xp.sum(term, axis=1) for term in terms])


@kernel
@step
def gram_product(
    ops: Backend, block: Block, bends: Array, vectors: Array, constant: float
) -> Array:
    """(k, d + 1) `gram_matrix` times each of the (k, d + 1) vectors."""
    factors = bends * _scores(ops, block, vectors, constant)
    return column_sums(ops, block, factors, constant, d=vectors.shape[1] - 1)


@kernel
@step
def gram_outline(ops: Backend, block: Block, bends: Array, constant: float, *, d: int) -> Array:
    """(k, 2, d + 1) the last row of each `gram_matrix`, and its diagonal.

    The diagonal is right if no sparse cell has several entries.
    """
    sums, squares = (column_sums(ops, block, bends, constant, d=d, power=p) for p in (1, 2))
    return ops.xp.stack([constant * sums, squares], axis=1)


@kernel
@step
def gram_matrix(ops: Backend, block: Block, bends: Array, constant: float, *, d: int) -> Array:
    """(k, d + 1, d + 1) sums of bend x x xᵀ."""
    xp, values = ops.xp, block.values
    if isinstance(values, Entries):
        cells = ops.cast(row_of_each(ops, values), ops.index) * d
        cells, n_rows = cells + ops.cast(values.columns, ops.index), values.shape[0]
        values = scatter_add(ops, cells, values.data[:, None], n_bins=n_rows * d)
        values = xp.reshape(values, (n_rows, d))

    def of_tile(values: Array, bends: Array) -> Array:
        last = constant * ops.full((values.shape[0], 1), 1, ops.wide)
        rows = xp.concat([ops.cast(values, ops.wide), last], axis=1)
        return (rows.T * bends.T[:, None, :]) @ rows

    rows_per_tile = max(ops.tile_rows(8 * d * bends.shape[0]), 1 << d.bit_length())
    return ops.sum_tiles(of_tile, rows_per_tile, values, bends.T)
