"""From torch's weights to the panels that the products read, and back for their gradients.

torch lists the gates one after another. Here a row of gates holds a *group* for each vector of
units: all of the gates of those units, side by side. The last group is only as wide as its units,
so a row is padded once and not once for each gate.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.matmul import PACKED, Panels, panel_at, panel_count
from hiernn.kernels.rows import Matrix, clear_row, copy_row, new_floats, padded, row_of
from hiernn.kernels.runtime import Kernel, inlined, subroutine
from hiernn.kernels.simd import WIDTH, Pointer, address, advance, load, store, transpose

INPUT, RECURRENT = range(2)  # the two sides of a layer
_Shapes = tuple[tuple[int, int], tuple[int, int]]  # each side's depth and columns


class Weights(NamedTuple):
    """One side's, for the first and the last direction."""

    matrices: tuple[np.ndarray, np.ndarray]  # (gates * hidden, features)
    biases: tuple[np.ndarray, np.ndarray]  # (gates * hidden), or empty


class Packed(NamedTuple):
    """Both sides of a layer: for each direction, the panels of a matrix and then a row of biases."""

    floats: np.ndarray  # (directions, ...)
    starts: tuple[int, int]
    shapes: _Shapes


@inlined
def panels_of(packed: Packed, side: int, direction: int) -> Panels:
    start = address(packed.floats, (direction, packed.starts[side]))
    return Panels(start, PACKED, *packed.shapes[side])


@inlined
def bias_of(panels: Panels) -> Matrix:
    return Matrix(advance(panels.start, panels.depth * padded(panels.columns)), 0)


@inlined
def gate_order(width: int, size: int) -> np.ndarray:
    """For each of the `width` places in a row of gates, torch's."""
    order, place = np.empty(width, np.int64), 0
    for unit in range(0, size, WIDTH):
        for gate in range(0, width, size):
            for lane in range(min(WIDTH, size - unit)):
                order[place] = gate + unit + lane
                place += 1
    return order


def packed_shapes(
    width: int, features: int, size: int, *, is_forward: bool
) -> tuple[int, tuple[int, int], _Shapes]:
    """The floats that a direction takes, and the other fields of `Packed`."""
    shapes = (
        ((features, width), (size, width)) if is_forward else ((width, features), (width, size))
    )
    first, second = ((depth + 1) * padded(columns) for depth, columns in shapes)
    return first + second, (0, first), shapes


@Kernel
def pack(packed: Packed, sides: tuple[Weights, Weights], is_forward: bool) -> None:
    """To give rows of gates if it `is_forward`; or else to multiply their gradients, with no bias."""
    order, square = gate_order(*sides[RECURRENT].matrices[0].shape), new_floats(WIDTH * WIDTH)
    for direction in range(len(packed.floats)):
        for side in (INPUT, RECURRENT):
            panels, matrix = panels_of(packed, side, direction), sides[side].matrices[direction]
            bias, packed_bias = sides[side].biases[direction], bias_of(panels).start
            clear_row(packed_bias, padded(panels.columns))
            if is_forward:
                _pack_transposed(panels, matrix, order, square)
                for place in range(len(bias)):
                    packed_bias[place] = bias[order[place]]
            else:
                _pack_rows(panels, matrix, order)


@subroutine
def _pack_rows(panels: Panels, matrix: np.ndarray, order: np.ndarray) -> None:
    for index in range(panel_count(panels.columns)):
        panel, first, vectors = panel_at(panels, index)
        for place in range(panels.depth):
            source = address(matrix, (order[place], first))
            for column in range(0, vectors * WIDTH, WIDTH):
                vector = load(source, column, panels.columns - first - column)
                store(row_of(panel, place), column, WIDTH, vector)


@subroutine
def _pack_transposed(
    panels: Panels, matrix: np.ndarray, order: np.ndarray, scratch: np.ndarray
) -> None:
    square = address(scratch, (0,))
    for index in range(panel_count(panels.columns)):
        panel, first, vectors = panel_at(panels, index)
        for column in range(0, vectors * WIDTH, WIDTH):
            places = min(WIDTH, panels.columns - first - column)
            for top in range(0, panels.depth, WIDTH):
                for lane in range(places):
                    source = address(matrix, (order[first + column + lane],))
                    store(square, lane * WIDTH, WIDTH, load(source, top, panels.depth - top))
                transpose(square)
                for row in range(min(WIDTH, panels.depth - top)):
                    vector = load(square, row * WIDTH, places)
                    store(row_of(panel, top + row), column, WIDTH, vector)


@subroutine
def unpack_gradients(
    matrix: np.ndarray,
    bias: np.ndarray,
    sums: Matrix,
    order: np.ndarray,
    first: int,
    square: Pointer,
) -> None:
    """One vector of `sums`' columns, from the `first`. It has a row for each feature, then the bias's."""
    width, features = matrix.shape
    places = min(WIDTH, width - first)
    for top in range(0, features, WIDTH):
        rows = min(WIDTH, features - top)
        for row in range(rows):
            store(square, row * WIDTH, WIDTH, load(row_of(sums, top + row), first, WIDTH))
        transpose(square)
        for lane in range(places):
            copy_row(
                address(matrix, (order[first + lane], top)), advance(square, lane * WIDTH), rows
            )
    for place in range(first, first + places):
        bias[order[place]] = row_of(sums, features)[place]
