"""One thread pool for all kernels. They release the GIL, so plain threads run them in parallel.

Numba's own threading layers are not safe under both fork and concurrent callers.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import count
from typing import Any, TypeVar

from tenalgos.core.memory import within_limit

Result = TypeVar("Result")

_LEAST_WORK = 2**22  # multiply-adds or so; less is done before another thread wakes
_MOST_WORK = 2**34  # a fraction of a second, so that Ctrl-C is answered soon
_TASKS_PER_THREAD = 2
_MOST_PARTS, _MOST_TABLE_BYTES = 64, 2**25


def thread_count() -> int:
    """The CPUs this process may use, or `OMP_NUM_THREADS` (which joblib sets in its workers)."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _cpu_quota()
    return min(allowed, _cpu_quota())


@cache
def _cpu_quota() -> int:
    from joblib import cpu_count

    return int(cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="tenalgos")  # started on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


def ranges(length: int, work_per_item: float, multiple: int = 64) -> list[slice]:
    """Cut `length` items into tasks that keep the threads busy."""
    work = length * work_per_item
    if work < 2 * _LEAST_WORK:
        return [slice(0, length)]
    n_tasks = max(min(work / _LEAST_WORK, _TASKS_PER_THREAD * thread_count()), work / _MOST_WORK)
    return even_ranges(length, int(n_tasks), multiple)


def even_ranges(length: int, n_parts: int, multiple: int = 1) -> list[slice]:
    """At most `n_parts` ranges, each but the last a multiple of `multiple` long."""
    size = -(-length // (n_parts * multiple)) * multiple
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def parts(n_rows: int, least_rows: int, table_bytes: int) -> tuple[int, int]:
    """The size and number of the parts that each sum their rows into a table of their own.

    They do not depend on the thread count, so neither do the bits of the sums.
    """
    most_tables = max(within_limit(_MOST_TABLE_BYTES, share=1 / 16) // table_bytes, 2)
    n_parts = min(n_rows // least_rows, most_tables, _MOST_PARTS)
    size = -(-n_rows // (64 << max(int(n_parts).bit_length() - 1, 0))) * 64
    return size, -(-n_rows // size)


def run(task: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`task(item)` for each item, on the calling thread and as many others as help."""
    if len(items) == 1:
        return [task(items[0])]
    results: list[Any] = [None] * len(items)
    tickets, stopped = count(), False

    def work() -> None:
        nonlocal stopped
        try:
            while not stopped and (i := next(tickets)) < len(items):
                results[i] = task(items[i])  # noqa: F821
        finally:
            stopped = True

    n_helpers = min(thread_count(), len(items)) - 1
    helpers = [_pool().submit(copy_context().run, work) for _ in range(n_helpers)]
    try:
        work()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
        del task  # the pool holds `work` a little longer, and must not hold the task's arrays
    for error in errors:
        if error is not None:
            raise error
    return results
