"""Whole-row operations through pointers, and fetching rows ahead of their use.

A loop *requests* the rows that it will need after the next matrix product, and the product *serves*
a few requests after each tile. Left to the hardware, arithmetic and memory would take turns.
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
from numba.extending import intrinsic

from hiernn.kernels.runtime import inlined
from hiernn.kernels.simd import (
    LINE,
    REGISTERS,
    WIDTH,
    Intrinsic,
    Pointer,
    Values,
    address,
    advance,
    as_integer,
    load,
    prefetch,
    store,
)

PIECE = 8 * LINE  # floats in one request
# A tile's time grows with its registers. Many more would fill the processor's queue, and stall it.
_PIECES_PER_TILE = REGISTERS // 8
_CAPACITY = 1024


class Matrix(NamedTuple):
    """Rows that lie `stride` floats apart."""

    start: Pointer
    stride: int


@inlined
def rows_from(array: np.ndarray, first: int) -> Matrix:
    return Matrix(address(array, (first,)), array.shape[1])


@inlined
def row_of(matrix: Matrix, index: int) -> Pointer:
    return advance(matrix.start, index * matrix.stride)


def no_floats(axes: int) -> np.ndarray:
    return np.empty((0,) * axes, np.float32)


def no_indices(axes: int) -> np.ndarray:
    return np.empty((0,) * axes, np.int64)


@inlined
def new_rows(count: int, size: int) -> np.ndarray:
    """Uninitialised, from the start of a cache line. In Numba's own, a wide vector can span two."""
    floats = np.empty(count * size + LINE, np.float32)
    skipped = -as_integer(address(floats, (0,))) // 4 % LINE
    return floats[skipped : skipped + count * size].reshape(count, size)


@inlined
def clear_row(target: Pointer, size: int) -> None:
    for index in range(0, size, WIDTH):
        store(target, index, size - index, 0)


@inlined
def copy_row(target: Pointer, source: Pointer, size: int) -> None:
    for index in range(0, size, WIDTH):
        store(target, index, size - index, load(source, index, size - index))


@inlined
def add_row(target: Pointer, source: Pointer, size: int) -> None:
    for index in range(0, size, WIDTH):
        lanes = size - index
        store(target, index, lanes, load(target, index, lanes) + load(source, index, lanes))


@inlined
def scale_row(target: Pointer, source: Pointer, scale: float, size: int) -> None:
    for index in range(0, size, WIDTH):
        store(target, index, size - index, scale * load(source, index, size - index))


@inlined
def add_scaled_row(target: Pointer, source: Pointer, scale: float, size: int) -> None:
    for index in range(0, size, WIDTH):
        lanes = size - index
        store(target, index, lanes, load(target, index, lanes) + scale * load(source, index, lanes))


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
    for index in range(0, size, PIECE):
        height = min(requests[0] + 1, _CAPACITY)
        requests[0], requests[height] = height, as_integer(row) + 4 * index


@inlined
def serve(requests: Pointer) -> None:
    for _ in range(min(requests[0], _PIECES_PER_TILE)):
        piece = requests[requests[0]]
        requests[0] -= 1
        for index in range(0, PIECE, LINE):
            prefetch(piece + 4 * index)
