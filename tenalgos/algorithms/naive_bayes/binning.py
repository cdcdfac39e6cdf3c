"""Bins for a numeric column, cut where the label's entropy says (Fayyad and Irani, 1993).

The paper cuts for as long as a cut shortens the description of the labels. Here the most useful
cut is always made next, so that stopping at a given number of bins keeps the best ones.
"""

import heapq
import math

import numpy as np
from scipy.special import xlogy

from tenalgos.algorithms.thresholds import midpoints
from tenalgos.core.backend import HostArray

_EQUAL_GAIN = 1e-10  # of a range's weight: rounding must not choose between equal cuts


def entropy_cuts(
    values: HostArray, codes: HostArray, weights: HostArray | None, n_bins: int
) -> HostArray:
    """At most `n_bins - 1` ascending thresholds. A value equal to one is in the bin below it.

    Args:
        values: (n,) float64, with NaN where missing.
        codes, weights: Each row's class, and how many rows it stands for; none is 0.
    """
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]  # NaN sorts last
    values = values[order]
    column = _Sorted(codes[order], np.ones(len(order)) if weights is None else weights[order])
    may_cut = values[:-1] < values[1:]
    candidates: list[tuple[float, int, int, int]] = []

    def offer(start: int, stop: int) -> None:
        if may_cut[start : stop - 1].any() and (found := column.best_cut(start, stop, may_cut)):
            heapq.heappush(candidates, (-found[0], found[1], start, stop))

    offer(0, len(values))
    cuts: list[int] = []
    while candidates:
        _, cut, start, stop = heapq.heappop(candidates)
        cuts.append(cut)
        if len(cuts) == n_bins - 1:
            break
        offer(start, cut)
        offer(cut, stop)
    after = np.array(sorted(cuts), np.intp)
    return midpoints(values[after - 1], values[after])


class _Sorted:
    """The labels in the order of one column. Nothing here is as large as rows x classes."""

    def __init__(self, codes: HostArray, weights: HostArray) -> None:
        self.codes, self.weights = codes, weights
        by_class = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
        # Within each class these rise by each row's weight, so differences are running totals.
        self.running: HostArray = np.empty(len(codes))
        self.running[by_class] = np.cumsum(weights[by_class])

    def best_cut(self, start: int, stop: int, may_cut: HostArray) -> tuple[float, int] | None:
        """The gain in nats and the position of the best cut of a range, if it is worth making."""
        codes, weights, running = (a[start:stop] for a in (self.codes, self.weights, self.running))
        totals = np.bincount(codes, weights)
        ends = np.zeros(len(totals))
        np.maximum.at(ends, codes, running)
        # Moving a row from the right side to the left changes only its own class's terms.
        right = ends[codes] - running
        left = totals[codes] - right
        change = _mass(left) - _mass(left - weights) + _mass(right) - _mass(right + weights)
        passed, whole = np.cumsum(weights)[:-1], totals.sum()
        gains = np.cumsum(change)[:-1] + _mass(whole) - _mass(passed) - _mass(whole - passed)
        gains[~may_cut[start : stop - 1]] = -np.inf
        at = int(np.argmax(gains >= gains.max() - _EQUAL_GAIN * whole)) + 1
        sides = np.bincount(codes[:at], weights[:at]), np.bincount(codes[at:], weights[at:])
        return (gains[at - 1], start + at) if gains[at - 1] > _cost(totals, *sides) else None


def _mass(weights: HostArray | float) -> HostArray:
    weights = np.maximum(weights, 0)  # rounding may leave a little less
    return xlogy(weights, weights)  # type: ignore[no-any-return]


def _cost(whole: HostArray, left: HostArray, right: HostArray) -> float:
    """The nats that describing a cut takes, from the weight of each class on each side."""

    def size(totals: HostArray) -> float:
        entropy = (_mass(totals.sum()) - _mass(totals).sum()) / totals.sum()
        return float(np.count_nonzero(totals) * entropy)

    place = math.log(max(whole.sum() - 1, 1))
    classes = math.log(3 ** int(np.count_nonzero(whole)) - 2)
    return place + classes - size(whole) + size(left) + size(right)
