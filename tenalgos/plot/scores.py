"""Predictions against the truth."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tenalgos.core import checks
from tenalgos.core.backend import HostArray
from tenalgos.core.selection import is_array
from tenalgos.core.transfer import to_host
from tenalgos.plot import canvas
from tenalgos.plot.lettering import LINE, SIZE, Pen

_SIDES = 220, 900  # the least and the most, of a matrix in a figure of its own
_NAME_WIDTH = 150
_UNSEEN = " (not in training)"


def confusion(matrix: Any, classes: Any, *, ax: Axes | None = None) -> Figure:
    """A confusion matrix, shaded by each cell's share of its row.

    Args:
        matrix: Counts, with a row for each true class and a column for each predicted one.
        classes: The names of the rows. The columns are the first of them; any further rows are
            labels that training never saw.
    """
    counts, classes = (
        _counts(matrix, len(classes)),
        list(to_host(classes) if is_array(classes) else classes),
    )
    n_rows, n_columns = counts.shape
    with Pen() as pen:
        cell = max(pen.width(_count(counts.max())) + 6, 1.6 * LINE)
        side = float(np.clip(cell * n_rows, *_SIDES))
        longest = _NAME_WIDTH if ax is None else min(canvas.room(ax)) / 3
        if ax is not None:
            side = 0.6 * min(canvas.room(ax))  # the names and the colour bar take the rest
        cell = side / n_rows
        every = math.ceil(LINE / cell)
        places = range(0, n_rows, every)
        n_lines = 2 if cell > 2.2 * LINE else 1
        names = [
            pen.fit(classes[at], longest, n_lines) + _UNSEEN * (at >= n_columns) for at in places
        ]
        across = names[: len(range(0, n_columns, every))]
        left, below = (max(map(pen.width, each)) for each in (names, across))
        is_level = below < cell * every - 6
        ax = canvas.axes(ax, side + left + 120, side + (2 * LINE if is_level else below) + 65)
        ax.set_yticks(places, names, **pen.style())
        turned: dict[str, Any] = {} if is_level else {"rotation": 90, "multialignment": "right"}
        ax.set_xticks(places[: len(across)], across, **pen.style() | turned)
        shares = counts / np.where((totals := counts.sum(axis=1, keepdims=True)) > 0, totals, 1)
        size = min(SIZE, SIZE * (cell - 3) / pen.width(_count(counts.max())), cell / 1.4)
    # The square root lets rare mistakes show beside a full diagonal.
    image = ax.imshow(
        shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto", origin="upper"
    )
    ax.figure.colorbar(
        image, ax=ax, label="Share of the true class", format=PercentFormatter(1), aspect=side / 11
    )
    for row, column in np.argwhere(counts) if size >= 6 else ():
        text, ink = _count(counts[row, column]), "white" if shares[row, column] > 0.4 else "black"
        ax.text(column, row, text, ha="center", va="center", size=size, color=ink, in_layout=False)
    if n_rows > n_columns:
        ax.axhline(n_columns - 0.5, color="black", linewidth=1)
    thinned = f" (1 in {every} is named)" * (every > 1)
    ax.set(xlabel=f"Predicted class{thinned}", ylabel=f"True class{thinned}")
    ax.grid(False)
    right, total = counts.trace(), counts.sum()
    accuracy = f"{_count(right)} of {_count(total)} right ({right / (total or 1):.2%})"
    canvas.entitle(ax, accuracy, width=side)
    return canvas.figure_of(ax)


def predictions(true: Any, predicted: Any, *, ax: Axes | None = None) -> Figure:
    """A regression's (n,) predictions against the true values, with RMSE and R² of all rows."""
    true, predicted = _column(true, "true"), _column(predicted, "predicted")
    if len(true) != len(predicted):
        raise ValueError(f"There are {len(true):,} true values, but {len(predicted):,} predicted.")
    ax, (rows, which_rows) = canvas.axes(ax, 420, 420), canvas.sample(len(true))
    points = np.column_stack([true[rows], predicted[rows]])
    canvas.scatter(ax, points, canvas.COLORS[0])
    ends = [points.min(), points.max()]
    ax.plot(ends, ends, color=canvas.COLORS[5], linestyle="--", linewidth=1)
    ax.set(xlabel="True value", ylabel="Predicted value")
    squares = np.mean((predicted - true) ** 2)
    explained = f", R² {1 - squares / true.var():.4f}" if np.ptp(true) else ""
    canvas.entitle(ax, f"RMSE {math.sqrt(squares):.6g}{explained}", f"Dots are {which_rows}")
    return canvas.figure_of(ax)


def _counts(matrix: Any, n_classes: int) -> HostArray:
    counts = to_host(checks.as_numbers(matrix, "matrix")).astype(float)
    if counts.ndim != 2 or not 0 < counts.shape[1] <= len(counts) == n_classes:
        raise ValueError(
            f"matrix has shape {counts.shape}; it needs a row for each of the {n_classes} classes, "
            "and at most as many columns."
        )
    if not np.all((counts >= 0) & (counts < np.inf)):
        raise ValueError("matrix must hold counts: finite numbers, 0 or more.")
    return counts


def _count(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() or value >= 100 else f"{value:.3g}"


def _column(given: Any, name: str) -> HostArray:
    values = to_host(checks.as_numbers(given, name)).astype(float)
    if not values.size or values.shape not in ((values.size,), (values.size, 1)):
        raise ValueError(f"{name} has shape {values.shape}; give one number for each row.")
    checks.refuse_non_finite(values, name)
    return values.ravel()
