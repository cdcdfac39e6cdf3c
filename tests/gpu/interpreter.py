"""Triton's interpreter on NumPy arrays, checking every memory access.

It is driven directly rather than through TRITON_INTERPRET, which is read on import and would keep
this process from compiling too. These hooks are private to Triton.
"""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tenalgos.core.backend import leafwise

BUILDER = interpreter.interpreter_builder
_TYPES = {
    "b1": tl.int1,
    "i4": tl.int32,
    "u4": tl.uint32,
    "i8": tl.int64,
    "f2": tl.float16,
    "f4": tl.float32,
    "f8": tl.float64,
}


class BadAccess(AssertionError):
    pass


class Memory:
    """Loads must stay within one input. Stores must write each element of each output once.

    So no program can see or overwrite what another writes, in whatever order a card runs them.
    """

    def __init__(self, arguments, outputs):
        leaves = [
            a for given in arguments for a in (given if isinstance(given, tuple) else [given])
        ]
        arrays = [array for array in leaves if isinstance(array, np.ndarray)]
        assert all(array.flags.c_contiguous for array in arrays)
        self.inputs = [array for array in arrays if not any(array is out for out in outputs)]
        self.outputs = outputs
        self.writes = [np.zeros(array.size, int) for array in outputs]

    def load(self, pointers, mask, *rest):
        mask.data = mask.data.astype(bool)  # a broadcast comparison of scalars comes as integers
        if (addresses := _live(pointers, mask)).size:
            _holder(self.inputs, addresses, "load")
        return type(BUILDER).create_masked_load(BUILDER, pointers, mask, *rest)

    def store(self, pointers, values, mask, *rest):
        mask.data = mask.data.astype(bool)
        if (addresses := _live(pointers, mask)).size:
            which = _holder(self.outputs, addresses, "store")
            array = self.outputs[which]
            np.add.at(self.writes[which], (addresses - array.ctypes.data) // array.itemsize, 1)
        return type(BUILDER).create_masked_store(BUILDER, pointers, values, mask, *rest)

    def add(self, operation, pointers, values, mask, *rest):
        """Atomics add to an array that the host has filled, which so counts as an input."""
        if (addresses := _live(pointers, mask)).size:
            _holder(self.inputs, addresses, "sum")
        return type(BUILDER).create_atomic_rmw(BUILDER, operation, pointers, values, mask, *rest)

    def check_outputs(self):
        if not all(np.all(writes == 1) for writes in self.writes):
            raise BadAccess("An element of an output was not written exactly once.")


def _live(pointers, mask):
    return pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]


def _holder(arrays, addresses, access):
    first, last = int(addresses.min()), int(addresses.max())
    for which, array in enumerate(arrays):
        if first >= array.ctypes.data and last < array.ctypes.data + array.nbytes:
            return which
    raise BadAccess(f"A {access} is out of bounds.")


def tensor_core_product(left, right, total, precision):
    """`total + left @ right` in float32, as badly as tensor cores may compute it.

    Factors keep 11 bits and subnormal ones vanish. Each instruction takes 8 products, and
    truncates them, the running total and the sum to 24 bits at the largest exponent.
    """
    left, right = left.astype(np.float32), right.astype(np.float32)  # float16 loses nothing
    heads = _tf32(left), _tf32(right)
    factors = [heads]
    if precision == "TF32x3":
        factors += [(_tf32(left - heads[0]), heads[1]), (heads[0], _tf32(right - heads[1]))]
    total = total.astype(np.float64)
    for a, b in factors:
        used = np.flatnonzero(b.any(axis=1))  # skipping padding saves most of the time
        for first in range(0, len(used), 8):
            some = used[first : first + 8]
            products = a.T[some, :, None].astype(np.float64) * b[some, None, :]
            terms = np.concatenate([total[None], products])
            total = _truncated(terms, np.abs(terms).max(axis=0)).sum(axis=0)
            total = _truncated(total, total)
    return total.astype(np.float32)


def _tf32(values):
    kept = (values.view(np.int32) & np.int32(-(2**13))).view(np.float32)
    return np.where(np.abs(kept) < np.finfo(np.float32).smallest_normal, 0, kept)


def _truncated(values, largest):
    unit = np.ldexp(1.0, np.frexp(largest)[1] - 24)
    return np.trunc(values / unit) * unit


def _dot_on_tensor_cores(left, right, total, precision, *rest):
    if precision.name == "IEEE":
        return type(BUILDER).create_dot(BUILDER, left, right, total, precision, *rest)
    product = tensor_core_product(left.data, right.data, total.data, precision.name)
    return interpreter.TensorHandle(product, tl.float32)


def _as_tensor(value):
    if value is None:
        return None
    if isinstance(value, tuple):
        return leafwise(_as_tensor, value)
    if isinstance(value, np.ndarray):
        data = np.uint64([value.ctypes.data])
        kind = tl.pointer_type(_TYPES[value.dtype.str[1:]])
    else:
        data = np.int32([value]) if isinstance(value, int) else np.float32([value])
        kind = _TYPES[data.dtype.str[1:]]
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def interpret(program, count, arguments, constants, outputs, tensor_cores=False):
    memory = Memory(arguments, outputs)
    hooks = {"create_masked_load": memory.load, "create_masked_store": memory.store}
    hooks["create_atomic_rmw"] = memory.add
    if tensor_cores:
        hooks["create_dot"] = _dot_on_tensor_cores
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(BUILDER, **hooks))
        stack.enter_context(
            mock.patch.object(JITFunction, "__call__", lambda f, *a, **k: f.fn(*a, **k))
        )
        for function in (program, tl.sum):  # the language as our code and as Triton's names it
            stack.callback(interpreter._patch_lang(function.fn).restore)
        # Triton 3.6 calls int() on an array of one element, which NumPy 2.5 refuses.
        stack.enter_context(
            mock.patch.object(tl.tensor, "__index__", lambda t: int(t.handle.data.item()))
        )
        tensors = [_as_tensor(value) for value in arguments]
        BUILDER.set_grid_dim(count, 1, 1)
        for number in range(count):
            BUILDER.set_grid_idx(number, 0, 0)
            program.fn(*tensors, **constants)
    memory.check_outputs()
