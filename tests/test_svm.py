"""SVC and SVR against LIBSVM, through scikit-learn, and against the optimality conditions."""

import pickle
import tracemalloc
import warnings
from dataclasses import replace

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    load_iris,
    load_wine,
    make_classification,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import tenalgos as ta
from tenalgos.algorithms.svm import faces, machine, signs, sizes
from tenalgos.conformance.svm_reference import as_dense, kernel_values, verdict
from tenalgos.core.memory import limited_to
from tenalgos.core.selection import backend_holding
from tenalgos_numpy import threads

IRIS, SPECIES = load_iris(return_X_y=True)
FUSED = replace(ta.get_backend("numpy"), kernels="fused")


def expect_like_libsvm(model, X, y, weights=None, unit=1):
    """Optimal by its own numbers, and with LIBSVM's objective."""
    ours = verdict(model, X, y, weights)
    assert ours.violation < 1.1 * model.tol * unit
    options = model.get_params() | {"gamma": model._gamma, "max_iter": -1, "tol": 1e-5 * unit}
    options = {
        name: value for name, value in options.items() if name not in ("backend", "probability")
    }
    theirs = getattr(svm, type(model).__name__)(**options).fit(as_dense(X), y, weights)
    assert ours.objective == pytest.approx(
        verdict(theirs, X, y, weights).objective, rel=1e-4, abs=1e-6
    )
    return theirs


def peak_of_fit(model, X, y):
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@st.composite
def problems(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, d = draw(st.sampled_from([4, 17, 90, 300, 700])), draw(st.integers(1, 9))
    X = random.normal(size=(n, d))
    if draw(st.booleans()):  # many duplicates
        X = X.round()
    options = {
        "kernel": draw(st.sampled_from(["rbf", "linear", "poly"])),
        "C": draw(st.sampled_from([0.01, 1, 5])),
        "degree": draw(st.integers(0, 2)),
        "coef0": draw(st.sampled_from([0, 1])),
        "shrinking": draw(st.booleans()),
    }
    weights = random.uniform(0.1, 3, n) if draw(st.booleans()) else None
    signal = X[:, 0] + random.normal(0, 0.5, n)
    return X.astype(draw(st.sampled_from(["float32", "float64"]))), signal, weights, options


@given(problems(), st.integers(2, 4))
def test_svc_reaches_the_optimum(problem, k):
    X, signal, weights, options = problem
    y = (k * np.linspace(0, 0.99, len(X))).astype(int)[signal.argsort().argsort()]
    model = ta.SVC(**options, class_weight={0: 2}, backend=FUSED).fit(X, y, weights)
    expect_like_libsvm(model, X, y, weights)


@given(problems(), st.sampled_from([0, 0.1, 1]))
def test_svr_reaches_the_optimum(problem, epsilon):
    X, y, weights, options = problem
    model = ta.SVR(**options, epsilon=epsilon, backend=FUSED).fit(X, y, weights)
    expect_like_libsvm(model, X, y, weights, unit=np.sqrt(np.cov(y, aweights=weights, bias=True)))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid", "precomputed"])
@pytest.mark.parametrize("k", [2, 4])
def test_attributes_and_decisions_are_scikit_learns(kernel, k, numpy_ops):
    X, y = make_classification(90, 40, n_informative=9, n_classes=k, random_state=0)
    X = kernel_values(X, X, "rbf", 0.01) if kernel == "precomputed" else X
    options = {"kernel": kernel, "tol": 1e-8, "class_weight": "balanced", "C": 0.5}
    if kernel == "sigmoid":  # a small gamma keeps the dual concave, and odd weights its bias unique
        options |= {"gamma": 0.002, "class_weight": {"b": 1.37, "d": 0.81}}
    labels = np.array(list("dbca"))[y]
    ours, theirs = (
        ta.SVC(**options, backend=numpy_ops).fit(X, labels),
        svm.SVC(**options).fit(X, labels),
    )
    names = "support_ support_vectors_ n_support_ dual_coef_ intercept_ class_weight_ shape_fit_"
    for name in names.split() + ["coef_"] * (kernel == "linear"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-4, err_msg=name
        )
    assert hasattr(ours, "coef_") == (kernel == "linear")
    assert (ours.fit_status_, ours.n_iter_.shape) == (0, theirs.n_iter_.shape)
    queries = 0.37 * X + 0.63 * X[::-1]
    for shape, break_ties in [("ovo", False), ("ovr", False), ("ovr", True)]:
        for model in (ours, theirs):
            model.set_params(decision_function_shape=shape, break_ties=break_ties)
        np.testing.assert_allclose(
            ours.decision_function(queries), theirs.decision_function(queries), atol=1e-4
        )
        np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_sparse_rows_give_the_dense_answer(name, kernel, numpy_ops):
    X = sparse.random_array((80, 500), density=0.01, rng=0, format="csr")
    queries = sparse.random_array((150, 500), density=0.01, rng=1, format="coo")
    model = getattr(ta, name)(kernel=kernel, tol=1e-7, backend=numpy_ops)
    decide = model.predict if name == "SVR" else model.decision_function
    model.fit(X.toarray(), np.arange(80) % 3)
    expected = decide(queries)
    model.fit(X, np.arange(80) % 3)
    assert sparse.issparse(model.support_vectors_)
    assert sparse.issparse(model.dual_coef_)
    np.testing.assert_allclose(decide(queries), expected, atol=1e-5)
    np.testing.assert_allclose(decide(queries.toarray()), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_billion_sparse_features(kernel):
    columns = np.arange(60) % 3 * 400_000_000 + np.arange(60) % 4
    X, y = sparse.csr_array((np.ones(60), columns, np.arange(61)), (60, 10**9)), np.arange(60) % 3
    assert ta.SVC(kernel=kernel).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("cache_size", [0.001, 0.3, 200])
@pytest.mark.parametrize("layout", ["wide", "sparse"])
def test_unequal_classes_under_any_cache(layout, cache_size):
    y = np.repeat(np.arange(7), [700, 1, 40, 45, 150, 3, 200])
    X = sparse.random_array((len(y), 200), density=0.015, rng=0, format="csr")
    X = X if layout == "sparse" else X.toarray() + y[:, None] / 50
    expect_like_libsvm(ta.SVC(cache_size=cache_size, backend=FUSED).fit(X, y), X, y)


def test_a_dense_cache_that_holds_a_few_of_the_rows():
    X, y = make_classification(2500, 200, n_informative=5, random_state=0)
    X = X.astype(np.float32)
    assert verdict(ta.SVC(cache_size=10, backend=FUSED).fit(X, y), X, y).violation < 1.1e-3


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_pairs_that_finish_at_different_times(backend, monkeypatch):
    X, y = load_digits(return_X_y=True)
    monkeypatch.setattr(sizes, "_COMPILE_VALUES", 1)
    X, y = X[y < 4], y[y < 4]
    expect_like_libsvm(ta.SVC(backend=backend).fit(X, y), X, y)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_memory_stays_within_the_cache(is_sparse):
    n = 12_000 if is_sparse else 200_000
    X = np.random.default_rng(0).standard_normal((n, 4), np.float32)
    y = X[:, 0] > 0
    X[:, 0] += np.where(y, 0.05, -0.05)
    X = sparse.hstack([X, sparse.csr_array((n, 999), dtype=X.dtype)], "csr") if is_sparse else X
    model = ta.SVC(cache_size=20, gamma=0.25, backend=FUSED).fit(X[:999], y[:999])  # compiles
    assert peak_of_fit(model, X, y) < 70e6
    assert model.score(X[:5000], y[:5000]) > 0.999


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_weights_are_repeats(name, numpy_ops):
    X, y, counts = IRIS[::3], SPECIES[::3], np.arange(50) % 4
    options = {"class_weight": "balanced"} if name == "SVC" else {}
    model = getattr(ta, name)(tol=1e-9, backend=numpy_ops, **options)
    decide = model.predict if name == "SVR" else model.decision_function
    model.fit(X.repeat(counts, axis=0), y.repeat(counts))
    expected = decide(IRIS)
    assert counts[model.fit(X, y, counts).support_].min() > 0
    np.testing.assert_allclose(decide(IRIS), expected, atol=1e-6)


@pytest.mark.parametrize("backend", ["portable", "fused", "jax"])
def test_a_problem_with_no_answer_ends_by_default(backend):
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    ops = "jax" if backend == "jax" else replace(FUSED, kernels=backend)
    with pytest.warns(ConvergenceWarning, match="10,000 steps.*Scale the features"):
        assert ta.SVC(kernel="linear", C=np.inf, backend=ops).fit(X, y).fit_status_ == 1


@pytest.mark.parametrize("spread", [1e2, 1e5, 5e5, 1e7, 1e12])
def test_noise_in_huge_units_is_solved_or_warned_of(spread):
    for seed in range(8):
        random = np.random.default_rng(seed)
        X, y = random.normal(0, spread, (60, 2)), random.integers(0, 2, 60)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = ta.SVC(kernel="linear", backend=FUSED).fit(X, y)
        assert len(caught) == model.fit_status_ <= (spread > 1e5)
        assert model.fit_status_ or verdict(model, X, y).violation < 1.1e-3


@pytest.mark.parametrize("C", [1, 100])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_unscaled_tables_converge_by_default(load, C):
    X, y = load(return_X_y=True)
    model = ta.SVC(kernel="linear", C=C, backend=FUSED).fit(X, y)
    assert verdict(model, X, y).violation < 1.1e-3
    assert model.n_iter_.max() < 200_000  # LIBSVM takes from 300,000 to over 10 million


@given(problems(), st.sampled_from(["SVC", "SVR"]), st.booleans())
def test_a_large_c_converges_by_default(problem, name, is_sparse):
    X, y, weights, options = problem
    y = y > np.median(y) if name == "SVC" else y
    rows = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 999), dtype=X.dtype)])
    model = getattr(ta, name)(**options | {"C": 1000, "gamma": 0.1}, backend=FUSED)
    assert (
        verdict(model.fit(rows if is_sparse else X, y, weights), X, y, weights).violation < 1.1e-3
    )


@pytest.mark.parametrize("backend", ["jax", "strict"])
def test_newton_steps_on_other_backends(backend, monkeypatch):
    monkeypatch.setattr(faces, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(faces, "_price", lambda n_free, size: 1)
    X, y = np.random.default_rng(0).normal(0, 1e3, (8, 2)), np.arange(8) % 2
    ops = backend_holding(array_api_strict.asarray(0)) if backend == "strict" else backend
    model = ta.SVC(kernel="linear", max_iter=600, backend=ops).fit(X, y)
    assert verdict(model, X, y).violation < 1.1e-3


@pytest.mark.parametrize("epsilon", [0, 0.1])
@pytest.mark.parametrize("kind", ["steep", "outlier"])
def test_svr_errors_far_smaller_than_the_spread_of_y(kind, epsilon):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 4))
    y = X[:, 0] * (1000 if kind == "steep" else 1) + random.normal(0, 0.3, 100)
    y[0] += 1e6 * (kind == "outlier")
    model = ta.SVR(kernel="linear", C=100, epsilon=epsilon, backend=FUSED).fit(X, y)
    assert verdict(model, X, y).violation < 0.01


@pytest.mark.parametrize("width", [900, 10**9])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_sparse_column_with_a_large_offset(kernel, width, numpy_ops):
    X, zeros = IRIS.round(), sparse.csr_array((150, width))
    model = ta.SVC(kernel=kernel, gamma=0.5, C=0.37, tol=1e-6, backend=numpy_ops)
    model.set_params(decision_function_shape="ovo")
    expected = model.fit(X, SPECIES).decision_function(X)
    rows = sparse.hstack([sparse.csr_array(X + np.array([2**30, 0, 0, 0])), zeros], "csr")
    np.testing.assert_allclose(
        model.fit(rows, SPECIES).decision_function(rows), expected, atol=1e-4
    )


@pytest.mark.parametrize(("cache_size", "limit"), [(12, None), (200, 24 * 2**20)])
def test_wide_rows_keep_no_more_values_than_allowed(cache_size, limit):
    X, y = make_classification(2500, 192, random_state=0)  # all values would take 48 MB
    X = X.astype(np.float32)
    model = ta.SVC(cache_size=cache_size, tol=1e-8, backend=FUSED).fit(X[:300], y[:300])
    ta.set_memory_limit(limit)
    try:
        assert peak_of_fit(model, X, y) < 30e6
    finally:
        ta.set_memory_limit(None)


@pytest.mark.parametrize(("dtype", "kernel"), [("int8", "rbf"), ("float32", "linear")])
def test_a_copy_of_x_that_cannot_fit_is_refused(dtype, kernel):
    X, y = np.zeros((2**15, 1024), dtype), np.arange(2**15) % 2
    with limited_to(10**8), pytest.raises(MemoryError, match=r"0.27 GB, and set_memory_limit"):
        ta.SVC(kernel=kernel).fit(X, y)


def test_x_in_floats_would_outgrow_any_memory():
    X = np.broadcast_to(np.int8(1), (1000, 2**34))
    with pytest.raises(MemoryError, match=r"float64 copy of X, .* the free memory is"):
        ta.SVR().fit(X, np.arange(1000))


@pytest.mark.parametrize("kind", ["wide", "narrow"])
def test_svr_with_a_large_c_and_a_flat_dual_converges_by_default(kind):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 200 if kind == "wide" else 1))
    y = X[:, 0] + random.normal(0, 0.7, 300)
    X *= 10 ** random.uniform(0, 2, X.shape[1])
    model = ta.SVR(kernel="linear" if kind == "wide" else "poly", C=1e4, backend=FUSED).fit(X, y)
    assert verdict(model, X, y).violation < 1.1e-3
    assert model.n_iter_ < 600_000


def test_coef_follows_the_fit_and_not_the_parameters():
    assert not hasattr(ta.SVC().fit(IRIS, SPECIES).set_params(kernel="linear"), "coef_")


@pytest.mark.parametrize(("apart", "dtype"), [(1e3, "float32"), (1e10, "float64")])
def test_tight_groups_far_apart(apart, dtype, numpy_ops):
    random = np.random.default_rng(0)
    near = random.normal(0, 0.01, (120, 3))
    X, y = (near + random.choice([-apart, apart], (120, 1))).astype(dtype), near[:, 0] > 0
    model = ta.SVC(gamma=3000, backend=numpy_ops).fit(X, y)
    assert verdict(model, X, y).violation < 1.1e-3
    assert model.score(X, y) > 0.9


def test_a_hard_margin_on_float32(numpy_ops):
    X, y = IRIS[50:].astype(np.float32), SPECIES[50:]
    for C in (1e7, np.inf):
        model = ta.SVC(C=C, gamma=1, backend=numpy_ops).fit(X, y)
        assert verdict(model, X, y).violation < 1.1e-3


def test_queries_of_any_type_and_size(numpy_ops):
    model = ta.SVC(backend=numpy_ops).fit(IRIS[50:].astype(np.float32), SPECIES[50:])
    expected = model.decision_function(IRIS.round())
    for queries in (IRIS.round().astype(np.uint8), pd.DataFrame(IRIS.round(), dtype="float32")):
        np.testing.assert_allclose(model.decision_function(queries), expected, atol=1e-5)
    for far in (np.float32(3e38), np.float32(1e12), 1e130):
        assert model.decision_function(np.full((1, 4), far)) == model.intercept_


def test_constant_input(numpy_ops):
    same = np.full((9, 2), 0.3)
    assert set(ta.SVC(backend=numpy_ops).fit(same, np.arange(9) < 6).predict(same)) == {True}
    for X in (IRIS, sparse.eye_array(150, format="csr")):
        model = ta.SVR(backend=numpy_ops).fit(X, np.full(150, 0.7))
        assert model.support_.size == 0
        np.testing.assert_allclose(model.predict(X), 0.7)


@pytest.mark.parametrize(("n", "options"), [(4000, {}), (900, {"kernel": "linear", "C": 50})])
def test_the_same_bits_for_any_thread_count(n, options, monkeypatch):
    X, y = make_classification(n, 30, n_informative=9, n_classes=3, random_state=0)
    fits = []
    for n_threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", n_threads)
        fits.append(ta.SVC(**options, backend=FUSED).fit(X, y).dual_coef_)
    np.testing.assert_array_equal(*fits)


def test_the_steps_between_checks_for_ctrl_c_change_no_bit(monkeypatch):
    X, y = load_digits(return_X_y=True)
    expected = ta.SVC(backend=FUSED).fit(X, y).decision_function(X)
    monkeypatch.setattr(threads, "_STEP_WORK", 1)
    np.testing.assert_array_equal(ta.SVC(backend=FUSED).fit(X, y).decision_function(X), expected)


@pytest.mark.parametrize("limit", [None, 10_000])
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("width", [0, 150, 10**6])  # dense; sparse; more features than entries
def test_queries_one_by_one_with_or_without_room_for_scratch(width, k, limit):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(230, 150)) * (random.random((230, 150)) < 0.015), np.arange(200) % k
    X[:200, ::7] = 0  # features that only queries have
    options = {"gamma": 0.5, "tol": 1e-8, "decision_function_shape": "ovo"}
    expected = svm.SVC(**options).fit(X[:200], y).decision_function(X[200:])
    if width:
        X = sparse.csr_array(X)
        X.resize(230, width)
    model = ta.SVC(**options, backend=FUSED).fit(X[:200], y)
    with limited_to(limit):
        found = [model.decision_function(X[i : i + 1]) for i in range(200, 230)]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)


def test_tied_integer_rows_get_the_exact_decisions_to_about_tol():
    random = np.random.default_rng(0)
    X = random.integers(0, 5, (60, 4)).astype(float)
    y = (X[:, 0] + random.integers(0, 2, 60)).astype(int) % 3
    options = {"kernel": "linear", "class_weight": "balanced", "decision_function_shape": "ovo"}
    exact = svm.SVC(**options, tol=1e-9).fit(X, y).decision_function(X)
    for backend in (FUSED, replace(FUSED, kernels="portable", tile_bytes=2**28)):
        model = ta.SVC(**options, backend=backend).fit(X, y)
        np.testing.assert_allclose(model.decision_function(X), exact, atol=10 * model.tol)


def test_in_scikit_learns_tools():
    calibrated = CalibratedClassifierCV(ta.SVC(), ensemble=False).fit(IRIS, SPECIES)
    theirs = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(IRIS, SPECIES)
    restored = pickle.loads(pickle.dumps(calibrated))
    np.testing.assert_allclose(restored.predict_proba(IRIS), theirs.predict_proba(IRIS), atol=0.01)
    scores = cross_val_score(ta.SVC(kernel="precomputed"), IRIS @ IRIS.T, SPECIES)
    np.testing.assert_array_equal(scores, cross_val_score(svm.SVC(kernel="linear"), IRIS, SPECIES))


def test_verbose_shows_the_rounds(capsys):
    ta.SVC(verbose=True).fit(IRIS, SPECIES)
    assert "SVC rounds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be a number above 0, not 0"),
        ({"C": -1.0}, "C must be a number above 0"),
        ({"C": np.nan}, "C must be a number above 0"),
        ({"kernel": "precomputed"}, "square matrix, but X is 150 x 4"),
        ({"kernel": np.dot}, "function as kernel is not supported"),
        ({"kernel": "gauss"}, "choose from 'linear'"),
        ({"gamma": -1}, "gamma must be"),
        ({"gamma": "median"}, "choose from 'scale', 'auto'"),
        ({"degree": 1.5}, "degree must be a whole number"),
        ({"coef0": np.inf}, "coef0 must be a finite number"),
        ({"tol": 0}, "tol must be a finite number above 0"),
        ({"cache_size": 0}, "cache_size must be"),
        ({"max_iter": -2}, "max_iter must be a whole number, -1 or more"),
        ({"kernel": "poly", "degree": 500, "gamma": 1}, "poly kernel overflow"),
        ({"probability": True}, "CalibratedClassifierCV"),
        ({"class_weight": {"0": 1}}, "none of the classes"),
        ({"class_weight": {0: -1}}, "class_weight must be finite"),
        ({"class_weight": {0: 0, 1: 0}}, "one class with any weight"),
        ({"break_ties": True, "decision_function_shape": "ovo"}, "break_ties must be False"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ta.SVC(**options).fit(IRIS, SPECIES)


def test_bad_data():
    with pytest.raises(ValueError, match=r"one class with any weight, \['a'\]"):
        ta.SVC().fit(IRIS, ["a"] * 150)
    with pytest.raises(ValueError, match="epsilon must be"):
        ta.SVR(epsilon=-1).fit(IRIS, SPECIES)
    with pytest.raises(TypeError, match="Sparse precomputed"):
        ta.SVR(kernel="precomputed").fit(sparse.eye_array(150), SPECIES)
    with pytest.raises(ValueError, match="NaN at row 7, column 7"):
        ta.SVC().fit(sparse.diags_array(np.where(np.arange(150) == 7, np.nan, 1)), SPECIES)
    with pytest.raises(MemoryError, match="1,000,000 classes"):
        ta.SVC().fit(np.zeros((10**6, 1)), np.arange(10**6))


def test_a_memory_limit_changes_only_the_batches():
    X, y = load_digits(return_X_y=True)
    ta.set_memory_limit(200_000)
    try:
        model = ta.SVC(backend=FUSED).fit(X, y)
        labels = model.predict(X)
    finally:
        ta.set_memory_limit(None)
    np.testing.assert_array_equal(labels, expect_like_libsvm(model, X, y).predict(X))


def _far_apart(n_rows, seed):
    X, y = make_classification(n_rows, 12, n_informative=6, flip_y=0.05, random_state=seed)
    return 1e3 * X + 1e7, y


@pytest.mark.parametrize("backend", [FUSED, "numpy", "jax"])
def test_rough_predictions_have_the_signs_of_float64_decisions(backend, monkeypatch):
    """Bisection puts rows far closer to the boundary than float32 can tell."""
    X, y = _far_apart(3000, 0)
    model = ta.SVC(backend=backend).fit(X[:1500], y[:1500])
    sides = model.decision_function(X) > 0
    low, high = X[~sides][:200], X[sides][:200]
    for _ in range(32):
        middle = (low + high) / 2
        is_high = (model.decision_function(middle) > 0)[:, None]
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    queries = np.concatenate([X, low, high, X + 1e30, X * (1 + 1e-3)])

    checked, as_block = [], signs.as_block
    monkeypatch.setattr(signs, "as_block", lambda rows: checked.append(len(rows)) or as_block(rows))
    np.testing.assert_array_equal(model.predict(queries), model.decision_function(queries) >= 0)
    assert 400 <= sum(checked) < len(queries)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_rows_that_are_mostly_zeros(kernel, dtype):
    random = np.random.default_rng(0)
    X = (random.random((403, 50)) < 0.1) * random.normal(size=(403, 50))
    X[:2] = 0
    X[:, 7] += 1e3 * (kernel == "rbf")
    y = (X[:, 10:30].sum(axis=1) > 0) + 2 * (X[:, 30] != 0)
    for labels in (y % 2, y):
        model = ta.SVC(kernel=kernel, gamma=0.05, backend=FUSED).fit(X.astype(dtype), labels)
        theirs = expect_like_libsvm(model, X.astype(dtype), labels)
        assert np.mean(model.predict(X.astype(dtype)) == theirs.predict(X)) > 0.99


def test_sparse_rows_with_common_and_rare_features():
    random = np.random.default_rng(0)
    filled = random.random((301, 4000)) < 2 / np.arange(1, 4001)
    X = sparse.csr_array(filled * random.random(filled.shape))
    y = X[:, :40] @ random.normal(size=40) > 0
    model = ta.SVC(backend=FUSED).fit(X, y)
    theirs = expect_like_libsvm(model, X, y)
    expected = theirs.decision_function(X.toarray())
    np.testing.assert_allclose(model.decision_function(X), expected, atol=5e-3)


def test_a_wide_plane_is_laid_out_once(monkeypatch):
    """One row has all its features in common, but whole lines of them would not fit the room."""
    monkeypatch.setattr(machine, "_MOST_DENSE_PLANES", 0)
    X = sparse.random_array((60, 5000), density=0.01, format="csr", rng=0)
    model = ta.SVC(kernel="linear", backend=FUSED).fit(X, np.arange(60) % 2)
    expected = model.decision_function(X)
    monkeypatch.delattr("tenalgos_numpy.svm.sparse._transposed")
    np.testing.assert_array_equal(model.decision_function(X), expected)
