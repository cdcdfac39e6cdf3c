"""Copies to the card that run beside its kernels."""

from collections.abc import Callable
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from tenalgos.core.backend import Array, HostArray
from tenalgos.core.memory import within_limit
from tenalgos_cupy.card import import_cupy

_PIECE_BYTES = 2**24


def receiver(
    card_number: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Callable[[HostArray], Array]:
    """See `Backend.receiver`. The card must be current.

    Only a copy from pinned memory leaves the host free. So the rows go in pieces through two pinned
    buffers, of which one is filled while the other is sent.
    """
    cupy = import_cupy()
    # CuPy pools memory by stream, so the block is allocated on the stream that will use and free
    # it. Kernels that are queued there may still be reading the array that had this memory last.
    block = cupy.empty(shape, dtype)
    vacated = cupy.cuda.get_current_stream().record()
    stream = _copy_stream(card_number)
    piece_rows = max(within_limit(_PIECE_BYTES, share=1 / 32) * len(block) // block.nbytes, 1)
    piece_shape = min(piece_rows, shape[0]), *shape[1:]

    def receive(array: HostArray) -> Array:
        with cupy.cuda.Device(card_number):
            buffers, sent = [_pinned(piece_shape, dtype) for _ in range(2)], dict[int, Any]()
            stream.wait_event(vacated)
            try:
                for turn, start in zip(cycle([0, 1]), range(0, len(array), piece_rows)):
                    if turn in sent:
                        sent[turn].synchronize()
                    rows = array[start : start + piece_rows]
                    np.copyto(piece := buffers[turn][: len(rows)], rows, "unsafe")
                    block[start : start + len(rows)].set(piece, stream=stream)
                    sent[turn] = stream.record()
            finally:
                stream.synchronize()  # before the buffers or the block can go back to their pools
        return block

    return receive


@cache
def _copy_stream(card_number: int) -> Any:
    return import_cupy().cuda.Stream(non_blocking=True)  # or it would wait for the default stream


def _pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    memory = import_cupy().cuda.alloc_pinned_memory(int(np.prod(shape)) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory)
