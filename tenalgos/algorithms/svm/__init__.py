"""Support vector machines with kernels."""

from tenalgos.algorithms.svm.classifier import SVC
from tenalgos.algorithms.svm.regressor import SVR

__all__ = ["SVC", "SVR"]
