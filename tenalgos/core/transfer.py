"""Moving arrays to the backend that computes, and results back to where the caller keeps data."""

from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import is_writeable_array

from tenalgos.core.backend import Array, Backend, DType, HostArray, leafwise
from tenalgos.core.block import pad
from tenalgos.core.selection import backend_holding, is_array, is_dask


def to_host(data: Any) -> HostArray:
    """`data` as a NumPy array, wherever it lives."""
    data = data.compute() if is_dask(data) else data
    if isinstance(data, np.ndarray) or not is_array(data):
        return np.asarray(data)
    return backend_holding(data).to_host(data)


@cache
def host_dtype(dtype: DType, xp: Any) -> np.dtype[Any]:
    """The NumPy counterpart of a float or integer type of the library `xp`."""
    if xp.isdtype(dtype, "real floating"):
        return np.dtype(f"float{xp.finfo(dtype).bits}")
    return np.dtype(f"int{xp.iinfo(dtype).bits}")


def move(ops: Backend, array: Array, dtype: DType = None) -> Array:
    """`array` on the backend's device and in `dtype`, copied only if it has to be."""
    source = ops if ops.xp is np and isinstance(array, np.ndarray) else backend_holding(array)
    if source.xp is ops.xp and source.device == ops.device:
        return ops.contiguous(array if dtype is None else ops.cast(array, dtype))
    wanted = None if dtype is None else host_dtype(dtype, ops.xp)
    return ops.from_host(np.asarray(source.to_host(array), dtype=wanted, order="C"))


def is_view_on(ops: Backend, array: Any) -> bool:
    """Whether `move` would give this host array as it is."""
    return ops.xp is np and isinstance(array, np.ndarray) and array.flags.c_contiguous


def load(ops: Backend, array: Array, dtype: DType, length: int) -> Array:
    """`move`, with rows of zeros added up to `length`."""
    if length == array.shape[0]:
        return move(ops, array, dtype)
    if isinstance(array, np.ndarray):
        return move(ops, with_padding(array, length), dtype)
    return pad(ops, move(ops, array, dtype), length=length)


def with_padding(array: HostArray, length: int) -> HostArray:
    if length == len(array):
        return array
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


class Home(NamedTuple):
    """The library and device of a caller's input, and the widest types the caller can hold.

    Take it before entering a backend's scope, which may offer wider types than the caller has.
    """

    ops: Backend
    wide: DType
    index: DType

    @classmethod
    def of(cls, data: object) -> Self:
        ops = backend_holding(data)
        if ops.xp is np:  # asking costs as much as a small query does
            return cls(ops, ops.wide, ops.index)
        wide = ops.widest("float64", "float32")
        if getattr(data, "dtype", None) == ops.xp.float64:  # JAX may hold what it does not offer
            wide = ops.xp.float64
        return cls(ops, wide, ops.widest("int64", "int32"))

    @property
    def holds_float64(self) -> bool:
        return self.ops.xp is np or bool(self.wide == self.ops.xp.float64)

    def widened(self) -> Self:
        """For results beyond the range of float32. JAX holds float64 even where it makes none."""
        return self._replace(wide=self.ops.wide)

    def receive(self, result: Array) -> Array:
        """`result` as an array of the caller's."""
        xp = backend_holding(result).xp
        dtype = None
        if result.dtype == xp.float64:
            dtype = self.wide
        elif result.dtype == xp.int64:
            dtype = self.index
        if self.ops.xp is not np:
            with self.ops.scope():
                return move(self.ops, result, dtype)
        array = move(self.ops, result, dtype)
        return array if array.flags.writeable else array.copy()

    def assemble(self, parts: Iterable[Any], n_rows: int) -> Any:
        """Join consecutive parts of a result, or of a tuple of results, without a second copy."""
        xp = self.ops.xp
        received = (leafwise(self.receive, part) for part in parts)
        first = next(received)
        sample = _leaves(first)[0]
        if sample.shape[0] == n_rows:
            return first
        if not is_writeable_array(sample):
            return leafwise(lambda *arrays: xp.concat(arrays), first, *received)
        whole = leafwise(lambda a: self.ops.empty((n_rows, *a.shape[1:]), a.dtype), first)
        start = 0
        for part in chain([first], received):
            for target, values in zip(_leaves(whole), _leaves(part), strict=True):
                stop = start + values.shape[0]
                with self.ops.scope():
                    target[start:stop, ...] = values
            start = stop
        return whole


def _leaves(result: Any) -> tuple[Array, ...]:
    return result if isinstance(result, tuple) else (result,)
