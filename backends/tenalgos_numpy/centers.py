"""The nearest centre of each row.

Between calls each row keeps a *margin*: a lower bound on how much farther its second nearest
centre is than its nearest. While the centres' moves have not used it up, the row is skipped. This
is Hamerly's method ("Making k-means even faster", 2010) with his two bounds held as one.
A margin takes two bytes: the upper half of a float32, in units of the first centres' spread.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.levels import Level, ceiling, floor, ladder
from tenalgos_numpy.rowwise import wide
from tenalgos_numpy.simd import Vector, convert, fill, maximum, minimum, sqrt, where
from tenalgos_numpy.tile import (
    PROBES,
    fill_panel,
    first_bits,
    lanes,
    new_panel,
    next_bit,
    panel_lengths,
    tile,
)

_SAFETY = 1e-6  # covers the rounding of margins, and of the reference
_LEAST_LOSS, _LARGEST_MARGIN = 1e-30, 1e30  # in units, well inside the range of float32
_SPARE_IDS = 128  # two panels


class _State(NamedTuple):
    centers: HostArray
    labels: HostArray
    margins: HostArray
    per_unit: float


def nearest_center(ops: Backend, block: Block, centers: HostArray) -> HostArray:
    probes, labels = wide(centers), np.empty(block.length, np.int32)
    before: _State | None = block.scratch.pop("margins")
    if before is not None and before.centers.shape != probes.shape:
        before = None
    block.scratch.pop("marks")  # the seeding is over
    losses = np.empty(len(probes), np.float32)
    if before is None:
        margins = np.empty(block.length, np.int16)
        per_unit = 1 / max(float(np.abs(probes - probes[0]).max()) or 1.0, 1e-150)
    else:
        margins, per_unit = before.margins, before.per_unit
        _margin_losses(before.centers, probes, per_unit, losses)
    first, *later = ladder(block, centers, 2, iterating=True)
    quickest = first(probes)

    def task(part: slice) -> None:
        count = part.stop - part.start
        if before is None:
            ids = np.arange(part.start, part.stop + _SPARE_IDS, dtype=np.int32)
        else:
            ids = np.empty(count + _SPARE_IDS, np.int32)
            count = _expired(before.labels, losses, part.start, part.stop, labels, margins, ids)
        count = _assign(quickest, new_panel(quickest), ids, count, labels, margins, per_unit)
        for rung in later:
            if count:
                level = rung(probes)
                count = _assign(level, new_panel(level), ids, count, labels, margins, per_unit)

    threads.run(task, threads.ranges(block.length, probes.size + 32 * probes.shape[1] + 256))
    if not block.scratch.budget.reused:
        return labels
    labels = block.scratch.budget.hold(labels)  # the caller keeps them too
    state = _State(frozen(probes.copy()), labels, margins, per_unit)
    block.scratch.keep("margins", state, margins.nbytes + probes.nbytes, is_copy=False)
    return labels


@compiled
def _margin_losses(before: HostArray, after: HostArray, per_unit: float, losses: HostArray) -> None:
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
def _expired(
    old: HostArray,
    losses: HostArray,
    start: int,
    stop: int,
    labels: HostArray,
    margins: HostArray,
    ids: HostArray,
) -> Any:
    """Carry labels and margins forward, and list the rows whose margin is gone."""
    like, count = simd.panel_zeros(labels), 0
    for at in range(start, stop, simd.lanes_of(like)):
        label = simd.load_part(old, at, like)
        bits = convert(simd.load_part(margins, at, like), np.int32) * 2**16
        margin = simd.reinterpret(bits, np.float32) * (1 - _SAFETY) - simd.look_up(losses, label)
        simd.store_part(labels, at, label)
        simd.store_part(margins, at, _halved(margin))
        expired = simd.unset_bits(margin > 0) & first_bits(stop - at)
        while expired:
            lane, expired = next_bit(expired)
            ids[count] = at + lane
            count += 1
    return count


@inline
def _halved(margins: Vector) -> Vector:
    """The upper halves of float32, which rounds towards 0; and 0 for any that is not above it."""
    return convert(simd.upper_half(simd.reinterpret(maximum(margins, 0), np.int32)), np.int16)


@inline
def _admit(leaders: Any, score: Vector, center: int) -> Any:
    best, second, label = leaders
    label = where(score < best, center, label)
    return minimum(score, best), minimum(maximum(best, score), second), label


@compiled
def _assign(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    count: int,
    labels: HostArray,
    margins: HostArray,
    per_unit: float,
) -> int:
    """Label rows `ids[:count]`. Those left in doubt move to the front; returns how many."""
    error, k, n_doubtful = level.error, len(level.probes), 0
    unit_length = np.sqrt(error.unit) * per_unit
    for length in level.probe_lengths:
        if np.isnan(length):
            return count
    for at in range(0, count, lanes(panel)):
        for spare in range(count, at + lanes(panel)):
            ids[spare] = ids[at]
        fill_panel(panel, level, ids, at)
        lengths = panel_lengths(panel)
        far = convert(fill(np.inf, lengths), lengths)
        leaders = far, far, fill(np.int32(0), far)
        for j in range(0, k, PROBES):
            a, b, c, d = tile(panel, level, j, None)
            if j + 3 >= k:  # the last centre was repeated to fill the tile
                b, c, d = b if j + 1 < k else far, c if j + 2 < k else far, far
            leaders = _admit(_admit(leaders, a, j), b, j + 1)
            leaders = _admit(_admit(leaders, c, j + 2), d, j + 3)
        best, second, label = leaders

        squares = product = lengths
        if len(level.probe_lengths):
            others = convert(simd.look_up(level.probe_lengths, label), lengths)
            squares, product = lengths * lengths + others * others, lengths * others
        nearest = ceiling(error, best, squares, product)
        rest = floor(error, minimum(second, error.largest))
        margin = sqrt(maximum(rest, 0)) * (1 - _SAFETY) - sqrt(nearest)
        simd.put(labels, ids, at, label)
        kept = minimum(_LARGEST_MARGIN, convert(margin, np.float64) * unit_length)
        simd.put(margins, ids, at, _halved(convert(kept, np.float32)))
        doubtful = simd.unset_bits(margin > 0) & first_bits(count - at)
        while doubtful:
            lane, doubtful = next_bit(doubtful)
            ids[n_doubtful] = ids[at + lane]
            n_doubtful += 1
    return n_doubtful
