"""A column of text as counts of its words: runs of two or more letters or digits, in lower case."""

from collections.abc import Hashable
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.matrix import Matrix
from tenalgos.core.schema import Column, Kind
from tenalgos.io.tallies import Tally


def tally(values: pd.Series) -> Tally:
    from sklearn.feature_extraction.text import CountVectorizer

    return Tally(chain.from_iterable(map(CountVectorizer().build_analyzer(), _texts(values))))


def column_of(name: Hashable, position: int, words: Tally) -> Column:
    """The column, with its words as its categories."""
    if not words:
        raise ValueError(f"column {name!r} has no words of two or more letters to count")
    return Column(name, position, Kind.TEXT, tuple(sorted(map(str, words))))


def counts(column: Column, values: pd.Series) -> Matrix:
    from sklearn.feature_extraction.text import CountVectorizer

    if not len(values):
        return sparse.csr_array((0, len(column.categories)), dtype=np.float32)
    return CountVectorizer(vocabulary=column.categories, dtype=np.float32).transform(_texts(values))


def _texts(values: pd.Series) -> list[str]:
    texts: list[str] = values.astype("string").fillna("").str.normalize("NFC").tolist()
    return texts
