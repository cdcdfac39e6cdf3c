"""SciPy sparse input, which a backend may keep sparse or make dense a block at a time."""

import numpy as np
from scipy import sparse

from tenalgos.algorithms.kmeans import KMeans
from tenalgos.algorithms.knn import NearestNeighbors
from tenalgos.conformance import reference
from tenalgos.conformance.case import case, expect_close, expect_nearest, held, in_uneven_blocks
from tenalgos.core.backend import Backend, HostArray


def _word_counts(ops: Backend) -> HostArray:
    """Mostly rows with no word in common, so ties; also empty rows, copies and near-copies."""
    random = np.random.default_rng(0)
    counts = np.zeros((130, 400))
    counts[np.arange(130)[:, None], random.integers(0, 400, (130, 3))] = [0.1, 0.2, 0.7]
    counts[[4, 50]], counts[10:14], counts[20:30, 7] = 0, counts[9], 1e6
    return held(ops, counts)


@case(each=["euclidean", "cosine"], heavy=True)
def sparse_neighbors_are_exact(ops: Backend, metric: str) -> None:
    X = _word_counts(ops)
    model = NearestNeighbors(metric=metric, backend=in_uneven_blocks(ops)).fit(sparse.csr_array(X))
    distances, rows = model.kneighbors(sparse.csr_array(X[:40]), 12)
    expected = reference.distances(X[:40], X, metric)
    expect_nearest(ops, rows, expected if metric == "cosine" else reference.keys(X[:40], X))
    expect_close(ops, distances, np.sort(expected, axis=1)[:, :12], within=1e-15)


@case(each=["euclidean", "cosine"], heavy=True)
def sparse_kmeans_is_exact(ops: Backend, metric: str) -> None:
    X = _word_counts(ops)
    weights, rows = np.arange(len(X)) % 3, sparse.csr_array(X)
    model = KMeans(6, metric=metric, max_iter=2, random_state=0, backend=ops).fit(
        rows, None, weights
    )
    distances = reference.distances(X, model.cluster_centers_, metric)
    keys = distances if metric == "cosine" else reference.keys(X, model.cluster_centers_)
    expect_nearest(ops, model.labels_[:, None], keys)
    expect_close(ops, model.inertia_, weights @ keys.min(axis=1), within=1e-11)
    expect_close(ops, model.transform(rows), distances, within=1e-10)
