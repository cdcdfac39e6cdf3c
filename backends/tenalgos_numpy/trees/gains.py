"""The gains of all cuts in one node's part of a list.

Running sums are scalar, and the gains at all cuts are then found in vectors. Where a node has two
classes, or a number to predict, the lanes hold cuts; where it has more classes, they hold those.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels import criteria
from tenalgos.kernels.criteria import LIGHTEST_SIDE
from tenalgos.kernels.splits import Limits
from tenalgos_numpy import simd
from tenalgos_numpy.jit import inline, unsigned
from tenalgos_numpy.powers import log
from tenalgos_numpy.simd import (
    Vector,
    convert,
    fill,
    lanes_of,
    load,
    maximum,
    store,
    where,
)

_FEW_CLASSES = 6  # with fewer, too many lanes would take logarithms of nothing

_squared_error = inline(criteria.squared_error)
_information = inline(criteria.information(log, maximum))


class Level(NamedTuple):
    bounds: HostArray
    # (outputs, cases, 1 or 2). With more than two classes at the node, the number of the case's
    # among those; else its weight times 0 or 1, or times its target less the node's mean. Then its
    # weight, unless all are 1.
    terms: HostArray
    n_classes: HostArray  # (outputs, nodes), and 2 for a number
    floors: HostArray
    limits: Limits
    margin: float
    is_entropy: bool
    n_terms: float  # that one running sum stands for: two classes have equal squared errors
    missing: int


class Buffers(NamedTuple):
    """For each place in one node's part of a list."""

    left: HostArray  # the weight up to and including it
    sums: HostArray
    labels: HostArray
    weights: HostArray
    gains: HostArray  # over the weight of both sides


@inline
def _weight_of(terms: HostArray, case: Any) -> Any:
    return terms[case, 1] if terms.shape[1] == 2 else 1.0


@inline
def run_up(terms: HostArray, leading: HostArray, listed: HostArray, buffers: Buffers) -> None:
    """Write the running weights and the running sums of the terms."""
    left, sums, weight, total = buffers.left, buffers.sums, 0.0, 0.0
    for case in leading:
        weight, total = weight + _weight_of(terms, case), total + terms[case, 0]
    if terms.shape[1] == 2:
        for i in range(unsigned(0), unsigned(len(listed))):
            case = unsigned(listed[i])
            weight, total = weight + terms[case, 1], total + terms[case, 0]
            left[i], sums[i] = weight, total
        return
    for i in range(unsigned(0), unsigned(len(listed))):
        total += terms[unsigned(listed[i]), 0]
        sums[i] = total
    counts = convert(simd.lane_numbers(simd.pair_zeros(left)), np.float64) + (weight + 1)
    for at in range(0, len(listed), lanes_of(counts)):
        store(left, at, counts + at)


@inline
def _sides_at(at: int, unit: float, mean: float, buffers: Buffers) -> tuple[Vector, Vector, Vector]:
    """The excess and the two sides' shares of the weight, for a vector of cuts."""
    like = simd.pair_zeros(buffers.left)
    share = load(buffers.left, at, like) * unit
    excess = load(buffers.sums, at, like) * unit - share * mean
    return excess, maximum(share, LIGHTEST_SIDE), maximum(1 - share, LIGHTEST_SIDE)


@inline
def may_reach(
    gain: float, at: int, unit: float, mean: float, level: Level, buffers: Buffers
) -> bool:
    """False if all of `gains_at` are surely under `gain`. It needs no division or logarithm.

    The information gained is at most the chi-squared statistic.
    """
    excess, left, right = _sides_at(at, unit, mean, buffers)
    bar = 0.999 * gain * (mean * (1 - mean) if level.is_entropy else 1 / level.n_terms)
    return bool(simd.unset_bits(excess * excess < left * right * bar))


@inline
def gains_at(at: int, unit: float, mean: float, level: Level, buffers: Buffers) -> Vector:
    """Of a vector of cuts, from the running sums of one number or of one of two classes."""
    like, (excess, left, right) = simd.pair_zeros(buffers.left), _sides_at(at, unit, mean, buffers)
    if level.is_entropy:
        gains = _information(excess, like + mean, left, right)
        return gains + _information(0 - excess, like + (1 - mean), left, right)
    return _squared_error(excess, left, right) * level.n_terms


@inline
def sum_gains(
    level: Level,
    node: int,
    leading: HostArray,
    listed: HostArray,
    ranks: HostArray,
    buffers: Buffers,
) -> None:
    """Write the gain of every cut, over all outputs and classes."""
    like, last = simd.pair_zeros(buffers.gains), len(listed) - 1
    buffers.gains[: len(listed) + lanes_of(like)] = 0
    for output in range(len(level.terms)):
        terms, n_classes = level.terms[output], level.n_classes[output, node]
        if n_classes > 2:
            _gains_of_classes(terms, level, leading, listed, ranks, n_classes, buffers)
        elif n_classes == 2:
            run_up(terms, leading, listed, buffers)
            unit = 1 / buffers.left[last]
            for at in range(0, last, lanes_of(like)):
                gains = gains_at(at, unit, buffers.sums[last] * unit, level, buffers)
                store(buffers.gains, at, load(buffers.gains, at, like) + gains)


@inline
def _gains_of_classes(
    terms: HostArray,
    level: Level,
    leading: HostArray,
    listed: HostArray,
    ranks: HostArray,
    n_classes: int,
    buffers: Buffers,
) -> None:
    """Add the gains of more than two classes."""
    labels, weights, weight = buffers.labels, buffers.weights, 0.0
    for i in range(len(leading)):  # these wait behind the others
        labels[len(listed) + i] = terms[leading[i], 0]
        weights[len(listed) + i] = _weight_of(terms, leading[i])
        weight += weights[len(listed) + i]
    for i in range(unsigned(0), unsigned(len(listed))):
        case = unsigned(listed[i])
        labels[i], weights[i] = terms[case, 0], _weight_of(terms, case)
        weight += weights[i]
        buffers.left[i] = weight
    if level.is_entropy and n_classes < _FEW_CLASSES:
        for label in range(n_classes):
            _add_entropy_of(label, ranks, len(leading), buffers)
        return
    few, many, first = simd.register_zeros(labels), simd.pair_zeros(labels), 0
    while n_classes - first > lanes_of(few):
        _add_classes(many, first, ranks, len(leading), level.is_entropy, buffers)
        first += lanes_of(many)
    if first < n_classes:
        _add_classes(few, first, ranks, len(leading), level.is_entropy, buffers)


@inline
def _add_entropy_of(label: int, ranks: HostArray, n_leading: int, buffers: Buffers) -> None:
    """Add one class's terms, with cuts in the lanes."""
    (lefts, sums, labels, weights, gains), n, total = buffers, len(ranks), 0.0
    for i in range(n, n + n_leading):
        total += weights[i] * (labels[i] == label)
    for i in range(unsigned(0), unsigned(n)):
        sums[i] = total = total + weights[i] * (labels[i] == label)
    like, unit = simd.pair_zeros(gains), 1 / lefts[n - 1]
    for at in range(0, n - 1, lanes_of(like)):
        if ranks[unsigned(at)] != ranks[unsigned(min(at + lanes_of(like), n - 1))]:
            excess, left, right = _sides_at(at, unit, total * unit, buffers)
            store(
                gains,
                at,
                load(gains, at, like) + _information(excess, like + total * unit, left, right),
            )


@inline
def _add_classes(
    zero: Vector, first: int, ranks: HostArray, n_leading: int, is_entropy: bool, buffers: Buffers
) -> None:
    """Add the terms of one vector of classes, at each cut."""
    (lefts, _, labels, weights, gains), n = buffers, len(ranks)
    classes = convert(simd.lane_numbers(zero), np.float64) + first
    running = zero
    unit = 1 / lefts[n - 1]
    for i in range(n, n + n_leading):
        running = running + where(classes == labels[i], fill(weights[i], zero), 0)
    totals = running
    for i in range(unsigned(0), unsigned(n)):
        totals = totals + where(classes == labels[i], fill(weights[i], zero), 0)
    means = totals * unit
    for i in range(unsigned(0), unsigned(n - 1)):
        running = running + where(classes == labels[i], fill(weights[i], zero), 0)
        if ranks[i] != ranks[i + unsigned(1)]:
            share = lefts[i] * unit
            excess = running * unit - means * share
            left = max(share, LIGHTEST_SIDE)
            right = max(1 - share, LIGHTEST_SIDE)
            terms = (
                _information(excess, means, left, right)
                if is_entropy
                else _squared_error(excess, left, right)
            )
            gains[i] += simd.lane_sum(terms)
