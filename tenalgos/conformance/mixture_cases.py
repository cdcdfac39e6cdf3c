"""`GaussianMixture` and `gaussian_log_likelihood` on a backend."""

import pickle
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.covariance import KINDS
from tenalgos.algorithms.likelihood import gaussian_log_likelihood
from tenalgos.algorithms.mixture import GaussianMixture
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
    require,
)
from tenalgos.conformance.inputs import blobs
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.selection import get_backend
from tenalgos.core.transfer import to_host


def _fitted(ops: Backend, X: Any, k: int, weights: Any = None, **options: Any) -> GaussianMixture:
    model = GaussianMixture(k, random_state=0, backend=ops, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, sample_weight=weights)


def _as_matrices(model: GaussianMixture) -> HostArray:
    (k, d), covariances = model.means_.shape, model.covariances_.astype(np.float64)
    if model.covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(k, -1, 1) * np.eye(d)
    return np.broadcast_to(covariances, (k, d, d))


def _densities(X: HostArray, means: HostArray, covariances: HostArray) -> HostArray:
    pairs = zip(means, covariances, strict=True)
    return np.stack([stats.multivariate_normal(*pair).logpdf(X) for pair in pairs], axis=1)


def _textbook_em(X: HostArray, weights: HostArray, kind: str, k: int) -> tuple[HostArray, ...]:
    """Three iterations from unit Gaussians on the first rows, with a ridge of 0.01."""
    X, identity = X.astype(np.float64), np.eye(X.shape[1])
    priors, means, covariances = np.full(k, 1 / k), X[:k], np.stack([identity] * k)
    for _ in range(3):
        posterior = special.softmax(_densities(X, means, covariances) + np.log(priors), axis=1)
        shares = posterior.T * weights
        priors, means = shares.sum(axis=1) / weights.sum(), shares @ X / shares.sum(axis=1)[:, None]
        each = np.stack([np.cov(X.T, aweights=share, bias=True) for share in shares])
        covariances = (
            0.01 * identity
            + {
                "full": each,
                "tied": np.stack([np.average(each, axis=0, weights=priors)] * k),
                "diag": each * identity,
                "spherical": np.trace(each, axis1=1, axis2=2)[:, None, None]
                * identity
                / len(identity),
            }[kind]
        )
    return priors, means, covariances


@case(each=["full:float32", "tied:float64", "diag:float32", "spherical:float64"])
def mixture_follows_em_on_uneven_blocks(ops: Backend, variant: str) -> None:
    kind, dtype = variant.split(":")
    X = blobs(ops, 403, 5, dtype)
    weights = np.random.default_rng(0).choice([0, 0.5, 2], len(X))
    precisions = {"full": [np.eye(5)] * 3, "tied": np.eye(5), "diag": np.ones((3, 5))}.get(
        kind, [1] * 3
    )
    start = {"weights_init": [1 / 3] * 3, "means_init": X[:3], "precisions_init": precisions}
    options = {"covariance_type": kind, "reg_covar": 0.01, "max_iter": 3, "tol": 0}
    model = _fitted(in_uneven_blocks(ops), X, 3, weights, **start, **options)
    priors, means, covariances = _textbook_em(X, weights, kind, 3)
    within = 2e-5 if dtype == "float32" else 1e-11
    require(model.means_.dtype == X.dtype, "The means have another type than X.")
    require(model.n_iter_ == 3 and not model.converged_, "It does not say how it ended.")
    expect_close(ops, model.weights_, priors, within)
    expect_close(ops, model.means_, means, within, of=1)
    expect_close(ops, _as_matrices(model), covariances, within, of=1)
    joint = _densities(X, means, covariances) + np.log(priors)
    expect_equal(model.predict(X), joint.argmax(axis=1))
    expect_close(ops, model.score(X), special.logsumexp(joint, axis=1).mean(), within)


@case(each=["kmeans", "k-means++", "random", "random_from_data"])
def mixture_gives_one_result_for_one_seed(ops: Backend, start: str) -> None:
    X, options = blobs(ops, 403, 5), {"init_params": start, "n_init": 2, "max_iter": 2}
    expected = _fitted(replace(get_backend("numpy"), kernels="portable"), X, 3, **options)
    actual = _fitted(in_uneven_blocks(ops), X, 3, **options)
    expect_close(ops, actual.means_, expected.means_, within=1e-10, of=1)


@case()
def mixture_answers_in_the_callers_arrays(ops: Backend) -> None:
    X = blobs(ops, 403, 5, "float32")
    on_device = put(ops, X)
    model = _fitted(ops, on_device, 3, max_iter=2)
    results = (
        model.predict(on_device),
        model.predict_proba(on_device),
        model.score_samples(on_device),
    )
    expect_on_device(ops, model.weights_, model.precisions_, *results, *model.sample(4))
    elsewhere = pickle.loads(pickle.dumps(model)).set_params(backend="numpy")
    expect_equal(results[0], elsewhere.predict(X))
    expect_close(ops, results[2], elsewhere.score_samples(X), within=1e-6)


def _column(*groups: tuple[float, float, int]) -> HostArray:
    """600 draws in all, from groups of the given mean, deviation and size."""
    random = np.random.default_rng(0)
    return np.concatenate([random.normal(*group) for group in groups])[:, None]


@case(each=KINDS, heavy=True)
def variances_survive_an_offset(ops: Backend, kind: str) -> None:
    X = _column((5000, 0.5, 600)).astype(np.float32)
    for start in ({}, {"means_init": [[0]]}):
        model = _fitted(ops, X, 1, covariance_type=kind, **start)
        expect_close(ops, _as_matrices(model).ravel(), X.astype(np.float64).var(), within=1e-5)


@case(each=["full", "diag"], heavy=True)
def a_mixture_follows_the_units(ops: Backend, kind: str) -> None:
    X = _column((0, 1, 500), (12, 1, 100))
    for factor in (1e-5, 1e-25, 1e25) if has_float64(ops) else (1e-5,):
        labels = _fitted(ops, scaled := np.float32(factor * X), 2, covariance_type=kind).predict(
            scaled
        )
        expect_equal(labels == labels[0], np.arange(600) < 500)


@case(each=["far", "tight"], heavy=True)
def the_ridge_swamps_no_component(ops: Backend, other: str) -> None:
    X = _column((0, 1, 300), (1e4, 1, 300) if other == "far" else (10, 1e-3, 300)).astype(
        np.float32
    )
    model, groups = _fitted(ops, X, 2), X.astype(np.float64).reshape(2, 300)
    order = np.argsort(model.means_[:, 0])
    expect_close(ops, model.covariances_.ravel()[order], groups.var(axis=1), within=1e-3)


@case(heavy=True)
def a_variance_far_below_the_start_keeps_its_digits(ops: Backend) -> None:
    X = _column((0, 1e-3, 300), (14, 1e-3, 300)).astype(np.float32)
    start = {"weights_init": [0.5, 0.5], "means_init": [[0], [14]], "precisions_init": [[1], [1]]}
    model = _fitted(ops, X, 2, covariance_type="diag", max_iter=1, **start)
    expected = X.astype(np.float64).reshape(2, 300).var(axis=1)
    expect_close(ops, model.covariances_.ravel(), expected, within=1e-5)


@case(each=["alone", "pair", "weightless"], heavy=True)
def outliers_disturb_no_component(ops: Backend, outliers: str) -> None:
    X, weights = _column((0, 1, 299), (12, 1, 299), (0, 1, 2)).astype(np.float32), np.ones(600)
    far = 1e37 if has_float64(ops) else 1e11
    X[-2:, 0] = {"alone": (1e11, 1e11), "pair": (1e11, 1.1e11), "weightless": (far, far)}[outliers]
    weights[-2:] = outliers != "weightless"
    # k-means would give each of a pair its own cluster.
    start = {
        "weights_init": [0.4, 0.4, 0.2],
        "means_init": [[0], [12], [1e11]],
        "precisions_init": [[[1]], [[1]], [[1e-20]]],
    }
    model = _fitted(ops, X, 2 + int(weights[-1]), weights, **(start if outliers == "pair" else {}))
    expected = X[:-2].astype(np.float64).reshape(2, 299).var(axis=1)
    order = np.argsort(model.means_[:, 0])[:2]
    expect_close(ops, model.covariances_.ravel()[order], expected, within=1e-4)


@case(each=["auto", 1e-6, 0], heavy=True)
def dependent_columns_give_a_finite_fit(ops: Backend, ridge: Any) -> None:
    a, b = np.random.default_rng(0).normal(0, 100, (2, 600)).astype(np.float32)
    X = np.stack([a, b, a + b], axis=1)
    model = _fitted(ops, X, 2, reg_covar=ridge)
    require(np.isfinite([model.score(X), *model.precisions_.ravel()]).all(), "It is not finite.")
    pooled = np.einsum("k,kij->ij", model.weights_, model.covariances_)
    between = np.cov(model.means_.T, aweights=model.weights_, bias=True)
    expect_close(ops, pooled + between, np.cov(X.T, bias=True), within=1e-3, of=1e4)


@case(each=["full:auto", "full:0", "diag:auto", "diag:0"], heavy=True)
def collapsing_components_stay_finite(ops: Backend, variant: str) -> None:
    kind, ridge = variant.split(":")
    X = np.tile(np.array([[0, 0.3, 1], [5, 0.3, 1], [9, 0.3, 2]], np.float32), (200, 1))
    model = _fitted(ops, X, 5, covariance_type=kind, reg_covar=ridge if ridge == "auto" else 0)
    labels = model.predict(X)
    expect_close(ops, model.means_[labels], X, within=1e-6, of=1)
    expect_close(ops, model.predict_proba(X + 1).sum(axis=1), 1, within=1e-6)
    require(model.converged_, "A collapsed fit did not settle.")
    require(ridge == "auto" or model.n_rescued_ == 5, "It does not say what it rescued.")


@case(each=[30, 400], heavy=True)
def responsibilities_add_up_in_many_dimensions(ops: Backend, n_features: int) -> None:
    X = 50 * blobs(ops, 403, n_features, "float32")
    model = _fitted(ops, X, 3, covariance_type="diag", max_iter=2)
    expect_close(ops, model.predict_proba(X).sum(axis=1), 1, within=1e-6)


@case(each=["shared", "small", "large"])
def log_likelihoods_equal_scipy(ops: Backend, size: str) -> None:
    random, n = np.random.default_rng(0), 1200 if size == "large" else 11
    X = held(ops, 3000 + random.normal(size=(2, 1, n, 5)))
    means = held(ops, 3000 + random.normal(size=(1 if size == "shared" else 2, 3, 5)))
    roots = random.normal(size=(3, 5, 20))
    covariances = held(ops, roots @ roots.mT / 20)
    actual = gaussian_log_likelihood(
        put(ops, X), means, put(ops, covariances), covariance_type="full", backend=ops
    )
    expect_on_device(ops, actual)
    expected = [[_densities(rows[0], each, covariances) for each in means] for rows in X]
    require(to_host(actual).shape == np.shape(expected), "The batch has another shape.")
    expect_close(ops, actual, expected, within=1e-6)  # a caller may hold no float64
