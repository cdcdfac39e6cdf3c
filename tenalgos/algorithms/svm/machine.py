"""A fitted machine, and its decision values on any backend."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tenalgos.algorithms.svm import signs
from tenalgos.algorithms.svm.function import Function
from tenalgos.algorithms.svm.sparse import (
    PROBES_AT_ONCE,
    SparseKernel,
    about,
    checked_csr,
    origin_of,
)
from tenalgos.algorithms.svm.training import Training
from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.block import Block
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix, dense, slice_rows
from tenalgos.core.memory import Budget, Scratch, room_to_keep
from tenalgos.core.rows import Rows
from tenalgos.core.selection import on_host
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.transfer import move, to_host
from tenalgos.kernels.classes import Linear, linear_scores, sparse_scores
from tenalgos.kernels.primitives import dots
from tenalgos.kernels.similarity import Support, decisions_of, pair_decisions, pairs_of_classes

type Ending = Callable[[Backend, Array], Array]  # from (rows, pairs) decision values to a result

_FLOAT64 = np.dtype(np.float64)
_SPARE = 16  # vectors, in the room for a kernel's own copy of them
_MOST_DENSE_PLANES = 2**24  # cells of a sparse model's `planes`


class Machine(NamedTuple):
    """All on the host. A regressor counts as two classes, of which the second is empty."""

    function: Function
    is_narrow: bool  # whether float32 kernel values are good enough
    support: HostArray  # (s,) rows of the input, class by class
    counts: HostArray  # (k,)
    vectors: Any  # (s, d), dense or sparse; empty for a precomputed kernel
    weights: HostArray  # (s, k - 1), as in `Support`
    intercepts: HostArray  # (pairs,)
    planes: Any = None  # (pairs, d) for a linear kernel, dense or sparse

    @classmethod
    def of(
        cls,
        training: Training,
        rows: HostArray,
        sizes: HostArray,
        values: HostArray,
        biases: HostArray,
    ) -> Self:
        """From the (rows, k - 1) values of a solution, whose rows are in classes of `sizes`."""
        kept, k, function = values.any(axis=1), len(sizes), training.function
        classes, vectors = np.repeat(np.arange(k), sizes)[kept], training.vectors(rows[kept])
        values, planes = values[kept], None
        if function.kind == "linear":
            planes, at_origin = training.planes(_by_pair(values, classes), vectors)
            biases = biases - at_origin
        is_narrow, counts = training.dtype == training.ops.xp.float32, np.bincount(classes, None, k)
        return cls(function, is_narrow, rows[kept], counts, vectors, values, biases, planes)


def _by_pair(weights: HostArray, classes: HostArray) -> Any:
    """(pairs, s) sparse weights."""
    (vectors, others), k = weights.nonzero(), weights.shape[1] + 1
    pairs = pairs_of_classes(k)[classes[vectors], others]
    shape = k * (k - 1) // 2, len(weights)
    return sparse.csr_array((weights[vectors, others], (pairs, vectors)), shape)


def predictor_of(ops: Backend, machine: Machine) -> Callable[[Call, Ending], Array]:
    """The machine on a device: a function that gives the ending of each row's decision values."""
    if machine.planes is not None:
        is_wide = (
            sparse.issparse(machine.planes) and np.prod(machine.planes.shape) > _MOST_DENSE_PLANES
        )
        return (_BySparsePlanes if is_wide else _ByPlanes)(ops, machine)
    if machine.function.kind == "precomputed":
        return _ByColumns(ops, machine)
    return (_BySparseVectors if sparse.issparse(machine.vectors) else _ByVectors)(ops, machine)


class _ByPlanes:
    def __init__(self, ops: Backend, machine: Machine) -> None:
        planes = machine.planes.toarray() if sparse.issparse(machine.planes) else machine.planes
        self._linear = Linear(*(move(ops, a, ops.wide) for a in (planes.T, machine.intercepts)))

    def __call__(self, call: Call, ending: Ending) -> Array:
        linear, row_bytes = self._linear, 16 * self._linear.offsets.shape[0]
        if sparse.issparse(call.X):
            entries = SparseRows(
                call.ops, checked_csr(call.ops, call.X, may_be_tiny=True), result_bytes=row_bytes
            )
            return entries.collect(
                call.home, lambda ops, block: ending(ops, sparse_scores(ops, block.values, linear))
            )

        def of_block(ops: Backend, block: Block) -> Array:
            return ending(ops, linear_scores(ops, block, linear, report="joint", dtype=ops.wide))

        return Rows(call.ops, call.X, result_bytes=row_bytes, once=True).collect(
            call.home, of_block
        )


class _BySparsePlanes:
    def __init__(self, ops: Backend, machine: Machine) -> None:
        self._kernel = SparseKernel(ops, machine.planes, machine.function, ops.wide)
        self._intercepts = move(ops, machine.intercepts, ops.wide)

    def __call__(self, call: Call, ending: Ending) -> Array:
        return _by_probes(
            call, lambda rows: ending(call.ops, self._kernel.against(rows) + self._intercepts)
        )


def _by_probes(call: Call, of_rows: Callable[[Matrix], Array]) -> Array:
    ops, X, n_rows = call.ops, call.X, call.X.shape[0]
    if sparse.issparse(X):
        X = checked_csr(ops, X, may_be_tiny=True)
    else:
        Rows(on_host(ops), X, once=True)  # checks the cells

    def part(start: int) -> Matrix:
        rows = slice_rows(X, start, min(start + PROBES_AT_ONCE, n_rows))
        if sparse.issparse(rows):
            return rows
        return checked_csr(ops, to_host(dense(rows, _FLOAT64)).astype(_FLOAT64), may_be_tiny=True)

    return call.home.assemble(map(of_rows, map(part, range(0, n_rows, PROBES_AT_ONCE))), n_rows)


class _BySupport:
    """Each class's support vectors are padded, so that few shapes are compiled."""

    def __init__(self, ops: Backend, machine: Machine) -> None:
        counts = machine.counts if len(machine.counts) > 2 else np.array([machine.counts.sum(), 0])
        lengths = [ops.padded(max(count, 1)) for count in counts.tolist()]
        bounds = np.cumsum([0, *lengths])
        shifts = np.repeat(bounds[:-1] - np.cumsum(counts) + counts, counts)
        self._places, self._bounds = np.arange(len(shifts)) + shifts, tuple(bounds.tolist())
        self._weights = move(ops, self._spread(machine.weights), ops.wide)
        self._intercepts = move(ops, machine.intercepts, ops.wide)
        self._row_bytes = 16 * len(machine.intercepts)

    def _spread(self, array: HostArray) -> HostArray:
        padded = np.zeros((self._bounds[-1], *array.shape[1:]), array.dtype)
        padded[self._places] = array
        return padded

    def _decide(self, ops: Backend, values: Array) -> Array:
        """From the kernel values against the padded support vectors."""
        if self._weights.shape[1] == 1:  # BLAS's threads would spin during the next block's kernel
            return (
                dots(ops, ops.cast(values, ops.wide), self._weights.T)[:, None] + self._intercepts
            )
        return decisions_of(ops, values, self._weights, self._intercepts, bounds=self._bounds)


class _ByVectors(_BySupport):
    def __init__(self, ops: Backend, machine: Machine) -> None:
        super().__init__(ops, machine)
        self._machine, self._in_type = machine, dict[DType, Any]()
        self._rough: signs.RoughMachine | None = None

    def __call__(self, call: Call, ending: Ending) -> Array:
        ops, function = call.ops, self._machine.function
        copy_bytes = 4 * call.X.shape[1] * (ending is signs.sides)
        rows = Rows(ops, call.X, result_bytes=self._row_bytes + copy_bytes, once=True)
        farthest = function._replace(
            reach=max(function.reach, rows.n_features * rows.largest**2), allowed_error=np.inf
        )
        dtype = rows.dtype if self._machine.is_narrow and farthest.suits_float32() else ops.wide
        if dtype not in self._in_type:
            vectors = move(ops, self._spread(self._machine.vectors), dtype)
            support = Support(vectors, self._weights, self._intercepts, self._scratch(ops))
            self._in_type[dtype] = support, *function.on(ops, dtype)
        support, shape, form = self._in_type[dtype]

        def exact(block: Block) -> Array:
            return pair_decisions(ops, block, support, shape, form=form, bounds=self._bounds)

        decide: Callable[[Block], Array] = exact
        if ending is signs.sides and signs.may_pay(ops, function, support, rows.n_rows):
            self._rough = self._rough or signs.RoughMachine(ops, support, shape, self._scratch(ops))
            if self._rough.is_sharp:
                decide = partial(self._rough.decisions, ops, bounds=self._bounds, exact=exact)
        return rows.collect(call.home, lambda ops, block: ending(ops, decide(block)))

    def _scratch(self, ops: Backend) -> Scratch:
        row_bytes = 12 * self._machine.vectors.shape[1] + 16 * len(self._bounds)
        return Scratch(Budget(room_to_keep(ops, (self._bounds[-1] + _SPARE) * row_bytes)))


class _ByColumns(_BySupport):
    def __init__(self, ops: Backend, machine: Machine) -> None:
        super().__init__(ops, machine)
        self._columns = move(ops, self._spread(machine.support), ops.index)

    def __call__(self, call: Call, ending: Ending) -> Array:
        def of_block(ops: Backend, block: Block) -> Array:
            return ending(ops, self._decide(ops, ops.xp.take(block.values, self._columns, axis=1)))

        row_bytes = self._row_bytes + 16 * self._bounds[-1]
        return Rows(call.ops, call.X, result_bytes=row_bytes, once=True).collect(
            call.home, of_block
        )


class _BySparseVectors(_BySupport):
    def __init__(self, ops: Backend, machine: Machine) -> None:
        super().__init__(ops, machine)
        self._origin = origin_of(machine.vectors[: None if machine.function.kind == "rbf" else 0])
        vectors = about(self._origin, machine.vectors)
        bounds = np.append(0, self._spread(np.diff(vectors.indptr)).cumsum())
        shape = self._bounds[-1], vectors.shape[1]
        padded = sparse.csr_array((vectors.data, vectors.indices, bounds), shape)
        self._kernel = SparseKernel(ops, padded, machine.function, ops.wide)

    def __call__(self, call: Call, ending: Ending) -> Array:
        def of_rows(rows: Matrix) -> Array:
            values = self._kernel.against(about(self._origin, rows))
            return ending(call.ops, self._decide(call.ops, values))

        return _by_probes(call, of_rows)
