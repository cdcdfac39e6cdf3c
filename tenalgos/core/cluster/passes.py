"""A pass over partitions, as a Dask graph.

Each task is pure and runs beside its partition. Dask keeps the graph behind every result that is
held, so it recomputes whatever a dead worker had.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any, NamedTuple

from tenalgos.core.backend import Backend, add
from tenalgos.core.cluster.parcel import Parcel
from tenalgos.core.source import Combine

type Task = Any  # a `dask.delayed` value
type Place = tuple[str, ...]  # the workers that hold a partition; none without a cluster

joined: Combine = operator.concat  # of lists, in row order

_FAN_IN = 8  # results that one task combines


class Outcome(NamedTuple):
    """What a pass makes of one partition."""

    kept: Any = None  # which stays beside it
    share: Any = None  # which is combined with those of the others


class Pass:
    """`function(partition, *its items of the columns)`, which gives an `Outcome`, for each one.

    A column holds tasks. Of those that an earlier pass kept, the function gets what was kept.

    Args:
        ops: The backend under whose scope shares are combined.
    """

    def __init__(
        self,
        function: Callable[..., Outcome],
        parts: Sequence[Task],
        *columns: Sequence[Task],
        ops: Backend | None = None,
    ) -> None:
        self._ops, self._places = ops, _places_of(parts)
        self._tasks = []
        copies: dict[Place, Task] = {}  # so that it travels once for each worker
        for place, *arguments in zip(self._places, parts, *columns, strict=True):
            with _near(place):
                if place not in copies:
                    copies[place] = constant(function)
                self._tasks.append(lazily(_call, copies[place], *arguments))

    def total(self, combine: Combine | None = None) -> Any:
        """The shares combined in order; by default, added up on each worker first."""
        return _total(self._ops, combine, *computed(self._subtotals(combine)))

    def kept_and_total(self, combine: Combine | None = None) -> tuple[list[Task], Any]:
        self._tasks = persisted(self._tasks)
        return self._tasks, self.total(combine)

    def lazy_total(self, combine: Combine) -> Task:
        """A task whose value is kept for a later one."""
        return lazily(_kept_total, constant((self._ops, combine)), *self._subtotals(combine))

    def _subtotals(self, combine: Combine | None) -> list[Task]:
        groups: dict[Place, list[Task]] = defaultdict(list)
        for place, task in zip(self._places, self._tasks, strict=True):
            groups[() if combine else place].append(task)
        subtotals = []
        for place, tasks in groups.items():
            with _near(place):
                how = constant((self._ops, combine))
                while True:
                    runs = (tasks[i : i + _FAN_IN] for i in range(0, len(tasks), _FAN_IN))
                    if len(tasks := [lazily(_subtotal, how, *run) for run in runs]) == 1:
                        break
            subtotals += tasks
        return subtotals


def constant(value: Any) -> Task:
    import dask

    return dask.delayed(Parcel(Outcome(value)), pure=False, traverse=False)


def lazily(function: Callable[..., Any], *arguments: Any) -> Task:
    import dask

    return dask.delayed(function, pure=False)(*arguments)


def opened(value: Any) -> Any:
    """What a task gave: the value of a `constant`, what a pass kept, or else just that."""
    return value.value.kept if isinstance(value, Parcel) else value


def persisted(tasks: Sequence[Task]) -> list[Task]:
    import dask

    return list(dask.persist(*tasks, optimize_graph=False))


def computed(tasks: Sequence[Task]) -> list[Any]:
    import dask

    return list(dask.compute(*tasks, optimize_graph=False))


def computed_alone(task: Task) -> Any:
    """One of many tasks that share a graph. The scheduler is not sent the others."""
    return task.compute(optimize_graph=True)


def current_client() -> Any:
    """The `distributed.Client` that Dask would compute with, if any."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "who_has") else None


def _places_of(parts: Sequence[Task]) -> list[Place]:
    futures = [part.dask[part.key] for part in parts]
    if not futures or any(type(each).__module__ != "distributed.client" for each in futures):
        return [()] * len(parts)
    if (client := futures[0].client) is None or client.status == "closed":
        raise RuntimeError(
            "The rows are on a Dask cluster whose client has been closed. Fit again, and use or "
            "save the model while the client is open."
        )
    holders = client.who_has(futures)
    return [tuple(sorted(holders.get(future.key, ()))) for future in futures]


def _near(place: Place) -> AbstractContextManager[object]:
    import dask

    return dask.annotate(workers=place, allow_other_workers=True) if place else nullcontext()


def called(function: Parcel, *arguments: Any) -> Any:
    """The task that applies a `constant` function."""
    return opened(function)(*map(opened, arguments))


def _call(function: Parcel, *arguments: Any) -> Parcel:
    return Parcel(called(function, *arguments))


def _total(ops: Backend | None, combine: Combine | None, *parcels: Parcel) -> Any:
    shares = [parcel.value.share for parcel in parcels]
    with ops.scope() if ops else nullcontext():
        return None if shares[0] is None else reduce(combine or add, shares)


def _subtotal(how: Parcel, *parcels: Parcel) -> Parcel:
    return Parcel(Outcome(share=_total(*opened(how), *parcels)))


def _kept_total(how: Parcel, *parcels: Parcel) -> Parcel:
    return Parcel(Outcome(kept=_total(*opened(how), *parcels)))
