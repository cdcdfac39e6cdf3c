"""`tenalgos apriori`."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import tenalgos as ta
from tenalgos.cli.destinations import Destinations
from tenalgos.cli.id_file import IdFile
from tenalgos.cli.output import Report, aligned
from tenalgos.core.text import braced

if TYPE_CHECKING:
    import pandas as pd

    from tenalgos.algorithms.apriori.itemsets import Itemsets

# In all baskets together. Dense baskets have far more itemsets for their size.
_FEW_ITEMS, _FEW_SPARSE_ITEMS, _SPARSE = 100_000, 2_000_000, 0.05


def apriori(
    file: Annotated[str, Argument(help="Baskets, as FIMI text, CSV or Parquet.")],
    job: IdFile,
    to: Destinations,
    min_support: Annotated[
        float | None, Option(help="The least share of the baskets that hold an itemset.")
    ] = None,
    min_count: Annotated[int | None, Option(min=1, help="Or else their least number.")] = None,
    min_confidence: Annotated[
        float | None, Option(help="Find the rules with at least this confidence too.")
    ] = None,
    max_len: Annotated[int | None, Option(min=1, help="The most items in an itemset.")] = None,
    kind: Annotated[
        Literal["all", "closed", "maximal"], Option(help="Which frequent itemsets to keep.")
    ] = "all",
    top: Annotated[int, Option(min=0, help="How many itemsets and rules to show.")] = 10,
    by: Annotated[
        Literal["confidence", "support", "lift", "leverage", "conviction"],
        Option(help="The measure that ranks the rules."),
    ] = "confidence",
    max_itemsets: Annotated[int, Option(min=1, help="Stop if more are frequent.")] = 10_000_000,
    max_rules: Annotated[int, Option(min=1, help="Stop if there are more.")] = 10_000_000,
    form: Annotated[
        Literal["lists", "orders", "flags"] | None,
        Option(help="A line is a basket's items, an order and an item, or a basket's 0/1 flags."),
    ] = None,
    order: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of the orders' or baskets' ids.")
    ] = None,
    item: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of the orders' items.")
    ] = None,
) -> Report:
    """Find items that are often bought together, and their rules."""
    _check_thresholds(min_support, min_count, min_confidence)
    baskets, n, n_items, n_cells = _read(job, file, form, order, item)
    report = Report()
    summary = f"{file}: {n:,} baskets, {n_items:,} items"
    report.add("Data", summary, file=file, baskets=n, items=n_items)
    is_sparse = n_cells < _SPARSE * n * n_items
    is_small = n_cells <= (_FEW_SPARSE_ITEMS if is_sparse else _FEW_ITEMS)
    with report.timed(job.backend):
        found = ta.apriori(
            baskets,
            min_support,
            min_count=min_count,
            max_len=max_len,
            max_itemsets=max_itemsets,
            kind=kind,
            backend=job.backend_for(is_small),
        )
        rules = None if min_confidence is None else found.rules(min_confidence, max_rules=max_rules)

    least = f"a support of {min_support:g}" if min_count is None else f"a count of {min_count:,}"
    limits = "" if max_len is None else f" and at most {max_len:,} items"
    report.add(
        "Itemsets",
        f"{len(found):,}{'' if kind == 'all' else f' {kind}'} with {least} or more{limits}",
        itemsets=len(found),
        kind=kind,
    )
    report.blocks.append(_show_itemsets(report, found, top))
    if rules is not None:
        summary = f"{len(rules):,} with a confidence of {min_confidence:g} or more"
        report.add("Rules", summary, rules=len(rules))
        report.blocks.append(_show_rules(report, rules.top(top, by)))
        to.write(report, lambda: _ranked(rules.to_pandas(), by), lambda: ta.plot.rules(rules))
    else:
        to.write(
            report, lambda: _ranked(found.to_pandas(), "support"), lambda: ta.plot.itemsets(found)
        )
    return report


def _read(
    job: IdFile, file: str, form: Any, order: str | None, item: str | None
) -> tuple[Any, int, int, int]:
    """The baskets, and the numbers of them, of different items, and of items in all of them."""
    if not job.is_for_workers(file):
        baskets = ta.read_baskets(file, form=form, order=order, item=item, **job.reading)
        return baskets, len(baskets), len(baskets.items), len(baskets.codes)
    from tenalgos.io.parquet_ids import spread_baskets

    with job.spreading(file) as path:
        return spread_baskets(path, form, order, item)


def _ranked(table: "pd.DataFrame", by: str) -> list[dict[str, Any]]:
    """The columns, best row first, with each set as a sorted list."""
    table = table.sort_values(list({by: 0, "support": 0}), ascending=False, kind="stable")
    return [
        {
            name: list(map(sorted, cells)) if cells.dtype == object else cells
            for name, cells in table.items()
        }
    ]


def _check_thresholds(support: float | None, count: int | None, confidence: float | None) -> None:
    if (support is None) == (count is None):
        raise ValueError("give either --min-support, a share such as 0.01, or --min-count")
    if support is not None and not 0 < support <= 1:
        raise ValueError(
            f"--min-support must be above 0 and at most 1, not {support:g}; "
            "for a number of baskets, use --min-count"
        )
    if confidence is not None and not 0 <= confidence <= 1:
        raise ValueError(f"--min-confidence must be a share from 0 to 1, not {confidence:g}")


def _show_itemsets(report: Report, found: "Itemsets", top: int) -> str:
    shown: list[tuple[float, int, frozenset[Any]]] = [
        (count / found.n_baskets, count, items) for items, count in found.top(top)
    ]
    report.fields["top_itemsets"] = [
        {"items": sorted(items), "count": count, "support": share} for share, count, items in shown
    ]
    rows = [(f"{share:.4g}", f"{count:,}", braced(items)) for share, count, items in shown]
    return aligned(("Support", "Count", "Itemset"), rows)


def _show_rules(report: Report, rules: list[Any]) -> str:
    report.fields["top_rules"] = [
        rule._asdict()
        | {"antecedent": sorted(rule.antecedent), "consequent": sorted(rule.consequent)}
        | ({"conviction": None} if math.isinf(rule.conviction) else {})  # JSON has no infinity
        for rule in rules
    ]
    rows = [
        (*(f"{measure:.4g}" for measure in measures), f"{braced(left)} -> {braced(right)}")
        for left, right, *measures in rules
    ]
    return aligned(("Support", "Confidence", "Lift", "Leverage", "Conviction", "Rule"), rows)
