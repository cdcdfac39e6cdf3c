"""Logarithms and exponentials of float32 and float64 vectors, each within a few ulps.

They let tiles stay in registers; the C library takes one number at a time.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenalgos_numpy.jit import by_type, inline
from tenalgos_numpy.simd import Vector, convert, fma, maximum, minimum, reinterpret, rint, where

_LN2 = math.log(2)


def _polynomial(coefficients: list[float]) -> Callable[[Vector], Vector]:
    """With the given coefficients, from the constant one up."""
    highest, second, *lower = reversed(coefficients)
    rest = tuple(lower)

    @inline
    def evaluate(x: Vector) -> Vector:
        total = fma(x, highest, second)
        for coefficient in rest:
            total = fma(total, x, coefficient)
        return total

    return evaluate


def _functions(real: Any, whole: Any, n_odd_terms: int, n_terms: int) -> dict[str, Any]:
    """For one float type, the integer type of its size, and series long enough for it."""
    limits = np.finfo(real)
    one_exponent, bias, least = 2**limits.nmant, limits.maxexp - 1, limits.minexp + 1
    root_half = int(real(0.5**0.5).view(whole))
    atanh_over_argument = _polynomial([1 / (2 * i + 1) for i in range(n_odd_terms)])
    power_of_two = _polynomial([_LN2**i / math.factorial(i) for i in range(n_terms)])

    def log2(x: Vector) -> Vector:
        bits = reinterpret(x, whole)
        exponent = (bits - root_half) & -one_exponent
        mantissa = reinterpret(bits - exponent, real)  # between sqrt(1/2) and sqrt(2)
        t = (mantissa - 1) / (mantissa + 1)
        fraction = t * atanh_over_argument(t * t) * (2 / _LN2)
        return fma(convert(exponent, real), 1 / one_exponent, fraction)

    def exp2(x: Vector) -> Vector:
        clamped = minimum(maximum(x, least), bias)
        rounded = rint(clamped)
        exponent = convert(convert(rounded, np.int32), whole) + bias  # few CPUs convert to int64
        power = power_of_two(clamped - rounded) * reinterpret(exponent * one_exponent, real)
        return where(x < least, 0, power)

    return {"log2": log2, "exp2": exp2}


_BY_BITS = {
    32: _functions(np.float32, np.int32, 4, 7),
    64: _functions(np.float64, np.int64, 10, 14),
}

# For x >= 0. Zero and subnormal numbers give about the lowest exponent.
log2 = by_type(lambda x: _BY_BITS[x.dtype.bitwidth]["log2"])
# 0 below the normal range, and the highest power of 2 above it.
exp2 = by_type(lambda x: _BY_BITS[x.dtype.bitwidth]["exp2"])


@inline
def log(x: Vector) -> Vector:
    return log2(x) * _LN2


@inline
def exp(x: Vector) -> Vector:
    return exp2(x * (1 / _LN2))
