"""Whole-row operations through pointers."""

from hiernn.kernels.compile import inlined
from hiernn.kernels.host import WIDTH
from hiernn.kernels.simd import Pointer, load, store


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
