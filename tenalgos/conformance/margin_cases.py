"""The kernels of the linear SVM, against their formulas in NumPy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tenalgos.conformance.case import as_block, case, expect_close, held, put, require
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.kernels.conjugate import Conjugate, Scaling, conjugate_step
from tenalgos.kernels.margins import (
    Examples,
    Hinge,
    column_sums,
    gram_matrix,
    gram_outline,
    gram_product,
    hinge_margins,
    hinge_slopes,
)
from tenalgos.kernels.primitives import wide_product

_N_ROWS, _CONSTANT = 301, 1.5
_INPUTS = {  # features, type and problems
    "dense": (37, "float32", 3),
    "narrow": (3, "float64", 1),
    "sparse": (21, "float64", 3),
    "sparse32": (21, "float32", 1),
}


class _Input(NamedTuple):
    block: Block
    rows: HostArray  # in float64, with the constant feature
    model: HostArray

    def placed(self, ops: Backend, per_row: HostArray) -> Array:
        """With zeros for the block's padding."""
        padding = [(0, 0)] * (per_row.ndim - 1) + [(0, self.block.values.shape[0] - _N_ROWS)]
        return put(ops, np.pad(per_row, padding))


def _input(ops: Backend, name: str) -> _Input:
    """Sparse rows are unsorted, and some are empty."""
    (d, dtype, k), random = _INPUTS[name], np.random.default_rng(0)
    X = held(ops, random.normal(size=(_N_ROWS, d)).astype(dtype))
    if name.startswith("sparse"):
        stored = sparse.csr_array(X * (random.random(X.shape) < 0.15))
        matrix = sparse.csr_array((stored.data, d - 1 - stored.indices, stored.indptr), X.shape)
        X, (block,) = matrix.toarray(), SparseRows(ops, matrix).map(lambda _, block: block)
    else:
        block = as_block(ops, X)
    rows = np.column_stack([X, np.full(_N_ROWS, _CONSTANT)])
    return _Input(block, rows, random.normal(size=(k, d + 1)) / np.sqrt(d))


def _expect_rows(ops: Backend, actual: Array, expected: HostArray) -> None:
    expect_close(ops, actual[:, :_N_ROWS], expected, within=1e-12, of=1)
    require(not ops.to_host(actual)[:, _N_ROWS:].any(), "Padding is not left at 0.")


@case(
    hinge_margins,
    hinge_slopes,
    each=["dense,squared", "dense,hinge", "narrow,hinge", "sparse,hinge", "sparse32,squared"],
)
def hinge_derivatives(ops: Backend, variant: str) -> None:
    """The second of three problems is finished. Only the plain hinge has row weights."""
    name, loss = variant.split(",")
    given, random, is_squared = _input(ops, name), np.random.default_rng(1), loss == "squared"
    k, labels = len(given.model), random.integers(0, 3, _N_ROWS, np.int32)
    classes, by_side = np.array([2, 0, 1], np.int32)[:k], np.array([[1, 2], [0, 0], [0.5, 3]])[:k]
    weights = np.ones(_N_ROWS) if is_squared else random.choice([0, 0.5, 2], _N_ROWS)
    anchors = np.zeros((k, _N_ROWS)) if is_squared else random.choice([0, 0.3, 1], (k, _N_ROWS))
    stiffness, most = np.array([2, 1, 0.5])[:k, None], np.inf if is_squared else 1
    examples = Examples(given.placed(ops, labels), None, None)
    if not is_squared:
        examples = Examples(*(given.placed(ops, each) for each in (labels, weights, anchors)))
    hinge = Hinge(*(put(ops, each) for each in (classes, by_side, stiffness[:, 0])))
    signs = np.where(labels == classes[:, None], 1, -1)
    costs = weights * np.where(signs > 0, by_side[:, 1:], by_side[:, :1])

    def derivatives(slacks: HostArray) -> tuple[HostArray, HostArray]:
        free = anchors + stiffness * slacks
        return free.clip(0, most), costs * stiffness * (free > 0) * (free < most)

    found = hinge_margins(ops, given.block, examples, hinge, put(ops, given.model), _CONSTANT)
    slacks = (1 - signs * (given.model @ given.rows.T)) * (costs > 0)
    forces, bends = derivatives(slacks)
    _expect_rows(ops, found.slacks, slacks)
    _expect_rows(ops, found.bends, bends)
    totals = (
        (costs * (forces * slacks - (forces - anchors) ** 2 / (2 * stiffness))).sum(axis=1),
        (costs * (slacks.clip(0) - forces * slacks)).sum(axis=1) * (not is_squared),
        (costs * forces * signs) @ given.rows,
    )
    known = examples._replace(slacks=found.slacks)
    again = hinge_margins(ops, given.block, known, hinge, put(ops, given.model), _CONSTANT)
    _expect_rows(ops, again.bends, bends)
    for actual, expected in zip((*found.totals, *again.totals), 2 * totals, strict=True):
        expect_close(ops, actual, expected, within=1e-12, of=10)

    rates, shares = random.normal(size=slacks.shape), np.array([0.3, 1, 0.9])[:k]
    ends = found.slacks, given.placed(ops, slacks + rates)
    slopes = hinge_slopes(ops, given.block, examples, hinge, *ends, put(ops, shares))
    forces, bends = derivatives(slacks + shares[:, None] * rates)
    expected = np.sum([costs * forces * rates, bends * rates**2], axis=2)
    expect_close(ops, slopes, expected, within=1e-12, of=10)


@case(column_sums, gram_matrix, gram_outline, gram_product, wide_product, each=_INPUTS)
def gram_of_bent_rows(ops: Backend, name: str) -> None:
    block, rows, vectors = given = _input(ops, name)
    bends, d = (
        np.random.default_rng(1).choice([0, 0, 1, 2.5], (len(vectors), _N_ROWS)),
        _INPUTS[name][0],
    )
    vectors[1:2] = 0
    gram, placed = np.einsum("kn,ni,nj->kij", bends, rows, rows), given.placed(ops, bends)
    for actual, expected in [
        (column_sums(ops, block, -placed, _CONSTANT, d=d), -bends @ rows),
        (gram_matrix(ops, block, placed, _CONSTANT, d=d), gram),
        (
            gram_outline(ops, block, placed, _CONSTANT, d=d),
            np.stack([gram[:, -1], np.einsum("kii->ki", gram)], axis=1),
        ),
        (
            gram_product(ops, block, placed, put(ops, vectors), _CONSTANT),
            np.einsum("kij,kj->ki", gram, vectors),
        ),
    ]:
        expect_close(ops, actual, expected, within=1e-12, of=10)


@case(hinge_margins, gram_product, gram_outline)
def margins_add_up_over_small_tiles(ops: Backend) -> None:
    ops = replace(ops, tile_bytes=2**19)
    for loss in ("squared", "hinge"):
        hinge_derivatives(ops, f"dense,{loss}")
    gram_of_bent_rows(ops, "dense")


@case(conjugate_step)
def conjugate_gradients_end_with_the_eigenvalues(ops: Backend) -> None:
    """Preconditioned, the systems have three eigenvalues, one, and nothing to solve."""
    random = np.random.default_rng(0)
    scales, target = random.uniform(0.1, 1, (3, 37)), random.normal(size=(3, 37)) * [[1], [1], [0]]
    low = random.normal(size=(3, 37, 2)) * np.reshape([0.3, 0, 0.3], (3, 1, 1))
    means = np.pad(0.1 * random.normal(size=(3, 36)), ((0, 0), (0, 1)))
    centring = np.eye(37) - means[:, :, None] * np.eye(37)[-1]
    inverses = np.einsum("kfi,kf,kfj->kij", centring, scales, centring)
    systems = low @ low.transpose(0, 2, 1) + np.linalg.inv(inverses)
    search = np.einsum("kij,kj->ki", inverses, target)
    start = np.zeros_like(target), target, search, (search * target).sum(axis=1)
    state, solved = Conjugate(*(put(ops, each) for each in start)), []
    scaling, enough = Scaling(put(ops, scales), put(ops, means)), put(ops, np.full(3, 1e-7))
    for _ in range(3):
        product = np.einsum("kij,kj->ki", systems - np.eye(37), ops.to_host(state.search))
        state, is_solved = conjugate_step(ops, state, put(ops, product), scaling, enough)
        solved.append(bool(is_solved))
    require(solved == [False, False, True], f"Whether it was solved went {solved}.")
    expected = np.linalg.solve(systems, target[:, :, None])[:, :, 0]
    expect_close(ops, state.solution, expected, within=1e-10, of=1)
