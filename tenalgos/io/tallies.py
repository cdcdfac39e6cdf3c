"""Counts of a column's values that add up across its parts."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray

_MOST_HASHES = 2**16


class Tally(Counter[Hashable]):
    """How often each value occurs, in the order of their first rows."""

    @classmethod
    def of(cls, values: pd.Series) -> Self:
        """A categorical's values keep their declared order, even those that do not occur."""
        if values.dtype == "category":
            codes, distinct = values.array.codes, values.array.categories
        else:
            codes, distinct = pd.factorize(values)
        counts = np.bincount(np.add(codes, 1, dtype=np.intp), minlength=len(distinct) + 1)[1:]
        return cls(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))

    @classmethod
    def of_pairs(cls, first: pd.Series, second: HostArray) -> Self:
        """Without the rows whose first value is missing."""
        (rows, firsts), (columns, seconds) = pd.factorize(first), pd.factorize(second)
        cells, counts = np.unique((rows * len(seconds) + columns)[rows >= 0], return_counts=True)
        rows, columns = np.divmod(cells, len(seconds))
        pairs = zip(firsts[rows].tolist(), seconds[columns].tolist(), strict=True)
        return cls(dict(zip(pairs, counts.tolist(), strict=True)))

    def __add__(self, other: Any) -> Self:
        total = self.copy()
        total.update(other)  # Counter's own sum drops the zeros
        return total


@dataclass(frozen=True)
class Distinct:
    """The number of different values, from their lowest hashes (Bar-Yossef et al., 2002).

    It is exact up to 65,536, and beyond that within about 0.4%, however the rows are parted.
    """

    hashes: HostArray

    @classmethod
    def of(cls, values: pd.Series) -> Self:
        distinct = pd.Series(values.unique()).dropna()
        distinct = distinct + 0 if distinct.dtype.kind == "f" else distinct  # -0.0 is 0.0
        hashes = pd.util.hash_pandas_object(distinct, index=False, categorize=False)
        return cls(np.sort(hashes.to_numpy())[: _MOST_HASHES + 1].copy())

    def __add__(self, other: Self) -> Self:
        return type(self)(np.union1d(self.hashes, other.hashes)[: _MOST_HASHES + 1])

    @property
    def count(self) -> int:
        if len(self.hashes) <= _MOST_HASHES:
            return len(self.hashes)
        return round(_MOST_HASHES * 2.0**64 / float(self.hashes[-1]))


def tallies_in(positions: list[int], table: pd.DataFrame) -> tuple[Tally, ...]:
    return tuple(Tally.of(table.iloc[:, at]) for at in positions)
