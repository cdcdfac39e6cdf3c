"""Parts that Dask computes, where its workers are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import nan
from typing import Any, Self

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from tenalgos.core.backend import add
from tenalgos.core.cluster import passes
from tenalgos.core.cluster.lazy import array_of
from tenalgos.core.cluster.partitions import tasks_of
from tenalgos.core.cluster.passes import Outcome, Pass, Task
from tenalgos.io.parts import Function, Parts


@dataclass(eq=False)
class Remote(Parts):
    """Part i is `view` of item i of each of the `sources`. Nothing runs until it is asked for."""

    sources: list[Sequence[Task]]
    like: Any
    lengths: list[Any]
    view: Function = lambda part: part

    is_remote = True

    @classmethod
    def of(cls, data: Any) -> Self:
        """A Dask DataFrame, or an array as one."""
        table = dd.from_dask_array(data) if hasattr(data, "chunks") and data.ndim == 2 else data
        if not isinstance(table, dd.DataFrame):
            raise TypeError("X must be 2-D, one row per sample; pass a Dask DataFrame or matrix.")
        return cls([tasks_of(table)], dd.utils.make_meta(table), [nan] * table.npartitions)

    @classmethod
    def sending(cls, values: Sequence[Any], like: Any, lengths: list[int]) -> Self:
        """Small values of this process, such as the places of files."""
        return cls([list(map(passes.constant, values))], like, lengths)

    def __iter__(self) -> Iterator[Any]:
        return map(passes.computed_alone, self._tasks())

    def map(self, function: Function, *others: Any) -> Self:
        views = [(each.view, len(each.sources)) for each in (self, *others)]

        def view(*values: Any) -> Any:
            rest = iter(values)
            return function(*(inner(*islice(rest, count)) for inner, count in views))

        sources = [source for each in (self, *others) for source in each.sources]
        like = function(self.like, *(other.like for other in others))
        return replace(self, sources=sources, like=like, view=view)

    def given(self, values: Sequence[Any], like: Any) -> Self:
        return self.sending(values, like, self.lengths)

    def each(self, function: Function) -> list[Any]:
        return self.add_up(lambda part: [function(part)], passes.joined)  # type: ignore[no-any-return]

    def add_up(self, function: Function, combine: Function = add) -> Any:
        return self._pass(lambda part: Outcome(share=function(part))).total(combine)

    def kept(self) -> Self:
        return type(self)([self._pass(Outcome).kept_and_total()[0]], self.like, self.lengths)

    def beside(self, vector: Any) -> Self:
        like = np.empty((0, *vector.shape[1:]), vector.dtype)
        return type(self)([tasks_of(vector)], like, self.lengths)

    def grouped(self, name: str) -> Self:
        return self.of(self.whole().shuffle(name, ignore_index=True))

    def whole(self) -> Any:
        if isinstance(self.like, pd.DataFrame | pd.Series):
            with dask.config.set({"dataframe.convert-string": False}):  # lists would become text
                return dd.from_delayed(self._tasks(), self.like)
        # A partition may have gaps, and so floats, where Dask declares whole numbers.
        dtype = np.float32 if self.like.dtype in (np.float16, np.float32) else np.float64
        floats = self.map(lambda part: part.astype(dtype, copy=False))
        return array_of(floats._tasks(), self.lengths, floats.like)

    def _pass(self, function: Function) -> Pass:
        view = self.view
        return Pass(lambda *values: function(view(*values)), *self.sources)

    def _tasks(self) -> list[Task]:
        view = partial(_viewed, self.view)  # as a task of its own, it would draw the rows to it
        return [passes.lazily(view, *own) for own in zip(*self.sources, strict=True)]


def _viewed(view: Function, *values: Any) -> Any:
    return view(*map(passes.opened, values))
