"""What a worker makes of each partition, and keeps between passes."""

from collections.abc import Callable, Sequence
from typing import Any

from tenalgos.core.backend import Backend
from tenalgos.core.cluster.parcel import on_default_device
from tenalgos.core.cluster.partitions import Partitions, has_room, naming_partition
from tenalgos.core.cluster.passes import Outcome, Pass, Task
from tenalgos.core.memory import chosen_limit, limited_to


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
        self._limit = chosen_limit() or 4 * max(ops.block_bytes, rows.n_bytes // len(rows.parts))
        self._boxes: Sequence[Task] = [None] * len(rows.parts)
        if has_room(rows.n_bytes):
            self._boxes = Pass(lambda _: Outcome(_Box()), rows.parts).kept_and_total()[0]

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
