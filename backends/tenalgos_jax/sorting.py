"""Orders and selections. On the CPU, XLA sorts slowly, and selects quickly only in float32."""

from typing import Any

import jax
import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, step

_SPARE = 16  # candidates for values that float32 does not tell apart


def stable_order(ops: Backend, values: Array) -> Any:
    return NotImplemented if ops.has_own_memory else _order_by_digits(ops, values)


@step
def _order_by_digits(ops: Backend, values: Array) -> Array:
    """On the CPU, XLA sorts one array five times faster than two. So places ride in the keys."""
    n_bits, places = 8 * values.itemsize, ops.arange(values.shape[1])
    bits = jnp.where(values == 0, 0, values.view(f"int{n_bits}")).astype(jnp.int64)
    keys = jnp.where(bits < 0, bits ^ (2 ** (n_bits - 1) - 1), bits)

    def by_digits() -> Array:
        order = jnp.broadcast_to(places, values.shape)
        for digits in [keys] if n_bits == 32 else [keys ^ 2**31, keys >> 32]:
            packed = jnp.take_along_axis(digits, order, axis=1) << 32 | places
            order = jnp.take_along_axis(order, jnp.sort(packed, stable=False) & 2**32 - 1, axis=1)
        return order

    if n_bits == 32:
        return by_digits()
    # One sort does, unless values differ only in the bits that the places take.
    mask = (1 << len(places).bit_length()) - 1
    order = jnp.sort(keys & ~mask | places, stable=False) & mask
    ordered = jnp.take_along_axis(keys, order, axis=1)
    return jax.lax.cond((ordered[:, :-1] <= ordered[:, 1:]).all(), lambda: order, by_digits)


def _top(values: Array, k: int) -> Array:
    columns = jax.lax.top_k(jnp.where(values == 0, 0.0, -values), k)[1]  # -0.0 must tie with 0.0
    # If XLA sees the caller slice these, it sorts whole rows in place of selecting.
    return jax.lax.optimization_barrier(columns)  # type: ignore[no-untyped-call]


@step
def smallest(ops: Backend, values: Array, *, k: int) -> Array:
    if ops.has_own_memory or values.dtype != jnp.float64:
        return _top(values, k)

    def by_sorting() -> Array:
        return _order_by_digits(ops, values)[:, :k].astype(jnp.int32)

    if 2 * (k + _SPARE) > values.shape[1]:
        return by_sorting()
    # Rounding keeps the order, and equal values stay in the order of their columns.
    columns = _top(values.astype(jnp.float32), k + _SPARE)
    order = _order_by_digits(ops, jnp.take_along_axis(values, columns, axis=1))
    best = jnp.take_along_axis(columns, order[:, :k], axis=1)
    found = jnp.take_along_axis(values, best, axis=1)
    is_whole = (values < found[:, -1:]).sum() == (found < found[:, -1:]).sum()
    return jax.lax.cond(is_whole, lambda: best, by_sorting)
