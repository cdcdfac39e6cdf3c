"""Threads, the kernel cache and other CPUs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from llvmlite import binding

import tenalgos as ta
from tenalgos_numpy import powers, simd, threads

X = np.random.default_rng(0).standard_normal((60_000, 20), np.float32)


def python(code, **variables):
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    done = subprocess.run(
        command,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_bits_do_not_depend_on_the_thread_count(monkeypatch):
    def fit(n_threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(n_threads))
        assert threads.thread_count() == n_threads
        model = ta.KMeans(40, max_iter=15, random_state=0).fit(X.astype(np.float64))
        mixture = ta.GaussianMixture(4, tol=0.1, random_state=0).fit(X)
        bayes = ta.GaussianNB().fit(X, model.labels_)
        tree = ta.DecisionTreeRegressor(max_depth=5).fit(X, X[:, 0] * X[:, 1]).tree_
        arrays = model.cluster_centers_, mixture.covariances_, bayes.var_, tree.threshold
        return model.inertia_, *(array.tobytes() for array in arrays)

    assert fit(1) == fit(2) == fit(7)


def test_threads_may_share_a_model():
    expected = ta.NearestNeighbors().fit(X).kneighbors(X[:800])[1]
    model = ta.NearestNeighbors().fit(X)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(lambda queries: model.kneighbors(queries)[1], np.split(X[:800], 16))
    np.testing.assert_array_equal(np.concatenate(list(parts)), expected)


def test_an_error_in_any_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.run(lambda i: 1 / (i - 30), range(64))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_working_threads():
    code = """
import os, threading
from tenalgos_numpy import threads
def meet(): both = threading.Barrier(2); threads.run(lambda _: both.wait(10), range(2))
meet()
if os.fork() == 0: meet(); os._exit(0)
print(os.wait()[1])
"""
    assert python(code, OMP_NUM_THREADS="2") == "0"


def test_small_work_uses_cached_kernels_and_never_compiles(tmp_path):
    code = """
import numpy as np, tenalgos as ta
from tenalgos_numpy.rowwise import _pair_keys
model = ta.NearestNeighbors(metric="cosine").fit(np.eye(9))
print(len(_pair_keys.signatures))
"""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(code, **cache) == "0"
    assert python(code, **cache, TENALGOS_KERNELS="fused") == "1"
    assert python(code, **cache) == "1"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_vector_exponential_is_within_a_few_ulps(dtype):
    @numba.njit
    def powers_of_two(x):
        like = simd.register_zeros(x)
        for at in range(0, len(x), simd.lanes_of(like)):
            simd.store_part(x, at, powers.exp2(simd.load_part(x, at, like)))
        return x

    limits = np.finfo(dtype)
    x = np.random.default_rng(0).uniform(-100, 100, 10**5).astype(dtype)
    np.testing.assert_allclose(powers_of_two(x.copy()), np.exp2(x.astype(float)), 3 * limits.eps)
    assert powers_of_two(np.array([-np.inf, -2000, 0, 3], dtype)).tolist() == [0, 0, 1, 8]


def test_a_long_svm_fit_comes_to_compile_its_pair_steps(tmp_path):
    code = """
import numpy as np, tenalgos as ta
from tenalgos_numpy.svm.smo import _optimize
X = np.random.default_rng(0).normal(size=(8000, 2))
for n in (200, 8000):
    ta.SVR(epsilon=0).fit(X[:n, :1], X[:n, 1])
    print(len(_optimize.signatures))
"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["0", "1"]


@pytest.mark.skipif(
    "+avx512f" not in binding.get_host_cpu_features().flatten(),
    reason="the other tests cover this CPU",
)
def test_the_avx2_tiles_with_bounds_checks(tmp_path):
    code = """
from tenalgos import conformance
ops = conformance.variants("numpy")[-1]
for name in (
    "nearest_center_is_exact:two_far_groups", "k_nearest_is_exact:plain",
    "em_statistics_equal_brute_force:full:float32", "em_statistics_equal_brute_force:diag:float64",
    "linear_scores_equal_brute_force:float32:19:37",
    "class_moments_leave_out_missing_cells:float32",
    "precision_factors_invert_or_say_that_they_cannot:70", "every_backend_grows_the_same_tree:gini",
    "best_cuts_equal_brute_force:19:squares:weighted", "partitions_keep_the_order:fractions",
):
    conformance.CASES[name].run(ops)
print(ops.describe())
"""
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert "256-bit" in python(
        code, **haswell, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path)
    )
