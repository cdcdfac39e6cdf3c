"""Rows in the colours of their clusters."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from scipy import sparse

import tenalgos as ta
from tenalgos.algorithms.covariance import for_kernels
from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_matrix
from tenalgos.core.matrix import Matrix, dense, take_rows
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import to_host
from tenalgos.plot import canvas
from tenalgos.plot.curves import convergence
from tenalgos.plot.lettering import Pen
from tenalgos.plot.projection import Projection

_MOST_NUMBERED = 30
_DEVIATIONS = 2
_N_BINS = 60
_SIDES = 12 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])  # where a centre's number may stand


def clustering(model: Any, X: Any, *, feature_names: Any = None, ax: canvas.Pair = None) -> Figure:
    """`clusters` and `convergence`, side by side. `ax` is two axes, or one to divide."""
    left, right = canvas.two_axes(ax, 940, 400)
    clusters(model, X, feature_names=feature_names, ax=left)
    return convergence(model, ax=right)


def clusters(model: Any, X: Any, *, feature_names: Any = None, ax: Axes | None = None) -> Figure:
    """The rows of X, with the centres of a `KMeans` or the ellipses of a `GaussianMixture`."""
    if not isinstance(model, ta.KMeans | ta.GaussianMixture):
        raise TypeError(
            f"clusters draws a KMeans or GaussianMixture, not a {type(model).__name__}."
        )
    rows, labels, which_rows = _labelled_sample(model, X)
    names, is_mixture = _names(model, X, feature_names), isinstance(model, ta.GaussianMixture)
    if getattr(model, "metric", None) == "cosine":
        lengths = np.sqrt((rows * rows).sum(axis=1))
        rows = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows
        which_rows += ", scaled to unit length"
    plane = Projection.of(rows)
    points = plane.points(rows)
    centers = plane.points(to_host(model.means_ if is_mixture else model.cluster_centers_))
    colors, ax = _colors(centers), canvas.axes(ax, 520, 420)
    legend = "Diamonds mark the centres"
    if len(names) == 1:
        _histogram(ax, points[:, 0], labels, colors)
        if is_mixture:
            _bells(ax, centers[:, 0], _covariances(model, plane).ravel(), to_host(model.weights_))
            legend += ", and curves the weighted components"
        centers = np.pad(centers, ((0, 0), (0, 1)))
    else:
        canvas.scatter(ax, points, colors[labels])
        if is_mixture:
            _ellipses(ax, centers, _covariances(model, plane), colors)
            legend += f", and ellipses {_DEVIATIONS} standard deviations"
    _mark(ax, centers, colors)
    groups = canvas.counted(len(centers), "component" if is_mixture else "cluster")
    groups += f" in {len(canvas.COLORS)} colours" * (len(centers) > len(canvas.COLORS))
    canvas.entitle(ax, f"{groups}; {which_rows}", legend)
    with Pen() as pen:
        for axis, length, lines in zip(
            (ax.xaxis, ax.yaxis), canvas.room(ax), plane.titles(names), strict=False
        ):
            title = "\n".join(pen.fit(line, 0.85 * length, n_lines=2) for line in lines)
            axis.set_label_text(title, **pen.style(10))
    return canvas.figure_of(ax)


def _labelled_sample(model: Any, X: Any) -> tuple[Matrix, HostArray, str]:
    """Float64 rows on the host, their clusters, and which rows they are in words."""
    matrix = X if isinstance(X, pd.DataFrame) else as_matrix(X)  # the model checks a frame's names
    numbers, words = canvas.sample(matrix.shape[0])
    with backend_holding(matrix).scope():
        taken = take_rows(matrix, numbers)
    labels, taken = to_host(model.predict(taken)), as_matrix(taken)
    if sparse.issparse(taken):
        return sparse.csr_array(taken, dtype=float), labels, words
    return to_host(dense(taken, np.dtype(float))).astype(float), labels, words


def _names(model: Any, X: Any, given: Any) -> list[str]:
    d = model.n_features_in_
    if given is None:
        given = X.columns if isinstance(X, pd.DataFrame) else [f"x[{at}]" for at in range(d)]
    if len(given) != d:
        raise ValueError(f"feature_names has {len(given)} names; give {d}.")
    return list(map(str, given))


def _covariances(model: Any, plane: Projection) -> HostArray:
    given = for_kernels(to_host(model.covariances_), model.covariance_type, len(plane.origin))
    projected = plane.covariances(given)
    return np.broadcast_to(projected, (model.means_.shape[0], *projected.shape[1:]))


def _colors(centers: HostArray) -> HostArray:
    """Each cluster takes the colour that is in use farthest away."""
    places = centers / np.where((spans := np.ptp(centers, axis=0)) > 0, spans, 1)
    gaps, chosen = np.full((len(canvas.COLORS), len(places)), np.inf), []
    for at, place in enumerate(places):
        chosen.append(color := gaps[:, at].argmax())
        gaps[color] = np.minimum(gaps[color], np.linalg.norm(places - place, axis=1))
    return np.array(canvas.COLORS)[chosen]


def _histogram(ax: Axes, values: HostArray, labels: HostArray, colors: HostArray) -> None:
    used = list(dict.fromkeys(colors))
    parts = [values[colors[labels] == color] for color in used]
    ax.hist(parts, _edges(values), density=True, stacked=True, color=used, alpha=0.6)
    ax.set_ylabel("Density")
    ax.use_sticky_edges = False  # the centres lie at height 0
    canvas.space_ticks(ax)


def _edges(values: HostArray) -> list[float]:
    """Each bin spans as many steps of the values, or whole numbers would show false spikes."""
    low, span = values.min(), np.ptp(values)
    step = np.diff(np.unique(values)).min() if span else abs(low) or 1
    width = step * max(round(span / step / min(2 * math.isqrt(len(values)), _N_BINS)), 1)
    return list(low - step / 2 + width * np.arange((span + step / 2) // width + 2))


def _bells(ax: Axes, means: HostArray, variances: HostArray, weights: HostArray) -> None:
    steps, deviations = np.linspace(-4, 4, 81)[:, None], np.sqrt(variances)
    heights = weights * np.exp(-(steps**2) / 2) / (deviations * math.sqrt(math.tau))
    top = ax.get_ylim()[1]
    ax.plot(means + steps * deviations, heights, color="black", linewidth=1)
    top = min(ax.get_ylim()[1], 2 * top)  # a component on one value would flatten all else
    ax.set_ylim(-top / 20, top)


def _ellipses(ax: Axes, centers: HostArray, covariances: HostArray, colors: HostArray) -> None:
    variances, directions = np.linalg.eigh(covariances)
    lengths = 2 * _DEVIATIONS * np.sqrt(np.maximum(variances, 0))
    angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
    width = 1.5 if len(centers) <= _MOST_NUMBERED else 0.6
    outline = [withStroke(linewidth=1.8 * width, foreground="#333333")] if width > 1 else []
    for center, (short, long), angle, color in zip(centers, lengths, angles, colors, strict=True):
        ellipse = Ellipse(center, long, short, angle=angle, fill=False, color=color, lw=width)
        ax.add_patch(ellipse).set_path_effects([*outline])


def _mark(ax: Axes, centers: HostArray, colors: HostArray) -> None:
    """A diamond on each centre and, if they are few, its number on a side that is free."""
    is_few = len(centers) <= _MOST_NUMBERED
    x, y = centers.T
    ax.scatter(x, y, s=36 if is_few else 9, c=colors, marker="D", ec="black", zorder=3)
    if not is_few:
        return
    spans = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    places = taken = centers / spans * canvas.room(ax)
    for number, (center, place) in enumerate(zip(centers, places, strict=True)):
        gaps = abs(place + _SIDES[:, None] - taken).max(axis=2).min(axis=1)
        if (free := _SIDES[gaps > 11.9]).size:
            taken = np.vstack([taken, place + free[0]])
            ax.annotate(
                str(number),
                center,
                free[0],
                textcoords="offset points",
                ha="center",
                va="center",
                size=8,
                weight="bold",
                color="black",
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
            )
