"""Kernel values between sparse rows. A product takes only the entries that share a feature."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.similarity import Form, Shape, SparseSide
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, inline, unsigned
from tenalgos_numpy.powers import exp2_of_small
from tenalgos_numpy.svm.values import (
    RBF_BY_PRODUCTS,
    VALUE_WORK,
    Function,
    function_of,
    of_product,
    plain,
)

# Of a line's cells. A feature that fills more is quicker as a line, and takes little more room.
_COMMON = 0.375


class _ByFeature(NamedTuple):
    """The transpose of the rows."""

    lists: Entries  # for each rare feature, the rows that have it
    line_of: HostArray  # (d,) each common feature's place in `lines`, and -1 for a rare one
    lines: HostArray  # (common features, rows), padded to whole vectors


class _Room(NamedTuple):
    products: HostArray  # zeros between probes
    line_numbers: HostArray  # of the probe's common features,
    cells: HostArray  # and its values in them


def sparse_kernel_rows(
    ops: Backend,
    rows: SparseSide,
    probes: SparseSide,
    shape: Shape,
    *,
    form: Form,
    d: int,
    dtype: Any,
) -> HostArray:
    function = function_of(shape, form._replace(route="products"), np.float64)
    by_feature = _by_feature(rows, d)
    n_common, width = by_feature.lines.shape
    inputs = (
        by_feature,
        plain(rows.norms),
        Entries(*map(plain, probes.entries)),
        plain(probes.norms),
        function,
    )
    values = np.empty((len(probes.norms), len(rows.norms)), dtype)

    def task(some: slice) -> None:
        products = simd.aligned_zeros((width,), np.float64)
        room = _Room(products, np.empty(n_common, np.uint64), np.empty(n_common))
        _store(*inputs, some.start, some.stop, room, values)

    threads.run(task, threads.ranges(len(values), 4 * VALUE_WORK * len(rows.norms), multiple=1))
    return values


def _by_feature(rows: SparseSide, d: int) -> _ByFeature:
    if (kept := rows.scratch.get("by feature")) is None:
        kept = _transposed(rows, d)
        arrays = *kept.lists, kept.line_of, kept.lines
        rows.scratch.keep("by feature", kept, sum(array.nbytes for array in arrays))
    return kept  # type: ignore[no-any-return]


def _transposed(rows: SparseSide, d: int) -> _ByFeature:
    n_spare = -len(rows.norms) % simd.ROW_LANES
    width, bounds = len(rows.norms) + n_spare, np.pad(rows.bounds, (0, n_spare), "edge")
    by_feature = sparse.csr_array((rows.data, rows.columns, bounds), (width, d)).T.tocsr()
    is_common = np.diff(by_feature.indptr) > _COMMON * width
    lines = simd.aligned((int(is_common.sum()), width), np.float64)
    by_feature[is_common].toarray(out=lines)
    rare = by_feature[~is_common]
    starts = rare.indptr[np.append(0, (~is_common).cumsum())].astype(np.int64)
    line_of = np.where(is_common, is_common.cumsum(dtype=np.int32) - 1, -1)
    return _ByFeature(Entries(rare.data, rare.indices.astype(np.int32), starts), line_of, lines)


@inline
def _add_rare(by_feature: _ByFeature, probes: Entries, probe: int, room: _Room) -> int:
    """Add up the products in the probe's rare features. Lists and counts its common ones."""
    lists, n_common = by_feature.lists, 0
    for entry in range(unsigned(probes.bounds[probe]), unsigned(probes.bounds[probe + 1])):
        feature, cell = probes.columns[entry], probes.data[entry]
        if by_feature.line_of[feature] >= 0:
            room.line_numbers[n_common], room.cells[n_common] = by_feature.line_of[feature], cell
            n_common += 1
        for at in range(unsigned(lists.bounds[feature]), unsigned(lists.bounds[feature + 1])):
            room.products[unsigned(np.uint32(lists.columns[at]))] += cell * lists.data[at]
    return n_common


@compiled
def _store(
    by_feature: _ByFeature,
    norms: HostArray,
    probes: Entries,
    probe_norms: HostArray,
    function: Function,
    start: int,
    stop: int,
    room: _Room,
    values: HostArray,
) -> None:
    zero = simd.row_zeros()
    for probe in range(start, stop):
        n_common = _add_rare(by_feature, probes, probe, room)
        for first in range(0, len(norms), simd.ROW_LANES):
            found = simd.load(room.products, first, zero)
            simd.store(room.products, first, zero)
            for i in range(unsigned(n_common)):
                line = simd.load(by_feature.lines, (room.line_numbers[i], first), zero)
                found = simd.fma(line, room.cells[i], found)
            if function.kind == RBF_BY_PRODUCTS:
                squares = simd.load_part(norms, first, zero) + probe_norms[probe]
                found = exp2_of_small(
                    simd.minimum(simd.fma(found, -2.0, squares) * -function.gamma, 0)
                )
            else:
                found = of_product(found, function)
            simd.store_part(values, (probe, first), found)
