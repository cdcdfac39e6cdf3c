"""Class labels as codes and counts."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, kernel
from tenalgos.core.cluster.partitions import Partitions, beside, joined_arrays, length_of
from tenalgos.core.selection import on_host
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


def tally_beside(ops: Backend, y: Any, rows: Any) -> Tally:
    """`tally_labels`. For rows in partitions, each is tallied by itself and keeps its codes."""
    if not isinstance(rows, Partitions) or y is None:
        return tally_labels(ops, y, length_of(rows))
    host = on_host(ops)
    each = beside(rows, y, "y").map(lambda part: tally_labels(host, part, len(part)))
    found, counts = zip(*each.fetch(lambda t: (t.classes, t.counts)), strict=True)
    classes, places = encode_labels(joined_arrays(found))
    codes = each.map(lambda t: np.searchsorted(classes, t.classes).astype(np.int32)[t.codes])
    return Tally(classes, codes, np.bincount(places, np.concatenate(counts)).astype(np.int64))
