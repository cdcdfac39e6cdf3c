"""Kernel values: the tile, ending in the kernel function and then a store or a weighted sum."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, Entries
from tenalgos.kernels.similarity import Form, Lines, Shape, Support, decisions_of, pairs_of_classes
from tenalgos_numpy import simd, threads, tile
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.powers import exp, exp2
from tenalgos_numpy.simd import Vector, convert, fma, load, store
from tenalgos_numpy.sweep import PROBES, Scores
from tenalgos_numpy.tile import lanes

_POLY, _SIGMOID, _RBF_BY_PRODUCTS, _RBF_BY_DIFFERENCES = range(4)
_VALUE_WORK = 16  # multiply-adds that a kernel value costs, apart from its features
_SPARSE_ROWS = 96  # whole panels on any CPU; a power of two would crowd a few sets of the cache


class _Function(NamedTuple):
    kind: int
    degree: int
    gamma: float  # for an RBF, of powers of two
    coef0: float
    origin: HostArray  # zeros, unless it is an RBF by products


class _Probes(NamedTuple):
    """Each problem's probes that have weight, and then some that have none, to fill a tile."""

    rows: HostArray  # (problems, probes, d), less the origin
    exponents: HostArray  # (problems, probes) -gamma |row|²
    weights: HostArray  # (problems, probes)
    seats: HostArray  # (problems, probes) where each was among the given ones
    counts: HostArray  # (problems,)


class _Room(NamedTuple):
    """The panel of one task, and the rows that it serves."""

    X: HostArray
    members: HostArray
    panel: HostArray
    ids: HostArray


def _function(shape: Shape, form: Form, dtype: Any) -> _Function:
    zeros = np.zeros(len(shape.origin), dtype)
    if form.kind == "linear":
        return _Function(_POLY, 1, 1.0, 0.0, zeros)
    if form.kind != "rbf":
        kind = _POLY if form.kind == "poly" else _SIGMOID
        return _Function(kind, form.degree, float(shape.gamma), float(shape.coef0), zeros)
    gamma = shape.gamma / math.log(2)
    if form.route == "products":
        return _Function(_RBF_BY_PRODUCTS, 0, gamma, 0.0, shape.origin.astype(dtype))
    return _Function(_RBF_BY_DIFFERENCES, 0, gamma, 0.0, zeros)


def _probes(X: HostArray, rows: HostArray, weights: HostArray, function: _Function) -> _Probes:
    shape = len(rows), rows.shape[1] + PROBES
    probes = _Probes(
        np.empty((*shape, X.shape[1]), X.dtype),
        np.empty(shape, X.dtype),
        np.empty(shape),
        np.empty(shape, np.int32),
        np.empty(len(rows), np.int64),
    )
    _gather(frozen(X), _plain(rows), _plain(weights), function, probes)
    return probes


def _plain(array: HostArray) -> HostArray:
    return frozen(np.ascontiguousarray(array))


@compiled
def _gather(
    X: HostArray, rows: HostArray, weights: HostArray, function: _Function, probes: _Probes
) -> None:
    like = simd.register_zeros(X)
    for p in range(len(rows)):
        count = 0
        for j in range(rows.shape[1]):
            probes.seats[p, count], probes.weights[p, count] = j, weights[p, j]
            count += weights[p, j] != 0
        probes.counts[p] = count
        for j in range(count, count + PROBES):
            probes.seats[p, j], probes.weights[p, j] = 0, 0.0
        for j in range(count + PROBES):
            row, squares = rows[p, probes.seats[p, j]], like
            for f in range(0, X.shape[1], simd.lanes_of(like)):
                part = simd.load_part(X, (row, f), like) - simd.load_part(function.origin, f, like)
                simd.store_part(probes.rows, (p, j, f), part)
                squares = fma(part, part, squares)
            probes.exponents[p, j] = -function.gamma * simd.lane_sum(squares)


def _in_panels(
    task: Callable[[_Room, int, int], None], X: HostArray, members: HostArray, probes: _Probes
) -> None:
    """Run `task(room, start, stop)` over the panels of all the problems' members."""
    X, members, n_lanes = frozen(X), _plain(members), simd.panel_lanes(X.dtype)
    n_probes = int(probes.counts.sum()) // len(members) + 2 * PROBES  # filling a panel counts too

    def of_panels(some: slice) -> None:
        panel = tile.panel_for(X.shape[1], X.dtype)
        task(_Room(X, members, panel, tile.new_ids(panel)), some.start, some.stop)

    n_panels = len(members) * -(-members.shape[1] // n_lanes)
    work = n_lanes * n_probes * (X.shape[1] + _VALUE_WORK)
    threads.run(of_panels, threads.ranges(n_panels, work, multiple=1))


@inline
def _fill(room: _Room, function: _Function, number: int) -> tuple[int, int, Vector]:
    """Put a panel in the lanes. Returns its problem, its first member and its exponents."""
    X, members, panel, ids = room
    n_lanes, width = lanes(panel), members.shape[1]
    p, first = divmod(number, (width + n_lanes - 1) // n_lanes)
    for lane in range(2 * n_lanes):
        ids[lane] = members[p, min(first * n_lanes + lane, width - 1)]
    tile.transpose(panel, X, ids, 0)
    squares = simd.panel_zeros(panel)
    if function.kind == _RBF_BY_PRODUCTS:
        for f in range(X.shape[1]):
            centered = load(panel, (f, 0), squares) - function.origin[f]
            store(panel, (f, 0), centered)
            squares = fma(centered, centered, squares)
    return p, first * n_lanes, squares * -function.gamma


@inline
def _of_product(products: Vector, function: _Function) -> Vector:
    base = fma(products, function.gamma, function.coef0)
    if function.kind == _SIGMOID:
        return 1 - 2 / (exp(base + base) + 1)
    power, degree = base * 0 + 1, function.degree
    while degree:
        power, base, degree = power * base if degree & 1 else power, base * base, degree >> 1
    return power


@inline
def _values(
    panel: HostArray, exponents: Vector, probes: _Probes, p: int, j: int, function: _Function
) -> Scores:
    """Against problem p's four probes from the j-th on."""
    rows, which = probes.rows[p], (unsigned(j), unsigned(j + 1), unsigned(j + 2), unsigned(j + 3))
    if function.kind == _RBF_BY_DIFFERENCES:
        a, b, c, d = tile.fused_squares(panel, rows, which)
        factor = -function.gamma
        a, b, c, d = a * factor, b * factor, c * factor, d * factor
    else:
        a, b, c, d = tile.products(panel, rows, which, 0, rows.shape[1])
        if function.kind != _RBF_BY_PRODUCTS:
            for _ in range(PROBES):
                a, b, c, d = b, c, d, _of_product(a, function)
            return a, b, c, d
        factor = 2 * function.gamma
        a = fma(a, factor, exponents + probes.exponents[p, which[0]])
        b = fma(b, factor, exponents + probes.exponents[p, which[1]])
        c = fma(c, factor, exponents + probes.exponents[p, which[2]])
        d = fma(d, factor, exponents + probes.exponents[p, which[3]])
    return exp2(a), exp2(b), exp2(c), exp2(d)


def kernel_matrices(
    ops: Backend, X: HostArray, left: HostArray, right: HostArray, shape: Shape, *, form: Form
) -> HostArray:
    values = simd.aligned((*left.shape, right.shape[1]), X.dtype)
    function = _function(shape, form, X.dtype)
    probes = _probes(X, left, np.ones(left.shape), function)
    size = left.shape[1]
    is_symmetric = left is right and size % simd.register_lanes(X.dtype) == 0
    seats = np.arange((size + 2 * simd.panel_lanes(X.dtype)) * is_symmetric, dtype=np.int32)
    _in_panels(partial(_store, probes, function, seats, values), X, right, probes)
    return values


@compiled
def _store(
    probes: _Probes,
    function: _Function,
    seats: HostArray,
    values: HostArray,
    room: _Room,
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
        _, first, exponents = _fill(room, function, p * n_panels + turn)
        count = min(first + n_lanes, probes.counts[p]) if len(seats) else probes.counts[p]
        for j in range(0, count, PROBES):
            a, b, c, d = _values(room.panel, exponents, probes, p, j, function)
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
    source, function = X, _function(shape, form, X.dtype)
    if form.kind == "linear" and X.dtype == np.float64:  # one probe stands for all
        source = (weights[:, None, :] @ X[probes])[:, 0]
        probes, weights = np.arange(len(probes), dtype=np.int32)[:, None], np.ones((len(probes), 1))
    return _sums(X, members, _probes(source, probes, weights, function), function)


def _sums(X: HostArray, members: HostArray, probes: _Probes, function: _Function) -> HostArray:
    sums = np.empty(members.shape)
    _in_panels(partial(_add, probes, function, sums), X, members, probes)
    return sums


@compiled
def _add(
    probes: _Probes, function: _Function, sums: HostArray, room: _Room, start: int, stop: int
) -> None:
    for number in range(start, stop):
        p, first, exponents = _fill(room, function, number)
        total, weights = convert(simd.panel_zeros(room.panel), np.float64), probes.weights[p]
        for j in range(0, probes.counts[p], PROBES):
            a, b, c, d = _values(room.panel, exponents, probes, p, j, function)
            total = fma(convert(a, np.float64), weights[unsigned(j)], total)
            total = fma(convert(b, np.float64), weights[unsigned(j + 1)], total)
            total = fma(convert(c, np.float64), weights[unsigned(j + 2)], total)
            total = fma(convert(d, np.float64), weights[unsigned(j + 3)], total)
        simd.store_part(sums, (p, first), total)


class _Shares(NamedTuple):
    """The weights that are not zero, and their pairs. Vector i has those from `bounds[i]` on."""

    weights: HostArray
    pairs: HostArray
    bounds: HostArray


def pair_decisions(
    ops: Backend, block: Block, support: Support, shape: Shape, *, form: Form, bounds: Any
) -> Any:
    (vectors, weights, intercepts), n_pairs = support, len(support.intercepts)
    X, function = ops.cast(block.values, vectors.dtype), _function(shape, form, vectors.dtype)
    members, every = (np.arange(len(rows), dtype=np.int32)[None, :] for rows in (X, vectors))
    if len(X) <= PROBES:  # too few rows to fill the lanes, so the vectors do
        probes, seats = _probes(X, members, np.ones(members.shape), function), np.empty(0, np.int32)
        values = np.empty((1, len(X), len(vectors)), X.dtype)
        _in_panels(partial(_store, probes, function, seats, values), vectors, every, probes)
        return decisions_of(ops, values[0], weights, intercepts, bounds=bounds)
    if n_pairs == 1:
        return (
            _sums(X, members, _probes(vectors, every, weights.T, function), function).T + intercepts
        )
    probes = _probes(vectors, every, np.ones(every.shape), function)
    shares, decisions = _shares(weights, bounds), np.empty((n_pairs, len(X)))

    def task(room: _Room, start: int, stop: int) -> None:
        totals = simd.aligned((n_pairs, room.panel.shape[1]), np.float64)
        _decide(room, start, stop, probes, function, shares, frozen(intercepts), totals, decisions)

    _in_panels(task, X, members, probes)
    return decisions.T


def _shares(weights: HostArray, bounds: tuple[int, ...]) -> _Shares:
    cells, k = np.flatnonzero(weights != 0), len(bounds) - 1
    vectors, columns = np.divmod(cells, k - 1)
    pairs = pairs_of_classes(k)[np.searchsorted(bounds, vectors, "right") - 1, columns]
    return _Shares(
        weights.take(cells), pairs, np.searchsorted(vectors, np.arange(len(weights) + 1))
    )


@compiled
def _decide(
    room: _Room,
    start: int,
    stop: int,
    probes: _Probes,
    function: _Function,
    shares: _Shares,
    intercepts: HostArray,
    totals: HostArray,
    decisions: HostArray,
) -> None:
    like = convert(simd.panel_zeros(room.panel), np.float64)
    for number in range(start, stop):
        _, first, exponents = _fill(room, function, number)
        for pair in range(len(totals)):
            store(totals, (pair, 0), like + intercepts[pair])
        for j in range(0, probes.counts[0], PROBES):
            a, b, c, d = _values(room.panel, exponents, probes, 0, j, function)
            for vector in range(j, min(j + PROBES, probes.counts[0])):
                values = convert(a, np.float64)
                for share in range(shares.bounds[vector], shares.bounds[vector + 1]):
                    at = shares.pairs[share], 0
                    store(totals, at, fma(values, shares.weights[share], load(totals, at, like)))
                a, b, c = b, c, d
        for pair in range(len(totals)):
            simd.store_part(decisions, (pair, first), load(totals, (pair, 0), like))


def sparse_kernel_rows(
    ops: Backend,
    entries: Entries,
    norms: HostArray,
    probes: Lines,
    shape: Shape,
    *,
    form: Form,
    dtype: Any,
) -> HostArray:
    """Products take only the pairs of entries that share a feature. Then rows go in the lanes."""
    function, n_probes = (
        _function(shape, Form(form.kind, form.degree), np.float64),
        len(probes.norms),
    )
    cells = np.flatnonzero(probes.values != 0)
    line_ends = n_probes * np.arange(len(probes.values) + 1)
    lines = Entries(probes.values.take(cells), cells % n_probes, np.searchsorted(cells, line_ends))
    entries, probes = Entries(*map(_plain, entries)), Lines(*map(_plain, probes))
    values = np.empty((n_probes, len(norms)), dtype)

    def task(some: slice) -> None:
        products = simd.aligned((n_probes, _SPARSE_ROWS), np.float64)
        _store_sparse(
            entries, _plain(norms), probes, lines, function, some.start, some.stop, products, values
        )

    threads.run(task, threads.ranges(len(norms), 4 * _VALUE_WORK * n_probes, _SPARSE_ROWS))
    return values


@compiled
def _store_sparse(
    entries: Entries,
    norms: HostArray,
    probes: Lines,
    lines: Entries,
    function: _Function,
    start: int,
    stop: int,
    products: HostArray,
    values: HostArray,
) -> None:
    like = simd.panel_zeros(products)
    for first in range(start, stop, _SPARSE_ROWS):
        count = min(_SPARSE_ROWS, stop - first)
        products.fill(0)
        for seat in range(count):
            row = first + seat
            for entry in range(unsigned(entries.bounds[row]), unsigned(entries.bounds[row + 1])):
                line, cell = (
                    probes.of_feature[unsigned(entries.columns[entry])],
                    entries.data[entry],
                )
                for at in range(unsigned(lines.bounds[line]), unsigned(lines.bounds[line + 1])):
                    products[unsigned(lines.columns[at]), unsigned(seat)] += cell * lines.data[at]
        for probe in range(len(values)):
            for seat in range(0, count, simd.lanes_of(like)):
                found = load(products, (probe, seat), like)
                if function.kind == _RBF_BY_PRODUCTS:
                    squares = simd.load_part(norms, first + seat, like) + probes.norms[probe]
                    found = exp2(simd.minimum(fma(found, -2.0, squares) * -function.gamma, 0))
                else:
                    found = _of_product(found, function)
                simd.store_part(values, (probe, first + seat), found)
