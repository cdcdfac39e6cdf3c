"""The examples in the docs and docstrings run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tenalgos
from tenalgos.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_STANDING_ALONE = {"files.md", "gpu.md", "tutorial.md"}
EXAMPLES = {
    f"{page.name}:{number}": code
    for page in PAGES
    if page.name not in NOT_STANDING_ALONE
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_page_example(name, capsys):
    exec(EXAMPLES[name], {})
    assert capsys.readouterr().out


def test_docstring_examples():
    found = pkgutil.walk_packages(tenalgos.__path__, "tenalgos.")
    names = [module.name for module in found if not module.name.endswith("__main__")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) >= 5
    assert sum(result.failed for result in results) == 0


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S)
    names, printed = {}, ""
    for kind, text in blocks:
        if kind == "python":
            exec(text, names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            lines = (shlex.split(line, comments=True)[1:] for line in text.splitlines())
            results = [CliRunner().invoke(app, line) for line in lines]
            assert {(result.exit_code, result.stderr) for result in results} == {(0, "")}
            printed = "".join(result.stdout for result in results)
        else:
            assert set(text.splitlines()) <= set(printed.splitlines()), printed
    assert {kind for kind, _ in blocks} == {"python", "sh", "text"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["embeddings_on_a_gpu.py", "--backend", "numpy", "--rows", "3000"], "own topic: 100%"),
        (["backend_from_config.py", "jax"], "Accuracy 0.98"),
    ],
)
def test_example_script(arguments, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(str(ROOT / "examples" / arguments[0]), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_the_example_of_tests_passes():
    command = [sys.executable, "-m", "pytest", "-q", ROOT / "examples/test_without_a_gpu.py"]
    assert b"5 passed" in subprocess.run(command, capture_output=True, check=False).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
