"""The kernel functions K(x, y) of support vector machines, and weighted sums of their values.

Values are found in the type of the rows or better. They are weighted and added in the wide type.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, HostArray, kernel, step
from tenalgos.core.block import Block, Entries, row_of_each
from tenalgos.core.memory import Scratch
from tenalgos.kernels.classes import Linear, sparse_scores
from tenalgos.kernels.primitives import scatter_add, wide_product

_PROBES_AT_ONCE, _FEWEST_ROWS = 1024, 16


class Form(NamedTuple):
    """What is constant about a kernel function.

    Attributes:
        kind: "linear" is x·y, "poly" (gamma x·y + coef0)^degree, "sigmoid" tanh(gamma x·y + coef0)
            and "rbf" exp(-gamma |x - y|²).
        route: The cheapest safe way to an RBF's |x - y|²: products about the origin in the type of
            the rows, the same in the wide type, or differences. A later one is always safe.
    """

    kind: str
    degree: int = 0
    route: Literal["products", "wide products", "differences"] = "products"


class Shape(NamedTuple):
    """The numbers of a kernel function."""

    gamma: float
    coef0: float
    origin: Array  # (d,) in the type of the rows, and amid them; only an RBF uses it


class Support(NamedTuple):
    """A fitted machine of k classes. A regressor counts as two classes."""

    vectors: Array  # (s, d), class by class
    weights: Array  # (s, k - 1) wide: against each other class in order. Padding has zeros
    intercepts: Array  # (pairs,) wide, in the order (0, 1), (0, 2), ... (1, 2), ...
    scratch: Scratch  # for one kernel function


class SparseSide(NamedTuple):
    """Sparse rows about zero, in the wide type."""

    data: Array
    columns: Array
    bounds: Array  # these three as in `Entries`
    norms: Array  # (rows,) squared lengths
    scratch: Scratch

    @property
    def entries(self) -> Entries:
        return Entries(self.data, self.columns, self.bounds)


@lru_cache(8)
def pairs_of_classes(k: int) -> HostArray:
    """(k, k - 1) int32: the number of the pair that each class forms with each other, in order."""
    own, column = np.arange(k, dtype=np.int32)[:, None], np.arange(k - 1, dtype=np.int32)
    first, before_second = np.minimum(own, column), np.maximum(own - 1, column)
    pairs: HostArray = first * (2 * k - first - 3) // 2 + before_second
    return pairs


class _Side(NamedTuple):
    values: Array  # (..., rows, d)
    norms: Array | None  # (..., rows) squared lengths, for an RBF by products


def _side(ops: Backend, rows: Array, shape: Shape, form: Form) -> _Side:
    if form.kind != "rbf" or form.route == "differences":
        return _Side(rows, None)
    dtype = rows.dtype if form.route == "products" else ops.wide
    values = ops.cast(rows, dtype) - ops.cast(shape.origin, dtype)
    return _Side(values, ops.xp.sum(values * values, axis=-1))


def _gathered(ops: Backend, X: Array, rows: Array, shape: Shape, form: Form) -> _Side:
    values = ops.xp.take(X, ops.xp.reshape(rows, (-1,)), axis=0)
    return _side(ops, ops.xp.reshape(values, (*rows.shape, X.shape[1])), shape, form)


def _pair_bytes(form: Form, n_features: int) -> int:
    """Of temporary arrays, for one kernel value."""
    return 8 * n_features if form.route == "differences" else 16


def _values(ops: Backend, left: _Side, right: _Side, shape: Shape, form: Form) -> Array:
    if form.route == "differences":
        apart = left.values[..., :, None, :] - right.values[..., None, :, :]
        return ops.xp.exp(-shape.gamma * ops.xp.sum(apart * apart, axis=-1))
    return _of_products(ops, left.values @ right.values.mT, left.norms, right.norms, shape, form)


def _of_products(
    ops: Backend, products: Array, left_norms: Array, right_norms: Array, shape: Shape, form: Form
) -> Array:
    """(..., a, b) kernel values from the rows' products and, for an RBF, their squared lengths."""
    xp = ops.xp
    if form.kind == "linear":
        return products
    if form.kind == "rbf":
        squares = left_norms[..., :, None] + right_norms[..., None, :] - 2 * products
        return xp.exp(-shape.gamma * xp.maximum(squares, 0.0))
    inner = shape.gamma * products + shape.coef0
    return xp.tanh(inner) if form.kind == "sigmoid" else inner**form.degree


@kernel
@step
def kernel_matrices(
    ops: Backend, X: Array, left: Array, right: Array, shape: Shape, *, form: Form
) -> Array:
    """(problems, a, b) values between the (problems, a) and (problems, b) int32 rows of X.

    They have the type of X.
    """
    row_bytes = right.shape[1] * _pair_bytes(form, X.shape[1]) + 8 * X.shape[1]

    def of_problems(left: Array, right: Array) -> Array:
        columns = _gathered(ops, X, right, shape, form)

        def of_rows(left: Array) -> Array:
            values = _values(ops, _gathered(ops, X, left.T, shape, form), columns, shape, form)
            return ops.xp.permute_dims(ops.cast(values, X.dtype), (1, 0, 2))

        at_once = max(ops.tile_rows(row_bytes * left.shape[0]), _FEWEST_ROWS)
        return ops.xp.permute_dims(ops.map_tiles(of_rows, at_once, left.T), (1, 0, 2))

    return ops.map_tiles(of_problems, ops.tile_rows(row_bytes * left.shape[1]), left, right)


@kernel
@step
def kernel_sums(
    ops: Backend,
    X: Array,
    members: Array,
    probes: Array,
    weights: Array,
    shape: Shape,
    *,
    form: Form,
) -> Array:
    """(problems, m) wide sums over j of weights[p, j] K(X[members[p, i]], X[probes[p, j]]).

    `members` and `probes` are int32 row numbers. Many of the wide `weights` are zero.
    """
    n_probes = 1 if form.kind == "linear" else min(probes.shape[1], _PROBES_AT_ONCE)
    row_bytes = n_probes * _pair_bytes(form, X.shape[1]) + 16 * X.shape[1]

    def of_problems(members: Array, probes: Array, weights: Array) -> Array:
        at_once = max(ops.tile_rows(row_bytes * members.shape[0]), _FEWEST_ROWS)

        def of_probes(probes: Array, weights: Array) -> Array:
            columns, weights = _gathered(ops, X, probes.T, shape, form), weights.T[..., None]
            if form.kind == "linear":  # a sum of products is the product with the sum
                weights = ops.cast(columns.values, ops.wide).mT @ weights

            def of_members(members: Array) -> Array:
                rows = _gathered(ops, X, members.T, shape, form)
                is_linear = form.kind == "linear"
                terms = rows.values if is_linear else _values(ops, rows, columns, shape, form)
                return wide_product(ops, terms, weights)[..., 0].T

            return ops.map_tiles(of_members, at_once, members.T)

        return ops.sum_tiles(of_probes, _PROBES_AT_ONCE, probes.T, weights.T).T

    together = ops.tile_rows(row_bytes * members.shape[1])
    return ops.map_tiles(of_problems, together, members, probes, weights)


@kernel
@step
def sparse_kernel_rows(
    ops: Backend,
    rows: SparseSide,
    probes: SparseSide,
    shape: Shape,
    *,
    form: Form,
    d: int,
    dtype: DType,
) -> Array:
    """(probes, rows) values in `dtype`, for d features. The probes are few."""
    xp, (n_probes,) = ops.xp, probes.norms.shape
    # The probes are made dense in just the features that they use. Line 0 stands for the rest.
    is_used = scatter_add(ops, probes.columns, xp.abs(probes.data)[:, None], n_bins=d)[:, 0] > 0
    line_of = xp.where(is_used, xp.cumulative_sum(ops.cast(is_used, xp.int32), dtype=xp.int32), 0)
    cells = ops.cast(xp.take(line_of, probes.columns), ops.index) * n_probes
    cells = cells + ops.cast(row_of_each(ops, probes.entries), ops.index)
    n_cells = (min(d, probes.data.shape[0]) + 1) * n_probes
    lines = xp.reshape(
        scatter_add(ops, cells, probes.data[:, None], n_bins=n_cells), (-1, n_probes)
    )
    entries = rows.entries._replace(columns=xp.take(line_of, rows.columns))
    products = sparse_scores(ops, entries, Linear(lines, xp.zeros_like(probes.norms)))
    return ops.cast(_of_products(ops, products, rows.norms, probes.norms, shape, form), dtype).T


@kernel
@step
def stored_matrices(ops: Backend, table: Array, left: Array, right: Array) -> Array:
    """(problems, a, b) cells table[left[p, i], right[p, j]], for int32 `left` and `right`."""
    xp = ops.xp

    def of_problems(left: Array, right: Array) -> Array:
        starts = ops.cast(left, ops.index) * table.shape[1]
        cells = starts[:, :, None] + ops.cast(right, ops.index)[:, None, :]
        return xp.reshape(xp.take(xp.reshape(table, (-1,)), xp.reshape(cells, (-1,))), cells.shape)

    together = ops.tile_rows(16 * left.shape[1] * right.shape[1])
    return ops.map_tiles(of_problems, together, left, right)


@kernel
@step
def stored_sums(ops: Backend, table: Array, members: Array, probes: Array, weights: Array) -> Array:
    """`kernel_sums` of the values table[probes[p, j], members[p, i]]."""

    def of_probes(probes: Array, weights: Array) -> Array:
        values = stored_matrices(ops, table, probes.T, members)
        return wide_product(ops, weights.T[:, None, :], values)[:, 0, :]

    at_once = ops.tile_rows(16 * members.shape[0] * members.shape[1])
    return ops.sum_tiles(of_probes, at_once, probes.T, weights.T)


@step
def decisions_of(
    ops: Backend, values: Array, weights: Array, intercepts: Array, *, bounds: tuple[int, ...]
) -> Array:
    """`pair_decisions` from the (rows, s) kernel values against the support vectors."""
    xp, values, k = ops.xp, ops.cast(values, ops.wide), len(bounds) - 1
    if k == 2:
        return wide_product(ops, values, weights) + intercepts
    by_class = xp.concat([values[:, a:b] @ weights[a:b, :] for a, b in pairwise(bounds)], axis=1)
    halves = pairs_of_classes(k).argsort(axis=None, kind="stable").astype(np.int32)
    own, other = (xp.take(by_class, ops.from_host(halves[i::2]), axis=1) for i in (0, 1))
    return own + other + intercepts


@kernel
@step
def pair_decisions(
    ops: Backend,
    block: Block,
    support: Support,
    shape: Shape,
    *,
    form: Form,
    bounds: tuple[int, ...],
) -> Array:
    """(rows, pairs) wide decision values, from one kernel value for each row and support vector.

    The support vectors are at least as wide as the block, and set the type of the values.

    Args:
        bounds: Class c has the support vectors from `bounds[c]` to `bounds[c + 1]`.
    """
    vectors, weights, intercepts, _ = support
    columns = _side(ops, vectors, shape, form)

    def of_tile(rows: Array) -> Array:
        side = _side(ops, ops.cast(rows, vectors.dtype), shape, form)
        values = _values(ops, side, columns, shape, form)
        return decisions_of(ops, values, weights, intercepts, bounds=bounds)

    at_once = ops.tile_rows(vectors.shape[0] * _pair_bytes(form, vectors.shape[1]))
    return ops.map_tiles(of_tile, max(at_once, _FEWEST_ROWS), block.values)
