"""Compiling a Triton program, and launching it on CuPy's current stream.

Triton's own launcher needs a C compiler, and before 3.8 PyTorch, and ignores CuPy's stream.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tenalgos_cupy.card import Card, import_cupy

_WARP = 32
_VECTOR_BYTES, _VECTOR_FEATURES = 16, 4
_SHARED_WITHOUT_ASKING = 48 * 1024
_NO_SCRATCH = np.uint64(0), np.uint64(0)  # Triton appends two pointers to the parameters
_POINTERS = {
    "bool": "*i1",
    "int32": "*i32",
    "uint32": "*u32",
    "int64": "*i64",
    "float16": "*fp16",
    "float32": "*fp32",
    "float64": "*fp64",
}

_one_compile_at_a_time = threading.Lock()


class Variant(NamedTuple):
    """Everything that compiled code depends on, apart from the card."""

    program: Any
    types: tuple[tuple[str, Any], ...]  # of the parameters that are passed at launch
    constants: tuple[tuple[str, Any], ...]
    aligned: bool
    warps: int
    stages: int


def launch(
    card: Card,
    program: Any,
    count: int,
    *arguments: Any,
    warps: int,
    stages: int = 1,
    vector_loads: bool = False,
    **constants: Any,
) -> None:
    """Run `count` instances of `program`, which is compiled on first use.

    Args:
        arguments: C-contiguous arrays; ints and floats, which become 32-bit; None; or a tuple of
            arrays and numbers.
        stages: How many turns of the innermost loop have their loads in flight.
        vector_loads: Use a second variant, with 16-byte loads, if every row is aligned for them.
    """
    if count == 0:  # CuPy would run one instance
        return
    given = dict(zip(program.arg_names, arguments, strict=False))
    constants |= {name: None for name, value in given.items() if value is None}
    passed = {name: _typed(value) for name, value in given.items() if value is not None}
    types = tuple((name, kind) for name, (kind, _) in passed.items())
    aligned = vector_loads and _rows_are_aligned(given)
    variant = Variant(program, types, tuple(constants.items()), aligned, warps, stages)
    function, metadata = _loaded(card, variant)
    values = *(value for _, values in passed.values() for value in values), *_NO_SCRATCH
    function((count,), (_WARP * metadata.num_warps,), values, shared_mem=metadata.shared)


def _typed(value: Any) -> tuple[Any, list[Any]]:
    """Triton's name for the type of an argument, and the values that CuPy must be given for it."""
    if isinstance(value, tuple):
        kinds, values = zip(*map(_typed, value), strict=True)
        return getattr(value, "_make", tuple)(kinds), [one for some in values for one in some]
    if isinstance(value, Integral):
        return "i32", [np.int32(int(value))]  # raises if it does not fit
    if isinstance(value, Real):
        return "fp32", [np.float32(value)]
    if not value.flags.c_contiguous:
        raise ValueError("A Triton program was given an array that is not C-contiguous.")
    return _POINTERS[value.dtype.name], [value]


def _rows_are_aligned(given: dict[str, Any]) -> bool:
    arrays = (value for value in given.values() if not isinstance(value, Real | tuple | None))
    whole_vectors: bool = given.get("n_features", 0) % _VECTOR_FEATURES == 0
    return whole_vectors and all(array.data.ptr % _VECTOR_BYTES == 0 for array in arrays)


@contextmanager
def _assembling_for(card: Card) -> Iterator[None]:
    """Triton ships two assemblers, and a CUDA 12 driver cannot load what CUDA 13's makes."""
    knobs = triton.knobs.nvidia
    with _one_compile_at_a_time, knobs.scope():
        if int(knobs.ptxas_blackwell.version.partition(".")[0]) > card.driver // 1000:
            knobs.ptxas_blackwell = knobs.ptxas.path
        yield


def _compiled(card: Card, variant: Variant) -> Any:
    """Triton's compiled form of a variant. This needs no GPU."""
    names, types = variant.program.arg_names, dict(variant.types)
    divisors = {name: _VECTOR_BYTES for name, kind in variant.types if kind in _POINTERS.values()}
    divisors |= {"n_features": _VECTOR_FEATURES} if "n_features" in names else {}
    source = ASTSource(
        variant.program,
        {name: types.get(name, "constexpr") for name in names},
        dict(variant.constants),
        {
            (names.index(name),): [["tt.divisibility", n]]
            for name, n in divisors.items()
            if variant.aligned
        },
    )
    options = {
        "num_warps": variant.warps,
        "num_stages": variant.stages,
        "enable_fp_fusion": False,  # exact keys round each product, as the reference does
    }
    with _assembling_for(card):
        return triton.compile(source, GPUTarget("cuda", card.capability, _WARP), options)


@cache
def _loaded(card: Card, variant: Variant) -> tuple[Any, Any]:
    kernel = _compiled(card, variant)
    metadata = kernel.metadata
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        raise RuntimeError(f"{metadata.name} needs scratch memory, which is not provided.")
    module = import_cupy().RawModule(path=kernel.metadata_group[f"{metadata.name}.cubin"])
    function = module.get_function(metadata.name)
    if metadata.shared > _SHARED_WITHOUT_ASKING:
        function.max_dynamic_shared_size_bytes = metadata.shared
    return function, metadata
