"""Working sets and pair steps, with a problem's members in the lanes."""

from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.smo import SEATS, Choice, Duals
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, inline
from tenalgos_numpy.simd import Vector, convert, fill, load, maximum, minimum, store, where

_LIMITS = np.finfo(np.float64)
_HUGE, _EPS, _TINY = float(_LIMITS.max), float(_LIMITS.eps), float(_LIMITS.smallest_normal)
_SEAT_WORK = 8  # multiply-adds that take as long as a step does for each member
# Rows of a problem's workspace. A slope is a residual plus a shift, which only a step changes.
_RESIDUAL, _RISING_SHIFT, _FALLING_SHIFT, _DIAGONAL = range(4)


def working_sets(ops: Backend, duals: Duals, previous: HostArray, epsilon: float) -> Choice:
    (n_problems, width), previous = duals.values.shape, ops.contiguous(previous)
    choice = Choice(np.empty_like(previous), np.empty(n_problems), np.empty(n_problems))
    duals = Duals(*map(ops.contiguous, duals))

    def task(some: slice) -> None:
        wishes, best = np.empty((2, width)), np.empty(previous.shape[1] // SEATS)
        _choose(duals, previous, float(epsilon), some.start, some.stop, wishes, best, choice)

    threads.run(task, threads.ranges(n_problems, 64 * width, multiple=1))
    return choice


@inline
def _shifts(value: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    rising = (epsilon if value < 0 else -epsilon) if value < upper else -np.inf
    return rising, (-epsilon if value > 0 else epsilon) if value > lower else np.inf


@compiled
def _choose(
    duals: Duals,
    previous: HostArray,
    epsilon: float,
    start: int,
    stop: int,
    wishes: HostArray,
    best: HostArray,
    choice: Choice,
) -> None:
    width, n_buckets = wishes.shape[1], len(best)
    for p in range(start, stop):
        for i in range(width):
            up, down = _shifts(duals.values[p, i], duals.lower[p, i], duals.upper[p, i], epsilon)
            wishes[0, i] = max(duals.residuals[p, i] + up, -_HUGE)
            wishes[1, i] = max(-(duals.residuals[p, i] + down), -_HUGE)
        top, depth = _highest(wishes[0]), _highest(wishes[1])
        n_active = 0
        for i in range(width):
            n_active += (wishes[0, i] > -depth) | (wishes[1, i] > -top)
        choice.gaps[p] = top + depth if min(top, depth) > -_HUGE else -np.inf
        choice.n_active[p] = n_active

        places = choice.places[p]
        for seat in range(2 * n_buckets):
            places[2 * n_buckets + seat] = kept = previous[p, seat]
            wishes[0, kept - p * width] = wishes[1, kept - p * width] = -np.inf
        for side in range(2):
            added = places[side * n_buckets :]
            for bucket in range(n_buckets):
                best[bucket], added[bucket] = -np.inf, p * width + bucket
            for first in range(0, width, n_buckets):
                layer = wishes[side, first:]
                for bucket in range(n_buckets):
                    is_better = layer[bucket] > best[bucket]
                    best[bucket] = layer[bucket] if is_better else best[bucket]
                    added[bucket] = p * width + first + bucket if is_better else added[bucket]
            for bucket in range(n_buckets):
                wishes[1, added[bucket] - p * width] = -np.inf


@inline
def _highest(values: HostArray) -> float:
    """Of at least a vector's worth."""
    like = simd.row_zeros()
    highest = load(values, len(values) - simd.ROW_LANES, like)
    for at in range(0, len(values) - simd.ROW_LANES, simd.ROW_LANES):
        highest = maximum(load(values, at, like), highest)
    return _lane_max(highest)


@inline
def _lane_max(values: Vector) -> float:
    return -simd.lane_min(values * -1.0)  # type: ignore[no-any-return]


@inline
def _first_with(target: float, values: Vector, starts: Vector) -> int:
    """The first seat with the target value, given each lane's value and where its vector starts."""
    seats = starts + convert(simd.lane_numbers(values), np.float64)
    return int(simd.lane_min(where(values < target, np.inf, seats)))


def optimize_pairs(
    ops: Backend,
    grams: HostArray,
    duals: Duals,
    epsilon: float,
    stops: HostArray,
    budgets: HostArray,
) -> tuple[HostArray, HostArray]:
    (n_problems, size, _), grams = grams.shape, ops.contiguous(grams)
    duals = Duals(duals.values.copy(), *map(ops.contiguous, duals[1:]))
    steps = np.empty(n_problems, np.int32)

    def task(some: slice) -> None:
        work = simd.aligned((4, size), np.float64)
        for few in threads.steps(some, _SEAT_WORK * size * int(budgets.max())):
            _optimize(
                grams, duals, float(epsilon), stops, budgets, few.start, few.stop, work, steps
            )

    threads.run(task, threads.ranges(n_problems, 32 * size * size, multiple=1))
    return duals.values, steps


@inline
def _row(gram: HostArray, seat: int, at: int) -> Vector:
    return convert(load(gram, (seat, at), simd.row_zeros()), np.float64)


@inline
def _step_and_survey(gram: HostArray, work: HostArray, pair: Any, length: float) -> Any:
    """Step the residuals. Returns the next riser, its slope and the lowest falling slope."""
    like = starts = simd.row_zeros()
    top, bottom = fill(-np.inf, like), fill(np.inf, like)
    for at in range(0, len(gram), simd.ROW_LANES):
        change = (_row(gram, pair[0], at) - _row(gram, pair[1], at)) * length
        residuals = load(work, (_RESIDUAL, at), like) - change
        store(work, (_RESIDUAL, at), residuals)
        rising = residuals + load(work, (_RISING_SHIFT, at), like)
        starts, top = where(rising > top, at, starts), maximum(rising, top)
        bottom = minimum(residuals + load(work, (_FALLING_SHIFT, at), like), bottom)
    highest = _lane_max(top)
    return _first_with(highest, top, starts), highest, simd.lane_min(bottom)


@inline
def _best_faller(gram: HostArray, work: HostArray, riser: int, top: float, flattest: float) -> int:
    like = starts = simd.row_zeros()
    best = fill(-1.0, like)
    for at in range(0, len(gram), simd.ROW_LANES):
        sides = load(work, (_DIAGONAL, at), like) + work[_DIAGONAL, riser]
        curvatures = maximum(sides - _row(gram, riser, at) * 2, flattest)
        excess = top - (load(work, (_RESIDUAL, at), like) + load(work, (_FALLING_SHIFT, at), like))
        gains = where(excess > 0, excess * (excess / curvatures), -1.0)
        starts, best = where(gains > best, at, starts), maximum(gains, best)
    return _first_with(_lane_max(best), best, starts)


@compiled
def _optimize(
    grams: HostArray,
    duals: Duals,
    epsilon: float,
    stops: HostArray,
    budgets: HostArray,
    start: int,
    stop: int,
    work: HostArray,
    steps: HostArray,
) -> None:
    for p in range(start, stop):
        gram, values, lower, upper = grams[p], duals.values[p], duals.lower[p], duals.upper[p]
        largest = 0.0
        for i in range(len(gram)):
            work[_RESIDUAL, i], work[_DIAGONAL, i] = duals.residuals[p, i], gram[i, i]
            shifts = _shifts(values[i], lower[i], upper[i], epsilon)
            work[_RISING_SHIFT, i], work[_FALLING_SHIFT, i] = shifts
            largest = max(largest, abs(gram[i, i]))
        flattest, n_steps, pair, length = _EPS * largest + _TINY, 0, (0, 0), 0.0
        while True:
            riser, top, bottom = _step_and_survey(gram, work, pair, length)
            if not (top - bottom > stops[p] and n_steps < budgets[p]):
                break
            faller = _best_faller(gram, work, riser, top, flattest)
            curvature = work[_DIAGONAL, riser] + work[_DIAGONAL, faller] - 2 * gram[riser, faller]
            excess = top - (work[_RESIDUAL, faller] + work[_FALLING_SHIFT, faller])
            high, low = values[riser], values[faller]
            ceiling, floor = 0.0 if high < 0 else upper[riser], 0.0 if low > 0 else lower[faller]
            length = min(excess / max(curvature, flattest), ceiling - high, low - floor)
            values[riser] = high + length if length < ceiling - high else ceiling
            values[faller] = low - length if length < low - floor else floor
            pair, n_steps = (riser, faller), n_steps + 1
            for i in pair:
                shifts = _shifts(values[i], lower[i], upper[i], epsilon)
                work[_RISING_SHIFT, i], work[_FALLING_SHIFT, i] = shifts
        steps[p] = n_steps
