"""The training input, in each of its three forms, as the solver sees it."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.algorithms.svm.function import CENTRED, Function, Request
from tenalgos.algorithms.svm.grams import CachedGram, ComputedGram, Gram, RowMaker, StoredGram
from tenalgos.algorithms.svm.sparse import (
    PROBES_AT_ONCE,
    SparseKernel,
    about,
    checked_csr,
    combined,
    origin_of,
    repeated,
    squared_lengths,
)
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block, is_data
from tenalgos.core.matrix import Matrix, dense, float_type, size_in_bytes
from tenalgos.core.memory import chosen_limit, within_limit
from tenalgos.core.rows import Rows
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import host_dtype, load, move
from tenalgos.kernels.classes import class_moments
from tenalgos.kernels.distance import pair_keys

_CACHED_FEATURES = 192  # with fewer, a kernel value costs no more than keeping it does
_FEWEST_SLOTS = 1024  # a cache of fewer rows would lose each before it is wanted again
_FEWEST_AT_ONCE = 256  # rows, to pay for a pass over the input
_WHOLE_VECTORS = 16  # rows; a multiple of it fills the registers of any CPU
_HEADROOM = 2**20  # for sums of kernel values
_SMALL_COPY = 2**27  # bytes of X that are never refused
_SAMPLED_ROWS = 128
_DENSE_SHARE = 0.02  # of filled cells, from which dense tiles are quicker


class Training(ABC):
    """Checked input on the device.

    Attributes:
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

    def planes(self, weights: Matrix, vectors: Any) -> tuple[Any, HostArray]:
        """For a linear kernel, `weights @ vectors` about the origin, and that times the origin."""
        origin = self.function.origin.astype(np.float64)
        planes = weights @ (vectors - origin)
        return planes, planes @ origin

    def _choose_type(self, given: DType) -> None:
        if not self.function.largest < float(self.ops.xp.finfo(self.ops.wide).max) / _HEADROOM:
            raise ValueError(
                f"The values of the {self.function.kind} kernel overflow; "
                "scale X down, or lower gamma or degree."
            )
        self.dtype = given if self.function.suits_float32() else self.ops.wide

    def _side_of(self, cache_bytes: int) -> int:
        side = math.isqrt(cache_bytes * 8 // self.ops.xp.finfo(self.dtype).bits)
        side -= side % _WHOLE_VECTORS
        return side * 8 // 9 if self.ops.compiles_each_shape else side  # leaves room for padding


def training_of(ops: Backend, X: Matrix, weights: HostArray | None, request: Request) -> Training:
    """`weights` enter only the variance that `gamma="scale"` follows."""
    if request.kind == "precomputed":
        return _Precomputed(ops, X)
    if sparse.issparse(X):
        n_cells = math.prod(X.shape)
        room = max(within_limit(ops.block_bytes, share=0.25), 2 * size_in_bytes(X))
        if X.nnz < _DENSE_SHARE * n_cells or n_cells * _host_type(ops, X).itemsize > room:
            return _Sparse(ops, X, weights, request)
    return _Dense(ops, X, weights, request)


def _host_type(ops: Backend, X: Matrix) -> np.dtype[Any]:
    return host_dtype(float_type(ops, X, "X"), ops.xp)


def _check_copy_fits(ops: Backend, shape: tuple[int, ...], dtype: DType) -> None:
    bits, limit = ops.xp.finfo(dtype).bits, chosen_limit()
    n_bytes = math.prod(shape) * bits // 8
    if n_bytes > _SMALL_COPY and n_bytes > (room := limit or ops.free_bytes()):
        bound = "set_memory_limit allows" if limit else "the free memory is"
        raise MemoryError(
            f"An SVM with a kernel needs a float{bits} copy of X, {n_bytes / 1e9:,.2f} GB, and "
            f"{bound} {room / 1e9:,.2f} GB; use fewer rows, or LinearSVC."
        )


def _resident(ops: Backend, X: Matrix) -> tuple[Rows, Array]:
    """X on the device, since any row may be wanted at any time: in blocks, and padded but whole."""
    dtype = float_type(ops, X, "X")
    if backend_holding(X).xp is not ops.xp or getattr(X, "dtype", None) is None or X.dtype != dtype:
        _check_copy_fits(ops, X.shape, dtype)
    values = move(ops, dense(X, _host_type(ops, X)), dtype)
    rows, length = Rows(ops, values), ops.padded(X.shape[0])
    if len(rows) == 1:
        return rows, rows.map(lambda ops, block: block.values)[0]
    return rows, load(ops, values, rows.dtype, length)


class _Precomputed(Training):
    def __init__(self, ops: Backend, X: Matrix) -> None:
        rows, self._table = _resident(ops, X)
        self.ops, self.dtype = ops, rows.dtype
        self.function = Function("precomputed", 0, 0.0, 0.0, np.empty(0), rows.largest)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        return StoredGram(self.ops, self._table), rows

    def vectors(self, rows: HostArray) -> HostArray:
        return np.empty((0, 0))


class _Dense(Training):
    def __init__(
        self, ops: Backend, X: Matrix, weights: HostArray | None, request: Request
    ) -> None:
        self.ops, self._cache_bytes = ops, request.cache_bytes
        self._rows, values = _resident(ops, X)
        means, variance = _moments(self._rows, weights)
        origin = (
            _dense_origin(self._rows, means) if request.kind in CENTRED else np.zeros_like(means)
        )
        origin = origin.astype(host_dtype(self._rows.dtype, ops.xp))
        self.function = request.function(variance, len(means), origin, _reach(self._rows, origin))
        self._choose_type(ops.wide if request.kind == "linear" else self._rows.dtype)
        shape, form = self.function.on(ops, self.dtype)
        is_linear = request.kind == "linear"
        if is_linear or values.dtype != self.dtype:
            _check_copy_fits(ops, values.shape, self.dtype)
            values = values - shape.origin if is_linear else ops.cast(values, self.dtype)
        if not is_linear and len(means) >= _CACHED_FEATURES and not ops.prefers_few_calls:
            self.cached_rows = self._side_of(request.cache_bytes)
        self._computed = ComputedGram(ops, values, shape, form)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        if self.cached_rows is None:
            return self._computed, rows
        ops, numbers = self.ops, rows.astype(np.int32)[None, :]
        if len(rows) <= self.cached_rows:  # half is mirrored, and so the whole costs least
            width = -(-ops.padded(len(rows)) // _WHOLE_VECTORS) * _WHOLE_VECTORS
            table = self._computed.matrices(move(ops, np.resize(numbers, (1, width))))[0, ...]
            return StoredGram(ops, table), np.arange(len(rows))
        if len(rows) * _FEWEST_SLOTS > self.cached_rows**2:
            return self._computed, rows

        def against(columns: HostArray) -> RowMaker:
            right = move(ops, numbers[:, columns])
            return RowMaker(
                lambda some: self._computed.between(move(ops, numbers[:, some]), right)[0, ...],
                max(ops.tile_rows(2 * len(columns)), _FEWEST_AT_ONCE),
            )

        cached = CachedGram(ops, against, len(rows), self.dtype, self._cache_bytes)
        return cached, np.arange(len(rows))

    def vectors(self, rows: HostArray) -> HostArray:
        padded = np.resize(rows if len(rows) else [0], self.ops.coarse(max(len(rows), 1)))
        return self.ops.to_host(self._rows.take(padded))[: len(rows)]


class _Sparse(Training):
    def __init__(
        self, ops: Backend, X: Matrix, weights: HostArray | None, request: Request
    ) -> None:
        self.ops, self._X, self._cache_bytes = ops, checked_csr(ops, X), request.cache_bytes
        n_features, squares = X.shape[1], squared_lengths(self._X)
        mean = np.average(self._X.sum(axis=1), weights=weights) / n_features
        variance = np.average(squares, weights=weights) / n_features - mean**2
        self._origin = origin_of(self._X if request.kind in CENTRED else self._X[:0])
        reach = squared_lengths(about(self._origin, self._X)).max()
        self.function = request.function(variance, n_features, np.empty(0), reach)
        self._choose_type(float_type(ops, X, "X"))
        self.cached_rows = self._side_of(request.cache_bytes)

    def gram(self, rows: HostArray) -> tuple[Gram, HostArray]:
        X = about(self._origin, self._X[rows])

        def against(columns: HostArray) -> RowMaker:
            kernel = SparseKernel(self.ops, X[columns], self.function, self.dtype)
            return RowMaker(lambda some: kernel.against(X[some]), PROBES_AT_ONCE)

        cached = CachedGram(self.ops, against, len(rows), self.dtype, self._cache_bytes)
        return cached, np.arange(len(rows))

    def vectors(self, rows: HostArray) -> Matrix:
        return self._X[rows]

    def planes(self, weights: Matrix, vectors: Any) -> tuple[Any, HostArray]:
        planes = combined(weights, about(self._origin, vectors))
        return planes, (planes * repeated(self._origin, planes.shape[0])).sum(axis=1)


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


def _dense_origin(rows: Rows, means: HostArray) -> HostArray:
    """The means; but rows that are mostly zeros keep those, so that kernels can skip them.

    If a quarter of a feature is 0, its mean is under two standard deviations from there.
    """
    sample = rows.take(np.linspace(0, rows.n_rows - 1, _SAMPLED_ROWS).astype(np.int64))
    zeros = rows.ops.to_host(_zero_shares(rows.ops, sample))
    return np.where(zeros < 1 / 4, means, 0.0) if zeros.mean() > 3 / 4 else means


@step
def _zero_shares(ops: Backend, rows: Array) -> Array:
    return ops.xp.mean(ops.cast(rows == 0, rows.dtype), axis=0)


def _reach(rows: Rows, origin: HostArray) -> float:
    probes = move(rows.ops, origin[None, :])
    return max(rows.map(lambda ops, block: float(_farthest(ops, block, probes))))  # type: ignore[no-any-return]


@step
def _farthest(ops: Backend, block: Block, probes: Array) -> Array:
    partners = ops.full(block.values.shape[:1], 0, ops.xp.int32)
    keys = pair_keys(ops, block, None, probes, partners, p=2)
    return ops.xp.max(ops.xp.where(is_data(ops, block), keys, 0.0))
