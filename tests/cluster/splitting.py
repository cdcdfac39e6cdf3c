"""Awkward ways to cut data into Dask partitions."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd


def cuts(n_rows, shares=(0, 0, 0.002, 0.3, 0.3, 0.45, 1, 1)):
    """Uneven, with empty parts first, last and in between."""
    return list(pairwise(round(share * n_rows) for share in shares))


def uneven(values, **options):
    lengths = tuple(stop - start for start, stop in cuts(values.shape[0], **options))
    return da.from_array(values, chunks=(lengths, *values.shape[1:]), asarray=False)


def unknown(values, **options):
    """An array whose chunks' lengths Dask does not know."""
    shape, meta = (np.nan, *values.shape[1:]), values[:0]
    parts = [dask.delayed(values[a:b], pure=False) for a, b in cuts(len(values), **options)]
    chunks = [da.from_delayed(part, shape, meta=meta) for part in parts]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)


def table(values, **options):
    """A DataFrame or, for one column, a Series."""
    if not isinstance(values, pd.DataFrame | pd.Series):
        values = pd.DataFrame(values) if values.ndim == 2 else pd.Series(values)
    parts = [values.iloc[a:b] for a, b in cuts(len(values), **options)]
    return dd.from_delayed([dask.delayed(part, pure=False) for part in parts], meta=values[:0])


def tiled(values):
    """Cut along every axis."""
    return da.from_array(values, chunks=(400, 2)[: values.ndim])


SPLITS = uneven, unknown, table, tiled


def blobs(n_rows=1000, n_features=5, seed=0, dtype=float):
    """Rows and classes. The class 3 is in the last rows only."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n_rows)
    y[-20:] = 3
    X = 2 * random.standard_normal((4, n_features))[y] + random.standard_normal(
        (n_rows, n_features)
    )
    return X.astype(dtype), y
