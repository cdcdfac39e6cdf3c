"""Exact search in a set of rows: ask each block for its nearest, and merge."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block, as_probes, probes_at
from tenalgos.core.matrix import Matrix
from tenalgos.core.memory import within_limit
from tenalgos.core.source import MatrixSource
from tenalgos.core.transfer import Home, move
from tenalgos.kernels.either_layout import k_nearest
from tenalgos.kernels.metric import NO_DIRECTION_KEY, Metric, has_direction
from tenalgos.kernels.nearest import Neighbors, keep_nearest, merge_nearest

BYTES_PER_NEIGHBOR = 48  # key, row, and their copies while they are merged and finished


class Searcher(ABC):
    ops: Backend
    metric: Metric
    takes_sparse = False  # whether queries may be SciPy matrices
    takes_packed = False

    def nearest(self, queries: Block, k: int, without_self: bool) -> tuple[Array, Array]:
        """(m, k) distances and rows. `without_self` says that the queries are the index's rows."""
        is_padded = queries.length < queries.values.shape[0]
        probes = as_probes(self.ops, queries)
        probes = _last_repeated(self.ops, probes, queries.length) if is_padded else probes
        found = self.search(probes, k + without_self)
        if without_self:
            found = drop_own_row(self.ops, found, queries.start)
        return to_distances(self.ops, found.keys, metric=self.metric), found.rows

    @abstractmethod
    def search(self, queries: Array, k: int) -> Neighbors:
        """`k_nearest` over all rows. For the cosine metric, queries are unit vectors or zero."""


class Index(Searcher):
    """Rows to search, in this process. They may be one part of all, from `first_row` on."""

    def __init__(
        self, ops: Backend, matrix: Matrix, metric: Metric, first_row: int | None = None
    ) -> None:
        self.ops, self.metric, self.n_rows = ops, metric, matrix.shape[0]
        self._new_rows = partial(metric.rows, ops, matrix, first_row=first_row)
        self._rows = self._new_rows(searched=True)
        self._first_row = first_row or 0
        self.largest = self._rows.largest
        self._renumbering: tuple[Array, Array] | None = None
        if metric.is_cosine:
            self._set_aside_undirected()
        self.takes_sparse, self.takes_packed = self._rows.stays_sparse, self._rows.holds_entries

    def _set_aside_undirected(self) -> None:
        """Rows of zeros are not unit vectors, so the kernels search only the others."""
        directed = self._rows.collect(Home.of(None), lambda _, block: block.scale > 0)
        if not directed.all():
            kept, zeros = np.flatnonzero(directed), np.flatnonzero(~directed)
            self._renumbering = (
                move(self.ops, kept + self._first_row, self.ops.index),
                move(self.ops, zeros + self._first_row, self.ops.index),
            )
            if len(kept):
                self._rows = self._rows.subset(kept)

    def all_rows(self, result_bytes: int) -> MatrixSource:
        """With those of zeros, in blocks that leave room for a result of this size for each."""
        room = within_limit(self.ops.block_bytes, share=0.25)
        if self._renumbering is None and self.n_rows * result_bytes <= room:
            return self._rows
        return self._new_rows(result_bytes=result_bytes, unchecked=True)

    def search(self, queries: Array, k: int, limit: float = math.inf) -> Neighbors:
        ops, p = self.ops, self.metric.p
        may_tie = self.metric.is_cosine and not sparse.issparse(queries)
        probes = _all_directed(ops, queries) if may_tie else queries

        def in_block(ops: Backend, block: Block) -> Any:
            return k_nearest(ops, block, probes, limit, k=min(k, block.length), p=p)

        found: Neighbors = self._rows.reduce(in_block, combine=partial(merge_nearest, ops, k=k))
        if self._renumbering is not None:
            found = _add_undirected(ops, found, *self._renumbering, k=k)
        if self.metric.is_cosine:
            found = _answer_undirected(ops, found, queries, self._first_row)
        return found


@step
def _last_repeated(ops: Backend, queries: Array, length: int) -> Array:
    """In place of the padding, whose zeros would tie with all rows of one length."""
    return probes_at(ops, queries, ops.xp.minimum(ops.arange(queries.shape[0]), length - 1))


@step
def to_distances(ops: Backend, keys: Array, *, metric: Metric) -> Array:
    return metric.distances(ops, keys)


@step
def drop_own_row(ops: Backend, found: Neighbors, first_row: int) -> Neighbors:
    """Leave out each query's own row; if lower copies of it crowded that out, the last place."""
    xp, (n_queries, width) = ops.xp, found.rows.shape
    own = found.rows[:, :-1] == (ops.arange(n_queries) + first_row)[:, None]
    columns = ops.arange(width - 1) + xp.cumulative_sum(ops.cast(own, ops.index), axis=1)
    return Neighbors(*(xp.take_along_axis(array, columns, axis=1) for array in found))


@step
def _add_undirected(
    ops: Backend,
    found: Neighbors,
    directed: Array,
    undirected: Array,
    *,
    k: int,
) -> Neighbors:
    """Renumber neighbours found among the `directed` rows, and merge in the rows of zeros."""
    xp = ops.xp
    shape = found.keys.shape[0], min(k, undirected.shape[0])
    keys = ops.full(shape, NO_DIRECTION_KEY, ops.wide)
    rows = xp.broadcast_to(undirected[: shape[1]], shape)
    if directed.shape[0] == 0:
        return Neighbors(keys, rows)
    filled = xp.reshape(xp.where(xp.isfinite(found.keys), found.rows, 0), (-1,))
    keys = xp.concat([found.keys, keys], axis=1)
    rows = xp.concat([xp.reshape(xp.take(directed, filled), found.rows.shape), rows], axis=1)
    by_row = xp.argsort(rows, axis=1)
    keys, rows = (xp.take_along_axis(array, by_row, axis=1) for array in (keys, rows))
    return keep_nearest(ops, Neighbors(keys, rows), k)


@step
def _all_directed(ops: Backend, queries: Array) -> Array:
    """Queries of zeros would tie with every row. Another stands in for them."""
    xp, directed = ops.xp, has_direction(ops, queries)
    first = xp.argmax(ops.cast(directed, xp.int32), axis=0, keepdims=True)
    return probes_at(ops, queries, xp.where(directed, ops.arange(queries.shape[0]), first))


@step
def _answer_undirected(ops: Backend, found: Neighbors, queries: Array, first_row: int) -> Neighbors:
    """A query of zeros is equally far from all rows, so it gets the first."""
    xp = ops.xp
    directed = has_direction(ops, queries)[:, None]
    return Neighbors(
        xp.where(directed, found.keys, NO_DIRECTION_KEY),
        xp.where(directed, found.rows, ops.arange(found.rows.shape[1]) + first_row),
    )
