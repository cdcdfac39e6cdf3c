"""A matrix whose rows are in partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.cluster import passes
from tenalgos.core.cluster.partitions import Partitions, naming_partition
from tenalgos.core.cluster.passes import Outcome, Pass, Task
from tenalgos.core.matrix import Conversion, Matrix, converted, is_sparse, take_rows
from tenalgos.core.memory import check_result_fits
from tenalgos.core.selection import backend_holding


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitMatrix(Partitions):
    """
    Attributes:
        sample: The first row, which stands for the format and the columns of all.
        given_row: That row as it was before any view.
        nnz: The cells that are stored.
    """

    sample: Matrix
    given_row: Matrix
    nnz: int

    @classmethod
    def of(cls, collection: Any, check: Callable[[Any], Matrix]) -> Self:
        """`check` refuses a part that is no matrix, and converts the others."""

        def figures(part: Any) -> tuple[Matrix, int]:
            matrix = check(part)
            n_cells = matrix.nnz if is_sparse(matrix) else matrix.shape[0] * matrix.shape[1]
            return take_rows(matrix, np.zeros(1, int)), n_cells

        found, of_each = Partitions.measured(collection, figures)
        if not of_each:
            raise ValueError("X is empty: none of its partitions has a row. Pass at least one.")
        samples, cells = zip(*of_each, strict=True)
        for first_row, sample in zip(found.bounds, samples, strict=False):
            with naming_partition(first_row):
                _check_alike(sample, samples[0])
        parts = found.parts, found.lengths, found.n_bytes, check
        return cls(*parts, sample=samples[0], given_row=samples[0], nnz=sum(cells))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.sample.shape[1]

    def viewed(self, function: Callable[[Any], Any]) -> Self:
        return replace(super().viewed(function), sample=function(self.sample))

    def layout(self) -> tuple[list[Task], Sequence[float], Matrix]:
        """`layout_of` the collection that it was made from."""
        return self.with_gaps(self.parts, ()), self.lengths, self.given_row

    def take(self, rows: HostArray) -> Matrix:
        """The rows with the given numbers, in this process."""
        order, view = np.argsort(rows, kind="stable"), self.view
        owners = np.searchsorted(self.bounds, rows[order], "right") - 1
        used, firsts = np.unique(owners, return_index=True)
        places = np.split(rows[order] - np.take(self.bounds, owners), firsts[1:])

        def taken(part: Any, places: HostArray) -> Outcome:
            return Outcome(share=[take_rows(view(part) if view else part, places)])

        pieces = Pass(taken, [self.parts[i] for i in used], places).total(passes.joined)
        return take_rows(_stacked(pieces), np.argsort(order))

    def whole(self) -> Matrix:
        check_result_fits(2 * self.n_bytes, "Bringing X from its workers", "use fewer rows")
        return _stacked(self.fetch(lambda part: part))


def sample_of(matrix: Matrix) -> Matrix:
    """Rows in this process that have the format and the columns of `matrix`."""
    return matrix.sample if isinstance(matrix, SplitMatrix) else matrix


def viewed(convert: Conversion, matrix: Matrix) -> Matrix:
    """`converted`, wherever the matrix is."""
    if isinstance(matrix, SplitMatrix):
        return matrix.viewed(lambda part: convert(part, 0))
    return converted(convert, matrix)


def whole(matrix: Matrix) -> Matrix:
    return matrix.whole() if isinstance(matrix, SplitMatrix) else matrix


def _check_alike(sample: Matrix, first: Matrix) -> None:
    if sample.shape[1] != first.shape[1]:
        raise ValueError(
            f"X has {sample.shape[1]} columns, and the first partition {first.shape[1]}; "
            "give all partitions the same columns."
        )
    names, first_names = (list(getattr(each, "columns", [])) for each in (sample, first))
    if names != first_names or is_sparse(sample) != is_sparse(first):
        raise ValueError(
            f"X is {_described(sample)}, and the first partition {_described(first)}; "
            "give all partitions the same format, and the same columns in the same order."
        )


def _described(sample: Matrix) -> str:
    if isinstance(sample, pd.DataFrame):
        return f"a table of {list(sample.columns)}"
    return "sparse" if is_sparse(sample) else "dense"


def _stacked(pieces: Sequence[Matrix]) -> Matrix:
    if isinstance(pieces[0], pd.DataFrame):
        return pd.concat(pieces)
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    return backend_holding(pieces[0]).xp.concat(pieces)
