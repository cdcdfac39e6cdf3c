"""Two one-thread Dask workers beside two threads in one process, and beside dask-ml.

Run `python -m benchmarks.cluster`. The data is on the workers before any clock starts.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, wait

import tenalgos as ta
from benchmarks import measure
from benchmarks.workers import two_workers
from benchmarks.workload import noise, squared_distances

_BLOCKS = 8


class Job(NamedTuple):
    """`ours(X, y)` gives an array, which must be the same on the cluster."""

    ours: Callable[[Any, Any], Any]
    dask_ml: Callable[[Any], Any] | None = None


def _jobs(X: Any) -> dict[str, Job]:
    k = 256
    given = {"n_clusters": k, "init": X[:k].copy(), "max_iter": 10, "tol": 0}
    drawn = {"n_clusters": k, "init": "k-means||", "max_iter": 10, "tol": 0, "random_state": 0}
    mixture = {"init_params": "random_from_data", "max_iter": 5, "tol": 0, "random_state": 0}

    def kmeans(options: dict[str, Any]) -> Job:
        def theirs(X: Any) -> Any:
            return import_module("dask_ml.cluster").KMeans(**options).fit(X).cluster_centers_

        return Job(lambda X, _: ta.KMeans(**options).fit(X).cluster_centers_, theirs)

    return {
        "k-means, k=256, 10 iterations from a given start": kmeans(given),
        "The same from k-means\\|\\|": kmeans(drawn),
        "EM, k=16, diagonal, 5 iterations": Job(
            lambda X, _: ta.GaussianMixture(16, covariance_type="diag", **mixture).fit(X).means_
        ),
        "Gaussian naive Bayes": Job(lambda X, y: ta.GaussianNB().fit(X, y).var_),
        "LinearSVC": Job(lambda X, y: ta.LinearSVC().fit(X, y).coef_),
        "kNN, k=10, fit and 1,024 queries": Job(
            lambda rows, _: ta.NearestNeighbors().fit(rows).kneighbors(X[:1024], 10)[1]
        ),
    }


def _placed(client: Client, array: Any) -> Any:
    """Even shares of the blocks on each worker."""
    workers = sorted(client.nthreads())
    blocks = [
        da.from_delayed(client.scatter(block, workers[i % len(workers)]), block.shape, block.dtype)
        for i, block in enumerate(np.array_split(array, _BLOCKS))
    ]
    wait(placed := da.concatenate(blocks).persist())
    return placed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--only", default="", help="run the jobs whose name has this text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="skip dask-ml, which takes minutes")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*did not converge")
    X = noise(options.rows, 64)
    y = (X[:, :8].sum(axis=1) + noise(len(X), seed=1) > 0).astype(np.int8)
    with two_workers() as workers, Client(workers) as client:
        spread = _placed(client, X), _placed(client, y)
        print(ta.get_backend("numpy").describe())
        print("| Work | Cluster | In process | Share | dask-ml | Ratio |\n" + "|---" * 6 + "|")
        for name, job in _jobs(X).items():
            if options.only not in name:
                continue
            runs = {"tenalgos": partial(job.ours, *spread), "local": partial(job.ours, X, y)}
            times, answers = measure.race(runs, options.rounds)
            np.testing.assert_allclose(answers["tenalgos"], answers["local"], 1e-3, 1e-4)
            ours, own, peer = times["tenalgos"], times["local"], ["", ""]
            if job.dask_ml and find_spec("dask_ml") and not options.no_peer:
                theirs, centers = measure.seconds(partial(job.dask_ml, spread[0]))
                inertias = [
                    squared_distances(X[::200], each).min(axis=1).sum()
                    for each in (answers["tenalgos"], centers)
                ]
                assert inertias[0] <= 1.01 * inertias[1], "dask-ml has a lower inertia."
                peer = [f"{theirs:.3g}", f"{theirs / ours:.1f}x"]
            cells = name, f"{ours:.3g}", f"{own:.3g}", f"{own / ours:.0%}", *peer
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
