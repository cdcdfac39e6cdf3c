"""The examples in the docs and docstrings run, and the pages agree with the code."""

import ast
import doctest
import importlib
import importlib.util
import inspect
import json
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import tenalgos as ta
from benchmarks import chart
from tenalgos.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The files that examples name: these from their folders of the public data, and `made_up_files`.
PUBLIC_FILES = {
    "adult": ["adult.data", "adult.test"],
    "baskets": ["groceries.csv"],
    "graphs": ["wiki-Vote.txt.gz"],
    "libsvm": ["a9a.gz", "a9a.t.gz"],
    "tabular": ["abalone.csv"],
}
SCRIPTS = {
    "backend_from_config.py": (["jax"], "Accuracy 0.98"),
    "cluster_and_search.py": ([], "Rows nearest to centre 0: ["),
    "embeddings_on_a_gpu.py": (["--backend", "numpy", "--rows", "3000"], "own topic: 100%"),
}
PARAMETERS_OF = {
    "adaboost.md": "AdaBoostClassifier",
    "apriori.md": "apriori",
    "c45.md": "C45Classifier",
    "cart.md": "DecisionTreeClassifier DecisionTreeRegressor",
    "kmeans.md": "KMeans",
    "knn.md": "NearestNeighbors KNeighborsClassifier KNeighborsRegressor",
    "linear_svm.md": "LinearSVC",
    "mixture.md": "GaussianMixture",
    "naive_bayes.md": "GaussianNB MultinomialNB BernoulliNB CategoricalNB MixedNB",
    "pagerank.md": "pagerank",
    "svm.md": "SVC SVR",
}


UNCHECKED = [], ["python3", "-m", "venv"], ["dask", "cuda", "worker"]


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def public_files_of(page):
    words = {word for _, code in blocks_of(page) for word in re.split(r'[\s"]', code)}
    return [Path(home, name) for home, names in PUBLIC_FILES.items() for name in words & {*names}]


@pytest.fixture
def made_up_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iris = ta.read_table("sample:iris")
    iris[::2].to_csv("train.csv", index=False)
    iris[1::2].to_csv("test.csv", index=False)
    species = iris.pop("species")
    iris.to_csv("new.csv", index=False)
    ta.save(ta.GaussianNB().fit(iris, species), "model.safetensors")
    np.save("big.npy", np.random.default_rng(0).random((1000, 4)))
    Path("sales.csv").write_text("item,price\ncafé,2.5\ntea,2\n", "cp1252")


def run_line(line, environment=None):
    """Run one line of a shell block or, if it is slow or needs a card, check what it names."""
    match shlex.split(line, comments=True):
        case [setting, *rest] if setting.startswith("TENALGOS_"):
            return run_line(shlex.join(rest), dict([setting.split("=")]))
        case ["tenalgos", *words]:
            only_parsed = words[0] == "check" or "cupy" in words or "--scheduler" in words
            result = CliRunner(env=environment).invoke(
                app, [*words, "--help"] if only_parsed else words
            )
            assert (result.exit_code, result.stderr) == (0, ""), (line, result.exception)
            return result.stdout
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")
        case ["pip", "install", path]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            assert re.fullmatch(r"\.(\[.*\])?", path)
            extras = re.findall(r"\w+", "".join(re.findall(r"\[.*?\]", line)))
            assert set(extras) <= project["optional-dependencies"].keys()
        case ["dask", "scheduler" | "worker" as name, *words]:
            importlib.import_module(f"distributed.cli.dask_{name}").main.make_context(name, words)
        case ["python", "-m", module, *_]:
            assert importlib.util.find_spec(module)
        case ["pytest", path, *_]:
            assert (ROOT / path).exists()
        case words:
            assert words[:3] in UNCHECKED, f"Nothing checks: {line}"
    return ""


@pytest.mark.usefixtures("made_up_files")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.real_data] if public_files_of(page) else [])
        for page in PAGES
        if blocks_of(page)
    ],
    ids=lambda page: page.name,
)
def test_a_page_runs_and_prints_what_it_shows(page, request, capsys):
    for path in public_files_of(page):
        shutil.copy(request.getfixturevalue("data") / path, ".")
    names, printed = {"ta": ta, "X": np.random.default_rng(0).random((2000, 4))}, ""
    for kind, text in blocks_of(page):
        if kind == "python":
            names = {"__name__": "__main__"} if "import " in text else names
            exec(text.replace('"cupy"', '"numpy"'), names)
            printed = capsys.readouterr().out
            assert printed or "print(" not in text
        elif kind == "sh":
            printed = "".join(run_line(line) for line in text.splitlines())
        elif kind == "json":
            assert json.loads(text)
        else:
            assert set(text.splitlines()) <= set(printed.splitlines()), printed


def test_docstring_examples():
    found = pkgutil.walk_packages(ta.__path__, "tenalgos.")
    names = [module.name for module in found if not module.name.endswith("__main__")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) >= 5
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example_script(name, monkeypatch, capsys):
    path = ROOT / "examples" / name
    if name.startswith("test_"):
        command = [sys.executable, "-m", "pytest", "-q", path]
        assert b"5 passed" in subprocess.run(command, capture_output=True, check=False).stdout
    else:
        arguments, expected = SCRIPTS[name]
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(path), run_name="__main__")
        assert expected in capsys.readouterr().out


@pytest.mark.parametrize("name", PARAMETERS_OF)
def test_a_table_of_parameters_agrees_with_the_signatures(name):
    defaults = {}
    for owner in PARAMETERS_OF[name].split():
        for parameter in inspect.signature(getattr(ta, owner)).parameters.values():
            defaults.setdefault(parameter.name, set()).add(parameter.default)
    text = (ROOT / "docs" / name).read_text("utf-8")
    table = text.partition("| Parameter | Default | Meaning |\n")[2].partition("\n\n")[0]
    listed = []
    for row in table.splitlines()[1:]:
        names, shown = row.split("|")[1:3]
        names = re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", names))
        listed += names
        if re.match(r" [`\d]", shown):  # else it is in words, or has no effect
            values = re.split("[,;] ", re.sub(r"`|,(?=\d)", "", shown.strip()))
            expected = set().union(*(defaults[each] for each in names))
            assert set(map(ast.literal_eval, values)) == expected, row
    assert sorted(listed) == sorted(defaults)


def test_the_chart_shows_the_table_of_the_readme():
    ratios = {work: ratio for work, _, ratio in chart.headline()}
    assert chart.CHART.read_text("utf-8") == chart.draw(ratios), "Run python -m benchmarks.chart"
    picture = ElementTree.parse(chart.CHART)
    labels = [text.text for text in picture.iterfind("{*}text")][-2 * len(ratios) :]
    assert dict(zip(labels[::2], map(float, labels[1::2]), strict=True)) == ratios
    widths = np.array([float(bar.get("width")) for bar in picture.iterfind("{*}rect")])
    logarithms = np.log(list(ratios.values()))
    assert widths == pytest.approx(logarithms * widths.max() / logarithms.max(), abs=1)


def test_the_figures_of_the_readme_are_those_of_the_benchmarks():
    page = (ROOT / "docs/benchmarks.md").read_text("utf-8")
    measured = re.findall(r"\| ([\d.]+) \| [^|]+ \| ([\d.]+)x \|", page)
    for work, seconds, ratio in chart.headline():
        times = [float(time) for time, its_ratio in measured if float(its_ratio) == ratio]
        assert pytest.approx(seconds, rel=0.05) in times, work


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
