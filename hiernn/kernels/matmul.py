"""The product of a few rows with the recurrent weights, which is most of a step's work.

The weights are repacked into panels of PANEL columns, each contiguous. A tile of rows by one
panel is summed entirely in registers.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hiernn.kernels.compile import kernel, subroutine
from hiernn.kernels.host import REGISTERS, WIDTH
from hiernn.kernels.simd import LLVM_VECTOR, Pointer, advance, broadcast, vector_at

_PANEL_VECTORS = 4
PANEL = _PANEL_VECTORS * WIDTH
# Each row takes a register per vector of sums and one for its factor; the weights take one more.
TILE_ROWS = (REGISTERS - 1) // (_PANEL_VECTORS + 1)


@kernel()
def fill_panels(panels: np.ndarray, weights: np.ndarray, transpose: bool) -> None:
    """Copy `weights`, or its transpose, into `panels` (panel, depth, PANEL), with zeros after it."""
    columns = weights.shape[0 if transpose else 1]
    for panel in range(len(panels)):
        first = panel * PANEL
        count = min(PANEL, columns - first)
        for k in range(panels.shape[1]):
            if transpose:
                for column in range(count):
                    panels[panel, k, column] = weights[first + column, k]
            else:
                for column in range(count):
                    panels[panel, k, column] = weights[k, first + column]
            for column in range(count, PANEL):
                panels[panel, k, column] = 0


def _emit_tile(builder: ir.IRBuilder, height: int, *arguments: ir.Value) -> None:
    out, out_stride, rows, row_stride, panel, depth = arguments
    integer = depth.type

    def index(row: ir.Value, stride: ir.Value, column: ir.Value) -> ir.Value:
        return builder.add(builder.mul(row, stride), column)

    columns = range(0, PANEL, WIDTH)
    sums = {
        place: cgutils.alloca_once_value(builder, LLVM_VECTOR(None))
        for place in product(range(height), columns)
    }
    with cgutils.for_range(builder, depth) as loop:
        places = [
            builder.gep(rows, [index(integer(row), row_stride, loop.index)])
            for row in range(height)
        ]
        factors = [broadcast(builder, builder.load(place)) for place in places]
        for column in columns:
            source = vector_at(builder, panel, index(loop.index, integer(PANEL), integer(column)))
            weights = builder.load(source, align=4)
            for row, factor in enumerate(factors):
                term = builder.fmul(factor, weights, flags=["contract"])
                total = builder.fadd(builder.load(sums[row, column]), term, flags=["contract"])
                builder.store(total, sums[row, column])
    for (row, column), total in sums.items():
        target = vector_at(builder, out, index(integer(row), out_stride, integer(column)))
        builder.store(builder.load(total), target, align=4)


@intrinsic
def _tile(
    _: Any,
    height: Any,
    out: Any,
    out_stride: Any,
    rows: Any,
    row_stride: Any,
    panel: Any,
    depth: Any,
) -> Any:
    """`out = rows @ panel`, with unrolled code for each height from 1 to TILE_ROWS."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        for case in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[0], arguments[0].type(case))):
                _emit_tile(builder, case, *arguments[1:])

    return types.void(types.intp, out, types.intp, rows, types.intp, panel, types.intp), emit


@subroutine
def multiply(
    out: Pointer,
    rows: Pointer,
    count: int,
    row_stride: int,
    panels: Pointer,
    shape: tuple[int, ...],
) -> None:
    """`out = rows @ weights`, for `count` rows. `shape` is that of the weights' panels."""
    panel_count, depth, _ = shape
    out_stride = panel_count * PANEL
    for panel in range(panel_count):
        weights = advance(panels, panel * depth * PANEL)
        for row in range(0, count, TILE_ROWS):
            target = advance(out, row * out_stride + panel * PANEL)
            source = advance(rows, row * row_stride)
            _tile(
                min(TILE_ROWS, count - row), target, out_stride, source, row_stride, weights, depth
            )
