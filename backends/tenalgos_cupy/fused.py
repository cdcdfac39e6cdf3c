"""Which kernels have a Triton replacement."""

from tenalgos.core import block, survey
from tenalgos.core.backend import Kernel
from tenalgos.kernels import cases, classes, clusters, distance, primitives
from tenalgos.kernels import descent as portable_descent
from tenalgos.kernels import edges as portable_edges
from tenalgos.kernels import gaussian as portable_gaussian
from tenalgos.kernels import itemsets as portable_itemsets
from tenalgos.kernels import margins as portable_margins
from tenalgos.kernels import posterior as portable_posterior
from tenalgos.kernels import shortlist as portable_shortlist
from tenalgos.kernels import similarity as portable_similarity
from tenalgos.kernels import smo as portable_smo
from tenalgos.kernels import splits as portable_splits
from tenalgos_cupy import (
    cells,
    descent,
    edges,
    gaussian,
    itemsets,
    keys,
    linear,
    margins,
    moments,
    partition,
    posterior,
    selection,
    shortlist,
    similarity,
    smo,
    splits,
    totals,
)

FUSED: dict[Kernel, Kernel] = {
    portable_shortlist.guess_centers: shortlist.guess_centers,
    portable_shortlist.group_floors: shortlist.group_floors,
    survey.cell_range: cells.cell_range,
    block.largest_magnitude: cells.largest_magnitude,
    primitives.scatter_add: totals.scatter_add,
    primitives.smallest: selection.smallest,
    distance.pair_keys: keys.pair_keys,
    distance.all_keys: keys.all_keys,
    block.inverse_norms: keys.inverse_norms,
    clusters.closest_keys: keys.closest_keys,
    clusters.candidate_gains: keys.candidate_gains,
    clusters.cluster_totals: totals.cluster_totals,
    portable_gaussian.gaussian_scores: gaussian.gaussian_scores,
    portable_gaussian.em_statistics: moments.em_statistics,
    portable_posterior.summarize: posterior.summarize,
    classes.linear_scores: linear.linear_scores,
    classes.sparse_scores: linear.sparse_scores,
    classes.class_moments: totals.class_moments,
    classes.class_sums: totals.class_sums,
    portable_descent.descend: descent.descend,
    portable_splits.best_cuts: splits.best_cuts,
    cases.partition: partition.partition,
    portable_similarity.kernel_matrices: similarity.kernel_matrices,
    portable_similarity.kernel_sums: similarity.kernel_sums,
    portable_similarity.pair_decisions: similarity.pair_decisions,
    portable_margins.column_sums: margins.column_sums,
    portable_margins.gram_matrix: margins.gram_matrix,
    portable_edges.spread: edges.spread,
    portable_itemsets.support_counts: itemsets.support_counts,
    portable_itemsets.pair_counts: itemsets.pair_counts,
    portable_smo.optimize_pairs: smo.optimize_pairs,
}
