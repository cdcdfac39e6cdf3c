"""Preconditioned conjugate gradients on k systems (I + Gram) x = b at once, in the wide type."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.primitives import dots


class Conjugate(NamedTuple):
    """The state of preconditioned conjugate gradients."""

    solution: Array  # (k, d + 1)
    residual: Array
    search: Array  # all zero for a problem that is solved
    agreement: Array  # (k,) of the residual with its preconditioned self


@kernel
@step
def conjugate_step(
    ops: Backend, state: Conjugate, product: Array, scales: Array, enough: Array
) -> tuple[Conjugate, Array]:
    """The next state, given Gram times `state.search`; and whether all problems are solved."""
    xp, (solution, residual, search, agreement) = ops.xp, state
    bent = search + product
    curvature = dots(ops, search, bent)
    moves = curvature > 0
    length = xp.where(moves, agreement / curvature, 0.0)[:, None]
    solution, residual = solution + length * search, residual - length * bent
    scaled = scales * residual
    renewed, goes_on = dots(ops, scaled, residual), moves & (dots(ops, residual, residual) > enough)
    search = xp.where(goes_on[:, None], scaled + (renewed / agreement)[:, None] * search, 0.0)
    return Conjugate(solution, residual, search, renewed), ~xp.any(goes_on)
