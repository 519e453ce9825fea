"""The product of some rows and a matrix, a panel at a time.

A BLAS would do, but the one in torch leaves half of the vector width unused on AMD processors.
"""

from typing import NamedTuple

from hiernn.kernels.rows import Matrix, new_requests, padded, rows_from
from hiernn.kernels.runtime import inlined, subroutine
from hiernn.kernels.simd import WIDTH, Pointer, advance
from hiernn.kernels.tile import PANEL_VECTORS, times_panel

DEPTH = 128  # terms summed at once: so much of a panel stays in the first-level cache
PACKED = 0  # in place of a stride: the panels lie one after another, and each is contiguous


class Panels(NamedTuple):
    """The right side of a product, whose rows are padded."""

    start: Pointer
    stride: int
    depth: int
    columns: int


class Product(NamedTuple):
    """`out = base + left @ right`, for `rows` rows. `out` and `base` are padded, and may be one."""

    out: Matrix
    base: Matrix  # With a stride of zero, it is a bias.
    left: Matrix
    left_step: int  # floats between the elements of a row
    rows: int
    right: Panels


@inlined
def panel_count(columns: int) -> int:
    return -(-columns // (PANEL_VECTORS * WIDTH))


@inlined
def panel_at(panels: Panels, index: int) -> tuple[Matrix, int, int]:
    """A panel's rows, its first column and its vectors. Their widths differ by a vector at most."""
    vectors, wider = divmod(padded(panels.columns) // WIDTH, panel_count(panels.columns))
    column = (index * vectors + min(index, wider)) * WIDTH
    vectors += index < wider
    if panels.stride == PACKED:
        rows = Matrix(advance(panels.start, column * panels.depth), vectors * WIDTH)
    else:
        rows = Matrix(advance(panels.start, column), panels.stride)
    return rows, column, vectors


@subroutine
def multiply(product: Product, turn: int, requests: Pointer, part: int, parts: int) -> None:
    """One part of the product's columns.

    Odd turns take the panels last to first. If they do not all fit in cache, a turn then starts
    with those that the one before left there.
    """
    out, base, left, left_step, rows, right = product
    count, own_requests = panel_count(right.columns), new_requests() if part else requests
    low, high = count * part // parts, count * (part + 1) // parts
    for index in range(high - low):
        panel, column, vectors = panel_at(right, high - 1 - index if turn % 2 else low + index)
        target = Matrix(advance(out.start, column), out.stride)
        for first in range(0, max(right.depth, 1), DEPTH):
            times_panel(
                target,
                target if first else Matrix(advance(base.start, column), base.stride),
                Matrix(advance(left.start, first * left_step), left.stride),
                rows_from(panel, first),
                left_step,
                (rows, min(DEPTH, right.depth - first), vectors),
                own_requests,
            )
