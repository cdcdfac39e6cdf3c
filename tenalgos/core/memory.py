"""How much memory a call may use."""

import math
import os
import re
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Real
from typing import Any

from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.spill import Spill

_VARIABLE = "TENALGOS_MEMORY_LIMIT"
_SIZE = re.compile(
    r"((?:\d+(?:[,_]\d{3})*(?:\.\d*)?|\.\d+)(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?(?:b|bytes)?"
)
_LOWEST_LIMIT = 10_000  # under this, the unit must have been left out
_ALWAYS_FREE = 2**27  # work that needs no more does not ask what is free
_NOTHING = None, 0, False

_limit: int | None = None
_scoped: ContextVar[int | None] = ContextVar("tenalgos_memory_limit", default=None)


def set_memory_limit(n_bytes: int | str | None) -> None:
    """Bound each call's working memory, as with 4_000_000_000, "4GB" or "512 MiB".

    `None` goes back to the variable `TENALGOS_MEMORY_LIMIT`, or else to a share of what is free.
    """
    global _limit
    _limit = None if n_bytes is None else _in_bytes(n_bytes, "The memory limit")


def _in_bytes(size: object, name: str) -> int:
    amount = size
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().lower())):
        digits, prefix, binary = match.groups()
        power = " kmgt".index(prefix or " ")
        amount = float(digits.replace(",", "")) * (1024 if binary else 1000) ** power
    if not (isinstance(amount, Real) and _LOWEST_LIMIT <= float(amount) < float("inf")):
        raise ValueError(
            f"{name} must be a positive number of bytes, {_LOWEST_LIMIT:,} or more, or a size "
            f"such as '4GB' or '512 MiB', not {size!r}."
        )
    return int(float(amount))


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
    if limit := _scoped.get() or _limit:
        return limit
    text = os.environ.get(_VARIABLE)
    return _in_bytes(text, _VARIABLE) if text else None


def limit_for(ops: Backend, n_bytes: int) -> int | None:
    """The limit that was set, or else a share of what is free if work could use more: `n_bytes`."""
    limit = chosen_limit()
    if limit is not None or n_bytes <= _ALWAYS_FREE:
        return limit
    # The host also caches files, and runs everything else.
    room = int(ops.free_bytes() * (7 / 8 if ops.has_own_memory else 1 / 2))
    return max(room, _ALWAYS_FREE) if room < n_bytes else None


def room_to_keep(ops: Backend, n_bytes: int) -> int:
    """`n_bytes`, or half of `limit_for` if that is less."""
    limit = limit_for(ops, 2 * n_bytes)
    return n_bytes if limit is None else min(n_bytes, limit // 2)


def has_room(ops: Backend, n_bytes: int) -> bool:
    return room_to_keep(ops, n_bytes) == n_bytes


def within_limit(n_bytes: int, share: float) -> int:
    """`n_bytes`, or the given share of a limit that was set if that is less."""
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


class Budget:
    """What all blocks of one input share.

    Attributes:
        left: Bytes that they may still keep between passes.
        reused: Whether they are likely to be visited again.
        is_strict: Whether there is a limit. Per-row state then counts too, and comes before copies.
        for_copies: How much of what is left may go to copies of the rows.
    """

    def __init__(
        self,
        left: int = 0,
        n_rows: int = 0,
        reused: bool = False,
        is_strict: bool = False,
        for_copies: float = math.inf,
    ) -> None:
        self.left, self.n_rows, self.reused, self.is_strict = left, n_rows, reused, is_strict
        self.for_copies = for_copies
        self.scratches: list[weakref.ref[Scratch]] = []
        self._held: dict[int, int] = {}  # the bytes that each array takes, by its identity
        self._spill: Spill | None = None

    def make_room(self, n_bytes: int, at_any_cost: bool = False) -> bool:
        """Drop copies, or `at_any_cost` all scratch, until `n_bytes` fit. Says whether they do."""
        for reference in reversed(self.scratches):
            if n_bytes <= self.left:
                break
            self.for_copies = -math.inf  # or each pass would make one, and drop it again
            if scratch := reference():
                scratch.drop(at_any_cost)
        return n_bytes <= self.left

    def admits(self, state: Array) -> bool:
        """Count an array for as long as it lives, if room can be made for it."""
        if self.is_strict and id(state) not in self._held:
            if not self.make_room(state.nbytes):
                return False
            self._count(state, state.nbytes)
        return True

    def counts(self, state: Array) -> bool:
        return self._held.get(id(state), 0) > 0

    def hold(self, state: HostArray) -> HostArray:
        """The array if the budget `admits` it, or else a copy in a temporary file."""
        return state if self.admits(state) else self.spilled(state)

    def spilled(self, state: HostArray) -> HostArray:
        self._spill = self._spill or Spill()
        self._count(copy := self._spill.copy_of(state), 0)
        return copy

    def _count(self, state: Array, n_bytes: int) -> None:
        self._held[id(state)] = n_bytes
        self.left -= n_bytes
        weakref.finalize(state, self._release, id(state))

    def _release(self, identity: int) -> None:
        self.left += self._held.pop(identity)


class Scratch:
    """What kernels keep about one block between calls. Losing any of it costs only time."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self._kept: dict[Hashable, tuple[Any, int, bool]] = {}
        if self.budget.is_strict:
            self.budget.scratches.append(weakref.ref(self))

    def has_room(self, n_bytes: int) -> bool:
        """For a copy of the rows."""
        return n_bytes <= min(self.budget.left, self.budget.for_copies)

    def get(self, key: Hashable) -> Any:
        return self._kept.get(key, _NOTHING)[0]

    def pop(self, key: Hashable) -> Any:
        """Take state out to update it, so that an interrupted update leaves nothing half done."""
        value, n_bytes, is_copy = self._kept.pop(key, _NOTHING)
        self.budget.for_copies += n_bytes * is_copy
        self.budget.left += n_bytes
        return value

    def keep(self, key: Hashable, value: Any, n_bytes: int, is_copy: bool = True) -> None:
        """Keep `value` if the budget has room for it.

        Args:
            is_copy: Whether it is the rows in another form. That saves the least time for its
                size, so it gives way to the rest.
        """
        self.pop(key)
        if not n_bytes or (self.has_room if is_copy else self.budget.make_room)(n_bytes):
            self.budget.left -= n_bytes
            self.budget.for_copies -= n_bytes * is_copy
            self._kept[key] = value, n_bytes, is_copy and n_bytes > 0

    def drop(self, everything: bool) -> None:
        for key, (*_, is_copy) in list(self._kept.items()):
            if is_copy or everything:
                self.pop(key)
