"""Compiled pieces for the keys between sparse rows, whose entries are in feature order."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Entries
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.simd import absolute, lanes_of, load, load_part, register_zeros, store

CANCELLED = 2**-7  # a key below this share of the two rows' own keys is measured again


class Side(NamedTuple):
    rows: Entries  # in float64
    keys: HostArray  # between each row and the origin
    p: float  # 1 or 2

    @property
    def row_entries(self) -> float:
        return len(self.rows.data) / len(self.keys)


def room(n_keys: int) -> HostArray:
    """For one row's keys, which are stored a whole register at a time."""
    return np.empty(n_keys + 8)


@compiled
def list_entries(matrix: HostArray, entries: Entries) -> None:
    """`entries` has room for one more than there are, which spares a branch."""
    count = unsigned(0)
    for row in range(unsigned(len(matrix))):
        for column in range(unsigned(matrix.shape[1])):
            entries.data[count], entries.columns[count] = matrix[row, column], column
            count += unsigned(matrix[row, column] != 0)
        entries.bounds[row + unsigned(1)] = count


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


@inline
def _row_keys(left: Side, row: int, right: Side, by_feature: Entries, keys: HostArray) -> None:
    """From one left row to every right row."""
    (first, last), m, like = _span(left.rows, row), len(right.keys), register_zeros(keys)
    keys[:] = 0
    for entry in range(first, last):
        x, (start, stop) = left.rows.data[entry], _span(by_feature, left.rows.columns[entry])
        if stop - start == m:  # every right row has the feature, as most centres do
            cells = by_feature.data[start:stop]
            for at in range(0, m, lanes_of(like)):
                ys = load_part(cells, at, like)
                terms = ys * (-2 * x) if left.p == 2 else absolute(ys - x) - abs(x) - absolute(ys)
                store(keys, at, load(keys, at, like) + terms)
        else:
            for place in range(start, stop):
                y = by_feature.data[place]
                term = -2 * x * y if left.p == 2 else abs(y - x) - abs(x) - abs(y)
                keys[unsigned(np.uint32(by_feature.columns[place]))] += term
    for partner in range(unsigned(m)):
        apart = left.keys[row] + right.keys[partner]
        keys[partner] += apart
        if keys[partner] < CANCELLED * apart:
            keys[partner] = _exact_key(left, row, right, signed(partner))


@compiled
def fill_keys(
    left: Side, first: int, right: Side, by_feature: Entries, keys: HostArray, out: HostArray
) -> None:
    for i in range(len(out)):
        _row_keys(left, first + i, right, by_feature, keys)
        for partner in range(unsigned(out.shape[1])):
            out[i, partner] = keys[partner]


@compiled
def label(
    left: Side,
    first: int,
    right: Side,
    by_feature: Entries,
    error: float,
    keys: HostArray,
    labels: HostArray,
) -> None:
    """The nearest right row of each left row from `first` on."""
    for i in range(len(labels)):
        _row_keys(left, first + i, right, by_feature, keys)
        lowest, best, n_contenders = np.inf, 0, 0
        for partner in range(len(right.keys)):
            best, lowest = partner if keys[partner] < lowest else best, min(lowest, keys[partner])
        reach, lowest = lowest * (1 + error), np.inf
        for partner in range(len(right.keys)):
            n_contenders += keys[partner] <= reach
        for partner in range(len(right.keys) * (n_contenders > 1)):
            if keys[partner] <= reach:
                key = _exact_key(left, first + i, right, partner)
                best, lowest = partner if key < lowest else best, min(lowest, key)
        labels[i] = best
