"""From what a user passes as X to one matrix of numbers, category codes and NaN."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_host_array, as_matrix
from tenalgos.core.matrix import Matrix, converted, is_sparse
from tenalgos.core.schema import Column, Kind
from tenalgos.core.selection import is_array
from tenalgos.core.table import as_table, numbers_in, schema_of

_FLOAT32_CODES = 2**24


def as_input(X: Any, has_categories: bool) -> Matrix:
    """A DataFrame if X may hold categories, and else a checked matrix of numbers."""
    if has_categories or isinstance(X, pd.DataFrame):
        return as_table(X.toarray() if is_sparse(X) else X)
    if X is not None and not is_array(X) and not is_sparse(X):
        X = as_host_array(X, "X")
    return as_table(X) if isinstance(X, np.ndarray) and X.dtype.kind in "OSU" else as_matrix(X)


@dataclass(frozen=True, eq=False)
class Columns:
    """How a tree reads its input.

    Attributes:
        categorical: Those columns, by position. They have all the categories that pandas declares.
        seen: For each of them, the codes that training rows had. Any other counts as missing.
        n_known: For each of them, how many training rows had a value.
        names: Of all columns, if they came in a DataFrame with a header.
    """

    categorical: dict[int, Column] = field(default_factory=dict)
    seen: dict[int, HostArray] = field(default_factory=dict)

    n_known: dict[int, int] = field(default_factory=dict)
    names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, X: Matrix, categorical_features: Any, counted: HostArray | None
    ) -> tuple[Self, Matrix]:
        """The columns of training data, of which the `counted` rows have weight, and its matrix."""
        if not isinstance(X, pd.DataFrame):
            return cls(), X
        rows, categorical, seen = X if counted is None else X.iloc[counted], {}, {}
        n_known = {}
        for column in schema_of(X, categorical_features).of_kind(Kind.CATEGORICAL):
            values = rows.iloc[:, column.position]
            if isinstance(values.dtype, pd.CategoricalDtype):
                column = replace(column, categories=tuple(values.cat.categories.tolist()))
                codes = np.bincount(values.cat.codes.to_numpy(np.int64) + 1)[1:].nonzero()[0]
            else:
                column = column.extended(values)
                codes = np.arange(len(column.categories))
            n_known[column.position] = int(values.count())
            categorical[column.position], seen[column.position] = column, codes
        columns = cls(
            categorical,
            seen,
            n_known,
            () if isinstance(X.columns, pd.RangeIndex) else tuple(map(str, X.columns)),
        )
        return columns, columns._coded(X, 0) if categorical else columns.matrix(X)

    def matrix(self, X: Matrix, first_row: int = 0) -> Matrix:
        """`as_input`'s result in numbers."""
        if not self.categorical:
            return as_matrix(X) if isinstance(X, pd.DataFrame) else X
        return converted(lambda part, start: self._coded(part, first_row + start), X)

    def _coded(self, X: Matrix, first_row: int) -> HostArray:
        frame = X if isinstance(X, pd.DataFrame) else as_input(X, has_categories=True)
        parts = [self._cells(frame, at, first_row) for at in range(X.shape[1])]
        return np.stack(parts, dtype=np.result_type(np.float32, *parts)).T

    def _cells(self, frame: pd.DataFrame, at: int, first_row: int) -> HostArray:
        if (column := self.categorical.get(at)) is None:
            return numbers_in(frame, Column(frame.columns[at], at, Kind.NUMERIC), first_row)
        count = len(column.categories)
        cells = np.full(count + 2, np.nan, np.float32 if count <= _FLOAT32_CODES else np.float64)
        cells[self.seen[at]] = self.seen[at]
        return cells[column.codes(frame.iloc[:, at])]  # negative codes pick the last two
