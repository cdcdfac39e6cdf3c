"""The likelihood programs at sizes and edges that the conformance cases do not reach."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from tenalgos.core.block import Entries
from tenalgos.kernels import classes
from tenalgos.kernels.gaussian import Gaussians, em_statistics, gaussian_scores
from tenalgos.kernels.nearest import as_block

from .stand_in import stand_in

pytestmark = pytest.mark.triton


def mixture(n, k, d, shape, dtype=np.float64, spread=1):
    """Rows in order of their components, and the Gaussians."""
    random = np.random.default_rng(0)
    means = 100 + spread * random.normal(size=(k, d))
    X = means[np.arange(n) * k // n] + random.normal(size=(n, d))
    factors = random.uniform(0.8, 1.2, (k, d))
    if shape == "full":
        factors = factors[:, None] * np.eye(d) + np.triu(random.normal(0, 0.03, (k, d, d)))
    model = (array.astype(dtype) for array in (means, factors, random.normal(size=k)))
    return X.astype(dtype), Gaussians(*model)


def expect_statistics(ops, block, model, within):
    """The same as the portable kernel gives in float64."""
    wide = Gaussians(*(array.astype(np.float64) for array in model[:3]))
    expected = em_statistics(replace(ops, kernels="portable"), block, None, wide, wide.means)
    likelihood, moments = em_statistics(ops, block, None, model, model.means)
    np.testing.assert_allclose(likelihood, expected[0], rtol=within)
    for actual, wanted in zip(moments, expected[1], strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=within * np.abs(wanted).max())


@pytest.mark.parametrize(("shape", "n_rows"), [("full", 4200), ("diagonal", 2100)])
def test_statistics_of_more_than_one_run(shape, n_rows):
    ops, (X, model) = stand_in(), mixture(n_rows, 2, 3, shape, np.float32)
    expect_statistics(ops, as_block(X), model, 1e-5)
    assert ops.launches[f"_{shape}_moments"] == (4 if shape == "full" else 2)


@pytest.mark.parametrize("shape", ["full", "diagonal"])
def test_batches_add_up_and_padding_has_no_weight(shape):
    ops, (X, model) = stand_in(tile_bytes=256), mixture(70, 3, 2, shape)
    X[50:] = 0
    block = as_block(X)._replace(length=50)
    expect_statistics(ops, block, model, 1e-12)
    assert ops.launches["_normalize"] == 3
    fused, portable = (
        gaussian_scores(each, block, model, report="total", dtype=ops.wide)
        for each in (ops, replace(ops, kernels="portable"))
    )
    np.testing.assert_allclose(fused, portable, rtol=1e-12)


def test_float32_keeps_its_digits_on_tensor_cores():
    X, model = mixture(100, 3, 32, "full", np.float32, spread=0.3)
    expect_statistics(stand_in(tensor_cores=True), as_block(X), model, 2e-5)


def test_tiles_whose_shares_all_vanish_are_skipped(monkeypatch):
    from .interpreter import BUILDER

    products, multiply = [], BUILDER.create_dot
    monkeypatch.setattr(BUILDER, "create_dot", lambda *a: products.append(a) or multiply(*a))
    X, model = mixture(128, 4, 2, "full", spread=1000)
    expect_statistics(stand_in(), as_block(X), model, 1e-12)
    assert sum(left.data.shape == (16, 32) for left, *_ in products) == 4  # not 16


@pytest.mark.parametrize("shape", ["full", "diagonal"])
def test_equal_spikes_share_their_rows(shape):
    """The scores are so low that adding log 2 to them changes nothing."""
    X, model = mixture(10, 1, 2, shape)
    means, factors, offsets = (np.repeat(array, 2, axis=0) for array in model[:3])
    spikes = Gaussians(means, 1e30 * factors, offsets)
    assert em_statistics(stand_in(), as_block(X), None, spikes, means)[1].mass.tolist() == [5, 5]


def test_very_large_matrices_are_left_to_cublas():
    ops, (X, model) = stand_in(), mixture(3, 2, 257, "full")
    em_statistics(ops, as_block(X), None, model, model.means)
    gaussian_scores(ops, as_block(X), model, report="best", dtype=ops.wide)
    assert not ops.launches


def test_linear_scores_of_many_classes_and_uneven_rows():
    ops, random = stand_in(), np.random.default_rng(0)
    X = np.tril(random.random((35, 33)), -1).astype(np.float32)
    linear, thin = classes.Linear(random.random((33, 70)), random.random(70)), sparse.csr_array(X)
    entries = Entries(thin.data, thin.indices, thin.indptr.astype(np.int64))
    dense = classes.linear_scores(ops, as_block(X), linear, report="joint", dtype=ops.wide)
    for actual in (dense, classes.sparse_scores(ops, entries, linear)):
        np.testing.assert_allclose(actual, X @ linear.coefficients + linear.offsets, rtol=1e-13)


def test_classes_of_several_chunks_and_padding():
    ops, X = stand_in(), np.ones((700, 2), np.float32)
    labels, block = np.int32(np.arange(700) % 7 == 0), as_block(X)._replace(length=630)
    counts = np.repeat([[540], [90]], 2, axis=1)
    np.testing.assert_array_equal(classes.class_sums(ops, block, None, labels, k=2), counts)
    moments = classes.class_moments(ops, block, None, labels, np.full((2, 2), 3.0))
    np.testing.assert_array_equal(moments, [counts, -2 * counts, 4 * counts])
