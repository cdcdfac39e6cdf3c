"""From a command's files to the arrays that an estimator takes."""

import math
import warnings
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

from tenalgos.cli.options import Job
from tenalgos.cli.output import Report
from tenalgos.core.matrix import Matrix, dense
from tenalgos.core.memory import check_result_fits
from tenalgos.core.schema import MISSING, UNSEEN, Column, Kind, Schema, find_columns, fold
from tenalgos.core.text import listing
from tenalgos.io.table import read_table

_TEST_SHARE = 0.25
_FEWEST_ROWS_TO_NUMBER = 20  # fewer count up by chance


class Examples(NamedTuple):
    X: Any  # (n, d): an array, a CSR matrix or, where text is taken, a DataFrame
    y: NDArray[Any]  # (n,) codes of the label, or its numbers in regression; empty without one


class Dataset:
    """A job's table as features and a coded label. `report` says what was done.

    Args:
        takes_text, takes_missing, takes_negative: What the estimator can use. Text columns are
            otherwise left out, and such cells refused.
        takes_sparse: Whether it can use sparse rows, which are otherwise made dense.
        regresses: Whether the label is a number, and not a class.
        categorical: Columns to take as text even if they have numbers, or True for all.
    """

    def __init__(
        self,
        job: Job,
        label: str | None,
        *,
        takes_text: bool = False,
        takes_missing: bool = False,
        takes_negative: bool = True,
        takes_sparse: bool = False,
        regresses: bool = False,
        categorical: list[str] | Literal[True] | None = None,
    ) -> None:
        self.report = Report()
        self._job, self._takes_text, self._categorical = job, takes_text, categorical or []
        self._takes_missing, self._takes_negative = takes_missing, takes_negative
        self._takes_sparse, self._regresses = takes_sparse, regresses
        self._set_aside = [*([] if label is None else [label]), *(job.ignore or [])]
        self._may_be_text = self._set_aside[regresses:]
        self._columns: pd.Index | None = None
        frame = self._read(job.file)
        self._columns = frame.columns
        with _naming(job.file):
            aside = find_columns(frame.columns, self._set_aside)
            declared = (
                range(frame.shape[1])
                if categorical is True
                else find_columns(frame.columns, categorical or [])
            )
            for at in declared:
                frame.isetitem(at, frame.iloc[:, at].astype("category"))
            kinds = {at: Kind.of(dtype) for at, dtype in enumerate(frame.dtypes) if at not in aside}
            used = [at for at, kind in kinds.items() if takes_text or kind is Kind.NUMERIC]
            if not used:
                wanted = "column" if takes_text else "numeric column"
                raise ValueError(
                    f"no {wanted} is left among {listing(map(repr, frame.columns))}; "
                    "check --sep, --decimal and --ignore"
                )
            self._features = Schema.infer(frame, used)
            kind = Kind.NUMERIC if regresses else Kind.CATEGORICAL
            self._label = Schema.infer(frame, [] if label is None else aside[:1], kind)
            self.examples = self._encode(frame)

        rows, names = len(frame), frame.columns[used].tolist()
        shape = f"{rows:,} rows, {frame.shape[1]:,} columns"
        self.report.add("Data", f"{job.file}: {shape}", file=job.file, rows=rows)
        self.report.add("Features", f"{len(names):,} ({listing(names)})", features=names)
        text = frame.columns[sorted(kinds.keys() - used)]
        self.report.fields["left_out"] = text.tolist()
        if len(text):
            self.report.add("Left out", f"{listing(text)} (not numeric)")
        if takes_text:
            named = [column.name for column in self._features.of_kind(Kind.CATEGORICAL)]
            self.report.add("Categorical", listing(named) or "none", categorical=named)
        for column in self._label.of_kind(Kind.NUMERIC):
            self.report.add("Label", f"{column.name} (a number)", label=column.name)
        for column in self._label.of_kind(Kind.CATEGORICAL):
            self.classes = column.categories  # by their codes
            classes = len(column.categories)
            summary = f"{column.name} ({classes:,} classes)"
            self.report.add("Label", summary, label=column.name, classes=classes)
            _warn_of_doubtful_classes(column)
        _warn_of_row_numbers(names[0], frame.iloc[:, used[0]].to_numpy())

    def evaluate(self, model: Any, test_file: str | None, seed: int, **settings: Any) -> None:
        """Train the model, and report how well it tests, with the settings worth naming."""
        train, test = self._split(test_file, seed)
        with self.timed():
            predicted = model.fit(train.X, train.y).predict(test.X)
        if self._regresses:
            error = root_mean_squared_error(test.y, predicted)
            r2 = r2_score(test.y, predicted) if len(predicted) > 1 else None
            summary = f"{error:.6g} (root mean square)" + ("" if r2 is None else f", R² {r2:.4f}")
            self.report.add("Error", summary, **settings, rmse=error, r2=r2)
            return
        right, rows = int((predicted == test.y).sum()), len(predicted)
        details = ", ".join([f"{right:,} of {rows:,}", *(f"{n}={v}" for n, v in settings.items())])
        self.report.add(
            "Accuracy", f"{right / rows:.4f} ({details})", **settings, accuracy=right / rows
        )

    def compare_with_label(self, groups: NDArray[Any]) -> None:
        """Report how well groups that were found agree with the label, if there is one."""
        if self._label.columns:
            score = adjusted_rand_score(self.examples.y, groups)
            summary = f"{score:.4f} (adjusted Rand index)"
            self.report.add("Agreement", summary, adjusted_rand_index=score)

    def _split(self, test_file: str | None, seed: int) -> tuple[Examples, Examples]:
        """Return examples to train and to test on: `test_file`'s, or a share of every class."""
        unseen: list[Hashable] = []
        if test_file is None:
            X, y = self.examples
            held = _hold_out(np.zeros(len(y), np.intp) if self._regresses else y, seed)
            train, test = Examples(X[~held], y[~held]), Examples(X[held], y[held])
        else:
            frame = self._read(test_file)
            with _naming(test_file):
                train, test = self.examples, self._encode(frame)
            if not self._regresses:
                unseen = self._labels_in(frame)[test.y == UNSEEN].unique().tolist()
        if unseen:
            warnings.warn(
                f"test labels never seen in training count as wrong ({np.sum(test.y == UNSEEN):,} "
                f"of {len(test.y):,} rows): {listing(map(repr, unseen))}",
                stacklevel=2,
            )
        manner = "random" if self._regresses else "stratified"
        origin = test_file or f"a {manner} split with seed {seed}"
        self.report.add(
            "Split",
            f"{len(train.y):,} rows to train, {len(test.y):,} to test, from {origin}",
            train_rows=len(train.y),
            test_rows=len(test.y),
            unseen_labels=unseen,
        )
        return train, test

    def timed(self) -> AbstractContextManager[None]:
        return self.report.timed(self._job.backend)

    def _read(self, file: str) -> pd.DataFrame:
        job = self._job
        return read_table(
            file,
            sep=job.sep,
            header=job.header,
            decimal=job.decimal,
            encoding=job.encoding,
            allow_text=self._categorical is True or [*self._may_be_text, *self._categorical],
            svmlight_columns=self._columns,
        )

    def _labels_in(self, frame: pd.DataFrame) -> pd.Series:
        return frame.iloc[:, self._label.match(frame)[0]]

    def _features_in(self, frame: pd.DataFrame) -> Any:
        numeric = replace(self._features, columns=tuple(self._features.of_kind(Kind.NUMERIC)))
        X: Matrix = numeric.numbers(frame) if numeric.columns else np.empty(0)
        self._check_cells(X, numeric)
        if sparse.issparse(X) and not self._takes_sparse:
            what = f"{X.shape[0]:,} x {X.shape[1]:,} cells, which this model needs dense,"
            check_result_fits(
                8 * math.prod(X.shape), what, "use svm, knn or nb --model multinomial"
            )
            X = X if self._takes_text else X.toarray()
        if not self._takes_text:
            return X
        names = [column.name for column in self._features.columns]
        return frame.iloc[:, self._features.match(frame)].set_axis(names, axis=1)

    def _check_cells(self, X: Any, numeric: Schema) -> None:
        cells, lowest = X.data if sparse.issparse(X) else X, -np.inf if self._takes_negative else 0
        ends = cells.min(initial=0), cells.max(initial=0)
        if np.isfinite(ends).all() and ends[0] >= lowest:
            return
        refused = np.isinf(cells) if self._takes_missing else ~np.isfinite(cells)
        refused |= lowest > cells
        if refused.any():
            first, value = refused.argmax(), cells.flat[refused.argmax()]
            if sparse.issparse(X):
                row, at = np.searchsorted(X.indptr, first, "right") - 1, X.indices[first]
            else:
                row, at = divmod(first, X.shape[1])
            fault = "missing" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
            raise ValueError(
                f"column {numeric.columns[at].name!r} is {fault} in data row {row + 1}; "
                "correct or delete such rows, or leave the column out with --ignore"
            )

    def _encode(self, frame: pd.DataFrame) -> Examples:
        X = self._features_in(frame)
        if not self._label.columns:
            return Examples(X, np.empty(0, np.intp))
        (label,) = self._label.columns
        if self._regresses:
            y = dense(self._label.numbers(frame), np.dtype(float))[:, 0]
            faulty, fault = ~np.isfinite(y), "missing or infinite"
        else:
            y = label.codes(self._labels_in(frame))
            faulty, fault = y == MISSING, "missing"
        if faulty.any():
            raise ValueError(
                f"the label {label.name!r} is {fault} in data row {faulty.argmax() + 1}; "
                "fill in or delete such rows"
            )
        return Examples(X, y)


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _hold_out(y: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """Mark a stratified share of the rows. A class of one row is kept for training."""
    sizes = np.bincount(y)
    rows = np.flatnonzero(sizes[y] > 1)
    if not len(rows):
        raise ValueError("no two rows share a label, so none can be held out; check --label")
    count = max(math.ceil(_TEST_SHARE * len(rows)), int(np.sum(sizes > 1)))
    held = np.zeros(len(y), bool)
    held[train_test_split(rows, test_size=count, stratify=y[rows], random_state=seed)[1]] = True
    return held


def _warn_of_doubtful_classes(label: Column) -> None:
    spellings: dict[float | str, list[Hashable]] = {}
    for category in label.categories:
        spellings.setdefault(fold(category), []).append(category)
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warnings.warn(
            f"labels spelt alike count as separate classes: {listing(alike)}", stacklevel=2
        )
    words = [
        repr(first)
        for key, (first, *_) in spellings.items()
        if isinstance(first, str) and isinstance(key, str)
    ]
    if 0 < 2 * len(words) <= len(spellings):
        warnings.warn(
            f"text among numeric labels counts as a class: {listing(words)}", stacklevel=2
        )


def _warn_of_row_numbers(name: Hashable, values: NDArray[Any]) -> None:
    is_long = len(values) >= _FEWEST_ROWS_TO_NUMBER
    numbered = is_long and values.dtype.kind in "iuf" and values[0] in (0, 1)
    if numbered and np.array_equal(values, np.arange(len(values)) + values[0]):
        warnings.warn(
            f"column {name!r} only numbers the rows; leave it out with --ignore", stacklevel=2
        )
