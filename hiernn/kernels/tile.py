"""The innermost matrix product: a few rows times one panel, summed entirely in registers.

A *panel* is up to PANEL neighbouring columns of a matrix, copied so that they are contiguous.
"""

from itertools import product
from operator import itemgetter

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hiernn.kernels.rows import serve
from hiernn.kernels.runtime import inlined, subroutine
from hiernn.kernels.simd import (
    LLVM_VECTOR,
    REGISTERS,
    WIDTH,
    Intrinsic,
    Pointer,
    Values,
    advance,
    broadcast,
    vector_at,
)

_PANEL_VECTORS = 4
PANEL = _PANEL_VECTORS * WIDTH
# Each row takes a register per vector of sums and one for its factor; the panel takes one more.
TILE_ROWS = (REGISTERS - 1) // (_PANEL_VECTORS + 1)
_NARROW = PANEL - WIDTH


@inlined
def panel_span(columns: int, panel: int) -> tuple[int, int]:
    """A panel's first column and its width.

    The last few are a vector narrower, so that fewer columns past the matrix's end are computed.
    """
    spare_vectors = -columns % PANEL // WIDTH
    wide_panels = max(0, -(-columns // PANEL) - spare_vectors)
    if panel < wide_panels:
        return panel * PANEL, PANEL
    return panel * _NARROW + wide_panels * WIDTH, _NARROW


def _emit_tile(builder: IRBuilder, height: int, width: int, *arguments: ir.Value) -> None:
    out, out_stride, left, row_stride, column_stride, panel, depth, adds = arguments
    integer, columns = depth.type, range(0, width, WIDTH)

    def target(row: int, column: int) -> ir.Value:
        return vector_at(
            builder, out, builder.add(builder.mul(integer(row), out_stride), integer(column))
        )

    sums = {
        place: cgutils.alloca_once_value(builder, LLVM_VECTOR(None))
        for place in product(range(height), columns)
    }
    # The tile's shorter side stays in registers while its longer side passes through one.
    order = sorted(sums, key=itemgetter(0 if height > len(columns) else 1))
    with cgutils.for_range(builder, depth) as loop:
        top = builder.gep(left, [builder.mul(loop.index, column_stride)])
        line = builder.gep(panel, [builder.mul(loop.index, integer(PANEL))])
        # Each operand is loaded at its first use. Loaded any sooner, they would push sums to memory.
        factors, vectors = {}, {}
        for row, column in order:
            if column not in vectors:
                vectors[column] = builder.load(vector_at(builder, line, integer(column)), align=4)
            if row not in factors:
                scalar = builder.load(builder.gep(top, [builder.mul(integer(row), row_stride)]))
                factors[row] = broadcast(builder, scalar)
            term = builder.fmul(factors[row], vectors[column], flags=["contract"])
            total = builder.fadd(builder.load(sums[row, column]), term, flags=["contract"])
            builder.store(total, sums[row, column])
    with builder.if_then(adds):
        for place, total in sums.items():
            builder.store(
                builder.fadd(builder.load(total), builder.load(target(*place), align=4)), total
            )
    for place, total in sums.items():
        builder.store(builder.load(total), target(*place), align=4)


@intrinsic
def _tile(
    _: Context,
    shape: types.Type,
    out: types.Type,
    out_stride: types.Type,
    left: types.Type,
    strides: types.Type,
    panel: types.Type,
    depth: types.Type,
    adds: types.Type,
) -> Intrinsic:
    """Multiply a few rows by a panel. Each `shape` of the result has its own unrolled code."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        rows, columns = cgutils.unpack_tuple(builder, arguments[0])
        rest = [*arguments[1:4], *cgutils.unpack_tuple(builder, arguments[4]), *arguments[5:]]
        for height, width in product(range(1, TILE_ROWS + 1), (_NARROW, PANEL)):
            has_height = builder.icmp_signed("==", rows, rows.type(height))
            has_width = builder.icmp_signed("==", columns, columns.type(width))
            with builder.if_then(builder.and_(has_height, has_width)):
                _emit_tile(builder, height, width, *rest)

    pair = types.UniTuple(types.intp, 2)
    parameters = (pair, out, types.intp, left, pair, panel, types.intp, types.boolean)
    return types.void(*parameters), emit


@subroutine
def times_panel(
    out: Pointer,
    out_stride: int,
    left: Pointer,
    shape: tuple[int, int, int],
    strides: tuple[int, int],
    panel: Pointer,
    adds: bool,
    requests: Pointer,
) -> None:
    """`out = left @ panel`, or `out += ...` if it `adds`.

    `shape` is (rows, depth, the panel's width), and `strides` are those of `left`.
    """
    rows, depth, width = shape
    for row in range(0, rows, TILE_ROWS):
        target, source = advance(out, row * out_stride), advance(left, row * strides[0])
        tile = (min(TILE_ROWS, rows - row), width)
        _tile(tile, target, out_stride, source, strides, panel, depth, adds)
        serve(requests)
