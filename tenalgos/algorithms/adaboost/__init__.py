"""AdaBoost: the rounds of SAMME, what they fit, and the estimator that joins them."""

from tenalgos.algorithms.adaboost.estimator import AdaBoostClassifier

__all__ = ["AdaBoostClassifier"]
