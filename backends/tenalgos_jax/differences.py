"""Exact keys on the CPU, a feature at a time.

XLA is slow to reduce a last axis and to gather, but makes one vector loop of a chain of additions.
"""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, Kernel, step

_CHAIN = 8  # features in each turn of a loop. Longer chains only compile more slowly
LEAST_LANES = 16  # rows of a tile


@step
def ordered_sum(ops: Backend, terms: Array) -> Array:
    # XLA would reorder a reduction, and fuse the caller's products into these additions.
    if ops.has_own_memory:  # it does neither across a loop, and keeps a loop of several turns
        columns = jnp.pad(terms.T, ((0, 1), (0, 0)))
        return jax.lax.scan(lambda total, column: (total + column, None), columns[-1], columns)[0]
    zero, start = hidden_zero(terms), jnp.zeros(len(terms), terms.dtype)
    return _chained(lambda total, i: total + (terms[:, i] + zero), terms.shape[1], start)


def all_keys(ops: Backend, left: Array, right: Array, *, p: float) -> Any:
    if not suits(ops, p) or max(len(left), len(right)) < LEAST_LANES:
        return NotImplemented
    return exact_keys(ops, left, right, p=p)


def suits(ops: Backend, p: float) -> bool:
    return not ops.has_own_memory and p in (1, 2, math.inf)


def hidden_zero(data: Array) -> Array:
    """A 0 that the compiler cannot drop. A product fused with it rounds as it would alone."""
    return jnp.where(jnp.isnan(data[0, 0]), -0.0, 0.0)


def with_difference(keys: Array, apart: Array, p: float, zero: Array = 0.0) -> Array:
    """The keys after one more feature. They are exact if `zero` is hidden."""
    term = apart * apart + zero if p == 2 else jnp.abs(apart)
    return jnp.maximum(keys, term) if p == math.inf else keys + term


def _chained(with_feature: Kernel, n_features: int, start: Array) -> Array:
    """`reduce(with_feature, range(n_features), start)`, in code of bounded length."""
    n_turns = max(n_features // _CHAIN - 2, 0)
    n_first = n_features - _CHAIN * n_turns

    def turn(number: Array, total: Array) -> Array:
        first = (n_first + _CHAIN * number).astype(jnp.uint32)  # spares a test of its sign
        return reduce(with_feature, (first + i for i in range(_CHAIN)), total)

    total = reduce(with_feature, range(n_first), start)
    return jax.lax.fori_loop(0, n_turns, turn, total) if n_turns else total


@step
def exact_keys(ops: Backend, left: Array, right: Array, *, p: float) -> Array:
    if len(left) < min(LEAST_LANES, len(right)):
        return exact_keys(ops, right, left, p=p).T
    zero = hidden_zero(right)

    def of_tile(rows: Array) -> Array:
        def with_feature(keys: Array, feature: Any) -> Array:
            return with_difference(keys, right[:, feature, None] - columns[feature], p, zero)

        columns = jax.lax.optimization_barrier(rows.T)  # type: ignore[no-untyped-call]
        return _chained(with_feature, len(columns), jnp.zeros((len(right), len(rows)))).T

    at_once = max(ops.tile_rows(16 * max(right.shape)), LEAST_LANES)
    return ops.map_tiles(of_tile, at_once, left)
