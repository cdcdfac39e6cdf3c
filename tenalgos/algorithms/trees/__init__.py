"""Decision trees: one engine that grows them, and the rules and pruning of CART and C4.5."""

from tenalgos.algorithms.trees.c45_estimator import C45Classifier
from tenalgos.algorithms.trees.cart_estimators import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = ["C45Classifier", "DecisionTreeClassifier", "DecisionTreeRegressor"]
