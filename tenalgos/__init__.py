"""The classic data-mining algorithms, written once and run on NumPy, CuPy or JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenalgos import plot as plot
    from tenalgos.algorithms.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from tenalgos.algorithms.apriori import apriori as apriori
    from tenalgos.algorithms.kmeans import KMeans as KMeans
    from tenalgos.algorithms.knn import KNeighborsClassifier as KNeighborsClassifier
    from tenalgos.algorithms.knn import KNeighborsRegressor as KNeighborsRegressor
    from tenalgos.algorithms.knn import NearestNeighbors as NearestNeighbors
    from tenalgos.algorithms.likelihood import gaussian_log_likelihood as gaussian_log_likelihood
    from tenalgos.algorithms.linear_svm import LinearSVC as LinearSVC
    from tenalgos.algorithms.mixture import GaussianMixture as GaussianMixture
    from tenalgos.algorithms.naive_bayes import BernoulliNB as BernoulliNB
    from tenalgos.algorithms.naive_bayes import CategoricalNB as CategoricalNB
    from tenalgos.algorithms.naive_bayes import GaussianNB as GaussianNB
    from tenalgos.algorithms.naive_bayes import MixedNB as MixedNB
    from tenalgos.algorithms.naive_bayes import MultinomialNB as MultinomialNB
    from tenalgos.algorithms.pagerank import pagerank as pagerank
    from tenalgos.algorithms.pairwise import pairwise_distances as pairwise_distances
    from tenalgos.algorithms.svm import SVC as SVC
    from tenalgos.algorithms.svm import SVR as SVR
    from tenalgos.algorithms.trees import C45Classifier as C45Classifier
    from tenalgos.algorithms.trees import DecisionTreeClassifier as DecisionTreeClassifier
    from tenalgos.algorithms.trees import DecisionTreeRegressor as DecisionTreeRegressor
    from tenalgos.core.memory import set_memory_limit as set_memory_limit
    from tenalgos.core.selection import available_backends as available_backends
    from tenalgos.core.selection import get_backend as get_backend
    from tenalgos.core.selection import set_backend as set_backend
    from tenalgos.core.selection import use_backend as use_backend
    from tenalgos.io.baskets import read_baskets as read_baskets
    from tenalgos.io.edges import read_edges as read_edges
    from tenalgos.io.encoder import TableEncoder as TableEncoder
    from tenalgos.io.models import load as load
    from tenalgos.io.models import save as save
    from tenalgos.io.table import read_table as read_table

# Names load on first use, because importing scikit-learn costs ten times what NumPy does.
_MODULES = {
    "AdaBoostClassifier": "algorithms.adaboost",
    "BernoulliNB": "algorithms.naive_bayes",
    "C45Classifier": "algorithms.trees",
    "CategoricalNB": "algorithms.naive_bayes",
    "DecisionTreeClassifier": "algorithms.trees",
    "DecisionTreeRegressor": "algorithms.trees",
    "GaussianMixture": "algorithms.mixture",
    "GaussianNB": "algorithms.naive_bayes",
    "KMeans": "algorithms.kmeans",
    "KNeighborsClassifier": "algorithms.knn",
    "KNeighborsRegressor": "algorithms.knn",
    "LinearSVC": "algorithms.linear_svm",
    "MixedNB": "algorithms.naive_bayes",
    "MultinomialNB": "algorithms.naive_bayes",
    "NearestNeighbors": "algorithms.knn",
    "SVC": "algorithms.svm",
    "SVR": "algorithms.svm",
    "TableEncoder": "io.encoder",
    "apriori": "algorithms.apriori",
    "available_backends": "core.selection",
    "gaussian_log_likelihood": "algorithms.likelihood",
    "get_backend": "core.selection",
    "load": "io.models",
    "pagerank": "algorithms.pagerank",
    "pairwise_distances": "algorithms.pairwise",
    "read_baskets": "io.baskets",
    "read_edges": "io.edges",
    "read_table": "io.table",
    "save": "io.models",
    "set_backend": "core.selection",
    "set_memory_limit": "core.memory",
    "use_backend": "core.selection",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in __all__, so that `import *` works without Matplotlib
        return import_module("tenalgos.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'tenalgos' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tenalgos.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
