import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import tenalgos as ta
from tenalgos.cli import app
from tenalgos.core import selection
from tenalgos.io import sparse_table, table

# Two squares of side 2, so every point lies at squared distance 2 from its centre.
SQUARES = (
    "x,y,side\n0,0,left\n0,2,left\n2,0,left\n2,2,left\n"
    "10,0,right\n10,2,right\n12,0,right\n12,2,right\n"
)


@pytest.fixture(autouse=True)
def _folder_with_squares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENALGOS_BACKEND", raising=False)
    write("squares.csv", SQUARES)


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")


def run(command):
    return CliRunner().invoke(app, command, catch_exceptions=False)


def fields(command):
    result = run(f"{command} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def error(command):
    result = run(command)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_kmeans_reports_the_clusters_in_the_tables_units():
    result = fields("kmeans squares.csv --k 2 --scale minmax")
    np.testing.assert_allclose(sorted(result["centers"]), [[1, 1, 1, 0], [11, 1, 0, 1]])
    assert result["inertia"] == pytest.approx(8 * (1 / 144 + 1 / 4))
    assert (result["sizes"], result["converged"]) == ([4, 4], True)
    assert result["features"] == ["x", "y", "side=left", "side=right"]
    assert (result["backend"], result["rows"]) == ("numpy", 8)


def test_kmeans_says_what_it_did():
    printed = run("kmeans squares.csv --k 2 --scale none").stdout
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert lines[:3] == [
        "Data squares.csv: 8 rows, 3 columns",
        "Numeric 2 (x, y)",
        "Categorical 1 (side), as 2 one-hot features",
    ]
    assert lines[3].startswith("Backend numpy, ")
    assert lines[-1] == "Inertia 16"


def test_kmeans_compares_clusters_with_a_label_and_ignores_columns():
    result = fields("kmeans squares.csv --k 2 --label -1 --ignore Y")
    assert (result["features"], result["inertia"], result["adjusted_rand_index"]) == (["x"], 8, 1)


def test_kmeans_options_reach_the_estimator():
    X = ta.read_table("sample:wine").iloc[:, :-1].to_numpy()
    model = ta.KMeans(7, init="random", n_init=2, random_state=5, metric="cosine").fit(X)
    result = fields("kmeans sample:wine --k 7 --init random --n-init 2 --seed 5 --metric cosine")
    assert result["inertia"] == pytest.approx(model.inertia_)


def test_kmeans_says_when_it_stops_early():
    result = fields("kmeans sample:iris --k 9 --max-iter 1")
    assert (result["iterations"], result["converged"]) == (1, False)


def test_a_numeric_looking_target_of_a_sample_is_no_feature():
    result = fields("kmeans sample:digits --k 1")
    assert (len(result["features"]), result["label"]) == (64, "digit")


def test_reader_options_reach_the_reader():
    Path("odd.csv").write_bytes("é:7\n1,000:0\n3,000:0\n".encode("cp1252"))
    result = fields("kmeans odd.csv --k 1 --sep : --header --decimal , --encoding cp1252")
    assert (result["features"], result["centers"]) == (["é", "7"], [[2, 0]])


def test_knn_holds_out_a_quarter_of_every_class():
    result = fields("knn squares.csv --label side --k 3")
    assert (result["train_rows"], result["test_rows"], result["accuracy"]) == (6, 2, 1)


def test_the_seed_decides_the_split():
    command = "knn sample:wine --label cultivar --seed"
    first, again, other = (fields(f"{command} {seed}")["confusion"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_class_of_one_row_is_kept_for_training():
    write("rare.csv", SQUARES + "50,50,far\n")
    result = fields("knn rare.csv --label side --k 1")
    assert (result["train_rows"], result["test_rows"], result["accuracy"]) == (7, 2, 1)


def test_knn_matches_a_test_file_and_reports_unseen_labels():
    write("test.csv", "Side,Y,X\nLEFT.,1,1\nright,1,11\nright,1,2\nmiddle,1,5\n")
    result = run("knn squares.csv --label side --k 1 --test test.csv --json")
    report = json.loads(result.stdout)
    assert (report["accuracy"], report["unseen_labels"]) == (0.5, ["middle"])
    assert result.stderr == (
        "Warning: labels never seen in training cannot be predicted (1 of 4 rows): 'middle'\n"
    )


@pytest.mark.parametrize(
    ("options", "accuracy"),
    [
        ("--k 1", 1),
        ("--k 1 --metric manhattan", 0),
        ("--k 1 --p 1", 0),
        ("--k 3", 0),
        ("--k 3 --weights distance", 1),
    ],
)
def test_knn_options_reach_the_estimator(options, accuracy):
    write("train.csv", "x,y,c\n2,2,a\n3.5,0,b\n90,90,b\n")
    write("test.csv", "x,y,c\n0,0,a\n")
    assert fields(f"knn train.csv --label c --test test.csv {options}")["accuracy"] == accuracy


def test_knn_on_tables_without_a_header():
    write("train.csv", "4,7\n1,7\n9,3\n")
    np.save("test.npy", np.array([[0, 7], [8, 3]], np.float32))
    result = fields("knn train.csv --test test.npy --label -1 --k 1")
    assert (result["features"], result["label"], result["accuracy"]) == (["0"], 1, 1)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("x,c\n5,Aa\n6,AA\n", "separate classes: 'AA' and 'Aa'"),
        ("x,c\n5,1\n6,2\n7,#REF!\n", "text among numeric labels counts as a class: '#REF!'"),
        ("t,c\n" + "".join(f"{row},a\n" for row in range(30)), "'t' only numbers the rows"),
    ],
    ids=["spellings", "stray label", "row numbers"],
)
def test_doubtful_data_gets_one_line_of_warning(text, warning):
    write("data.csv", text)
    result = run("kmeans data.csv --k 1 --label c")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 0
    assert line.startswith("Warning: ")
    assert warning in line


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,-inf,left", "column 'y' is infinite in data row 9"),
        ("1,two,left", "line 10 has 'two' in the numeric column 'y'"),
    ],
)
def test_a_bad_cell_is_named_and_its_remedy_works(row, message):
    write("bad.csv", SQUARES + row)
    line = error("kmeans bad.csv --k 2")
    assert message in line
    assert "ignore" in line
    assert fields("kmeans bad.csv --k 2 --ignore y --label side")["inertia"] == pytest.approx(8)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("kmeans absent.csv", "absent.csv: No such file"),
        ("kmeans absent.csv --backend nmupy", "nmupy"),
        ("kmeans squares.csv --k 9", "n_clusters=9"),
        ("kmeans squares.csv --ignore x --ignore 1 --label 2", "no column to learn from"),
        ("knn squares.csv --label sdie", "the nearest name is 'side'"),
        ("knn squares.csv --label side --k 7", "n_neighbors=7"),
        ("knn squares.csv --label side --metric cosine --p 3", "--p has no effect"),
        ("knn squares.csv --label side --test other.csv", "other.csv: there is no column 'y'"),
        ("knn other.csv --label x", "no two rows share a label"),
    ],
)
def test_a_mistake_gets_one_line(command, message):
    write("other.csv", "x,z,side\n1,5,left\n2,6,\n")
    assert message in error(command)


def test_running_out_of_memory_gets_one_line(monkeypatch):
    def exhaust(*args, **kwargs):
        raise MemoryError

    monkeypatch.setattr(table, "open_table", exhaust)
    assert "out of memory" in error("kmeans squares.csv")


def test_users_text_is_printed_as_text():
    write("names.csv", "[bold]x[/],y\x1b[2J\n1,2\n")
    assert r"[bold]x[/], y\x1b[2J" in run("kmeans names.csv --k 1").stdout
    assert r"a\x1b[2J.csv" in error("kmeans a\x1b[2J.csv")


def test_backends(monkeypatch):
    statuses = {
        "numpy": selection.BackendStatus(True, "CPU"),
        "cupy": selection.BackendStatus(False, "install tenalgos[cuda12]"),
    }
    monkeypatch.setattr(selection, "available_backends", lambda: statuses)
    assert run("backends").stdout.splitlines() == [
        "numpy  usable: CPU",
        "cupy   not usable: install tenalgos[cuda12]",
    ]
    assert fields("backends")["numpy"] == {"usable": True, "detail": "CPU"}


@pytest.fixture
def errors(monkeypatch):
    """Give each backend two conformance cases. The second fails with `errors[backend]`, if set."""
    errors = {}

    def run_cases(backend):
        yield SimpleNamespace(case="sums", error=None, seconds=1)
        yield SimpleNamespace(case="ties", error=errors.get(backend), seconds=2)

    monkeypatch.setitem(vars(ta), "conformance", SimpleNamespace(run=run_cases))
    return errors


def test_check_takes_the_configured_backend_after_numpy(errors, monkeypatch):
    assert fields("check") == {"numpy": {"passed": 2, "failed": 0, "failures": {}, "seconds": 3}}
    monkeypatch.setenv("TENALGOS_BACKEND", "jax")
    assert list(fields("check")) == ["numpy", "jax"]


def test_check_prints_failures(errors):
    errors["jax"] = "row 3\n  differs"
    result = run("check --backend jax --backend numpy")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "numpy  2 passed, 0 failed",
        "jax    FAILED ties: row 3 differs",
        "jax    1 passed, 1 failed",
    ]


def test_check_stops_if_numpy_fails(errors):
    errors["numpy"] = "differs"
    result = run("check --backend jax --json")
    assert (result.exit_code, json.loads(result.stdout)["jax"]) == (1, None)


def test_check_refuses_an_unknown_backend(errors):
    assert "nmupy" in error("check --backend nmupy")


def python(*arguments, **environment):
    command, env = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, capture_output=True, text=True, env=env, check=True)


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "tenalgos", "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "kmeans" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "sklearn", "numba"}


def test_a_name_that_the_terminal_cannot_show_is_escaped():
    write("names.csv", "größe\n1\n3\n")
    result = python("-m", "tenalgos", "kmeans", "names.csv", "--k", "1", PYTHONIOENCODING="cp1251")
    assert r"gr\xf6\xdfe" in result.stdout
    assert result.stdout.split()[-2:] == ["Inertia", "2"]


def test_gmm_picks_the_lowest_bic():
    result = fields("gmm sample:iris --k 1-3,5 --label species")
    assert [row["k"] for row in result["tried"]] == [1, 2, 3, 5]
    assert (result["k"], round(result["bic"], 1), result["converged"]) == (2, 574.0, True)
    assert result["adjusted_rand_index"] == pytest.approx(0.5681, abs=1e-4)


def test_gmm_with_one_count_reports_the_components():
    result = fields("gmm squares.csv --k 2 --covariance diag")
    assert sorted(np.round(result["means"], 9).tolist()) == [[1, 1], [11, 1]]
    np.testing.assert_allclose(result["covariances"], 1)
    assert not fields("gmm sample:iris --k 3 --max-iter 1")["converged"]


@pytest.mark.parametrize("k", ["0", "3-2", "two", "2,", "-1", "9", "9-10000000000000"])
def test_gmm_refuses_counts_that_it_cannot_try(k):
    assert f"--k {k} " in error(f"gmm squares.csv --k={k}")


def test_nb_takes_text_and_missing_cells():
    write("train.csv", "sky,heat,go\nsun,30,yes\nsun,?,yes\n?,29,yes\nrain,9,no\nrain,12,no\n")
    write("test.csv", "Go,heat,Sky\nyes,?,SUN\nno,10,snow\nno,?,rain\nno,31,sun\n")
    result = fields("nb train.csv --label go --test test.csv")
    assert (result["accuracy"], result["categorical"], result["left_out"]) == (0.75, ["sky"], [])
    assert fields("nb train.csv --label go --test test.csv --model gaussian")["left_out"] == ["sky"]


@pytest.mark.parametrize(
    "options", ["--bins 4", *(f"--model {m}" for m in ("multinomial", "bernoulli", "categorical"))]
)
def test_nb_models(options):
    assert 0.8 < fields(f"nb sample:digits --label digit {options}")["accuracy"] < 0.95


def test_nb_refuses_options_without_effect():
    assert "--bins has no effect" in error("nb squares.csv --label side --model gaussian --bins 3")
    assert "--alpha has no effect" in error(
        "nb squares.csv --label side --model gaussian --alpha 2"
    )


@pytest.mark.parametrize("option", ["--categorical doors", "--model categorical"])
def test_nb_takes_numbers_among_text_as_categories(option):
    write("cars.csv", "doors,kind\n" + "2,small\n3,big\n4,small\n5more,big\n" * 8)
    assert "--categorical" in error("nb cars.csv --label kind")
    assert fields(f"nb cars.csv --label kind {option}")["accuracy"] == 1


def test_nb_names_a_negative_count_by_its_place_in_the_file():
    write("counts.csv", SQUARES.replace("12,0", "12,-1"))
    assert "'y' is negative in data row 7" in error(
        "nb counts.csv --label side --model multinomial"
    )


def test_gmm_warns_of_a_collapsed_winner():
    np.save("rounded.npy", np.random.default_rng(0).normal(size=(300, 2)).round())
    assert "collapsed" in run("gmm rounded.npy").stderr
    assert run("gmm sample:iris").stderr == ""


def test_cart_prints_its_tree_with_names():
    result = fields("cart squares.csv --label side --test squares.csv")
    assert (result["tree"], result["accuracy"]) == ("x <= 6: left (4.0)\nx > 6: right (4.0)", 1)
    assert (result["leaves"], result["depth"], result["importances"]) == (2, 1, [1, 0])
    assert run("cart squares.csv --label side --show dot").stdout.startswith("digraph Tree {")


def test_a_large_tree_shows_its_top():
    top, whole = (
        fields(f"cart sample:digits --label digit {show}") for show in ("", "--show tree")
    )
    assert (
        len(top["tree"].splitlines())
        <= 14
        < len(whole["tree"].splitlines())
        == 2 * whole["leaves"] - 2
    )
    assert fields("cart sample:digits --label digit --max-leaves 7 --show none")["leaves"] == 7


def test_c45_reads_arff():
    rows = "sun,yes\nsun,yes\nrain,no\nrain,no\n?,yes\n"
    write(
        "days.arff",
        f"@relation r\n@attribute sky {{sun,rain}}\n@attribute go {{yes,no}}\n@data\n{rows}",
    )
    result = fields("c45 days.arff --label go --test days.arff --show rules")
    assert result["rules"] == "if sky = sun then yes (2.5)\nif sky = rain then no (2.5/0.5)"


def test_adaboost_reports_its_rounds():
    assert fields("adaboost squares.csv --label side")["rounds"] == 1
    result = fields("adaboost sample:wine --label cultivar --rounds 20 --max-depth 2")
    assert (result["rounds"], result["accuracy"] > 0.9) == (20, True)


SIDES = "-1 1:1\n-1 1:2 3:0.1\n+1 2:1\n+1 2:2\n" * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"model": "SVC", "kernel": "rbf", "gamma": "scale", "C": 1}),
        ("--kernel linear --C 100 --balanced", {"C": 100, "support_vectors": 2}),
        ("--kernel poly --degree 2 --coef0 1 --gamma 0.5", {"degree": 2, "coef0": 1, "gamma": 0.5}),
        ("--solver primal --loss hinge --tol 1e-6", {"model": "LinearSVC", "loss": "hinge"}),
    ],
)
def test_svm_on_svmlight_files_of_different_widths(options, expected):
    write("train", SIDES)
    write("test", "-1 1:1.5\n1 2:1.5\n1 1:1\n")
    result = fields(f"svm train --test test {options}")
    assert {name: result[name] for name in expected} == expected
    assert (result["features"], result["accuracy"]) == (["1", "2", "3"], 2 / 3)


def test_svm_passes_its_options_on():
    write("few", "0 1:-1\n" * 9 + "1 1:1\n")
    write("rare", "1 1:0.1\n")
    for solver in ("--solver primal", "--kernel linear"):
        command = f"svm few --test rare --C 0.05 {solver}"
        assert [fields(command + more)["accuracy"] for more in ("", " --balanced")] == [0, 1]
    result = run("svm sample:iris --label species --solver primal --max-iter 1")
    assert result.stderr.startswith("Warning: LinearSVC did not converge")


def test_svm_regression():
    write("line.csv", "x,y\n0,0\n1,2\n2,4\n")
    write("far.csv", "x,y\n3,6\n-1,-2\n")
    command = "svm line.csv --label y --task regress --kernel linear --C 10 --epsilon 0.5"
    result = fields(f"{command} --test far.csv")  # the flattest line in the tube is 1.5 x + 0.5
    assert (result["rmse"], result["r2"]) == pytest.approx((1, 1 - 1 / 16), abs=1e-3)
    assert (fields(command)["test_rows"], fields(command)["r2"]) == (1, None)
    assert "'side' holds text" in error("svm squares.csv --label side --task regress")
    write("gap.csv", "x,y\n0,0\n1,\n2,4\n")
    assert fields("svm gap.csv --label y --task regress")["dropped"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--C 0", "above 0, not 0"),
        ("--gamma big", "--gamma must be a number, scale or auto"),
        ("--kernel linear --gamma 1", "--gamma has no effect"),
        ("--degree 2", "--degree has no effect"),
        ("--epsilon 1", "--epsilon has no effect"),
        ("--loss hinge", "--loss has no effect"),
        ("--task regress --balanced", "--balanced has no effect"),
        ("--solver primal --kernel rbf", "drop it, or --kernel rbf"),
        ("--solver primal --task regress", "drop it, or --task regress"),
    ],
)
def test_svm_refuses_options_that_it_would_not_use(options, message):
    assert message in error(f"svm squares.csv --label side {options}")


@pytest.mark.parametrize("command", ["knn --k 1", "nb", "nb --model multinomial", "cart"])
def test_other_commands_take_svmlight_files(command):
    write("train", SIDES)
    write("test", "-1 1:1.5\n1 2:1.5 7:1\n")
    result = run(f"{command} train --label label --test test --ignore 3 --json")
    assert json.loads(result.stdout)["accuracy"] == 1
    assert "test: features that the training table lacks are left out" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "knn --label label --scale none",
        "knn --label label --scale none --drop-missing --ignore 2",
        "nb --label label --model mixed",
        "nb --label label --model multinomial --categorical 4",
        "c45 --label label",
        "cart --label 4 --task classify",
        "adaboost --label label --rounds 3",
        "svm --label 1 --task regress --scale none",
    ],
)
def test_svmlight_gives_what_the_same_cells_give_as_csv(options):
    random = np.random.default_rng(0)
    cells = np.column_stack([random.random((80, 3)).round(3), random.integers(0, 3, 80)])
    cells[random.random(cells.shape) < 0.3], cells[5, 2] = 0, np.nan
    labels = (cells[:, 0] + random.random(80) > 1).astype(int)
    rows = list(zip(cells.tolist(), labels.tolist(), strict=True))
    pairs = (" ".join(f"{at}:{x}" for at, x in enumerate(row, 1) if x) for row, _ in rows)
    write("t.svm", "".join(f"{y}.0 {text}\n" for y, text in zip(labels, pairs, strict=True)))
    lines = (",".join(map(str, [*row, y])) for row, y in rows)
    write("t.csv", "\n".join(["1,2,3,4,label", *lines]))
    found = fields(f"{options} t.svm --save model --out from_svm.csv")
    expected = fields(f"{options} t.csv --header --out from_csv.csv")
    for name in ("features", "dropped", "missing", "train_rows"):
        assert found[name] == expected[name]
    one, other = (np.loadtxt(f"from_{n}.csv", delimiter=",", skiprows=1) for n in ("svm", "csv"))
    np.testing.assert_allclose(one, other, atol=5e-3)
    predicted = fields("predict model t.svm")["predictions"]
    np.testing.assert_allclose(ta.load("model").predict(ta.read_table("t.svm")), predicted)


def test_wide_svmlight_never_becomes_columns_of_pandas(monkeypatch):
    widths, build = [], sparse_table.sparse_frame
    monkeypatch.setattr(
        sparse_table, "sparse_frame", lambda X, n: widths.append(len(n)) or build(X, n)
    )
    write("wide.svm", "0 1:1\n1 30000:1\n" * 8)
    for command in ("nb", "svm --solver primal", "cart", "kmeans --k 2"):
        assert len(fields(f"{command} wide.svm --label label --save model")["features"]) == 30_000
        assert len(set(fields("predict model wide.svm")["predictions"])) == 2
    assert max(widths) == 1


def test_small_jobs_do_not_wait_for_numba():
    lines = ["kmeans --k 2", "gmm --k 2", "nb --save model", "svm", "compare"]
    script = (
        "import sys; from tenalgos.cli import app\n"
        f"for line in {lines}:\n"
        "    app(f'{line} sample:iris --label -1'.split(), standalone_mode=False)\n"
        "app(['predict', 'model', 'sample:iris'], standalone_mode=False)\n"
        "print('numba' in sys.modules)"
    )
    assert python("-c", script, TENALGOS_KERNELS="auto").stdout.endswith("False\n")


def test_a_command_leaves_out_the_parts_of_scipy_that_it_does_not_use():
    result = python("-X", "importtime", "-m", "tenalgos", "nb", "sample:iris", "--label", "-1")
    assert "sklearn.base" in result.stderr
    assert "scipy.stats" not in result.stderr


def test_a_bad_sparse_cell_is_named():
    write("train", SIDES + "1 1:1 3:inf\n")
    assert "column '3' is infinite in data row 9" in error("svm train")
