"""The registers and cache lines of the CPU that Numba compiles for."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding
from numba import config

from tenalgos.core.backend import HostArray

_TARGET = config.CPU_FEATURES
_FEATURES = (binding.get_host_cpu_features().flatten() if _TARGET is None else _TARGET).split(",")
REGISTER_BITS = 512 if "+avx512bw" in _FEATURES else 256 if "+avx2" in _FEATURES else 128
HAS_INTEGER_PRODUCTS = "+avx2" in _FEATURES  # elsewhere they are no quicker than float32
HAS_BYTE_DOTS = "+avx512vnni" in _FEATURES or "+avxvnni" in _FEATURES  # VNNI
HAS_BYTE_MATRICES = "+amx-int8" in _FEATURES and REGISTER_BITS == 512
ROW_LANES = 16  # of the float64 vectors that run along one row
N_REGISTERS = 32 if REGISTER_BITS == 512 or "+neon" in _FEATURES else 16
_PANEL_REGISTERS = N_REGISTERS // 8


@cache
def register_lanes(dtype: Any) -> int:
    return REGISTER_BITS // (8 * int(np.dtype(dtype).itemsize))


@cache
def panel_lanes(dtype: Any) -> int:
    """How many rows a tile takes at once: at most 64, so that one word holds a flag for each."""
    return _PANEL_REGISTERS * register_lanes(dtype)


def aligned(shape: tuple[int, ...], dtype: Any) -> HostArray:
    """An empty array that starts on a cache line; a load that straddles two counts as two."""
    raw: Any = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % 64)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    array = aligned(shape, dtype)
    array.fill(0)  # np.zeros would fault in small pages, one by one
    return array
