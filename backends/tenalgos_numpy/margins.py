"""The rows that cannot have changed their nearest centre.

Between calls each row keeps a *margin*: a lower bound on how much farther its second nearest
centre is than its nearest. While the centres' moves have not used it up, the row is skipped. This
is Hamerly's method ("Making k-means even faster", 2010) with his two bounds held as one.
A margin takes two bytes: the upper half of a float32, in units of the first centres' spread.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import simd
from tenalgos_numpy.jit import compiled, inline
from tenalgos_numpy.simd import Vector, convert, maximum, minimum, sqrt
from tenalgos_numpy.tile import first_bits, next_bit

_SAFETY = 1e-6  # covers the rounding of margins, and of the reference
_LEAST_LOSS, _LARGEST_MARGIN = 1e-30, 1e30  # in units, well inside the range of float32


class Leads(NamedTuple):
    """Each row's nearest centre, and by how much."""

    labels: HostArray
    margins: HostArray
    per_unit: float


@compiled
def margin_losses(before: HostArray, after: HostArray, per_unit: float, losses: HostArray) -> None:
    """What a row of each cluster may have lost: its own centre's move and the largest other."""
    largest = second = 0.0
    for j in range(len(after)):
        squares = 0.0
        for f in range(after.shape[1]):
            squares += (after[j, f] - before[j, f]) * (after[j, f] - before[j, f])
        move = np.sqrt(squares) * per_unit * (1 + _SAFETY)
        losses[j] = move + _LEAST_LOSS * (squares > 0)
        move = losses[j]
        largest, second = max(largest, move), max(second, min(largest, move))
    for j in range(len(after)):
        losses[j] += second if losses[j] == largest else largest


@compiled
def expired(
    old: HostArray, losses: HostArray, start: int, stop: int, leads: Leads, ids: HostArray
) -> Any:
    """Carry labels and margins forward, and list the rows whose margin is gone.

    `ids` needs room for a vector more than the rows.
    """
    labels, margins, like, count = leads.labels, leads.margins, simd.register_zeros(old), 0
    for at in range(start, stop, simd.lanes_of(like)):
        label = simd.load_part(old, at, like)
        bits = convert(simd.load_part(margins, at, like), np.int32) * 2**16
        margin = simd.reinterpret(bits, np.float32) * (1 - _SAFETY) - simd.look_up(losses, label)
        simd.store_part(labels, at, label)
        simd.store_part(margins, at, _halved(margin))
        rows = simd.lane_numbers(like) + at
        is_gone = simd.flags_of(simd.unset_bits(margin > 0) & first_bits(stop - at), like)
        simd.store(ids, count, simd.compress(rows, is_gone))
        count += simd.count_true(is_gone)
    return count


@inline
def _halved(margins: Vector) -> Vector:
    """The upper halves of float32, which rounds towards 0; and 0 for any that is not above it."""
    return convert(simd.upper_half(simd.reinterpret(maximum(margins, 0), np.int32)), np.int16)


@inline
def record_leads(
    leads: Leads,
    ids: HostArray,
    at: int,
    count: int,
    n_doubtful: int,
    label: Vector,
    nearest: Vector,
    rest: Vector,
    unit: float,
) -> int:
    """Label a panel of rows `ids[at:count]`, and append those in doubt to `ids[:n_doubtful]`.

    Args:
        nearest: The most that the label's key can be, in units.
        rest: The least that another centre's can be.
    """
    margin = sqrt(maximum(rest, 0)) * (1 - _SAFETY) - sqrt(nearest)
    kept = minimum(_LARGEST_MARGIN, convert(margin, np.float64) * (np.sqrt(unit) * leads.per_unit))
    simd.put(leads.labels, ids, at, label)
    simd.put(leads.margins, ids, at, _halved(convert(kept, np.float32)))
    doubtful = simd.unset_bits(margin > 0) & first_bits(count - at)
    while doubtful:
        lane, doubtful = next_bit(doubtful)
        ids[n_doubtful] = ids[at + lane]
        n_doubtful += 1
    return n_doubtful
