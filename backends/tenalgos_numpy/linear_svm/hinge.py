"""The loss and its derivatives, in one read of the rows."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.margins import Examples, Hinge, Margins, Totals
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.linear_svm.members import (
    RUN,
    Listed,
    Task,
    add_rows,
    dot,
    enlist,
    new_listed,
    summed,
    values_of,
)
from tenalgos_numpy.rowwise import optional
from tenalgos_numpy.simd import (
    Vector,
    fma,
    lane_numbers,
    lane_sum,
    lanes_of,
    load_part,
    maximum,
    minimum,
    register_zeros,
    store_part,
    where,
)

_NOT_GIVEN = np.empty((0, 0))


class Losses(NamedTuple):
    """`Examples` and `Hinge` as compiled code sees them."""

    labels: HostArray
    weights: HostArray
    anchors: HostArray
    slacks: HostArray
    classes: HostArray
    costs: HostArray
    stiffness: HostArray


def _losses(examples: Examples, hinge: Hinge) -> Losses:
    labels, weights, *figures = examples
    anchors, slacks = (
        frozen(np.ascontiguousarray(_NOT_GIVEN if a is None else a)) for a in figures
    )
    return Losses(frozen(labels), optional(weights), anchors, slacks, *hinge)


@inline
def _is_open(losses: Losses, j: int) -> Any:
    return losses.costs[j, 0] + losses.costs[j, 1] > 0


@inline
def _sides(losses: Losses, j: int, at: int) -> tuple[Vector, Vector]:
    """y and the cost of a register of rows. Past the last row, the cost is 0."""
    zero = register_zeros(losses.costs)
    own = load_part(losses.labels, at, zero) == losses.classes[j]
    if len(losses.weights):
        weights = load_part(losses.weights, at, zero)
    else:
        weights = where(lane_numbers(zero) < len(losses.labels) - at, zero + 1, 0)
    costs = where(own, zero + losses.costs[j, 1], losses.costs[j, 0])
    return where(own, zero + 1, -1), costs * weights


@inline
def _forces(losses: Losses, j: int, at: int, slacks: Vector) -> tuple[Vector, Vector, Vector]:
    """The forces, how far they are from the anchors, and their derivatives."""
    zero, stiffness = register_zeros(losses.costs), losses.stiffness[j]
    if not len(losses.anchors):
        forces = maximum(slacks * stiffness, 0)
        return forces, forces, where(forces > 0, zero + stiffness, 0)
    anchors = load_part(losses.anchors, (j, at), zero)
    forces = minimum(maximum(anchors + slacks * stiffness, 0), 1)
    return forces, forces - anchors, where((forces > 0) & (forces < 1), zero + stiffness, 0)


@compiled
def _margins(
    values: Any,
    losses: Losses,
    model: HostArray,
    constant: float,
    task: Task,
    listed: Listed,
    per_row: HostArray,
    table: HostArray,
) -> None:
    """`per_row` takes the slacks and the bends; a row of `table` the pull, loss and excess."""
    zero, (slacks, bends) = register_zeros(table), (per_row[0], per_row[1])
    for start in range(task.start, task.stop, RUN):
        stop = min(start + RUN, task.stop)
        for j in range(task.first, task.end):
            if not _is_open(losses, j):
                slacks[j, start:stop] = bends[j, start:stop] = 0
                continue
            scores, vector = slacks[j], model[j]
            for row in range(start, start if len(losses.slacks) else stop):
                scores[unsigned(row)] = dot(values, row, vector)
            loss, excess, count = zero, zero, 0
            offset, give = constant * vector[-1], 0.5 / losses.stiffness[j]
            for at in range(start, stop, lanes_of(zero)):
                signs, costs = _sides(losses, j, at)
                if len(losses.slacks):
                    some = load_part(losses.slacks, (j, at), zero)
                else:
                    some = 1 - signs * (load_part(scores, at, zero) + offset)
                some = where(costs > 0, some, 0)
                forces, moved, rises = _forces(losses, j, at, some)
                store_part(slacks, (j, at), some)
                store_part(bends, (j, at), costs * rises)
                loss = fma(costs, forces * some - moved * moved * give, loss)
                excess = fma(costs, maximum(some, 0) - forces * some, excess)
                count = enlist(listed, count, at, signs * costs * forces, costs * forces > 0)
            add_rows(values, listed, count, constant, False, table[j, : len(vector)])
            table[j, -2] += lane_sum(loss)
            table[j, -1] += lane_sum(excess) if len(losses.anchors) else 0.0


def hinge_margins(
    ops: Backend, block: Block, examples: Examples, hinge: Hinge, model: HostArray, constant: float
) -> Margins:
    (k, width), per_row = model.shape, np.empty((2, len(model), block.length))
    inputs = values_of(block), _losses(examples, hinge), np.ascontiguousarray(model), constant
    table = summed(
        lambda task, table: _margins(*inputs, task, new_listed(), per_row, table),
        block,
        (k, width + 2),
        only=examples.slacks,
    )
    return Margins(per_row[0], per_row[1], Totals(table[:, -2], table[:, -1], table[:, :-2]))


@compiled
def _slopes(
    losses: Losses, before: HostArray, after: HostArray, shares: HostArray, start: int, sums: Any
) -> None:
    zero = register_zeros(sums)
    for j in range(start, start + len(sums)):
        first = second = zero
        for at in range(0, before.shape[1] * _is_open(losses, j), lanes_of(zero)):
            slacks = load_part(before, (j, at), zero)
            rates = load_part(after, (j, at), zero) - slacks
            forces, _, rises = _forces(losses, j, at, fma(rates, shares[j], slacks))
            weighted = _sides(losses, j, at)[1] * rates
            first, second = fma(weighted, forces, first), fma(weighted * rates, rises, second)
        sums[j - start, 0], sums[j - start, 1] = lane_sum(first), lane_sum(second)


def hinge_slopes(
    ops: Backend,
    block: Block,
    examples: Examples,
    hinge: Hinge,
    before: HostArray,
    after: HostArray,
    shares: HostArray,
) -> HostArray:
    inputs = _losses(examples, hinge), np.ascontiguousarray(before), np.ascontiguousarray(after)
    sums = np.empty((len(shares), 2))
    threads.run(
        lambda some: _slopes(*inputs, shares, some.start, sums[some]),
        threads.ranges(len(shares), 16 * block.length, multiple=1),
    )
    return sums.T
