import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, load_iris, make_blobs

import tenalgos as ta

X = make_blobs(1500, 12, centers=7, cluster_std=5, random_state=0)[0]


def assert_same_fit(ours, theirs):
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_), theirs.n_iter_)


def test_a_far_start_does_not_blur_the_tolerance(numpy_ops):
    def fit(init, **options):
        return ta.KMeans(4, init=init, backend=numpy_ops, **options).fit(X)

    far = X[:4] + 1e12
    whole, resumed = fit(far), fit(fit(far, max_iter=1).cluster_centers_)
    assert whole.n_iter_ == 1 + resumed.n_iter_ > 3


def test_a_case_worked_by_hand(numpy_ops):
    model = ta.KMeans(2, init=[[0], [1]], backend=numpy_ops).fit([[0], [1], [10], [13]])
    assert model.cluster_centers_.tolist() == [[0.5], [11.5]]
    assert (model.labels_.tolist(), model.inertia_, model.converged_) == ([0, 0, 1, 1], 5, True)
    assert model.transform([[2]]).tolist() == [[1.5, 9.5]]
    assert model.predict([[6]]).tolist() == [0]  # a tie
    assert model.score([[2]], sample_weight=[2]) == -4.5


def test_the_known_optimum_of_iris():
    model = ta.KMeans(3, n_init=10, random_state=0).fit(load_iris().data)
    assert model.inertia_ == pytest.approx(78.8514, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random"},
        {"n_init": 3},
        {"tol": 0},
        {"tol": 0.05},
        {"max_iter": 2},
        {"init": X[:9]},
    ],
    ids=lambda options: ",".join(options) or "defaults",
)
def test_one_seed_gives_scikit_learns_result(options, numpy_ops):
    ours = ta.KMeans(9, random_state=3, backend=numpy_ops, **options).fit(X)
    assert_same_fit(ours, cluster.KMeans(9, random_state=3, **options).fit(X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_inertias_are_those_of_shorter_runs(metric, numpy_ops):
    weights = np.random.default_rng(0).uniform(0.1, 50, len(X))
    model = ta.KMeans(9, init=X[:9], metric=metric, backend=numpy_ops)
    inertias = model.fit(X, sample_weight=weights).inertias_
    assert (len(inertias), inertias[-1]) == (model.n_iter_ + 1, model.inertia_)
    to_start = cdist(X, X[:9], metric.replace("euclid", "sqeuclid")).min(axis=1)
    shorter = [model.set_params(max_iter=n).fit(X, None, weights).inertia_ for n in (1, 2, 3)]
    np.testing.assert_allclose(inertias[:4], [weights @ to_start, *shorter], rtol=1e-10)


def test_weights_and_relocation_follow_scikit_learn(numpy_ops):
    weights = np.random.default_rng(0).uniform(0.1, 5, len(X))
    for options in ({}, {"init": np.vstack([X[:8], X[:1] + 1e3])}):
        ours = ta.KMeans(9, tol=0, random_state=1, backend=numpy_ops, **options)
        theirs = cluster.KMeans(9, tol=0, random_state=1, **options)
        assert_same_fit(*(model.fit(X, sample_weight=weights) for model in (ours, theirs)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_weight_is_a_number_of_copies(container, metric, numpy_ops):
    copies = np.random.default_rng(0).integers(0, 4, len(X))
    model = ta.KMeans(5, init=X[:5], tol=1e-12, metric=metric, backend=numpy_ops)
    centers, inertia = (
        model.fit(container(X), sample_weight=copies).cluster_centers_,
        model.inertia_,
    )
    model.fit(container(X.repeat(copies, axis=0)))
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-10)
    assert model.inertia_ == pytest.approx(inertia)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_rows_without_weight_are_never_centres(init, numpy_ops):
    data, weights = np.vstack([X[:50], X[:500] + 1e4]), np.arange(550) < 50
    model = ta.KMeans(4, init=init, max_iter=1, random_state=0, backend=numpy_ops)
    assert model.fit(data, sample_weight=weights).cluster_centers_.max() < 100


def test_parallel_start_finds_separate_blobs(numpy_ops):
    data, truth = make_blobs(4000, 8, centers=30, cluster_std=0.2, random_state=1)
    labels = ta.KMeans(30, init="k-means||", random_state=0, backend=numpy_ops).fit_predict(data)
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == 30


def test_inertia_never_rises_and_converged_is_truthful():
    fits = [ta.KMeans(9, max_iter=n, tol=0, random_state=0).fit(X) for n in (1, 2, 4, 8, 300)]
    assert np.all(np.diff([fit.inertia_ for fit in fits]) < 0)
    assert [fit.converged_ for fit in fits] == [False] * 4 + [True]


def test_a_function_or_a_generator_can_give_the_start():
    given = ta.KMeans(4, init=lambda data, k, random_state: data[:k]).fit(X)
    assert_same_fit(given, ta.KMeans(4, init=X[:4]).fit(X))
    fits = (ta.KMeans(4, random_state=np.random.default_rng(5)).fit(X) for _ in range(2))
    assert_same_fit(*fits)


def test_a_far_start_costs_no_digits(numpy_ops):
    model = ta.KMeans(1, init=np.full((1, 12), 1e12), backend=numpy_ops).fit(X)
    np.testing.assert_allclose(model.cluster_centers_[0], X.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        pd.DataFrame,
        sparse.csc_matrix,
        sparse.coo_array,
        np.ndarray.tolist,
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "category", 2: object, 3: "float32"}),
    ],
)
def test_the_container_does_not_matter(convert, numpy_ops):
    digits = load_digits().data[:300]
    expected = ta.KMeans(4, random_state=0, backend=numpy_ops).fit(digits)
    assert_same_fit(ta.KMeans(4, random_state=0, backend=numpy_ops).fit(convert(digits)), expected)


def test_a_memory_limit_does_not_change_the_result(numpy_ops):
    expected = ta.KMeans(5, random_state=0, backend=numpy_ops).fit(X)
    ta.set_memory_limit(200_000)
    try:
        assert_same_fit(ta.KMeans(5, random_state=0, backend=numpy_ops).fit(X.T.copy().T), expected)
    finally:
        ta.set_memory_limit(None)


def test_progress_shows_only_when_asked_for(capsys):
    ta.KMeans(3, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    ta.KMeans(3, random_state=0, verbose=True).fit(X)
    output = capsys.readouterr()
    assert (output.out, "k-means iterations" in output.err) == ("", True)


@pytest.mark.parametrize("size", [1e-300, 1e306])
def test_the_size_of_the_weights_does_not_matter(size, numpy_ops):
    model = ta.KMeans(4, random_state=0, backend=numpy_ops)
    centers, inertia = model.fit(X * 1e-9).cluster_centers_, model.inertia_
    model.fit(X * 1e-9, sample_weight=np.full(len(X), size))
    np.testing.assert_allclose(model.cluster_centers_, centers)
    assert model.inertia_ / size == pytest.approx(inertia)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_edited_centres_are_used_and_checked(backend):
    model = ta.KMeans(2, init=[[0], [9]], backend=backend).fit([[0], [9]])
    assert model.predict([[1e-200]]).tolist() == [0]
    model.cluster_centers_[:] = [[9], [0]]
    assert model.predict([[1]]).tolist() == [1]
    for centers, message in [([[0, 1]], "shape of cluster_centers_"), ([[np.nan]], "NaN")]:
        model.cluster_centers_ = np.array(centers)
        with pytest.raises(ValueError, match=message):
            model.predict([[1]])


@pytest.mark.parametrize("weighted", [False, True])
def test_partial_fit_is_scikit_learns_mini_batch_step(weighted):
    from sklearn.cluster import MiniBatchKMeans

    random = np.random.default_rng(0)
    start = random.standard_normal((6, 3))
    ours = ta.KMeans(6, init=start)
    theirs = MiniBatchKMeans(6, init=start, n_init=1, reassignment_ratio=0)
    for size in 50, 1, 3, 200, 40:
        batch = random.standard_normal((size, 3))
        weights = random.integers(1, 9, size) if weighted else None
        for model in ours, theirs:
            model.partial_fit(batch, sample_weight=weights)
        np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, 1e-12)
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)
        assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.n_iter_ == 5


def test_partial_fit_adds_steps_that_are_smaller_than_float32s_rounding():
    model = ta.KMeans(1).fit(np.full((1, 1), 1e4, np.float32), sample_weight=[5000])
    for _ in range(500):
        model.partial_fit(np.full((1, 1), 1e4 + 1, np.float32))
    assert model.cluster_centers_[0, 0] == np.float32(1e4 + 500 / 5500)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit_finds_blobs_and_goes_on_from_a_file(metric, backend, tmp_path):
    random, centers = np.random.default_rng(0), 10 * np.eye(4)
    batches = centers[random.integers(4, size=(20, 64))] + random.standard_normal((20, 64, 4))
    model = ta.KMeans(4, metric=metric, random_state=0, backend=backend)
    for batch in batches[:-1]:
        model.partial_fit(batch)
    ta.save(model, tmp_path / "model")
    found = model.partial_fit(batches[-1]).cluster_centers_
    resumed = ta.load(tmp_path / "model").partial_fit(batches[-1])
    np.testing.assert_allclose(resumed.cluster_centers_, found, 1e-12)
    scale = 10 if metric == "cosine" else 1
    np.testing.assert_allclose(scale * found[found.argmax(axis=0)], centers, atol=0.2)


def test_partial_fit_refuses_what_it_cannot_go_on_from():
    rows = np.arange(12.0).reshape(6, 2)
    with pytest.raises(ValueError, match="n_clusters=7 exceeds"):
        ta.KMeans(7).partial_fit(rows)
    model = ta.KMeans(2, random_state=0).partial_fit(rows)
    before = model.cluster_centers_.copy()
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(rows * np.nan)
    with pytest.raises(ValueError, match="goes on with 2 centres"):
        model.set_params(n_clusters=3).partial_fit(rows)
    np.testing.assert_array_equal(model.cluster_centers_, before)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_one_centre_does_not_depend_on_the_batches(metric, first):
    rows = np.array([[1, 0], [-1, 0.2], [1, 0], [-1, 0.2], [1, 0]])
    model = getattr(ta.KMeans(1, metric=metric), first)(rows[:4]).partial_fit(rows[4:])
    expected = ta.KMeans(1, metric=metric).fit(rows).cluster_centers_
    np.testing.assert_allclose(model.cluster_centers_, expected)


def test_a_float64_batch_widens_the_centres():
    model = ta.KMeans(1).partial_fit(np.ones((1, 1), np.float32)).partial_fit([[1e50]])
    assert model.cluster_centers_[0, 0] == 5e49
