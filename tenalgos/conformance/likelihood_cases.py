"""The kernels of mixtures and naive Bayes, one by one."""

from itertools import product
from typing import Any, get_args

import numpy as np
from scipy import sparse, special

from tenalgos.conformance.case import as_block, case, expect_close, expect_equal, held, put, require
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, has_repeats
from tenalgos.core.rows import Rows
from tenalgos.core.source import RowSource
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.survey import cell_range
from tenalgos.core.transfer import move, to_host
from tenalgos.kernels import classes, gaussian
from tenalgos.kernels.labels import tally_labels
from tenalgos.kernels.posterior import Report, summarize

_N_ROWS = 301  # no size here is a multiple of a tile
_SHAPES = "full", "tied", "diag"
_TYPES = "float32", "float64"


def _wide(ops: Backend, *arrays: HostArray) -> list[Any]:
    return [move(ops, array, ops.wide) for array in arrays]


def _only_block(rows: RowSource) -> Block:
    (block,) = rows.map(lambda _, block: block)
    return block  # type: ignore[no-any-return]


def _mixture(
    ops: Backend, shape: str, dtype: str, k: int = 7, d: int = 37, n: int = _N_ROWS
) -> tuple[HostArray, gaussian.Gaussians]:
    """Rows far from 0, and Gaussians in float32: some overlap, one is far, one has no weight."""
    random = np.random.default_rng(0)
    means = 3000 + 0.3 * random.normal(size=(k, d)) + 30 * (np.arange(k) == 1)[:, None]
    X = means[np.arange(n) % k] + random.normal(size=(n, d))
    factors = random.uniform(0.8, 1.2, (1 if shape == "tied" else k, d))
    if shape != "diag":
        factors = factors[:, None] * np.eye(d) + np.triu(
            random.normal(0, 0.03, (len(factors), d, d))
        )
    offsets = np.where(np.arange(k) == 4, -np.inf, random.normal(size=k))
    rounded: Any = (a.astype(np.float32).astype(np.float64) for a in (means, factors, offsets))
    return held(ops, X.astype(dtype)), gaussian.Gaussians(*rounded)


def _named(ops: Backend, variant: str) -> tuple[HostArray, gaussian.Gaussians]:
    """From "shape:type", and optionally ":k:d:n". Sizes choose among a backend's tiles."""
    shape, dtype, *sizes = variant.split(":")
    return _mixture(ops, shape, dtype, *map(int, sizes))


def _scores(X: HostArray, model: gaussian.Gaussians) -> HostArray:
    columns = []
    for j, (mean, offset) in enumerate(zip(model.means, model.offsets, strict=True)):
        factor = model.factors[j % len(model.factors)]
        whitened = (X - mean) @ (factor if factor.ndim == 2 else np.diag(factor))
        columns.append(offset - (whitened**2).sum(axis=1) / 2)
    return np.stack(columns, axis=1)


def _expect_reports(ops: Backend, compute: Any, joint: HostArray) -> None:
    """`compute(report=, dtype=)` gives every report on `joint`."""
    expected: dict[Report, HostArray] = {
        "joint": joint,
        "total": special.logsumexp(joint, axis=1),
        "posterior": special.softmax(joint, axis=1),
        "log_posterior": special.log_softmax(joint, axis=1),
    }
    for report in get_args(Report.__value__):
        actual = to_host(compute(report=report, dtype=ops.wide))[: len(joint)]
        if report == "best":
            expect_equal(actual, joint.argmax(axis=1))
        else:
            expect_close(ops, actual, expected[report], within=1e-11, of=1)
    narrow = to_host(compute(report="posterior", dtype=ops.xp.float32))[: len(joint)]
    require(narrow.dtype == np.float32, "The report has another type than was asked for.")
    expect_close(ops, narrow, expected["posterior"], within=1e-6, of=1)


@case(summarize)
def reports_survive_underflow_and_ties(ops: Backend) -> None:
    joint = np.random.default_rng(0).integers(-3, 3, (_N_ROWS, 19)) * 1.0
    joint[::2] -= 2000
    joint[::3, 2], joint[5, :-1], joint[7, 3] = -np.inf, -np.inf, -800
    _expect_reports(ops, lambda **options: summarize(ops, put(ops, joint), **options), joint)


@case(
    gaussian.gaussian_scores,
    each=["full:float32", "tied:float64", "diag:float32", "diag:float64:40:5", "full:float32:3:32"],
)
def gaussian_scores_equal_brute_force(ops: Backend, variant: str) -> None:
    X, model = _named(ops, variant)
    arguments = ops, as_block(ops, X), gaussian.Gaussians(*_wide(ops, *model[:3]))
    _expect_reports(ops, lambda **o: gaussian.gaussian_scores(*arguments, **o), _scores(X, model))


@case(gaussian.gaussian_scores, each=["diag:float32", "diag:float32:40:5"])
def gaussian_scores_leave_out_missing_cells(ops: Backend, variant: str) -> None:
    X, model = _named(ops, variant)
    heights, missing = np.log(model.factors), np.random.default_rng(1).random(X.shape) < 0.2
    missing[3] = True
    terms = ((X[:, None] - model.means) * model.factors) ** 2 / 2
    joint = model.offsets - np.where(missing[:, None], heights, terms).sum(axis=2)
    block = _only_block(Rows(ops, np.where(missing, np.float32("nan"), X), unchecked=True))
    on_device = gaussian.Gaussians(*_wide(ops, *model[:3], heights))
    actual = gaussian.gaussian_scores(ops, block, on_device, report="joint", dtype=ops.wide)
    expect_close(ops, to_host(actual)[:_N_ROWS], joint, within=1e-12, of=1)


@case(gaussian.gaussian_scores, each=["full", "diag"])
def a_row_too_far_to_measure_gets_probabilities(ops: Backend, shape: str) -> None:
    X, model = _mixture(ops, shape, "float32")
    X[0], steepest = 1e30, float(ops.xp.finfo(ops.wide).max) ** 0.45
    steep = gaussian.Gaussians(*_wide(ops, model.means, model.factors * steepest, model.offsets))
    actual = gaussian.gaussian_scores(
        ops, as_block(ops, X), steep, report="posterior", dtype=ops.wide
    )
    expect_close(ops, to_host(actual).sum(axis=1), 1, within=1e-14)
    require(not to_host(actual)[:, 4].any(), "A component of no weight has some probability.")


def _expect_statistics(
    ops: Backend, X: HostArray, model: gaussian.Gaussians, weights: HostArray | None, dtype: Any
) -> None:
    origins, rows = model.means + 0.5, Rows(ops, X)
    *parts, on_device = (move(ops, array, dtype) for array in (*model[:3], origins))
    likelihood, moments = gaussian.em_statistics(
        ops, _only_block(rows), None if weights is None else rows.split(weights)[0],
        gaussian.Gaussians(*parts), on_device,
    )  # fmt: skip
    joint, weights = _scores(X, model), np.ones(len(X)) if weights is None else weights
    shares, apart = special.softmax(joint, axis=1) * weights[:, None], X[:, None] - origins
    outer = {1: "ij", len(origins): "kij"}[len(model.factors)] if model.factors.ndim == 3 else None
    second = np.einsum(f"nk,nki,nkj->{outer}" if outer else "nk,nki,nki->ki", shares, apart, apart)
    expected = shares.sum(axis=0), np.einsum("nk,nki->ki", shares, apart), second
    within = 2e-5 if dtype == ops.xp.float32 else 1e-12
    expect_close(ops, likelihood, weights @ special.logsumexp(joint, axis=1), within)
    for actual, wanted in zip(moments, expected, strict=True):
        require(actual.dtype == ops.wide, "A sum is not in the wide type.")
        expect_close(ops, actual, wanted.reshape(actual.shape), within, of=np.abs(wanted).max())
    require(moments.second.shape == model.factors.shape, "The second moments have another shape.")


@case(
    gaussian.em_statistics,
    each=[
        *(f"{shape}:{dtype}" for shape, dtype in product(_SHAPES, _TYPES)),
        *("full:float32:3:32", "full:float64:3:32", "full:float32:3:8", "diag:float32:40:5"),
        *("full:float32:2:3:8500", "diag:float32:2:3:8500", "tied:float32:1:5"),
    ],
)
def em_statistics_equal_brute_force(ops: Backend, variant: str) -> None:
    X, model = _named(ops, variant)
    weights = np.random.default_rng(0).choice([0, 0.5, 1], len(X)) if "float32" in variant else None
    _expect_statistics(ops, X, model, weights, Rows(ops, X).dtype)


@case(
    gaussian.em_statistics,
    each=["full:1:1", "full:3:32", "full:3:70", "full:70:3", "diag:1:1", "diag:70:150"],
)
def em_statistics_of_float32_rows_in_the_wide_type(ops: Backend, variant: str) -> None:
    shape, k, d = variant.split(":")
    _expect_statistics(ops, *_mixture(ops, shape, "float32", int(k), int(d)), None, ops.wide)


@case(gaussian.em_statistics, gaussian.gaussian_scores, each=["tied", "diag"])
def shortcuts_for_close_means_hold(ops: Backend, shape: str) -> None:
    """A backend may measure all from one origin where that cancels little."""
    X, model = _mixture(ops, shape, "float32", d=5)
    model = model._replace(means=model.means - 30 * (np.arange(7) == 1)[:, None])
    X = X.clip(max=3003)
    _expect_statistics(ops, X, model, None, ops.xp.float32)
    arguments = ops, as_block(ops, X), gaussian.Gaussians(*_wide(ops, *model[:3]))
    _expect_reports(ops, lambda **o: gaussian.gaussian_scores(*arguments, **o), _scores(X, model))


@case(gaussian.precision_factors, each=[11, 70])
def precision_factors_invert_or_say_that_they_cannot(ops: Backend, d: int) -> None:
    roots = np.random.default_rng(0).normal(size=(4, d, 150))
    covariances = roots @ roots.mT
    covariances[1, 6, 6], covariances[2] = -1, 0
    factors = to_host(gaussian.precision_factors(ops, *_wide(ops, covariances)))
    expect_equal(np.isfinite(factors).all(axis=(1, 2)), [True, False, False, True])
    expected = np.linalg.inv(np.linalg.cholesky(covariances[[0, 3]])).mT
    expect_close(ops, factors[[0, 3]], expected, within=1e-12, of=1)
    require(not np.tril(factors[[0, 3]], -1).any(), "A factor is not upper triangular.")


def _labelled(ops: Backend, dtype: str) -> tuple[HostArray, HostArray, HostArray]:
    """Counts with empty rows at both ends, labels of one large class and one empty, and weights."""
    random = np.random.default_rng(0)
    X = random.poisson(0.3, (_N_ROWS, 37)).astype(dtype)
    X[[0, 50, -1]] = 0
    labels = random.choice(np.array([0, 1, 3, 4, 5], np.int32), _N_ROWS, p=[0.02] * 4 + [0.92])
    return held(ops, X), labels, random.choice([0, 0.5, 3], _N_ROWS)


def _per_row(rows: RowSource, weights: HostArray, labels: HostArray) -> tuple[Any, Any]:
    return rows.split(weights)[0], rows.split(labels, rows.ops.xp.int32)[0]


@case(classes.class_moments, cell_range, each=_TYPES)
def class_moments_leave_out_missing_cells(ops: Backend, dtype: str) -> None:
    X, labels, weights = _labelled(ops, dtype)
    X = np.where(X == 2, np.nan, X + 3000).astype(X.dtype)
    X[-1, -1], origins = -2, 3000 + np.arange(6 * 37).reshape(6, 37) / 64
    rows = Rows(ops, X, unchecked=True)
    block = _only_block(rows)
    moments = classes.class_moments(
        ops, block, *_per_row(rows, weights, labels), *_wide(ops, origins)
    )
    members, apart = np.eye(6)[labels].T * weights, X - origins[labels]
    for actual, terms in zip(moments, (apart * 0 + 1, apart, apart**2), strict=True):
        expect_close(ops, actual, members @ np.nan_to_num(terms), within=1e-13, of=1)
    expect_equal(cell_range(ops, block), [-2, np.nanmax(X), 1])


@case(classes.class_sums, classes.sparse_class_sums, each=_TYPES)
def class_sums_are_exact(ops: Backend, dtype: str) -> None:
    X, labels, weights = _labelled(ops, dtype)
    rows, thin = Rows(ops, X), SparseRows(ops, sparse.csr_array(X))
    state, members = _per_row(rows, weights, labels), np.eye(6)[labels].T
    for given, expected in ((state[0], members * weights @ X), (None, members @ X)):
        expect_equal(classes.class_sums(ops, _only_block(rows), given, state[1], k=6), expected)
        entries = _only_block(thin).values
        expect_equal(classes.sparse_class_sums(ops, entries, given, state[1], k=6, d=37), expected)


@case(
    classes.linear_scores,
    classes.sparse_scores,
    each=["float32:19:37", "float64:40:37", "float32:3:32"],
)
def linear_scores_equal_brute_force(ops: Backend, variant: str) -> None:
    (dtype, k, d), random = variant.split(":"), np.random.default_rng(1)
    X = _labelled(ops, dtype)[0][:, : int(d)]
    coefficients, offsets = random.normal(size=(int(d), int(k))), random.normal(size=int(k))
    offsets[0] = -np.inf
    linear, joint = classes.Linear(*_wide(ops, coefficients, offsets)), X @ coefficients + offsets
    _expect_reports(
        ops, lambda **o: classes.linear_scores(ops, as_block(ops, X), linear, **o), joint
    )
    entries = _only_block(SparseRows(ops, sparse.csr_array(X))).values
    actual = to_host(classes.sparse_scores(ops, entries, linear))[:_N_ROWS]
    expect_close(ops, actual, joint, within=1e-13, of=10)


@case(cell_range, classes.linear_scores, each=["-3", "7", "inf", "-inf", "nan"])
def one_odd_cell_shows_in_the_range(ops: Backend, text: str) -> None:
    odd, linear = float(text), classes.Linear(*_wide(ops, np.ones((37, 2)), np.zeros(2)))
    for place in ((0, 0), (150, 17), (-1, -1)):
        X = np.ones((_N_ROWS, 37), np.float32)
        X[place] = odd
        fresh, used = (_only_block(Rows(ops, X, unchecked=True)) for _ in range(2))
        classes.linear_scores(ops, used, linear, report="best", dtype=ops.wide)
        for block in (fresh, used, _only_block(SparseRows(ops, sparse.csr_array(X)))):
            expect_equal(cell_range(ops, block), [min(0, odd), max(1, odd), np.isnan(odd)])


@case(tally_labels, each=["int8", "int32"])
def labels_are_tallied(ops: Backend, dtype: str) -> None:
    limits = np.iinfo(dtype)
    for labels in ([7], [0, 1, 2], [-128, -3, 5, 127], [limits.min, limits.max]):
        y = np.random.default_rng(0).choice(labels, 301).astype(dtype)
        tally = tally_labels(ops, put(ops, y), len(y))
        require(tally.classes.dtype == dtype, "The classes changed type.")
        expected = np.unique(y, return_inverse=True, return_counts=True)
        for actual, wanted in zip(tally, expected, strict=True):
            expect_equal(actual, wanted)


@case(has_repeats)
def repeats_are_found_within_a_row_only(ops: Backend) -> None:
    for columns, expected in (([4, 0, 2, 2, 0], False), ([4, 0, 2, 0, 0], True)):
        rows = SparseRows(ops, sparse.csr_array((np.ones(5, np.float32), columns, [0, 3, 3, 5])))
        require(bool(has_repeats(ops, _only_block(rows).values, d=5)) == expected, f"Of {columns}.")


@case(classes.code_limits)
def code_limits_show_what_is_no_code(ops: Backend) -> None:
    codes, expected = np.zeros((_N_ROWS, 19), np.float32), np.zeros((3, 19))
    codes[:, 1], codes[7, 2], codes[8, 2], codes[0, -1] = np.nan, np.nan, 1, 2
    codes[-1, 3:7] = -1, 2.5, np.inf, -np.inf
    expected[0, [2, 4, 5, -1]], expected[1, [3, 6]], expected[2, 4] = (
        (1, 2.5, np.inf, 2),
        (1, np.inf),
        0.5,
    )
    expect_equal(classes.code_limits(ops, _only_block(Rows(ops, codes, unchecked=True))), expected)


@case(classes.one_hot)
def one_hot_leaves_out_what_is_no_code(ops: Backend) -> None:
    codes = np.array([[0, 0, 2], [1, 0, 3], [2, np.nan, 0.5], [-1, 1e20, 1], [0, 0, 0]], np.float32)
    block = _only_block(Rows(ops, codes, unchecked=True))
    entries = classes.one_hot(ops, block, put(ops, np.array([0, 2, 2, 5], np.int32)))
    actual = sparse.csr_array(tuple(map(to_host, entries)), (*entries.shape, 5)).toarray()
    expected = [[1, 0, 0, 0, 1], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [1, 0, 1, 0, 0]]
    expect_equal(actual, np.pad(expected, ((0, len(actual) - 5), (0, 0))))
