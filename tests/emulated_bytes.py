"""A pytest plugin that gives any CPU plain stand-ins for VNNI and the matrix unit.

The kernel cache cannot tell their code from the real one, so it needs its own NUMBA_CACHE_DIR.
"""

import numpy as np

from tenalgos_numpy import byte_rows, integer_tile, levels, simd
from tenalgos_numpy.jit import inline
from tenalgos_numpy.simd import integers


def byte_dots(e, name, bits, sums, unsigned, signed):
    """vpdpbusd, in instructions that every CPU has."""
    left, right = (integers._split(e, words, 8) for words in (unsigned, signed))
    right = integers._widened(e, right)
    products = e.builder.mul(e.builder.zext(left, right.type), right)
    pairs = e.builder.add(*integers._neighbours(e, products))
    return e.builder.add(sums, e.builder.add(*integers._neighbours(e, pairs)))


@inline
def multiply_matrices(panel, at, probes, first):
    for i in range(simd.MATRIX_SIDE):
        for lane in range(panel.shape[1]):
            total = 0
            for word in range(probes.shape[1]):
                left, right = probes[first + i, word], panel[word, lane]
                for shift in range(0, 32, 8):
                    total += np.int8(left >> shift) * np.int8(right >> shift)
            panel[at + i, lane] = total


byte_rows.HAS_BYTE_DOTS = integers.HAS_BYTE_DOTS = True
integers._by_register = byte_dots
simd.multiply_matrices = multiply_matrices
simd.claim_matrices = simd.release_matrices = inline(lambda: None)
levels.may_use_matrices = lambda: True
integer_tile._byte_dots = integer_tile._either_dots
