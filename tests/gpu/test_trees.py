"""The tree programs on what the light conformance cases are too small to reach."""

import numpy as np
import pytest

from tenalgos.algorithms.trees.tree import Splits
from tenalgos.conformance import CASES
from tenalgos.kernels.cases import Cases, sort_columns
from tenalgos.kernels.descent import descend
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.splits import Limits, Nodes, best_cuts
from tenalgos_cupy import tiles

from .stand_in import stand_in

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("name", ["c45", "boosted"])
def test_the_same_tree_as_the_portable_kernels(monkeypatch, name):
    monkeypatch.setitem(tiles.PARTITION, "ROWS", 128)
    ops = stand_in()
    CASES[f"every_backend_grows_the_same_tree:{name}"].run(ops)
    assert {"_descend", "_choose_cuts", "_pass_on"} <= set(ops.launches)


def test_a_partition_of_many_tiles(monkeypatch):
    monkeypatch.setitem(tiles.PARTITION, "ROWS", 64)
    CASES["partitions_keep_the_order:whole"].run(stand_in())


@pytest.mark.parametrize("criterion", ["squares", "entropy"])
def test_near_ties_across_many_chunks_go_to_the_lowest_cut(monkeypatch, criterion):
    """The cuts after 14 and 28 cases tie. Each feature is a tile of its own."""
    monkeypatch.setitem(tiles.CUTS, "ROWS", 4)
    ops, rows = stand_in(tile_bytes=1), np.arange(42, dtype=np.int32)
    labels, weights = np.int32([rows // 14 == 1]), 1 + 1e-13 * rows
    cases = Cases(rows, weights, 0 * rows, 42)
    lists = sort_columns(ops, np.c_[rows, -1.0 * rows], 42)
    nodes = Nodes(np.int32([0, 42]), np.array([42.0]), np.array([[2, 1]]) / 3, np.zeros(1))
    level = cases, lists, labels, nodes, Limits(), np.ones((2, 1), bool)
    with ops.scope():
        cuts = best_cuts(ops, *level, criterion=criterion, missing="right")
    assert ops.launches["_choose_cuts"] == 2
    assert (cuts.position.tolist(), cuts.n_cuts.tolist()) == ([[13]] * 2, [[41]] * 2)


def test_descent_of_a_row_past_two_billion_elements(tmp_path):
    X = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2**29 + 1, 4))
    X[-1] = 3
    ops, stump = stand_in(), Splits(*(np.array([n]) for n in (2, 1.5, 2, 0, False, 0.0)))
    cases = Cases(np.int32([0, len(X) - 1]), None, np.int32([0, 0]), 2)
    assert descend(ops, as_block(X), stump.tests(ops, np.array([1]), 3), cases).tolist() == [1, 2]
