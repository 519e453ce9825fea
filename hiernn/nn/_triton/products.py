"""A layer's matrix products over all of its rows.

torch's would serve, but these cast their operands as they read them, obey cuDNN's switch for TF32,
and give every weight's gradient in one launch. A small layer's time is that of its launches.
"""

import triton
import triton.language as tl

from hiernn.nn._triton.tiles import operand, product

# A program's part of a result, and how many terms it adds at once.
TALL, WIDE, DEEP = tl.constexpr(128), tl.constexpr(128), tl.constexpr(32)


@triton.jit(do_not_specialize=["rows"])
def project(
    inputs,  # (rows, TERMS)
    weights,  # From START, a (TERMS, COLUMNS) matrix, or if TRANSPOSED its transpose.
    results,  # (rows, COLUMNS)
    rows,
    START: tl.constexpr,
    TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
):
    across: tl.constexpr = (COLUMNS + WIDE - 1) // WIDE
    row = (tl.program_id(0) // across).to(tl.int64) * TALL + tl.arange(0, TALL)[:, None]
    column = tl.program_id(0) % across * WIDE + tl.arange(0, WIDE)[None, :]
    total = tl.full((TALL, WIDE), 0.0, tl.float32)
    for first in range(0, TERMS, DEEP):
        terms = first + tl.arange(0, DEEP)
        of_left, of_right = terms[None, :], terms[:, None]
        cells = column * TERMS + of_right if TRANSPOSED else of_right * COLUMNS + column
        left = tl.load(inputs + row * TERMS + of_left, (row < rows) & (of_left < TERMS), other=0.0)
        right = tl.load(weights + START + cells, (of_right < TERMS) & (column < COLUMNS), other=0.0)
        total = product(operand(left, PRECISION), operand(right, PRECISION), total, PRECISION)
    tl.store(results + row * COLUMNS + column, total, (row < rows) & (column < COLUMNS))


@triton.jit
def _correlate_tile(
    d_outputs,  # (rows, DIRECTIONS, OUTPUTS)
    inputs,  # rows of COLUMNS, which lie STRIDE apart
    d_matrices,  # (DIRECTIONS, OUTPUTS, COLUMNS)
    d_biases,  # (DIRECTIONS, OUTPUTS), or None
    tile,
    rows,
    DIRECTIONS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIDE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    direction, slices = tl.program_id(1) % DIRECTIONS, tl.num_programs(2)
    output = tl.program_id(1) // DIRECTIONS * TALL + tl.arange(0, TALL)[:, None]
    column, is_output = tile * WIDE + tl.arange(0, WIDE)[None, :], output < OUTPUTS
    output += direction * OUTPUTS
    total, sums = tl.full((TALL, WIDE), 0.0, tl.float32), tl.full((TALL, 16), 0.0, tl.float32)
    for first in range(tl.program_id(2) * DEEP, rows, slices * DEEP):
        row = first + tl.arange(0, DEEP).to(tl.int64)
        of_left, of_right = row[None, :], row[:, None]
        lefts = d_outputs + of_left * (DIRECTIONS * OUTPUTS) + output
        left = operand(tl.load(lefts, (of_left < rows) & is_output, other=0.0), PRECISION)
        rights = inputs + of_right * STRIDE + column
        right = tl.load(rights, (of_right < rows) & (column < COLUMNS), other=0.0)
        total = product(left, operand(right, PRECISION), total, PRECISION)
        if d_biases is not None:
            sums = product(left, tl.full((DEEP, 16), 1.0, left.dtype), sums, PRECISION)
    tl.store(d_matrices + output * COLUMNS + column, total, is_output & (column < COLUMNS))
    if d_biases is not None:
        copy = tl.arange(0, 16)[None, :]
        tl.store(d_biases + output + copy, sums, is_output & (copy + tile == 0))


@triton.jit(do_not_specialize=["rows"])
def correlate(
    d_products,  # (rows, DIRECTIONS, OUTPUTS)
    previous,  # (rows, DIRECTIONS, SIZE)
    d_projections,
    inputs,  # (rows, FEATURES)
    d_weights,  # (slices, COUNT): the flat weights' gradient, from each slice of the rows
    rows,
    START: tl.constexpr,  # where the input weights start
    BIASES: tl.constexpr,
    COUNT: tl.constexpr,
    DIRECTIONS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """The first tile of columns is the recurrent weights', and the others are the input weights'."""
    d_weights += tl.program_id(2).to(tl.int64) * COUNT
    if tl.program_id(0) == 0:
        _correlate_tile(
            d_products,
            previous + tl.program_id(1) % DIRECTIONS * SIZE,
            d_weights,
            None if BIASES is None else d_weights + BIASES + DIRECTIONS * OUTPUTS,
            0,
            rows,
            DIRECTIONS,
            OUTPUTS,
            SIZE,
            DIRECTIONS * SIZE,
            PRECISION,
        )
    else:
        _correlate_tile(
            d_projections,
            inputs,
            d_weights + START,
            None if BIASES is None else d_weights + BIASES,
            tl.program_id(0) - 1,
            rows,
            DIRECTIONS,
            OUTPUTS,
            FEATURES,
            FEATURES,
            PRECISION,
        )
