"""A column of text as counts of its words: runs of two or more letters or digits, in lower case."""

import numpy as np
import pandas as pd

from tenalgos.core.matrix import Matrix
from tenalgos.core.schema import Column, Kind


def column_of(table: pd.DataFrame, position: int) -> Column:
    """The column, with its words as its categories."""
    from sklearn.feature_extraction.text import CountVectorizer

    name, words_of = table.columns.tolist()[position], CountVectorizer().build_analyzer()
    words = {word for text in _texts(table.iloc[:, position]) for word in words_of(text)}
    if not words:
        raise ValueError(f"column {name!r} has no words of two or more letters to count")
    return Column(name, position, Kind.TEXT, tuple(sorted(words)))


def counts(column: Column, values: pd.Series) -> Matrix:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(vocabulary=column.categories, dtype=np.float32).transform(_texts(values))


def _texts(values: pd.Series) -> list[str]:
    texts: list[str] = values.astype("string").fillna("").str.normalize("NFC").tolist()
    return texts
