"""One thread pool for all kernels. They release the GIL, so plain threads run them in parallel.

Numba's own threading layers are not safe under both fork and concurrent callers.
"""

import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import count
from typing import Any

from tenalgos.core.memory import within_limit

_LEAST_WORK = 2**23  # multiply-adds or so; less is done before another thread wakes
_MOST_WORK = 2**34  # a fraction of a second, so that Ctrl-C is answered soon
_HALVED_WORK = 2**26  # a thread's share that is worth cutting in two, in case others end sooner
_MOST_PARTS, _MOST_TABLE_BYTES = 64, 2**25
_STEP_WORK = 2**28
_PATIENCE = 0.05  # seconds between looks at whether a wait was abandoned
_THREAD_BYTES = 2**28  # a new thread maps up to half of it, and Python hangs if that is refused

# In a helper, what has gone wrong in the call that it serves.
_failures: ContextVar[list[BaseException] | None] = ContextVar("tenalgos_failures", default=None)


class _Abandoned(BaseException):
    """Ends a helper's work. As with Ctrl-C, no handler of errors takes it."""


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
    n_threads = thread_count()
    most = n_threads * (2 if work >= _HALVED_WORK * n_threads else 1)
    n_tasks = max(min(work / _LEAST_WORK, most), work / _MOST_WORK)
    return even_ranges(length, int(n_tasks), multiple)


def steps(items: slice, work_per_item: float, multiple: int = 1) -> Iterator[slice]:
    """Cut a long task that keeps its buffers into steps, between which Ctrl-C is answered."""
    size = max(int(_STEP_WORK // max(work_per_item * multiple, 1)), 1) * multiple
    for start in range(items.start, items.stop, size):
        stop_if_abandoned()
        yield slice(start, min(start + size, items.stop))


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


def run[Result](task: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`task(item)` for each item, on the calling thread and as many others as help."""
    if len(items) == 1:
        return [task(items[0])]
    results: list[Any] = [None] * len(items)
    failures: list[BaseException] = []
    tickets, tasks = count(), [task]

    def work() -> None:
        while not failures and (i := next(tickets)) < len(items):
            results[i] = tasks[0](items[i])

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                failures.append(error)

    def join() -> None:
        for busy in helpers:
            with busy:  # a helper that starts later finds nothing to do
                pass

    helpers = [threading.Lock() for _ in range(min(thread_count(), len(items)) - 1)]
    try:
        for busy in helpers:
            _start(partial(assist, busy), failures)
        work()
        join()
    except BaseException:
        failures.append(_Abandoned())
        join()
        raise
    tasks.clear()  # the pool holds `work` a little longer, and must not hold the task's arrays
    if failures:
        raise failures[0]
    return results


def uninterrupted[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` off the threads that Ctrl-C waits for. It ends the wait, and abandons it."""
    outcome: Future[Result] = Future()
    failures: list[BaseException] = []

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    is_helper = _failures.get() is not None
    is_awaited = is_helper or threading.current_thread() is threading.main_thread()
    try:
        if is_awaited and _start(call, failures):
            while wait([outcome], _PATIENCE).not_done:
                stop_if_abandoned()
            return outcome.result()
    finally:
        failures.append(_Abandoned())
    return function(*arguments)


def stop_if_abandoned() -> None:
    """End a helper's work here if its result is no longer wanted."""
    if _failures.get():
        raise _Abandoned


def has_room(n_bytes: int) -> bool:
    """Whether a cap on this process's memory leaves it so much more."""
    if sys.platform != "linux":  # other systems do not enforce one
        return True
    import resource

    caps = map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if all(soft == resource.RLIM_INFINITY for soft, _ in caps):
        return True
    try:
        mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def _start(job: Callable[[], None], failures: list[BaseException]) -> bool:
    """Hand `job` to a helper, if one can be had."""
    if not has_room(_THREAD_BYTES):
        return False
    context = copy_context()
    context.run(_failures.set, failures)
    try:
        _pool().submit(context.run, job)
    except RuntimeError:  # the system allows no more threads, or Python is exiting
        _pool.cache_clear()  # or else its queue would keep the job
        return False
    return True
