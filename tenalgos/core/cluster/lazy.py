"""Per-row results as Dask arrays, which are computed partition by partition when asked for."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from tenalgos.core.backend import Array
from tenalgos.core.cluster import passes
from tenalgos.core.cluster.partitions import OUR_ARRAYS, length_of, naming_partition, tasks_of
from tenalgos.core.cluster.passes import Task
from tenalgos.core.selection import backend_holding, is_array


def results_of(
    function: Callable[..., Any],
    example: Any,
    lengths: Sequence[float],
    parts: Sequence[Task],
    *columns: Sequence[Task],
) -> Any:
    """`function(part, *its items of the columns)`, as a Dask array or a sequence of them.

    Args:
        example: The result for any one row.
    """
    is_several = isinstance(example, tuple | list)
    nothing = [each[:0, ...] for each in (example if is_several else [example])]

    def on_part(number: int, part: Any, *rest: Any) -> Sequence[Array]:
        if not length_of(part):
            return nothing
        with naming_partition(number=number):
            result = function(part, *rest)
        return result if is_several else [result]

    shared = passes.constant(on_part)
    tasks = [
        passes.lazily(passes.called, shared, number, *arguments)
        for number, arguments in enumerate(zip(parts, *columns, strict=True))
    ]
    arrays = [array_of(tasks, lengths, empty, i) for i, empty in enumerate(nothing)]
    return type(example)(arrays) if is_several else arrays[0]


def array_of(
    chunks: Sequence[Task], lengths: Sequence[float], nothing: Array, item: int | None = None
) -> Array:
    """A Dask array of the tasks' values, or of an item of each. They are like `nothing`."""
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph

    name, zeros = OUR_ARRAYS + uuid4().hex, (0,) * (nothing.ndim - 1)
    layer = {(name, i, *zeros): (_chunk, task.key, item) for i, task in enumerate(chunks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=chunks)
    return Array(graph, name, (tuple(lengths), *((n,) for n in nothing.shape[1:])), meta=nothing)


def layout_of(collection: Any) -> tuple[list[Task], Sequence[float], Any]:
    """Its partitions, their lengths, which may be NaN, and a made-up row. Nothing is computed."""
    parts = tasks_of(collection)
    if not is_array(collection):
        if not isinstance(row := getattr(collection, "_meta_nonempty", None), pd.DataFrame):
            raise ValueError("X must be 2-D, one row per sample; pass a Dask array or DataFrame.")
        # Dask makes up cells of the type object that are neither numbers nor text.
        return parts, [math.nan] * len(parts), row[:1].mask(np.array([row.dtypes == "O"]), 0)
    shape = 1, *collection.shape[1:]
    if any(map(math.isnan, shape)):
        raise ValueError("The columns of X are of unknown number; pass X.compute_chunk_sizes().")
    ops = backend_holding(collection)
    with ops.scope():
        return parts, collection.chunks[0], ops.from_host(np.zeros(shape, collection.dtype))


def _chunk(value: Any, item: int | None) -> Array:
    return passes.opened(value) if item is None else value[item]
