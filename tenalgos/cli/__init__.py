"""The `tenalgos` command.

Commands import the library inside their bodies, so that `--help` does not wait for it.
"""

import atexit
import gc
import io
import sys

import typer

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
from tenalgos.cli.pipeline import command

app = typer.Typer(
    help="The classic data-mining algorithms, on NumPy, CuPy or JAX.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _function in (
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
):
    app.command()(command(_function))


def _may_wait(importer: str | None, imported: str, names: object) -> bool:
    """scikit-learn imports much of SciPy that no command uses: a third of a small job."""
    return (importer or "").startswith("sklearn.") and imported.partition(".")[0] == "scipy"


def main() -> None:
    sys.set_lazy_imports_filter(_may_wait)
    sys.set_lazy_imports("all")
    # Collecting among the libraries' modules, as they load and at exit, is a tenth of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="tenalgos")
