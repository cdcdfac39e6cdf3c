"""Filling and scaling the numeric columns of a table, dense or CSR, in which NaN is missing."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import min_max_axis

from tenalgos.core.backend import HostArray, tiles
from tenalgos.core.checks import check_magnitude
from tenalgos.core.matrix import Matrix, dense

_BLOCK_CELLS = 2**16
_DROWNING = 10  # a column whose range is this many times another's all but decides distances


class Scaling(NamedTuple):
    kind: str
    fills: HostArray
    offsets: HostArray
    scales: HostArray


@dataclass(frozen=True)
class Extent:
    """Of each column's cells that are not missing. It adds up across runs of rows."""

    counts: HostArray
    sums: HostArray
    lows: HostArray
    highs: HostArray
    is_sparse: bool

    @classmethod
    def of(cls, X: Matrix) -> Self:
        (n, d), is_sparse = X.shape, sparse.issparse(X)
        if not n:
            return cls(np.zeros(d), np.zeros(d), np.full(d, np.nan), np.full(d, np.nan), is_sparse)
        if is_sparse:
            X = X.astype(np.float64)
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # if all NaN
                lows, highs = min_max_axis(X, 0, ignore_nan=True)
            gaps = np.isnan(X.data)
            sums = np.bincount(X.indices, np.where(gaps, 0, X.data), d)
            return cls(n - np.bincount(X.indices, gaps, d), sums, lows, highs, True)
        lows, highs = (end.reduce(X).astype(np.float64) for end in (np.fmin, np.fmax))
        with np.errstate(over="ignore", invalid="ignore"):
            counts, sums = np.full(d, n), X.sum(axis=0, dtype=np.float64)
            gapped = X[:, gaps := np.isnan(sums)]
            sums[gaps] = np.nansum(gapped, axis=0, dtype=np.float64)
        counts[gaps] -= np.isnan(gapped).sum(axis=0)
        return cls(counts, sums, lows, highs, False)

    def __add__(self, other: Self) -> Self:
        ends = np.fmin(self.lows, other.lows), np.fmax(self.highs, other.highs)
        return type(self)(self.counts + other.counts, self.sums + other.sums, *ends, self.is_sparse)


def measure(
    extent: Extent,
    kind: str,
    n_categorical: int,
    add_up: Callable[[Callable[[Matrix], HostArray]], HostArray],
) -> Scaling:
    """Each column's fill, offset and scale. A column with one value or none keeps its unit.

    Args:
        add_up: Sums a function over the runs of rows, if they must be visited again.
    """
    counts, n_columns = extent.counts.clip(1), len(extent.counts)
    lows, highs, means = map(np.nan_to_num, (extent.lows, extent.highs, extent.sums / counts))
    with np.errstate(over="ignore"):
        ranges, means = highs - lows, means.clip(lows, highs)
    if kind == "auto":
        kind = "standard" if not extent.is_sparse and _some_drown(ranges, n_categorical) else "none"
    offsets, scales = np.zeros(n_columns), np.ones(n_columns)
    if kind != "none":
        check_magnitude(max(highs.max(initial=0), -lows.min(initial=0)), "the table", True)
    if kind == "minmax":
        offsets, scales = lows, ranges
    elif kind == "standard":
        units = np.where(ranges > 0, ranges, 1)  # in which no square underflows
        squares = add_up(lambda X: _squares(X, means, units))
        offsets, scales = means, units * np.sqrt(squares / counts)
    offsets = np.zeros(n_columns) if extent.is_sparse else offsets
    return Scaling(kind, means, offsets, np.where((ranges > 0) & (scales > 0), scales, 1.0))


def _some_drown(ranges: HostArray, n_categorical: int) -> bool:
    """Whether the widest column drowns out a quarter of them. One-hot columns have a range of 1."""
    ranges = np.sort(np.append(ranges[ranges > 0], np.ones(n_categorical)))
    return len(ranges) > 1 and bool(ranges[-1] > _DROWNING * ranges[(len(ranges) - 1) // 4])


def _squares(X: Matrix, means: HostArray, units: HostArray) -> HostArray:
    """The sum of each column's squared distances from its mean."""
    squares: HostArray = np.zeros(d := len(means))
    if sparse.issparse(X):
        apart = np.nan_to_num((X.data - means[X.indices]) / units[X.indices])
        zeros = X.shape[0] - np.bincount(X.indices, minlength=d)
        squares += np.bincount(X.indices, apart * apart, d) + zeros * (means / units) ** 2
        return squares
    for (block,) in tiles(_BLOCK_CELLS // max(d, 1) + 1, [X]):
        apart = (block - means) / units
        squares += np.nansum(apart * apart, axis=0)
    return squares


def apply(X: Matrix, fills: HostArray | None, offsets: HostArray, scales: HostArray) -> Matrix:
    """`X` filled and scaled; itself if that changes nothing."""
    cells = X.data if sparse.issparse(X) else X
    if fills is not None and not np.isnan(cells.min(initial=0)):
        fills = None
    if fills is None and not offsets.any() and (scales == 1).all():
        return X

    def mapped(cells: HostArray, at: HostArray | slice) -> HostArray:
        filled = cells if fills is None else np.where(np.isnan(cells), fills[at], cells)
        return (filled - offsets[at]) / scales[at]  # type: ignore[no-any-return]

    dtype = np.float32 if X.dtype in (np.float16, np.float32) else np.float64
    if sparse.issparse(X) and not offsets.any():
        values = mapped(cells, X.indices).astype(dtype)
        return sparse.csr_array((values, X.indices, X.indptr), X.shape)
    X, result = dense(X, X.dtype), np.empty(X.shape, dtype)
    for block, own in tiles(_BLOCK_CELLS // X.shape[1] + 1, [X, result]):
        own[:] = mapped(block, slice(None))
    return result
