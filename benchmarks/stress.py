"""The slow stress checks, on Linux: `python -m benchmarks.stress [TRIAL ...] [--jobs NAME ...]`.

Each prints what it measured. Their quick forms are in tests/stress.
"""

import argparse
import gc
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import tenalgos as ta
from tenalgos.algorithms.pagerank.graph import Graph
from tenalgos.algorithms.pagerank.links import Links
from tests.stress import trials
from tests.stress.child import ROOT, in_child, interrupts, until_interrupted
from tests.stress.jobs import JOBS, rows

_FUSED = {"TENALGOS_KERNELS": "fused"}
_NOBODY = 65534


def _sizes(names: Sequence[str]) -> dict[str, int]:
    """Enough rows for the kernels to use several threads."""
    return {name: {"svm": 3000, "knn": 20_000}.get(name, 100_000) for name in names}


def _seconds(waits: Sequence[float]) -> str:
    return f"Ctrl-C answered in at most {max(waits):.2f} s, {len(waits)} times"


def threads(names: Sequence[str]) -> None:
    numpy = [replace(ta.get_backend("numpy"), kernels=kind) for kind in ("fused", "portable")]
    for name, n_rows in _sizes(names).items():
        trials.share_a_model(name, n_rows // 2, numpy[:1])
        trials.share_a_model(name, 500, [*numpy, "jax"])
        print(f"{name}: {trials.N_THREADS} threads give the bits of one, on NumPy and JAX at once")


def processes(names: Sequence[str]) -> None:
    for method in "fork", "spawn", "forkserver":
        in_child(trials.use_in_processes, method, _sizes(names))
        print(f"{method}: the bits of the parent")
    counts = joblib.Parallel(2)(joblib.delayed(trials.threads_at_work)() for _ in range(2))
    print(f"threads at work: {trials.threads_at_work()} alone, {counts} in joblib's two workers")


def interrupt_large(n_times: int, name: str) -> None:
    warnings.simplefilter("ignore")
    job, (X, y) = JOBS[name], rows(4_000_000, 16)
    n_fitted = 3000 if name == "svm" else 100_000
    model = job.train(X[:n_fitted], y[:n_fitted])
    before = job.answer(model, X[:999])
    for at in range(n_times):
        until_interrupted(partial(job.answer, model, X) if at % 3 else partial(job.train, X, y))
    np.testing.assert_array_equal(job.answer(model, X[:999]), before)


def ctrl_c(names: Sequence[str]) -> None:
    for name in names:
        delays = [0.3, 0.2, 0.5, 1.1, 0.1, 0.3, 2.5]
        waits, _ = interrupts(delays, interrupt_large, name)
        print(f"{name}, 4M x 16: {_seconds(waits)}")


def ctrl_c_compiling(names: Sequence[str]) -> None:
    for name in names:
        with tempfile.TemporaryDirectory() as empty:
            delays, cold = np.linspace(0.1, 2, 8), {"NUMBA_CACHE_DIR": empty, **_FUSED}
            waits, found = interrupts(delays, trials.interrupt_jobs, [name], **cold)
        np.testing.assert_allclose(found[name], JOBS[name].run(*rows(2000)), 1e-3, 1e-3)
        print(f"{name}, cold cache: {_seconds(waits)}; then the right answer")


def interrupt_reader(n_times: int, reader: str, path: str) -> None:
    read = partial(getattr(ta, reader), path)
    for _ in range(n_times):
        until_interrupted(read)


def ctrl_c_reading(names: Sequence[str]) -> None:
    cells = np.random.default_rng(0).integers(0, 10**6, (200_000, 8))
    texts = {
        "read_table": pd.DataFrame(cells / 7).to_csv(index=False, header=False),
        "read_baskets": pd.DataFrame(cells % 999).to_csv(index=False, header=False, sep=" "),
        "read_edges": pd.DataFrame(cells.reshape(-1, 2)).to_csv(index=False, header=False),
    }
    for reader, text in texts.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.txt")
            path.write_text(text * (400_000_000 // len(text)))
            waits, _ = interrupts(np.linspace(0.2, 3, 6), interrupt_reader, reader, str(path))
        print(f"{reader}, 400 MB: {_seconds(waits)}")


def timed_run(name: str) -> float:
    trials.import_everything()
    start = time.perf_counter()
    JOBS[name].run(*rows(2000))
    return round(time.perf_counter() - start, 1)


def read_only(names: Sequence[str]) -> None:
    """Permissions do not bind root, who runs the children as nobody."""
    user = _NOBODY if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for part in "tenalgos", "backends", "tests", "benchmarks":
            shutil.copytree(ROOT / part, root / part, ignore=shutil.ignore_patterns("__pycache__"))
        places = {"HOME": folder, "XDG_CACHE_HOME": folder, "NUMBA_CACHE_DIR": ""}
        run = partial(in_child, timed_run, root=root, **places)

        def set_mode(mode: int) -> None:
            for path in filter(Path.is_dir, [root, *root.rglob("*")]):
                path.chmod(mode)

        for name in names:
            set_mode(0o555)
            small, cold = run(name, user=user), run(name, user=user, **_FUSED)
            set_mode(0o755)
            run(name, **_FUSED)
            set_mode(0o555)
            filled = run(name, user=user, **_FUSED)
            print(f"{name}: small work {small} s, compiling {cold} s, cache filled {filled} s")
        set_mode(0o755)


def leaks(names: Sequence[str]) -> None:
    for name in names:
        resident = []
        with ta.use_backend(replace(ta.get_backend("numpy"), kernels="fused")):
            for fit in range(1, 1001):
                JOBS[name].run(*rows(200 + fit % 100, seed=fit))
                if fit in (200, 1000):
                    gc.collect()
                    resident.append(trials.memory_bytes("VmRSS") / 1e6)
        print(f"{name}: {resident[0]:.1f} MB after 200 fits, {resident[1]:.1f} MB after 1,000")


def past_two_billion(name: str) -> list[Any]:
    """Rows of zeros, and then real ones that lie past cell 2^31."""
    job, (X, y) = JOBS[name], rows(600, 256)
    X = (X * 9).astype(np.int8)
    huge = np.zeros((2**23 + len(X), 256), np.int8)
    huge[-len(X) :] = X
    trials.cap_memory(6 * 2**30)
    model = job.train(X[:90], y[:90])
    np.testing.assert_allclose(job.answer(model, huge)[-len(X) :], job.answer(model, X), 1e-3, 1e-3)
    return ["predicts", _FITS_OF_HUGE.get(name, lambda *_: "")(huge, X, y)]


def _sums_hold(huge: Any, X: Any, y: Any) -> str:
    labels = np.append(np.full(len(huge) - len(X), 3), y)
    means = [X[y == label].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(ta.GaussianNB().fit(huge, labels).theta_[:3], means, atol=1e-5)
    return "fits"


def _mean_holds(model: Any, attribute: str, huge: Any, X: Any, y: Any) -> str:
    found = getattr(model.fit(huge), attribute)[0]
    np.testing.assert_allclose(found * len(huge), X.sum(axis=0), atol=0.01, rtol=1e-4)
    return "fits"


def _rows_are_found(huge: Any, X: Any, y: Any) -> str:
    found = ta.NearestNeighbors(n_neighbors=1).fit(huge).kneighbors(X[-9:])[1]
    np.testing.assert_array_equal(found[:, 0], np.arange(len(huge) - 9, len(huge)))
    return "searches"


def _is_refused(name: str, huge: Any, X: Any, y: Any) -> str:
    """Sorting so many cells takes 26 GB."""
    ta.set_memory_limit("6GB")
    with np.testing.assert_raises_regex(MemoryError, "dense and sorted.*over the memory limit"):
        JOBS[name].train(huge, np.resize(y, len(huge)))
    return "refuses to fit"


_FITS_OF_HUGE: dict[str, Callable[..., str]] = {
    **{name: partial(_is_refused, name) for name in ("cart", "c45", "adaboost")},
    "bayes": _sums_hold,
    "kmeans": lambda *data: _mean_holds(ta.KMeans(1), "cluster_centers_", *data),
    "mixture": lambda *data: _mean_holds(
        ta.GaussianMixture(covariance_type="diag", init_params="random_from_data", max_iter=1),
        "means_",
        *data,
    ),
    "knn": _rows_are_found,
}


def mine_past_two_billion(name: str) -> list[str]:
    flags = rows(600, 256)[0] > 1
    huge = np.zeros((2**23 + len(flags), 256), bool)
    huge[-len(flags) :] = flags
    trials.cap_memory(6 * 2**30)
    assert dict(ta.apriori(huge, min_count=30)) == dict(ta.apriori(flags, min_count=30))
    return ["mines"]


def rank_past_two_billion(name: str) -> list[str]:
    """Loops at node 0, and then a path. Coded edges, since a graph's codes would take 17 GB."""
    ends, ops = np.zeros(2**31 + 4, np.int32), ta.get_backend("numpy")
    ends[-3:] = 1, 2, 3
    trials.cap_memory(2 * 2**30)
    links = Links(ops, Graph(np.arange(4), ends[:-1], ends[1:], None), 4)
    np.testing.assert_allclose(
        links.followed(np.array([[2**31 + 1.0, 5, 7, 9]])), [[2**31, 1, 5, 7]], 1e-12
    )
    return ["follows edges"]


def huge(names: Sequence[str]) -> None:
    own = {"apriori": mine_past_two_billion, "pagerank": rank_past_two_billion}
    for name in names:
        trial = own.get(name, past_two_billion)
        done = filter(None, in_child(trial, name))
        print(f"{name}: {' and '.join(done)} rightly past 2^31 cells")


def caps(names: Sequence[str]) -> None:
    spares = [0, 2, 8, 20, 40, 70, 135, 150, 200, 270, 330, 500]
    print("MiB to spare:", *spares)
    for name, endings in in_child(trials.under_caps, _sizes(names), spares).items():
        print(f"{name}:", *endings)
        assert set(endings) <= {"done", "refused"}


TRIALS = {
    trial.__name__: trial
    for trial in (
        *(threads, processes, ctrl_c, ctrl_c_compiling, ctrl_c_reading),
        *(read_only, leaks, huge, caps),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    for unknown in set(arguments.trials) - set(TRIALS):
        parser.error(f"there is no trial {unknown!r}")
    warnings.simplefilter("ignore")
    for title in arguments.trials or TRIALS:
        print(f"# {title}")
        TRIALS[title](arguments.jobs)
