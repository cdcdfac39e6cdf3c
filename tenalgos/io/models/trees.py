"""The layouts of the trees. Children are implied: nodes come level by level, siblings together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenalgos.algorithms.trees import C45Classifier
from tenalgos.algorithms.trees.base import TreeEstimator
from tenalgos.algorithms.trees.columns import Columns
from tenalgos.algorithms.trees.tree import EVERY_BRANCH, LEAF, Links, Splits, Tree
from tenalgos.core.transfer import Home
from tenalgos.io.models import fields as f
from tenalgos.io.models.columns import COLUMN, check_names, describe_column, restore_column
from tenalgos.io.models.fields import Layout, Values
from tenalgos.kernels.cases import Sums
from tenalgos.kernels.criteria import Criterion

_ROUNDING = 1e-4  # of a share of 0
NODES = {
    "feature": f.integers("nodes", least=LEAF, below="features"),
    "threshold": f.floats("nodes", least=None),
    "n_children": f.integers("nodes", below="nodes"),
    "missing_branch": f.integers("nodes", least=EVERY_BRANCH),
    "saw_missing": f.array("nodes", "b"),
    "leeway": f.floats("nodes", least=None),
    "link_node": f.integers("links?", below="nodes"),
    "link_code": f.integers("links?"),
    "link_branch": f.integers("links?"),
    "count": f.floats("nodes", least=0),
    "weight": f.floats("nodes", least=0, finite=False),
    "means": f.floats("nodes values"),
    "squares": f.floats("nodes", least=None),
    "importances": f.floats("features", least=None),
}
_FIELDS = NODES | {
    "criterion": f.one_of(["squares", "entropy"]),
    "precision": f.one_of(["float32", "float64"]),
    "column_names": f.optional(f.list_of(f.text, "features")),
    "categorical_columns": f.list_of(f.record(COLUMN | {"seen": f.integers("seen?")}), own="seen?"),
}
_CLASSES = {"classes": f.list_of(f.labels("classes"), "outputs", own="classes")}
_CART = {"max_features_": f.whole(least=1)}


def describe_nodes(model: TreeEstimator) -> Values:
    splits, sums = model.tree_.splits, model.tree_.sums
    return {
        "feature": splits.feature,
        "threshold": splits.threshold,
        "n_children": splits.n_children,
        "missing_branch": splits.missing_branch,
        "saw_missing": splits.saw_missing,
        "leeway": splits.leeway,
        "link_node": splits.links.node,
        "link_code": splits.links.code,
        "link_branch": splits.links.branch,
        "count": sums.count,
        "weight": sums.weight,
        "means": sums.means,
        "squares": sums.squares,
        "importances": model._importances,
    }


def restore_nodes(
    model: TreeEstimator, values: Values, criterion: Criterion, widths: Sequence[int]
) -> None:
    """Give its tree to a model that has its columns."""
    feature, n_children, missing_branch, *links = (
        values[name].astype(np.int64)
        for name in (
            "feature",
            "n_children",
            "missing_branch",
            "link_node",
            "link_code",
            "link_branch",
        )
    )
    splits = Splits(
        feature,
        values["threshold"],
        n_children,
        missing_branch,
        values["saw_missing"],
        values["leeway"],
        Links(*links),
    )
    sums = Sums(values["count"], values["weight"], values["means"], values["squares"])
    f.require(not widths or sum(widths) == sums.means.shape[1], "means does not suit the classes")
    f.require(not widths or sums.means.min() > -_ROUNDING, "a class has a negative share")
    model.tree_, model._importances = Tree(splits, sums, criterion, widths), values["importances"]
    _check_branches(model.tree_, shares_rows=isinstance(model, C45Classifier))
    _check_tests(splits, model._columns)


def _check_branches(tree: Tree, shares_rows: bool) -> None:
    n_children, missing = tree.splits.n_children, tree.splits.missing_branch
    f.require(n_children.sum() == tree.node_count - 1, "n_children does not add up to the nodes")
    f.require(np.all(tree.parents < np.arange(1, tree.node_count)), "the nodes form a cycle")
    is_leaf = n_children == 0
    f.require(
        np.all(np.where(is_leaf, tree.feature == LEAF, tree.feature >= 0)),
        "a leaf has a feature, or a test has none",
    )
    has_branch = missing == EVERY_BRANCH if shares_rows else (missing >= 0) & (missing < n_children)
    f.require(np.all(np.where(is_leaf, missing == 0, has_branch)), "missing_branch is no branch")


def _check_tests(splits: Splits, columns: Columns) -> None:
    is_category = np.isin(splits.feature, list(columns.categorical))
    f.require(
        np.array_equal(is_category, np.isnan(splits.threshold)),
        "threshold must be NaN for the tests of categories, and only for them",
    )
    is_cut = (splits.feature >= 0) & ~is_category
    f.require(np.all(splits.n_children[is_cut] == 2), "a test of a number must have two children")
    node, code, branch = splits.links
    features, places = np.unique(splits.feature[node], return_inverse=True)
    f.require(np.all(is_category[node]), "a link starts at a node that tests no category")
    sizes = np.array([len(columns.categorical[at].categories) for at in features.tolist()])
    f.require(np.all(code < sizes[places]), "a link's code is no category")
    f.require(np.all(branch < splits.n_children[node]), "a link's branch is no branch")
    steps = np.diff(node)
    f.require(np.all(np.where(steps, steps, np.diff(code)) > 0), "the links are out of order")


def _describe(model: TreeEstimator) -> Values:
    columns = model._columns
    return describe_nodes(model) | {
        "criterion": model.tree_.criterion,
        "precision": model._dtype.name,
        "column_names": list(columns.names) or None,
        "categorical_columns": [
            describe_column(column) | {"seen": columns.seen[at]}
            for at, column in columns.categorical.items()
        ],
    }


def _restore(model: TreeEstimator, values: Values, widths: Sequence[int] = ()) -> None:
    listed = values["categorical_columns"]
    categorical = {column["position"]: restore_column(column) for column in listed}
    seen = {column["position"]: column["seen"] for column in listed}
    f.require(
        all(np.all(seen[at] < len(column.categories)) for at, column in categorical.items()),
        "a code that was seen is no category",
    )
    check_names(model, categorical.values())
    is_same = values["feature_names"] in (None, values["column_names"])
    f.require(is_same, "column_names and feature_names differ")
    model._columns = Columns(categorical, seen, names=tuple(values["column_names"] or ()))
    model._dtype = np.dtype(values["precision"])
    restore_nodes(model, values, values["criterion"], widths)
    model.n_outputs_ = model.tree_.n_outputs


def _describe_classifier(model: Any) -> Values:
    return _describe(model) | {"classes": list(model._classes)}


def _restore_classifier(model: Any, values: Values) -> None:
    _restore(model, values, model._set_classes(Home.of(None), values["classes"]))


def _restore_c45(model: C45Classifier, values: Values) -> None:
    _restore_classifier(model, values)
    f.require(model.n_outputs_ == 1, "it must have one output")
    if (order := values["tie_order"]) is not None:
        f.require(len(np.unique(order)) == len(order), "tie_order lists a class twice")
    model._preference = order


REGRESSOR = Layout(_FIELDS | _CART, _describe, _restore)
CLASSIFIER = Layout(_FIELDS | _CLASSES | _CART, _describe_classifier, _restore_classifier)
C45 = Layout(
    _FIELDS | _CLASSES | {"tie_order": f.optional(f.integers("classes", below="classes"))},
    lambda model: _describe_classifier(model) | {"tie_order": model._preference},
    _restore_c45,
)
