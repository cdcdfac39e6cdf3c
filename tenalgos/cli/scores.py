"""How well predictions agree with the labels."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier

import tenalgos as ta
from tenalgos.cli.output import Report, aligned
from tenalgos.core.backend import HostArray

_MOST_COLUMNS, _MOST_ROWS = 30, 100  # classes of a printed confusion matrix, and table of scores
_LARGEST_MATRIX = 1000


class Scores(ABC):
    def __init__(self, actual: pd.Series, predicted: HostArray) -> None:
        self.actual, self.predicted = actual, predicted

    def table(self) -> dict[str, Any]:
        actual = np.asarray(self.actual)
        if actual.dtype == object and self.predicted.dtype.kind not in "OU":
            actual = actual.astype(str)  # unseen labels may be text among numbers
        return {"row": self.actual.index, "actual": actual, "predicted": self.predicted}

    @abstractmethod
    def add_to(self, report: Report) -> None: ...

    @abstractmethod
    def picture(self) -> Any: ...


class Errors(Scores):
    """Of a regression."""

    def add_to(self, report: Report) -> None:
        error = metrics.root_mean_squared_error(self.actual, self.predicted)
        r2 = metrics.r2_score(self.actual, self.predicted) if len(self.actual) > 1 else None
        summary = f"{error:.6g} (root mean square)" + ("" if r2 is None else f", R² {r2:.4f}")
        report.add("RMSE", summary, rmse=error, r2=r2)

    def picture(self) -> Any:
        return ta.plot.predictions(self.actual.to_numpy(), self.predicted)


class Confusion(Scores):
    """Of a classification. The model's own classes come first, and then the unseen labels."""

    def __init__(self, actual: pd.Series, predicted: HostArray, known: list[Any]) -> None:
        super().__init__(actual, predicted)
        self._classes = list(dict.fromkeys([*known, *actual.unique().tolist()]))
        self._n_known, index = len(known), pd.Index(self._classes)
        self._codes = index.get_indexer(actual), index.get_indexer(predicted)
        self._per_class = metrics.precision_recall_fscore_support(
            *self._codes, labels=range(len(index)), zero_division=0
        )
        self.n_right = int(np.sum(np.equal(*self._codes)))
        self.accuracy = self.n_right / len(actual)
        self.f1 = float(self._per_class[2][np.union1d(*self._codes)].mean())

    def add_to(self, report: Report) -> None:
        n_rows, classes = len(self.actual), self._classes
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
        shape = len(self._classes), self._n_known
        cells = np.ravel_multi_index(self._codes, shape)
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def scores_of(model: Any, actual: pd.Series, predicted: HostArray) -> Scores:
    if is_classifier(model):
        return Confusion(actual, predicted, model.classes_.tolist())
    return Errors(actual, predicted)
