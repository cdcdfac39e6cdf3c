"""SciPy sparse input, which a backend may keep sparse or make dense a block at a time."""

import numpy as np
from scipy import sparse

from tenalgos.algorithms.kmeans import KMeans
from tenalgos.algorithms.knn import NearestNeighbors
from tenalgos.conformance import reference
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_nearest,
    has_float64,
    held,
    in_uneven_blocks,
    require,
)
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import as_probes
from tenalgos.core.sparse_rows import entries_on
from tenalgos.core.transfer import to_host
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.segments import entry_sums
from tenalgos.kernels.stored_keys import exact_keys, floors_of


def _word_counts(ops: Backend) -> HostArray:
    """Mostly rows with no word in common, so ties; also empty rows, copies and near-copies."""
    random = np.random.default_rng(0)
    counts = np.zeros((130, 400))
    counts[np.arange(130)[:, None], random.integers(0, 400, (130, 3))] = [0.1, 0.2, 0.7]
    counts[[4, 50]], counts[10:14], counts[20:30, 7] = 0, counts[9], 1e6
    return held(ops, counts)


@case(entry_sums, each=[1, 2])
def stored_keys_are_exact_and_above_their_floors(ops: Backend, p: int) -> None:
    X = _word_counts(ops)[:60]
    X[::3] *= -1
    X[7, ::9] = held(ops, np.random.default_rng(0).normal(size=45))
    stored, dtype = sparse.csr_array(X), ops.wide
    entries = entries_on(ops, stored.data, stored.indices, stored.indptr, dtype)
    block = as_block(entries)._replace(length=len(X))
    probes, pairs = as_probes(ops, block), ops.arange(len(X) ** 2)
    keys = exact_keys(ops, block, pairs % len(X), probes, pairs // len(X), p=p)
    expected = reference.keys(X, X, p)
    expect_close(ops, keys, expected.ravel(), within=0)
    floors = to_host(floors_of(ops, block, probes, p=p))[: len(X), : len(X)]
    require(not has_float64(ops) or (floors <= expected).all(), "A floor is above its key.")
    expect_close(ops, floors, expected, within=1e-12, of=expected.max())


@case(each=["euclidean", "cosine", "manhattan"], heavy=True)
def sparse_neighbors_are_exact(ops: Backend, metric: str) -> None:
    X = _word_counts(ops)
    model = NearestNeighbors(metric=metric, backend=in_uneven_blocks(ops)).fit(sparse.csr_array(X))
    distances, rows = model.kneighbors(sparse.csr_array(X[:40]), 12)
    expected = reference.distances(X[:40], X, metric)
    expect_nearest(ops, rows, reference.keys(X[:40], X) if metric == "euclidean" else expected)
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
