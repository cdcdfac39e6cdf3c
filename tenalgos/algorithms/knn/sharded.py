"""An index in partitions: ask the `Index` of each for its nearest, and merge."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tenalgos.algorithms.knn.index import Index, Searcher, drop_own_row, to_distances
from tenalgos.algorithms.knn.pairs import Pairs
from tenalgos.algorithms.knn.radius import within
from tenalgos.core.backend import Array, Backend
from tenalgos.core.block import Block
from tenalgos.core.checks import check_magnitude
from tenalgos.core.cluster.matrix import SplitMatrix
from tenalgos.core.cluster.partitions import length_of, naming_partition
from tenalgos.core.cluster.passes import Outcome, Task, constant, joined
from tenalgos.core.cluster.shards import Shards
from tenalgos.core.transfer import load
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.nearest import Neighbors, merge_nearest


class ShardedIndex(Searcher):
    def __init__(self, ops: Backend, matrix: SplitMatrix, metric: Metric) -> None:
        self.ops, self.metric = ops, metric
        self._shards = Shards(ops, matrix, partial(Index, metric=metric))
        largest = self._shards.visit(lambda index: Outcome(share=index.largest)).total(max)
        check_magnitude(largest, "X")

    def search(self, queries: Array, k: int) -> Neighbors:
        each = self._shards.visit(lambda index: Outcome(share=index.search(queries, k)))
        return each.total(partial(merge_nearest, self.ops, k=k))  # type: ignore[no-any-return]

    def search_lazily(
        self, parts: Sequence[Task], search: Callable[[Index, Any, int], Neighbors], k: int
    ) -> list[Task]:
        """For each partition of queries, the merged results of `search(shard, partition, k)`."""

        def of_shard(index: Index, search: Any, part: Any, number: int) -> Outcome:
            with naming_partition(number=number):
                return Outcome(share=search(index, part, k) if length_of(part) else None)

        merge, n_shards = partial(merge_nearest, self.ops, k=k), len(self._shards)
        shared = [constant(search)] * n_shards
        passes = (
            self._shards.visit(of_shard, shared, [part] * n_shards, [number] * n_shards)
            for number, part in enumerate(parts)
        )
        return [each.lazy_total(merge) for each in passes]

    def within(self, queries: Block, radius: float, without_self: bool) -> list[Pairs]:
        def of_shard(index: Index) -> Outcome:
            return Outcome(share=within(index, queries, radius, without_self))

        return list(self._shards.visit(of_shard).total(joined))


class Answers:
    """Stands in for the index, for one partition of queries that has had its search.

    Args:
        own_row: If the queries are rows of the index, the number of the first.
    """

    takes_sparse = takes_packed = False

    def __init__(self, ops: Backend, metric: Metric, found: Neighbors, own_row: int | None) -> None:
        with ops.scope():
            keys, rows = found if own_row is None else drop_own_row(ops, found, own_row)
            self._ops, self._found = ops, (to_distances(ops, keys, metric=metric), rows)

    def nearest(self, queries: Block, k: int, without_self: bool) -> tuple[Array, ...]:
        some, length = slice(queries.start, queries.start + queries.length), queries.values.shape[0]
        return tuple(load(self._ops, array[some, :], array.dtype, length) for array in self._found)
