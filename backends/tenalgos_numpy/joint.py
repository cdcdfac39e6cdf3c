"""A panel of rows against every class of a model: the register tile, ending in log-probabilities.

Scores go to a (classes, lanes) array that has room for a whole last tile.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray, Kernel
from tenalgos.kernels.classes import Linear
from tenalgos.kernels.gaussian import Gaussians
from tenalgos_numpy.jit import by_type, frozen, inline, unsigned
from tenalgos_numpy.powers import exp
from tenalgos_numpy.simd import (
    Vector,
    aligned,
    fma,
    load,
    maximum,
    minimum,
    panel_lanes,
    panel_zeros,
    store,
    where,
)
from tenalgos_numpy.tile import PROBES, four_from, sweep_of


class Diagonal(NamedTuple):
    offsets: HostArray
    means: HostArray
    factors: HostArray
    heights: HostArray  # (k, d), or with no rows if no cell is missing
    largest: float


class Triangular(NamedTuple):
    offsets: HostArray
    means: HostArray
    factors: HostArray  # (k or 1, d, d up to whole tiles)
    largest: float


class Weighted(NamedTuple):
    offsets: HostArray
    coefficients: HostArray  # (k, d), column-major


class Given(NamedTuple):
    """The panel holds the scores already."""

    offsets: HostArray  # only their number counts


def model_of(gaussians: Gaussians) -> Diagonal | Triangular:
    means, factors, offsets = (frozen(np.ascontiguousarray(array)) for array in gaussians[:3])
    largest = float(np.finfo(means.dtype).max)
    if factors.ndim == 2:
        heights = means[:0] if gaussians.heights is None else frozen(gaussians.heights)
        return Diagonal(offsets, means, factors, heights, largest)
    if overhang := -factors.shape[2] % PROBES:
        factors = frozen(
            np.concatenate(
                [factors, np.zeros_like(factors, shape=(*factors.shape[:2], overhang))], axis=2
            )
        )
    return Triangular(offsets, means, factors, largest)


def weighted_of(linear: Linear) -> Weighted:
    return Weighted(frozen(linear.offsets), frozen(linear.coefficients).T)


def new_scores(model: Any) -> HostArray:
    dtype = model.offsets.dtype
    return aligned((-(-len(model.offsets) // PROBES) * PROBES, panel_lanes(dtype)), dtype)


@inline
def _keep(scores: HostArray, j: int, squares: Vector, model: Any, which: Any) -> None:
    store(scores, (j, 0), fma(minimum(squares, model.largest), -0.5, model.offsets[which]))


@inline
def _add_term(total: Vector, x: Vector, model: Diagonal, j: Any, f: Any) -> Vector:
    whitened = (x - model.means[j, f]) * model.factors[j, f]
    return fma(whitened, whitened, total)


@inline
def _diagonal_scores(panel: HostArray, model: Diagonal, scores: HostArray) -> None:
    for first in range(0, len(model.means), PROBES):
        which = four_from(model.means, first)
        a = b = c = d = panel_zeros(panel)
        for f in range(unsigned(0), unsigned(model.means.shape[1])):
            x = load(panel, (f, 0), a)
            a = _add_term(a, x, model, which[0], f)
            b = _add_term(b, x, model, which[1], f)
            c = _add_term(c, x, model, which[2], f)
            d = _add_term(d, x, model, which[3], f)
        _keep(scores, first, a, model, which[0])
        _keep(scores, first + 1, b, model, which[1])
        _keep(scores, first + 2, c, model, which[2])
        _keep(scores, first + 3, d, model, which[3])


@inline
def _scores_with_gaps(panel: HostArray, model: Diagonal, scores: HostArray) -> None:
    for j in range(len(model.means)):
        total = panel_zeros(panel)
        for f in range(model.means.shape[1]):
            x = load(panel, (f, 0), total)
            term = _add_term(panel_zeros(panel), x, model, j, f)
            total = total + where(x == x, term, 2 * model.heights[j, f])
        _keep(scores, j, total, model, j)


def _against_diagonal(model: Diagonal, panel: HostArray, scores: HostArray) -> None:
    if len(model.heights):
        _scores_with_gaps(panel, model, scores)
    else:
        _diagonal_scores(panel, model, scores)


def _against_triangular(model: Triangular, panel: HostArray, scores: HostArray) -> None:
    """A tile is four columns of a factor, down to the diagonal."""
    k, n_features = model.means.shape
    for j in range(k):
        mean, factor = model.means[j], model.factors[min(j, len(model.factors) - 1)]
        squares = panel_zeros(panel)
        for column in range(0, n_features, PROBES):
            a = b = c = d = panel_zeros(panel)
            for f in range(unsigned(0), unsigned(min(column + PROBES, n_features))):
                apart = load(panel, (f, 0), a) - mean[f]
                a = fma(apart, factor[f, unsigned(column)], a)
                b = fma(apart, factor[f, unsigned(column + 1)], b)
                c = fma(apart, factor[f, unsigned(column + 2)], c)
                d = fma(apart, factor[f, unsigned(column + 3)], d)
            squares = fma(d, d, fma(c, c, fma(b, b, fma(a, a, squares))))
        _keep(scores, j, squares, model, j)


@inline
def _add_product(total: Vector, x: Vector, y: Any) -> Vector:
    return fma(x, y, total)


_products = sweep_of(_add_product)


def _against_weighted(model: Weighted, panel: HostArray, scores: HostArray) -> None:
    for first in range(0, len(model.offsets), PROBES):
        which = four_from(model.offsets, first)
        tile = _products(panel, model.coefficients, which, 0, model.coefficients.shape[1])
        for i in range(PROBES):
            store(scores, (first + i, 0), tile[i] + model.offsets[which[i]])


def _as_given(model: Given, panel: HostArray, scores: HostArray) -> None:
    for j in range(len(model.offsets)):
        store(scores, (j, 0), load(panel, (j, 0), panel_zeros(panel)))


_SCORERS: dict[type, Kernel] = {
    Diagonal: _against_diagonal,
    Triangular: _against_triangular,
    Weighted: _against_weighted,
    Given: _as_given,
}
# score_panel(model, panel, scores)
score_panel = by_type(lambda model: _SCORERS[model.instance_class])


@inline
def highest_of(scores: HostArray, k: int) -> Vector:
    highest = load(scores, (0, 0), panel_zeros(scores))
    for j in range(1, k):
        highest = maximum(load(scores, (j, 0), highest), highest)
    return highest


@inline
def odds_of(scores: HostArray, k: int, highest: Vector, odds: HostArray) -> Vector:
    """Write each class's probability over the highest one's, and return their sum."""
    total = panel_zeros(scores)
    for j in range(k):
        each = exp(load(scores, (j, 0), total) - highest)
        store(odds, (j, 0), each)
        total = total + each
    return total
