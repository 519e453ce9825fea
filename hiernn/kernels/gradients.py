"""Gradients that are sums over a layer's rows: of its weights, and of values that rows share."""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.matmul import DEPTH
from hiernn.kernels.rows import (
    PIECE,
    Matrix,
    add_row,
    add_scaled_row,
    clear_row,
    copy_row,
    forget,
    new_requests,
    new_rows,
    request,
    row_of,
    rows_from,
)
from hiernn.kernels.runtime import Kernel, in_parallel, inlined, subroutine
from hiernn.kernels.simd import LINE, Pointer, address, advance
from hiernn.kernels.tile import PANEL, panel_span, times_panel

_GROUP = max(1, PIECE // PANEL)  # panels that are fetched and copied together


class _Side(NamedTuple):
    """One direction of the left or the right operand."""

    rows: Matrix
    columns: int


class _Scratch(NamedTuple):
    """Each thread has some rows of these to itself."""

    lefts: np.ndarray  # copies of DEPTH rows
    rights: np.ndarray  # copies of _GROUP panels of those rows
    orders: np.ndarray


@inlined
def _is_zero(row: Pointer, size: int) -> bool:
    index = 0
    while index < size and row[index] == 0:
        index += 1
    return index == size


@subroutine
def _copy_nonzero(copies: Matrix, order: Pointer, left: _Side, first: int, depth: int) -> int:
    """Copy the next rows, less those of zeros: an initial state adds nothing to a weight's gradient.

    Returns how many were copied. `order` lists their rows, and then the others.
    """
    used = 0
    for k in range(depth):
        row = row_of(left.rows, first + k)
        if _is_zero(row, left.columns):
            order[depth - 1 - (k - used)] = first + k
        else:
            copy_row(row_of(copies, used), row, left.columns)
            order[used] = first + k
            used += 1
    return used


@subroutine
def _copy_panels(
    copies: Matrix, order: Pointer, right: _Side, panels: tuple[int, int], depth: int
) -> None:
    for k in range(depth):
        for panel in range(*panels):
            column, width = panel_span(right.columns, panel)
            copy = advance(row_of(copies, panel - panels[0]), k * PANEL)
            source = advance(row_of(right.rows, order[k]), column)
            copy_row(copy, source, min(width, right.columns - column))


@subroutine
def _request_panels(requests: Pointer, right: _Side, panel: int, first: int) -> None:
    column = panel_span(right.columns, panel)[0]
    for row in range(first, first + DEPTH):
        request(requests, advance(row_of(right.rows, row), column), PIECE)


@subroutine
def _correlate_part(
    sums: np.ndarray, left: np.ndarray, right: np.ndarray, scratch: _Scratch, part: int, parts: int
) -> None:
    """Each part takes an equal run of the (slice, direction, panel) entries of `sums`."""
    slices, directions, panels, height, _ = sums.shape
    features, requests = left.shape[2], new_requests()
    lefts, rights = rows_from(scratch.lefts, part * DEPTH), rows_from(scratch.rights, part * _GROUP)
    clear_row(rights.start, _GROUP * rights.stride)
    order = address(scratch.orders, (part,))
    # A single 1 in the spare line, read with strides of zero, acts as a row of ones.
    ones = advance(lefts.start, features)
    ones[0] = 1

    entries = slices * directions * panels
    start, stop = entries * part // parts, entries * (part + 1) // parts
    for run in range(start // panels, -(-stop // panels)):
        index, direction = divmod(run, directions)
        first_panel, end_panel = max(start - run * panels, 0), min(stop - run * panels, panels)
        own_left, own_right = _side(left, direction), _side(right, direction)
        out = Matrix(address(sums, (index, direction)), height * PANEL)
        clear_row(row_of(out, first_panel), (end_panel - first_panel) * out.stride)
        end = len(left) * (index + 1) // slices
        for first in range(len(left) * index // slices, end, DEPTH):
            depth = min(DEPTH, end - first)
            used = _copy_nonzero(lefts, order, own_left, first, depth)
            for low in range(first_panel, end_panel, _GROUP):
                high = min(low + _GROUP, end_panel)
                _copy_panels(rights, order, own_right, (low, high), depth)
                forget(requests)
                following = (high, first) if high < end_panel else (first_panel, first + DEPTH)
                _request_panels(requests, own_right, *following)
                for panel in range(low, high):
                    target, copy = row_of(out, panel), row_of(rights, panel - low)
                    width = panel_span(own_right.columns, panel)[1]
                    shape, strides = (features, used, width), (1, lefts.stride)
                    times_panel(target, PANEL, lefts.start, shape, strides, copy, True, requests)
                    bias, shape = (
                        advance(target, features * PANEL),
                        (height - features, depth, width),
                    )
                    times_panel(bias, PANEL, ones, shape, (0, 0), copy, True, requests)


@inlined
def _side(array: np.ndarray, direction: int) -> _Side:
    _, directions, columns = array.shape
    return _Side(Matrix(address(array, (0, direction % directions)), directions * columns), columns)


@subroutine
def _collect_part(
    weights: np.ndarray, biases: np.ndarray, sums: np.ndarray, part: int, parts: int
) -> None:
    """Add up the slices, and turn each panel's columns into rows."""
    slices, directions, panels, height, _ = sums.shape
    _, columns, features = weights.shape
    for entry in range(
        directions * panels * part // parts, directions * panels * (part + 1) // parts
    ):
        direction, panel = divmod(entry, panels)
        total, (first, width) = address(sums, (0, direction, panel)), panel_span(columns, panel)
        for index in range(1, slices):
            add_row(total, address(sums, (index, direction, panel)), height * PANEL)
        for column in range(min(width, columns - first)):
            row = address(weights, (direction, first + column))
            for feature in range(features):
                row[feature] = total[feature * PANEL + column]
            if height > features:
                biases[direction, first + column] = total[features * PANEL + column]


@Kernel
def correlate(
    weights: np.ndarray,
    biases: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    slices: int,
    threads: int,
) -> None:
    """For each direction, `weights = right.T @ left`, and `biases` are the column sums of `right`.

    `left` and `right` are (rows, directions, ...), and one direction of `left` may serve all.
    `biases` may be empty. The rows are cut into `slices`, which are summed apart.
    """
    directions, columns, features = weights.shape
    panels, height = -(-columns // PANEL), features + min(len(biases), 1)
    flat = new_rows(slices * directions * panels * height, PANEL)
    sums = flat.reshape(slices, directions, panels, height, PANEL)
    # The spare line and row keep strides off powers of two, where they would share cache sets.
    scratch = _Scratch(
        new_rows(threads * DEPTH, features + LINE),
        new_rows(threads * _GROUP, (DEPTH + 1) * PANEL),
        np.empty((threads, DEPTH), np.int64),
    )
    in_parallel(_correlate_part, (sums, left, right, scratch), threads)
    in_parallel(_collect_part, (weights, biases, sums), threads)


@subroutine
def _sum_rows_part(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, part: int, parts: int
) -> None:
    width = rows.shape[1]
    for value in range(part, len(out), parts):
        clear_row(address(out, (value,)), width)
    for row in range(len(rows)):
        for term in range(index.shape[1]):
            if index[row, term] % parts == part and scales[row, term] != 0:
                target = address(out, (index[row, term],))
                add_scaled_row(target, address(rows, (row,)), scales[row, term], width)


@Kernel
def sum_rows(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, threads: int
) -> None:
    """From zeros, `out[index[i, k]] += scales[i, k] * rows[i]`. Each thread takes some rows of `out`."""
    in_parallel(_sum_rows_part, (out, rows, index, scales), threads)
