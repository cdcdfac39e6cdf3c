"""The layouts of `KMeans` and `GaussianMixture`."""

import numpy as np

from tenalgos.algorithms import covariance
from tenalgos.algorithms.kmeans import KMeans
from tenalgos.algorithms.kmeans.minibatch import Past
from tenalgos.algorithms.mixture import GaussianMixture
from tenalgos.core.checks import as_numbers, as_shares
from tenalgos.core.selection import is_dask
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Layout, Values
from tenalgos.kernels.metric import metric_named


def _restore_kmeans(model: KMeans, values: Values) -> None:
    model._metric = metric_named(values["metric"])
    model._n_features_out = len(model.cluster_centers_)
    model._past = Past(values["cluster_weights"], values["mean_offsets"])
    model.inertia_ = float(model.inertias_[-1])


_LABELS = f.optional(f.integers("rows", below="clusters"))  # those on a cluster stay there

KMEANS = Layout(
    {
        "metric": f.one_of(["euclidean", "cosine"]),
        "cluster_centers_": f.floats("clusters features"),
        "cluster_weights": f.floats("clusters", finite=False, least=0),
        "mean_offsets": f.floats("clusters features"),
        "labels_": lambda labels, known: _LABELS(None if is_dask(labels) else labels, known),
        "inertias_": f.floats("inertias", finite=False),
        "n_iter_": f.whole(),
        "converged_": f.flag,
    },
    lambda model: {
        "metric": model._metric.name,
        "cluster_weights": model._past.weights,
        "mean_offsets": model._past.offsets,
    },
    _restore_kmeans,
)

_COVARIANCES = f.depending(
    "kind",
    {
        "full": f.floats("components features features"),
        "tied": f.floats("features features"),
        "diag": f.floats("components features"),
        "spherical": f.floats("components"),
    },
)


def _describe_mixture(model: GaussianMixture) -> Values:
    """One that a user built by setting attributes has had no run, and may hold lists."""
    names = "weights_", "means_", "covariances_", "precisions_cholesky_"
    values = {n: as_numbers(getattr(model, n), n) for n in names if hasattr(model, n)}
    if not hasattr(model, "converged_"):
        return values | {"covariance_type": model._kind, "run": None}
    run = {
        "rescues": model._rescues,
        "lower_bounds": model.lower_bounds_,
        "lower_bound": model.lower_bound_,
        "converged": model.converged_,
    }
    return values | {"covariance_type": model._fitted_kind, "run": run}


def _restore_mixture(model: GaussianMixture, values: Values) -> None:
    kind, run, factors = values["covariance_type"], values["run"], model.precisions_cholesky_
    as_shares(model.weights_, "weights_", len(model.means_), "n_components,")
    with np.errstate(all="ignore"):
        model.precisions_ = factors @ factors.mT if kind in ("full", "tied") else factors * factors
    if run is None:
        return
    f.require(values["covariances_"] is not None, "covariances_ is missing")
    count = covariance.kernel_shape(kind, *model.means_.shape)[0]
    f.require(len(run["rescues"]) == count, "rescues must have one number for each covariance")
    model._fitted_kind, model._rescues = kind, run["rescues"]
    model.n_rescued_ = int(np.count_nonzero(model._rescues))
    model.lower_bounds_, model.lower_bound_ = run["lower_bounds"], run["lower_bound"]
    model.n_iter_, model.converged_ = len(model.lower_bounds_), run["converged"]


MIXTURE = Layout(
    {
        "covariance_type": f.one_of(covariance.KINDS, "kind"),
        "weights_": f.floats("components", least=0),
        "means_": f.floats("components features"),
        "covariances_": f.optional(_COVARIANCES),
        "precisions_cholesky_": _COVARIANCES,
        "run": f.optional(
            f.record(
                {
                    "rescues": f.floats("covariances", least=0),
                    "lower_bounds": f.list_of(f.real(finite=False)),
                    "lower_bound": f.real(finite=False),
                    "converged": f.flag,
                }
            )
        ),
    },
    _describe_mixture,
    _restore_mixture,
)
