"""Fits on a cluster give what fits in memory give."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster as sk_cluster
from sklearn import naive_bayes as sk_bayes
from sklearn.base import clone

import tenalgos as ta
from tests.cluster.splitting import SPLITS, blobs, table, uneven, unknown

pytestmark = pytest.mark.usefixtures("client")

X, Y = blobs()
WEIGHTS = np.random.default_rng(1).integers(4, size=len(X)) / 2
COUNTS = np.floor(abs(X))


def both(model, X, y=None, weights=None, split=uneven):
    local = clone(model).fit(X, y, sample_weight=weights)
    y, weights = (None if each is None else split(each) for each in (y, weights))
    return local, clone(model).fit(split(X), y, sample_weight=weights)


def assert_same(local, spread, names, rtol=1e-10):
    for name in names.split():
        assert_allclose(getattr(spread, name), getattr(local, name), rtol, 1e-12, err_msg=name)


@pytest.mark.parametrize("split", SPLITS)
def test_kmeans_from_a_given_start_is_scikit_learns(split):
    expected = sk_cluster.KMeans(4, init=X[:4], n_init=1).fit(X, sample_weight=WEIGHTS)
    model = ta.KMeans(4, init=X[:4]).fit(split(X), sample_weight=split(WEIGHTS))
    assert_same(expected, model, "cluster_centers_ inertia_ n_iter_")
    assert isinstance(model.labels_, da.Array)
    assert model.labels_.npartitions == split(X[:, 0]).npartitions
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert model.score(split(X)) == pytest.approx(expected.score(X), 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"init": "k-means||"},
        {"init": "k-means||", "metric": "cosine"},
        {"init": "random", "n_init": 2, "max_iter": 2},
        {"init": np.vstack([X[:2], np.full((2, 5), 99)]), "max_iter": 3},  # which leaves two empty
    ],
)
def test_kmeans_starts_as_in_memory(options):
    rows = np.where(np.arange(len(X))[:, None] % 97, X, 0)
    local, spread = both(ta.KMeans(4, random_state=0, **options), rows, None, WEIGHTS)
    assert_same(local, spread, "cluster_centers_ inertias_ labels_")


def test_the_default_start_is_the_parallel_one():
    expected = ta.KMeans(4, init="k-means||", random_state=0).fit(X)
    assert_same(expected, ta.KMeans(4, random_state=0).fit(uneven(X)), "cluster_centers_")


@pytest.mark.parametrize(
    "rows", [X.astype(np.float32), COUNTS.astype(np.int8), sparse.csr_array(X)]
)
def test_kmeans_keeps_types(rows):
    local, spread = both(ta.KMeans(3, init=X[:3], max_iter=3), rows)
    assert spread.cluster_centers_.dtype == local.cluster_centers_.dtype
    assert_same(local, spread, "cluster_centers_ labels_", rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The best start did not converge")
@pytest.mark.parametrize(
    ("kind", "split"), list(zip(["full", "tied", "diag", "spherical"], SPLITS, strict=True))
)
def test_em(kind, split):
    model = ta.GaussianMixture(
        3, covariance_type=kind, init_params="random_from_data", max_iter=5, random_state=0
    )
    local, spread = both(model, X, None, WEIGHTS, split)
    assert_same(local, spread, "weights_ means_ covariances_ lower_bounds_", rtol=1e-8)
    assert spread.bic(split(X), WEIGHTS) == pytest.approx(local.bic(X, WEIGHTS), 1e-10)


def test_em_finds_the_same_mixture_from_its_default_start():
    local, spread = both(
        ta.GaussianMixture(2, tol=1e-9, random_state=0), X + 20 * (Y == 0)[:, None]
    )
    assert spread.lower_bound_ == pytest.approx(local.lower_bound_, abs=1e-8)


def test_random_shares_differ_by_block_and_by_start():
    halves = da.from_array(np.vstack([X, -X]), chunks=X.shape)
    random = np.random.RandomState(0)
    model = ta.GaussianMixture(2, init_params="random", max_iter=0, random_state=random)
    first, second = (model.fit(halves).means_ for _ in range(2))
    assert abs(first).max() > 1e-3  # equal numbers in both halves would cancel
    assert not np.allclose(first, second)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", ["GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"])
def test_naive_bayes_is_scikit_learns(name, split):
    rows, labels = X if name == "GaussianNB" else COUNTS, np.array(list("dcba"), object)[Y]
    options = {"var_smoothing": 0} if name == "GaussianNB" else {}
    expected = getattr(sk_bayes, name)(**options).fit(rows, labels, WEIGHTS + 1)
    model = getattr(ta, name)(**options).fit(split(rows), split(labels), split(WEIGHTS + 1))
    assert model.classes_.tolist() == list("abcd")
    assert_allclose(model.predict_proba(rows), expected.predict_proba(rows), 1e-9)


@pytest.mark.parametrize("n_bins", [None, 4])
def test_mixed_naive_bayes(n_bins):
    colors = pd.Series(np.array(["red", "green", None, "only late"], object)[Y], dtype=object)
    colors[:2] = None  # all of the first partition
    frame = pd.DataFrame({"size": np.where(X[:, 1] > 3, np.nan, X[:, 0]), "color": colors})
    local, spread = both(ta.MixedNB(n_bins), frame, Y, WEIGHTS, table)
    assert spread.categories_ == local.categories_ == {"color": ["green", "only late", "red"]}
    assert_allclose(spread.predict_proba(table(frame)).compute(), local.predict_proba(frame), 1e-9)


def test_partial_fits_take_partitions():
    bayes, means = ta.MultinomialNB(), ta.KMeans(3, init=X[:3])
    local = clone(means)
    for some in slice(0, 500), slice(500, None):
        bayes.partial_fit(uneven(COUNTS[some]), Y[some], classes=range(4))
        means.partial_fit(uneven(X[some]))
        local.partial_fit(X[some])
    assert_same(sk_bayes.MultinomialNB().fit(COUNTS, Y), bayes, "feature_log_prob_ class_count_")
    assert_same(local, means, "cluster_centers_ labels_")


@pytest.mark.parametrize(
    ("rows", "split", "options"),
    [
        (X, table, {"class_weight": "balanced", "tol": 1e-12}),
        (sparse.csr_array(COUNTS), uneven, {"tol": 1e-12}),
        (X, unknown, {"loss": "hinge", "C": 0.01}),
    ],
)
def test_linear_svm(rows, split, options):
    local, spread = both(ta.LinearSVC(**options), rows, Y, WEIGHTS, split)
    assert_same(local, spread, "coef_ intercept_", rtol=1e-5)


def test_linear_svm_by_conjugate_gradients():
    rows = sparse.random_array((300, 600), density=0.05, format="csr", rng=0)
    local, spread = both(ta.LinearSVC(C=0.1, tol=1e-3), rows, np.arange(300) % 2)
    assert_same(local, spread, "coef_ intercept_", rtol=1e-6)


@pytest.mark.parametrize("cut", [np.asarray, lambda v: table(v, shares=(0, 0.1, 0.9, 1))])
def test_labels_and_weights_may_be_local_or_cut_elsewhere(cut):
    expected = ta.GaussianNB().fit(X, Y, WEIGHTS)
    model = ta.GaussianNB().fit(unknown(X), cut(Y), cut(WEIGHTS))
    assert_same(expected, model, "theta_ var_ class_count_")
    assert model.score(unknown(X), cut(Y), cut(WEIGHTS)) == expected.score(X, Y, WEIGHTS)
    assert_same(expected, ta.GaussianNB().fit(X, cut(Y), cut(WEIGHTS)), "theta_ class_count_")


@pytest.mark.filterwarnings("ignore:The best start did not converge")
def test_jax_workers_keep_float64():
    rows = X + 1e6
    start = {"init_params": "random_from_data", "random_state": 0, "max_iter": 2}
    for model, names in [
        (ta.KMeans(3, init=rows[:3], max_iter=2), "cluster_centers_ inertia_ labels_"),
        (ta.GaussianMixture(2, covariance_type="diag", **start), "means_ covariances_"),
    ]:
        spread = clone(model).set_params(backend="jax").fit(da.from_array(rows, chunks=(250, 5)))
        assert_same(model.fit(rows), spread, names, rtol=1e-8)


@pytest.mark.parametrize("model", [ta.KMeans(3, init=X[:3], max_iter=2), ta.KNeighborsClassifier()])
def test_a_model_is_saved_whole(model, tmp_path, client):
    model = clone(model).fit(uneven(X), uneven(Y))
    ta.save(model, tmp_path / "model")
    pickled, expected = pickle.dumps(model), model.predict(X)
    client.close()
    for copy in ta.load(tmp_path / "model"), pickle.loads(pickled):
        assert_array_equal(copy.predict(X), expected)
        assert getattr(copy, "labels_", None) is None
    if isinstance(model, ta.KMeans):
        ta.save(model, tmp_path / "later")
        assert_array_equal(ta.load(tmp_path / "later").predict(X), expected)
    else:
        with pytest.raises(RuntimeError, match="client has been closed"):
            model.predict(X)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda rows: rows.merge(pd.DataFrame({"key": range(7)}), on="key", how="right"),
        lambda rows: rows.sort_values("key"),
    ],
)
def test_columns_of_one_table_stay_in_line(reorder, tmp_path):
    """Left to itself, Dask reads few columns in fewer partitions than many."""
    names = list("abcde")
    frame = pd.DataFrame(X, columns=names).assign(y=Y, key=np.arange(len(X)) % 7)
    dd.from_pandas(frame, 16).to_parquet(tmp_path)
    rows, expected = reorder(dd.read_parquet(tmp_path)), ta.GaussianNB().fit(X, Y)
    model = ta.GaussianNB().fit(rows[names], rows["y"])
    assert_same(expected, model, "theta_")
    assert model.score(rows[names], rows["y"]) == expected.score(X, Y)
    for kind in ta.KNeighborsClassifier, ta.KNeighborsRegressor:
        assert kind(1).fit(rows[names], rows["y"]).score(frame[names], Y) == 1
    assert ta.KNeighborsRegressor(1).fit(frame[names], Y).score(rows[names], rows["y"]) == 1
    held = rows.dropna().persist()
    joined = held.assign(found=model.predict(held[names])).compute()
    assert_array_equal(joined["found"], model.predict(joined[names]))


def test_fits_inside_tasks_do_not_take_up_their_workers(client):
    def inertia(k):
        return ta.KMeans(k, init=X[:k], max_iter=1).fit(uneven(X)).inertia_

    found = [future.result(timeout=120) for future in client.map(inertia, [2, 3])]
    assert_allclose(found, [ta.KMeans(k, init=X[:k], max_iter=1).fit(X).inertia_ for k in (2, 3)])
