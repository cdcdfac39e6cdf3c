"""Which kernels are fused, and what counts as too small to wait for the compiler."""

from typing import Any

import numpy as np

from tenalgos.core import block, survey
from tenalgos.core.backend import HostArray, Kernel
from tenalgos.core.block import Block
from tenalgos.kernels import (
    cases,
    classes,
    clusters,
    conjugate,
    descent,
    distance,
    edges,
    extrapolation,
    gaussian,
    groups,
    itemsets,
    margins,
    nearest,
    pairwise,
    posterior,
    similarity,
    smo,
    sparse_splits,
    splits,
)
from tenalgos_numpy import (
    by_class,
    cells,
    centers,
    cholesky,
    em,
    entries,
    neighbors,
    reports,
    rowwise,
    seeding,
    totals,
)
from tenalgos_numpy.jit import stored_cells, unless_uncached
from tenalgos_numpy.linear_svm import gram, hinge
from tenalgos_numpy.linear_svm.conjugate import conjugate_step
from tenalgos_numpy.mining.bitsets import basket_bits, support_counts
from tenalgos_numpy.mining.candidates import join, pair_counts
from tenalgos_numpy.mining.edges import out_weights, restart_step, spread
from tenalgos_numpy.mining.extrapolation import change_products, mix_iterates
from tenalgos_numpy.pairwise import distance_matrix
from tenalgos_numpy.radius import within_radius
from tenalgos_numpy.svm.decisions import pair_decisions
from tenalgos_numpy.svm.similarity import kernel_matrices, kernel_sums
from tenalgos_numpy.svm.smo import optimize_pairs, working_sets
from tenalgos_numpy.svm.sparse import sparse_kernel_rows
from tenalgos_numpy.svm.stored import stored_matrices, stored_sums
from tenalgos_numpy.trees.cuts import best_cuts
from tenalgos_numpy.trees.descent import descend
from tenalgos_numpy.trees.partition import partition
from tenalgos_numpy.trees.runs import sparse_cuts, split_runs
from tenalgos_numpy.trees.sorting import sort_columns
from tenalgos_numpy.trees.sums import group_sums, slot_sums

# Within these limits, the portable kernels finish a fit or a search in about a second.
_ROWS, _CELLS, _PAIRS = 2**15, 4_000_000, 10**8
_PRODUCTS, _DIFFERENCES, _POWERS = 3 * 10**10, 2 * 10**9, 10**8
_LISTED_TERMS = 10**6
_KERNEL_ROWS = 2**13
_TERMS, _TYPICAL_PASSES = 2 * 10**8, 50


def _is_small(n_rows: int, n_features: int) -> bool:
    return n_rows <= _ROWS and n_rows * n_features <= _CELLS


def _few_cells(values: HostArray) -> bool:
    return _is_small(*values.shape)


def _all_rows(rows: Block) -> int:
    """A small block may be one of many."""
    return max(rows.length, rows.scratch.budget.n_rows)


def _few_rows(rows: Block, *rest: Any, **constants: Any) -> bool:
    return _is_small(_all_rows(rows), rows.values.shape[1])


def _few_pairs(rows: Block, probes: HostArray, *rest: Any, **constants: Any) -> bool:
    p = constants["metric"].p if "metric" in constants else constants.get("p", 2)
    most = _PRODUCTS if p == 2 else _DIFFERENCES if p in (1, float("inf")) else _POWERS
    pairs = _all_rows(rows) * len(probes)
    if len(probes) >= _ROWS // 2:  # so many queries may be one block of many, too
        pairs += rows.scratch.pop("pairs") or 0
        rows.scratch.keep("pairs", pairs, 0)
    return _few_rows(rows) and pairs <= _PAIRS and pairs * probes.shape[1] <= most


def _few_stored(data: Any, *rest: Any, **constants: Any) -> bool:
    share = data.length / _all_rows(data) if isinstance(data, Block) else 1
    return bool(stored_cells(data).size <= share * _CELLS)


def _few_scores(data: Any, linear: classes.Linear, **constants: Any) -> bool:
    most = _PRODUCTS // 10 if isinstance(data, Block) else _TERMS
    return _few_stored(data) and stored_cells(data).size * len(linear.offsets) <= most


def _few_terms(
    rows: Block, gaussians: gaussian.Gaussians, n_passes: int = 1, **constants: Any
) -> bool:
    terms = n_passes * _all_rows(rows) * gaussians.means.size
    products = terms * gaussians.means.shape[1] * (gaussians.factors.ndim == 3)
    return bool(terms <= _TERMS and products <= _PRODUCTS)


def _few_iterated_terms(
    rows: Block, weights: Any, gaussians: gaussian.Gaussians, origins: Any
) -> bool:
    return _few_terms(rows, gaussians, n_passes=_TYPICAL_PASSES)


def _few_listed(level: cases.Cases, lists: cases.Lists, *rest: Any, **constants: Any) -> bool:
    nodes = next((part for part in rest if isinstance(part, splits.Nodes)), None)
    return bool(lists.cases.size * (nodes.means.shape[1] + 4 if nodes else 6) <= _LISTED_TERMS)


def _few_in_runs(first: Any, second: Any, *rest: Any, **constants: Any) -> bool:
    runs = first if isinstance(first, sparse_splits.Runs) else second
    return bool(runs.cases.size <= _ROWS // 4)


def _few_walked(rows: Block, *rest: Any) -> bool:
    return _all_rows(rows) <= _ROWS and _few_stored(rows)


def _few_cases(level: cases.Cases, *rest: Any, **constants: Any) -> bool:
    return level.length <= _ROWS


def _few_members(duals: smo.Duals, *rest: Any) -> bool:
    return bool(duals.values.size <= _ROWS)


def _few_grams(grams: HostArray, duals: smo.Duals, *rest: Any) -> bool:
    return _few_members(duals)


def _few_kernel_rows(X: HostArray, *rest: Any, **constants: Any) -> bool:
    return len(X) <= _KERNEL_ROWS


def _few_sparse_rows(rows: similarity.SparseSide, *rest: Any, **constants: Any) -> bool:
    return _few_kernel_rows(rows.norms) and _few_stored(rows)


def _few_kernel_values(
    rows: Block, support: similarity.Support, *rest: Any, **constants: Any
) -> bool:
    return _few_pairs(rows, support.vectors)


def _few_iterated_cells(rows: Block, *rest: Any, **constants: Any) -> bool:
    most = _CELLS // 8 if isinstance(rows.values, block.Entries) else _CELLS // 2
    return bool(stored_cells(rows).size * _all_rows(rows) <= most * rows.length)


def _few_edges(links: Block, *amounts: HostArray, **constants: Any) -> bool:
    return _all_rows(links) * (len(amounts[0]) if amounts else 1) <= _CELLS // 4


def _few_nodes(scores: Any, *rest: Any) -> bool:
    return bool(stored_cells(scores).size <= _CELLS // 16)


def _few_entries(baskets: block.Entries, *rest: Any, **constants: Any) -> bool:
    return bool((np.diff(baskets.bounds) ** 2).sum() <= _CELLS)


def _few_words(bits: HostArray, sets: HostArray) -> bool:
    return bool(sets.size * bits.shape[1] <= _TERMS)


def _few_itemsets(level: itemsets.Level, *rest: Any) -> bool:
    return level.items.size <= _CELLS // 16


FUSED: dict[Kernel, Kernel] = {
    block.largest_magnitude: unless_uncached(_few_cells, rowwise.largest_magnitude),
    block.inverse_norms: unless_uncached(_few_cells, rowwise.inverse_norms),
    distance.pair_keys: unless_uncached(_few_rows, rowwise.pair_keys),
    nearest.nearest_center: unless_uncached(_few_pairs, centers.nearest_center),
    nearest.k_nearest: unless_uncached(_few_pairs, neighbors.k_nearest),
    pairwise.distance_matrix: unless_uncached(_few_pairs, distance_matrix),
    pairwise.within_radius: unless_uncached(_few_pairs, within_radius),
    clusters.cluster_totals: unless_uncached(_few_rows, totals.cluster_totals),
    clusters.move_to_means: unless_uncached(_few_stored, totals.move_to_means),
    clusters.closest_keys: unless_uncached(_few_rows, seeding.closest_keys),
    clusters.candidate_gains: unless_uncached(_few_rows, seeding.candidate_gains),
    clusters.gain_bounds: unless_uncached(_few_rows, seeding.gain_bounds),
    clusters.running_mass: unless_uncached(_few_rows, seeding.running_mass),
    survey.cell_range: unless_uncached(_few_stored, cells.cell_range),
    posterior.summarize: unless_uncached(_few_stored, reports.summarize),
    gaussian.gaussian_scores: unless_uncached(_few_terms, reports.gaussian_scores),
    gaussian.em_statistics: unless_uncached(_few_iterated_terms, em.em_statistics),
    gaussian.precision_factors: unless_uncached(_few_stored, cholesky.precision_factors),
    block.has_repeats: unless_uncached(_few_stored, entries.has_repeats),
    classes.class_moments: unless_uncached(_few_stored, by_class.class_moments),
    classes.class_sums: unless_uncached(_few_stored, by_class.class_sums),
    classes.linear_scores: unless_uncached(_few_scores, reports.linear_scores),
    classes.sparse_class_sums: unless_uncached(_few_stored, entries.sparse_class_sums),
    classes.sparse_scores: unless_uncached(_few_scores, entries.sparse_scores),
    classes.code_limits: unless_uncached(_few_stored, cells.code_limits),
    classes.one_hot: unless_uncached(_few_stored, cells.one_hot),
    margins.hinge_margins: unless_uncached(_few_iterated_cells, hinge.hinge_margins),
    margins.hinge_slopes: unless_uncached(_few_iterated_cells, hinge.hinge_slopes),
    margins.gram_product: unless_uncached(_few_iterated_cells, gram.gram_product),
    margins.gram_outline: unless_uncached(_few_iterated_cells, gram.gram_outline),
    margins.gram_matrix: unless_uncached(_few_iterated_cells, gram.gram_matrix),
    conjugate.conjugate_step: unless_uncached(_few_stored, conjugate_step),
    cases.sort_columns: unless_uncached(_few_stored, sort_columns),
    cases.slot_sums: unless_uncached(_few_cases, slot_sums),
    cases.partition: unless_uncached(_few_listed, partition),
    splits.best_cuts: unless_uncached(_few_listed, best_cuts),
    sparse_splits.sparse_cuts: unless_uncached(_few_in_runs, sparse_cuts),
    sparse_splits.split_runs: unless_uncached(_few_in_runs, split_runs),
    groups.group_sums: unless_uncached(_few_listed, group_sums),
    edges.spread: unless_uncached(_few_edges, spread),
    edges.restart_step: unless_uncached(_few_nodes, restart_step),
    edges.out_weights: unless_uncached(_few_edges, out_weights),
    extrapolation.change_products: unless_uncached(_few_nodes, change_products),
    extrapolation.mix_iterates: unless_uncached(_few_nodes, mix_iterates),
    itemsets.pair_counts: unless_uncached(_few_entries, pair_counts),
    itemsets.basket_bits: unless_uncached(_few_stored, basket_bits),
    itemsets.support_counts: unless_uncached(_few_words, support_counts),
    itemsets.join: unless_uncached(_few_itemsets, join),
    descent.descend: unless_uncached(_few_walked, descend),
    smo.working_sets: unless_uncached(_few_members, working_sets),
    smo.optimize_pairs: unless_uncached(_few_grams, optimize_pairs),
    similarity.kernel_matrices: unless_uncached(_few_kernel_rows, kernel_matrices),
    similarity.kernel_sums: unless_uncached(_few_kernel_rows, kernel_sums),
    similarity.sparse_kernel_rows: unless_uncached(_few_sparse_rows, sparse_kernel_rows),
    similarity.stored_matrices: unless_uncached(_few_kernel_rows, stored_matrices),
    similarity.stored_sums: unless_uncached(_few_kernel_rows, stored_sums),
    similarity.pair_decisions: unless_uncached(_few_kernel_values, pair_decisions),
}
