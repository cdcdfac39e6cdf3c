"""Kernel values between sparse rows. A product takes only the entries that share a feature."""

from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.similarity import Form, Shape, SparseSide
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, unsigned
from tenalgos_numpy.powers import exp2_of_small
from tenalgos_numpy.svm.values import (
    RBF_BY_PRODUCTS,
    VALUE_WORK,
    Function,
    function_of,
    of_product,
    plain,
)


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
    inputs = (
        _by_feature(rows, d),
        plain(rows.norms),
        Entries(*map(plain, probes.entries)),
        plain(probes.norms),
        function,
    )
    values = np.empty((len(probes.norms), len(rows.norms)), dtype)

    def task(some: slice) -> None:
        products = simd.aligned_zeros((len(rows.norms) + simd.ROW_LANES,), np.float64)
        _store(*inputs, some.start, some.stop, products, values)

    threads.run(task, threads.ranges(len(values), 4 * VALUE_WORK * len(rows.norms), multiple=1))
    return values


def _by_feature(rows: SparseSide, d: int) -> Entries:
    """The transpose: for each feature, the rows that have it."""
    if (kept := rows.scratch.get("by feature")) is None:
        lists = sparse.csr_array(rows.entries, (len(rows.norms), d)).tocsc()
        kept = Entries(lists.data, lists.indices.astype(np.int32), lists.indptr.astype(np.int64))
        rows.scratch.keep("by feature", kept, sum(array.nbytes for array in kept))
    return kept  # type: ignore[no-any-return]


@compiled
def _store(
    lists: Entries,
    norms: HostArray,
    probes: Entries,
    probe_norms: HostArray,
    function: Function,
    start: int,
    stop: int,
    products: HostArray,
    values: HostArray,
) -> None:
    zero = simd.row_zeros()
    for probe in range(start, stop):
        for entry in range(unsigned(probes.bounds[probe]), unsigned(probes.bounds[probe + 1])):
            feature, cell = probes.columns[entry], probes.data[entry]
            for at in range(unsigned(lists.bounds[feature]), unsigned(lists.bounds[feature + 1])):
                products[unsigned(np.uint32(lists.columns[at]))] += cell * lists.data[at]
        for first in range(0, len(norms), simd.ROW_LANES):
            found = simd.load(products, first, zero)
            simd.store(products, first, zero)
            if function.kind == RBF_BY_PRODUCTS:
                squares = simd.load_part(norms, first, zero) + probe_norms[probe]
                found = exp2_of_small(
                    simd.minimum(simd.fma(found, -2.0, squares) * -function.gamma, 0)
                )
            else:
                found = of_product(found, function)
            simd.store_part(values, (probe, first), found)
