"""A table as runs of rows, so that one piece of code serves it loaded, mapped or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray, add
from tenalgos.core.matrix import count_missing, size_in_bytes, take_rows
from tenalgos.core.memory import within_limit
from tenalgos.core.selection import is_dask
from tenalgos.core.table import as_table
from tenalgos.io.joining import joined
from tenalgos.io.sparse_table import SparseTable

type Function = Callable[..., Any]

_SLICE_BYTES, _FEWEST_SLICE_ROWS = 2**24, 256


class Parts(ABC):
    """A value for each run of rows: a table, a column or a matrix.

    A function that is given a part may run in another process, more than once, and on no rows.
    So it changes nothing, and refers to nothing as large as the rows.

    Attributes:
        like: A value with the columns and types of every part. It may have no rows.
        lengths: The parts' numbers of rows. NaN where Dask does not know them.
    """

    like: Any
    lengths: list[Any]
    is_remote: ClassVar[bool] = False

    @property
    def n_rows(self) -> int:
        return int(sum(self.lengths))

    @property
    def starts(self) -> list[int]:
        """The number of rows before each part, and then of all."""
        return list(accumulate(self.lengths, initial=0))

    @abstractmethod
    def __iter__(self) -> Iterator[Any]:
        """The parts in this process, one at a time."""

    @abstractmethod
    def map(self, function: Function, *others: "Parts") -> Self:
        """The function's result for each part, beside the others' parts. It has as many rows."""

    @abstractmethod
    def given(self, values: Sequence[Any], like: Any) -> Self:
        """A value for each part, for `map`."""

    @abstractmethod
    def whole(self) -> Any:
        """All rows as a model takes them: in memory, in a memory map or in a Dask collection."""

    def each(self, function: Function) -> list[Any]:
        """The function's results, which are small, in this process."""
        return [function(part) for part in self]

    def add_up(self, function: Function, combine: Function = add) -> Any:
        """The function's results, combined in row order."""
        return reduce(combine, map(function, self))

    def kept(self) -> Self:
        """The same parts, computed once and for all if there is room for them."""
        return self

    def beside(self, vector: Any) -> Self:
        """The parts of a value for each row, as a model gives it for the `whole`."""
        return self.given([vector[a:b] for a, b in pairwise(self.starts)], vector[:0])

    def through(self, predict: Function) -> Self:
        """What a model's method gives for the rows."""
        return self.beside(predict(self.whole())).kept()

    def grouped(self, name: str) -> "Parts":
        """A table in other parts, of which one has all the rows with some value in this column."""
        return Held([self.whole()])

    def column(self, position: int) -> Self:
        return self.map(lambda table: table.iloc[:, position])

    def changed(self, position: int, change: Function) -> Self:
        """The table with the function's result in place of a column."""
        return self.map(
            lambda table: _with_column(table, position, change(table.iloc[:, position]))
        )

    def where(self, marks: "Parts") -> Self:
        """The marked rows."""
        taken = self.map(_marked, marks)
        taken.lengths = marks.each(lambda marked: int(np.count_nonzero(marked)))
        return taken


class Held(Parts):
    """Parts in memory, of which a loaded table has one. Functions run at once."""

    def __init__(self, values: Sequence[Any], lengths: list[int] | None = None) -> None:
        self._values, self.like = values, values[0]
        self.lengths = lengths or [value.shape[0] for value in values]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def map(self, function: Function, *others: Parts) -> Self:
        return type(self)(list(map(function, self, *others)), self.lengths)

    def given(self, values: Sequence[Any], like: Any) -> Self:
        return type(self)(values, self.lengths)

    def whole(self) -> Any:
        return pd.concat(self._values) if self._values[1:] else self.like


class Sliced(Parts):
    """Slices of an array, which may be mapped. A part is made anew whenever it is wanted."""

    def __init__(
        self, parts: Callable[[], Iterator[Any]], like: Any, lengths: list[int], array: HostArray
    ) -> None:
        self._parts, self.like, self.lengths, self._array = parts, like, lengths, array

    @classmethod
    def of(cls, table: pd.DataFrame, step: int) -> Self:
        cuts = list(pairwise([*range(0, len(table), step), len(table)]))
        lengths, like = [b - a for a, b in cuts], table.iloc[:0]
        return cls(lambda: (table.iloc[a:b] for a, b in cuts), like, lengths, table.to_numpy())

    def __iter__(self) -> Iterator[Any]:
        return self._parts()

    def map(self, function: Function, *others: Parts) -> Self:
        like = function(self.like, *(other.like for other in others))
        return type(self)(partial(map, function, self, *others), like, self.lengths, self._array)

    def given(self, values: Sequence[Any], like: Any) -> Self:
        return type(self)(partial(iter, values), like, self.lengths, self._array)

    def whole(self) -> Any:
        slices = (self._array[a:b] for a, b in pairwise(self.starts))
        if self.n_rows == len(self._array) and all(map(_is_same_view, self, slices)):
            return self._array
        return joined(self, self.like, self.n_rows)

    def kept(self) -> Self:
        if self.like.ndim > 1:
            return self
        return self.given([part.copy() for part in self], self.like)  # a view would hold its table

    def through(self, predict: Function) -> Self:
        found = [predict(part) if part.shape[0] else None for part in self]
        like = next(vector[:0] for vector in found if vector is not None)
        return self.given([like if vector is None else vector for vector in found], like)


def parts_of(data: Any) -> Parts:
    """A table of any kind, in parts that are DataFrames."""
    if isinstance(data, Parts):
        return data
    if isinstance(data, SparseTable):
        return Held([data])
    if is_dask(data):
        from tenalgos.io.remote_parts import Remote

        return Remote.of(data)
    table = as_table(data)
    slice_bytes = within_limit(_SLICE_BYTES, share=1 / 32)  # encoding makes a few wider copies
    step = max(slice_bytes // (size_in_bytes(table) // len(table) or 1), _FEWEST_SLICE_ROWS)
    return Sliced.of(table, step) if len(table) > step and _is_one_array(table) else Held([table])


def gaps_in(table: pd.DataFrame) -> HostArray:
    """The missing cells of each column."""
    if isinstance(table, SparseTable):
        return table.gaps()
    if len(table) < _FEWEST_SLICE_ROWS or not _is_one_array(table):
        return count_missing(table)
    cells = table.to_numpy()  # pandas counts across its rows, ten times more slowly
    return np.isnan(cells).sum(axis=0) if np.isnan(cells.min()) else np.zeros(cells.shape[1], int)


def _with_column(table: pd.DataFrame, position: int, values: pd.Series) -> pd.DataFrame:
    if isinstance(table, SparseTable):
        return table.with_column(position, values)
    table = table.copy(deep=False)
    table.isetitem(position, values)
    return table


def _is_one_array(table: pd.DataFrame) -> bool:
    dtype, *others = set(table.dtypes)
    if others or not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return False
    first = table.iloc[:1]
    return np.may_share_memory(first.to_numpy(), first.to_numpy())


def _is_same_view(part: Any, array: HostArray) -> bool:
    return isinstance(part, np.ndarray) and part.__array_interface__ == array.__array_interface__


def _marked(part: Any, marks: HostArray) -> Any:
    if isinstance(part, SparseTable):
        return part.rows(np.flatnonzero(marks))
    return take_rows(part, np.flatnonzero(marks)) if part.ndim == 2 else part[marks]
