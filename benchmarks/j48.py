"""Weka's J48, the reference for C4.5, and the Adult table as its authors declare it."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import tenalgos as ta

JAR = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))  # where Debian's `weka` puts it


class Run(NamedTuple):
    tree: str
    seconds: float  # of building alone, by Weka's own clock


def j48(X: pd.DataFrame, y: pd.Series, *options: str) -> Run:
    """On numeric and pandas categorical columns whose names and values need no escapes."""
    table = pd.concat([X, y], axis=1)
    header = ["@relation table"]
    for name, column in table.items():
        is_nominal = isinstance(column.dtype, pd.CategoricalDtype)
        values = ",".join(f"'{value}'" for value in column.cat.categories) if is_nominal else None
        header.append(f"@attribute '{name}' " + (f"{{{values}}}" if is_nominal else "numeric"))
    with tempfile.TemporaryDirectory() as folder:
        file, rows = Path(folder, "table.arff"), table.to_csv(header=False, index=False, na_rep="?")
        file.write_text("\n".join([*header, "@data", rows]), "utf-8")
        command = "java", "-cp", JAR, "weka.classifiers.trees.J48", "-t", file, "-no-cv", *options
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Run(tree_in(output), float(re.search(r"build model: ([\d.]+)", output)[1]))


def tree_in(output: str) -> str:
    """The tree of J48's output, as `export_text` writes it."""
    return output.partition("-----\n")[2].partition("\n\nNumber of Leaves")[0].lstrip("\n: ")


def adult(folder: Path, part: str) -> tuple[pd.DataFrame, pd.Series]:
    """Part "data" or "test", with the names and the order of values of `adult.names`."""
    declared = re.findall(r"^([a-z-]+): (.*)\.$", (folder / "adult.names").read_text("utf-8"), re.M)
    table = ta.read_table(folder / f"adult.{part}")
    labels = pd.Categorical(table.pop(len(declared)).str.rstrip("."), [">50K", "<=50K"])
    table.columns = [name for name, _ in declared]
    kinds = {
        name: pd.CategoricalDtype(values.split(", "))
        for name, values in declared
        if values != "continuous"
    }
    return table.astype(kinds), pd.Series(labels, name="income")
