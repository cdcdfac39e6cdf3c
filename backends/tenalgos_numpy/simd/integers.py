"""Sums of products of the small integers that an int32 lane or scalar holds."""

from typing import Any

from llvmlite import ir

from tenalgos_numpy.simd.emitter import INT32, Emitter, operation
from tenalgos_numpy.simd.host import HAS_BYTE_DOTS, register_lanes


def _split(e: Emitter, words: Any, bits: int) -> Any:
    return e.builder.bitcast(words, ir.VectorType(ir.IntType(bits), words.type.count * 32 // bits))


def _neighbours(e: Emitter, vector: Any) -> tuple[Any, ...]:
    return tuple(e.shuffle(vector, None, range(at, vector.type.count, 2)) for at in (0, 1))


def _widened(e: Emitter, vector: Any) -> Any:
    return e.builder.sext(vector, ir.VectorType(INT32, vector.type.count))


def _by_register(e: Emitter, name: str, bits: int, *vectors: Any) -> Any:
    """An x86 instruction that gives integers of so many bits, as int32 words."""
    size, words = register_lanes("int32"), ir.VectorType(INT32, register_lanes("int32"))
    result, parts = ir.VectorType(ir.IntType(bits), size * 32 // bits), []
    for at in range(0, e.result.lanes, size):
        *sums, left, right = (e.shuffle(vector, None, range(at, at + size)) for vector in vectors)
        part = e.call(name, result, *sums, _split(e, left, 8), _split(e, right, 8))
        parts.append(e.builder.bitcast(part, words))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [e.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


@operation(lambda total, pairs, pair: total)
def add_pair_products(e: Emitter) -> Any:
    """total + a0 b0 + a1 b1 in each lane, of two int16.

    LLVM makes one instruction of this pattern with VNNI, and two without.
    """
    total, *factors = e.operands()
    products = e.builder.mul(*(_widened(e, _split(e, factor, 16)) for factor in factors))
    return e.builder.add(total, e.builder.add(*_neighbours(e, products)))


@operation(lambda run, signed, unsigned: run)
def add_byte_products(e: Emitter) -> Any:
    """run + a0 b0 + ... + a3 b3 in each lane, of signed and unsigned bytes.

    Without VNNI, a lane of the run is two int16 that wrap. Each takes two of the products, whose
    sum must fit int16.
    """
    (run, signed, unsigned), bits = e.operands(), 32 * register_lanes("int32")
    if HAS_BYTE_DOTS:
        return _by_register(e, f"llvm.x86.avx512.vpdpbusd.{bits}", 32, run, unsigned, signed)
    name = "llvm.x86.avx2.pmadd.ub.sw" if bits == 256 else "llvm.x86.avx512.pmaddubs.w.512"
    pairs = _by_register(e, name, 16, unsigned, signed)
    return e.builder.bitcast(e.builder.add(_split(e, run, 16), _split(e, pairs, 16)), run.type)


@operation(lambda total, run: total)
def add_run(e: Emitter) -> Any:
    """total + what `add_byte_products` has summed."""
    total, run = e.values
    if not HAS_BYTE_DOTS:
        run = e.builder.add(*_neighbours(e, _widened(e, _split(e, run, 16))))
    return e.builder.add(total, run)
