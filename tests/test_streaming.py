"""Mapped files and memory limits: the same results as in memory, within the limit."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import tenalgos as ta
from tenalgos.core import memory
from tenalgos.core.host_memory import free_host_bytes
from tenalgos.core.memory import Budget, Scratch, chosen_limit, limited_to
from tenalgos.core.rows import Rows
from tenalgos.core.spill import Spill
from tenalgos_numpy.backend import NumpyBackend

FUSED = replace(ta.get_backend("numpy"), kernels="fused")
MIB = 2**20

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(n, d, seed=0):
    """Small whole numbers, which every type holds."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n)
    cells = random.integers(0, 20, (n, d), np.int8) + random.integers(0, 9, (3, d), np.int8)[y]
    return cells.astype(np.float32), y


def mapped(folder, array):
    np.save(folder / "rows.npy", array)
    return np.load(folder / "rows.npy", mmap_mode="r")


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


X, Y = blobs(6000, 12)


@pytest.mark.parametrize(
    ("size", "n_bytes"),
    [
        (4_000_000_000, 4e9),
        (4e9, 4e9),
        (np.int64(50_000), 5e4),
        *((text, 4e9) for text in ["4000000000", "4,000,000,000", "4e9", "4GB", " 4 g "]),
        ("4 GiB", 2**32),
        ("4Gi", 2**32),
        ("512m", 512e6),
        ("1.5gb", 1.5e9),
        (".5T", 5e11),
        ("20000 bytes", 2e4),
    ],
)
def test_sizes_as_people_type_them(size, n_bytes, monkeypatch):
    monkeypatch.setenv("TENALGOS_MEMORY_LIMIT", "1MB")
    ta.set_memory_limit(size)
    try:
        assert chosen_limit() == n_bytes
    finally:
        ta.set_memory_limit(None)
    monkeypatch.setenv("TENALGOS_MEMORY_LIMIT", str(size))
    assert chosen_limit() == n_bytes


@pytest.mark.parametrize("size", ["lots", "1,5GB", "-1GB", "50%", "4", 512, 0, True, np.nan, "inf"])
def test_other_sizes_are_refused(size, monkeypatch):
    with pytest.raises(ValueError, match="such as '4GB'"):
        ta.set_memory_limit(size)
    monkeypatch.setenv("TENALGOS_MEMORY_LIMIT", str(size))
    with pytest.raises(ValueError, match="TENALGOS_MEMORY_LIMIT must be"):
        ta.KMeans(2).fit(X)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/mine",
            {
                "jobs/mine/memory.max": "max",
                "jobs/memory.max": "9000",
                "jobs/memory.current": "7000",
                "jobs/memory.stat": "anon 4000\nactive_file 1000\ninactive_file 2000\n",
            },
        ),
        (
            "5:cpu,cpuacct:/\n4:memory:/docker/hidden",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "7000",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 3000\n",
            },
        ),
    ],
)
def test_free_memory_heeds_a_cgroup(tmp_path, membership, files):
    assert free_host_bytes(tmp_path) > MIB
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_host_bytes(tmp_path) == 5000


@dataclass(frozen=True)
class Card(NumpyBackend):
    """A device with memory of its own, which tells when each block has come."""

    free: int = 2**40
    arrivals: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    has_own_memory = True

    def free_bytes(self):
        assert self.free, "small work must not ask"
        return self.free

    def receiver(self, shape, dtype):
        receive = super().receiver(shape, dtype)
        return lambda array: (receive(array), self.arrivals.release())[0]


def card(**settings):
    return Card("numpy", np, "cpu", **settings)


def test_small_work_does_not_ask_what_is_free():
    model = ta.KMeans(3, backend=card(free=0)).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_what_is_free_changes_the_budget_and_not_the_cuts():
    def plan(free):
        rows = Rows(card(free=free), np.broadcast_to(X[0], (10**8, 12)), unchecked=True)
        return len(rows), rows._budget.left

    (n_blocks, plenty), (n_short, short), (n_tiny, tiny) = map(plan, [10**12, 2 * 10**9, 10**8])
    assert n_blocks == n_short < n_tiny
    assert plenty > 4 * 10**9 > 1.75 * 10**9 > short > 2**27 > tiny


def test_the_next_block_travels_while_one_is_worked_on():
    ops = card(block_bytes=2**18)
    rows = Rows(ops, X.astype(np.int16), once=True, unchecked=True)

    def with_the_next(_, block):
        n_due = (block.start == 0) + (block.start + block.length < len(X))
        assert all(ops.arrivals.acquire(timeout=20) for _ in range(n_due))
        return block.values

    assert len(rows) > 5
    np.testing.assert_array_equal(np.vstack(rows.map(with_the_next)), X)


def test_a_fault_in_a_late_block_names_its_row_and_leaves_no_reader():
    faulty = X.astype(np.float16)
    faulty[5000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5000, column 3"):
        ta.KMeans(2, backend=card(block_bytes=2**18)).fit(faulty)
    assert not [thread for thread in threading.enumerate() if "reader" in thread.name]


LAYOUTS = {
    "plain": mapped,
    "column-major": lambda folder, X: mapped(folder, np.asfortranarray(X)),
    "integer": lambda folder, X: mapped(folder, X.astype(np.uint8)),
    "float16": lambda folder, X: mapped(folder, X.astype(np.float16)),
    "big-endian": lambda folder, X: mapped(folder, X.astype(">f4")),
    "strided": lambda folder, X: mapped(folder, X[::-1].repeat(2, axis=1))[::-1, ::2],
    "DataFrame": lambda folder, X: pd.DataFrame(mapped(folder, X), copy=False),
    "unaligned": lambda folder, X: (
        (folder / "raw").write_bytes(b"?" + X.tobytes()),
        np.memmap(folder / "raw", X.dtype, "r", 1, X.shape),
    )[1],
}
FITTED = [
    ta.KMeans(5, random_state=0),
    ta.KMeans(5, metric="cosine", random_state=0),
    ta.GaussianMixture(3, random_state=0),
    ta.GaussianNB(),
    ta.MultinomialNB(),
    ta.BernoulliNB(binarize=12),
    ta.CategoricalNB(),
    ta.MixedNB(categorical_features=[1]),
    ta.LinearSVC(tol=1e-10),
    ta.KNeighborsClassifier(),
    ta.KNeighborsRegressor(metric_params={"w": np.arange(12)}),
]
PREDICTING = [
    ta.DecisionTreeClassifier(),
    ta.C45Classifier(categorical_features=[0]),
    ta.AdaBoostClassifier(n_estimators=3, categorical_features=[0]),
    ta.SVC(),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_results_in_memory(tmp_path, layout):
    file = LAYOUTS[layout](tmp_path, X)
    held = np.array(file, order="C")
    for model in [*FITTED, *PREDICTING]:
        is_streamed = any(model is each for each in FITTED)
        fitted = clone(model).fit(*((held, Y) if is_streamed else (held[:300], Y[:300])))
        some = slice(300 if "Neighbors" in repr(model) else None)
        expected = fitted.predict(held[some])
        with limited_to(X.nbytes):
            streamed = clone(model).fit(file, Y) if is_streamed else fitted
            np.testing.assert_array_equal(streamed.predict(file[some]), expected, repr(model))


@pytest.fixture(scope="module", params=[4, 8, 64])
def large(request, tmp_path_factory):
    """A file of 48 MiB."""
    X, y = blobs(12 * MIB // request.param, request.param)
    X += np.random.default_rng(0).random(X.shape, np.float32)
    X[7], X[:, 0] = 0, y
    return X, mapped(tmp_path_factory.mktemp("large"), X), y


def expect_within_a_quarter(job, large, tolerance=0, most=0.25):
    X, file, _ = large
    expected = job(X)
    with limited_to(X.nbytes // 32):
        job(file[: len(X) // 8])  # compiling takes memory too
    with limited_to(X.nbytes // 4):
        found, peak = peak_of(lambda: job(file))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    assert peak < most * X.nbytes


def test_k_means_on_four_times_the_limit(large):
    model = ta.KMeans(12, max_iter=4, random_state=0, backend=FUSED)
    most = 0.25 if large[0].shape[1] > 4 else 0.35  # the labels alone are a quarter of 4 features
    expect_within_a_quarter(lambda X: clone(model).fit(X).labels_, large, most=most)


def test_em_on_four_times_the_limit(large):
    model = ta.GaussianMixture(2, max_iter=2, random_state=0, backend=FUSED)
    expect_within_a_quarter(lambda X: clone(model).fit(X).means_, large, tolerance=1e-4)


def test_knn_on_four_times_the_limit(large):
    model, queries = ta.NearestNeighbors(backend=FUSED), large[0][:300] + 1
    expect_within_a_quarter(lambda X: clone(model).fit(X).kneighbors(queries)[1], large)


@pytest.mark.parametrize("large", [64], indirect=True)
@pytest.mark.parametrize(
    "model",
    [
        ta.KNeighborsClassifier(metric="cosine"),
        ta.KNeighborsClassifier(metric_params={"w": np.arange(64)}),
        ta.MixedNB(),
        ta.LinearSVC(max_iter=2),
    ],
    ids=repr,
)
def test_no_fit_copies_the_file(large, model):
    def job(X):
        return clone(model).fit(X, large[2][: len(X)]).predict(X[:20])

    # The row of zeros makes the cosine index number all others.
    expect_within_a_quarter(job, large, most=0.5 if "cosine" in repr(model) else 0.25)


@pytest.mark.parametrize("large", [64], indirect=True)
@pytest.mark.parametrize("model", PREDICTING, ids=repr)
def test_no_prediction_copies_the_file(large, model):
    expect_within_a_quarter(clone(model).fit(large[0][:60], large[2][:60]).predict, large)


@pytest.mark.parametrize("large", [64], indirect=True)
def test_with_no_limit_a_converted_file_is_still_not_held_whole(large):
    X = large[0]
    file = np.memmap(large[1].filename, X.dtype, "r", large[1].offset, X.shape, "F")
    rows = Rows(replace(FUSED, block_bytes=4 * MIB), file, unchecked=True)
    assert peak_of(lambda: rows.map(lambda *_: None))[1] < 0.8 * X.nbytes


def test_a_model_of_sparse_rows_predicts_a_file(tmp_path):
    model = ta.SVC().fit(sparse.csr_array(X[:100]), Y[:100])
    file = mapped(tmp_path, X[:700].astype(">f2"))
    np.testing.assert_array_equal(model.predict(file), model.predict(sparse.csr_array(X[:700])))


@pytest.mark.parametrize("model", [ta.MixedNB(), *PREDICTING], ids=repr)
def test_errors_count_rows_from_the_start(model):
    faulty, model = X.copy(), clone(model).fit(X[:100], Y[:100])
    faulty[5000, 3] = np.inf
    with limited_to(X.nbytes // 4):
        with pytest.raises(ValueError, match="row 5000"):
            model.predict(faulty)
        if isinstance(model, ta.MixedNB):
            with pytest.raises(ValueError, match="row 5000"):
                model.fit(faulty, Y)


def test_an_index_of_converted_rows_is_saved_and_pickled(tmp_path):
    model = ta.NearestNeighbors(metric_params={"w": np.arange(12)})
    expected = clone(model).fit(X[:900]).kneighbors()[1]
    with limited_to(100_000):
        ta.save(model.fit(mapped(tmp_path, X[:900])), tmp_path / "model")
    for each in (model, ta.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.kneighbors()[1], expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [11, 37, 72])
def test_rows_with_no_room_for_a_copy_are_measured_exactly(d, metric, dtype):
    random = np.random.default_rng(d)
    for offset, scale in [(0, 1), (1e4, 1), (0, 1e-25), (3, 1e25)]:
        X = random.normal(size=(3001, d)) * 10.0 ** random.integers(-3, 2, (3001, 1))
        X = ((np.vstack([X, X[:500] * (1 + 1e-6)]) + offset) * scale).astype(dtype)
        X[9] *= 1e8
        queries, search = X[:200], ta.NearestNeighbors(metric=metric, backend=FUSED)
        expected = clone(search).set_params(backend=replace(FUSED, kernels="portable")).fit(X)
        model = ta.KMeans(40, metric=metric, max_iter=3, random_state=0, backend=FUSED)
        in_memory = clone(model).fit(X)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Scratch, "has_room", lambda *_: False)
            found, model = search.fit(X).kneighbors(queries), model.fit(X)
        np.testing.assert_array_equal(found, expected.kneighbors(queries))
        np.testing.assert_array_equal(model.labels_, in_memory.labels_)
        if metric == "euclidean":
            keys = cdist(X, model.cluster_centers_, "sqeuclidean")
            np.testing.assert_array_equal(model.labels_, keys.argmin(axis=1))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_state_beyond_the_limit_goes_to_a_file(backend, monkeypatch):
    X, y = blobs(2**16, 2)
    X += np.random.default_rng(0).random(X.shape, np.float32)
    models = (
        ta.KMeans(3, max_iter=3, random_state=0, backend=backend),
        ta.LinearSVC(backend=backend, max_iter=1),
    )
    expected, spilled, copy_of = [clone(m).fit(X, y) for m in models], [], Spill.copy_of
    monkeypatch.setattr(Spill, "copy_of", lambda *given: spilled.append(1) or copy_of(*given))
    with limited_to(2**19):
        np.testing.assert_array_equal(models[0].fit(X).labels_, expected[0].labels_)
        n_spilled = len(spilled)
        np.testing.assert_allclose(models[1].fit(X, y).coef_, expected[1].coef_, atol=1e-4)
    assert 0 < n_spilled < len(spilled)


def test_distances_to_more_rows_than_a_device_has_room_for():
    X = blobs(20_000, 2)[0].astype(float)
    with limited_to(160_000):
        found = ta.pairwise_distances(X[:70], X, backend="jax")
    np.testing.assert_allclose(found, cdist(X[:70], X), rtol=1e-5)


def test_a_slot_in_the_file_is_reused_only_once_no_view_is_left():
    spill = Spill()
    view = spill.copy_of(np.ones((10, 10)))[3:].T
    others = [spill.copy_of(np.full(100, 2.0)) for _ in range(20)]
    assert (view == 1).all()
    address = others.pop().ctypes.data
    assert spill.copy_of(np.zeros(100)).ctypes.data == address


def test_with_no_room_for_the_file_the_error_names_both_remedies(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(MemoryError, match="raise the limit, or set TMPDIR"):
        Budget(is_strict=True).hold(np.ones(10))


def test_copies_give_way_to_state_and_its_room_comes_back():
    budget = Budget(1000, is_strict=True)
    scratch = Scratch(budget)
    scratch.keep("bounds", 1, 100, is_copy=False)
    scratch.keep("copy", 2, 800)
    state = np.ones(100)
    assert budget.hold(state) is state
    assert (scratch.get("bounds"), scratch.get("copy"), budget.left) == (1, None, 100)
    del state
    assert budget.left == 900


@pytest.mark.parametrize("keys", ["aa", "ab"])
def test_two_threads_neither_lose_room_nor_overdraw_it(keys):
    class Meeting(Scratch):
        def has_room(self, n_bytes):
            answer = super().has_room(n_bytes)
            with suppress(threading.BrokenBarrierError):
                both.wait(0.2)
            return answer

    scratch, both = Meeting(Budget(1000, is_strict=True)), threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda key: scratch.keep(key, 1, 600), keys, timeout=10))
    assert scratch.budget.left == 400


def test_the_variable_reaches_a_new_process_without_psutil():
    code = (
        "import sys, tenalgos; from tenalgos.core import memory; "
        "assert memory.chosen_limit() == 2**30 and 'psutil' not in sys.modules"
    )
    settings = os.environ | {memory._VARIABLE: "1GiB"}
    subprocess.run([sys.executable, "-c", code], env=settings, check=True)


@pytest.mark.parametrize(("n_features", "radius"), [(2, 0.1), (16, 4.6)])
def test_a_radius_search_keeps_to_the_limit_and_holds_no_files(n_features, radius, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(6000, n_features))
    monkeypatch.setattr(Spill, "copy_of", lambda *_: pytest.fail("A result went to a file."))
    with limited_to(4 * MIB):
        model = ta.NearestNeighbors(radius=radius, backend=FUSED).fit(rows)
        model.radius_neighbors(rows[:1000])  # compiling takes memory too
        (_, found), peak = peak_of(lambda: model.radius_neighbors(rows[:1000]))
    assert list(map(len, found)) == (cdist(rows[:1000], rows) <= radius).sum(axis=1).tolist()
    assert peak < 4 * MIB + 48 * sum(map(len, found))  # putting results in order copies them
