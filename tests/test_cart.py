"""CART against scikit-learn and brute force, its invariants and its errors."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import entropy
from sklearn import tree
from sklearn.datasets import load_wine, make_classification

import tenalgos as ta
from tenalgos.core.memory import limited_to

X, y = make_classification(900, 8, n_informative=5, n_redundant=0, n_classes=4, random_state=0)
X = X.astype(np.float32)
_random = np.random.default_rng(0)
WEIGHTS, TARGET = _random.random(900), X[:, 0] * X[:, 1] + _random.normal(size=900)
WITH_GAPS = np.where(_random.random(X.shape) < 0.1, np.float32("nan"), X)
KINDS = {
    "gini": ("Classifier", y),
    "entropy": ("Classifier", y),
    "squared_error": ("Regressor", TARGET),
}
seeds = st.integers(0, 2**32 - 1)


def both(criterion, backend, **options):
    name = f"DecisionTree{KINDS[criterion][0]}"
    options |= {"criterion": criterion, "random_state": 0}
    return getattr(ta, name)(backend=backend, **options), getattr(tree, name)(**options)


def answers(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)


@pytest.mark.parametrize("criterion", KINDS)
@pytest.mark.parametrize("rows", [X, WITH_GAPS], ids=["whole", "gaps"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 4},
        {"min_samples_leaf": 25},
        {"min_samples_leaf": 0.03, "min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.02},
        {"max_leaf_nodes": 14},
        {"max_leaf_nodes": 9, "max_depth": 4},
        {"ccp_alpha": 0.03},
    ],
    ids=str,
)
def test_it_matches_scikit_learn(criterion, rows, options, numpy_ops):
    ours, theirs = (
        m.fit(rows, KINDS[criterion][1], WEIGHTS) for m in both(criterion, numpy_ops, **options)
    )
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(answers(ours, rows), answers(theirs, rows), atol=1e-12)
    leaves = ours.apply(rows), theirs.apply(rows)
    for name in ("impurity", "value", "n_node_samples", "weighted_n_node_samples"):
        pair = (getattr(m.tree_, name)[at] for m, at in zip((ours, theirs), leaves, strict=True))
        np.testing.assert_allclose(*pair, atol=1e-10)
    paths = ours.decision_path(rows), theirs.decision_path(rows)
    assert (paths[0] @ paths[0].T != paths[1] @ paths[1].T).nnz == 0


@pytest.mark.parametrize("criterion", KINDS)
def test_new_rows_and_importances_match_scikit_learn(criterion):
    ours, theirs = (
        m.fit(X[:600], KINDS[criterion][1][:600])
        for m in both(criterion, None, min_samples_leaf=40)
    )
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    np.testing.assert_allclose(answers(ours, WITH_GAPS), answers(theirs, WITH_GAPS), atol=1e-12)


@pytest.mark.parametrize("criterion", KINDS)
def test_the_pruning_path_matches_scikit_learn(criterion):
    data = (X, KINDS[criterion][1], WEIGHTS)
    (ours, theirs) = both(criterion, None, min_samples_leaf=15)
    path, expected = (model.cost_complexity_pruning_path(*data) for model in (ours, theirs))
    is_real = expected.ccp_alphas > 1e-12  # it also splits pure nodes, by rounding
    np.testing.assert_allclose(path.ccp_alphas[1:], expected.ccp_alphas[is_real])
    np.testing.assert_allclose(path.impurities[1:], expected.impurities[is_real])
    sizes = [
        ours.set_params(ccp_alpha=alpha).fit(*data).get_n_leaves() for alpha in path.ccp_alphas
    ]
    assert np.all(np.diff(sizes) < 0)
    assert sizes[-1] == 1


@pytest.mark.parametrize("criterion", KINDS)
def test_several_outputs_match_scikit_learn(criterion, numpy_ops):
    outputs = np.c_[KINDS[criterion][1], X[:, 7] > 0]
    ours, theirs = (
        m.fit(X, outputs, WEIGHTS)
        for m in both(criterion, numpy_ops, max_depth=4, min_impurity_decrease=0.004)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)
    np.testing.assert_allclose(
        np.hstack(answers(ours, X)), np.hstack(answers(theirs, X)), atol=1e-12
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 1: 0, 2: 1, 3: 1}])
def test_class_weights_match_scikit_learn(class_weight):
    some = (y > 0) | (np.arange(900) % 5 == 0)
    models = both("gini", None, max_depth=3, class_weight=class_weight)
    np.testing.assert_allclose(
        *(m.fit(X[some], y[some], WEIGHTS[some]).predict_proba(X) for m in models)
    )


def risk(criterion, targets, weights):
    if criterion == "squared_error":
        return weights @ (targets - np.average(targets, weights=weights)) ** 2
    shares = np.bincount(targets, weights) / weights.sum()
    return weights.sum() * (1 - shares @ shares if criterion == "gini" else entropy(shares))


def every_left_side(cells, is_category):
    values, is_missing = np.unique(cells[~np.isnan(cells)]), np.isnan(cells)
    sets = [values[: i + 1] for i in range(len(values))]
    if is_category:
        sets = [some for size in range(len(values)) for some in combinations(values, size + 1)]
    return [
        np.isin(cells, some) | with_missing for some in sets for with_missing in (False, is_missing)
    ]


@given(seeds, st.sampled_from(list(KINDS)), st.integers(2, 4), st.integers(1, 4))
def test_each_split_is_the_brute_force_best(numpy_ops, seed, criterion, n_classes, least):
    random = np.random.default_rng(seed)
    rows = np.c_[random.normal(size=50).round(1), random.integers(0, 5, (50, 2))]
    rows[random.random(rows.shape) < 0.1] = np.nan
    targets = (
        random.normal(size=50)
        if criterion == "squared_error"
        else random.integers(0, n_classes, 50)
    )
    weights = random.choice([0.3, 1, 2], 50)
    model = both(criterion, numpy_ops, min_samples_leaf=least)[0].set_params(
        categorical_features=[2]
    )
    members = model.fit(rows, targets, weights).decision_path(rows).toarray().T > 0

    def left_over(here, left):
        sides = here & left, here & ~left
        return (
            sum(risk(criterion, targets[s], weights[s]) for s in sides)
            if min(map(sum, sides)) >= least
            else np.inf
        )

    for here, child in zip(members, model.tree_.children_left, strict=True):
        lefts = [
            s for f in range(3) for s in every_left_side(np.where(here, rows[:, f], np.nan), f == 2)
        ]
        best = min((left_over(here, left) for left in lefts), default=np.inf)
        if child < 0:
            assert best == np.inf or len(set(targets[here])) == 1
        else:
            assert left_over(here, members[child]) == pytest.approx(best, abs=1e-9)


@given(seeds, st.sampled_from(list(KINDS)))
def test_order_units_and_repeats_do_not_matter(numpy_ops, seed, criterion):
    random = np.random.default_rng(seed)
    rows, counts = random.integers(0, 6, (80, 3)) * 1.0, random.integers(0, 3, 80)
    rows[random.random(rows.shape) < 0.1], targets = np.nan, random.integers(0, 3, 80)
    order = random.permutation(np.arange(80).repeat(counts))
    scales = 2.0 ** random.integers(-200, 200, 3)
    weighted, repeated = (
        both(criterion, numpy_ops)[0].set_params(categorical_features=[1]) for _ in range(2)
    )
    weighted.fit(rows, targets, counts * 1e-150 / 3)
    repeated.fit((rows[order] + 1e9) * scales, targets[order])
    np.testing.assert_array_equal(weighted.apply(rows), repeated.apply((rows + 1e9) * scales))


def test_many_categories_and_classes_still_find_a_clean_division():
    codes = np.arange(400) % 40
    table = pd.DataFrame({"city": [f"city {code}" for code in codes]})
    model = ta.DecisionTreeClassifier().fit(table, codes % 3)
    assert (model.get_n_leaves(), model.score(table, codes % 3)) == (3, 1)


def test_an_unseen_category_takes_the_heavier_side():
    table = pd.DataFrame({"sky": ["fog", "sun", "sun"]})
    model = ta.DecisionTreeClassifier().fit(table, ["in", "out", "out"])
    assert model.predict(pd.DataFrame({"sky": ["snow", None, "FOG"]})).tolist() == [
        "out",
        "out",
        "in",
    ]


def test_max_features_draws_by_seed_and_passes_over_constant_columns():
    def first_features(rows, seed):
        model = ta.DecisionTreeClassifier(max_features="sqrt", random_state=seed).fit(rows, y)
        assert model.score(rows, y) == 1
        return model.tree_.feature[0], model.tree_.feature[1], model.max_features_

    assert first_features(X, 1) == first_features(X, 1)
    assert len({first_features(X, seed) for seed in range(5)}) > 2
    assert first_features(np.c_[np.zeros((900, 15)), X[:, 0]], 0)[::2] == (15, 4)


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        sparse.csc_matrix,
        np.asfortranarray,
        pd.DataFrame,
        np.ndarray.tolist,
        np.uint8,
    ],
)
def test_layouts_give_one_tree(convert):
    rows = np.abs(X * 3).round()
    expected = ta.DecisionTreeClassifier().fit(rows, y).apply(rows)
    np.testing.assert_array_equal(
        ta.DecisionTreeClassifier().fit(convert(rows), y).apply(convert(rows)), expected
    )


@pytest.mark.parametrize(
    "kind", [ta.DecisionTreeClassifier, ta.C45Classifier, ta.AdaBoostClassifier]
)
def test_one_class_constant_columns_and_ids(kind):
    assert kind().fit(X, ["only"] * 900).predict_proba(X[:1]).tolist() == [[1]]
    labels = np.arange(100) % 4 > 0
    assert kind().fit(np.ones((100, 2)), labels).predict([[0, 5]]).all()
    table = pd.DataFrame(
        {"id": [f"row {i}" for i in range(100)], "hint": labels ^ (np.arange(100) < 3)}
    )
    if kind is ta.C45Classifier:
        model = kind().fit(table, labels)
    else:
        with pytest.warns(UserWarning, match="its own category in 'id'"):
            model = kind().fit(table, labels)
    assert model.feature_importances_.tolist() == [0, 1]


def test_a_tree_five_thousand_levels_deep(monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", "fused")
    rows, labels = np.arange(5001.0)[:, None], np.arange(5001) % 2
    model = pickle.loads(pickle.dumps(ta.DecisionTreeClassifier().fit(rows, labels)))
    assert (model.get_depth(), model.score(rows, labels)) == (5000, 1)
    assert model.export_text().count("\n") == 9999
    assert model.export_rules().splitlines()[-1] == "if x[0] > 4999.5 then 0 (1.0)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "twoing"}, "choose from 'gini'"),
        ({"splitter": "random"}, "splitter='random' is not supported"),
        ({"monotonic_cst": [1] * 8}, "monotonic_cst is not supported"),
        ({"max_depth": 0}, "max_depth must be a whole number"),
        ({"min_samples_split": 1}, "min_samples_split must be a whole number, 2 or more"),
        ({"min_samples_leaf": 1.5}, "or a share above 0"),
        ({"min_weight_fraction_leaf": 0.6}, "at most 0.5"),
        ({"max_features": "auto"}, "choose from 'sqrt'"),
        ({"max_leaf_nodes": 1}, "2 or more"),
        ({"ccp_alpha": -1}, "ccp_alpha must be a number"),
        ({"class_weight": {0: -1}}, "class_weight must be finite and 0 or more"),
        ({"categorical_features": [8]}, "positions run from 0 to 7"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ta.DecisionTreeClassifier(**options).fit(X, y)


@pytest.mark.parametrize(
    "kind", [ta.DecisionTreeClassifier, ta.C45Classifier, ta.AdaBoostClassifier]
)
def test_bad_input(kind):
    infinite = np.where(np.arange(900)[:, None] == 7, np.inf, X)
    with pytest.raises(ValueError, match="negative at row 3"):
        kind().fit(X, y, np.where(np.arange(900) == 3, -1, 1))
    with pytest.raises(ValueError, match="missing label at row 2"):
        kind().fit(X[:3], ["a", "b", None])
    with pytest.raises(ValueError, match="infinity at row 7, column 0"):
        kind().fit(infinite, y, np.arange(900) % 2)
    with pytest.raises(ValueError, match="infinity at row 7, column 0"):
        kind().fit(X, y).predict(infinite)
    with pytest.raises(MemoryError, match="dense and sorted"):
        kind().fit(sparse.eye_array(10**6, format="csr") * np.nan, np.arange(10**6) % 2)
    with limited_to(50_000), pytest.raises(MemoryError, match="over the memory limit"):
        kind().fit(X, y)


def test_an_id_column_with_blanks_is_left_out():
    table = pd.DataFrame({"id": [f"i{i}" if i % 4 else None for i in range(900)], "x": X[:, 0]})
    with pytest.warns(UserWarning, match="'id'"):
        assert ta.DecisionTreeClassifier().fit(table, y).feature_importances_[0] == 0


def test_class_weights_name_classes_as_they_are():
    model = ta.DecisionTreeClassifier(class_weight={"1": 3})
    assert model.fit([[0], [0]], ["0", "1"]).predict_proba([[0]]).tolist() == [[0.25, 0.75]]
    with pytest.raises(ValueError, match="class_weight has '1', which is none of"):
        model.fit([[0], [0]], [0, 1])


def test_boosting_grows_the_same_trees_on_both_kinds_of_kernel(monkeypatch):
    """Late rounds have rows of almost no weight."""

    def thresholds(kernels):
        monkeypatch.setenv("TENALGOS_KERNELS", kernels)
        model = ta.AdaBoostClassifier(ta.DecisionTreeClassifier(max_depth=3), n_estimators=150)
        return [each.tree_.threshold.tolist() for each in model.fit(*load_wine(return_X_y=True))]

    assert thresholds("portable") == thresholds("fused")
