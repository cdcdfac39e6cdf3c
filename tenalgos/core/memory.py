"""How much memory a call may use."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

_limit: int | None = None
_scoped: ContextVar[int | None] = ContextVar("tenalgos_memory_limit", default=None)


def set_memory_limit(n_bytes: int | None) -> None:
    """Work in blocks and keep scratch data that fit in about `n_bytes`. `None` undoes it."""
    global _limit
    if n_bytes is not None and not (isinstance(n_bytes, Real) and 1 <= n_bytes < float("inf")):
        raise ValueError(f"The memory limit must be a positive number of bytes, not {n_bytes!r}.")
    _limit = None if n_bytes is None else int(n_bytes)


@contextmanager
def limited_to(n_bytes: int | None) -> Iterator[None]:
    """Another memory limit inside a `with` block, in this thread only."""
    token = _scoped.set(n_bytes)
    try:
        yield
    finally:
        _scoped.reset(token)


def chosen_limit() -> int | None:
    """The memory limit, if one was set."""
    return _scoped.get() or _limit


def within_limit(n_bytes: int, share: float) -> int:
    """`n_bytes`, or the given share of the memory limit if that is less."""
    limit = chosen_limit()
    return n_bytes if limit is None else min(n_bytes, int(limit * share))


def check_result_fits(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse a result that the machine could never hold, before any of it is computed."""
    if n_bytes > _installed_memory():
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{_installed_memory() / 1e9:,.1f} GB of memory; {remedy}."
        )


@cache
def _installed_memory() -> float:
    if not hasattr(os, "sysconf"):  # Windows does not overcommit: the allocation itself fails
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@dataclass
class Budget:
    """What all blocks of one input share."""

    left: int = 0  # bytes that they may still keep between passes
    n_rows: int = 0
    reused: bool = False  # whether they are likely to be visited again


class Scratch:
    """What kernels keep about one block between calls. Losing any of it costs only time."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self._kept: dict[Hashable, tuple[Any, int]] = {}

    def has_room(self, n_bytes: int) -> bool:
        return n_bytes <= self.budget.left

    def get(self, key: Hashable) -> Any:
        return self._kept.get(key, (None, 0))[0]

    def pop(self, key: Hashable) -> Any:
        """Take state out to update it, so that an interrupted update leaves nothing half done."""
        value, n_bytes = self._kept.pop(key, (None, 0))
        self.budget.left += n_bytes
        return value

    def keep(self, key: Hashable, value: Any, n_bytes: int) -> None:
        """Keep `value` if the budget has room for it."""
        self.pop(key)
        if self.has_room(n_bytes):
            self.budget.left -= n_bytes
            self._kept[key] = value, n_bytes
