"""A tree as indented text, as rules and as a Graphviz graph. Names stay text in all three."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tenalgos.algorithms.trees.columns import Columns
from tenalgos.algorithms.trees.tree import Tree
from tenalgos.algorithms.trees.walking import by_output
from tenalgos.core.backend import HostArray
from tenalgos.core.checks import check_count
from tenalgos.core.text import printable

_LONGEST_LABEL = 400  # Graphviz cannot lay out, or even read, one of thousands of characters


class _Condition(NamedTuple):
    """What one feature of a row must be: within (above, up_to] or among `codes`; or missing."""

    above: float = -math.inf
    up_to: float = math.inf
    codes: frozenset[int] | None = None
    takes_missing: bool = False

    def joined(self, other: "_Condition") -> "_Condition":
        codes = None if self.codes is None or other.codes is None else self.codes & other.codes
        bounds = max(self.above, other.above), min(self.up_to, other.up_to)
        return _Condition(*bounds, codes, self.takes_missing and other.takes_missing)


class Printer:
    """Each leaf shows its class or mean, its weight and, after a slash, the weight in error.

    Args:
        classes: For each output, the names of its classes; empty for regression.
        dtype: Of the training values.
    """

    def __init__(
        self,
        tree: Tree,
        columns: Columns,
        names: Sequence[Any],
        classes: Sequence[Sequence[Any]],
        preference: HostArray | None,
        dtype: np.dtype[Any],
    ) -> None:
        self._tree, self._columns, self._classes, self._dtype = tree, columns, classes, dtype
        self._names = [printable(name) for name in names]
        self._values = by_output(tree, preference)
        self._link_bounds = tree.splits.links.node.searchsorted(np.arange(tree.node_count + 1))

    @cached_property
    def _mean_digits(self) -> int:
        """Six, after those that all the nodes' means share."""
        spread = np.ptp(means := self._tree.sums.means, axis=0)
        shared = np.log10((abs(means).max(axis=0)[spread > 0] / spread[spread > 0]).max(initial=1))
        return min(6 + int(shared), 16)

    def text(self, max_depth: int | None) -> str:
        lines = []
        for node, depth, is_end in self._walk(max_depth):
            outcome = f": {self._outcome(node)}" if is_end else ""
            if depth:
                lines.append("|   " * (depth - 1) + self.branch(node) + outcome)
        return "\n".join(lines) or self._outcome(0)

    def rules(self) -> str:
        """Tests of one feature along a path become one condition."""
        lines, paths = [], [dict[int, _Condition]()]
        for node, depth, is_leaf in self._walk(None):
            if depth:
                feature, condition = self._condition(node)
                above = paths[depth - 1]
                paths[depth:] = [above | {feature: above.get(feature, condition).joined(condition)}]
            if is_leaf and self._tree.sums.count[node]:
                tests = " and ".join(
                    self._phrase(*pair, nested=True) for pair in paths[depth].items()
                )
                lines.append(f"if {tests or 'true'} then {self._outcome(node)}")
        return "\n".join(lines)

    def graphviz(self, max_depth: int | None) -> str:
        lines = ["digraph Tree {", "node [shape=box];"]
        for node, depth, is_end in self._walk(max_depth):
            label = self._outcome(node) if is_end else self._names[self._tree.feature[node]]
            lines.append(f"{node} [label={_quoted(label)}{', style=rounded' * is_end}];")
            if depth:
                parent, label = self._tree.parents[node - 1], self.branch(node)
                lines.append(f"{parent} -> {node} [label={_quoted(label)}];")
        return "\n".join([*lines, "}"])

    def branch(self, node: int) -> str:
        """The test that leads to a node. It starts with the name that is `tested`."""
        return self._phrase(*self._condition(node), nested=False)

    def tested(self, node: int) -> str:
        return self._names[int(self._tree.feature[self._tree.parents[node - 1]])]

    def prediction(self, node: int) -> str:
        values = [part[node] for part in self._values]
        if not self._classes:
            return ", ".join(f"{mean:.{self._mean_digits}g}" for mean in values[0])
        return ", ".join(
            printable(names[shares.argmax()])
            for names, shares in zip(self._classes, values, strict=True)
        )

    def weights(self, node: int) -> str:
        weight = float(self._tree.sums.weight[node])
        error = 1 - min(part[node].max() for part in self._values) if self._classes else 0
        wrong = f"/{round(float(weight * error), 2)}" if weight and error > 1e-9 else ""
        return _weight(weight) + wrong

    def _walk(self, max_depth: int | None) -> Iterator[tuple[int, int, bool]]:
        """Depth first: each node, its depth, and whether the walk ends there."""
        deepest = math.inf if max_depth is None else check_count(max_depth, "max_depth", least=0)
        first = self._tree.first_child.tolist()
        sizes = self._tree.splits.n_children.tolist()
        waiting = [(0, 0)]
        while waiting:
            node, depth = waiting.pop()
            is_end = depth == deepest or not sizes[node]
            yield node, depth, is_end
            if not is_end:
                waiting += [
                    (first[node] + branch, depth + 1) for branch in reversed(range(sizes[node]))
                ]

    def _condition(self, node: int) -> tuple[int, _Condition]:
        """What sends a row from its parent to this node."""
        tree, parent = self._tree, self._tree.parents[node - 1]
        feature = int(tree.feature[parent])
        threshold = float(tree.threshold[parent])
        branch = node - tree.first_child[parent]
        takes_missing = bool(
            tree.splits.missing_branch[parent] == branch and tree.splits.saw_missing[parent]
        )
        if not math.isnan(threshold):
            threshold = self._rounded(threshold, tree.splits.leeway[parent])
            bounds = (threshold, math.inf) if branch else (-math.inf, threshold)
            return feature, _Condition(*bounds, None, takes_missing)
        links = slice(*self._link_bounds[parent : parent + 2])
        codes = tree.splits.links.code[links][tree.splits.links.branch[links] == branch]
        return feature, _Condition(codes=frozenset(codes.tolist()), takes_missing=takes_missing)

    def _phrase(self, feature: int, condition: _Condition, nested: bool) -> str:
        name, (above, up_to, codes, takes_missing) = self._names[feature], condition
        if above >= up_to or codes == frozenset():
            return f"{name} is missing"
        if codes is not None:
            values = [
                printable(self._columns.categorical[feature].categories[code])
                for code in sorted(codes)
            ]
            phrase = (
                f"{name} = {values[0]}"
                if len(values) == 1
                else f"{name} in {{{', '.join(values)}}}"
            )
        elif up_to == math.inf:
            phrase = (
                f"{name} is not missing" if above == -math.inf else f"{name} > {_number(above)}"
            )
        else:
            phrase = f"{_number(above)} < " * (above > -math.inf) + f"{name} <= {_number(up_to)}"
        if not takes_missing:
            return phrase
        return f"({phrase} or missing)" if nested else f"{phrase} or missing"

    def _rounded(self, threshold: float, leeway: float) -> float:
        """With no more digits than keep every training value on its side."""
        digits = 7 if self._dtype == np.float32 else 15
        rounded = float(f"{threshold:.{digits}g}")
        if abs(rounded - threshold) < leeway / 2 or math.isinf(threshold):
            return rounded
        held = self._dtype.type(threshold)
        return float(str(held if float(held) <= threshold else np.nextafter(held, -np.inf)))

    def _outcome(self, node: int) -> str:
        more = " ..." * bool(self._tree.splits.n_children[node])
        return f"{self.prediction(node)} ({self.weights(node)}){more}"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _weight(weight: float) -> str:
    return str(round(float(weight), 2)) if weight == 0 or weight >= 0.005 else f"{weight:.2g}"


def _quoted(text: str) -> str:
    """A DOT string, in which a backslash starts an escape and an ampersand an entity."""
    text = text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}..."
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
