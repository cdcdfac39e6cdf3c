"""A step of conjugate gradients, in three sweeps over each problem's vectors."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.conjugate import Conjugate, Scaling
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, inline
from tenalgos_numpy.simd import Vector, fma, lane_sum, lanes_of, load_part, row_zeros, store_part


@inline
def _scaled(scaling: Scaling, place: tuple[int, int], residual: Vector, last: float) -> Vector:
    centred = fma(load_part(scaling.means, place, residual), -last, residual)
    return load_part(scaling.scales, place, residual) * centred


@compiled
def _advance(
    state: Conjugate,
    product: HostArray,
    scaling: Scaling,
    enough: HostArray,
    first: int,
    end: int,
    new: Conjugate,
) -> bool:
    zero, width, any_goes_on = row_zeros(), product.shape[1], False
    for j in range(first, end):
        total = squares = renewed = shift = zero
        for at in range(0, width, lanes_of(zero)):
            search = load_part(state.search, (j, at), zero)
            total = fma(search, search + load_part(product, (j, at), zero), total)
        curvature = lane_sum(total)
        length = state.agreement[j] / curvature if curvature > 0 else 0.0
        last = state.residual[j, -1] - length * (state.search[j, -1] + product[j, -1])
        for at in range(0, width, lanes_of(zero)):
            search, place = load_part(state.search, (j, at), zero), (j, at)
            bent = search + load_part(product, place, zero)
            residual = fma(bent, -length, load_part(state.residual, place, zero))
            solution = fma(search, length, load_part(state.solution, place, zero))
            store_part(new.residual, place, residual)
            store_part(new.solution, place, solution)
            squares = fma(residual, residual, squares)
            scaled = _scaled(scaling, place, residual, last)
            renewed = fma(scaled, residual, renewed)
            shift = fma(scaled, load_part(scaling.means, place, zero), shift)
        new.agreement[j] = lane_sum(renewed) - last * lane_sum(shift)
        if curvature > 0 and lane_sum(squares) > enough[j]:
            kept, any_goes_on = new.agreement[j] / state.agreement[j], True
            for at in range(0, width, lanes_of(zero)):
                scaled = _scaled(scaling, (j, at), load_part(new.residual, (j, at), zero), last)
                search = fma(load_part(state.search, (j, at), zero), kept, scaled)
                store_part(new.search, (j, at), search)
            new.search[j, -1] -= lane_sum(shift)
        else:
            new.search[j] = 0
    return any_goes_on


def conjugate_step(
    ops: Backend, state: Conjugate, product: HostArray, scaling: Scaling, enough: HostArray
) -> tuple[Conjugate, bool]:
    (k, width), vectors = product.shape, np.empty((3, *product.shape))
    new = Conjugate(vectors[0], vectors[1], vectors[2], np.empty(k))
    state = Conjugate(*map(np.ascontiguousarray, state))
    product, scaling = np.ascontiguousarray(product), Scaling(*map(np.ascontiguousarray, scaling))
    going_on = threads.run(
        lambda some: _advance(state, product, scaling, enough, some.start, some.stop, new),
        threads.ranges(k, 64 * width, multiple=1),
    )
    return new, not any(going_on)
