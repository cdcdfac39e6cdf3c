"""The inner solve of SMO: one program for each problem, with its working set in registers."""

import sys

import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.kernels.smo import Duals
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit
from tenalgos_cupy.backend import CupyBackend

_EPS, _TINY = tl.constexpr(sys.float_info.epsilon), tl.constexpr(sys.float_info.min)


@jit
def _worst_pair(
    values: tl.tensor, residuals: tl.tensor, lower: tl.tensor, upper: tl.tensor, epsilon: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The riser, how far its slope is above each member's falling one, and the most of that."""
    rising = residuals + tl.where(values < 0, epsilon, -epsilon)
    falling = residuals + tl.where(values > 0, -epsilon, epsilon)
    top, riser = tl.max(tl.where(values < upper, rising, -float("inf")), 0, return_indices=True)
    excess = top - tl.where(values > lower, falling, float("inf"))
    return riser, excess, tl.max(excess)


@jit
def _optimize_pairs(
    solved: tl.tensor,
    n_steps: tl.tensor,
    grams: tl.tensor,
    duals: Duals,
    epsilons: tl.tensor,
    stops: tl.tensor,
    budgets: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    problem, seats = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE).to(tl.int64)
    places, gram = problem * SIZE + seats, grams + problem * SIZE * SIZE
    values, residuals = tl.load(duals[0] + places), tl.load(duals[1] + places)
    lower, upper = tl.load(duals[2] + places), tl.load(duals[3] + places)
    epsilon, stop, budget = tl.load(epsilons), tl.load(stops + problem), tl.load(budgets + problem)
    diagonal = tl.load(gram + seats * (SIZE + 1)).to(tl.float64)
    flattest = _EPS * tl.max(tl.abs(diagonal)) + tl.full((), _TINY, tl.float64)
    steps = tl.zeros_like(budget)
    riser, excess, gap = _worst_pair(values, residuals, lower, upper, epsilon)
    while (gap > stop) & (steps < budget):
        start = gram + riser.to(tl.int64) * SIZE
        riser_row = tl.load(start + seats).to(tl.float64)
        lengths = excess / tl.maximum(tl.load(start + riser) + diagonal - 2 * riser_row, flattest)
        faller = tl.argmax(tl.where(excess > 0, excess * lengths, -1.0), 0)
        faller_row = tl.load(gram + faller.to(tl.int64) * SIZE + seats).to(tl.float64)

        rises, falls = seats == riser, seats == faller
        ends = tl.where(rises, tl.where(values < 0, 0.0, upper), tl.where(values > 0, 0.0, lower))
        rooms = tl.abs(ends - values)
        limits = tl.where(falls, tl.minimum(lengths, rooms), tl.where(rises, rooms, float("inf")))
        length = tl.min(limits)
        moved = tl.where(length < rooms, values + tl.where(rises, length, -length), ends)
        values = tl.where(rises | falls, moved, values)
        residuals -= length * (riser_row - faller_row)
        steps += 1
        riser, excess, gap = _worst_pair(values, residuals, lower, upper, epsilon)
    tl.store(solved + places, values)
    tl.store(n_steps + problem, steps)


def optimize_pairs(
    ops: CupyBackend, grams: Array, duals: Duals, epsilon: float, stops: Array, budgets: Array
) -> tuple[Array, Array]:
    n_problems, size = duals.values.shape
    outputs = ops.output((n_problems, size), ops.wide), ops.output((n_problems,), ops.xp.int32)
    problems = ops.contiguous(grams), Duals(*map(ops.contiguous, duals))
    inputs = *problems, ops.full((1,), epsilon, ops.wide), stops, budgets
    ops.launch(_optimize_pairs, n_problems, *outputs, *inputs, **tiles.pairs_tile(size))
    return outputs
