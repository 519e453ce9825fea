"""Matrix products of the two shapes that an RNN layer has: many rows by small weights, and the
transpose of many rows by many rows.

A BLAS would do, but the one in torch leaves half of the vector width unused on AMD processors.
"""

from typing import Any

import numpy as np
from numba import prange

from hiernn.kernels.compile import inlined, kernel, subroutine
from hiernn.kernels.rows import add_row, add_scaled_row, clear_row, copy_row
from hiernn.kernels.simd import Pointer, address, advance, flush_denormals, restore_denormals
from hiernn.kernels.tile import PANEL, TILE_ROWS, times_panel

BLOCK = 8 * TILE_ROWS  # rows at once: enough to reuse a panel, few enough to stay in cache
_DEPTH = 192  # rows summed at once in a transposed product

Part = Any  # an integer; `prange` counts unsigned, so callers cast it and one version is compiled


@kernel()
def fill_panels(panels: np.ndarray, weights: np.ndarray, transpose: bool) -> None:
    """Copy `weights`, or its transpose, into `panels` (panel, depth, PANEL), with zeros after it."""
    columns = weights.shape[0 if transpose else 1]
    for panel in range(len(panels)):
        first = panel * PANEL
        count = min(PANEL, columns - first)
        if count < PANEL:
            clear_row(address(panels, (panel,)), panels.shape[1] * PANEL)
        if transpose:
            for column in range(count):
                for k in range(panels.shape[1]):
                    panels[panel, k, column] = weights[first + column, k]
        else:
            for k in range(panels.shape[1]):
                copy_row(address(panels, (panel, k)), address(weights, (k, first)), count)


@inlined
def times_panels(
    out: Pointer,
    rows: Pointer,
    count: int,
    row_stride: int,
    panels: Pointer,
    shape: tuple[int, ...],
    turn: int,
) -> None:
    """`out = rows @ weights`, for `count` rows. `out` is as wide as the panels, whose `shape` is given.

    Odd turns take the panels last to first. If they do not all fit in cache, a turn then starts
    with those that the one before left there.
    """
    panel_count, depth, _ = shape
    for index in range(panel_count):
        panel = panel_count - 1 - index if turn % 2 else index
        target, weights = advance(out, panel * PANEL), advance(panels, panel * depth * PANEL)
        times_panel(
            target, panel_count * PANEL, rows, (count, depth), (row_stride, 1), weights, False
        )


@subroutine
def _multiply_part(
    out: np.ndarray, rows: np.ndarray, panels: np.ndarray, part: Part, parts: int
) -> None:
    mode = flush_denormals()
    width, depth = out.shape[1], rows.shape[1]
    padded = np.empty((BLOCK, len(panels) * PANEL), np.float32)
    is_padded = padded.shape[1] > width
    end = len(rows) * (part + 1) // parts
    for first in range(len(rows) * part // parts, end, BLOCK):
        count = min(BLOCK, end - first)
        target = address(padded, (0,)) if is_padded else address(out, (first,))
        times_panels(
            target,
            address(rows, (first,)),
            count,
            depth,
            address(panels, (0,)),
            panels.shape,
            first // BLOCK,
        )
        for row in range(count if is_padded else 0):
            copy_row(address(out, (first + row,)), address(padded, (row,)), width)
    restore_denormals(mode)


@kernel(parallel=True)
def multiply(out: np.ndarray, rows: np.ndarray, panels: np.ndarray, threads: int) -> None:
    """`out = rows @ weights`. Each thread takes some of the rows."""
    if threads == 1:
        _multiply_part(out, rows, panels, 0, threads)
    else:
        for part in prange(threads):
            _multiply_part(out, rows, panels, np.int64(part), threads)


@subroutine
def _correlate_part(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, part: Part, parts: int
) -> None:
    mode = flush_denormals()
    directions, panels, features = out.shape[0], out.shape[1], left.shape[2]
    strides = (1, left.shape[1] * features)  # of the transpose
    copied, sums = np.empty((_DEPTH, PANEL), np.float32), np.empty(PANEL, np.float32)
    for first in range(0, len(left), _DEPTH):
        depth = min(_DEPTH, len(left) - first)
        for job in range(
            directions * panels * part // parts, directions * panels * (part + 1) // parts
        ):
            direction, panel = divmod(job, panels)
            count = min(PANEL, right.shape[2] - panel * PANEL)
            if count < PANEL:
                clear_row(address(copied, (0,)), _DEPTH * PANEL)
            clear_row(address(sums, (0,)), PANEL)
            for k in range(depth):
                copy_row(
                    address(copied, (k,)),
                    address(right, (first + k, direction, panel * PANEL)),
                    count,
                )
                add_row(address(sums, (0,)), address(copied, (k,)), PANEL)
            add_row(address(out, (direction, panel, features)), address(sums, (0,)), PANEL)
            source = address(left, (first, direction % left.shape[1]))
            times_panel(
                address(out, (direction, panel)),
                PANEL,
                source,
                (features, depth),
                strides,
                address(copied, (0,)),
                True,
            )
    restore_denormals(mode)


@kernel(parallel=True)
def correlate(out: np.ndarray, left: np.ndarray, right: np.ndarray, threads: int) -> None:
    """For each direction, add `left.T @ right` to `out`, with the column sums of `right` as a last row.

    These are a weight's gradient and its bias's. `left` and `right` are (rows, directions, ...),
    and one direction of `left` may serve all. `out` is (directions, panels, features + 1, PANEL).
    Each thread takes some of the panels.
    """
    if threads == 1:
        _correlate_part(out, left, right, 0, threads)
    else:
        for part in prange(threads):
            _correlate_part(out, left, right, np.int64(part), threads)


@subroutine
def _add_rows_part(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, part: Part, parts: int
) -> None:
    mode = flush_denormals()
    first, end = rows.shape[1] * part // parts, rows.shape[1] * (part + 1) // parts
    for row in range(len(rows)):
        for term in range(index.shape[1]):
            if scales[row, term] != 0:
                target = address(out, (index[row, term], first))
                add_scaled_row(target, address(rows, (row, first)), scales[row, term], end - first)
    restore_denormals(mode)


@kernel(parallel=True)
def add_rows(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, threads: int
) -> None:
    """`out[index[i, k]] += scales[i, k] * rows[i]`. Each thread takes some of the columns."""
    if threads == 1:
        _add_rows_part(out, rows, index, scales, 0, threads)
    else:
        for part in prange(threads):
            _add_rows_part(out, rows, index, scales, np.int64(part), threads)
