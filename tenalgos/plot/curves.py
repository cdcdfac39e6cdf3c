"""How a run went, iteration by iteration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import tenalgos as ta
from tenalgos.algorithms.pagerank.ranking import Ranking
from tenalgos.core.transfer import to_host
from tenalgos.plot.canvas import COLORS, GREY, axes, counted, entitle, figure_of, say_only


def convergence(result: Any, *, ax: Axes | None = None) -> Figure:
    """The course of a fitted `KMeans`, `GaussianMixture` or `AdaBoostClassifier`, or a ranking."""
    ax = axes(ax, height=320)
    if isinstance(result, Ranking):
        _iterations(ax, result.errors, 1, "Bound on the error (L1)", result.converged)
        ax.set_yscale("log")
        return figure_of(ax)
    if not isinstance(result, ta.KMeans | ta.GaussianMixture | ta.AdaBoostClassifier):
        raise TypeError(
            "convergence draws a KMeans, a GaussianMixture, an AdaBoostClassifier or the result "
            f"of pagerank, not a {type(result).__name__}."
        )
    result._check_fitted()
    if isinstance(result, ta.KMeans):
        _iterations(ax, result.inertias_, 0, "Inertia", result.converged_, result.n_iter_)
    elif isinstance(result, ta.GaussianMixture):
        _iterations(ax, result.lower_bounds_, 1, "Mean log-likelihood", result.converged_)
    else:
        errors, chance = to_host(result.estimator_errors_)[: len(result)], 1 - 1 / result.n_classes_
        _curve(ax, errors, 1, "Round", "Weighted error")
        ax.axhline(chance, color=GREY, linestyle="--", linewidth=1)
        entitle(ax, f"{counted(len(errors), 'round')} of boosting; the dashed line is chance")
    return figure_of(ax)


def _iterations(
    ax: Axes, values: Any, first: int, name: str, converged: bool, n_iter: int | None = None
) -> None:
    if not len(values):
        say_only(ax, "No iteration was run.")
        return
    _curve(ax, values, first, "Iteration", name)
    ending = "Converged in" if converged else "Not converged after"
    entitle(ax, f"{ending} {counted(n_iter or len(values), 'iteration')}")


def _curve(ax: Axes, values: Any, first: int, step: str, name: str) -> None:
    marker = "o" if len(values) <= 60 else ""
    ax.plot(first + np.arange(len(values)), values, color=COLORS[0], marker=marker, markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))
    ax.set(xlabel=step, ylabel=name)
    ax.grid(alpha=0.3)
