"""Compiled pieces for the keys between sparse rows, whose entries are in feature order."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Entries
from tenalgos_numpy.jit import compiled, inline, unsigned

CANCELLED = 2**-7  # a key below this share of the two rows' own keys is measured again


class Side(NamedTuple):
    rows: Entries  # in float64
    keys: HostArray  # between each row and the origin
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


@compiled
def own_keys(rows: Entries, p: float, keys: HostArray) -> None:
    for row in range(len(keys)):
        (start, stop), total = _span(rows, row), 0.0
        for at in range(start, stop):
            total += _term(rows.data[at], p)
        keys[row] = total


@inline
def _exact_key(left: Side, row: int, right: Side, partner: int) -> float:
    (i, i_end), (j, j_end), total = _span(left.rows, row), _span(right.rows, partner), 0.0
    while i < i_end and j < j_end:
        mine, theirs = left.rows.columns[i], right.rows.columns[j]
        x, y = left.rows.data[i] * (mine <= theirs), right.rows.data[j] * (theirs <= mine)
        total += _term(x - y, left.p)
        i, j = i + unsigned(mine <= theirs), j + unsigned(theirs <= mine)
    for at in range(i, i_end):
        total += _term(left.rows.data[at], left.p)
    for at in range(j, j_end):
        total += _term(right.rows.data[at], left.p)
    return total


@compiled
def pair_keys(
    left: Side, rows: HostArray, right: Side, partners: HostArray, keys: HostArray
) -> None:
    for i in range(len(keys)):
        keys[i] = _exact_key(left, rows[i], right, partners[i])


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
                keys[other] = _exact_key(left, row, right, other)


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
