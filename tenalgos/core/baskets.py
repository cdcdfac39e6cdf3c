"""Baskets of items, from whatever form they come in."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_csr, as_host_array
from tenalgos.core.cluster.partitions import Partitions, from_parts, map_parts
from tenalgos.core.ids import Coded, as_objects, encode_members
from tenalgos.core.matrix import is_sparse, slice_rows
from tenalgos.core.selection import is_array, is_dask

_CELLS_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Baskets:
    """Basket i holds the `items` whose places are `codes[bounds[i]:bounds[i + 1]]`, maybe twice."""

    items: HostArray
    codes: HostArray  # int32
    bounds: HostArray  # (baskets + 1,)
    flag_width: int | None = None  # if they came as lists of 0 and 1 that all have this length

    @classmethod
    def of(cls, coded: Coded, bounds: HostArray) -> Self:
        """Without the missing items."""
        codes, items = coded
        if codes.min(initial=0) < 0:
            missing = np.flatnonzero(codes < 0)
            codes, bounds = np.delete(codes, missing), bounds - missing.searchsorted(bounds)
        return cls(items, codes, bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[list[Hashable]]:
        for start, stop in pairwise(self.bounds):
            yield self.items[self.codes[start:stop]].tolist()

    def __repr__(self) -> str:
        return f"<{len(self):,} baskets of {len(self.items):,} items>"


def checked_baskets(data: Any) -> Baskets | Partitions:
    """`as_baskets`, or for a Dask collection partitions that each hold them."""
    parts: Baskets | Partitions = map_parts(
        as_baskets, Partitions.measured(data)[0] if is_dask(data) else data
    )
    if len(parts) and _may_be_flags(parts):
        raise ValueError(
            "The baskets are rows of 0 and 1, or of True and False. If each column is an item, "
            "pass numpy.array(baskets, bool); if 0 and 1 are the items, pass sets."
        )
    return parts


def _may_be_flags(parts: Baskets | Partitions) -> bool:
    """Only all the parts together can tell."""
    found = from_parts(lambda part: (part.flag_width, part.items[:2].tolist()), parts)
    (width, *others), items = {width for width, _ in found}, [i for _, some in found for i in some]
    if width is None or others or not items:
        return False
    return bool(width > 2 or any(isinstance(item, bool | np.bool_) for item in items))


def as_baskets(data: Any) -> Baskets:
    if isinstance(data, Baskets):
        return data
    is_table = isinstance(data, pd.DataFrame) or is_sparse(data)
    if is_table or (is_array(data) and getattr(data.dtype, "kind", "b") not in "OUST"):
        return _of_table(data)
    if isinstance(data, str | bytes | Mapping) or not hasattr(data, "__iter__"):
        raise TypeError(
            f"baskets is a {type(data).__name__}; pass lists of items or a table of flags, or "
            "read a file with read_baskets."
        )
    return _of_lists(list(data))


def _of_lists(lists: list[Any]) -> Baskets:
    lengths = np.zeros(len(lists) + 1, np.int64)

    def checked(start: int, some: list[Any]) -> list[Any]:
        stop = start + len(some)
        if not set(map(type, some)) <= {list, tuple, set, frozenset}:
            some = lists[start:stop] = list(map(_listed, count(start), some))
        lengths[start + 1 : stop + 1] = [*map(len, some)]
        return some

    coded = encode_members(lists, checked)
    baskets = Baskets.of(coded, lengths.cumsum())
    if lists and set(coded.ids[:3].tolist()) <= {0, 1} and np.all(lengths[1:] == lengths[1]):
        return replace(baskets, flag_width=int(lengths[1]))
    return baskets


def _listed(place: int, basket: Any) -> list[Any]:
    if isinstance(basket, str | bytes | Mapping) or not hasattr(basket, "__iter__"):
        raise TypeError(f"Basket {place} is {basket!r:.60}; each must be a list or set of items.")
    return list(as_objects(as_host_array(basket, "A basket")) if is_array(basket) else basket)


def _of_table(table: Any) -> Baskets:
    """A row for each basket and a column for each item."""
    if table.ndim != 2:
        raise ValueError(f"A table of baskets must be 2-D, but has shape {tuple(table.shape)}.")
    items = np.arange(table.shape[1])
    if isinstance(table, pd.DataFrame):
        if table.columns.has_duplicates:
            name = table.columns[table.columns.duplicated()][0]
            raise ValueError(f"Several columns are named {name!r}; give each item one column.")
        items = table.columns.to_numpy()
        if len(items) and all(getattr(dtype, "fill_value", 1) == 0 for dtype in table.dtypes):
            table = table.astype(pd.SparseDtype(float, 0)).sparse.to_coo()
    if is_sparse(table):
        matrix = as_csr(table, "baskets")
        if not np.all(matrix.data >= 0):
            raise ValueError("The sparse baskets hold NaN or a negative number; use 0 or more.")
        codes = np.where(matrix.data > 0, matrix.indices, -1).astype(np.int32, copy=False)
        return Baskets.of(Coded(codes, items), matrix.indptr)
    return _of_dense(table, items)


def _of_dense(table: Any, items: HostArray) -> Baskets:
    n_rows, n_items = table.shape
    at_once = max(_CELLS_AT_ONCE // max(n_items, 1), 1)
    codes, lengths = [np.zeros(0, np.int32)], [np.zeros(1, np.int64)]
    for start in range(0, n_rows, at_once):
        flags = _flags(slice_rows(table, start, min(start + at_once, n_rows)), start, items)
        cells = np.flatnonzero(flags)
        codes.append((cells % max(n_items, 1)).astype(np.int32))
        lengths.append(np.diff(cells.searchsorted(np.arange(len(flags) + 1) * n_items)))
    return Baskets(items, np.concatenate(codes), np.concatenate(lengths).cumsum())


def _flags(rows: Any, first_row: int, items: HostArray) -> HostArray:
    cells = as_host_array(rows, "baskets")
    if cells.dtype == bool:
        return cells
    known = np.where(pd.isna(cells), np.nan, cells) if cells.dtype == object else cells
    flags: HostArray = known == 1
    if not (is_flag := flags | (known == 0)).all():
        row, column = divmod(int(is_flag.argmin()), cells.shape[1])
        raise ValueError(
            f"Row {first_row + row} has {cells[row].tolist()[column]!r} in column "
            f"{items.tolist()[column]!r}, and a table of baskets holds only True and False or 1 "
            "and 0. For counts, pass table > 0; if the cells are the items, pass lists of them."
        )
    return flags
