"""What a worker makes of each partition, and keeps between passes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenalgos.core.backend import Backend
from tenalgos.core.cluster.parcel import on_default_device
from tenalgos.core.cluster.partitions import Partitions, naming_partition
from tenalgos.core.cluster.passes import Outcome, Pass, Task, current_client
from tenalgos.core.memory import chosen_limit, has_room, limited_to

_SPILLED_ABOVE = 0.6  # of a worker's memory limit, by Dask's default


class _Box:
    """Holds a shard for as long as Dask holds the box. It travels empty."""

    shard: Any = None

    def __reduce__(self) -> Any:
        return _Box, ()


class Shards:
    """`open_shard(ops, part, first_row=)` for each part, such as a row source of it.

    A shard refers to its part, which Dask then cannot move out of memory. So where the workers
    are short of room, shards are opened again for each pass.
    """

    def __init__(self, ops: Backend, rows: Partitions, open_shard: Callable[..., Any]) -> None:
        self.ops, self._rows, self._open = on_default_device(ops), rows, open_shard
        # The limit decides where a shard cuts its blocks, and that must be so again elsewhere.
        self._limit = chosen_limit() or 8 * max(ops.block_bytes, rows.n_bytes // len(rows.parts))
        boxes, may_keep = _boxes(ops, rows)
        self._boxes: Sequence[Task] = boxes if may_keep else [None] * len(boxes)

    def __len__(self) -> int:
        return len(self._boxes)

    def visit(self, function: Callable[..., Outcome], *state: Sequence[Task] | None) -> Pass:
        """A pass of `function(shard, *its state)`."""
        ops, limit, view, open_shard = self.ops, self._limit, self._rows.view, self._open

        def on_part(part: Any, first_row: int, box: _Box | None, *state: Any) -> Outcome:
            box = box or _Box()
            with ops.scope(), limited_to(limit):
                if box.shard is None:
                    with naming_partition(first_row):
                        part = view(part) if view else part
                    box.shard = open_shard(ops, part, first_row=first_row)
                return function(box.shard, *state)

        columns = ([None] * len(self) if column is None else column for column in state)
        first_rows = self._rows.bounds[:-1]
        return Pass(on_part, self._rows.parts, first_rows, self._boxes, *columns, ops=ops)


def _boxes(ops: Backend, rows: Partitions) -> tuple[list[Task], bool]:
    """One beside each part, and whether every worker has room for a copy of its share of them."""
    client, limit = current_client(), chosen_limit()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else []
    share = rows.n_bytes // max(len(workers), 1)
    least = min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)

    def box(part: Any) -> Outcome:
        with limited_to(limit):  # with no cluster, nothing can spill the parts themselves
            return Outcome(_Box(), has_room(ops, share if on_cluster else 2 * share))

    on_cluster = bool(workers)
    boxes, all_have_room = Pass(box, rows.parts).kept_and_total(min)
    return boxes, all_have_room and 2 * share <= _SPILLED_ABOVE * least
