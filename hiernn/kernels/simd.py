"""A vector of WIDTH floats as a Numba type, so that kernels read as ordinary arithmetic.

Kernels address memory through raw pointers: slicing an array in a hot loop would make every
thread update the same reference count.
"""

import operator
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

# What the CPU that Numba compiles for can do.
_features = set((config.CPU_FEATURES or codegen.get_host_cpu_features()).split(","))
if config.CPU_NAME == "generic":
    _features = set()

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

_native_width = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4

# Floats in a vector register. LLVM lowers any width on any CPU, so tests can force each one.
WIDTH = int(os.environ.get("HIERNN_VECTOR_WIDTH", _native_width))
REGISTERS = 16 if IS_X86 and WIDTH < 16 else 32
LINE = 16  # floats in a cache line


# What these are inside compiled code; Python never holds one.
Vector = Any
Pointer = Any

Values = Sequence[ir.Value]
# What an intrinsic returns: its signature, and the function that emits its instructions.
Emitter = Callable[[BaseContext, IRBuilder, Signature, Values], ir.Value | None]
Intrinsic = tuple[Signature, Emitter]

LLVM_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_LANES = ir.Constant(ir.VectorType(_INT32, WIDTH), list(range(WIDTH)))
_FLUSH_TO_ZERO = 0x8040  # the FTZ and DAZ bits of MXCSR


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{WIDTH}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, LLVM_VECTOR)


_vector = _VectorType()


def broadcast(builder: IRBuilder, scalar: ir.Value) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    first_lane = ir.Constant(_LANES.type, [0] * WIDTH)
    return builder.shuffle_vector(
        builder.insert_element(blank, scalar, _INT32(0)), blank, first_lane
    )


def vector_at(builder: IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    """Emit the address of the vector that starts at `pointer[index]`."""
    return builder.bitcast(builder.gep(pointer, [index]), LLVM_VECTOR.as_pointer())


def _call(builder: IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _first_lanes(builder: IRBuilder, count: ir.Value) -> ir.Value:
    return builder.icmp_signed("<", _LANES, broadcast(builder, builder.trunc(count, _INT32)))


@intrinsic
def address(_: Context, array: types.Type, index: types.Type) -> Intrinsic:
    """A pointer to `array[index]`, where `index` is a tuple of its leading indices.

    It does not keep the array alive: Numba frees one after the last use of its name.
    """

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> ir.Value:
        struct = context.make_array(array)(context, builder, arguments[0])
        indices = cgutils.unpack_tuple(builder, arguments[1])
        indices += [indices[0].type(0)] * (array.ndim - len(indices))
        return cgutils.get_item_pointer(context, builder, array, struct, indices)

    return types.CPointer(array.dtype)(array, types.UniTuple(types.intp, len(index))), emit


@intrinsic
def advance(_: Context, pointer: types.Type, count: types.Type) -> Intrinsic:
    """The pointer `count` elements further on."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def load(_: Context, pointer: types.Type, index: types.Type, lanes: types.Type) -> Intrinsic:
    """The vector at `pointer[index]`. Reads at most `lanes` floats; the other lanes are zero."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> ir.Value:
        source, count = vector_at(builder, *arguments[:2]), arguments[2]
        result = cgutils.alloca_once(builder, LLVM_VECTOR)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), True) as branches:
            with branches[0]:
                builder.store(builder.load(source, align=4), result)
            with branches[1]:
                masked = (source, _INT32(4), _first_lanes(builder, count), LLVM_VECTOR(None))
                name = f"llvm.masked.load.v{WIDTH}f32.p0"
                builder.store(_call(builder, name, LLVM_VECTOR, *masked), result)
        return builder.load(result)

    return _vector(pointer, types.intp, types.intp), emit


@intrinsic
def store(
    _: Context, pointer: types.Type, index: types.Type, lanes: types.Type, value: types.Type
) -> Intrinsic:
    """Write at most `lanes` floats of `value` (a vector or a number) at `pointer[index]`."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        target, count = vector_at(builder, *arguments[:2]), arguments[2]
        vector = _as_vector(context, builder, arguments[3], value)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), True) as branches:
            with branches[0]:
                builder.store(vector, target, align=4)
            with branches[1]:
                masked = (vector, target, _INT32(4), _first_lanes(builder, count))
                _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *masked)

    return types.void(pointer, types.intp, types.intp, value), emit


@intrinsic
def transpose(_: Context, square: types.Type) -> Intrinsic:
    """Transpose WIDTH neighbouring vectors in place."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        places = [vector_at(builder, arguments[0], _INT64(row * WIDTH)) for row in range(WIDTH)]
        rows, half = [builder.load(place, align=4) for place in places], WIDTH // 2
        # Each round interleaves the upper rows with the lower ones, and so moves one bit of an index.
        masks = [[low + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)] for low in (0, half)]
        for _round in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(upper, lower, ir.Constant(_LANES.type, mask))
                for upper, lower in zip(rows[:half], rows[half:], strict=True)
                for mask in masks
            ]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=4)

    return types.void(square), emit


@intrinsic
def as_integer(_: Context, pointer: types.Type) -> Intrinsic:
    """The address, in bytes."""
    return types.int64(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], _INT64)


def emit_prefetch(builder: IRBuilder, pointer: ir.Value, level: int) -> None:
    """Start to load the line at this address into a `level` of cache. An invalid one does no harm."""
    to_read, locality, data = _INT32(0), _INT32(4 - level), _INT32(1)
    line = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, to_read, locality, data)


def _as_vector(
    context: BaseContext, builder: IRBuilder, value: ir.Value, numba_type: types.Type
) -> ir.Value:
    if numba_type == _vector:
        return value
    return broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _as_vectors(
    context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Values
) -> list[ir.Value]:
    return [
        _as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True)
    ]


def _define_operator(python_operator: Callable[[Vector, Vector], Vector], instruction: str) -> None:
    """Each operand may be a vector or a number."""

    @intrinsic
    def apply(_: Context, left: types.Type, right: types.Type) -> Intrinsic:
        def emit(
            context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Values
        ) -> ir.Value:
            vectors = _as_vectors(context, builder, signature, arguments)
            # "contract" allows fused multiply-adds. Full fastmath would assume that there is no NaN.
            return getattr(builder, instruction)(*vectors, flags=["contract"])

        return _vector(left, right), emit

    @overload(python_operator, strict=False)
    def _(left: types.Type, right: types.Type) -> Callable[[Vector, Vector], Vector] | None:
        return (lambda left, right: apply(left, right)) if _vector in (left, right) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _selector(comparison: str) -> Callable[..., Vector]:
    """An intrinsic that is, in each lane, `then if left <comparison> right else otherwise`."""

    @intrinsic
    def select(
        _: Context, left: types.Type, right: types.Type, then: types.Type, otherwise: types.Type
    ) -> Intrinsic:
        def emit(
            context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Values
        ) -> ir.Value:
            vectors = _as_vectors(context, builder, signature, arguments)
            return builder.select(builder.fcmp_ordered(comparison, *vectors[:2]), *vectors[2:])

        return _vector(left, right, then, otherwise), emit

    return select


if_less = _selector("<")
if_equal = _selector("==")


def _access_mxcsr(builder: IRBuilder, instruction: str, slot: ir.Value) -> None:
    if IS_X86:
        byte_pointer = builder.bitcast(slot, cgutils.voidptr_t)
        _call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), byte_pointer)


@contextmanager
def denormals_flushed(builder: IRBuilder) -> Iterator[None]:
    """The code emitted meanwhile treats denormals as zero (x86 only)."""
    slot = cgutils.alloca_once_value(builder, _INT32(0))
    _access_mxcsr(builder, "stmxcsr", slot)
    mode = builder.load(slot)
    builder.store(builder.or_(mode, _INT32(_FLUSH_TO_ZERO)), slot)
    _access_mxcsr(builder, "ldmxcsr", slot)
    yield
    builder.store(mode, slot)
    _access_mxcsr(builder, "ldmxcsr", slot)
