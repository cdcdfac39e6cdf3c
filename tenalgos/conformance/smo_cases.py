"""The kernels of support vector machines, each called directly."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.conformance.case import (
    as_block,
    case,
    expect_close,
    expect_equal,
    has_float64,
    held,
    put,
    require,
)
from tenalgos.conformance.svm_reference import kernel_values
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.memory import Scratch
from tenalgos.core.transfer import move
from tenalgos.kernels.primitives import put_rows
from tenalgos.kernels.similarity import (
    Form,
    Shape,
    SparseSide,
    Support,
    kernel_matrices,
    kernel_sums,
    pair_decisions,
    sparse_kernel_rows,
    stored_matrices,
    stored_sums,
)
from tenalgos.kernels.smo import Duals, optimize_pairs, working_sets

# The form, the type, the number of features, and how far two groups of rows lie from the origin.
_FUNCTIONS = {
    "rbf": (Form("rbf"), "float32", 37, 0),
    "rbf64": (Form("rbf"), "float64", 5, 0),
    "rbf_of_far_groups": (Form("rbf", route="wide products"), "float32", 20, 100),
    "rbf_of_remote_groups64": (Form("rbf", route="differences"), "float64", 3, 1e9),
    "rbf_of_mostly_zeros": (Form("rbf"), "float32", 41, 0),
    "rbf_of_mostly_zeros64": (Form("rbf"), "float64", 41, 0),
    "linear64": (Form("linear"), "float64", 19, 0),
    "poly": (Form("poly", 3), "float32", 150, 0),
    "sigmoid": (Form("sigmoid"), "float32", 1, 0),
}


class _Function:
    """Rows, a kernel function, and all its values in float64."""

    def __init__(self, ops: Backend, name: str) -> None:
        self.form, dtype, n_features, apart = _FUNCTIONS[name]
        if apart and not has_float64(ops):
            self.form, apart = self.form._replace(route="differences"), 100
        self.random = np.random.default_rng(0)
        filled = 0.1 if "zeros" in name else 1
        offset = 3000.0 if self.form.kind == "rbf" and filled == 1 else 0.0
        centers = offset + apart * self.random.choice([-1, 1], (211, 1))
        cells = self.random.normal(centers, 1, (211, n_features))
        self.X = held(ops, (cells * (self.random.random(cells.shape) < filled)).astype(dtype))
        origin = put(ops, np.full(n_features, offset, self.X.dtype))
        self.shape = Shape(0.7 / n_features, 0.3, origin)
        self.values = kernel_values(
            self.X, self.X, self.form.kind, *self.shape[:2], self.form.degree
        )
        self.within = 3e-6 if self.X.dtype == np.float32 else 1e-13
        self.largest = np.abs(self.values).max()

    def rows(self, *shape: int) -> HostArray:
        return self.random.integers(0, len(self.X), shape, np.int32)


def _weights(ops: Backend, *shape: int) -> HostArray:
    """Half are zero, and so are all of the second row."""
    random = np.random.default_rng(1)
    weights = random.normal(size=shape) * (random.random(shape) < 0.5)
    weights[1] = 0
    return held(ops, weights)


@case(kernel_matrices, each=_FUNCTIONS)
def kernel_matrices_match(ops: Backend, name: str) -> None:
    f = _Function(ops, name)
    left, right = f.rows(3, 18), f.rows(3, 77)
    found = kernel_matrices(
        ops, put(ops, f.X), put(ops, left), put(ops, right), f.shape, form=f.form
    )
    require(ops.to_host(found).dtype == f.X.dtype, "The values are not in the type of the rows.")
    expect_close(ops, found, f.values[left[:, :, None], right[:, None, :]], f.within, of=f.largest)


@case(kernel_matrices, each=["rbf", "rbf64"])
def kernel_matrices_of_rows_with_themselves(ops: Backend, name: str) -> None:
    f = _Function(ops, name)
    rows = f.rows(2, 144)
    both = put(ops, rows)
    found = kernel_matrices(ops, put(ops, f.X), both, both, f.shape, form=f.form)
    expect_close(ops, found, f.values[rows[:, :, None], rows[:, None, :]], f.within, of=1)


@case(kernel_sums, each=_FUNCTIONS)
def kernel_sums_match(ops: Backend, name: str) -> None:
    f = _Function(ops, name)
    members, probes, weights = f.rows(3, 141), f.rows(3, 71), _weights(ops, 3, 71)
    X, rows, columns, factors = (put(ops, array) for array in (f.X, members, probes, weights))
    found = kernel_sums(ops, X, rows, columns, factors, f.shape, form=f.form)
    terms = f.values[members[:, :, None], probes[:, None, :]] * weights[:, None, :]
    expect_close(ops, found, terms.sum(axis=2), f.within, of=6 * f.largest)


@case(pair_decisions, each=[name for name in _FUNCTIONS if name != "linear64"])
def pair_decisions_match(ops: Backend, name: str) -> None:
    f = _Function(ops, name)
    has_four_classes = name in ("rbf", "poly", "rbf_of_mostly_zeros64")
    bounds = (0, 70, 71, 90, 111) if has_four_classes else (0, 40, 111)
    pairs = list(combinations(range(len(bounds) - 1), 2))
    weights, intercepts = _weights(ops, 111, len(bounds) - 2), np.arange(len(pairs)) + 0.5
    support = Support(put(ops, f.X[100:]), put(ops, weights), put(ops, intercepts), Scratch())
    block = as_block(ops, f.X[:133])
    found = pair_decisions(ops, block, support, f.shape, form=f.form, bounds=bounds)

    def half(own: int, column: int) -> Any:
        some = slice(bounds[own], bounds[own + 1])
        return f.values[:133, 100:][:, some] @ weights[some, column]

    expected = np.column_stack([half(a, b - 1) + half(b, a) for a, b in pairs]) + intercepts
    expect_close(ops, found[:133, :], expected, f.within, of=8 * f.largest)


@case(sparse_kernel_rows, each=["rbf", "linear", "poly", "sigmoid"])
def sparse_kernel_rows_match(ops: Backend, kind: str) -> None:
    random = np.random.default_rng(0)
    X, probes = (random.normal(size=(n, 30)) * (random.random((n, 30)) < 0.1) for n in (50, 37))
    X[:, [3, 25]] = random.normal(size=(50, 2))  # features that nearly all rows have
    X[[0, 9, -1]], probes[:, 10:20] = 0, 0

    def side(cells: HostArray) -> SparseSide:
        rows, norms = sparse.csr_array(cells), put(ops, np.sum(cells**2, axis=1))
        entries = put(ops, rows.data), put(ops, rows.indices), move(ops, rows.indptr, ops.index)
        return SparseSide(*entries, norms, Scratch())

    shape = Shape(0.2, 0.3, put(ops, np.empty(0)))
    found = sparse_kernel_rows(
        ops, side(X), side(probes), shape, form=Form(kind, 3), d=30, dtype=ops.wide
    )
    expect_close(ops, found, kernel_values(probes, X, kind, 0.2, 0.3), within=1e-13, of=1)


@case(stored_matrices, stored_sums, each=["float32", "float64"])
def stored_values_match(ops: Backend, dtype: str) -> None:
    random = np.random.default_rng(0)
    table, weights = held(ops, random.normal(size=(23, 50)).astype(dtype)), _weights(ops, 3, 18)
    slots, members = (
        random.integers(0, 23, (3, 18), np.int32),
        random.integers(0, 50, (3, 77), np.int32),
    )
    cells = table[slots[:, :, None], members[:, None, :]]
    on_device = [put(ops, array) for array in (table, slots, members)]
    expect_equal(stored_matrices(ops, *on_device), cells)
    sums = stored_sums(ops, on_device[0], on_device[2], on_device[1], put(ops, weights))
    expect_close(ops, sums, (cells * weights[:, :, None]).sum(axis=1), within=1e-14, of=8)


@case(put_rows)
def rows_are_put_in_place(ops: Backend) -> None:
    for shape in [(9,), (9, 2)]:
        array, places = np.zeros(shape, np.float32), np.array([8, 3, 0, 3], np.int32)
        rows = np.arange(1, array.size + 1, dtype=np.float32).reshape(shape)[places]
        found = put_rows(ops, put(ops, array.copy()), put(ops, places), put(ops, rows))
        array[places] = rows
        expect_equal(found, array)


def _duals(ops: Backend, shape: tuple[int, int], epsilon: float) -> Duals:
    """On the host: members at each bound, at zero and free, tied residuals, and padding."""
    random = np.random.default_rng(0)
    costs = random.integers(1, 4, shape) / 2 * (np.arange(shape[1]) < shape[1] - 3)
    is_positive = random.random(shape) < 0.5
    lower, upper = (-costs, costs) if epsilon else (-costs * ~is_positive, costs * is_positive)
    values = np.clip(random.integers(-3, 4, shape) / 2, lower, upper)
    residuals = random.integers(-20, 20, shape) / 8
    return Duals(*(held(ops, field) for field in (values, residuals, lower, upper)))


def _slopes(duals: Duals, epsilon: float) -> tuple[HostArray, HostArray]:
    values, residuals, lower, upper = duals
    rising = residuals - epsilon * np.where(values >= 0, 1, -1)
    falling = residuals - epsilon * np.where(values > 0, 1, -1)
    return np.where(values < upper, rising, -np.inf), np.where(values > lower, falling, np.inf)


def _on_device(ops: Backend, duals: Duals) -> Duals:
    return Duals(*(put(ops, field) for field in duals))


@case(working_sets, each=[(16, 16, 0.0), (16, 44, 0.25), (128, 1184, 0.0)])
def working_sets_hold_the_worst_of_each_bucket(ops: Backend, sizes: tuple[int, int, float]) -> None:
    size, width, epsilon = sizes
    duals, n_buckets = _duals(ops, (3, width), epsilon), size // 4
    rising, falling = _slopes(duals, epsilon)
    places = np.arange(3)[:, None] * width + np.arange(size)
    for _ in range(2):
        choice = working_sets(ops, _on_device(ops, duals), move(ops, places, ops.index), epsilon)
        places = np.hstack([places[:, : size // 2]] * 2)
        for p, bucket in np.ndindex(3, n_buckets):
            seats = places[p, bucket::n_buckets]
            others = [
                i for i in range(p * width + bucket, (p + 1) * width, n_buckets) if i not in seats
            ]
            seats[0] = others.pop(int(rising.flat[others].argmax()))
            seats[1] = others[falling.flat[others].argmin()]
        expect_equal(choice.places, places)
    top, bottom = rising.max(axis=1, keepdims=True), falling.min(axis=1, keepdims=True)
    expect_equal(choice.gaps, (top - bottom)[:, 0])
    expect_equal(choice.n_active, np.sum((rising > bottom) | (falling < top), axis=1))


def _grams(ops: Backend, size: int, dtype: str) -> HostArray:
    rows = np.random.default_rng(2).normal(size=(3, size, 6))
    return held(ops, np.stack([kernel_values(X, X, "rbf", 0.5) for X in rows]).astype(dtype))


def _optimized(
    ops: Backend, grams: HostArray, duals: Duals, epsilon: float, stops: Any, budgets: Any
) -> tuple[HostArray, Array]:
    limits = put(ops, np.array(stops, float)), put(ops, np.array(budgets, np.int32))
    on_device = _on_device(ops, Duals(*(field.copy() for field in duals)))
    values, steps = optimize_pairs(ops, put(ops, grams), on_device, epsilon, *limits)
    for given, original in zip(on_device, duals, strict=True):
        expect_equal(given, original)
    return ops.to_host(values), ops.to_host(steps)


@case(optimize_pairs, each=[(16, "float64", 0.0), (32, "float32", 0.25), (256, "float32", 0.0)])
def pair_steps_are_second_order(ops: Backend, setting: tuple[int, str, float]) -> None:
    size, dtype, epsilon = setting
    grams, duals, budgets = _grams(ops, size, dtype), _duals(ops, (3, size), epsilon), [5, 0, 3]
    found, steps = _optimized(ops, grams, duals, epsilon, [0, 0, 0], budgets)
    for gram, budget, *fields in zip(grams.astype(float), budgets, *duals, strict=True):
        values, residuals, lower, upper = fields
        for _ in range(budget):
            rising, falling = _slopes(Duals(*fields), epsilon)
            i = rising.argmax()
            curvatures = np.maximum(gram[i, i] + gram.diagonal() - 2 * gram[i], 1e-16)
            j = np.argmax(np.maximum(rising[i] - falling, 0) ** 2 / curvatures)
            rooms = -values[i] if values[i] < 0 else upper[i] - values[i]
            rooms = min(rooms, values[j] if values[j] > 0 else values[j] - lower[j])
            length = min((rising[i] - falling[j]) / curvatures[j], rooms)
            values[[i, j]] += length, -length
            residuals -= length * (gram[i] - gram[j])
    expect_equal(steps, budgets)
    expect_close(ops, found, duals.values, within=1e-12, of=1)


@case(optimize_pairs, each=[0.0, 0.25])
def pair_steps_close_the_gap(ops: Backend, epsilon: float) -> None:
    """The second problem has no curvature at all, and the third is solved already."""
    grams, duals, stops = (
        _grams(ops, 16, "float32"),
        _duals(ops, (3, 16), epsilon),
        [1e-3, 1e-3, 99],
    )
    grams[1] = 1
    values, steps = _optimized(ops, grams, duals, epsilon, stops, [500] * 3)
    changes = values - duals.values
    residuals = duals.residuals - (grams @ changes[:, :, None])[:, :, 0]
    rising, falling = _slopes(Duals(values, residuals, *duals[2:]), epsilon)
    require(
        np.all(rising.max(axis=1) - falling.min(axis=1) < 1.01 * np.array(stops)), "Not optimal."
    )
    require(np.all((values >= duals.lower) & (values <= duals.upper)), "A value is out of bounds.")
    require(steps[:2].min() > 0 and steps.max() < 500 and steps[2] == 0, f"It took {steps} steps.")
    expect_close(ops, changes.sum(axis=1), np.zeros(3), within=1e-14, of=1)
