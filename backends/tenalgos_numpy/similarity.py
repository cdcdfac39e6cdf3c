"""Kernel values: the tile, ending in the kernel function and then a store or a weighted sum.

An RBF always goes by differences, which cannot cancel.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.similarity import Form, Shape, Support
from tenalgos_numpy import simd, threads, tile
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.powers import exp, exp2
from tenalgos_numpy.simd import Vector, convert, fma, load, store
from tenalgos_numpy.tile import PROBES, Scores, four_from, lanes

_POLY, _SIGMOID, _RBF = range(3)
_VALUE_WORK = 16  # multiply-adds that a kernel value costs, apart from its features


class _Function(NamedTuple):
    kind: int
    degree: int
    gamma: float
    coef0: float


class _Room(NamedTuple):
    """What one task works in."""

    panel: HostArray
    ids: HostArray


def _function(shape: Shape, form: Form) -> _Function:
    if form.kind == "linear":
        return _Function(_POLY, 1, 1.0, 0.0)
    kind = {"poly": _POLY, "sigmoid": _SIGMOID, "rbf": _RBF}[form.kind]
    return _Function(kind, form.degree, float(shape.gamma), float(shape.coef0))


def _room(n_features: int, dtype: Any) -> _Room:
    panel = tile.panel_for(n_features, dtype)
    return _Room(panel, tile.new_ids(panel))


def _in_panels(task: Callable[[int, int], None], members: HostArray, dtype: Any, work: int) -> None:
    """Run `task(start, stop)` over the panels of all problems, at `work` for each member."""
    n_lanes = simd.panel_lanes(dtype)
    n_panels = len(members) * -(-members.shape[1] // n_lanes)
    parts = threads.ranges(n_panels, n_lanes * work, multiple=1)
    threads.run(lambda some: task(some.start, some.stop), parts)


@inline
def _fill(room: _Room, X: HostArray, members: HostArray, number: int) -> tuple[int, int]:
    """Put the panel with the given number in the lanes. Returns its problem and first member."""
    n_lanes, width = lanes(room.panel), members.shape[1]
    p, first = divmod(number, (width + n_lanes - 1) // n_lanes)
    for lane in range(2 * n_lanes):
        room.ids[lane] = members[p, min(first * n_lanes + lane, width - 1)]
    tile.transpose(room.panel, X, room.ids, 0)
    return p, first * n_lanes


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
def _values(panel: HostArray, probes: HostArray, which: Any, function: _Function) -> Scores:
    if function.kind == _RBF:
        a, b, c, d = tile.fused_squares(panel, probes, which)
        factor = -function.gamma / math.log(2)
        return exp2(a * factor), exp2(b * factor), exp2(c * factor), exp2(d * factor)
    a, b, c, d = tile.products(panel, probes, which, 0, probes.shape[1])
    for _ in range(PROBES):
        a, b, c, d = b, c, d, _of_product(a, function)
    return a, b, c, d


@inline
def _rows_at(rows: HostArray, seats: Any) -> Any:
    a, b, c, d = rows[seats[0]], rows[seats[1]], rows[seats[2]], rows[seats[3]]
    return unsigned(a), unsigned(b), unsigned(c), unsigned(d)


def kernel_matrices(
    ops: Backend, X: HostArray, left: HostArray, right: HostArray, shape: Shape, *, form: Form
) -> HostArray:
    X, left, right = (frozen(ops.contiguous(array)) for array in (X, left, right))
    values, function = simd.aligned((*left.shape, right.shape[1]), X.dtype), _function(shape, form)

    def task(start: int, stop: int) -> None:
        _matrices(X, left, right, function, start, stop, _room(X.shape[1], X.dtype), values)

    _in_panels(task, right, X.dtype, left.shape[1] * (X.shape[1] + _VALUE_WORK))
    return values


@compiled
def _matrices(
    X: HostArray,
    left: HostArray,
    right: HostArray,
    function: _Function,
    start: int,
    stop: int,
    room: _Room,
    values: HostArray,
) -> None:
    for number in range(start, stop):
        p, first = _fill(room, X, right, number)
        for j in range(0, left.shape[1], PROBES):
            seats = four_from(left[p], j)
            a, b, c, d = _values(room.panel, X, _rows_at(left[p], seats), function)
            for seat in seats:
                simd.store_part(values, (p, seat, first), a)
                a, b, c = b, c, d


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
    X, members = frozen(ops.contiguous(X)), frozen(ops.contiguous(members))
    sums, function, source = np.empty(members.shape), _function(shape, form), X
    if form.kind == "linear" and X.dtype == np.float64:  # one probe stands for all
        source = frozen(np.einsum("pj,pjf->pf", weights, X[probes]))
        probes, weights = np.arange(len(probes), dtype=np.int32)[:, None], np.ones((len(probes), 1))
    terms = _nonzero_terms(ops, probes, weights)

    def task(start: int, stop: int) -> None:
        _sums(X, members, source, terms, function, start, stop, _room(X.shape[1], X.dtype), sums)

    n_terms = int(terms.counts.sum()) // len(members) + 2 * PROBES  # filling a panel counts too
    _in_panels(task, members, X.dtype, n_terms * (X.shape[1] + _VALUE_WORK))
    return sums


class _Terms(NamedTuple):
    """Each problem's probes that have weight, and then three more that have none."""

    probes: HostArray
    weights: HostArray
    counts: HostArray


def _nonzero_terms(ops: Backend, probes: HostArray, weights: HostArray) -> _Terms:
    shape = len(probes), probes.shape[1] + PROBES - 1
    terms = _Terms(np.empty(shape, np.int32), np.empty(shape), np.empty(len(probes), np.int64))
    _compress(frozen(ops.contiguous(probes)), frozen(ops.contiguous(weights)), terms)
    return terms


@compiled
def _compress(probes: HostArray, weights: HostArray, terms: _Terms) -> None:
    for p in range(len(probes)):
        count = 0
        for j in range(probes.shape[1]):
            terms.probes[p, count], terms.weights[p, count] = probes[p, j], weights[p, j]
            count += weights[p, j] != 0
        for j in range(count, count + PROBES - 1):
            terms.probes[p, j], terms.weights[p, j] = probes[p, 0], 0.0
        terms.counts[p] = count


@inline
def _add_four(total: Vector, values: Scores, weights: HostArray, j: int) -> Vector:
    total = fma(convert(values[0], np.float64), weights[j], total)
    total = fma(convert(values[1], np.float64), weights[j + 1], total)
    total = fma(convert(values[2], np.float64), weights[j + 2], total)
    return fma(convert(values[3], np.float64), weights[j + 3], total)


@compiled
def _sums(
    X: HostArray,
    members: HostArray,
    source: HostArray,
    terms: _Terms,
    function: _Function,
    start: int,
    stop: int,
    room: _Room,
    sums: HostArray,
) -> None:
    for number in range(start, stop):
        p, first = _fill(room, X, members, number)
        total = convert(simd.panel_zeros(room.panel), np.float64)
        for j in range(0, terms.counts[p], PROBES):
            which = _rows_at(terms.probes[p], (j, j + 1, j + 2, j + 3))
            total = _add_four(
                total, _values(room.panel, source, which, function), terms.weights[p], j
            )
        simd.store_part(sums, (p, first), total)


def pair_decisions(
    ops: Backend, block: Block, support: Support, shape: Shape, *, form: Form, bounds: Any
) -> HostArray:
    vectors, function = frozen(support.vectors), _function(shape, form)
    support = Support(vectors, frozen(support.weights), frozen(support.intercepts))
    rows, n_pairs = frozen(ops.cast(block.values, vectors.dtype)), len(support.intercepts)
    members, decisions = (
        np.arange(len(rows), dtype=np.int32)[None, :],
        np.empty((n_pairs, len(rows))),
    )
    classes = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))

    def task(start: int, stop: int) -> None:
        room = _room(rows.shape[1], rows.dtype)
        totals = simd.aligned((n_pairs, room.panel.shape[1]), np.float64)
        _decide(rows, members, support, classes, function, start, stop, room, totals, decisions)

    _in_panels(task, members, rows.dtype, len(vectors) * (rows.shape[1] + _VALUE_WORK))
    return decisions.T


@compiled
def _decide(
    rows: HostArray,
    members: HostArray,
    support: Support,
    classes: HostArray,
    function: _Function,
    start: int,
    stop: int,
    room: _Room,
    totals: HostArray,
    decisions: HostArray,
) -> None:
    vectors, weights, intercepts = support
    like, k = convert(simd.panel_zeros(room.panel), np.float64), weights.shape[1] + 1
    for number in range(start, stop):
        _, first = _fill(room, rows, members, number)
        for pair in range(len(totals)):
            store(totals, (pair, 0), like + intercepts[pair])
        for j in range(0, len(vectors), PROBES):
            a, b, c, d = _values(room.panel, vectors, four_from(vectors, j), function)
            for vector in range(j, min(j + PROBES, len(vectors))):
                own, values = classes[vector], convert(a, np.float64)
                for column in range(k - 1):
                    if weights[vector, column] != 0:
                        lower, higher = (column, own) if column < own else (own, column + 1)
                        at = lower * (2 * k - lower - 3) // 2 + higher - 1, 0
                        store(
                            totals, at, fma(values, weights[vector, column], load(totals, at, like))
                        )
                a, b, c = b, c, d
        for pair in range(len(totals)):
            simd.store_part(decisions, (pair, first), load(totals, (pair, 0), like))


def stored_matrices(ops: Backend, table: HostArray, left: HostArray, right: HostArray) -> HostArray:
    table, left, right = (frozen(ops.contiguous(array)) for array in (table, left, right))
    values = simd.aligned((*left.shape, right.shape[1]), table.dtype)
    threads.run(
        lambda some: _gather(table, left, right, some.start, some.stop, values),
        threads.ranges(left.size, 128 * right.shape[1], multiple=1),
    )
    return values


@compiled
def _gather(
    table: HostArray, left: HostArray, right: HostArray, start: int, stop: int, values: HostArray
) -> None:
    for number in range(start, stop):
        p, i = divmod(number, left.shape[1])
        row = table[left[p, i]]
        for j in range(right.shape[1]):
            values[p, i, j] = row[unsigned(right[p, j])]


def stored_sums(
    ops: Backend, table: HostArray, members: HostArray, probes: HostArray, weights: HostArray
) -> HostArray:
    table, members = frozen(ops.contiguous(table)), frozen(ops.contiguous(members))
    terms, sums = _nonzero_terms(ops, probes, weights), np.zeros(members.shape)
    threads.run(
        lambda some: _add_rows(table, members, terms, some.start, some.stop, sums),
        threads.ranges(members.size, 64 * int(terms.counts.sum()) // len(members)),
    )
    return sums


@compiled
def _add_rows(
    table: HostArray, members: HostArray, terms: _Terms, start: int, stop: int, sums: HostArray
) -> None:
    """For the members from `start` to `stop`, counted through all the problems."""
    width = members.shape[1]
    for p in range(start // width, (stop + width - 1) // width):
        first, last, weights = (
            max(start - p * width, 0),
            min(stop - p * width, width),
            terms.weights[p],
        )
        for j in range(0, terms.counts[p], PROBES):
            a, b, c, d = _rows_at(terms.probes[p], (j, j + 1, j + 2, j + 3))
            u, v, w, x = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
            for i in range(unsigned(first), unsigned(last)):
                at = unsigned(members[p, i])
                sums[p, i] += (u * table[a, at] + v * table[b, at]) + (
                    w * table[c, at] + x * table[d, at]
                )
