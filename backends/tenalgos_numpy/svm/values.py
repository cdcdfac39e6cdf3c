"""Kernel values: the tile, ending in the kernel function. Members are its rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.similarity import Form, Shape
from tenalgos_numpy import simd, threads, tile
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.powers import exp, exp2_of_small
from tenalgos_numpy.simd import Vector, fma, load, store
from tenalgos_numpy.svm.packing import UNPACKED, Packing, pack, packed_products, pays_to_pack
from tenalgos_numpy.sweep import PROBES, Scores
from tenalgos_numpy.tile import lanes

_POLY, _SIGMOID, RBF_BY_PRODUCTS, _RBF_BY_DIFFERENCES = range(4)
VALUE_WORK = 16  # multiply-adds that a kernel value costs, apart from its features


class Function(NamedTuple):
    kind: int
    degree: int
    gamma: float  # for an RBF, of powers of two
    coef0: float
    origin: HostArray  # zeros, unless it is an RBF by products


class Probes(NamedTuple):
    """Each problem's probes that have weight, and then some that have none, to fill a tile."""

    rows: HostArray  # (problems, probes, d); for an RBF by products, 2 gamma (row - origin)
    exponents: HostArray  # (problems, probes) -gamma |row|²
    weights: HostArray  # (problems, probes)
    seats: HostArray  # (problems, probes) where each was among the given ones
    counts: HostArray  # (problems,)
    packing: Packing  # of `rows`, if they are mostly zeros


class Room(NamedTuple):
    """The panel of one task, and the rows that it serves."""

    X: HostArray
    members: HostArray
    panel: HostArray
    ids: HostArray


def function_of(shape: Shape, form: Form, dtype: Any) -> Function:
    zeros = np.zeros(len(shape.origin), dtype)
    if form.kind == "linear":
        return Function(_POLY, 1, 1.0, 0.0, zeros)
    if form.kind != "rbf":
        kind = _POLY if form.kind == "poly" else _SIGMOID
        return Function(kind, form.degree, float(shape.gamma), float(shape.coef0), zeros)
    gamma = shape.gamma / math.log(2)
    if form.route == "products":
        return Function(RBF_BY_PRODUCTS, 0, gamma, 0.0, shape.origin.astype(dtype))
    return Function(_RBF_BY_DIFFERENCES, 0, gamma, 0.0, zeros)


def probes_of(X: HostArray, rows: HostArray, weights: HostArray, function: Function) -> Probes:
    shape = len(rows), rows.shape[1] + PROBES
    probes = Probes(
        np.empty((*shape, X.shape[1]), X.dtype),
        np.empty(shape, X.dtype),
        np.empty(shape),
        np.empty(shape, np.int32),
        np.empty(len(rows), np.int64),
        UNPACKED,
    )
    filled_share = _gather(frozen(X), plain(rows), plain(weights), function, probes)
    if function.kind != _RBF_BY_DIFFERENCES and pays_to_pack(X.shape[1], filled_share):
        return probes._replace(packing=pack(probes.rows, probes.counts))
    return probes


def plain(array: HostArray) -> HostArray:
    return frozen(np.ascontiguousarray(array))


@compiled
def _gather(
    X: HostArray, rows: HostArray, weights: HostArray, function: Function, probes: Probes
) -> float:
    """Returns the share of their cells that are not 0."""
    like, n_filled, n_cells = simd.register_zeros(X), 0, 0
    factor = 2 * function.gamma if function.kind == RBF_BY_PRODUCTS else 1.0
    for p in range(len(rows)):
        count = 0
        for j in range(rows.shape[1]):
            probes.seats[p, count], probes.weights[p, count] = j, weights[p, j]
            count += weights[p, j] != 0
        probes.counts[p], n_cells = count, n_cells + (count + PROBES) * X.shape[1]
        for j in range(count, count + PROBES):
            probes.seats[p, j], probes.weights[p, j] = 0, 0.0
        for j in range(count + PROBES):
            row, squares = rows[p, probes.seats[p, j]], like
            for f in range(0, X.shape[1], simd.lanes_of(like)):
                part = simd.load_part(X, (row, f), like) - simd.load_part(function.origin, f, like)
                simd.store_part(probes.rows, (p, j, f), part * factor)
                squares = fma(part, part, squares)
                n_filled += simd.count_true(simd.absolute(part) > 0)
            probes.exponents[p, j] = -function.gamma * simd.lane_sum(squares)
    return n_filled / n_cells


def in_panels(
    task: Callable[[Room, int, int], None], X: HostArray, members: HostArray, probes: Probes
) -> None:
    """Run `task(room, start, stop)` over the panels of all the problems' members."""
    X, members, n_lanes = frozen(X), plain(members), simd.panel_lanes(X.dtype)
    n_probes = int(probes.counts.sum()) // len(members) + 2 * PROBES  # filling a panel counts too
    work = n_lanes * n_probes * (X.shape[1] + VALUE_WORK)

    def of_panels(some: slice) -> None:
        panel = tile.panel_for(X.shape[1], X.dtype)
        room = Room(X, members, panel, tile.new_ids(panel))
        for step in threads.steps(some, work):
            task(room, step.start, step.stop)

    n_panels = len(members) * -(-members.shape[1] // n_lanes)
    threads.run(of_panels, threads.ranges(n_panels, work, multiple=1))


@inline
def fill_panel(room: Room, function: Function, number: int) -> tuple[int, int, Vector]:
    """Put a panel in the lanes. Returns its problem, its first member and its exponents."""
    X, members, panel, ids = room
    n_lanes, width = lanes(panel), members.shape[1]
    p, first = divmod(number, (width + n_lanes - 1) // n_lanes)
    for lane in range(2 * n_lanes):
        ids[lane] = members[p, min(first * n_lanes + lane, width - 1)]
    tile.transpose(panel, X, ids, 0)
    squares = simd.panel_zeros(panel)
    if function.kind == RBF_BY_PRODUCTS:
        for f in range(X.shape[1]):
            centered = load(panel, (f, 0), squares) - function.origin[f]
            store(panel, (f, 0), centered)
            squares = fma(centered, centered, squares)
    return p, first * n_lanes, squares * -function.gamma


@inline
def of_product(products: Vector, function: Function) -> Vector:
    base = fma(products, function.gamma, function.coef0)
    if function.kind == _SIGMOID:
        return 1 - 2 / (exp(base + base) + 1)
    power, degree = base * 0 + 1, function.degree
    while degree:
        power, base, degree = power * base if degree & 1 else power, base * base, degree >> 1
    return power


@inline
def values_at(
    panel: HostArray, exponents: Vector, probes: Probes, p: int, j: int, function: Function
) -> Scores:
    """Against problem p's four probes from the j-th on."""
    rows, which = probes.rows[p], (unsigned(j), unsigned(j + 1), unsigned(j + 2), unsigned(j + 3))
    if function.kind == _RBF_BY_DIFFERENCES:
        a, b, c, d = tile.fused_squares(panel, rows, which)
        factor = -function.gamma
        a, b, c, d = a * factor, b * factor, c * factor, d * factor
    else:
        if len(probes.packing.lengths):
            a, b, c, d = packed_products(panel, rows, probes.packing, p, which)
        else:
            a, b, c, d = tile.products(panel, rows, which, 0, rows.shape[1])
        if function.kind != RBF_BY_PRODUCTS:
            for _ in range(PROBES):
                a, b, c, d = b, c, d, of_product(a, function)
            return a, b, c, d
        a = a + (exponents + probes.exponents[p, which[0]])
        b = b + (exponents + probes.exponents[p, which[1]])
        c = c + (exponents + probes.exponents[p, which[2]])
        d = d + (exponents + probes.exponents[p, which[3]])
    return exp2_of_small(a), exp2_of_small(b), exp2_of_small(c), exp2_of_small(d)
