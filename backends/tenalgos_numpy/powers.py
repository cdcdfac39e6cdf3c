"""Logarithms and exponentials of float32 and float64 vectors, each within a few ulps.

They let tiles stay in registers; the C library takes one number at a time.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tenalgos_numpy.jit import by_type, inline
from tenalgos_numpy.simd import Vector, convert, fma, maximum, reinterpret, where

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


def _power_series(n_terms: int) -> list[float]:
    """Of 2^x from -1/2 to 1/2. Cutting it as a Chebyshev series needs fewer terms than Taylor's."""
    slope = Polynomial([_LN2**i / math.factorial(i) for i in range(1, n_terms + 4)])
    short = slope.convert([-0.5, 0.5], Chebyshev).truncate(n_terms - 1)
    return [1.0, *map(float, short.convert(kind=Polynomial).coef)]


def _functions(real: Any, whole: Any, n_odd_terms: int, n_terms: int) -> dict[str, Any]:
    """For one float type, the integer type of its size, and series long enough for it."""
    limits = np.finfo(real)
    one_exponent, bias = 2**limits.nmant, limits.maxexp - 1
    # Adding this rounds to a whole number, and leaves that number's exponent in the last bits.
    rounder = float(one_exponent + bias)
    root_half = int(real(0.5**0.5).view(whole))
    atanh_over_argument = _polynomial([1 / (2 * i + 1) for i in range(n_odd_terms)])
    power_of_two = _polynomial(_power_series(n_terms))

    def log2(x: Vector) -> Vector:
        bits = reinterpret(x, whole)
        exponent = (bits - root_half) & -one_exponent
        mantissa = reinterpret(bits - exponent, real)  # between sqrt(1/2) and sqrt(2)
        t = (mantissa - 1) / (mantissa + 1)
        fraction = t * atanh_over_argument(t * t) * (2 / _LN2)
        return fma(convert(exponent, real), 1 / one_exponent, fraction)

    def exp2_of_small(x: Vector) -> Vector:
        clamped = maximum(x, -bias)
        shifted = clamped + rounder
        whole_power = reinterpret(reinterpret(shifted, whole) * one_exponent, real)
        return power_of_two(clamped - (shifted - rounder)) * whole_power

    within_range = inline(exp2_of_small)

    def exp2(x: Vector) -> Vector:
        return within_range(where(x > bias, bias, x))

    return {"log2": log2, "exp2_of_small": exp2_of_small, "exp2": exp2}


_BY_BITS = {
    32: _functions(np.float32, np.int32, 4, 6),
    64: _functions(np.float64, np.int64, 10, 12),
}

# For x >= 0. Zero and subnormal numbers give about the lowest exponent.
log2 = by_type(lambda x: _BY_BITS[x.dtype.bitwidth]["log2"])
# For x up to the highest exponent. 0 a little below the normal range.
exp2_of_small = by_type(lambda x: _BY_BITS[x.dtype.bitwidth]["exp2_of_small"])
# The highest power of 2 above that.
exp2 = by_type(lambda x: _BY_BITS[x.dtype.bitwidth]["exp2"])


@inline
def log(x: Vector) -> Vector:
    return log2(x) * _LN2


@inline
def exp(x: Vector) -> Vector:
    return exp2(x * (1 / _LN2))
