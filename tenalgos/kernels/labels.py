"""Class labels as codes and counts."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, kernel
from tenalgos.core.targets import as_labels, encode_labels


class Tally(NamedTuple):
    classes: HostArray  # (k,) sorted
    codes: Array  # (n,) int32 positions in `classes`, on the host or on the device
    counts: HostArray  # (k,) int64


@kernel
def tally_labels(ops: Backend, y: Any, n_rows: int) -> Tally:
    """Check and count one label for each row. Labels may be text, so the host does this."""
    classes, codes = encode_labels(as_labels(y, n_rows))
    return Tally(classes, codes, np.bincount(codes))
