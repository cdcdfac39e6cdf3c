"""PageRank against a dense solve, NetworkX, igraph and the LDBC's validation cases."""

import tracemalloc

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import tenalgos as ta
from tenalgos.algorithms.pagerank.graph import as_graph
from tenalgos.algorithms.pagerank.links import Links
from tenalgos.conformance import variants
from tenalgos.conformance.mining_cases import solved

NODES = st.integers(0, 11)
EDGES = st.lists(st.tuples(NODES, NODES, st.sampled_from([0, 1e-3, 1, 1, 40])), min_size=1)
PAIRS, WEIGHTS = np.array([[0, 1], [1, 2], [3, 2], [2, 2], [0, 3], [0, 1]]), np.arange(1.0, 7)
EVEN = np.full(4, 0.25)
LETTERS = pd.DataFrame(np.array(list("abcd"))[PAIRS], columns=["from", "to"])


def assert_within(scores, expected, tol=1e-8):
    assert np.abs(np.asarray(scores) - expected).sum(axis=-1).max() <= tol


@pytest.mark.parametrize("options", [{}, {"n_iter": 9}])
def test_errors_bound_the_scores_after_each_pass(options):
    found, truth = ta.pagerank(PAIRS, **options), solved(PAIRS, np.ones(6), EVEN, 0.85)
    assert (len(found.errors), found.errors[-1]) == (found.n_iter, found.error)
    for n_iter, error in enumerate(found.errors[:6], 1):
        shorter = ta.pagerank(PAIRS, n_iter=n_iter)
        assert error == pytest.approx(shorter.error)
        assert_within(shorter.scores, truth, error)


@settings(max_examples=150)
@given(
    EDGES,
    st.sampled_from([0, 0.3, 0.85, 0.99]),
    st.sampled_from([0.1, 1e-4, 1e-11]),
    st.lists(st.sets(NODES, min_size=1), min_size=1, max_size=4),
    st.sampled_from(variants("numpy")),
)
def test_the_error_is_within_its_bound(edges, damping, tol, restarts, ops):
    pairs, weights = np.array(edges)[:, :2].astype(int), np.array(edges)[:, 2]
    options = {"weights": weights, "nodes": range(12), "start": {3: 1}, "backend": ops}
    wanted = [dict.fromkeys(nodes, 2) for nodes in restarts]
    found = ta.pagerank(pairs, damping, tol, personalization=wanted, **options)
    vectors = [np.isin(range(12), [*nodes]) / len(nodes) for nodes in restarts]
    assert found.converged
    assert found.error <= tol
    assert_within(found.scores, [solved(pairs, weights, v, damping) for v in vectors], found.error)
    assert found.scores.min() >= 0
    assert_within(found.scores.sum(axis=1), 1, 1e-14)


FORMS = {
    "array": (PAIRS.astype(np.uint8), {"weights": WEIGHTS}),
    "floats": (PAIRS * 1.0, {"weights": WEIGHTS.tolist()}),
    "far apart": (PAIRS.astype(np.uint64) * 2**62, {"weights": WEIGHTS}),
    "tuples": ([((a, "x"), (b, "x")) for a, b in PAIRS], {"weights": WEIGHTS}),
    "generator": (map(tuple, PAIRS.tolist()), {"weights": pd.Series(WEIGHTS)}),
    "frame": (LETTERS.assign(weight=WEIGHTS), {"nodes": list("abcd")}),
    "categories": (
        LETTERS.astype("category").assign(w=WEIGHTS),
        {"weights": "w", "nodes": [*"abcd"]},
    ),
    "named": (pd.DataFrame({"target": PAIRS[:, 1], "weight": WEIGHTS, "source": PAIRS[:, 0]}), {}),
    "matrix": (sparse.coo_matrix((WEIGHTS, PAIRS.T), (4, 4)), {}),
    "reversed": (
        LETTERS.iloc[:, ::-1].set_axis(["Target", "x"], axis=1).assign(Weight=WEIGHTS),
        {"nodes": [*"abcd"]},
    ),
    "other weights": (pd.DataFrame(PAIRS).assign(weight=1), {"weights": WEIGHTS}),
    "dates": (PAIRS.astype("M8[ns]"), {"weights": WEIGHTS, "nodes": pd.to_datetime([0, 1, 2, 3])}),
    "bytes": (PAIRS.astype("S1"), {"weights": WEIGHTS, "nodes": np.arange(4).astype("S1")}),
    "small ints": (sparse.coo_array((np.uint8(40 * WEIGHTS), PAIRS.T), (4, 4)), {}),
    "repeats": (np.repeat(PAIRS, WEIGHTS.astype(int), axis=0), {}),
    "network": (
        nx.MultiDiGraph((*e, {"weight": w}) for e, w in zip(PAIRS, WEIGHTS, strict=True)),
        {},
    ),
    "huge and tiny": (PAIRS, {"weights": WEIGHTS * np.where(PAIRS[:, 0], 1e-320, 2e307)}),
}


@pytest.mark.parametrize(("graph", "options"), FORMS.values(), ids=FORMS)
def test_every_form_of_input(graph, options):
    assert_within(ta.pagerank(graph, **options).scores, solved(PAIRS, WEIGHTS, EVEN, 0.85))


def test_scores_come_back_in_the_library_of_the_edges():
    found = ta.pagerank(jnp.asarray(PAIRS), backend="numpy")
    assert isinstance(found.scores, jnp.ndarray)
    assert_within(found.scores, solved(PAIRS, np.ones(6), EVEN, 0.85), 1e-6)


def test_an_undirected_graph_ranks_as_in_networkx():
    network = nx.les_miserables_graph()
    network.add_edge("Valjean", "Valjean", weight=9)
    network.add_node("nobody")
    expected, nodes = pd.Series(nx.pagerank(network, tol=1e-14, max_iter=999)), list(network)
    matrix = nx.to_scipy_sparse_array(network)
    for graph in (network, nx.to_pandas_edgelist(network), matrix, sparse.triu(matrix)):
        found = ta.pagerank(graph, nodes=nodes, directed=graph is network)
        assert_within(found.to_pandas()[nodes], expected.to_numpy())
    plain = nx.pagerank(network, weight=None, tol=1e-14, max_iter=999)
    for graph in (network, matrix):
        assert_within(ta.pagerank(graph, weights=False).scores, list(plain.values()))


def test_symmetry_is_that_of_the_weights_in_use():
    matrix = sparse.csr_array([[1, 1, 0], [2, 0, 1], [0, 1, 0]])
    found = ta.pagerank(matrix, weights=False, directed=False)
    assert_within(found.scores, ta.pagerank(matrix != 0).scores)


@pytest.mark.filterwarnings("ignore:.*rounding allows no less")
@pytest.mark.parametrize(("damping", "tol"), [(0.85, 1e-8), (0.85, 1e-12), (0.999, 1e-8)])
def test_the_bound_allows_for_the_long_sum_of_a_hub(numpy_ops, damping, tol):
    n = 300_000
    found = ta.pagerank(np.c_[np.arange(n), np.zeros(n, int)], damping, tol, backend=numpy_ops)
    assert_within(found.scores, (1 - damping) / n + damping * (np.arange(n) == 0), found.error)
    assert found.n_iter < 100
    assert found.converged == (found.error <= tol)


def test_the_bound_counts_the_edges_into_a_hub(numpy_ops):
    n = 1000
    links = Links(numpy_ops, as_graph(np.c_[np.arange(n), np.zeros(n, int)], None, None, True), n)
    links.followed(np.ones((1, n)))
    assert links.degrees.tolist() == [n + 1] + [1] * (n - 1)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_graph_too_wide_for_the_cache(numpy_ops, is_weighted):
    """One node has a third of the edges, and the last quarter of the nodes have none."""
    random, n, m = np.random.default_rng(0), 2**20 + 3, 2**21 + 9
    sources, targets = random.integers(3 * n // 4, size=(2, m))
    targets[::3] = 70_000
    weights = random.random(m) if is_weighted else np.ones(m)
    graph = as_graph(np.c_[sources, targets], weights, range(n), True)
    shares = weights / np.bincount(sources, weights)[sources]
    scores = random.random((2, n))
    expected = [np.bincount(targets, shares * row[sources], n) for row in scores]
    np.testing.assert_allclose(Links(numpy_ops, graph, n).followed(scores), expected, rtol=1e-10)


def test_threads_share_a_batch_of_rankings(numpy_ops):
    random, n = np.random.default_rng(0), 200
    pairs, restarts = random.integers(n, size=(140_000, 2)), random.dirichlet(np.ones(n), 5)
    found = ta.pagerank(pairs, personalization=restarts, backend=numpy_ops)
    assert_within(found.scores, [solved(pairs, 1, restart, 0.85) for restart in restarts])


def test_an_array_of_edges_is_coded_in_one_copy(numpy_ops):
    pairs = np.random.default_rng(0).integers(1000, size=(2_000_000, 2), dtype=np.int32)
    ta.pagerank(pairs, backend=numpy_ops)  # compiling takes memory too
    tracemalloc.start()
    try:
        ta.pagerank(pairs, backend=numpy_ops)
        assert tracemalloc.get_traced_memory()[1] < 1.8 * pairs.nbytes
    finally:
        tracemalloc.stop()


def test_a_graph_with_no_edges_has_its_restart():
    found = ta.pagerank([], nodes=["a", "b", "c"], personalization=pd.Series({"c": 3, "a": 1}))
    assert found.top() == [("c", 0.75), ("a", 0.25), ("b", 0)]


def test_ties_go_to_the_first_node():
    assert [node for node, _ in ta.pagerank([(9, 4), (4, 7), (7, 9)]).top(2)] == [4, 7]


def test_a_good_start_and_extrapolation_save_passes():
    path = sparse.diags_array([np.ones(299)] * 2, offsets=[-1, 1]) @ sparse.diags_array(
        np.arange(1.0, 301)
    )
    found = ta.pagerank(path)
    assert not ta.pagerank(path, n_iter=3 * found.n_iter // 2).converged
    assert ta.pagerank(path, start=found.scores).n_iter <= 2


@pytest.mark.parametrize(
    ("options", "message"), [({"max_iter": 2}, "raise max_iter"), ({"tol": 0}, "rounding")]
)
def test_stopping_short_is_reported(options, message):
    with pytest.warns(ConvergenceWarning, match=message):
        found = ta.pagerank(PAIRS, **options)
    assert not found.converged
    assert_within(found.scores, solved(PAIRS, np.ones(6), EVEN, 0.85), found.error)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (PAIRS, {"damping": 1}, "damping must be 0 or more and under 1"),
        (PAIRS, {"damping": -0.1}, "damping must be"),
        (PAIRS, {"tol": -1}, "tol must be"),
        (PAIRS, {"n_iter": 0}, "n_iter must be"),
        (PAIRS, {"weights": [1, 1, -2, 1, 1, 1]}, "from 3 to 2 has the weight -2"),
        (PAIRS, {"weights": [np.nan] * 6}, "has the weight nan"),
        (PAIRS, {"weights": [1]}, "one for each edge, 6"),
        (PAIRS, {"personalization": {"0": 1}}, "has '0', which is not among the nodes"),
        (PAIRS, {"personalization": {0: 0}}, "not all zero"),
        (PAIRS, {"personalization": [0, 2]}, "must map nodes to weights"),
        (PAIRS, {"personalization": pd.DataFrame(np.eye(4))}, "must map nodes to weights"),
        (PAIRS, {"weights": {(0, 1): 2}}, "give a number for each"),
        (PAIRS, {"start": [1, 1, -1, 1]}, "weights of start must be finite"),
        (PAIRS, {"nodes": range(3)}, "An edge has 3, which is not among"),
        (PAIRS, {"nodes": [0, 1, 2, 3, 3]}, "each node once"),
        (np.ones((3, 3)), {}, r"not \(edges, 2\)"),
        ([(0, 1), (1, 2, 0.5)], {}, r"Edge 1 is \(1, 2, 0.5\)"),
        (["ab"], {}, "Edge 0 is 'ab'"),
        ([("a", "b"), ("b", None)], {}, "Edge 1 has None"),
        ([], {}, "no nodes"),
        ("edges.txt", {}, "read_edges"),
        (LETTERS.set_axis(["a", "b"], axis=1).assign(year=1), {}, "keep two"),
        (LETTERS, {"weights": "w"}, "no column 'w'"),
        (nx.path_graph(3), {"weights": "w"}, "No edge has the attribute 'w'"),
        (sparse.eye_array(2, 3), {}, "must be square"),
    ],
)
def test_bad_input_is_named(graph, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ta.pagerank(graph, **options)


@pytest.fixture(params=["numpy", "jax"])
def backend(request):
    return request.param


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "n_iter"),
    [("example-directed", 2), ("example-undirected", 2), ("pr-dir", 14), ("pr-undir", 26)],
)
def test_ldbc_validation(data, name, n_iter, backend):
    folder, is_example = data / "graphs/ldbc", name.startswith("example")
    nodes, expected = np.loadtxt(folder / (f"{name}-PR" if is_example else f"{name}-output")).T
    if is_example:
        pairs = np.loadtxt(folder / f"{name}.e", usecols=(0, 1))
    else:
        lists = map(str.split, (folder / f"{name}-input").read_text().splitlines())
        pairs = [(int(line[0]), int(target)) for line in lists for target in line[1:]]
    options = {"directed": name != "example-undirected", "n_iter": n_iter, "backend": backend}
    found = ta.pagerank(pairs, nodes=nodes.astype(int), **options)
    np.testing.assert_allclose(found.scores, expected, rtol=1e-4)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["wiki-Vote", "soc-Slashdot0902"])
def test_real_graphs_rank_as_in_igraph(data, name, backend):
    import igraph

    pairs = np.loadtxt(data / f"graphs/{name}.txt.gz", int)
    nodes, codes = np.unique(pairs, return_inverse=True)
    found = ta.pagerank(pairs, backend=backend)
    np.testing.assert_array_equal(found.nodes, nodes)
    assert_within(found.scores, igraph.Graph(len(nodes), codes, directed=True).pagerank())


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("extreme", [1e-35, 1e35])
def test_an_extreme_float32_weight_costs_the_others_no_digits(backend, extreme):
    pairs, weights = np.array([[0, 1], [0, 2], [1, 0], [2, 2], [2, 0]]), [1, 3, extreme, 3, 7]
    found = ta.pagerank(pairs, tol=1e-13, weights=np.float32(weights), backend=backend)
    expected = solved(pairs, np.array(weights), np.full(3, 1 / 3), 0.85)
    assert abs(found.scores - expected).sum() <= 1e-13
