"""Which columns and rows a command uses, in the training table and in later ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.test_cli import error, fields, run, write

WORDS = "sun,warm,go\nsun,cold,go\nrain,warm,stay\nrain,cold,stay\n" * 8
MAIL = "spam,Win cash now,2031\nham,see you at lunch,2\n" * 8


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.csv", "c,x,y\n" + "0,1,5\n1,9,6\n" * 8)


def test_a_name_that_is_a_number_is_no_position():
    write("numbered.svm", "0 1:1 2:5\n1 1:9 2:6\n" * 8)
    write("test.csv", "x,y,label\n1,5,0\n9,6,1\n")
    assert "there is no column '1'" in error("knn numbered.svm --label label --test test.csv")


def test_svmlight_follows_only_numbered_features():
    write("bare.csv", "1,5,0\n9,6,1\n" * 8)
    write("new.svm", "0 1:9\n")  # its label must not pass for the second feature
    fields("cart bare.csv --label -1 --save model")
    assert "one format" in error("predict model new.svm")


def test_names_that_are_spelt_alike_do_not_stand_in_for_each_other():
    write("alike.csv", "x,X,c,C\n" + "1,5,0,0\n9,6,0,1\n" * 8)
    fields("cart alike.csv --label C --save model")
    write("new.csv", "x,X,c\n9,6,0\n")
    result = fields("predict model new.csv")
    assert (result["predictions"], "accuracy" in result) == ([1], False)
    write("new.csv", "x,c\n9,0\n")
    assert "for both 'x' and 'X'" in error("predict model new.csv")


@pytest.mark.parametrize("header", ["", "sky,heat,plan\n", "sky,heat,go\n"])
def test_a_few_rows_of_words_are_all_predicted(header):
    write("words.csv", header + WORDS)
    write("test.csv", "sun,cold,stay\nrain,warm,Stay\n")
    result = fields("c45 words.csv --label -1 --test test.csv --save model")
    assert (result["train_rows"], result["test_rows"], result["accuracy"]) == (32, 2, 0.5)
    for rows, expected in ("rain,warm\n", ["stay"]), ("sun,warm\nrain,cold\n", ["go", "stay"]):
        write("new.csv", "SKY,Heat\n" * bool(header) + rows)
        assert fields("predict model new.csv")["predictions"] == expected
        write("new.csv", rows)
        assert fields("predict model new.csv")["predictions"] == expected


def test_an_empty_last_column_does_not_shift_the_others():
    write("test.csv", "1,9,\n0,1,\n")
    assert fields("cart train.csv --label c --test test.csv --save model")["accuracy"] == 1
    assert "the label or a trailing separator" in error("predict model test.csv")


def test_a_reader_option_may_suit_only_one_of_the_files():
    pd.read_csv("train.csv").to_excel("book.xlsx", sheet_name="rows", index=False)
    for train, test in ("book.xlsx", "train.csv"), ("train.csv", "book.xlsx"):
        result = run(f"knn {train} --label c --test {test} --sheet rows --json")
        assert json.loads(result.stdout)["accuracy"] == 1
        assert result.stderr == "Warning: --sheet does not apply to train.csv\n"


def test_numbers_beside_words_are_not_counted_as_words():
    write("mail.csv", "kind,text,size\n" + MAIL)
    write("test.csv", "kind,text,size\nspam,win cash,1\nham,see you at lunch,2031\n")
    options = "mail.csv --label kind --text text --test test.csv"
    result = fields(f"nb {options}")
    assert (result["accuracy"], result["left_out"]) == (1, ["size"])
    result = fields(f"compare {options}")
    scores = {row["classifier"]: row["accuracy"] for row in result["results"]}
    assert (scores["Naive Bayes"], result["numeric"]) == (1, ["size"])
    assert fields(f"nb {options} --ignore text")["model"] == "mixed"


def test_a_column_that_is_left_out_drops_no_rows():
    write("notes.csv", "x,note\n1,a\n2,\n4,\n")
    result = fields("gmm notes.csv --k 1 --drop-missing")
    assert (result["left_out"], result["dropped"]) == (["note"], 0)
    assert fields("gmm notes.csv --k 1")["missing"] == 0


def test_an_id_does_not_give_away_the_classes_of_a_sorted_table():
    noise = np.random.default_rng(0).random(200)
    table = pd.DataFrame({"Id": range(1, 201), "x": noise, "c": np.repeat(["a", "b"], 100)})
    table.to_csv("sorted.csv", index=False)
    result = fields("cart sorted.csv --label c")
    assert result["left_out"] == ["Id"]
    assert result["accuracy"] < 0.7


def test_a_samples_class_is_no_feature_beside_another_label():
    assert fields("kmeans sample:iris --k 3 --label 0")["categorical"] == []


@pytest.mark.parametrize("command", ["cart", "nb"])
def test_an_infinite_cell_is_named_by_its_row_in_the_file(command):
    write("bad.csv", "c,x\n" + "a,1\nb,2\n" * 8 + "a,inf\n")
    assert "column 'x' is infinite in data row 17" in error(f"{command} bad.csv --label c")


def test_json_has_no_infinity():
    assert fields("svm train.csv --label c --C inf")["C"] is None


def test_a_warning_is_given_once():
    write("test.csv", "c,x,y\n7,1,5\n")
    assert run("compare train.csv --label c --test test.csv").stderr.count("never seen") == 1


def test_a_scaled_axis_says_so():
    fields("kmeans train.csv --label c --k 2 --scale minmax --plot picture.svg")
    assert "x (scaled)" in Path("picture.svg").read_text()


def test_a_rare_spelling_in_training_is_the_usual_one():
    write("typed.csv", "sky,heat,plan\nSUN,warm,go\n,cold,Stay.\n" + WORDS)
    result = fields("knn typed.csv --label plan --test typed.csv")
    assert (result["classes"], result["missing"]) == (["go", "stay"], 1)
    assert (result["features"][:2], result["unseen_categories"]) == (["sky=rain", "sky=sun"], {})
    assert len(fields("knn typed.csv --label plan --categorical plan")["classes"]) == 3


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_versions_that_are_equal_as_numbers_are_two_classes(writer):
    suffix = writer.removeprefix("to_").replace("excel", "xlsx")
    table = pd.DataFrame({"x": ["0.50", "5.5", "9.5"] * 4, "version": ["1.1", "1.10", "2"] * 4})
    getattr(table, writer)(f"all.{suffix}", index=False)
    getattr(table[1:2], writer)(f"one.{suffix}", index=False)
    result = fields(f"c45 all.{suffix} --label version --test one.{suffix} --save model")
    assert (result["classes"], result["accuracy"]) == (["1.1", "1.10", "2"], 1)
    assert result["numeric"] == ["x"]
    assert fields(f"predict model one.{suffix}")["accuracy"] == 1
    features = fields(f"kmeans all.{suffix} --k 2 --categorical version")["features"]
    assert features == ["x", "version=1.1", "version=1.10", "version=2"]


def test_prices_as_classes_are_still_doubted():
    write("prices.csv", "x,price\n" + "".join(f"{n % 7},{n // 2}.50\n" for n in range(60)))
    assert "30 different values" in run("nb prices.csv --label price").stderr


def test_a_first_row_of_words_is_not_lost_in_silence():
    write("pairs.csv", "ann,oslo\nbob,rome\ncy,lima\ndee,bonn\n")
    assert "may be a header or data" in error("kmeans pairs.csv --k 2")
    assert fields("kmeans pairs.csv --k 2 --no-header")["rows"] == 4
    assert fields("kmeans pairs.csv --k 2 --text Oslo")["rows"] == 3


def test_a_sheet_without_a_header_keeps_its_empty_columns():
    rows = pd.DataFrame([[1, None, 5, "a"], [9, None, 6, "b"]] * 4)
    rows.to_excel("train.xlsx", header=False, index=False)
    rows.assign(_=None)[["_", 1, 2, 3]].to_excel("test.xlsx", header=False, index=False)
    result = fields("knn train.xlsx --label 3 --k 1 --test test.xlsx")
    assert (result["columns"], result["left_out"], result["accuracy"]) == (4, [1], 1)
