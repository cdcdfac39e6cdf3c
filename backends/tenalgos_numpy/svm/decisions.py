"""Every pair's decision value, in one pass over the support vectors."""

from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.similarity import Form, Shape, Support, pairs_of_classes
from tenalgos_numpy import simd
from tenalgos_numpy.jit import compiled, frozen
from tenalgos_numpy.simd import convert, fma, load, store
from tenalgos_numpy.svm.similarity import weighted_sums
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


class _Shares(NamedTuple):
    """The weights that are not zero, and their pairs. Vector i has those from `bounds[i]` on."""

    weights: HostArray
    pairs: HostArray
    bounds: HostArray


def pair_decisions(
    ops: Backend,
    block: Block,
    support: Support,
    shape: Shape,
    *,
    form: Form,
    bounds: tuple[int, ...],
) -> HostArray:
    function, probes, shares = _prepared(support, shape, form, bounds)
    X, intercepts = ops.cast(block.values, support.vectors.dtype), frozen(support.intercepts)
    members = np.arange(len(X), dtype=np.int32)[None, :]
    if len(intercepts) == 1:
        return np.add(weighted_sums(X, members, probes, function).T, intercepts)
    decisions = np.empty((len(intercepts), len(X)))

    def task(room: Room, start: int, stop: int) -> None:
        totals = simd.aligned((len(intercepts), room.panel.shape[1]), np.float64)
        _decide(room, start, stop, probes, function, shares, intercepts, totals, decisions)

    in_panels(task, X, members, probes)
    return decisions.T


def _prepared(
    support: Support, shape: Shape, form: Form, bounds: tuple[int, ...]
) -> tuple[Function, Probes, _Shares]:
    """Making these takes longer than a small query does, so they are kept."""
    vectors, weights, _, scratch = support
    if (kept := scratch.get("probes")) is None:
        function, every = function_of(shape, form, vectors.dtype), np.arange(len(vectors))[None, :]
        factors = weights.T if len(bounds) == 3 else np.ones(every.shape)
        probes = probes_of(vectors, every.astype(np.int32), factors, function)
        shares = _shares(weights, bounds)
        arrays = probes.rows, probes.exponents, probes.weights, probes.seats, *probes.packing
        kept = function, probes, shares
        scratch.keep("probes", kept, sum(array.nbytes for array in (*arrays, *shares)))
    return kept  # type: ignore[no-any-return]


def _shares(weights: HostArray, bounds: tuple[int, ...]) -> _Shares:
    cells, k = np.flatnonzero(weights != 0), len(bounds) - 1
    vectors, columns = np.divmod(cells, k - 1)
    pairs = pairs_of_classes(k)[np.searchsorted(bounds, vectors, "right") - 1, columns]
    return _Shares(
        weights.take(cells), pairs, np.searchsorted(vectors, np.arange(len(weights) + 1))
    )


@compiled
def _decide(
    room: Room,
    start: int,
    stop: int,
    probes: Probes,
    function: Function,
    shares: _Shares,
    intercepts: HostArray,
    totals: HostArray,
    decisions: HostArray,
) -> None:
    like = convert(simd.panel_zeros(room.panel), np.float64)
    for number in range(start, stop):
        _, first, exponents = fill_panel(room, function, number)
        for pair in range(len(totals)):
            store(totals, (pair, 0), like + intercepts[pair])
        for j in range(0, probes.counts[0], PROBES):
            a, b, c, d = values_at(room.panel, exponents, probes, 0, j, function)
            for vector in range(j, min(j + PROBES, probes.counts[0])):
                values = convert(a, np.float64)
                for share in range(shares.bounds[vector], shares.bounds[vector + 1]):
                    at = shares.pairs[share], 0
                    store(totals, at, fma(values, shares.weights[share], load(totals, at, like)))
                a, b, c = b, c, d
        for pair in range(len(totals)):
            simd.store_part(decisions, (pair, first), load(totals, (pair, 0), like))
