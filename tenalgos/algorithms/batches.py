"""Inputs with leading batch axes."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.core.backend import Array, HostArray
from tenalgos.core.checks import as_matrix, as_numbers, refuse_dask
from tenalgos.core.matrix import Matrix, is_sparse
from tenalgos.core.selection import backend_holding


def as_batch(data: Any, name: str) -> Array:
    """A checked matrix, or an array of them."""
    refuse_dask(data, name, "this function works")
    if not (is_sparse(data) or isinstance(data, pd.DataFrame)):
        data = as_numbers(data, name)
    if data.ndim <= 2:
        return as_matrix(data, name)
    if 0 in data.shape:
        raise ValueError(f"{name} is empty, with shape {tuple(data.shape)}; pass at least one row.")
    return data


def batch_shape(**axes: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of the named inputs, broadcast together."""
    try:
        return np.broadcast_shapes(*axes.values())
    except ValueError:
        each = ", and of ".join(f"{name}, {tuple(shape)}" for name, shape in axes.items())
        raise ValueError(f"The batch axes of {each}, do not broadcast.") from None


def members(axes: tuple[int, ...], batch: tuple[int, ...]) -> HostArray:
    """For each problem of the batch, which member of an input with `axes` it takes."""
    return np.broadcast_to(np.arange(np.prod(axes, dtype=int)).reshape(axes), batch).ravel()


def stacked(data: Array, name: str) -> Matrix:
    """The matrices of a batch, one below the other."""
    if is_sparse(data) and data.ndim > 2:
        return as_matrix(data.reshape((math.prod(data.shape[:-1]), data.shape[-1])), name)
    return data if data.ndim == 2 else backend_holding(data).xp.reshape(data, (-1, data.shape[-1]))
