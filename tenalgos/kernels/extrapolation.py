"""The two passes over an iteration's last few changes that an extrapolation takes.

Each change is (b, n) wide, for b iterations at once.
"""

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.kernels.primitives import dots


@kernel
@step
def change_products(ops: Backend, changes: tuple[Array, ...]) -> Array:
    """(b, pairs) the lower triangle of the changes' Gram matrix, row by row."""
    lower = [dots(ops, a, b) for i, a in enumerate(changes) for b in changes[: i + 1]]
    return ops.xp.stack(lower, axis=1)


@kernel
@step
def mix_iterates(ops: Backend, changes: tuple[Array, ...], last: Array, shares: Array) -> Array:
    """The mean of the iterates that the changes led to, by (b, changes) `shares`.

    A row stays at its `last` iterate unless that mean of its changes is shorter than the last
    change in L1.
    """
    xp, earlier = ops.xp, ops.xp.cumulative_sum(shares, axis=1, include_initial=True)
    change = sum(shares[:, i : i + 1] * each for i, each in enumerate(changes))
    undone = sum(earlier[:, i : i + 1] * each for i, each in enumerate(changes) if i)
    mixed_size, last_size = (
        xp.sum(xp.abs(a), axis=1, keepdims=True) for a in (change, changes[-1])
    )
    return xp.where(mixed_size < last_size, last - undone, last)
