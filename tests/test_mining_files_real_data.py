"""The public basket and edge files, untouched."""

import gzip

import numpy as np
import pytest

import tenalgos as ta
from tests import test_real_data
from tests.test_cli import fields

DATA, pytestmark = test_real_data.DATA, test_real_data.pytestmark


@pytest.mark.parametrize(
    ("name", "n_baskets", "n_items"),
    [
        ("retail.dat.gz", 88_162, 16_470),
        ("chess.dat", 3_196, 75),
        ("mushroom.dat", 8_124, 119),
        ("T10I4D100K.dat.gz", 100_000, 870),
        ("groceries.csv", 9_835, 169),
    ],
)
def test_baskets(name, n_baskets, n_items):
    path = DATA / "baskets" / name
    baskets = ta.read_baskets(path)
    assert (len(baskets), len(baskets.items)) == (n_baskets, n_items)
    sep, kind = (",", str.strip) if name.endswith(".csv") else (None, int)
    with (gzip.open if name.endswith(".gz") else open)(path, "rt") as lines:
        assert list(baskets) == [[*map(kind, line.split(sep))] for line in lines]


@pytest.mark.parametrize(
    ("name", "n_nodes", "n_edges", "n_dangling"),
    [
        ("wiki-Vote.txt.gz", 7_115, 103_689, 1_005),
        ("soc-Slashdot0902.txt.gz", 82_168, 948_464, 3_727),
    ],
)
def test_snap_graphs(name, n_nodes, n_edges, n_dangling):
    edges = ta.read_edges(DATA / "graphs" / name)
    assert (len(np.unique(edges)), len(edges)) == (n_nodes, n_edges)
    assert n_nodes - edges["source"].nunique() == n_dangling
    np.testing.assert_array_equal(edges, np.loadtxt(DATA / "graphs" / name, int))


@pytest.mark.parametrize(
    ("kind", "options", "sizes"),
    [("directed", "", (10, 17)), ("undirected", "--undirected", (9, 12))],
)
def test_ldbc_examples_through_the_command(kind, options, sizes):
    stem = DATA / "graphs/ldbc" / f"example-{kind}"
    result = fields(f"pagerank '{stem}.e' --unweighted --iterations 2 {options}")
    assert (result["nodes"], result["edges"]) == sizes
    found = {each["node"]: each["score"] for each in result["top"]}
    assert found == pytest.approx(dict(np.loadtxt(f"{stem}-PR").tolist()), rel=1e-12)


@pytest.mark.parametrize("name", ["pr-dir-input", "pr-undir-input"])
def test_adjacency_lists_do_not_pass_for_edges(name):
    with pytest.raises(ValueError, match=r"line \d+ has \d+ cells"):
        ta.read_edges(DATA / "graphs/ldbc" / name)
