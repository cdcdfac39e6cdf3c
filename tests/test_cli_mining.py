import subprocess
import sys

import pytest

from tests.test_cli import error, fields, run, write


@pytest.fixture(autouse=True)
def _folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("shop.csv", "tea,milk\ntea\ntea,milk,jam\njam\n")
    write("links.txt", "# a chain and a branch\n0 1\n1 2\n3 2\n")


def scores(command):
    return {each["node"]: each["score"] for each in fields(f"pagerank {command}")["top"]}


def test_apriori_itemsets_and_rules():
    result = fields("apriori shop.csv --min-support 0.5 --min-confidence 0.6 --top 1")
    assert [result[name] for name in ("baskets", "items", "itemsets", "rules")] == [4, 3, 4, 2]
    assert result["top_itemsets"] == [{"items": ["tea"], "count": 3, "support": 0.75}]
    sides = {"antecedent": ["milk"], "consequent": ["tea"]}
    measures = {"support": 0.5, "confidence": 1, "lift": 4 / 3, "leverage": 0.125}
    assert result["top_rules"] == [sides | measures | {"conviction": None}]


@pytest.mark.parametrize(
    ("options", "count"),
    [("", 7), ("--max-len 1", 3), ("--kind closed", 4), ("--kind maximal", 1)],
)
def test_apriori_options(options, count):
    result = fields(f"apriori shop.csv --min-count 1 {options}")
    assert (result["itemsets"], "rules" in result) == (count, False)


def test_apriori_says_what_it_did():
    output = run("apriori shop.csv --min-count 2 --min-confidence 1").stdout
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[0] == "Data shop.csv: 4 baskets, 3 items"
    assert {"Itemsets 4 with a count of 2 or more", "0.5 2 {milk, tea}"} < {*lines}
    assert lines[-1] == "0.5 1 1.333 0.125 inf {milk} -> {tea}"


def test_apriori_finds_nothing_without_an_error():
    result = fields("apriori shop.csv --min-support 1 --min-confidence 0.5")
    assert (result["top_itemsets"], result["top_rules"]) == ([], [])


def test_apriori_takes_named_columns():
    write("sales.csv", "who,when,what\na,1,tea\nb,1,tea\na,2,jam\n")
    result = fields("apriori sales.csv --order who --item what --min-count 1")
    assert (result["baskets"], result["itemsets"]) == (2, 3)


def test_pagerank_restarts_and_damps():
    expected = {0: 4 / 7, 1: 2 / 7, 2: 1 / 7, 3: 0}
    assert scores("links.txt --restart 0 --damping 0.5") == pytest.approx(expected, abs=1e-8)
    assert list(scores("links.txt --top 2")) == [2, 1]


def test_pagerank_undirected():
    expected = {0: 0.2, 1: 0.3, 2: 0.3, 3: 0.2}
    assert scores("links.txt --undirected --damping 0.5") == pytest.approx(expected, abs=1e-8)


def test_pagerank_weights():
    write("w.txt", "a b 3\na c 1\n")
    assert "--weights 2 or --unweighted" in error("pagerank w.txt")
    weighted = scores("w.txt --weights 2 --restart a")
    even = scores("w.txt --unweighted --restart a")
    assert (weighted["b"] / weighted["c"], even["b"] / even["c"]) == pytest.approx((3, 1))


def test_pagerank_restart_tells_ids_apart():
    write("agents.txt", "7 1\n007 1\n")
    assert scores("agents.txt --restart 007 --damping 0") == {"007": 1, "7": 0, "1": 0}
    for node in ("01", "9", "x", "9" * 19):
        assert f"'{node}' is not among the nodes" in error(f"pagerank links.txt --restart {node}")


def test_pagerank_says_what_it_did():
    lines = [" ".join(line.split()) for line in run("pagerank links.txt").stdout.splitlines()]
    assert lines[0] == "Data links.txt: 4 nodes, 3 edges (directed, unweighted)"
    assert lines[-5] == "Rank Score Node"
    stopped = run("pagerank links.txt --max-iter 1")
    assert "not converged" in stopped.stdout
    assert stopped.stderr.startswith("Warning")


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("apriori", "--min-support"),
        ("apriori --min-support 0.1 --min-count 2", "either"),
        ("apriori --min-support 5", "--min-count"),
        ("apriori --min-support 0", "above 0"),
        ("apriori --min-support nan", "--min-support"),
        ("apriori --min-count 1 --min-confidence 50", "--min-confidence"),
        ("apriori --min-count 1 --backend abacus", "abacus"),
        ("pagerank --damping 1", "--damping"),
        ("pagerank --tol -1", "--tol"),
        ("pagerank --weights 2 --unweighted", "either"),
        ("pagerank --iterations 2 --max-iter 3", "either"),
        ("pagerank --backend abacus", "abacus"),
        ("pagerank", "absent.txt: No such file"),
    ],
)
def test_options_are_checked_before_the_file(command, named):
    assert named in error(f"{command} absent.txt")


@pytest.mark.parametrize("command", ["pagerank", "apriori --min-count 1 --form lists"])
def test_control_characters_are_shown_and_not_obeyed(command):
    write("odd.csv", "a,b\x1b[2J\nb\x1b[2J,a\n")
    assert "b\\x1b[2J" in run(f"{command} odd.csv").stdout


def test_small_jobs_load_neither_scikit_learn_nor_numba():
    code = (
        "import sys; from tenalgos.cli import app\n"
        "app(['pagerank', 'links.txt'], standalone_mode=False)\n"
        "app('apriori shop.csv --min-count 1 --min-confidence 0'.split(), standalone_mode=False)\n"
        "print('sklearn' in sys.modules or 'numba' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert output.split()[-1] == b"False"
