"""Byte products on Intel's matrix unit (AMX), whose registers hold 16 x 16 words.

A panel is already laid out as it wants its right factor: a row for each word, a lane for each sum.
"""

import ctypes
import sys
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tenalgos_numpy.simd.emitter import Emitter, operation
from tenalgos_numpy.simd.host import HAS_BYTE_MATRICES

MATRIX_SIDE = 16

_SUMS, _LEFT, _RIGHTS = range(4), 4, (5, 6, 7, 5)  # the registers
# Palette 1; then for each of the 8 registers its bytes in a row, and its rows.
_SHAPES = b"\1".ljust(16, b"\0") + (b"\x40\0" * 8).ljust(32, b"\0") + (b"\x10" * 8).ljust(16, b"\0")
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


@cache
def may_use_matrices() -> bool:
    """Whether the CPU has the unit, and Linux lets this process use it. It is asked here."""
    if not HAS_BYTE_MATRICES or sys.platform != "linux":
        return False
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)


def _emit(e: Emitter, name: str, *operands: Any) -> None:
    """A plain number names a register."""
    values = (ir.IntType(8)(value) if isinstance(value, int) else value for value in operands)
    e.call(f"llvm.x86.{name}", ir.VoidType(), *values)


def _square(e: Emitter, position: int, row: Any, column: Any) -> tuple[Any, Any]:
    """The address of a square of the array argument, and the bytes from one row to the next."""
    e.address(position, [e.builder.add(row, row.type(MATRIX_SIDE - 1)), column], MATRIX_SIDE)
    start = e.builder.bitcast(e.address(position, [row, column]), cgutils.voidptr_t)
    return start, e.builder.mul(e.width(position), row.type(4))


@operation(lambda: types.none)
def claim_matrices(e: Emitter) -> None:
    """Shape this thread's registers, which any other library may have shaped its own way."""
    shapes = e.context.insert_const_bytes(e.builder.module, _SHAPES)
    _emit(e, "ldtilecfg", e.builder.bitcast(shapes, cgutils.voidptr_t))


@operation(lambda: types.none)
def release_matrices(e: Emitter) -> None:
    _emit(e, "tilerelease")


@operation(lambda panel, at, probes, first: types.none)
def multiply_matrices(e: Emitter) -> None:
    """panel[at + i, lane] = the product of signed bytes `probes[first + i]` and the lane's.

    The probes are whole squares; where they are zero, the panel may hold anything.
    """
    _, at, _, first = e.values
    number, side = at.type, at.type(MATRIX_SIDE)
    for sums in _SUMS:
        _emit(e, "tilezero", sums)
    with cgutils.for_range_slice(e.builder, number(0), e.width(2), side) as (word, _):
        _emit(e, "tileloadd64", _LEFT, *_square(e, 2, first, word))
        for sums, right in zip(_SUMS, _RIGHTS, strict=True):
            _emit(e, "tileloadd64", right, *_square(e, 0, word, number(sums * MATRIX_SIDE)))
            _emit(e, "tdpbssd", sums, _LEFT, right)
    for sums in _SUMS:
        _emit(e, "tilestored64", sums, *_square(e, 0, at, number(sums * MATRIX_SIDE)))
