"""All distances between two sets of rows."""

import math
from typing import Any

import numpy as np

from tenalgos.algorithms.batches import as_batch, batch_shape, members, stacked
from tenalgos.core.backend import Array, Backend, DType
from tenalgos.core.block import Block, as_probes
from tenalgos.core.matrix import Matrix, float_type, slice_rows
from tenalgos.core.memory import check_result_fits
from tenalgos.core.rows import Rows, probe_bytes
from tenalgos.core.selection import BackendLike, get_backend
from tenalgos.core.transfer import Home
from tenalgos.kernels.either_layout import distance_matrix
from tenalgos.kernels.metric import Metric, metric_named
from tenalgos.kernels.pairwise import stacked_distance_matrices

_SMALL_PROBLEM = 2**16  # differences; below this, problems of a batch share one array operation


def pairwise_distances(
    X: Any, Y: Any = None, metric: str = "euclidean", *, p: float = 2, backend: BackendLike = None
) -> Array:
    """The distance from each row of X to each row of Y, with no loss to cancellation.

    Args:
        X: (..., n, d). Leading axes are a batch, and broadcast against those of Y.
        Y: (..., m, d); X if omitted.
        metric: "euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev" or "minkowski".
        p: The order of the Minkowski metric.

    Returns:
        (..., n, m) in the array type of X; float32 if both inputs are, else float64.

    >>> pairwise_distances([[0, 0], [3, 4]], [[0, 0]])
    array([[0.],
           [5.]])
    """
    ops, home = get_backend(backend, X), Home.of(X)
    X = as_batch(X, "X")
    Y = X if Y is None else as_batch(Y, "Y")
    (n, n_features), (m, y_features) = X.shape[-2:], Y.shape[-2:]
    chosen = metric_named(metric, p, n_features)
    if y_features != n_features:
        raise ValueError(f"X has {n_features} features and Y has {y_features}; they must agree.")
    batch = batch_shape(X=X.shape[:-2], Y=Y.shape[:-2])
    with home.ops.scope(), ops.scope():
        dtype = ops.xp.result_type(float_type(ops, X, "X"), float_type(ops, Y, "Y"))
        n_bytes = math.prod(batch) * n * m * ops.xp.finfo(dtype).bits // 8
        check_result_fits(n_bytes, f"{n:,} x {m:,} distances", "pass fewer rows of X at a time")
        if math.prod(Y.shape[:-2]) == 1:  # one Y for the whole batch makes it one problem
            flat = distances_between(ops, home, stacked(X, "X"), stacked(Y, "Y"), chosen, dtype)
        else:
            flat = _batched(ops, home, X, Y, batch, chosen, dtype)
        return home.ops.xp.reshape(flat, (*batch, n, m)) if batch else flat


def distances_between(
    ops: Backend, home: Home, X: Matrix, Y: Matrix, metric: Metric, dtype: DType
) -> Array:
    """(n, m) distances between two checked matrices, in `dtype`, as an array of the caller's."""
    left = metric.rows(ops, X, result_bytes=12 * Y.shape[0], once=True)
    right = metric.rows(
        ops,
        Y,
        name="Y",
        may_stay_sparse=left.stays_sparse,
        may_be_entries=left.holds_entries,
        result_bytes=probe_bytes(Y, may_be_packed=True) if left.holds_entries else 0,
    )

    def of_block(ops: Backend, block: Block) -> Array:
        def to_probes(ops: Backend, other: Block) -> list[Array]:
            probes = as_probes(ops, other)
            part = distance_matrix(ops, block, probes, metric=metric, dtype=dtype)
            return [part if other.length == part.shape[1] else part[:, : other.length]]

        parts = right.reduce(to_probes)  # `map` may move them off the device
        return parts[0] if len(parts) == 1 else ops.xp.concat(parts, axis=1)

    return left.collect(home, of_block)


def _batched(
    ops: Backend, home: Home, X: Any, Y: Any, batch: tuple[int, ...], metric: Metric, dtype: DType
) -> Array:
    """(problems x n, m) distances of a batch in which Y varies."""
    (n, n_features), m = X.shape[-2:], Y.shape[-2]
    left, right = stacked(X, "X"), stacked(Y, "Y")
    first_rows = n * members(X.shape[:-2], batch), m * members(Y.shape[:-2], batch)
    n_rows = len(first_rows[0]) * n
    if n * m * n_features > _SMALL_PROBLEM:
        problems = (
            distances_between(
                ops, home, slice_rows(left, i, i + n), slice_rows(right, j, j + m), metric, dtype
            )
            for i, j in zip(*(rows.tolist() for rows in first_rows), strict=True)
        )
        return home.assemble(problems, n_rows)

    sources = [
        Rows(ops, side, name, unit_length=metric.is_cosine, once=True)
        for side, name in ((left, "X"), (right, "Y"))
    ]
    together = ops.tile_rows(8 * n * m * n_features)

    def of_problems(start: int) -> Array:
        sides = (
            source.take((first[start : start + together, None] + np.arange(size)).ravel())
            for source, first, size in zip(sources, first_rows, (n, m), strict=True)
        )
        return stacked_distance_matrices(ops, *sides, n=n, m=m, metric=metric, dtype=dtype)

    return home.assemble(map(of_problems, range(0, len(first_rows[0]), together)), n_rows)
