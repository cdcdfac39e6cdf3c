"""The backend object. Numba is imported only when a fused kernel is first wanted."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, BackendError, HostArray, Kernel
from tenalgos_numpy.primitives import NATIVE
from tenalgos_numpy.threads import even_ranges, run, thread_count

_SPARSE_DENSITY = 0.1  # fuller rows are quicker in dense tiles
_LARGE_CELLS, _PIECE_CELLS = 2**20, 2**17
_CACHE_WAYS = 8


@dataclass(frozen=True)
class NumpyBackend(Backend):
    native = NATIVE

    def describe(self) -> str:
        import numba

        from tenalgos_numpy.simd import REGISTER_BITS

        return (
            f"NumPy {np.__version__} with Numba {numba.__version__} on the CPU, "
            f"{thread_count()} threads, {REGISTER_BITS}-bit vectors"
        )

    def fused(self, kernel: Kernel) -> Kernel | None:
        return _fused(kernel)

    def for_long_work(self) -> Self:
        return replace(self, kernels="fused") if self.kernels == "auto" else self

    def keeps_sparse(self, density: float) -> bool:
        return self.kernels != "portable" and density < _SPARSE_DENSITY

    def from_host(self, array: HostArray) -> Array:
        return self.contiguous(array)

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def cast(self, array: Array, dtype: np.dtype) -> Array:
        if array.size < _LARGE_CELLS or (array.dtype == dtype and array.flags.c_contiguous):
            return np.asarray(array, dtype, order="C")
        return _copied(array, dtype)

    def contiguous(self, array: Array) -> Array:
        return (
            array
            if array.flags.c_contiguous and array.flags.aligned
            else _copied(array, array.dtype)
        )


def _copied(array: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """In C order, by all threads, and in pieces that the cache holds while they are transposed."""
    copy = np.empty(array.shape, dtype)
    pieces = even_ranges(len(array), array.size // _PIECE_CELLS + 1) if array.size else []
    run(lambda some: np.copyto(copy[some], _staggered(array[some]), "unsafe"), pieces)
    return copy


def _staggered(piece: HostArray) -> HostArray:
    """Columns that lie a large power of two apart would evict one another from the cache."""
    if piece.ndim != 2 or piece.shape[1] <= _CACHE_WAYS or piece.strides[1] % 1024:
        return piece
    columns = np.empty((piece.shape[1], (len(piece) + 16) | 1), piece.dtype)[:, : len(piece)]
    columns[...] = piece.T
    return columns.T


_BACKEND = NumpyBackend("numpy", np, "cpu")


@cache
def _fused(kernel: Kernel) -> Kernel | None:
    from tenalgos_numpy.fused import FUSED
    from tenalgos_numpy.sparse import SPARSE

    def for_either_layout(ops: Backend, data: Any, *rest: Any, **constants: Any) -> Any:
        values = getattr(data, "values", data)
        is_scipy = not isinstance(values, np.ndarray | tuple) and sparse.issparse(values)
        replacement = (SPARSE if is_scipy else FUSED).get(kernel)
        return replacement(ops, data, *rest, **constants) if replacement else NotImplemented

    return for_either_layout if kernel in FUSED else None


def create(device: str | None) -> Backend:
    if device not in (None, "cpu"):
        raise BackendError(f"NumPy has no device {device!r}; use numpy, or cupy or jax for a GPU.")
    return _BACKEND


def holding(array: Array) -> Backend:
    return _BACKEND
