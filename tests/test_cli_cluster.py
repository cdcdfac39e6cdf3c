"""The commands on a cluster of two worker processes give what they give alone."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal

import tenalgos as ta
from tenalgos.cli import scheduler
from tenalgos.io import parquet_pieces
from tests.test_cli import error, fields, run
from tests.test_parquet_folders import BASKETS, numbered, save
from tests.test_parts import assert_same_report, cut


@pytest.fixture
def there(cluster):
    return f"--scheduler {cluster.scheduler_address}"


def environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def trees(seed, n_rows):
    random = np.random.default_rng(seed)
    size, tree = random.normal(size=n_rows), random.choice(["oak", "ash", "elm"], n_rows)
    grows = size + (tree == "oak") + random.normal(0, 0.5, n_rows) > 0.3
    columns = {"id": np.arange(n_rows), "grows": np.where(grows, "yes", "no"), "tree": tree}
    columns |= {"size": 1e3 * size, "age": random.integers(90, size=n_rows), "void": None}
    notes = np.where(grows, "tall tree", "small tree")
    return pd.DataFrame(columns).assign(name=[f"no. {i}" for i in range(n_rows)], note=notes)


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    """One file has the only yews, gaps in whole numbers and a class; one has no label at all."""
    monkeypatch.chdir(tmp_path)
    one, unlabelled, empty, last = cut(trees(0, 300), [200, 203, 203])
    last = last.assign(age=last["age"].where(last["age"] > 5))
    last.loc[[210, 220], "tree"], last.loc[[230, 240], "tree"] = "yew", ["OAK", None]
    last.loc[250:255, "grows"] = "maybe"
    save("trees", numbered(one, unlabelled.assign(grows=None, tree=None), empty, last))
    test = trees(1, 60)
    test.loc[58, ["tree", "grows"]], test.loc[5, ["size", "grows"]] = ["fir", "never"], [None, "No"]
    save("test", numbered(*cut(test, [20])))
    test.to_csv("test.csv", index=False)


def both(command, there, rel=1e-6, but=()):
    """The same report, warnings and rows of results."""
    ways = {"alone": "", "there": there}
    runs = [run(f"{command} {way} --out {name}.csv --json") for name, way in ways.items()]
    assert runs[1].stderr == runs[0].stderr
    alone, found = (json.loads(result.stdout) for result in runs)
    assert_same_report(found, alone | {name: found[name] for name in but}, rel)
    assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("alone.csv"))
    return found


@pytest.mark.parametrize(
    "command",
    [
        "nb trees --label grows --test test",
        "nb trees --label grows --text note --test test.csv",
        "knn trees --label grows --drop-missing --test test.csv",
        "knn trees --label size --task regress --seed 3",
        "svm trees --label grows --solver primal --tol 1e-9 --scale minmax",
        "kmeans trees --k 3 --init random --n-init 1 --label grows",
        "gmm trees --k 1 --drop-missing",
    ],
)
def test_a_cluster_gives_the_same_result_and_the_same_model(command, there):
    found = both(f"{command} --save model", there, but=["iterations"] * ("svm" in command))
    assert found["left_out"][:3] == ["void", "name", "id"]
    fields(f"{command} --save alone")
    ours, theirs = (run(f"predict {model} test").stdout for model in ("model", "alone"))
    assert ours.splitlines()[-22:] == theirs.splitlines()[-22:] != []


@pytest.mark.parametrize("command", ["c45", "svm", "knn"])
def test_any_saved_model_predicts_there(command, there):
    fields(f"{command} trees --label grows --save model")
    assert both("predict model test", there)["unseen_labels"] == ["never"]
    assert len(fields(f"predict model test {there}")["predictions"]) == 60


def test_one_file_is_cut_between_its_row_groups(there, monkeypatch):
    monkeypatch.setattr(parquet_pieces, "_PIECE_BYTES", 1)
    table = trees(0, 90)[["size", "age"]].set_axis([0, 1], axis=1)
    table.to_parquet("one.parquet", row_group_size=40)
    assert parquet_pieces.pieces_of(Path("one.parquet"), True)[1].lengths == [40, 40, 10]
    ta.save(ta.KMeans(2).fit(table), "model")
    both("predict model one.parquet", there)


def test_the_report_names_the_start_and_a_picture_is_drawn(there):
    assert "k-means||, since" in run(f"kmeans trees --k 2 --plot picture.svg {there}").stdout
    assert "300 rows" in Path("picture.svg").read_text()


@pytest.mark.parametrize("form", BASKETS)
def test_apriori(form, there):
    save("t", numbered(*BASKETS[form]))
    found = both("apriori t --min-count 1 --min-confidence 0.1", there)
    assert (found["baskets"], found["items"], found["rules"]) == (3, 2, 2)


@pytest.mark.parametrize("kind", [int, str])
def test_pagerank(kind, there):
    edges = pd.DataFrame(np.random.default_rng(0).integers(1, 30, (200, 3)))
    edges.columns = ["src", "dst", "weight"]
    save("t", numbered(*cut(edges.astype({"src": kind, "dst": kind}), [3, 150])))
    assert both("pagerank t --restart 7", there, but=["error"])["edges"] == 200
    assert "not among the nodes" in error(f"pagerank t --restart 99 {there}")


def test_a_fault_in_a_late_file_is_named_as_without_a_cluster(there):
    save("t", numbered({"x": [1.0, 2.0]}, {"x": [3, np.inf]}, *[{"x": [1]}] * 9))
    command = [sys.executable, "-m", "tenalgos", "kmeans", "t", *there.split()]
    printed = subprocess.run(command, capture_output=True, text=True, env=environment()).stderr
    assert "infinite in data row 4" in printed == error("kmeans t") + "\n"


@pytest.mark.parametrize("command", ["cart", "c45", "adaboost", "svm", "compare"])
def test_some_models_fit_in_memory_only(command, there):
    assert "fit in memory only" in error(f"{command} trees --label grows {there}")


@pytest.mark.parametrize(
    ("file", "message"),
    [("test.csv", "needs a Parquet"), ("sample:iris", "needs a Parquet"), ("absent", "No such")],
)
def test_workers_read_only_parquet(file, message, there):
    assert message in error(f"kmeans {file} {there}")


@pytest.mark.parametrize("address", ["''", "8786", "host", "http://127.0.0.1:1", "host:99999"])
def test_a_malformed_address(address):
    assert "is no address" in error(f"kmeans trees --scheduler {address}")


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr(scheduler, "_PATIENCE", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"no Dask scheduler answers at {address}" in error(
            f"kmeans trees --scheduler {address}"
        )


def test_a_cluster_without_workers(monkeypatch):
    monkeypatch.setattr(scheduler, "_PATIENCE", 1)
    http = {"dashboard_address": "127.0.0.1:0"}  # even without a dashboard, it would take 8787
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=http
    ) as idle:
        assert "has no workers" in error(f"kmeans trees --scheduler {idle.scheduler_address}")


@pytest.mark.skipif(not os.access("/proc/self/cwd", os.R_OK), reason="needs Linux")
def test_a_folder_that_the_workers_cannot_see(there):
    """They have another working folder, so for them this path leads nowhere."""
    assert "cannot see /proc/self/cwd/trees" in error(f"kmeans /proc/self/cwd/trees {there}")


def test_without_dask_the_extra_is_named(there, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "tenalgos[dask]" in error(f"kmeans trees {there}")


def test_dask_is_not_imported_without_a_scheduler():
    code = (
        "import sys; from tenalgos.cli import app\n"
        "for line in 'kmeans --help', 'kmeans trees': app(line.split(), standalone_mode=False)\n"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=environment())
