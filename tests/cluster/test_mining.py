import dask.bag as db
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tenalgos as ta
from tenalgos.conformance.mining_cases import frequent
from tests.cluster.splitting import table, uneven, unknown

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(0)
FLAGS = RANDOM.random((1000, 9)) < np.linspace(0.1, 0.7, 9)
FLAGS[:-100, 0] = False  # an item of the last partition alone
EDGES = RANDOM.integers(60, size=(1000, 2)) ** 2
WEIGHTS = np.where(np.arange(1000) < 300, 5.0, RANDOM.random(1000))  # equal in some partitions


def brute_force(flags, least):
    masks = (np.arange(1, 2 ** flags.shape[1])[:, None] >> np.arange(flags.shape[1])) % 2 > 0
    counts = {frozenset(np.flatnonzero(m).tolist()): flags[:, m].all(axis=1).sum() for m in masks}
    return {items: count for items, count in counts.items() if count >= least}


@pytest.mark.parametrize(
    "baskets",
    [
        unknown(FLAGS),
        table(FLAGS),
        uneven(sparse.csr_array(FLAGS)),
        db.from_sequence([np.flatnonzero(row).tolist() for row in FLAGS], npartitions=7),
    ],
    ids=["array", "table", "sparse", "bag"],
)
def test_itemsets_are_brute_forces(baskets):
    assert dict(ta.apriori(baskets, 0.003)) == brute_force(FLAGS, 3)


@pytest.mark.parametrize(("n_items", "n_baskets"), [(3000, 2000), (200, 20_000)])
def test_pairs_of_many_items(n_items, n_baskets):
    items = np.random.default_rng(0).integers(n_items, size=(n_baskets, 2))
    baskets = [[f"item {i}" for i in (a, b, a // 2)] for a, b in items] + [[]] * 3000
    expected = ta.apriori(baskets, min_count=2)
    assert max(len(items) for items, _ in expected) > 1
    assert list(ta.apriori(db.from_sequence(baskets, npartitions=5), min_count=2)) == list(expected)


@pytest.mark.parametrize("rest", [[0, 1, 2], [0, 1, 1, 0], []])
def test_one_partition_may_look_like_flags(rest):
    baskets = [[0, 1, 1], [1, 0, 0], rest, rest]
    found = ta.apriori(db.from_sequence(baskets, npartitions=2), min_count=2)
    assert dict(found) == frequent(baskets, least=2, longest=3)


@pytest.mark.parametrize("rows", [[[0, 0, 0], [1, 1, 1]], [[None, None], [True, False]]])
def test_flags_in_every_partition_are_refused(rows):
    with pytest.raises(ValueError, match=r"^The baskets are rows of 0 and 1"):
        ta.apriori(db.from_sequence(rows, npartitions=2), 0.5)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("scale", [1, 1e300])
def test_pagerank_is_networkxs(directed, scale):
    frame = pd.DataFrame(EDGES.astype(str), columns=["source", "target"]).assign(weight=WEIGHTS)
    network = nx.MultiDiGraph() if directed else nx.MultiGraph()
    network.add_weighted_edges_from(frame.itertuples(index=False))
    expected = pd.Series(nx.pagerank(network, tol=1e-14, max_iter=1000))
    found = ta.pagerank(table(frame.assign(weight=WEIGHTS * scale)), directed=directed)
    assert found.converged
    assert (found.to_pandas() - expected).abs().sum(skipna=False) < 1e-8


def test_pagerank_with_listed_nodes_weights_and_restarts():
    options = {"nodes": range(3600, -1, -1), "personalization": [{1: 1}, {4: 1, 2: 1}], "n_iter": 4}
    expected = ta.pagerank(EDGES, weights=WEIGHTS, **options)
    found = ta.pagerank(unknown(EDGES), weights=uneven(WEIGHTS), **options)
    assert found.nodes.tolist() == expected.nodes.tolist()
    assert_allclose(found.scores, expected.scores, 1e-12)


def test_no_edges():
    assert ta.pagerank(uneven(EDGES[:0]), nodes=[1, 2]).scores.tolist() == [0.5, 0.5]
