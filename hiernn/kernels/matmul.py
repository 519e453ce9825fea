"""The product of many rows and a small matrix of weights.

A BLAS would do, but the one in torch leaves half of the vector width unused on AMD processors.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.rows import (
    Matrix,
    clear_row,
    copy_row,
    forget,
    new_requests,
    new_rows,
    request,
    row_of,
    rows_from,
)
from hiernn.kernels.runtime import Kernel, in_parallel, subroutine
from hiernn.kernels.simd import Pointer, address, advance
from hiernn.kernels.tile import PANEL, TILE_ROWS, panel_span, times_panel

BLOCK = 8 * TILE_ROWS  # rows at once: enough to reuse a panel, few enough to stay in cache
DEPTH = 128  # terms summed at once: so much of a panel stays in the first-level cache
_WHOLE = (0, 1)  # the first of one part


class Panels(NamedTuple):
    """A matrix of weights, as `fill_panels` lays it out."""

    start: Pointer
    depth: int
    columns: int


@Kernel
def fill_panels(panels: np.ndarray, weights: np.ndarray, transpose: bool) -> None:
    """Copy `weights`, or its transpose, into `panels` (panel, depth, PANEL), with zeros after it."""
    columns = weights.shape[0 if transpose else 1]
    for panel in range(len(panels)):
        first, width = panel_span(columns, panel)
        count = min(width, columns - first)
        if count < width:
            clear_row(address(panels, (panel,)), panels.shape[1] * PANEL)
        if transpose:
            for column in range(count):
                for k in range(panels.shape[1]):
                    panels[panel, k, column] = weights[first + column, k]
        else:
            for k in range(panels.shape[1]):
                copy_row(address(panels, (panel, k)), address(weights, (k, first)), count)


@subroutine
def times_panels(
    out: Matrix,
    rows: Matrix,
    count: int,
    weights: Panels,
    turn: int,
    requests: Pointer,
    part: int,
    parts: int,
) -> None:
    """One part of the columns of `out = rows @ weights`. `out` has room for the last panel's zeros.

    Odd turns take the panels last to first. If they do not all fit in cache, a turn then starts
    with those that the one before left there.
    """
    panels, own_requests = -(-weights.columns // PANEL), new_requests() if part else requests
    low, high = panels * part // parts, panels * (part + 1) // parts
    for index in range(high - low):
        panel = high - 1 - index if turn % 2 else low + index
        column, width = panel_span(weights.columns, panel)
        for first in range(0, weights.depth, DEPTH):
            times_panel(
                advance(out.start, column),
                out.stride,
                advance(rows.start, first),
                (count, min(DEPTH, weights.depth - first), width),
                (rows.stride, 1),
                advance(weights.start, (panel * weights.depth + first) * PANEL),
                first > 0,
                own_requests,
            )
    forget(own_requests)


@subroutine
def _multiply_part(
    out: np.ndarray, rows: np.ndarray, panels: np.ndarray, padded: np.ndarray, part: int, parts: int
) -> None:
    width, depth, requests = out.shape[1], rows.shape[1], new_requests()
    weights = Panels(address(panels, (0,)), depth, width)
    last_column, last_width = panel_span(width, len(panels) - 1)
    is_padded = last_column + last_width > width
    scratch = rows_from(padded, part * BLOCK)
    end = len(rows) * (part + 1) // parts
    for first in range(len(rows) * part // parts, end, BLOCK):
        count = min(BLOCK, end - first)
        for row in range(first + count, min(first + 2 * BLOCK, end)):
            request(requests, address(out, (row,)), width)
            request(requests, address(rows, (row,)), depth)
        target = scratch if is_padded else rows_from(out, first)
        times_panels(
            target, rows_from(rows, first), count, weights, first // BLOCK, requests, *_WHOLE
        )
        for row in range(count if is_padded else 0):
            copy_row(address(out, (first + row,)), row_of(scratch, row), width)


@Kernel
def multiply(out: np.ndarray, rows: np.ndarray, panels: np.ndarray, threads: int) -> None:
    """`out = rows @ weights`. Each thread takes some of the rows."""
    padded = new_rows(threads * BLOCK, len(panels) * PANEL)
    in_parallel(_multiply_part, (out, rows, panels, padded), threads)
