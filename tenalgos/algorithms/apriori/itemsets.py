"""What `apriori` returns."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from tenalgos.algorithms.apriori.lattice import Lattice, check_share
from tenalgos.algorithms.apriori.rules import AT_ONCE, Rules, find_rules
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.checks import check_count
from tenalgos.core.transfer import Home


class Itemsets:
    """Frequent itemsets, shortest first. Iterating gives (frozenset, count) pairs.

    They are kept in columns, and become Python objects only when asked for.
    """

    def __init__(self, lattice: Lattice, numbers: HostArray, home: Home) -> None:
        self._lattice, self._numbers, self._home = lattice, numbers, home
        self._counts = np.concatenate(lattice.counts)[numbers].astype(np.int64)
        self.n_baskets = lattice.n_baskets

    @property
    def counts(self) -> Array:
        """(n,) how many baskets hold each itemset."""
        return self._home.receive(self._counts.copy())

    @property
    def supports(self) -> Array:
        """(n,) and what share of all baskets that is."""
        return self._home.receive(self._counts / self.n_baskets)

    @property
    def lengths(self) -> Array:
        """(n,) how many items each has."""
        return self._home.receive(self._lattice.starts.searchsorted(self._numbers, "right"))

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[tuple[frozenset[Hashable], int]]:
        for start in range(0, len(self), AT_ONCE):
            yield from self._listed(np.arange(start, min(start + AT_ONCE, len(self))))

    def top(self, k: int = 10) -> list[tuple[frozenset[Hashable], int]]:
        """The k most frequent; of equals, the shortest."""
        places = np.sort(np.argsort(-self._counts, kind="stable")[: check_count(k, "k", least=0)])
        return sorted(self._listed(places), key=lambda pair: -pair[1])

    def rules(self, min_confidence: float = 0.8, *, max_rules: int = 10_000_000) -> Rules:
        """Every way to split an itemset into a rule A -> B with at least this confidence.

        Args:
            min_confidence: The least share of the baskets with A that hold B too.
            max_rules: Refuse to go on once there are more rules than this.
        """
        least = check_share(min_confidence, "min_confidence")
        return find_rules(self._lattice, self._numbers, least, check_count(max_rules, "max_rules"))

    def to_pandas(self) -> pd.DataFrame:
        """The columns "support" and "itemsets", as mlxtend names them, and "count"."""
        sets, counts = self._lattice.sets(self._numbers), self._counts
        return pd.DataFrame({"support": counts / self.n_baskets, "itemsets": sets, "count": counts})

    def _listed(self, places: HostArray) -> Iterator[tuple[frozenset[Hashable], int]]:
        sets = self._lattice.sets(self._numbers[places])
        return zip(sets, self._counts[places].tolist(), strict=True)

    def __repr__(self) -> str:
        return f"<{len(self):,} itemsets of {self.n_baskets:,} baskets>"

    def __reduce__(self) -> tuple[object, ...]:
        """With NumPy as its home, so that the pickle opens on a machine without the backend."""
        return _on_host, (self._lattice, self._numbers)


def _on_host(lattice: Lattice, numbers: HostArray) -> Itemsets:
    return Itemsets(lattice, numbers, Home.of(None))
