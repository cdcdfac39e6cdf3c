"""Where the surfers restart and where they begin, from whatever form that comes in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.algorithms.pagerank.graph import places_of
from tenalgos.core import checks
from tenalgos.core.backend import HostArray
from tenalgos.core.ids import as_ids
from tenalgos.core.memory import check_result_fits
from tenalgos.core.selection import is_array
from tenalgos.core.transfer import to_host


def restarts_and_starts(personalization: Any, start: Any, nodes: HostArray) -> Sequence[HostArray]:
    """Both (n,), or both (b, n)."""
    restart = _vectors(personalization, "personalization", nodes)
    first = restart if start is None else _vectors(start, "start", nodes)
    if first.ndim == restart.ndim == 2 and len(first) != len(restart):
        raise ValueError(f"start has {len(first)} vectors, and personalization {len(restart)}.")
    return np.broadcast_arrays(restart, first)


def _vectors(given: Any, name: str, nodes: HostArray) -> HostArray:
    """(n,) or (b, n), each adding up to 1."""
    n, keyed = len(nodes), Mapping | pd.Series
    if given is None:
        return np.broadcast_to(1 / n, n)
    if isinstance(given, keyed):
        return _vectors([given], name, nodes)[0]  # type: ignore[no-any-return]
    if isinstance(given, list | tuple) and given and all(isinstance(g, keyed) for g in given):
        check_result_fits(
            16 * len(given) * n, f"{len(given):,} rankings", "ask for fewer at a time"
        )
        pairs = [pair for each in given for pair in each.items()]
        rows = np.repeat(np.arange(len(given)), [len(each) for each in given])
        cells = rows, places_of(as_ids([node for node, _ in pairs]), nodes, name)
        vectors = np.zeros((len(given), n))
        np.add.at(vectors, cells, checks.as_numbers([weight for _, weight in pairs], name))
    else:
        is_plain = is_array(given) or isinstance(given, list | tuple)
        vectors = to_host(checks.as_numbers(given, name) if is_plain else []).astype(np.float64)
        if vectors.ndim > 2 or vectors.shape[-1:] != (n,) or vectors.size == 0:
            raise ValueError(
                f"{name} must map nodes to weights, as {{node: 1}} does, or have a weight for each "
                f"of the {n:,} nodes, or be a list of either."
            )
    largest = vectors.max(axis=-1, keepdims=True)
    if not (vectors.min() >= 0 and np.all((largest > 0) & (largest < np.inf))):
        raise ValueError(f"The weights of {name} must be finite, 0 or more, and not all zero.")
    vectors /= largest
    vectors /= vectors.sum(axis=-1, keepdims=True)
    return vectors
