"""The layout of `AdaBoostClassifier`.

Rounds of our own trees share their classes, columns and parameters, so after the first only the
nodes and the seed are held. Rounds of any other classifier are whole models.
"""

import copy
from typing import Any

import numpy as np

from tenalgos.algorithms.adaboost import AdaBoostClassifier
from tenalgos.algorithms.adaboost.bases import OwnTree
from tenalgos.core.targets import Classifier
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Layout, Values
from tenalgos.io.models.trees import NODES, describe_nodes, restore_nodes


def _describe(model: AdaBoostClassifier) -> Values:
    n_whole = 1 if OwnTree.suits(model.estimator_) else len(model.estimators_)
    return {
        "classes": model._classes,
        "whole_rounds": model.estimators_[:n_whole],
        "later_trees": [
            describe_nodes(tree) | {"seed": getattr(tree, "random_state", None)}
            for tree in model.estimators_[n_whole:]
        ],
    }


def _restore(model: AdaBoostClassifier, values: Values) -> None:
    rounds, later = values["whole_rounds"], values["later_trees"]
    model._classes = model.classes_ = values["classes"]
    model.n_classes_ = len(model.classes_)
    for each in rounds:
        f.require(
            type(each) is type(model.estimator_) and each.n_features_in_ == model.n_features_in_,
            "a round is not a model of the base estimator on the same features",
        )
        # An SVM leaves out a class that has no weight.
        is_known = isinstance(each.classes_, np.ndarray) and {*each.classes_} <= {*model.classes_}
        f.require(is_known, "a round has other classes")
    if OwnTree.suits(model.estimator_):
        f.require(len(rounds) == 1, "only the first of its trees may be whole")
        f.require(rounds[0].tree_.widths == [model.n_classes_], "its trees have other classes")
    else:
        f.require(not later, "its base estimator has no later_trees")
    f.require(len(rounds) + len(later) <= len(model.estimator_weights_), "a round has no weight")
    f.require(model.estimator_weights_[0] > 0, "its first round has no say")
    model.estimators_ = [*rounds, *(_sibling(rounds[0], nodes) for nodes in later)]


def _sibling(first: Any, nodes: Values) -> Any:
    tree = copy.copy(first)
    if hasattr(tree, "random_state"):
        tree.random_state = nodes["seed"]
    restore_nodes(tree, nodes, first.tree_.criterion, first.tree_.widths)
    return tree


ADABOOST = Layout(
    {
        "classes": f.labels("classes"),
        "estimator_": f.instance(Classifier, "a classifier of tenalgos"),
        "estimator_weights_": f.floats("rounds", least=0),
        "estimator_errors_": f.floats("rounds", least=0),
        "whole_rounds": f.list_of(f.fitted(Classifier, "a classifier of tenalgos"), "models"),
        "later_trees": f.list_of(
            f.record(NODES | {"seed": f.optional(f.whole())}), own="nodes links?"
        ),
    },
    _describe,
    _restore,
)
