"""A tree from left to right, which leaves room for long tests and for many branches."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from tenalgos.algorithms.trees.base import TreeEstimator
from tenalgos.algorithms.trees.export import Printer
from tenalgos.algorithms.trees.tree import Tree
from tenalgos.core.checks import check_count
from tenalgos.plot import canvas
from tenalgos.plot.lettering import LINE, SIZE, Pen

_BOX_WIDTH, _COLUMN_GAP, _ROW_GAP = 190, 30, 11
_LEGIBLE_ENDS, _LEGIBLE_DEPTH, _LEGIBLE_BRANCHES = 24, 5, 10
_MOST_PLACES = 1200  # rows times columns, which bounds the pixels
_LEAST_WIDTH, _TITLE_HEIGHT = 300, 50


@dataclass
class _Box:
    """A node, or else the branches of one that are left out."""

    nodes: list[int]
    depth: int
    children: list["_Box"]
    text: str = ""
    is_cut: bool = False
    x: float = 0
    y: float = 0

    def walk(self) -> Iterator["_Box"]:
        """Children before their parents."""
        for child in self.children:
            yield from child.walk()
        yield self


def tree(
    model: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """A CART or C4.5 tree, in the words of its `export_text`.

    Args:
        max_depth: Draw every node down to this depth. By default, as many of the nodes with the
            most rows as are legible.
    """
    if not isinstance(model, TreeEstimator):
        raise TypeError(f"tree draws a CART or C4.5 tree, not a {type(model).__name__}.")
    printer, fitted = model._printer(feature_names, class_names), model.tree_
    root = _legible(fitted, ax) if max_depth is None else _down_to(fitted, max_depth)
    boxes, leaves = list(root.walk()), fitted.below((fitted.splits.n_children == 0).astype(int))
    with Pen() as pen:
        for box in boxes:
            n_leaves = int(leaves[box.nodes].sum())
            box.text = "\n".join(_lines(box, printer, pen, n_leaves))
            box.is_cut = n_leaves > 1 and not box.children
    width, height = _place(boxes, pen)
    scale = 1 if ax is None else min(1, *np.divide(canvas.room(ax), (width, height)))
    ax = canvas.axes(ax, width + 10, height + _TITLE_HEIGHT)
    ends = [box.nodes[0] for box in boxes if not box.children and len(box.nodes) == 1]
    _draw(ax, boxes, _fills(fitted, printer, ends), pen.style(SIZE * scale))
    ax.set(xlim=(0, width), ylim=(height, 0))
    title = f"{canvas.counted(fitted.n_leaves, 'leaf', 'leaves')}, depth {fitted.max_depth}"
    title += "; cut at the dashed boxes" * any(box.is_cut for box in boxes)
    legend = "class (rows/errors)" if fitted.widths else "mean (rows)"
    canvas.entitle(ax, title, f"Ends show: {legend}", width=width * scale)
    return canvas.figure_of(ax)


def _place(boxes: list[_Box], pen: Pen) -> tuple[float, float]:
    """Give each depth a column and each end a row; return the width and height of them all."""
    widths, height = np.zeros(max(box.depth for box in boxes) + 1), 0.0
    for box in boxes:
        # Hinting makes text a little wider than it measures.
        widths[box.depth] = max(widths[box.depth], 1.04 * pen.width(box.text) + _COLUMN_GAP)
    for box in boxes:
        box.x = widths[: box.depth].sum() + _COLUMN_GAP / 2
        if box.children:
            box.y = (box.children[0].y + box.children[-1].y) / 2
        else:
            own = (box.text.count("\n") + 1) * LINE + _ROW_GAP
            box.y, height = height + own / 2, height + own
    return max(widths.sum(), _LEAST_WIDTH), height


def _draw(ax: Axes, boxes: list[_Box], fills: dict[int, Any], style: dict[str, Any]) -> None:
    elbows = []
    for box in boxes:
        fill, edge = fills.get(box.nodes[0], "white"), "--" if box.is_cut else "-"
        frame = {"boxstyle": "round", "fc": fill, "ec": "#555555", "ls": edge, "lw": 0.8}
        text = ax.text(box.x, box.y, box.text, bbox=frame, **style)
        text.set(va="center", color="black", in_layout=False)
        for child in box.children:
            bend = child.x - _COLUMN_GAP / 2
            elbows.append([(box.x, box.y), (bend, box.y), (bend, child.y), (child.x, child.y)])
    ax.add_collection(LineCollection(elbows, colors=canvas.GREY, linewidths=0.8))
    ax.set_axis_off()


def _legible(tree: Tree, ax: Axes | None) -> _Box:
    """Open the heaviest nodes first, while there is room. A small tree may go deeper."""
    spare = _LEGIBLE_ENDS - 1
    deepest = _LEGIBLE_DEPTH * (2 if tree.n_leaves <= _LEGIBLE_ENDS else 1)
    if ax is not None:
        width, height = canvas.room(ax)
        spare, deepest = max(int(height / (3 * LINE)) - 1, 1), max(int(width / 130) - 1, 1)
    root, weights = _Box([0], 0, []), tree.sums.weight
    waiting = [(0.0, 0, root)]
    while waiting and spare:
        _, node, box = heapq.heappop(waiting)
        branches = _branches(tree, node)
        if not branches or box.depth == deepest:
            continue
        is_crowded = node > 0 and tree.n_leaves > _LEGIBLE_ENDS
        room = min(spare + 1, _LEGIBLE_BRANCHES) if is_crowded else spare + 1
        branches.sort(key=lambda child: -weights[child])
        n_shown = len(branches) if len(branches) <= room else room - 1
        box.children = [_Box([child], box.depth + 1, []) for child in sorted(branches[:n_shown])]
        for child in box.children:
            heapq.heappush(waiting, (-weights[child.nodes[0]], child.nodes[0], child))
        if rest := branches[n_shown:]:
            box.children.append(_Box(rest, box.depth + 1, []))
        spare -= len(box.children) - 1
    return root


def _down_to(tree: Tree, max_depth: int) -> _Box:
    deepest = min(check_count(max_depth, "max_depth", least=0), tree.max_depth)
    n_nodes, n_above = tree.level_starts[deepest + 1], tree.level_starts[deepest]
    n_ends = n_nodes - np.count_nonzero(tree.splits.n_children[:n_above])
    if n_ends * (deepest + 1) > _MOST_PLACES:
        raise ValueError(
            f"Down to max_depth={max_depth} the tree has {n_ends:,} ends, too many for a picture; "
            "lower max_depth, leave it out, or use export_text."
        )

    def box_of(node: int, depth: int) -> _Box:
        branches = _branches(tree, node) if depth < deepest else []
        return _Box([node], depth, [box_of(child, depth + 1) for child in branches])

    return box_of(0, 0)


def _branches(tree: Tree, node: int) -> list[int]:
    first = tree.first_child[node]
    return list(range(first, first + tree.splits.n_children[node]))


def _lines(box: _Box, printer: Printer, pen: Pen, n_leaves: int) -> Iterator[str]:
    """A name is shortened by itself, so that the numbers beside it stay whole."""
    node = box.nodes[0]
    if len(box.nodes) > 1:
        yield f"{len(box.nodes):,} more branches ... {n_leaves:,} leaves"
        return
    if node:
        name, test = printer.tested(node), printer.branch(node)
        name, test = pen.fit(name, _BOX_WIDTH), pen.fit(test[len(name) + 1 :], _BOX_WIDTH, 4)
        yield f"{name} {test}" if pen.width(f"{name} {test}") < _BOX_WIDTH else f"{name}\n{test}"
    elif box.children:
        yield "All rows"
    if not box.children:
        counts = f" ({printer.weights(node)})" + f" ... {n_leaves:,} leaves" * (n_leaves > 1)
        yield pen.fit(printer.prediction(node), _BOX_WIDTH / 1.5) + counts


def _fills(tree: Tree, printer: Printer, nodes: list[int]) -> dict[int, Any]:
    """Pale, for black text: by the mean, or by the class if each can have its own colour."""
    if not tree.widths:
        means = tree.sums.means[nodes, 0]
        shades = colormaps["Blues"](0.05 + 0.45 * Normalize()(means))
        return dict(zip(nodes, shades, strict=True))
    classes = sorted({printer.prediction(node) for node in nodes})
    colors = canvas.COLORS if len(classes) <= len(canvas.COLORS) else [canvas.GREY] * len(classes)
    tints = {
        name: 0.65 + 0.35 * np.array(to_rgb(c)) for name, c in zip(classes, colors, strict=False)
    }
    return {node: tints[printer.prediction(node)] for node in nodes}
