"""A panel of rows against every class of a model: the register tile, ending in log-probabilities.

Scores go to a (classes, lanes) array that has room for a whole last tile.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray, Kernel
from tenalgos.kernels.classes import Linear
from tenalgos.kernels.gaussian import Gaussians
from tenalgos_numpy import threads
from tenalgos_numpy.jit import by_type, compiled, frozen, inline, unsigned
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
from tenalgos_numpy.sweep import PROBES, Scores
from tenalgos_numpy.tile import four_from, products

# By the bytes of a number, how many deviations apart means may be before whitening rows about one
# origin would cost digits that subtracting each mean first keeps.
_MOST_APART = {4: 1e2, 8: 1e4}


class Diagonal(NamedTuple):
    offsets: HostArray
    means: HostArray
    factors: HostArray
    heights: HostArray  # (k, d), or with no rows if no cell is missing
    largest: float


class Triangular(NamedTuple):
    offsets: HostArray
    means: HostArray
    factors: HostArray  # (k or 1, rows, 4), as `_pack` lays them out
    largest: float


class Shared(NamedTuple):
    """Gaussians with one factor, by which a panel is whitened once for all of them."""

    offsets: HostArray
    origin: HostArray
    factor: HostArray
    whitened: Diagonal


class Weighted(NamedTuple):
    offsets: HostArray
    coefficients: HostArray  # (k, d), column-major


class Given(NamedTuple):
    """The panel holds the scores already."""

    offsets: HostArray  # only their number counts


def model_of(gaussians: Gaussians) -> Diagonal | Triangular | Shared:
    means, factors, offsets = (frozen(np.ascontiguousarray(array)) for array in gaussians[:3])
    largest = float(np.finfo(means.dtype).max)
    if factors.ndim == 2:
        heights = means[:0] if gaussians.heights is None else frozen(gaussians.heights)
        return Diagonal(offsets, means, factors, heights, largest)
    n_tiles = -(-means.shape[1] // PROBES)
    packed = np.zeros((len(factors), PROBES * n_tiles * (n_tiles + 1) // 2, PROBES), means.dtype)
    threads.run(
        lambda some: _pack(factors[some], packed[some]),
        threads.ranges(len(factors), 32 * factors[0].size, multiple=1),
    )
    if len(factors) < len(means):
        origin = np.sort(means, axis=0)[len(means) // 2]
        apart = (means - origin).astype(np.float64)
        if np.einsum("ki,ij->kj", abs(apart), abs(factors[0])).max() < _MOST_APART[means.itemsize]:
            whitened = frozen(
                np.einsum("ki,ij->kj", apart, factors[0]).astype(means.dtype, order="C")
            )
            unit = Diagonal(offsets, whitened, frozen(np.ones_like(whitened)), means[:0], largest)
            return Shared(offsets, origin, packed[0], unit)
    return Triangular(offsets, means, packed, largest)


@inline
def _start_of(column: int) -> int:
    """The first packed row of the tile that starts at a column."""
    return column * (column + PROBES) // (2 * PROBES)


@compiled
def _pack(factors: HostArray, packed: HostArray) -> None:
    """Tile after tile in the order of use; a tile is four columns, down to the diagonal."""
    n_features = factors.shape[1]
    for j in range(len(factors)):
        for top in range(0, n_features, 2 * PROBES):  # a few rows, which then stay in the cache
            for column in range(top, n_features, PROBES):
                for f in range(top, min(top + 2 * PROBES, column + PROBES, n_features)):
                    for i in range(min(PROBES, n_features - column)):
                        packed[j, _start_of(column) + f, i] = factors[j, f, column + i]


def weighted_of(linear: Linear) -> Weighted:
    return Weighted(frozen(linear.offsets), frozen(linear.coefficients).T)


def work_per_row(model: Any, n_features: int) -> int:
    k = len(model.offsets)
    n_triangles = k if isinstance(model, Triangular) else isinstance(model, Shared)
    return 16 * n_features + k * (2 * n_features + 32) + n_triangles * n_features**2 // 2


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


@inline
def _whiten(panel: HostArray, origin: HostArray, packed: HostArray, column: int) -> Scores:
    """Four columns of (x - origin) @ factor."""
    a = b = c = d = panel_zeros(panel)
    tile = packed[_start_of(column) :]
    for f in range(unsigned(0), unsigned(min(column + PROBES, len(origin)))):
        apart = load(panel, (f, 0), a) - origin[f]
        a, b = fma(apart, tile[f, 0], a), fma(apart, tile[f, 1], b)
        c, d = fma(apart, tile[f, 2], c), fma(apart, tile[f, 3], d)
    return a, b, c, d


def _against_triangular(model: Triangular, panel: HostArray, scores: HostArray) -> None:
    for j in range(len(model.means)):
        packed, squares = model.factors[min(j, len(model.factors) - 1)], panel_zeros(panel)
        for column in range(0, model.means.shape[1], PROBES):
            a, b, c, d = _whiten(panel, model.means[j], packed, column)
            squares = fma(d, d, fma(c, c, fma(b, b, fma(a, a, squares))))
        _keep(scores, j, squares, model, j)


def _against_shared(model: Shared, panel: HostArray, scores: HostArray) -> None:
    """From the last column to the first, so that the panel can be whitened in place."""
    n_features = len(model.origin)
    for column in range((n_features - 1) // PROBES * PROBES, -1, -PROBES):
        a, b, c, d = _whiten(panel, model.origin, model.factor, column)
        for f in range(column, min(column + PROBES, n_features)):
            store(panel, (f, 0), a)
            a, b, c = b, c, d
    _diagonal_scores(panel, model.whitened, scores)


def _against_weighted(model: Weighted, panel: HostArray, scores: HostArray) -> None:
    for first in range(0, len(model.offsets), PROBES):
        which = four_from(model.offsets, first)
        tile = products(panel, model.coefficients, which, 0, model.coefficients.shape[1])
        for i in range(PROBES):
            store(scores, (first + i, 0), tile[i] + model.offsets[which[i]])


def _as_given(model: Given, panel: HostArray, scores: HostArray) -> None:
    for j in range(len(model.offsets)):
        store(scores, (j, 0), load(panel, (j, 0), panel_zeros(panel)))


_SCORERS: dict[type, Kernel] = {
    Diagonal: _against_diagonal,
    Triangular: _against_triangular,
    Shared: _against_shared,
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
