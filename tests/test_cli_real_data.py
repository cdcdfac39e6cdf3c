"""Commands on public data sets."""

import json

import pytest
from typer.testing import CliRunner

from tenalgos.cli import app

pytestmark = pytest.mark.real_data

LETTER, MNIST = "letter-recognition.data", "mnist_5k.csv.gz"


@pytest.fixture
def tables(data):
    return data / "tabular"


def on_both_backends(*arguments):
    for backend in ("numpy", "jax"):
        result = CliRunner().invoke(app, [*map(str, arguments), "--backend", backend, "--json"])
        assert result.exit_code == 0, result.stderr
        report = json.loads(result.stdout)
        assert report["backend"] == backend
        yield report


# The inertias are scikit-learn's best of ten starts; a single start comes within a few percent.
@pytest.mark.parametrize(
    ("name", "label", "k", "shape", "inertia"),
    [(LETTER, 0, 26, (20_000, 16), 6.131e5), (MNIST, -1, 10, (5_000, 784), 1.265e10)],
)
def test_kmeans(tables, name, label, k, shape, inertia):
    numpy, jax = on_both_backends("kmeans", tables / name, "--label", label, "--k", k, "--seed", 42)
    assert (numpy["rows"], len(numpy["features"])) == shape
    assert numpy["inertia"] == pytest.approx(inertia, rel=0.03)
    assert jax["inertia"] == pytest.approx(numpy["inertia"], rel=1e-9)
    assert jax["sizes"] == numpy["sizes"]


def test_knn_on_the_usual_split_of_letter(tables, tmp_path):
    lines = (tables / LETTER).read_text().splitlines(keepends=True)
    train, test = tmp_path / "train.data", tmp_path / "test.data"
    train.write_text("".join(lines[:16_000]))
    test.write_text("".join(lines[16_000:]))
    numpy, jax = on_both_backends("knn", train, "--test", test, "--label", 0, "--k", 1)
    assert (
        numpy["accuracy"] == jax["accuracy"] == 3826 / 4000
    )  # by brute force, lowest row on a tie


def test_knn_on_a_stratified_split_of_mnist(tables):
    numpy, jax = on_both_backends("knn", tables / MNIST, "--label", -1, "--k", 5)
    assert numpy["test_rows"] == 1250
    assert numpy["accuracy"] == jax["accuracy"]
    # One split's accuracy varies by 0.008, with scikit-learn's splits as with these.
    command = ["knn", str(tables / MNIST), "--label", "-1", "--k", "5", "--json", "--seed"]
    runs = [json.loads(CliRunner().invoke(app, [*command, seed]).stdout) for seed in "01234"]
    assert sum(run["accuracy"] for run in runs) / 5 == pytest.approx(0.93, abs=0.015)


# The accuracies are LIBSVM's and liblinear's. The test file's highest feature is 122, not 123.
@pytest.mark.parametrize(
    ("options", "accuracy"), [("--gamma auto", 0.8482), ("--solver primal", 0.8494)]
)
def test_svm_on_a9a(tables, options, accuracy):
    train, test = (str(tables.parent / "libsvm" / name) for name in ("a9a.gz", "a9a.t.gz"))
    result = CliRunner().invoke(app, ["svm", train, "--test", test, "--json", *options.split()])
    assert (result.exit_code, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert (len(report["features"]), report["test_rows"]) == (123, 16_281)
    assert report["accuracy"] == pytest.approx(accuracy, abs=5e-4)


def reported(command, *files):
    name, *options = command.split()
    arguments = [name, str(files[0]), *options, *(f"--test={file}" for file in files[1:]), "--json"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture
def adult(data):
    return data / "adult/adult.data", data / "adult/adult.test"


# The published errors, in adult.names, are 21.42% and 20.35%.
@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ("--k 1 --scale minmax", 0.213, 0.215),
        ("--k 3 --scale minmax", 0.17, 0.2035),
        ("--k 1 --scale none", 0.27, 0.29),
    ],
)
def test_knn_on_the_untouched_adult_files(adult, options, least, most):
    report = reported(f"knn --label -1 --drop-missing {options}", *adult)
    assert (report["train_rows"], report["test_rows"]) == (30_162, 15_060)
    assert least <= 1 - report["accuracy"] <= most


def test_c45_on_the_untouched_adult_files_equals_j48(adult):
    assert reported("c45 --label -1", *adult)["accuracy"] == pytest.approx(0.858485, abs=3e-4)


@pytest.mark.parametrize(
    ("file", "command", "measure", "least"),
    [
        ("tabular/iris.csv", "svm --label species", "accuracy", 0.9),
        ("tabular/agaricus-lepiota.data", "knn --label 0", "accuracy", 0.99),
        ("tabular/housing.csv.gz", "svm --label 8 --task regress", "r2", 0.7),
        ("tabular/abalone.csv", "knn --label -1 --task regress", "r2", 0.4),
        ("text/SMSSpamCollection", "nb --label 0 --text 1", "accuracy", 0.98),
        ("c45/vote.arff", "adaboost --label -1", "accuracy", 0.9),
        ("c45/labor.arff", "svm --label -1", "accuracy", 0.85),
        ("c45/hypothyroid.arff", "knn --label -1", "accuracy", 0.93),
        ("libsvm/a9a.gz", "nb --label label", "accuracy", 0.78),
    ],
)
def test_tables_work_untouched(data, file, command, measure, least):
    assert reported(command, data / file)[measure] > least
