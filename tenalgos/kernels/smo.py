"""Sequential minimal optimisation of a batch of support vector duals.

Classification and regression are one problem in signed coefficients b: maximise
t·b - epsilon |b|₁ - b·Kb / 2, with lower <= b <= upper and sum(b) = 0. A step raises one
coefficient and lowers another by as much, and stops where either meets a bound or the kink at zero.
"""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step

SEATS = 4  # that each bucket of members has in a working set


class Duals(NamedTuple):
    """(problems, members) in the wide type. Padding has both bounds at 0, and so never moves."""

    values: Array  # b
    residuals: Array  # t - Kb
    lower: Array  # 0 or less
    upper: Array  # 0 or more


class Choice(NamedTuple):
    places: Array  # (problems, size) of the index type, into the flattened `Duals`
    gaps: Array  # (problems,) the highest rising slope less the lowest falling one
    n_active: Array  # (problems,) how many members `is_active`, in the wide type


def slopes(ops: Backend, duals: Duals, epsilon: float) -> tuple[Array, Array]:
    """The objective's slope just above and just below each value; -inf and inf at a bound."""
    xp, (values, residuals, lower, upper) = ops.xp, duals
    if_negative, if_positive = residuals + epsilon, residuals - epsilon
    return (
        xp.where(values < upper, xp.where(values < 0, if_negative, if_positive), -xp.inf),
        xp.where(values > lower, xp.where(values > 0, if_positive, if_negative), xp.inf),
    )


def is_free(duals: Duals) -> Array:
    """Whether each value is at neither a bound nor the kink."""
    return (duals.values > duals.lower) & (duals.values < duals.upper) & (duals.values != 0)


def is_active(ops: Backend, rising: Array, falling: Array) -> Array:
    """Whether each member is part of some pair that a step would improve."""
    top, bottom = ops.xp.max(rising, axis=1), ops.xp.min(falling, axis=1)
    return (rising > bottom[:, None]) | (falling < top[:, None])


@kernel
@step
def working_sets(ops: Backend, duals: Duals, previous: Array, epsilon: float) -> Choice:
    """The members to optimise next, and how far each problem is from its optimum.

    Member i is in bucket i mod size / 4, and the buckets are equally long. Each bucket keeps the
    two members that it added last time, then adds the one that most wants to rise, then the one
    that most wants to fall; of equals, the first. So the worst pair is always in, with no sorting.

    Args:
        previous: The last `places`. Their four quarters hold, bucket by bucket, the new risers,
            the new fallers, and the kept risers and fallers.
    """
    xp, (n_problems, width) = ops.xp, duals.values.shape
    n_buckets = previous.shape[1] // SEATS
    shape = n_problems, width // n_buckets, n_buckets
    rising, falling = slopes(ops, duals, epsilon)
    every = xp.reshape(ops.arange(n_problems * width), shape)
    kept = [previous[:, :n_buckets], previous[:, n_buckets : 2 * n_buckets]]
    taken, added = (every == kept[0][:, None, :]) | (every == kept[1][:, None, :]), []
    for wish in (rising, -falling):
        wish = xp.maximum(xp.reshape(wish, shape), -xp.finfo(ops.wide).max)
        depth = ops.cast(xp.argmax(xp.where(taken, -xp.inf, wish), axis=1), ops.index)
        added.append(every[:, 0, :] + depth * n_buckets)
        taken = taken | (every == added[-1][:, None, :])
    return Choice(
        xp.concat(added + kept, axis=1),
        xp.max(rising, axis=1) - xp.min(falling, axis=1),
        xp.sum(ops.cast(is_active(ops, rising, falling), ops.wide), axis=1),
    )


class _Progress(NamedTuple):
    duals: Duals
    rising: Array
    falling: Array
    steps: Array  # (problems,)
    is_open: Array  # (problems,)


@kernel
@step
def optimize_pairs(
    ops: Backend, grams: Array, duals: Duals, epsilon: float, stops: Array, budgets: Array
) -> tuple[Array, Array]:
    """The values after pair steps within each working set, and (problems,) int32 counts of steps.

    A step takes the member with the highest rising slope, and the partner with which an unbounded
    step would gain most (Fan, Chen and Lin, 2005); of equals, the first.

    Args:
        grams: (problems, size, size) kernel values, float32 or wide. The size is a power of two,
            16 or more.
        stops: (problems,) wide. A problem ends once its gap is no more than this,
        budgets: (problems,) int32; or after so many steps.
    """
    xp, (n_problems, size, _) = ops.xp, grams.shape
    limits, seats = xp.finfo(ops.wide), ops.arange(size)
    rows, starts = xp.reshape(grams, (-1, size)), ops.arange(n_problems) * size
    cells = ops.arange(n_problems * size) * size + xp.tile(seats, (n_problems,))
    diagonal = ops.cast(xp.reshape(xp.take(xp.reshape(grams, (-1,)), cells), (-1, size)), ops.wide)
    # Duplicates and indefinite kernels have no curvature, and their steps run to a bound.
    flattest = limits.eps * xp.max(xp.abs(diagonal), axis=1, keepdims=True) + limits.smallest_normal

    def at(array: Array, seat: Array) -> Array:
        return xp.take(xp.reshape(array, (-1,)), starts + seat)[:, None]

    def assessed(duals: Duals, steps: Array) -> _Progress:
        rising, falling = slopes(ops, duals, epsilon)
        gaps = xp.max(rising, axis=1) - xp.min(falling, axis=1)
        return _Progress(duals, rising, falling, steps, (gaps > stops) & (steps < budgets))

    def pair_step(progress: _Progress) -> _Progress:
        (values, residuals, lower, upper), rising, falling, steps, is_open = progress
        riser = xp.argmax(rising, axis=1)
        riser_row = ops.cast(xp.take(rows, starts + riser, axis=0), ops.wide)
        curvatures = xp.maximum(at(diagonal, riser) + diagonal - 2 * riser_row, flattest)
        excess = at(rising, riser) - falling
        lengths = excess / curvatures
        faller = xp.argmax(xp.where(excess > 0, excess * lengths, -1.0), axis=1)
        faller_row = ops.cast(xp.take(rows, starts + faller, axis=0), ops.wide)

        high, low = at(values, riser), at(values, faller)
        ceiling = xp.where(high < 0, 0.0, at(upper, riser))
        floor = xp.where(low > 0, 0.0, at(lower, faller))
        length = xp.minimum(at(lengths, faller), xp.minimum(ceiling - high, low - floor))
        length = xp.where(is_open[:, None], length, 0.0)
        high = xp.where(length < ceiling - high, high + length, ceiling)
        low = xp.where(length < low - floor, low - length, floor)
        moved = xp.where(
            seats == riser[:, None], high, xp.where(seats == faller[:, None], low, values)
        )
        values = xp.where(is_open[:, None], moved, values)
        residuals = residuals - length * (riser_row - faller_row)
        return assessed(Duals(values, residuals, lower, upper), steps + ops.cast(is_open, xp.int32))

    start = assessed(duals, ops.full((n_problems,), 0, xp.int32))
    end = ops.repeat(pair_step, start, lambda progress: xp.any(progress.is_open))
    return end.duals.values, end.steps
