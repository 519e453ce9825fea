"""Whole-row operations through pointers."""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.compile import inlined
from hiernn.kernels.host import LINE, WIDTH
from hiernn.kernels.simd import Pointer, address, advance, as_integer, load, store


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
