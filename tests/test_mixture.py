"""`GaussianMixture` against scikit-learn, its invariants and its errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import mixture
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import tenalgos as ta

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")

KINDS = "full", "tied", "diag", "spherical"
FITTED = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"
X = make_blobs(700, 5, centers=4, cluster_std=4, random_state=0)[0]
seeds = st.integers(0, 2**32 - 1)


def assert_same_fit(ours, theirs, within=1e-8):
    for name in FITTED:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), within, within)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_it_follows_scikit_learn(kind, start, numpy_ops):
    options = {"covariance_type": kind, "init_params": start, "reg_covar": 1e-3, "random_state": 1}
    ours = ta.GaussianMixture(4, n_init=2, backend=numpy_ops, **options).fit(X)
    if kind == "tied" and start in ("k-means++", "random_from_data"):
        # Its tied start from single rows depends on where the origin lies, and ours must not.
        shifted = ta.GaussianMixture(4, n_init=2, backend=numpy_ops, **options).fit(X + 100)
        return np.testing.assert_allclose(shifted.means_, ours.means_ + 100)
    theirs = mixture.GaussianMixture(4, n_init=2, **options).fit(X)
    assert_same_fit(ours, theirs)
    np.testing.assert_allclose(ours.lower_bounds_[1:], theirs.lower_bounds_[1:])
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-8)
    return None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("parts", ["weights", "means", "precisions", "weights means precisions"])
@pytest.mark.parametrize("max_iter", [1, 25])
def test_given_parameters_replace_their_part_of_the_start(kind, parts, max_iter, numpy_ops):
    other = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:99])
    options = {f"{part}_init": getattr(other, f"{part}_") for part in parts.split()}
    options |= {"covariance_type": kind, "reg_covar": 0, "max_iter": max_iter, "tol": 0}
    assert_same_fit(
        ta.GaussianMixture(3, random_state=0, backend=numpy_ops, **options).fit(X),
        mixture.GaussianMixture(3, random_state=0, **options).fit(X),
    )


@pytest.mark.parametrize("kind", KINDS)
def test_warm_starts_continue_one_run(kind):
    options = {"covariance_type": kind, "random_state": 0, "tol": 3e-4}
    whole = ta.GaussianMixture(5, **options).fit(X)
    steps = ta.GaussianMixture(5, max_iter=1, warm_start=True, **options)
    endings = [steps.fit(X).converged_ for _ in range(whole.n_iter_)]
    assert endings == [False] * (whole.n_iter_ - 1) + [True]
    np.testing.assert_allclose(steps.covariances_, whole.covariances_, 1e-10, 1e-10)
    with pytest.raises(ValueError, match="n_components is 2"):
        steps.set_params(n_components=2).fit(X)
    with pytest.raises(ValueError, match=f"5 {kind} components"):
        steps.set_params(n_components=5, covariance_type=KINDS[KINDS.index(kind) - 1]).fit(X)
    with pytest.raises(ValueError, match="expecting 5 features"):
        steps.set_params(n_components=5).fit(X[:, :2])


def test_converged_describes_the_start_that_was_kept():
    endings = set()
    for seed in range(12):
        options = {"max_iter": 9, "init_params": "random_from_data"}
        random = np.random.RandomState(seed)
        each = [ta.GaussianMixture(4, random_state=random, **options).fit(X) for _ in range(3)]
        best = max(each, key=lambda model: model.lower_bound_)
        assert_same_fit(ta.GaussianMixture(4, n_init=3, random_state=seed, **options).fit(X), best)
        endings.add((best.converged_, each[-1].converged_))
    assert {(True, False), (False, True)} & endings


def test_it_warns_when_it_stops_early_or_rescues():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        ta.GaussianMixture(4, max_iter=2, tol=0).fit(X)
    with pytest.warns(ConvergenceWarning, match="1 covariance"):
        model = ta.GaussianMixture(2, reg_covar=0, random_state=0).fit(np.r_[X, [[1e3] * 5]])
    np.testing.assert_allclose(model.covariances_[model.weights_.argmax()], np.cov(X.T, bias=True))


def test_no_iterations_give_the_start():
    start = {"weights_init": [0.2, 0.8], "means_init": X[:2], "precisions_init": [4, 1]}
    model = ta.GaussianMixture(2, covariance_type="spherical", max_iter=0, **start).fit(X)
    assert (model.n_iter_, model.converged_, model.covariances_.tolist()) == (0, False, [0.25, 1])


@given(seeds, st.sampled_from(KINDS))
def test_the_likelihood_never_falls(numpy_ops, seed, kind):
    random = np.random.default_rng(seed)
    rows = random.standard_t(5, (300, random.integers(1, 5))) + 10.0 ** random.integers(0, 6)
    options = {"reg_covar": 0, "max_iter": 12, "tol": 0, "random_state": seed, "backend": numpy_ops}
    model = ta.GaussianMixture(2, covariance_type=kind, init_params="random", **options)
    model.fit(rows, sample_weight=random.random(300))
    assert np.diff(model.lower_bounds_).min() > -1e-9


@given(seeds, st.sampled_from(KINDS))
def test_weights_are_repeated_rows(numpy_ops, seed, kind):
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    start = ta.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:99])
    options = {
        f"{part}_init": getattr(start, f"{part}_") for part in ("weights", "means", "precisions")
    }
    weighted, repeated = (
        ta.GaussianMixture(3, covariance_type=kind, backend=numpy_ops, **options) for _ in range(2)
    )
    assert_same_fit(
        weighted.fit(X, sample_weight=counts * 1e200), repeated.fit(X.repeat(counts, 0))
    )
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(X.repeat(counts, 0)))


@given(seeds, st.sampled_from(KINDS[:3]))
def test_each_column_has_its_own_units(numpy_ops, seed, kind):
    scales = 10.0 ** np.random.default_rng(seed).integers(-40, 40, 6)
    rows = np.c_[X, np.full(len(X), 0.1)]
    options = {"init_params": "random_from_data", "random_state": seed, "max_iter": 8}
    plain, scaled = (
        ta.GaussianMixture(3, covariance_type=kind, backend=numpy_ops, **options)
        .fit(data)
        .predict_proba(data)
        for data in (rows, (rows + 1000) * scales)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_float32_agrees_with_float64(kind, numpy_ops):
    rows = (X + 3000).astype(np.float32)
    narrow, wide = (
        ta.GaussianMixture(4, covariance_type=kind, random_state=0, backend=numpy_ops).fit(data)
        for data in (rows, rows.astype(float))
    )
    assert narrow.covariances_.dtype == narrow.predict_proba(rows).dtype == np.float32
    assert wide.predict_proba(rows).dtype == np.float32
    assert narrow.predict_proba(X).dtype == np.float64
    assert_same_fit(narrow, wide, within=1e-3)
    assert narrow.predict_proba(np.full((1, 5), 3e38, np.float32)).sum() == 1


def test_the_first_iris_components_by_bic():
    rows = load_iris().data
    scores = [ta.GaussianMixture(k, random_state=0).fit(rows).bic(rows) for k in (1, 2, 3)]
    assert np.round(scores, 1).tolist() == [830.0, 574.0, 580.9]


@pytest.mark.parametrize("kind", KINDS)
def test_samples_have_the_fitted_moments(kind):
    rows = X @ np.triu(np.ones((5, 5)))
    model = ta.GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    drawn, components = model.sample(100_000)
    start = {"means_init": model.means_, "random_state": 0}
    again = ta.GaussianMixture(2, covariance_type=kind, **start).fit(drawn)
    np.testing.assert_allclose(np.bincount(components) / len(drawn), model.weights_, atol=0.01)
    np.testing.assert_allclose(drawn[components == 1].mean(axis=0), model.means_[1], atol=0.3)
    np.testing.assert_allclose(
        again.covariances_, model.covariances_, atol=0.05 * model.covariances_.max()
    )


def test_a_model_can_be_built_and_edited_through_its_attributes(numpy_ops):
    model, covariance = ta.GaussianMixture(2, backend=numpy_ops), np.array([[2, 1], [1, 3]])
    model.weights_, model.means_ = np.array([1.0, 0]), np.zeros((2, 2))
    precisions = np.linalg.inv([covariance] * 2)
    model.precisions_cholesky_ = np.linalg.cholesky(precisions)  # lower, as users write it
    for mean, factor in (0, 1), (0, 1), (5, 1), (5, 2):
        model.means_[0] = mean
        model.precisions_cholesky_ *= factor
        expected = stats.multivariate_normal([mean] * 2, covariance / factor**2).logpdf(X[:, :2])
        np.testing.assert_allclose(model.score_samples(X[:, :2]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 701}, "n_components=701 exceeds the rows"),
        ({"covariance_type": "banded"}, "choose from 'full'"),
        ({"init_params": "best"}, "choose from 'kmeans'"),
        ({"reg_covar": -1}, "reg_covar must be a number, 0 or more"),
        ({"reg_covar": np.inf}, "reg_covar must be finite"),
        ({"reg_covar": "small"}, "choose from 'auto'"),
        ({"max_iter": -1}, "max_iter must be a whole number, 0 or more"),
        ({"weights_init": [1]}, r"shape of weights_init is \(1,\)"),
        ({"weights_init": [0.5, 0.6]}, "sum of the weights_init should be 1"),
        ({"weights_init": [1.5, -0.5]}, "non-negative"),
        ({"means_init": X[:2, :4]}, r"\(n_components, n_features\) = \(2, 5\)"),
        ({"means_init": X[:2] * np.nan}, "means_init contains NaN"),
        ({"precisions_init": np.eye(5)}, r"= \(2, 5, 5\)"),
        ({"precisions_init": [-np.eye(5)] * 2}, "positive-definite"),
        ({"precisions_init": [np.eye(5) + np.eye(5, k=1) / 9] * 2}, "symmetric"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "must be positive"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ta.GaussianMixture(**{"n_components": 2} | options).fit(X)


def test_bad_calls():
    with pytest.raises(NotFittedError):
        ta.GaussianMixture().sample()
    with pytest.raises(ValueError, match="n_samples"):
        ta.GaussianMixture().fit(X).sample(0)
    with pytest.raises(TypeError, match="sparse"):
        ta.GaussianMixture().fit(sparse.csr_array(X))
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        ta.GaussianMixture(2).fit(np.broadcast_to(0.0, (2, 10**6)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_rows", [3, 700])
def test_log_likelihood_of_each_kind_in_a_batch(kind, n_rows, numpy_ops):
    parts = X[:350], X[350:]
    models = [
        mixture.GaussianMixture(6, covariance_type=kind, random_state=0).fit(p) for p in parts
    ]
    means, covariances = (np.stack([getattr(m, name) for m in models]) for name in FITTED[1:3])
    named = {"covariance_type": kind} if kind == "tied" else {}
    joint = ta.gaussian_log_likelihood(X[:n_rows], means, covariances, backend=numpy_ops, **named)
    for densities, model in zip(joint, models, strict=True):
        np.testing.assert_allclose(
            np.log(np.exp(densities) @ model.weights_), model.score_samples(X[:n_rows])
        )


@pytest.mark.parametrize(
    ("means", "covariances", "message"),
    [
        (X[:2, :4], np.ones(2), r"must be \(..., k, 5\)"),
        (X[:2], np.eye(5), "If another type was meant"),
        (X[:2] * np.nan, np.ones(2), "means contains NaN"),
        (X[:2], [1, 0], "Covariance 1,"),
        (X[:2], [np.inf, 1], "Covariance 0,"),
        (X[:2], [np.eye(5), np.ones((5, 5))], "Covariance 1,"),
        (X[:2], [np.eye(5) + np.eye(5, k=1) / 9] * 2, "symmetric"),
        (np.zeros((3, 2, 5)), np.ones((4, 2, 5)), "do not broadcast"),
    ],
)
def test_log_likelihood_refuses(means, covariances, message):
    with pytest.raises(ValueError, match=message):
        ta.gaussian_log_likelihood(X, means, covariances)
