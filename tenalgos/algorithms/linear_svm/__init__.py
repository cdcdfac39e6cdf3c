"""Linear support vector machines, fitted in the primal."""

from tenalgos.algorithms.linear_svm.estimator import LinearSVC

__all__ = ["LinearSVC"]
