"""Trees as text, rules and graphs."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import tenalgos as ta

TABLE = pd.DataFrame(
    {
        "sky": ["sun", "fog", None, "rain", "rain", "rain", "rain"],
        "heat": [5, 5, 5, 1.5, 2, 8, None],
    }
)
LABELS = ["out", "out", "out", "in", "nap", "in", "in"]
HOSTILE = 'a"]; x [label="\\N &amp; <b>\n\x1b[2J\\'


@pytest.fixture(scope="module")
def model():
    return ta.DecisionTreeClassifier().fit(TABLE, LABELS)


def test_text(model):
    assert model.export_text().splitlines() == [
        "sky in {fog, sun} or missing: out (3.0)",
        "sky = rain",
        "|   heat <= 1.75 or missing: in (2.0)",
        "|   heat > 1.75",
        "|   |   heat <= 5: nap (1.0)",
        "|   |   heat > 5: in (1.0)",
    ]
    cut = model.export_text(max_depth=1, feature_names=["s", "h"], class_names=["I", "N", "O"])
    assert cut.splitlines()[1] == "s = rain: I (4.0/1.0) ..."


def test_rules_join_the_tests_of_one_column(model):
    assert model.export_rules().splitlines() == [
        "if (sky in {fog, sun} or missing) then out (3.0)",
        "if sky = rain and (heat <= 1.75 or missing) then in (2.0)",
        "if sky = rain and 1.75 < heat <= 5 then nap (1.0)",
        "if sky = rain and heat > 5 then in (1.0)",
    ]


def test_a_single_leaf_and_a_test_of_presence():
    regressor = ta.DecisionTreeRegressor()
    assert regressor.fit([[1], [1]], [2, 3]).export_rules() == "if true then 2.5 (2.0)"
    assert regressor.export_text() == "2.5 (2.0)"
    text = regressor.fit([[1], [np.nan]], [2, 3]).export_text()
    assert text == "x[0] is not missing: 2 (1.0)\nx[0] is missing: 3 (1.0)"


def hostile_model():
    return ta.C45Classifier().fit(pd.DataFrame({HOSTILE: [HOSTILE, "b"] * 2}), [HOSTILE, "c"] * 2)


def test_names_start_no_line_and_drive_no_terminal():
    for text in (hostile_model().export_text(), hostile_model().export_rules()):
        assert len(text.splitlines()) == 2
        assert "\x1b" not in text


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_they_are():
    graph = hostile_model().export_graphviz()
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=graph, capture_output=True, text=True, check=True
    )
    name = HOSTILE.replace("\n", "\\n").replace("\x1b", "\\x1b")
    texts = {node.text for node in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")}
    assert texts == {name, f"{name} = {name}", f"{name} = b", f"{name} (2.0)", "c (2.0)"}


@pytest.mark.parametrize("names", [{"feature_names": ["one"]}, {"class_names": ["one"]}])
def test_too_few_names(model, names):
    with pytest.raises(ValueError, match=next(iter(names))):
        model.export_text(**names)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model", [ta.C45Classifier(None, 1), ta.DecisionTreeClassifier()], ids=repr
)
def test_printed_rules_agree_with_predict(model, dtype):
    random = np.random.default_rng(0)
    close = 1 + np.finfo(dtype).eps * np.arange(30)
    rows = np.r_[random.normal(size=30) / 3, close].astype(dtype).repeat(30)[:, None]
    labels = random.integers(0, 2, 60).repeat(30)
    printed = np.full(len(rows), -1)
    for rule in model.fit(rows, labels).export_rules().splitlines():
        condition, outcome = rule.removeprefix("if ").split(" then ")
        printed[[eval(condition, {"x": row}) for row in rows]] = int(outcome[0])
    assert model.get_n_leaves() > 5
    np.testing.assert_array_equal(printed, model.predict(rows))


def test_numbers_have_the_digits_that_they_need():
    model = ta.DecisionTreeRegressor().fit([[0.1], [0.2]], [1700000001, 1700000900])
    assert model.export_text() == "x[0] <= 0.15: 1700000001 (1.0)\nx[0] > 0.15: 1700000900 (1.0)"


def test_a_long_list_of_categories_is_cut_short_in_a_graph():
    table = pd.DataFrame({"code": [f"category {i}" for i in range(4000)] * 2})
    graph = ta.DecisionTreeClassifier().fit(table, [0, 1] * 4000).export_graphviz()
    assert max(map(len, graph.splitlines())) < 500
