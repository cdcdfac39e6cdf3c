"""From a table as users have it to scores, files and saved models."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, model_selection, neighbors, pipeline, preprocessing

import tenalgos as ta
from tests.test_cli import SQUARES, error, fields, run, write

CLASSIFIERS = ["knn", "svm", "nb", "cart", "c45", "adaboost"]
COMMANDS = [*CLASSIFIERS, "kmeans --k 2", "gmm --k 2"]


@pytest.fixture(autouse=True)
def _folder_with_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("squares.csv", SQUARES)
    random = np.random.default_rng(0)
    size, tree = random.normal(size=80), random.choice(["oak", "ash", "elm"], 80)
    grows = size + (tree == "oak") + random.normal(0, 0.3, 80) > 0.3
    table = pd.DataFrame({"grows": np.where(grows, "yes", "no"), "size": 1e3 * size, "tree": tree})
    table["age"] = random.random(80)
    table.loc[[3, 7], "size"], table.loc[[7, 9], "tree"] = np.nan, None
    table.to_csv("trees.csv", index=False)


def test_scores_equal_scikit_learns_on_the_written_predictions():
    result = fields("knn sample:wine --label -1 --scale none --out tested.csv")
    tested = pd.read_csv("tested.csv")
    sides = tested["actual"], tested["predicted"]
    labels = ta.read_table("sample:wine")["cultivar"].astype(str)
    assert labels.iloc[tested["row"] - 1].tolist() == sides[0].astype(str).tolist()
    assert result["confusion"] == metrics.confusion_matrix(*sides).tolist()
    assert result["f1"] == pytest.approx(metrics.f1_score(*sides, average="macro"))
    assert 0.5 < result["accuracy"] == metrics.accuracy_score(*sides) < 0.9
    ours = [[each[key] for each in result["per_class"]] for key in ("precision", "recall", "f1")]
    np.testing.assert_allclose(
        ours, metrics.precision_recall_fscore_support(*sides, average=None)[:3]
    )


def test_the_confusion_matrix_is_printed_with_unseen_labels_last():
    write("test.csv", "x,y,side\n1,1,left\n11,1,left\n5,1,middle\n")
    assert run("knn squares.csv --label side --k 1 --test test.csv").stdout.splitlines()[-4:] == [
        "(1)  (2)  <- predicted",
        "  1    1  (1) left",
        "  0    0  (2) right",
        "  1    0  (3) middle",
    ]


def test_the_encoder_learns_from_training_rows_only():
    write("test.csv", "x,y,side\n1000,?,right\n")
    fields("knn squares.csv --label side --test test.csv --scale minmax --save model")
    encoder = ta.load("model")[0]
    assert (encoder.scales_.tolist(), encoder.fills_.tolist()) == ([12, 2], [6, 1])
    result = fields("knn trees.csv --label grows --save model --out tested.parquet")
    held = pd.read_parquet("tested.parquet")["row"] - 1
    mean = pd.read_csv("trees.csv").drop(held)["size"].mean()
    assert (ta.load("model")[0].fills_[0], result["scale"]) == (pytest.approx(mean), "standard")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_saved_model_repeats_its_predictions(command):
    test = " --test trees.csv" * (command in CLASSIFIERS)
    trained = fields(f"{command} trees.csv --label grows{test} --save model --out first.csv")
    first = pd.read_csv("first.csv")
    assert fields("predict model trees.csv").get("accuracy") == trained.get("accuracy")
    table = pd.read_csv("trees.csv").drop(columns="grows")
    shuffled = table.iloc[:, ::-1].rename(columns=str.upper).assign(TREE=table["tree"].str.title())
    shuffled.to_csv("new.csv", index=False, sep=";", decimal=",")
    fields("predict model new.csv --backend jax --out again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), first.iloc[:, [0, -1]])


def test_predict_takes_rows_with_no_header_and_no_label():
    write("train.csv", "a,1,50\na,2,60\nb,8,50\nb,9,60\n")
    write("new.csv", "9,0\n1,0\n")
    fields("cart train.csv --label 0 --test train.csv --save model")
    assert fields("predict model new.csv")["predictions"] == ["b", "a"]
    assert run("predict model new.csv").stdout.splitlines()[-2:] == ["  1  b", "  2  a"]


def test_predict_takes_a_model_that_was_saved_without_an_encoder():
    table = pd.read_csv("squares.csv")
    ta.save(ta.GaussianNB().fit(table[["y", "x"]], table["side"]), "model")
    assert fields("predict model squares.csv")["predictions"] == table["side"].tolist()
    ta.save(ta.NearestNeighbors().fit(table[["x"]]), "index")
    assert "makes no predictions" in error("predict index squares.csv")
    assert "squares.csv" in error("predict squares.csv trees.csv")


def test_missing_cells_are_filled_or_their_rows_dropped_and_counted():
    filled = fields("svm trees.csv --label grows --test trees.csv")
    assert (filled["missing"], filled["dropped"], filled["test_rows"]) == (4, 0, 80)
    dropped = fields("svm trees.csv --label grows --test trees.csv --drop-missing")
    assert (dropped["dropped"], dropped["dropped_from_test"], dropped["test_rows"]) == (3, 3, 77)
    fields("kmeans trees.csv --k 2 --drop-missing --ignore tree --out rows.csv")
    assert set(range(1, 81)) - set(pd.read_csv("rows.csv")["row"]) == {4, 8}


def test_rows_without_a_label_and_useless_columns_are_left_out():
    table = pd.read_csv("trees.csv").assign(name=[f"tree no. {i}" for i in range(80)], void=None)
    table.loc[0, "grows"] = None
    table.to_csv("more.csv", index=False)
    result = fields("knn more.csv --label grows")
    assert (result["dropped"], result["left_out"]) == (1, ["void", "name"])
    assert fields("gmm more.csv --k 1")["left_out"] == ["void", "name", "grows", "tree"]
    table[["grows", "name"]].to_csv("names.csv", index=False)
    assert "try --text name" in error("nb names.csv --label grows")


def test_unseen_categories_are_counted():
    write("test.csv", "grows,size,tree,age\nno,1,yew,1\nno,1,OAK,1\n")
    assert fields("c45 trees.csv --label 0 --test test.csv")["unseen_categories"] == {"tree": 1}


@pytest.mark.parametrize("command", CLASSIFIERS)
def test_words(command):
    write("mail.csv", "kind,text\n" + "spam,Win CASH now\nham,see you at lunch\nham,\n" * 8)
    write("new.csv", "text\ncash! win!\nlunch?\n")
    result = fields(f"{command} mail.csv --label kind --text text --save model")
    assert (result["accuracy"], result["text"]) == (1, ["text"])
    assert command != "nb" or result["model"] == "multinomial"
    assert fields("predict model new.csv --sep ; --header")["predictions"][1] == "ham"


@pytest.mark.parametrize("command", ["cart", "knn", "svm"])
def test_a_quantity_asks_for_the_task_and_is_predicted_in_any_unit(command):
    x = np.linspace(0, 3, 200)
    scores = []
    for unit in (1, 2**20):
        pd.DataFrame({"x": x, "y": unit * np.sin(x)}).to_csv("wave.csv", index=False)
        assert "--task regress" in error(f"{command} wave.csv --label y")
        result = fields(f"{command} wave.csv --label y --task regress --out tested.csv")
        tested = pd.read_csv("tested.csv")
        errors = tested["actual"] - tested["predicted"]
        assert result["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
        scores.append(result["r2"])
    assert 0.98 < scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_numbers_with_fractions_can_be_classes():
    write("halves.csv", "x,y\n" + "0,0.5\n9,1.5\n" * 4)
    result = fields("knn halves.csv --label y --task classify --k 1 --test halves.csv")
    assert (result["accuracy"], result["classes"]) == (1, ["0.5", "1.5"])


def test_compare_gives_each_commands_own_result():
    results = fields("compare trees.csv --label grows --out table.csv")["results"]
    names = ["kNN", "SVM", "Naive Bayes", "CART", "C4.5", "AdaBoost"]
    expected = [fields(f"{command} trees.csv --label grows")["f1"] for command in CLASSIFIERS]
    assert {row["classifier"]: row["f1"] for row in results} == dict(
        zip(names, expected, strict=True)
    )
    assert pd.read_csv("table.csv")["accuracy"].is_monotonic_decreasing


def test_compare_cross_validates_as_scikit_learn_does():
    table = ta.read_table("sample:wine")
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), neighbors.KNeighborsClassifier())
    folds = model_selection.StratifiedKFold(3, shuffle=True, random_state=1)
    theirs = model_selection.cross_val_score(model, table.iloc[:, :-1], table["cultivar"], cv=folds)
    results = fields("compare sample:wine --label -1 --cv 3 --seed 1")["results"]
    (ours,) = (row["accuracy"] for row in results if row["classifier"] == "kNN")
    assert ours == pytest.approx(theirs.mean())


def test_compare_goes_on_without_a_classifier_that_fails():
    write("xor.csv", "x,y,c\n" + "0,0,a\n0,1,b\n1,0,b\n1,1,a\n" * 3)
    result = fields("compare xor.csv --label c --test xor.csv")
    assert (len(result["results"]), list(result["failures"])) == (5, ["AdaBoost"])


def test_written_text_is_no_formula():
    names = ["=1+1", "+A1", "-A1", "@A1", "-7", "a=b", "007"]
    write("links.csv", "source,target\n" + "".join(f"{name},hub\n" for name in names))
    fields("pagerank links.csv --out ranks.csv")
    fields("pagerank links.csv --out ranks.parquet")
    ranks = pd.read_csv("ranks.csv", dtype={"node": str})
    assert ranks["node"][0] == "hub"
    assert ranks["score"].sum() == pytest.approx(1)
    assert set(ranks["node"][1:]) == {*(f"'{name}" for name in names[:4]), *names[4:]}
    assert set(pd.read_parquet("ranks.parquet")["node"][1:]) == set(names)


def test_itemsets_and_rules_are_written():
    write("shop.csv", "tea,=milk\ntea\ntea,=milk,jam\njam\n")
    fields("apriori shop.csv --min-support 0.5 --out sets.csv.gz")
    found = pd.read_csv("sets.csv.gz")
    assert (found["itemsets"][0], found["count"].tolist()) == ("{tea}", [3, 2, 2, 2])
    assert "{=milk, tea}" in found["itemsets"].tolist()
    fields("apriori shop.csv --min-support 0.5 --min-confidence 0.6 --out rules.parquet")
    rules = pd.read_parquet("rules.parquet")
    assert [list(items) for items in rules["antecedents"]] == [["=milk"], ["tea"]]
    assert rules["confidence"].tolist() == [1, 2 / 3]
    fields("apriori shop.csv --min-support 1 --min-confidence 1 --out none.csv")
    assert pd.read_csv("none.csv").shape == (0, 9)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{command} trees.csv --label grows" for command in [*COMMANDS, "compare"]),
        "knn trees.csv --label age --task regress",
        "apriori squares.csv --form lists --min-count 2",
        "apriori squares.csv --form lists --min-count 2 --min-confidence 0.5",
        "pagerank squares.csv --source x --target y",
    ],
)
def test_every_command_draws(command):
    from matplotlib.image import imread

    assert fields(f"{command} --plot picture.png")["wrote"] == {"plot": "picture.png"}
    assert 0 < (imread("picture.png")[..., :3] < 0.9).mean() < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out nowhere/rows.csv", "nowhere/rows.csv: cannot be written"),
        ("--save .", "cannot be written"),
        ("--out rows.txt", "must end in"),
        ("--plot picture.bmp", "must end in"),
        ("--test squares.csv --out link.csv", "is also read"),
        ("--out both.csv --save both.csv", "is also written"),
    ],
)
def test_a_bad_destination_is_refused_before_the_table_is_read(options, message):
    Path("link.csv").symlink_to("squares.csv")
    assert message in error(f"knn absent.csv --label side {options}")
    assert Path("squares.csv").read_text() == SQUARES


def test_a_plot_without_matplotlib_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tenalgos.plot")]:
        monkeypatch.delitem(sys.modules, name)
    for name in {"matplotlib", *(name for name in sys.modules if name.startswith("matplotlib."))}:
        monkeypatch.setitem(sys.modules, name, None)
    assert "[plot]" in error("kmeans absent.csv --plot picture.png")


@pytest.mark.parametrize("fault", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_run_leaves_every_output_as_it_was(fault, monkeypatch):
    def fail(model, path):
        Path(path).write_text("half")
        raise fault

    write("rows.csv", "old rows")
    write("model", "old model")
    before = sorted(os.listdir())  # noqa: PTH208
    monkeypatch.setattr(ta, "save", fail)
    assert run("kmeans squares.csv --k 2 --out rows.csv --save model").exit_code
    assert [Path(name).read_text() for name in ("rows.csv", "model")] == ["old rows", "old model"]
    assert sorted(os.listdir()) == before  # noqa: PTH208


def test_a_replaced_file_keeps_its_link_and_its_permissions():
    write("private", "")
    Path("private").chmod(0o600)
    Path("link").symlink_to("private")
    fields("kmeans squares.csv --k 2 --save link")
    assert (Path("link").is_symlink(), Path("private").stat().st_mode & 0o777) == (True, 0o600)
    assert ta.load("private")[-1].n_clusters == 2
