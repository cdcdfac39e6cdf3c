"""Columns that are probably not what the command takes them for."""

import operator
import re
import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd

from tenalgos.core.schema import fold, is_mostly_distinct
from tenalgos.core.text import listing
from tenalgos.io.cells import is_number
from tenalgos.io.parts import Parts
from tenalgos.io.tallies import Distinct

_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_TO_NUMBER = 20  # fewer count up by chance
_ID = r".*id|(.* )?(index|idx|no|nr|number|row|#)"


def naming_their_rows(table: Parts, positions: list[int]) -> list[int]:
    def survey(part: pd.DataFrame) -> tuple[tuple[Distinct, int], ...]:
        return tuple((Distinct.of(v := part.iloc[:, at]), v.count()) for at in positions)

    found = zip(positions, table.add_up(survey) if positions else (), strict=True)
    return [at for at, (distinct, count) in found if is_mostly_distinct(distinct.count, count)]


def are_whole(numbers: Parts) -> bool:
    return not numbers.add_up(lambda some: np.count_nonzero(some % 1 != 0))


def _are_numerals(words: pd.Series) -> bool:
    return all(isinstance(word, str) and is_number(word) for word in words.unique())


def check_classes(labels: Parts, may_regress: bool) -> None:
    """Numbers of many values, or with fractions, are more likely a quantity than classes."""
    may_be_codes = not may_regress and labels.like.dtype != "category"  # read as text, for 1.10
    if labels.like.dtype.kind not in "iuf" and not (
        may_be_codes and all(labels.each(_are_numerals))
    ):
        return
    count = labels.add_up(Distinct.of).count
    are_many = count > _MOST_NUMBERED_CLASSES
    found = f"the label {labels.like.name!r} is a number with {count:,} different values"
    if may_regress and (are_many or not are_whole(labels)):
        raise ValueError(f"{found}; say --task regress, or --task classify if they are classes")
    if are_many:
        remedy = "cart, knn and svm predict a quantity with --task regress"
        warnings.warn(f"{found}, each of which counts as a class; {remedy}", stacklevel=2)


def warn_of_spellings(classes: list[Hashable]) -> None:
    spellings: dict[float | str, list[Hashable]] = {}
    for name in classes:
        spellings.setdefault(fold(name), []).append(name)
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


def is_row_id(column: Parts) -> bool:
    """Whether it numbers the rows and is called so. Under another name it may be a time."""
    return bool(re.fullmatch(_ID, str(fold(column.like.name)))) and _counts_rows(column)


def _counts_rows(column: Parts) -> bool:
    if column.n_rows < _FEWEST_ROWS_TO_NUMBER or column.like.dtype.kind not in "iuf":
        return False
    return column.add_up(_first_numbers, operator.or_) in ({0}, {1})


def _first_numbers(values: pd.Series) -> set[float | None]:
    """What row 1 would hold if these count up with the index, which numbers the rows from 1."""
    if not len(values):
        return set()
    first = float(values.iloc[0]) - values.index[0] + 1
    counts_up = first in (0, 1) and np.array_equal(values, values.index + (first - 1))
    return {first if counts_up else None}


def warn_of_row_numbers(column: Parts) -> None:
    if _counts_rows(column):
        warnings.warn(
            f"column {column.like.name!r} only numbers the rows; leave it out with --ignore",
            stacklevel=2,
        )
