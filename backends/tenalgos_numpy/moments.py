"""The M step's sums over a run of rows whose shares are known.

A run is summed in the Gaussians' type, and is short enough for float32. Runs add up in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy.jit import by_type, inline, unsigned
from tenalgos_numpy.joint import Diagonal
from tenalgos_numpy.simd import (
    N_REGISTERS,
    Vector,
    aligned_zeros,
    compress,
    convert,
    count_true,
    fma,
    lane_numbers,
    lane_sum,
    lanes_of,
    load,
    load_part,
    pair_zeros,
    panel_zeros,
    register_lanes,
    register_zeros,
    sqrt,
    store,
)
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import four_from

RUN = 256  # the most rows in one sum
_MEMBERS_BYTES, _FEWEST_MEMBERS = 2**14, 128  # they should stay in the first-level cache
_FEW_FEATURES = 6  # up to here, features would leave most lanes empty
_LISTED_SHARE = 1 / 3  # of all shares; if fewer are above 0, diagonal sums skip the others
_TALL = 8  # rows of a tile of second moments


class Sums(NamedTuple):
    """`Moments` in float64, padded to whole tiles. Matrices are filled up to the diagonal only."""

    mass: HostArray
    first: HostArray
    second: HostArray


class Members(NamedTuple):
    """Room for the rows that have a share in one component."""

    rows: HostArray
    shares: HostArray  # for matrices, their roots
    scaled: HostArray  # root x (row - origin)
    columns: HostArray  # (d, RUN) of all rows, where there are few features


def padded_width(n_features: int, dtype: Any) -> int:
    return n_features + -n_features % max(register_lanes(dtype), _TALL)


def new_members(n_features: int, dtype: Any) -> Members:
    itemsize = np.dtype(dtype).itemsize
    row_bytes = padded_width(n_features, dtype) * itemsize
    row_bytes += 64 * (row_bytes % 256 == 0)  # or the rows would crowd into few sets of the cache
    most = min(max(_MEMBERS_BYTES // row_bytes, _FEWEST_MEMBERS), RUN)
    scaled = aligned_zeros((most, row_bytes // itemsize), dtype)
    return Members(
        np.empty(most, np.int32),
        np.zeros(most + 16, dtype),
        scaled,
        aligned_zeros((_FEW_FEATURES, RUN), dtype),
    )


@inline
def _add_to(sums: HostArray, row: Any, column: int, terms: Vector) -> None:
    store(sums, (row, column), load(sums, (row, column), terms) + convert(terms, np.float64))


@inline
def _list_members(shares: HostArray, start: int, stop: int, members: Members) -> tuple[int, int]:
    """The rows that have a share, while there is room. Returns how many, and where to go on."""
    like, count = register_zeros(shares), 0
    while start < stop and count <= len(members.rows) - lanes_of(like):
        some = load(shares, start, like)
        sharing = some > 0
        store(members.rows, count, compress(lane_numbers(like) + start, sharing))
        store(members.shares, count, compress(some, sharing))
        count, start = count + count_true(sharing), start + lanes_of(like)
    return count, start


@inline
def _enter(state: Any, x: Vector, share: Any) -> Any:
    origin, first, second = state
    apart = x - origin
    weighted = apart * share
    return origin, first + weighted, fma(weighted, apart, second)


def _add_diagonals(
    model: Any,
    values: HostArray,
    shares: HostArray,
    origins: HostArray,
    members: Members,
    sums: Sums,
) -> None:
    like, n_shares = register_zeros(shares), 0
    for j in range(len(origins)):
        for at in range(0, len(values), lanes_of(like)):
            n_shares += count_true(load(shares, (j, at), like) > 0)
    if n_shares > _LISTED_SHARE * len(origins) * len(values):
        _add_diagonal_tiles(values, shares, origins, sums)
        return
    for j in range(len(origins)):
        at = 0
        while at < len(values):
            count, at = _list_members(shares[j], at, len(values), members)
            _add_diagonal(values, members, count, origins, j, sums)


@inline
def _add_diagonal(
    values: HostArray, members: Members, count: int, origins: HostArray, j: int, sums: Sums
) -> None:
    zero = register_zeros(origins)
    for column in range(0, values.shape[1] if count else 0, lanes_of(zero)):
        state = load_part(origins, (j, column), zero), zero, zero
        for i in range(unsigned(0), unsigned(count)):
            x = convert(load_part(values, (unsigned(members.rows[i]), column), zero), origins)
            state = _enter(state, x, members.shares[i])
        _add_to(sums.first, j, column, state[1])
        _add_to(sums.second, j, column, state[2])


@inline
def _add_diagonal_tiles(
    values: HostArray, shares: HostArray, origins: HostArray, sums: Sums
) -> None:
    """A tile is four components by one register of features."""
    zero, k = register_zeros(origins), len(origins)
    for first in range(0, k, PROBES):
        which = four_from(origins, first)
        for column in range(0, values.shape[1], lanes_of(zero)):
            a = load_part(origins, (which[0], column), zero), zero, zero
            b = load_part(origins, (which[1], column), zero), zero, zero
            c = load_part(origins, (which[2], column), zero), zero, zero
            d = load_part(origins, (which[3], column), zero), zero, zero
            for row in range(unsigned(0), unsigned(len(values))):
                x = convert(load_part(values, (row, column), zero), origins)
                a = _enter(a, x, shares[which[0], row])
                b = _enter(b, x, shares[which[1], row])
                c = _enter(c, x, shares[which[2], row])
                d = _enter(d, x, shares[which[3], row])
            for j in range(first, min(first + PROBES, k)):
                _add_to(sums.first, j, column, a[1])
                _add_to(sums.second, j, column, a[2])
                a, b, c = b, c, d


@inline
def _times_four(tile: Any, x: Vector, row: HostArray, i: int) -> Any:
    return (
        fma(x, row[unsigned(i)], tile[0]),
        fma(x, row[unsigned(i + 1)], tile[1]),
        fma(x, row[unsigned(i + 2)], tile[2]),
        fma(x, row[unsigned(i + 3)], tile[3]),
    )


@inline
def _add_tile(scaled: HostArray, i: int, column: int, zero: Vector, second: HostArray) -> int:
    """Products of eight features from `i` on with a vector of them; returns the next column."""
    upper = lower = zero, zero, zero, zero
    for member in range(unsigned(0), unsigned(len(scaled))):
        row = scaled[member]
        x = load(row, column, zero)
        upper, lower = _times_four(upper, x, row, i), _times_four(lower, x, row, i + 4)
    for offset in range(4):
        _add_to(second, i + offset, column, upper[offset])
        _add_to(second, i + 4 + offset, column, lower[offset])
    return column + lanes_of(zero)  # type: ignore[no-any-return]


@inline
def _add_half_tile(scaled: HostArray, i: int, column: int, zero: Vector, second: HostArray) -> None:
    """Of four features. With a pair of registers, that takes fewer loads than eight with one."""
    tile = zero, zero, zero, zero
    for member in range(unsigned(0), unsigned(len(scaled))):
        tile = _times_four(tile, load(scaled[member], column, zero), scaled[member], i)
    for offset in range(4):
        _add_to(second, i + offset, column, tile[offset])


@inline
def _add_members(
    values: HostArray, members: Members, count: int, origins: HostArray, j: int, sums: Sums
) -> None:
    zero, n_features, (rows, roots, scaled, _) = register_zeros(origins), values.shape[1], members
    for column in range(0, n_features, lanes_of(zero)):
        origin, first, other = load_part(origins, (j, column), zero), zero, zero
        for i in range(unsigned(0), unsigned(count)):
            x = convert(load_part(values, (rows[i], column), zero), origins)
            root = roots[i]
            apart = (x - origin) * root
            store(scaled, (i, column), apart)
            first, other = other, fma(apart, root, first)  # by turns, so that neither waits
        _add_to(sums.first, j, column, first + other)
    second = sums.second[min(j, len(sums.second) - 1)]
    for i in range(0, n_features, _TALL):
        column, end = 0, min(i + _TALL, n_features)
        while column < end:
            if column + lanes_of(zero) >= end:
                column = _add_tile(scaled[:count], i, column, zero, second)
            elif N_REGISTERS >= 32:
                column = _add_tile(scaled[:count], i, column, pair_zeros(origins), second)
            else:
                for top in range(i, i + _TALL, 4):
                    _add_half_tile(scaled[:count], top, column, pair_zeros(origins), second)
                column += 2 * lanes_of(zero)


@inline
def _add_few(
    values: HostArray,
    shares: HostArray,
    start: int,
    origins: HostArray,
    columns: HostArray,
    sums: Sums,
) -> None:
    """With a run of rows from `start` on in the lanes, and one pair of features at a time."""
    zero, count = panel_zeros(columns), min(len(values) - start, RUN)
    for f in range(values.shape[1]):
        for i in range(unsigned(0), unsigned(count)):
            columns[f, i] = values[unsigned(start) + i, f]
    for j in range(len(origins)):
        for f in range(values.shape[1]):
            for other in range(f + 1):
                first = second = zero
                for at in range(0, count, lanes_of(zero)):
                    weighted = load(shares, (j, start + at), zero) * (
                        load(columns, (f, at), zero) - origins[j, f]
                    )
                    first = first + weighted
                    second = fma(
                        weighted, load(columns, (other, at), zero) - origins[j, other], second
                    )
                sums.second[min(j, len(sums.second) - 1), f, other] += lane_sum(second)
                if other == f:
                    sums.first[j, f] += lane_sum(first)


def _add_matrices(
    model: Any,
    values: HostArray,
    shares: HostArray,
    origins: HostArray,
    members: Members,
    sums: Sums,
) -> None:
    """Each component takes only the rows that have a share in it, which is often few."""
    if values.shape[1] <= _FEW_FEATURES:
        for start in range(0, len(values), RUN):
            _add_few(values, shares, start, origins, members.columns, sums)
        return
    like = register_zeros(shares)
    for j in range(len(origins)):
        at = 0
        while at < len(values):
            count, at = _list_members(shares[j], at, len(values), members)
            for i in range(0, count, lanes_of(like)):
                store(members.shares, i, sqrt(load(members.shares, i, like)))
            if count:
                _add_members(values, members, count, origins, j, sums)


# add_run(model, values, shares, origins, members, sums), with (k, whole panels) shares.
add_run = by_type(
    lambda model: _add_diagonals if model.instance_class is Diagonal else _add_matrices
)
