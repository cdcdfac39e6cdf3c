"""Filling and scaling the numeric columns of a table, dense or CSR, in which NaN is missing."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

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


def measure(X: Matrix, kind: str, n_categorical: int) -> Scaling:
    """Each column's fill, offset and scale. A column with one value or none keeps its unit."""
    is_sparse, n_columns = sparse.issparse(X), X.shape[1]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty columns
        if is_sparse:
            X = X.astype(np.float64)
            lows, highs = min_max_axis(X, 0, ignore_nan=True)
            means, variances = mean_variance_axis(X, 0)
        else:
            lows, highs = (end.reduce(X).astype(np.float64) for end in (np.fmin, np.fmax))
            means = X.mean(axis=0, dtype=np.float64)
            gaps = np.isnan(means)
            means[gaps] = np.nanmean(X[:, gaps], axis=0, dtype=np.float64)
        lows, highs, means = (np.nan_to_num(values) for values in (lows, highs, means))
        ranges, means = highs - lows, means.clip(lows, highs)
    if kind == "auto":
        kind = "standard" if not is_sparse and _some_drown(ranges, n_categorical) else "none"
    offsets, scales = np.zeros(n_columns), np.ones(n_columns)
    if kind != "none":
        check_magnitude(max(highs.max(initial=0), -lows.min(initial=0)), "the table", True)
    if kind == "minmax":
        offsets, scales = lows, ranges
    elif kind == "standard":
        offsets, scales = means, np.sqrt(variances) if is_sparse else _deviations(X, means, ranges)
    offsets = np.zeros(n_columns) if is_sparse else offsets
    return Scaling(kind, means, offsets, np.where((ranges > 0) & (scales > 0), scales, 1.0))


def _some_drown(ranges: HostArray, n_categorical: int) -> bool:
    """Whether the widest column drowns out a quarter of them. One-hot columns have a range of 1."""
    ranges = np.sort(np.append(ranges[ranges > 0], np.ones(n_categorical)))
    return len(ranges) > 1 and bool(ranges[-1] > _DROWNING * ranges[(len(ranges) - 1) // 4])


def _deviations(X: HostArray, means: HostArray, ranges: HostArray) -> HostArray:
    units = np.where(ranges > 0, ranges, 1)  # in which no square underflows
    squares, counts = np.zeros(len(means)), np.zeros(len(means))
    for (block,) in tiles(_BLOCK_CELLS // max(len(means), 1) + 1, [X]):
        apart = (block - means) / units
        squares += np.nansum(apart * apart, axis=0)
        counts += np.count_nonzero(apart == apart, axis=0)
    return units * np.sqrt(squares / counts.clip(1))  # type: ignore[no-any-return]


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
