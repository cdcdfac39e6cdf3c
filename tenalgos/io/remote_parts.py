"""Parts that Dask computes, where its workers are."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import nan
from typing import Any, Self

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph

from tenalgos.core.backend import add
from tenalgos.io.parts import Function, Parts

_FAN_IN = 8


class Remote(Parts):
    """Nothing runs until a result is asked for, or the parts are `kept`."""

    is_remote = True

    def __init__(self, tasks: Sequence[Any], like: Any, lengths: list[Any]) -> None:
        self.tasks, self.like, self.lengths = tasks, like, lengths

    @classmethod
    def of(cls, data: Any) -> Self:
        """A Dask DataFrame, or an array as one."""
        table = dd.from_dask_array(data) if isinstance(data, da.Array) and data.ndim == 2 else data
        if not isinstance(table, dd.DataFrame):
            raise TypeError("X must be 2-D, one row per sample; pass a Dask DataFrame or matrix.")
        like = dd.utils.make_meta(table)
        return cls(table.to_delayed(), like, [nan] * table.npartitions)

    @classmethod
    def sending(cls, values: Sequence[Any], like: Any, lengths: list[int]) -> Self:
        """Small values of this process, such as the places of files."""
        return cls([dask.delayed(value, traverse=False) for value in values], like, lengths)

    def __iter__(self) -> Iterator[Any]:
        return (task.compute() for task in self.tasks)

    def map(self, function: Function, *others: Parts) -> Self:
        like = function(self.like, *(other.like for other in others))
        return type(self)(_applied(function, self, *others), like, self.lengths)

    def given(self, values: Sequence[Any], like: Any) -> Self:
        return self.sending(values, like, self.lengths)

    def each(self, function: Function) -> list[Any]:
        return list(dask.compute(*_applied(function, self)))

    def add_up(self, function: Function, combine: Function = add) -> Any:
        tasks, merge = _applied(function, self), dask.delayed(lambda some: reduce(combine, some))
        while len(tasks) > 1:
            tasks = [merge(tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return tasks[0].compute()

    def kept(self) -> Self:
        kept = type(self)(dask.persist(*self.tasks), self.like, self.lengths)
        kept.each(lambda _: None)  # wait for them, and for any error
        return kept

    def beside(self, vector: Any) -> Self:
        like = np.empty((0, *vector.shape[1:]), vector.dtype)
        return type(self)(vector.to_delayed().ravel().tolist(), like, self.lengths)

    def grouped(self, name: str) -> Self:
        return self.of(self.whole().shuffle(name, ignore_index=True))

    def whole(self) -> Any:
        if isinstance(self.like, pd.DataFrame | pd.Series):
            with dask.config.set({"dataframe.convert-string": False}):
                return dd.from_delayed(self.tasks, self.like, verify_meta=False)
        # A partition may have gaps, and so floats, where Dask declares whole numbers.
        is_narrow = self.like.dtype in (np.float16, np.float32)
        dtype = np.float32 if is_narrow else np.float64
        floats = self.map(lambda part: part.astype(dtype, copy=False))
        name = f"features-{dask.base.tokenize([task.key for task in floats.tasks])}"
        layer = {(name, at, 0): task.key for at, task in enumerate(floats.tasks)}
        graph = HighLevelGraph.from_collections(name, layer, floats.tasks)
        return da.Array(graph, name, (tuple(self.lengths), self.like.shape[1:]), meta=floats.like)


def _applied(function: Function, *parts: Any) -> list[Any]:
    call = dask.delayed(function, pure=False)
    return [call(*tasks) for tasks in zip(*(some.tasks for some in parts), strict=True)]
