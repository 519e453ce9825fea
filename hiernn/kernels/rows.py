"""Whole-row operations through pointers, and fetching rows ahead of their use.

A loop *requests* the rows that it will need after the next matrix products, and the arithmetic *serves*
them one by one as it goes. Left to the hardware, arithmetic and memory would take turns.
Requests are only hints, so one that is never served changes no result.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, register_jitable

from hiernn.kernels.runtime import inlined
from hiernn.kernels.simd import (
    LINE,
    WIDTH,
    Intrinsic,
    Pointer,
    Values,
    address,
    advance,
    as_integer,
    emit_prefetch,
    load,
    store,
)

_PIECE = 4 * LINE  # floats in one request
_CAPACITY = 4096


class Matrix(NamedTuple):
    """Rows that lie `stride` floats apart."""

    start: Pointer
    stride: int


@inlined
def matrix_at(array: np.ndarray, index: int) -> Matrix:
    return Matrix(address(array, (index,)), array.shape[2])


@inlined
def row_of(matrix: Matrix, index: int) -> Pointer:
    return advance(matrix.start, index * matrix.stride)


@inlined
def rows_from(matrix: Matrix, first: int) -> Matrix:
    return Matrix(row_of(matrix, first), matrix.stride)


@register_jitable(forceinline=True)
def padded(size: int) -> int:
    """Rounded up to whole vectors."""
    return -(-size // WIDTH) * WIDTH


@inlined
def new_floats(count: int) -> np.ndarray:
    """Uninitialised, from the start of a cache line. In Numba's own, a wide vector can span two."""
    floats = np.empty(count + LINE, np.float32)
    skipped = -as_integer(address(floats, (0,))) // 4 % LINE
    return floats[skipped : skipped + count]


@register_jitable
def stride_for(columns: int) -> int:
    """An odd number of whole cache lines, so that rows do not share cache sets."""
    return (-(-columns // LINE) | 1) * LINE


@inlined
def new_matrices(count: int, rows: int, columns: int) -> np.ndarray:
    stride = stride_for(columns)
    return new_floats(count * rows * stride).reshape(count, rows, stride)


@inlined
def clear_row(target: Pointer, size: int) -> None:
    for index in range(0, size, WIDTH):
        store(target, index, size - index, 0)


@inlined
def copy_row(target: Pointer, source: Pointer, size: int) -> None:
    """The last vector overlaps the one before it. Even masked, it could touch one more cache line."""
    last = max(size - WIDTH, 0)
    for index in range(0, last, WIDTH):
        store(target, index, WIDTH, load(source, index, WIDTH))
    store(target, last, size, load(source, last, size))


@inlined
def add_row(target: Pointer, source: Pointer, size: int) -> None:
    for index in range(0, size, WIDTH):
        lanes = size - index
        store(target, index, lanes, load(target, index, lanes) + load(source, index, lanes))


@inlined
def add_scaled_row(
    target: Pointer, base: Pointer, source: Pointer, scale: float, size: int
) -> None:
    """`target = base + scale * source`, for rows that are padded."""
    for index in range(0, size, WIDTH):
        store(target, index, WIDTH, load(base, index, WIDTH) + scale * load(source, index, WIDTH))


@intrinsic
def new_requests(_: Context) -> Intrinsic:
    """A stack of addresses, whose first entry is its height. It lasts until the caller returns."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> ir.Value:
        stack = cgutils.alloca_once(builder, ir.IntType(64), 1 + _CAPACITY)
        builder.store(ir.IntType(64)(0), stack)
        return stack

    return types.CPointer(types.int64)(), emit


@inlined
def forget(requests: Pointer) -> None:
    requests[0] = 0


@inlined
def request(requests: Pointer, row: Pointer, size: int) -> None:
    height = requests[0]
    for index in range(0, min(size, (_CAPACITY - height) * _PIECE), _PIECE):
        height += 1
        requests[height] = as_integer(row) + 4 * index
    requests[0] = height


def emit_serve(builder: IRBuilder, requests: ir.Value) -> None:
    """Start to load the latest request's lines, if there is one."""
    height = builder.load(requests)
    with builder.if_then(builder.icmp_signed(">", height, height.type(0))):
        builder.store(builder.sub(height, height.type(1)), requests)
        piece = builder.inttoptr(builder.load(builder.gep(requests, [height])), cgutils.voidptr_t)
        for index in range(0, _PIECE, LINE):
            emit_prefetch(builder, builder.gep(piece, [height.type(4 * index)]), level=2)


@intrinsic
def serve(_: Context, requests: types.Type) -> Intrinsic:
    """`emit_serve`, for a loop that is written in Python."""
    return types.void(requests), lambda _, builder, __, args: emit_serve(builder, args[0])
