"""The byte level of the NumPy kernels, forced onto inputs that would not get it by themselves."""

import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tenalgos as ta
from tenalgos import conformance
from tenalgos.conformance.case import as_block
from tenalgos.conformance.inputs import HARD
from tenalgos_numpy import center_bytes, centers, levels, neighbors
from tests.test_numpy_backend import python

pytestmark = pytest.mark.skipif(not levels.HAS_INTEGER_PRODUCTS, reason="no integer levels")
FUSED = conformance.variants("numpy")[-1]


@pytest.fixture
def uses(monkeypatch):
    """The number of probes of each byte level that was made."""

    def counted(frame, rows, probes):
        sizes.append(len(probes))
        return levels.byte_level(frame, rows, probes)

    sizes = []
    for module in (centers, neighbors):
        monkeypatch.setattr(module, "byte_level", counted)
    return sizes


@pytest.fixture
def forced(monkeypatch, uses):
    monkeypatch.setattr(levels, "_FEWEST_INT8_FEATURES", 10)
    monkeypatch.setattr(levels, "_PROBES_THAT_REPAY_QUANTIZING", 0)
    monkeypatch.setattr(levels, "_LEAST_QUANTIZED_WORK", 0)
    monkeypatch.setattr(centers, "_repay_bytes", lambda *_: True)
    monkeypatch.setattr(neighbors, "_RECHECKS_PER_NEIGHBOR", 0)
    monkeypatch.setattr(neighbors, "_account", lambda *_: True)
    return uses


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{case}_is_exact:{name}"
            for case in ("k_nearest", "nearest_center")
            for name in HARD
            if "grid" not in name and name != "one_feature"
        ),
        *(f"kernels_apply_the_row_scale:{name}" for name in ("plain", "near_copies", "offset64")),
        "scratch_never_changes_an_answer:plain",
        "k_nearest_stops_at_the_limit",
    ],
)
def test_hard_input(name, forced):
    conformance.CASES[name].run(FUSED)
    assert forced


@pytest.mark.parametrize("seed", range(30))
def test_any_shape_and_any_spread_of_sizes(seed, forced, monkeypatch):
    if seed % 3 == 0:  # as with no room for a copy
        monkeypatch.setattr(centers, "kept_bytes", lambda *_: None)
    random = np.random.default_rng(seed)
    n_rows, n_features, k = random.integers([150, 10, 1], [600, 300, 140])
    X = random.standard_t(1 + seed % 5, (n_rows, n_features)) * random.lognormal(size=(n_rows, 1))
    X = (np.sign(X) if seed % 4 == 0 else X).astype(np.float32)
    X[1::2] = X[: n_rows // 2] * random.normal(1, 0.01, X[1::2].shape)
    model = ta.KMeans(k, init=X[:k], max_iter=3, backend=FUSED).fit(X)
    distances = cdist(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    found = ta.NearestNeighbors(backend=FUSED).fit(X).kneighbors(X[:k] * 1.01)[0]
    np.testing.assert_allclose(found, np.sort(cdist(X[:k] * 1.01, X))[:, :5], rtol=1e-6)
    assert len(forced) >= 2


@pytest.mark.parametrize(("spread", "n_queries_by_bytes"), [(1, 400), (1e-3, 0)])
def test_a_search_leaves_bytes_after_a_trial_if_they_do_not_pay(spread, n_queries_by_bytes, uses):
    random = np.random.default_rng(0)
    X = random.normal(random.normal(size=(2, 128)), spread, (10_000, 2, 128)).reshape(-1, 128)
    model = ta.NearestNeighbors(n_neighbors=1, backend=FUSED).fit(X.astype(np.float32))
    for _ in range(2):
        np.testing.assert_array_equal(model.kneighbors(X[:200])[1][:, 0], np.arange(200))
    assert sum(uses) == 8 + n_queries_by_bytes


def test_single_queries_come_to_use_bytes_and_make_no_other_copy(uses, monkeypatch):
    monkeypatch.setattr(levels, "_int16_level", None)
    X = np.random.default_rng(0).standard_normal((41_000, 128), np.float32)
    model = ta.NearestNeighbors(n_neighbors=10, backend=FUSED).fit(X[30:])
    for query in X[:30]:
        model.kneighbors([query])
    assert len(uses) >= 24


@pytest.mark.parametrize(("spread", "n_left"), [(1, 0), (1e-3, 2000)])
def test_centres_that_bytes_cannot_tell_apart_go_to_the_next_level(spread, n_left, monkeypatch):
    def counted(*arguments):
        left.append(center_bytes.assign_by_bytes(*arguments))
        return left[-1]

    random, left = np.random.default_rng(0), []
    monkeypatch.setattr(centers, "assign_by_bytes", counted)
    X = random.normal(random.normal(size=(2, 128)), spread, (1550, 2, 128)).reshape(-1, 128)
    block = as_block(FUSED, X[:2000].astype(np.float32))
    labels = centers.nearest_center(FUSED, block, X[2000:].astype(np.float32))
    np.testing.assert_array_equal(labels, cdist(*np.split(X.astype(np.float32), [2000])).argmin(1))
    assert sum(left) == pytest.approx(n_left, abs=100)


def test_all_that_holds_with_vnni_and_the_matrix_unit_emulated(tmp_path):
    arguments = [__file__, "-q", "-p", "tests.emulated_bytes", "-k", "hard_input or any_shape"]
    code = f"import pytest; pytest.main({arguments})"
    report = python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert re.match(r"\d+ passed, \d+ deselected in", report.splitlines()[-1]), report


def test_the_matrix_products_compile():
    code = """
import numba
from tenalgos_numpy import simd
@numba.njit("(uint32[:, ::1], uint32[:, ::1])", no_cpython_wrapper=True, _nrt=False)
def multiply(panel, probes):
    simd.claim_matrices()
    simd.multiply_matrices(panel, 48, probes, 0)
    simd.release_matrices()
print(multiply.inspect_asm(multiply.signatures[0]))
"""
    features = "+avx2,+avx512f,+avx512bw,+amx-tile,+amx-int8"
    assert "tdpbssd" in python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)


@pytest.mark.parametrize(
    ("features", "instruction"),
    [
        ("+avx2", "vpmaddubsw"),
        ("+avx2,+avxvnni", "vpdpbusd"),
        ("+avx2,+avx512f,+avx512bw", "vpmaddubsw"),
        ("+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "vpdpbusd"),
    ],
)
def test_the_products_compile_for_each_kind_of_cpu(features, instruction):
    code = """
import numba
from tenalgos_numpy import simd
@numba.njit("(uint32[::1],)", no_cpython_wrapper=True, _nrt=False)
def multiply(words):
    rows = simd.load(words, 0, simd.panel_zeros(words))
    simd.store(words, 0, simd.add_run(rows, simd.add_byte_products(rows, rows, words[99])))
print(multiply.inspect_asm(multiply.signatures[0]))
"""
    assert instruction in python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)
