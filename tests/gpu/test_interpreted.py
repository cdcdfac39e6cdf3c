"""The backend's primitives, wrappers and Triton programs, run by the interpreter."""

import numpy as np
import pytest

from tenalgos.conformance import CASES, reference
from tenalgos.core.backend import KERNELS
from tenalgos.kernels.clusters import candidate_gains, cluster_totals
from tenalgos.kernels.distance import pair_keys
from tenalgos.kernels.nearest import as_block, k_nearest, nearest_center
from tenalgos.kernels.shortlist import group_floors, guess_centers

from .stand_in import stand_in

pytestmark = pytest.mark.triton

LIGHT = [name for name, case in CASES.items() if not case.heavy]
PROGRAMS = {
    "cell_range": "_ranges",
    "largest_magnitude": "_ranges",
    "scatter_add": "_chunk_moments",
    "smallest": "_smallest",
    "guess_centers": "_guess_centers",
    "group_floors": "_group_floors",
    "pair_keys": "_pair_keys",
    "all_keys": "_all_keys",
    "inverse_norms": "_pair_keys",
    "closest_keys": "_pair_keys",
    "candidate_gains": "_candidate_gains",
    "cluster_totals": "_chunk_totals",
    "gaussian_scores": "_diagonal_scores",
    "em_statistics": "_diagonal_moments",
    "summarize": "_normalize",
    "linear_scores": "_linear_scores",
    "sparse_scores": "_sparse_scores",
    "class_moments": "_chunk_moments",
    "class_sums": "_chunk_moments",
    "descend": "_descend",
    "best_cuts": "_choose_cuts",
    "partition": "_pass_on",
    "kernel_matrices": "_kernel_matrices",
    "kernel_sums": "_kernel_sums",
    "pair_decisions": "_kernel_sums",
    "column_sums": "_diagonal_moments",
    "gram_matrix": "_full_moments",
    "spread": "_sparse_scores",
    "support_counts": "_support_counts",
    "pair_counts": "_count_pairs",
    "optimize_pairs": "_optimize_pairs",
}
# Cases of estimators name no kernels; these must reach the programs listed.
WHOLE = {
    "itemsets_equal_brute_force_on_uneven_blocks": {"_support_counts"},
    "dangling_nodes_follow_the_restart": {"_sparse_scores"},
    "kmeans_labels_are_exact": {"_guess_centers", "_chunk_totals", "_candidate_gains"},
    "neighbors_are_exact_on_uneven_blocks": {"_pair_keys"},
    "votes_and_means_equal_brute_force": {"_group_floors", "_pair_keys"},
    "mixture_follows_em_on_uneven_blocks": {"_diagonal_scores", "_diagonal_moments", "_normalize"},
    "trees_answer_in_the_callers_arrays": {"_descend", "_choose_cuts", "_pass_on"},
}
OTHER_PROGRAMS = {
    "gram_of_bent_rows:sparse": {"_sparse_scores"},
    "gram_of_bent_rows:sparse32": {"_sparse_scores"},
    "kernel_sums_match:linear64": set(),
    "smallest_of_values_that_differ_in_the_last_bits": set(),  # too many to pick in rounds
    "rows_stop_at_a_leaf_or_a_missing_value:sparse": set(),
    "pair_decisions_match:rbf": {"_kernel_matrices"},
    "pair_decisions_match:poly": {"_kernel_matrices"},
    "pair_decisions_match:rbf_of_mostly_zeros64": {"_kernel_matrices"},
}
# Variants that are left to the portable kernels: general orders, fractions of cases, the selection
# of a whole row, and an RBF by differences.
DECLINED = "3", "1.5", "0.5", "minkowski", "fractions", "3001", "rbf_of_remote_groups64"


@pytest.fixture
def ops():
    """The stand-in, with `tl.dot` rounding as tensor cores do."""
    backend = stand_in(tensor_cores=True)
    with backend.scope():
        yield backend


def test_the_tables_above_are_complete(ops):
    assert {name for name, kernel in KERNELS.items() if ops.fused(kernel)} == set(PROGRAMS)
    assert set(WHOLE) <= {name.partition(":")[0] for name in LIGHT}


@pytest.mark.parametrize("name", LIGHT)
def test_conformance(name):
    ops, case = stand_in(), CASES[name]
    case.run(ops)
    family, _, value = name.partition(":")
    expected = WHOLE.get(family, {PROGRAMS[k] for k in case.kernels if k in PROGRAMS})
    if value.startswith(("full", "tied")):
        expected = {program.replace("diagonal", "full") for program in expected}
    expected = OTHER_PROGRAMS.get(name, expected)
    launched = {program.replace("_rough_centers", "_guess_centers") for program in ops.launches}
    if value not in DECLINED:
        assert expected <= launched


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in LIGHT
        if {"guess_centers", "nearest_center"} & set(CASES[name].kernels)
        or name.startswith(("k_nearest_is_exact", "kernel_matrices_match", "kernel_sums_match"))
        if not name.endswith("64")
    ],
)
def test_conformance_with_the_rounding_of_tensor_cores(ops, name):
    CASES[name].run(ops)


@pytest.mark.parametrize("n_features", [1, 16, 500])
def test_floors_hold_where_every_truncation_errs_one_way(ops, n_features):
    """Every tail is as large as it can be, and all products have one sign."""
    full = np.nextafter(np.float32(1 + 2**-10), np.float32(0))
    X = np.zeros((40, n_features), np.float32)  # the zeros fix the origin
    X[0], X[1] = full, -full
    floors = group_floors(ops, as_block(X), X[:2], size=1, p=2)
    assert np.all(floors <= reference.keys(X[:2], X))
    assert floors[0, 1] > 0.999 * 4 * n_features


@pytest.mark.parametrize("size", [1, 8, 256])
def test_padding_is_infinitely_far(ops, size):
    X = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32) + 10
    X[301:] = 0
    queries, block = np.ones((3, 5), np.float32), as_block(X)._replace(length=301)
    keys = np.where(np.arange(600) < 301, reference.keys(queries, X), np.inf)
    exact = np.minimum.reduceat(keys, np.arange(0, 600, size), axis=1)
    floors = group_floors(ops, block, queries, size=size, p=2)
    np.testing.assert_allclose(floors, exact, rtol=1e-4)


def test_padding_has_no_label_doubt_or_weight(ops):
    block = as_block(np.float32([[4], [5], [0], [0]]))._replace(length=2)
    centers = np.float32([[5], [0], [0]])
    labels, doubtful = guess_centers(ops, block, as_block(centers))
    assert not labels.any()
    assert not doubtful.any()
    assert cluster_totals(ops, block, None, labels, centers).weight.tolist() == [2, 0, 0]
    assert candidate_gains(ops, block, None, np.full(4, 9.0), centers).tolist() == [17, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shortlists_measure_from_the_scaled_rows(ops, dtype):
    random = np.random.default_rng(0)
    X, probes = random.normal(size=(2, 50, 5)).astype(dtype)
    scale = random.lognormal(sigma=2, size=len(X))
    block, keys = as_block(X)._replace(scale=scale), reference.keys(probes, X * scale[:, None])
    np.testing.assert_allclose(group_floors(ops, block, probes, size=1, p=2), keys, rtol=1e-3)
    np.testing.assert_array_equal(nearest_center(ops, block, probes), keys.argmin(axis=0))


def test_a_row_that_overflows_has_a_finite_floor(ops):
    X = np.zeros((40, 1), np.float32)
    X[:5], query = 2e19, np.float32([[6e18]])
    assert np.all(group_floors(ops, as_block(X), query, size=1, p=2) <= reference.keys(query, X))


@pytest.mark.parametrize("far", [3e19, 1e100])
def test_float64_probes_beyond_the_float32_of_the_rows(ops, far):
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    probes = np.concatenate([np.full((9, 3), far), X[:2]])  # their median is far too
    keys = reference.keys(X, probes)
    np.testing.assert_array_equal(nearest_center(ops, as_block(X), probes), keys.argmin(axis=1))
    found = k_nearest(ops, as_block(X), probes, np.inf, k=1, p=2)
    np.testing.assert_array_equal(found.rows[:, 0], keys.argmin(axis=0))


@pytest.mark.parametrize("k", [1, 100])
def test_totals_of_skewed_clusters_take_few_programs(ops, k):
    random = np.random.default_rng(0)
    X, centers = random.normal(size=(3000, 2)), random.normal(size=(k, 2))
    labels = random.choice([0, k // 2, k - 1], len(X), p=[0.01, 0.9, 0.09]).astype(np.int32)
    weights = random.random(len(X))
    totals = cluster_totals(ops, as_block(X), weights, labels, centers)
    used, renumbered = np.unique(labels, return_inverse=True)
    expected = reference.totals(X, weights, renumbered, centers[used])
    for actual, wanted in zip(totals, expected, strict=True):
        np.testing.assert_allclose(actual[used], wanted, rtol=1e-11)
        assert not np.delete(actual, used, axis=0).any()
    assert ops.launches["_chunk_totals"] <= len(X) // 256 + k


def test_gains_of_more_candidates_than_a_tile(ops):
    X = np.random.default_rng(0).normal(size=(600, 3))
    gains = candidate_gains(ops, as_block(X), None, np.full(600, 2.0), X[:11])
    np.testing.assert_allclose(gains, np.maximum(2 - reference.keys(X, X[:11]), 0).sum(axis=0))


def test_a_row_past_two_billion_elements(ops, tmp_path):
    X = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2**29 + 1, 4))
    X[-1] = 3
    last, first = np.int32([len(X) - 1]), np.int32([0])
    assert pair_keys(ops, as_block(X), last, np.ones((1, 4)), first, p=2).tolist() == [16]


def test_very_wide_rows_are_left_to_the_portable_shortlists(ops):
    X = np.eye(3, 2**14 + 1, dtype=np.float32)
    assert guess_centers(ops, as_block(X), as_block(X))[0].tolist() == [0, 1, 2]
    assert group_floors(ops, as_block(X), X, size=1, p=2).argmin(axis=1).tolist() == [0, 1, 2]
    assert not ops.launches


def test_kmeans_on_sparse_rows(ops):
    CASES["sparse_kmeans_is_exact:cosine"].run(ops)
    assert "_sparse_scores" in ops.launches
