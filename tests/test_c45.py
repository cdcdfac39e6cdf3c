"""C4.5 worked by hand, and against Weka's J48."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tenalgos as ta
from benchmarks import j48
from tenalgos.algorithms.trees.c45_pruning import estimated_errors

from .test_mixed_nb import GOLF, PLAY

DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder")


def test_quinlans_golf_tree(numpy_ops):
    assert ta.C45Classifier(backend=numpy_ops).fit(GOLF, PLAY).export_text().splitlines() == [
        "outlook = overcast: yes (4.0)",
        "outlook = rainy",
        "|   windy = False: yes (3.0)",
        "|   windy = True: no (2.0)",
        "outlook = sunny",
        "|   humidity <= 75: yes (2.0)",
        "|   humidity > 75: no (3.0)",
    ]


def test_missing_and_unseen_values_go_down_every_branch(numpy_ops):
    kinds = {"outlook": pd.CategoricalDtype(["sunny", "snow", "overcast", "rainy"])}
    model = ta.C45Classifier(backend=numpy_ops).fit(GOLF.astype(kinds), PLAY)
    assert "outlook = snow: yes (0.0)" in model.export_text()
    days = pd.DataFrame(
        {
            "outlook": [None, "snow", "hail", "sunny"],
            "temperature": 70,
            "humidity": [90, 90, 90, None],
            "windy": True,
        }
    )
    np.testing.assert_allclose(model.predict_proba(days)[:, 0], [10 / 14] * 3 + [3 / 5])
    assert model.predict(days).tolist() == ["no"] * 4


def test_rows_that_reach_every_leaf_get_the_prior():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(3000, 3)), random.integers(0, 3, 3000)
    labels[rows.prod(axis=1) > 0.1] = 0
    model = ta.C45Classifier(None, 1).fit(rows, labels)
    assert 2000 * model.get_n_leaves() > 2**17
    shares = model.predict_proba(np.full((2000, 3), np.nan))
    np.testing.assert_allclose(shares, np.tile(np.bincount(labels) / 3000, (2000, 1)))


def test_a_tie_goes_to_the_class_that_is_declared_first():
    for order in (["a", "b"], ["b", "a"]):
        model = ta.C45Classifier().fit([[0], [0]], pd.Categorical(["a", "b"], order))
        assert (
            model.predict([[0]]) == model.classes_[model.predict_proba([[0]]).argmax()] == order[0]
        )


def test_error_estimates_for_no_errors_are_quinlans():
    """His book gives the upper limits 0.206, 0.143 and 0.750 for 6, 9 and 1 cases."""
    errors = estimated_errors(np.array([[6.0, 0], [0, 9], [1, 0]]), 0.25)
    np.testing.assert_allclose(errors / [6, 9, 1], [0.206, 0.143, 0.750], atol=5e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 0.6}, "at most 0.5"),
        ({"confidence": 0}, "above 0"),
        ({"min_cases": 0}, "above 0"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ta.C45Classifier(**options).fit(GOLF, PLAY)


def random_table(seed):
    random = np.random.default_rng(seed)
    n_rows, n_classes = random.integers(100, 1200), random.integers(2, 5)
    numbers = random.normal(size=(n_rows, 3)).round(1)
    codes = random.integers(0, [2, 4, 7], (n_rows, 3))
    score = (
        numbers[:, 0] * (codes[:, 0] - 0.3) + np.sin(codes[:, 2] + numbers[:, 1]) + codes[:, 1] % 2
    )
    score += random.normal(size=n_rows) / 2
    labels = np.quantile(score, np.arange(1, n_classes) / n_classes).searchsorted(score)
    X = pd.DataFrame(dict(zip("abcdef", [*numbers.T, *codes.T.astype(str)], strict=True)))
    X = X.astype(dict.fromkeys("def", "category")).mask(random.random(X.shape) < 0.07 * (seed % 3))
    return X, pd.Series(labels.astype(str), dtype="category", name="y")


def without_weights(text):
    return re.sub(r" \([\d./e-]+\)", "", text)


@pytest.mark.skipif(not j48.JAR.exists(), reason="Weka is not installed")
@pytest.mark.parametrize("seed", range(12))
def test_it_grows_and_prunes_as_j48_does(seed, numpy_ops):
    (X, y) = random_table(seed)
    confidence = [0.25, 0.1, 0.5, None][seed % 4]
    min_cases = 2 + seed // 8 * 3
    options = ["-M", str(min_cases), *(["-U"] if confidence is None else ["-C", str(confidence)])]
    model = ta.C45Classifier(confidence, min_cases, backend=numpy_ops).fit(X, y)
    assert without_weights(model.export_text()) == without_weights(j48.j48(X, y, *options).tree)


def expected(name):
    output = (DATA / f"c45/{name}.j48.txt").read_text()
    return j48.tree_in(output), [
        int(n) for n in re.findall(r"Correctly Classified Instances +(\d+)", output)
    ]


@pytest.mark.real_data
@needs_data
@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize(
    "name", ["weather.nominal", "weather.numeric", "vote", "labor", "hypothyroid"]
)
def test_j48s_published_trees(name, backend):
    table = ta.read_table(DATA / f"c45/{name}.arff")
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    model = ta.C45Classifier(backend=backend).fit(X, y)
    assert (model.export_text(), [np.sum(model.predict(X) == y)]) == expected(name)


@pytest.mark.real_data
@needs_data
@pytest.mark.parametrize("name", ["adult", "adult-no-unknowns"])
def test_j48s_trees_on_adult(name, numpy_ops):
    parts = [j48.adult(DATA / "adult", part) for part in ("data", "test")]
    if name != "adult":
        parts = [(X.dropna(), y[X.dropna().index]) for X, y in parts]
    model = ta.C45Classifier(backend=numpy_ops).fit(*parts[0])
    assert (model.export_text(), [np.sum(model.predict(X) == y) for X, y in parts]) == expected(
        name
    )


def test_weights_too_light_for_any_test_get_a_warning():
    with pytest.warns(UserWarning, match="add up to 1, too few"):
        assert ta.C45Classifier().fit(GOLF, PLAY, np.full(14, 1 / 14)).get_n_leaves() == 1


def test_fractional_cases_beyond_the_memory_limit_are_refused():
    random = np.random.default_rng(0)
    cells = np.where(random.random((3000, 8)) < 0.5, np.nan, random.integers(0, 10, (3000, 8)))
    ta.set_memory_limit(2_000_000)
    try:
        with pytest.raises(MemoryError, match=r"fractional cases.*raise min_cases"):
            ta.C45Classifier(categorical_features=range(8)).fit(cells, random.integers(0, 2, 3000))
    finally:
        ta.set_memory_limit(None)
