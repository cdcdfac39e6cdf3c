"""SVMlight's and LIBSVM's format: on each line a label, then `feature:value` for what is not 0."""

import io
import re
import warnings
from collections.abc import Collection, Hashable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.io.blocks import blocks
from tenalgos.io.sparse_table import SparseTable
from tenalgos.io.text import TextFile

_SUFFIXES = {".svm", ".svmlight", ".libsvm"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_PAIR = re.compile(rf"(\d+|qid):{_NUMBER.pattern}", re.IGNORECASE)
_CLOCK = re.compile(r"[012]?\d:[0-5]\d")
_SAMPLED_LINES, _SAMPLED_PAIRS = 100, 4
_HIGHEST_FEATURE = 2**21  # pandas spends time and memory on every column, even an empty one
_MOST_SHOWN = 40  # characters


def is_named_svmlight(file: TextFile) -> bool:
    return not _SUFFIXES.isdisjoint(suffix.lower() for suffix in file.path.suffixes[-2:])


def looks_like_svmlight(file: TextFile) -> bool:
    """Such files seldom have a suffix. A number followed by times of day is not one of them."""
    for line in islice(file.lines(), _SAMPLED_LINES):
        label, *pairs = _words(line)[: 1 + _SAMPLED_PAIRS] or [""]
        are_pairs = all(map(_PAIR.fullmatch, pairs)) and not all(map(_CLOCK.fullmatch, pairs))
        if are_pairs and (len(pairs) > 1 or _NUMBER.fullmatch(label)):
            return True
    return False


def read_svmlight(file: TextFile, columns: Collection[Hashable] | None) -> SparseTable:
    """Sparse columns named by their feature numbers, and then `label`."""
    X, y = _parse(file)
    if not len(y):
        raise ValueError("there are no rows; write a label and feature:value pairs on each line")
    if X.shape[1] > _HIGHEST_FEATURE + 1:
        raise ValueError(
            f"feature {X.shape[1] - 1} is above {_HIGHEST_FEATURE}, the most that a table takes; "
            "number the features without gaps, or use scikit-learn's load_svmlight_file"
        )
    given = () if columns is None else columns
    numbers = [int(name) for name in given if isinstance(name, str) and name.isdecimal()]
    if numbers:
        _warn_of_others(file, np.setdiff1d(X.indices, numbers))
        X.resize((len(y), max(X.shape[1], max(numbers) + 1)))
    elif any(name != "label" for name in given):
        raise ValueError(
            "SVMlight numbers its features, and the training table does not; "
            "give both tables in one format"
        )
    else:
        numbers = list(range(0 if 0 in X.indices else 1, X.shape[1]))
    are_whole = np.array_equal(y, np.rint(y)) and abs(y).max() < 2**53
    label = pd.Series(y.astype(np.int64) if are_whole else y, name="label")
    return SparseTable(X[:, numbers], label, pd.Index([*map(str, numbers), "label"], dtype=object))


def _parse(file: TextFile) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    text = io.BytesIO()
    text.writelines(blocks(file, 1))
    text.seek(0)
    try:
        # Guessing whether numbers start at 0 could shift a test file against its training file.
        X, y = load_svmlight_file(text, zero_based=True)
    except (ValueError, OverflowError) as error:
        lines = text.getvalue()[: text.tell()].decode().split("\n")[:-1]
        raise ValueError(f"line {len(lines)} {_fault(_words(lines[-1]), error)}") from None
    return sparse.csr_array(X), y


def _words(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _fault(words: list[str], error: Exception) -> str:
    """What is wrong with the line at which the reader stopped, and the remedy."""
    label, *pairs = words or [""]
    if not _NUMBER.fullmatch(label):
        return f"starts with {label[:_MOST_SHOWN]!r}; in SVMlight the label must be one number"
    last = -1
    for pair in pairs:
        if not _PAIR.fullmatch(pair):
            return f"has {pair[:_MOST_SHOWN]!r} where SVMlight needs feature:value, as in 7:0.5"
        if (feature := pair.partition(":")[0]).isdecimal():
            if int(feature) > _HIGHEST_FEATURE:
                return f"has feature {feature[:_MOST_SHOWN]}; the highest is {_HIGHEST_FEATURE}"
            if int(feature) <= last:
                return f"has feature {feature} after {last}; list each once, in rising order"
            last = int(feature)
    return f"is not SVMlight ({error}); put plain spaces between its feature:value pairs"


def _warn_of_others(file: TextFile, others: Any) -> None:
    if len(others):
        warnings.warn(
            f"{file.path}: features that the training table lacks are left out "
            f"({len(others):,}, from {others[0]} on)",
            stacklevel=4,
        )
