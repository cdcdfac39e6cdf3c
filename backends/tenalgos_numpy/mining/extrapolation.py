"""Extrapolation that reads each change from memory once in each pass."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos_numpy.jit import compiled, frozen
from tenalgos_numpy.simd import absolute, lane_sum, lanes_of, load_part, row_zeros, store_part

type _Changes = tuple[HostArray, ...]

_PIECE = 2**10  # of each change, so that the cache holds those of all


@compiled
def _add_products(changes: _Changes, products: HostArray) -> None:
    like = row_zeros()
    for row in range(len(products)):
        for start in range(0, changes[0].shape[1], _PIECE):
            pair = 0
            for i in range(len(changes)):
                for j in range(i + 1):
                    left, right = changes[i][row, start:][:_PIECE], changes[j][row, start:][:_PIECE]
                    total = like
                    for at in range(0, len(left), lanes_of(like)):
                        total = total + load_part(left, at, like) * load_part(right, at, like)
                    products[row, pair] += lane_sum(total)
                    pair += 1


@compiled
def _mix(changes: _Changes, last: HostArray, shares: HostArray, mixed: HostArray) -> None:
    for row in range(len(last)):
        gain = like = row_zeros()
        for at in range(0, last.shape[1], lanes_of(like)):
            each = change = undone = like
            earlier = 0.0
            for i in range(len(changes)):
                each = load_part(changes[i][row], at, like)
                change, undone = change + shares[row, i] * each, undone + earlier * each
                earlier += shares[row, i]
            gain = gain + (absolute(each) - absolute(change))
            store_part(mixed[row], at, load_part(last[row], at, like) - undone)
        if not lane_sum(gain) > 0:
            for at in range(last.shape[1]):
                mixed[row, at] = last[row, at]


def _alike(ops: Backend, changes: _Changes) -> _Changes:
    return tuple(frozen(ops.contiguous(change)) for change in changes)


def change_products(ops: Backend, changes: _Changes) -> HostArray:
    products = np.zeros((len(changes[0]), len(changes) * (len(changes) + 1) // 2))
    _add_products(_alike(ops, changes), products)
    return products


def mix_iterates(ops: Backend, changes: _Changes, last: HostArray, shares: HostArray) -> HostArray:
    mixed = np.empty(last.shape)
    _mix(_alike(ops, changes), ops.contiguous(last), ops.contiguous(shares), mixed)
    return mixed
