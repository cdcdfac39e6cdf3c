"""The `tenalgos` command.

Commands import the library inside their bodies, so that `--help` does not wait for it.
"""

import atexit
import gc
import io
import sys
from collections.abc import Callable

import click

from tenalgos.cli import (
    apriori,
    backends,
    check,
    compare,
    gmm,
    kmeans,
    knn,
    nb,
    pagerank,
    predict,
    svm,
    trees,
)
from tenalgos.cli.output import Report
from tenalgos.cli.pipeline import command

_COMMANDS: tuple[Callable[..., Report], ...] = (
    kmeans.kmeans,
    knn.knn,
    gmm.gmm,
    nb.nb,
    trees.cart,
    trees.c45,
    trees.adaboost,
    svm.svm,
    apriori.apriori,
    pagerank.pagerank,
    compare.compare,
    predict.predict,
    backends.backends,
    check.check,
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them


app = _Commands(
    "tenalgos",
    list(map(command, _COMMANDS)),
    help="The classic data-mining algorithms, on NumPy, CuPy or JAX.",
)


def main() -> None:
    # Collecting among the libraries' modules, as they load and at exit, is a tenth of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="tenalgos")
