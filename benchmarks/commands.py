"""The commands for tables as whole processes, beside scripts that use pandas and a peer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import command_peers
from benchmarks.files import folder, output_of, written
from benchmarks.workload import Peer, Workload

_N_COLUMNS, _N_CLASSES, _N_WORDS = 20, 4, 50
_LIBRARIES = {"sklearn": "scikit-learn", "sklearnex": "intelex", "faiss": "FAISS"}
# The command, the peers' job and its setting, the peers, and the rows of a large file.
_JOBS = [
    ("kmeans --k 8", "kmeans 8", "sklearn sklearnex faiss", 500_000),
    ("knn", "classify knn", "sklearn sklearnex faiss", 100_000),
    ("gmm --k 4", "gmm 4", "sklearn", 200_000),
    ("nb", "classify nb", "sklearn", 1_000_000),
    ("cart", "classify cart", "sklearn", 100_000),
    ("c45", "classify c45", "sklearn", 100_000),
    ("adaboost", "classify adaboost", "sklearn", 30_000),
    ("svm", "classify svm", "sklearn sklearnex", 20_000),
    ("svm --solver primal", "classify primal", "sklearn", 500_000),
    ("compare", "compare all", "sklearn sklearnex", 20_000),
    ("predict", "predict nb", "sklearn", 1_000_000),
]


def labelled_file(n: int) -> str:
    """Classes that overlap, in columns of one scale."""
    random = np.random.default_rng(0)
    centers, classes = random.normal(0, 0.5, (_N_COLUMNS, _N_CLASSES)), random.integers(0, 4, n)
    columns = (centers[:, classes] + random.standard_normal((_N_COLUMNS, n))).round(4)
    labels = np.array([f"class{number}" for number in range(_N_CLASSES)])[classes]
    header = ",".join([*(f"x{at}" for at in range(_N_COLUMNS)), "label\n"])
    return written("labelled.csv", header, ",", iter([[*columns, labels]]))


def words_file(n: int, width: int) -> str:
    """Skewed counts of words as SVMlight. One class favours the even words."""
    from sklearn.datasets import dump_svmlight_file

    random = np.random.default_rng(0)
    words = (width * random.random((n, _N_WORDS)) ** 3).astype(np.int32)
    labels, rows = random.integers(0, 2, n), np.arange(n, dtype=np.int32).repeat(_N_WORDS)
    words[:, :15] = words[:, :15] // 2 * 2 + labels[:, None]
    path = str(Path(folder().name, "words.svm"))
    counts = sparse.csr_array((np.ones(words.size), (rows, words.ravel())))
    dump_svmlight_file(counts, labels, path, zero_based=False)
    return path


def _figure(command: str, backend: str, path: Any) -> tuple[np.ndarray]:
    name, *options = command.split()
    if name == "predict":
        options = [f"{path}.safetensors", "--out", f"{path}.csv"]
    elif name in ("kmeans", "gmm"):
        options += ["--ignore", "label"]
    else:
        options += ["--label", "label"]
    found = output_of("-m", "tenalgos", name, *options, path, "--backend", backend, "--json")
    found = found["results"][0] if name == "compare" else found
    return (np.array(next(found[key] for key in ("accuracy", "inertia", "bic") if key in found)),)


def _with_models(path: str) -> str:
    output_of("-m", "tenalgos", "nb", path, "--label=label", f"--save={path}.safetensors", "--json")
    command_peers.train(path, "nb")
    return path


def _check(ours: Any, peers: list[Any], _: Any) -> None:
    """The splits and the starts differ, and C4.5 prunes where the peer's tree does not."""
    np.testing.assert_allclose(peers, float(ours[0]), rtol=0.15)


def _workload(
    name: str, make: Callable[[], str], command: str, job: str, libraries: str
) -> Workload:
    def theirs(library: str, path: Any) -> Any:
        function, setting = job.split()
        return output_of(command_peers.__file__, function, library, path, setting)

    def made() -> tuple[np.ndarray]:
        return (np.array(_with_models(make()) if command == "predict" else make()),)

    peers = {_LIBRARIES[n]: Peer(n, "numpy", partial(theirs, n)) for n in libraries.split()}
    name, ours = f"tenalgos {command}, {name}", partial(_figure, command)
    return Workload(name, "commands", 1, made, ours, {"numpy": peers}, _check)


WORKLOADS = [
    *(
        _workload(f"{n:,} rows", partial(labelled_file, n), *job)
        for *job, n_large in _JOBS
        for n in (1000, n_large)
    ),
    *(
        _workload(f"SVMlight, 20,000 x {d:,}", partial(words_file, 20_000, d), *job, "sklearn")
        for job in [("nb", "classify counts"), ("svm --solver primal", "classify primal")]
        for d in (50_000, 1_000_000)
    ),
]
