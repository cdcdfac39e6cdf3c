"""A table whose features stay one sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.matrix import Matrix, sparse_frame

_SPARSE = pd.SparseDtype(np.float64, 0.0)


@dataclass(eq=False)
class SparseTable:
    """As much of a DataFrame as the commands and the encoder use.

    pandas keeps an array for each sparse column, and spends 30 µs on each whenever it goes over
    them. Words or hashed features come in hundreds of thousands.

    Attributes:
        features: CSR, of all columns but the last.
        label: The last column, with the table's index.
    """

    features: Matrix
    label: pd.Series
    columns: pd.Index

    ndim = 2

    def __len__(self) -> int:
        return len(self.label)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @property
    def index(self) -> pd.Index:
        return self.label.index

    @index.setter
    def index(self, index: Any) -> None:
        self.label = self.label.set_axis(index)

    @cached_property
    def dtypes(self) -> pd.Series:
        return pd.Series(np.append(np.full(self.shape[1] - 1, _SPARSE), self.label.dtype))

    @property
    def iloc(self) -> Self:
        return self

    def __getitem__(self, key: tuple[slice, Any]) -> Any:
        """`iloc[:, positions]`: all rows of one column or of several, as pandas holds them."""
        positions = np.arange(self.shape[1])[key[1]]
        if not positions.ndim:
            is_label = positions == self.features.shape[1]
            return self.label if is_label else self[:, [positions]].iloc[:, 0]
        stored = positions[positions < self.features.shape[1]]
        frame = sparse_frame(self.features[:, stored], self.columns[stored].tolist())
        frame.index = self.index
        for place in np.flatnonzero(positions == self.features.shape[1]).tolist():
            frame.insert(place, self.columns[-1], self.label)
        return frame

    def numbers(self, positions: Sequence[int]) -> Matrix:
        """These columns as CSR."""
        cells = self.features
        if max(positions) == cells.shape[1]:
            label = sparse.csr_array(self.label.to_numpy(float)[:, None])
            cells = sparse.hstack([cells, label], "csr")
        return (
            cells if np.array_equal(positions, np.arange(cells.shape[1])) else cells[:, positions]
        )

    def gaps(self) -> HostArray:
        """The missing cells of each column."""
        cells = self.features
        counts = np.bincount(cells.indices[np.isnan(cells.data)], minlength=cells.shape[1])
        return np.append(counts, self.label.isna().sum())

    def rows(self, rows: HostArray) -> Self:
        return replace(self, features=self.features[rows], label=self.label.iloc[rows])

    def with_column(self, position: int, values: pd.Series) -> Any:
        if position == self.features.shape[1]:
            return replace(self, label=values)
        frame = self[:, :]
        frame.isetitem(position, values)
        return frame
