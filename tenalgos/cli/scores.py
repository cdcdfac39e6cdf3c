"""How well predictions agree with the labels."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier

import tenalgos as ta
from tenalgos.cli.output import Report, aligned
from tenalgos.core.backend import HostArray
from tenalgos.io.parts import Parts
from tenalgos.io.tallies import Tally

_MOST_COLUMNS, _MOST_ROWS = 30, 100  # classes of a printed confusion matrix, and table of scores
_LARGEST_MATRIX = 1000


class Scores(ABC):
    def __init__(self, actual: Parts, predicted: Parts) -> None:
        self.actual, self.predicted = actual, predicted

    def table(self) -> Parts:
        return self.actual.map(_columns, self.predicted)

    @abstractmethod
    def add_to(self, report: Report) -> None: ...

    @abstractmethod
    def picture(self) -> Any: ...


class Errors(Scores):
    """Of a regression."""

    def add_to(self, report: Report) -> None:
        errors = self.actual.map(lambda a, p: a.to_numpy(float) - p, self.predicted)
        error, spread, r2 = _root_mean_square(errors), deviation(self.actual), None
        if errors.n_rows > 1:
            r2 = 1 - (error / spread) ** 2 if spread else float(error == 0)
        summary = f"{error:.6g} (root mean square)" + ("" if r2 is None else f", R² {r2:.4f}")
        report.add("RMSE", summary, rmse=error, r2=r2)

    def picture(self) -> Any:
        return ta.plot.predictions(
            *(np.concatenate(list(p)) for p in (self.actual, self.predicted))
        )


class Confusion(Scores):
    """Of a classification. The model's own classes come first, and then the unseen labels."""

    def __init__(self, actual: Parts, predicted: Parts, known: list[Any]) -> None:
        super().__init__(actual, predicted)
        labels, guesses, self._counts = _pairs(actual, predicted)
        self._classes = list(dict.fromkeys([*known, *labels]))
        self._n_known, index = len(known), pd.Index(self._classes)
        self._codes = index.get_indexer(labels), index.get_indexer(guesses)
        self._per_class = metrics.precision_recall_fscore_support(
            *self._codes,
            labels=range(len(index)),
            average=None,
            sample_weight=self._counts,
            zero_division=0,
        )
        self.n_right = int(self._counts[np.equal(*self._codes)].sum())
        self.accuracy = self.n_right / actual.n_rows
        self.f1 = float(self._per_class[2][np.union1d(*self._codes)].mean())

    def add_to(self, report: Report) -> None:
        n_rows, classes = self.actual.n_rows, self._classes
        summary = f"{self.n_right:,} of {n_rows:,}; {1 - self.accuracy:.2%} wrong"
        report.add("Accuracy", f"{self.accuracy:.4f} ({summary})", accuracy=self.accuracy)
        report.add("F1", f"{self.f1:.4f} (mean of the classes)", f1=self.f1)
        *shares, counts = (column.tolist() for column in self._per_class)
        per_class = list(zip(*shares, map(int, counts), classes, strict=True))
        keys = "precision", "recall", "f1", "rows", "class"
        matrix = self._matrix().tolist() if len(classes) <= _LARGEST_MATRIX else None
        report.fields |= {
            "classes": classes,
            "unseen_labels": classes[self._n_known :],
            "per_class": [dict(zip(keys, row, strict=True)) for row in per_class],
            "confusion": matrix,
        }
        if len(classes) <= _MOST_ROWS:
            rows = [(*(f"{s:.4f}" for s in some), f"{n:,}", str(c)) for *some, n, c in per_class]
            report.blocks.append(aligned(("Precision", "Recall", "F1", "Rows", "Class"), rows))
        if matrix and len(classes) <= _MOST_COLUMNS:
            headings = *(f"({at + 1})" for at in range(self._n_known)), "<- predicted"
            rows = [(*map(str, row), f"({at + 1}) {classes[at]}") for at, row in enumerate(matrix)]
            report.blocks.append(aligned(headings, rows))
        else:
            report.add("Confusion", "too many classes to print; see --json, --out or --plot")

    def picture(self) -> Any:
        return ta.plot.confusion(self._matrix(), self._classes)

    def _matrix(self) -> HostArray:
        """(classes, known classes) counts of rows, by actual and by predicted class."""
        matrix = np.zeros((len(self._classes), self._n_known), np.int64)
        np.add.at(matrix, self._codes, self._counts)
        return matrix


def scores_of(model: Any, actual: Parts, predicted: Parts) -> Scores:
    if is_classifier(model):
        return Confusion(actual, predicted, model.classes_.tolist())
    return Errors(actual, predicted)


def adjusted_rand_index(labels: Parts, groups: Parts) -> float:
    """Hubert and Arabie's, over the rows that have a label."""
    *sides, counts = _pairs(labels, groups)
    cells = pd.Series(counts)
    margins = (cells.groupby(np.array(side, object), sort=False).sum() for side in sides)
    both, one, other, every = (
        sum(math.comb(count, 2) for count in some) for some in (cells, *margins, [counts.sum()])
    )
    if both == one == other:
        return 1.0
    return 2 * (both * every - one * other) / ((one + other) * every - 2 * one * other)


def deviation(numbers: Parts) -> float:
    first = next(cell for some in numbers.each(lambda part: part[:1].tolist()) for cell in some)
    shifted = numbers.map(lambda part: part.to_numpy(float) - first)  # a constant gives exactly 0
    mean = shifted.add_up(np.sum) / numbers.n_rows
    return _root_mean_square(shifted.map(lambda part: part - mean))


def _root_mean_square(numbers: Parts) -> float:
    return math.sqrt(numbers.add_up(lambda part: np.sum(part * part)) / numbers.n_rows)


def _pairs(labels: Parts, results: Parts) -> tuple[list[Any], list[Any], HostArray]:
    """Each label and result that occur together, and in how many rows."""
    tally = labels.map(lambda *both: both, results).add_up(lambda both: Tally.of_pairs(*both))
    return [a for a, _ in tally], [b for _, b in tally], np.array(list(tally.values()), np.int64)


def _columns(labels: pd.Series, predicted: HostArray) -> dict[str, Any]:
    actual = np.asarray(labels)
    if actual.dtype == object and predicted.dtype.kind not in "OU":
        actual = actual.astype(str)  # unseen labels may be text among numbers
    return {"row": labels.index, "actual": actual, "predicted": predicted}
