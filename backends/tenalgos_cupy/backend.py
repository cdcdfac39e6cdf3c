"""The backend object. Triton is imported only when a fused kernel is first wanted."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, HostArray, Kernel, power_below
from tenalgos_cupy import gate, staging
from tenalgos_cupy.card import INSTALL, Card, card_at, card_number, import_cupy
from tenalgos_cupy.primitives import NATIVE

_LARGEST_BLOCK = 2**32  # keeps a block under the 2**31 elements of CuPy's fast reductions
_OLDEST_CAPABILITY = 80  # the first with tensor cores for float32 and float64


@dataclass(frozen=True)
class CupyBackend(Backend):
    device: Any = field(hash=False)  # CuPy's devices compare, but do not hash
    card: Card = field(kw_only=True)

    native = NATIVE

    def describe(self) -> str:
        card = self.card
        return (
            f"CuPy {import_cupy().__version__} on cupy:{card.number} ({card.name}, "
            f"sm_{card.capability}, {card.memory / 2**30:.0f} GiB)"
        )

    def fused(self, kernel: Kernel) -> Kernel | None:
        replacement = _fused(self.card).get(kernel)
        if replacement is None or self.kernels == "fused":
            return replacement
        return replacement if gate.admits(self.card, kernel.__name__) else None

    def as_csr(self, matrix: Any, on_host: bool) -> Any:
        with self.scope():
            return matrix.tocsr().get() if on_host else matrix.tocsr()

    @contextmanager
    def scope(self) -> Iterator[None]:
        with super().scope(), import_cupy().cuda.Device(self.card.number):
            yield

    @property
    def has_own_memory(self) -> bool:
        return True

    def free_bytes(self) -> int:
        """What the driver has left and what CuPy's pool holds unused, within the pool's limit."""
        cupy = import_cupy()
        with self.scope():
            pool = cupy.get_default_memory_pool()
            free: int = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def receiver(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Kernel:
        with self.scope():
            return staging.receiver(self.card.number, shape, dtype)

    def from_host(self, array: HostArray) -> Array:
        return self.xp.asarray(array, device=self.device, order="C")

    def to_host(self, array: Array) -> HostArray:
        on_host: HostArray = import_cupy().asnumpy(array)
        return on_host

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, order="C", copy=False)

    def contiguous(self, array: Array) -> Array:
        return self.cast(array, array.dtype)

    def output(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """An array of which the next launch writes every element, once."""
        return self.xp.empty(shape, dtype=dtype)

    def launch(self, program: Any, count: int, *arguments: Any, **settings: Any) -> None:
        """Run `count` instances of a Triton program; see `launcher.launch`."""
        from tenalgos_cupy.launcher import launch

        launch(self.card, program, count, *arguments, **settings)


@cache
def _fused(card: Card) -> Mapping[Kernel, Kernel]:
    """The fused kernels; none, with a warning, where Triton cannot run."""
    if card.capability < _OLDEST_CAPABILITY:
        obstacle = f"they need sm_{_OLDEST_CAPABILITY} or later, and it is sm_{card.capability}"
    else:
        try:
            from tenalgos_cupy.fused import FUSED
        except ImportError as error:
            obstacle = f"they need Triton ({error}); {INSTALL}"
        else:
            return FUSED
    message = f"The {card.name} runs portable kernels, as it cannot run the fused ones: {obstacle}."
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return {}


def create(device: str | None) -> Backend:
    """`device` is the number of a card, as in "cupy:1"."""
    return _on(card_number(device))


def holding(array: Array) -> Backend:
    return _on(array.device.id)


@cache
def _on(number: int) -> Backend:
    card = card_at(number)
    memory = power_below(card.memory)
    return CupyBackend(
        "cupy",
        import_module("array_api_compat.cupy"),
        import_cupy().cuda.Device(number),
        block_bytes=min(memory // 16, _LARGEST_BLOCK),
        tile_bytes=memory // 512,
        card=card,
    )
