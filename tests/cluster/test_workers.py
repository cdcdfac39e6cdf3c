"""What a fit asks of the cluster, and what it survives."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies
from numpy.testing import assert_allclose

import tenalgos as ta
from benchmarks.traffic import fits, per_iteration
from benchmarks.workers import two_workers
from tenalgos.core.cluster import parcel, passes, shards
from tenalgos.core.cluster.parcel import Parcel
from tenalgos.core.cluster.partitions import tasks_of
from tenalgos.io.remote_parts import Remote
from tests.cluster.splitting import blobs

X, Y = blobs(4000)
EDGES = np.random.default_rng(0).integers(300, size=(4000, 2))
ONCE = {"init_params": "random_from_data", "random_state": 0, "max_iter": 4, "tol": 0}

JOBS = {
    "k-means": lambda cut: ta.KMeans(5, init=X[:5], max_iter=6).fit(cut(X)).cluster_centers_,
    "k-means||": lambda cut: (
        ta.KMeans(5, init="k-means||", max_iter=2, random_state=0).fit(cut(X)).labels_
    ),
    "EM": lambda cut: ta.GaussianMixture(3, **ONCE).fit(cut(X)).covariances_,
    "hinge": lambda cut: ta.LinearSVC(loss="hinge", max_iter=6).fit(cut(X), cut(Y > 0)).coef_,
    "kNN": lambda cut: ta.NearestNeighbors().fit(cut(X)).kneighbors(X[:9])[1],
    "Apriori": lambda cut: [count for _, count in ta.apriori(cut(X > 0), 0.01)],
    "PageRank": lambda cut: ta.pagerank(cut(EDGES), n_iter=5).scores,
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def in_eight(values):
    return da.from_array(values, chunks=(len(values) // 8, *values.shape[1:]))


@pytest.fixture(scope="module")
def cluster():
    """This module's own, since it gets damaged. No partition moves to even out the load."""
    settings = {"scheduler.work-stealing": False, "deploy.lost-worker-timeout": "10 minutes"}
    settings = {f"distributed.{name}": value for name, value in settings.items()}
    with dask.config.set(settings), two_workers(silence_logs=50) as cluster:
        yield cluster


@pytest.fixture
def client(client):
    client.wait_for_workers(2, timeout=60)
    return client


@pytest.mark.parametrize(
    ("name", "doomed_pass"),
    [("k-means||", 17), ("EM", 7), ("hinge", 18), ("kNN", 4), ("Apriori", 10), ("PageRank", 12)],
)
def test_a_killed_worker_costs_time_only(name, doomed_pass, client, monkeypatch):
    pids, compute, held = client.run(os.getpid), passes.computed, []

    def compute_while_one_dies(tasks):
        held.append(client.has_what())
        if len(held) == doomed_pass:
            os.kill(pids[max(held[-1], key=lambda worker: len(held[-1][worker]))], signal.SIGKILL)
        return compute(tasks)

    monkeypatch.setattr(passes, "computed", compute_while_one_dies)
    found = np.asarray(JOBS[name](in_eight))
    assert len(held) >= doomed_pass
    assert set(client.nthreads()) != set(pids)
    assert_allclose(found, JOBS[name](np.asarray), rtol=1e-8)


@pytest.mark.parametrize("name", ["k-means", "EM", "LinearSVC", "PageRank"])
def test_traffic_does_not_grow_with_the_rows(name, client):
    few, many = (
        per_iteration(client, fits(n_rows, 4, d=4, k=32, n_nodes=100)[name], 1, 5)
        for n_rows in (4000, 1_000_000)
    )
    assert few > 1000
    assert (
        many < few + 200_000
    )  # which allows for heartbeats, and is a fifth of a byte for each row


def test_a_fit_leaves_only_its_labels_on_the_workers(client):
    model = ta.KMeans(3, init=X[:3], max_iter=3).fit(in_eight(X))

    def wait_until_held(count):
        deadline = time.monotonic() + 60
        while (held := sum(map(len, client.has_what().values()))) != count:
            assert time.monotonic() < deadline, held
            gc.collect()
            time.sleep(0.05)

    wait_until_held(8)
    del model
    wait_until_held(0)


def test_workers_that_are_short_of_memory_open_their_shards_for_each_pass(client, monkeypatch):
    expected = [JOBS[name](np.asarray) for name in ("k-means", "hinge", "Apriori")]
    monkeypatch.setattr(shards, "_SPILLED_ABOVE", 0)
    for name, values in zip(("k-means", "hinge", "Apriori"), expected, strict=True):
        assert_allclose(JOBS[name](in_eight), values, rtol=1e-8)


def test_a_scheduler_needs_no_backend(monkeypatch):
    """It unpickles the graph, and pickles each task again for its worker."""
    ops = ta.get_backend("jax")
    with ops.scope():
        sent = pickle.dumps(Parcel((ops, ops.from_host(np.array([1 + 1e-12])))))
    with monkeypatch.context() as patch:
        patch.setattr(parcel, "_local_backend", None)
        passed_on = pickle.dumps(pickle.loads(sent))
    arrived_ops, array = pickle.loads(passed_on).value
    assert (arrived_ops, array.tolist()) == (ops, [1 + 1e-12])


def test_a_task_is_the_same_however_often_it_is_passed_on():
    """A scheduler that still knows a task by its name can fail on another of that name."""
    table = Remote.of(in_eight(X))
    rows = table.map(np.asarray).whole()
    labels = ta.KMeans(2, init=X[:2]).fit(X).predict(rows)
    first, second = (dict(tasks_of(array)[0].dask) for array in (rows, labels == 1))
    needs = [{key: get_dependencies(graph, key) for key in graph} for graph in (first, second)]
    assert needs[0].items() <= needs[1].items()


def test_parts_are_fetched_with_their_own_tasks_only():
    def scheduler(expression, keys, **options):
        sizes.append(len(graph := expression.__dask_graph__()))
        return dask.get(graph, keys)

    sizes = []
    with dask.config.set(scheduler=scheduler):
        parts = list(Remote.of(da.from_array(X, chunks=(100, -1))))
    assert len(parts) == len(sizes) == 40
    assert max(sizes) < 10
