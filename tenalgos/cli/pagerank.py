"""`tenalgos pagerank`."""

import re
import unicodedata
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tenalgos as ta
from tenalgos.cli.destinations import Destinations
from tenalgos.cli.id_file import IdFile
from tenalgos.cli.options import Decimal
from tenalgos.cli.output import Report, aligned
from tenalgos.core.text import listing

if TYPE_CHECKING:
    from tenalgos.io.parts import Parts

_FEW_EDGES = 30_000_000
_ENDS = "source", "target"


def pagerank(
    file: Annotated[str, Argument(help="An edge on each line, as SNAP text, CSV or Parquet.")],
    job: IdFile,
    to: Destinations,
    top: Annotated[int, Option(min=1, help="How many nodes to show.")] = 10,
    damping: Annotated[float, Option(help="The chance of following an edge.")] = 0.85,
    tol: Annotated[float, Option(help="The most that all scores together may be off by.")] = 1e-8,
    undirected: Annotated[bool, Option("--undirected", help="Each edge leads both ways.")] = False,
    restart: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Restart here and not anywhere. Repeatable."),
    ] = None,
    max_iter: Annotated[
        int | None, Option(min=1, help="The most passes. Default: enough to reach --tol.")
    ] = None,
    iterations: Annotated[
        int | None, Option(min=1, help="Take exactly this many plain steps, whatever the error.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of the nodes that edges leave.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of the nodes that they lead to.")
    ] = None,
    weights: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of weights. Default: one named weight."),
    ] = None,
    unweighted: Annotated[bool, Option("--unweighted", help="Use no weights.")] = False,
    decimal: Decimal = None,
) -> Report:
    """Rank the nodes of a graph by the links that lead to them."""
    if not 0 <= damping < 1:
        raise ValueError(f"--damping must be 0 or more and under 1, not {damping:g}")
    if not tol >= 0:
        raise ValueError(f"--tol must be 0 or more, not {tol:g}")
    if unweighted and weights is not None:
        raise ValueError("give either --weights or --unweighted")
    if iterations and max_iter:
        raise ValueError("give either --iterations or --max-iter")
    edges = _read(job, file, source, target, False if unweighted else weights, decimal)
    restarts = [_find_node(edges, name) for name in dict.fromkeys(restart or [])]
    report = Report()
    with report.timed(job.backend):
        ranking = ta.pagerank(
            edges.whole(),
            damping,
            tol,
            directed=not undirected,
            personalization=dict.fromkeys(restarts, 1) or None,
            max_iter=max_iter or "auto",
            n_iter=iterations,
            backend=job.backend_for(is_small=edges.n_rows <= _FEW_EDGES),
        )

    n, m, weighted = len(ranking.nodes), edges.n_rows, "weight" in edges.like
    kind = f"{'un' * undirected}directed, {'un' * (not weighted)}weighted"
    report.add("Data", f"{file}: {n:,} nodes, {m:,} edges ({kind})", file=file, nodes=n, edges=m)
    report.lines.reverse()  # the nodes are counted in ranking, but the data should come first
    report.fields.update(directed=not undirected, weighted=weighted)
    where = f"at {listing(restarts)}" if restarts else "anywhere"
    report.add("Damping", f"{damping:g}, restarting {where}", damping=damping, restart=restarts)
    report.add_iterations(ranking.n_iter, ranking.converged)
    report.add("Error", f"at most {ranking.error:.2g} in L1", error=ranking.error)
    best = ranking.top(top)
    report.fields["top"] = [{"node": node, "score": score} for node, score in best]
    rows = [(str(rank), f"{score:#.6g}", str(node)) for rank, (node, score) in enumerate(best, 1)]
    report.blocks.append(aligned(("Rank", "Score", "Node"), rows))

    def all_ranks() -> list[dict[str, Any]]:
        order = (-ranking.scores).argsort(kind="stable")
        return [{"node": ranking.nodes[order], "score": ranking.scores[order]}]

    to.write(report, all_ranks, lambda: ta.plot.ranks(ranking, top))
    return report


def _read(
    job: IdFile, file: str, source: str | None, target: str | None, weights: Any, decimal: Any
) -> "Parts":
    from tenalgos.io.edges import parquet_edges, read_edges
    from tenalgos.io.parts import Held

    if job.is_for_workers(file):
        with job.spreading(file, decimal=decimal) as path:
            return parquet_edges(path, True, source, target, weights)
    options = {"weights": weights, "decimal": decimal} | job.reading
    return Held([read_edges(file, source=source, target=target, **options)])


def _find_node(edges: "Parts", name: str) -> str | int:
    """The id as the reader gives it, in which `7` and `007` differ."""
    is_integer = edges.like["source"].dtype.kind == "i" and re.fullmatch(
        "0|-?[1-9][0-9]{0,18}", name
    )
    node = int(name) if is_integer else unicodedata.normalize("NFC", name.strip())
    if not any(edges.each(lambda part: any((part[end] == node).any() for end in _ENDS))):
        some, *_ = edges.each(lambda part: part["source"].head(100).unique()[:3].tolist())
        raise ValueError(
            f"--restart {name!r} is not among the nodes, which include {listing(some)}"
        )
    return node
