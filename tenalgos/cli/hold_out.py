"""Choosing the rows to test on, alike however the table is parted."""

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.io.parts import Parts

_ROWS_PER_TEST = 4


def hold_out(strata: Parts, n_strata: int, seed: int) -> Parts:
    """Mark a quarter of each stratum's rows. A stratum of one row is kept for training.

    A stratum's rows are dealt in turn to as many hands as it has rows to give, and each hand gives
    a random one. So a row's mark depends only on its rank in the stratum.
    """
    counts = np.array(strata.each(lambda codes: np.bincount(codes, minlength=n_strata)))
    sizes, before = counts.sum(axis=0), counts.cumsum(axis=0) - counts
    if sizes.max() < 2:
        raise ValueError("no two rows share a label, so none can be held out; check --label")
    quarters = -(-np.cumsum(sizes * (sizes > 1)) // _ROWS_PER_TEST)  # so that no rounding adds up
    n_hands = np.diff(quarters, prepend=0).clip(1)
    keys = np.random.default_rng(seed).integers(2**62, size=n_strata)

    def marks(codes: HostArray, earlier: HostArray) -> HostArray:
        ranks = earlier[codes] + pd.Series(codes).groupby(codes).cumcount().to_numpy()
        turns, hands = np.divmod(ranks, n_hands[codes])
        held = -((hands - sizes[codes]) // n_hands[codes])  # the rows in each one's hand
        draws = (pd.util.hash_array(keys[codes] + hands) >> 1).astype(np.int64)
        return (turns == draws % held) & (held > 1)  # type: ignore[no-any-return]

    return strata.map(marks, strata.given(list(before), sizes)).kept()
