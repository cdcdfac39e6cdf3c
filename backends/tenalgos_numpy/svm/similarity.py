"""Matrices of kernel values between dense rows, and their weighted sums."""

from functools import partial

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.similarity import Form, Shape
from tenalgos_numpy import simd
from tenalgos_numpy.jit import compiled, unsigned
from tenalgos_numpy.simd import convert, fma
from tenalgos_numpy.svm.values import (
    Function,
    Probes,
    Room,
    fill_panel,
    function_of,
    in_panels,
    probes_of,
    values_at,
)
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import lanes


def kernel_matrices(
    ops: Backend, X: HostArray, left: HostArray, right: HostArray, shape: Shape, *, form: Form
) -> HostArray:
    values = simd.aligned((*left.shape, right.shape[1]), X.dtype)
    function = function_of(shape, form, X.dtype)
    probes = probes_of(X, left, np.ones(left.shape), function)
    size = left.shape[1]
    is_symmetric = left is right and size % simd.register_lanes(X.dtype) == 0
    seats = np.arange((size + 2 * simd.panel_lanes(X.dtype)) * is_symmetric, dtype=np.int32)
    in_panels(partial(_store, probes, function, seats, values), X, right, probes)
    return values


@compiled
def _store(
    probes: Probes,
    function: Function,
    seats: HostArray,
    values: HostArray,
    room: Room,
    start: int,
    stop: int,
) -> None:
    """Given `seats`, which count up, only the upper triangle is computed, and then mirrored."""
    n_lanes, square = lanes(room.panel), simd.lanes_of(simd.register_zeros(values))
    n_panels = (values.shape[2] + n_lanes - 1) // n_lanes
    for number in range(start, stop):
        p, turn = divmod(number, n_panels)
        # Short and long panels take turns, so that the threads' shares of a triangle are even.
        turn = n_panels - 1 - turn // 2 if turn % 2 else turn // 2
        _, first, exponents = fill_panel(room, function, p * n_panels + turn)
        count = min(first + n_lanes, probes.counts[p]) if len(seats) else probes.counts[p]
        for j in range(0, count, PROBES):
            a, b, c, d = values_at(room.panel, exponents, probes, p, j, function)
            for seat in range(j, min(j + PROBES, count)):
                simd.store_part(values, (p, seat, first), a)
                a, b, c = b, c, d
        for column in range(first, count if len(seats) else first, square):
            for row in range(0, first, square):
                simd.transpose_square(values[p], seats, row, column, values[p], row)


def kernel_sums(
    ops: Backend,
    X: HostArray,
    members: HostArray,
    probes: HostArray,
    weights: HostArray,
    shape: Shape,
    *,
    form: Form,
) -> HostArray:
    source, function = X, function_of(shape, form, X.dtype)
    if form.kind == "linear" and X.dtype == np.float64:  # one probe stands for all
        source = (weights[:, None, :] @ X[probes])[:, 0]
        probes, weights = np.arange(len(probes), dtype=np.int32)[:, None], np.ones((len(probes), 1))
    return weighted_sums(X, members, probes_of(source, probes, weights, function), function)


def weighted_sums(
    X: HostArray, members: HostArray, probes: Probes, function: Function
) -> HostArray:
    sums = np.empty(members.shape)
    in_panels(partial(_add, probes, function, sums), X, members, probes)
    return sums


@compiled
def _add(
    probes: Probes, function: Function, sums: HostArray, room: Room, start: int, stop: int
) -> None:
    for number in range(start, stop):
        p, first, exponents = fill_panel(room, function, number)
        total, weights = convert(simd.panel_zeros(room.panel), np.float64), probes.weights[p]
        for j in range(0, probes.counts[p], PROBES):
            a, b, c, d = values_at(room.panel, exponents, probes, p, j, function)
            total = fma(convert(a, np.float64), weights[unsigned(j)], total)
            total = fma(convert(b, np.float64), weights[unsigned(j + 1)], total)
            total = fma(convert(c, np.float64), weights[unsigned(j + 2)], total)
            total = fma(convert(d, np.float64), weights[unsigned(j + 3)], total)
        simd.store_part(sums, (p, first), total)
