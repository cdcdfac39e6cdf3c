"""A weighted Minkowski metric, as the plain one on stretched features."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_numbers, refuse_non_finite
from tenalgos.core.matrix import Matrix, dense, slice_rows
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import move, to_host

_FLOAT64 = np.dtype(np.float64)


class Stretch(NamedTuple):
    factors: HostArray
    origin: HostArray | None  # stretching rounds, and least about a row; sparse rows stay put

    @classmethod
    def of(cls, weights: Any, p: float, training: Matrix) -> Self:
        w = to_host(as_numbers(weights, "metric_params['w']")).astype(np.float64)
        if w.shape != training.shape[1:] or not np.all(np.isfinite(w) & (w >= 0)):
            raise ValueError(
                "metric_params['w'] needs a finite weight of 0 or more for each of the "
                f"{training.shape[1]} features."
            )
        origin = None
        if not sparse.issparse(training):
            origin = to_host(dense(slice_rows(training, 0, 1), _FLOAT64)).astype(np.float64)
            refuse_non_finite(origin, "X")
        return cls(np.where(w > 0, w ** (1 / p), 0), origin)

    def apply(self, matrix: Matrix, _first_row: int) -> Matrix:
        if self.origin is None and sparse.issparse(matrix):
            return matrix @ sparse.diags_array(self.factors)
        ops = backend_holding(matrix)
        with ops.scope():
            stretched = ops.xp.astype(dense(matrix, _FLOAT64), ops.wide)
            if self.origin is not None:
                stretched -= move(ops, self.origin, ops.wide)
            stretched *= move(ops, self.factors, ops.wide)
        return stretched
