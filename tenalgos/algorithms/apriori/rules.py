"""Association rules. Moving an item to the consequent never raises the confidence, so consequents
grow an item at a time, from the rules that hold.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tenalgos.algorithms.apriori.lattice import Lattice
from tenalgos.core.backend import HostArray
from tenalgos.core.checks import check_choice, check_count
from tenalgos.kernels.itemsets import find

AT_ONCE = 2**16
_MOST_SPLITS = 2**22  # that one batch of itemsets could give


class Rule(NamedTuple):
    """A -> B. P is the share of the baskets that hold a set of items."""

    antecedent: frozenset[Hashable]
    consequent: frozenset[Hashable]
    support: float  # P(A and B)
    confidence: float  # P(B | A)
    lift: float  # P(B | A) / P(B)
    leverage: float  # P(A and B) - P(A) P(B)
    conviction: float  # P(not B) / P(not B | A); infinite if the confidence is 1


MEASURES = Rule._fields[2:]


class Rules:
    """Association rules. Iterating gives each as a `Rule`."""

    def __init__(self, lattice: Lattice, numbers: HostArray) -> None:
        """`numbers` is (3, n): of each rule's antecedent, its consequent and their union."""
        self._lattice, self._numbers = lattice, numbers
        self._counts = np.concatenate(lattice.counts).astype(np.int64)

    def __len__(self) -> int:
        return int(self._numbers.shape[1])

    def __iter__(self) -> Iterator[Rule]:
        for start in range(0, len(self), AT_ONCE):
            yield from self._listed(self._numbers[:, start : start + AT_ONCE])

    def top(self, k: int = 10, by: str = "confidence") -> list[Rule]:
        """The k rules that are highest by one of the measures; of equals, by support."""
        measures = self._measures(self._numbers)
        order = np.lexsort((-measures["support"], -measures[check_choice(by, "by", MEASURES)]))
        return list(self._listed(self._numbers[:, order[: check_count(k, "k", least=0)]]))

    def to_pandas(self) -> pd.DataFrame:
        """With the column names of mlxtend's `association_rules`."""
        shares = self._counts[self._numbers[:2]] / self._lattice.n_baskets
        names = "antecedents", "consequents", "antecedent support", "consequent support"
        sides = dict(zip(names, (*self._sides(self._numbers), *shares), strict=True))
        return pd.DataFrame(sides | self._measures(self._numbers))

    def _sides(self, numbers: HostArray) -> HostArray:
        distinct, places = np.unique(numbers[:2], return_inverse=True)
        return self._lattice.sets(distinct)[places]

    def _measures(self, numbers: HostArray) -> dict[str, HostArray]:
        """Each is one division of whole numbers."""
        n, (left, right, both) = self._lattice.n_baskets, self._counts[numbers]
        conviction = np.full(len(both), np.inf)
        np.divide((n - right) * left, (left - both) * n, out=conviction, where=both < left)
        lift, leverage = both * n / (left * right), (both * n - left * right) / n**2
        return dict(zip(MEASURES, (both / n, both / left, lift, leverage, conviction), strict=True))

    def _listed(self, numbers: HostArray) -> Iterator[Rule]:
        measures = (column.tolist() for column in self._measures(numbers).values())
        return map(Rule, *self._sides(numbers), *measures)

    def __repr__(self) -> str:
        return f"<{len(self):,} rules>"


def find_rules(lattice: Lattice, numbers: HostArray, least: float, most: int) -> Rules:
    """The rules of the itemsets with the given numbers that have the `least` confidence."""
    starts, found, n_found = lattice.starts, [np.zeros((3, 0), np.int64)], 0
    for length in range(2, len(starts)):
        first, stop = numbers.searchsorted(starts[length - 1 : length + 1])
        at_once = max(_MOST_SPLITS >> min(length, 10), 1)
        for start in range(first, stop, at_once):
            columns = numbers[start : min(start + at_once, stop)] - starts[length - 1]
            for rules in _split(lattice, length, columns, least):
                found.append(rules)
                if (n_found := n_found + rules.shape[1]) > most:
                    raise MemoryError(
                        f"There are more than max_rules={most:,} rules; raise min_confidence, "
                        'mine with max_len or kind="closed", or raise max_rules.'
                    )
    return Rules(lattice, np.concatenate(found, axis=1))


def _split(lattice: Lattice, k: int, wholes: HostArray, least: float) -> Iterator[HostArray]:
    """The rules of some itemsets of k items: with one item in the consequent, then two, ..."""
    levels, counts, starts = lattice.levels, lattice.counts, lattice.starts
    left, right, last = wholes, np.zeros_like(wholes), np.full(len(wholes), -1)
    for n_moved in range(k - 1):
        # Items move in order, so each consequent is met once.
        rules, last = np.nonzero(np.arange(k) > last[:, None])
        wholes, left = wholes[rules], levels[k - 1 - n_moved].subsets[last - n_moved, left[rules]]
        holds = counts[k - 1][wholes] / counts[k - 2 - n_moved][left] >= least
        wholes, left, right, last = wholes[holds], left[holds], right[rules[holds]], last[holds]
        if not len(wholes):
            return
        right = find(levels[n_moved], right, levels[k - 1].items[last, wholes])
        yield np.stack([left, right, wholes]) + starts[[k - 2 - n_moved, n_moved, k - 1], None]
