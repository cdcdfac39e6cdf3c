"""A command's table: which rows and columns it uses, and how they are split."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from tenalgos.cli import doubts
from tenalgos.cli.hold_out import hold_out
from tenalgos.cli.options import Job, TableFile
from tenalgos.cli.output import Report
from tenalgos.core.backend import HostArray
from tenalgos.core.schema import Column, Kind, Schema, find_columns
from tenalgos.core.text import listing
from tenalgos.io.cells import PADDED_FRACTION
from tenalgos.io.parts import Parts, gaps_in
from tenalgos.io.sparse_table import SparseTable
from tenalgos.io.spellings import merge_spellings
from tenalgos.io.tallies import Tally, tallies_in


class Split(NamedTuple):
    train: Parts
    test: Parts
    test_file: str


class Dataset:
    """A job's table, less the rows and columns that cannot be used. `report` says what was done.

    Args:
        task: What the label is for. With "ask" it is a class, unless it may be a quantity.
        distribution: What the model takes its features to follow, as `nb --model` names it.

    Attributes:
        table: The rows, in parts whose index numbers them as the file does.
        label, ignored, categorical, text: Positions of columns.
        used: Those of the features.
        n_missing: The missing cells among them.
    """

    def __init__(
        self,
        job: Job,
        label: str | None,
        task: Literal["classify", "regress", "ask", "cluster"],
        distribution: str | None = None,
    ) -> None:
        all_categorical = distribution == "categorical"
        self.job, self.report, self.regresses = job, Report(), task == "regress"
        named = [[] if label is None else [label], job.ignore, job.categorical, job.text]
        may_be_text = [key for keys in named[self.regresses :] for key in keys or []]
        codes = [*(job.categorical or []), *(named[0] or []) * (task in ("classify", "cluster"))]
        table = job.read(job.file, allow_text=all_categorical or may_be_text, codes=codes)
        report_table(self.report, job.file, table)
        self._names, self._dtypes = table.like.columns, table.like.dtypes.tolist()
        self._kinds = [dtype.kind for dtype in self._dtypes]
        with naming(job.file):
            labels, ignored, categorical, text = (
                set(find_columns(self._names, keys) if keys else ()) for keys in named
            )
            self.label, self.ignored = min(labels, default=None), ignored
            self.text = text - ignored - labels
            everything = set(range(len(self._names)))
            self.categorical = everything if all_categorical else categorical
            self.used = sorted(everything - labels - ignored)
            gaps = table.add_up(gaps_in)
            self._leave_out_useless(table, gaps)
            self._leave_out(*self.unsuited(distribution))
            merged = self._merge_spellings(table, [*labels, *self.used])
            self._needed = sorted(labels) * (task != "cluster") + self.used * job.drop_missing
            self.table = self._complete(merged, self._needed, gaps, job.file)
            self.report.fields["dropped"] = table.n_rows - self.table.n_rows
            self.n_missing = 0 if job.drop_missing else int(gaps[self.used].sum())
            if self.label is not None:
                self._settle_label(self.label, task)
        doubts.warn_of_row_numbers(table.column(self.used[0]))
        self.table = self.table.kept()

    @property
    def is_sparse(self) -> bool:
        """Whether the features are the numbers of an SVMlight file."""
        return isinstance(self.table.like, SparseTable) and self.categorical.isdisjoint(self.used)

    def holds_counts(self) -> bool:
        """Whether there are words, or the features are sparse and never negative."""
        if self.text or not self.is_sparse:
            return bool(self.text)
        return not (self.table.like.numbers(self.used).data < 0).any()

    def labels_in(self, rows: Parts) -> Parts:
        """Of some of the table's rows."""
        assert self.label is not None
        return rows.column(self.label)

    def unsuited(self, distribution: str | None) -> tuple[list[int], str]:
        """The columns that would mislead such a model, and why."""
        kinds, declared = self._kinds, self.categorical | self.text
        plain = [at for at in self.used if at not in declared]
        if distribution == "multinomial" and self.text:  # a year would count as 2,000 words
            return [at for at in plain if kinds[at] in "iuf"], "numbers are no counts of words"
        text = [at for at in plain if distribution == "gaussian" and kinds[at] not in "iuf"]
        return text if len(text) < len(self.used) else [], "not numeric"  # one-hot is no Gaussian

    def _leave_out(self, positions: list[int], reason: str) -> None:
        left_out = self.report.fields.setdefault("left_out", [])
        if positions:
            left_out += (listed := self._names[positions].tolist())
            self.report.add("Left out", f"{listing(listed)} ({reason})")
            self.ignored |= set(positions)
            self.used = [at for at in self.used if at not in self.ignored]

    def split(self, test_file: str | None, seed: int) -> Split:
        """Rows to train and to test on: `test_file`'s, or a share of every class."""
        if test_file is None:
            split = self._split_by(hold_out(*self._strata(), seed))
        else:
            tallies = self.table.add_up(partial(tallies_in, self._text_among(self.categorical)))
            test = read_later(self.job, test_file, self._names, chain(*tallies))
            with naming(test_file):
                needed = Schema.infer(self.table.like, self._needed, Kind.NUMERIC).match(test.like)
                split = Split(self.table, self._complete(test, needed, None, test_file), test_file)
            self.report.fields["dropped_from_test"] = test.n_rows - split.test.n_rows
        manner = "random" if self.regresses else "stratified"
        origin = test_file or f"a {manner} split with seed {seed}"
        n_train, n_test = split.train.n_rows, split.test.n_rows
        summary = f"{n_train:,} rows to train, {n_test:,} to test, from {origin}"
        self.report.add("Split", summary, train_rows=n_train, test_rows=n_test)
        return split

    def folds(self, count: int, seed: int) -> Iterator[Split]:
        """Splits in which every row is tested once."""
        from sklearn.model_selection import StratifiedKFold  # slow to import

        strata = np.concatenate(list(self._strata()[0]))
        if count > (largest := np.bincount(strata).max()):
            raise ValueError(f"--cv {count} exceeds the {largest:,} rows of the largest class")
        self.report.add("Split", f"{count} stratified folds with seed {seed}", folds=count)
        folds = StratifiedKFold(count, shuffle=True, random_state=seed).split(strata, strata)
        marks = (np.bincount(test, minlength=len(strata)) > 0 for _, test in folds)
        return (self._split_by(self.table.beside(held)) for held in marks)

    def _split_by(self, held: Parts) -> Split:
        train = self.table.where(held.map(np.logical_not))
        return Split(train, self.table.where(held), self.job.file)

    def _strata(self) -> tuple[Parts, int]:
        """Each row's class as a code, and the number of classes."""
        if self.regresses:
            return self.table.map(lambda part: np.zeros(len(part), np.intp)), 1
        return self.labels_in(self.table).map(self._classes.codes), len(self._classes.categories)

    def _leave_out_useless(self, table: Parts, gaps: HostArray) -> None:
        n_rows, kinds, declared = table.n_rows, self._kinds, self.categorical | self.text
        self._leave_out([at for at in self.used if gaps[at] == n_rows], "empty")
        text = [at for at in self.used if kinds[at] not in "biuf" and at not in declared]
        names = doubts.naming_their_rows(table, text)
        self._leave_out(names, "nearly every row differs; --text counts words")
        plain = [at for at in self.used[:1] if at not in declared]
        numbered = [at for at in plain if doubts.is_row_id(table.column(at))]
        self._leave_out(numbered, "it only numbers the rows")
        if not self.used:
            remedy = f"try --text {self._names[names[0]]}" if names else "check --sep and --ignore"
            found = listing(map(repr, self._names))
            raise ValueError(f"no column to learn from is left among {found}; {remedy}")

    def _merge_spellings(self, table: Parts, positions: list[int]) -> Parts:
        plain = self._text_among(positions, but=self.categorical | self.text)
        table, merged = merge_spellings(table, plain)
        if merged:
            changes = listing(f"{rare!r} as {word!r}" for rare, word in merged)
            self.report.add("Read", f"{changes}; --categorical keeps them apart")
        return table

    def _text_among(self, positions: Iterable[int], but: Container[int] = ()) -> list[int]:
        found = (at for at in positions if self._kinds[at] == "O" and at not in but)
        return [at for at in found if pd.api.types.is_string_dtype(self._dtypes[at])]

    def _complete(
        self, table: Parts, needed: list[int], gaps: HostArray | None, file: str
    ) -> Parts:
        """The rows that have a value in each of the needed columns."""
        gaps = table.add_up(gaps_in) if gaps is None and len(needed) > 1 else gaps
        if not (gapped := [at for at in needed if gaps is None or gaps[at]]):
            return table
        missing = table.map(lambda part: part.iloc[:, gapped].isna())
        are_complete = missing.map(lambda cells: ~cells.any(axis=1).to_numpy(bool)).kept()
        count = table.n_rows - are_complete.add_up(np.count_nonzero)
        if count == table.n_rows:
            worst = missing.add_up(lambda cells: cells.sum()).idxmax()
            raise ValueError(
                f"every row has a missing cell, most often in column {worst!r}; "
                "check --label, --ignore and --drop-missing"
            )
        if count:
            cause = "a missing cell" if self.job.drop_missing else "no label"
            summary = f"{count:,} of {table.n_rows:,} rows of {file}, with {cause}"
            self.report.add("Dropped", summary)
        return table.where(are_complete) if count else table

    def _settle_label(self, at: int, task: str) -> None:
        kind, name = self._kinds[at], self._names.tolist()[at]
        if self.regresses:
            if kind not in "biuf":
                raise ValueError(f"the label {name!r} holds text, and --task regress needs numbers")
            self.categorical -= {at}
            self.report.add("Label", f"{name} (a number)", label=name)
            return
        values = self.labels_in(self.table).kept()
        if at not in self.categorical and task != "cluster":
            doubts.check_classes(values, may_regress=task == "ask")
        if kind == "f":  # classes are whole numbers or text
            is_exact = all(values.each(lambda some: (some.astype(float).abs() < 2**53).all()))
            dtype = "int64" if is_exact and doubts.are_whole(values) else "string"
            self.table = self.table.changed(at, lambda some: some.astype(dtype))
            values = values.map(lambda some: some.astype(dtype))
        self.categorical |= {at}
        classes: list[Any] = list(+values.add_up(Tally.of))
        classes.sort()
        self._classes = Column(name, at, Kind.CATEGORICAL, tuple(classes))
        self.report.add("Label", f"{name} ({len(classes):,} classes)", label=name)
        doubts.warn_of_spellings(classes)


def read_later(job: TableFile, file: str, columns: Any, categories: Iterable[Any]) -> Parts:
    """A table to test on or to predict, after one with these columns and categories."""
    has_codes = any(isinstance(v, str) and re.match(PADDED_FRACTION, v) for v in categories)
    return job.read(file, allow_text=True, codes=has_codes, training_columns=columns)


def numbered(table: Parts, heading: str, results: Parts) -> Parts:
    """Each row's number in its file, and its result."""
    return table.map(lambda part, cells: {"row": part.index, heading: cells}, results)


def report_table(report: Report, file: str, table: Parts) -> None:
    n_rows, n_columns = table.n_rows, table.like.shape[1]
    summary = f"{file}: {n_rows:,} rows, {n_columns:,} columns"
    report.add("Data", summary, file=file, rows=n_rows, columns=n_columns)


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Say in which file a fault lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
