"""Running a subroutine on several threads, from inside a kernel.

Numba optimises all that a `prange` loop calls three more times, which would double the time
to compile. So there is only one such loop, and it calls through a pointer.
"""

import numba
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hiernn.kernels.simd import Intrinsic, Values, denormals_flushed

# An entry point takes the address of a tuple of arguments, its part, and the number of parts.
_ENTRY = (types.intp,) * 3


@intrinsic
def in_parallel(
    typing: Context, function: types.Type, shared: types.Type, parts: types.Type
) -> Intrinsic:
    """`function(*shared, part, parts)` for each part, all at once. A single part needs no thread.

    The function must not raise, and so must not allocate.
    """
    called = function.get_call_type(typing, (*shared, types.intp, types.intp), {})

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        packed = cgutils.alloca_once_value(builder, arguments[1])
        entry = ir.Function(
            builder.module,
            context.call_conv.get_function_type(types.none, _ENTRY),
            builder.module.get_unique_name("entry"),
        )
        entry.linkage = "internal"
        inside = IRBuilder(entry.append_basic_block())
        location, *counts = context.call_conv.get_arguments(entry)
        unpacked = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(location, packed.type)))
        context.get_function(function, called)(inside, [*unpacked, *counts])
        context.call_conv.return_native_none(inside)

        addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (entry, packed)]
        context.get_function(numba.typeof(_launch), launching)(builder, [*addresses, arguments[2]])

    launching = numba.typeof(_launch).get_call_type(typing, _ENTRY, {})
    return types.void(function, shared, types.intp), emit


@intrinsic
def _enter(
    _: Context, entry: types.Type, shared: types.Type, part: types.Type, parts: types.Type
) -> Intrinsic:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        convention = context.call_conv
        pointer = convention.get_function_type(types.none, _ENTRY).as_pointer()
        target = builder.inttoptr(arguments[0], pointer)
        # Gradients decay into denormals, which are many times slower.
        with denormals_flushed(builder):
            convention.call_function(builder, target, types.none, _ENTRY, arguments[1:])

    return types.void(types.intp, *_ENTRY), emit


@numba.njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _launch(entry: int, shared: int, parts: int) -> None:
    if parts == 1:
        _enter(entry, shared, 0, 1)
        return
    for part in numba.prange(parts):
        _enter(entry, shared, part, parts)
