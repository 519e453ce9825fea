"""The innermost matrix product: a few rows times one panel, summed entirely in registers.

A *panel* is up to PANEL_VECTORS vectors of neighbouring columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from operator import itemgetter

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hiernn.kernels.rows import Matrix, emit_serve, rows_from
from hiernn.kernels.runtime import subroutine
from hiernn.kernels.simd import (
    LINE,
    LLVM_VECTOR,
    REGISTERS,
    WIDTH,
    Intrinsic,
    Pointer,
    Values,
    broadcast,
    emit_prefetch,
    vector_at,
)

PANEL_VECTORS = 4
# Each row takes a register per vector of sums and one for its factor; the panel takes one more.
TILE_ROWS = (REGISTERS - 1) // (PANEL_VECTORS + 1)
# About 100 cycles' worth. Requests that came any faster would fill the processor's queue, and stall it.
_TERMS_PER_REQUEST = 256 // REGISTERS


@contextmanager
def _each_term(
    builder: IRBuilder, depth: ir.Value, requests: ir.Value | None
) -> Iterator[ir.Value]:
    """Emit a loop up to `depth`, which serves any `requests` on its way."""
    if requests is None:
        with cgutils.for_range(builder, depth) as loop:
            yield loop.index
        return
    step = depth.type(_TERMS_PER_REQUEST)
    with cgutils.for_range_slice(builder, depth.type(0), depth, step) as (first, _):
        emit_serve(builder, requests)
        end = builder.add(first, step)
        end = builder.select(builder.icmp_signed("<", end, depth), end, depth)
        with cgutils.for_range(builder, end, start=first) as loop:
            yield loop.index


def _emit_tile(builder: IRBuilder, height: int, width: int, *arguments: ir.Value) -> None:
    out, base, left, right, left_step, depth, requests = arguments
    integer, columns = depth.type, range(0, width, WIDTH)

    def start_of(matrix: ir.Value, row: ir.Value) -> ir.Value:
        start, stride = cgutils.unpack_tuple(builder, matrix)
        return builder.gep(start, [builder.mul(row, stride)])

    def vector_of(matrix: ir.Value, row: int, column: int) -> ir.Value:
        return vector_at(builder, start_of(matrix, integer(row)), integer(column))

    sums = {
        place: cgutils.alloca_once_value(builder, LLVM_VECTOR(None))
        for place in product(range(height), columns)
    }
    for place in product(range(height), range(0, width, LINE)):
        emit_prefetch(builder, vector_of(base, *place), level=1)
    # The tile's shorter side stays in registers while its longer side passes through one.
    order = sorted(sums, key=itemgetter(0 if height > len(columns) else 1))
    # A lower tile is busy enough with its own loads.
    with _each_term(builder, depth, requests if height == TILE_ROWS else None) as index:
        line, along = start_of(right, index), builder.mul(index, left_step)
        # Each operand is loaded at its first use. Loaded any sooner, they would push sums to memory.
        factors, vectors = {}, {}
        for row, column in order:
            if column not in vectors:
                vectors[column] = builder.load(vector_at(builder, line, integer(column)), align=4)
            if row not in factors:
                scalar = builder.load(builder.gep(start_of(left, integer(row)), [along]))
                factors[row] = broadcast(builder, scalar)
            term = builder.fmul(factors[row], vectors[column], flags=["contract"])
            total = builder.fadd(builder.load(sums[row, column]), term, flags=["contract"])
            builder.store(total, sums[row, column])
    for place, total in sums.items():
        result = builder.fadd(builder.load(total), builder.load(vector_of(base, *place), align=4))
        builder.store(result, vector_of(out, *place), align=4)


@intrinsic
def _tile(
    _: Context,
    rows: types.Type,
    vectors: types.Type,
    matrices: types.Type,
    left_step: types.Type,
    depth: types.Type,
    requests: types.Type,
) -> Intrinsic:
    """Multiply a few rows by a panel. Each shape of the result has its own unrolled code."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        integer, done = arguments[0].type, builder.append_basic_block()
        rest = [*cgutils.unpack_tuple(builder, arguments[2]), *arguments[3:]]
        shape = builder.add(builder.mul(arguments[0], integer(PANEL_VECTORS)), arguments[1])
        switch = builder.switch(shape, done)
        for height, count in product(range(1, TILE_ROWS + 1), range(1, PANEL_VECTORS + 1)):
            switch.add_case(height * PANEL_VECTORS + count, case := builder.append_basic_block())
            builder.position_at_end(case)
            _emit_tile(builder, height, count * WIDTH, *rest)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.intp, types.intp, matrices, types.intp, types.intp, requests), emit


@subroutine
def times_panel(
    out: Matrix,
    base: Matrix,
    left: Matrix,
    panel: Matrix,
    left_step: int,
    shape: tuple[int, int, int],
    requests: Pointer,
) -> None:
    """`out = base + left @ panel`. The elements of a row of `left` lie `left_step` floats apart.

    `shape` is the rows, the depth, and the vectors of the panel.
    """
    rows, depth, vectors = shape
    for row in range(0, rows, TILE_ROWS):
        matrices = (rows_from(out, row), rows_from(base, row), rows_from(left, row), panel)
        _tile(min(TILE_ROWS, rows - row), vectors, matrices, left_step, depth, requests)
