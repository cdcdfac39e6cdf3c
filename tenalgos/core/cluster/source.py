"""The row source for partitions: each worker runs its own local sources."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.checks import check_magnitude
from tenalgos.core.cluster import passes
from tenalgos.core.cluster.lazy import array_of
from tenalgos.core.cluster.matrix import SplitMatrix
from tenalgos.core.cluster.partitions import Partitions
from tenalgos.core.cluster.passes import Outcome
from tenalgos.core.cluster.shards import Shards
from tenalgos.core.matrix import Matrix
from tenalgos.core.rows import Rows
from tenalgos.core.source import Combine, MatrixSource, OnBlock, PerBlock, RowSource
from tenalgos.core.transfer import Home

_TRAITS = "n_features", "dtype", "holds_entries", "largest"


class RemoteSource(RowSource):
    """State is a task for each partition, whose value is the state of that one's local source."""

    is_remote = True

    def __init__(
        self, ops: Backend, rows: Partitions, open_source: Callable[..., RowSource]
    ) -> None:
        self.ops, self.n_rows, self._rows = ops, len(rows), rows
        self._shards = Shards(ops, rows, open_source)
        self._traits = self._shards.visit(_traits).total(passes.joined)
        self._n_blocks = sum(traits["n_blocks"] for traits in self._traits)
        self.n_features, self.dtype, self.holds_entries, _ = map(self._traits[0].get, _TRAITS)
        if any(traits["dtype"] != self.dtype for traits in self._traits):
            raise ValueError(
                "Some partitions of X are float32, and some are of a wider type; convert them all "
                "to one."
            )

    def __len__(self) -> int:
        return self._n_blocks

    def map(self, function: OnBlock, *state: PerBlock | None) -> PerBlock:
        each = self._shards.visit(lambda rows, *own: Outcome(rows.map(function, *own)), *state)
        return each.kept_and_total()[0]

    def reduce(
        self, function: OnBlock, *state: PerBlock | None, combine: Combine | None = None
    ) -> Any:
        def of_shard(rows: RowSource, *own: PerBlock) -> Outcome:
            return Outcome(share=rows.reduce(function, *own, combine=combine))

        return self._shards.visit(of_shard, *state).total(combine)

    def map_and_add(self, function: OnBlock, *state: PerBlock | None) -> tuple[PerBlock, Any]:
        def of_shard(rows: RowSource, *own: PerBlock) -> Outcome:
            return Outcome(*rows.map_and_add(function, *own))

        return self._shards.visit(of_shard, *state).kept_and_total()

    def collect(self, home: Home, function: OnBlock, *state: PerBlock | None) -> Any:
        """A Dask array that the workers hold, with a chunk for each of the caller's partitions."""

        def of_shard(rows: RowSource, *own: PerBlock) -> Outcome:
            return Outcome(result := rows.collect(home, function, *own), result[:0, ...])

        kept, nothing = self._shards.visit(of_shard, *state).kept_and_total(lambda first, _: first)
        return array_of(self._rows.with_gaps(kept, nothing), self._rows.lengths, nothing)

    def split(self, vector: Partitions, dtype: DType = None) -> PerBlock:
        each = self._shards.visit(lambda rows, own: Outcome(rows.split(own, dtype)), vector.parts)
        return each.kept_and_total()[0]


class RemoteRows(RemoteSource, MatrixSource):
    """`Rows` on each worker."""

    def __init__(self, ops: Backend, matrix: SplitMatrix, **options: Any) -> None:
        super().__init__(ops, matrix, partial(Rows, **options))
        self._matrix, self._options = matrix, options
        self.unit_length = options.get("unit_length", False)
        if not options.get("unchecked"):
            self.largest = max(traits["largest"] for traits in self._traits)
            check_magnitude(self.largest, "X", options.get("once", False))

    def take(self, rows: HostArray) -> Array:
        return self._local(rows, once=True, unchecked=True).take(np.arange(len(rows)))

    def subset(self, rows: HostArray) -> Rows:
        return self._local(rows)

    def _local(self, rows: HostArray, **options: Any) -> Rows:
        return Rows(self.ops, self._matrix.take(rows), **self._options | options, first_row=0)


def rows_of(ops: Backend, matrix: Matrix, **options: Any) -> MatrixSource:
    """`Rows`, wherever the matrix is."""
    return (RemoteRows if isinstance(matrix, SplitMatrix) else Rows)(ops, matrix, **options)


def source_of(ops: Backend, rows: Any, kind: Callable[..., RowSource], **options: Any) -> RowSource:
    """`kind(ops, rows, **options)`, or one of those for each partition."""
    if isinstance(rows, Partitions):
        return RemoteSource(ops, rows, partial(kind, **options))
    return kind(ops, rows, **options)


def _traits(rows: RowSource) -> Outcome:
    traits = {name: getattr(rows, name, None) for name in _TRAITS}
    return Outcome(share=[traits | {"n_blocks": len(rows)}])
