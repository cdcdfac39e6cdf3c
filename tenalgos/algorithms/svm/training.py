"""The training input, in each of its three forms, as the solver sees it."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.algorithms.svm.function import Function, Request
from tenalgos.algorithms.svm.grams import CachedGram, ComputedGram, StoredGram
from tenalgos.algorithms.svm.solver import Gram
from tenalgos.algorithms.svm.sparse import (
    PROBES_AT_ONCE,
    SparseKernel,
    checked_csr,
    squared_lengths,
)
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block, is_data
from tenalgos.core.matrix import Matrix, dense, float_type, size_in_bytes
from tenalgos.core.memory import within_limit
from tenalgos.core.rows import Rows
from tenalgos.core.source import load
from tenalgos.core.transfer import host_dtype, move
from tenalgos.kernels.classes import class_moments
from tenalgos.kernels.distance import pair_keys

_CACHED_FEATURES = 192  # with fewer, a kernel value costs no more than keeping it does
_DENSE_SHARE = 0.02  # of filled cells, from which dense tiles are quicker


class Training(ABC):
    """Attributes:
    dtype: Of the kernel values.
    cached_rows: How many rows' whole matrix fits the cache; None if there is no cache.
    """

    ops: Backend
    function: Function
    dtype: DType
    cached_rows: int | None = None

    @abstractmethod
    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        """The kernel matrix of the given rows, and the numbers by which it knows them."""

    @abstractmethod
    def vectors(self, rows: HostArray) -> Any:
        """The given rows on the host, dense or sparse as they are worked on."""

    def _choose_type(self, given: DType, request: Request) -> None:
        if not self.function.largest < math.sqrt(self.ops.xp.finfo(self.ops.wide).max) * 1e16:
            raise ValueError(
                f"The values of the {request.kind} kernel overflow; scale X down, or lower gamma "
                "or degree."
            )
        self.dtype = given if self.function.suits_float32(request.allowed_error) else self.ops.wide

    def _side_of(self, cache_bytes: int) -> int:
        side = math.isqrt(cache_bytes * 8 // self.ops.xp.finfo(self.dtype).bits)
        return side * 8 // 9 if self.ops.compiles_each_shape else side  # leaves room for padding


def training_of(ops: Backend, X: Matrix, weights: HostArray | None, request: Request) -> Training:
    """`weights` enter only the variance that `gamma="scale"` follows."""
    if request.kind == "precomputed":
        return _Precomputed(ops, X)
    if sparse.issparse(X):
        n_cells = math.prod(X.shape)
        room = max(within_limit(ops.block_bytes, share=0.25), 2 * size_in_bytes(X))
        if X.nnz < _DENSE_SHARE * n_cells or n_cells * X.dtype.itemsize > room:
            return _Sparse(ops, X, weights, request)
    return _Dense(ops, X, weights, request)


def _whole(rows: Rows, X: Matrix) -> Array:
    """All the rows in one array, and then perhaps padding."""
    if len(rows) == 1:
        return rows.map(lambda ops, block: block.values)[0]
    values = dense(X, host_dtype(rows.dtype, rows.ops.xp))
    return load(rows.ops, values, rows.dtype, rows.ops.padded(rows.n_rows))


class _Precomputed(Training):
    def __init__(self, ops: Backend, X: Matrix) -> None:
        rows = Rows(ops, X)
        self.ops, self.dtype, self._table = ops, rows.dtype, _whole(rows, X)
        self.function = Function("precomputed", 0, 0.0, 0.0, np.empty(0), rows.largest)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        return StoredGram(self.ops, self._table), rows

    def vectors(self, rows: HostArray) -> HostArray:
        return np.empty((0, 0))


class _Dense(Training):
    def __init__(
        self, ops: Backend, X: Matrix, weights: HostArray | None, request: Request
    ) -> None:
        self.ops, self._rows = ops, Rows(ops, X)
        self._cache_bytes = request.cache_bytes
        means, variance = _moments(self._rows, weights)
        origin = means if request.kind in ("rbf", "linear") else np.zeros_like(means)
        origin = origin.astype(host_dtype(self._rows.dtype, ops.xp))
        self.function = request.function(variance, len(means), origin, _reach(self._rows, origin))
        self._choose_type(ops.wide if request.kind == "linear" else self._rows.dtype, request)
        shape, form = self.function.on(ops, self.dtype)
        values = ops.cast(_whole(self._rows, X), self.dtype)
        if request.kind == "linear":  # a shift changes only the bias, and this one spares digits
            values = values - shape.origin
        elif len(means) >= _CACHED_FEATURES:
            self.cached_rows = self._side_of(request.cache_bytes)
        self._computed = ComputedGram(ops, values, shape, form)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        # A cache of under a quarter of the rows saves less than shrinking does without it.
        if self.cached_rows is None or len(rows) > 2 * self.cached_rows:
            return self._computed, rows
        ops, numbers = self.ops, rows.astype(np.int32)
        columns = move(ops, np.resize(numbers, (1, ops.padded(len(rows)))))

        def compute(some: HostArray) -> Array:
            return self._computed.between(move(ops, numbers[None, some]), columns)[0, ...]

        at_once = max(ops.tile_rows(2 * len(rows)), PROBES_AT_ONCE)
        cached = CachedGram(ops, compute, columns.shape[1], self.dtype, self._cache_bytes, at_once)
        return cached, np.arange(len(rows))

    def vectors(self, rows: HostArray) -> HostArray:
        padded = np.resize(rows if len(rows) else [0], self.ops.coarse(max(len(rows), 1)))
        return self.ops.to_host(self._rows.take(padded))[: len(rows)]


class _Sparse(Training):
    def __init__(
        self, ops: Backend, X: Matrix, weights: HostArray | None, request: Request
    ) -> None:
        self.ops, self._X, self._cache_bytes = ops, checked_csr(X), request.cache_bytes
        n_features, squares = X.shape[1], squared_lengths(self._X)
        mean = np.average(self._X.sum(axis=1), weights=weights) / n_features
        variance = np.average(squares, weights=weights) / n_features - mean**2
        self.function = request.function(variance, n_features, np.empty(0), squares.max())
        self._choose_type(float_type(ops, X, "X"), request)
        self.cached_rows = self._side_of(request.cache_bytes)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        X = self._X[rows]
        kernel = SparseKernel(self.ops, X, self.function, self.dtype)
        cached = CachedGram(
            self.ops,
            lambda some: kernel.against(X[some]),
            kernel.width,
            self.dtype,
            self._cache_bytes,
            PROBES_AT_ONCE,
        )
        return cached, np.arange(len(rows))

    def vectors(self, rows: HostArray) -> Matrix:
        return self._X[rows]


def _moments(rows: Rows, weights: HostArray | None) -> tuple[HostArray, float]:
    """The weighted mean of each feature, and the variance of all the cells."""
    ops = rows.ops
    start = ops.cast(rows.take(np.array([0 if weights is None else weights.argmax()])), ops.wide)

    def of_block(ops: Backend, block: Block, weights: Array | None) -> Any:
        labels = ops.full(block.values.shape[:1], 0, ops.xp.int32)
        return class_moments(ops, block, weights, labels, start)

    sums = rows.reduce(of_block, None if weights is None else rows.split(weights))
    total, first, second = (ops.to_host(each)[0].astype(np.float64) for each in sums)
    shifts = first / total
    means = ops.to_host(start)[0] + shifts
    return means, float(np.mean(second / total - shifts**2) + means.var())


def _reach(rows: Rows, origin: HostArray) -> float:
    probes = move(rows.ops, origin[None, :])
    return max(rows.map(lambda ops, block: float(_farthest(ops, block, probes))))  # type: ignore[no-any-return]


@step
def _farthest(ops: Backend, block: Block, probes: Array) -> Array:
    partners = ops.full(block.values.shape[:1], 0, ops.xp.int32)
    keys = pair_keys(ops, block, None, probes, partners, p=2)
    return ops.xp.max(ops.xp.where(is_data(ops, block), keys, 0.0))
