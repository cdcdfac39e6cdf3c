"""What all pictures share: their axes, colours and titles. Lengths are in points."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tenalgos.core.backend import HostArray
from tenalgos.plot.lettering import SIZE, Pen

type Pair = Axes | Sequence[Axes] | None

# Okabe and Ito's colours for colour-blind readers, with grey for their black.
GREY = "#777777"
COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", GREY, "#f0e442"]
MOST_POINTS = 10_000
_TITLE_SIZE = 10


def axes(ax: Axes | None, width: float = 480, height: float = 360) -> Axes:
    """The caller's, or else those of a new figure."""
    return _figure(width, height).add_subplot() if ax is None else ax


def two_axes(ax: Pair, width: float, height: float) -> Sequence[Axes]:
    """The caller's two, the halves of the caller's one, or else those of a new figure."""
    if ax is None:
        return list(_figure(width, height).subplots(1, 2, gridspec_kw={"wspace": 0.08}))
    if not isinstance(ax, Axes):
        return ax
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("This picture has two parts; pass two axes as ax, or a subplot to divide.")
    ax.set_visible(False)
    halves = place.subgridspec(1, 2)
    return [ax.figure.add_subplot(halves[at]) for at in (0, 1)]


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # the first may be a subfigure


def room(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def entitle(ax: Axes, *lines: str, pad: float = 6, width: float | None = None) -> None:
    """A title of our own words, wrapped to the width of the axes."""
    pen, width = Pen(), (width or room(ax)[0]) * SIZE / _TITLE_SIZE
    text = "\n".join(pen.fit(line, width, n_lines=4) for line in lines)
    ax.set_title(text, pad=pad, **pen.style(_TITLE_SIZE))


def say_only(ax: Axes, message: str) -> None:
    """In place of a picture that would be empty."""
    ax.set_axis_off()
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)


def sample(n_rows: int) -> tuple[HostArray, str]:
    """The numbers of the rows to draw, shuffled so that no group hides another; and in words."""
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, MOST_POINTS), replace=False)
    words = counted(n_rows, "row")
    return rows, words if len(rows) == n_rows else f"a random {len(rows):,} of {words}"


def scatter(ax: Axes, points: HostArray, colors: HostArray | str) -> None:
    """Dots that are smaller and fainter the more there are."""
    area = float(np.clip(20_000 / len(points), 5, 24))
    x, y = points.T
    ax.scatter(x, y, s=area, c=colors, alpha=0.8 if area > 10 else 0.55, linewidths=0)
    space_ticks(ax)


def space_ticks(ax: Axes) -> None:
    """Matplotlib leaves room for short numbers only."""
    ax.locator_params("x", nbins=min(max(int(room(ax)[0] / 65), 1), 6))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _figure(width: float, height: float) -> Figure:
    return Figure((width / 72, height / 72), layout="constrained")
