"""How a case is declared, and the tools with which it feeds and judges a backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, Kernel
from tenalgos.core.block import Block
from tenalgos.core.rows import Rows
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import to_host


class Case(NamedTuple):
    check: Callable[[Backend], None]
    kernels: tuple[str, ...]  # the kernels it calls directly; none for a case of an estimator
    heavy: bool  # too large for an interpreter

    def run(self, ops: Backend) -> None:
        """Raise `AssertionError` if the backend gives a wrong answer."""
        if not self.kernels:  # estimators must enter the scope themselves
            return self.check(ops)
        with ops.scope():
            return self.check(ops)


CASES: dict[str, Case] = {}


def case[Check: Callable[..., None]](
    *kernels: Kernel, each: Iterable[Any] = (), heavy: bool = False
) -> Callable[[Check], Check]:
    """Register `check(ops)`, or `check(ops, value)` for each of the values."""

    def register(check: Check) -> Check:
        names = tuple(kernel.__name__ for kernel in kernels)
        variants: dict[str, Callable[[Backend], None]] = {
            f"{check.__name__}:{v}": partial(_with_value, check, v) for v in each
        }
        for name, variant in (variants or {check.__name__: check}).items():
            CASES[name] = Case(variant, names, heavy)
        return check

    return register


def _with_value(check: Callable[..., None], value: Any, ops: Backend) -> None:
    check(ops, value)


def has_float64(ops: Backend) -> bool:
    return bool(ops.xp.finfo(ops.wide).bits == 64)


def held(ops: Backend, values: HostArray) -> HostArray:
    """`values`, rounded to float32 if the device has nothing wider."""
    narrow = values.dtype == np.float64 and not has_float64(ops)
    return values.astype(np.float32) if narrow else values


def put(ops: Backend, values: Any) -> Array:
    """`values` on the device, as a user who may hold float64 there would put them."""
    with ops.scope():
        return ops.from_host(held(ops, np.asarray(values)))


def as_block(ops: Backend, values: HostArray, unit_length: bool = False) -> Block:
    (block,) = Rows(ops, values, unit_length=unit_length).map(lambda _, block: block)
    return block  # type: ignore[no-any-return]


def in_uneven_blocks(ops: Backend) -> Backend:
    """The backend, cutting every input into an empty block, a single row and two unequal parts."""
    kind: Any = type(ops)
    uneven: Backend = _uneven(kind)(
        **{field.name: getattr(ops, field.name) for field in fields(ops)}
    )
    return uneven


@cache
def _uneven(base: type[Backend]) -> Any:
    @dataclass(frozen=True)
    class Uneven(base):  # type: ignore[valid-type,misc]
        def cuts(self, n_rows: int, most: int) -> Sequence[int]:
            return sorted([0, 0, 1, n_rows // 3, n_rows // 3, n_rows])

    return Uneven


def require(condition: Any, message: str) -> None:
    """`assert`, also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def expect_equal(actual: Any, expected: Any) -> None:
    require(
        np.shape(to_host(actual)) == np.shape(expected), f"The shape is not {np.shape(expected)}."
    )
    np.testing.assert_array_equal(to_host(actual), expected)


def expect_close(ops: Backend, actual: Any, expected: Any, within: float, of: float = 0) -> None:
    """Equal `within` a share of each value or `of` a given size; 1e-4 at best without float64."""
    within = within if has_float64(ops) else max(within, 1e-4)
    np.testing.assert_allclose(to_host(actual), expected, rtol=within, atol=within * of)


def expect_on_device(ops: Backend, *arrays: Array) -> None:
    for array in arrays:
        holder = backend_holding(array)
        require((holder.xp, holder.device) == (ops.xp, ops.device), f"A result is on {holder}.")


def expect_nearest(ops: Backend, rows: Array, keys: HostArray, exactly: bool = True) -> None:
    """`rows` are the (m, k) first columns of the (m, n) `keys`, by key and then by column.

    Unless `exactly`, or without float64, rounding may reorder keys that are all but equal.
    """
    rows = to_host(rows)
    expected = np.argsort(keys, axis=1, kind="stable")[:, : rows.shape[1]]
    if exactly and has_float64(ops):
        return expect_equal(rows, expected)
    require(np.all(np.diff(np.sort(rows), axis=1) > 0), "A row is listed twice.")
    found, best = (np.take_along_axis(keys, r, axis=1) for r in (rows, expected))
    return expect_close(ops, found, best, within=1e-13)
