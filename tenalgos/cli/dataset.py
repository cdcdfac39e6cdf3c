"""A command's table: which rows and columns it uses, and how they are split."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

from tenalgos.cli import doubts
from tenalgos.cli.options import Job
from tenalgos.cli.output import Report
from tenalgos.core.backend import HostArray
from tenalgos.core.matrix import are_sparse, count_missing, csr_of, take_rows
from tenalgos.core.schema import Kind, Schema, find_columns
from tenalgos.core.text import listing

_TEST_SHARE = 0.25


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    test_file: str


class Dataset:
    """A job's table, less the rows and columns that cannot be used. `report` says what was done.

    Args:
        task: What the label is for. With "ask" it is a class, unless it may be a quantity.
        distribution: What the model takes its features to follow, as `nb --model` names it.

    Attributes:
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
        table = job.read(job.file, allow_text=all_categorical or may_be_text)
        report_table(self.report, job.file, table)
        with naming(job.file):
            labels, ignored, categorical, text = (
                set(find_columns(table.columns, keys or [])) for keys in named
            )
            self.label, self.ignored = min(labels, default=None), ignored
            self.text = text - ignored - labels
            self.categorical = set(range(table.shape[1])) if all_categorical else categorical
            self.used = sorted(set(range(table.shape[1])) - labels - ignored)
            gaps = count_missing(table)
            self._leave_out_useless(table, gaps)
            self._leave_out(*self.unsuited(distribution, table), table.columns)
            self._merge_spellings(table, [*labels, *self.used])
            self._needed = sorted(labels) * (task != "cluster") + self.used * job.drop_missing
            self.table = self._complete(table, self._needed, gaps, job.file)
            self.report.fields["dropped"] = len(table) - len(self.table)
            self.n_missing = 0 if job.drop_missing else int(gaps[self.used].sum())
            if self.label is not None:
                self._settle_label(self.label, task)
        doubts.warn_of_row_numbers(table.iloc[:, self.used[0]])

    def holds_counts(self) -> bool:
        """Whether there are words, or the features are sparse and never negative."""
        if self.text or self.categorical & set(self.used):
            return bool(self.text)
        is_sparse = are_sparse(self.table.dtypes.iloc[self.used])
        return is_sparse and not (csr_of(self.table, self.used).data < 0).any()

    def labels_in(self, rows: pd.DataFrame) -> pd.Series:
        """Of some of the table's rows."""
        return rows.iloc[:, self.label]

    def unsuited(self, distribution: str | None, table: pd.DataFrame) -> tuple[list[int], str]:
        """The columns that would mislead such a model, and why."""
        kinds, declared = [dtype.kind for dtype in table.dtypes], self.categorical | self.text
        plain = [at for at in self.used if at not in declared]
        if distribution == "multinomial" and self.text:  # a year would count as 2,000 words
            return [at for at in plain if kinds[at] in "iuf"], "numbers are no counts of words"
        text = [at for at in plain if distribution == "gaussian" and kinds[at] not in "iuf"]
        return text if len(text) < len(self.used) else [], "not numeric"  # one-hot is no Gaussian

    def _leave_out(self, positions: list[int], reason: str, names: pd.Index) -> None:
        left_out = self.report.fields.setdefault("left_out", [])
        if positions:
            left_out += (listed := names[positions].tolist())
            self.report.add("Left out", f"{listing(listed)} ({reason})")
            self.ignored |= set(positions)
            self.used = [at for at in self.used if at not in self.ignored]

    def split(self, test_file: str | None, seed: int) -> Split:
        """Rows to train and to test on: `test_file`'s, or a share of every class."""
        if test_file is None:
            held = _hold_out(self._strata(), seed)
            split = self._split_into(np.flatnonzero(~held), np.flatnonzero(held))
        else:
            test = self.job.read(test_file, allow_text=True, training_columns=self.table.columns)
            with naming(test_file):
                needed = Schema.infer(self.table, self._needed, Kind.NUMERIC).match(test)
                split = Split(self.table, self._complete(test, needed, None, test_file), test_file)
            self.report.fields["dropped_from_test"] = len(test) - len(split.test)
        manner = "random" if self.regresses else "stratified"
        origin = test_file or f"a {manner} split with seed {seed}"
        n_train, n_test = len(split.train), len(split.test)
        summary = f"{n_train:,} rows to train, {n_test:,} to test, from {origin}"
        self.report.add("Split", summary, train_rows=n_train, test_rows=n_test)
        return split

    def folds(self, count: int, seed: int) -> Iterator[Split]:
        """Splits in which every row is tested once."""
        strata = self._strata()
        if count > (largest := np.bincount(strata).max()):
            raise ValueError(f"--cv {count} exceeds the {largest:,} rows of the largest class")
        self.report.add("Split", f"{count} stratified folds with seed {seed}", folds=count)
        folds = StratifiedKFold(count, shuffle=True, random_state=seed).split(strata, strata)
        return (self._split_into(train, test) for train, test in folds)

    def _split_into(self, train: HostArray, test: HostArray) -> Split:
        return Split(take_rows(self.table, train), take_rows(self.table, test), self.job.file)

    def _strata(self) -> HostArray:
        if self.regresses:
            return np.zeros(len(self.table), np.intp)
        return pd.factorize(self.labels_in(self.table), sort=True)[0]  # type: ignore[no-any-return]

    def _leave_out_useless(self, table: pd.DataFrame, gaps: HostArray) -> None:
        self._leave_out([at for at in self.used if gaps[at] == len(table)], "empty", table.columns)
        dtypes, declared = table.dtypes.tolist(), self.categorical | self.text
        text = [at for at in self.used if dtypes[at].kind not in "biuf" and at not in declared]
        names = [at for at in text if doubts.names_its_rows(table.iloc[:, at])]
        self._leave_out(names, "nearly every row differs; --text counts words", table.columns)
        plain = [at for at in self.used[:1] if at not in declared]
        numbered = [at for at in plain if doubts.is_row_id(table.iloc[:, at])]
        self._leave_out(numbered, "it only numbers the rows", table.columns)
        if not self.used:
            remedy = (
                f"try --text {table.columns[names[0]]}" if names else "check --sep and --ignore"
            )
            found = listing(map(repr, table.columns))
            raise ValueError(f"no column to learn from is left among {found}; {remedy}")

    def _merge_spellings(self, table: pd.DataFrame, positions: list[int]) -> None:
        dtypes, declared, merged = table.dtypes.tolist(), self.categorical | self.text, []
        for at in positions:
            is_plain_text = pd.api.types.is_string_dtype(dtypes[at]) and at not in declared
            if is_plain_text and (usual := doubts.respellings(values := table.iloc[:, at])):
                table.isetitem(at, values.map(usual).fillna(values))
                merged += [f"{rare!r} as {word!r}" for rare, word in usual.items()]
        if merged:
            self.report.add("Read", f"{listing(merged)}; --categorical keeps them apart")

    def _complete(
        self, table: pd.DataFrame, needed: list[int], gaps: HostArray | None, file: str
    ) -> pd.DataFrame:
        """The rows that have a value in each of the needed columns."""
        gaps = count_missing(table) if gaps is None and len(needed) > 1 else gaps
        missing = table.iloc[:, [at for at in needed if gaps is None or gaps[at]]].isna()
        lacking = missing.any(axis=1).to_numpy(bool)
        if lacking.all():
            raise ValueError(
                f"every row has a missing cell, most often in column {missing.sum().idxmax()!r}; "
                "check --label, --ignore and --drop-missing"
            )
        if count := int(lacking.sum()):
            cause = "a missing cell" if self.job.drop_missing else "no label"
            self.report.add("Dropped", f"{count:,} of {len(table):,} rows of {file}, with {cause}")
        return take_rows(table, np.flatnonzero(~lacking)) if count else table

    def _settle_label(self, at: int, task: str) -> None:
        values, name = self.labels_in(self.table), self.table.columns.tolist()[at]
        if self.regresses:
            if values.dtype.kind not in "biuf":
                raise ValueError(f"the label {name!r} holds text, and --task regress needs numbers")
            self.categorical -= {at}
            self.report.add("Label", f"{name} (a number)", label=name)
            return
        if at not in self.categorical and task != "cluster":
            doubts.check_classes(values, may_regress=task == "ask")
        if values.dtype.kind == "f":  # classes are whole numbers or text
            is_whole = (values.abs() < 2**53).all() and (values % 1 == 0).all()
            is_whole &= values.notna().all()
            self.table.isetitem(at, values := values.astype(np.int64 if is_whole else "string"))
        self.categorical |= {at}
        classes = sorted(values.dropna().unique().tolist())
        self.report.add("Label", f"{name} ({len(classes):,} classes)", label=name)
        doubts.warn_of_spellings(classes)


def report_table(report: Report, file: str, table: pd.DataFrame) -> None:
    n_rows, n_columns = table.shape
    summary = f"{file}: {n_rows:,} rows, {n_columns:,} columns"
    report.add("Data", summary, file=file, rows=n_rows, columns=n_columns)


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Say in which file a fault lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _hold_out(y: HostArray, seed: int) -> HostArray:
    """Mark a stratified share of the rows. A class of one row is kept for training."""
    sizes = np.bincount(y)
    rows = np.flatnonzero(sizes[y] > 1)
    if not len(rows):
        raise ValueError("no two rows share a label, so none can be held out; check --label")
    count = max(math.ceil(_TEST_SHARE * len(rows)), int(np.sum(sizes > 1)))
    held = np.zeros(len(y), bool)
    held[train_test_split(rows, test_size=count, stratify=y[rows], random_state=seed)[1]] = True
    return held
