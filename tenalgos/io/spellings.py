"""Giving the words of a column one spelling each."""

from collections.abc import Hashable
from functools import partial

import pandas as pd

from tenalgos.core.schema import fold
from tenalgos.io.parts import Parts
from tenalgos.io.tallies import Tally, tallies_in

_LONGEST_CODE = 2


def merge_spellings(table: Parts, positions: list[int]) -> tuple[Parts, list[tuple[Hashable, ...]]]:
    """The table with each word as these columns most often spell it, and what became what."""
    merged: list[tuple[Hashable, ...]] = []
    tallies = table.add_up(partial(tallies_in, positions)) if positions else ()
    for at, usual in zip(positions, map(_respellings, tallies), strict=True):
        if usual:
            table = table.changed(at, partial(_respelt, usual))
            merged += usual.items()
    return table, merged


def _respellings(words: Tally) -> dict[Hashable, Hashable]:
    """The usual spelling of each word that has a rarer one. Codes like Aa and AA differ."""
    usual: dict[float | str, Hashable] = {}
    return {
        word: usual[key]
        for word, _ in words.most_common()
        if isinstance(key := fold(word), str) and (len(key) > _LONGEST_CODE or key == "no")
        if usual.setdefault(key, word) != word
    }


def _respelt(usual: dict[Hashable, Hashable], words: pd.Series) -> pd.Series:
    return words.map(usual).astype(words.dtype).fillna(words)
