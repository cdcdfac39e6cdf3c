"""The column schema: what a table's columns are, and how a table like it becomes arrays.

Columns are named by strings, or by their positions in a table that has no header.
"""

import difflib
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tenalgos.core.matrix import Matrix, csr_of, is_swapped

MISSING = -1  # the code of an empty cell
UNSEEN = -2  # the code of a value that is none of the column's categories

_BLOCK_CELLS = 1 << 22


class Kind(Enum):
    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    TEXT = "text"  # whose categories are its words

    @classmethod
    def of(cls, dtype: Any) -> "Kind":
        return cls.NUMERIC if pd.api.types.is_numeric_dtype(dtype) else cls.CATEGORICAL


@dataclass(frozen=True)
class Column:
    """One column. The code of a category is its index in `categories`."""

    name: Hashable
    position: int
    kind: Kind
    categories: tuple[Hashable, ...] = ()

    def codes(self, values: pd.Series) -> NDArray[np.intp]:
        """Return each value's code, `MISSING` or `UNSEEN`. Spelling may vary as `fold` allows."""
        rows, distinct = pd.factorize(in_native_order(values))
        find = _finder(self.categories)
        codes = [UNSEEN if (code := find(value)) is None else code for value in distinct]
        # factorize marks an empty cell with -1, which picks the last entry.
        return np.array([*codes, MISSING], dtype=np.intp).take(np.asarray(rows, dtype=np.intp))

    def extended(self, values: pd.Series) -> Self:
        """Return the column with the values that it lacks added, sorted or in declared order."""
        known = set(self.categories)
        found = pd.factorize(in_native_order(values), sort=True)[1].tolist()
        return replace(self, categories=(*self.categories, *(v for v in found if v not in known)))


@dataclass(frozen=True)
class Schema:
    """Some columns of a table that is `width` columns wide."""

    columns: tuple[Column, ...]
    width: int

    @classmethod
    def infer(cls, frame: pd.DataFrame, positions: Iterable[int], kind: Kind | None = None) -> Self:
        """Describe the columns at `positions`. `kind` overrides what their dtypes say.

        Categories keep the order that a pandas categorical declares, and are otherwise sorted.
        """
        columns, names, dtypes = [], frame.columns.tolist(), frame.dtypes.tolist()
        for position in positions:
            found = kind or Kind.of(dtypes[position])
            categories = []
            if found is Kind.CATEGORICAL:
                categories = pd.Categorical(frame.iloc[:, position]).categories.tolist()
            columns.append(Column(names[position], position, found, tuple(categories)))
        return cls(tuple(columns), frame.shape[1])

    def of_kind(self, kind: Kind) -> list[Column]:
        return [column for column in self.columns if column.kind is kind]

    def only(self, kind: Kind) -> Self:
        return replace(self, columns=tuple(self.of_kind(kind)))

    def without(self, position: int) -> Self:
        """Return the schema of the table less a column that is none of these."""
        columns = (replace(c, position=c.position - (c.position > position)) for c in self.columns)
        return replace(self, columns=tuple(columns), width=self.width - 1)

    def within(self, frame: pd.DataFrame) -> Self:
        """Return the schema with the columns where `frame` has them."""
        places = zip(self.columns, self.match(frame), strict=True)
        columns = (c if c.position == at else replace(c, position=at) for c, at in places)
        return replace(self, columns=tuple(columns), width=frame.shape[1])

    def extended(self, frame: pd.DataFrame) -> Self:
        """Return the schema with every category of `frame`, whose columns are in their places."""
        columns = (
            c.extended(frame.iloc[:, c.position]) if c.kind is Kind.CATEGORICAL else c
            for c in self.columns
        )
        return replace(self, columns=tuple(columns))

    def match(self, frame: pd.DataFrame) -> list[int]:
        """Return where `frame` has these columns: by name, or by position if names are lacking."""
        names = frame.columns.tolist()
        if _are_named(names) and _are_named(column.name for column in self.columns):
            return find_names(names, [str(column.name) for column in self.columns])
        if frame.shape[1] != self.width:
            raise ValueError(
                f"the table has {frame.shape[1]} columns where {self.width} are expected; "
                "without a header in both tables, their columns must be the same"
            )
        return [column.position for column in self.columns]

    def numbers(self, frame: pd.DataFrame) -> Matrix:
        """Return these columns of `frame` as a C-ordered (n, d) array, with NaN where missing.

        The dtype is the narrowest that holds every column. A frame that wraps just such an array
        gives a read-only view of it, and any sparse column gives a CSR matrix.
        """
        positions = self.match(frame)
        dtypes = frame.dtypes.iloc[positions]
        for name, dtype in dtypes.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"column {name!r} holds text where numbers are expected")
        if any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes):
            return csr_of(frame, positions)
        if positions == list(range(frame.shape[1])) and dtypes.nunique() == 1:
            return np.ascontiguousarray(frame.to_numpy())
        # pandas selects into column order; going by blocks avoids a second whole copy.
        out = np.empty((len(frame), len(positions)), np.result_type(*set(dtypes)))
        step = max(1, _BLOCK_CELLS // frame.shape[1])
        for start in range(0, len(frame), step):
            block = frame.iloc[start : start + step]
            out[start : start + step] = block.iloc[:, positions].to_numpy(out.dtype)
        return out


def find_names(names: Sequence[Hashable], wanted: Iterable[str]) -> list[int]:
    """Return a position of its own for each name. Unlike a user's key, "2" is only a name."""
    find, found = _finder(names), dict[int, str]()
    positions = []
    for name in wanted:
        if (position := find(name)) is None:
            raise ValueError(f"there is no column {name!r}; {_suggest(name, names)}")
        if found.setdefault(position, name) != name:
            both = f"{found[position]!r} and {name!r}"
            raise ValueError(f"there is one column, {names[position]!r}, for both {both}")
        positions.append(position)
    return positions


def find_columns(names: Sequence[Hashable], keys: Iterable[str | int]) -> list[int]:
    """Return the position of each key: a name, or else a position (0 is the first, -1 the last)."""
    finder, positions = cache(lambda: _finder(names)), []
    for key in keys:
        position = finder()(key) if isinstance(key, str) else None
        if position is None:
            if not re.fullmatch(r"-?\d+", str(key)):
                raise ValueError(f"there is no column {key!r}; {_suggest(str(key), names)}")
            if not -len(names) <= int(key) < len(names):
                raise ValueError(
                    f"there is no column {key}; positions run from 0 to {len(names) - 1}"
                )
            position = int(key) % len(names)
        positions.append(position)
    return positions


def is_mostly_distinct(n_categories: int, n_values: int) -> bool:
    """Whether a column has so many categories for its values that it only names the rows."""
    return n_categories >= 20 and n_categories > 0.9 * n_values


def fold(value: Hashable) -> float | str:
    """Return what the spellings of a name share: all but case, spacing and a final period."""
    text = unicodedata.normalize("NFKC", str(value)).casefold()
    text = " ".join(text.replace("_", " ").split()).removesuffix(".")
    return float(text) if re.fullmatch(r"[+-]?\d{1,15}(\.\d+)?", text) else text


def in_native_order(values: pd.Series) -> pd.Series:
    return values.astype(values.dtype.newbyteorder("=")) if is_swapped(values.dtype) else values


def _finder(known: Iterable[Hashable]) -> Callable[[Hashable], int | None]:
    """Return a look-up of the index of a value itself, else of the only one that folds like it."""
    exact = {value: index for index, value in enumerate(known)}

    @cache
    def folded() -> dict[float | str, int | None]:
        indices: dict[float | str, int | None] = {}
        for value, index in exact.items():
            key = fold(value)
            indices[key] = None if key in indices else index
        return indices

    return lambda value: exact[value] if value in exact else folded().get(fold(value))


def _are_named(names: Iterable[Hashable]) -> bool:
    return all(isinstance(name, str) for name in names)


def _suggest(key: str, names: Sequence[Hashable]) -> str:
    if not _are_named(names):
        return "the table has no header, so give a position (0 is the first, -1 the last)"
    spellings = {str(name).casefold(): name for name in names}
    if nearest := difflib.get_close_matches(key.casefold(), spellings, n=1):
        return f"the nearest name is {spellings[nearest[0]]!r}"
    shown = [repr(name) for name in names]
    if len(shown) > 8:
        shown[4:-3] = ["..."]
    return f"the columns are {', '.join(shown)}"
