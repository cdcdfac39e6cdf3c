"""EM workloads: ten iterations from a given start, whole fits, and predictions."""

import warnings
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import tenalgos as ta
from benchmarks.workload import Peer, Workload, blobs, full_precision
from tenalgos.core.transfer import to_host

ITERATIONS, RIDGE = 10, 1e-6
_CHECKED_ROWS, _MOST_ORACLE_WORK = 2_000, 10**9


def _fitted(kind: Any, X: Any, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return kind(random_state=0, **options).fit(X)


def _start(shape: str, k: int, X: Any) -> dict[str, Any]:
    """Equal unit Gaussians on the first rows."""
    means, (_, d) = to_host(X[:k]), X.shape
    identity = np.eye(d, dtype=means.dtype)
    precisions = {"full": np.stack([identity] * k), "tied": identity, "diag": np.ones_like(means)}
    return {
        "n_components": k,
        "covariance_type": shape,
        "weights_init": np.full(k, 1 / k, means.dtype),
        "means_init": means,
        "precisions_init": precisions[shape],
        "max_iter": ITERATIONS,
        "tol": 0,
        "reg_covar": RIDGE,
    }


def _ours(shape: str, k: int, backend: str, X: Any) -> Any:
    return (_fitted(ta.GaussianMixture, X, backend=backend, **_start(shape, k, X)).means_,)


def _sklearn(shape: str, k: int, X: Any) -> Any:
    return _fitted(
        import_module("sklearn.mixture").GaussianMixture, X, **_start(shape, k, X)
    ).means_


def _daal(shape: str, k: int, X: Any) -> Any:
    start, is_full = _start(shape, k, X), shape == "full"
    solver = import_module("daal4py").em_gmm(
        k,
        fptype="float" if X.dtype == np.float32 else "double",
        maxIterations=ITERATIONS,
        accuracyThreshold=0,
        covarianceStorage="full" if is_full else "diagonal",
    )
    covariances = [unit if is_full else unit[None] for unit in start["precisions_init"]]
    result = solver.compute(X, start["weights_init"][None], start["means_init"], covariances)
    if (done := result.nIterations.item()) != ITERATIONS:
        raise RuntimeError(f"It stopped after {done} iterations.")
    return result.means


def _plain_statistics(xp: Any, softmax: Any, X: Any, *mixture: Any) -> tuple[Any, Any, Any]:
    """The textbook E step and sums, in the products that a GPU library is quickest at."""
    weights, means, precisions = mixture
    if precisions.ndim == 2:
        squares = (X * X) @ precisions.T - 2 * X @ (means * precisions).T
        squares, heights = squares + (means * means * precisions).sum(1), xp.log(precisions).sum(1)
    else:
        apart = X[None] - means[:, None]
        squares, heights = ((apart @ precisions) * apart).sum(2).T, xp.linalg.slogdet(precisions)[1]
    shares = softmax(xp.log(weights) + (heights - squares) / 2, 1).T
    second = shares @ (X * X) if precisions.ndim == 2 else (shares[:, :, None] * X).mT @ X
    return shares.sum(1), shares @ X, second


@cache
def _statistics_in(library: str) -> tuple[Any, Any]:
    if library == "torch":
        torch = import_module("torch")
        return torch, partial(_plain_statistics, torch, torch.softmax)
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def statistics(*arguments: Any) -> Any:
        with jax.default_matmul_precision(full_precision()):
            return _plain_statistics(jnp, jax.nn.softmax, *arguments)

    return jnp, jax.jit(statistics)


def _plain(library: str, shape: str, k: int, X: Any) -> Any:
    xp, statistics = _statistics_in(library)
    names = "weights_init", "means_init", "precisions_init"
    start = _start(shape, k, X[:k].cpu().numpy() if library == "torch" else X)
    weights, means, precisions = (xp.asarray(start[name], device=X.device) for name in names)
    ridge, chunk = RIDGE * precisions, 2**18
    for _ in range(ITERATIONS):
        parts = [
            statistics(X[i : i + chunk], weights, means, precisions)
            for i in range(0, len(X), chunk)
        ]
        mass, first, second = map(sum, zip(*parts, strict=True))
        weights, means = mass / len(X), first / mass[:, None]
        if shape == "diag":
            precisions = 1 / (second / mass[:, None] - means * means + ridge)
        else:
            outer = means[:, :, None] * means[:, None]
            precisions = xp.linalg.inv(second / mass[:, None, None] - outer + ridge)
    return means


def _check_means(shape: str, k: int, ours: Any, peers: list[Any], X: Any) -> None:
    """Against scikit-learn in float64 or, where that would take hours, against each peer.

    Ten iterations can grow float32's rounding to 1e-3, in any library.
    """
    if X.size * k <= _MOST_ORACLE_WORK:
        expected = _sklearn(shape, k, X.astype(np.float64))
        return np.testing.assert_allclose(
            to_host(ours[0]), expected, atol=5e-3 if X.itemsize == 4 else 1e-8
        )
    for theirs in peers:
        theirs = theirs.cpu() if hasattr(theirs, "cpu") else theirs
        np.testing.assert_allclose(to_host(ours[0]), to_host(theirs), atol=0.02)
    return None


def iterations(
    suite: str,
    target: float | None,
    n: int,
    d: int,
    k: int,
    shape: str,
    dtype: str = "float32",
    sd: float = 10,
) -> Workload:
    in_cpu_memory = {"sk": Peer("sklearn", "numpy", partial(_sklearn, shape, k))}
    peers, jax = {"numpy": in_cpu_memory}, Peer("jax", "jax", partial(_plain, "jax", shape, k))
    if shape != "tied":
        in_cpu_memory["daal4py"] = Peer("daal4py", "numpy", partial(_daal, shape, k))
        torch = Peer("torch", "torch", partial(_plain, "torch", shape, k))
        peers |= {"jax": {"plain JAX": jax}, "cupy": {"JAX": jax, "PyTorch": torch}}
    return Workload(
        f"EM {n:,} x {d} {dtype}, k={k:,}, {shape}, blobs of sd {sd}",
        suite,
        target,
        lambda: ((blobs(n, d, k, sd) / sd).astype(dtype),),
        partial(_ours, shape, k),
        peers if target else {},
        partial(_check_means, shape, k),
        flops=ITERATIONS * n * k * d * (8 if shape == "diag" else 2 * d),
        passes=ITERATIONS,
    )


def defaults(suite: str, target: float, n: int, d: int, k: int, shape: str) -> Workload:
    """A whole fit, with its k-means start."""

    def fit(kind: Any, X: Any, **options: Any) -> Any:
        model = _fitted(kind, X, n_components=k, covariance_type=shape, **options)
        return (np.float64(model.lower_bound_),)

    def check(ours: Any, peers: list[Any], X: Any) -> None:
        assert all(ours[0] > theirs[0] - 0.02 * abs(theirs[0]) for theirs in peers)

    theirs = Peer(
        "sklearn", "numpy", lambda X: fit(import_module("sklearn.mixture").GaussianMixture, X)
    )
    return Workload(
        f"EM defaults {n:,} x {d}, k={k}, {shape}",
        suite,
        target,
        lambda: (blobs(n, d, k, 6),),
        lambda backend, X: fit(ta.GaussianMixture, X, backend=backend),
        {"numpy": {"sk": theirs}},
        check,
    )


def prediction(suite: str, method: str, n: int, d: int, k: int, shape: str) -> Workload:
    """Both libraries get the same fitted parameters."""

    @cache
    def model(module: str, **options: Any) -> Any:
        sample = blobs(_CHECKED_ROWS * k, d, k, 10) / 10
        start = _start(shape, k, sample)
        fitted = _fitted(import_module("sklearn.mixture").GaussianMixture, sample, **start)
        made = import_module(module).GaussianMixture(k, covariance_type=shape, **options)
        vars(made).update(
            {name: value for name, value in vars(fitted).items() if name.endswith("_")}
        )
        return made

    def check(ours: Any, peers: list[Any], X: Any) -> None:
        fitted = model("sklearn.mixture")
        pairs = zip(fitted.means_, fitted.covariances_.astype(np.float64), strict=True)
        joint = np.array([multivariate_normal(*pair).logpdf(X[:_CHECKED_ROWS]) for pair in pairs])
        joint = joint.T + np.log(fitted.weights_)
        expected = (softmax if method == "predict_proba" else logsumexp)(joint, axis=1)
        np.testing.assert_allclose(to_host(ours[0])[:_CHECKED_ROWS], expected, 1e-5, 1e-5)

    return Workload(
        f"EM {method} {n:,} x {d}, k={k}, {shape}",
        suite,
        2,
        lambda: (blobs(n, d, k, 10) / 10,),
        lambda backend, X: (getattr(model("tenalgos", backend=backend), method)(X),),
        {
            "numpy": {
                "sk": Peer(
                    "sklearn", "numpy", lambda X: getattr(model("sklearn.mixture"), method)(X)
                )
            }
        },
        check,
    )


WORKLOADS = [
    iterations("main", 3, 200_000, 32, 16, "full"),
    iterations("main", 3, 200_000, 32, 16, "diag"),
    *(
        prediction("main", method, 200_000, 32, 16, shape)
        for method in ("predict_proba", "score_samples")
        for shape in ("full", "diag")
    ),
    iterations("other", 3, 200_000, 32, 16, "full", sd=2),
    iterations("other", 3, 200_000, 32, 16, "diag", sd=2),
    iterations("other", 3, 200_000, 32, 16, "full", "float64"),
    iterations("other", 3, 200_000, 32, 16, "diag", "float64"),
    iterations("other", 2, 200_000, 32, 16, "tied"),
    iterations("other", 2, 77_777, 37, 7, "full"),
    iterations("other", 2, 1_000_003, 3, 5, "full"),
    iterations("other", 2, 1_000_003, 3, 5, "diag"),
    iterations("other", 2, 30_011, 150, 5, "full", sd=30),
    iterations("other", 2, 50_021, 300, 50, "diag", sd=30),
    defaults("other", 2, 200_000, 20, 12, "full"),
    defaults("small", 1, 150, 4, 3, "full"),
    defaults("small", 1, 3_000, 2, 5, "diag"),
    defaults("small", 1, 3_000, 16, 8, "full"),
    iterations("memory", None, 2_000_000, 16, 1_000, "diag"),
    iterations("gpu", 2, 10_000_000, 32, 64, "full"),
]
