"""Columns that are probably not what the command takes them for."""

import re
import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd

from tenalgos.core.schema import fold, is_mostly_distinct
from tenalgos.core.text import listing

_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_TO_NUMBER = 20  # fewer count up by chance
_LONGEST_CODE = 2
_ID = r".*id|(.* )?(index|idx|no|nr|number|row|#)"


def names_its_rows(values: pd.Series) -> bool:
    return is_mostly_distinct(values.nunique(), values.count())


def check_classes(labels: pd.Series, may_regress: bool) -> None:
    """Numbers of many values, or with fractions, are more likely a quantity than classes."""
    if labels.dtype.kind not in "iuf":
        return
    distinct = labels.unique()
    are_many, have_fractions = len(distinct) > _MOST_NUMBERED_CLASSES, (distinct % 1 != 0).any()
    found = f"the label {labels.name!r} is a number with {len(distinct):,} different values"
    if may_regress and (are_many or have_fractions):
        raise ValueError(f"{found}; say --task regress, or --task classify if they are classes")
    if are_many:
        remedy = "cart, knn and svm predict a quantity with --task regress"
        warnings.warn(f"{found}, each of which counts as a class; {remedy}", stacklevel=2)


def respellings(values: pd.Series) -> dict[str, str]:
    """The usual spelling of each word that has a rarer one. Codes like Aa and AA differ."""
    usual: dict[float | str, str] = {}
    return {
        word: usual[key]
        for word in values.value_counts().index
        if isinstance(key := fold(word), str) and (len(key) > _LONGEST_CODE or key == "no")
        if usual.setdefault(key, word) != word
    }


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


def is_row_id(column: pd.Series) -> bool:
    """Whether it numbers the rows and is called so. Under another name it may be a time."""
    return bool(re.fullmatch(_ID, str(fold(column.name)))) and _counts_rows(column)


def _counts_rows(column: pd.Series) -> bool:
    values = column.to_numpy()
    is_long = len(values) >= _FEWEST_ROWS_TO_NUMBER
    numbered = is_long and values.dtype.kind in "iuf" and values[0] in (0, 1)
    return numbered and np.array_equal(values, np.arange(len(values)) + values[0])


def warn_of_row_numbers(column: pd.Series) -> None:
    if _counts_rows(column):
        warnings.warn(
            f"column {column.name!r} only numbers the rows; leave it out with --ignore",
            stacklevel=2,
        )
