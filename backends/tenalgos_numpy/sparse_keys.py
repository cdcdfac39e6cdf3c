"""Compiled pieces for the keys between sparse rows, whose entries are in feature order."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.stored_keys import CANCELLED
from tenalgos_numpy import simd
from tenalgos_numpy.jit import compiled, inline, unsigned

_FACTORS = np.array([0.0, 1.0])  # quicker to look up than to convert
type _Merge = Any  # of two rows: where each is and ends, and the key so far


class Side(NamedTuple):
    rows: Entries  # in float64
    keys: HostArray  # between each row and the origin, summed in any order
    p: float  # 1 or 2

    @property
    def row_entries(self) -> float:
        return len(self.rows.data) / len(self.keys)


@inline
def _span(entries: Entries, row: int) -> tuple[Any, Any]:
    return unsigned(entries.bounds[unsigned(row)]), unsigned(entries.bounds[unsigned(row + 1)])


@inline
def _term(difference: float, p: float) -> float:
    return difference * difference if p == 2 else abs(difference)


@inline
def terms(differences: simd.Vector, p: float) -> simd.Vector:
    return differences * differences if p == 2 else simd.absolute(differences)


@compiled
def own_keys(data: HostArray, bounds: HostArray, p: float, keys: HostArray) -> None:
    for row in range(len(keys)):
        cells, total = data[bounds[row] : bounds[row + 1]], simd.register_zeros(data)
        for at in range(0, len(cells), simd.lanes_of(total)):
            total = total + terms(simd.load_part(cells, at, total), p)
        keys[row] = simd.lane_sum(total)


@inline
def _begin(left: Side, row: int, right: Side, partner: int) -> _Merge:
    return (*_span(left.rows, row), *_span(right.rows, partner), 0.0)


@inline
def _has_both(merge: _Merge) -> Any:
    return (merge[0] < merge[1]) & (merge[2] < merge[3])


@inline
def _advance(left: Side, right: Side, merge: _Merge) -> _Merge:
    """Add the term of the lower of the two rows' next features, with no branch."""
    i, i_end, j, j_end, total = merge
    mine, theirs = left.rows.columns[i], right.rows.columns[j]
    is_mine, is_theirs = unsigned(mine <= theirs), unsigned(theirs <= mine)
    x, y = left.rows.data[i] * _FACTORS[is_mine], right.rows.data[j] * _FACTORS[is_theirs]
    return i + is_mine, i_end, j + is_theirs, j_end, total + _term(x - y, left.p)


@inline
def _finish(left: Side, right: Side, merge: _Merge) -> Any:
    while _has_both(merge):
        merge = _advance(left, right, merge)
    i, i_end, j, j_end, total = merge
    for at in range(i, i_end):
        total += _term(left.rows.data[at], left.p)
    for at in range(j, j_end):
        total += _term(right.rows.data[at], left.p)
    return total


@compiled
def pair_keys(
    left: Side, rows: HostArray, right: Side, partners: HostArray, keys: HostArray
) -> None:
    """Each step of a merge waits for the last, so three merges take turns."""
    for first in range(0, len(keys), 3):
        second, third = min(first + 1, len(keys) - 1), min(first + 2, len(keys) - 1)
        a = _begin(left, rows[first], right, partners[first])
        b = _begin(left, rows[second], right, partners[second])
        c = _begin(left, rows[third], right, partners[third])
        while _has_both(a) & _has_both(b) & _has_both(c):
            a, b, c = _advance(left, right, a), _advance(left, right, b), _advance(left, right, c)
        keys[first], keys[second] = _finish(left, right, a), _finish(left, right, b)
        keys[third] = _finish(left, right, c)


@compiled
def fill_keys(left: Side, first: int, right: Side, by_feature: Entries, out: HostArray) -> None:
    """From the left rows from `first` on to every right row. `out` starts as zeros."""
    for row in range(first, first + len(out)):
        (begin, end), keys = _span(left.rows, row), out[row - first]
        for entry in range(begin, end):
            x, (start, stop) = left.rows.data[entry], _span(by_feature, left.rows.columns[entry])
            for place in range(start, stop):
                y = by_feature.data[place]
                term = -2 * x * y if left.p == 2 else abs(y - x) - abs(x) - abs(y)
                keys[unsigned(np.uint32(by_feature.columns[place]))] += term
        own, n_cancelled = left.keys[row], 0
        for partner in range(unsigned(len(keys))):
            keys[partner] += own + right.keys[partner]
            n_cancelled += keys[partner] < CANCELLED * (own + right.keys[partner])
        for other in range(len(keys) * (n_cancelled > 0)):
            if keys[other] < CANCELLED * (own + right.keys[other]):
                keys[other] = _finish(left, right, _begin(left, row, right, other))


@compiled
def clear_winners(scores: HostArray, slack: HostArray, labels: HostArray) -> None:
    """The column of each row's lowest score, or -1 if another is within the row's slack."""
    for row in range(len(labels)):
        lowest, second, best = np.inf, np.inf, 0
        for column in range(scores.shape[1]):
            score = scores[unsigned(row), unsigned(column)]
            best = column if score < lowest else best
            lowest, second = min(lowest, score), min(second, max(lowest, score))
        labels[row] = best if second - lowest > slack[row] else -1
