"""The kernel functions of support vector machines, a tile at a time on tensor cores."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Block
from tenalgos.kernels.similarity import Form, Shape, Support, decisions_of
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, load_points, span, store_tile
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.gaussian import product


@jit
def _pick(numbers: tl.tensor, problem: tl.tensor, count: tl.tensor, places: tl.tensor) -> tl.tensor:
    """The rows at some of a problem's `count` places. With no `numbers`, the places themselves."""
    return places if numbers is None else tl.load(numbers + problem * count + places).to(tl.int64)


@jit
def _values(
    left: tl.tensor,
    rows: tl.tensor,
    right: tl.tensor,
    columns: tl.tensor,
    shape: tl.tensor,
    n_features: tl.tensor,
    KIND: tl.constexpr,
    DEGREE: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tl.tensor:
    """Kernel values, in the type of `shape`, which holds the origin and then gamma and coef0."""
    dtype = shape.dtype.element_ty
    dots = tl.zeros((rows.shape[0], columns.shape[0]), dtype)
    row_squares = tl.zeros((rows.shape[0], FEATURES), dtype)
    column_squares = tl.zeros((columns.shape[0], FEATURES), dtype)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)[None, :]
        x = load_points(left, None, rows[:, None], features, n_features).to(dtype)
        y = load_points(right, None, columns[:, None], features, n_features).to(dtype)
        if KIND == "rbf":
            origin = load_points(shape, None, 0, features, n_features)
            x, y = x - origin, y - origin
            row_squares += x * x
            column_squares += y * y
        dots += product(x, y.T)
    gamma, coef0 = tl.load(shape + n_features), tl.load(shape + n_features + 1)
    if KIND == "rbf":
        norms = tl.sum(row_squares, axis=1)[:, None] + tl.sum(column_squares, axis=1)[None, :]
        values = tl.exp(-gamma * tl.maximum(norms - 2 * dots, 0.0))
    elif KIND == "sigmoid":
        inner = gamma * dots + coef0
        decay = tl.exp(-2 * tl.abs(inner))
        values = tl.where(inner < 0, decay - 1, 1 - decay) / (1 + decay)
    elif KIND == "poly":
        values = tl.full(dots.shape, 1, dtype)
        for _ in range(DEGREE):
            values *= gamma * dots + coef0
    else:
        values = dots
    return values


@jit
def _kernel_matrices(
    matrices: tl.tensor,
    left: tl.tensor,
    members: tl.tensor,
    right: tl.tensor,
    probes: tl.tensor,
    shape: tl.tensor,
    n_members: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    KIND: tl.constexpr,
    DEGREE: tl.constexpr,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    down, across = tl.cdiv(n_members, ROWS), tl.cdiv(n_probes, PROBES)
    problem = number // across // down
    places, own_places = span(number // across % down, n_members, ROWS)
    seats, own_seats = span(number % across, n_probes, PROBES)
    rows = _pick(members, problem, n_members, places)
    columns = _pick(probes, problem, n_probes, seats)
    values = _values(left, rows, right, columns, shape, n_features, KIND, DEGREE, FEATURES)
    store_tile(
        matrices, values, problem * n_members + places, own_places, seats, own_seats, n_probes
    )


@jit
def _kernel_sums(
    sums: tl.tensor,
    weights: tl.tensor,
    left: tl.tensor,
    members: tl.tensor,
    right: tl.tensor,
    probes: tl.tensor,
    shape: tl.tensor,
    n_members: tl.tensor,
    n_probes: tl.tensor,
    n_features: tl.tensor,
    run_tiles: tl.tensor,
    KIND: tl.constexpr,
    DEGREE: tl.constexpr,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Each program takes a tile of members past a run of probes. `sums` is (problems, runs, m)."""
    number, n_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(n_probes, PROBES)
    down, n_runs = tl.cdiv(n_members, ROWS), tl.cdiv(n_tiles, run_tiles)
    problem, first = number // down // n_runs, number // down % n_runs * run_tiles
    places, own_places = span(number % down, n_members, ROWS)
    rows, total = _pick(members, problem, n_members, places), tl.zeros((ROWS,), tl.float64)
    for tile in range(first, tl.minimum(first + run_tiles, n_tiles)):
        seats, own_seats = span(tile, n_probes, PROBES)
        columns = _pick(probes, problem, n_probes, seats)
        values = _values(left, rows, right, columns, shape, n_features, KIND, DEGREE, FEATURES)
        factors = tl.load(weights + problem * n_probes + seats, own_seats, 0.0)
        total += tl.sum(values * factors[None, :], axis=1)
    tl.store(sums + number // down * n_members + places, total, own_places)


class _Sides:
    """(problems, a) members of one matrix against (problems, b) probes of another; or all rows."""

    def __init__(
        self, ops: CupyBackend, shape: Shape, form: Form, *sides: tuple[Array, Array | None]
    ) -> None:
        (left, members), (right, probes) = sides
        self.ops, self.dtype = ops, right.dtype
        self.n_problems: int = 1 if members is None else members.shape[0]
        self.a = left.shape[0] if members is None else members.shape[1]
        self.b = right.shape[0] if probes is None else probes.shape[1]
        dtype, n_features = right.dtype if form.route == "products" else ops.wide, right.shape[1]
        numbers = ops.from_host(np.array(shape[:2], dtype))
        origin = shape.origin if form.kind == "rbf" else right[0, :]  # which is then not read
        arrays = left, members, right, probes, ops.xp.concat([origin, numbers], dtype=dtype)
        inputs = (None if array is None else ops.contiguous(array) for array in arrays)
        self.inputs = *inputs, self.a, self.b, n_features
        self.tile = tiles.similarity_tile(numbers.itemsize) | {
            "KIND": form.kind,
            "DEGREE": form.degree,
        }
        self.down = self.n_problems * triton.cdiv(self.a, self.tile["ROWS"])
        self.across = triton.cdiv(self.b, self.tile["PROBES"])

    def matrices(self) -> Array:
        matrices = self.ops.output((self.n_problems, self.a, self.b), self.dtype)
        count = self.down * self.across
        self.ops.launch(_kernel_matrices, count, matrices, *self.inputs, **self.tile)
        return matrices

    def sums(self, weights: Array) -> Array:
        """With few members, the probes are cut into runs so that the card has enough programs."""
        ops, run_tiles = self.ops, triton.cdiv(self.across * self.down, tiles.ENOUGH_PROGRAMS)
        n_runs = triton.cdiv(self.across, run_tiles)
        sums = ops.output((self.n_problems, n_runs, self.a), ops.wide)
        arguments = sums, ops.contiguous(weights), *self.inputs, run_tiles
        ops.launch(_kernel_sums, self.down * n_runs, *arguments, **self.tile)
        return sums[:, 0, :] if n_runs == 1 else ops.xp.sum(sums, axis=1)


def kernel_matrices(
    ops: CupyBackend, X: Array, left: Array, right: Array, shape: Shape, *, form: Form
) -> Any:
    if form.route == "differences":
        return NotImplemented
    return _Sides(ops, shape, form, (X, left), (X, right)).matrices()


def kernel_sums(
    ops: CupyBackend,
    X: Array,
    members: Array,
    probes: Array,
    weights: Array,
    shape: Shape,
    *,
    form: Form,
) -> Any:
    if form.route == "differences" or form.kind == "linear":  # which needs no kernel values
        return NotImplemented
    return _Sides(ops, shape, form, (X, members), (X, probes)).sums(weights)


def pair_decisions(
    ops: CupyBackend,
    block: Block,
    support: Support,
    shape: Shape,
    *,
    form: Form,
    bounds: tuple[int, ...],
) -> Any:
    """With more than two classes, a batch of values is stored, and cuBLAS weights them."""
    vectors, weights, intercepts, _ = support
    if form.route == "differences":
        return NotImplemented

    def sides(rows: Array) -> _Sides:
        return _Sides(ops, shape, form, (rows, None), (vectors, None))

    def of_batch(rows: Array) -> Array:
        return decisions_of(ops, sides(rows).matrices()[0], weights, intercepts, bounds=bounds)

    if weights.shape[1] == 1:
        return sides(block.values).sums(weights).T + intercepts
    return ops.map_tiles(of_batch, ops.tile_rows(4 * vectors.shape[0]), block.values)
