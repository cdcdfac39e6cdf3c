"""Compilation, precision and devices under JAX."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from tenalgos.core.backend import (
    Array,
    Backend,
    BackendError,
    DType,
    HostArray,
    Kernel,
    add,
    power_above,
)
from tenalgos.core.memory import Scratch
from tenalgos_jax.primitives import NATIVE

_SIZES_PER_DOUBLING = 8  # so padding adds at most an eighth
_SMALLEST_BLOCK = 16

# Scratch state rides along in a Block but means nothing to compiled code.
jax.tree_util.register_pytree_node(Scratch, lambda _: ((), None), lambda *_: Scratch())


@dataclass(frozen=True)
class JaxBackend(Backend):
    native = NATIVE
    compiles_each_shape = True

    def describe(self) -> str:
        place = f"{self.device.platform}:{self.device.id}"
        return f"JAX {jax.__version__} on {place} ({self.device.device_kind})"

    def as_csr(self, matrix: Any, on_host: bool) -> Any:
        """JAX's formats may be unsorted and padded, so SciPy puts them in order."""
        if not hasattr(matrix, "n_batch") or matrix.n_batch or matrix.n_dense:
            raise ValueError(
                "A sparse JAX matrix must be a BCOO or BCSR with no batch or dense axes; "
                "convert it, as with update_layout(n_batch=0, n_dense=0)."
            )
        matrix = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        data, places = self.to_host(matrix.data), self.to_host(matrix.indices)
        stored = (places < matrix.shape).all(axis=1)  # padding lies out of bounds
        data = data.astype(np.float32) if data.dtype.name.endswith("float16") else data
        return sparse.csr_array((data[stored], tuple(places[stored].T)), matrix.shape)

    def compile(self, step: Kernel) -> Kernel:
        return _jitted(step)

    @contextmanager
    def scope(self) -> Iterator[None]:
        with (
            super().scope(),
            jax.default_device(self.device),
            jax.default_matmul_precision("highest"),  # the error bounds do not allow for TF32
            jax.enable_x64(self.device.platform in ("cpu", "gpu")),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield

    @cached_property
    def wide(self) -> DType:
        with self.scope():
            return self.widest("float64", "float32")

    @cached_property
    def index(self) -> DType:
        with self.scope():
            return self.widest("int64", "int32")

    @property
    def has_own_memory(self) -> bool:
        return bool(self.device.platform != "cpu")

    def free_bytes(self) -> int:
        """JAX takes its share of a card at the start, so this is what is unused of that share."""
        figures = self.device.memory_stats() or {}
        if "bytes_limit" not in figures:
            return super().free_bytes()
        return int(figures["bytes_limit"] - figures["bytes_in_use"])

    def from_host(self, array: HostArray) -> Array:
        return jax.device_put(array, self.device)

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def arange(self, stop: int, dtype: DType = None) -> Array:
        return jnp.arange(stop, dtype=dtype or self.index)  # the scope names the device

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return jnp.full(shape, value, dtype)

    def sliceable(self, array: Array) -> Array:
        """JAX's slices are compiled copies. On the CPU, it shares memory with NumPy both ways."""
        is_shared = self.device.platform == "cpu" and array.dtype in (jnp.float32, jnp.float64)
        return np.asarray(array) if is_shared and len(array.devices()) == 1 else array

    def padded(self, n_rows: int) -> int:
        grain = max(power_above(n_rows) // (2 * _SIZES_PER_DOUBLING), _SMALLEST_BLOCK)
        return n_rows if n_rows & (n_rows - 1) == 0 else -(-n_rows // grain) * grain

    def map_tiles(self, function: Kernel, rows: int, *arrays: Array) -> Any:
        if arrays[0].shape[0] <= rows:
            return function(*arrays)
        tiles, rest = _tiled(rows, arrays)
        stacked = jax.lax.map(lambda tile: function(*tile), tiles)
        joined = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), stacked)
        if rest is None:
            return joined
        return jax.tree.map(lambda *parts: jnp.concat(parts), joined, function(*rest))

    def sum_tiles(self, function: Kernel, rows: int, *arrays: Array) -> Any:
        if arrays[0].shape[0] <= rows:
            return function(*arrays)
        tiles, rest = _tiled(rows, arrays)
        if rest is None:
            shapes = jax.eval_shape(function, *jax.tree.map(lambda array: array[0], tiles))
            start = jax.tree.map(jnp.zeros_like, shapes)
        else:
            start = function(*rest)
        return jax.lax.scan(lambda total, tile: (add(total, function(*tile)), None), start, tiles)[
            0
        ]

    def repeat(self, advance: Kernel, state: Any, goes_on: Kernel) -> Any:
        return jax.lax.while_loop(goes_on, advance, state)


def _tiled(rows: int, arrays: Sequence[Array]) -> tuple[Any, Any]:
    """Whole tiles, stacked along a new first axis, and the rows left over if there are any."""
    n_tiles, left_over = divmod(arrays[0].shape[0], rows)
    end = n_tiles * rows
    tiles = jax.tree.map(lambda a: a[:end].reshape(n_tiles, rows, *a.shape[1:]), arrays)
    return tiles, jax.tree.map(lambda a: a[end:], arrays) if left_over else None


@cache
def _jitted(step: Kernel) -> Kernel:
    parameters = inspect.signature(step).parameters.values()
    constants = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return jax.jit(step, static_argnums=0, static_argnames=constants)


def create(device: str | None) -> Backend:
    """`device` is a platform, a number or both: "cpu", "1" or "gpu:1"."""
    platform, _, number = (device or "").partition(":")
    if platform.isdigit():
        platform, number = "", platform
    try:
        return _on(jax.local_devices(backend=platform or None)[int(number or 0)])
    except (RuntimeError, IndexError, ValueError) as error:
        raise BackendError(
            f"JAX has no device {device or 'to run on'!r} ({error}); name one such as jax:cpu, or "
            "install the JAX build for your accelerator."
        ) from error


def holding(array: Array) -> Backend:
    return _on(min(array.devices(), key=lambda device: device.id))


@cache
def _on(device: Any) -> Backend:
    if device.platform == "cpu":
        return JaxBackend("jax", jnp, device)
    return JaxBackend("jax", jnp, device, block_bytes=2**32, tile_bytes=2**28)
