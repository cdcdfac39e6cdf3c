"""The vector type, and how an operation on it is declared and turned into LLVM instructions."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

type Vector = Any
INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Emitter:
    """Builds the LLVM instructions of one vector operation."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = signature.args, values, signature.return_type

    def spread(self, scalar: Any, lanes: int) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
        return self.shuffle(self.builder.insert_element(empty, scalar, INT32(0)), None, [0] * lanes)

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        order = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second or first, order)

    def operand(self, position: int, vector: VectorType) -> Any:
        """An argument as a vector of the given type."""
        kind, value = self.types[position], self.values[position]
        if isinstance(kind, VectorType):
            return value
        return self.spread(self.context.cast(self.builder, value, kind, vector.dtype), vector.lanes)

    def operands(self) -> list[Any]:
        vector = vector_among(*self.types)
        return [self.operand(position, vector) for position in range(len(self.types))]

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def math(self, name: str, *values: Any) -> Any:
        return self.call(f"llvm.{name}.{type_suffix(values[0].type)}", values[0].type, *values)

    def address(self, position: int, indices: Any, lanes: int = 1, checked: bool = True) -> Any:
        """Of an element of the array argument.

        With Numba's bounds checks on, that many `lanes` from there on must lie in its row.
        """
        kind = self.types[position]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[position])
        is_checked = checked and bool(config.BOUNDSCHECK)
        if is_checked:
            last = self.builder.add(indices[-1], indices[-1].type(lanes - 1))
            cgutils.do_boundscheck(self.context, self.builder, last, self.width(position))
        return cgutils.get_item_pointer(
            self.context, self.builder, kind, array, indices, boundscheck=is_checked
        )

    def element(self, position: int, lanes: int = 1, checked: bool = True) -> tuple[Any, Any]:
        """The address of `array[index]`, two arguments in a row, and the cells left in its row."""
        kind, index = self.types[position + 1], self.values[position + 1]
        if isinstance(kind, types.BaseTuple):
            pairs = list(zip(cgutils.unpack_tuple(self.builder, index), kind, strict=True))
        else:
            pairs = [(index, kind)]
        indices = [self.context.cast(self.builder, *pair, types.intp) for pair in pairs]
        left = self.builder.sub(self.width(position), indices[-1])
        return self.address(position, indices, lanes, checked), left

    def width(self, position: int) -> Any:
        kind = self.types[position]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[position])
        return self.builder.extract_value(array.shape, kind.ndim - 1)

    def first_lanes(self, count: Any, lanes: int) -> Any:
        fewer = self.builder.icmp_signed("<", count, count.type(lanes))
        count = self.builder.trunc(self.builder.select(fewer, count, count.type(lanes)), INT32)
        numbers = ir.VectorType(INT32, lanes)(list(range(lanes)))
        return self.builder.icmp_signed("<", numbers, self.spread(count, lanes))

    def masked_load(self, address: Any, mask: Any, vector: Any) -> Any:
        name = f"llvm.masked.load.{type_suffix(vector)}.p0"
        return self.call(name, vector, address, INT32(1), mask, ir.Constant(vector, None))

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Any) -> None:
        address = self.builder.bitcast(address, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    def convert(self, value: Any, source: Any, target: Any) -> Any:
        """Between Numba's float and signed integer types; floats are truncated towards zero."""
        if source == target:
            return value
        floats = isinstance(source, types.Float), isinstance(target, types.Float)
        wider = target.bitwidth > source.bitwidth
        name = {
            (True, True): "fpext" if wider else "fptrunc",
            (False, False): "sext" if wider else "trunc",
            (True, False): "fptosi",
            (False, True): "sitofp",
        }[floats]
        vector = ir.VectorType(self.context.get_value_type(target), value.type.count)
        return getattr(self.builder, name)(value, vector)


def type_suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(emitter)` callable from Numba; `result` maps argument types to the result type."""

    def define(emit: Callable[[Emitter], Any]) -> Callable[..., Any]:
        return register(emit, result, emit, [(types.VarArg(types.Any),)])

    return define


def register(function: Any, result: Any, emit: Any, patterns: Any) -> Callable[..., Any]:
    type_callable(function)(lambda context: result)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(Emitter(context, builder, signature, values)) or context.get_dummy_value()

    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)
    return cast(Callable[..., Any], function)
