"""Named things as horizontal bars: itemsets, rules, nodes and classifiers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tenalgos.algorithms.apriori.itemsets import Itemsets
from tenalgos.algorithms.apriori.rules import Rules
from tenalgos.algorithms.pagerank.ranking import Ranking
from tenalgos.core.checks import check_choice, check_count
from tenalgos.core.transfer import to_host
from tenalgos.plot import canvas
from tenalgos.plot.lettering import LINE, Pen

_MOST_LINES = 200
_MOST_RANKINGS = 4
_NAME_WIDTH, _BAR_WIDTH = 280, 300
_MARGINS = 80  # above and below the bars
_FILLED = 0.75  # of each name's height
_RULE_MEASURES = "confidence", "lift", "support"
_PANELS = {
    "Score": {"accuracy": "Accuracy", "f1": "F1"},
    "Seconds": {"fit_seconds": "Fit", "predict_seconds": "Predict"},
}


class _Series(NamedTuple):
    values: Sequence[float]
    notes: Sequence[str]  # to the right of each bar
    name: str = ""


def itemsets(itemsets: Itemsets, k: int = 20, *, ax: Axes | None = None) -> Figure:
    """The supports of the k most frequent itemsets."""
    if not (top := itemsets.top(_n_names(ax, k, n_lines=1))):
        return _nothing(ax, "No itemset is frequent enough.")
    series = _Series(
        [count / itemsets.n_baskets for _, count in top],
        [canvas.counted(count, "basket") for _, count in top],
    )
    title = _top(len(top), len(itemsets), "itemset", "support")
    with Pen() as pen:
        return _chart(ax, pen, [[_braced(items)] for items, _ in top], [series], "Support", title)


def rules(rules: Rules, k: int = 15, *, by: str = "confidence", ax: Axes | None = None) -> Figure:
    """The k rules that are highest `by` their "confidence", "lift" or "support"."""
    if not (top := rules.top(_n_names(ax, k, n_lines=2), check_choice(by, "by", _RULE_MEASURES))):
        return _nothing(ax, "No rule was found.")
    # An arrow would point the wrong way between names that are written from the right.
    names = [[f"if {_braced(r.antecedent)}", f"then {_braced(r.consequent)}"] for r in top]
    notes = [
        f"confidence {r.confidence:.4g}\nlift {r.lift:.4g}, support {r.support:.2g}" for r in top
    ]
    series, title = (
        _Series([getattr(r, by) for r in top], notes),
        _top(len(top), len(rules), "rule", by),
    )
    with Pen() as pen:
        return _chart(ax, pen, names, [series], by.capitalize(), title)


def ranks(ranking: Ranking, k: int = 10, *, ax: Axes | None = None) -> Figure:
    """The scores of the k highest nodes; of several rankings, the highest in any of the first 4."""
    rows = np.atleast_2d(to_host(ranking.scores))
    shown = rows[:_MOST_RANKINGS]
    top = pd.Series(shown.max(axis=0)).nlargest(_n_names(ax, k, len(shown))).index
    series = [
        _Series(scores, [f"{score:.4g}" for score in scores], f"Ranking {number}")
        for number, scores in enumerate(shown[:, top].tolist())
    ]
    title = _top(len(top), len(ranking.nodes), "node", "PageRank")
    title += f" in the first {len(shown)} of {len(rows):,} rankings" * (len(shown) < len(rows))
    with Pen() as pen:
        return _chart(ax, pen, [[node] for node in ranking.nodes[top]], series, "Score", title)


def comparison(table: pd.DataFrame, *, ax: canvas.Pair = None) -> Figure:
    """Classifiers' scores and times, side by side. `ax` is two axes, or one to divide.

    Args:
        table: Indexed by name, with the columns accuracy, f1, fit_seconds and predict_seconds.
            A classifier that failed has NaN.
    """
    wanted = [column for columns in _PANELS.values() for column in columns]
    if table.empty or not set(wanted) <= set(table.columns):
        raise ValueError(f"table needs at least one row, and the columns {', '.join(wanted)}.")
    left, right = canvas.two_axes(ax, 760, _MARGINS + len(table) * 2 * LINE / _FILLED)
    for panel, (label, columns), digits in zip(
        (left, right), _PANELS.items(), (".4f", ",.3f"), strict=True
    ):
        series = []
        for column, name in columns.items():
            values = table[column].to_numpy(float, na_value=np.nan).tolist()
            notes = ["failed" if np.isnan(value) else format(value, digits) for value in values]
            series.append(_Series(np.nan_to_num(values).tolist(), notes, name))
        _bars(panel, series, label)
    left.set_xlim(0, 1)
    right.set_yticks([])
    with Pen() as pen:
        names = [pen.fit(name, canvas.room(left)[0] / 2, n_lines=2) for name in table.index]
        left.set_yticks(range(len(names)), names, **pen.style())
    return canvas.figure_of(left)


def _chart(
    ax: Axes | None,
    pen: Pen,
    names: Sequence[Sequence[object]],
    series: Sequence[_Series],
    label: str,
    title: str,
) -> Figure:
    """Each name comes in parts, which start a line each."""
    room, n_lines = (_NAME_WIDTH, 2) if ax is None else (canvas.room(ax)[0] / 2.5, 1)
    texts = ["\n".join(pen.fit(part, room, n_lines) for part in parts) for parts in names]
    lines = max(len(series), *(text.count("\n") + 1 for text in texts))
    beside = max(map(pen.width, texts)) + max(map(pen.width, series[0].notes)) + 25
    width = _BAR_WIDTH if ax is None else canvas.room(ax)[0] * 0.6
    ax = canvas.axes(ax, beside + _BAR_WIDTH, _MARGINS + len(texts) * lines * LINE / _FILLED)
    _bars(ax, series, label)
    ax.set_yticks(range(len(texts)), texts, **pen.style())
    canvas.entitle(ax, title, pad=6 if len(series) == 1 else 24, width=width)
    return canvas.figure_of(ax)


def _bars(ax: Axes, series: Sequence[_Series], label: str) -> None:
    count, thickness = len(series[0].values), _FILLED / len(series)
    for at, (values, notes, name) in enumerate(series):
        places = np.arange(count) + (at + 0.5) * thickness - _FILLED / 2
        ax.barh(places, values, thickness, color=canvas.COLORS[at], label=name)
        for place, note in zip(places, notes, strict=True):
            anchor = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
            ax.annotate(note, (1, place), (5, 0), va="center", size=8, **anchor)  # type: ignore[arg-type]
    if len(series) > 1:
        ax.legend(
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=len(series),
            frameon=False,
            fontsize=8,
            borderaxespad=0,
            handlelength=1,
            columnspacing=1,
        )
    ax.set(xlabel=label, xlim=(0, None), ylim=(count - 0.5, -0.5), axisbelow=True)
    canvas.space_ticks(ax)
    ax.tick_params("y", length=0)
    ax.grid(axis="x", alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)


def _n_names(ax: Axes | None, k: int, n_lines: int) -> int:
    """k, or as many as there is room for."""
    lines = _MOST_LINES if ax is None else canvas.room(ax)[1] * 0.85 / LINE
    return min(check_count(k, "k"), max(int(lines / n_lines), 1))


def _top(shown: int, total: int, noun: str, measure: str) -> str:
    return f"Top {shown:,} of " * (shown < total) + f"{canvas.counted(total, noun)}, by {measure}"


def _braced(items: frozenset[Hashable]) -> str:
    names = sorted(map(str, items), key=lambda name: (len(name) * name.isdecimal(), name))
    return "{" + ", ".join(repr(name) if "," in name else name for name in names) + "}"


def _nothing(ax: Axes | None, message: str) -> Figure:
    canvas.say_only(ax := canvas.axes(ax, 360, 100), message)
    return canvas.figure_of(ax)
