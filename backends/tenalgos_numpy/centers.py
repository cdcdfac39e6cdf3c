"""The nearest centre of each row: rows whose margin has expired go down the ladder."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import simd, threads
from tenalgos_numpy.center_bytes import assign_by_bytes
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.levels import (
    NO_BYTES,
    Level,
    Rung,
    byte_level,
    ceiling,
    floor,
    frame_if_repaid,
    has_unbounded_probe,
    kept_bytes,
    ladder,
    probe_count,
    suits_bytes,
)
from tenalgos_numpy.margins import Leads, expired, margin_losses, record_leads
from tenalgos_numpy.rowwise import source_of, wide
from tenalgos_numpy.simd import Vector, convert, fill, maximum, minimum, where
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_panel, lanes, new_panel, panel_lengths, tile

_CENTERS_THAT_REPAY_BYTES, _CELLS_THAT_REPAY_BYTES = 448, 2**17
_LEAST_EXPIRED = 1 / 4
_STEPS_AT_ONCE = 8  # each makes its panels and levels anew
_SPARE_IDS = 128  # two panels


class _State(NamedTuple):
    centers: HostArray
    leads: Leads
    n_expired: int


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
        _, margins, per_unit = before.leads
        margin_losses(before.centers, probes, per_unit, losses)
    leads, source = Leads(labels, margins, per_unit), source_of(block)
    frame = frame_if_repaid(block, len(probes), iterating=True)
    coarse = None
    if frame and suits_bytes(frame) and _repay_bytes(block.length, probes):
        coarse = byte_level(frame, kept_bytes(block, frame) or NO_BYTES, probes)
    rungs, levels = ladder(block, centers, 2, frame, not coarse), dict[Rung, Level]()

    def label(part: slice) -> int:
        count = part.stop - part.start
        if before is None:
            ids = np.arange(part.start, part.stop + _SPARE_IDS, dtype=np.int32)
        else:
            ids = np.empty(count + _SPARE_IDS, np.int32)
            count = expired(before.leads.labels, losses, part.start, part.stop, leads, ids)
        n_expired = count
        if coarse:
            count = assign_by_bytes(source, coarse, probes, ids, count, leads)
        for rung in rungs:
            if count:
                level = levels.get(rung) or levels.setdefault(rung, rung(probes))
                count = _assign(level, new_panel(level), ids, count, leads)
        return int(n_expired)

    work = probes.size + 32 * probes.shape[1] + 256

    def task(part: slice) -> int:
        return sum(map(label, threads.steps(part, work / _STEPS_AT_ONCE, multiple=64)))

    # Late iterations skip so many rows that waking a thread may not pay. But any may skip none.
    share = max(before.n_expired / block.length, _LEAST_EXPIRED) if before else 1
    n_expired = sum(threads.run(task, threads.ranges(block.length, share * work)))
    if not block.scratch.budget.reused:
        return labels
    labels = block.scratch.budget.hold(labels)  # the caller keeps them too
    state = _State(frozen(probes.copy()), leads._replace(labels=labels), n_expired)
    block.scratch.keep("margins", state, margins.nbytes + probes.nbytes, is_copy=False)
    return labels


def _repay_bytes(n_rows: int, centers: HostArray) -> bool:
    fewest = _CENTERS_THAT_REPAY_BYTES
    return min(n_rows, len(centers)) >= fewest and centers.size >= _CELLS_THAT_REPAY_BYTES


@inline
def _admit(leaders: Any, score: Vector, center: int) -> Any:
    best, second, label = leaders
    label = where(score < best, center, label)
    return minimum(score, best), minimum(maximum(best, score), second), label


@compiled
def _assign(level: Level, panel: HostArray, ids: HostArray, count: int, leads: Leads) -> int:
    """Label rows `ids[:count]`. Those left in doubt move to the front; returns how many."""
    error, k, n_doubtful = level.error, probe_count(level), 0
    if has_unbounded_probe(level):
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
        n_doubtful = record_leads(
            leads, ids, at, count, n_doubtful, label, nearest, rest, error.unit
        )
    return n_doubtful
