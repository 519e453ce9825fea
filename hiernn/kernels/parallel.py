"""Borrowing Numba's thread pool, and running a subroutine on it from inside a kernel.

Numba optimises all that a `prange` loop calls three more times, which would double the time
to compile. So there is only one such loop, and it calls through a pointer.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hiernn.kernels.simd import Intrinsic, Values, denormals_flushed

# Fewer multiply-adds than this take less time than waking a thread.
_WORK_PER_THREAD = 200_000

# Held while the pool is in use: Numba's fallback pool aborts on concurrent calls.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    # OpenMP does not survive a fork, so a child takes the lock for good and runs serially.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))

# An entry point takes the address of a tuple of arguments, its part, and the number of parts.
_ENTRY = (types.intp,) * 3


def can_split_steps() -> bool:
    """Whether the pool's idle threads spin, and so can join in a product that lasts microseconds."""
    is_passive = os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive"
    return numba.threading_layer() == "omp" and not is_passive


@contextmanager
def borrowed_threads(most: int, work: int) -> Iterator[int]:
    """How many threads a kernel of `work` multiply-adds may use. With one, it must not use the pool."""
    threads = min(most, work // _WORK_PER_THREAD, numba.config.NUMBA_NUM_THREADS)
    if threads <= 1 or not _pool.acquire(blocking=False):
        yield 1
        return
    callers_threads = threads
    try:
        if (callers_threads := numba.get_num_threads()) != threads:
            numba.set_num_threads(threads)
        yield threads
    finally:
        if callers_threads != threads:
            numba.set_num_threads(callers_threads)
        _pool.release()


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
