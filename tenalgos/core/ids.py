"""Items and node ids as consecutive codes, on the host."""

import operator
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray

type Check = Callable[[int, list[Any]], list[Any]]

MOST_IDS = 2**31 - 1
_PIECE, _GROUPS = 2**16, 2**9  # of numbers, and of lists of Python objects, that the cache holds


class Coded(NamedTuple):
    codes: HostArray  # int32 places in `ids`, and -1 for None or NaN
    ids: HostArray  # the distinct ones: whole numbers ascending, others as they first come


def as_ids(objects: list[Any]) -> HostArray:
    """A 1-D array of the objects, which is int64 if they are all Python's ints."""
    numbers = _whole_numbers([objects], _as_they_are)
    if numbers is None:
        return np.fromiter(objects, object, len(objects))
    return numbers.astype(np.int64, copy=False)


def as_objects(ids: HostArray) -> HostArray:
    """NumPy itself would turn dates into their nanoseconds."""
    return pd.Index(ids).astype(object).to_numpy() if ids.dtype.kind in "mM" else ids.astype(object)


def _as_they_are(start: int, some: list[Any]) -> list[Any]:
    return some


def encode_members(groups: list[Any], checked: Check = _as_they_are) -> Coded:
    """The codes of the members of some lists or sets, one after another.

    Args:
        checked: Sees a few groups at a time, while they are in the cache, and the number of the
            first. It may see them again, and returns them as lists or sets.
    """
    if (numbers := _whole_numbers(groups, checked)) is not None:
        codes, ids = encode_ids(numbers)
        return Coded(codes, ids.astype(np.int64, copy=False))
    places: dict[Any, int] = defaultdict(count().__next__)

    def place(members: list[Any]) -> Sequence[int]:
        try:
            if len(members) < 2:  # of which `itemgetter`, the quickest way, makes no tuple
                return [places[member] for member in members]
            return operator.itemgetter(*members)(places)  # type: ignore[no-any-return]
        except TypeError as error:
            message = f"Items and nodes must be hashable, such as text or tuples ({error})."
            raise TypeError(message) from None

    packed = array("I")
    for some in _batches(groups, checked):
        packed += array("I", place(_members(some)))
    _check_count(len(places))
    return _in_order(np.frombuffer(packed, np.int32), np.fromiter(places, object, len(places)))


def encode_ids(values: Any) -> Coded:
    """The codes of a NumPy array of any shape, or of a pandas column. Equal ids are one id."""
    if isinstance(values.dtype, np.dtype):
        values = np.asarray(values)
        if values.dtype.kind in "OUST":  # pandas would cut text off at a NUL
            codes, ids = encode_members([values.ravel().tolist()])
            return Coded(codes.reshape(values.shape), ids)
        if values.dtype.kind in "iu" and values.size:
            lowest, highest = int(values.min()), int(values.max())
            if highest - lowest < 4 * values.size:
                return _by_table(values, lowest, highest)
    codes, found = pd.factorize(values.ravel() if values.ndim > 1 else values)
    _check_count(len(found))
    ids = np.asarray(found)
    ids = ids if ids.dtype.kind in "biufO" else as_objects(ids)
    return _in_order(codes.astype(np.int32).reshape(values.shape), ids)


def union_of(parts: Sequence[HostArray]) -> tuple[HostArray, list[HostArray]]:
    """The ids of several parts together, and where those of each part are among them."""
    if len(parts) == 1:
        return parts[0], [np.arange(len(parts[0]), dtype=np.int32)]
    is_uniform = len({ids.dtype for ids in parts}) == 1  # a common type of numbers could merge ids
    codes, ids = encode_ids(np.concatenate(parts, dtype=None if is_uniform else object))
    return ids, np.split(codes, np.cumsum([len(ids) for ids in parts[:-1]]))


def _batches(groups: list[Any], checked: Check) -> Iterator[list[Any]]:
    for start in range(0, len(groups), _GROUPS):
        yield checked(start, groups[start : start + _GROUPS])


def _members(groups: list[Any]) -> list[Any]:
    return reduce(operator.iadd, groups, list[Any]())


def _whole_numbers(groups: list[Any], checked: Check) -> HostArray | None:
    """Unlike NumPy, `array` takes neither "7" nor 7.5 for 7. It is quicker, too, if unsigned."""
    if type(next(chain.from_iterable(map(_members, _batches(groups, checked))), None)) is not int:
        return None
    for dtype in np.dtype(np.uint32), np.dtype(np.int64):
        packed = array(dtype.char)
        try:
            for some in _batches(groups, checked):
                lists = some if set(map(type, some)) == {list} else [_members(some)]
                deque(map(packed.fromlist, lists), 0)
        except OverflowError:
            continue
        except TypeError:
            return None
        return np.frombuffer(packed, dtype)
    return None


def _in_order(codes: HostArray, ids: HostArray) -> Coded:
    """Without the ids that mean none, and with whole numbers sorted."""
    order = np.flatnonzero(~pd.isna(ids))
    if pd.api.types.infer_dtype(ids[order]) == "integer":
        order = order[np.argsort(ids[order])]
    elif len(order) == len(ids):
        return Coded(codes, ids)
    renumbered = np.full(len(ids) + 1, -1, np.int32)
    renumbered[order] = np.arange(len(order))
    return Coded(renumbered[codes], ids[order])


def _by_table(values: HostArray, lowest: int, highest: int) -> Coded:
    """For whole numbers that lie close together, this is several times quicker than hashing."""
    codes = np.empty(values.shape, np.int32, order="F")  # so that each column can be used in place
    at_once, kind = (
        _PIECE // values[:1].size + 1,
        np.uint64 if values.dtype == np.uint64 else np.int64,
    )
    pieces = [slice(start, start + at_once) for start in range(0, len(values), at_once)]

    def offsets(some: slice) -> HostArray:
        return np.subtract(values[some], lowest, dtype=kind).view(np.int64)

    is_present = np.zeros(highest - lowest + 1, bool)
    for some in pieces:
        is_present[offsets(some)] = True
    ids = (np.flatnonzero(is_present).astype(kind) + lowest).astype(values.dtype)
    _check_count(len(ids))
    table = np.cumsum(is_present, dtype=np.int32) - 1
    for some in pieces:
        table.take(offsets(some).T, out=codes[some].T, mode="clip")
    return Coded(codes, ids)


def _check_count(n_ids: int) -> None:
    if n_ids > MOST_IDS:
        raise ValueError(f"There are {n_ids:,} distinct ids; the most is {MOST_IDS:,}.")
