"""AdaBoost against scikit-learn, with each kind of base."""

import numpy as np
import pytest
from sklearn import ensemble, linear_model, naive_bayes, neighbors, tree
from sklearn.datasets import make_classification

import tenalgos as ta

from .test_mixed_nb import GOLF, PLAY

WEIGHTS = np.random.default_rng(0).choice([0, 0.3, 1, 2.2], 500)


def examples(n_classes):
    X, y = make_classification(
        500, 6, n_informative=4, n_redundant=0, n_classes=n_classes, random_state=1
    )
    return X.astype(np.float32), np.array(["ant", "bee", "cat", "dog"])[y]


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("rate", [1, 0.3])
@pytest.mark.parametrize(
    "bases",
    [
        (None, None),
        (
            ta.DecisionTreeClassifier(max_depth=3, min_samples_leaf=9),
            tree.DecisionTreeClassifier(max_depth=3, min_samples_leaf=9),
        ),
        (
            ta.DecisionTreeClassifier(max_depth=1, class_weight={"ant": 2}),
            tree.DecisionTreeClassifier(max_depth=1, class_weight={"ant": 2}),
        ),
        (ta.GaussianNB(var_smoothing=0), naive_bayes.GaussianNB(var_smoothing=0)),
        (tree.ExtraTreeClassifier(max_depth=2, max_features=None),) * 2,
    ],
    ids=["stumps", "deeper", "class weights", "our naive Bayes", "their random tree"],
)
def test_it_matches_scikit_learn(n_classes, rate, bases, numpy_ops):
    (X, y) = examples(n_classes)
    options = {"n_estimators": 20, "learning_rate": rate, "random_state": 0}
    ours = ta.AdaBoostClassifier(bases[0], backend=numpy_ops, **options).fit(X, y, WEIGHTS)
    theirs = ensemble.AdaBoostClassifier(bases[1], **options).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, atol=1e-9)
    ran = slice(len(ours))  # by rounding, scikit-learn may keep one more round, of no weight
    np.testing.assert_allclose(ours.estimator_errors_[ran], theirs.estimator_errors_[ran])
    for method in ("staged_predict", "staged_decision_function"):
        stages = (
            np.array(list(getattr(model, method)(X[WEIGHTS > 0]))[ran]) for model in (ours, theirs)
        )
        (
            np.testing.assert_array_equal
            if "predict" in method
            else np.testing.assert_array_almost_equal
        )(*stages)
    assert list(ours.staged_score(X, y, WEIGHTS)) == list(theirs.staged_score(X, y, WEIGHTS))[ran]
    if bases[0] is None:
        np.testing.assert_allclose(
            ours.feature_importances_, theirs.feature_importances_, atol=1e-9
        )


def test_probabilities_are_the_softmax_of_the_votes():
    X, y = examples(4)
    model = ta.AdaBoostClassifier(n_estimators=7).fit(X, y)
    votes = sum(
        w * (m.predict(X)[:, None] == model.classes_)
        for m, w in zip(model, model.estimator_weights_, strict=True)
    )
    np.testing.assert_allclose(
        model.predict_proba(X), np.exp(votes) / np.exp(votes).sum(axis=1)[:, None]
    )
    np.testing.assert_allclose(
        np.exp(model.predict_log_proba(X)), list(model.staged_predict_proba(X))[-1]
    )


@pytest.mark.parametrize("base", [None, ta.C45Classifier(), ta.MixedNB(alpha=0.01)], ids=repr)
def test_text_and_missing_cells(base):
    table = GOLF.astype({"windy": object}).mask(np.eye(14, 4, dtype=bool))
    model = ta.AdaBoostClassifier(base, n_estimators=30).fit(table, PLAY)
    assert len(model) > 1
    assert model.score(table, PLAY) > max(model[0].score(table, PLAY), 0.9)


def test_boosted_c45_counts_weight_as_cases():
    first = ta.AdaBoostClassifier(ta.C45Classifier()).fit(GOLF, PLAY)[0]
    assert first.export_text() == ta.C45Classifier().fit(GOLF, PLAY).export_text()


def test_categories_in_an_array_make_one_perfect_stump():
    codes = np.arange(30)[:, None] % 6
    assert len(ta.AdaBoostClassifier(categorical_features=[0]).fit(codes, codes[:, 0] % 2)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must be a whole number"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"estimator": neighbors.KNeighborsClassifier()}, "doesn't support sample_weight"),
        ({"estimator": linear_model.Ridge()}, "which is no class"),
        ({"estimator": ta.GaussianNB(), "categorical_features": [0]}, "'categorical_features'"),
    ],
)
def test_bad_parameters(options, message):
    X, y = examples(2)
    with pytest.raises(ValueError, match=message):
        ta.AdaBoostClassifier(**options).fit(X, (y == "ant") * 1)
