"""The side of a two-class RBF machine that each row lies on, with few float64 kernel values.

Rows are centred, scaled to a gamma of 1 and rounded to float32. The exponent of a kernel value is
then off by at most drift(row) + drift(vector), and the value by at most expm1 of that. Only the
rows that lie within the weighted sum of those bounds from the boundary are computed again.
"""

import math
from collections.abc import Callable

import numpy as np

from tenalgos.algorithms.svm.function import Function
from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block, is_data, points_at
from tenalgos.core.memory import Scratch
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.primitives import dots
from tenalgos.kernels.revise import revise
from tenalgos.kernels.similarity import Form, Shape, Support, pair_decisions

_EPS = float(np.finfo(np.float32).eps)
_SPARE_TERMS, _EXP_ULPS = 16, 8  # for the roundings around the products, and within exp
_LEAST_VALUES, _FEWEST_VECTORS = 2**22, 256  # or the further steps cost more than they save
_WIDEST_DOUBT = 0.25  # of a typical row, where the margin is 1


def may_pay(ops: Backend, function: Function, support: Support, n_rows: int) -> bool:
    n_vectors = support.vectors.shape[0]
    return (
        function.kind == "rbf"
        and support.vectors.dtype != ops.xp.float32
        and not ops.prefers_few_calls
        and n_vectors >= _FEWEST_VECTORS
        and n_rows * n_vectors >= _LEAST_VALUES
    )


class RoughMachine:
    """A float32 copy of a machine. `scratch` is for the kernel's own use."""

    def __init__(self, ops: Backend, support: Support, shape: Shape, scratch: Scratch) -> None:
        xp, sizes = ops.xp, ops.xp.abs(support.weights[:, 0])
        self._frame = shape.origin, math.sqrt(shape.gamma)
        vectors, growth = _rounded(ops, support.vectors, *self._frame)
        self._support = support._replace(vectors=vectors, scratch=scratch)
        self._shape = Shape(1.0, 0.0, ops.full(shape.origin.shape, 0, xp.float32))
        self._size = float(xp.sum(sizes))
        self._grown_size = float(xp.sum(xp.where(sizes > 0, sizes * growth, 0.0)))
        self.is_sharp = 2 * (self._grown_size - self._size) < _WIDEST_DOUBT

    def decisions(
        self, ops: Backend, block: Block, bounds: tuple[int, ...], exact: Callable[[Block], Array]
    ) -> Array:
        """(rows, 1) values with the signs of the `exact` ones."""
        rows, growth = _rounded(ops, block.values, *self._frame)
        rounded = block._replace(values=rows, scratch=Scratch())
        rough = pair_decisions(
            ops, rounded, self._support, self._shape, form=Form("rbf"), bounds=bounds
        )
        doubtful = _in_doubt(ops, rounded, rough, growth, self._grown_size, self._size)
        return revise(
            ops, rough, doubtful, lambda some: exact(as_block(points_at(ops, block, some)))
        )


@step
def _rounded(ops: Backend, rows: Array, origin: Array, scale: float) -> tuple[Array, Array]:
    """The float32 rows, and exp(drift) of each."""

    def of_tile(rows: Array) -> tuple[Array, Array]:
        scaled = (ops.cast(rows, ops.wide) - origin) * scale
        drift = _EPS * ((rows.shape[1] + _SPARE_TERMS) * dots(ops, scaled, scaled) + _EXP_ULPS)
        return ops.cast(scaled, ops.xp.float32), ops.xp.exp(drift)

    return ops.map_tiles(of_tile, ops.tile_rows(16 * rows.shape[1]), rows)  # type: ignore[no-any-return]


@step
def _in_doubt(
    ops: Backend, block: Block, rough: Array, growth: Array, grown_size: float, size: float
) -> Array:
    return is_data(ops, block) & ~(ops.xp.abs(rough[:, 0]) > grown_size * growth - size)


@step
def sides(ops: Backend, decisions: Array) -> Array:
    """The ending that needs only signs: 1 for the second of two classes, else 0."""
    return ops.cast(decisions[:, 0] >= 0, ops.index)
