"""Items and node ids as consecutive codes, on the host."""

import operator
import struct
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray

MOST_IDS = 2**31 - 1
_PIECE, _GROUPS = 2**16, 2**9  # of numbers, and of lists of Python objects, that the cache holds


class Coded(NamedTuple):
    codes: HostArray  # int32 places in `ids`, and -1 for None or NaN
    ids: HostArray  # the distinct ones: whole numbers ascending, others as they first come


def as_ids(groups: list[Any]) -> HostArray:
    """The members of some lists or sets in one array, which is int64 if all are Python's ints."""
    if type(next(chain.from_iterable(groups), None)) is int:
        with suppress(struct.error):  # unlike NumPy's conversion, this refuses "7" and 7.5
            some = (groups[at : at + _GROUPS] for at in range(0, len(groups), _GROUPS))
            flat = (reduce(operator.iadd, each, list[int]()) for each in some)
            return np.frombuffer(b"".join(struct.pack(f"{len(f)}q", *f) for f in flat), np.int64)
    return np.fromiter(chain.from_iterable(groups), object)


def encode_ids(values: Any) -> Coded:
    """The codes of a NumPy array of any shape, or of a pandas column. Equal ids are one id."""
    if isinstance(values.dtype, np.dtype):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.size:
        lowest, highest = int(values.min()), int(values.max())
        if highest - lowest < 4 * values.size:
            return _by_table(values, lowest, highest)
    try:
        codes, found = pd.factorize(values.ravel() if values.ndim > 1 else values)
    except TypeError as error:
        raise TypeError(
            f"Items and nodes must be hashable, such as text or tuples ({error})."
        ) from None
    ids, codes = np.asarray(found), codes.astype(np.int32).reshape(values.shape)
    _check_count(len(ids))
    if pd.api.types.infer_dtype(ids) != "integer":
        return Coded(codes, ids)
    order = np.argsort(ids)
    return Coded(np.append(np.argsort(order), -1).astype(np.int32)[codes], ids[order])


def _by_table(values: HostArray, lowest: int, highest: int) -> Coded:
    """For whole numbers that lie close together, this is several times quicker than hashing."""
    flat, codes = values.reshape(-1), np.empty(values.size, np.int32)
    pieces = [slice(start, start + _PIECE) for start in range(0, len(flat), _PIECE)]
    kind = np.uint64 if values.dtype == np.uint64 else np.int64

    def offsets(some: slice) -> HostArray:
        return np.subtract(flat[some], lowest, dtype=kind).view(np.int64)

    is_present = np.zeros(highest - lowest + 1, bool)
    for some in pieces:
        is_present[offsets(some)] = True
    ids = (np.flatnonzero(is_present).astype(kind) + lowest).astype(values.dtype)
    _check_count(len(ids))
    table = np.cumsum(is_present, dtype=np.int32) - 1
    for some in pieces:
        table.take(offsets(some), out=codes[some], mode="clip")
    return Coded(codes.reshape(values.shape), ids)


def _check_count(n_ids: int) -> None:
    if n_ids > MOST_IDS:
        raise ValueError(f"There are {n_ids:,} distinct ids; the most is {MOST_IDS:,}.")
