"""The Gram matrix of the rows that bend, its outline and its products."""

from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, Entries
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, unsigned
from tenalgos_numpy.linear_svm.members import (
    RUN,
    Listed,
    Task,
    add_products,
    add_rows,
    list_positive,
    new_listed,
    summed,
    values_of,
)
from tenalgos_numpy.moments import Members, Sums, add_run, new_members, padded_width
from tenalgos_numpy.simd import aligned, lane_sum, lanes_of, load_part, panel_zeros, store

_LONGER_STEPS = 32  # than usual between checks for Ctrl-C, since each ends by writing the matrix
_ALWAYS = np.ones(1, bool)
_LONG_RUN = 8 * RUN  # so that a run has enough rows that bend to pay for a visit to the matrix


@compiled
def _products(
    values: Any,
    bends: HostArray,
    vectors: HostArray,
    wanted: HostArray,
    constant: float,
    task: Task,
    listed: Listed,
    sums: HostArray,
) -> None:
    for start in range(task.start, task.stop, RUN):
        for j in range(task.first, task.end):
            if wanted[j]:
                count = list_positive(listed, bends[j], start, min(start + RUN, task.stop))
                add_products(values, listed, count, vectors[j], constant, sums[j])


def gram_product(
    ops: Backend, block: Block, bends: HostArray, vectors: HostArray, constant: float
) -> HostArray:
    wanted: Any = vectors.any(axis=1) if len(vectors) > 1 else _ALWAYS
    inputs = values_of(block), np.ascontiguousarray(bends), np.ascontiguousarray(vectors), wanted
    return summed(
        lambda task, sums: _products(*inputs, constant, task, new_listed(), sums),
        block,
        (len(bends), vectors.shape[1]),
        only=bends,
    )


@compiled
def _outlines(
    values: Any, bends: HostArray, constant: float, task: Task, listed: Listed, sums: HostArray
) -> None:
    for start in range(task.start, task.stop, RUN):
        for j in range(task.first, task.end):
            count = list_positive(listed, bends[j], start, min(start + RUN, task.stop))
            for line in range(2):
                add_rows(values, listed, count, constant, line == 1, sums[j, line])


def gram_outline(
    ops: Backend, block: Block, bends: HostArray, constant: float, *, d: int
) -> HostArray:
    inputs = values_of(block), np.ascontiguousarray(bends), constant
    outlines = summed(
        lambda task, sums: _outlines(*inputs, task, new_listed(), sums),
        block,
        (len(bends), 2, d + 1),
        only=bends,
    )
    outlines[:, 0] *= constant
    return outlines


class _Room(NamedTuple):
    """What `add_run` needs to sum one problem's second moments about the origin."""

    shares: HostArray
    origin: HostArray
    members: Members
    sums: Sums


def _new_room(d: int) -> _Room:
    width = padded_width(d, np.float64)
    sums = Sums(np.zeros(1), np.zeros((1, width)), aligned((1, width, width), np.float64))
    return _Room(np.empty((1, _LONG_RUN)), np.zeros((1, d)), new_members(d, np.float64), sums)


@compiled
def _dense_matrices(
    values: HostArray, bends: HostArray, constant: float, task: Task, room: _Room, out: HostArray
) -> None:
    (shares, origin, members, sums), d = room, values.shape[1]
    for j in range(task.first, task.end):
        sums.first[:] = sums.second[:] = 0
        mass = panel_zeros(shares)
        for start in range(task.start, task.stop, _LONG_RUN):
            run = bends[j, start : min(start + _LONG_RUN, task.stop)]
            for at in range(0, len(run), lanes_of(mass)):
                some = load_part(run, at, mass)
                store(shares, (0, at), some)
                mass = mass + some
            add_run(room, values[start : start + len(run)], shares, origin, members, sums)
        for f in range(d):
            for other in range(f + 1):
                out[j, f, other] = out[j, other, f] = out[j, f, other] + sums.second[0, f, other]
            out[j, f, d] = out[j, d, f] = out[j, f, d] + constant * sums.first[0, f]
        out[j, d, d] += constant * constant * lane_sum(mass)


@compiled
def _sparse_matrices(
    entries: Entries, bends: HostArray, constant: float, task: Task, listed: Listed, out: HostArray
) -> None:
    """A pair of a row's entries goes in once, on either side; adding the transpose mends that."""
    (data, columns, bounds), d = entries, out.shape[1] - 1
    for j in range(task.first, task.end):
        for start in range(task.start, task.stop, RUN):
            for i in range(list_positive(listed, bends[j], start, min(start + RUN, task.stop))):
                row, bend = listed.rows[i], listed.factors[i]
                for at in range(unsigned(bounds[row]), unsigned(bounds[row + 1])):
                    line, factor = out[j, unsigned(columns[at])], bend * data[at]
                    for earlier in range(unsigned(bounds[row]), at):
                        line[unsigned(np.uint32(columns[earlier]))] += factor * data[earlier]
                    line[unsigned(columns[at])] += 0.5 * factor * data[at]
                    line[unsigned(d)] += constant * factor
                out[j, d, d] += 0.5 * bend * constant * constant
        for f in range(d + 1):
            for other in range(f + 1):
                out[j, f, other] = out[j, other, f] = out[j, f, other] + out[j, other, f]


def gram_matrix(
    ops: Backend, block: Block, bends: HostArray, constant: float, *, d: int
) -> HostArray:
    values, bends = values_of(block), np.ascontiguousarray(bends)
    rooms: dict[int, _Room] = block.scratch.pop("rooms") or {}  # one for each thread

    def work(task: Task, out: HostArray) -> None:
        if isinstance(values, Entries):
            _sparse_matrices(values, bends, constant, task, new_listed(), out)
        else:
            room = rooms.pop(get_ident(), None) or _new_room(d)
            for some in threads.steps(slice(task.start, task.stop), d * d / _LONGER_STEPS, RUN):
                _dense_matrices(
                    values, bends, constant, Task(some.start, some.stop, *task[2:]), room, out
                )
            rooms[get_ident()] = room

    cost = len(values.data) / block.length / 4 if isinstance(values, Entries) else d / 8
    matrices = summed(work, block, (len(bends), d + 1, d + 1), cost=1 + cost)
    block.scratch.keep("rooms", rooms, 8 * len(rooms) * (_LONG_RUN + d * (d + RUN)))
    return matrices
