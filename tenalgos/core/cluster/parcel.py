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
    """A value that Dask does not look into. Its backend and arrays arrive on the local device.

    It is unpacked only when it is used: the scheduler, which handles it too, may have no device.
    """

    def __init__(self, value: Any = None, packed: bytes | None = None) -> None:
        self._contents = value, packed

    @property
    def value(self) -> Any:
        value, packed = self._contents
        if packed is not None:
            self._contents = (value := pickle.loads(packed)), None
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        value, packed = self._contents
        if packed is None:
            _pickler()(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
            packed = file.getvalue()
        return Parcel, (None, packed)

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self._contents))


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


@cache
def _local_backend(settings: _Settings) -> Backend:
    return replace(get_backend(settings.name), **settings._asdict())


def _local_array(ops: Backend, values: HostArray) -> Array:
    with ops.scope():
        return ops.from_host(values)
