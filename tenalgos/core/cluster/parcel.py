"""How functions and results travel between processes."""

import io
import pickle
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.selection import backend_holding, get_backend, is_array


class Parcel:
    """A value that Dask does not look into. Its backend and arrays arrive on the local device."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        packed = io.BytesIO()
        _pickler()(packed, pickle.HIGHEST_PROTOCOL).dump(self.value)
        return _unpacked, (packed.getvalue(),)

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


class _Settings(NamedTuple):
    """A backend without its device, since each process has its own."""

    name: str
    kernels: Any
    block_bytes: int
    tile_bytes: int

    @classmethod
    def of(cls, ops: Backend) -> "_Settings":
        return cls(*(getattr(ops, name) for name in cls._fields))


def on_default_device(ops: Backend) -> Backend:
    """`ops`, unless it names a device: what a worker sends back arrives on the default one."""
    if _local_backend(_Settings.of(ops)).device != ops.device:
        raise ValueError(
            f"With Dask input, each worker computes on its own device; pass backend={ops.name!r}, "
            "with no device."
        )
    return ops


@cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Backend):
                return _local_backend, (_Settings.of(value),)
            is_foreign = not isinstance(value, np.ndarray | np.generic)
            if is_foreign and hasattr(type(value), "device") and is_array(value):
                # JAX's own pickles would turn float64 into float32.
                return _local_array, (ops := backend_holding(value), ops.to_host(value))
            return super().reducer_override(value)

    return Pickler


def _unpacked(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))


@cache
def _local_backend(settings: _Settings) -> Backend:
    return replace(get_backend(settings.name), **settings._asdict())


def _local_array(ops: Backend, values: HostArray) -> Array:
    with ops.scope():
        return ops.from_host(values)
