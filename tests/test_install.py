"""The package as a user gets it: built, and installed with no extras outside the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "tenalgos", *(ROOT / "backends").glob("tenalgos_*")]
UV = sys.executable, "-m", "uv", "--quiet"
CLEAN = {name: value for name, value in os.environ.items() if not re.match("PYTHON|TENALGOS", name)}
CLASSIFIERS = "knn", "nb", "cart", "c45", "adaboost", "svm"
EXTRAS = {"--backend=jax": "[jax]", "--backend=cupy": "[cuda12]", "--plot=iris.png": "[plot]"}
TYPED = """
import tenalgos as ta
import tenalgos_cupy, tenalgos_jax, tenalgos_numpy

reveal_type(ta.pagerank([(1, 2)]).converged)
ta.KMeans("three")
"""


def run(*command, cwd=ROOT, status=0):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def install(requirement, folder):
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    run(*UV, "pip", "install", "--python", folder / "venv", requirement)
    return folder / "venv/bin"


def tracked(*paths):
    return run("git", "ls-files", *paths).stdout.splitlines()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--sdist", "--wheel", "--out-dir", folder)
    commit = run("git", "rev-parse", "HEAD").stdout.strip()
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}@{commit}"}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_ten_commands_run_and_missing_extras_are_named(source, sources, tmp_path):
    program = install(sources[source], tmp_path) / "tenalgos"
    (tmp_path / "baskets.csv").write_text("tea,milk\ntea\ntea,milk,jam\n")
    (tmp_path / "edges.txt").write_text("1 2\n2 3\n4 3\n")

    def answer(line):
        done = run(program, *line.split(), "--json", cwd=tmp_path)
        assert not done.stderr
        return json.loads(done.stdout)

    for name in CLASSIFIERS:
        assert answer(f"{name} sample:iris --label species")["accuracy"] > 0.85
    for name in ("kmeans", "gmm"):
        assert answer(f"{name} sample:iris --k 3 --label species")["adjusted_rand_index"] > 0.5
    assert answer("apriori baskets.csv --min-count 2")["itemsets"] == 3
    assert str(answer("pagerank edges.txt")["top"][0]["node"]) == "3"
    for option, extra in EXTRAS.items():
        refusal = run(program, "kmeans", "sample:iris", option, cwd=tmp_path, status=1).stderr
        assert extra in refusal
        assert "Traceback" not in refusal


def test_mypy_sees_the_types_of_the_installed_wheel(sources, tmp_path):
    python = install(sources["wheel"], tmp_path) / "python"
    (tmp_path / "use.py").write_text(TYPED)
    mypy = sys.executable, "-m", "mypy", "--strict", "--python-executable", python
    found = run(*mypy, "use.py", cwd=tmp_path, status=1).stdout
    assert re.search(r'Revealed type is "(builtins\.)?bool"', found)
    assert re.findall(r"error: .*\[(.*)\]", found) == ["arg-type"]


def test_the_wheel_holds_the_typed_packages_and_the_licence(sources):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        names = set(wheel.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == {name.removeprefix("backends/") for name in tracked(*PACKAGES)}
    assert {f"{package.name}/py.typed" for package in PACKAGES} <= names
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_the_sdist_holds_the_checkout_without_its_ci(sources):
    with tarfile.open(sources["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names == {"PKG-INFO", *tracked(":!.ci", ":!.github")}


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    imported = set()
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    of_extras = {
        "cloudpickle",
        "cupy",
        "cupyx",
        "dask",
        "distributed",
        "jax",
        "matplotlib",
        "triton",
    }
    foreign = imported - sys.stdlib_module_names - {path.name for path in PACKAGES} - of_extras
    owners = packages_distributions()
    assert {owners[name][0].lower().replace("_", "-") for name in foreign} == required
