"""Products with probes that are mostly zeros, such as indicators or pixels. No bit changes."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy.jit import compiled, inline, unsigned
from tenalgos_numpy.simd import fma, load, panel_zeros
from tenalgos_numpy.sweep import PROBES, Scores

_FEWEST_FEATURES = 24
_FULLEST = 0.25  # a packed cell costs two or three others, and four probes go at the longest's pace


class Packing(NamedTuple):
    """Where the cells belong, of (problems, probes, d) rows that have the nonzero ones first."""

    features: HostArray  # (problems, probes, d)
    lengths: HostArray  # (problems, probes / 4) of the longest of each four


UNPACKED = Packing(np.empty((0, 0, 0), np.uint32), np.empty((0, 0), np.uint32))


def pays_to_pack(n_features: int, filled_share: float) -> bool:
    return n_features >= _FEWEST_FEATURES and filled_share <= _FULLEST


def pack(rows: HostArray, counts: HostArray) -> Packing:
    """In place. Problem p has `counts[p]` rows, and then enough to make whole fours."""
    lengths = np.empty((len(rows), rows.shape[1] // PROBES), np.uint32)
    packing = Packing(np.empty(rows.shape, np.uint32), lengths)
    _pack(rows, counts, packing)
    return packing


@compiled
def _pack(rows: HostArray, counts: HostArray, packing: Packing) -> None:
    for p in range(len(rows)):
        for first in range(0, counts[p], PROBES):
            longest = unsigned(0)
            for j in range(first, first + PROBES):
                row, features, length = rows[p, j], packing.features[p, j], unsigned(0)
                for f in range(unsigned(len(row))):
                    cell = row[f]
                    row[length], features[length] = cell, f
                    length += unsigned(cell != 0)
                row[length:], features[length:] = 0, 0
                longest = max(longest, length)
            packing.lengths[p, first // PROBES] = longest


@inline
def packed_products(
    panel: HostArray, rows: HostArray, packing: Packing, p: int, which: Any
) -> Scores:
    """As `tile.products`, for four of problem p's `rows` from a multiple of four on."""
    features, (i, j, k, m) = packing.features[p], which
    a = b = c = d = panel_zeros(panel)
    for at in range(unsigned(packing.lengths[p, i // unsigned(PROBES)])):
        a = fma(load(panel, (features[i, at], 0), a), rows[i, at], a)
        b = fma(load(panel, (features[j, at], 0), a), rows[j, at], b)
        c = fma(load(panel, (features[k, at], 0), a), rows[k, at], c)
        d = fma(load(panel, (features[m, at], 0), a), rows[m, at], d)
    return a, b, c, d
