"""Putting parts together: in memory if they fit the limit, and else in a temporary file."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.memory import has_room
from tenalgos.core.selection import get_backend
from tenalgos.core.spill import mapped_bytes


def joined(parts: Iterable[Any], like: Any, n_rows: int) -> Any:
    """Matrices, or columns or tables of numbers and categories, one below the other."""
    if sparse.issparse(like):
        return sparse.vstack(list(parts), "csr")
    if isinstance(like, pd.Series):
        frames = (part.to_frame() for part in parts)
        return _table(frames, like.to_frame(), n_rows).iloc[:, 0]
    if isinstance(like, pd.DataFrame):
        return _table(parts, like, n_rows)
    dtype = np.dtype(np.float32) if like.dtype == np.float16 else like.dtype  # as filled parts are
    whole, start = _empty((n_rows, *like.shape[1:]), dtype), 0
    for part in parts:
        whole[start : (start := start + len(part))] = part
    return whole


def _table(parts: Iterable[pd.DataFrame], like: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Each column has a run of one array of bytes. The parts' index is not kept."""
    dtypes = [cells.dtype for cells in _columns(like)]
    sizes = [-(-n_rows * dtype.itemsize // 8) * 8 for dtype in dtypes]
    runs = np.split(_empty((sum(sizes),), np.dtype(np.uint8)), np.cumsum(sizes[:-1], dtype=int))
    columns = [run.view(dtype)[:n_rows] for run, dtype in zip(runs, dtypes, strict=True)]
    start = 0
    for part in parts:
        for column, cells in zip(columns, _columns(part), strict=True):
            column[start : start + len(part)] = cells
        start += len(part)
    arrays = (
        pd.Categorical.from_codes(cells, dtype=dtype) if dtype == "category" else cells
        for cells, dtype in zip(columns, like.dtypes, strict=True)
    )
    return pd.DataFrame(dict(enumerate(arrays)), copy=False).set_axis(like.columns, axis=1)


def _columns(table: pd.DataFrame) -> list[HostArray]:
    return [c.array.codes if c.dtype == "category" else c.to_numpy() for _, c in table.items()]


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    n_bytes = math.prod(shape) * dtype.itemsize
    if not n_bytes or has_room(get_backend("numpy"), 2 * n_bytes):  # the model needs as much again
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mapped_bytes(n_bytes, "The table of features"))
